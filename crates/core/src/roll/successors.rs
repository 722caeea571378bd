//! Finds for each instance that has ended the one that takes its place, where no plan says who that is.

use std::collections::{BTreeMap, BTreeSet};

use super::before::{Before, members};
use crate::judge::{Look, Missing};
use crate::model::InstanceId;
use crate::plan::Candidate;

/// Each successor is followed by those that fit as well and succeed no other, since any of them may be the real one.
pub type Found = BTreeMap<InstanceId, Vec<InstanceId>>;
type Fit<'l> = Vec<&'l Candidate>;

/// No newcomer succeeds two. `known` are the instances that are no newcomers.
pub fn find(ended: &[(&InstanceId, &Before)], known: &BTreeSet<&InstanceId>, look: &Look) -> Result<Found, Missing> {
    let mut fitting = Vec::new();
    for &(id, before) in ended {
        fitting.push((id, before, those_that_fit(before, known, look)?));
    }
    fitting.sort_by_key(|(.., fit)| fit.len());
    let (mut chosen, mut taken) = (BTreeMap::new(), BTreeSet::new());
    for must_be_a_namesake in [true, false] {
        for (id, before, fit) in &fitting {
            let name = before.instance.as_ref().and_then(|old| old.instance.name());
            let is_free = |new: &&&Candidate| {
                !taken.contains(new.id()) && (!must_be_a_namesake || (name.is_some() && new.instance.name() == name))
            };
            if let Some(new) = fit.iter().find(is_free).filter(|_| !chosen.contains_key(id)) {
                taken.insert(new.id());
                chosen.insert(*id, new.id());
            }
        }
    }
    let with_its_rivals = |(id, _, fit): &(&InstanceId, _, Fit)| {
        let rivals = fit.iter().map(|new| new.id()).filter(|new| !taken.contains(new));
        Some(((*id).clone(), [*chosen.get(id)?].into_iter().chain(rivals).cloned().collect()))
    };
    Ok(fitting.iter().filter_map(with_its_rivals).collect())
}

/// The new members of all its groups that are of its Auto Scaling group, if it had one.
fn those_that_fit<'l>(before: &Before, known: &BTreeSet<&InstanceId>, look: &'l Look) -> Result<Fit<'l>, Missing> {
    let scaling_group = before.instance.as_ref().and_then(|old| old.instance.scaling_group());
    let mut fit: Option<Fit> = None;
    for selector in before.groups(&look.directory) {
        look.knows_groups_named(&selector)?;
        let Ok(groups) = look.directory.resolve(&selector, None) else { return Ok(Vec::new()) };
        for group in groups {
            let new =
                Vec::from_iter(members(group, look)?.map(AsRef::as_ref).filter(|each| !known.contains(each.id())));
            fit.get_or_insert(new.clone()).retain(|each| new.iter().any(|other| other.id() == each.id()));
        }
    }
    let mut fit = fit.unwrap_or_default();
    // One that was launched with a drain tag may yet serve.
    fit.retain(|new| !new.is_ending() && !new.undrained().is_departing());
    fit.retain(|new| scaling_group.is_none() || new.instance.scaling_group() == scaling_group);
    fit.sort_by_key(|new| new.id());
    Ok(fit)
}
