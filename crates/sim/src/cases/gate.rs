//! The gate, against the in-memory cloud.

use std::time::Duration;

use futures_util::future::{join, join_all};
use tokio::time::{Instant, sleep, timeout};

use super::codes;
use crate::world::{DRAIN_TIME, WARM_UP, ZONES};
use crate::{Action, Request, Sim, World};
use targetsync_core::judge::{DrainKind, DrainRequest, ReadyTerms};
use targetsync_core::model::{
    DRAIN_KEY, Drain, FLOOR_KEY, Family, FaultKind, GROUPS_KEY, GroupId, Health, InstanceId, Kind, LABELS_KEY, State,
    ZONE_FLOOR_KEY,
};
use targetsync_engine::gate::{Gate, GateError};

const READY: ReadyTerms = ReadyTerms::GATE;
pub const PLAIN: DrainRequest = DrainRequest::of(DrainKind::Timed { lasts: None });
const DESTROY: DrainRequest = DrainRequest::of(DrainKind::Last { lasts: None });

pub fn gate(sim: &Sim) -> Gate<'_, crate::Client> {
    Gate::new(&sim.function, None, Instant::now() + Duration::from_secs(900), &|_| ())
}

fn service(size: usize, floor: &str) -> (Sim, GroupId, Vec<InstanceId>) {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    sim.world().tag_group(&web, FLOOR_KEY, floor);
    let fleet = sim.world().serving(&web, size, "web");
    (sim, web, fleet)
}

fn count(sim: &Sim, group: &GroupId, health: Option<Health>) -> usize {
    let world = sim.world();
    world.listing(&world.pools[group]).iter().filter(|each| health.is_none_or(|health| each.health == health)).count()
}

fn drain_tag(sim: &Sim, id: &InstanceId) -> Option<String> {
    sim.world().machines[id].tags.get(DRAIN_KEY).cloned()
}

#[tokio::test(start_paused = true)]
async fn drain_returns_once_the_target_is_gone_and_ready_once_it_is_healthy() {
    let (sim, web, fleet) = service(2, "1");
    let end = Drain::Until(sim.world().stamp() + DRAIN_TIME + Duration::from_secs(901));
    gate(&sim).drain(&fleet[..1], PLAIN).await.unwrap();
    assert_eq!((count(&sim, &web, None), drain_tag(&sim, &fleet[0])), (1, Some(end.to_string())));
    assert!(sim.world().count(Action::Targets) <= 40, "one look every 10 seconds");
    gate(&sim).ready(&fleet[..1], READY).await.unwrap();
    assert_eq!((count(&sim, &web, Some(Health::Healthy)), drain_tag(&sim, &fleet[0])), (2, None));
}

#[tokio::test(start_paused = true)]
async fn parallel_drains_take_turns_and_keep_the_floor() {
    let (sim, web, fleet) = service(4, "2");
    let patch = async |id: &InstanceId| {
        let (own, id) = (Sim::in_world(sim.world.clone()), std::slice::from_ref(id));
        gate(&own).drain(id, PLAIN).await.unwrap();
        gate(&own).ready(id, READY).await.unwrap();
    };
    let watch = async {
        for _ in 0..9000 {
            assert!(count(&sim, &web, Some(Health::Healthy)) >= 2);
            sleep(Duration::from_millis(100)).await;
        }
    };
    join(join_all(fleet.iter().map(patch)), watch).await;
    assert_eq!(count(&sim, &web, Some(Health::Healthy)), 4);
}

#[tokio::test(start_paused = true)]
async fn a_drain_steps_back_once_elb_shows_a_rival_whose_tag_ec2_had_hidden() {
    let (sim, web, fleet) = service(2, "1");
    let (rival, end) = (fleet[1].clone(), Drain::Until(sim.world().stamp() + 10 * DRAIN_TIME));
    let goes_at_the_same_moment = move |world: &mut World| {
        world.edit(&rival).tags.insert(DRAIN_KEY.into(), end.to_string());
        world.seat(&web, &rival, None).drained = Some(Instant::now() + DRAIN_TIME);
    };
    sim.world().weather.before = Some((Action::Write, Box::new(goes_at_the_same_moment)));
    let error = gate(&sim).drain(&fleet[..1], PLAIN).await.unwrap_err();
    assert_eq!((error.code(), drain_tag(&sim, &fleet[0])), ("GateTimedOut", None), "{error}");
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_a_stale_read_lacks_is_not_taken_to_have_ended() {
    for (age, kind) in [(0, Kind::Instance(Family::V4)), (10, Kind::Instance(Family::V4)), (10, Kind::Ip(Family::V4))] {
        let sim = Sim::new();
        let web = sim.world().group_of(kind, "web", "exclusive");
        let fleet = sim.world().serving(&web, 2, "web");
        let now = sim.world().stamp();
        sim.world().edit(&fleet[0]).launched = now - age * DRAIN_TIME;
        let is_hidden = async {
            sleep(DRAIN_TIME / 10).await;
            sim.world().weather.staleness = 1000 * DRAIN_TIME;
            sleep(DRAIN_TIME / 10).await;
            sim.world().weather.staleness = Duration::ZERO;
        };
        let drains = async { gate(&sim).drain(&fleet[..1], PLAIN).await.map(|_| count(&sim, &web, None)) };
        assert_eq!(join(drains, is_hidden).await.0.unwrap(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_held_drain_that_allows_other_groups_searches_none_of_them() {
    let (sim, _, fleet) = service(2, "2");
    let theirs = sim.world().group("theirs", "");
    let error = gate(&sim).drain(&fleet[..1], DrainRequest { allows_other_groups: true, ..PLAIN }).await.unwrap_err();
    let was_searched =
        sim.world().calls.iter().any(|call| call.action == Action::Targets && call.groups == [theirs.clone()]);
    assert!(error.to_string().contains("min-healthy") && !was_searched, "{error}");
}

#[tokio::test(start_paused = true)]
async fn parallel_drains_take_turns_in_each_zone() {
    let (sim, web, fleet) = service(4, "1");
    sim.world().tag_group(&web, ZONE_FLOOR_KEY, "1");
    fleet[2..].iter().for_each(|id| sim.world().edit(id).zone = ZONES[1]);
    let patch = async |id: &InstanceId| {
        let (own, id) = (Sim::in_world(sim.world.clone()), std::slice::from_ref(id));
        gate(&own).drain(id, PLAIN).await.unwrap();
        gate(&own).ready(id, READY).await.unwrap();
    };
    let watch = async {
        for _ in 0..9000 {
            let members = sim.world().members(&web);
            assert!(fleet.chunks(2).all(|zone| zone.iter().any(|id| members.contains(id))));
            sleep(Duration::from_millis(100)).await;
        }
    };
    join(join_all(fleet.iter().map(patch)), watch).await;
}

#[tokio::test(start_paused = true)]
async fn a_drain_that_the_floor_holds_leaves_nothing_and_blocks_no_destroy() {
    let (sim, _, fleet) = service(1, "1");
    let error = gate(&sim).drain(&fleet, PLAIN).await.unwrap_err().to_string();
    assert!(error.contains(&fleet[0].to_string()) && error.contains("min-healthy"), "{error}");
    let (mut destroy, start) = (gate(&sim), Instant::now());
    destroy.drain(&fleet, DESTROY).await.unwrap();
    assert_eq!((codes(&destroy.report), start.elapsed() < Duration::from_secs(4)), (vec!["held_floor"], true));
    assert_eq!([Action::Write, Action::TagWrite].map(|action| sim.world().count(action)), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_tag_that_is_taken_back_is_as_it_was() {
    let (sim, _, fleet) = service(2, "1");
    sim.world().retag(&fleet[0], DRAIN_KEY, "false");
    let rival = fleet[1].clone();
    sim.world().weather.before =
        Some((Action::TagWrite, Box::new(move |world| _ = world.retag(&rival, DRAIN_KEY, "2099-01-01T00:00:00Z"))));
    assert!(gate(&sim).drain(&fleet[..1], PLAIN).await.is_err());
    assert_eq!((drain_tag(&sim, &fleet[0]).as_deref(), sim.world().count(Action::Write)), (Some("false"), 0));
}

#[tokio::test(start_paused = true)]
async fn a_destroy_waits_for_a_member_on_its_way_in() {
    let (sim, web, fleet) = service(1, "1");
    let new = sim.world().fleet(1, "web");
    sim.world().edit(&new[0]).state = State::Pending;
    let other = Sim::in_world(sim.world.clone());
    let starts = async {
        sleep(Duration::from_secs(30)).await;
        sim.world().edit(&new[0]).state = State::Running;
        other.started(&new).await;
    };
    join(gate(&sim).drain(&fleet, DESTROY), starts).await.0.unwrap();
    assert_eq!((count(&sim, &web, None), sim.world().members(&web)), (1, new));
}

#[tokio::test(start_paused = true)]
async fn a_longer_drain_is_kept_and_an_instance_in_no_group_gets_none() {
    let (sim, _, mut fleet) = service(3, "0");
    let before = [Some("true"), Some("2099-01-01T00:00:00Z"), None, None];
    (0..2).for_each(|index| _ = sim.world().retag(&fleet[index], DRAIN_KEY, before[index]));
    sim.world().edit(&fleet[2]).state = State::Terminated;
    fleet.push(sim.world().instance(""));
    gate(&sim).drain(&fleet, PLAIN).await.unwrap();
    assert_eq!(Vec::from_iter(fleet.iter().map(|id| drain_tag(&sim, id))), before.map(|tag| tag.map(String::from)));
}

#[tokio::test(start_paused = true)]
async fn a_killed_drain_ends_by_itself() {
    let (sim, web, fleet) = service(2, "1");
    timeout(Duration::from_secs(10), gate(&sim).drain(&fleet[..1], PLAIN)).await.unwrap_err();
    assert_eq!(sim.world().members(&web), fleet[1..]);
    sleep(DRAIN_TIME + Duration::from_secs(900)).await;
    sim.sweep().await;
    assert_eq!(sim.world().members(&web), fleet);
}

#[tokio::test(start_paused = true)]
async fn ready_fails_at_once_where_waiting_cannot_help() {
    let (sim, _, fleet) = service(2, "1");
    sim.world().group("closed", "");
    sim.world().edit(&fleet[0]).state = State::Stopped;
    sim.world().retag(&fleet[1], DRAIN_KEY, "true");
    let others = [None, Some(""), Some("web wbe"), Some("closed")].map(|list| sim.world().instance(list));
    let fixes = ["start it", "undrain", "names no group", "names no group", "\"wbe\"", "not opted in"];
    for (id, fix) in fleet.into_iter().chain(others).zip(fixes) {
        let error = timeout(Duration::from_secs(1), gate(&sim).ready(&[id], READY)).await.unwrap().unwrap_err();
        assert!(error.code() == "GateRefused" && error.to_string().contains(fix), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn ready_gives_elbs_reason_before_its_deadline_and_needs_no_load_balancer() {
    let (sim, web, fleet) = service(1, "1");
    sim.world().edit(&fleet[0]).sick = true;
    let start = Instant::now();
    let error = gate(&sim).ready(&fleet, READY).await.unwrap_err().to_string();
    assert!(error.ends_with(&format!("{}:80 is unhealthy in web (Target.FailedHealthChecks)", fleet[0])), "{error}");
    assert!(start.elapsed() < Duration::from_secs(900));
    sim.world().pool(&web).group.balancer = None;
    timeout(WARM_UP, gate(&Sim::in_world(sim.world.clone())).ready(&fleet, READY)).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_preview_writes_nothing_and_waits_for_nothing() {
    let (sim, _, fleet) = service(2, "1");
    let new = [Some("web"), None].map(|list| sim.world().instance(list));
    let (start, mut gate) = (Instant::now(), gate(&sim));
    gate.preview_ready(&new, READY).await.unwrap();
    gate.preview_drain(&fleet[..1], PLAIN).await.unwrap();
    assert_eq!((gate.report.changes.len(), start.elapsed() < Duration::from_secs(1)), (2, true));
    assert_eq!(codes(&gate.report), ["would_be_refused"]);
    assert_eq!([Action::Write, Action::TagWrite].map(|action| sim.world().count(action)), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_paused_stack_opens_no_gate_that_needs_a_write() {
    let (mut sim, _, fleet) = service(2, "1");
    sim.function.settings.dry_run = true;
    let (new, start) = (sim.world().fleet(1, "web"), Instant::now());
    for refused in [gate(&sim).ready(&new, READY).await, gate(&sim).drain(&fleet[..1], DESTROY).await] {
        assert!(refused.unwrap_err().to_string().contains("dry run"));
    }
    gate(&sim).ready(&fleet, READY).await.unwrap();
    assert!(start.elapsed() < Duration::from_secs(2));
    assert_eq!([Action::Write, Action::TagWrite].map(|action| sim.world().count(action)), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_take_back_outlasts_throttling_and_spares_a_tag_that_someone_has_set_since() {
    for (since, expected) in [(None, "2027-01-15T08:05:00Z"), (Some("true"), "true")] {
        let (sim, _, fleet) = service(2, "1");
        sim.world().retag(&fleet[1], DRAIN_KEY, "2027-01-15T08:05:00Z");
        let (rival, own) = (fleet[0].clone(), fleet[1].clone());
        let collide = move |world: &mut World| {
            world.retag(&rival, DRAIN_KEY, "2099-01-01T00:00:00Z");
            let someone =
                move |world: &mut World| since.into_iter().for_each(|tag| _ = world.retag(&own, DRAIN_KEY, tag));
            world.weather.before = Some((Action::InstanceTags, Box::new(someone)));
        };
        sim.world().weather.before = Some((Action::TagWrite, Box::new(collide)));
        sim.world().weather.script = Some((Action::InstanceTags, vec![Some(FaultKind::Throttled); 12]));
        let mut gate =
            Gate::new(&sim.function, Some(Duration::from_secs(2)), Instant::now() + Duration::from_secs(900), &|_| ());
        assert!(gate.drain(&fleet[1..], PLAIN).await.is_err());
        assert_eq!(drain_tag(&sim, &fleet[1]).as_deref(), Some(expected));
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_drain_fails_only_if_no_longer_tag_stands() {
    for (standing, error) in [(None, Some("GateRefused")), (Some("2099-01-01T00:00:00Z"), None)] {
        let (sim, _, fleet) = service(2, "1");
        sim.world().retag(&fleet[0], DRAIN_KEY, standing);
        let short = DrainRequest::of(DrainKind::Timed { lasts: Some(Duration::from_secs(30)) });
        assert_eq!(gate(&sim).drain(&fleet[..1], short).await.as_ref().err().map(GateError::code), error);
    }
}

#[tokio::test(start_paused = true)]
async fn a_drain_that_runs_out_of_time_names_the_tag_that_stays_and_a_second_call_goes_on() {
    let (sim, web, fleet) = service(2, "1");
    let mut hasty =
        Gate::new(&sim.function, Some(Duration::from_secs(60)), Instant::now() + Duration::from_secs(900), &|_| ());
    let error = hasty.drain(&fleet[..1], PLAIN).await.unwrap_err().to_string();
    assert!(error.ends_with(&format!("= {} stays on {}", drain_tag(&sim, &fleet[0]).unwrap(), fleet[0])), "{error}");
    gate(&sim).drain(&fleet[..1], PLAIN).await.unwrap();
    assert_eq!((count(&sim, &web, None), sim.world().count(Action::Write)), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_last_drain_of_a_whole_fleet_drains_those_that_the_floor_can_spare() {
    let (sim, web, fleet) = service(3, "1");
    let mut gate = gate(&sim);
    gate.drain(&fleet, DESTROY).await.unwrap();
    assert_eq!((count(&sim, &web, None), codes(&gate.report)), (1, vec!["held_floor"]));
}

#[tokio::test(start_paused = true)]
async fn a_last_drain_does_not_count_on_a_member_that_elb_refuses() {
    let (sim, _, fleet) = service(1, "1");
    let refused = sim.world().instance("web");
    sim.world().edit(&refused).unsupported = true;
    let answer = gate(&sim).drain(&fleet, DESTROY).await;
    assert_eq!(answer.unwrap_err().code(), "GateRefused");
}

#[tokio::test(start_paused = true)]
async fn a_gate_sees_a_label_that_is_newer_than_the_cache_or_than_its_own_first_look() {
    for is_added_later in [false, true] {
        let (sim, web, fleet) = service(1, "1");
        (0..50).for_each(|number| _ = sim.world().group(&format!("g{number}"), ""));
        let edge = sim.world().group("edge", "shared");
        sim.world().tag_group(&web, LABELS_KEY, "site");
        sim.world().retag(&fleet[0], GROUPS_KEY, "@site");
        sim.world().seat(&web, &fleet[0], None).checked += Duration::from_secs(if is_added_later { 100 } else { 0 });
        sim.sweep().await;
        let label = async {
            sleep(Duration::from_secs(if is_added_later { 30 } else { 0 })).await;
            sim.world().tag_group(&edge, LABELS_KEY, "site");
        };
        join(label, gate(&sim).ready(&fleet, READY)).await.1.unwrap();
        assert_eq!(count(&sim, &edge, Some(Health::Healthy)), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn ready_leaves_a_drain_that_someone_sets_while_it_waits() {
    let (sim, _, fleet) = service(2, "1");
    sim.world().edit(&fleet[0]).sick = true;
    let someone = async {
        sleep(Duration::from_secs(5)).await;
        sim.world().retag(&fleet[0], DRAIN_KEY, "2099-01-01T00:00:00Z");
    };
    let error = join(someone, gate(&sim).ready(&fleet[..1], READY)).await.1.unwrap_err().to_string();
    assert!(error.contains("someone else") && drain_tag(&sim, &fleet[0]).is_some(), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_waiting_gate_is_cheap_among_many_groups_and_cheaper_when_it_is_throttled() {
    for (floor, throttled, most) in [("2", None, 10), ("1", None, 10), ("2", Some(Action::Targets), 4)] {
        let (sim, web, fleet) = service(2, floor);
        (0..400)
            .for_each(|number| _ = sim.world().group(&format!("g{number}"), if number < 90 { "shared" } else { "" }));
        sim.world().tag_group(&web, LABELS_KEY, "site");
        sim.world().retag(&fleet[0], GROUPS_KEY, "@site");
        let count = async {
            // The search of all 400 is over by then.
            sleep(Duration::from_secs(120)).await;
            sim.world().weather.broken = throttled.map(|action| (action, None, FaultKind::Throttled));
            for _ in 0..10 {
                sim.world().calls.clear();
                sleep(Duration::from_secs(20)).await;
                assert!(sim.world().calls.iter().filter(|call| call.action.is_elb()).count() <= most);
            }
        };
        _ = join(count, gate(&sim).drain(&fleet[..1], PLAIN)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_last_drain_registers_a_newcomer_that_elb_lags_and_cancels_no_drain_for_it() {
    for is_taken_out in [false, true] {
        let (sim, web, fleet) = service(1, "1");
        let new = sim.world().instance("web");
        let (now, group) = (sim.world().stamp(), web.clone());
        sim.world().weather.elb_lag = Duration::from_secs(4);
        sim.world().edit(&new).launched = now;
        sim.world().edit(&new).request = Request::fulfilled(&[]);
        let draining = Instant::now() + 10 * DRAIN_TIME;
        let take_out =
            move |world: &mut World| is_taken_out.then(|| world.seat(&group, &new, None).drained = Some(draining));
        sim.world().weather.before = Some((Action::Requests, Box::new(move |world| _ = take_out(world))));
        assert_eq!(gate(&sim).drain(&fleet, DESTROY).await.is_err(), is_taken_out);
        assert_eq!(sim.world().members(&web) == fleet, is_taken_out);
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_that_was_searched_is_searched_again_if_the_instance_has_named_it_since() {
    let (sim, _, fleet) = service(2, "1");
    let api = sim.world().group("api", "shared");
    sim.world().tag_group(&api, FLOOR_KEY, "0");
    let joins_and_leaves = async {
        sleep(Duration::from_secs(100)).await;
        sim.world().retag(&fleet[0], GROUPS_KEY, "web,api");
        sim.world().seat(&api, &fleet[0], None);
        sleep(Duration::from_secs(100)).await;
        sim.world().retag(&fleet[0], GROUPS_KEY, "web");
    };
    join(gate(&sim).drain(&fleet[..1], PLAIN), joins_and_leaves).await.0.unwrap();
    assert_eq!(count(&sim, &api, None), 0);
}

#[tokio::test(start_paused = true)]
async fn a_last_drain_looks_again_if_its_search_for_newcomers_shows_a_member_back_in_service() {
    let (sim, web, fleet) = service(2, "1");
    sim.world().scale(&fleet[1], "Standby");
    let member = fleet[1].clone();
    sim.world().weather.before = Some((Action::Requests, Box::new(move |world| world.scale(&member, "InService"))));
    gate(&sim).drain(&fleet[..1], DESTROY).await.unwrap();
    assert_eq!(sim.world().members(&web), fleet[1..]);
}

#[tokio::test(start_paused = true)]
async fn ready_does_not_rest_on_a_look_from_before_its_own_writes() {
    let (sim, _, fleet) = service(1, "1");
    let id = fleet[0].clone();
    sim.world().retag(&id, DRAIN_KEY, "2020-01-01T00:00:00Z");
    sim.world().weather.before =
        Some((Action::TagWrite, Box::new(move |world| _ = world.retag(&id, GROUPS_KEY, "wbe"))));
    assert_eq!(gate(&sim).ready(&fleet, READY).await.unwrap_err().code(), "GateRefused");
}

#[tokio::test(start_paused = true)]
async fn a_group_that_was_searched_is_searched_again_if_the_instance_gets_another_address() {
    let (sim, _, fleet) = service(2, "1");
    let addr = sim.world().group_of(Kind::Ip(Family::V4), "addr", "exclusive");
    sim.world().tag_group(&addr, FLOOR_KEY, "0");
    let takes_a_listed_address = async {
        sleep(Duration::from_secs(100)).await;
        sim.world().readdress(&fleet[0]);
        sim.world().seat(&addr, &fleet[0], None);
    };
    join(gate(&sim).drain(&fleet[..1], PLAIN), takes_a_listed_address).await.0.unwrap();
    assert_eq!(count(&sim, &addr, None), 0);
}
