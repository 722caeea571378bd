//! The planner: a snapshot goes in, and decisions and problems come out. No I/O, clock or logging.

mod audit;
mod candidate;
mod decision;
mod floor;
mod group;
mod owner;
mod problem;
#[cfg(test)]
mod tests;
mod wording;

pub use audit::{audit, audit_entry, audit_group, closed};
pub use candidate::{Candidate, InstanceStatus, Lag};
pub use decision::{Arrival, Change, Decision, Departure, Reason, Removal, Verdict};
pub use group::{Snapshot, decide};
pub use owner::{Owner, Owners, Proof};
pub use problem::{Hold, Problem, ProblemKind};
