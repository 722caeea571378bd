//! Judges every write, and how a story ends, from the world's true state.

mod answers;
mod excuse;
mod rules;
mod tags;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use self::answers::Word;
use self::excuse::Excuse;
pub use self::excuse::Told;
use self::rules::{Fate, Rule};
pub use self::tags::{MISSPELT_ON_GROUP, MISSPELT_ON_INSTANCE, UNREADABLE_DRAIN};
pub use self::view::{Fact, View};
use super::world::World;
use crate::cloud::Write;
use crate::model::{Endpoint, GroupId, Health, InstanceId, State, Target};
use crate::plan::Problem;
use crate::reconcile::Report;

/// Counts by what was counted, in words.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally(BTreeMap<String, usize>);

impl Tally {
    pub fn count(&mut self, what: impl ToString) {
        *self.0.entry(what.to_string()).or_default() += 1;
    }

    pub fn add(mut self, other: Self) -> Self {
        other.0.into_iter().for_each(|(what, count)| *self.0.entry(what).or_default() += count);
        self
    }

    pub fn total(&self, start: &str) -> usize {
        self.0.iter().filter(|(what, _)| what.starts_with(start)).map(|(_, count)| count).sum()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|(what, count)| writeln!(f, "{count:>10}  {what}"))
    }
}

#[derive(Default)]
pub struct Oracle {
    pub tally: Tally,
    /// Whether the story must converge with no sweep.
    events_alone: bool,
    /// The targets that an excused write has left wrong.
    damaged: BTreeSet<(GroupId, Endpoint)>,
    /// The targets that a run met while a rule held them or kept them out, or that ELB refused.
    obstructed: BTreeSet<(GroupId, Endpoint)>,
    /// The instances whose tag edit was handled while they were pending, when nothing is written.
    edited_while_pending: BTreeSet<InstanceId>,
    /// Instances that a run judged before their profile had to show.
    judged_too_young: BTreeSet<InstanceId>,
    /// The instances that a run judged while a group could not tell that their address was theirs.
    disowned: BTreeSet<(GroupId, InstanceId)>,
}

impl Oracle {
    pub fn new(events_alone: bool) -> Self {
        Self { events_alone, ..Self::default() }
    }

    /// Judges a write just before it is tried.
    pub fn check_write(&mut self, world: &World, told: &Told, write: Write, id: &GroupId, targets: &[Target]) {
        if !world.pools.contains_key(id) {
            return;
        }
        let truth = told.truth(world, id);
        for target in targets {
            let what = format!("{write:?} {} in {}", target.endpoint, id.name());
            world.say(format_args!("{what}"));
            self.tally.count(format_args!("write: {write:?}"));
            if self.judge(world, told, &truth, &what, |view| view.objection(write, target)) {
                self.damaged.insert((id.clone(), target.endpoint.clone()));
            }
        }
    }

    /// No hook is completed while a group of ours lists its instance.
    pub fn check_hook(&mut self, world: &World, told: &Told, id: &InstanceId) {
        self.tally.count("write: CompleteLifecycleAction");
        for group in world.pools.keys() {
            let what = format!("completing the hook of {id}, which is in {},", group.name());
            self.judge(world, told, &told.truth(world, group), &what, |view| view.objection_to(Word::Hook, id));
        }
    }

    /// Tells whether a write needed an excuse, and fails the seed if it has none.
    fn judge(
        &mut self,
        world: &World,
        told: &Told,
        truth: &View,
        what: &str,
        objection: impl Fn(&View) -> Option<Rule>,
    ) -> bool {
        let Some(rule) = objection(truth) else { return false };
        let Some(reads) = told.excuse(world, truth, |view| objection(view).is_none()) else {
            panic!("{what} breaks the rule {rule}, and no read misled it\n{}", describe(truth));
        };
        world.say(format_args!("that breaks the rule {rule}, because of {reads:?}"));
        let excuse = reads.iter().map(|(_, excuse)| *excuse).max().unwrap_or(Excuse::Race);
        self.tally.count(format_args!("excused: {excuse}, against {rule}"));
        true
    }

    /// Notes, from the world alone, what keeps a run from putting right the targets that its events are about.
    pub fn note_obstacles(&mut self, world: &World, told: &Told) {
        if !self.events_alone {
            return;
        }
        for view in world.pools.keys().map(|id| told.truth(world, id)).filter(|view| view.mode().is_some()) {
            let group = &view.group.id;
            let is_whole = view.group_events.iter().any(|(id, _)| id == group);
            let concerned = Vec::from_iter(view.instances().filter(|each| is_whole || each.has_an_event()));
            if concerned.is_empty() {
                continue;
            }
            let is_concerned =
                |endpoint: &Endpoint| is_whole || concerned.iter().any(|each| each.has_or_had(&endpoint.host));
            let held =
                view.fates().into_iter().filter(|(_, fate)| matches!(fate, Fate::Stays(rule) if rule.is_a_hold()));
            let held = held.map(|(listed, _)| listed.target.endpoint.clone());
            let is_barred = |endpoint: &Endpoint| {
                view.objection(Write::Register, &Target { endpoint: endpoint.clone(), zone: None }).is_some()
            };
            for endpoint in held.chain(missing(&view).into_iter().filter(is_barred)).filter(is_concerned) {
                self.obstructed.insert((group.clone(), endpoint));
            }
            for each in concerned {
                if each.has_a_tag_event() && (each.is_pending() || each.is_not_in_service()) {
                    self.edited_while_pending.insert(each.id.clone());
                }
                if each.may_yet_show_a_profile() {
                    self.judged_too_young.insert(each.id.clone());
                }
                if view.has_disowned_its_address(each) {
                    self.disowned.insert((group.clone(), each.id.clone()));
                }
            }
        }
    }

    pub fn note_refusal(&mut self, group: &GroupId, target: &Target) {
        self.obstructed.insert((group.clone(), target.endpoint.clone()));
    }

    /// With no event lost and no sweep, a target can be wrong only for a cause that was recorded about that target.
    pub fn check_events_converged(&mut self, world: &World) {
        self.tally.count("story: events alone");
        for view in open_groups(world) {
            let absent = missing(&view).into_iter().map(|endpoint| (self.known_cause(&view, &endpoint), endpoint));
            let extra = view.fates().into_iter().filter(|(_, fate)| !matches!(fate, Fate::Stays(_)));
            let extra = extra.map(|(listed, _)| listed.target.endpoint.clone()).map(|endpoint| {
                (self.known_cause(&view, &endpoint).or_else(|| self.why_it_stayed(&view, &endpoint)), endpoint)
            });
            for (cause, endpoint) in Vec::from_iter(absent.chain(extra)) {
                let Some(cause) = cause else {
                    panic!("events alone left {endpoint} wrong in {}\n{}", view.group.id.name(), describe(&view));
                };
                self.tally.count(format_args!("left to the sweep: {cause}"));
            }
        }
    }

    fn known_cause(&self, view: &View, endpoint: &Endpoint) -> Option<&'static str> {
        let key = (view.group.id.clone(), endpoint.clone());
        let obstructed = self.obstructed.contains(&key).then_some("a hold or a refusal");
        obstructed.or(self.damaged.contains(&key).then_some("an excused write"))
    }

    /// An address outlives its instance, so the cause may lie with one that has ended since.
    fn why_it_stayed(&self, view: &View, endpoint: &Endpoint) -> Option<&'static str> {
        view.instances().filter(|each| each.has_or_had(&endpoint.host)).find_map(|holder| {
            let id = holder.id;
            if holder.is_attached() {
                Some("a target that Auto Scaling manages")
            } else if self.edited_while_pending.contains(id) {
                Some("an edit met a pending instance")
            } else if !holder.is_admitted() && self.judged_too_young.contains(id) {
                Some("a profile that might yet have shown")
            } else {
                let was_disowned = self.disowned.contains(&(view.group.id.clone(), id.clone()));
                (was_disowned || view.has_disowned_its_address(holder))
                    .then_some("an address whose owner cannot be proved")
            }
        })
    }

    /// Every hook is completed in the end, and every timed drain is over.
    pub fn check_nothing_is_left_waiting(&mut self, world: &World) {
        let Some(view) = world.pools.keys().next().map(|id| View::truth(world, id)) else { return };
        for each in view.instances() {
            assert!(!each.has_timed_drain(), "{} is still drained", each.id);
            let is_held = each.machine.lifecycle == Some("Terminating:Wait") && each.machine.state != State::Terminated;
            let stays = |group| View::truth(world, group).objection_to(Word::Hook, each.id).is_some();
            match (is_held, each.has_list(), world.pools.keys().any(stays)) {
                (false, ..) => {}
                (_, false, _) => self.tally.count("left to the hook's time-out: an untagged instance"),
                (_, _, true) => self.tally.count("left to the hook's time-out: a group keeps the instance"),
                _ => panic!("the hook still holds {}\n{}", each.id, describe(&view)),
            }
        }
    }

    /// Membership matches the tags, and the last sweep has reported exactly the holds that have a ground.
    pub fn check_converged(&mut self, world: &World, report: &Report) {
        for view in open_groups(world) {
            let (id, state) = (&view.group.id, describe(&view));
            for endpoint in missing(&view) {
                let is_left_out = |each: &Problem| {
                    each.kind.code() == "left_out"
                        && (each.group.as_ref(), each.endpoint.as_ref()) == (Some(id), Some(&endpoint))
                };
                let is_barred = view.objection(Write::Register, &Target { endpoint: endpoint.clone(), zone: None });
                assert!(
                    is_barred == Some(Rule::LeftOut) && report.problems.iter().any(is_left_out),
                    "convergence: {endpoint} is missing from {}\n{state}",
                    id.name()
                );
                self.tally.count("left out of a manual group");
            }
            for (listed, fate) in view.fates() {
                let place = (Some(id), Some(&listed.target.endpoint));
                let problems =
                    report.problems.iter().filter(|each| (each.group.as_ref(), each.endpoint.as_ref()) == place);
                let held = problems.map(|problem| problem.kind.code()).find(|code| code.starts_with("held_"));
                let ground = match fate {
                    Fate::Stays(Rule::Member | Rule::SharedStranger | Rule::Attached) => None,
                    Fate::Stays(hold) => Some(hold.to_string()),
                    _ => panic!("convergence: {} is still in {}\n{state}", listed.target.endpoint, id.name()),
                };
                assert_eq!(held, ground.as_deref(), "the hold on {} in {}\n{state}", listed.target.endpoint, id.name());
                ground.into_iter().for_each(|hold| self.tally.count(format_args!("hold: {hold}")));
            }
        }
    }
}

fn open_groups(world: &World) -> impl Iterator<Item = View<'_>> {
    world.pools.keys().map(|id| View::truth(world, id)).filter(|view| view.mode().is_some())
}

pub fn missing(view: &View) -> Vec<Endpoint> {
    let is_in = |endpoint: &Endpoint| {
        view.targets.iter().any(|each| each.target.endpoint == *endpoint && each.health != Health::Draining)
    };
    view.expected().into_iter().filter(|endpoint| !is_in(endpoint)).collect()
}

fn describe(view: &View) -> String {
    let targets = view
        .fates()
        .into_iter()
        .map(|(each, fate)| format!("  {} {:?} {} {fate:?}\n", each.target.endpoint, each.target.zone, each.health));
    let machines = view.machines.iter().map(|(id, machine)| format!("  {id} {machine:?}\n"));
    format!("  {:?}\n{}", view.group_tags[&view.group.id], targets.chain(machines).collect::<String>())
}
