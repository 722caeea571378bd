//! The judge: whether instances are ready, or drained. The gate, the waiting commands and the hook all ask here.
//!
//! It works out which groups matter to an instance, gives each pair of instance and group a verdict, and folds the
//! verdicts into one. Whatever has not been read gets a verdict too, and that is never *done*.

mod back;
mod before;
mod drain_state;
mod drain_tags;
mod drained;
mod goal;
mod held;
mod hook;
mod look;
mod memory;
mod projection;
mod ready;
mod reasons;
mod required;
mod search;
mod streak;
mod successors;
mod tag;
#[cfg(test)]
mod tests;
mod turn;
mod verdict;
mod wording;

pub use self::back::BackTerms;
pub use self::before::{Before, GroupsHad};
pub use self::drain_state::{DrainRequest, DrainState, Lasts, ROLL_DRAIN_LASTS};
pub use self::drain_tags::{DrainTags, TagWrites};
pub use self::goal::{DrainKind, DrainTerms, Ends, Goal, ReadyTerms, Until};
pub use self::hook::HookStep;
pub use self::look::Look;
pub use self::memory::Memory;
pub use self::reasons::{InstanceWait, Missing, Refusal, TargetWait, Wait};
pub use self::search::{is_near, search_time};
pub use self::turn::Step;
pub use self::verdict::{Answer, Proof, Verdict};
use crate::model::GroupId;
use crate::plan::Need;

pub fn judge(goal: &Goal, look: &Look) -> Verdict {
    let verdict = match goal {
        Goal::Ready(ids, terms) => ready::judge(ids, terms, look),
        Goal::Drained(ids, terms) => match drained::judge(ids, terms, look) {
            verdict if verdict.is_done() && terms.notes_members => verdict.and(before::note(ids, look)),
            verdict => verdict,
        },
        Goal::Noted(ids) => before::note(ids, look),
        Goal::Back(_, terms) => back::judge(terms, look),
        Goal::StillReady(ids, groups, terms) => back::look_back(ids, groups, terms, look),
        Goal::Healthy(groups, wanted) => Verdict::of_each(*groups, |id| count_healthy(id, *wanted, look)),
    };
    if look.is_paused { verdict.with_no_write() } else { verdict }.attributed(look)
}

fn count_healthy(group: &GroupId, wanted: usize, look: &Look) -> Result<Verdict, Missing> {
    let targets = &look.read(group, &[Need::Targets])?.targets;
    Ok(match targets.iter().filter(|listed| listed.serves_in_good_health()).count() {
        found if found < wanted => Verdict::wait(Wait::TooFew { group: group.clone(), found, wanted }),
        count => Verdict::proved(Proof::Healthy { group: group.clone(), count }),
    })
}
