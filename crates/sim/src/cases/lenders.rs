//! Groups that another account lends.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::accounts::{ACCOUNT, LENDER, NEIGHBOUR};
use crate::world::DRAIN_TIME;
use crate::{Action, Sim, World};
use targetsync_core::judge::{DrainKind, DrainRequest, ReadyTerms};
use targetsync_core::model::{
    ACCOUNT_KEY, ADMIT_KEY, EventKind, FLOOR_KEY, Family, FaultKind, GROUPS_KEY, GroupId, InstanceId, Kind, LABELS_KEY,
    MODE_KEY, State, Tags,
};
use targetsync_engine::gate::{Gate, GateError};
use targetsync_engine::reconcile::{Cause, Report};

const OUTAGES: [FaultKind; 3] = [FaultKind::Denied, FaultKind::Passing, FaultKind::OutOfTime];

/// An own group `web`, and `edge` from the first of two lenders.
fn account() -> (Sim, GroupId, GroupId) {
    let sim = Sim::new().borrowing(&[LENDER, NEIGHBOUR]);
    let web = sim.world().group("web", "exclusive");
    let edge = sim.world().lent_group(LENDER, "edge");
    (sim, web, edge)
}

fn codes(report: &Report) -> Vec<&str> {
    report.problems.iter().map(|problem| problem.kind.code()).collect()
}

fn fail(sim: &Sim, lender: &str, how: FaultKind) {
    sim.world().weather.lenders_down.insert(lender.into(), how);
}

fn gate(sim: &Sim) -> Gate<'_, crate::Client> {
    Gate::new(&sim.function, Some(Duration::from_secs(400)), Instant::now() + Duration::from_secs(900), &|_| ())
}

async fn drain(sim: &Sim, id: &InstanceId) -> Result<Report, GateError> {
    let request = crate::cases::gate::PLAIN;
    let mut gate = gate(sim);
    gate.drain(std::slice::from_ref(id), request).await.map(|_| gate.report)
}

#[tokio::test(start_paused = true)]
async fn an_event_for_own_groups_calls_no_lender() {
    let (sim, web, _) = account();
    let twin = sim.world().lent_group(LENDER, "web");
    let fleet = sim.world().fleet(1, "web");
    sim.started(&fleet).await;
    assert!(sim.world().calls.iter().all(|call| call.lender.is_none() && call.action != Action::Identity));
    sim.sweep().await;
    let world = sim.world();
    assert_eq!((world.members(&web), world.members(&twin)), (fleet, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_name_that_two_lenders_lend_is_ambiguous_and_one_that_is_not_lent_is_unknown() {
    let (sim, _, edge) = account();
    let other = sim.world().lent_group(NEIGHBOUR, "edge");
    let fleet = sim.world().fleet(1, "edge");
    assert_eq!(codes(&sim.started(&fleet).await), ["ambiguous_name"]);
    sim.world().tag_group(&other, ACCOUNT_KEY, &format!("{ACCOUNT} "));
    assert!(codes(&sim.sweep().await).is_empty());
    sim.world().pool(&edge).tags.remove(ACCOUNT_KEY);
    assert_eq!(codes(&sim.sweep().await), ["unknown_group"]);
    sim.world().retag(&fleet[0], GROUPS_KEY, other.arn());
    assert_eq!(codes(&sim.sweep().await), ["not_lent"]);
    let world = sim.world();
    assert_eq!((world.members(&edge), world.members(&other)), (fleet, vec![]));
}

#[tokio::test(start_paused = true)]
async fn an_edit_and_a_stop_take_an_instance_out_of_a_lent_group_that_it_no_longer_names() {
    let (sim, _, edge) = account();
    let fleet = sim.world().serving(&edge, 3, "web edge");
    let edit = sim.world().retag(&fleet[0], GROUPS_KEY, "web");
    sim.run(&[edit]).await;
    sim.world().retag(&fleet[1], GROUPS_KEY, "");
    sim.world().edit(&fleet[1]).state = State::Stopped;
    sim.cold().tell(&fleet[1..2], EventKind::Entered(State::Stopped)).await;
    assert_eq!(sim.world().members(&edge), fleet[2..]);
}

#[tokio::test(start_paused = true)]
async fn a_lender_that_is_down_delays_no_other_account() {
    for (how, sweeps) in OUTAGES.into_iter().flat_map(|how| [(how, false), (how, true)]) {
        let (sim, web, edge) = account();
        fail(&sim, NEIGHBOUR, how);
        let fleet = ["web", "web edge", "web @site"].map(|list| sim.world().instance(list));
        sim.world().tag_group(&edge, LABELS_KEY, "site");
        let run = async || if sweeps { sim.sweep().await } else { sim.started(&fleet).await };
        _ = timeout(Duration::from_secs(1), run()).await;
        assert_eq!(sim.world().members(&web), fleet, "{how:?} {sweeps}");
        assert_eq!(sim.world().members(&edge), fleet[1..], "{how:?} {sweeps}");

        let report = run().await;
        let blamed = Vec::from_iter(report.failures.iter().flat_map(|failure| failure.causes.clone()));
        assert_eq!(blamed, [if sweeps { Cause::Sweep } else { Cause::Instance(fleet[2].clone()) }], "{how:?}");
        assert!(report.failures[0].to_string().contains(NEIGHBOUR) && report.problems.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_move_to_a_lender_that_is_down_removes_nothing_warm_or_cold() {
    let (sim, web, edge) = account();
    let fleet = sim.world().serving(&web, 3, "web");
    sim.sweep().await;
    fail(&sim, LENDER, FaultKind::Denied);
    sim.world().retag(&fleet[0], GROUPS_KEY, "edge");
    for report in [sim.sweep().await, sim.cold().sweep().await] {
        assert_eq!((codes(&report), report.changes.len()), (vec!["held_unread_lender"], 0));
    }
    sim.world().weather.lenders_down.clear();
    sim.sweep().await;
    let world = sim.world();
    assert_eq!([world.members(&edge), world.members(&web)], [&fleet[..1], &fleet[1..]]);
}

#[tokio::test(start_paused = true)]
async fn a_removal_that_a_failed_read_holds_does_not_count_as_staying() {
    for list in ["edge", "@site"] {
        let (sim, web, _) = account();
        let api = sim.world().group("api", "shared");
        sim.world().tag_group(&api, LABELS_KEY, "site");
        let fleet = [list, ""].map(|list| sim.world().serving(&web, 1, list).remove(0));
        match list {
            "edge" => fail(&sim, LENDER, FaultKind::Passing),
            _ => sim.world().weather.broken = Some((Action::GroupTags, Some(api), FaultKind::Passing)),
        }
        assert!(codes(&sim.sweep().await).contains(&"held_floor"), "{list}");
        assert_eq!(sim.world().members(&web), fleet, "{list}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_gate_passes_an_instance_that_may_ask_for_a_group_of_an_unread_lender() {
    for (how, list) in OUTAGES.into_iter().flat_map(|how| [(how, "web edge"), (how, "@site")]) {
        let (sim, web, edge) = account();
        [&web, &edge].iter().for_each(|id| sim.world().tag_group(id, LABELS_KEY, "site"));
        let fleet = sim.world().serving(&web, 2, list);
        fleet.iter().for_each(|id| _ = sim.world().seat(&edge, id, None));
        fail(&sim, LENDER, how);
        let ready = gate(&sim).ready(&fleet[..1], ReadyTerms::GATE).await.unwrap_err();
        let drained = drain(&sim, &fleet[0]).await.unwrap_err();
        assert!([ready, drained].iter().all(|error| error.to_string().contains(LENDER)), "{how:?} {list}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_drain_searches_the_lenders() {
    let (sim, web, edge) = account();
    let fleet = sim.world().serving(&web, 2, "web");
    let member = sim.world().serving(&edge, 1, "edge");
    sim.world().seat(&edge, &fleet[0], None);
    assert!(codes(&drain(&sim, &fleet[0]).await.unwrap()).is_empty());
    assert_eq!(sim.world().members(&edge), member);
}

/// The instance names `web` alone, and a lent group that has been edited in one of these ways still lists it.
#[tokio::test(start_paused = true)]
async fn nothing_says_drained_while_a_lender_cannot_be_read() {
    let edits =
        [(MODE_KEY, None), (ACCOUNT_KEY, None), (ADMIT_KEY, Some("")), (LABELS_KEY, Some("x")), (FLOOR_KEY, None)];
    // A listing that never ends fails though each of its calls succeeds.
    let outages = || OUTAGES.map(Some).into_iter().chain([None]);
    for ((key, value), how) in edits.into_iter().flat_map(|edit| outages().map(move |how| (edit, how))) {
        let (sim, web, edge) = account();
        let fleet = sim.world().serving(&web, 3, "web");
        fleet.iter().for_each(|id| _ = sim.world().seat(&edge, id, None));
        sim.world().pool(&edge).tags.remove(key);
        value.inspect(|value| sim.world().tag_group(&edge, key, value));
        match how {
            Some(how) => fail(&sim, LENDER, how),
            None => sim.world().weather.endless_listing = Some(LENDER.into()),
        }
        for kind in [DrainKind::Timed { lasts: None }, DrainKind::Last { lasts: None }] {
            let error = gate(&sim).drain(&fleet[..1], DrainRequest::of(kind)).await.unwrap_err();
            assert!(error.to_string().contains(LENDER), "{key} {how:?}: {error}");
        }
        assert_eq!([Action::Write, Action::TagWrite].map(|action| sim.world().count(action)), [0, 0]);

        sim.world().scale(&fleet[1], "Terminating:Wait");
        sim.sweep().await;
        sleep(DRAIN_TIME).await;
        sim.sweep().await;
        let world = sim.world();
        assert_eq!((world.members(&web).len(), world.count(Action::Hook)), (2, 0), "{key} {how:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lent_group_that_fails_after_it_was_seen_is_still_waited_for() {
    let (sim, web, edge) = account();
    let fleet = sim.world().serving(&web, 2, "web");
    sim.world().seat(&edge, &fleet[0], None).drained = Some(Instant::now() + 10 * DRAIN_TIME);
    let fails = move |world: &mut World| world.weather.broken = Some((Action::Targets, Some(edge), FaultKind::Passing));
    sim.world().weather.before = Some((Action::Write, Box::new(fails)));
    assert!(drain(&sim, &fleet[0]).await.unwrap_err().to_string().contains("edge could not be read"));
}

#[tokio::test(start_paused = true)]
async fn a_lenders_floor_is_judged_before_anything_is_written() {
    let (sim, web, edge) = account();
    let fleet = sim.world().serving(&web, 2, "web");
    sim.world().seat(&edge, &fleet[0], None);
    assert!(drain(&sim, &fleet[0]).await.unwrap_err().to_string().contains("in edge, not removed: 0 serving"));
    assert_eq!([Action::Write, Action::TagWrite].map(|action| sim.world().count(action)), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_group_that_was_taken_back_with_the_instance_in_it_refuses_the_drain() {
    let takes_back: [fn(&mut Tags); _] = [
        |tags| _ = tags.remove(ACCOUNT_KEY),
        |tags| _ = tags.insert(ACCOUNT_KEY.into(), NEIGHBOUR.into()),
        Tags::clear,
    ];
    for (take_back, list) in takes_back.into_iter().flat_map(|how| [(how, "@site"), (how, "edge")]) {
        let (sim, _, edge) = account();
        sim.world().tag_group(&edge, LABELS_KEY, "site");
        let fleet = sim.world().serving(&edge, 2, list);
        take_back(&mut sim.world().pool(&edge).tags);
        assert!(drain(&sim, &fleet[0]).await.unwrap_err().to_string().contains("does not lend"), "{list}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lender_is_never_told_our_name_for_a_zone() {
    let (sim, _, edge) = account();
    sim.world().pool(&edge).is_cross_zone = false;
    let fleet = sim.world().fleet(1, "edge");
    sim.world().peer(&fleet[0]);
    assert_eq!(codes(&sim.started(&fleet).await), ["target_refused"]);
    assert_eq!(sim.world().members(&edge), []);
}

#[tokio::test(start_paused = true)]
async fn only_a_group_of_addresses_can_be_lent_and_its_owner_keeps_off_it() {
    let (sim, web, _) = account();
    let by_id = sim.world().group_in(LENDER, Kind::Instance(Family::V4), "ids", "shared");
    sim.world().tag_group(&by_id, ACCOUNT_KEY, ACCOUNT);
    sim.world().tag_group(&web, ACCOUNT_KEY, "a typo");
    sim.world().serving(&web, 2, None);
    sim.world().instance("web");
    let report = sim.sweep().await;
    assert_eq!((codes(&report), report.changes.len()), (vec!["lent_out", "lent_group_not_ip"], 0));
}

#[tokio::test(start_paused = true)]
async fn a_role_in_our_own_account_is_refused() {
    let sim = Sim::new().borrowing(&[ACCOUNT]);
    sim.world().group("web", "shared");
    sim.world().instance("web");
    let report = sim.sweep().await;
    assert!(report.changes.is_empty() && report.failures[0].to_string().contains("this very account"));
}
