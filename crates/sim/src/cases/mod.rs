//! The reconciler against the in-memory cloud, one named behaviour at a time.

mod brakes;
mod defaults;
mod edges;
pub mod gate;
mod group_rules;
mod lenders;
mod maintenance;
mod rights;
pub mod roll;
mod roll_faults;
mod scaling;
mod watch;

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::world::{DRAIN_TIME, WARM_UP, ZONES};
use super::{Action, Request, Sim};
use targetsync_core::model::{DRAIN_KEY, EventKind, Family, FaultKind, GROUPS_KEY, Kind, LABELS_KEY, MODE_KEY, State};
use targetsync_engine::reconcile::{Cause, Report, Trigger};

fn codes(report: &Report) -> Vec<&'static str> {
    report.problems.iter().map(|problem| problem.kind.code()).collect()
}

fn blamed(report: &Report) -> Vec<Cause> {
    report.failures.iter().flat_map(|failure| failure.causes.clone()).collect()
}

#[tokio::test(start_paused = true)]
async fn an_instance_joins_when_it_runs_and_leaves_when_it_stops() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let fleet = [sim.world().instance("web web:81")];
    sim.world().edit(&fleet[0]).state = State::Pending;
    assert!(sim.tell(&fleet, EventKind::SpotFulfilled).await.changes.is_empty());
    sim.world().edit(&fleet[0]).state = State::Running;
    assert_eq!(sim.started(&fleet).await.changes.len(), 2);
    assert!(sim.started(&fleet).await.changes.is_empty());
    sim.tell(&fleet, EventKind::Entered(State::Stopping)).await;
    assert_eq!(sim.world().members(&web), []);
}

#[tokio::test(start_paused = true)]
async fn a_peered_address_gets_its_own_zone_only_where_all_is_refused() {
    for (is_cross_zone, zone) in [(true, "all"), (false, ZONES[1])] {
        let sim = Sim::new();
        let web = sim.world().group_of(Kind::Ip(Family::V4), "web", "exclusive");
        sim.world().pool(&web).is_cross_zone = is_cross_zone;
        let fleet = sim.world().fleet(2, "web");
        sim.world().peer(&fleet[1]);
        sim.world().edit(&fleet[1]).zone = ZONES[1];
        assert_eq!(codes(&sim.started(&fleet).await), [""; 0]);
        let zones = Vec::from_iter(sim.world().pool(&web).seats.values().map(|seat| seat.zone.clone()));
        assert_eq!(zones, [None, Some(zone.into())]);
        assert!(sim.sweep().await.changes.is_empty());
        sim.tell(&fleet[1..], EventKind::Entered(State::Stopping)).await;
        assert_eq!(sim.world().members(&web), fleet[..1]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lagging_launch_fails_alone_after_about_ten_seconds() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let fleet = sim.world().fleet(2, "web");
    sim.world().edit(&fleet[0]).state = State::Pending;
    let start = Instant::now();
    let report = sim.started(&fleet).await;
    assert!((8..=11).contains(&start.elapsed().as_secs()), "{:?}", start.elapsed());
    assert!(report.slowest.unwrap() < Duration::from_secs(1));
    assert_eq!(
        (blamed(&report), sim.world().members(&web)),
        (vec![Cause::Instance(fleet[0].clone())], fleet[1..].to_vec())
    );
}

#[tokio::test(start_paused = true)]
async fn a_load_balancer_that_lags_a_launch_is_retried() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let fleet = sim.world().fleet(2, "web");
    let now = sim.world().stamp();
    sim.world().edit(&fleet[0]).launched = now;
    sim.world().weather.elb_lag = Duration::from_secs(4);
    assert_eq!(codes(&sim.started(&fleet).await), [""; 0]);
    assert_eq!(sim.world().members(&web), fleet);
}

#[tokio::test(start_paused = true)]
async fn a_spot_warning_waits_for_no_read_that_it_does_not_need() {
    for (entries, hangs) in
        [("web", Action::Requests), ("web wbe", Action::GroupTags), ("web @edge", Action::GroupTags)]
    {
        let sim = Sim::new();
        let web = sim.world().group("web", "shared");
        let other = sim.world().group("other", "shared");
        let fleet = sim.world().serving(&web, 1, entries);
        sim.world().edit(&fleet[0]).request = Request::fulfilled(&[]);
        sim.world().weather.broken = Some((hangs, (hangs == Action::GroupTags).then_some(other), FaultKind::OutOfTime));
        let report = sim.tell(&fleet, EventKind::SpotWarning).await;
        assert!(report.slowest.unwrap() < Duration::from_secs(1), "{entries}");
    }
}

#[tokio::test(start_paused = true)]
async fn unreadable_spot_requests_fail_only_spot_instances() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let fleet = sim.world().fleet(2, "web");
    sim.world().edit(&fleet[0]).request = Request::fulfilled(&[]);
    sim.world().weather.broken = Some((Action::Requests, None, FaultKind::Passing));
    assert_eq!(blamed(&sim.started(&fleet).await), [Cause::Instance(fleet[0].clone())]);
    assert_eq!(sim.world().members(&web), fleet[1..]);
}

#[tokio::test(start_paused = true)]
async fn a_sweep_waits_out_a_scale_in_that_a_new_event_may_cancel() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let fleet = sim.world().serving(&web, 1, "web");
    sim.world().scale(&fleet[0], "InService");
    sim.world().seat(&web, &fleet[0], None).drained = Some(Instant::now() + DRAIN_TIME);
    assert_eq!(codes(&sim.sweep().await), ["drain_not_cancelled"]);
    assert_eq!(sim.world().members(&web), []);
    sim.started(&fleet).await;
    assert_eq!(sim.world().members(&web), fleet);
}

#[tokio::test(start_paused = true)]
async fn a_sweep_does_not_undo_what_happened_after_its_listing() {
    let sim = Sim::new();
    let web = sim.world().group("web", "exclusive");
    let fleet = sim.world().serving(&web, 3, "web");
    sim.world().edit(&fleet[0]).state = State::Stopped;
    let (group, restarted, drained) = (web.clone(), fleet[0].clone(), fleet[1].clone());
    sim.world().weather.before = Some((
        Action::Targets,
        Box::new(move |world| {
            world.edit(&restarted).state = State::Running;
            world.retag(&drained, DRAIN_KEY, "true");
            world.seat(&group, &drained, None).drained = Some(Instant::now() + DRAIN_TIME);
            world.serving(&group, 1, "web");
        }),
    ));
    sim.sweep().await;
    assert_eq!(sim.world().count(Action::Write), 0);
}

#[tokio::test(start_paused = true)]
async fn a_group_made_shared_during_a_sweep_keeps_its_strangers() {
    let sim = Sim::new();
    let web = sim.world().group("web", "exclusive");
    sim.world().serving(&web, 2, "web");
    sim.world().serving(&web, 1, None);
    sim.world().weather.before =
        Some((Action::Targets, Box::new(move |world| world.tag_group(&web, MODE_KEY, "shared"))));
    sim.sweep().await;
    assert_eq!(sim.world().count(Action::Write), 0);
}

#[tokio::test(start_paused = true)]
async fn a_reply_without_tags_makes_no_stranger() {
    let sim = Sim::new();
    let web = sim.world().group("web", "exclusive");
    sim.world().tag_group(&web, "targetsync:min-healthy", "0");
    let fleet = sim.world().serving(&web, 2, "web");
    sim.world().weather.drops_tags = 1.0;
    let event = sim.world().retag(&fleet[0], GROUPS_KEY, "web,");
    sim.run(&[event]).await;
    assert_eq!(sim.world().members(&web), fleet);
}

#[tokio::test(start_paused = true)]
async fn a_warm_function_follows_a_label_that_has_moved() {
    let sim = Sim::new();
    let blue = sim.world().group("blue", "shared");
    let green = sim.world().group("green", "shared");
    sim.world().tag_group(&blue, LABELS_KEY, "web");
    sim.sweep().await;
    sim.world().tag_group(&blue, LABELS_KEY, "");
    sim.world().tag_group(&green, LABELS_KEY, "web");
    let fleet = sim.world().fleet(1, "@web");
    assert_eq!(codes(&sim.started(&fleet).await), [""; 0]);
    assert_eq!(sim.world().members(&blue), []);
    assert_eq!(sim.world().members(&green), fleet);
}

#[tokio::test(start_paused = true)]
async fn a_remembered_group_that_is_gone_still_holds_a_removal() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let api = sim.world().group("api", "shared");
    let fleet = sim.world().serving(&web, 2, "web");
    sim.sweep().await;
    sim.world().pools.remove(&api);
    let event = sim.world().retag(&fleet[0], GROUPS_KEY, "api");
    assert_eq!(codes(&sim.run(&[event]).await), ["unknown_group", "held_faulty_tags"]);
    assert_eq!(sim.world().members(&web), fleet);
}

#[tokio::test(start_paused = true)]
async fn a_port_move_ends_once_the_new_port_serves() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let fleet = sim.world().serving(&web, 1, "web");
    let event = sim.world().retag(&fleet[0], GROUPS_KEY, "web:81");
    assert_eq!(codes(&sim.run(&[event]).await), ["held_port_move"]);
    sleep(WARM_UP).await;
    let report = sim.sweep().await;
    assert_eq!(
        Vec::from_iter(report.changes.iter().map(|change| (change.reason.code(), change.target.endpoint.port))),
        [("moved", Some(80))]
    );
}

#[tokio::test(start_paused = true)]
async fn a_full_group_takes_what_fits_in_few_calls() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    sim.world().pool(&web).quota = 277;
    let fleet = sim.world().fleet(900, "web");
    assert_eq!(codes(&sim.started(&fleet).await), ["group_full"; 623]);
    assert_eq!(sim.world().members(&web).len(), 277);
    assert!(sim.world().count(Action::Write) <= 17);
}

#[tokio::test(start_paused = true)]
async fn a_target_refused_without_a_name_is_found() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let mut fleet = sim.world().fleet(200, "web");
    sim.world().edit(&fleet[77]).unsupported = true;
    let report = sim.started(&fleet).await;
    assert_eq!(Vec::from_iter(report.problems.into_iter().map(|problem| problem.instance)), [Some(fleet.remove(77))]);
    assert_eq!(sim.world().members(&web), fleet);
    assert!(sim.world().count(Action::Write) <= 17);
}

#[tokio::test(start_paused = true)]
async fn a_termination_finds_an_address_that_ec2_has_dropped() {
    let sim = Sim::new();
    let web = sim.world().group_of(Kind::Ip(Family::V4), "web", "exclusive");
    let fleet = sim.world().serving(&web, 2, "web");
    sim.world().edit(&fleet[0]).state = State::Terminated;
    let report = sim.tell(&fleet[..1], EventKind::Entered(State::Terminated)).await;
    assert_eq!(Vec::from_iter(report.changes.iter().map(|change| change.target.endpoint.to_string())), ["10.0.0.2:80"]);
}

#[tokio::test(start_paused = true)]
async fn a_pending_instance_keeps_an_address_only_if_it_is_tagged() {
    let sim = Sim::new();
    let web = sim.world().group_of(Kind::Ip(Family::V4), "web", "exclusive");
    let kept = sim.world().serving(&web, 3, "web");
    let untagged = sim.world().serving(&web, 1, None);
    [&kept[0], &untagged[0]].iter().for_each(|id| sim.world().edit(id).state = State::Pending);
    sim.sweep().await;
    assert_eq!(sim.world().members(&web), kept);
}

#[tokio::test(start_paused = true)]
async fn a_group_event_fills_that_group_alone() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let api = sim.world().group("api", "shared");
    let fleet = sim.world().fleet(3, "web api");
    sim.run(&[Trigger::Group { id: web.clone(), has_tags: true, time: None }]).await;
    assert_eq!(sim.world().members(&web), fleet);
    assert_eq!(sim.world().members(&api), []);
}

#[tokio::test(start_paused = true)]
async fn a_sweep_that_cannot_read_the_fleet_writes_nothing() {
    let sim = Sim::new();
    let web = sim.world().group("web", "exclusive");
    sim.world().serving(&web, 3, "web");
    sim.world().weather.broken = Some((Action::Instances, None, FaultKind::Denied));
    let report = sim.sweep().await;
    assert_eq!((blamed(&report), report.swept, sim.world().count(Action::Write)), (vec![Cause::Sweep], false, 0));
}

#[tokio::test(start_paused = true)]
async fn a_run_ends_by_its_deadline_when_aws_hangs() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let fleet = sim.world().fleet(1, "web");
    sim.world().weather.broken = Some((Action::Write, Some(web), FaultKind::OutOfTime));
    let (event, deadline) =
        (sim.world().event(&fleet[0], EventKind::SpotFulfilled), Instant::now() + Duration::from_secs(3));
    let report = sim.function.run(&[event], deadline).await;
    assert!(Instant::now() <= deadline + Duration::from_millis(1));
    assert_eq!(blamed(&report), [Cause::Instance(fleet[0].clone())]);
}

#[tokio::test(start_paused = true)]
async fn a_late_stop_from_the_second_of_the_restart_removes_nothing() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let fleet = sim.world().serving(&web, 1, "web");
    let (late, now) = {
        let world = sim.world();
        (world.event(&fleet[0], EventKind::Entered(State::Stopped)), world.stamp())
    };
    sim.world().edit(&fleet[0]).launched = now;
    sleep(Duration::from_secs(40)).await;
    sim.run(&[late]).await;
    assert_eq!(sim.world().members(&web), fleet);
}
