//! A sweep: every opted-in group, whole, for as long as there is time.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{SystemTime, UNIX_EPOCH};

use futures_util::future::{join_all, join3};
use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use super::hooks::release_hooked;
use super::survey::{Survey, Surveyor};
use crate::cloud::Cloud;
use crate::reconcile::journal::Journal;
use crate::reconcile::read::{Fleet, Reader};
use crate::reconcile::report::Cause;
use crate::reconcile::task::{Task, TaskResult};
use crate::reconcile::trigger::Sweep;
use targetsync_core::model::{Account, CallResult, Directory, FaultKind, Group, GroupId, Team};
use targetsync_core::plan::{Problem, ProblemKind};

/// Enough that a few broken groups delay no other; few enough that a write waits only seconds for its turn.
const GROUPS_AT_ONCE: usize = 16;
/// How far round the groups the clock moves in a minute: the golden ratio to the power of -4. Seven sweeps go round
/// once, and no schedule makes sweeps start at the same few places for ever.
const SHARE_PER_MINUTE: f64 = 0.145_898_033_750_315_46;

/// Where the next sweep starts, in each account. `None` is our own.
#[derive(Default)]
pub struct Cursor(RefCell<BTreeMap<Option<Account>, GroupId>>);

impl Cursor {
    /// A warm process goes on where it stopped. For a cold one, the clock says where to start.
    fn start(&self, account: Option<&Account>, groups: &[Group], now: SystemTime) -> usize {
        match self.0.borrow_mut().remove(&account.cloned()) {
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
    let surveyor = &Surveyor::new(reader);
    let round = Round { reader, journal, cursor, kind, always_seen: &RefCell::default() };

    // Each account has its own rate and its own faults, so none waits for another.
    let rounds = join_all(surveyor.accounts().map(async |account| match surveyor.survey(account).await {
        Ok(Some(survey)) => round.check(account, survey, reconcile).await,
        Ok(None) => Coverage::default(),
        Err(fault) => {
            journal.failure(None, fault, [Cause::Sweep]);
            Coverage::default()
        }
    }));
    let audit = async { round.report(surveyor.problems_of_instances().await) };
    let hooks = async {
        let fleet = surveyor.own().await?.fleet;
        if kind == Sweep::Sync && !scope.is_dry() {
            Box::pin(release_hooked(fleet, reader, journal, reconcile)).await;
        }
        Ok(fleet)
    };
    let ((), rounds, fleet): (_, _, CallResult<_>) = join3(audit, rounds, Box::pin(hooks)).await;
    let fleet = match fleet {
        Ok(fleet) => fleet,
        Err(fault) => return journal.failure(None, fault, [Cause::Sweep]),
    };

    let (left, of) = rounds.iter().fold((0, 0), |(left, of), each| (left + each.left, of + each.of));
    if left > 0 {
        journal.problems([Problem::new(ProblemKind::SweepIncomplete { left, of })]);
    }
    journal.sweep_ended((left > 0).then_some(&round.always_seen.take()), teams(fleet, &reader.groups().directory()));
}

/// What the accounts of one sweep share.
struct Round<'a, 's, C> {
    reader: Reader<'a, C>,
    journal: &'s Journal<'s>,
    cursor: &'s Cursor,
    kind: Sweep,
    /// What the tags show by themselves, and so even a sweep that runs out of time.
    always_seen: &'s RefCell<BTreeSet<Problem>>,
}

#[derive(Default)]
struct Coverage {
    left: usize,
    of: usize,
}

impl<'a, C: Cloud> Round<'a, '_, C> {
    fn report(&self, problems: BTreeSet<Problem>) {
        self.journal.problems(problems.iter().cloned());
        self.always_seen.borrow_mut().extend(problems);
    }

    /// Checks one account's groups. `None` is our own.
    async fn check(
        &self,
        account: Option<&Account>,
        Survey { mut groups, unread, problems }: Survey,
        reconcile: &impl AsyncFn(Task<'a, C>) -> TaskResult,
    ) -> Coverage {
        let reader = self.reader;
        self.report(problems);
        let start = self.cursor.start(account, &groups, reader.shared.scope.started);
        groups.rotate_left(start);

        let halfway = Instant::now() + reader.caller.deadline.duration_since(Instant::now()) / 2;
        let check = async |group: &Group| {
            let task =
                Task::for_group(reader, group.clone(), !unread.contains(&group.id)).dry_if(self.kind == Sweep::Plan);
            let began_early = Instant::now() <= halfway;
            record(self.journal, &group.id, reconcile(task).await, began_early).then(|| group.id.clone())
        };
        let checks = stream::iter(&groups).map(|group| Box::pin(check(group))).buffer_unordered(GROUPS_AT_ONCE);
        let left: BTreeSet<GroupId> = checks.collect::<Vec<_>>().await.into_iter().flatten().collect();

        // Never the first again, or a group too large for one sweep would starve the rest.
        let next = groups.iter().skip(1).map(|group| &group.id).find(|id| left.contains(id));
        self.cursor.0.borrow_mut().extend(next.map(|id| (account.cloned(), id.clone())));
        Coverage { left: left.len(), of: groups.len() }
    }
}

/// Those with an opted-in group, or with an instance that asks for one.
fn teams(fleet: &Fleet, directory: &Directory) -> BTreeSet<Team> {
    let of_groups = directory.opted_in().filter_map(|group| directory.team_of(&group.id));
    let asking = fleet.candidates.iter().filter(|each| each.tagging.team.is_some() && each.asks_for_a_group(directory));
    of_groups.chain(asking.flat_map(|each| &each.tagging.team)).cloned().collect()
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
