//! The planner: what has been read goes in; changes, problems and further needs come out. No I/O, clock or logging.

mod audit;
mod candidate;
mod claim;
mod decision;
mod evidence;
mod facts;
mod floor;
mod group;
mod owner;
mod problem;
mod readiness;
mod scope;
#[cfg(test)]
mod tests;
mod wait;
mod wording;

pub use audit::{audit, audit_entry, audit_group, audit_instance, closed, denied_read, unreadable_rules};
pub use candidate::{Candidate, InstanceStatus, Lag};
pub use decision::{Arrival, Change, Decision, Departure, Reason, Removal, Verdict};
pub use evidence::{Evidence, Extent, Need, Plan, plan};
pub use facts::{Facts, InstanceNeed, Lookup, Purpose};
pub use group::{Snapshot, below_floor, decide};
pub use owner::{Owner, Owners, Proof};
pub use problem::{Hold, Problem, ProblemKind};
pub use readiness::{is_member_on_its_way, obstacle};
pub use scope::{DirectoryNeed, is_searchable};
pub use wait::Wait;
