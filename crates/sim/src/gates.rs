//! The steps of a story in which someone waits on the gate. The oracle judges each answer as it is given.

use std::collections::BTreeSet;
use std::slice;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::oracle::{Told, Word, could_be_patched};
use super::story::Story;
use super::world::{DRAIN_TIME, VPC};
use targetsync_core::judge::{Asker, DrainKind, DrainRequest, ReadyTerms, Stop};
use targetsync_core::model::{FLOOR_KEY, InstanceId, State};
use targetsync_engine::gate::{Gate, GateError};

/// The gate function's timeout.
const GATE_TIME: Duration = Duration::from_secs(900);
/// A roll's, for the longest delay.
pub const LONGEST_TIMED_DRAIN: Duration = DRAIN_TIME.saturating_add(Duration::from_secs(30 * 60 + 1));

#[derive(Clone, Copy, PartialEq)]
enum Ask {
    Ready,
    Undrain,
    Drain(DrainKind),
    LastDrain,
}

impl Story {
    /// The environment may be warm, and remember groups from before the request.
    async fn ask(&self, ask: Ask, ids: &[InstanceId], patience: Duration) -> Result<(), GateError> {
        let (sim, began) = (self.environment(), Instant::now());
        let told = &sim.function.cloud.told;
        told.replace(Told::for_a_gate(
            if matches!(ask, Ask::Ready | Ask::Undrain) { ids } else { &[] },
            self.world.borrow().now(),
        ));
        told.borrow_mut().is_forced = ask == Ask::Drain(DrainKind::ForGood { is_forced: true });
        if ids.len() > 1 {
            self.consult(|oracle, _| oracle.tally.count("story: a gate for several"));
        }
        self.world.borrow().say(format_args!("the gate is asked about {ids:?}"));
        let mut gate = Gate::new(&sim.function, Some(patience), began + GATE_TIME, &|_| ());
        let (answer, word) = match ask {
            Ask::Ready => (gate.ready(ids, ReadyTerms::GATE).await, Word::Ready),
            Ask::Undrain => {
                let request = ReadyTerms { asker: Asker::Person { is_forced: false }, ..ReadyTerms::GATE };
                (gate.ready(ids, request).await, Word::Ready)
            }
            Ask::Drain(kind) => {
                let allows_others = self.chance(0.5);
                let request = DrainRequest { allows_other_groups: allows_others, ..DrainRequest::of(kind) };
                (gate.drain(ids, request).await, Word::Drained { allows_others, searches_all: true })
            }
            Ask::LastDrain => {
                told.borrow_mut().ending_together = ids.to_vec();
                let answer = gate.drain(ids, DrainRequest::of(DrainKind::Last { lasts: None })).await;
                (answer, Word::LastDrain)
            }
        };
        self.world.borrow().say(format_args!("the gate says of {ids:?}: {word}? {answer:?}"));
        assert!(began.elapsed() <= GATE_TIME, "the gate outlasted its deadline");
        self.consult(|oracle, world| match &answer {
            Ok(_) => ids.iter().for_each(|id| oracle.check_answer(world, &told.borrow(), word, id)),
            Err(GateError { stop: Stop::Refused(why), .. }) => {
                oracle.tally.count(format_args!("no answer: refused, {}", <&str>::from(&**why)));
            }
            Err(error) => oracle.tally.count(format_args!("no answer: {}", error.code())),
        });
        answer.map(drop)
    }

    /// Mostly time enough to finish.
    pub fn any_patience(&self) -> Duration {
        Duration::from_secs(self.pick(&[15, 100, 400, 400, 800]))
    }

    /// Mostly it alone.
    fn with_others(&self, id: InstanceId) -> Vec<InstanceId> {
        let others = (0..self.pick(&[0, 0, 0, 1, 2])).filter_map(|_| self.any_running());
        Vec::from_iter(BTreeSet::from_iter(others.chain([id])))
    }

    /// Now and then the job is killed part-way.
    fn start_job(&self, job: impl Future<Output = Result<(), GateError>> + 'static) {
        let life = if self.chance(0.15) { self.up_to(self.pick(&[2, 20, 200])) } else { 4 * GATE_TIME };
        self.spawn(async move { _ = timeout(life, job).await });
    }

    pub fn patch_in_parallel(&self) -> Option<()> {
        for _ in 0..self.pick(&[1, 2, 3]) {
            let (story, ids) = (self.clone(), self.with_others(self.any_running()?));
            let lasts = self.pick(&[None, None, Some(Duration::from_secs(40))]);
            self.start_job(async move { story.patch(&ids, lasts, story.any_patience()).await });
        }
        Some(())
    }

    /// A group with no tag of ours lists the instance too.
    pub fn patch_another_managers_target(&self) -> Option<()> {
        let (story, id) = (self.clone(), self.any(|each| each.state == State::Running && each.vpc == VPC)?);
        self.change(|world| {
            let theirs = world.group(&format!("theirs-{}", world.pools.len()), "");
            world.seat(&theirs, &id, None);
        });
        self.start_job(async move { story.patch(&[id], None, story.any_patience()).await });
        Some(())
    }

    async fn patch(&self, ids: &[InstanceId], lasts: Option<Duration>, patience: Duration) -> Result<(), GateError> {
        self.ask(Ask::Drain(DrainKind::Timed { lasts }), ids, patience).await?;
        sleep(self.up_to(20)).await;
        self.ask(Ask::Ready, ids, patience).await
    }

    pub fn ask_if_ready(&self) -> Option<()> {
        let (story, id) = (self.clone(), self.any(|each| !each.state.is_down())?);
        self.start_job(async move { story.ask(Ask::Ready, &[id], story.any_patience()).await });
        Some(())
    }

    pub fn undrain_after(&self, id: InstanceId, delay: Duration) {
        let story = self.clone();
        self.start_job(async move {
            sleep(delay).await;
            story.ask(Ask::Undrain, &[id], story.any_patience()).await
        });
    }

    /// As a person does with the command line, now and then with force.
    pub fn drain_for_good_in_parallel(&self) -> Option<()> {
        for _ in 0..self.pick(&[1, 2]) {
            let (story, ids) = (self.clone(), self.with_others(self.any_running()?));
            let ask = Ask::Drain(DrainKind::ForGood { is_forced: self.chance(0.25) });
            self.start_job(async move { story.ask(ask, &ids, story.any_patience()).await });
        }
        Some(())
    }

    /// As Terraform does it: launch the new, wait until it is ready, drain the old, end the old.
    pub fn replace_instance(&self) -> Option<()> {
        let (story, old) = (self.clone(), self.any(|each| each.state == State::Running && each.lifecycle.is_none())?);
        let new = self.launch_like(&old);
        self.start_job(async move {
            story.ask(Ask::Ready, &[new], story.any_patience()).await?;
            story.destroy(vec![old]).await?;
            story.consult(|oracle, _| oracle.tally.count("story: a whole replacement"));
            Ok(())
        });
        Some(())
    }

    pub fn destroy_in_parallel(&self) -> Option<()> {
        for _ in 0..self.pick(&[1, 1, 2, 3]) {
            let (story, ids) = (self.clone(), self.with_others(self.any(|_| true)?));
            self.start_job(async move { story.destroy(ids).await });
        }
        Some(())
    }

    async fn destroy(&self, ids: Vec<InstanceId>) -> Result<(), GateError> {
        self.ask(Ask::LastDrain, &ids, self.any_patience()).await?;
        for id in ids {
            let machine = self.world.borrow().machines[&id].clone();
            if machine.state == State::Running && !machine.warned {
                self.pass(id, State::ShuttingDown, State::Terminated);
            }
        }
        Ok(())
    }

    /// With no fault left, a gate meets a goal that can be met, and parallel drains for one place all get a turn.
    pub async fn check_liveness(&self) {
        let (size, lag) = (self.pick(&[2, 3, 4]), Duration::from_secs(self.pick(&[0, 1, 3])));
        let left_by_the_story = self.consult(|_, world| {
            Vec::from_iter(world.machines.keys().filter(|id| could_be_patched(world, id)).cloned())
        });
        let mut fleet = self.change(|world| {
            let group = world.group("turns", "shared");
            world.tag_group(&group, FLOOR_KEY, &(size - 1).to_string());
            world.pool(&group).delay = DRAIN_TIME / 100;
            world.weather.drain_tag_lag = lag;
            world.serving(&group, size, "turns")
        });
        if !left_by_the_story.is_empty() {
            fleet.push(self.pick(&left_by_the_story));
        }
        let patch = async |id: &InstanceId| match self.patch(slice::from_ref(id), None, GATE_TIME).await {
            Ok(()) => self.consult(|oracle, _| oracle.tally.count("liveness: an instance was patched")),
            Err(error) => panic!("liveness: {id} could have been patched, but: {error}"),
        };
        self.play(async { _ = join_all(fleet.iter().map(patch)).await }).await;
        self.change(|world| world.weather.drain_tag_lag = Duration::ZERO);
    }
}
