//! Verdicts in words, and the parts of a reason's message that take some choosing.

use std::collections::BTreeSet;

use humantime::format_duration as words;

use super::{InstanceWait, Missing, TargetWait, Verdict, Wait};
use crate::command_line::CommandLine;
use crate::model::{DRAIN_KEY, Endpoint, GroupId, Health, Host, InstanceId, Lifecycle, Mark, READY_KEY};
use crate::plan::{Problem, ProblemKind};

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

pub fn missing(missing: &Missing) -> String {
    match missing {
        Missing::NotRead(Some(group), _) => format!("{} has not been read", group.name()),
        Missing::NotRead(None, _) => "the groups' tags have not been read".into(),
        Missing::Failed(Some(group), fault) => format!("{} could not be read: {fault}", group.name()),
        Missing::Failed(None, fault) => format!("a call failed: {fault}"),
    }
}

pub fn state_in(group: &GroupId, state: &TargetWait) -> String {
    let name = group.name();
    match state {
        TargetWait::ToRegister => format!("is to be registered in {name}"),
        TargetWait::ToDeregister => format!("is to be deregistered from {name}"),
        TargetWait::Listed(Health::Draining, _) => format!("is still draining in {name}"),
        TargetWait::Listed(health, Some(why)) => format!("is {health} in {name} ({why})"),
        TargetWait::Listed(health, None) => format!("is {health} in {name}"),
        TargetWait::ToStayHealthy(span) => format!("must stay healthy in {name} for {} ({READY_KEY})", words(*span)),
    }
}

pub fn not_wanted(group: &GroupId, id: &InstanceId, why_closed: &Option<ProblemKind>) -> String {
    match why_closed {
        Some(why) => Problem::new(why.clone()).of(id).within(group).to_string(),
        None => format!("the tags of {id} name neither {} nor a label of it", group.name()),
    }
}

pub fn instance(id: &InstanceId, why: &InstanceWait) -> String {
    match why {
        InstanceWait::Unseen => format!("EC2 does not list {id}"),
        InstanceWait::Pending => format!("{id} is pending"),
        InstanceWait::NotInService(Some(Lifecycle(state))) => format!("{id} is {state} in Auto Scaling"),
        InstanceWait::NotInService(None) => format!("Auto Scaling does not show {id}"),
        InstanceWait::SpotRequest => format!("EC2 does not list the Spot request of {id}"),
        InstanceWait::NeedsTag | InstanceWait::NeedsNotice => format!("{id} is to get {DRAIN_KEY}"),
        InstanceWait::TagNotShown => format!("EC2 does not show the change to {DRAIN_KEY} on {id}"),
        InstanceWait::DrainedUntil(end) => format!("someone else has drained {id} until {end}"),
        InstanceWait::InRoll(Mark { roll, lasts }) => format!(
            "{id} is drained by {roll} until {lasts}; if that roll was killed, roll on with --resume {}, or end every drain of the instance with `{}`",
            roll.who(),
            CommandLine::about(id, "undrain", &["--force"])
        ),
        InstanceWait::UnknownGroup(entry) => format!("{id} must be ready in {entry:?}, which names no group"),
        InstanceWait::NotLeaving => format!("no read shows that {id} is leaving"),
    }
}

pub fn target(endpoint: &Endpoint, id: &InstanceId) -> String {
    if matches!(endpoint.host, Host::Instance(_)) { endpoint.to_string() } else { format!("{endpoint} ({id})") }
}

/// The problem's target, the words, and its group.
pub fn placed(problem: &Problem, words: &str) -> String {
    let its = problem.endpoint.as_ref().zip(problem.instance.as_ref()).map(|(endpoint, id)| target(endpoint, id));
    format!("{} {words} {}", its.as_deref().unwrap_or("it"), problem.group.as_ref().map_or("a group", GroupId::name))
}

pub fn how_to_name_a_group(hint: &Option<Problem>) -> String {
    hint.as_ref().map_or("list its groups in its groups tag".into(), Problem::explanation)
}

pub fn the_first_few(ids: &[InstanceId]) -> String {
    let more = if ids.len() > NAMED_AT_MOST { " and more" } else { "" };
    Vec::from_iter(ids.iter().take(NAMED_AT_MOST).map(ToString::to_string)).join(", ") + more
}
