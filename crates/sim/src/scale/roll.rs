//! What a roll costs, beyond the waits that it cannot help.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::select;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::cases::roll::options;
use crate::rolls::batches_of;
use crate::world::{DRAIN_TIME, WARM_UP};
use crate::{Action, Sim};
use targetsync_core::model::{Endpoint, GroupId, Host, InstanceId};
use targetsync_core::roll::{Event, Job, News, Roll, WorkResult};
use targetsync_engine::gate::{Worker, roll};

const BATCH: usize = 10;
const COMMAND: Duration = Duration::from_secs(30);
const ROUND_TRIP: Duration = Duration::from_millis(50);
/// What ELB allows an account in a second: all calls, and writes.
const RATES: [f64; 2] = [10.0, 4.0];

pub struct Cost {
    /// Of ELB's rate for all calls, and of that for writes.
    pub shares: [f64; 2],
    pub overhead_of_a_batch: Duration,
}

/// Adds up how long the roll was in a pause while what it waited for had already happened.
struct Timekeeper<'a> {
    sim: &'a Sim,
    web: &'a GroupId,
    overslept: RefCell<Duration>,
}

impl Timekeeper<'_> {
    /// What happened is the end of the target's drain, or of its first health checks.
    fn note_pause(&self, id: &InstanceId, is_drained: bool) {
        let world = self.sim.world();
        let seat = &world.pools[self.web].seats[&Endpoint { host: Host::Instance(id.clone()), port: Some(80) }];
        let happened = if is_drained { seat.drained.unwrap() } else { seat.checked };
        let next_call = world.calls.iter().find(|call| call.at >= happened).unwrap();
        *self.overslept.borrow_mut() += next_call.at - happened;
    }
}

impl Worker for Timekeeper<'_> {
    async fn run(&self, job: Job) -> Event {
        let Job::Work(batch) = job else { return Event::Prepared(Ok(BTreeMap::new())) };
        self.note_pause(&batch[0], true);
        sleep(COMMAND).await;
        Event::Worked(vec![WorkResult::Succeeded; batch.len()], BTreeMap::new())
    }

    fn hear(&self, news: News) {
        let is_first_of_its_batch =
            |id| self.sim.world().machines.keys().position(|each| each == id).unwrap() % BATCH == 0;
        if let News::Back { id, .. } = &news
            && is_first_of_its_batch(id)
        {
            self.note_pause(id, false);
        }
    }
}

/// The calls include those of the deployed function, which each change to the drain tag wakes.
pub async fn measure(size: usize, groups: usize, opted_in: usize) -> Cost {
    let sim = Sim::new();
    let web = sim.world().group("web", "exclusive");
    (1..groups)
        .for_each(|number| _ = sim.world().group(&format!("g{number}"), if number < opted_in { "shared" } else { "" }));
    let fleet = sim.world().serving(&web, size, "web");
    sim.world().weather.limit_rates();
    let (function, on_raise) = (Sim::in_world(sim.world.clone()), sim.world().on_raise.clone());
    let handle_events = async {
        loop {
            on_raise.notified().await;
            sleep(Duration::from_secs(1)).await;
            let events = std::mem::take(&mut sim.world().raised);
            function.run(&events).await;
        }
    };

    let (worker, interrupt) =
        (Timekeeper { sim: &sim, web: &web, overslept: RefCell::default() }, watch::Sender::new(false));
    let (options, start) = (options(1), Instant::now());
    let mut state = Roll::new(batches_of(&fleet, &BATCH.to_string()), &options);
    let rolls = roll(&sim.function, &mut state, &options, &worker, interrupt.subscribe());
    select(Box::pin(rolls), Box::pin(handle_events)).await;
    assert_eq!(state.standing().halt.map(|halt| halt.to_string()), None);

    let (world, count) = (sim.world(), (size / BATCH) as u32);
    let calls = [world.calls.iter().filter(|call| call.action.is_elb()).count(), world.count(Action::Write)];
    // The roll also pauses after each change to the drain tag, so that EC2's reads can show it.
    let after_a_tag = world.calls.windows(2).filter(|pair| pair[0].action == Action::TagWrite);
    let paused =
        *worker.overslept.borrow() + after_a_tag.map(|pair| pair[1].at - pair[0].at - ROUND_TRIP).sum::<Duration>();
    Cost {
        shares: [0, 1].map(|kind| calls[kind] as f64 / start.elapsed().as_secs_f64() / RATES[kind]),
        overhead_of_a_batch: (start.elapsed() - paused) / count - DRAIN_TIME - COMMAND - WARM_UP,
    }
}

pub async fn bench() {
    println!(
        "| Groups, opted in | Share of ELB's calls | Of its writes | Seconds a batch, beyond the waits |\n|---|---|---|---|"
    );
    for (groups, opted_in) in [(5, 5), (40, 10), (220, 20)] {
        let Cost { shares: [calls, writes], overhead_of_a_batch } = measure(200, groups, opted_in).await;
        let seconds = overhead_of_a_batch.as_secs_f64();
        println!("| {groups}, {opted_in} | {:.1}% | {:.1}% | {seconds:.1} |", 100.0 * calls, 100.0 * writes);
    }
}

#[tokio::test(start_paused = true)]
async fn a_roll_leaves_most_of_the_rate_to_others_and_adds_little_to_its_waits() {
    let cost = measure(30, 220, 20).await;
    assert!(cost.shares.iter().all(|share| *share < 0.25) && cost.overhead_of_a_batch < Duration::from_secs(5));
}
