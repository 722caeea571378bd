//! Addresses that are not unique, reads that leave things out, and calls that need more than a retry.

use std::time::Duration;

use futures_util::future::join;
use tokio::time::{Instant, sleep};

use super::gate::{PLAIN, gate};
use super::{blamed, codes};
use crate::world::{DRAIN_TIME, TWIN_VPC, World};
use crate::{Action, Request, Sim};
use targetsync_core::model::{
    ADMIT_KEY, DRAIN_KEY, EventKind, FLOOR_KEY, Family, FaultKind, GROUPS_KEY, GroupId, InstanceId, Kind, LABELS_KEY,
    MODE_KEY, State,
};
use targetsync_engine::reconcile::{Cause, Trigger};

fn ip_group(sim: &Sim) -> GroupId {
    sim.world().group_of(Kind::Ip(Family::V4), "web", "exclusive")
}

fn spot_member(sim: &Sim, group: &GroupId, groups: &str) -> [InstanceId; 1] {
    let id = sim.world().serving(group, 1, groups).remove(0);
    sim.world().edit(&id).request = Request::fulfilled(&[]);
    [id]
}

/// Moves `twin` to another VPC, with the same addresses as `original`.
fn make_twin(world: &mut World, twin: &InstanceId, original: &InstanceId) {
    let addresses = world.machines[original].addresses.clone();
    let machine = world.edit(twin);
    (machine.vpc, machine.addresses) = (TWIN_VPC, addresses);
}

#[tokio::test(start_paused = true)]
async fn a_twin_in_another_vpc_takes_no_target_with_it() {
    for (twins_list, is_peered) in [("", true), ("web", true), ("web", false)] {
        let sim = Sim::new();
        let web = ip_group(&sim);
        let [member, twin] = ["web", twins_list].map(|list| sim.world().instance(list));
        {
            let mut world = sim.world();
            is_peered.then(|| world.peer(&member));
            world.seat(&web, &member, None);
            make_twin(&mut world, &twin, &member);
        }
        let drained = sim.world().retag(&twin, DRAIN_KEY, "true");
        sim.run(&[drained]).await;
        sim.world().edit(&twin).state = State::Stopping;
        sim.tell(&[twin], EventKind::Entered(State::Stopping)).await;
        sim.sweep().await;
        assert_eq!(sim.world().members(&web), [member], "{twins_list:?} {is_peered}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_address_that_one_instance_has_left_behind_stays_for_the_twin_that_wants_it() {
    let sim = Sim::new();
    let web = ip_group(&sim);
    let [moved, twin] = ["web"; 2].map(|list| sim.world().instance(list));
    {
        let mut world = sim.world();
        world.peer(&moved);
        world.seat(&web, &moved, None);
        make_twin(&mut world, &twin, &moved);
        world.readdress(&moved);
        world.seat(&web, &moved, None);
    }
    assert!(sim.sweep().await.changes.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_twin_that_is_not_admitted_takes_no_target_with_it() {
    let sim = Sim::new();
    let web = ip_group(&sim);
    let [twin, member] = ["web"; 2].map(|list| sim.world().instance(list));
    {
        let mut world = sim.world();
        world.tag_group(&web, ADMIT_KEY, "blue");
        world.tag_group(&web, FLOOR_KEY, "0");
        world.peer(&member);
        world.edit(&member).profile = Some("blue");
        world.seat(&web, &member, None);
        make_twin(&mut world, &twin, &member);
    }
    assert!(sim.sweep().await.changes.is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_address_stays_while_its_spot_request_is_hidden_or_shows_no_tags() {
    for (hides, drops, expected) in [(1.0, 0.0, &["held_unseen_request"][..]), (0.0, 1.0, &[])] {
        let sim = Sim::new();
        let web = ip_group(&sim);
        sim.world().serving(&web, 2, "web");
        let heir = sim.world().serving(&web, 1, None).remove(0);
        sim.world().edit(&heir).request = Request::fulfilled(&[(GROUPS_KEY, "web")]);
        sim.world().weather.hides_requests = hides;
        sim.world().weather.drops_tags = drops;
        assert_eq!(codes(&sim.sweep().await), expected);
        assert_eq!(sim.world().count(Action::Write), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_address_is_found_without_listing_the_fleet() {
    let sim = Sim::new();
    let web = ip_group(&sim);
    let fleet = sim.world().serving(&web, 20, "web");
    sim.world().fleet(3000, "other");
    sim.world().edit(&fleet[0]).state = State::Terminated;
    assert_eq!(sim.tell(&fleet[..1], EventKind::Entered(State::Terminated)).await.changes.len(), 1);
    assert_eq!(sim.world().count(Action::Instances), 2);
}

#[tokio::test(start_paused = true)]
async fn a_warning_reaches_a_group_made_or_labelled_since_the_last_look() {
    for (other_groups, is_made_later) in [(0, false), (0, true), (100, true)] {
        let sim = Sim::new();
        (0..other_groups).for_each(|number| _ = sim.world().group(&format!("g{number}"), ""));
        let (old, mut new) = (sim.world().group("old", "shared"), GroupId::Classic("".into()));
        new = if is_made_later { new } else { sim.world().group("new", "shared") };
        sim.world().tag_group(&old, LABELS_KEY, "web");
        let member = spot_member(&sim, &old, "@web");
        sim.sweep().await;
        new = if is_made_later { sim.world().group("new", "shared") } else { new };
        sim.world().tag_group(&new, LABELS_KEY, "web");
        sim.world().seat(&new, &member[0], None);
        assert_eq!(sim.tell(&member, EventKind::SpotWarning).await.changes.len(), 2, "{other_groups} {is_made_later}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_warning_survives_a_reply_without_tags() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let member = spot_member(&sim, &web, "web");
    sim.world().weather.drops_tags = 1.0;
    sim.tell(&member, EventKind::SpotWarning).await;
    assert_eq!(sim.world().members(&web), []);
}

#[tokio::test(start_paused = true)]
async fn a_stale_read_does_not_undo_what_its_own_event_asked_for() {
    for (before, after, is_draining) in [("false", "true", true), ("true", "false", false)] {
        let sim = Sim::new();
        let web = sim.world().group("web", "shared");
        let id = sim.world().serving(&web, 1, "web").remove(0);
        sim.world().seat(&web, &id, None).drained = is_draining.then(|| Instant::now() + DRAIN_TIME);
        let event = sim.world().retag(&id, DRAIN_KEY, after);
        sim.world().retag(&id, DRAIN_KEY, before);
        let report = sim.run(std::slice::from_ref(&event)).await;
        assert_eq!((sim.world().count(Action::Write), report.should_repeat(&event)), (0, true));
    }
}

#[tokio::test(start_paused = true)]
async fn a_zone_outage_fails_only_the_instances_in_that_zone() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let fleet = sim.world().serving(&web, 10, "web");
    sim.world().weather.in_failed_zone = vec![fleet[3].clone()];
    let report = sim.tell(&fleet, EventKind::Entered(State::Stopping)).await;
    assert!(report.slowest.unwrap() < Duration::from_secs(1));
    assert_eq!(
        (blamed(&report), sim.world().members(&web)),
        (vec![Cause::Instance(fleet[3].clone())], vec![fleet[3].clone()])
    );
}

#[tokio::test(start_paused = true)]
async fn an_id_that_ec2_has_forgotten_fails_no_other() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let fleet = sim.world().serving(&web, 2, "web");
    let ids = [fleet[0].clone(), "i-0123456789abcdef0".parse().unwrap()];
    assert_eq!(codes(&sim.tell(&ids, EventKind::Entered(State::Stopping)).await), ["unknown_instance"]);
    assert_eq!(sim.world().members(&web), fleet[1..]);
}

#[tokio::test(start_paused = true)]
async fn each_page_has_its_own_patience_and_a_stalled_one_is_asked_for_again() {
    let eight_seconds_of_throttling = vec![Some(FaultKind::Throttled); 7];
    let twice = [eight_seconds_of_throttling.clone(), vec![None], eight_seconds_of_throttling].concat();
    for script in [twice, vec![Some(FaultKind::OutOfTime)]] {
        let sim = Sim::new();
        let web = sim.world().group("web", "shared");
        sim.world().fleet(1000, "");
        let fleet = sim.world().fleet(1, "web");
        sim.world().weather.script = Some((Action::Instances, script));
        assert_eq!(sim.sweep().await.failures, []);
        assert_eq!(sim.world().members(&web), fleet);
    }
}

#[tokio::test(start_paused = true)]
async fn a_repeated_page_token_fails_the_listing() {
    let sim = Sim::new();
    sim.world().weather.repeats_tokens = 1.0;
    assert_eq!(sim.sweep().await.failures[0].fault.code, "RepeatedPageToken");
    assert!(sim.world().calls.len() <= 8);
}

#[tokio::test(start_paused = true)]
async fn an_opt_in_that_iam_has_not_seen_yet_is_retried() {
    let sim = Sim::new();
    let web = sim.world().group("web", "");
    let fleet = sim.world().fleet(1, "web");
    sim.world().weather.iam_lag = Duration::from_secs(5);
    sim.world().tag_group(&web, MODE_KEY, "shared");
    assert_eq!(sim.run(&[Trigger::Group { id: web.clone(), has_tags: true, time: None }]).await.failures, []);
    assert_eq!(sim.world().members(&web), fleet);
}

#[tokio::test(start_paused = true)]
async fn each_sweep_gets_good_targets_past_many_refused_ones() {
    for (always_cold, sweeps) in [(false, 10), (true, 4)] {
        let mut sim = Sim::new();
        let web = sim.world().group("web", "shared");
        let kept = sim.world().serving(&web, 1, "web");
        let leaver = sim.world().serving(&web, 1, "").remove(0);
        let fleet = sim.world().fleet(300, "web");
        fleet.iter().step_by(2).for_each(|id| sim.world().edit(id).unsupported = true);
        sim.world().weather.limit_rates();
        let mut members = kept.len();
        for _ in 0..sweeps {
            let report = sim.sweep().await;
            let now = sim.world().members(&web);
            assert!(
                (now.len() > members || members == 151) && !now.contains(&leaver),
                "{members} became {}",
                now.len()
            );
            assert_eq!((report.failures.len(), report.problems.len()), (0, 301 - now.len()));
            members = now.len();
            sim = if always_cold { Sim::in_world(sim.world.clone()) } else { sim };
            sleep(Duration::from_secs(30)).await;
        }
        assert!(always_cold || members == 151, "{members}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_throttled_write_is_followed_by_one_for_every_reclaim() {
    for (script, left) in [(vec![], 2), (vec![Some(FaultKind::Throttled)], 1)] {
        let sim = Sim::new();
        let web = sim.world().group("web", "shared");
        let [warned, marked, _] = [(); 3].map(|()| spot_member(&sim, &web, "web"));
        sim.world().edit(&marked[0]).request.as_mut().unwrap().status = "marked-for-termination";
        sim.world().weather.script = Some((Action::Write, script));
        sim.tell(&warned, EventKind::SpotWarning).await;
        assert_eq!(sim.world().members(&web).len(), left);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_registration_is_not_tried_again_once_a_later_read_speaks_against_it() {
    let edits: [fn(&mut World, &GroupId, &InstanceId); _] = [
        |world, web, _| world.tag_group(web, "targetsync:account", "555555555555"),
        |world, _, mover| _ = world.retag(mover, GROUPS_KEY, "web:81"),
    ];
    for edit in edits {
        let sim = Sim::new();
        let web = sim.world().group("web", "shared");
        let [mover, refused] = ["web"; 2].map(|list| sim.world().instance(list));
        sim.world().seat(&web, &mover, 81);
        sim.world().edit(&refused).unsupported = true;
        let group = web.clone();
        sim.world().weather.before = Some((Action::Write, Box::new(move |world| edit(world, &group, &mover))));
        sim.sweep().await;
        assert_eq!(sim.world().members(&web).len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_registration_is_read_again_once_the_rest_of_the_group_has_been_seen_to() {
    let sim = Sim::new();
    let web = sim.world().group("web", "exclusive");
    let staying = sim.world().serving(&web, 2, "web");
    let [leaves, refused, stranger] = ["web", "web", ""].map(|list| sim.world().instance(list));
    sim.world().seat(&web, &stranger, None);
    sim.world().edit(&refused).unsupported = true;
    sim.world().weather.before = Some((Action::Write, Box::new(move |world| _ = world.retag(&leaves, GROUPS_KEY, ""))));
    sim.sweep().await;
    assert_eq!(sim.world().members(&web), staying);
}

#[tokio::test(start_paused = true)]
async fn a_group_that_is_replaced_during_a_run_is_not_taken_for_a_typo() {
    let sim = Sim::new();
    let [web, api] = ["web", "api"].map(|name| sim.world().group(name, "shared"));
    let fleet = sim.world().serving(&web, 2, "web");
    let replace = move |world: &mut World| {
        world.pools.remove(&api);
        world.group("api", "shared");
    };
    sim.world().weather.before = Some((Action::GroupTags, Box::new(replace)));
    let edit = sim.world().retag(&fleet[0], GROUPS_KEY, "api");
    sim.run(&[edit]).await;
    assert_eq!(sim.world().members(&web), fleet[1..]);
}

#[tokio::test(start_paused = true)]
async fn a_removal_that_waits_for_another_try_is_held_once_the_group_that_it_rests_on_is_gone() {
    let sim = Sim::new();
    let [web, api] = ["web", "api"].map(|name| sim.world().group(name, "shared"));
    let fleet = sim.world().serving(&web, 2, "web");
    let edit = sim.world().retag(&fleet[0], GROUPS_KEY, "api");
    sim.world().weather.broken = Some((Action::Write, None, FaultKind::Throttled));
    let delete_api = async {
        sleep(Duration::from_secs(1)).await;
        sim.world().pools.remove(&api);
        sim.world().weather.broken = Some((Action::Write, Some(web.clone()), FaultKind::Throttled));
        sleep(Duration::from_secs(4)).await;
        sim.world().weather.broken = None;
    };
    let (report, ()) = join(sim.run(&[edit]), delete_api).await;
    assert_eq!(sim.world().members(&web), fleet);
    assert!(codes(&report).contains(&"held_faulty_tags"), "{:?}", codes(&report));
}

#[tokio::test(start_paused = true)]
async fn a_drain_goes_on_watching_an_address_that_is_a_twins_at_first() {
    let sim = Sim::new();
    let web = ip_group(&sim);
    sim.world().group("site", "shared");
    let [leaver, twin] = ["site", "web"].map(|list| sim.world().instance(list));
    {
        let mut world = sim.world();
        world.peer(&leaver);
        make_twin(&mut world, &twin, &leaver);
        world.seat(&web, &twin, None);
    }
    let untag_twin = move |world: &mut World| _ = world.retag(&twin, GROUPS_KEY, "");
    sim.world().weather.before = Some((Action::TagWrite, Box::new(untag_twin)));
    let outcome = gate(&sim).drain(&[leaver], PLAIN).await;
    assert!(outcome.is_err() || sim.world().pool(&web).seats.is_empty(), "drained while its address is listed");
}

#[tokio::test(start_paused = true)]
async fn a_tag_edit_waits_for_elb_to_see_an_instance_that_has_just_started() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let now = sim.world().stamp();
    let id = sim.world().instance("");
    sim.world().edit(&id).launched = now;
    sim.world().weather.elb_lag = Duration::from_secs(4);
    let edit = sim.world().retag(&id, GROUPS_KEY, "web");
    sim.run(&[edit]).await;
    assert_eq!(sim.world().members(&web), [id]);
}

#[tokio::test(start_paused = true)]
async fn a_new_group_waits_for_elb_to_see_an_instance_that_has_just_started() {
    let sim = Sim::new();
    let id = sim.world().instance("web");
    let now = sim.world().stamp();
    sim.world().edit(&id).launched = now;
    sim.world().weather.elb_lag = Duration::from_secs(4);
    let web = sim.world().group("web", "shared");
    sim.run(&[Trigger::Group { id: web.clone(), has_tags: true, time: Some(now) }]).await;
    assert_eq!(sim.world().members(&web), [id]);
}
