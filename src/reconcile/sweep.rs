//! Whole groups: all of them in a sweep, or those whose tags have just changed.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::{join_all, try_join};
use futures_util::{StreamExt, stream};

use super::cache::{Age, batches};
use super::fleet::Fleet;
use super::lane::Lane;
use super::visit::{Doubts, Visit, doubts};
use super::{Cause, Failure};
use crate::cloud::{Answer, Cloud, FaultKind};
use crate::model::{Group, GroupId};
use crate::plan::{Problem, ProblemKind, audit, audit_group, closed};

/// Enough that a few broken groups delay no other; few enough that a write waits only seconds for its turn.
const GROUPS_AT_ONCE: usize = 16;

pub async fn everything<C: Cloud>(lane: &Lane<'_, C>) {
    let (elb, ec2) = (lane.clone(), lane.clone());
    let reads = try_join(elb.scan_groups(Age::ThisRun, |_| false), ec2.census_after(lane.run.first_tick));
    let (unread, fleet) = match reads.await {
        Ok(read) => read,
        Err(fault) => return lane.fail(None, fault, []),
    };
    let directory = lane.directory();
    lane.report(fleet.candidates.iter().flat_map(|candidate| audit(candidate, &directory)));
    let is_due = |group: &&Group| {
        unread.contains_key(&group.id) || directory.policy(&group.id).is_some_and(|policy| !policy.is_off())
    };
    let mut groups: Vec<Group> = directory.groups().filter(is_due).cloned().collect();
    drop(directory);

    // A new process starts anywhere, so that sweeps that each begin cold still reach every group.
    let reconciler = lane.run.reconciler;
    let start = match reconciler.resume_at.take() {
        Some(id) => groups.partition_point(|group| group.id < id),
        None => reconciler.random.borrow_mut().usize(..=groups.len()),
    };
    groups.rotate_left(start);
    let surveys = groups.iter().map(|group| survey(lane.clone(), group, unread.contains_key(&group.id), Some(&fleet)));
    stream::iter(surveys).buffer_unordered(GROUPS_AT_ONCE).collect::<()>().await;
    conclude(lane, &groups);
}

/// Running out of time is no failure while some groups get done: the next sweep starts with the others.
fn conclude<C: Cloud>(lane: &Lane<'_, C>, groups: &[Group]) {
    let mut report = lane.run.report.borrow_mut();
    let late = |failure: &Failure| failure.fault.kind == FaultKind::OutOfTime && failure.causes.contains(&Cause::Sweep);
    let left: BTreeSet<GroupId> =
        report.failures.iter().filter(|each| late(each)).flat_map(|each| each.group.clone()).collect();
    // Never the first again, or a group too large for one sweep would starve the rest.
    let next = groups.iter().skip(1).find(|group| left.contains(&group.id));
    lane.run.reconciler.resume_at.replace(next.map(|group| group.id.clone()));
    if left.len() < groups.len() || !report.changes.is_empty() {
        report.failures.retain(|failure| !late(failure));
    }
    report.swept = !report.failures.iter().any(|failure| failure.causes.contains(&Cause::Sweep));
    drop(report);
    if !left.is_empty() {
        lane.report([Problem::new(ProblemKind::SweepIncomplete { left: left.len(), of: groups.len() })]);
    }
}

/// Each group comes with whether its event showed any tags.
pub async fn retagged_groups<C: Cloud>(lane: &Lane<'_, C>, groups: &BTreeMap<GroupId, bool>) {
    let with_classic = lane.run.reconciler.settings.classic;
    let ids: Vec<GroupId> = groups.keys().filter(|id| with_classic || id.arn().is_some()).cloned().collect();
    if ids.is_empty() {
        return;
    }
    let lane = &lane.clone();
    let lane_of = |id: &GroupId| lane.clone().serving(Cause::Group(id.clone()));
    if let Err(fault) = lane.list_groups(Age::ThisRun).await {
        return ids.iter().for_each(|id| lane_of(id).fail(Some(id), fault.clone(), []));
    }
    let (listed, missing): (Vec<_>, Vec<_>) = ids.into_iter().partition(|id| lane.directory().group(id).is_some());
    lane.report(missing.iter().filter(|id| groups[id]).map(|id| {
        let entry = id.arn().unwrap_or(id.name()).to_owned();
        Problem::new(ProblemKind::UnknownGroup { entry, classic_is_off: false }).within(id)
    }));
    let retagged = async |id: &GroupId, is_unread: bool| {
        let (lane, Some(group)) = (lane_of(id), lane.directory().group(id).cloned()) else { return };
        survey(lane, &group, is_unread, None).await;
    };
    Box::pin(join_all(batches(&listed).map(|batch| async {
        let unread = lane.clone().try_read_tags(batch).await;
        join_all(batch.iter().map(|id| retagged(id, unread.contains_key(id)))).await
    })))
    .await;
}

/// With no fleet at hand, lists it once the group turns out to be open.
async fn survey<C: Cloud>(lane: Lane<'_, C>, group: &Group, is_unread: bool, fleet: Option<&Fleet>) {
    let outcome = async {
        match (is_open(&lane, group, is_unread).await?, fleet) {
            (false, _) => Ok(()),
            (true, Some(fleet)) => compare(&lane, group, fleet).await,
            (true, None) => compare(&lane, group, &*lane.census_after(lane.run.first_tick).await?).await,
        }
    };
    outcome.await.unwrap_or_else(|fault| lane.fail(Some(&group.id), fault, []));
}

/// Reports what is wrong with a group's tags, and tells whether it may be written.
async fn is_open<C: Cloud>(lane: &Lane<'_, C>, group: &Group, is_unread: bool) -> Answer<bool> {
    if is_unread {
        lane.read_tags(&group.id).await?;
    }
    let directory = lane.directory();
    let Some(policy) = directory.policy(&group.id) else { return Ok(false) };
    lane.report(audit_group(group, policy));
    Ok(closed(group, policy).is_none())
}

/// The fleet was listed before the targets are read, so it only finds work. Every write is judged by instances read
/// after the targets, and so cannot undo an event handled meanwhile.
async fn compare<C: Cloud>(lane: &Lane<'_, C>, group: &Group, fleet: &Fleet) -> Answer<()> {
    let visit = Visit::new(lane, group, lane.targets(&group.id).await?);
    let decisions = visit.plan_among(fleet);
    let doubted: Doubts = doubts(&decisions).collect();
    let certain = || decisions.iter().filter(|decision| !decision.needs_whole_group());
    lane.report(certain().filter_map(|decision| decision.problem(&group.id)));
    let concerned: BTreeSet<_> = certain().filter_map(|decision| decision.change(&group.id)?.instance).collect();
    drop(decisions);
    if concerned.is_empty() && doubted.is_empty() {
        return Ok(());
    }
    let ids = Vec::from_iter(concerned);
    lane.read_tags(&group.id).await?;
    let candidates = lane.candidates(&ids).await?;
    visit.settle(&Vec::from_iter(&candidates), doubted).await;
    Ok(())
}
