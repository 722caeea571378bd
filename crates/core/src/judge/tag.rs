//! What a drain makes of an instance's tag. Each function takes the instance as it was read.

use std::time::SystemTime;

use super::drain::Stage;
use super::{DrainKind, DrainState, InstanceWait, Refusal, Verdict};
use crate::model::{Drain, DrainNote, Mark};
use crate::plan::Candidate;

/// Whether the tag that this drain has set shows, and is still in force.
pub fn is_as_set(candidate: &Candidate, drain: &DrainState, now: SystemTime) -> Verdict {
    let id = candidate.id();
    let needs_no_request = drain.tag(now) == Drain::Indefinite && drain.stage() != Stage::Wait;
    // That roll lets the instance back in when its own command ends, whatever else is going on then.
    if let Some(mark) = anothers_mark(candidate, drain).filter(|_| drain.is_for_work()) {
        return Verdict::wait_for(id, InstanceWait::InRoll(mark));
    }
    match (shown(candidate, drain), drain.tags.expected.get(id)) {
        (Some(_), _) if candidate.is_request_unseen() && !needs_no_request => {
            Verdict::wait_for(id, InstanceWait::SpotRequest)
        }
        (Some(shown), Some(expected)) if shown < *expected => match drain.has_lost_a_tag {
            true => Verdict::refuse(Refusal::TagLost(id.clone())),
            false => Verdict::wait_for(id, InstanceWait::TagNotShown),
        },
        (Some(shown), Some(_)) if shown.at(now) == Drain::Off => Verdict::refuse(Refusal::RanOut(shown)),
        _ if drain.request.kind == DrainKind::ForARoll => keeps_out(candidate, drain, now),
        _ => Verdict::done(),
    }
}

/// For an instance with a last drain whose own timed tag is held back, or would be shorter than someone else's.
pub fn says_it_is_last(candidate: &Candidate, drain: &DrainState) -> Verdict {
    let is_last = matches!(drain.request.kind, DrainKind::Last { .. });
    match is_last && needs_a_notice(candidate) && !drain.tags.expected.contains_key(candidate.id()) {
        true => Verdict::wait_for(candidate.id(), InstanceWait::NeedsNotice),
        false => Verdict::done(),
    }
}

/// Whether other gates would count on the instance to stay. Nothing of ours replaces a roll's mark.
pub fn needs_a_notice(candidate: &Candidate) -> bool {
    !candidate.has_a_last_drain() && !candidate.has_left_the_fleet() && candidate.roll_mark().is_none()
}

/// For an instance that a group would keep or take. Without the tag, the next sweep would put it back.
pub fn keeps_out(candidate: &Candidate, drain: &DrainState, now: SystemTime) -> Verdict {
    match shown(candidate, drain) {
        Some(shown) if shown < drain.tag(now) && !drain.tags.expected.contains_key(candidate.id()) => {
            Verdict::wait_for(candidate.id(), InstanceWait::NeedsTag)
        }
        _ => says_it_is_last(candidate, drain),
    }
}

/// `None` for an instance that gets no tag from this drain.
fn shown(candidate: &Candidate, drain: &DrainState) -> Option<Drain> {
    match drain.request.kind {
        _ if anothers_mark(candidate, drain).is_some() => None,
        DrainKind::ForAHook => None,
        DrainKind::ForARoll => Some(candidate.roll_mark().map_or(Drain::Off, |own| own.lasts)),
        _ if candidate.instance.state.is_down() => None,
        _ => Some(candidate.tagging.drain.clone().unwrap_or(Drain::Off)),
    }
}

fn anothers_mark(candidate: &Candidate, drain: &DrainState) -> Option<Mark> {
    candidate.roll_mark().filter(|mark| Some(mark.roll.who()) != drain.request.note.map(DrainNote::who))
}
