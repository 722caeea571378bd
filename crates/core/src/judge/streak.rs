//! For how long a request has seen each target healthy. ELB does not say since when a target has been so.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::Look;
use crate::model::{Endpoint, GroupId, Health, Readiness};
use crate::plan::Need;

/// Longer than any pause between two looks. After a longer gap, a streak that is not complete begins again.
const LONGEST_GAP: Duration = Duration::from_secs(90);

/// Only for the groups that ask for one.
pub type Streaks = BTreeMap<GroupId, BTreeMap<Endpoint, Streak>>;

#[derive(Clone, Copy)]
pub struct Streak {
    first_seen: SystemTime,
    last_seen: SystemTime,
}

impl Streak {
    fn length_at(self, time: SystemTime) -> Duration {
        time.duration_since(self.first_seen).unwrap_or_default()
    }

    fn goes_on(self, wanted: Duration, now: SystemTime) -> bool {
        now <= self.last_seen + LONGEST_GAP || self.length_at(self.last_seen) >= wanted
    }
}

impl Look {
    /// `now` is a time after its reads.
    pub(super) fn note_streaks(&self, all: &mut Streaks, now: SystemTime) {
        for read in self.groups.values().filter(|read| read.met.contains(&Need::Targets)) {
            let group = &read.group.id;
            let Some(policy) = self.directory.policy(group) else { continue };
            let before = all.remove(group).unwrap_or_default();
            let Ok(Readiness::HealthyFor(wanted)) = policy.ready else { continue };
            let healthy = read.targets.iter().filter(|listed| listed.health == Health::Healthy);
            let streaks = healthy.map(|listed| {
                let earlier = before.get(&listed.target.endpoint).filter(|streak| streak.goes_on(wanted, now));
                let first_seen = earlier.map_or(now, |streak| streak.first_seen);
                (listed.target.endpoint.clone(), Streak { first_seen, last_seen: now })
            });
            all.insert(group.clone(), streaks.collect());
        }
    }

    /// For how long a target that is healthy now must stay so, if it has not done that yet.
    pub(super) fn lacks_a_streak(&self, group: &GroupId, endpoint: &Endpoint, asked: Readiness) -> Option<Duration> {
        let Readiness::HealthyFor(wanted) = asked else { return None };
        let streak = self.memory.streaks.get(group).and_then(|streaks| streaks.get(endpoint));
        let has_lasted = |streak: &Streak| streak.goes_on(wanted, self.now) && streak.length_at(self.now) >= wanted;
        (!streak.is_some_and(has_lasted)).then_some(wanted)
    }
}
