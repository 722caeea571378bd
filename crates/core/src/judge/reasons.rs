//! Why the judge says *wait*, and why it refuses.

use std::time::Duration;

use super::wording;
use crate::command_line::CommandLine;
use crate::model::{
    DRAIN_KEY, Drain, DrainNote, Endpoint, FLOOR_KEY, Fault, FaultKind, GroupId, Health, InstanceId, Lifecycle, Mark,
    READY_KEY,
};
use crate::plan::{Absence, Departure, Need, Problem, ProblemKind};

/// A read without which something cannot be judged, and the group that it is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Missing {
    NotRead(Option<GroupId>, Need),
    Failed(Option<GroupId>, Fault),
}

impl Missing {
    /// One look has two reads of the instance that differ. Neither is believed.
    pub(super) fn unsettled(group: Option<GroupId>, instance: &InstanceId) -> Self {
        Self::Failed(group, Fault::new(FaultKind::Passing, "Unsettled", format!("two reads of {instance} differ")))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Wait {
    #[error("{}", wording::missing(.0))]
    Missing(Missing),
    #[error("{}", wording::instance(.0, .1))]
    Instance(InstanceId, InstanceWait),
    #[error("{} {}", wording::target(endpoint, instance), wording::state_in(group, state))]
    Target { group: GroupId, instance: InstanceId, endpoint: Endpoint, state: TargetWait },
    /// A removal is held. A drain that `has_turn` is among those that the floor can spare, once its rivals step back.
    #[error("{problem}")]
    Held { problem: Problem, has_turn: bool },
    /// The request names the group, which is closed, or which the instance's tags do not lead to.
    #[error("{}", wording::not_wanted(group, instance, why_closed))]
    NotWanted { group: GroupId, instance: InstanceId, why_closed: Option<ProblemKind> },
    /// A problem that ends by itself.
    #[error("{0}")]
    Passing(Problem),
    #[error("{} has {found} of {wanted} healthy", group.name())]
    TooFew { group: GroupId, found: usize, wanted: usize },
    #[error("the search of the other groups goes on")]
    Search { of_ours: bool },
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
    /// Its tag does not say yet that it has a last drain.
    NeedsNotice,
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
#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Failed(Fault),
    #[error("{0} cannot serve: {1}; {fix}", fix = .1.fix(.0))]
    Departing(InstanceId, Departure),
    /// EC2 is about to work on it.
    #[error("{0} cannot serve: {1}; {fix}", fix = .1.fix(.0))]
    Absent(InstanceId, Absence),
    /// With a problem in its tags, which may be the cause.
    #[error("{0} cannot serve: it names no group; {hint}", hint = wording::how_to_name_a_group(.1))]
    NoGroup(InstanceId, Option<Problem>),
    #[error("{}{}", String::from_iter(.0.instance.iter().map(|id| format!("{id} cannot serve: "))), .0.explanation())]
    CannotServe(Problem),
    #[error(
        "{instance}: in {}, {endpoint} is also the address of {twin} in another VPC, and may be its target; give one of them another address, or take the group out of its tags",
        group.name()
    )]
    Twin { group: GroupId, instance: InstanceId, endpoint: Endpoint, twin: InstanceId },
    /// A group lists the instance, and cannot be made to let it go.
    #[error("{}: {}", wording::placed(.0, "stays in"), <[String; 2]>::from(.0.kind.reason_and_fix()).join("; "))]
    Stays(Problem),
    #[error(
        "{}, and work on it would drop that group's requests: have that manager take it out, or move the group to tags; to go on all the same, pass --allow-other-groups, or allow_other_groups to the gate",
        wording::placed(.0, "is another manager's target in")
    )]
    OtherGroup(Problem),
    /// A floor holds the trial of a drain for good.
    #[error("{0}; to drain it all the same, pass --force")]
    BreaksFloor(Problem),
    /// The floor holds a last drain, and of the members that are meant to stay none serves.
    #[error(
        "{}, and no member that would be left does ({}), so to end it would be an outage: mend those, or end them first; to go on all the same, set {FLOOR_KEY} to 0 on the group",
        wording::placed(hold, "still serves in"),
        wording::the_first_few(survivors)
    )]
    NoSurvivorServes { hold: Problem, survivors: Vec<InstanceId> },
    /// A floor that someone has set holds a last drain, and members stay.
    #[error("{0}. To end it all the same, lower that tag on the group, and apply again")]
    EndsBelowFloor(Problem),
    #[error(
        "{0} is drained by {1}, whose command may be running: wait for that roll or, if it was killed, pass --force"
    )]
    InRoll(InstanceId, DrainNote),
    /// Only this hold keeps it in a group that it no longer names.
    #[error("{0}. A drain would carry that removal out, and nothing would put the instance back")]
    WouldNotReturn(Problem),
    #[error("{group} lists {0}, which has no groups tag, so nothing would put it back: give it the tags that `{adopt}` prints", group = .1.name(), adopt = CommandLine::targetsync(["adopt", .1.name()]))]
    Untagged(InstanceId, GroupId),
    #[error("{DRAIN_KEY} ran out at {0}, before the drain was over: drain for longer")]
    RanOut(Drain),
    #[error(
        "someone has changed or removed {DRAIN_KEY} on {0}, so it may serve again: find out who, and drain it anew"
    )]
    TagLost(InstanceId),
    #[error(
        "{instance} must stay healthy in {} for {}, and the wait is not that long: give it a longer timeout, or lower {READY_KEY}",
        group.name(), humantime::format_duration(*wanted)
    )]
    TooLittleTime { group: GroupId, instance: InstanceId, wanted: Duration },
    /// This wait could end only by a write.
    #[error("the stack is in a dry run and writes nothing, but {0}: turn DryRun off")]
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

    pub fn is_a_hold(&self) -> bool {
        matches!(self, Self::Held { .. })
    }

    /// Whether time must pass before it ends. Any other wait ends by a read or a write of the gate's own.
    pub fn takes_time(&self) -> bool {
        !matches!(
            self,
            Self::Missing(Missing::NotRead(..))
                | Self::Search { .. }
                | Self::Instance(_, InstanceWait::NeedsTag | InstanceWait::NeedsNotice)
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
