//! Plays seeds, and checks how each story ends.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::accounts::{LENDER, lender_of};
use super::gates::LONGEST_TIMED_DRAIN;
use super::oracle::{Tally, View, missing};
use super::story::{Story, tell};
use super::world::DRAIN_TIME;
use super::{Action, Sim};
use targetsync_core::model::{DRAIN_KEY, FaultKind, GroupId, REJOIN_KEY};

const SEEDS_IN_EVERY_TEST_RUN: u64 = 300;
/// A few hundred seeds show some things only a handful of times, so that chance alone would pass or fail their rates.
const SEEDS_FOR_RARE_COUNTS: u64 = 10_000;
const RARE_SIGNS: [&str; 5] = [
    "roll: a warning",
    "rolled: a successor",
    "reported: a default floor",
    "brakes: a batch passed",
    "brakes: a roll stopped",
];
const RAREST_SIGN: &str = "no answer: refused, NoSurvivorServes";

impl Story {
    pub async fn check_two_sweeps(&self) -> Sim {
        let sim = self.environment();
        sim.sweep().await;
        sleep(Duration::from_secs(60)).await;
        let report = sim.sweep().await;
        assert_eq!(report.failures, [], "a sweep failed in fair weather");
        self.consult(|oracle, world| oracle.check_converged(world, &report));
        sim
    }

    async fn check_settling(&self) {
        self.clear_failed_marks();
        // However its gate or its roll ended, no instance is out for good.
        sleep(DRAIN_TIME + LONGEST_TIMED_DRAIN).await;
        self.check_two_sweeps().await;
        // Draining targets count towards the half that may be out, so the end of these drains can free further removals.
        sleep(DRAIN_TIME).await;
        let sim = self.check_two_sweeps().await;

        sleep(DRAIN_TIME).await;
        sim.world().calls.clear();
        let report = sim.sweep().await;
        let wrote = sim.world().calls.iter().any(|call| call.action == Action::Write && call.fault.is_none());
        assert!(!wrote, "stability: a last sweep made {:?}", report.changes);
        self.consult(|oracle, world| oracle.check_nothing_is_left_waiting(world));
    }

    /// Empties every group, breaks one or its whole lender, and expects the others full long before its retries end.
    async fn check_isolation(&self) {
        let (broken, sweep) = (self.any_group(), self.chance(0.5));
        let (action, kind) = self.pick(&[
            (Action::Targets, FaultKind::Passing),
            (Action::Targets, FaultKind::OutOfTime),
            (Action::GroupTags, FaultKind::Passing),
            (Action::Write, FaultKind::Passing),
            (Action::Write, FaultKind::Denied),
        ]);
        self.change(|world| {
            world.pools.values_mut().for_each(|pool| pool.seats.clear());
            world.pools.values_mut().for_each(|pool| _ = pool.tags.remove(REJOIN_KEY));
            // A sweep paces its search for a target that ELB refuses without naming it.
            world.machines.values_mut().for_each(|machine| machine.unsupported = false);
            for twin in world.machines.values_mut().filter(|machine| machine.shadows_home()) {
                twin.tags.insert(DRAIN_KEY.into(), "true".into());
            }
        });
        sleep(Duration::from_secs(1)).await;
        let sim = self.cold_environment();
        sim.world().weather.broken = Some((action, Some(broken.clone()), kind));
        if lender_of(&broken).is_some() {
            sim.world().weather.lenders_down.insert(LENDER.into(), kind);
        }
        let running = self.running();
        let run = async { if sweep { sim.sweep().await } else { sim.started(&running).await } };
        _ = timeout(Duration::from_millis(4900), run).await;
        let world = sim.world();
        let is_broken = |id: &GroupId| *id == broken || lender_of(id).and(lender_of(&broken)).is_some();
        for id in world.pools.keys().filter(|id| !is_broken(id)) {
            assert_eq!(missing(&View::truth(&world, id)), [], "isolation: {} waited for {}", id.name(), broken.name());
        }
    }
}

async fn judge(seed: u64, narrate: bool) -> Tally {
    let story = tell(seed, narrate).await;
    if story.events_alone {
        story.consult(|oracle, world| oracle.check_events_converged(world));
    }
    story.check_settling().await;
    story.check_maintenance().await;
    story.check_liveness().await;
    story.check_isolation().await;
    story.consult(|oracle, _| oracle.tally.clone())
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
    let failed: BTreeSet<u64> = outcomes.iter().filter_map(|outcome| outcome.as_ref().err().copied()).collect();
    assert!(failed.is_empty(), "seeds {failed:?} failed; replay one with `make soak SEEDS=N`");
    outcomes.into_iter().flatten().fold(Tally::default(), Tally::add)
}

/// Plays the seeds and prints what was counted. One seed alone is narrated.
pub fn check(seeds: std::ops::Range<u64>) {
    let (count, tally) = (seeds.end - seeds.start, play_all(seeds.clone()));
    println!("seeds {seeds:?} are clean:\n{tally}");
    if count >= SEEDS_IN_EVERY_TEST_RUN {
        check_common_counts(&tally, count as usize);
    }
    if count >= SEEDS_FOR_RARE_COUNTS {
        check_rare_counts(&tally, count as usize);
    }
}

fn check_common_counts(tally: &Tally, seeds: usize) {
    let (writes, answers) = (tally.total("write"), tally.total("answer"));
    assert!(writes > 10 * seeds && tally.total("hold") > seeds / 3, "the stories have gone quiet");
    assert!(answers > 5 * seeds && tally.total("story: a whole replacement") > seeds / 20, "the gates have gone quiet");
    let of_changes =
        ["rolled: done", "roll: killed", "maintenance: a drain", "a drain for good", "no answer: refused, OtherGroup"];
    expect_more_than(tally, seeds / 30, &of_changes);
    expect_more_than(tally, seeds / 30, &["reported: a zone", "reported: a hold", "reported: over half"]);
    expect_more_than(tally, seeds / 60, &["lender: a write", "lender: a loan", "lender: down", "lender: a removal"]);
    expect_more_than(tally, seeds / 600, &RARE_SIGNS);
    expect_more_than(tally, seeds / 600, &["hold: held_over_half", RAREST_SIGN]);
    // An excuse is for the rare write. If excuses grow common, the product or the oracle has gone wrong.
    assert!(tally.total("excused") * 1000 <= writes * 25);
    assert!(tally.total("excused: race") * 1000 <= writes * 9);
    assert!(tally.total("false answer") * 1000 <= answers * 6);
    assert!(tally.total("floor broken by a timed drain") * 1000 <= tally.total("timed drain") * 3);
    assert!(tally.total("left to the sweep") * 4 <= tally.total("story: events alone"));
}

fn check_rare_counts(tally: &Tally, seeds: usize) {
    expect_more_than(tally, seeds / 60, &RARE_SIGNS);
    expect_more_than(tally, seeds / 300, &[RAREST_SIGN]);
    assert!(tally.total("excused: overtaken") * 10_000 <= tally.total("write") * 5);
}

fn expect_more_than(tally: &Tally, count: usize, signs: &[&str]) {
    for sign in signs {
        assert!(tally.total(sign) > count, "the stories have gone quiet about {sign}");
    }
}

#[test]
fn the_fixed_seeds_keep_every_invariant() {
    check(0..SEEDS_IN_EVERY_TEST_RUN);
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(play_all(7..17), play_all(7..17));
}
