//! The step of a story in which someone rolls a change through some instances.

use std::cell::RefCell;
use std::time::Duration;

use futures_util::future::{join, join_all};
use targetsync_core::model::{DRAIN_KEY, DrainNote, Family, InstanceId, Kind, State};
use targetsync_core::roll::Outcome;
use targetsync_engine::gate::{Brakes, Halt, News, Roll, RollOptions, WorkError, Worker};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::Sim;
use super::oracle::{BrakeRecord, Oracle, RollRecord, STALEST, Told, could_be_patched};
use super::story::Story;
use super::world::{DRAIN_TIME, World};

struct Workers<'a> {
    story: &'a Story,
    sim: &'a Sim,
    record: RefCell<RollRecord>,
    brakes: RefCell<BrakeRecord>,
}

impl Workers<'_> {
    fn judge(&self, what: &str, check: impl FnOnce(&mut RollRecord, &mut Oracle, &World, &Told)) {
        self.story.world.borrow().say(format_args!("the roll{} says: {what}", self.record.borrow().mark));
        let told = self.sim.function.cloud.told.borrow();
        self.story.consult(|oracle, world| check(&mut self.record.borrow_mut(), oracle, world, &told));
    }

    async fn work_on(&self, id: &InstanceId) -> Result<(), WorkError> {
        let (story, mut changed) = (self.story, id.clone());
        self.sim.function.cloud.told.borrow_mut().forget_tags_of(id);
        let machine = story.world.borrow().machines[id].clone();
        let can_be_ended = machine.state == State::Running && !machine.warned && machine.lifecycle.is_none();
        match story.pick(&[
            "patch",
            "patch",
            "patch",
            "patch",
            "replace",
            "replace",
            "replace",
            "end",
            "lose the tag",
            "fail",
        ]) {
            "fail" => return Err(WorkError::Failed("simulated".into())),
            "lose the tag" => story.emit(story.change(|world| world.retag(id, DRAIN_KEY, None))),
            kind @ ("replace" | "end") if can_be_ended => {
                story.pass(id.clone(), State::ShuttingDown, State::Terminated);
                if kind == "replace" {
                    changed = story.launch_like(id);
                }
            }
            _ => {}
        }
        // Now and then it outlasts the first drain.
        sleep(story.up_to(if story.chance(0.03) { 2400 } else { 40 })).await;
        if story.chance(0.15) {
            let (later, story) = (story.up_to(120), story.clone());
            self.story.spawn(async move {
                sleep(later).await;
                story.change(|world| world.edit(&changed).sick = true);
            });
        }
        self.record.borrow_mut().command_succeeds(id);
        Ok(())
    }
}

impl Worker for Workers<'_> {
    async fn work(&self, batch: &[InstanceId]) -> Vec<Result<(), WorkError>> {
        self.brakes.borrow().goes_on(&self.story.world.borrow());
        for id in batch {
            self.judge(&format!("{id} is drained"), |record, oracle, world, told| {
                record.command_begins(oracle, world, told, id)
            });
        }
        join_all(batch.iter().map(|id| self.work_on(id))).await
    }

    async fn check(&self) -> Result<(), String> {
        let (began, passes) = (Instant::now(), self.story.chance(0.85));
        sleep(self.story.up_to(20)).await;
        self.brakes.borrow_mut().check_has_run(began, passes);
        if passes { Ok(()) } else { Err("simulated".into()) }
    }

    fn hear(&self, news: News) {
        match news {
            News::Batch { .. } => self.record.borrow_mut().batch_begins(&self.story.world.borrow()),
            News::Worked(id) => self.judge(&format!("{id} stayed out"), |record, oracle, world, told| {
                record.check_worked(oracle, world, told, id)
            }),
            News::Passed(_) => {
                self.brakes.borrow_mut().has_passed(&self.story.world.borrow());
                self.story.consult(|oracle, _| oracle.tally.count("brakes: a batch passed"));
            }
            News::Back { id, now, stays_out } => {
                self.brakes.borrow_mut().is_back();
                self.judge(&format!("{id} is back as {now}"), |record, oracle, world, told| {
                    record.check_back(oracle, world, told, [id, now], stays_out);
                })
            }
            News::Warning(_) => self.story.consult(|oracle, _| oracle.tally.count("roll: a warning")),
            News::Waiting(_) | News::Baking(_) => {}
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
            self.spawn(async move {
                sleep(begins_after).await;
                if !story.roll_once(&fleet).await && story.chance(0.3) {
                    sleep(story.up_to(story.pick(&[10, 3000]))).await;
                    story.roll_once(&fleet).await;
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
        self.change(|world| {
            let name = format!("sound{}", world.pools.len());
            let group = world.group_of(kind, &name, "exclusive");
            world.pool(&group).delay = DRAIN_TIME / 30;
            world.serving(&group, size, name.as_str())
        })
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
    async fn roll_once(&self, fleet: &[InstanceId]) -> bool {
        let (stop_after, size) = (self.up_to(self.pick(&[2, 2, 20, 200, 600])), self.pick(&[1, 1, 2]));
        let ending = self.pick(&["whole", "whole", "whole", "whole", "interrupted", "killed"]);
        let (sim, interrupt) = (self.environment(), watch::Sender::new(false));
        sim.function.cloud.told.replace(Told::for_a_gate(fleet, self.world.borrow().now()));
        sim.function.cloud.told.borrow_mut().is_a_roll = true;
        let mark = DrainNote::of_roll(self.change(|world| world.random.u32(..)));
        let brakes = self.any_brakes(mark.who());
        let options = RollOptions {
            timeout: Duration::from_secs(self.pick(&[15, 100, 100, 400])),
            allows_other_groups: self.chance(0.5),
            brakes: Brakes {
                bake: brakes.bake,
                alarms: brakes.alarm.iter().cloned().collect(),
                has_checks: brakes.has_checks,
            },
            mark,
        };
        let record = RollRecord::new(options.mark.who(), options.allows_other_groups).into();
        let (workers, batches) = (
            Workers { story: self, sim: &sim, record, brakes: brakes.into() },
            Vec::from_iter(fleet.chunks(size).map(Vec::from)),
        );
        let mut roll = Roll::new(&sim.function, &workers, &options, &batches, interrupt.subscribe());
        let interrupts = async {
            sleep(stop_after).await;
            interrupt.send_replace(ending == "interrupted");
        };
        let life = if ending == "killed" { stop_after } else { Duration::from_secs(24 * 3600) };
        let run = async {
            let end = timeout(life, roll.run()).await;
            if let Ok(Err(Halt::Brake(_))) = end {
                self.consult(|oracle, _| oracle.tally.count("brakes: a roll stopped"));
            }
            let end = end.map(|end| end.map_err(|halt| halt.to_string()));
            self.world.borrow().say(format_args!("the roll of {fleet:?} ends: {end:?}"));
            let end = end.map_or("killed", |end| end.map_or("stopped", |()| "whole"));
            if end == "whole" {
                workers.brakes.borrow().goes_on(&self.world.borrow());
                let rolled = Vec::from_iter(fleet.iter().filter(|id| roll.state.outcome(id) != Outcome::Gone).cloned());
                workers
                    .judge("success", |record, oracle, world, told| record.check_success(oracle, world, told, &rolled));
            }
            end
        };
        let end = join(run, interrupts).await.0;
        self.consult(|oracle, _| {
            oracle.tally.count(format_args!("roll: {end}"));
            roll.state.outcomes().for_each(|(_, outcome)| oracle.tally.count(format_args!("rolled: {outcome}")));
        });
        end == "whole"
    }

    /// As a person does who has looked into each failure.
    pub fn clear_failed_marks(&self) {
        for id in self.all(|each| each.tags.get(DRAIN_KEY).is_some_and(|tag| tag.ends_with(": failed"))) {
            self.change(|world| world.retag(&id, DRAIN_KEY, None));
        }
    }
}
