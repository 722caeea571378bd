//! Rolls, against the in-memory cloud.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::{join, join_all};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::rolls::batches_of;
use crate::world::{DRAIN_TIME, WARM_UP};
use crate::{Action, Sim};
use targetsync_core::model::{
    CHANGE_KEY, DRAIN_KEY, Drain, DrainNote, FLOOR_KEY, FaultKind, GroupId, Health, InstanceId, State,
};
use targetsync_core::roll::{Event, Job, News, Roll, RollOptions, Source, ToRoll, WorkResult};
use targetsync_engine::gate::{Worker, roll};

pub const MINUTE: Duration = Duration::from_secs(60);
pub type Worked = Result<(), WorkResult>;

pub struct Service {
    pub sim: Sim,
    pub web: GroupId,
    pub fleet: Vec<InstanceId>,
    pub interrupt: watch::Sender<bool>,
    /// Each roll gets a mark of its own.
    pub options: fn(RollOptions) -> RollOptions,
    /// Its check passes this many times, and then fails.
    pub checks_that_pass: std::cell::Cell<usize>,
    /// Those that a plan finds changed.
    pub changed: Vec<InstanceId>,
    /// The instances whose drains the last roll said that it may have left.
    pub drains_left: std::cell::RefCell<Vec<InstanceId>>,
}

/// Fails the test if it is given an instance that the group still lists.
struct Script<'a, F> {
    service: &'a Service,
    work: F,
}

impl<F: AsyncFn(&InstanceId) -> Worked> Worker for Script<'_, F> {
    async fn run(&self, job: Job) -> Event {
        let Service { sim, web, changed, checks_that_pass, .. } = self.service;
        match job {
            Job::Prepare(batch) => Event::Prepared(Ok(batch
                .into_iter()
                .filter(|id| changed.contains(id))
                .map(|id| (id.clone(), id))
                .collect())),
            Job::Work(batch) => {
                assert!(batch.iter().all(|id| self.service.health_of(id).is_none()));
                let results = join_all(batch.iter().map(|id| (self.work)(id))).await;
                Event::Worked(
                    results.into_iter().map(|each| each.err().unwrap_or(WorkResult::Succeeded)).collect(),
                    BTreeMap::new(),
                )
            }
            Job::Check(_) => {
                let left = checks_that_pass.get().checked_sub(1).ok_or("the check failed".into());
                Event::Checked(left.map(|left| checks_that_pass.set(left)))
            }
            Job::ListNewMembers(known) => {
                let members = BTreeSet::from_iter(sim.world().members(web));
                Event::Listed(Ok(members.difference(&known).map(|id| ToRoll::new(id, None, &[])).collect()))
            }
        }
    }

    fn hear(&self, _: News) {}
}

pub fn options(mark: u32) -> RollOptions {
    RollOptions {
        timeout: 15 * MINUTE,
        allows_other_groups: false,
        mark: DrainNote::of_roll(mark),
        bake: None,
        alarms: BTreeSet::new(),
        has_checks: false,
        source: Source::Names,
        change: None,
    }
}

impl Service {
    pub fn new(size: usize, floor: &str) -> Self {
        let sim = Sim::new();
        let web = sim.world().group("web", "shared");
        sim.world().tag_group(&web, FLOOR_KEY, floor);
        let fleet = sim.world().serving(&web, size, "web");
        let (checks_that_pass, changed, drains_left) = Default::default();
        Self {
            sim,
            web,
            fleet,
            interrupt: watch::Sender::new(false),
            options: |same| same,
            checks_that_pass,
            changed,
            drains_left,
        }
    }

    pub fn health_of(&self, id: &InstanceId) -> Option<Health> {
        let world = self.sim.world();
        let listed = world.listing(world.pools.get(&self.web)?);
        listed.iter().find(|each| each.target.endpoint.host.to_string() == id.to_string()).map(|each| each.health)
    }

    /// For each instance: its health or `out`, and a `*` if it has a drain tag.
    pub fn standing(&self) -> String {
        let one = |id: &InstanceId| {
            let health = self.health_of(id).map_or("out".into(), |health| health.to_string());
            health + if self.sim.world().machines[id].tags.contains_key(DRAIN_KEY) { "*" } else { "" }
        };
        Vec::from_iter(self.fleet.iter().map(one)).join(" ")
    }

    pub fn tag_of(&self, id: &InstanceId) -> String {
        self.sim.world().machines[id].tags.get(DRAIN_KEY).cloned().unwrap_or_default()
    }

    /// Returns the outcomes, and the error or else nothing.
    pub async fn roll(&self, sizes: impl ToString, work: impl AsyncFn(&InstanceId) -> Worked) -> (String, String) {
        let (worker, options) =
            (Script { service: self, work }, (self.options)(options(self.sim.world().random.u32(..))));
        let mut state = Roll::new(batches_of(&self.fleet, &sizes.to_string()), &options);
        roll(&self.sim.function, &mut state, &options, &worker, self.interrupt.subscribe()).await;
        let state = state.standing();
        self.drains_left.replace(state.drains.keys().cloned().collect());
        let outcomes = Vec::from_iter(state.outcomes.values().map(ToString::to_string)).join(" ");
        (outcomes, state.halt.map(|halt| halt.to_string()).unwrap_or_default())
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_stops_the_roll_and_leaves_only_its_own_instance_drained() {
    let service = Service::new(5, "2");
    let bad = &service.fleet[0];
    let fails = async |id: &InstanceId| if id == bad { Err(WorkResult::Failed("no".into())) } else { Ok(()) };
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
    let (outcomes, error) = service.roll(1, async |_| Err(WorkResult::NotStarted("no such file".into()))).await;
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
    for (renewal_fails, expected) in [(false, ""), (true, "requests may have failed")] {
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

#[tokio::test(start_paused = true)]
async fn a_lost_tag_is_set_again_at_once_and_fails_the_roll() {
    let service = Service::new(2, "1");
    let loses = async |id: &InstanceId| {
        service.sim.world().retag(id, DRAIN_KEY, None);
        service.sim.cold().sweep().await;
        sleep(WARM_UP - Duration::from_secs(1)).await;
        assert!(service.tag_of(id).contains(" by roll-") && service.health_of(id) == Some(Health::Draining));
        Ok(())
    };
    let (outcomes, error) = service.roll(1, loses).await;
    assert!(outcomes == "failed untouched" && error.contains(DRAIN_KEY), "{outcomes}: {error}");
    assert_eq!(service.standing(), "healthy healthy", "a lost tag is no evidence against the host");
}

#[tokio::test(start_paused = true)]
async fn a_short_drain_in_place_of_the_rolls_counts_as_a_loss_and_a_long_one_does_not() {
    for (lasts, expected) in [(MINUTE, "failed untouched"), (480 * MINUTE, "done")] {
        let service = Service::new(3, "1");
        let overwrites = async |id: &InstanceId| {
            let end = humantime::format_rfc3339_seconds(service.sim.world().now() + lasts).to_string();
            if *id == service.fleet[0] {
                service.sim.world().retag(id, DRAIN_KEY, end.as_str());
            }
            sleep(MINUTE / 2).await;
            Ok(())
        };
        let (outcomes, error) = service.roll(1, overwrites).await;
        assert!(outcomes.starts_with(expected), "{outcomes}: {error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_target_that_someone_registers_during_the_command_fails_the_roll() {
    let service = Service::new(2, "1");
    let registers = async |id: &InstanceId| {
        service.sim.world().seat(&service.web, id, None);
        Ok(())
    };
    assert_eq!(service.roll(1, registers).await.0, "failed untouched");
}

#[tokio::test(start_paused = true)]
async fn two_rolls_of_one_fleet_never_let_in_an_instance_under_the_others_command() {
    let service = Service::new(3, "1");
    let stays_out = async |id: &InstanceId| {
        let mark = || Drain::read(&service.tag_of(id)).1.unwrap();
        let before = mark();
        sleep(MINUTE).await;
        assert_eq!((mark(), service.health_of(id)), (before, None));
        Ok(())
    };
    let (first, second) = join(service.roll(1, stays_out), service.roll(1, stays_out)).await;
    assert_eq!([first.0, second.0], ["done done done"; 2], "{} {}", first.1, second.1);
}

#[tokio::test(start_paused = true)]
async fn another_drain_stays_its_owners() {
    for (tag, is_replaced) in
        [("2027-01-15T08:20:00Z by ops", true), ("2027-01-15T16:00:00Z by ops", false), ("true", false)]
    {
        let service = Service::new(2, "0");
        service.sim.world().retag(&service.fleet[0], DRAIN_KEY, tag);
        let looks = async |id: &InstanceId| {
            let shown = service.tag_of(id);
            assert!(
                shown.contains("roll-") && shown.starts_with(tag) == (!is_replaced && *id == service.fleet[0]),
                "{shown}"
            );
            Ok(())
        };
        assert_eq!(service.roll(2, looks).await.0, "done done");
        assert_eq!([service.tag_of(&service.fleet[0]), service.standing()], [tag, "out* healthy"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_sick_successor_is_named_and_kept_out_for_a_month() {
    let service = Service::new(3, "1");
    let replaces = async |id: &InstanceId| {
        let mut world = service.sim.world();
        world.edit(id).state = State::Terminated;
        let new = world.instance("web");
        world.edit(&new).sick = true;
        Ok(())
    };
    let (outcomes, error) = service.roll(1, replaces).await;
    let new = service.sim.world().machines.keys().last().unwrap().clone();
    assert!(
        outcomes == "failed untouched untouched" && error.contains(&format!("{new}:80 is unhealthy")),
        "{outcomes}: {error}"
    );
    let tag = service.tag_of(&new);
    assert!(tag.starts_with("2027-02-14") && tag.ends_with(": failed"), "{tag}");
    assert_eq!(service.health_of(&new), Some(Health::Draining));
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_falls_over_after_it_was_done_stops_the_roll() {
    for (size, expected) in [(3, "failed unconfirmed untouched"), (2, "unconfirmed unconfirmed")] {
        let service = Service::new(size, "1");
        let breaks_the_first = async |id: &InstanceId| {
            service.sim.world().edit(&service.fleet[0]).sick = *id != service.fleet[0];
            Ok(())
        };
        let (outcomes, error) = service.roll(1, breaks_the_first).await;
        assert!(outcomes == expected && error.contains("no longer serves"), "{outcomes}: {error}");
        assert!(!service.standing().contains('*'), "it was not changed last, and so is not kept out");
    }
}

#[tokio::test(start_paused = true)]
async fn instances_that_share_a_window_of_maintenance_are_taken_in_turn() {
    let mut service = Service::new(3, "2");
    service.sim = service.sim.with_maintenance();
    service.fleet.iter().for_each(|id| service.sim.world().plan_maintenance(id, MINUTE, Some(600 * MINUTE)));
    let restarts = async |id: &InstanceId| {
        let mut world = service.sim.world();
        assert_eq!(world.members(&service.web).len(), 2);
        world.edit(id).launched = world.stamp();
        Ok(())
    };
    assert_eq!(service.roll(1, restarts).await, ("done done done".into(), String::new()));
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_ec2_has_forgotten_by_the_end_of_its_command_holds_up_no_other() {
    let service = Service::new(2, "0");
    let replaces_the_first = async |id: &InstanceId| {
        let mut world = service.sim.world();
        if *id == service.fleet[0] {
            world.machines.remove(id);
            world.past.remove(id);
            world.instance("web");
        }
        Ok(())
    };
    assert_eq!(service.roll(2, replaces_the_first).await, ("done done".into(), String::new()));
}

#[tokio::test(start_paused = true)]
async fn only_an_instance_that_is_done_has_the_name_of_the_change() {
    let mut service = Service::new(3, "1");
    service.options = |same| RollOptions { change: Some("v2".into()), ..same };
    service.fleet.iter().for_each(|id| _ = service.sim.world().retag(id, CHANGE_KEY, "v1"));
    let names = || service.fleet.iter().map(|id| service.sim.world().machines[id].tags.get(CHANGE_KEY).cloned());
    let fails =
        async |id: &InstanceId| if *id == service.fleet[1] { Err(WorkResult::Failed("no".into())) } else { Ok(()) };
    assert_eq!(service.roll(1, fails).await.0, "done failed untouched");
    assert_eq!(Vec::from_iter(names()), [Some("v2".into()), None, Some("v1".into())]);

    let breaks_the_first = async |id: &InstanceId| {
        service.sim.world().edit(&service.fleet[0]).sick = *id == service.fleet[1];
        Ok(())
    };
    assert!(service.roll(1, breaks_the_first).await.0.starts_with("failed"));
    assert_eq!(names().next(), Some(None));
}

#[tokio::test(start_paused = true)]
async fn a_roll_leaves_the_notice_of_a_takeover_as_it_was() {
    let (service, notice) = (Service::new(2, "1"), "false by gate (gate-5000 until 2099-01-01T00:00:00Z)");
    service.sim.world().retag(&service.fleet[0], DRAIN_KEY, notice);
    assert_eq!(service.roll(1, async |_| Ok(())).await.0, "done done");
    assert_eq!(service.tag_of(&service.fleet[0]), notice);
}

#[tokio::test(start_paused = true)]
async fn a_roll_under_a_killed_ones_id_takes_its_drains_over_and_leaves_a_persons() {
    let mut service = Service::new(4, "1");
    service.options = |same| RollOptions { mark: DrainNote::of_roll(7), ..same };
    service.sim.world().retag(&service.fleet[1], DRAIN_KEY, "true by bob: disk");
    let hangs = async |_: &InstanceId| std::future::pending().await;
    assert!(timeout(10 * MINUTE, service.roll(2, hangs)).await.is_err());
    assert_eq!(service.standing(), "out* out* healthy healthy");

    let writes = service.sim.world().count(Action::Write);
    let stays_out = async |id: &InstanceId| {
        assert!(*id != service.fleet[0] || service.sim.world().count(Action::Write) == writes);
        Ok(())
    };
    assert_eq!(service.roll(2, stays_out).await, ("done done done done".into(), String::new()));
    assert_eq!(service.standing(), "healthy out* healthy healthy");
    assert_eq!(service.tag_of(&service.fleet[1]), "true by bob: disk");
}
