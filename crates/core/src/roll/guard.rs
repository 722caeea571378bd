//! While a command runs: whether its instance is still out, and its drain still the roll's.

use std::time::{Duration, SystemTime};

use crate::judge::{DrainTags, Refusal, Verdict, Wait};
use crate::model::{Drain, DrainNote, InstanceId, State};
use crate::plan::Candidate;

/// A drain is renewed once less than this is left: 15 minutes for a clock that is wrong, and 10 for writes that fail.
const MARGIN: Duration = Duration::from_secs(25 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TagCheck {
    Holds,
    /// The roll's drain ends soon, or that of someone else, on which it has relied so far.
    Renew,
    Lost,
}

impl TagCheck {
    pub fn of(candidate: &Candidate, mark: &DrainNote, tags: &DrainTags, now: SystemTime) -> Self {
        let is_anothers = candidate.roll_mark().or(candidate.failed_mark()).is_some_and(|shown| shown != mark);
        match candidate.drain() {
            _ if candidate.instance.state >= State::ShuttingDown => Self::Holds,
            // Another roll has taken the instance, and will let it in when it sees fit.
            _ if is_anothers => Self::Lost,
            Drain::Off => Self::Lost,
            end if end >= Drain::Until(now + MARGIN) => Self::Holds,
            // Whoever put a short drain in its place may have ended that since.
            _ if tags.was_overwritten(candidate) => Self::Lost,
            _ => Self::Renew,
        }
    }
}

/// Takes a later verdict on instances that were drained. Returns those that a group lists again, with what was seen.
pub fn traffic_seen(verdict: &Verdict) -> Vec<(InstanceId, String)> {
    let listed = |wait: &Wait| Some((wait.pair()?.1.clone(), wait.to_string()));
    let id = match verdict.refusal() {
        Some(Refusal::Stays(problem) | Refusal::OtherGroup(problem)) => problem.instance.as_ref(),
        Some(Refusal::Untagged(id, _) | Refusal::Twin { instance: id, .. }) => Some(id),
        _ => None,
    };
    let refused = id.zip(verdict.refusal()).map(|(id, why)| (id.clone(), why.to_string()));
    verdict.waits().filter_map(listed).chain(refused).collect()
}
