//! Turns a seed into minutes of launches, edits, losses and faults.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, LocalSet, spawn_local};
use tokio::time::{Instant, sleep, timeout};

use super::Sim;
use super::cloud::Weather;
use super::world::{DRAIN_TIME, Request, VPC, WARM_UP, World};
use crate::model::{
    DRAIN_KEY, EventKind, FLOOR_KEY, Family, GROUPS_KEY, GroupId, Host, Instance, InstanceId, Kind, LABELS_KEY,
    MODE_KEY, State,
};
use crate::reconcile::Trigger;

const STEPS: usize = 30;
const RUNS_AT_ONCE: usize = 4;
const ENTRIES: [&str; 12] =
    ["web", "web", "web:8080", "api", "api:8443", "addr", "addr:8080", "site", "@edge", "@edge", "wbe", "api:http"];

#[derive(Clone)]
pub struct Story {
    pub world: Rc<RefCell<World>>,
    due: Rc<RefCell<Vec<(Trigger, u8)>>>,
    idle: Rc<RefCell<Vec<Sim>>>,
    slots: Rc<Semaphore>,
    tasks: Rc<RefCell<Vec<JoinHandle<()>>>>,
}

impl Story {
    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.tasks.borrow_mut().push(spawn_local(task));
    }

    /// Waits for every task, and passes on the oracle's panics, which tokio would swallow.
    async fn finish(&self) {
        let next = || self.tasks.borrow_mut().pop();
        while let Some(task) = next() {
            task.await.unwrap();
        }
    }

    /// A warm one, if one is idle.
    pub fn environment(&self) -> Sim {
        self.idle.borrow_mut().pop().unwrap_or_else(|| Sim::in_world(self.world.clone()))
    }

    pub fn chance(&self, share: f64) -> bool {
        self.world.borrow_mut().random.f64() < share
    }

    pub fn pick<T: Clone>(&self, items: &[T]) -> T {
        items[self.world.borrow_mut().random.usize(..items.len())].clone()
    }

    fn up_to(&self, seconds: u64) -> Duration {
        Duration::from_millis(self.world.borrow_mut().random.u64(1..seconds * 1000))
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        self.world.borrow_mut().change(change)
    }

    fn any_instance(&self, state: State) -> Option<InstanceId> {
        let ids: Vec<_> = self
            .world
            .borrow()
            .machines
            .iter()
            .filter(|(_, each)| each.state == state)
            .map(|(id, _)| id.clone())
            .collect();
        (!ids.is_empty()).then(|| self.pick(&ids))
    }

    pub fn any_group(&self) -> GroupId {
        let ids: Vec<GroupId> = self.world.borrow().pools.keys().cloned().collect();
        self.pick(&ids)
    }

    fn any_list(&self) -> String {
        (0..self.pick(&[0, 1, 1, 1, 2, 2, 3])).map(|_| self.pick(&ENTRIES)).collect::<Vec<_>>().join(",")
    }

    /// Events get lost, repeated and late, and so reordered.
    fn emit(&self, trigger: Trigger) {
        for _ in 0..self.pick(&[0, 1, 1, 1, 1, 1, 2]) {
            let delay = self.up_to(self.pick(&[1, 1, 1, 1, 10, 60, 400]));
            self.spawn(self.clone().deliver(trigger.clone(), delay, 1));
        }
    }

    async fn deliver(self, trigger: Trigger, delay: Duration, attempt: u8) {
        sleep(delay).await;
        self.due.borrow_mut().push((trigger, attempt));
        let _slot = self.slots.acquire().await;
        let (triggers, attempts): (Vec<Trigger>, Vec<u8>) = self.due.take().into_iter().unzip();
        if triggers.is_empty() {
            return;
        }
        self.world.borrow().say(format_args!("a run begins: {triggers:?}"));
        let sim = self.environment();
        let life = if self.chance(0.08) { self.up_to(1) } else { Duration::from_secs(60) };
        let report = timeout(life, sim.run(&triggers)).await;
        if report.is_ok() {
            self.idle.borrow_mut().insert(0, sim);
        }
        for (trigger, attempt) in triggers.into_iter().zip(attempts) {
            let failed = |cause| {
                report.as_ref().map_or(true, |report| report.failures.iter().any(|each| each.causes.contains(&cause)))
            };
            if trigger != Trigger::Sync && attempt < 5 && trigger.cause().is_some_and(failed) {
                self.spawn(Box::pin(self.clone().deliver(trigger, Duration::from_secs(60), attempt + 1)));
            }
        }
    }

    fn enter(&self, id: &InstanceId, state: State) {
        self.emit(self.change(|world| {
            let now = world.stamp();
            let machine = world.edit(id);
            machine.state = state;
            if state == State::Pending {
                (machine.launched, machine.warned) = (now, false);
                machine.request.iter_mut().for_each(|request| request.status = "fulfilled");
            }
            world.event(id, EventKind::Entered(state))
        }));
    }

    /// Goes through a passing state, such as `stopping`, to the one that follows it.
    fn pass(&self, id: InstanceId, first: State, then: State) {
        self.enter(&id, first);
        let (story, delay) = (self.clone(), Duration::from_secs(2) + self.up_to(10));
        self.spawn(async move {
            sleep(delay).await;
            story.enter(&id, then);
            if then == State::Stopped && story.chance(0.3) {
                sleep(story.up_to(3)).await;
                if story.world.borrow().machines[&id].state == State::Stopped {
                    story.pass(id, State::Pending, State::Running);
                }
            }
        });
    }

    fn add_instance(&self, state: State) -> InstanceId {
        let (list, kind, heir) =
            (self.any_list(), self.pick(&[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]), self.any_instance(State::Terminated));
        self.change(|world| {
            let id = world.instance((kind > 2).then_some(list.as_str()));
            let vpc = if kind == 7 { "vpc-peer" } else { VPC };
            let freed =
                heir.map(|old| &world.machines[&old]).filter(|old| old.vpc == vpc).map(|old| old.addresses.clone());
            let freed = freed.filter(|addresses| world.holder(&Host::Address(addresses[0].into())).is_none());
            let machine = world.machines.get_mut(&id).unwrap();
            (machine.state, machine.vpc) = (state, vpc);
            machine.addresses = freed.unwrap_or(machine.addresses.clone());
            match kind {
                2 => machine.request = Request::fulfilled(&[(GROUPS_KEY, &list)]),
                3 | 4 => machine.request = Request::fulfilled(&[]),
                5 => _ = machine.tags.insert(Instance::AUTO_SCALING_KEY.into(), "fleet".into()),
                6 => machine.sick = true,
                8 => machine.unsupported = true,
                _ => {}
            }
            id
        })
    }

    async fn reclaim(self, id: InstanceId) {
        self.emit(self.change(|world| {
            world.edit(&id).warned = true;
            world.event(&id, EventKind::SpotWarning)
        }));
        let (status, first, then) = self.pick(&[
            ("marked-for-stop", State::Stopping, State::Stopped),
            ("instance-terminated-no-capacity", State::ShuttingDown, State::Terminated),
        ]);
        sleep(self.up_to(20)).await;
        self.change(|world| world.edit(&id).request.iter_mut().for_each(|request| request.status = status));
        sleep(Duration::from_secs(100)).await;
        self.pass(id, first, then);
    }

    fn retag_group(&self, id: GroupId, key: &str, value: Option<&str>) {
        self.change(|world| match value {
            Some(value) => world.tag_group(&id, key, value),
            None => _ = world.pool(&id).tags.remove(key),
        });
        self.emit(Trigger::Group { id, has_tags: true });
    }

    fn step(&self) -> Option<()> {
        let running = self.any_instance(State::Running);
        let unwarned = running.clone().filter(|id| !self.world.borrow().machines[id].warned);
        let retag =
            |id: &InstanceId, key, value: Option<&str>| self.emit(self.change(|world| world.retag(id, key, value)));
        let (group, step) = (self.any_group(), self.world.borrow_mut().random.u8(..24));
        match step {
            0..3 => self.pass(self.add_instance(State::Pending), State::Pending, State::Running),
            3 | 4 => self.pass(unwarned?, State::Stopping, State::Stopped),
            5 => self.pass(self.any_instance(State::Stopped)?, State::Pending, State::Running),
            6 => self.pass(unwarned?, State::ShuttingDown, State::Terminated),
            7 | 8 => self
                .spawn(self.clone().reclaim(unwarned.filter(|id| self.world.borrow().machines[id].request.is_some())?)),
            9..13 => retag(&running?, GROUPS_KEY, Some(&self.any_list())),
            13 => retag(&running?, GROUPS_KEY, None),
            14 | 15 => retag(
                &running?,
                DRAIN_KEY,
                self.pick(&[Some("true"), Some("true"), Some("false"), Some("perhaps"), None]),
            ),
            16 => self.retag_group(
                group,
                MODE_KEY,
                self.pick(&[Some("shared"), Some("exclusive"), Some("exclusive"), Some("off"), None]),
            ),
            17 => self.retag_group(group, FLOOR_KEY, self.pick(&[Some("0"), Some("2"), Some("3"), Some("many"), None])),
            18 => self.retag_group(group, LABELS_KEY, self.pick(&[Some("edge"), Some("blue edge"), None])),
            19 => {
                let id = self.change(|world| {
                    let old = world.pools.remove(&group).unwrap();
                    let id = world.group_of(old.group.kind, group.name(), "");
                    world.pool(&id).tags = old.tags;
                    id
                });
                self.emit(Trigger::Group { id, has_tags: true });
            }
            20 => self.change(|world| {
                let mut random = world.random.fork();
                let seats = world.pool(&group).seats.values_mut().filter(|seat| seat.drained.is_none());
                random.choice(seats.collect::<Vec<_>>()).map(|seat| seat.drained = Some(Instant::now() + DRAIN_TIME))
            })?,
            21 => {
                let id = running?;
                self.change(|world| world.seat(&group, &id, None).checked += WARM_UP);
            }
            // One bad change to a module edits the whole fleet at once.
            22 => {
                let (value, ids) = (
                    self.pick(&[Some(""), Some("api"), None]),
                    Vec::from_iter(self.world.borrow().machines.keys().cloned()),
                );
                ids.iter().filter(|_| self.chance(0.8)).for_each(|id| retag(id, GROUPS_KEY, value));
            }
            _ => self.emit(Trigger::Sync),
        }
        Some(())
    }

    async fn begin(&self) {
        for (kind, name, modes) in [
            (Kind::Instance(Family::V4), "web", &["exclusive", "shared"][..]),
            (Kind::Instance(Family::V4), "api", &["exclusive", "shared", "shared", ""]),
            (Kind::Ip(Family::V4), "addr", &["exclusive"]),
            (Kind::Classic, "site", &["exclusive", "shared"]),
        ] {
            let (mode, label) = (self.pick(modes), self.pick(&["edge", "", ""]));
            self.change(|world| {
                let id = world.group_of(kind, name, mode);
                world.tag_group(&id, LABELS_KEY, label);
            });
        }
        (0..self.pick(&[3, 6, 9])).for_each(|_| _ = self.add_instance(State::Running));
        sleep(Duration::from_secs(1)).await;
        Sim::in_world(self.world.clone()).sweep().await;
        sleep(2 * WARM_UP).await;
        let weather = Weather {
            slowness: Duration::from_millis(self.pick(&[50, 500, 3000])),
            fault_rate: self.pick(&[0.0, 0.05, 0.25]),
            staleness: Duration::from_secs(self.pick(&[0, 0, 0, 3, 30])),
            elb_lag: Duration::from_secs(self.pick(&[0, 8])),
            ragged_pages: self.chance(0.3),
            ..Weather::default()
        };
        self.world.borrow_mut().weather = weather;
    }
}

/// Returns once every event has been handled, the weather has cleared and the drains have ended.
pub async fn tell(seed: u64, narrate: bool) -> Story {
    let world = Rc::new(RefCell::new(World::new(seed)));
    world.borrow_mut().narrate = narrate;
    let story = Story {
        world,
        due: Rc::default(),
        idle: Rc::default(),
        slots: Rc::new(Semaphore::new(RUNS_AT_ONCE)),
        tasks: Rc::default(),
    };
    LocalSet::new()
        .run_until(async {
            story.begin().await;
            let mut last_sweep = Instant::now();
            for _ in 0..STEPS {
                story.step();
                sleep(story.up_to(story.pick(&[1, 5, 30]))).await;
                if last_sweep.elapsed().as_secs() >= 60 {
                    last_sweep = Instant::now();
                    story.emit(Trigger::Sync);
                }
            }
            story.finish().await;
        })
        .await;
    story.world.borrow_mut().weather = Weather::default();
    sleep(DRAIN_TIME).await;
    story
}
