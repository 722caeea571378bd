//! Whether a group's floors could ever spare a batch.

use std::collections::{BTreeMap, BTreeSet};

use super::claim::WantedTargets;
use super::{Candidate, Floors, Hold, InstanceStatus, Snapshot, Staying, those_that_stay};
use crate::model::{Health, InstanceId, Registration};

/// The first batch that serves now, and that a floor would hold even if every member served. It is given by its index.
pub fn first_batch_held(snapshot: Snapshot, batches: &[Vec<InstanceId>]) -> Option<(usize, Hold)> {
    let floors = &Floors::of(snapshot, snapshot.directory.policy(&snapshot.group.id)?);
    let candidates = Vec::from_iter(snapshot.candidates.iter().map(|each| at_its_best(each)));
    let (candidates, targets) = (&Vec::from_iter(&candidates), all_healthy(snapshot, &candidates));
    let now = those_that_stay(Snapshot { candidates, ..snapshot });
    let serving_now = BTreeSet::from_iter(now.into_iter().filter_map(|(id, _)| id));

    let (mut staying, mut zones) = (Staying::default(), BTreeMap::<_, Vec<_>>::new());
    for (id, zone) in those_that_stay(Snapshot { candidates, targets: &targets, ..snapshot }) {
        staying.add(zone);
        zones.entry(id).or_default().push(zone);
    }
    let zones_of = |id: &InstanceId| zones.get(&Some(id.clone())).into_iter().flatten().copied();
    batches.iter().enumerate().find_map(|(index, batch)| {
        let mut left = staying.clone();
        batch.iter().flat_map(zones_of).for_each(|zone| left.remove(zone));
        let mut at_stake = batch.iter().filter(|id| serving_now.contains(id)).flat_map(zones_of);
        Some((index, at_stake.find_map(|zone| left.hold(floors, zone))?))
    })
}

/// A timed drain ends by itself.
fn at_its_best(candidate: &Candidate) -> Candidate {
    if !matches!(candidate.status, InstanceStatus::TimedDrain(_)) {
        return candidate.clone();
    }
    let undrained = candidate.undrained();
    undrained.before_its_maintenance().unwrap_or(undrained)
}

fn all_healthy(snapshot: Snapshot, candidates: &[Candidate]) -> Vec<Registration> {
    let listed = snapshot.targets.iter().filter(|listed| listed.health != Health::Draining);
    let staying = candidates.iter().filter(|each| !each.is_departing());
    let wanted = staying.flat_map(|each| WantedTargets::new(each, snapshot.group, snapshot.directory).targets);
    let mut seen = BTreeSet::new();
    let all =
        listed.map(|listed| listed.target.clone()).chain(wanted).filter(|each| seen.insert(each.endpoint.clone()));
    all.map(|target| Registration { target, health: Health::Healthy, reason: None, is_shifted: false }).collect()
}
