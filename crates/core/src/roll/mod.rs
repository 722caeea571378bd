//! What is decided about a roll: its order, whether the floors could ever let it through, and its next step.

mod brakes;
mod guard;
mod order;
mod sizes;
mod spare;
mod state;
#[cfg(test)]
mod tests;

pub use self::brakes::{Brake, all_are_quiet};
pub use self::guard::{TagCheck, traffic_seen};
pub use self::order::{ToRoll, batches};
pub use self::sizes::BatchSizes;
pub use self::spare::first_batch_held;
pub use self::state::{Outcome, RollState, RollStep, Stage};
