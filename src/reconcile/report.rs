//! What a run did, found and failed at.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use super::trigger::Trigger;
use crate::cloud::Fault;
use crate::model::{Goal, GroupId, InstanceId};
use crate::plan::{Candidate, Change, Problem, Wait};

#[derive(Debug, Default)]
pub struct Report {
    pub dry_run: bool,
    pub changes: BTreeSet<Change>,
    pub problems: BTreeSet<Problem>,
    pub failures: Vec<Failure>,
    /// For each instance that an event named.
    pub outcomes: BTreeMap<InstanceId, Outcome>,
    /// Those of them that EC2 lists.
    pub candidates: BTreeMap<InstanceId, Rc<Candidate>>,
    /// A sweep ran, not as a mere plan, and nothing in it failed.
    pub swept: bool,
    /// For a sweep that ran out of time: its failures, and the lasting problems in groups that the next may not reach.
    pub partial_sweep_faults: Option<usize>,
    /// The longest time from an event to a write for its instance.
    pub slowest: Option<Duration>,
    /// When the oldest of the departures that failed had happened.
    pub oldest_failed_departure: Option<SystemTime>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It is healthy wherever it belongs, and listed nowhere else, in the groups that were read.
    Done,
    NotYet(Vec<Wait>),
    Failed(Fault),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub group: Option<GroupId>,
    pub fault: Fault,
    pub causes: BTreeSet<Cause>,
}

/// The trigger that a failure counts against.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Instance(InstanceId),
    Group(GroupId),
    Sweep,
}

impl Report {
    /// In words, all that keeps the instances from a goal.
    pub fn lacking(&self, goal: Goal) -> Vec<String> {
        let of_one = |(id, outcome): (&InstanceId, &Outcome)| match outcome {
            Outcome::Done => Vec::new(),
            Outcome::NotYet(waits) => {
                waits.iter().filter(|wait| wait.stands_before(goal)).map(|wait| wait.describe(id)).collect()
            }
            Outcome::Failed(fault) => vec![format!("{id} could not be handled: {fault}")],
        };
        self.outcomes.iter().flat_map(of_one).collect()
    }

    /// Whether a group that was read has a target of the instance's that is to change.
    pub fn is_listed(&self, id: &InstanceId) -> bool {
        matches!(self.outcomes.get(id), Some(Outcome::NotYet(waits)) if waits.iter().any(Wait::is_a_target))
    }

    /// Moves on to a later run about the same instances, and keeps the changes made so far.
    pub fn continue_with(&mut self, mut later: Self) {
        later.changes.append(&mut self.changes);
        *self = later;
    }

    /// Whether a trigger's message goes back to its queue.
    pub fn should_repeat(&self, trigger: &Trigger) -> bool {
        let has_failed = |cause| self.failures.iter().any(|failure| failure.causes.contains(&cause));
        match trigger {
            Trigger::Instance(event) => match &self.outcomes[&event.instance] {
                Outcome::Done => false,
                Outcome::NotYet(waits) => waits.iter().any(Wait::needs_its_event_again),
                Outcome::Failed(_) => true,
            },
            Trigger::Group { id, .. } => has_failed(Cause::Group(id.clone())),
            Trigger::Sync | Trigger::Plan => has_failed(Cause::Sweep),
            Trigger::Nothing => false,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.group {
            Some(group) => write!(f, "{} (group {})", self.fault, group.name()),
            None => self.fault.fmt(f),
        }
    }
}
