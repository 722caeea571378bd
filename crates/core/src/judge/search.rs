//! The groups in which a drain seeks an instance, beyond those that it asks for. No API tells where it is registered.

use std::time::Duration;

use super::{DrainKind, DrainState, Look, Missing, Verdict, Wait};
use crate::model::{Directory, Group, Instance, InstanceId, Selector};
use crate::plan::Candidate;

/// Five seconds of reads. A roll searches no more in one look, so that it goes on watching the fleet.
const GROUPS_IN_A_ROLLS_LOOK: usize = 25;

/// Up to this many are read like the instance's own groups, in the very look that gives the answer.
const FEW_GROUPS: usize = 10;

/// What a search of this many groups may take, and so for how long its findings hold. Each group gets fifteen times
/// what it takes alone, since thirty gates may be sharing ELB's rate.
pub fn search_time(groups: usize) -> Duration {
    Duration::from_secs(60 + 3 * groups as u64)
}

/// Those that could send the instance traffic, in any VPC, or that have a key of ours.
pub fn groups_to_search<'d>(instance: &Instance, directory: &'d Directory) -> impl Iterator<Item = &'d Group> {
    directory.groups().filter(|it| it.could_hold(instance) && (it.has_balancer() || directory.has_a_key_of_ours(it)))
}

/// Gives a verdict on each of the groups that no recent look has searched. Each comes with whether it is one of ours.
///
/// A roll searches other managers' groups only while its drain runs, and renews its findings long before they are too
/// old. So it seldom waits for a search.
pub fn search<'g>(
    groups: &[(&'g Group, bool)],
    id: &InstanceId,
    (drain, look): (&DrainState, &Look),
    judge: impl Fn(&'g Group, bool) -> Result<Verdict, Missing>,
) -> Verdict {
    if groups.len() <= FEW_GROUPS {
        return Verdict::of_each(groups, |&(group, is_ours)| judge(group, is_ours));
    }
    let holds_for = search_time(groups.len());
    let is_gradual = drain.request.kind == DrainKind::ForARoll && !look.is_a_preview;
    let (renew_after, mut room) =
        if is_gradual { (holds_for / 2, GROUPS_IN_A_ROLLS_LOOK) } else { (holds_for, usize::MAX) };
    let mut verdict = Verdict::done();
    for &(group, is_ours) in groups {
        let not_listed_at = look.memory.not_listed.get(&(group.id.clone(), id.clone())).copied();
        let is_within = |span| not_listed_at.is_some_and(|then| look.now < then + span);
        let lists_it = not_listed_at.is_none() && look.memory.read.contains(&group.id);
        let is_due = !lists_it && !is_within(renew_after) && room > 0 && (is_ours || !is_gradual || drain.has_begun());
        room -= usize::from(is_due);
        // An earlier look's finding counts only where this one has none.
        if is_due || lists_it || look.groups.contains_key(&group.id) {
            verdict = verdict.and(judge(group, is_ours));
        } else if !is_within(holds_for) {
            verdict = verdict.and(Verdict::wait(Wait::Search { of_ours: is_ours }));
        }
    }
    verdict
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
    group.could_hold(&candidate.instance)
        && (look.directory.has_a_key_of_ours(group)
            || look.memory.listed.contains(&(group.id.clone(), candidate.id().clone()))
            || candidate.faulty_entries(&look.directory).flat_map(|entry| &entry.meaning).any(may_mean_it))
}
