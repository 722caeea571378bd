//! A takeover: Terraform has given an instance a new gate, for a new key or a shifted list, and deletes the old one.
//!
//! That deletion looks just like a scale-in. So each gate says when it was planned, and once all new gates exist, a notice
//! on the instance names the one that stays. The notice is never ahead of its gate, so some gate always drains.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::{InstanceWait, Look, Verdict};
use crate::model::{DRAIN_KEY, Drain, DrainNote, InstanceId, Notice, State, TagWrite};
use crate::plan::Candidate;

/// The old gates are deleted later in the same apply, or in its next try.
const NOTICE_LASTS: Duration = Duration::from_secs(24 * 60 * 60);

/// Each gate is known by the time of its plan. One that an earlier release made has the epoch.
#[derive(Clone, Copy)]
pub enum Gates<'a> {
    /// This one is being made, and the apply may yet fail and be reverted.
    New(SystemTime),
    /// These exist, and stay.
    Staying(&'a BTreeMap<InstanceId, SystemTime>),
}

/// It is *done* once EC2 shows each notice that is due.
pub fn judge(ids: &[InstanceId], gates: Gates, look: &Look) -> Verdict {
    Verdict::of_each(ids.iter().filter_map(|id| look.instances.get(id)), |each| {
        let Some(notice) = notice_due(each, gates) else { return Verdict::done() };
        let is_left_by_a_gate = each.drain_note() == Some(&DrainNote::of_a_last_drain());
        let drain_that_stays = each.instance.tags.get(DRAIN_KEY).filter(|_| !is_left_by_a_gate);
        let value = notice.after(drain_that_stays, Drain::until(look.now + NOTICE_LASTS));
        let releases = [(each.id().clone(), TagWrite::Set(value))].into();
        Verdict { releases, ..Verdict::wait_for(each.id(), InstanceWait::TagNotShown) }
    })
}

/// An instance that was launched after its gate was planned has had no other, and so gets no tag.
fn notice_due(candidate: &Candidate, gates: Gates) -> Option<Notice> {
    let is_older_than = |gate| candidate.instance.launched.is_none_or(|launched| launched <= gate);
    let shown = candidate.tagging.notice.as_deref().map(|(notice, _)| *notice);
    let has_had_another = matches!(shown, Some(Notice::NewGate | Notice::TakenOverBy(_)));
    let notice = match gates {
        // No gate writes on an instance that a roll has marked, so none can drain it either.
        _ if candidate.roll_mark().is_some() || candidate.instance.state >= State::ShuttingDown => None,
        Gates::New(gate) => is_older_than(gate).then_some(Notice::NewGate),
        Gates::Staying(gates) => {
            let gate = *gates.get(candidate.id())?;
            // A scale-in that has failed and been reverted leaves a last drain, which the notice ends.
            if candidate.has_a_last_drain() {
                return Some(Notice::TakenOverBy(gate));
            }
            (has_had_another || is_older_than(gate)).then_some(Notice::TakenOverBy(gate))
        }
    };
    notice.filter(|notice| shown != Some(*notice))
}

/// Whether another gate than this one stands for the instance.
pub fn is_taken_from(gate: SystemTime, candidate: &Candidate) -> bool {
    matches!(candidate.notice(), Some(Notice::TakenOverBy(other)) if other != gate)
}
