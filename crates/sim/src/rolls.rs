//! The step of a story in which someone rolls a change through some instances.

use std::time::Duration;

use futures_util::future::{join, join_all};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Sim;
use super::oracle::{Told, Word, could_be_patched};
use super::story::Story;
use targetsync_core::model::{InstanceId, State};
use targetsync_engine::gate::{News, Roll, WorkError, Worker};

/// The oracle judges the roll's word when work begins on an instance, and when the roll is through with it.
struct Workers<'a> {
    story: &'a Story,
    sim: &'a Sim,
}

impl Workers<'_> {
    fn check(&self, word: Word, id: &InstanceId) {
        self.story.world.borrow().say(format_args!("a roll says of {id}: {word}"));
        let told = self.sim.function.cloud.told.borrow();
        self.story.consult(|oracle, world| oracle.check_answer(world, &told, word, id));
    }

    async fn work_on(&self, id: &InstanceId) -> Result<(), WorkError> {
        let story = self.story;
        let machine = story.world.borrow().machines[id].clone();
        let can_be_ended = machine.state == State::Running && !machine.warned && machine.lifecycle.is_none();
        match story.pick(&["patch", "patch", "patch", "replace", "replace", "fail"]) {
            "fail" => return Err(WorkError::Failed("simulated".into())),
            "replace" if can_be_ended => {
                story.pass(id.clone(), State::ShuttingDown, State::Terminated);
                story.launch_like(id);
            }
            _ => {}
        }
        // Now and then it outlasts the first drain.
        sleep(story.up_to(story.pick(&[20, 20, 20, 1500]))).await;
        Ok(())
    }
}

impl Worker for Workers<'_> {
    async fn work(&self, batch: &[InstanceId]) -> Vec<Result<(), WorkError>> {
        batch.iter().for_each(|id| self.check(Word::Drained, id));
        join_all(batch.iter().map(|id| self.work_on(id))).await
    }

    fn hear(&self, news: News) {
        if let News::Back(id) = news {
            self.check(Word::Back, id);
        }
    }
}

impl Story {
    /// Some rolls are interrupted, and some are killed.
    pub fn roll(&self) -> Option<()> {
        // Most rolls are of instances that the gate can let through.
        let is_any_allowed = self.chance(0.3);
        let mut fleet = self.running();
        fleet.retain(|id| is_any_allowed || could_be_patched(&self.world.borrow(), id));
        self.change(|world| world.random.shuffle(&mut fleet));
        fleet.truncate(3);
        let (story, size) = (self.clone(), self.pick(&[1, 1, 2]));
        let stop_after = self.up_to(self.pick(&[2, 2, 20, 200, 600]));
        let ending = self.pick(&["whole", "whole", "whole", "interrupted", "killed", "killed"]);
        self.spawn(async move {
            let (sim, interrupt) = (story.environment(), watch::Sender::new(false));
            sim.function.cloud.told.replace(Told::for_a_gate(&fleet, story.world.borrow().now()));
            let workers = Workers { story: &story, sim: &sim };
            let mut roll = Roll::new(&sim.function, &workers, story.any_patience(), interrupt.subscribe());
            let batches = Vec::from_iter(fleet.chunks(size).map(Vec::from));
            let interrupts = async {
                sleep(stop_after).await;
                interrupt.send_replace(ending == "interrupted");
            };
            let life = if ending == "killed" { stop_after } else { Duration::from_secs(24 * 3600) };
            let end = join(timeout(life, roll.run(&batches)), interrupts).await.0;
            story.consult(|oracle, _| {
                oracle
                    .tally
                    .count(format_args!("roll: {}", end.map_or("killed", |end| end.map_or("stopped", |()| "whole"))));
                roll.outcomes.values().for_each(|outcome| oracle.tally.count(format_args!("rolled: {outcome}")));
            });
        });
        Some(())
    }
}
