//! The judge: whether instances are ready, or drained. The gate, the waiting commands and the hook all ask here.
//!
//! It works out which groups matter to an instance, gives each pair of instance and group a verdict, and folds the
//! verdicts into one. Whatever has not been read gets a verdict too, and that is never *done*.

mod drain;
mod drain_tags;
mod drained;
mod held;
mod hook;
mod last_drain;
mod look;
mod memory;
mod projection;
pub(crate) mod ready;
mod reasons;
mod required;
mod search;
mod streak;
mod tag;
mod takeover;
#[cfg(test)]
pub(crate) mod tests;
mod turn;
mod verdict;
mod wording;

pub use self::drain::{DrainKind, DrainRequest, DrainState};
pub use self::drain_tags::{DrainTags, TagWrites};
pub use self::hook::HookStep;
pub use self::look::Look;
pub use self::memory::Memory;
pub use self::ready::{Asker, ReadyTerms};
pub use self::reasons::{InstanceWait, Missing, Refusal, Stop, TargetWait, Wait};
pub use self::search::{groups_to_search, search_time};
pub use self::takeover::Gates;
pub use self::turn::Step;
pub use self::verdict::{Answer, Proof, Verdict};
use crate::model::{GroupId, InstanceId};
use crate::plan::Need;

/// What someone waits for.
pub enum Goal<'a> {
    /// Some group wants each instance, and each that does lists a healthy target of its own.
    Ready(&'a [InstanceId], ReadyTerms<'a>),
    /// No group lists any of the drain's instances, and none is about to.
    Drained(&'a DrainState<'a>),
    /// Each instance that may have two of Terraform's gates shows a notice of that.
    Noted(&'a [InstanceId], Gates<'a>),
    /// Each group has this many healthy targets.
    Healthy(&'a [GroupId], usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    /// The targets have been registered or deregistered. Such an answer says nothing about traffic.
    Written,
    /// Their health checks have passed, or their drains are over.
    Settled,
}

impl Goal<'_> {
    pub fn instances(&self) -> &[InstanceId] {
        match self {
            Self::Ready(ids, _) | Self::Noted(ids, _) => ids,
            Self::Drained(drain) => drain.ids(),
            Self::Healthy(..) => &[],
        }
    }
}

pub fn judge(goal: &Goal, look: &Look) -> Verdict {
    let verdict = match goal {
        Goal::Ready(ids, terms) => Verdict::of_each(
            ready::judge_each(ready::those_asked(ids, terms, look).into_iter().map(|id| (id, *terms)), look),
            |it| it,
        ),
        Goal::Drained(drain) => drained::judge(drain, look),
        Goal::Noted(ids, gates) => takeover::judge(ids, *gates, look),
        Goal::Healthy(groups, wanted) => Verdict::of_each(*groups, |id| count_healthy(id, *wanted, look)),
    };
    if look.is_paused { verdict.with_no_write() } else { verdict }.attributed(look)
}

fn count_healthy(group: &GroupId, wanted: usize, look: &Look) -> Result<Verdict, Missing> {
    let targets = &look.read(group, &[Need::Targets])?.targets;
    Ok(match targets.iter().filter(|listed| listed.serves_in_good_health()).count() {
        found if found < wanted => Verdict::wait(Wait::TooFew { group: group.clone(), found, wanted }),
        count => Verdict::proved(Proof::Healthy(group.clone(), count)),
    })
}
