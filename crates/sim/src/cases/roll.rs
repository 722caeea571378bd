//! Rolls, against the in-memory cloud.

use std::cell::RefCell;
use std::time::Duration;

use futures_util::future::join;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::world::{DRAIN_TIME, WARM_UP};
use crate::{Action, Sim};
use targetsync_core::model::{DRAIN_KEY, FLOOR_KEY, FaultKind, GroupId, Health, InstanceId, State};
use targetsync_engine::gate::{News, Roll, WorkError, Worker};

const MINUTE: Duration = Duration::from_secs(60);
type Worked = Result<(), WorkError>;

struct Service {
    sim: Sim,
    web: GroupId,
    fleet: Vec<InstanceId>,
    interrupt: watch::Sender<bool>,
}

/// Fails the test if it is given an instance that the group still lists.
struct Script<'a, F> {
    service: &'a Service,
    work: F,
    worked_on: RefCell<Vec<InstanceId>>,
}

impl<F: AsyncFn(&InstanceId) -> Worked> Worker for Script<'_, F> {
    async fn work(&self, batch: &[InstanceId]) -> Vec<Worked> {
        assert!(batch.iter().all(|id| self.service.health_of(id).is_none()));
        self.worked_on.borrow_mut().extend_from_slice(batch);
        futures_util::future::join_all(batch.iter().map(|id| (self.work)(id))).await
    }

    fn hear(&self, _: News) {}
}

impl Service {
    fn new(size: usize, floor: &str) -> Self {
        let sim = Sim::new();
        let web = sim.world().group("web", "shared");
        sim.world().tag_group(&web, FLOOR_KEY, floor);
        let fleet = sim.world().serving(&web, size, "web");
        Self { sim, web, fleet, interrupt: watch::Sender::new(false) }
    }

    fn health_of(&self, id: &InstanceId) -> Option<Health> {
        let world = self.sim.world();
        let listed = world.listing(&world.pools[&self.web]);
        listed.iter().find(|each| each.target.endpoint.host.to_string() == id.to_string()).map(|each| each.health)
    }

    /// For each instance: its health or `out`, and a `*` if it has a drain tag.
    fn standing(&self) -> String {
        let one = |id: &InstanceId| {
            let health = self.health_of(id).map_or("out".into(), |health| health.to_string());
            health + if self.sim.world().machines[id].tags.contains_key(DRAIN_KEY) { "*" } else { "" }
        };
        Vec::from_iter(self.fleet.iter().map(one)).join(" ")
    }

    /// Returns the outcomes, and the error or else nothing.
    async fn roll(&self, size: usize, work: impl AsyncFn(&InstanceId) -> Worked) -> (String, String) {
        let worker = Script { service: self, work, worked_on: RefCell::default() };
        let mut roll = Roll::new(&self.sim.function, &worker, 15 * MINUTE, self.interrupt.subscribe());
        let end = roll.run(&Vec::from_iter(self.fleet.chunks(size).map(Vec::from))).await;
        assert!(self.fleet.starts_with(&worker.worked_on.borrow()) || self.fleet.ends_with(&worker.worked_on.borrow()));
        let outcomes = Vec::from_iter(roll.outcomes.values().map(ToString::to_string)).join(" ");
        (outcomes, end.err().map(|halt| halt.to_string()).unwrap_or_default())
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_stops_the_roll_and_leaves_only_its_own_instance_drained() {
    let service = Service::new(5, "2");
    let bad = &service.fleet[0];
    let fails = async |id: &InstanceId| if id == bad { Err(WorkError::Failed("no".into())) } else { Ok(()) };
    assert_eq!(
        service.roll(2, fails).await,
        ("failed done untouched untouched untouched".into(), format!("{bad}: no"))
    );
    assert_eq!(service.standing(), "out* healthy healthy healthy healthy");
    assert_eq!(service.roll(2, async |_| Ok(())).await.0, "done done done done done");
    assert_eq!(service.standing(), "healthy healthy healthy healthy healthy");
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_does_not_come_back_is_drained_again() {
    for (state, sick, words, standing) in
        [(State::Running, true, "is unhealthy", "draining*"), (State::Stopped, false, "start it", "out*")]
    {
        let service = Service::new(3, "1");
        let breaks = async |id: &InstanceId| {
            if *id == service.fleet[0] {
                let mut world = service.sim.world();
                (world.edit(id).state, world.edit(id).sick) = (state, sick);
            }
            Ok(())
        };
        let (outcomes, error) = service.roll(2, breaks).await;
        assert!(outcomes == "failed done untouched" && error.contains(words), "{outcomes}: {error}");
        assert_eq!(service.standing(), format!("{standing} healthy healthy"));
    }
}

#[tokio::test(start_paused = true)]
async fn work_that_cannot_start_leaves_its_instances_as_they_were() {
    let service = Service::new(2, "1");
    let (outcomes, error) = service.roll(1, async |_| Err(WorkError::NotStarted("no such file".into()))).await;
    assert_eq!([outcomes, error, service.standing()], ["untouched untouched", "no such file", "initial healthy"]);
}

#[tokio::test(start_paused = true)]
async fn the_next_batch_waits_for_the_successor_of_an_instance_that_has_ended() {
    let service = Service::new(2, "0");
    let ends = async |id: &InstanceId| {
        assert_eq!(service.sim.world().members(&service.web).len(), 1);
        service.sim.world().edit(id).state = State::Terminated;
        Ok(())
    };
    let launches = async {
        for _ in 0..2 {
            sleep(2 * DRAIN_TIME).await;
            let new = service.sim.world().fleet(1, "web");
            Sim::in_world(service.sim.world.clone()).started(&new).await;
        }
    };
    let start = Instant::now();
    assert_eq!(join(service.roll(1, ends), launches).await.0, ("done done".into(), String::new()));
    assert!(start.elapsed() > 4 * DRAIN_TIME + WARM_UP);
}

#[tokio::test(start_paused = true)]
async fn what_was_out_stays_out_and_what_has_ended_gets_no_work() {
    let service = Service::new(5, "1");
    service.sim.world().edit(&service.fleet[0]).state = State::Terminated;
    service.sim.world().edit(&service.fleet[1]).state = State::Stopped;
    service.sim.world().retag(&service.fleet[2], DRAIN_KEY, "true");
    service.sim.world().scale(&service.fleet[3], "Standby");
    service.sim.world().serving(&service.web, 1, "web");
    assert_eq!(service.roll(2, async |_| Ok(())).await.0, "gone done done done done");
    assert_eq!(service.standing(), "unused out out* out healthy");
}

#[tokio::test(start_paused = true)]
async fn work_waits_for_a_group_that_the_instance_no_longer_names_however_many_groups_there_are() {
    let service = Service::new(2, "1");
    let former = service.sim.world().former_group_among(120, &service.fleet[0]);
    let finds_it_out = async |_: &InstanceId| {
        let world = service.sim.world();
        assert_eq!(world.listing(&world.pools[&former]), []);
        Ok(())
    };
    assert_eq!(service.roll(1, finds_it_out).await, ("done done".into(), String::new()));
}

#[tokio::test(start_paused = true)]
async fn the_drain_is_renewed_while_the_work_goes_on_and_a_lapse_is_a_failure() {
    for (renewal_fails, expected) in
        [(false, ""), (true, "ran out while the command ran, since it could not be renewed")]
    {
        let service = Service::new(1, "0");
        let takes_hours = async |id: &InstanceId| {
            let sweeper = Sim::in_world(service.sim.world.clone());
            service.sim.world().weather.broken = renewal_fails.then_some((Action::TagWrite, None, FaultKind::Denied));
            for _ in 0..180 {
                sleep(MINUTE).await;
                sweeper.sweep().await;
                assert!(renewal_fails || service.health_of(id).is_none());
            }
            service.sim.world().weather.broken = None;
            Ok(())
        };
        let (_, error) = service.roll(1, takes_hours).await;
        assert!(error.contains(expected) && error.is_empty() == expected.is_empty(), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_interrupt_at_any_stage_leaves_no_sound_instance_drained() {
    let work = async |_: &InstanceId| {
        sleep(MINUTE).await;
        Ok(())
    };
    for (after, expected) in [
        (DRAIN_TIME / 2, "untouched untouched"),
        (DRAIN_TIME + MINUTE / 2, "unconfirmed untouched"),
        (DRAIN_TIME + MINUTE + WARM_UP, "unconfirmed untouched"),
    ] {
        let service = Service::new(2, "1");
        let interrupts = async {
            sleep(after).await;
            service.interrupt.send_replace(true);
        };
        let ((outcomes, error), ()) = timeout(after + MINUTE, join(service.roll(1, work), interrupts)).await.unwrap();
        assert_eq!([outcomes, error, service.standing()], [expected, "interrupted", "initial healthy"]);
    }
}
