//! The judge's reasons in words.

use std::collections::BTreeSet;
use std::fmt;

use humantime::format_duration;

use super::{InstanceWait, Missing, Refusal, TargetWait, Verdict, Wait};
use crate::model::{DRAIN_KEY, Endpoint, FLOOR_KEY, Health, Host, InstanceId, Lifecycle, Mark, READY_KEY};
use crate::plan::Problem;

const NAMED_AT_MOST: usize = 5;

impl Verdict {
    /// What it waits for. What takes time says more than what is about to be written.
    pub fn lacking(&self) -> Vec<String> {
        let (slow, to_do): (Vec<_>, Vec<_>) =
            self.waits().filter(|wait| !matches!(wait, Wait::Missing(_))).partition(|wait| wait.takes_time());
        if slow.is_empty() { to_do } else { slow }.iter().map(ToString::to_string).collect()
    }

    /// Each fault once, since one can keep hundreds of groups from being read.
    pub fn failed_reads(&self) -> Vec<String> {
        let mut faults = BTreeSet::new();
        let failed = self.waits().filter(|wait| wait.fault().is_some_and(|fault| faults.insert(fault)));
        failed.map(ToString::to_string).collect()
    }

    /// Why it is not *done*.
    pub fn in_words(&self) -> String {
        self.refusal().map_or_else(|| [self.lacking(), self.failed_reads()].concat().join("; "), ToString::to_string)
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Missing(Missing::NotRead(Some(group), _)) => write!(f, "{} has not been read", group.name()),
            Self::Missing(Missing::NotRead(None, _)) => f.write_str("the groups' tags have not been read"),
            Self::Missing(Missing::Failed(Some(group), fault)) => {
                write!(f, "{} could not be read: {fault}", group.name())
            }
            Self::Missing(Missing::Failed(None, fault)) => write!(f, "a call failed: {fault}"),
            Self::Instance(id, why) => f.write_str(&instance_words(id, why)),
            Self::Target { group, instance, endpoint, state } => {
                let (target, group) = (target_words(endpoint, instance), group.name());
                match state {
                    TargetWait::ToRegister => write!(f, "{target} is to be registered in {group}"),
                    TargetWait::ToDeregister => write!(f, "{target} is to be deregistered from {group}"),
                    TargetWait::Listed(Health::Draining, _) => write!(f, "{target} is still draining in {group}"),
                    TargetWait::Listed(health, Some(why)) => write!(f, "{target} is {health} in {group} ({why})"),
                    TargetWait::ToStayHealthy(span) => {
                        write!(f, "{target} must stay healthy in {group} for {} ({READY_KEY})", format_duration(*span))
                    }
                    TargetWait::Listed(health, None) => write!(f, "{target} is {health} in {group}"),
                }
            }
            Self::Held { problem, .. } | Self::Passing(problem) => problem.fmt(f),
            Self::NotWanted { group, instance, why_closed: Some(why) } => {
                Problem::new(why.clone()).of(instance).within(group).fmt(f)
            }
            Self::NotWanted { group, instance, why_closed: None } => {
                write!(f, "the tags of {instance} name neither {} nor a label of it", group.name())
            }
            Self::TooFew { group, found, wanted } => write!(f, "{} has {found} of {wanted} healthy", group.name()),
            Self::Search { .. } => f.write_str("the search of the other groups goes on"),
        }
    }
}

fn instance_words(id: &InstanceId, why: &InstanceWait) -> String {
    match why {
        InstanceWait::Unseen => format!("EC2 does not list {id}"),
        InstanceWait::Pending => format!("{id} is pending"),
        InstanceWait::NotInService(Some(Lifecycle(state))) => format!("{id} is {state} in Auto Scaling"),
        InstanceWait::NotInService(None) => format!("Auto Scaling does not show {id}"),
        InstanceWait::SpotRequest => format!("EC2 does not list the Spot request of {id}"),
        InstanceWait::NeedsTag => format!("{id} is to get {DRAIN_KEY}"),
        InstanceWait::TagNotShown => format!("EC2 does not show the change to {DRAIN_KEY} on {id}"),
        InstanceWait::DrainedUntil(end) => format!("someone else has drained {id} until {end}"),
        InstanceWait::InRoll(Mark { roll, lasts }) => format!(
            "{id} is drained by {roll} until {lasts}; if that roll was killed, run `targetsync undrain {id} --force`"
        ),
        InstanceWait::UnknownGroup(entry) => format!("{id} must be ready in {entry:?}, which names no group"),
        InstanceWait::NotLeaving => format!("no read shows that {id} is leaving"),
    }
}

fn target_words(endpoint: &Endpoint, id: &InstanceId) -> String {
    if matches!(endpoint.host, Host::Instance(_)) { endpoint.to_string() } else { format!("{endpoint} ({id})") }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Failed(fault) => fault.fmt(f),
            Self::Departing(id, why) => write!(f, "{id} cannot serve: {why}; {}", why.fix(id)),
            Self::Absent(id, why) => write!(f, "{id} cannot serve: {why}; {}", why.fix(id)),
            Self::NoGroup(id, hint) => {
                let hint = hint.as_ref().map_or("list its groups in its groups tag".into(), Problem::explanation);
                write!(f, "{id} cannot serve: it names no group; {hint}")
            }
            Self::CannotServe(problem) => {
                problem.instance.iter().try_for_each(|id| write!(f, "{id} cannot serve: "))?;
                f.write_str(&problem.explanation())
            }
            Self::Twin { group, instance, endpoint, twin } => write!(
                f,
                "{instance}: in {}, {endpoint} is also the address of {twin} in another VPC, and may be its target; give one of them another address, or take the group out of its tags",
                group.name()
            ),
            Self::Stays(problem) => {
                if let (Some(endpoint), Some(id), Some(group)) = (&problem.endpoint, &problem.instance, &problem.group)
                {
                    write!(f, "{} stays in {}: ", target_words(endpoint, id), group.name())?;
                }
                let (reason, fix) = problem.kind.reason_and_fix();
                write!(f, "{reason}; {fix}")
            }
            Self::OtherGroup(problem) => {
                if let (Some(endpoint), Some(id), Some(group)) = (&problem.endpoint, &problem.instance, &problem.group)
                {
                    write!(f, "{} is another manager's target in {}, and ", target_words(endpoint, id), group.name())?;
                }
                f.write_str("work on it would drop that group's requests: have that manager take it out, or move the group to tags; to go on all the same, pass --allow-other-groups, or allow_other_groups to the gate")
            }
            Self::BreaksFloor(hold) => write!(f, "{hold}; to drain it all the same, pass --force"),
            Self::NoSurvivorServes { hold, survivors } => {
                if let (Some(id), Some(group)) = (&hold.instance, &hold.group) {
                    write!(f, "{id} still serves {}, and ", group.name())?;
                }
                let more = if survivors.len() > NAMED_AT_MOST { " and more" } else { "" };
                let named = Vec::from_iter(survivors.iter().take(NAMED_AT_MOST).map(ToString::to_string)).join(", ");
                write!(
                    f,
                    "no member that would be left does ({named}{more}), so to end it would be an outage: mend those, or end them first; to go on all the same, set {FLOOR_KEY} to 0 on the group"
                )
            }
            Self::InRoll(id, mark) => write!(
                f,
                "{id} is drained by {mark}, whose command may be running: wait for that roll or, if it was killed, pass --force"
            ),
            Self::WouldNotReturn(hold) => {
                write!(f, "{hold}. A drain would carry that removal out, and nothing would put the instance back")
            }
            Self::Untagged(id, group) => write!(
                f,
                "{} lists {id}, which has no groups tag, so nothing would put it back: tag it first (`targetsync adopt`)",
                group.name()
            ),
            Self::RanOut(end) => write!(f, "{DRAIN_KEY} ran out at {end}, before the drain was over: drain for longer"),
            Self::TagLost(id) => write!(
                f,
                "someone has changed or removed {DRAIN_KEY} on {id}, so it may serve again: find out who, and drain it anew"
            ),
            Self::TooLittleTime { group, instance, wanted } => write!(
                f,
                "{instance} must stay healthy in {} for {}, and the wait is not that long: give it a longer timeout, or lower {READY_KEY}",
                group.name(),
                format_duration(*wanted)
            ),
            Self::Paused(wait) => {
                write!(f, "the stack is in a dry run and writes nothing, but {wait}: turn DryRun off")
            }
        }
    }
}
