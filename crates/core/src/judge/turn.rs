//! How parallel drains take turns with no lock.
//!
//! A drain looks first, writes its tag if no floor would hold it, looks again, and only then deregisters. Of two that
//! write at once, at least one sees the other's tag. The lowest instance IDs then keep theirs, and the rest step back. If EC2
//! shows each only its own tag, ELB shows that both have gone, and they step back then.

use std::time::{Duration, SystemTime};

use super::{InstanceWait, Missing, TargetWait, Wait};

/// EC2's reads catch up well within this time. A tag that still does not show has been removed by someone else.
pub const TAG_SHOWS_WITHIN: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// No tag of ours stands.
    Asking,
    /// Our tag stands, and the drain has not begun.
    Tagged { since: SystemTime },
    /// The drain is under way.
    Draining { since: SystemTime },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    SetTag,
    /// A last drain that does not set its tag now says in a notice that it is one.
    Announce,
    Deregister,
    TakeBack,
    Pause,
}

/// What a look's reasons to wait come to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Seen {
    OnlyDraining,
    Members,
    NoNotice,
    NoTag,
    Doubt,
    TagNotShown,
    HeldWithTurn,
    Held,
}

impl Seen {
    fn of(wait: &Wait) -> Self {
        match wait {
            // Two rolls that each kept a part of their batch could wait for each other.
            Wait::Held { has_turn: false, .. } | Wait::Instance(_, InstanceWait::InRoll(..)) => Self::Held,
            Wait::Held { has_turn: true, .. } => Self::HeldWithTurn,
            Wait::Instance(_, InstanceWait::TagNotShown) => Self::TagNotShown,
            Wait::Missing(Missing::Failed(..))
            | Wait::Search { of_ours: true }
            | Wait::Instance(_, InstanceWait::SpotRequest | InstanceWait::Unseen) => Self::Doubt,
            Wait::Instance(_, InstanceWait::NeedsTag) => Self::NoTag,
            Wait::Instance(_, InstanceWait::NeedsNotice) => Self::NoNotice,
            Wait::Target { state: TargetWait::ToDeregister, .. } => Self::Members,
            _ => Self::OnlyDraining,
        }
    }
}

impl Turn {
    /// The step to take after a look that says to wait, and where the drain then stands.
    pub fn next<'w>(self, waits: impl Iterator<Item = &'w Wait>, now: SystemTime) -> (Step, Self) {
        let gravest = waits.map(Seen::of).max().unwrap_or(Seen::OnlyDraining);
        let is_overdue =
            matches!(self, Self::Tagged { since } | Self::Draining { since } if now > since + TAG_SHOWS_WITHIN);
        match (self, gravest) {
            (Self::Asking, Seen::Held | Seen::HeldWithTurn) => (Step::Pause, self),
            (_, Seen::Held) => (Step::TakeBack, Self::Asking),
            (_, Seen::HeldWithTurn) => (Step::Pause, Self::Tagged { since: now }),

            (_, Seen::TagNotShown) if is_overdue => (Step::TakeBack, Self::Asking),
            (_, Seen::TagNotShown | Seen::Doubt | Seen::NoNotice) => (Step::Pause, self),

            (_, Seen::NoTag) => (Step::SetTag, Self::Tagged { since: now }),
            (_, Seen::Members) => (Step::Deregister, Self::Draining { since: now }),
            (_, Seen::OnlyDraining) => (Step::Pause, Self::Draining { since: now }),
        }
    }
}
