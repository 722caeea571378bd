//! Turns a seed into minutes of steps, and delivers their events as the queues would. A story can have:
//!
//! - Instances: launches, stops, restarts, terminations, single and mass reclaims, reused and moved addresses, twins in
//!   other VPCs, and targets that ELB refuses.
//! - People: tag edits, lists in other tools' forms, typos, misspelt keys, new and replaced groups, and changes by hand.
//! - Auto Scaling: launch hooks, scale-ins that the hook holds, refreshes, Standby, warm pools and an attached group.
//! - Gates: `ready`, `undrain`, and timed, lasting, forced and last drains in parallel, for one instance or several.
//!   Some are whole Terraform replacements, some meet another manager's target, and some are killed part-way.
//! - Rolls: patches and replacements in batches, by names, by group and by a plan, while members join. Work fails,
//!   outlasts its drain, loses its tag, is registered by hand, launches no successor, or leaves a host that falls over
//!   later. Rolls overlap, are interrupted or killed, and are run again. Alarms ring, and checks fail.
//! - Two zones, zonal shifts, groups with no cross-zone balancing, and scheduled events that end or are cancelled.
//! - Groups' rules: selectors, admission, manual rejoining, ignored ranges, zones' floors and the meaning of ready.
//! - Lenders: groups lent, taken back and lent to another, sessions that end, and a lender that refuses, fails or hangs.
//! - Events that are lost, repeated and late, and runs that are killed part-way.
//! - Stale reads and failing calls, as [`crate::weather::Weather`] lists them.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, LocalSet, spawn_local};
use tokio::time::{Instant, sleep, timeout};

use super::accounts::{LENDER, lender_of};
use super::oracle::Oracle;
use super::weather::Weather;
use super::world::{DRAIN_TIME, WARM_UP, World};
use super::{Client, Sim};
use targetsync_core::model::{Family, Kind, LABELS_KEY, State, ZONE_FLOOR_KEY};
use targetsync_engine::reconcile::{Report, Trigger};

const STEPS: usize = 30;
const RUNS_AT_ONCE: usize = 4;
/// After this many deliveries, a message goes to the dead-letter queue.
const DELIVERIES: u8 = 5;

#[derive(Clone)]
pub struct Story {
    pub world: Rc<RefCell<World>>,
    oracle: Rc<RefCell<Oracle>>,
    /// No event is lost, no sweep runs, and nothing changes that raises no event.
    pub events_alone: bool,
    /// Whether the stack reads EC2's scheduled events.
    pub has_maintenance: bool,
    pub has_lender: bool,
    due: Rc<RefCell<Vec<(Trigger, u8)>>>,
    idle: Rc<RefCell<Vec<Sim>>>,
    slots: Rc<Semaphore>,
    tasks: Rc<RefCell<Vec<JoinHandle<()>>>>,
}

impl Story {
    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.tasks.borrow_mut().push(spawn_local(task));
    }

    /// Delivers events meanwhile. Waits for every task, and passes on the oracle's panics, which tokio would swallow.
    pub async fn play(&self, scene: impl Future<Output = ()>) {
        let next = || self.tasks.borrow_mut().pop();
        let whole = async {
            spawn_local(self.clone().deliver_raised());
            scene.await;
            while let Some(task) = next() {
                task.await.unwrap();
            }
        };
        LocalSet::new().run_until(whole).await;
    }

    /// A warm one, if one is idle.
    pub fn environment(&self) -> Sim {
        self.idle.borrow_mut().pop().unwrap_or_else(|| self.cold_environment())
    }

    pub fn cold_environment(&self) -> Sim {
        let sim = Sim::with_client(Client::new(self.world.clone(), Some(self.oracle.clone())), self.world.clone());
        let sim = if self.has_lender { sim.borrowing(&[LENDER]) } else { sim };
        if self.has_maintenance { sim.with_maintenance() } else { sim }
    }

    pub fn consult<T>(&self, ask: impl FnOnce(&mut Oracle, &World) -> T) -> T {
        ask(&mut self.oracle.borrow_mut(), &self.world.borrow())
    }

    pub fn chance(&self, share: f64) -> bool {
        self.world.borrow_mut().chance(share)
    }

    pub fn pick<T: Clone>(&self, items: &[T]) -> T {
        items[self.world.borrow_mut().random.usize(..items.len())].clone()
    }

    /// Each item is kept with this chance.
    pub fn some_of<T>(&self, mut items: Vec<T>, share: f64) -> Vec<T> {
        items.retain(|_| self.chance(share));
        items
    }

    pub fn up_to(&self, seconds: u64) -> Duration {
        Duration::from_millis(self.world.borrow_mut().random.u64(1..seconds * 1000))
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        change(&mut self.world.borrow_mut())
    }

    /// Events get lost, repeated and late, and so reordered.
    pub fn emit(&self, trigger: Trigger) {
        self.world.borrow().say(format_args!("{trigger:?}"));
        for _ in 0..self.pick(&[0, 1, 1, 1, 1, 1, 2]).max(self.events_alone.into()) {
            let delay = self.up_to(self.pick(&[1, 1, 1, 1, 10, 60, 400]));
            self.spawn(self.clone().deliver(trigger.clone(), delay, 1));
        }
    }

    /// A gate's write of a tag raises an event, as a person's does.
    async fn deliver_raised(self) {
        let on_raise = self.world.borrow().on_raise.clone();
        loop {
            on_raise.notified().await;
            self.change(|world| std::mem::take(&mut world.raised)).into_iter().for_each(|event| self.emit(event));
        }
    }

    async fn deliver(self, trigger: Trigger, delay: Duration, delivery: u8) {
        sleep(delay).await;
        self.due.borrow_mut().push((trigger, delivery));
        let _slot = self.slots.acquire().await;
        let (triggers, deliveries): (Vec<Trigger>, Vec<u8>) = self.due.take().into_iter().unzip();
        if triggers.is_empty() {
            return;
        }
        self.world.borrow().say(format_args!("a run begins: {triggers:?}"));
        let sim = self.environment();
        let life = if self.chance(0.08) { self.up_to(1) } else { Duration::from_secs(60) };
        let report = timeout(life, sim.run(&triggers)).await;
        if let Ok(whole @ Report { problems, failures, .. }) = &report {
            self.consult(|oracle, _| oracle.note_passing_holds(whole));
            self.world.borrow().say(format_args!("a run ends: {problems:?} {failures:?}"));
            self.idle.borrow_mut().insert(0, sim);
        }
        for (trigger, delivery) in triggers.into_iter().zip(deliveries) {
            let goes_back =
                trigger != Trigger::Sync && report.as_ref().map_or(true, |report| report.should_repeat(&trigger));
            if goes_back && (delivery < DELIVERIES || self.events_alone) {
                self.spawn(Box::pin(self.clone().deliver(trigger, Duration::from_secs(60), delivery + 1)));
            }
        }
    }

    async fn begin(&self) {
        for (kind, name, modes) in [
            (Kind::Instance(Family::V4), "web", &["exclusive", "shared"][..]),
            (Kind::Instance(Family::V4), "api", &["exclusive", "shared", "shared", ""]),
            (Kind::Ip(Family::V4), "addr", &["exclusive"]),
            (Kind::Classic, "site", &["exclusive", "shared"]),
        ] {
            let (mode, label) = (self.pick(modes), self.pick(&["edge", "", ""]));
            // A short drain ends while the story still edits tags.
            let delay = self.pick(&[DRAIN_TIME, DRAIN_TIME, DRAIN_TIME / 10, DRAIN_TIME / 100]);
            let (zone_floor, is_cross_zone) = (self.chance(0.25), self.chance(0.7));
            self.change(|world| {
                let id = world.group_of(kind, name, mode);
                zone_floor.then(|| world.tag_group(&id, ZONE_FLOOR_KEY, "1"));
                world.pool(&id).is_cross_zone = is_cross_zone;
                world.tag_group(&id, LABELS_KEY, label);
                world.pool(&id).delay = delay;
            });
        }
        for name in ["lent", "hub"].into_iter().filter(|_| self.has_lender) {
            let (label, delay) = (self.pick(&["edge", ""]), self.pick(&[DRAIN_TIME, DRAIN_TIME / 10]));
            self.change(|world| {
                let id = world.lent_group(LENDER, name);
                world.tag_group(&id, LABELS_KEY, label);
                world.pool(&id).delay = delay;
            });
        }
        let attached = self.chance(0.3).then(|| self.any_group()).filter(|id| lender_of(id).is_none());
        self.change(|world| world.attached = attached);
        (0..self.pick(&[3, 6, 9])).for_each(|_| _ = self.add_instance(State::Running));
        sleep(Duration::from_secs(1)).await;
        self.cold_environment().sweep().await;
        sleep(2 * WARM_UP).await;
        self.world.borrow_mut().weather = self.any_weather();
    }

    fn any_weather(&self) -> Weather {
        let seconds = |choices: &[u64]| Duration::from_secs(self.pick(choices));
        let weather = Weather {
            slowness: Duration::from_millis(self.pick(&[50, 500, 3000])),
            fault_rate: self.pick(&[0.0, 0.05, 0.25]),
            elb_lag: seconds(&[0, 8]),
            iam_lag: seconds(&[0, 4]),
            ragged_pages: self.chance(0.3),
            repeats_tokens: self.pick(&[0.0, 0.0, 0.05]),
            ..Weather::default()
        };
        // A read that misleads an event's run leaves nothing to try again, so then only a sweep can converge.
        if self.events_alone {
            return weather;
        }
        let (drops_tags, hides_requests) = (self.pick(&[0.0, 0.0, 0.3]), self.pick(&[0.0, 0.0, 0.3]));
        Weather {
            staleness: seconds(&[0, 0, 0, 3, 30]),
            drain_tag_lag: seconds(&[0, 1, 5]),
            target_lag: seconds(&[0, 0, 0, 2, 10]),
            health_checks_take: seconds(&[0, 10, 60]),
            drops_tags,
            hides_requests,
            ..weather
        }
    }
}

/// Returns once every event has been handled and the weather has cleared.
pub async fn tell(seed: u64, narrate: bool) -> Story {
    let mut world = World::new(seed);
    let events_alone = world.chance(0.25);
    let has_maintenance = !events_alone && world.chance(0.4);
    // A lender's tag events do not reach us, so only sweeps can follow it.
    let has_lender = !events_alone && world.chance(0.4);
    world.narrate = narrate;
    let story = Story {
        events_alone,
        has_maintenance,
        has_lender,
        world: Rc::new(RefCell::new(world)),
        oracle: Rc::new(RefCell::new(Oracle::new(events_alone))),
        due: Rc::default(),
        idle: Rc::default(),
        slots: Rc::new(Semaphore::new(RUNS_AT_ONCE)),
        tasks: Rc::default(),
    };
    let steps = async {
        story.begin().await;
        let mut last_sweep = Instant::now();
        for _ in 0..STEPS {
            story.step();
            sleep(story.up_to(story.pick(&[1, 5, 30]))).await;
            if last_sweep.elapsed().as_secs() >= 60 && !story.events_alone {
                last_sweep = Instant::now();
                story.emit(Trigger::Sync);
            }
        }
    };
    story.play(steps).await;
    story.world.borrow_mut().weather = Weather::default();
    story
}
