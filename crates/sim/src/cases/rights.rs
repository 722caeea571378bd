//! The writes that `check` has a function try.

use std::time::Duration;

use tokio::time::Instant;

use crate::{Action, Sim};
use targetsync_core::model::{CallResult, FaultKind};
use targetsync_engine::rights::{Right, try_writes};

async fn tried(is_the_gate: bool, denied: Option<Action>) -> CallResult<Vec<Right>> {
    let mut sim = Sim::new();
    sim.function.settings.refuses_events = is_the_gate;
    let web = sim.world().group("web", "shared");
    let fleet = sim.world().serving(&web, 2, "web");
    sim.world().scale(&fleet[0], "InService");
    sim.world().weather.broken = denied.map(|action| (action, None, FaultKind::Denied));
    let tags = || Vec::from_iter(sim.world().machines.values().map(|each| each.tags.clone()));
    let before = tags();
    let tried = try_writes(&sim.function, Instant::now() + Duration::from_secs(60)).await;
    assert_eq!((tags(), sim.world().members(&web)), (before, fleet));
    tried.map(Vec::from_iter)
}

#[tokio::test(start_paused = true)]
async fn each_write_is_tried_and_nothing_changes() {
    assert_eq!(tried(false, None).await, Ok(vec![Right::Targets, Right::Hooks]));
    assert_eq!(tried(true, None).await, Ok(vec![Right::Targets, Right::DrainTag]));
    for (is_the_gate, action) in
        [(false, Action::Write), (false, Action::Hook), (true, Action::Write), (true, Action::TagWrite)]
    {
        assert_eq!(tried(is_the_gate, Some(action)).await.unwrap_err().kind, FaultKind::Denied, "{action:?}");
    }
}
