//! Ties a write that breaks a rule to the very reads that misled its run, if there are such reads.
//!
//! A write is excused only if it breaks no rule once some facts are taken as the run read them. A listing of the
//! fleet, or anything remembered from an earlier run, is no excuse: no write may rest on those.

use std::time::{Duration, SystemTime};

use super::view::{Fact, View};
use crate::model::{GroupId, InstanceEvent, InstanceId};
use crate::reconcile::Trigger;
use crate::sim::world::World;

/// A gate makes many runs, and a read excuses only the run that it was made in.
const LONGEST_RUN: Duration = Duration::from_secs(60);
/// Enough to hit any few facts among the dozens that can be in doubt.
const TRIES: usize = 4000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Excuse {
    /// The fact changed between the read and the write. AWS has no conditional write.
    Race,
    /// The read was already out of date when it was answered.
    StaleRead,
    /// A Spot warning went to another run, and no read shows it yet.
    UnseenWarning,
}

/// All that one run has been told.
#[derive(Default)]
pub struct Told {
    events: Vec<InstanceEvent>,
    group_events: Vec<(GroupId, Option<SystemTime>)>,
    /// The instances that a gate waits for.
    called: Vec<InstanceId>,
    began: Option<SystemTime>,
    reads: Vec<(Fact, Excuse, SystemTime)>,
}

impl Told {
    pub fn new(triggers: &[Trigger], began: SystemTime) -> Self {
        let mut told = Self { began: Some(began), ..Self::default() };
        for trigger in triggers {
            match trigger {
                Trigger::Instance(event) => told.events.push(event.clone()),
                Trigger::Group { id, time, .. } => told.group_events.push((id.clone(), *time)),
                _ => {}
            }
        }
        told
    }

    pub fn for_a_gate(called: &[InstanceId], began: SystemTime) -> Self {
        Self { called: called.to_vec(), ..Self::new(&[], began) }
    }

    pub fn read(&mut self, world: &World, fact: Fact) {
        let excuse = if fact == fact.truth(world) { Excuse::Race } else { Excuse::StaleRead };
        let now = world.now();
        self.reads.retain(|(known, _, time)| *time + LONGEST_RUN > now && *known != fact);
        self.reads.push((fact, excuse, now));
    }

    pub fn truth<'a>(&'a self, world: &'a World, group: &GroupId) -> View<'a> {
        View {
            events: &self.events,
            called: &self.called,
            group_events: &self.group_events,
            run_began: self.began.unwrap_or(world.now()),
            ..View::truth(world, group)
        }
    }

    /// The fewest misleading reads under which `is_right` holds.
    pub fn excuse(&self, world: &World, truth: &View, is_right: impl Fn(&View) -> bool) -> Option<Vec<(Fact, Excuse)>> {
        let warned = world.machines.iter().filter(|(_, machine)| machine.warned);
        let unseen = warned.map(|(id, _)| (Fact::Warned(id.clone(), false), Excuse::UnseenWarning));
        let run_time =
            self.began.and_then(|began| world.now().duration_since(began).ok()).unwrap_or_default().min(LONGEST_RUN);
        let launched_since = world.past.iter().filter(|(_, past)| past[0].0.elapsed() <= run_time);
        let unseen = unseen.chain(launched_since.map(|(id, _)| (Fact::Record(id.clone(), None), Excuse::Race)));
        let unseen = unseen.chain([(Fact::Clock(world.now() - run_time), Excuse::Race)]);
        let misleading = self.reads.iter().filter(|(fact, ..)| *fact != fact.truth(world) && bears_on(fact, truth));
        let mut misleading: Vec<(Fact, Excuse)> =
            misleading.map(|(fact, excuse, _)| (fact.clone(), *excuse)).chain(unseen).collect();
        let excuses = |reads: &[(Fact, Excuse)]| is_right(&truth.believing(reads.iter().map(|(fact, _)| fact)));

        let mut random = fastrand::Rng::with_seed(0);
        let any_subset = |_| {
            random.shuffle(&mut misleading);
            misleading[..random.usize(..=misleading.len())].to_vec()
        };
        let mut reads = (0..TRIES).map(any_subset).find(|reads| excuses(reads))?;
        for index in (0..reads.len()).rev() {
            let read = reads.remove(index);
            if !excuses(&reads) {
                reads.insert(index, read);
            }
        }
        Some(reads)
    }
}

fn bears_on(fact: &Fact, view: &View) -> bool {
    !matches!(fact, Fact::Targets(id, _) if *id != view.group.id)
}
