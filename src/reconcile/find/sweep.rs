//! A sweep: every opted-in group, whole, for as long as there is time.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::{SystemTime, UNIX_EPOCH};

use futures_util::future::{join, try_join};
use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use super::hooks::release_held;
use crate::cloud::{Answer, Cloud, FaultKind};
use crate::model::{Directory, Group, GroupId, Team};
use crate::plan::{Problem, ProblemKind, audit, audit_group};
use crate::reconcile::journal::Journal;
use crate::reconcile::read::{Fleet, Reader, Unread};
use crate::reconcile::report::Cause;
use crate::reconcile::task::{Task, TaskResult};
use crate::reconcile::trigger::Sweep;

/// Enough that a few broken groups delay no other; few enough that a write waits only seconds for its turn.
const GROUPS_AT_ONCE: usize = 16;
/// How far round the groups the clock moves in a minute: the golden ratio to the power of -4. Seven sweeps go round
/// once, and no schedule makes sweeps start at the same few places for ever.
const SHARE_PER_MINUTE: f64 = 0.145_898_033_750_315_46;

/// Where the next sweep starts.
#[derive(Default)]
pub struct Cursor(RefCell<Option<GroupId>>);

impl Cursor {
    /// A warm process goes on where it stopped. For a cold one, the clock says where to start.
    fn start(&self, groups: &[Group], now: SystemTime) -> usize {
        match self.0.take() {
            Some(id) => groups.partition_point(|group| group.id < id),
            None => by_the_clock(groups.len(), now),
        }
    }
}

fn by_the_clock(groups: usize, now: SystemTime) -> usize {
    let minutes = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64() / 60.0;
    ((minutes * SHARE_PER_MINUTE).fract() * groups as f64) as usize
}

pub async fn sweep<'a, C: Cloud>(
    reader: Reader<'a, C>,
    journal: &Journal<'_>,
    cursor: &Cursor,
    reconcile: &impl AsyncFn(Task<'a, C>) -> TaskResult,
) {
    let (scope, reader) = (reader.shared.scope, reader.paced());
    let Some(kind) = scope.sweep else { return };
    let Survey { mut groups, unread, problems, fleet } = match survey(reader).await {
        Ok(survey) => survey,
        Err(fault) => return journal.failure(None, fault, [Cause::Sweep]),
    };
    journal.problems(problems.iter().cloned());
    let start = cursor.start(&groups, scope.started);
    groups.rotate_left(start);

    let halfway = Instant::now() + reader.caller.deadline.duration_since(Instant::now()) / 2;
    let check = async |group: &Group| {
        let task = Task::for_group(reader, group.clone(), !unread.contains_key(&group.id)).dry_if(kind == Sweep::Plan);
        let began_early = Instant::now() <= halfway;
        record(journal, &group.id, reconcile(task).await, began_early).then(|| group.id.clone())
    };
    let checks = stream::iter(&groups).map(|group| Box::pin(check(group))).buffer_unordered(GROUPS_AT_ONCE);
    let hooks = async {
        if kind == Sweep::Sync && !scope.is_dry() {
            Box::pin(release_held(fleet, reader, journal, reconcile)).await;
        }
    };
    let left: BTreeSet<GroupId> = join(checks.collect::<Vec<_>>(), hooks).await.0.into_iter().flatten().collect();

    // Never the first again, or a group too large for one sweep would starve the rest.
    cursor.0.replace(groups.iter().skip(1).map(|group| &group.id).find(|id| left.contains(id)).cloned());
    if !left.is_empty() {
        journal.problems([Problem::new(ProblemKind::SweepIncomplete { left: left.len(), of: groups.len() })]);
    }
    journal.sweep_ended((!left.is_empty()).then_some(&problems), teams(fleet, &reader.groups().directory()));
}

/// Those with an opted-in group, or with an instance that asks for one.
fn teams(fleet: &Fleet, directory: &Directory) -> BTreeSet<Team> {
    let of_groups = directory.opted_in().filter_map(|group| directory.team_of(&group.id));
    let asking = fleet.candidates.iter().filter(|each| each.tagging.team.is_some() && each.asks_for_a_group(directory));
    of_groups.chain(asking.flat_map(|each| &each.tagging.team)).cloned().collect()
}

struct Survey<'a> {
    fleet: &'a Fleet,
    /// Those that have opted in, or may have.
    groups: Vec<Group>,
    unread: Unread,
    /// What the tags show by themselves.
    problems: BTreeSet<Problem>,
}

async fn survey<'a, C: Cloud>(reader: Reader<'a, C>) -> Answer<Survey<'a>> {
    let (groups, instances) = (reader.groups(), reader.instances());
    let scan = async {
        groups.list(reader.this_run()).await?;
        groups.scan(reader.this_run(), |_| false).await
    };
    let (unread, fleet) = try_join(scan, instances.tagged_fleet()).await?;
    let directory = groups.directory();
    let policy = |group: &Group| if unread.contains_key(&group.id) { None } else { directory.policy(&group.id) };
    let focus = reader.shared.scope.focus;
    let is_asked_for = |id: &GroupId| focus.is_none_or(|focus| focus.groups.contains(id));
    let asked_for = || directory.groups().filter(|group| is_asked_for(&group.id));
    let concerned = fleet
        .candidates
        .iter()
        .filter(|each| focus.is_none() || each.groups(&directory).any(|group| is_asked_for(&group.id)));

    let of_groups = asked_for().filter_map(|group| Some(audit_group(group, policy(group)?))).flatten();
    let of_instances = concerned.flat_map(|candidate| audit(candidate, &directory));
    let problems =
        of_groups.chain(of_instances).filter(|problem| problem.group.as_ref().is_none_or(is_asked_for)).collect();
    let due = asked_for().filter(|group| policy(group).is_none_or(|policy| !policy.is_off()));
    Ok(Survey { groups: due.cloned().collect(), problems, unread, fleet })
}

/// Reports a group's failures, and tells whether time ran out before it was done.
///
/// That is no failure, since a later sweep starts with it, unless it had half of the time and got nothing done.
fn record(journal: &Journal, id: &GroupId, result: TaskResult, began_early: bool) -> bool {
    let is_cut_off = result.faults.iter().any(|(fault, _)| fault.kind == FaultKind::OutOfTime);
    let is_stuck = began_early && !result.made_changes;
    for (fault, _) in result.faults.into_iter().filter(|(fault, _)| is_stuck || fault.kind != FaultKind::OutOfTime) {
        journal.failure(Some(id), fault, [Cause::Sweep]);
    }
    is_cut_off
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn any_seven_cold_sweeps_in_a_row_start_less_than_a_sweeps_reach_apart() {
        for (first_minute, every_minutes) in (29_000_000..29_002_000).zip([1, 1, 1, 5].into_iter().cycle()) {
            let time =
                |sweep: u64| UNIX_EPOCH + Duration::from_secs((first_minute + sweep * every_minutes) * 60 + sweep % 3);
            let mut starts = Vec::from_iter((0..7).map(|sweep| by_the_clock(1000, time(sweep))));
            starts.sort();
            starts.push(starts[0] + 1000);
            assert!(starts.windows(2).all(|pair| pair[1] - pair[0] <= 200), "{starts:?}");
        }
    }
}
