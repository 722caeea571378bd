//! A roll's brakes, against the in-memory cloud.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join;
use targetsync_core::model::{DrainNote, FaultKind, InstanceId};
use targetsync_engine::gate::{Brakes, News, Roll, RollOptions, WorkError, Worker};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::{Action, Sim, World};

const MINUTE: Duration = Duration::from_secs(60);
const ALARM: &str = "web-5xx";

/// Its check passes this many times, and then fails.
struct Patch(Cell<usize>);

impl Worker for Patch {
    async fn work(&self, batch: &[InstanceId]) -> Vec<Result<(), WorkError>> {
        vec![Ok(()); batch.len()]
    }

    async fn check(&self) -> Result<(), String> {
        self.0.set(self.0.get().checked_sub(1).ok_or("the check failed")?);
        Ok(())
    }

    fn hear(&self, _: News) {}
}

/// Rolls three instances with a bake of ten minutes. `meanwhile` begins two minutes into the first bake, or so.
/// Returns the outcomes, how many are in the group afterwards, and the error or else nothing.
async fn roll(meanwhile: impl AsyncFnOnce(&Sim, &watch::Sender<bool>)) -> (String, usize, String) {
    roll_with(Patch(usize::MAX.into()), meanwhile).await
}

async fn roll_with(patch: Patch, meanwhile: impl AsyncFnOnce(&Sim, &watch::Sender<bool>)) -> (String, usize, String) {
    let (sim, interrupt) = (Sim::new(), watch::Sender::new(false));
    let web = sim.world().group("web", "shared");
    sim.world().pool(&web).delay = Duration::ZERO;
    sim.world().alarms.insert(ALARM.into(), None);
    let batches = Vec::from_iter(sim.world().serving(&web, 3, "web").chunks(1).map(Vec::from));
    let brakes = Brakes { bake: 10 * MINUTE, alarms: [ALARM.into()].into(), has_checks: true };
    let options = RollOptions { timeout: 15 * MINUTE, allows_other_groups: false, mark: DrainNote::of_roll(1), brakes };
    let mut roll = Roll::new(&sim.function, &patch, &options, &batches, interrupt.subscribe());
    let later = async {
        sleep(3 * MINUTE).await;
        meanwhile(&sim, &interrupt).await;
    };
    let error = join(roll.run(), later).await.0.err().map(|halt| halt.to_string());
    let outcomes = Vec::from_iter(roll.state.outcomes().map(|(_, outcome)| outcome.to_string())).join(" ");
    let members = sim.world().members(&web).len();
    (outcomes, members, error.unwrap_or_default())
}

fn break_cloudwatch(world: &mut World) {
    world.weather.broken = Some((Action::Alarms, None, FaultKind::Passing));
}

#[tokio::test(start_paused = true)]
async fn each_batch_bakes_and_an_alarm_takes_the_canary_out_at_once() {
    let start = Instant::now();
    assert_eq!(roll(async |_, _| ()).await, ("done done done".into(), 3, String::new()));
    assert!(start.elapsed() > 30 * MINUTE);

    let start = Instant::now();
    let stopped = roll(async |sim, _| sim.world().ring(ALARM)).await;
    assert_eq!(stopped, ("failed untouched untouched".into(), 2, format!("the alarm {ALARM:?} rings")));
    assert!(start.elapsed() < 4 * MINUTE);
}

#[tokio::test(start_paused = true)]
async fn an_alarm_that_cannot_be_read_is_waited_for_and_is_never_taken_for_quiet() {
    let (outcomes, members, error) = roll(async |sim, _| break_cloudwatch(&mut sim.world())).await;
    assert_eq!((outcomes.as_str(), members), ("unconfirmed untouched untouched", 3));
    assert!(error.contains("cannot be read"), "{error}");

    for (rings_meanwhile, expected) in [(false, "done done done"), (true, "failed untouched untouched")] {
        let outage_past_the_bake = async |sim: &Sim, _: &_| {
            break_cloudwatch(&mut sim.world());
            sleep(12 * MINUTE).await;
            rings_meanwhile.then(|| sim.world().ring(ALARM));
            sim.world().weather.broken = None;
        };
        assert_eq!(roll(outage_past_the_bake).await.0, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_check_fails_the_batch_that_came_last_and_at_the_start_none() {
    for (passes, outcomes, members) in
        [(0, "untouched untouched untouched", 3), (1, "failed untouched untouched", 2), (3, "done done failed", 2)]
    {
        let stopped = roll_with(Patch(passes.into()), async |_, _| ()).await;
        assert_eq!(stopped, (outcomes.into(), members, "the check failed".into()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_alarm_or_an_interrupt_stops_the_bake_and_takes_nobody_out() {
    let deleted = roll(async |sim, _| sim.world().alarms.clear()).await;
    let interrupted = roll(async |_, interrupt| _ = interrupt.send_replace(true)).await;
    for (outcomes, members, _) in [deleted, interrupted] {
        assert_eq!((outcomes.as_str(), members), ("unconfirmed untouched untouched", 3));
    }
}
