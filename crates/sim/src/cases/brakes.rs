//! A roll's brakes, against the in-memory cloud.

use std::time::Duration;

use futures_util::future::join;
use targetsync_core::model::FaultKind;
use targetsync_core::roll::RollOptions;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::roll::{MINUTE, Service};
use crate::{Action, Sim, World};

const ALARM: &str = "web-5xx";

/// Rolls three instances with a bake of ten minutes. `meanwhile` begins two minutes into the first bake, or so.
/// Returns the outcomes, how many are in the group afterwards, and the error or else nothing.
async fn roll(meanwhile: impl AsyncFnOnce(&Sim, &watch::Sender<bool>)) -> (String, usize, String) {
    roll_with(usize::MAX, meanwhile).await
}

async fn roll_with(
    checks_that_pass: usize,
    meanwhile: impl AsyncFnOnce(&Sim, &watch::Sender<bool>),
) -> (String, usize, String) {
    let options =
        |plain| RollOptions { bake: Some(10 * MINUTE), alarms: [ALARM.into()].into(), has_checks: true, ..plain };
    let service = Service { options, checks_that_pass: checks_that_pass.into(), ..Service::new(3, "1") };
    service.sim.world().pool(&service.web).delay = Duration::ZERO;
    service.sim.world().alarms.insert(ALARM.into(), None);
    let later = async {
        sleep(3 * MINUTE).await;
        meanwhile(&service.sim, &service.interrupt).await;
    };
    let (outcomes, error) = join(service.roll(1, async |_| Ok(())), later).await.0;
    let members = service.sim.world().members(&service.web).len();
    (outcomes, members, error)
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
        let stopped = roll_with(passes, async |_, _| ()).await;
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
