//! A roll's success means that no group sent traffic to an instance while its command ran, that the change was made, and
//! that each instance or its successor is ready now. This checks all three against the world.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use targetsync_core::model::{GroupId, InstanceId, State};
use tokio::time::Instant;

use super::{Oracle, Told, View, Word};
use crate::world::{Machine, World};

/// No read is further behind.
pub const STALEST: Duration = Duration::from_secs(40);

/// What has happened in one roll.
pub struct RollRecord {
    pub mark: String,
    pub allows_others: bool,
    /// For each group, those that were surely its members when the latest batch began.
    members: BTreeMap<GroupId, BTreeSet<InstanceId>>,
    commands: BTreeMap<InstanceId, Command>,
    /// Each instance that was called back, with itself or its successor.
    back: BTreeMap<InstanceId, InstanceId>,
}

struct Command {
    began: Instant,
    /// The groups that the instance had, by the truth and by the roll's reads alike.
    groups: BTreeSet<GroupId>,
    has_succeeded: bool,
}

impl RollRecord {
    pub fn new(mark: &str, allows_others: bool) -> Self {
        let (members, commands, back) = Default::default();
        Self { mark: format!(" by {mark}"), allows_others, members, commands, back }
    }

    pub fn batch_begins(&mut self, world: &World) {
        let has_long_been_so =
            |id: &InstanceId| world.past[id].last().is_some_and(|(until, _)| until.elapsed() > STALEST);
        let members =
            |group| BTreeSet::from_iter(members(&View::truth(world, group)).into_iter().filter(has_long_been_so));
        self.members = world.pools.keys().map(|group| (group.clone(), members(group))).collect();
    }

    pub fn command_begins(&mut self, oracle: &mut Oracle, world: &World, told: &Told, id: &InstanceId) {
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
        self.commands.insert(id.clone(), Command { began: Instant::now(), groups, has_succeeded: false });
    }

    pub fn command_succeeds(&mut self, id: &InstanceId) {
        self.commands.get_mut(id).unwrap().has_succeeded = true;
    }

    /// The roll says that the instance was out for the whole of its command.
    pub fn check_worked(&self, oracle: &mut Oracle, world: &World, told: &Told, id: &InstanceId) {
        let Command { began, has_succeeded, .. } = &self.commands[id];
        assert!(has_succeeded, "the roll took the failed command of {id} for a success");
        let earlier =
            world.past[id].iter().filter(|(until, _)| until > began).filter_map(|(_, machine)| machine.as_ref());
        let has_mark =
            |machine: &&Machine| machine.tags.get("targetsync:drain").is_some_and(|tag| tag.ends_with(&self.mark));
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

    pub fn check_back(
        &mut self,
        oracle: &mut Oracle,
        world: &World,
        told: &Told,
        [id, now]: [&InstanceId; 2],
        stays_out: bool,
    ) {
        let groups = &self.commands[id].groups;
        let has_ended = |view: View| view.instances().all(|each| each.id != id || each.is_ending());
        let is_seen_to_have_ended = world.pools.keys().any(|group| has_ended(told.believed(world, group)));
        if now != id {
            let was_a_member = groups.iter().any(|group| self.members[group].contains(now));
            assert!(!was_a_member && !self.back.values().any(|each| each == now), "{now} is no successor of {id}");
            oracle.tally.count("rolled: a successor");
        }
        self.back.insert(id.clone(), now.clone());
        match now == id && is_seen_to_have_ended && !stays_out {
            true => assert!(groups.is_empty(), "{id} has ended, and was called back with no successor"),
            false if stays_out => oracle.check_answer(world, told, Word::StaysOut, now),
            false => self.check_ready(oracle, world, told, id, true),
        }
    }

    /// Takes the instances that the roll does not call gone.
    pub fn check_success(&self, oracle: &mut Oracle, world: &World, told: &Told, rolled: &[InstanceId]) {
        for id in rolled {
            assert!(self.back.contains_key(id), "the roll succeeded, and {id} is not back");
            self.check_ready(oracle, world, told, id, false);
        }
    }

    fn check_ready(&self, oracle: &mut Oracle, world: &World, told: &Told, id: &InstanceId, is_first: bool) {
        let had = |group: Option<&GroupId>| group.is_some_and(|group| self.commands[id].groups.contains(group));
        oracle.check_answer_by_group(
            world,
            told,
            |group| Word::Back { had_the_group: had(group), is_first },
            &self.back[id],
        );
    }
}

/// Whether the mark came back so soon after its loss that a read from before the loss can have led to that.
fn is_renewed_by_chance(world: &World, id: &InstanceId, mark: &str) -> bool {
    let lag = world.weather.staleness + world.weather.drain_tag_lag + Duration::from_secs(15);
    let lacks_it = |machine: &Option<Machine>| {
        machine.as_ref().is_some_and(|each| each.tags.get("targetsync:drain").is_none_or(|tag| !tag.ends_with(mark)))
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
