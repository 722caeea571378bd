//! The floor: removals must leave a group serving.

use std::collections::BTreeSet;

use super::{Decision, Hold, Reason, Removal, Verdict};
use crate::model::{Endpoint, FLOOR_KEY, Health, Policy, Registration};

/// What a target counts as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Weight {
    pub departs: bool,
    /// It may be departing, but a read that would tell has failed.
    pub in_doubt: bool,
    pub is_stranger: bool,
    /// An address that no running instance holds. ELB calls it healthy until some checks have failed.
    pub is_dead: bool,
}

/// The targets that get traffic once the departures have gone.
pub struct Serving<'a> {
    surely: BTreeSet<&'a Endpoint>,
    /// These would get it, if those in doubt were departing.
    perhaps: BTreeSet<&'a Endpoint>,
}

impl<'a> Serving<'a> {
    pub fn among(targets: &'a [Registration], weights: &[Weight]) -> Self {
        let without = |is_left_out: fn(&Weight) -> bool| {
            let with = |states: &[Health]| -> BTreeSet<_> {
                let found = targets
                    .iter()
                    .zip(weights)
                    .filter(|(listed, weight)| !is_left_out(weight) && states.contains(&listed.health));
                found.map(|(listed, _)| &listed.target.endpoint).collect()
            };
            let healthy = with(&[Health::Healthy]);
            // With no healthy target, a load balancer sends to all of them.
            if healthy.is_empty() { with(&[Health::Unhealthy, Health::Unavailable]) } else { healthy }
        };
        Self { surely: without(|each| each.departs), perhaps: without(|each| each.departs || each.in_doubt) }
    }

    pub fn contains(&self, endpoint: &Endpoint) -> bool {
        self.surely.contains(endpoint)
    }

    pub fn count(&self) -> usize {
        self.surely.len()
    }
}

/// Holds every removal of a serving target if, together, they would break the floor.
///
/// It counts what the tags would leave rather than what is left so far. Concurrent runs therefore reach the same
/// answer without a lock.
pub fn enforce(policy: &Policy, serving: &Serving, weights: &[Weight], decisions: &mut [Decision]) {
    let (mut staying, mut members, mut strangers) = (0, 0, 0);
    let (mut removals, mut timed_drains) = (Vec::new(), Vec::new());
    for (decision, weight) in decisions.iter_mut().zip(weights) {
        let is_in = |set: &BTreeSet<&Endpoint>| decision.endpoint().is_some_and(|endpoint| set.contains(endpoint));
        let (serves, may_serve) = (is_in(&serving.surely), is_in(&serving.perhaps));
        let can_stay = serves && !weight.is_dead;
        strangers += usize::from((serves || may_serve) && weight.is_stranger);
        match decision.verdict {
            _ if !serves && !may_serve => {}
            Verdict::Change(Reason::Removal(Removal::TimedDrain(_))) => timed_drains.push(&mut decision.verdict),
            Verdict::Change(Reason::Removal(_)) => removals.push((&mut decision.verdict, can_stay)),
            _ if can_stay && !weight.in_doubt => {
                staying += 1;
                members += usize::from(!weight.is_stranger);
            }
            _ => {}
        }
    }
    let outnumber =
        (policy.floor.is_none() && strangers > members).then_some(Hold::StrangersOutnumber { strangers, members });
    let misspelt = policy.misspelt.first().map(|key| Hold::UnreadableTag(key.typed.clone()));
    if let Some(hold) = misspelt.or(floor_hold(policy, staying)).or(outnumber) {
        for (verdict, can_stay) in removals {
            *verdict = Verdict::held(hold.clone());
            staying += usize::from(can_stay);
        }
    }
    // The removals that were just held do stay, so they count for a timed drain.
    if let Some(hold) = floor_hold(policy, staying) {
        timed_drains.into_iter().for_each(|verdict| *verdict = Verdict::held(hold.clone()));
    }
}

fn floor_hold(policy: &Policy, staying: usize) -> Option<Hold> {
    let misspelt_floor = policy.misspelt.iter().find(|key| key.nearest == FLOOR_KEY);
    match policy.floor.clone().unwrap_or(Ok(Policy::DEFAULT_FLOOR)) {
        Err(_) => Some(Hold::UnreadableTag(FLOOR_KEY.into())),
        Ok(_) if let Some(key) = misspelt_floor => Some(Hold::UnreadableTag(key.typed.clone())),
        Ok(floor) => (staying < floor).then_some(Hold::Floor { staying, floor }),
    }
}
