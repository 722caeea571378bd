//! A decision about one target, as `status` and `explain` show it.

use serde::Serialize;

use super::output::{BAD, GOOD, Note, PLAIN, WARN, paint};
use targetsync_core::command_line::CommandLine;
use targetsync_core::model::{Group, Health};
use targetsync_core::plan::{
    Absence, Candidate, Decision, Departure, InstanceStatus, ProblemKind, Reason, Ruling, denied_read,
};

#[derive(Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Membership {
    Member,
    Stranger,
    Held,
    /// The next sweep registers it.
    Joining,
    /// It is draining, or the next sweep deregisters it.
    Leaving,
    Pending,
    Out,
    /// It is in a group that is not ours to write.
    Unmanaged,
    /// The entry may name a group of a lender that cannot be read.
    Unknown,
}

impl Membership {
    pub fn of(decision: &Decision) -> Self {
        match &decision.ruling {
            Ruling::Member => Self::Member,
            Ruling::Stranger => Self::Stranger,
            Ruling::Attached | Ruling::Ignored => Self::Unmanaged,
            Ruling::Waiting | Ruling::Unconfirmed => Self::Pending,
            Ruling::Change(Reason::Arrival(_)) => Self::Joining,
            Ruling::Leaving | Ruling::Change(_) => Self::Leaving,
            Ruling::Problem(kind) if kind.is_hold() => Self::Held,
            Ruling::Problem(ProblemKind::AutoScalingDenied(_)) => Self::Pending,
            Ruling::Problem(_) if decision.health.is_some() => Self::Leaving,
            Ruling::Problem(_) => Self::Out,
        }
    }

    pub fn of_absent(candidate: &Candidate) -> Self {
        if matches!(candidate.status, InstanceStatus::Pending | InstanceStatus::NotInService(_)) {
            Self::Pending
        } else {
            Self::Out
        }
    }

    pub fn painted(self) -> String {
        let style = match self {
            Self::Member => GOOD,
            Self::Stranger | Self::Unmanaged => PLAIN,
            Self::Out => BAD,
            Self::Held | Self::Joining | Self::Leaving | Self::Pending | Self::Unknown => WARN,
        };
        paint(style, self)
    }
}

/// The planner's reason, where it has a problem or a change that is still to be made.
pub fn note(decision: &Decision) -> Option<Note> {
    if let Ruling::Problem(kind) = &decision.ruling {
        return Some(kind.into());
    }
    if decision.ruling == Ruling::Attached {
        let reason = "its Auto Scaling group is attached to this group, and registers it here by itself";
        return Some(Note::new("attached", reason, "none is needed: its tags do not remove it from this group"));
    }
    let reason = decision.ruling.reason()?;
    let write: &str = reason.write().into();
    let sync = CommandLine::targetsync(["sync"]);
    let fix = format!("wait for the next sweep, or run `{sync}`; if nothing changes, see the function's log");
    Some(Note::new(reason.code(), format!("a sweep would {write} it: {reason}"), fix))
}

pub fn no_balancer() -> Note {
    Note::new("no_load_balancer", "no load balancer uses the group", "point a listener or a rule at it")
}

pub fn shifted() -> Note {
    Note::new("shifted", "a zonal shift keeps traffic from its zone", "end that shift, or wait until it expires")
}

/// Why a registered target gets no traffic.
pub fn health_note(group: &Group, health: Health) -> Option<Note> {
    let (code, reason, fix) = match health {
        Health::Healthy | Health::Draining => return None,
        Health::Unreached if !group.has_balancer() => return Some(no_balancer()),
        Health::Unreached => (
            "zone_not_enabled",
            "the load balancer is not enabled in its zone",
            "add a subnet in that zone to the load balancer, or launch in another zone",
        ),
        Health::Initial => ("initial", "its first health checks are under way", "wait"),
        Health::Unhealthy => (
            "unhealthy",
            "it fails the group's health check",
            "check that the service answers on this port, and that its security group admits the load balancer",
        ),
        Health::Unavailable => {
            ("unavailable", "ELB cannot tell its health", "wait, and check the health check's settings")
        }
        Health::Unused => ("unused", "ELB cannot use its instance or address", "check that the instance runs"),
    };
    Some(Note::new(code, reason, fix))
}

/// Why an instance belongs in none of its groups for now.
pub fn status_note(candidate: &Candidate) -> Option<Note> {
    let in_a_roll = || {
        let undrain = CommandLine::about(candidate.id(), "undrain", &["--force"]);
        let is_up = !candidate.instance.state.is_down();
        candidate
            .roll_mark()
            .filter(|_| is_up)
            .map(|_| format!("wait for that roll or, if it was killed, run `{undrain}`"))
    };
    let id = candidate.id();
    Some(match &candidate.status {
        InstanceStatus::Running => return None,
        InstanceStatus::Pending => Note::new("pending", "it is registered once it runs", "wait"),
        InstanceStatus::NotInService(_) => match (denied_read(candidate), candidate.failed_read()) {
            (Some(problem), _) => Note::from(&problem),
            (_, Some(fault)) => Note::new(
                "not_in_service",
                format!("it is neither added nor removed, since a read failed: {fault}"),
                "try again",
            ),
            _ => Note::new(
                "not_in_service",
                "it is neither added nor removed until Auto Scaling shows it in service",
                "wait",
            ),
        },
        InstanceStatus::TimedDrain(why) => Note::new(why.into(), why.to_string(), in_a_roll().unwrap_or(why.fix(id))),
        InstanceStatus::Departing(why) => {
            let source = if matches!(why, Departure::Drained(_)) && candidate.tagging.drain_inherited {
                " on its Spot request"
            } else {
                ""
            };
            Note::new(why.into(), format!("it belongs in no group: {why}{source}"), in_a_roll().unwrap_or(why.fix(id)))
        }
    })
}

/// The scheduled events that its status does not name already.
pub fn maintenance_notes(candidate: &Candidate) -> impl Iterator<Item = Note> {
    let named = match &candidate.status {
        InstanceStatus::TimedDrain(Absence::Maintenance(named)) => Some(named.as_ref()),
        _ => None,
    };
    candidate.maintenance().filter(move |each| Some(*each) != named).map(|each| {
        let begins = humantime::format_rfc3339_seconds(each.drain_begins);
        let reason = format!("EC2 has scheduled {}, and the drain for that begins at {begins}", each.event);
        Note::new(
            "scheduled_maintenance",
            reason,
            "none is needed; or move the event, or replace the instance before it",
        )
    })
}
