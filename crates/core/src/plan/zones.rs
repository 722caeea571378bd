//! How a group's serving targets are spread over zones.

use std::collections::BTreeMap;

use super::floor::{Serving, Weight};
use super::{Candidate, Snapshot};
use crate::model::Registration;

#[derive(Clone, Debug, Default)]
pub struct Spread {
    /// Each zone that has a target, or an instance that asks for the group.
    pub zones: BTreeMap<String, Zone>,
    /// A serving address is registered with the zone `all`, and so takes the requests of any zone.
    serves_every_zone: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Zone {
    pub serving: usize,
    pub is_shifted: bool,
}

impl Spread {
    pub(super) fn new(snapshot: Snapshot, weights: &[Weight]) -> Self {
        let Snapshot { directory, group, targets, candidates, .. } = snapshot;
        let serving = Serving::for_now(targets, weights);
        let serves = |listed: &Registration| serving.contains(&listed.target.endpoint);
        let mut zones: BTreeMap<String, Zone> = BTreeMap::new();
        for (listed, weight) in targets.iter().zip(weights) {
            let Some(name) = weight.zone else { continue };
            let zone = zones.entry(name.into()).or_default();
            zone.serving += usize::from(serves(listed));
            zone.is_shifted |= listed.is_shifted;
        }
        let asks_for_it = |each: &&&Candidate| !each.is_terminated() && !each.ports_in(group, directory).is_empty();
        for name in candidates.iter().filter(asks_for_it).filter_map(|each| each.instance.zone.clone()) {
            zones.entry(name).or_default();
        }
        Self { zones, serves_every_zone: targets.iter().any(|listed| serves(listed) && listed.target.is_outside_vpc()) }
    }

    /// Whether requests that reach this zone, and cannot cross to another, find no target.
    pub fn is_empty_in(&self, name: &str) -> bool {
        let zone = self.zones.get(name).copied().unwrap_or_default();
        zone.serving == 0 && !zone.is_shifted && !self.serves_every_zone
    }
}
