//! Reads what Auto Scaling says about instances. Its rate limit is low, so it is asked by group where it can be.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::identity;
use std::rc::Rc;

use crate::cloud::{Cloud, SCALING_IDS_PER_CALL};
use crate::reconcile::caller::{Api, Caller};
use targetsync_core::model::{CallResult, GroupId, Instance, InstanceId, Lifecycle, Scaling, State};

pub type Lifecycles = BTreeMap<InstanceId, Lifecycle>;

/// One answer for each of the instances, which all carry the name of their Auto Scaling group. `latest` gets the others' too.
pub async fn read<C: Cloud>(
    caller: Caller<'_, C>,
    instances: &[&Instance],
    latest: &RefCell<Lifecycles>,
) -> CallResult<Vec<Scaling>> {
    let (cloud, mut states) = (caller.cloud, BTreeMap::new());
    let mut fills: BTreeMap<String, Rc<[GroupId]>> = BTreeMap::new();
    let names: BTreeSet<&str> = instances.iter().filter_map(|instance| instance.scaling_group()).collect();
    for names in Vec::from_iter(names).chunks(SCALING_IDS_PER_CALL) {
        let groups = caller.pages(
            Api::AutoScaling,
            "DescribeAutoScalingGroups",
            |page| cloud.scaling_groups(names, page),
            identity,
        );
        for group in groups.await? {
            latest.borrow_mut().extend(group.instances.iter().cloned());
            states.extend(group.instances);
            fills.insert(group.name, group.fills.into());
        }
    }
    // A group does not list the instances in its warm pool. A hook can hold those while they are stopped, too.
    let unlisted = instances.iter().filter(|each| each.state != State::Pending && !states.contains_key(&each.id));
    let unlisted: Vec<InstanceId> = unlisted.map(|instance| instance.id.clone()).collect();
    for ids in unlisted.chunks(SCALING_IDS_PER_CALL) {
        let read = |page| cloud.scaling_instances(ids, page);
        states.extend(caller.pages(Api::AutoScaling, "DescribeAutoScalingInstances", read, identity).await?);
    }
    let answer = |instance: &&Instance| Scaling {
        lifecycle: states.get(&instance.id).cloned(),
        fills: instance.scaling_group().and_then(|name| fills.get(name)).cloned().unwrap_or_default(),
    };
    Ok(instances.iter().map(answer).collect())
}
