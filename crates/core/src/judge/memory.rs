//! What the earlier looks of a request have seen. It keeps the later ones cheap, and says when one is too old to act on.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use super::streak::Streaks;
use super::{Answer, Look, Proof, Verdict, Wait, search_time};
use crate::model::{Endpoint, Fault, FaultKind, GroupId, InstanceId, State};
use crate::plan::{Candidate, Need, Problem, ProblemKind};

/// EC2 lists an instance for up to an hour after its end, and its reads lag by far less than this.
const LISTED_AFTER_ITS_END_FOR: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Default)]
pub struct Memory {
    /// When a search last found the instance not to be in the group.
    pub(super) not_listed: BTreeMap<(GroupId, InstanceId), SystemTime>,
    /// These are watched until the instance has left, whatever becomes of their tags.
    pub(super) listed: BTreeSet<(GroupId, InstanceId)>,
    addresses: BTreeMap<InstanceId, Vec<IpAddr>>,
    /// When EC2 last listed each instance that had not ended by then.
    seen_alive: BTreeMap<InstanceId, SystemTime>,
    /// The targets that ELB has refused.
    refused: BTreeSet<Problem>,
    pub(super) streaks: Streaks,
    /// The groups that held a drain at the last look.
    holding: BTreeSet<GroupId>,
    /// The groups that had nothing to wait for when they were last read.
    quiet: BTreeSet<GroupId>,
    /// Those whose targets some look has read.
    pub(super) read: BTreeSet<GroupId>,
    has_looked: bool,
}

impl Memory {
    /// What was waited for before says nothing about the next goal.
    pub fn begin_goal(&mut self) {
        (self.holding, self.quiet) = Default::default();
    }

    /// A search proves nothing once the instance has another address.
    pub fn note_instances(&mut self, instances: &BTreeMap<InstanceId, Rc<Candidate>>, now: SystemTime) {
        for (id, candidate) in instances {
            let addresses = Vec::from_iter(candidate.instance.addresses());
            let is_alive = candidate.instance.state < State::ShuttingDown;
            _ = if is_alive { self.seen_alive.insert(id.clone(), now) } else { self.seen_alive.remove(id) };
            if self.addresses.insert(id.clone(), addresses.clone()) != Some(addresses) {
                self.not_listed.retain(|(_, sought), _| sought != id);
            }
        }
    }

    /// Whether a read that lacks the instance must be out of date.
    pub(super) fn must_be_listed(&self, id: &InstanceId, now: SystemTime) -> bool {
        self.seen_alive.get(id).is_some_and(|then| now < *then + LISTED_AFTER_ITS_END_FOR)
    }

    pub fn note_refusals(&mut self, problems: impl IntoIterator<Item = Problem>) {
        let is_elbs = |each: &Problem| matches!(each.kind, ProblemKind::TargetRefused(_) | ProblemKind::GroupFull(_));
        self.refused.extend(problems.into_iter().filter(is_elbs));
    }

    pub(super) fn refusal_by_elb(&self, group: &GroupId, endpoint: &Endpoint) -> Option<&Problem> {
        self.refused.iter().find(|each| each.group.as_ref() == Some(group) && each.endpoint.as_ref() == Some(endpoint))
    }
}

impl Look {
    /// The verdict's needs to meet next, each with the groups that it is about. With none, the look is over.
    ///
    /// First come the groups that held a drain, and then those that were waited for. The rest are read only when nothing
    /// else is left to wait for, so that *done* rests on one look at all of them.
    pub fn next_reads<'v>(&self, verdict: &'v Verdict) -> BTreeMap<&'v Need, Vec<&'v GroupId>> {
        let is_throttled = |fault: &Fault| fault.kind == FaultKind::Throttled;
        let is_stuck = verdict.waits().any(|wait| wait.is_a_hold() || wait.fault().is_some_and(is_throttled));
        let must_wait = verdict.waits().any(Wait::takes_time);
        let turn = |group: &Option<GroupId>| match group {
            None => Some(0),
            Some(id) if self.groups.contains_key(id) || self.memory.holding.contains(id) => Some(1),
            Some(id) if !self.memory.quiet.contains(id) => (!is_stuck).then_some(2),
            Some(_) => (!must_wait).then_some(3),
        };
        let (first, mut reads) =
            (verdict.needs.iter().filter_map(|(group, _)| turn(group)).min(), BTreeMap::<_, Vec<_>>::new());
        for (group, need) in verdict.needs.iter().filter(|(group, _)| first.is_some() && turn(group) == first) {
            reads.entry(need).or_default().extend(group);
        }
        reads
    }

    /// Its memory, with what it has seen. `now` is a time after its reads.
    pub fn remembered(&self, verdict: &Verdict, now: SystemTime) -> Memory {
        let mut memory = self.memory.clone();
        for proof in &verdict.proofs {
            if let Proof::NotListed(group, id) = proof {
                memory.not_listed.insert((group.clone(), id.clone()), self.now);
            }
        }
        // A later read wins. And a target at its address is another's only for as long as that one asks for it.
        let lists =
            |group: &_, id: &_| Some(self.groups.get(group)?.targets_at(self.instances.get(id)?).next().is_some());
        memory.not_listed.retain(|(group, id), _| lists(group, id) != Some(true));
        // An instance can join a group that it asks for at any time.
        for (id, each) in &self.instances {
            each.groups(&self.directory)
                .for_each(|group| _ = memory.not_listed.remove(&(group.id.clone(), id.clone())));
        }
        memory.listed.extend(verdict.waits().filter_map(Wait::pair).map(|(group, id)| (group.clone(), id.clone())));
        self.note_streaks(&mut memory.streaks, now);
        memory.holding = verdict.waits().filter(|wait| wait.is_a_hold()).filter_map(Wait::group).cloned().collect();
        memory.quiet.extend(self.groups.keys().cloned());
        verdict.waits().filter_map(Wait::group).for_each(|group| _ = memory.quiet.remove(group));
        let with_targets = self.groups.iter().filter(|(_, read)| read.met.contains(&Need::Targets));
        memory.read.extend(with_targets.map(|(id, _)| id.clone()));
        Memory { has_looked: true, ..memory }
    }

    /// Whether to list the groups and look again at once. `age` is that of this look's listing of the groups.
    pub fn is_worth_repeating(&self, verdict: &Verdict, age: Duration) -> bool {
        // A group that was made or mended since an earlier look's listing may be all that a refusal lacks.
        let may_be_mended = verdict.refusal().is_some() && verdict.fault().is_none() && self.memory.has_looked;
        may_be_mended || (verdict.leads_to_an_act() && age > search_time(0))
    }

    /// For a repeated look, which is given the time that its reads need and no more.
    pub fn if_outdated(&self, verdict: &Verdict, age: Duration) -> Option<Fault> {
        let is_outdated = verdict.leads_to_an_act() && age > search_time(self.groups.len());
        let message = "AWS answered so slowly that the first reads were out of date by the last";
        is_outdated.then(|| Fault::new(FaultKind::Passing, "Unsettled", message))
    }
}

impl Verdict {
    /// Whether someone goes ahead on it, or a target is written.
    fn leads_to_an_act(&self) -> bool {
        let may_deregister = !self.foreseen.is_empty() && !self.waits().any(Wait::is_a_hold);
        self.answer == Answer::Done || !self.due.is_empty() || may_deregister
    }
}
