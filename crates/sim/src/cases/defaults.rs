//! With no option set, the safe thing happens.

use std::time::Duration;

use crate::world::PEERED_VPC;
use futures_util::future::{join, join_all};
use targetsync_core::judge::{DrainKind, DrainRequest};
use targetsync_core::model::{DRAIN_KEY, EventKind, FLOOR_KEY, FaultKind, GROUPS_KEY, GroupId, InstanceId, State};
use targetsync_core::model::{Drain, Family, Kind};
use tokio::time::{Instant, sleep};

use super::codes;
use super::gate::{PLAIN, gate};
use crate::weather::Hook;
use crate::world::{Request, World, ZONES};
use crate::{Action, Sim};

const LAST: DrainRequest = DrainRequest::of(DrainKind::Last { lasts: None });

/// The first instance is alone in its zone.
fn lopsided(is_cross_zone: bool) -> (Sim, GroupId, Vec<InstanceId>) {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    sim.world().pool(&web).is_cross_zone = is_cross_zone;
    let fleet = sim.world().serving(&web, 3, "web");
    sim.world().edit(&fleet[0]).zone = ZONES[1];
    (sim, web, fleet)
}

async fn empty_the_list(sim: &Sim, id: &InstanceId) -> Vec<&'static str> {
    let edit = sim.world().retag(id, GROUPS_KEY, "");
    codes(&sim.run(&[edit]).await)
}

#[tokio::test(start_paused = true)]
async fn a_bad_apply_that_goes_host_by_host_stops_at_half() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let fleet = sim.world().serving(&web, 10, "web");
    for id in &fleet {
        empty_the_list(&sim, id).await;
    }
    assert_eq!(sim.world().members(&web), fleet[5..]);
}

#[tokio::test(start_paused = true)]
async fn a_zone_keeps_a_target_unless_its_traffic_is_seen_to_cross() {
    for (is_cross_zone, fault, is_held) in
        [(true, None, false), (false, None, true), (true, Some(FaultKind::Denied), true)]
    {
        let (sim, web, fleet) = lopsided(is_cross_zone);
        sim.world().weather.broken = fault.map(|kind| (Action::Attributes, None, kind));
        assert_eq!(empty_the_list(&sim, &fleet[0]).await == ["held_floor"], is_held);
        assert_eq!(sim.world().members(&web).contains(&fleet[0]), is_held);
    }
}

#[tokio::test(start_paused = true)]
async fn the_attributes_are_read_only_for_a_removal_that_would_empty_a_zone() {
    let (sim, web, fleet) = lopsided(false);
    sim.sweep().await;
    empty_the_list(&sim, &fleet[1]).await;
    sim.tell(&fleet[..1], EventKind::Entered(State::Stopping)).await;
    let new = sim.world().fleet(1, "web");
    sim.started(&new).await;
    assert_eq!(sim.world().members(&web).len(), 2);
    assert_eq!(sim.world().count(Action::Attributes), 0);
}

#[tokio::test(start_paused = true)]
async fn a_last_drain_does_not_pass_on_a_floor_that_a_failed_read_has_set() {
    for fault in [None, Some(FaultKind::Denied), Some(FaultKind::Passing)] {
        let (sim, _, fleet) = lopsided(false);
        sim.world().weather.broken = fault.map(|kind| (Action::Attributes, None, kind));
        assert_eq!(gate(&sim).drain(&fleet[..1], LAST).await.is_ok(), fault.is_none(), "{fault:?}");
    }
}

/// The second instance fails its health checks.
fn with_a_broken_member() -> (Sim, Vec<InstanceId>) {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let fleet = sim.world().serving(&web, 2, "web");
    sim.world().edit(&fleet[1]).sick = true;
    (sim, fleet)
}

fn writes(sim: &Sim) -> [usize; 2] {
    [Action::Write, Action::TagWrite].map(|action| sim.world().count(action))
}

#[tokio::test(start_paused = true)]
async fn a_scale_in_onto_a_broken_survivor_fails_halfway_and_leaves_nothing() {
    let ((sim, fleet), start) = (with_a_broken_member(), Instant::now());
    let error = gate(&sim).drain(&fleet[..1], LAST).await.unwrap_err().to_string();
    assert!(error.contains(&fleet[1].to_string()) && error.contains("outage"), "{error}");
    assert_eq!((writes(&sim)[0], start.elapsed().as_secs() / 10), (0, 44));
    assert!(!sim.world().machines[&fleet[0]].tags.contains_key(DRAIN_KEY));
}

#[tokio::test(start_paused = true)]
async fn a_last_drain_finds_a_spot_member_that_is_launched_while_its_listing_hangs() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    sim.world().tag_group(&web, FLOOR_KEY, "1");
    let last = sim.world().serving(&web, 1, "web");
    // The gate reads its own instance and the group's members first.
    sim.world().weather.script = Some((Action::Instances, vec![Some(FaultKind::OutOfTime), None, None]));
    let launch_meanwhile = async {
        sleep(Duration::from_secs(2)).await;
        let world = &mut *sim.world();
        let id = world.instance(None);
        world.edit(&id).request = Request::fulfilled(&[(GROUPS_KEY, "web")]);
        id
    };
    let (answer, newcomer) = join(gate(&sim).drain(&last, LAST), launch_meanwhile).await;
    answer.unwrap();
    assert_eq!(sim.world().members(&web), [newcomer]);
}

/// A roll's command ends, and its instance returns, just before each of the gate's reads of instances in turn.
#[tokio::test(start_paused = true)]
async fn a_last_drain_does_not_rest_on_a_mark_that_its_own_listing_shows_gone() {
    fn before_read(world: &mut World, earlier_reads: usize, hook: Hook) {
        let count = move |world: &mut World| match earlier_reads {
            0 => hook(world),
            _ => before_read(world, earlier_reads - 1, hook),
        };
        world.weather.before = Some((Action::Instances, Box::new(count)));
    }
    for earlier_reads in 0.. {
        let sim = Sim::new();
        let [web, api] = ["web", "api"].map(|name| sim.world().group(name, "shared"));
        // Its floor makes the gate list the fleet.
        sim.world().tag_group(&web, FLOOR_KEY, "1");
        let last_of_web = sim.world().serving(&web, 1, "web").remove(0);
        sim.world().serving(&api, 2, "api");
        let rolled = sim.world().instance("api");
        let mark = format!("{} by roll-1", Drain::until(sim.world().now() + Duration::from_secs(1800)));
        sim.world().retag(&rolled, DRAIN_KEY, mark.as_str());
        let (group, id) = (api.clone(), rolled.clone());
        let end_the_roll = move |world: &mut World| {
            world.retag(&id, DRAIN_KEY, None);
            world.register_by_hand(&group, &id);
        };
        before_read(&mut sim.world(), earlier_reads, Box::new(end_the_roll));
        gate(&sim).drain(&[last_of_web, rolled.clone()], LAST).await.unwrap();
        let world = sim.world();
        // A listing of the fleet ends with the Spot requests. No later read is of the rolled instance.
        let listed = world.calls.iter().rposition(|call| call.action == Action::Requests).unwrap();
        if world.calls[..listed].iter().filter(|call| call.action == Action::Instances).count() <= earlier_reads {
            return assert!(earlier_reads > 2);
        }
        assert!(!world.members(&api).contains(&rolled), "after {earlier_reads} reads");
    }
}

/// Terraform ends no instance until every gate has answered.
#[tokio::test(start_paused = true)]
async fn the_gates_of_a_destroy_see_each_other_though_a_floor_or_a_longer_drain_keeps_their_tags_back() {
    let (sim, fleet) = with_a_broken_member();
    let web = sim.world().pools.keys().next().unwrap().clone();
    sim.world().tag_group(&web, FLOOR_KEY, "3");
    let fleet = [fleet, sim.world().serving(&web, 2, "web")].concat();
    sim.world().retag(&fleet[1], DRAIN_KEY, "2099-01-01T00:00:00Z by roll-1: failed");
    let destroy = async |id| gate(&sim.cold()).drain(std::slice::from_ref(id), LAST).await.unwrap();
    futures_util::future::join_all(fleet.iter().map(destroy)).await;
    assert!(sim.world().machines[&fleet[1]].tags[DRAIN_KEY].starts_with("2099-01-01T00:00:00Z by roll-1: failed ("));
}

#[tokio::test(start_paused = true)]
async fn a_broken_member_blocks_no_destroy_of_the_whole_fleet() {
    let (sim, fleet) = with_a_broken_member();
    gate(&sim).drain(&fleet, LAST).await.unwrap();

    let (sim, fleet) = with_a_broken_member();
    let a_moment_later = async {
        sleep(Duration::from_secs(4)).await;
        gate(&sim.cold()).drain(&fleet[1..], LAST).await.unwrap();
    };
    join(gate(&sim).drain(&fleet[..1], LAST), a_moment_later).await.0.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_drain_is_refused_while_another_manager_sends_traffic_unless_that_is_allowed() {
    for (mode, is_attached, unrelated_groups) in [("shared", true, 0), ("", false, 0), ("", false, 40)] {
        let (sim, _, fleet) = lopsided(true);
        (0..unrelated_groups).for_each(|number| _ = sim.world().group(&format!("other-{number}"), ""));
        let theirs = sim.world().group("theirs", mode);
        sim.world().seat(&theirs, &fleet[0], None);
        if is_attached {
            sim.world().scale(&fleet[0], "InService");
            sim.world().attached = Some(theirs);
        }
        let error = gate(&sim).drain(&fleet[..1], PLAIN).await.unwrap_err().to_string();
        assert!(error.contains("theirs") && writes(&sim) == [0, 0], "{error}");
        gate(&sim).drain(&fleet[..1], DrainRequest { allows_other_groups: true, ..PLAIN }).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn another_vpcs_group_refuses_a_drain_unless_the_address_is_a_twins_or_no_balancer_uses_it() {
    for (has_a_twin, has_a_balancer, is_refused) in [(false, true, true), (true, true, false), (false, false, false)] {
        let (sim, _, fleet) = lopsided(true);
        let edge = sim.world().group_of(Kind::Ip(Family::V4), "edge", "");
        let address = sim.world().machines[&fleet[0]].addresses[0];
        sim.world().pool(&edge).group.vpc = Some(PEERED_VPC.into());
        sim.world().pool(&edge).group.balancer.take_if(|_| !has_a_balancer);
        sim.world().seat(&edge, &fleet[0], None).zone = Some(if has_a_twin { ZONES[0] } else { "all" }.into());
        if has_a_twin {
            let mut world = sim.world();
            let twin = world.instance(None);
            (world.edit(&twin).vpc, world.edit(&twin).addresses) = (PEERED_VPC, vec![address]);
        }
        let error = gate(&sim).drain(&fleet[..1], PLAIN).await.err().map(|error| error.to_string());
        assert_eq!(error.map(|error| error.contains("edge") && writes(&sim) == [0, 0]), is_refused.then_some(true));
    }
}

#[tokio::test(start_paused = true)]
async fn a_forced_drain_writes_nothing_after_a_search_that_has_failed() {
    for kind in [FaultKind::Denied, FaultKind::Throttled] {
        let (sim, _, fleet) = lopsided(true);
        let theirs = sim.world().group("theirs", "");
        sim.world().weather.broken = Some((Action::Targets, Some(theirs), kind));
        let error = gate(&sim).drain(&fleet[..1], DrainRequest::of(DrainKind::ForGood { is_forced: true })).await;
        assert!(error.is_err() && writes(&sim) == [0, 0], "{error:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_drain_carries_out_no_removal_that_the_half_is_holding() {
    for (kind, is_refused) in [
        (DrainKind::Timed { lasts: None }, true),
        (DrainKind::ForGood { is_forced: false }, true),
        (DrainKind::ForGood { is_forced: true }, false),
        (DrainKind::Last { lasts: None }, false),
    ] {
        let sim = Sim::new();
        let web = sim.world().group("web", "shared");
        let retagged = sim.world().serving(&web, 8, "");
        sim.world().serving(&web, 2, "web");
        let error = gate(&sim).drain(&retagged[..1], DrainRequest::of(kind)).await.err().map(|each| each.to_string());
        let says_why = |error: String| error.contains("nothing would put") && writes(&sim) == [0, 0];
        assert_eq!(error.map(says_why), is_refused.then_some(true), "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_drain_for_good_does_not_begin_while_its_floor_cannot_be_judged() {
    let request = DrainRequest::of(DrainKind::ForGood { is_forced: false });
    for (state, fault) in
        [("InService", Some(FaultKind::Passing)), ("InService", Some(FaultKind::Denied)), ("Pending:Wait", None)]
    {
        let sim = Sim::new();
        let web = sim.world().group("web", "shared");
        let last = sim.world().serving(&web, 1, "web");
        sim.world().scale(&last[0], state);
        sim.world().weather.broken = fault.map(|kind| (Action::Scaling, None, kind));
        gate(&sim).drain(&last, request).await.unwrap_err();
        assert!(sim.world().machines[&last[0]].tags.get(DRAIN_KEY).is_none_or(|tag| tag != "true"), "{state}");
        assert_eq!(sim.world().members(&web).len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_drain_for_good_that_someone_has_ended_fails_and_empties_no_group() {
    let (sim, web, fleet) = lopsided(true);
    let request = DrainRequest::of(DrainKind::ForGood { is_forced: false });
    let swap = async {
        sleep(Duration::from_secs(30)).await;
        sim.world().retag(&fleet[0], DRAIN_KEY, None);
        fleet[1..].iter().for_each(|id| _ = sim.world().retag(id, DRAIN_KEY, "true"));
        sim.cold().sweep().await;
    };
    let error = join(gate(&sim).drain(&fleet[..1], request), swap).await.0.unwrap_err().to_string();
    assert!(error.contains("someone has changed or removed"), "{error}");
    sim.sweep().await;
    assert_eq!(sim.world().members(&web).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn drains_for_good_keep_the_floor_even_at_the_same_moment_unless_they_are_forced() {
    for (is_forced, left) in [(false, 1), (true, 0)] {
        let (sim, web, fleet) = lopsided(true);
        let request = DrainRequest::of(DrainKind::ForGood { is_forced });
        let drain = async |id| gate(&sim.cold()).drain(std::slice::from_ref(id), request).await.is_ok();
        let passed = join_all(fleet.iter().map(drain)).await;
        sim.sweep().await;
        assert_eq!(sim.world().members(&web).len(), left);
        for (id, has_passed) in fleet.iter().zip(passed) {
            let tag = sim.world().machines[id].tags.get(DRAIN_KEY).cloned();
            assert_eq!(tag.as_deref(), has_passed.then_some("true"));
        }
    }
}
