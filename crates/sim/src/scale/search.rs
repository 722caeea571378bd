//! A drain's search of many groups, under ELB's rate limits.

use std::time::Duration;

use futures_util::future::join_all;
use targetsync_core::model::{GroupId, InstanceId};
use targetsync_engine::gate::Gate;
use tokio::time::{Instant, sleep_until};

use super::fits_half;
use crate::cases::gate::PLAIN;
use crate::{Action, Sim};

/// Each instance serves `web`. The last of 400 more groups still lists the first, and should not.
fn account(instances: usize) -> (Sim, Vec<InstanceId>, GroupId) {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let fleet = sim.world().serving(&web, instances + 1, "web");
    let former = sim.world().former_group_among(400, &fleet[0]);
    sim.world().weather.limit_rates();
    (sim, fleet[..instances].to_vec(), former)
}

async fn drain(sim: &Sim, id: &InstanceId) {
    let own = sim.cold();
    let mut gate = Gate::new(&own.function, None, Instant::now() + Duration::from_secs(900), &|_| ());
    gate.drain(std::slice::from_ref(id), PLAIN).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_search_of_400_groups_reads_each_once_and_leaves_events_half_the_rate() {
    let (sim, fleet, former) = account(1);
    drain(&sim, &fleet[0]).await;
    let world = sim.world();
    assert_eq!(world.listing(&world.pools[&former]), []);
    assert!(fits_half(world.calls.iter().filter(|call| call.action.is_elb()), 40.0, 10.0));
    let searches =
        world.calls.iter().filter(|call| call.action == Action::Targets && call.groups[0].name().starts_with("other"));
    assert_eq!(searches.count(), 399);
}

#[tokio::test(start_paused = true)]
async fn five_gates_that_search_400_groups_at_once_all_finish() {
    let (sim, fleet, former) = account(5);
    join_all(fleet.iter().map(|id| drain(&sim, id))).await;
    assert_eq!(sim.world().members(&former), []);
}

#[tokio::test(start_paused = true)]
async fn sweeps_share_a_hooks_search_that_is_too_long_for_one() {
    let (sim, fleet, former) = account(1);
    sim.world().pools.values_mut().for_each(|pool| pool.delay = Duration::from_secs(1));
    sim.world().scale(&fleet[0], "Terminating:Wait");
    for _ in 0..10 {
        let next = Instant::now() + Duration::from_secs(60);
        assert_eq!(sim.sweep().await.failures, []);
        assert!(sim.world().count(Action::Hook) == 0 || sim.world().members(&former).is_empty());
        sleep_until(next).await;
    }
    assert_eq!(sim.world().count(Action::Hook), 1);
}
