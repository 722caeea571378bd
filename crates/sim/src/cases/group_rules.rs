//! A group that selects its members, admits only some, or leaves room for another tool.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::codes;
use crate::world::{DRAIN_TIME, Request};
use crate::{Action, ROLE, Sim};
use targetsync_core::model::{
    ADMIT_KEY, DRAIN_KEY, Drain, EventKind, FLOOR_KEY, FaultKind, GROUPS_KEY, GroupId, InstanceId, REJOIN_KEY,
    SELECT_KEY, State,
};
use targetsync_engine::reconcile::Trigger;

fn group_with(sim: &Sim, mode: &str, key: &str, value: &str) -> GroupId {
    let mut world = sim.world();
    let web = world.group("web", mode);
    world.tag_group(&web, key, value);
    web
}

fn with_role(sim: &Sim, role: &str) -> InstanceId {
    let id = sim.world().instance(None);
    sim.world().retag(&id, ROLE, role);
    id
}

#[tokio::test(start_paused = true)]
async fn a_selected_instance_comes_and_goes_and_has_no_say_elsewhere() {
    let sim = Sim::new();
    let web = group_with(&sim, "shared", SELECT_KEY, "Role=web");
    let theirs = sim.world().group("theirs", "shared");
    let [chosen, other, far] = ["web", "db", "web"].map(|role| with_role(&sim, role));
    sim.world().peer(&far);
    sim.world().seat(&theirs, &chosen, None);
    let chosen = [chosen];
    assert_eq!(codes(&sim.started(&[chosen[0].clone(), other, far]).await), [""; 0]);
    assert!(sim.sweep().await.changes.is_empty() && sim.world().members(&web) == chosen);
    sim.tell(&chosen, EventKind::Entered(State::Stopping)).await;
    assert_eq!([web, theirs].map(|group| sim.world().members(&group).len()), [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_rule_lets_only_departures_through() {
    for (key, value, code) in [
        (SELECT_KEY, "Team=web", "unreadable_select"),
        (ADMIT_KEY, "arn:aws:iam::1:role/web", "unreadable_admit"),
        (REJOIN_KEY, "never", "unreadable_rejoin"),
    ] {
        let sim = Sim::new();
        let web = group_with(&sim, "exclusive", key, value);
        let mut fleet = sim.world().serving(&web, 3, "web");
        fleet.extend(sim.world().serving(&web, 1, None));
        sim.world().instance("web");
        sim.world().edit(&fleet[0]).state = State::Stopped;
        assert!(codes(&sim.sweep().await).contains(&code));
        assert_eq!(sim.world().members(&web), fleet[1..], "{key}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_tag_gets_an_instance_admitted_or_keeps_it_in() {
    let sim = Sim::new();
    let web = group_with(&sim, "shared", ADMIT_KEY, "Blue");
    let admitted = sim.world().serving(&web, 3, "web");
    admitted.iter().for_each(|id| sim.world().edit(id).profile = Some("blue"));
    for list in ["web", "web:81", "web wbe"] {
        let id = sim.world().serving(&web, 1, list).remove(0);
        sim.world().edit(&id).profile = Some("blue-2");
    }
    let outsider = sim.world().fleet(1, "web");
    assert_eq!(codes(&sim.started(&outsider).await), ["not_admitted"]);
    sim.sweep().await;
    assert_eq!(sim.world().members(&web), admitted);

    sim.world().tag_group(&web, ADMIT_KEY, "");
    assert!(codes(&sim.sweep().await).contains(&"held_floor") && sim.world().members(&web) == admitted);
}

#[tokio::test(start_paused = true)]
async fn a_profile_that_may_not_show_yet_removes_nothing() {
    let sim = Sim::new();
    let web = group_with(&sim, "shared", ADMIT_KEY, "blue");
    sim.world().tag_group(&web, FLOOR_KEY, "0");
    let fleet = sim.world().serving(&web, 1, "web");
    let now = sim.world().stamp();
    sim.world().edit(&fleet[0]).launched = now;
    assert!(sim.sweep().await.changes.is_empty());
    sleep(Duration::from_secs(120)).await;
    assert_eq!(sim.sweep().await.changes.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_missing_profile_is_judged_by_when_it_was_read_and_not_by_when_the_run_began() {
    let sim = Sim::new();
    let web = group_with(&sim, "shared", ADMIT_KEY, "blue");
    sim.world().tag_group(&web, FLOOR_KEY, "0");
    let fleet = sim.world().serving(&web, 1, "web");
    let now = sim.world().stamp();
    sim.world().edit(&fleet[0]).launched = now;
    sleep(Duration::from_secs(118)).await;
    sim.world().weather.script = Some((Action::GroupTags, vec![Some(FaultKind::OutOfTime)]));
    let retagged = Trigger::Group { id: web, has_tags: true, time: Some(sim.world().stamp()) };
    assert_eq!(sim.run(&[retagged]).await.changes.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_manual_group_waits_for_a_new_event() {
    for by_the_groups_event in [false, true] {
        let sim = Sim::new();
        let web = group_with(&sim, "shared", REJOIN_KEY, " Manual");
        let fleet = sim.world().serving(&web, 1, "web");
        let event = || match by_the_groups_event {
            true => Trigger::Group { id: web.clone(), has_tags: true, time: Some(sim.world().stamp()) },
            false => sim.world().retag(&fleet[0], DRAIN_KEY, "false"),
        };
        let old = event();
        sim.world().seat(&web, &fleet[0], None).drained = Some(Instant::now() + DRAIN_TIME);
        assert_eq!(codes(&sim.sweep().await), ["left_out"]);
        sleep(DRAIN_TIME).await;
        assert_eq!(codes(&sim.run(&[old, Trigger::Sync]).await), ["left_out"]);
        assert_eq!(sim.world().count(Action::Write), 0);
        sim.run(&[event()]).await;
        assert_eq!(sim.world().members(&web), fleet);
    }
}

#[tokio::test(start_paused = true)]
async fn a_manual_group_still_gets_a_new_launch_and_the_end_of_a_timed_drain() {
    let sim = Sim::new();
    let web = group_with(&sim, "shared", REJOIN_KEY, "manual");
    let fleet = sim.world().fleet(4, "web");
    let ago = |minutes: u64| sim.world().stamp() - Duration::from_secs(60 * minutes);
    let (launched, drains) = (ago(1), [70, 80].map(|minutes| Drain::Until(ago(minutes)).to_string()));
    sim.world().edit(&fleet[0]).launched = launched;
    // The first may have been draining until ten minutes ago, under the longest delay.
    fleet[1..].iter().zip(&drains).for_each(|(id, end)| _ = sim.world().retag(id, DRAIN_KEY, end.as_str()));
    sim.sweep().await;
    assert_eq!(sim.world().members(&web), fleet[..2]);
}

#[tokio::test(start_paused = true)]
async fn a_sweep_reports_a_group_below_the_floor_that_it_sets() {
    for (floor, expected) in [("2", &["below_floor"][..]), ("1", &[])] {
        let sim = Sim::new();
        let web = group_with(&sim, "shared", FLOOR_KEY, floor);
        let fleet = sim.world().serving(&web, 2, "web");
        sim.world().retag(&fleet[0], DRAIN_KEY, "true");
        assert_eq!(codes(&sim.sweep().await), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_selected_instance_keeps_a_port_that_its_hidden_spot_request_may_name() {
    let sim = Sim::new();
    let (web, id) = (group_with(&sim, "shared", SELECT_KEY, "Role=web"), with_role(&sim, "web"));
    sim.world().edit(&id).request = Request::fulfilled(&[(GROUPS_KEY, "web:8443")]);
    [80, 8443].into_iter().for_each(|port| _ = sim.world().seat(&web, &id, port));
    sim.world().weather.hides_requests = 1.0;
    assert_eq!(codes(&sim.sweep().await), ["held_unseen_request"]);
    assert_eq!(sim.world().count(Action::Write), 0);
}

#[tokio::test(start_paused = true)]
async fn a_misspelt_admit_key_admits_no_one_new_and_removes_no_one() {
    for (key, is_admit) in [
        ("targetsync:Admit", true),
        ("targetsync:amdit", true),
        ("targetsync:admitted", true),
        ("targetsync:cost", false),
    ] {
        let sim = Sim::new();
        let web = group_with(&sim, "shared", key, "blue");
        sim.world().serving(&web, 1, "web");
        let new = sim.world().fleet(1, "web");
        assert_eq!(codes(&sim.started(&new).await), Vec::from_iter(is_admit.then_some("misspelt_key")));
        sim.sweep().await;
        assert_eq!(sim.world().members(&web).len(), if is_admit { 1 } else { 2 }, "{key}");
    }
}

#[tokio::test(start_paused = true)]
async fn neither_an_unreadable_rule_nor_a_missing_tag_holds_a_timed_drain() {
    for (key, value) in [(SELECT_KEY, "Team=web"), (REJOIN_KEY, "never"), (REJOIN_KEY, "auto")] {
        let sim = Sim::new();
        let web = group_with(&sim, "exclusive", key, value);
        let stay = [Some("web"), None, None].map(|list| sim.world().serving(&web, 1, list).remove(0));
        for list in [Some("web"), None] {
            let id = sim.world().serving(&web, 1, list).remove(0);
            sim.world().retag(&id, DRAIN_KEY, "2099-01-01T00:00:00Z");
        }
        sim.sweep().await;
        assert_eq!(sim.world().members(&web), stay, "{key} = {value}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_warning_reaches_a_group_behind_a_changed_selector_or_a_misspelt_key() {
    for (selector, key) in [("role=web", ROLE), ("Role=db", ROLE), ("Role=web", "targetsync:group")] {
        let sim = Sim::new();
        let web = group_with(&sim, "exclusive", SELECT_KEY, selector);
        let fleet = sim.world().serving(&web, 1, None);
        sim.world().retag(&fleet[0], key, "web");
        sim.tell(&fleet, EventKind::SpotWarning).await;
        assert_eq!(sim.world().members(&web), [], "{selector}");
    }
}
