//! Judges every write, and how a story ends, from the world's true state.
//!
//! - Writes: none breaks a rule, and a drain for good is tagged only where the floor can spare it.
//! - Answers: "ready" and "drained" are true when they are said. A last drain leaves an instance listed only where no
//!   member stays.
//! - Rolls: see `roll.rs` and `brakes.rs`. A roll can renew its drain by a stale read, and so miss the loss of its tag,
//!   or miss a target that came and went between two looks. Both count as false answers.
//! - Convergence: once faults and drains have ended, two sweeps make membership match the tags. Each hold has a ground,
//!   and a further sweep changes nothing.
//! - Events alone: in a quarter of the seeds no event is lost and no sweep runs. `causes.rs` says what may stay wrong.
//! - Liveness: parallel drains all get their turn, hooks are completed, and timed drains and maintenance end.
//! - Isolation: a broken group or lender delays no other.

mod answers;
mod brakes;
mod causes;
mod excuse;
mod roll;
mod rules;
mod tags;
mod tally;
#[cfg(test)]
mod tests;
mod view;

pub use self::answers::{Word, could_be_patched};
pub use self::brakes::BrakeRecord;
use self::causes::Causes;
use self::excuse::Excuse;
pub use self::excuse::{Read, Told};
pub use self::roll::{RollRecord, STALEST};
use self::rules::{Fate, Rule};
pub use self::tags::{MISSPELT_ON_GROUP, MISSPELT_ON_INSTANCE, UNREADABLE_DRAIN, UNREADABLE_RANGE};
pub use self::tally::Tally;
pub use self::view::{Fact, View};
use super::accounts::lender_of;
use super::world::World;
use targetsync_core::model::{Endpoint, GroupId, Health, InstanceId, State, Target, Write};
use targetsync_core::plan::{FloorSource, Hold, Problem, ProblemKind};
use targetsync_engine::reconcile::Report;

#[derive(Default)]
pub struct Oracle {
    pub tally: Tally,
    /// Whether the story has yet to converge with no sweep.
    events_alone: bool,
    causes: Causes,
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
            if lender_of(id).is_some() {
                self.tally.count("lender: a write");
            }
            let is_timed =
                write == Write::Deregister && truth.owner(target).is_some_and(|owner| owner.has_timed_drain());
            if is_timed {
                self.tally.count("timed drain");
            }
            if is_timed && truth.owner(target).is_some_and(|owner| owner.is_in_its_window()) {
                self.tally.count("maintenance: a drain");
            }
            if !told.ending_together.is_empty() && is_timed && truth.objection(write, target) == Some(Rule::HeldFloor) {
                self.tally.count("a last drain past a floor");
            }
            let objection = |view: &View| match told.is_a_roll {
                true => view.objection_to_a_roll(write, target),
                false => view.objection_to_a_last_drain(write, target),
            };
            let Some((rule, excuse)) = judge(world, told, &truth, &what, true, objection) else {
                continue;
            };
            self.tally.count(format_args!("excused: {excuse}, against {rule}"));
            if is_timed && rule == Rule::HeldFloor && truth.is_below_its_floor_without(target) {
                self.tally.count(format_args!("floor broken by a timed drain: {excuse}"));
            }
            self.causes.insert((id.clone(), target.endpoint.clone()), "an excused write");
        }
    }

    /// No floor holds a drain for good once its tag is set. So unless it is forced, the floor must spare the instance now.
    pub fn check_drain_tag(&mut self, world: &World, told: &Told, id: &InstanceId, tag: &str) {
        if !tags::drains_for_good(tag) {
            return;
        }
        if told.is_forced {
            return self.tally.count("a forced drain");
        }
        self.tally.count("a drain for good");
        for group in world.pools.keys() {
            let (truth, what) = (told.truth(world, group), format!("draining {id} for good, in {},", group.name()));
            let objection = |view: &View| view.objection_to_a_drain_for_good(id);
            if let Some((rule, excuse)) = judge(world, told, &truth, &what, false, objection) {
                self.tally.count(format_args!("excused: {excuse}, against {rule}"));
            }
        }
    }

    /// Judges a gate's answer, or the completion of a hook, at the moment that it is given.
    pub fn check_answer(&mut self, world: &World, told: &Told, word: Word, id: &InstanceId) {
        self.check_answer_by_group(world, told, |_| word, id);
    }

    fn check_answer_by_group(
        &mut self,
        world: &World,
        told: &Told,
        word: impl Fn(Option<&GroupId>) -> Word,
        id: &InstanceId,
    ) {
        let (word_in, word) = (&word, word(None));
        self.tally.count(format_args!("answer: {word}"));
        let in_group = |group: &GroupId| {
            let what = format!("saying {word} of {id}, in {},", group.name());
            judge(world, told, &told.truth(world, group), &what, false, |view| {
                view.objection_to(word_in(Some(group)), id)
            })
        };
        if let Some((rule, excuse)) = world.pools.keys().filter_map(in_group).max() {
            self.tally.count(format_args!("false answer: {word}, {excuse}, against {rule}"));
        }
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

    /// Counts the holds in a run's report that only a story in full swing can have.
    pub fn note_passing_holds(&mut self, report: &Report) {
        for problem in &report.problems {
            match &problem.kind {
                ProblemKind::Held(Hold::ForAnIncomingMember) => self.tally.count("reported: a hold for a successor"),
                ProblemKind::Held(Hold::UnreadLender(_)) => self.tally.count("lender: a removal was held for it"),
                ProblemKind::Held(Hold::Floor { source: FloorSource::CrossZoneIsOff, .. }) => {
                    self.tally.count("reported: a default floor of a zone");
                }
                ProblemKind::Held(Hold::OverHalf { .. }) => self.tally.count("reported: over half"),
                ProblemKind::Held(Hold::Floor { zone: Some(_), .. }) => self.tally.count("reported: a zone's floor"),
                _ => {}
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
                    Fate::Stays(Rule::Ignored) => {
                        self.tally.count("an ignored address stayed");
                        None
                    }
                    Fate::Stays(hold) => Some(hold.to_string()),
                    _ => panic!("convergence: {} is still in {}\n{state}", listed.target.endpoint, id.name()),
                };
                assert_eq!(held, ground.as_deref(), "the hold on {} in {}\n{state}", listed.target.endpoint, id.name());
                ground.into_iter().for_each(|hold| self.tally.count(format_args!("hold: {hold}")));
            }
        }
    }
}

/// The rule that was broken, with its excuse. It fails the seed if there is none.
fn judge(
    world: &World,
    told: &Told,
    truth: &View,
    what: &str,
    is_a_write: bool,
    objection: impl Fn(&View) -> Option<Rule>,
) -> Option<(Rule, Excuse)> {
    let (rule, is_right) = (objection(truth)?, |view: &View| objection(view).is_none());
    let overtaken = || if is_a_write { told.excuse_as_overtaken(world, truth, is_right) } else { None };
    let Some(reads) = told.excuse(world, truth, is_right).or_else(overtaken) else {
        let reads = told.in_words(world);
        panic!("{what} breaks the rule {rule}, and no read misled it\n{}{reads}", describe(truth));
    };
    world.say(format_args!("that breaks the rule {rule}, because of {reads:?}"));
    Some((rule, reads.iter().map(|(_, excuse)| *excuse).max().unwrap_or(Excuse::Race)))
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
