//! Why the judge says *wait*, and why it refuses.

use std::time::Duration;

use crate::model::{Drain, DrainNote, Endpoint, Fault, GroupId, Health, InstanceId, Lifecycle, Mark};
use crate::plan::{Absence, Departure, Need, Problem, ProblemKind};

/// A read without which something cannot be judged, and the group that it is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Missing {
    NotRead(Option<GroupId>, Need),
    Failed(Option<GroupId>, Fault),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    Missing(Missing),
    Instance(InstanceId, InstanceWait),
    Target {
        group: GroupId,
        instance: InstanceId,
        endpoint: Endpoint,
        state: TargetWait,
    },
    /// A removal is held. A drain that `has_turn` is among those that the floor can spare, once its rivals step back.
    Held {
        problem: Problem,
        has_turn: bool,
    },
    /// The request names the group, which is closed, or which the instance's tags do not lead to.
    NotWanted {
        group: GroupId,
        instance: InstanceId,
        why_closed: Option<ProblemKind>,
    },
    /// A problem that ends by itself.
    Passing(Problem),
    TooFew {
        group: GroupId,
        found: usize,
        wanted: usize,
    },
    /// A later look goes on with the search of the groups.
    Search {
        of_ours: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InstanceWait {
    /// EC2 does not list it.
    Unseen,
    Pending,
    /// With its Auto Scaling state, if that is known.
    NotInService(Option<Lifecycle>),
    /// EC2 does not list its Spot request, which may carry its tags.
    SpotRequest,
    NeedsTag,
    /// EC2 does not show the drain tag as it was just set or cleared.
    TagNotShown,
    /// Someone else has drained it since the request began.
    DrainedUntil(Drain),
    InRoll(Mark),
    /// No read shows the scale-in that its hook is for.
    NotLeaving,
    /// ELB does not list this group, which the request names.
    UnknownGroup(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TargetWait {
    ToRegister,
    ToDeregister,
    /// With ELB's reason.
    Listed(Health, Option<Box<str>>),
    /// It is healthy, and must stay so for this long.
    ToStayHealthy(Duration),
}

/// Why waiting cannot help.
#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Refusal {
    Failed(Fault),
    Departing(InstanceId, Departure),
    /// EC2 is about to work on it.
    Absent(InstanceId, Absence),
    /// With a problem in its tags, which may be the cause.
    NoGroup(InstanceId, Option<Problem>),
    CannotServe(Problem),
    /// Another instance has the same address in another VPC, and the target may be that one's.
    Twin {
        group: GroupId,
        instance: InstanceId,
        endpoint: Endpoint,
        twin: InstanceId,
    },
    /// A group lists the instance, and cannot be made to let it go.
    Stays(Problem),
    /// Another manager's group sends it traffic.
    OtherGroup(Problem),
    /// A floor holds the trial of a drain for good.
    BreaksFloor(Problem),
    /// The floor holds a last drain, and of the members that are meant to stay none serves.
    NoSurvivorServes {
        hold: Problem,
        survivors: Vec<InstanceId>,
    },
    /// Only force ends a roll's drain.
    InRoll(InstanceId, DrainNote),
    /// Only this hold keeps it in a group that it no longer names.
    WouldNotReturn(Problem),
    /// Nothing would put it back.
    Untagged(InstanceId, GroupId),
    RanOut(Drain),
    /// Someone has ended a drain for good while it was waited for.
    TagLost(InstanceId),
    /// The group wants its targets healthy for longer than the request may wait.
    TooLittleTime {
        group: GroupId,
        instance: InstanceId,
        wanted: Duration,
    },
    /// The stack is in a dry run, and this wait could end only by a write.
    Paused(Box<Wait>),
}

/// Why a wait has ended with no answer.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Stop {
    #[error("after {}, {lacking}", humantime::format_duration(Duration::from_secs(after.as_secs())))]
    TimedOut { after: Duration, lacking: String },
    #[error("{0}")]
    Refused(Box<Refusal>),
    #[error(transparent)]
    Failed(Fault),
    #[error("interrupted")]
    Interrupted,
}

impl Wait {
    pub fn group(&self) -> Option<&GroupId> {
        match self {
            Self::Target { group, .. } | Self::TooFew { group, .. } | Self::NotWanted { group, .. } => Some(group),
            Self::Missing(Missing::Failed(group, _)) => group.as_ref(),
            Self::Held { problem, .. } | Self::Passing(problem) => problem.group.as_ref(),
            Self::Missing(Missing::NotRead(..)) | Self::Instance(..) | Self::Search { .. } => None,
        }
    }

    pub fn instance(&self) -> Option<&InstanceId> {
        match self {
            Self::Instance(id, _) => Some(id),
            Self::Target { instance, .. } | Self::NotWanted { instance, .. } => Some(instance),
            Self::Held { problem, .. } | Self::Passing(problem) => problem.instance.as_ref(),
            Self::Missing(_) | Self::TooFew { .. } | Self::Search { .. } => None,
        }
    }

    /// The group and the instance, if it is about a target.
    pub fn pair(&self) -> Option<(&GroupId, &InstanceId)> {
        match self {
            Self::Target { group, instance, .. } => Some((group, instance)),
            Self::Held { problem, .. } => problem.group.as_ref().zip(problem.instance.as_ref()),
            _ => None,
        }
    }

    pub fn fault(&self) -> Option<&Fault> {
        if let Self::Missing(Missing::Failed(_, fault)) = self { Some(fault) } else { None }
    }

    /// Whether only a new listing of the groups can end it.
    pub fn is_for_a_new_group(&self) -> bool {
        matches!(self, Self::Instance(_, InstanceWait::UnknownGroup(_)))
    }

    pub fn is_a_hold(&self) -> bool {
        matches!(self, Self::Held { .. })
    }

    /// Whether time must pass before it ends. Any other wait ends by a read or a write of the gate's own.
    pub fn takes_time(&self) -> bool {
        !matches!(
            self,
            Self::Missing(Missing::NotRead(..))
                | Self::Search { .. }
                | Self::Instance(_, InstanceWait::NeedsTag)
                | Self::Target { state: TargetWait::ToRegister | TargetWait::ToDeregister, .. }
        )
    }

    pub(super) fn leads_to_a_write(&self) -> bool {
        match self {
            Self::Instance(..) | Self::Held { .. } | Self::NotWanted { .. } | Self::Passing(_) => true,
            Self::Target { state, .. } => matches!(state, TargetWait::ToRegister | TargetWait::ToDeregister),
            Self::Missing(_) | Self::TooFew { .. } | Self::Search { .. } => false,
        }
    }
}

impl Refusal {
    /// For those who report a refusal and go on: a preview, and the hook.
    pub fn as_problem(&self) -> Problem {
        match self {
            Self::CannotServe(problem) | Self::Stays(problem) => problem.clone(),
            other => Problem::new(ProblemKind::WouldBeRefused(other.to_string())),
        }
    }
}
