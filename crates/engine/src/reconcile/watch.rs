//! The looks of one request that waits. It remembers enough to keep the later ones cheap.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use super::inspect::Inspector;
use super::looker::Looker;
use super::read::{Reader, Since};
use crate::cloud::Cloud;
use targetsync_core::judge::{Answer, Goal, Judgement, Look, Streaks, Wait};
use targetsync_core::model::{GroupId, InstanceId};
use targetsync_core::plan::{Candidate, Problem, ProblemKind};

/// After a longer wait, the groups are listed again before the answer is *done*.
const GROUPS_LAST: Duration = Duration::from_secs(60);

pub struct Watch {
    groups_since: Since,
    groups_read: SystemTime,
    has_looked: bool,
    cleared: BTreeSet<(GroupId, InstanceId)>,
    /// What each instance had at the last look.
    addresses: BTreeMap<InstanceId, Vec<IpAddr>>,
    refused: BTreeSet<Problem>,
    streaks: Streaks,
    /// The groups that held a drain at the last look.
    holding: BTreeSet<GroupId>,
    /// The groups that had nothing to wait for when they were last read.
    quiet: BTreeSet<GroupId>,
}

/// What one look saw, and the judge's word on it.
pub struct Sighting {
    pub judgement: Judgement,
    pub instances: BTreeMap<InstanceId, Rc<Candidate>>,
    pub groups_read: usize,
}

impl Watch {
    pub(super) fn new(groups_since: Since, now: SystemTime) -> Self {
        let (cleared, addresses, refused, streaks, holding, quiet) = Default::default();
        Self { groups_since, groups_read: now, has_looked: false, cleared, addresses, refused, streaks, holding, quiet }
    }

    /// What was waited for before says nothing about the next goal.
    pub fn begin_goal(&mut self) {
        (self.holding, self.quiet) = Default::default();
    }

    pub fn note_refusals(&mut self, problems: impl IntoIterator<Item = Problem>) {
        let is_elbs = |each: &Problem| matches!(each.kind, ProblemKind::TargetRefused(_) | ProblemKind::GroupFull(_));
        self.refused.extend(problems.into_iter().filter(is_elbs));
    }

    /// Reads everything, whatever an earlier look has found, and retries a throttled call as any command does.
    pub async fn preview<C: Cloud>(&mut self, inspector: &Inspector<'_, C>, goal: &Goal<'_>) -> Judgement {
        match Looker::begin(inspector.reader, self.groups_since, goal.instances()).await {
            Ok(mut looker) => looker.judge(goal, |_| true).await,
            Err(fault) => Judgement::failed(fault),
        }
    }

    /// A final answer does not rest on groups that were listed long before it.
    pub async fn look<C: Cloud>(&mut self, inspector: &Inspector<'_, C>, goal: &Goal<'_>) -> Sighting {
        let (reader, was_listed_before) = (inspector.reader.yielding(), self.has_looked);
        let sighting = Box::pin(self.look_once(reader, goal)).await;
        let now = reader.caller.cloud.now();
        if sighting.judgement.waits().iter().any(Wait::is_for_a_new_group) {
            self.forget_the_groups(reader);
        }
        let is_outdated = match sighting.judgement.answer {
            _ if sighting.judgement.fault().is_some() || goal.instances().is_empty() => false,
            Answer::Done(_) => now > self.groups_read + GROUPS_LAST,
            Answer::Refuse(_) => true,
            Answer::Wait(_) => false,
        };
        if !was_listed_before || !is_outdated {
            return sighting;
        }
        self.forget_the_groups(reader);
        Box::pin(self.look_once(reader, goal)).await
    }

    /// The next look lists them again.
    fn forget_the_groups<C: Cloud>(&mut self, reader: Reader<'_, C>) {
        (self.groups_since, self.groups_read) = (reader.groups().cache.henceforth(), reader.caller.cloud.now());
    }

    /// Reads first the groups that held, then those that were waited for. The rest are read only when nothing else
    /// is left to wait for, so that *done* rests on one look at all of them.
    async fn look_once<C: Cloud>(&mut self, reader: Reader<'_, C>, goal: &Goal<'_>) -> Sighting {
        self.has_looked = true;
        let mut looker = match Looker::begin(reader, self.groups_since, goal.instances()).await {
            Ok(looker) => looker,
            Err(fault) => {
                return Sighting { judgement: Judgement::failed(fault), instances: BTreeMap::new(), groups_read: 0 };
            }
        };
        self.forget_outdated_searches(&looker.look);
        looker.look.is_paused = reader.shared.scope.settings.dry_run;
        (looker.look.cleared, looker.look.refused) = (self.cleared.clone(), self.refused.clone());
        looker.look.streaks = self.streaks.clone();

        let mut judgement = looker.judge(goal, |group| self.holding.contains(group)).await;
        if !judgement.waits().iter().any(|wait| wait.is_a_hold() || wait.fault().is_some()) {
            judgement = looker.judge(goal, |group| !self.quiet.contains(group)).await;
        }
        if !judgement.waits().iter().any(Wait::takes_time) {
            judgement = looker.judge(goal, |_| true).await;
        }
        let (look, waits) = (looker.look, judgement.waits());
        self.cleared.extend(judgement.cleared.iter().cloned());
        self.forget_outdated_searches(&look);
        self.streaks.note(&look, reader.caller.cloud.now());
        self.holding = waits.iter().filter(|wait| wait.is_a_hold()).filter_map(Wait::group).cloned().collect();
        self.quiet.extend(look.groups.iter().filter(|(_, read)| read.is_ok()).map(|(id, _)| id.clone()));
        waits.iter().filter_map(Wait::group).for_each(|group| _ = self.quiet.remove(group));
        Sighting { groups_read: look.groups.len(), instances: look.instances, judgement }
    }

    /// A search proves nothing once the instance has another address, or has named the group and so may have joined it.
    fn forget_outdated_searches(&mut self, look: &Look) {
        for (id, candidate) in &look.instances {
            let addresses = Vec::from_iter(candidate.instance.interfaces.iter().flat_map(|each| each.addresses()));
            if self.addresses.insert(id.clone(), addresses.clone()).is_some_and(|before| before != addresses) {
                self.cleared.retain(|(_, sought)| sought != id);
            }
            for group in candidate.groups(&look.directory) {
                self.cleared.remove(&(group.id.clone(), id.clone()));
            }
        }
    }
}
