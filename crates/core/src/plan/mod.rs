//! The planner: what has been read goes in; changes, problems and further needs come out.

mod audit;
mod candidate;
pub(crate) mod claim;
mod decision;
mod evidence;
mod facts;
mod floor;
mod group;
pub(crate) mod incoming;
mod lenders;
mod owner;
mod problem;
mod read;
mod scope;
mod spare;
mod status;
#[cfg(test)]
pub(crate) mod tests;
mod whose;
mod wording;
mod zones;

pub use audit::{
    audit, audit_entry, audit_group, audit_instance, bar_to_joining, closed, denied_read, readiness, unreadable_rules,
};
pub use candidate::{Candidate, LONGEST_DELAY};
pub use decision::{Absence, Arrival, Change, Decision, Departure, Reason, Removal, Ruling};
pub use evidence::{Evidence, Extent, Plan, Suspects, directory_needs, is_still_wanted, plan};
pub use facts::{Facts, InstanceNeed, Lookup, Purpose};
pub use floor::{Floors, Staying};
pub use group::{Snapshot, below_floor, decide, spread, those_that_stay, turns_on_cross_zone};
pub use owner::{Owner, Owners, Ownership};
pub use problem::{FloorSource, Hold, Problem, ProblemKind};
pub use read::{GroupRead, Need};
pub use scope::{DirectoryNeed, is_searchable};
pub use spare::first_batch_held;
pub use status::{InstanceStatus, Lag};
pub use whose::Whose;
pub use zones::Spread;
