//! The judge: whether instances are ready, or drained. The gate, the waiting commands and the hook all ask here.
//!
//! It says *done* only on proof. Each instance must have a ground for it, and a group that was not read is a reason
//! to wait, never an empty group.

mod back;
mod drained;
mod findings;
mod goal;
mod held;
mod look;
mod ready;
mod required;
mod search;
mod streak;
#[cfg(test)]
mod tests;
mod turn;
mod wording;

use std::collections::BTreeSet;
use std::time::Duration;

pub use self::back::{AfterWork, Census, Headcount};
use self::findings::Findings;
pub use self::goal::{DrainKind, DrainTerms, Goal, ReadyTerms, Until};
pub use self::look::{Depth, Listing, Look, LookNeed};
pub use self::streak::Streaks;
pub use self::turn::{Step, Turn};
use crate::model::{Drain, Endpoint, Fault, GroupId, Health, InstanceId, Lifecycle, Readiness, State, Write};
use crate::plan::{Absence, Change, Departure, Problem, ProblemKind};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Done(Vec<Proof>),
    Wait(Vec<Wait>),
    Refuse(Refusal),
}

/// One thing that was seen, and on which *done* rests.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Proof {
    Of(InstanceId, Ground),
    Healthy { group: GroupId, count: usize },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ground {
    Healthy(GroupId),
    /// That is enough where the group says so, or no load balancer checks health.
    Registered(GroupId),
    /// The group was read, and lists no target of the instance's.
    NotListed(GroupId),
    /// Every group's tags were read, and each group of ours that could hold it has a ground of its own.
    NoOtherGroup,
    /// That is enough where nobody waits for health checks or for a drain's end.
    NothingToWrite,
    /// The group keeps it, and the reply has a problem that says why.
    Kept(GroupId),
    /// The group was read, and has this many targets.
    Counted(GroupId, Headcount),
    /// It asks for none, and the request allows that.
    NoGroup,
    /// It has ended.
    Gone,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    NotRead(LookNeed),
    /// A read failed in a way that may pass.
    Failed {
        group: Option<GroupId>,
        fault: Fault,
    },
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
        asked: Readiness,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InstanceWait {
    /// EC2 does not list it.
    Unseen,
    Pending,
    Down(State),
    /// With its Auto Scaling state, if that is known.
    NotInService(Option<Lifecycle>),
    /// EC2 does not list its Spot request, which may carry its tags.
    SpotRequest,
    NeedsTag,
    /// EC2 does not show the drain tag as it was just set or cleared.
    TagNotShown,
    /// Someone else has drained it since the request began.
    DrainedUntil(Drain),
    /// No read shows the scale-in that its hook is for.
    NotLeaving,
    /// ELB does not list this group, which the request names.
    UnknownGroup(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TargetWait {
    ToRegister,
    ToDeregister,
    /// With ELB's reason.
    Listed(Health, Option<Box<str>>),
    /// It is healthy, and must stay so for this long.
    ToStayHealthy(Duration),
}

/// Why waiting cannot help.
#[derive(Clone, Debug, PartialEq, Eq)]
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
    /// Nothing would put it back.
    Untagged(InstanceId, GroupId),
    RanOut(Drain),
    /// The group wants its targets healthy for longer than the request may wait.
    TooLittleTime {
        group: GroupId,
        instance: InstanceId,
        wanted: Duration,
    },
    /// The stack is in a dry run, and this wait could end only by a write.
    Paused(Box<Wait>),
}

/// How a drain tag is ended.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Release {
    /// Delete it, if it still has this value.
    Delete(String),
    /// Set it to `false`, since its Spot request's tag would otherwise apply.
    Override,
}

#[derive(Debug)]
pub struct Judgement {
    pub answer: Answer,
    /// What must be read before the answer can be *done*.
    pub needs: BTreeSet<LookNeed>,
    pub releases: Vec<(InstanceId, Release)>,
    /// The changes to write now.
    pub due: Vec<Change>,
    /// The instances' own changes, once their drain tags are as the goal wants them.
    pub foreseen: Vec<Change>,
    pub problems: BTreeSet<Problem>,
    /// The groups that were searched for an instance that does not name them, and do not list it.
    pub cleared: Vec<(GroupId, InstanceId)>,
}

pub fn judge(goal: &Goal, look: &Look) -> Judgement {
    let mut findings = Findings::new(look);
    match goal {
        Goal::Ready(ids, terms) if let Some(after) = terms.after_work => {
            back::examine(ids, terms, after, &mut findings)
        }
        Goal::Ready(ids, terms) => ready::examine(ids, terms, &mut findings),
        Goal::Drained(ids, terms) => drained::examine(ids, terms, &mut findings),
        Goal::Counted(ids) => back::take_census(ids, &mut findings),
        Goal::Healthy(groups, wanted) => groups.iter().for_each(|id| count_healthy(id, *wanted, &mut findings)),
    }
    findings.conclude(goal.instances())
}

fn count_healthy(group: &GroupId, wanted: usize, findings: &mut Findings) {
    let Some(listing) = findings.listing(group, Depth::Targets) else { return };
    match listing.targets.iter().filter(|listed| listed.health == Health::Healthy).count() {
        found if found < wanted => {
            findings.wait(Wait::TooFew { group: group.clone(), found, wanted, asked: Readiness::Healthy })
        }
        count => findings.proofs.push(Proof::Healthy { group: group.clone(), count }),
    }
}

impl Judgement {
    /// For a look that could not be taken at all.
    pub fn failed(fault: Fault) -> Self {
        let answer = match fault.is_worth_waiting_out() {
            true => Answer::Wait(vec![Wait::Failed { group: None, fault }]),
            false => Answer::Refuse(Refusal::Failed(fault)),
        };
        let (needs, releases, due, foreseen, problems, cleared) = Default::default();
        Self { answer, needs, releases, due, foreseen, problems, cleared }
    }

    pub fn waits(&self) -> &[Wait] {
        if let Answer::Wait(waits) = &self.answer { waits } else { &[] }
    }

    /// Whether the look shows the instance with no drain left to end, and with nothing left to register.
    pub fn shows_back(&self, id: &InstanceId) -> bool {
        let is_in_doubt = |wait: &Wait| wait.fault().is_some() || matches!(wait, Wait::Instance(each, _) if each == id);
        !self.waits().iter().any(is_in_doubt)
            && self.releases.iter().all(|(each, _)| each != id)
            && self.due.iter().all(|change| change.instance.as_ref() != Some(id))
    }

    /// The read that failed, if one did.
    pub fn fault(&self) -> Option<&Fault> {
        match &self.answer {
            Answer::Refuse(Refusal::Failed(fault)) => Some(fault),
            _ => self.waits().iter().find_map(Wait::fault),
        }
    }
}

impl Wait {
    fn for_change(change: &Change, id: &InstanceId) -> Self {
        let state =
            if change.reason.write() == Write::Register { TargetWait::ToRegister } else { TargetWait::ToDeregister };
        Self::Target {
            group: change.group.clone(),
            instance: id.clone(),
            endpoint: change.target.endpoint.clone(),
            state,
        }
    }

    pub fn group(&self) -> Option<&GroupId> {
        match self {
            Self::Target { group, .. } | Self::TooFew { group, .. } | Self::NotWanted { group, .. } => Some(group),
            Self::Failed { group, .. } => group.as_ref(),
            Self::Held { problem, .. } | Self::Passing(problem) => problem.group.as_ref(),
            Self::NotRead(_) | Self::Instance(..) => None,
        }
    }

    pub fn fault(&self) -> Option<&Fault> {
        if let Self::Failed { fault, .. } = self { Some(fault) } else { None }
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
            Self::NotRead(_)
                | Self::Instance(_, InstanceWait::NeedsTag)
                | Self::Target { state: TargetWait::ToRegister | TargetWait::ToDeregister, .. }
        )
    }

    fn leads_to_a_write(&self) -> bool {
        match self {
            Self::Instance(..) | Self::Held { .. } | Self::NotWanted { .. } | Self::Passing(_) => true,
            Self::Target { state, .. } => matches!(state, TargetWait::ToRegister | TargetWait::ToDeregister),
            Self::NotRead(_) | Self::Failed { .. } | Self::TooFew { .. } => false,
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
