//! Completes the hook `targetsync-drain`, once the judge says that the instance which it holds is drained.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::slice;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::join_all;

use super::groups_of::reconcile_groups_of;
use super::head_start::HeadStarts;
use crate::cloud::Cloud;
use crate::reconcile::caller::Api;
use crate::reconcile::journal::Journal;
use crate::reconcile::look_reader::LookReader;
use crate::reconcile::read::{Fleet, Reader};
use crate::reconcile::report::Cause;
use crate::reconcile::task::{Task, TaskResult};
use targetsync_core::judge::{DrainKind, DrainRequest, DrainState, Goal, HookStep, Missing, judge};
use targetsync_core::model::{FaultKind, InstanceId};
use targetsync_core::plan::Candidate;

/// Spot warnings wait for an event's invocation, so a longer search is left to the sweeps.
const SEARCH_IN_AN_EVENT: Duration = Duration::from_secs(20);

/// An instance, and the Auto Scaling group whose hook holds it.
pub struct Hooked<'a> {
    pub candidate: &'a Candidate,
    pub scaling_group: &'a str,
}

/// Takes the instances whose groups have been reconciled.
pub async fn complete_hooks<C: Cloud>(mut hooked: Vec<Hooked<'_>>, reader: Reader<'_, C>, journal: &Journal<'_>) {
    // A drain that this run has only just begun is not worth a look.
    hooked.retain(|each| !journal.has_changed(each.candidate.id()));
    if hooked.is_empty() || reader.shared.scope.is_dry() {
        return;
    }
    let (ids, unfinished) =
        (Vec::from_iter(hooked.iter().map(|each| each.candidate.id().clone())), reader.shared.unfinished_search);
    let searcher = if reader.shared.scope.sweep.is_some() { reader } else { reader.within(SEARCH_IN_AN_EVENT) };
    let mut look_reader = match LookReader::begin(searcher.paced(), reader.this_run(), &ids, &unfinished.take()).await {
        Ok(look_reader) => look_reader,
        Err(fault) => return journal.failure(None, fault, ids.into_iter().map(Cause::Instance)),
    };
    let mut drained = Vec::new();
    for (each, id) in hooked.into_iter().zip(&ids) {
        let drain = DrainState::new(slice::from_ref(id), DrainRequest::of(DrainKind::ForAHook), UNIX_EPOCH);
        let answer = look_reader.answer(&|look| judge(&Goal::Drained(&drain), look)).await;
        let verdict = answer.unwrap_or_else(|fault| Missing::Failed(None, fault).into());
        if verdict.fault().is_some_and(|fault| fault.kind == FaultKind::OutOfTime) {
            look_reader.look.memory = look_reader.look.remembered(&verdict, reader.caller.cloud.now());
            look_reader.look.memory.begin_goal();
            unfinished.replace(look_reader.look.memory.clone());
        }
        match HookStep::after(&verdict, each.candidate) {
            HookStep::Complete => drained.push(each),
            HookStep::Wait => {}
            HookStep::Report(problem) => journal.problems([*problem]),
            HookStep::Fail(fault) => journal.failure(None, fault, [Cause::Instance(id.clone())]),
        }
    }
    join_all(drained.into_iter().map(|each| complete(each.candidate.id(), each.scaling_group, reader, journal))).await;
}

async fn complete<C: Cloud>(id: &InstanceId, scaling_group: &str, reader: Reader<'_, C>, journal: &Journal<'_>) {
    let caller = reader.caller;
    match caller.call(Api::AutoScaling, || caller.cloud.complete_drain_hook(scaling_group, id)).await {
        Ok(true) => tracing::info!(kind = "hook", instance = %id, auto_scaling_group = scaling_group),
        Ok(false) => {}
        Err(fault) => journal.failure(None, fault, [Cause::Instance(id.clone())]),
    }
}

/// A sweep's part. It may not reach every group, so the groups of the hooked instances are reconciled for them here.
pub async fn release_hooked<'a, C: Cloud>(
    fleet: &Fleet,
    reader: Reader<'a, C>,
    journal: &Journal<'_>,
    reconcile: &impl AsyncFn(Task<'a, C>) -> TaskResult,
) {
    let ids = waiting_on_our_hook(fleet, reader, journal).await;
    // No write rests on the fleet's listing.
    let candidates: Vec<Rc<Candidate>> = match reader.instances().for_sweep().candidates(&ids).await {
        Ok(candidates) => candidates,
        Err(fault) => return journal.failure(None, fault, [Cause::Sweep]),
    };
    reconcile_groups_of(candidates.clone(), reader, &HeadStarts::default(), journal, reconcile).await;
    let hooked =
        candidates.iter().filter_map(|each| Some(Hooked { candidate: each, scaling_group: each.hooked_in()? }));
    complete_hooks(hooked.collect(), reader, journal).await;
}

/// An Auto Scaling group whose hooks cannot be read is a failure, and holds up no other.
async fn waiting_on_our_hook<C: Cloud>(fleet: &Fleet, reader: Reader<'_, C>, journal: &Journal<'_>) -> Vec<InstanceId> {
    let mut by_group: BTreeMap<&str, Vec<InstanceId>> = BTreeMap::new();
    for candidate in &fleet.candidates {
        if let Some(group) = candidate.hooked_in() {
            by_group.entry(group).or_default().push(candidate.id().clone());
        }
    }
    let (caller, mut ids) = (reader.caller, Vec::new());
    let reads = by_group.keys().map(|group| caller.call(Api::AutoScaling, || caller.cloud.drain_hook(group)));
    for (answer, waiting) in join_all(reads).await.into_iter().zip(by_group.values()) {
        match answer {
            Ok(Some(_)) => ids.extend_from_slice(waiting),
            Ok(None) => {}
            Err(fault) => journal.failure(None, fault, [Cause::Sweep]),
        }
    }
    ids
}
