//! Turns each kind of trigger into tasks, one for each group that it concerns.

mod events;
mod groups_of;
mod handoff;
mod head_start;
mod hooks;
mod retagged;
mod survey;
mod sweep;

pub use self::events::instance_events;
pub use self::retagged::retagged_groups;
pub use self::sweep::{Cursor, sweep};
