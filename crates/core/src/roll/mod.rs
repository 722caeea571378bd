//! A roll. The engine takes a [`Step`] from it, carries that out, and tells it the [`Event`]. Only this module moves its state.

mod back;
mod before;
mod blame;
mod brakes;
mod host;
mod looks;
mod messages;
mod naming;
mod order;
mod seeing;
mod skip;
mod state;
mod successors;
#[cfg(test)]
mod tests;
mod watch;

pub use self::brakes::{Brake, all_are_quiet, bake_length};
pub use self::host::{Outcome, Record};
pub use self::messages::{Event, Halt, Job, News, Step, WorkResult};
pub use self::order::{Batches, ToRoll, is_in_a_group};
pub use self::skip::{Skip, Skips};
pub use self::state::{Roll, RollOptions, Source, Standing};
