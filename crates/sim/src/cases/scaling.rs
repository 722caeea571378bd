//! Instances of an Auto Scaling group.

use std::time::Duration;

use tokio::time::sleep;

use super::{blamed, codes};
use crate::world::{DRAIN_TIME, SCALING_GROUP, WARM_UP};
use crate::{Action, ROLE, Request, Sim, World, ZONES};
use targetsync_core::model::{
    DRAIN_HOOK, DRAIN_KEY, EventKind, FLOOR_KEY, FaultKind, GROUPS_KEY, GroupId, Instance, InstanceId, SELECT_KEY,
    State, ZONE_FLOOR_KEY,
};
use targetsync_engine::cloud::Cloud;
use targetsync_engine::reconcile::{Cause, Trigger};

fn scaled(sim: &Sim, list: Option<&str>, state: &'static str, seated_in: Option<&GroupId>) -> InstanceId {
    let mut world = sim.world();
    let id = world.instance(list);
    world.scale(&id, state);
    seated_in.map(|group| world.seat(group, &id, None));
    id
}

fn hook(name: &str) -> EventKind {
    EventKind::ScaleIn { group: SCALING_GROUP.into(), hook: name.into() }
}

#[tokio::test(start_paused = true)]
async fn each_state_has_its_meaning() {
    for (state, joins, stays) in [
        ("InService", true, true),
        ("Detaching", true, true),
        ("Pending:Wait", false, true),
        ("Quarantined", false, true),
        ("EnteringStandby", false, false),
        ("Terminating:Retained", false, false),
        ("Warmed:Running", false, false),
        ("ReplacingRootVolume:Proceed", false, false),
    ] {
        let sim = Sim::new();
        let web = sim.world().group("web", "shared");
        let ids = [None, Some(&web)].map(|group| scaled(&sim, Some("web"), state, group));
        assert_eq!(codes(&sim.sweep().await), [""; 0]);
        assert_eq!(ids.map(|id| sim.world().members(&web).contains(&id)), [joins, stays], "{state}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_launch_event_waits_out_a_state_that_lags() {
    for (state, reads) in [("Pending:Proceed", 1), ("Warmed:Running", 2)] {
        let sim = Sim::new();
        let web = sim.world().group("web", "shared");
        let ids = [scaled(&sim, Some("web"), state, None)];
        assert!(sim.started(&ids).await.failures.is_empty() && sim.world().count(Action::Scaling) == reads);
        let catches_up = async {
            sleep(Duration::from_secs(3)).await;
            sim.world().scale(&ids[0], "InService");
        };
        tokio::join!(sim.tell(&ids, EventKind::InService), catches_up);
        assert_eq!(sim.world().members(&web), ids, "{state}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_hook_is_completed_once_the_drain_is_over() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let ids = [scaled(&sim, Some("web"), "Terminating:Wait", Some(&web))];
    sim.tell(&ids, hook(DRAIN_HOOK)).await;
    assert_eq!(sim.world().count(Action::Write), 1);
    sim.sweep().await;
    sleep(DRAIN_TIME).await;
    sim.world().weather.broken = Some((Action::Targets, None, FaultKind::Denied));
    sim.sweep().await;
    assert_eq!(sim.world().count(Action::Hook), 0);
    sim.world().weather.broken = None;
    sim.sweep().await;
    assert_eq!(sim.world().machines[&ids[0]].lifecycle, Some("Terminating:Proceed"));
}

#[tokio::test(start_paused = true)]
async fn an_event_completes_our_hook_alone_and_not_in_a_dry_run() {
    for (name, dry_run, completions) in [(DRAIN_HOOK, false, 1), ("backup", false, 0), (DRAIN_HOOK, true, 0)] {
        let mut sim = Sim::new();
        sim.function.settings.dry_run = dry_run;
        sim.tell(&[scaled(&sim, None, "Terminating:Wait", None)], hook(name)).await;
        assert_eq!(sim.world().count(Action::Hook), completions);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_read_concerns_only_its_instances_and_a_denied_one_is_a_problem() {
    for (kind, problems) in [(FaultKind::Passing, &[][..]), (FaultKind::Denied, &["auto_scaling_denied"])] {
        let sim = Sim::new();
        let web = sim.world().group("web", "shared");
        let [stopped, new] = [Some(&web), None].map(|group| scaled(&sim, Some("web"), "InService", group));
        sim.world().edit(&stopped).state = State::Stopping;
        let plain = sim.world().instance("web");
        sim.world().weather.broken = Some((Action::Scaling, None, kind));
        let report = sim.tell(&[stopped, new.clone(), plain.clone()], EventKind::SpotFulfilled).await;
        assert!(report.slowest.unwrap() < Duration::from_secs(1));
        assert_eq!((codes(&report), sim.world().members(&web)), (problems.to_vec(), vec![plain]));
        assert_eq!(blamed(&report), Vec::from_iter(problems.is_empty().then_some(Cause::Instance(new))));
        assert_eq!(sim.sweep().await.swept, !problems.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_that_auto_scaling_fills_itself_loses_no_instance_for_its_tags() {
    let sim = Sim::new();
    let web = sim.world().group("web", "exclusive");
    sim.world().attached = Some(web.clone());
    let fleet = [None, Some(""), Some("")].map(|list| scaled(&sim, list, "InService", Some(&web)));
    let drained = sim.world().retag(&fleet[2], DRAIN_KEY, "true");
    sim.run(&[drained]).await;
    assert_eq!((codes(&sim.sweep().await), sim.world().members(&web)), (vec![], fleet.to_vec()));
    sim.world().scale(&fleet[2], "Standby");
    sim.sweep().await;
    assert_eq!(sim.world().members(&web), fleet[..2]);
}

#[tokio::test(start_paused = true)]
async fn an_account_without_auto_scaling_never_calls_it() {
    let sim = Sim::new();
    sim.world().group("web", "exclusive");
    let fleet = sim.world().fleet(2, "web");
    sim.started(&fleet).await;
    sim.sweep().await;
    assert_eq!(sim.world().count(Action::Scaling), 0);
}

#[tokio::test(start_paused = true)]
async fn a_hook_waits_for_a_group_that_began_to_select_since_the_last_look() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let id = scaled(&sim, None, "InService", Some(&web));
    sim.world().retag(&id, ROLE, "web");
    let scale_in = sim.world().event(&id, hook(DRAIN_HOOK));
    sleep(Duration::from_secs(10)).await;
    sim.sweep().await;
    sim.world().tag_group(&web, SELECT_KEY, "Role=web");
    sim.world().scale(&id, "Terminating:Wait");
    sim.run(&[scale_in]).await;
    assert_eq!(sim.world().members(&web), []);
    assert_eq!(sim.world().machines[&id].lifecycle, Some("Terminating:Wait"));
}

#[tokio::test(start_paused = true)]
async fn a_sweep_completes_the_hook_of_a_warm_instance_that_is_ended() {
    for state in [State::Running, State::Stopped] {
        let sim = Sim::new();
        let id = scaled(&sim, Some(""), "Warmed:Terminating:Wait", None);
        sim.world().edit(&id).state = state;
        sim.sweep().await;
        assert_eq!(sim.world().machines[&id].lifecycle, Some("Terminating:Proceed"), "{state}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hook_waits_for_a_group_that_the_instance_is_leaving_or_that_is_off() {
    for (mode, problems) in [("shared", &[][..]), ("off", &["not_opted_in"])] {
        let sim = Sim::new();
        let old = sim.world().group("old", mode);
        sim.world().group("new", "shared");
        let ids = [scaled(&sim, Some("new"), "Terminating:Wait", Some(&old))];
        assert_eq!(codes(&sim.tell(&ids, hook(DRAIN_HOOK)).await), problems);
        sim.sweep().await;
        assert_eq!(sim.world().count(Action::Hook), 0);
        sim.world().pool(&old).seats.clear();
        sim.sweep().await;
        assert_eq!(sim.world().count(Action::Hook), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn an_auto_scaling_group_whose_hooks_cannot_be_read_holds_up_no_other() {
    let sim = Sim::new();
    let ids = [(); 2].map(|()| scaled(&sim, Some(""), "Terminating:Wait", None));
    sim.world().retag(&ids[0], Instance::AUTO_SCALING_KEY, "broken");
    // The first read gives the states. The second is for the hooks of the group whose name comes first.
    sim.world().weather.script = Some((Action::Scaling, vec![Some(FaultKind::Other), None]));
    assert_eq!(blamed(&sim.sweep().await), [Cause::Sweep]);
    assert_eq!(ids.map(|id| sim.world().machines[&id].lifecycle.unwrap()), ["Terminating:Wait", "Terminating:Proceed"]);
}

#[tokio::test(start_paused = true)]
async fn a_stale_read_in_a_sweep_does_not_complete_a_hook_early() {
    let mut sweeps_that_were_misled = 0;
    for seed in 0..40 {
        let sim = Sim::new();
        let web = sim.world().group("web", "shared");
        let id = scaled(&sim, Some("web"), "InService", Some(&web));
        sleep(Duration::from_secs(60)).await;
        sim.world().scale(&id, "Terminating:Wait");
        sleep(Duration::from_secs(10)).await;
        // Each read has two chances in three of showing the instance in service still.
        sim.world().weather.staleness = Duration::from_secs(30);
        sim.world().random.seed(seed);
        sim.sweep().await;
        assert_eq!(sim.world().count(Action::Hook), 0);
        sweeps_that_were_misled += sim.world().members(&web).len();
    }
    assert!((1..40).contains(&sweeps_that_were_misled));
}

/// One old instance serves `web`, and Auto Scaling has just begun to end it. Each edit makes its successor another way.
#[tokio::test(start_paused = true)]
async fn a_refresh_keeps_the_old_instance_only_while_the_floor_needs_it_and_a_successor_is_coming() {
    type Edit = fn(&mut World, &GroupId, &InstanceId, &InstanceId);
    fn sick(world: &mut World, web: &GroupId, new: &InstanceId) {
        world.seat(web, new, None);
        world.edit(new).sick = true;
    }
    let rows: [(&str, Edit, bool); _] = [
        ("not registered yet", |_, _, _, _| (), true),
        ("pending", |world, _, _, new| world.edit(new).state = State::Pending, true),
        ("held by a launch hook", |world, _, _, new| world.scale(new, "Pending:Wait"), true),
        ("initial", |world, web, _, new| world.seat(web, new, None).checked += WARM_UP, true),
        ("booting", |world, web, _, new| sick(world, web, new), true),
        ("healthy", |world, web, _, new| _ = world.seat(web, new, None), false),
        (
            "healthy in another zone, while a third is coming",
            |world, web, _, new| {
                world.tag_group(web, ZONE_FLOOR_KEY, "1");
                world.edit(new).zone = ZONES[1];
                world.seat(web, new, None);
                let third = world.instance("web");
                world.edit(&third).state = State::Pending;
            },
            true,
        ),
        (
            "broken for long",
            |world, web, _, new| {
                sick(world, web, new);
                world.edit(new).launched -= Duration::from_secs(1000);
            },
            false,
        ),
        ("for another group", |world, _, _, new| _ = world.retag(new, GROUPS_KEY, ""), false),
        ("with no floor", |world, web, _, _| world.tag_group(web, FLOOR_KEY, "0"), false),
        ("the old one is drained", |world, _, old, _| _ = world.retag(old, DRAIN_KEY, "true"), false),
        (
            "the old one is reclaimed",
            |world, _, old, _| {
                world.edit(old).request = Request::fulfilled(&[]);
                world.edit(old).request.as_mut().unwrap().status = "marked-for-termination";
            },
            false,
        ),
    ];
    for (successor, edit, stays) in rows {
        for by_a_sweep in [false, true] {
            let sim = Sim::new();
            let web = sim.world().group("web", "shared");
            let old = sim.world().serving(&web, 1, "web").remove(0);
            let (now, new) = (sim.function.cloud.now(), sim.world().instance("web"));
            sim.world().edit(&new).launched = now;
            sim.world().scale(&old, "Terminating:Wait");
            edit(&mut sim.world(), &web, &old, &new);
            let event = sim.world().event(&old, hook(DRAIN_HOOK));
            let report = sim.run(&[if by_a_sweep { Trigger::Sync } else { event }]).await;
            let found = (sim.world().members(&web).contains(&old), codes(&report).contains(&"held_for_successor"));
            assert_eq!(found, (stays, stays), "{successor}, by a sweep: {by_a_sweep}");
            assert_eq!(sim.world().count(Action::Hook), 0);
        }
    }
}
