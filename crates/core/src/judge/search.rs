//! The groups in which a drain seeks an instance, beyond those that it asks for. No API tells where it is registered.

use std::time::Duration;

use super::{DrainKind, DrainTerms, Look};
use crate::model::{Group, Instance, Selector};
use crate::plan::Candidate;

/// Five seconds of reads.
const FEW_GROUPS: usize = 25;

/// What a search of this many groups may take, and so for how long its findings hold. Each group gets fifteen times
/// what it takes alone, since thirty gates may be sharing ELB's rate.
pub fn search_time(groups: usize) -> Duration {
    Duration::from_secs(60 + 3 * groups as u64)
}

/// Whether the group could hold the instance, and is in its VPC.
pub fn is_near(group: &Group, instance: &Instance) -> bool {
    group.could_hold(instance) && group.vpc == instance.vpc
}

/// Whether a drain searches a group that is near and has no key of ours. There are `among` such groups.
///
/// The command line searches them all. A gate's plain drain has little time and shares ELB's rate with its like, so it
/// searches them if they are few, and otherwise those that the instance's Auto Scaling group fills.
pub fn seeks_another_manager(group: &Group, among: usize, candidate: &Candidate, terms: &DrainTerms) -> bool {
    let is_cheap = among <= FEW_GROUPS || candidate.is_attached_to(group) != Some(false);
    terms.searches_other_groups || (terms.kind == DrainKind::Plain && !terms.allows_other_groups && is_cheap)
}

/// Whether the instance must be out of the group before it is drained. It may be on its way out of one that it does not
/// name, or be there despite a typo.
pub fn is_ours(group: &Group, candidate: &Candidate, look: &Look) -> bool {
    let may_mean_it = |(selector, _): &(Selector, _)| match selector {
        Selector::Name(name) => name.eq_ignore_ascii_case(group.name()),
        // A group that has lost its tags shows no sign of the label that it had.
        Selector::Label(_) => true,
        Selector::Arn(_) => false,
    };
    let has_a_key_of_ours = look.directory.policy(&group.id).is_some_and(|policy| policy.has_a_key_of_ours);
    group.could_hold(&candidate.instance)
        && (has_a_key_of_ours
            || look.memory.has_listed(&group.id, candidate.id())
            || candidate.faulty_entries(&look.directory).flat_map(|entry| &entry.meaning).any(may_mean_it))
}
