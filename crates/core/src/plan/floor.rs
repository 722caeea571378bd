//! The floors: removals must leave a group serving, and each of its zones.

use std::collections::{BTreeMap, BTreeSet};

use super::{Decision, FloorSource, Hold, Lookup, ProblemKind, Reason, Removal, Ruling, Snapshot};
use crate::model::{Endpoint, FLOOR_KEY, Health, Kind, Policy, Registration, Target, ZONE_FLOOR_KEY, serving};

/// A group of three can lose two with no floor set, since so few are no sign of a mistake.
const ALWAYS_SPARED: usize = 2;

/// What a target counts as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Weight<'a> {
    pub departs: bool,
    /// It departs, and a hook keeps it running meanwhile.
    pub can_wait: bool,
    /// It may be departing, but a read that would tell has failed.
    pub in_doubt: bool,
    /// An entry of its instance's leads nowhere so far, and may lead to a group that could not be read.
    pub entry_in_doubt: bool,
    pub is_stranger: bool,
    /// An address that no running instance holds. ELB calls it healthy until some checks have failed.
    pub is_dead: bool,
    /// `None` for an address outside the VPC that is no instance's. No zone's floor covers that.
    pub zone: Option<&'a str>,
    /// It is registered with the zone `all`.
    pub serves_every_zone: bool,
}

impl<'a> Weight<'a> {
    /// The zone whose requests it takes, as the floors count it.
    pub fn zone_served(&self) -> Option<&'a str> {
        if self.serves_every_zone { Some(Target::ANY_ZONE) } else { self.zone }
    }
}

/// The targets that get traffic once the departures have gone.
pub struct Serving<'a> {
    surely: BTreeSet<&'a Endpoint>,
    /// These would get it, if those in doubt were departing.
    perhaps: BTreeSet<&'a Endpoint>,
    /// How many targets serve or are draining. A removal does not change that until its drain is over.
    with_the_leaving: usize,
}

impl<'a> Serving<'a> {
    pub fn among(targets: &'a [Registration], weights: &[Weight]) -> Self {
        let without = |is_left_out: fn(&Weight) -> bool| {
            serving(targets.iter().zip(weights).filter(|(_, weight)| !is_left_out(weight)).map(|(listed, _)| listed))
        };
        let (surely, perhaps) = (without(|each| each.departs), without(|each| each.departs || each.in_doubt));
        let counts = |listed: &&Registration| {
            let is_up_or_leaving = matches!(listed.health, Health::Healthy | Health::Draining) && !listed.is_shifted;
            is_up_or_leaving || surely.contains(&listed.target.endpoint)
        };
        Self { with_the_leaving: targets.iter().filter(counts).count(), surely, perhaps }
    }

    /// Those that get traffic at this moment. A departure that is held, or not yet written, is among them.
    pub fn for_now(targets: &'a [Registration], weights: &[Weight]) -> Self {
        Self::among(targets, &Vec::from_iter(weights.iter().map(|weight| Weight { departs: false, ..*weight })))
    }

    pub fn contains(&self, endpoint: &Endpoint) -> bool {
        self.surely.contains(endpoint)
    }

    pub fn count(&self) -> usize {
        self.surely.len()
    }
}

/// The serving targets that stay, in all and in each zone.
#[derive(Clone, Default)]
pub struct Staying<'a> {
    total: usize,
    by_zone: BTreeMap<&'a str, usize>,
}

impl<'a> Staying<'a> {
    pub fn add(&mut self, zone: Option<&'a str>) {
        self.total += 1;
        if let Some(zone) = zone {
            *self.by_zone.entry(zone).or_default() += 1;
        }
    }

    pub fn remove(&mut self, zone: Option<&str>) {
        self.total -= 1;
        zone.and_then(|zone| self.by_zone.get_mut(zone)).into_iter().for_each(|count| *count -= 1);
    }

    /// The floor that keeps a serving target in this zone from leaving. The group's own comes first.
    ///
    /// A target that serves every zone counts for the floor of each, and is held by none of them.
    pub fn hold(&self, floors: &Floors, zone: Option<&str>) -> Option<Hold> {
        match floors {
            Floors::Unreadable(key) => Some(Hold::UnreadableTag(key.clone())),
            &Floors::Read { of_group: floor, .. } if self.total < floor => {
                Some(Hold::Floor { staying: self.total, floor, zone: None, source: FloorSource::Tags })
            }
            Floors::Read { of_zone, zone_source, .. } => {
                let own = zone.filter(|zone| *zone != Target::ANY_ZONE)?;
                let staying = [own, Target::ANY_ZONE].iter().filter_map(|zone| self.by_zone.get(zone)).sum();
                let floor = *of_zone;
                let hold = || Hold::Floor { staying, floor, zone: zone.map(String::from), source: zone_source.clone() };
                (staying < floor).then(hold)
            }
        }
    }
}

/// How many serving targets a group must keep.
pub enum Floors {
    Read {
        of_group: usize,
        of_zone: usize,
        zone_source: FloorSource,
    },
    /// Carries the key.
    Unreadable(String),
}

impl Floors {
    pub fn of(snapshot: Snapshot, policy: &Policy) -> Self {
        let misspelt = policy.misspelt.iter().find(|key| [FLOOR_KEY, ZONE_FLOOR_KEY].contains(&key.nearest.as_str()));
        match (policy.floor.clone().unwrap_or(Ok(Policy::DEFAULT_FLOOR)), policy.zone_floor.clone(), misspelt) {
            (Err(_), ..) => Self::Unreadable(FLOOR_KEY.into()),
            (_, Some(Err(_)), _) => Self::Unreadable(ZONE_FLOOR_KEY.into()),
            (.., Some(key)) => Self::Unreadable(key.typed.clone()),
            (Ok(of_group), Some(Ok(of_zone)), _) => Self::Read { of_group, of_zone, zone_source: FloorSource::Tags },
            (Ok(of_group), None, _) => match why_a_zone_needs_a_target(snapshot).filter(|_| of_group > 0) {
                Some(zone_source) => Self::Read { of_group, of_zone: 1, zone_source },
                None => Self::Read { of_group, of_zone: 0, zone_source: FloorSource::Tags },
            },
        }
    }
}

/// Where traffic cannot cross zones, an empty zone drops its share. Only a target group gets this floor by default.
fn why_a_zone_needs_a_target(Snapshot { group, attributes, .. }: Snapshot) -> Option<FloorSource> {
    match attributes {
        _ if group.kind == Kind::Classic || !group.has_balancer() => None,
        Lookup::Found(found) if found.crosses_zones == Some(true) => None,
        Lookup::Failed(fault) => Some(FloorSource::CrossZoneUnread(fault.clone())),
        _ => Some(FloorSource::CrossZoneIsOff),
    }
}

/// Holds every removal of a serving target if, together, they would break the floor, and those in a zone if they would
/// break that zone's.
///
/// It counts what the tags would leave rather than what is left so far. Concurrent runs therefore reach the same
/// answer without a lock.
pub fn enforce(policy: &Policy, floors: &Floors, serving: &Serving, weights: &[Weight], decisions: &mut [Decision]) {
    let (mut staying, mut members, mut strangers) = (Staying::default(), 0, 0);
    let (mut removals, mut timed_drains) = (Vec::new(), Vec::new());
    for (decision, weight) in decisions.iter_mut().zip(weights) {
        let is_in = |set: &BTreeSet<&Endpoint>| decision.endpoint().is_some_and(|endpoint| set.contains(endpoint));
        let (serves, may_serve) = (is_in(&serving.surely), is_in(&serving.perhaps));
        let can_stay = serves && !weight.is_dead;
        strangers += usize::from((serves || may_serve) && weight.is_stranger);
        match decision.ruling {
            _ if !serves && !may_serve => {}
            Ruling::Change(Reason::Removal(Removal::TimedDrain(_))) => {
                timed_drains.push((&mut decision.ruling, weight));
            }
            Ruling::Change(Reason::Removal(_)) => removals.push((&mut decision.ruling, weight, can_stay)),
            // The next run that can read everything may remove it.
            Ruling::Problem(ProblemKind::Held(_)) if weight.entry_in_doubt => {}
            _ if can_stay && !weight.in_doubt => {
                staying.add(weight.zone_served());
                members += usize::from(!weight.is_stranger);
            }
            _ => {}
        }
    }
    let outnumber = (strangers > members).then_some(Hold::StrangersOutnumber { strangers, members });
    let (out, of) = (serving.with_the_leaving - staying.total, serving.with_the_leaving);
    let over_half = (out > ALWAYS_SPARED && 2 * out > of).then_some(Hold::OverHalf { out, of });
    let with_no_floor_set = outnumber.or(over_half).filter(|_| policy.floor.is_none());
    let misspelt = policy.misspelt.first().map(|key| Hold::UnreadableTag(key.typed.clone()));
    let of_all = misspelt.or(staying.hold(floors, None)).or(with_no_floor_set);

    // The removals that are held do stay, so they count for a timed drain.
    let mut with_the_held = staying.clone();
    for (ruling, weight, can_stay) in removals {
        let Some(hold) = of_all.clone().or_else(|| staying.hold(floors, weight.zone_served())) else { continue };
        *ruling = Ruling::held(hold);
        if can_stay {
            with_the_held.add(weight.zone_served());
        }
    }
    for (ruling, weight) in timed_drains {
        if let Some(hold) = with_the_held.hold(floors, weight.zone_served()) {
            *ruling = Ruling::held(hold);
        }
    }
}
