//! Judges a roll against the world: that no group sent traffic to an instance while its command ran, that the roll went on
//! only while the fleet was sound, and that it kept out only what it had evidence against.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use targetsync_core::model::{DRAIN_KEY, GroupId, Health, InstanceId, Registration, State};
use targetsync_core::roll::{Outcome, RollOptions, Source, Standing, WorkResult};
use tokio::time::Instant;

use super::{Fact, Oracle, Told, View, Word, judge};
use crate::world::{Machine, Pool, VPC, WARM_UP, World};

/// No read is further behind.
pub const STALEST: Duration = Duration::from_secs(40);
/// In the worst weather.
const LONGEST_LOOK: Duration = Duration::from_secs(90);

/// What has happened in one roll.
pub struct RollRecord {
    pub mark: String,
    allows_others: bool,
    has_a_plan: bool,
    timeout: Duration,
    /// For each group, those that were surely its members when the latest batch began.
    members: BTreeMap<GroupId, BTreeSet<InstanceId>>,
    batch_began: SystemTime,
    /// The latest batch's targets that were serving then.
    served: Vec<(GroupId, InstanceId, Registration)>,
    /// Only a look that began after this lets the roll go on.
    last_step_ended: SystemTime,
    commands: BTreeMap<InstanceId, Command>,
    changed_last: Vec<InstanceId>,
    found_changed: Vec<InstanceId>,
    /// Each instance that was called back, with itself or its successor.
    back: BTreeMap<InstanceId, InstanceId>,
    has_baked: bool,
}

struct Command {
    began: (Instant, SystemTime),
    /// The groups that the instance had, by the truth and by the roll's reads alike.
    groups: BTreeSet<GroupId>,
    /// `None` while it runs.
    result: Option<WorkResult>,
    /// The instance that it really launched.
    successor: Option<InstanceId>,
    /// An earlier roll ran it.
    is_found_done: bool,
}

impl RollRecord {
    pub fn new(options: &RollOptions) -> Self {
        let (members, served, commands, changed_last, back) = Default::default();
        Self {
            mark: options.mark.who().into(),
            allows_others: options.allows_other_groups,
            has_a_plan: options.source == Source::Plan,
            timeout: options.timeout,
            members,
            batch_began: SystemTime::UNIX_EPOCH,
            served,
            last_step_ended: SystemTime::UNIX_EPOCH,
            commands,
            changed_last,
            found_changed: Vec::new(),
            back,
            has_baked: false,
        }
    }

    pub fn batch_begins(&mut self, world: &World, batch: &[InstanceId]) {
        let members = |group| {
            BTreeSet::from_iter(
                members(&View::truth(world, group)).into_iter().filter(|id| has_long_been_so(world, id)),
            )
        };
        self.members = world.pools.keys().map(|group| (group.clone(), members(group))).collect();
        (self.batch_began, self.served) = (world.now(), Vec::new());
        for view in world.pools.keys().map(|group| View::truth(world, group)) {
            let targets =
                batch.iter().flat_map(|id| view.serving_targets_of(id).into_iter().map(move |each| (id, each)));
            self.served.extend(targets.map(|(id, listed)| (view.group.id.clone(), id.clone(), listed)));
        }
        // One that was watched as a possible successor may have a turn of its own.
        self.back.retain(|_, now| !batch.contains(now));
        self.step_ends(world);
    }

    pub fn step_ends(&mut self, world: &World) {
        self.last_step_ended = world.now();
    }

    pub fn have_the_change(&mut self, oracle: &mut Oracle, changed: &BTreeMap<InstanceId, InstanceId>) {
        for (id, now) in changed {
            oracle.tally.count("rolled: found changed");
            let (began, successor) = ((Instant::now(), self.batch_began), (id != now).then(|| now.clone()));
            let result = Some(WorkResult::Succeeded);
            self.commands
                .insert(id.clone(), Command { began, groups: BTreeSet::new(), result, successor, is_found_done: true });
        }
        // The batch before stays the last change until the roll has taken these up.
        self.found_changed = changed.keys().cloned().collect();
        self.changed_last.extend(changed.keys().cloned());
    }

    pub fn commands_begin(&mut self, oracle: &mut Oracle, world: &World, told: &Told, batch: &[InstanceId]) {
        self.check_the_watch(oracle, world, told);
        self.check_the_floors(oracle, world, told, batch);
        self.changed_last = batch.to_vec();
        batch.iter().for_each(|id| self.command_begins(oracle, world, told, id));
    }

    fn command_begins(&mut self, oracle: &mut Oracle, world: &World, told: &Told, id: &InstanceId) {
        oracle.check_answer(world, told, Word::Drained { allows_others: self.allows_others, searches_all: true }, id);
        let mut groups = BTreeSet::new();
        for group in world.pools.keys() {
            let both = [told.truth(world, group), told.believed(world, group)];
            let [truly, as_read] = both.each_ref().map(members);
            self.members
                .entry(group.clone())
                .or_default()
                .retain(|each| truly.contains(each) && as_read.contains(each));
            let has_it = |view: &View| {
                view.groups.contains(group) && view.instances().any(|each| each.id == id && each.names_group())
            };
            groups.extend(both.iter().all(|view| view.mode().is_some() && has_it(view)).then(|| group.clone()));
        }
        let began = (Instant::now(), world.now());
        self.commands
            .insert(id.clone(), Command { began, groups, result: None, successor: None, is_found_done: false });
    }

    /// No floor would hold the drain of a target that served before it, if that were asked for now.
    fn check_the_floors(&self, oracle: &mut Oracle, world: &World, told: &Told, batch: &[InstanceId]) {
        for (group, id, listed) in
            self.served.iter().filter(|(group, id, _)| batch.contains(id) && world.pools.contains_key(group))
        {
            let shown = told.facts_since(self.batch_began).filter_map(|fact| match fact {
                Fact::Targets(each, targets) if each == group => {
                    targets.iter().find(|each| each.target == listed.target)
                }
                _ => None,
            });
            let shown = Vec::from_iter(shown.filter(|each| each.health != Health::Draining));
            if shown.is_empty() || shown.iter().any(|each| *each != listed) {
                continue;
            }
            oracle.tally.count("answer: the floor spares it");
            let what = format!("starting the command of {id}, in {},", group.name());
            let objection = |view: &View| view.objection_to_a_command(id, listed);
            if let Some((rule, excuse)) = judge(world, told, &told.truth(world, group), &what, false, objection) {
                oracle.tally.count(format_args!("false answer: the floor spares it, {excuse}, against {rule}"));
            }
        }
    }

    pub fn groups_of(&self, id: &InstanceId) -> &BTreeSet<GroupId> {
        &self.commands[id].groups
    }

    pub fn is_replaced(&mut self, id: &InstanceId, new: &InstanceId) {
        self.commands.get_mut(id).unwrap().successor = Some(new.clone());
    }

    pub fn command_ends(&mut self, id: &InstanceId, result: WorkResult) -> WorkResult {
        self.commands.get_mut(id).unwrap().result.insert(result).clone()
    }

    /// The roll says that the instance was out for the whole of its command.
    pub fn check_worked(&self, oracle: &mut Oracle, world: &World, told: &Told, id: &InstanceId) {
        let Command { began: (began, _), result, groups, .. } = &self.commands[id];
        assert_eq!(*result, Some(WorkResult::Succeeded), "the roll took the command of {id} for a success");
        self.check_registrations(oracle, world, id, groups, *began);
        let earlier =
            world.past[id].iter().filter(|(until, _)| until > began).filter_map(|(_, machine)| machine.as_ref());
        let has_mark =
            |machine: &&Machine| machine.tags.get("targetsync:drain").is_some_and(|tag| tag.contains(&self.mark));
        let mut since_its_loss =
            earlier.chain([&world.machines[id]]).skip_while(|each| !has_mark(each)).skip_while(has_mark);
        let has_no_drain = |machine: &Machine| machine.tags.get("targetsync:drain").is_none_or(|tag| tag == "false");
        let was_set_again = since_its_loss.any(has_no_drain) && since_its_loss.any(|machine| has_mark(&machine));
        match was_set_again {
            // A renewal that goes by a stale read hides the loss from the roll itself.
            true if began.elapsed() > Duration::from_secs(300) && is_renewed_by_chance(world, id, &self.mark) => {
                oracle.tally.count("false answer: drained, a renewal covered the loss of the tag");
            }
            true => panic!("the roll set the drain of {id} again, and says that it had lasted"),
            false => {}
        }
        if world.machines[id].state == State::Running {
            oracle.check_answer(world, told, Word::Drained { allows_others: true, searches_all: false }, id);
        }
    }

    /// A target that came and went between two of the roll's looks leaves no trace. Any other must have been seen.
    fn check_registrations(
        &self,
        oracle: &mut Oracle,
        world: &World,
        id: &InstanceId,
        groups: &BTreeSet<GroupId>,
        began: Instant,
    ) {
        let is_fair = world.weather.fault_rate == 0.0 && world.weather.slowness < Duration::from_secs(1);
        let is_calm = is_fair && world.weather.staleness.is_zero() && world.weather.repeats_tokens == 0.0;
        let blind_for = if is_calm { Duration::from_secs(60) } else { self.timeout + 2 * LONGEST_LOOK };
        // An instance that has ended takes no requests, wherever it is listed.
        let had_ended_by = |time: Instant| {
            world.machine_as_of(id, time.elapsed()).is_some_and(|each| each.state >= State::ShuttingDown)
        };
        // A story may seat an instance by hand where ELB would not.
        let could_hold = |pool: &&Pool| pool.group.holds_addresses() || world.machines[id].vpc == VPC;
        let pools = groups.iter().filter_map(|group| world.pools.get(group)).filter(could_hold);
        for (endpoint, seat) in pools.flat_map(|pool| &pool.seats) {
            let is_its = world.holder(&endpoint.host).is_some_and(|(holder, _)| holder == id);
            if is_its
                && seat.checked > began + WARM_UP - Duration::from_millis(1)
                && let Some(gone) = seat.drained
                && !had_ended_by(seat.checked - WARM_UP + blind_for)
            {
                assert!(
                    gone + WARM_UP < seat.checked + blind_for,
                    "{id} was listed under its command, and the roll says that it was not"
                );
                oracle.tally.count("false answer: drained, it was listed between two looks");
            }
        }
    }

    pub fn check_back(
        &mut self,
        oracle: &mut Oracle,
        world: &World,
        told: &Told,
        [id, now]: [&InstanceId; 2],
        stays_out: bool,
    ) {
        if self.found_changed.contains(id) {
            self.changed_last = self.found_changed.clone();
        }
        let groups = &self.commands[id].groups;
        let has_ended = |view: View| view.instances().all(|each| each.id != id || each.is_ending());
        let is_seen_to_have_ended = world.pools.keys().any(|group| has_ended(told.believed(world, group)));
        self.check_succession(oracle, world, told, id, now);
        if now == id && is_seen_to_have_ended && !self.has_a_plan {
            return assert!(groups.is_empty(), "{id} has ended, and was called back with no successor");
        }
        self.back.insert(id.clone(), now.clone());
        match stays_out {
            true => oracle.check_answer(world, told, Word::StaysOut, now),
            false => self.check_ready(oracle, world, told, id, now, true),
        }
        self.back.retain(|each, _| each != id || !stays_out);
    }

    /// With no plan, a roll cannot tell the real successor from a newcomer beside it. Then both must be ready.
    fn check_succession(&self, oracle: &mut Oracle, world: &World, told: &Told, id: &InstanceId, now: &InstanceId) {
        let Command { groups, successor, .. } = &self.commands[id];
        let real = successor.as_ref().unwrap_or(id);
        assert!(real == now || !self.has_a_plan, "the plan has {real} in the place of {id}, and the roll has {now}");
        if now == id {
            return;
        }
        oracle.tally.count("rolled: a successor");
        let was_a_member = groups.iter().any(|group| self.members[group].contains(now));
        assert!(
            real == now || (!was_a_member && !self.back.iter().any(|(old, each)| old != id && each == now)),
            "{now} is no successor of {id}"
        );
        let is_as_launched = world.machines[real].state == State::Running
            && world.machines[real].tags.get("targetsync:groups") == world.machines[id].tags.get("targetsync:groups");
        let is_another_ones =
            self.back.iter().any(|(old, each)| old != id && each == real) || self.changed_last.len() > 1;
        match real == now || real == id || is_another_ones {
            true => {}
            false
                if is_as_launched
                    && has_long_been_so(world, real)
                    && !world.machines[real].tags.contains_key(DRAIN_KEY) =>
            {
                oracle.tally.count("rolled: a rival of the successor");
                self.check_ready(oracle, world, told, id, real, true);
            }
            false => oracle.tally.count("rolled: a newcomer, while no read need show the successor"),
        }
    }

    /// One that an earlier roll has changed need not bake if another has.
    pub fn must_bake(&mut self, world: &World, told: &Told, id: &InstanceId) -> bool {
        let is_due = !self.commands[id].is_found_done || !self.has_baked;
        self.has_baked = true;
        is_due && self.back.get(id).is_some_and(|now| self.has_had_traffic(world, told, now))
    }

    /// Whether some group that it asks for has shown it serving in every read since the last step.
    pub fn has_had_traffic(&self, world: &World, told: &Told, id: &InstanceId) -> bool {
        world.pools.keys().any(|group| {
            !told.believed(world, group).serving_targets_of(id).is_empty()
                && !told.truth(world, group).serving_targets_of(id).is_empty()
        }) && has_long_been_so(world, id)
            && world.shifted.is_none()
    }

    /// Each instance that is back is still ready, by reads from after the step before.
    pub fn check_the_watch(&self, oracle: &mut Oracle, world: &World, told: &Told) {
        let told = told.since(self.last_step_ended);
        for (id, now) in self.back.iter().filter(|(_, now)| !was_excused_for_good(world, now)) {
            self.check_ready(oracle, world, &told, id, now, false);
        }
    }

    pub fn check_success(&self, oracle: &mut Oracle, world: &World, told: &Told, standing: &Standing) {
        for (id, outcome) in &standing.outcomes {
            let has_been_stopped =
                history(world, id).any(|each| matches!(each.state, State::Stopping | State::Stopped));
            if *outcome == Outcome::Skipped && has_been_stopped && !self.commands.contains_key(id) {
                continue;
            }
            assert!(matches!(outcome, Outcome::Done | Outcome::Gone), "the roll succeeded, and {id} is {outcome}");
            let has_the_change = self.commands.get(id).is_some_and(|each| each.result == Some(WorkResult::Succeeded));
            assert!(has_the_change || *outcome == Outcome::Gone, "{id} is done, and lacks the change");
        }
        self.check_the_watch(oracle, world, told);
    }

    /// Takes whether an alarm has rung, or the last check has failed.
    pub fn check_blame(&self, oracle: &mut Oracle, world: &World, told: &Told, have_brakes_objected: bool) {
        let failed = format!(" by {}: failed", self.mark);
        let was_kept_out = |id: &&InstanceId| {
            history(world, id).any(|each| each.tags.get(DRAIN_KEY).is_some_and(|tag| tag.contains(&failed)))
        };
        for id in world.machines.keys().filter(was_kept_out) {
            oracle.tally.count("rolled: kept out");
            let is_a_guess = |old: &&InstanceId| {
                !self.has_a_plan && world.machines[*old].state != State::Running && !self.commands.contains_key(id)
            };
            let is_it = |old: &&InstanceId| *old == id || self.commands[*old].successor.as_ref() == Some(id);
            let old = self
                .changed_last
                .iter()
                .find(is_it)
                .or(self.changed_last.iter().find(|old| self.back.get(old) == Some(id) || is_a_guess(old)));
            let command = &self.commands[old.unwrap_or_else(|| panic!("{id} is kept out, and was not changed last"))];
            let has_failed = matches!(command.result, Some(WorkResult::Failed(_)));
            let was_seen_down = was_seen_down_alone(world, told, id, command.began.1);
            assert!(has_failed || have_brakes_objected || was_seen_down, "{id} is kept out on no evidence");
        }
    }

    pub fn check_drains_left(&self, world: &World, standing: &Standing) {
        for (id, machine) in world.machines.iter().filter(|(_, each)| each.state < State::ShuttingDown) {
            let is_drained = machine.tags.get(DRAIN_KEY).is_some_and(|tag| {
                tag.contains(&format!(" by {}", self.mark)) && super::tags::end_of_drain(tag) > Some(world.now())
            });
            assert!(
                !is_drained || standing.drains.contains_key(id),
                "the roll leaves {id} drained, and does not say so"
            );
        }
    }

    fn check_ready(
        &self,
        oracle: &mut Oracle,
        world: &World,
        told: &Told,
        id: &InstanceId,
        now: &InstanceId,
        is_first: bool,
    ) {
        // A group that it had by a label, or by the group's selector, is not its own to keep.
        let list = history(world, id).filter_map(|each| each.tags.get("targetsync:groups"));
        let is_by_a_label = list.into_iter().any(|list| list.contains('@'));
        let had = |group: Option<&GroupId>| {
            !is_by_a_label && group.is_some_and(|group| self.commands[id].groups.contains(group))
        };
        oracle.check_answer_by_group(world, told, |group| Word::Back { had_the_group: had(group), is_first }, now);
    }
}

/// Each state that the machine has been in.
fn history<'w>(world: &'w World, id: &InstanceId) -> impl Iterator<Item = &'w Machine> + use<'w> {
    world.past[id].iter().filter_map(|(_, machine)| machine.as_ref()).chain([&world.machines[id]])
}

fn has_long_been_so(world: &World, id: &InstanceId) -> bool {
    world.past[id].last().is_some_and(|(until, _)| until.elapsed() > STALEST + LONGEST_LOOK)
}

/// AWS has reclaimed it, or it has ended with a drain tag.
fn was_excused_for_good(world: &World, id: &InstanceId) -> bool {
    let is_ending = |each: &Machine| {
        each.state >= State::ShuttingDown || each.lifecycle.is_some_and(|state| state.starts_with("Terminating"))
    };
    history(world, id).any(|each| each.warned || (is_ending(each) && each.tags.contains_key(DRAIN_KEY)))
}

/// Whether a read has shown it unhealthy beside a healthy target, or one has shown it stopped and another a healthy target.
fn was_seen_down_alone(world: &World, told: &Told, id: &InstanceId, since: SystemTime) -> bool {
    let is_its = |listed: &Registration| {
        let host = listed.target.endpoint.host.to_string();
        host == id.to_string() || world.machines[id].addresses.iter().any(|address| address.to_string() == host)
    };
    let was_stopped = told.facts_since(since).any(|fact| {
        matches!(fact, Fact::Record(each, Some(record)) if each == id && matches!(record.state, State::Stopping | State::Stopped))
    });
    told.facts_since(since).any(|fact| {
        let Fact::Targets(_, targets) = fact else { return false };
        let is_down = was_stopped || targets.iter().any(|each| is_its(each) && each.health == Health::Unhealthy);
        is_down && targets.iter().any(|each| !is_its(each) && each.health == Health::Healthy)
    })
}

/// Whether the mark came back so soon after its loss that a read from before the loss can have led to that.
fn is_renewed_by_chance(world: &World, id: &InstanceId, mark: &str) -> bool {
    let lag = world.weather.staleness + world.weather.drain_tag_lag + Duration::from_secs(15);
    let lacks_it = |machine: &Option<Machine>| {
        machine.as_ref().is_some_and(|each| each.tags.get("targetsync:drain").is_none_or(|tag| !tag.contains(mark)))
    };
    world.past[id].windows(2).rfind(|pair| lacks_it(&pair[1].1)).is_some_and(|pair| pair[1].0 <= pair[0].0 + lag)
}

/// Those that ask for the group by their own tags, but for a warm pool.
fn members(view: &View) -> BTreeSet<InstanceId> {
    let asking = view.instances().filter(|each| each.names_group() && each.machine.lifecycle != Some("Warmed:Running"));
    asking
        .filter(|each| each.machine.request.is_none() || each.machine.tags.contains_key("targetsync:groups"))
        .map(|each| each.id.clone())
        .collect()
}
