//! What the planner decides about a target, and why.

use std::time::{Duration, SystemTime};

use super::{Candidate, Hold, Problem, ProblemKind, Snapshot, Whose};
use crate::model::{DrainNote, Endpoint, GroupId, Health, InstanceId, Lifecycle, Maintenance, State, Target, Write};

/// For this long after its launch, ELB may not see an instance running.
const ELB_LAGS_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    /// `None` for an instance that names the group but cannot be a target of it.
    pub target: Option<Target>,
    /// `None` if it is not registered.
    pub health: Option<Health>,
    /// Why ELB gives it that health.
    pub elb_reason: Option<Box<str>>,
    pub instance: Option<InstanceId>,
    /// False where a read of the whole group could show that the target is not ours to judge so.
    pub(crate) is_conclusive: bool,
    /// A departure that would be held if an instance that is not listed yet were on its way in.
    pub(crate) would_wait_for_a_newcomer: bool,
    pub ruling: Ruling,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ruling {
    Member,
    /// Someone else's target in a shared group.
    Stranger,
    /// Draining, and rightly so.
    Leaving,
    /// Its Auto Scaling group is attached to this group, and manages it there.
    Attached,
    /// Its address lies in a range that the group leaves to another manager.
    Ignored,
    /// Its instance is pending, or not yet in service.
    Waiting,
    Change(Reason),
    /// The read calls for a write, but differs from the tags that an event has just reported.
    Unconfirmed,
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
    Drained(Option<DrainNote>),
    /// With its Auto Scaling state, unless a hook's event has told it.
    OutOfService(Option<Lifecycle>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[cfg_attr(test, derive(strum::VariantNames))]
#[strum(serialize_all = "snake_case")]
pub enum Arrival {
    Tagged,
    Selected,
    DrainCancelled,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[cfg_attr(test, derive(strum::VariantNames))]
#[strum(serialize_all = "snake_case")]
pub enum Removal {
    NotNamed,
    Moved,
    Stranger,
    NotAdmitted,
    /// Takes its code from the cause.
    TimedDrain(Absence),
}

/// Why an instance is out for a while, and comes back by itself.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[cfg_attr(test, derive(strum::VariantNames))]
#[strum(serialize_all = "snake_case")]
pub enum Absence {
    #[strum(serialize = "timed_drain")]
    Until(SystemTime, Option<DrainNote>),
    Maintenance(Box<Maintenance>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Change {
    pub group: GroupId,
    pub target: Target,
    pub instance: Option<InstanceId>,
    pub reason: Reason,
    /// The instance has only just started, so a refusal as "not running" will pass.
    pub elb_may_lag: bool,
    /// The zone of an instance whose address is registered with the zone `all`.
    pub own_zone: Option<String>,
    pub whose: Whose,
}

impl Change {
    /// The target to register where ELB refuses `all`, as an Application Load Balancer with no cross-zone balancing does.
    pub fn target_in_own_zone(&self) -> Target {
        Target { zone: self.own_zone.clone().or(self.target.zone.clone()), ..self.target.clone() }
    }
}

impl Reason {
    pub fn write(&self) -> Write {
        if matches!(self, Self::Arrival(_)) { Write::Register } else { Write::Deregister }
    }

    /// Such a removal is held once a group that the instance names is gone, since its tag may then hold a typo.
    pub fn rests_on_other_groups(&self) -> bool {
        matches!(self, Self::Removal(why) if !matches!(why, Removal::TimedDrain(_)))
    }

    pub fn code(&self) -> &'static str {
        match self {
            Self::Departure(why) => why.into(),
            Self::Arrival(why) => why.into(),
            Self::Removal(Removal::TimedDrain(why)) => why.into(),
            Self::Removal(why) => why.into(),
        }
    }
}

impl Ruling {
    pub(crate) fn held(hold: Hold) -> Self {
        Self::Problem(ProblemKind::Held(hold))
    }

    pub fn reason(&self) -> Option<Reason> {
        if let Self::Change(reason) = self { Some(reason.clone()) } else { None }
    }
}

impl Decision {
    /// Whether it stands only if the snapshot had the instance of every target in the group.
    pub(crate) fn needs_whole_group(&self) -> bool {
        match self.ruling {
            Ruling::Change(Reason::Departure(_)) => !self.is_conclusive,
            // An instance in another VPC asks for an address that may be inside this one, and so another's.
            Ruling::Member => !self.is_conclusive && self.target.as_ref().is_some_and(|each| !each.is_outside_vpc()),
            Ruling::Change(Reason::Removal(_)) | Ruling::Problem(ProblemKind::Held(_)) => true,
            _ => false,
        }
    }

    pub fn endpoint(&self) -> Option<&Endpoint> {
        self.target.as_ref().map(|target| &target.endpoint)
    }

    /// `candidate` is its instance, if it has one.
    pub fn change(
        &self,
        Snapshot { directory, group, is_retagged, .. }: Snapshot,
        candidate: Option<&Candidate>,
    ) -> Option<Change> {
        let (reason, target) = (self.ruling.reason()?, self.target.clone()?);
        let arriving = candidate.filter(|_| matches!(reason, Reason::Arrival(_)));
        let may_need_its_zone = target.is_outside_vpc() && group.shares_our_zone_names();
        // The instance's own event may have been handled just before a tag edit made the group want it.
        let may_lag = |each: &Candidate| {
            each.has_just_started() || ((is_retagged || each.was_edited()) && each.was_launched_within(ELB_LAGS_FOR))
        };
        Some(Change {
            group: group.id.clone(),
            instance: self.instance.clone(),
            elb_may_lag: arriving.is_some_and(may_lag),
            own_zone: arriving.filter(|_| may_need_its_zone).and_then(|each| each.instance.zone.clone()),
            whose: Whose::new(directory, Some(&group.id), candidate),
            target,
            reason,
        })
    }

    pub fn problem(&self, group: &GroupId) -> Option<Problem> {
        let Ruling::Problem(kind) = &self.ruling else { return None };
        Some(Problem {
            group: Some(group.clone()),
            instance: self.instance.clone(),
            endpoint: self.endpoint().cloned(),
            ..Problem::new(kind.clone())
        })
    }
}
