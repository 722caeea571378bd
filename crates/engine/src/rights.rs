//! Learns whether a function's role may make its writes, and changes nothing.
//!
//! EC2 has a dry run for that. ELB and Auto Scaling have none, so they get a call about a target that cannot exist. IAM judges
//! a call first, so any refusal but its own shows that the call was allowed.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};
use targetsync_core::model::{
    CallResult, DRAIN_KEY, Drain, Endpoint, Family, Fault, Group, Host, InstanceId, Kind, TagWrite, Target, Write,
};
use targetsync_core::plan::{Need, closed};
use tokio::time::Instant;

use crate::cloud::Operator;
use crate::reconcile::{PacedReader, Reconciler};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Right {
    Targets,
    DrainTag,
    Hooks,
}

/// Returns those that it has found something to try on. A paused stack tries none.
pub async fn try_writes<C: Operator>(reconciler: &Reconciler<C>, deadline: Instant) -> CallResult<BTreeSet<Right>> {
    let (cloud, settings) = (&reconciler.cloud, &reconciler.settings);
    let attempt = async |reads: &PacedReader<C>| {
        let (directory, fleet, mut tried) = (reads.directory().await?, reads.fleet().await?, BTreeSet::new());
        directory.faults(|_| true).next().map_or(Ok(()), |fault| Err(fault.clone()))?;
        let is_open = |group: &&Group| directory.policy(&group.id).is_some_and(|it| closed(group, it).is_none());
        // One statement covers all target groups of an account, and another the Classic Load Balancers.
        let one_of_each = BTreeMap::from_iter(directory.groups().filter(is_open).map(|it| (it.id.account(), it)));
        reads.read(&Vec::from_iter(one_of_each.values().copied()), &[Need::Targets]).await?;
        if settings.dry_run {
            return Ok(tried);
        }
        // Should ELB ever take such a target, this order leaves none behind.
        let writes = [Write::Deregister, Write::Register, Write::Deregister];
        for (group, write) in one_of_each.values().flat_map(|group| writes.map(|write| (group, write))) {
            let target = [impossible_target(group)];
            reads.elb(&group.id, || cloud.write(write, &group.id, &target)).await.or_else(unless_it_has_passed_iam)?;
            tried.insert(Right::Targets);
        }
        let mut alive = fleet.iter().filter(|each| !each.is_ending());
        if settings.refuses_events {
            for id in alive.next().iter().map(|each| each.id()) {
                for write in [TagWrite::set(Drain::Off), TagWrite::DeleteIf(Drain::Off.to_string())] {
                    reads.unpaced(|| cloud.may_tag(DRAIN_KEY, id, &write)).await?;
                }
                tried.insert(Right::DrainTag);
            }
        } else if let Some(name) = alive.find_map(|each| each.instance.scaling_group()) {
            let nobody = InstanceId::nobodys();
            reads
                .unpaced(|| cloud.complete_drain_hook(name, &nobody))
                .await
                .map(drop)
                .or_else(unless_it_has_passed_iam)?;
            tried.insert(Right::Hooks);
        }
        Ok(tried)
    };
    reconciler.with_reads(deadline, attempt).await
}

fn impossible_target(group: &Group) -> Target {
    let host = match group.kind {
        Kind::Ip(Family::V4) => Host::Address(Ipv4Addr::LOCALHOST.into()),
        Kind::Ip(Family::V6) => Host::Address(Ipv6Addr::LOCALHOST.into()),
        _ => Host::Instance(InstanceId::nobodys()),
    };
    Target { endpoint: Endpoint { host, port: group.port }, zone: None }
}

fn unless_it_has_passed_iam(fault: Fault) -> CallResult<()> {
    if fault.kind.is_about_targets() || fault.code == "ValidationError" { Ok(()) } else { Err(fault) }
}
