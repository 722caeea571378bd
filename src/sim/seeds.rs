//! Plays seeds, and checks how each story ends.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::oracle::{Tally, expected};
use super::story::{Story, tell};
use super::{Action, Sim};
use crate::cloud::FaultKind;
use crate::model::State;

const SEEDS_IN_EVERY_TEST_RUN: u64 = 300;

impl Story {
    async fn check_settling(&self) {
        let sim = self.environment();
        sim.sweep().await;
        sleep(Duration::from_secs(60)).await;
        let report = sim.sweep().await;
        assert_eq!(report.failures, [], "a sweep failed in fair weather");
        let mut oracle = sim.world().oracle.take().unwrap();
        oracle.check_converged(&sim.world(), &report);
        sim.world().oracle = Some(oracle);

        sleep(Duration::from_secs(60)).await;
        sim.world().calls.clear();
        let report = sim.sweep().await;
        let wrote = sim.world().calls.iter().any(|call| call.action == Action::Write && call.fault.is_none());
        assert!(!wrote, "stability: a third sweep made {:?}", report.changes);
    }

    /// Empties every group, breaks one, and expects the others full long before its retries end.
    async fn check_isolation(&self) {
        let (broken, sweep) = (self.any_group(), self.chance(0.5));
        let (action, kind) = self.pick(&[
            (Action::Targets, FaultKind::Passing),
            (Action::Targets, FaultKind::OutOfTime),
            (Action::GroupTags, FaultKind::Passing),
            (Action::Write, FaultKind::Passing),
            (Action::Write, FaultKind::Denied),
        ]);
        self.change(|world| world.pools.values_mut().for_each(|pool| pool.seats.clear()));
        sleep(Duration::from_secs(1)).await;
        let sim = Sim::in_world(self.world.clone());
        sim.world().weather.broken = Some((action, Some(broken.clone()), kind));
        let running = Vec::from_iter(
            sim.world().machines.iter().filter(|(_, each)| each.state == State::Running).map(|(id, _)| id.clone()),
        );
        let run = async { if sweep { sim.sweep().await } else { sim.started(&running).await } };
        _ = timeout(Duration::from_secs(4), run).await;
        let world = sim.world();
        // A sweep paces its search for a target that ELB refuses without naming it.
        let searching = |id| {
            sweep && world.calls.iter().any(|call| call.groups.contains(id) && call.fault == Some(FaultKind::Refused))
        };
        for (id, pool) in world.pools.iter().filter(|(id, _)| **id != broken && !searching(id)) {
            let seated: BTreeSet<_> = pool.seats.keys().cloned().collect();
            assert_eq!(seated, expected(&world, pool), "isolation: {} waited for {}", id.name(), broken.name());
        }
    }
}

async fn judge(seed: u64, narrate: bool) -> Tally {
    let story = tell(seed, narrate).await;
    story.check_settling().await;
    story.check_isolation().await;
    story.world.borrow().oracle.as_ref().unwrap().tally
}

/// Fails with its own seed.
fn play(seed: u64, narrate: bool) -> Result<Tally, u64> {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let outcome = std::panic::catch_unwind(|| runtime().block_on(judge(seed, narrate))).map_err(|_| seed);
    outcome.inspect_err(|seed| eprintln!("seed {seed} failed"))
}

fn play_all(seeds: std::ops::Range<u64>) -> Tally {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let share = |first| seeds.clone().skip(first).step_by(threads).map(|seed| play(seed, seeds.end - seeds.start == 1));
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|first| scope.spawn(move || Vec::from_iter(share(first)))).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    let failed: BTreeSet<u64> = outcomes.iter().filter_map(|outcome| outcome.err()).collect();
    assert!(failed.is_empty(), "seeds {failed:?} failed; replay one with `make soak SEEDS=N`");
    outcomes.into_iter().flatten().fold(Tally::default(), |sum, each| Tally {
        writes: sum.writes + each.writes,
        races: sum.races + each.races,
        stale_removals: sum.stale_removals + each.stale_removals,
        holds: sum.holds + each.holds,
    })
}

#[test]
fn the_fixed_seeds_keep_every_invariant() {
    let tally = play_all(0..SEEDS_IN_EVERY_TEST_RUN);
    assert!(tally.writes > 3000 && tally.holds > 100, "the stories have gone quiet: {tally:?}");
}

#[test]
fn rare_stories_are_judged_fairly() {
    for (seed, story) in [
        (6825, "a sweep counts on a target that a Spot warning's run takes out meanwhile"),
        (9470, "a stale read shows the drain tag of an untagged address"),
        (23487, "an untagged, pending instance takes over an address"),
        (31374, "one stale read registers a stranger, and another takes it out"),
        (87738, "a target drains and loses its address between a run's two reads"),
    ] {
        assert!(play(seed, false).is_ok(), "{story}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(play_all(7..17), play_all(7..17));
}

#[test]
#[ignore = "run by `make soak`"]
fn soak() {
    let seeds = std::env::var("SEEDS").expect("SEEDS is one seed, or FIRST..END");
    let number = |text: &str| text.parse::<u64>().expect("SEEDS is one seed, or FIRST..END");
    let range = seeds
        .split_once("..")
        .map_or_else(|| number(&seeds)..number(&seeds) + 1, |(first, end)| number(first)..number(end));
    println!("seeds {seeds}: {:?}", play_all(range));
}
