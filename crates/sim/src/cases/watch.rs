//! A roll's watch over the fleet, and whom it blames.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures_util::future::join;
use targetsync_core::model::{DRAIN_KEY, FaultKind, GROUPS_KEY, Health, InstanceId, LABELS_KEY, State};
use targetsync_core::roll::{RollOptions, Source, WorkResult};
use tokio::time::{Instant, sleep};

use super::roll::{MINUTE, Service};
use crate::world::{DRAIN_TIME, WARM_UP};
use crate::{Action, Request, World};

const ALARM: &str = "web-5xx";
/// The first batch is back by then, and the second is not drained yet.
const AFTER_THE_FIRST: Duration = DRAIN_TIME.saturating_add(WARM_UP).saturating_add(MINUTE);

type Happening = fn(&mut World, &[InstanceId]);

fn with_an_alarm(plain: RollOptions) -> RollOptions {
    RollOptions { alarms: [ALARM.into()].into(), bake: Some(Duration::ZERO), ..plain }
}

fn reclaim(world: &mut World, id: &InstanceId, status: &'static str) {
    world.edit(id).request = Some(Request { status, ..Request::fulfilled(&[]).unwrap() });
    world.edit(id).state = State::Terminated;
}

#[tokio::test(start_paused = true)]
async fn what_happens_during_a_drain_is_seen_before_the_command_and_blamed_on_the_batch_before() {
    let rows: [(Happening, &str, &str); _] = [
        (|_, _| (), "done done done", "healthy healthy healthy"),
        (|world, _| world.ring(ALARM), "failed untouched untouched", "draining* initial healthy"),
        (|world, fleet| world.edit(&fleet[0]).sick = true, "failed untouched untouched", "draining* initial healthy"),
        (
            |world, fleet| world.edit(&fleet[0]).state = State::Stopped,
            "failed untouched untouched",
            "draining* initial healthy",
        ),
        (
            |world, fleet| world.edit(&fleet[0]).state = State::Terminated,
            "failed untouched untouched",
            "unused initial healthy",
        ),
        (
            |world, fleet| reclaim(world, &fleet[0], "instance-terminated-by-user"),
            "failed untouched untouched",
            "unused initial healthy",
        ),
        (
            |world, fleet| reclaim(world, &fleet[0], "instance-terminated-no-capacity"),
            "done done done",
            "unused healthy healthy",
        ),
        (|world, fleet| _ = world.retag(&fleet[0], DRAIN_KEY, "true"), "done done done", "healthy* healthy healthy"),
        (
            |world, fleet| fleet.iter().for_each(|id| world.edit(id).sick = true),
            "unconfirmed untouched untouched",
            "unhealthy initial unhealthy",
        ),
        (
            |world, _| world.weather.broken = Some((Action::Alarms, None, FaultKind::Denied)),
            "done untouched untouched",
            "healthy initial healthy",
        ),
    ];
    for (happens, outcomes, standing) in rows {
        let service = Service { options: with_an_alarm, ..Service::new(3, "1") };
        service.sim.world().alarms.insert(ALARM.into(), None);
        let later = async {
            sleep(AFTER_THE_FIRST).await;
            happens(&mut service.sim.world(), &service.fleet);
        };
        let (seen, error) = join(service.roll(1, async |_| Ok(())), later).await.0;
        assert_eq!([seen, service.standing()], [outcomes, standing], "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_put_back_once_the_floor_has_gone_and_drained_again_once_it_is_there() {
    for (is_replaced, expected) in [(false, "untouched"), (true, "done")] {
        let mut service = Service::new(2, "1");
        let other = service.fleet.pop().unwrap();
        let later = async {
            sleep(MINUTE).await;
            reclaim(&mut service.sim.world(), &other, "instance-terminated-no-capacity");
            for _ in 0..4 {
                sleep(MINUTE).await;
                assert_eq!(service.standing(), "healthy");
            }
            is_replaced.then(|| service.sim.world().serving(&service.web, 1, "web"));
        };
        let ((outcomes, error), ()) = join(service.roll(1, async |_| Ok(())), later).await;
        assert_eq!([outcomes, service.standing()], [expected, "healthy"], "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_default_bake_is_what_the_health_check_needs_and_any_failure_within_it_counts() {
    for (fails_after, expected) in [(MINUTE, "failed untouched"), (20 * MINUTE, "done done")] {
        let service = Service::new(2, "1");
        service.sim.world().pool(&service.web).group.notices_a_failure_in = 150 * Duration::from_secs(1);
        let flaps = async {
            sleep(DRAIN_TIME + WARM_UP + fails_after).await;
            service.sim.world().edit(&service.fleet[0]).sick = true;
            sleep(Duration::from_secs(20)).await;
            service.sim.world().edit(&service.fleet[0]).sick = false;
        };
        assert_eq!(join(service.roll(1, async |_| Ok(())), flaps).await.0.0, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_gets_no_traffic_is_no_canary() {
    for (drained_after, expected) in
        [(None, [1, 3, 3, 3, 2]), (Some(Duration::ZERO), [1, 1, 3, 3, 3]), (Some(AFTER_THE_FIRST), [1, 1, 3, 3, 3])]
    {
        let service =
            Service { options: |plain| RollOptions { bake: Some(5 * MINUTE), ..plain }, ..Service::new(6, "1") };
        let marked = || service.fleet.iter().filter(|id| service.tag_of(id).contains("roll-")).count();
        let sizes = RefCell::new(Vec::new());
        let drains = async {
            if let Some(delay) = drained_after {
                sleep(delay).await;
                service.sim.world().retag(&service.fleet[0], DRAIN_KEY, "true");
                service.sim.cold().sweep().await;
            }
        };
        let counts = async |_: &InstanceId| {
            sizes.borrow_mut().push(marked());
            Ok(())
        };
        assert_eq!(join(service.roll("1,50%", counts), drains).await.0.1, "");
        assert_eq!(sizes.borrow()[..5], expected, "{drained_after:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn members_that_join_are_rolled_for_three_more_rounds() {
    for (launches, outcomes, words) in
        [(3, "done done done done", ""), (4, "done done done done untouched", "still join")]
    {
        let service =
            Service { options: |plain| RollOptions { source: Source::Members, ..plain }, ..Service::new(1, "0") };
        let left = Cell::new(launches);
        let scales_out = async |_: &InstanceId| {
            service.sim.world().serving(&service.web, left.get().min(1), "web");
            left.set(left.get().saturating_sub(1));
            Ok(())
        };
        let (seen, error) = service.roll(1, scales_out).await;
        assert!(seen == outcomes && error.contains(words) && error.is_empty() == words.is_empty(), "{seen}: {error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_beside_a_sick_successor_passes_nothing_and_neither_is_kept_out() {
    for sick in [0, 1] {
        let service = Service::new(2, "1");
        let replaces = async |id: &InstanceId| {
            let mut world = service.sim.world();
            world.edit(id).state = State::Terminated;
            let new = world.fleet(2, "web");
            world.edit(&new[sick]).sick = true;
            Ok(())
        };
        let (outcomes, error) = service.roll(1, replaces).await;
        assert!(outcomes == "failed untouched" && error.contains("is unhealthy"), "{outcomes}: {error}");
        assert_eq!(service.sim.world().members(&service.web).len(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_plan_that_goes_on_bakes_once_what_it_finds_changed() {
    let options = |plain| RollOptions { source: Source::Plan, bake: Some(60 * MINUTE), ..plain };
    let service = Service { options, ..Service::new(4, "1") };
    let (service, start) = (Service { changed: service.fleet[..3].to_vec(), ..service }, Instant::now());
    let after_one_bake = async |id: &InstanceId| {
        assert!(
            *id == service.fleet[3] && (60 * MINUTE..70 * MINUTE).contains(&start.elapsed()),
            "{:?}",
            start.elapsed()
        );
        Ok(())
    };
    assert_eq!(service.roll("1,3", after_one_bake).await, ("done done done done".into(), String::new()));
}

#[tokio::test(start_paused = true)]
async fn a_group_that_is_replaced_under_its_label_fails_no_host() {
    let service = Service::new(2, "1");
    service.sim.world().tag_group(&service.web, LABELS_KEY, "site");
    service.fleet.iter().for_each(|id| _ = service.sim.world().retag(id, GROUPS_KEY, "@site"));
    let replaces_the_group = async |_: &InstanceId| {
        if service.sim.world().pools.remove(&service.web).is_some() {
            let green = service.sim.world().group("green", "shared");
            service.sim.world().tag_group(&green, LABELS_KEY, "site");
            service.sim.cold().sweep().await;
        }
        Ok(())
    };
    assert_eq!(service.roll(1, replaces_the_group).await, ("done done".into(), String::new()));
}

#[tokio::test(start_paused = true)]
async fn a_roll_that_has_waited_for_one_that_failed_takes_its_host_over() {
    let mut service = Service::new(2, "1");
    service.fleet.pop();
    let second = async {
        sleep(MINUTE).await;
        service.roll(1, async |_| Ok(())).await
    };
    let (first, second) = join(service.roll(1, async |_| Err(WorkResult::Failed("no".into()))), second).await;
    assert_eq!([first.0, second.0, service.standing()], ["failed", "done", "healthy"], "{}", second.1);
}

#[tokio::test(start_paused = true)]
async fn two_rolls_take_turns_on_a_host_that_is_drained_for_good() {
    let mut service = Service::new(2, "1");
    service.fleet.pop();
    service.sim.world().retag(&service.fleet[0], DRAIN_KEY, "true by ops: disk");
    let is_busy = Cell::new(false);
    let alone = async |_: &InstanceId| {
        assert!(!is_busy.replace(true));
        sleep(5 * MINUTE).await;
        is_busy.set(false);
        Ok(())
    };
    let second = async {
        sleep(MINUTE).await;
        service.roll(1, &alone).await
    };
    let (first, second) = join(service.roll(1, &alone), second).await;
    assert_eq!([first.0, second.0, service.tag_of(&service.fleet[0])], ["done", "done", "true by ops: disk"]);
}

#[tokio::test(start_paused = true)]
async fn the_watch_goes_on_during_a_search_of_many_groups() {
    let service = Service::new(2, "1");
    (0..1000).for_each(|number| _ = service.sim.world().group(&format!("other-{number}"), ""));
    assert_eq!(service.roll(1, async |_| Ok(())).await.1, "");
    let world = service.sim.world();
    let looks = world.calls.iter().filter(|call| call.action == Action::Targets && call.groups[0] == service.web);
    let longest = Vec::from_iter(looks).windows(2).map(|pair| pair[1].at - pair[0].at).max().unwrap();
    assert!(longest < Duration::from_secs(30), "{longest:?}");
}

#[tokio::test(start_paused = true)]
async fn whatever_replaces_a_host_that_has_outlived_its_command_is_no_successor() {
    for is_unhealthy_at_once in [false, true] {
        let service = Service::new(2, "1");
        let heals = async {
            sleep(DRAIN_TIME).await;
            while service.health_of(&service.fleet[0]) != Some(Health::Initial) {
                sleep(MINUTE / 60).await;
            }
            if is_unhealthy_at_once {
                service.sim.world().seat(&service.web, &service.fleet[0], None);
            }
            sleep(if is_unhealthy_at_once { MINUTE / 10 } else { WARM_UP - MINUTE / 60 }).await;
            service.sim.world().edit(&service.fleet[0]).state = State::Terminated;
            service.sim.world().instance("web");
        };
        let breaks_it = async |id: &InstanceId| {
            service.sim.world().edit(id).sick = true;
            Ok(())
        };
        assert_eq!(join(service.roll(1, breaks_it), heals).await.0.0, "failed untouched");
    }
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_during_the_bake_may_be_the_real_successor_and_must_be_ready_too() {
    for (is_sick, expected) in [(false, "done"), (true, "failed")] {
        let mut service =
            Service { options: |plain| RollOptions { bake: Some(5 * MINUTE), ..plain }, ..Service::new(2, "1") };
        service.fleet.pop();
        let ends_it = async |id: &InstanceId| {
            service.sim.world().edit(id).state = State::Terminated;
            service.sim.world().instance("web");
            Ok(())
        };
        let comes_late = async {
            sleep(DRAIN_TIME + 2 * MINUTE).await;
            let real = service.sim.world().instance("web");
            service.sim.world().edit(&real).sick = is_sick;
        };
        assert_eq!(join(service.roll(1, ends_it), comes_late).await.0.0, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_blip_that_reaches_the_changed_host_first_keeps_nobody_out() {
    for (reaches, expected, is_kept_out) in [(5, "unconfirmed", false), (1, "failed", true)] {
        let service =
            Service { options: |plain| RollOptions { bake: Some(5 * MINUTE), ..plain }, ..Service::new(5, "1") };
        service.sim.world().pool(&service.web).group.notices_a_failure_in = MINUTE;
        let blips = async {
            sleep(AFTER_THE_FIRST).await;
            for id in &service.fleet[..reaches] {
                service.sim.world().edit(id).sick = true;
                sleep(MINUTE / 5).await;
            }
        };
        let (outcomes, _) = join(service.roll(1, async |_| Ok(())), blips).await.0;
        assert_eq!(outcomes, format!("{expected} untouched untouched untouched untouched"));
        assert_eq!(service.tag_of(&service.fleet[0]).ends_with("failed"), is_kept_out);
    }
}

#[tokio::test(start_paused = true)]
async fn time_in_which_the_batch_cannot_be_seen_does_not_count_towards_its_bake() {
    let mut service =
        Service { options: |plain| RollOptions { bake: Some(5 * MINUTE), ..plain }, ..Service::new(2, "1") };
    service.fleet.pop();
    let blinds = async {
        sleep(AFTER_THE_FIRST).await;
        service.sim.world().weather.broken = Some((Action::Targets, None, FaultKind::Throttled));
        sleep(5 * MINUTE).await;
        service.sim.world().weather.broken = None;
        sleep(MINUTE).await;
        service.sim.world().edit(&service.fleet[0]).sick = true;
    };
    assert_eq!(join(service.roll(1, async |_| Ok(())), blinds).await.0.0, "failed");
}

#[tokio::test(start_paused = true)]
async fn a_member_that_stops_before_its_turn_is_skipped() {
    let service = Service { options: |plain| RollOptions { source: Source::Members, ..plain }, ..Service::new(3, "1") };
    let stops_the_next = async |id: &InstanceId| {
        assert_ne!(*id, service.fleet[1]);
        service.sim.world().edit(&service.fleet[1]).state = State::Stopped;
        Ok(())
    };
    assert_eq!(service.roll(1, stops_the_next).await, ("done skipped done".into(), String::new()));
    assert_eq!(service.tag_of(&service.fleet[1]), "");
}

#[tokio::test(start_paused = true)]
async fn a_drain_that_has_been_given_back_is_not_said_to_be_left() {
    let service = Service::new(2, "1");
    let blips = async |_: &InstanceId| {
        service.fleet.iter().for_each(|id| service.sim.world().edit(id).sick = true);
        Ok(())
    };
    assert_eq!(service.roll(1, blips).await.0, "unconfirmed untouched");
    assert_eq!(*service.drains_left.borrow(), []);
}

#[tokio::test(start_paused = true)]
async fn among_few_groups_one_that_takes_the_host_late_in_its_drain_is_found_before_the_command() {
    let service = Service::new(2, "1");
    let theirs = service.sim.world().group("theirs", "");
    let takes_it = async {
        sleep(DRAIN_TIME - Duration::from_secs(1)).await;
        service.sim.world().seat(&theirs, &service.fleet[0], None);
    };
    let (outcomes, error) = join(service.roll(1, async |_| Ok(())), takes_it).await.0;
    assert!(outcomes == "untouched untouched" && error.contains("another manager's target in theirs"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_host_that_aws_turns_out_to_have_stopped_is_gone_and_not_done() {
    let service = Service::new(2, "1");
    service.sim.world().edit(&service.fleet[0]).state = State::Stopped;
    let shows_why = async |id: &InstanceId| {
        if *id == service.fleet[0] {
            reclaim(&mut service.sim.world(), id, "marked-for-stop");
            service.sim.world().edit(id).state = State::Stopped;
        }
        Ok(())
    };
    assert!(service.roll(1, shows_why).await.0.starts_with("gone"));
}

#[tokio::test(start_paused = true)]
async fn a_host_that_someone_has_drained_is_not_excused_while_auto_scaling_cannot_be_read() {
    let service = Service::new(2, "1");
    service.sim.world().scale(&service.fleet[0], "InService");
    let is_scaled_in_unseen = async {
        let has_a_mark = || service.tag_of(&service.fleet[0]).contains("roll-");
        for is_marked in [true, false] {
            while has_a_mark() != is_marked {
                sleep(Duration::from_millis(10)).await;
            }
        }
        let mut world = service.sim.world();
        world.retag(&service.fleet[0], DRAIN_KEY, "2099-01-01T00:00:00Z");
        world.scale(&service.fleet[0], "Terminating:Proceed");
        world.weather.broken = Some((Action::Scaling, None, FaultKind::Throttled));
    };
    let (outcomes, error) = join(service.roll(1, async |_| Ok(())), is_scaled_in_unseen).await.0;
    assert!(outcomes == "unconfirmed untouched" && error.contains("Auto Scaling"), "{outcomes}: {error}");
}
