//! The floor: removals must leave a group serving.

use std::collections::BTreeSet;

use super::{Decision, Hold, Reason, Verdict};
use crate::model::{Endpoint, FLOOR_KEY, Health, Policy, Registration};

/// The targets that get traffic once the departures have gone.
pub struct Serving<'a>(BTreeSet<&'a Endpoint>);

impl<'a> Serving<'a> {
    pub fn among(targets: impl Iterator<Item = &'a Registration> + Clone) -> Self {
        let with = |states: &[Health]| -> BTreeSet<_> {
            let found = targets.clone().filter(|listed| states.contains(&listed.health));
            found.map(|listed| &listed.target.endpoint).collect()
        };
        let healthy = with(&[Health::Healthy]);
        // With no healthy target, a load balancer sends to all of them.
        Self(if healthy.is_empty() { with(&[Health::Unhealthy, Health::Unavailable]) } else { healthy })
    }

    pub fn contains(&self, endpoint: &Endpoint) -> bool {
        self.0.contains(endpoint)
    }
}

/// Holds every removal of a serving target if, together, they would break the floor.
///
/// It counts what the tags would leave rather than what is left so far. Concurrent runs therefore reach the same
/// answer without a lock.
pub fn enforce(policy: &Policy, serving: &Serving, strangers: &BTreeSet<&Endpoint>, decisions: &mut [Decision]) {
    let (mut staying, mut members, mut leaving) = (0, 0, Vec::new());
    for Decision { target, verdict, .. } in decisions {
        let Some(target) = target.as_ref().filter(|target| serving.contains(&target.endpoint)) else { continue };
        if matches!(verdict, Verdict::Change(Reason::Removal(_))) {
            leaving.push(verdict);
        } else {
            staying += 1;
            members += usize::from(!strangers.contains(&target.endpoint));
        }
    }
    let strangers = strangers.iter().filter(|endpoint| serving.contains(endpoint)).count();
    let hold = match policy.floor.clone().unwrap_or(Ok(Policy::DEFAULT_FLOOR)) {
        Err(_) => Hold::UnreadableTag(FLOOR_KEY.into()),
        // The misspelt key may have been meant to raise the floor.
        Ok(_) if let Some(key) = policy.misspelt.first() => Hold::UnreadableTag(key.typed.clone()),
        Ok(floor) if staying < floor => Hold::Floor { staying, floor },
        Ok(_) if policy.floor.is_none() && strangers > members => Hold::StrangersOutnumber { strangers, members },
        Ok(_) => return,
    };
    for verdict in leaving {
        *verdict = Verdict::held(hold.clone());
    }
}
