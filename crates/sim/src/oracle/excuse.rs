//! Ties a write that breaks a rule to the very reads that misled its run, if there are such reads.
//!
//! A write is excused only if it breaks no rule by everything that its run has lately read, taken together. A listing of
//! the fleet, an old read, or anything remembered from an earlier run, is no excuse: no write may rest on those.

use std::collections::BTreeMap;
use std::iter::successors;
use std::time::{Duration, SystemTime};

use targetsync_core::model::{Endpoint, GroupId, Health, InstanceEvent, InstanceId, Registration};
use targetsync_engine::reconcile::Trigger;

use super::view::{Fact, View};
use crate::world::World;

/// Among a story's ten groups, a gate's look takes 90 seconds at most, and goes by a search that is as old at its start.
const READS_COUNT_FOR: Duration = Duration::from_secs(180);
/// No run of the function takes longer.
const LONGEST_RUN: Duration = Duration::from_secs(60);
/// Each doubles the beliefs to try.
const MOST_OVERTAKEN: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Excuse {
    /// The fact changed between the read and the write. AWS has no conditional write.
    Race,
    /// The read was already out of date when it was answered.
    StaleRead,
    /// A Spot warning went to another run, and no read shows it yet.
    UnseenWarning,
    /// The run read the fact again for another group or in its search for reclaims, while this write was on its way.
    Overtaken,
}

/// Facts as a run has them, each with why it may differ from the truth.
pub type Belief = Vec<(Fact, Excuse)>;

#[derive(Clone, Debug)]
pub struct Read {
    pub fact: Fact,
    was_stale: bool,
    at: SystemTime,
}

impl Read {
    pub fn new(world: &World, fact: Fact) -> Self {
        Self { was_stale: fact != fact.truth(world), fact, at: world.now() }
    }
}

/// All that one run has been told.
#[derive(Clone, Default)]
pub struct Told {
    events: Vec<InstanceEvent>,
    group_events: Vec<(GroupId, Option<SystemTime>)>,
    /// The instances that a gate waits for.
    called: Vec<InstanceId>,
    began: Option<SystemTime>,
    last_reads: Vec<Read>,
    /// Those that a different one has replaced.
    replaced: Vec<Read>,
    /// For each group whose targets it has read: since when each read has shown a target healthy.
    healthy_since: BTreeMap<GroupId, BTreeMap<Endpoint, SystemTime>>,
    /// Whether it has searched for reclaimed instances, which reads its own once more.
    pub has_sought_reclaims: bool,
    /// A sweep then works on the groups of the instances that a hook holds, beside its round of all groups.
    pub has_sought_hooks: bool,
    /// Whether it has read several groups' tags at once, in its search for groups.
    pub has_scanned_tags: bool,
    triggers: usize,
    pub is_a_roll: bool,
    /// A person has passed `--force`.
    pub is_forced: bool,
    /// The instances of a last drain.
    pub ending_together: Vec<InstanceId>,
}

impl Told {
    pub fn new(triggers: &[Trigger], began: SystemTime) -> Self {
        let mut told = Self { began: Some(began), triggers: triggers.len(), ..Self::default() };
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

    pub fn for_a_roll(began: SystemTime) -> Self {
        Self { is_a_roll: true, ..Self::new(&[], began) }
    }

    pub fn calls_for(&mut self, ids: &[InstanceId]) {
        self.called.extend_from_slice(ids);
    }

    /// Without what it has read of instances and targets before this time.
    pub fn since(&self, time: SystemTime) -> Self {
        let mut told = self.clone();
        told.last_reads.retain(|read| {
            read.at >= time || !matches!(read.fact, Fact::Targets(..) | Fact::Record(..) | Fact::Tags(..))
        });
        told
    }

    /// Everything that it has read since this time.
    pub fn facts_since(&self, time: SystemTime) -> impl Iterator<Item = &Fact> {
        self.last_reads.iter().chain(&self.replaced).filter(move |read| read.at >= time).map(|read| &read.fact)
    }

    /// From now on, only a new read of the instance's tags is an excuse.
    pub fn forget_tags_of(&mut self, id: &InstanceId) {
        self.last_reads.retain(|read| !matches!(&read.fact, Fact::Tags(each, _) if each == id));
    }

    /// The group as the run has lately read it.
    pub fn believed<'a>(&'a self, world: &'a World, group: &GroupId) -> View<'a> {
        let truth = self.truth(world, group);
        truth.believing(self.belief(world, &truth).iter().map(|(fact, _)| fact))
    }

    pub fn has_events(&self) -> bool {
        !self.events.is_empty() || !self.group_events.is_empty()
    }

    pub fn hear(&mut self, reads: impl IntoIterator<Item = Read>) {
        for read in reads {
            let replaced = self.last_reads.extract_if(.., |last| read.fact.replaces(&last.fact));
            self.replaced.extend(replaced.filter(|last| last.fact != read.fact));
            if let Fact::Targets(group, targets) = &read.fact {
                self.note_health(group, targets, read.at);
            }
            self.last_reads.push(read);
        }
    }

    fn note_health(&mut self, group: &GroupId, targets: &[Registration], now: SystemTime) {
        let before = self.healthy_since.entry(group.clone()).or_default();
        let healthy = targets.iter().filter(|each| each.health == Health::Healthy).map(|each| &each.target.endpoint);
        *before = healthy.map(|endpoint| (endpoint.clone(), before.get(endpoint).copied().unwrap_or(now))).collect();
    }

    pub fn truth<'a>(&'a self, world: &'a World, group: &GroupId) -> View<'a> {
        View {
            events: &self.events,
            called: &self.called,
            ending_together: &self.ending_together,
            group_events: &self.group_events,
            run_began: self.began.unwrap_or(world.now()),
            ..View::truth(world, group)
        }
    }

    /// If `is_right` holds by all of the last reads, the fewest of them that it takes.
    pub fn excuse(&self, world: &World, truth: &View, is_right: impl Fn(&View) -> bool) -> Option<Belief> {
        self.by_any_clock(self.belief(world, truth), world, truth, &is_right)
    }

    /// A run works on its groups side by side, and cannot call a write back when its other work reads
    /// something newer. So there, and for a write alone, some facts may have counted as they were read before.
    pub fn excuse_as_overtaken(&self, world: &World, truth: &View, is_right: impl Fn(&View) -> bool) -> Option<Belief> {
        let may_have_counted = |read: &&Read| world.now() <= read.at + LONGEST_RUN && self.could_overtake(&read.fact);
        let mut beliefs = vec![self.belief(world, truth)];
        for earlier in self.replaced.iter().rev().filter(may_have_counted).take(MOST_OVERTAKEN) {
            for index in 0..beliefs.len() {
                let mut belief = beliefs[index].clone();
                belief.retain(|(fact, _)| !earlier.fact.replaces(fact));
                belief.push((earlier.fact.clone(), Excuse::Overtaken));
                match self.by_any_clock(belief.clone(), world, truth, &is_right) {
                    Some(fewest) => return Some(fewest),
                    None => beliefs.push(belief),
                }
            }
        }
        None
    }

    /// Whether other work of the run, side by side with that on the write's group, reads such a fact too.
    fn could_overtake(&self, fact: &Fact) -> bool {
        let has_two_tasks_in_a_group = self.triggers > 1 || self.has_sought_hooks;
        match fact {
            _ if has_two_tasks_in_a_group => true,
            Fact::Targets(..) => false,
            Fact::GroupTags(..) => self.has_scanned_tags,
            _ => self.healthy_since.len() > 1 || self.has_sought_reclaims,
        }
    }

    /// The reads that differ from the truth, for whoever replays a seed.
    pub fn in_words(&self, world: &World) -> String {
        let all = self
            .last_reads
            .iter()
            .map(|read| ("last", read))
            .chain(self.replaced.iter().map(|read| ("replaced", read)));
        let line = |(kind, read): (&str, &Read)| {
            format!(
                "  {kind} read, {:?} ago: {:?}\n",
                world.now().duration_since(read.at).unwrap_or_default(),
                read.fact
            )
        };
        all.filter(|(_, read)| read.fact != read.fact.truth(world)).map(line).collect()
    }

    /// Where the world as the run has lately read it differs from the truth.
    fn belief(&self, world: &World, truth: &View) -> Belief {
        let recent = Vec::from_iter(self.last_reads.iter().filter(|read| world.now() <= read.at + READS_COUNT_FOR));
        let cause = |read: &Read| if read.was_stale { Excuse::StaleRead } else { Excuse::Race };
        let reads = recent.iter().map(|read| (read.fact.clone(), cause(read)));
        let warned = world.machines.iter().filter(|(_, machine)| machine.warned);
        let unseen_warnings = warned.map(|(id, _)| (Fact::Warned(id.clone(), false), Excuse::UnseenWarning));
        let was_read =
            |id: &InstanceId| recent.iter().any(|read| matches!(&read.fact, Fact::Record(each, _) if each == id));
        let run_time = world.now().duration_since(truth.run_began).unwrap_or_default().min(READS_COUNT_FOR);
        let launched_since = world.past.iter().filter(|(id, past)| past[0].0.elapsed() <= run_time && !was_read(id));
        let unseen_launches = launched_since.map(|(id, _)| (Fact::Record(id.clone(), None), Excuse::Race));
        let streaks = self.healthy_since.get(&truth.group.id).cloned();
        let streaks = streaks.map(|since| (Fact::HealthySince(truth.group.id.clone(), since), Excuse::Race));

        let all = reads.chain(unseen_warnings).chain(unseen_launches).chain(streaks);
        all.filter(|(fact, _)| {
            !matches!(fact, Fact::Targets(id, _) if *id != truth.group.id) && *fact != fact.truth(world)
        })
        .collect()
    }

    /// A run tells whether a timed drain is over by the time at which it, or its look, began.
    fn by_any_clock(
        &self,
        belief: Belief,
        world: &World,
        truth: &View,
        is_right: &impl Fn(&View) -> bool,
    ) -> Option<Belief> {
        let holds = |belief: &Belief| is_right(&truth.believing(belief.iter().map(|(fact, _)| fact)));
        let earliest = truth.run_began.max(world.now() - READS_COUNT_FOR);
        let earlier = successors(Some(earliest), |time| Some(*time + Duration::from_secs(1)))
            .take_while(|time| *time < world.now());
        let with_clock = |time| [&belief[..], &[(Fact::Clock(time), Excuse::Race)]].concat();
        let mut fewest = [belief.clone()].into_iter().chain(earlier.map(with_clock)).find(holds)?;
        for index in (0..fewest.len()).rev() {
            let read = fewest.remove(index);
            if !holds(&fewest) {
                fewest.insert(index, read);
            }
        }
        Some(fewest)
    }
}
