//! What a run did, found and failed at.

use std::collections::BTreeSet;
use std::fmt;
use std::time::{Duration, SystemTime};

use super::trigger::Trigger;
use targetsync_core::model::{Fault, GroupId, InstanceEvent, InstanceId, Team};
use targetsync_core::plan::{Change, Problem};

#[derive(Debug, Default)]
pub struct Report {
    pub dry_run: bool,
    pub changes: BTreeSet<Change>,
    pub problems: BTreeSet<Problem>,
    pub failures: Vec<Failure>,
    /// The instances for which a write was put off that no later event is sure to make.
    pub unconfirmed: BTreeSet<InstanceId>,
    /// A sweep ran, not as a mere plan, and nothing in it failed.
    pub swept: bool,
    /// For a sweep that ran out of time: its failures, and the lasting problems in groups that the next may not reach.
    pub partial_sweep_faults: Option<usize>,
    /// Every team that a sweep has met, with or without a problem. A mere plan leaves it empty.
    pub teams: BTreeSet<Team>,
    /// The longest time from an event to a write for its instance.
    pub slowest: Option<Duration>,
    /// When the oldest of the departures that failed had happened.
    pub oldest_failed_departure: Option<SystemTime>,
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
    /// What a gate was asked to wait for.
    Request,
}

impl Report {
    pub fn has_failed(&self, cause: &Cause) -> bool {
        self.failures.iter().any(|failure| failure.causes.contains(cause))
    }

    /// Whether a trigger's message goes back to its queue.
    pub fn should_repeat(&self, trigger: &Trigger) -> bool {
        match trigger {
            Trigger::Instance(InstanceEvent { instance, .. }) => {
                self.unconfirmed.contains(instance) || self.has_failed(&Cause::Instance(instance.clone()))
            }
            Trigger::Group { id, .. } => self.has_failed(&Cause::Group(id.clone())),
            Trigger::Sync | Trigger::Plan => self.has_failed(&Cause::Sweep),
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
