//! What the planner decides about a target, and why.

use super::{Hold, Problem, ProblemKind};
use crate::cloud::Write;
use crate::model::{GroupId, Health, InstanceId, State, Target};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    /// `None` for an instance that names the group but cannot be a target of it.
    pub target: Option<Target>,
    /// `None` if it is not registered.
    pub health: Option<Health>,
    pub instance: Option<InstanceId>,
    pub verdict: Verdict,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Member,
    /// Someone else's target in a shared group.
    Stranger,
    /// Draining, and rightly so.
    Leaving,
    /// Its instance is pending.
    Waiting,
    Change(Reason),
    /// A departure that is right unless the address has passed to another instance, which only the whole fleet shows.
    DepartureByAddress(Departure),
    Problem(ProblemKind),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Departure(Departure),
    Arrival(Arrival),
    Removal(Removal),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[cfg_attr(test, derive(strum::VariantNames))]
#[strum(serialize_all = "snake_case")]
pub enum Departure {
    #[strum(serialize = "not_running")]
    Down(State),
    SpotWarning,
    #[strum(serialize = "spot_reclaim")]
    Reclaimed(String),
    Drained,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[cfg_attr(test, derive(strum::VariantNames))]
#[strum(serialize_all = "snake_case")]
pub enum Arrival {
    Tagged,
    DrainCancelled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[cfg_attr(test, derive(strum::VariantNames))]
#[strum(serialize_all = "snake_case")]
pub enum Removal {
    NotNamed,
    Moved,
    Stranger,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Change {
    pub group: GroupId,
    pub target: Target,
    pub instance: Option<InstanceId>,
    pub reason: Reason,
}

impl Reason {
    pub fn write(&self) -> Write {
        if matches!(self, Self::Arrival(_)) { Write::Register } else { Write::Deregister }
    }

    pub fn code(&self) -> &'static str {
        match self {
            Self::Departure(why) => why.into(),
            Self::Arrival(why) => why.into(),
            Self::Removal(why) => why.into(),
        }
    }
}

impl Verdict {
    pub(super) fn held(hold: Hold) -> Self {
        Self::Problem(ProblemKind::Held(hold))
    }

    /// Whether it stands only if the snapshot had the instance of every target in the group.
    pub fn needs_whole_group(&self) -> bool {
        matches!(
            self,
            Self::Change(Reason::Removal(_)) | Self::DepartureByAddress(_) | Self::Problem(ProblemKind::Held(_))
        )
    }

    pub fn reason(&self) -> Option<Reason> {
        match self {
            Self::Change(reason) => Some(reason.clone()),
            Self::DepartureByAddress(why) => Some(Reason::Departure(why.clone())),
            _ => None,
        }
    }
}

impl Decision {
    pub fn change(&self, group: &GroupId) -> Option<Change> {
        let (reason, target) = (self.verdict.reason()?, self.target.clone()?);
        Some(Change { group: group.clone(), target, instance: self.instance.clone(), reason })
    }

    pub fn problem(&self, group: &GroupId) -> Option<Problem> {
        let Verdict::Problem(kind) = &self.verdict else { return None };
        Some(Problem {
            group: Some(group.clone()),
            instance: self.instance.clone(),
            endpoint: self.target.as_ref().map(|target| target.endpoint.clone()),
            kind: kind.clone(),
        })
    }
}
