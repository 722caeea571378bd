//! What a drain makes of an instance's tag. Each function takes the instance as it was read.

use std::time::SystemTime;

use super::{DrainKind, DrainTerms, InstanceWait, Refusal, Until, Verdict};
use crate::model::{Drain, DrainNote};
use crate::plan::Candidate;

/// Whether the tag that this drain has set shows, and is still in force.
pub fn is_as_set(candidate: &Candidate, terms: &DrainTerms, now: SystemTime) -> Verdict {
    let id = candidate.id();
    let needs_no_request = terms.tag == Drain::Indefinite && terms.until == Until::Written;
    // That roll lets the instance back in when its own command ends, whatever else is going on then.
    if let (Some(mark), DrainKind::Plain | DrainKind::Roll) = (anothers_mark(candidate, terms), terms.kind) {
        return Verdict::wait_for(id, InstanceWait::InRoll(mark.clone(), candidate.drain()));
    }
    match (shown(candidate, terms), terms.expected.get(id)) {
        (Some(_), _) if candidate.is_request_unseen() && !needs_no_request => {
            Verdict::wait_for(id, InstanceWait::SpotRequest)
        }
        (Some(shown), Some(expected)) if shown < *expected => match terms.has_lost_a_tag {
            true => Verdict::refuse(Refusal::TagLost(id.clone())),
            false => Verdict::wait_for(id, InstanceWait::TagNotShown),
        },
        (Some(shown), Some(_)) if shown.at(now) == Drain::Off => Verdict::refuse(Refusal::RanOut(shown)),
        _ if terms.kind == DrainKind::Roll => keeps_out(candidate, terms),
        _ => Verdict::done(),
    }
}

/// For an instance that a group would keep or take. Without the tag, the next sweep would put it back.
pub fn keeps_out(candidate: &Candidate, terms: &DrainTerms) -> Verdict {
    match shown(candidate, terms) {
        Some(shown) if shown < terms.tag && !terms.expected.contains_key(candidate.id()) => {
            Verdict::wait_for(candidate.id(), InstanceWait::NeedsTag)
        }
        _ => Verdict::done(),
    }
}

/// `None` for an instance that gets no tag from this drain.
fn shown(candidate: &Candidate, terms: &DrainTerms) -> Option<Drain> {
    match terms.kind {
        _ if anothers_mark(candidate, terms).is_some() => None,
        DrainKind::Hook => None,
        DrainKind::Plain | DrainKind::Last { .. } | DrainKind::Failed if candidate.instance.state.is_down() => None,
        // The next roll takes such a drain over.
        DrainKind::Roll if candidate.failed_mark().is_some() => Some(Drain::Off),
        _ => Some(candidate.tagging.drain.clone().unwrap_or(Drain::Off)),
    }
}

fn anothers_mark<'c>(candidate: &'c Candidate, terms: &DrainTerms) -> Option<&'c DrainNote> {
    candidate.roll_mark().filter(|mark| Some(mark.who()) != terms.note.map(DrainNote::who))
}
