//! A group's tag event: that group, whole.

use futures_util::future::join_all;

use crate::cloud::Cloud;
use crate::reconcile::journal::Journal;
use crate::reconcile::read::{Reader, batches};
use crate::reconcile::report::Cause;
use crate::reconcile::task::{Task, TaskResult};
use targetsync_core::model::GroupId;
use targetsync_core::plan::{Problem, ProblemKind};

pub async fn retagged_groups<'a, C: Cloud>(
    reader: Reader<'a, C>,
    journal: &Journal<'_>,
    reconcile: &impl AsyncFn(Task<'a, C>) -> TaskResult,
) {
    let (retagged, groups) = (&reader.shared.scope.groups, reader.groups());
    if retagged.is_empty() {
        return;
    }
    let fail = |id: &GroupId, fault| journal.failure(Some(id), fault, [Cause::Group(id.clone())]);
    if let Err(fault) = groups.list(reader.this_run()).await {
        return retagged.keys().for_each(|id| fail(id, fault.clone()));
    }
    let (listed, missing): (Vec<_>, Vec<_>) =
        retagged.keys().cloned().partition(|id| groups.directory().group(id).is_some());
    journal.problems(missing.iter().filter(|id| retagged[id]).map(unknown_group));

    let reconcile_one = async |id: &GroupId, tags_known| {
        let Some(group) = groups.directory().group(id).cloned() else { return };
        let result = reconcile(Task::for_group(reader, group, tags_known)).await;
        result.faults.into_iter().for_each(|(fault, _)| fail(id, fault));
    };
    join_all(batches(&listed).map(async |batch| {
        let unread = groups.try_tags(batch).await;
        join_all(batch.iter().map(|id| reconcile_one(id, !unread.contains_key(id)))).await;
    }))
    .await;
}

fn unknown_group(id: &GroupId) -> Problem {
    let entry = id.arn().unwrap_or(id.name()).to_owned();
    Problem::new(ProblemKind::UnknownGroup { entry, classic_is_off: false }).within(id)
}
