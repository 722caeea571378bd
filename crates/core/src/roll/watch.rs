//! The watch: whether the fleet is sound, and whether a batch has stayed out while its command runs.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use super::back::Finding;
use super::blame::Sign;
use super::{Brake, Halt};
use crate::judge::{DrainTags, Refusal, Verdict, Wait};
use crate::model::{Drain, DrainNote, InstanceId, State};
use crate::plan::Candidate;

/// A mark is renewed once less than this is left: 15 minutes for a clock that is wrong, and 10 for writes that fail.
const MARGIN: Duration = Duration::from_secs(25 * 60);

/// What a look still lacks, in words.
pub type Lacking = BTreeSet<String>;

/// Whether an instance that was back is ready no more. To wait would pass a release that dies and is restarted.
pub fn has_fallen(finding: &Finding) -> bool {
    matches!(finding, Finding::Never(..) | Finding::NotYet(Sign::DownAlone | Sign::DownWithTheRest, _))
}

/// Takes what a look has found of the instances that are back, and what the alarms say. It fails if the fleet is unsound.
/// The fleet is sound if nothing is lacking, and otherwise the look is to be repeated.
pub fn soundness(findings: &[&Finding], alarms: &Result<(), Brake>) -> Result<Lacking, Halt> {
    let in_words = |has_it: bool| {
        let troubles = findings.iter().filter(|each| has_fallen(each) == has_it).filter_map(|each| each.trouble());
        BTreeSet::from_iter(troubles.map(|(_, why)| why.to_owned()))
    };
    let fallen = Vec::from_iter(in_words(true)).join("; ");
    match alarms {
        Err(brake @ (Brake::Rings(_) | Brake::NoSuchAlarm(_))) => Err(brake.clone().into()),
        _ if !fallen.is_empty() => Err(Halt::NotReady(format!("what was back no longer serves: {fallen}"))),
        read => Ok(in_words(false).into_iter().chain(read.as_ref().err().map(Brake::to_string)).collect()),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MarkCheck {
    Holds,
    /// It ends soon, or someone has put a long drain of their own in its place.
    Renew,
    Lost,
}

impl MarkCheck {
    pub fn of(candidate: &Candidate, mark: &DrainNote, tags: &DrainTags, now: SystemTime) -> Self {
        let lasts = |drain: Drain| drain >= Drain::Until(now + MARGIN);
        let is_out_for_long = candidate.has_anothers_drain() && lasts(candidate.drain());
        match candidate.roll_mark() {
            _ if candidate.instance.state >= State::ShuttingDown => Self::Holds,
            Some(shown) if shown.roll == *mark && lasts(shown.lasts) => Self::Holds,
            Some(shown) if shown.roll == *mark => Self::Renew,
            // Another roll has taken the instance, and will let it in when it sees fit.
            Some(_) => Self::Lost,
            None if candidate.drain() == Drain::Off => Self::Lost,
            // Whoever put a short drain in its place may have ended that since.
            None if tags.was_overwritten(candidate) && !is_out_for_long => Self::Lost,
            None => Self::Renew,
        }
    }
}

/// Takes a later verdict on instances that were drained. Returns those that a group lists again, with what was seen.
pub fn traffic_seen(verdict: &Verdict, is_old_news: impl Fn(&Wait) -> bool) -> Vec<(InstanceId, String)> {
    let listed = |wait: &Wait| Some((wait.pair()?.1.clone(), wait.to_string()));
    let id = match verdict.refusal() {
        Some(Refusal::Stays(why) | Refusal::OtherGroup(why) | Refusal::WouldNotReturn(why)) => why.instance.as_ref(),
        Some(Refusal::Untagged(id, _) | Refusal::Twin { instance: id, .. }) => Some(id),
        _ => None,
    };
    let refused = id.map(|id| (id.clone(), verdict.in_words()));
    verdict.waits().filter(|wait| !is_old_news(wait)).filter_map(listed).chain(refused).collect()
}
