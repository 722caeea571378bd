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
const RAREST_SIGNS: [&str; 7] = [
    "an ignored address stayed",
    "rolled: a name was written",
    "no answer: refused, NoSurvivorServes",
    "a last drain past a floor",
    "roll: a batch was put back",
    "rolled: kept out",
    "rolled: found changed",
];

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
        // Among more groups, ELB's rate alone takes that long.
        let limit = if self.world.borrow().pools.len() > 8 { 7900 } else { 4900 };
        _ = timeout(Duration::from_millis(limit), run).await;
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
    let counts = Counts { tally, is_a_small_sample: seeds < SEEDS_FOR_RARE_COUNTS as usize };
    counts.expect_more_than(10 * seeds, &["write"]);
    counts.expect_more_than(5 * seeds, &["answer"]);
    counts.expect_more_than(seeds / 3, &["hold"]);
    counts.expect_more_than(seeds / 20, &["story: a whole replacement"]);
    let of_changes =
        ["rolled: done", "roll: killed", "maintenance: a drain", "a drain for good", "no answer: refused, OtherGroup"];
    counts.expect_more_than(seeds / 30, &of_changes);
    counts.expect_more_than(seeds / 30, &["a forced drain", "story: a gate for several"]);
    counts.expect_more_than(seeds / 30, &["reported: a zone", "reported: a hold", "reported: over half"]);
    counts.expect_more_than(seeds / 60, &["lender: a write", "lender: a loan", "lender: down", "lender: a removal"]);
    counts.expect_more_than(seeds / 600, &RARE_SIGNS);
    counts.expect_more_than(seeds / 600, &["hold: held_over_half"]);
    // An excuse is for the rare write. If excuses grow common, the product or the oracle has gone wrong.
    counts.expect_at_most(writes * 25 / 1000, "excused");
    counts.expect_at_most(writes * 9 / 1000, "excused: race");
    counts.expect_at_most(answers * 6 / 1000, "false answer");
    counts.expect_at_most(tally.total("timed drain") * 3 / 1000, "floor broken by a timed drain");
    counts.expect_at_most(tally.total("story: events alone") / 4, "left to the sweep");
}

fn check_rare_counts(tally: &Tally, seeds: usize) {
    let counts = Counts { tally, is_a_small_sample: false };
    counts.expect_more_than(seeds / 60, &RARE_SIGNS);
    counts.expect_more_than(seeds / 300, &RAREST_SIGNS);
    counts.expect_more_than(seeds / 1000, &["rolled: one that joined", "no answer: refused, EndsBelowFloor"]);
    counts.expect_at_most(tally.total("write") * 5 / 10_000, "excused: overtaken");
}

struct Counts<'a> {
    tally: &'a Tally,
    /// Any change to the product reshuffles the stories, and a few hundred then miss a limit by chance alone.
    is_a_small_sample: bool,
}

impl Counts<'_> {
    /// Two standard deviations of a count that is at its limit. A soak gets none.
    fn left_to_chance(&self, limit: usize) -> usize {
        if self.is_a_small_sample { (4 * limit).isqrt() } else { 0 }
    }

    fn expect_more_than(&self, least: usize, signs: &[&str]) {
        for sign in signs {
            let total = self.tally.total(sign);
            assert!(
                total > least.saturating_sub(self.left_to_chance(least)),
                "the stories have gone quiet about {sign}"
            );
        }
    }

    fn expect_at_most(&self, cap: usize, sign: &str) {
        let total = self.tally.total(sign);
        assert!(total <= cap + self.left_to_chance(cap), "{sign} has come {total} times, and its cap is {cap}");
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
