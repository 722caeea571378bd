//! The changes that a gate's look has found due: a task for each of their groups, with their instances alone.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures_util::future::join_all;

use crate::cloud::Cloud;
use crate::reconcile::journal::Journal;
use crate::reconcile::read::Reader;
use crate::reconcile::report::Cause;
use crate::reconcile::task::{Task, TaskResult};
use targetsync_core::model::{GroupId, InstanceId, Write};
use targetsync_core::plan::{Candidate, Change};

/// `seen` has the instances that the look has read by their IDs. Any other came from a listing, and is read again.
pub async fn due_changes<'a, C: Cloud>(
    changes: &[Change],
    seen: &BTreeMap<InstanceId, Rc<Candidate>>,
    reader: Reader<'a, C>,
    journal: &Journal<'_>,
    reconcile: &impl AsyncFn(Task<'a, C>) -> TaskResult,
) {
    let ids: BTreeSet<&InstanceId> = changes.iter().flat_map(|change| &change.instance).collect();
    let others = Vec::from_iter(ids.into_iter().filter(|id| !seen.contains_key(id)).cloned());
    let mut known = seen.clone();
    match reader.instances().candidates(&others).await {
        Ok(found) => known.extend(found.into_iter().map(|candidate| (candidate.id().clone(), candidate))),
        Err(fault) => journal.failure(None, fault, others.into_iter().map(Cause::Instance)),
    }
    let mut by_group: BTreeMap<&GroupId, BTreeMap<&InstanceId, Rc<Candidate>>> = BTreeMap::new();
    for change in changes {
        let Some((id, candidate)) = change.instance.as_ref().and_then(|id| known.get_key_value(id)) else { continue };
        let candidates = by_group.entry(&change.group).or_default();
        match change.reason.write() {
            Write::Register if seen.contains_key(id) => _ = candidates.insert(id, Rc::new(candidate.called_for())),
            Write::Register => _ = candidates.insert(id, Rc::new(candidate.awaited())),
            Write::Deregister => _ = candidates.entry(id).or_insert(candidate.clone()),
        }
    }
    join_all(by_group.into_iter().map(async |(id, candidates)| {
        let Some(group) = reader.groups().directory().group(id).cloned() else { return };
        let task = Task::for_instances(reader, group, false, candidates.values().cloned().collect());
        for (fault, _) in reconcile(task).await.faults {
            journal.failure(Some(id), fault, candidates.keys().map(|id| Cause::Instance((*id).clone())));
        }
    }))
    .await;
}
