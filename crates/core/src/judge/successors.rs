//! Finds for each instance that has ended the one that takes its place: a new member of all its groups.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::back::groups_now;
use super::{BackTerms, Look, Missing};
use crate::model::{Group, GroupId, InstanceId};
use crate::plan::{Candidate, Need, Owners};

/// An instance that asks for a group, and did not when the batch began.
struct Newcomer<'a> {
    candidate: &'a Candidate,
    groups: BTreeSet<&'a GroupId>,
    /// In how many of them it has no healthy target.
    lacks: usize,
}

/// Takes the instances that have ended, the most deserving first. No newcomer succeeds two.
pub fn find(
    ended: &[&InstanceId],
    terms: &BackTerms,
    look: &Look,
) -> Result<BTreeMap<InstanceId, InstanceId>, Missing> {
    let mut wanted = Vec::new();
    for &id in ended {
        let groups = groups_now(terms.before.groups.get(id), look)?;
        wanted.push((id, Vec::from_iter(groups.into_iter().filter_map(Result::ok))));
    }
    // Fewer newcomers fit an instance with more groups.
    wanted.sort_by_key(|(id, groups)| (terms.failed.contains(id), Reverse(groups.len())));
    let all_groups = BTreeMap::from_iter(wanted.iter().flat_map(|(_, groups)| groups).map(|group| (&group.id, *group)));
    let mut free = newcomers(all_groups.into_values(), terms, look)?;

    let mut found = BTreeMap::new();
    // A namesake is the successor even if it is sick, and another newcomer is not.
    for must_be_alike in [true, false] {
        for (id, groups) in wanted.iter().filter(|(_, groups)| !groups.is_empty()) {
            let fits = |new: &&Newcomer| {
                groups.iter().all(|group| new.groups.contains(&group.id))
                    && (!must_be_alike
                        || terms.before.instances.get(id).is_some_and(|old| is_alike(old, new.candidate)))
            };
            let best = free.values().filter(fits).min_by_key(|new| (new.lacks, new.groups.len()));
            if let Some(new) = best.filter(|_| !found.contains_key(*id)).map(|new| new.candidate.id()) {
                free.remove(new);
                found.insert((*id).clone(), new.clone());
            }
        }
    }
    Ok(found)
}

fn newcomers<'a>(
    groups: impl Iterator<Item = &'a Group>,
    terms: &BackTerms,
    look: &'a Look,
) -> Result<BTreeMap<&'a InstanceId, Newcomer<'a>>, Missing> {
    let (mut found, taken) = (BTreeMap::new(), BTreeSet::from_iter(terms.successors.values()));
    for group in groups {
        let read = look.read(&group.id, &[Need::GroupTags, Need::Targets, Need::Members, Need::Newcomers])?;
        let everyone = || read.candidates.iter().map(AsRef::as_ref);
        let owners = Owners::new(&look.directory, group, everyone());
        let healthy = read.targets.iter().filter(|listed| listed.serves_in_good_health());
        let serving = BTreeSet::from_iter(healthy.filter_map(|listed| Some(owners.of(&listed.target)?.candidate.id())));
        let is_new = |each: &&Candidate| !terms.before.members.contains(each.id()) && !taken.contains(each.id());
        for candidate in everyone().filter(is_new).filter(|each| may_serve(each, group, look)) {
            let new = found.entry(candidate.id()).or_insert(Newcomer { candidate, groups: BTreeSet::new(), lacks: 0 });
            new.groups.insert(&group.id);
            new.lacks += usize::from(!serving.contains(candidate.id()));
        }
    }
    Ok(found)
}

/// One that was launched with a drain tag may yet.
fn may_serve(candidate: &Candidate, group: &Group, look: &Look) -> bool {
    !candidate.undrained().is_departing()
        && !candidate.is_ending()
        && !candidate.ports_in(group, &look.directory).is_empty()
}

fn is_alike(old: &Candidate, new: &Candidate) -> bool {
    old.instance.name().is_some() && old.instance.name() == new.instance.name()
}
