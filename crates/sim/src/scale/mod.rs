//! Calls and virtual time at size, under AWS's rate limits.

mod lenders;
mod roll;
mod search;

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, sleep_until};

use super::weather::Call;
use super::world::DRAIN_TIME;
use super::{Action, Request, Sim};
use targetsync_core::model::{
    Endpoint, EventKind, FaultKind, GroupId, Host, InstanceId, LABELS_KEY, State, Target, Write,
};
use targetsync_engine::cloud::{Cloud, Instances};

fn spot_fleet(sim: &Sim, size: usize, groups: &str) -> Vec<InstanceId> {
    let fleet = sim.world().fleet(size, groups);
    fleet.iter().for_each(|id| sim.world().edit(id).request = Request::fulfilled(&[]));
    fleet
}

fn calls_since_last_asked(sim: &Sim) -> usize {
    sim.world().calls.drain(..).count()
}

#[tokio::test(start_paused = true)]
async fn events_stay_within_their_budgets() {
    let sim = Sim::new();
    let untagged = [sim.world().instance(None)];
    sim.started(&untagged).await;
    assert_eq!(calls_since_last_asked(&sim), 1);

    let groups: Vec<GroupId> = (0..400).map(|number| sim.world().group(&format!("g{number}"), "shared")).collect();
    sim.world().serving(&groups[0], 900, "g0");
    sim.world().tag_group(&groups[0], LABELS_KEY, "web");
    let named = sim.world().fleet(1, "g0");
    let labelled = sim.world().fleet(2, "@web");
    assert_eq!(sim.started(&named).await.changes.len(), 1);
    assert_eq!(calls_since_last_asked(&sim), 6, "one of them lists Classic Load Balancers");
    sim.started(&labelled[..1]).await;
    calls_since_last_asked(&sim);
    assert_eq!(sim.started(&labelled[1..]).await.changes.len(), 1);
    assert_eq!(calls_since_last_asked(&sim), 6, "two of them list the groups again, to find any made since");

    assert_eq!(sim.started(&spot_fleet(&sim, 1000, "g1 g2 g3")).await.changes.len(), 3000);
    assert_eq!(calls_since_last_asked(&sim), 29);
}

#[tokio::test(start_paused = true)]
async fn an_event_takes_three_round_trips_when_warm_and_four_when_cold() {
    let running = EventKind::Entered(State::Running);
    for (event, is_spot) in [
        (running.clone(), false),
        (running, true),
        (EventKind::InService, false),
        (EventKind::Entered(State::Stopping), false),
        (EventKind::SpotWarning, true),
    ] {
        let sim = Sim::new();
        let groups = ["a", "b", "c"].map(|name| sim.world().group(name, "shared"));
        for trips in [4, 3] {
            let fleet = if is_spot { spot_fleet(&sim, 1, "a b c") } else { sim.world().fleet(1, "a b c") };
            match event {
                EventKind::InService => sim.world().scale(&fleet[0], "InService"),
                EventKind::Entered(State::Running) => {}
                _ => groups.iter().for_each(|group| _ = sim.world().seat(group, &fleet[0], None)),
            }
            let start = Instant::now();
            assert_eq!(sim.tell(&fleet, event.clone()).await.changes.len(), 3);
            assert_eq!(start.elapsed().as_millis() / 50, trips, "a call takes 50 virtual ms; {event:?} {is_spot}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_read_of_scheduled_events_costs_no_event_a_round_trip() {
    let cases = ["launch", "spot", "scaled", "label", "selected", "timed drain", "edit", "untagged"];
    let time_for = async |sim: Sim, case: &str| {
        let web = sim.world().group("web", "shared");
        sim.world().tag_group(&web, "targetsync:labels", "edge");
        sim.world().tag_group(&web, "targetsync:select", "Role=web");
        let old = sim.world().serving(&web, 3, "web");
        sim.sweep().await;
        let event = {
            let mut world = sim.world();
            let new = world.instance(match case {
                "label" => Some("@edge"),
                "selected" | "untagged" => None,
                _ => Some("web"),
            });
            match case {
                "spot" => world.edit(&new).request = crate::Request::fulfilled(&[]),
                "scaled" => world.scale(&new, "InService"),
                "selected" => _ = world.retag(&new, "Role", "web"),
                _ => {}
            }
            world.calls.clear();
            match case {
                "timed drain" => world.retag(&old[0], "targetsync:drain", "2099-01-01T00:00:00Z"),
                "edit" => world.retag(&old[0], "targetsync:groups", ""),
                "scaled" => world.event(&new, EventKind::InService),
                _ => world.event(&new, EventKind::Entered(State::Running)),
            }
        };
        let start = Instant::now();
        assert_eq!(sim.run(&[event]).await.changes.len(), usize::from(case != "untagged"), "{case}");
        assert!(case != "untagged" || sim.world().calls.len() == 1);
        start.elapsed()
    };
    for case in cases {
        assert!(time_for(Sim::new().with_maintenance(), case).await <= time_for(Sim::new(), case).await, "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_sweep_stays_within_its_budget() {
    let sim = Sim::new();
    for number in 0..220 {
        let name = format!("g{number}");
        let group = sim.world().group(&name, if number < 20 { "exclusive" } else { "" });
        sim.world().serving(&group, if number < 20 { 100 } else { 0 }, name.as_str());
    }
    assert!(sim.sweep().await.swept);
    assert_eq!(calls_since_last_asked(&sim), 36);
}

/// Whether every stretch of these calls fits half of one of AWS's buckets.
fn fits_half<'a>(calls: impl Iterator<Item = &'a Call>, size: f64, refill: f64) -> bool {
    let (mut used, mut last) = (0.0, None);
    calls.into_iter().all(|call| {
        let gap = call.at - last.replace(call.at).unwrap_or(call.at);
        used = (used - gap.as_secs_f64() * refill / 2.0).max(0.0) + 1.0;
        // The limiter's own tick may fall just after a burst begins.
        used <= size / 2.0 + 1.0
    })
}

/// Sweeps 1,000 groups once a minute until each has been read and has its instance, and returns how many it took.
async fn sweeps_to_reach_every_group(already_full: bool, always_cold: bool) -> usize {
    let mut sim = Sim::new();
    let mut groups = BTreeSet::new();
    for name in (0..1000).map(|number| format!("g{number}")) {
        let group = sim.world().group(&name, "shared");
        let id = sim.world().instance(name.as_str());
        already_full.then(|| _ = sim.world().seat(&group, &id, None));
        groups.insert(group);
    }
    sim.world().weather.limit_rates();
    for sweeps in 1..=100 {
        let next = Instant::now() + Duration::from_secs(60);
        assert_eq!(sim.sweep().await.failures, []);
        let world = sim.world.clone();
        let done = {
            let world = world.borrow();
            let read: BTreeSet<_> = world
                .calls
                .iter()
                .filter(|call| call.action == Action::Targets)
                .flat_map(|call| &call.groups)
                .collect();
            groups.retain(|group| !read.contains(group) || world.members(group).is_empty());
            assert!(world.calls.iter().all(|call| call.fault.is_none()), "the sweep was throttled");
            let calls = || world.calls.iter().filter(|call| !always_cold || call.at + Duration::from_secs(60) >= next);
            assert!(fits_half(calls().filter(|call| call.action.is_elb()), 40.0, 10.0));
            assert!(fits_half(calls().filter(|call| call.action == Action::Write), 20.0, 4.0));
            groups.is_empty()
        };
        if done {
            return sweeps;
        }
        if always_cold {
            sim = Sim::in_world(world);
        }
        sleep_until(next).await;
    }
    panic!("{} groups were starved", groups.len());
}

#[tokio::test(start_paused = true)]
async fn sweeps_of_a_thousand_groups_keep_to_half_the_rate_and_starve_none() {
    assert_eq!(sweeps_to_reach_every_group(true, false).await, 5);
    assert!(sweeps_to_reach_every_group(false, false).await <= 16);
    assert!(sweeps_to_reach_every_group(true, true).await <= 7);
}

/// Returns how long the last of 500 reclaimed instances took to leave its 3 of the 20 groups.
async fn mass_reclaim(sim: &Sim) -> Duration {
    let groups = Vec::from_iter((0..20).map(|number| sim.world().group(&format!("g{number}"), "shared")));
    let mut fleet = Vec::new();
    for number in 0..600 {
        let own = [0, 1, 7].map(|step| &groups[(number + step) % 20]);
        let id = spot_fleet(sim, 1, &own.map(GroupId::name).join(" ")).remove(0);
        own.iter().for_each(|group| _ = sim.world().seat(group, &id, None));
        fleet.push(id);
    }
    sim.world().random.shuffle(&mut fleet);
    for id in &fleet[..500] {
        sim.world().edit(id).request.as_mut().unwrap().status = "marked-for-termination";
    }
    sim.world().weather.limit_rates();
    let start = Instant::now();
    warn_in_batches(sim, &fleet[..500]).await;
    let world = sim.world();
    let left: BTreeSet<InstanceId> = groups.iter().flat_map(|group| world.members(group)).collect();
    assert_eq!(left, fleet[500..].iter().cloned().collect());
    let drains_end = world.pools.values().flat_map(|pool| pool.seats.values()).filter_map(|seat| seat.drained);
    drains_end.max().unwrap() - DRAIN_TIME - start
}

#[tokio::test(start_paused = true)]
async fn a_mass_reclaim_leaves_well_within_its_warning() {
    assert!(mass_reclaim(&Sim::new()).await <= Duration::from_secs(30));
}

/// The plain way: an invocation for each event, which reads its instance and makes a call for each target.
async fn one_call_for_each_target(sim: &Sim, write: Write, fleet: &[InstanceId], groups: &[GroupId]) {
    let cloud = &sim.function.cloud;
    let pause = || sleep(Duration::from_millis(sim.world().random.u64(500..20_000)));
    join_all(fleet.iter().map(async |id| {
        while cloud.instances(Instances::WithIds(std::slice::from_ref(id)), None).await.is_err() {
            pause().await;
        }
        for group in groups {
            let target =
                [Target { endpoint: Endpoint { host: Host::Instance(id.clone()), port: Some(80) }, zone: None }];
            while cloud.write(write, group, &target).await.is_err() {
                pause().await;
            }
        }
    }))
    .await;
}

/// As the departures queue delivers them: ten to a batch, four invocations at a time.
async fn warn_in_batches(sim: &Sim, fleet: &[InstanceId]) {
    join_all((0..4).map(async |first| {
        let environment = Sim::in_world(sim.world.clone());
        for batch in fleet.chunks(10).skip(first).step_by(4) {
            // A batch that fails comes back, and finds its work done.
            while !environment.tell(batch, EventKind::SpotWarning).await.failures.is_empty() {}
        }
    }))
    .await;
}

#[tokio::test(start_paused = true)]
#[ignore = "run by `make bench`"]
async fn bench() {
    println!("| Work | Handled by | Calls that succeeded | Throttled | Virtual seconds |\n|---|---|---|---|---|");
    for (work, write, size, names) in [
        ("1,000 Spot launches into 3 groups", Write::Register, 1000, "a b c"),
        ("200 Spot warnings in 1 group", Write::Deregister, 200, "a"),
    ] {
        for batched in [true, false] {
            let sim = Sim::new();
            let groups: Vec<GroupId> = names.split(' ').map(|name| sim.world().group(name, "shared")).collect();
            let (fleet, start) = (spot_fleet(&sim, size, names), Instant::now());
            if write == Write::Deregister {
                fleet.iter().for_each(|id| _ = sim.world().seat(&groups[0], id, None));
            }
            sim.world().weather.limit_rates();
            match (batched, write) {
                (true, Write::Register) => _ = sim.started(&fleet).await,
                (true, Write::Deregister) => warn_in_batches(&sim, &fleet).await,
                (false, _) => one_call_for_each_target(&sim, write, &fleet, &groups).await,
            }
            let world = sim.world();
            assert!(
                groups
                    .iter()
                    .all(|group| world.members(group).len() == if write == Write::Register { size } else { 0 })
            );
            let throttled = world.calls.iter().filter(|call| call.fault == Some(FaultKind::Throttled)).count();
            let (who, seconds) =
                (if batched { "targetsync" } else { "a call for each target" }, start.elapsed().as_secs_f64());
            println!("| {work} | {who} | {} | {throttled} | {seconds:.1} |", world.calls.len() - throttled);
        }
    }
    let (sim, start) = (Sim::new(), Instant::now());
    let (last_left, all_handled) = (mass_reclaim(&sim).await.as_secs_f64(), start.elapsed().as_secs_f64());
    println!(
        "500 Spot warnings in 20 groups: the last target left after {last_left:.1} s, and the queue was empty after {all_handled:.0} s"
    );
    for (what, full, cold) in
        [("in order, warm", true, false), ("in order, always cold", true, true), ("empty, warm", false, false)]
    {
        println!("1,000 groups, {what}: {} sweeps reach them all", sweeps_to_reach_every_group(full, cold).await);
    }
    lenders::bench().await;
    println!("A roll of 200 instances in batches of 10:");
    roll::bench().await;
}
