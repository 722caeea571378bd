//! The step of a story in which someone rolls a change through some instances.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::{join, join_all};
use targetsync_core::model::{CHANGE_KEY, DRAIN_KEY, DrainNote, Family, GROUPS_KEY, InstanceId, Kind, State, Tags};
use targetsync_core::roll::{Batches, Event, Halt, Job, News, Roll, RollOptions, Source, ToRoll, WorkResult};
use targetsync_engine::gate::{Worker, roll};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::Sim;
use super::oracle::{BrakeRecord, Oracle, RollRecord, STALEST, Told, could_be_patched};
use super::story::Story;
use super::world::{DRAIN_TIME, World};

/// For the tests that take their instances in the order given.
pub fn batches_of(fleet: &[InstanceId], sizes: &str) -> Batches {
    Batches::new(fleet.iter().map(|id| ToRoll::new(id, None, &[])).collect(), sizes.parse().unwrap(), true)
}

/// Terraform's state: the instances that have the change, and what has replaced each that it was first given.
#[derive(Default)]
struct Applied {
    changed: BTreeSet<InstanceId>,
    replaced: BTreeMap<InstanceId, InstanceId>,
}

struct Workers<'a> {
    story: &'a Story,
    sim: &'a Sim,
    source: Source,
    applied: &'a RefCell<Applied>,
    /// The groups tag of the members.
    list: Option<String>,
    record: RefCell<RollRecord>,
    brakes: RefCell<BrakeRecord>,
    /// What each instance is back as, and those whose batches have passed.
    back_as: RefCell<BTreeMap<InstanceId, InstanceId>>,
    passed: RefCell<BTreeSet<InstanceId>>,
}

impl Workers<'_> {
    fn judge<T>(&self, what: &str, check: impl FnOnce(&mut RollRecord, &mut Oracle, &World, &Told) -> T) -> T {
        self.story.world.borrow().say(format_args!("the {} says: {what}", self.record.borrow().mark));
        let told = self.sim.function.cloud.told.borrow();
        self.story.consult(|oracle, world| check(&mut self.record.borrow_mut(), oracle, world, &told))
    }

    /// A plan takes a while, and now and then fails.
    async fn prepare(&self, batch: &[InstanceId]) -> Result<BTreeMap<InstanceId, InstanceId>, String> {
        if self.source != Source::Plan {
            return Ok(BTreeMap::new());
        }
        sleep(self.story.up_to(30)).await;
        let applied = self.applied.borrow();
        let now = |id: &InstanceId| (id.clone(), applied.replaced.get(id).unwrap_or(id).clone());
        let changed = BTreeMap::from_iter(batch.iter().map(now).filter(|(_, now)| applied.changed.contains(now)));
        self.sim.function.cloud.told.borrow_mut().calls_for(&Vec::from_iter(changed.values().cloned()));
        self.judge("some have the change", |record, oracle, _, _| record.have_the_change(oracle, &changed));
        if self.story.chance(0.03) { Err("simulated".into()) } else { Ok(changed) }
    }

    async fn work(&self, batch: &[InstanceId]) -> Event {
        self.brakes.borrow().goes_on(&self.story.world.borrow());
        self.judge(&format!("{batch:?} are drained"), |record, oracle, world, told| {
            record.commands_begin(oracle, world, told, batch)
        });
        let results = join_all(batch.iter().map(|id| self.work_on(id))).await;
        self.record.borrow_mut().step_ends(&self.story.world.borrow());
        let replaced = &self.applied.borrow().replaced;
        let named = batch.iter().filter_map(|id| Some((id.clone(), replaced.get(id)?.clone())));
        Event::Worked(results, named.filter(|_| self.source == Source::Plan).collect())
    }

    async fn work_on(&self, id: &InstanceId) -> WorkResult {
        let (story, mut changed) = (self.story, id.clone());
        self.sim.function.cloud.told.borrow_mut().forget_tags_of(id);
        let machine = story.world.borrow().machines[id].clone();
        let can_be_ended = machine.state == State::Running && !machine.warned && machine.lifecycle.is_none();
        let kinds = [("patch", 9), ("replace", 6), ("end", 1), ("lose the tag", 1), ("register", 1), ("fail", 1)];
        match story.pick(&Vec::from_iter(kinds.iter().flat_map(|(kind, weight)| vec![*kind; *weight]))) {
            "fail" => return self.record.borrow_mut().command_ends(id, WorkResult::Failed("simulated".into())),
            "lose the tag" => story.emit(story.change(|world| world.retag(id, DRAIN_KEY, None))),
            "register" => self.record.borrow().groups_of(id).first().into_iter().for_each(|group| {
                story.change(|world| world.register_by_hand(group, id));
            }),
            kind @ ("replace" | "end") if can_be_ended => {
                story.pass(id.clone(), State::ShuttingDown, State::Terminated);
                if kind == "replace" || self.source == Source::Plan {
                    changed = story.launch_like(id);
                    self.applied.borrow_mut().replaced.insert(id.clone(), changed.clone());
                    self.record.borrow_mut().is_replaced(id, &changed);
                }
                // A scale-out at the same time.
                story.chance(0.15).then(|| story.launch_like(id));
            }
            _ => {}
        }
        self.applied.borrow_mut().changed.insert(changed.clone());
        // Now and then it outlasts the first drain.
        sleep(story.up_to(if story.chance(0.02) { 2400 } else { 40 })).await;
        if story.chance(0.15) {
            story.spawn(story.clone().break_later(changed));
        }
        self.record.borrow_mut().command_ends(id, WorkResult::Succeeded)
    }

    async fn check(&self) -> Result<(), String> {
        let (began, passes) = (Instant::now(), self.story.chance(0.85));
        sleep(self.story.up_to(20)).await;
        self.brakes.borrow_mut().check_has_run(began, passes);
        self.record.borrow_mut().step_ends(&self.story.world.borrow());
        if passes { Ok(()) } else { Err("simulated".into()) }
    }

    fn new_members(&self, known: &BTreeSet<InstanceId>) -> Vec<ToRoll> {
        let mut members =
            self.story.all(|each| each.state == State::Running && each.tags.get(GROUPS_KEY) == self.list.as_ref());
        members.retain(|id| !known.contains(id));
        self.story.consult(|oracle, _| members.iter().for_each(|_| oracle.tally.count("rolled: one that joined")));
        members.iter().map(|id| ToRoll::new(id, None, &[])).collect()
    }
}

impl Worker for Workers<'_> {
    async fn run(&self, job: Job) -> Event {
        match job {
            Job::Prepare(batch) => Event::Prepared(self.prepare(&batch).await),
            Job::Work(batch) => self.work(&batch).await,
            Job::Check(_) => Event::Checked(self.check().await),
            Job::ListNewMembers(known) => Event::Listed(Ok(self.new_members(&known))),
        }
    }

    fn hear(&self, news: News) {
        match news {
            News::Batch { ids, .. } => {
                self.sim.function.cloud.told.borrow_mut().calls_for(&ids);
                self.judge("a batch begins", |record, _, world, _| record.batch_begins(world, &ids));
            }
            News::Worked(id) => self.judge(&format!("{id} stayed out"), |record, oracle, world, told| {
                record.check_worked(oracle, world, told, &id)
            }),
            News::Back { id, now, stays_out } => {
                self.back_as.borrow_mut().insert(id.clone(), now.clone());
                let must_bake = self.judge(&format!("{id} is back as {now}"), |record, oracle, world, told| {
                    record.check_back(oracle, world, told, [&id, &now], stays_out);
                    record.must_bake(world, told, &id)
                });
                self.brakes.borrow_mut().is_back(now, must_bake);
            }
            News::Done(ids) => {
                self.passed.borrow_mut().extend(ids.iter().map(|id| self.back_as.borrow()[id].clone()));
                self.judge("the batch is done", |record, oracle, world, told| {
                    self.brakes.borrow_mut().has_passed(world, |id| record.has_had_traffic(world, told, id));
                    oracle.tally.count("brakes: a batch passed");
                    record.check_the_watch(oracle, world, told);
                });
            }
            News::Warning(what) => {
                let kind = if what.contains("is put back") { "roll: a batch was put back" } else { "roll: a warning" };
                self.judge(&what, |_, oracle, _, _| oracle.tally.count(kind));
            }
            News::Waiting(what) => self.judge(&what, |_, _, _, _| ()),
            News::Baking(_) => {}
        }
    }
}

impl Story {
    /// Some rolls overlap, and some that do not get through are run again.
    pub fn roll(&self) -> Option<()> {
        let (mut fleet, begins_after) =
            if self.chance(0.5) { (self.sound_fleet(), STALEST) } else { (self.any_fleet(), Duration::ZERO) };
        fleet.first()?;
        for _ in 0..self.pick(&[1, 1, 1, 2]) {
            self.change(|world| world.random.shuffle(&mut fleet));
            let (story, fleet) = (self.clone(), Vec::from_iter(fleet.iter().take(3).cloned()));
            let members = if begins_after.is_zero() { Source::Names } else { Source::Members };
            let source = self.pick(&[Source::Names, members, Source::Plan]);
            self.spawn(async move {
                let applied = RefCell::default();
                sleep(begins_after).await;
                if !story.roll_once(&fleet, source, &applied).await
                    && story.chance(if source == Source::Plan { 0.7 } else { 0.3 })
                {
                    sleep(story.up_to(story.pick(&[10, 3000]))).await;
                    story.roll_once(&fleet, source, &applied).await;
                }
            });
        }
        Some(())
    }

    /// Mostly instances that the gate can let through.
    fn any_fleet(&self) -> Vec<InstanceId> {
        let (is_any_allowed, mut fleet) = (self.chance(0.2), self.running());
        fleet.retain(|id| is_any_allowed || could_be_patched(&self.world.borrow(), id));
        fleet
    }

    /// A story's own fleet is seldom sound enough for a roll to get far. This one starts so, and meets the same steps.
    fn sound_fleet(&self) -> Vec<InstanceId> {
        let (kind, size) = (self.pick(&[Kind::Instance(Family::V4), Kind::Ip(Family::V4)]), self.pick(&[2, 3]));
        let delay = DRAIN_TIME / self.pick(&[30, 30, 4]);
        self.change(|world| {
            let name = format!("sound{}", world.pools.len());
            let group = world.group_of(kind, &name, "exclusive");
            world.pool(&group).delay = delay;
            world.serving(&group, size, name.as_str())
        })
    }

    /// A bad change shows only after a while: the host fails its checks, or Auto Scaling ends it.
    async fn break_later(self, id: InstanceId) {
        sleep(self.up_to(120)).await;
        let machine = self.world.borrow().machines[&id].clone();
        if self.chance(0.3) && machine.state == State::Running && !machine.warned {
            self.pass(id, State::ShuttingDown, State::Terminated);
        } else {
            self.change(|world| world.edit(&id).sick = true);
        }
    }

    /// Half of the rolls have none. An alarm may ring from the start, later, or never.
    fn any_brakes(&self, alarm: &str) -> BrakeRecord {
        if self.chance(0.5) {
            return BrakeRecord::new(Duration::ZERO, None, false);
        }
        let rings_after =
            self.pick(&[None, None, None, Some(Duration::ZERO), Some(self.up_to(200)), Some(self.up_to(600))]);
        self.change(|world| world.alarms.insert(alarm.into(), rings_after.map(|delay| Instant::now() + delay)));
        let bake = Duration::from_secs(self.pick(&[0, 30, 90]));
        BrakeRecord::new(bake, self.chance(0.7).then(|| alarm.into()), self.chance(0.4))
    }

    /// Some are interrupted, and some killed. Tells whether it has succeeded.
    async fn roll_once(&self, fleet: &[InstanceId], source: Source, applied: &RefCell<Applied>) -> bool {
        let (stop_after, sizes) = (self.up_to(self.pick(&[2, 2, 20, 200, 600])), self.pick(&["1", "1", "2", "1,2"]));
        let ending = self.pick(&["whole", "whole", "whole", "whole", "interrupted", "killed"]);
        let (sim, interrupt) = (self.environment(), watch::Sender::new(false));
        sim.function.cloud.told.replace(Told::for_a_roll(self.world.borrow().now()));
        let mark = DrainNote::of_roll(self.change(|world| world.random.u32(..)));
        let brakes = self.any_brakes(mark.who());
        let options = RollOptions {
            timeout: Duration::from_secs(self.pick(&[15, 100, 100, 400])),
            allows_other_groups: self.chance(0.5),
            bake: Some(brakes.bake),
            alarms: brakes.alarm.iter().cloned().collect(),
            has_checks: brakes.has_checks,
            source,
            change: self.chance(0.4).then(|| mark.who().into()),
            mark,
        };
        let (record, list) =
            (RollRecord::new(&options).into(), self.world.borrow().machines[&fleet[0]].tags.get(GROUPS_KEY).cloned());
        let (back_as, passed) = Default::default();
        let workers =
            Workers { story: self, sim: &sim, source, applied, list, record, brakes: brakes.into(), back_as, passed };
        let mut state = Roll::new(batches_of(fleet, sizes), &options);
        let interrupts = async {
            sleep(stop_after).await;
            interrupt.send_replace(ending == "interrupted");
        };
        let life = if ending == "killed" { stop_after } else { Duration::from_secs(24 * 3600) };
        let run = async {
            let was_killed = timeout(life, roll(&sim.function, &mut state, &options, &workers, interrupt.subscribe()))
                .await
                .is_err();
            let standing = state.standing();
            assert!(!was_killed || ending == "killed", "the roll never ended");
            let (halt, brakes) = (standing.halt.as_ref().map(Halt::to_string), workers.brakes.borrow());
            workers.judge(&format!("it ends: {halt:?} {:?}", standing.outcomes), |record, oracle, world, told| {
                record.check_blame(oracle, world, told, brakes.has_objected(world));
                record.check_drains_left(world, &standing);
                let has_its_name =
                    |tags: &Tags| options.change.is_some() && tags.get(CHANGE_KEY) == options.change.as_ref();
                for (id, _) in world.machines.iter().filter(|(_, each)| has_its_name(&each.tags)) {
                    assert!(
                        workers.passed.borrow().contains(id),
                        "{id} has the change's name, and its batch has not passed"
                    );
                    oracle.tally.count("rolled: a name was written");
                }
                if let Some(Halt::Brake(_)) = standing.halt {
                    oracle.tally.count("brakes: a roll stopped");
                }
                if !was_killed && halt.is_none() {
                    brakes.goes_on(world);
                    record.check_success(oracle, world, told, &standing);
                }
                let end = if was_killed { "killed" } else { halt.as_ref().map_or("whole", |_| "stopped") };
                oracle.tally.count(format_args!("roll: {end}, of {source:?}"));
                standing.outcomes.values().for_each(|outcome| oracle.tally.count(format_args!("rolled: {outcome}")));
                end == "whole"
            })
        };
        join(run, interrupts).await.0
    }

    /// As a person does who has looked into each failure.
    pub fn clear_failed_marks(&self) {
        for id in self.all(|each| each.tags.get(DRAIN_KEY).is_some_and(|tag| tag.contains(": failed"))) {
            self.change(|world| world.retag(&id, DRAIN_KEY, None));
        }
    }
}
