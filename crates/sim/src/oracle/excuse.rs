//! Ties a write that breaks a rule to the very reads that misled its run, if there are such reads.
//!
//! A write is excused only if it breaks no rule once some facts are taken as the run last read them. A listing of the
//! fleet, or anything remembered from an earlier run, is no excuse: no write may rest on those.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::view::{Fact, View};
use crate::accounts::{LENDER, lender_of};
use crate::world::World;
use targetsync_core::model::{GroupId, InstanceEvent, InstanceId};
use targetsync_engine::reconcile::Trigger;

/// No run, and no look of a gate's, takes longer.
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
    /// A lender could not be read, so a removal that rests on it was held, and that target counted as staying.
    UnreadLender,
    /// A Spot warning went to another run, and no read shows it yet.
    UnseenWarning,
    /// The run read the fact again for another group or in its search for reclaims, while this write was on its way.
    Overtaken,
}

#[derive(Clone, Debug)]
pub struct Read {
    pub fact: Fact,
    was_stale: bool,
}

impl Read {
    pub fn new(world: &World, fact: Fact) -> Self {
        Self { was_stale: fact != fact.truth(world), fact }
    }
}

/// All that one run has been told.
#[derive(Default)]
pub struct Told {
    events: Vec<InstanceEvent>,
    group_events: Vec<(GroupId, Option<SystemTime>)>,
    /// The instances that a gate waits for.
    called: Vec<InstanceId>,
    began: Option<SystemTime>,
    last_reads: Vec<Read>,
    /// Those that a different one has replaced, with the time of that.
    replaced: Vec<(Read, Instant)>,
    groups_read: usize,
    /// Whether it has searched for reclaimed instances, which reads its own once more.
    pub has_sought_reclaims: bool,
    /// Whether a call to a lender has failed.
    pub has_missed_a_lender: bool,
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

    pub fn has_events(&self) -> bool {
        !self.events.is_empty() || !self.group_events.is_empty()
    }

    pub fn hear(&mut self, reads: impl IntoIterator<Item = Read>) {
        for read in reads {
            let replaced = self.last_reads.extract_if(.., |last| read.fact.replaces(&last.fact));
            self.replaced.extend(replaced.filter(|last| last.fact != read.fact).map(|last| (last, Instant::now())));
            self.groups_read += usize::from(matches!(read.fact, Fact::Targets(..)));
            self.last_reads.push(read);
        }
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

    /// The fewest of the last reads under which `is_right` holds.
    pub fn excuse(&self, world: &World, truth: &View, is_right: impl Fn(&View) -> bool) -> Option<Vec<(Fact, Excuse)>> {
        self.excuse_among(&[], world, truth, is_right)
    }

    /// A run works on its groups side by side, and cannot call a write back when its work on another group reads
    /// something newer. So there, and for a write alone, the read before the last may have been the one that counted.
    pub fn excuse_as_overtaken(
        &self,
        world: &World,
        truth: &View,
        is_right: impl Fn(&View) -> bool,
    ) -> Option<Vec<(Fact, Excuse)>> {
        if self.groups_read < 2 && !self.has_sought_reclaims {
            return None;
        }
        let earlier = self.replaced.iter().filter(|(_, when)| when.elapsed() < LONGEST_RUN).map(|(read, _)| read);
        self.excuse_among(&Vec::from_iter(earlier), world, truth, is_right)
    }

    fn excuse_among(
        &self,
        earlier: &[&Read],
        world: &World,
        truth: &View,
        is_right: impl Fn(&View) -> bool,
    ) -> Option<Vec<(Fact, Excuse)>> {
        let warned = world.machines.iter().filter(|(_, machine)| machine.warned);
        let unseen = warned.map(|(id, _)| (Fact::Warned(id.clone(), false), Excuse::UnseenWarning));
        let run_time =
            self.began.and_then(|began| world.now().duration_since(began).ok()).unwrap_or_default().min(LONGEST_RUN);
        let launched_since = world.past.iter().filter(|(_, past)| past[0].0.elapsed() <= run_time);
        let unseen = unseen.chain(launched_since.map(|(id, _)| (Fact::Record(id.clone(), None), Excuse::Race)));
        let unseen = unseen.chain([(Fact::Clock(world.now() - run_time), Excuse::Race)]);
        let no_lent_groups = Fact::Groups { owner: Some(LENDER.into()), ids: BTreeSet::new() };
        let is_in_the_dark = self.has_missed_a_lender && lender_of(&truth.group.id).is_none();
        let unseen = unseen.chain(is_in_the_dark.then_some((no_lent_groups, Excuse::UnreadLender)));
        let last = self
            .last_reads
            .iter()
            .map(|read| (read.fact.clone(), if read.was_stale { Excuse::StaleRead } else { Excuse::Race }));
        let all = last.chain(earlier.iter().map(|read| (read.fact.clone(), Excuse::Overtaken)));
        let mut misleading =
            Vec::from_iter(all.filter(|(fact, _)| *fact != fact.truth(world) && bears_on(fact, truth)).chain(unseen));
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
