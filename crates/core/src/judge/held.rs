//! A drain that a group's floor holds: whose turn it is, and whether a last drain has anything left to wait for.

use std::collections::BTreeMap;

use super::findings::Findings;
use super::look::Assumed;
use super::{Depth, DrainKind, Ground, Wait};
use crate::model::{Group, InstanceId};
use crate::plan::successor::{is_starting, is_warming_up};
use crate::plan::{Candidate, Change, Decision, Hold, InstanceStatus, Problem, ProblemKind, Reason, Ruling};

pub struct Floor<'a> {
    group: &'a Group,
    /// In the order of their IDs.
    everyone: &'a [&'a Candidate],
    decisions: &'a [Decision],
    own: &'a Assumed,
    /// It is the same for each target that one floor holds. The key is that floor's zone, if it has one.
    outlooks: BTreeMap<Option<String>, Outlook>,
}

#[derive(Clone, Copy)]
enum Outlook {
    Wait {
        has_turn: bool,
    },
    /// The floor stands, and a last drain goes on without this group.
    LetThrough,
    /// Who is on the way in has not been read yet.
    Unclear,
}

impl<'a> Floor<'a> {
    pub fn new(group: &'a Group, everyone: &'a [&'a Candidate], decisions: &'a [Decision], own: &'a Assumed) -> Self {
        Self { group, everyone, decisions, own, outlooks: BTreeMap::new() }
    }

    /// Takes the hold of one target. Returns whether the drain passes despite it.
    pub fn examine(&mut self, problem: Problem, zone: Option<&str>, kind: DrainKind, findings: &mut Findings) -> bool {
        let key = zone.map(String::from);
        let outlook = self.outlooks.get(&key).copied().unwrap_or_else(|| self.assess(zone, kind, findings));
        self.outlooks.insert(key, outlook);
        findings.problems.insert(problem.clone());
        match (outlook, &problem.instance) {
            (Outlook::LetThrough, Some(id)) => findings.prove(id, Ground::Kept(self.group.id.clone())),
            (Outlook::Wait { has_turn }, _) => findings.wait(Wait::Held { problem, has_turn }),
            _ => {}
        }
        matches!(outlook, Outlook::LetThrough)
    }

    fn assess(&self, zone: Option<&str>, kind: DrainKind, findings: &mut Findings) -> Outlook {
        // A member whose state was not learnt does not count as staying, though it probably does.
        let is_unknown = |each: &&&Candidate| {
            let is_unlisted =
                matches!(each.status, InstanceStatus::NotInService(_)) && each.scaling.lifecycle().is_none();
            is_unlisted || each.failed_read().is_some()
        };
        if let Some(member) = self.everyone.iter().find(is_unknown) {
            findings.wait_until_it_is_up(member);
            return Outlook::Wait { has_turn: false };
        }
        let queue = self.queue(zone);
        let wait = Outlook::Wait { has_turn: queue.has_turn() };
        match kind {
            DrainKind::Plain | DrainKind::Hook => wait,
            DrainKind::Last { is_patient: false } => Outlook::LetThrough,
            DrainKind::Last { .. } if queue.may_get_shorter() => wait,
            DrainKind::Last { .. } if findings.listing(&self.group.id, Depth::Newcomers).is_none() => Outlook::Unclear,
            DrainKind::Last { .. } if self.has_a_member_on_its_way(findings) => wait,
            DrainKind::Last { .. } => Outlook::LetThrough,
        }
    }

    fn queue(&self, held_in: Option<&str>) -> Queue {
        let (mut waiting, mut room) = (Vec::new(), 0);
        for decision in self.decisions {
            if let Ruling::Problem(ProblemKind::Held(Hold::Floor { staying, floor, zone })) = &decision.ruling
                && zone.as_deref() == held_in
                && let Some(candidate) = self.candidate_of(decision)
                && matches!(candidate.status, InstanceStatus::TimedDrain(_))
                // Maintenance never steps back.
                && (self.own.contains_key(candidate.id()) || !candidate.is_out_for_maintenance())
            {
                waiting.push(candidate.id());
                room = (staying + waiting.len()).saturating_sub(*floor);
            }
        }
        waiting.sort();
        Queue { is_own: waiting.into_iter().map(|id| self.own.contains_key(id)).collect(), room }
    }

    /// A member that is not registered yet is registered here, since only ELB can tell whether it takes it.
    fn has_a_member_on_its_way(&self, findings: &mut Findings) -> bool {
        let (group, look) = (self.group, findings.look);
        let mut others = self.everyone.iter().filter(|each| !self.own.contains_key(each.id()));
        let mut is_on_its_way = others.any(|each| is_starting(each, group, &look.directory));
        for decision in self.decisions {
            let Some(member) = self.candidate_of(decision) else { continue };
            let is_taken = |change: &Change| findings.refusal_by_elb(&group.id, &change.target.endpoint).is_none();
            let arrival = decision.change(&group.id).filter(|change| matches!(change.reason, Reason::Arrival(_)));
            let arrival = arrival.filter(is_taken);
            is_on_its_way |= is_warming_up(decision, member) || arrival.is_some();
            findings.due.extend(arrival);
        }
        is_on_its_way
    }

    fn candidate_of(&self, decision: &Decision) -> Option<&Candidate> {
        let id: &InstanceId = decision.instance.as_ref()?;
        Some(self.everyone[self.everyone.binary_search_by_key(&id, |each| each.id()).ok()?])
    }
}

/// The serving targets whose timed drains one floor holds, in the order of their instance IDs.
struct Queue {
    /// For each, whether it is one of the goal's own.
    is_own: Vec<bool>,
    /// How many of them the floor can spare.
    room: usize,
}

impl Queue {
    fn has_turn(&self) -> bool {
        self.is_own.iter().rposition(|is_own| *is_own).is_some_and(|last| last < self.room)
    }

    /// Whether the floor could spare the goal's own, if the other drains that have not begun were taken back.
    fn may_get_shorter(&self) -> bool {
        (1..=self.room).contains(&self.is_own.iter().filter(|is_own| **is_own).count())
    }
}
