//! What an instance still waits for, once a run has done what it can.

use super::{Candidate, Decision, InstanceStatus, Reason, Verdict};
use crate::model::{Goal, Group, GroupId, Health, Lifecycle};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    /// EC2 does not list the instance.
    Unseen,
    Pending,
    /// With its Auto Scaling state, if that is known.
    InService(Option<Lifecycle>),
    /// EC2 does not list its Spot request, which may carry its tags.
    SpotRequest,
    /// EC2 does not show the drain tag as it was just set or cleared.
    DrainTag,
    /// A target is not yet healthy, or not yet gone.
    Target(GroupId, Decision),
}

impl Wait {
    pub fn of_instance(candidate: Option<&Candidate>) -> Option<Self> {
        match candidate {
            None => Some(Self::Unseen),
            Some(candidate) if !candidate.shows_requested_drain() => Some(Self::DrainTag),
            Some(candidate) if candidate.status == InstanceStatus::Pending => Some(Self::Pending),
            Some(candidate) if candidate.is_not_yet_in_service() => {
                Some(Self::InService(candidate.scaling.lifecycle().cloned()))
            }
            Some(candidate) => candidate.is_request_unseen().then_some(Self::SpotRequest),
        }
    }

    pub fn of_target(group: &Group, decision: &Decision) -> Option<Self> {
        let is_settled = match decision.verdict {
            // With no load balancer there are no health checks to pass.
            Verdict::Member => {
                decision.health == Some(Health::Healthy)
                    || (decision.health == Some(Health::Unreached) && !group.has_balancer)
            }
            Verdict::Stranger | Verdict::Attached => true,
            _ => false,
        };
        (!is_settled).then(|| Self::Target(group.id.clone(), decision.clone()))
    }

    /// An instance that is not up keeps nobody from draining it. An old port that is still draining keeps no instance from serving.
    pub fn stands_before(&self, goal: Goal) -> bool {
        let Self::Target(_, decision) = self else { return goal == Goal::Serving || *self == Self::DrainTag };
        let is_way_out = match &decision.verdict {
            Verdict::Leaving | Verdict::Change(Reason::Departure(_) | Reason::Removal(_)) => true,
            Verdict::Problem(kind) => kind.is_hold(),
            _ => false,
        };
        goal == Goal::Drained || !is_way_out
    }

    /// Whether a group still lists the instance.
    pub fn is_a_target(&self) -> bool {
        matches!(self, Self::Target(..))
    }

    /// Whether a write was put off that no later event is sure to make.
    pub fn needs_its_event_again(&self) -> bool {
        matches!(self, Self::Target(_, Decision { verdict: Verdict::Unconfirmed, .. }))
    }
}
