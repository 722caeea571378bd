//! Completes the hook `targetsync-drain`, once no group lists the instance that it holds.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::groups_of::reconcile_groups_of;
use crate::cloud::{Answer, Cloud};
use crate::model::InstanceId;
use crate::plan::Candidate;
use crate::reconcile::caller::Api;
use crate::reconcile::journal::Journal;
use crate::reconcile::read::{Fleet, Reader};
use crate::reconcile::report::Cause;
use crate::reconcile::task::{Task, TaskResult};

/// Takes the instances whose groups have been reconciled, each with the Auto Scaling group that holds it.
pub async fn complete_hooks<C: Cloud>(held: Vec<(&Candidate, &str)>, reader: Reader<'_, C>, journal: &Journal<'_>) {
    let (caller, is_dry) = (reader.caller, reader.shared.scope.is_dry());
    for (candidate, group) in
        held.into_iter().filter(|(each, _)| !is_dry && each.is_departing() && journal.is_unlisted(each.id()))
    {
        match caller.call(Api::AutoScaling, || caller.cloud.complete_drain_hook(group, candidate.id())).await {
            Ok(true) => tracing::info!(kind = "hook", instance = %candidate.id(), auto_scaling_group = group),
            Ok(false) => {}
            Err(fault) => journal.failure(None, fault, [Cause::Instance(candidate.id().clone())]),
        }
    }
}

/// A sweep's part. It may not reach every group, so the groups of the held instances are reconciled for them here.
pub async fn release_held<'a, C: Cloud>(
    fleet: &Fleet,
    reader: Reader<'a, C>,
    journal: &Journal<'_>,
    reconcile: &impl AsyncFn(Task<'a, C>) -> TaskResult,
) {
    match held_by_our_hook(fleet, reader).await {
        Ok(held) => {
            journal.follow(held.iter().map(|candidate| candidate.id()));
            reconcile_groups_of(held.clone(), reader, journal, reconcile).await;
            complete_hooks(
                held.iter().filter_map(|each| Some((each.as_ref(), each.held_in()?))).collect(),
                reader,
                journal,
            )
            .await;
        }
        Err(fault) => journal.failure(None, fault, [Cause::Sweep]),
    }
}

async fn held_by_our_hook<C: Cloud>(fleet: &Fleet, reader: Reader<'_, C>) -> Answer<Vec<Rc<Candidate>>> {
    let mut by_group: BTreeMap<&str, Vec<InstanceId>> = BTreeMap::new();
    for candidate in &fleet.candidates {
        if let Some(group) = candidate.held_in() {
            by_group.entry(group).or_default().push(candidate.id().clone());
        }
    }
    let (caller, mut ids) = (reader.caller, Vec::new());
    for (group, waiting) in by_group {
        if caller.call(Api::AutoScaling, || caller.cloud.has_drain_hook(group)).await? {
            ids.extend(waiting);
        }
    }
    // No write rests on the fleet's listing.
    reader.instances().for_sweep().candidates(&ids).await
}
