//! A roll: carries out the steps that its state asks for, and records how each went.

mod back;
mod brakes;
mod guard;
mod rehearsal;
mod worker;

use std::collections::BTreeSet;
use std::slice;
use std::time::{Duration, UNIX_EPOCH};

use targetsync_core::judge::{Before, DrainRequest, DrainState, Goal};
use targetsync_core::model::{DrainNote, InstanceId};
use targetsync_core::plan::Problem;
use targetsync_core::roll::{Brake, Outcome, RollState, RollStep, Stage};
use tokio::time::Instant;

pub use self::brakes::Brakes;
use self::guard::Guard;
pub use self::worker::{News, WorkError, Worker};
use super::{Gate, GateError, Interrupt, LONGEST_DRAIN, ReadyRequest, Stop};
use crate::cloud::Monitor;
use crate::reconcile::Reconciler;

const READY: ReadyRequest = ReadyRequest { allows_no_group: true, ..ReadyRequest::GATE };

/// Work on one batch can take any time, so its gate has no deadline to speak of.
fn far_deadline() -> Instant {
    Instant::now() + LONGEST_DRAIN
}

pub struct RollOptions {
    /// For each wait. The work has none.
    pub timeout: Duration,
    pub allows_other_groups: bool,
    pub mark: DrainNote,
    pub brakes: Brakes,
}

impl RollOptions {
    fn drain_request(&self) -> DrainRequest<'_> {
        DrainRequest {
            allows_other_groups: self.allows_other_groups,
            note: Some(&self.mark),
            is_for_a_roll: true,
            ..DrainRequest::PLAIN
        }
    }
}

/// Why a roll has stopped.
#[derive(Debug, thiserror::Error)]
pub enum Halt {
    #[error(transparent)]
    Gate(#[from] GateError),
    #[error(transparent)]
    Brake(#[from] Brake),
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Work(String),
}

pub struct Roll<'a, C, W> {
    reconciler: &'a Reconciler<C>,
    worker: &'a W,
    options: &'a RollOptions,
    interrupt: Interrupt,
    pub state: RollState,
    pub problems: BTreeSet<Problem>,
    /// That of the latest batch.
    drain: DrainState<'a>,
    /// The roll's own mark, and those that earlier rolls have left on the batch's failed instances.
    marks: Vec<DrainNote>,
    work_ended: Option<Instant>,
}

impl<'a, C: Monitor, W: Worker> Roll<'a, C, W> {
    pub fn new(
        reconciler: &'a Reconciler<C>,
        worker: &'a W,
        options: &'a RollOptions,
        batches: &[Vec<InstanceId>],
        interrupt: Interrupt,
    ) -> Self {
        let (state, drain) =
            (RollState::new(batches, options.brakes.are_any()), DrainState::new(options.drain_request(), UNIX_EPOCH));
        Self {
            reconciler,
            worker,
            options,
            interrupt,
            state,
            problems: BTreeSet::new(),
            drain,
            marks: Vec::new(),
            work_ended: None,
        }
    }

    /// The first failure stops it, and is the one that it returns.
    pub async fn run(&mut self) -> Result<(), Halt> {
        let (reconciler, worker) = (self.reconciler, self.worker);
        let progress = |lacking: &str| worker.hear(News::Waiting(lacking));
        let new_gate = || Gate::new(reconciler, None, far_deadline(), &progress);
        let (mut gate, mut halt) = (new_gate(), None);
        loop {
            let is_through = self.state.next() == RollStep::End;
            if *self.interrupt.borrow() && !is_through {
                self.state.is_interrupted = true;
                halt.get_or_insert(interrupted());
            }
            gate.polling.begin_again(self.options.timeout, Some(self.interrupt.clone()));
            let result = match self.state.next() {
                RollStep::Prepare(number, ids) => {
                    let prepared = self.prepare(number, &ids).await;
                    // Nothing that was read for an earlier batch counts for this one.
                    gate = new_gate();
                    prepared
                }
                RollStep::AskBrakes => Box::pin(self.ask_brakes_first()).await,
                RollStep::Bake(ids) => Box::pin(self.bake(&ids)).await,
                RollStep::LookBack(ids) => Box::pin(self.look_back(&mut gate, &ids)).await,
                RollStep::Note(ids) => Box::pin(self.note(&mut gate, &ids)).await,
                RollStep::Drain(ids) => Box::pin(self.drain(&mut gate, &ids)).await,
                RollStep::Work(ids) => Box::pin(self.work(&mut gate, &ids)).await,
                RollStep::Return(ids) => Box::pin(self.wait_until_back(&mut gate, &ids)).await,
                RollStep::LetIn(ids) => Box::pin(self.let_in(&mut gate, &ids)).await,
                RollStep::PutBack(ids) => Box::pin(self.put_back(&mut gate, &ids)).await,
                RollStep::KeepOut(ids) => Box::pin(self.keep_out(&mut gate, &ids)).await,
                RollStep::End => return halt.map_or(Ok(()), Err),
            };
            self.problems.extend(gate.report.problems.iter().filter(|problem| !problem.kind.is_hold()).cloned());
            if let Err(error) = result {
                self.state.is_stopping = true;
                // Ctrl-C reaches the command too, so that is the cause of its failure.
                halt.get_or_insert(if *self.interrupt.borrow() { interrupted() } else { error });
            }
        }
    }

    async fn prepare(&mut self, number: usize, ids: &[InstanceId]) -> Result<(), Halt> {
        self.worker.hear(News::Batch { number, ids });
        self.state.begin_batch();
        (self.drain, self.work_ended) = (DrainState::new(self.options.drain_request(), UNIX_EPOCH), None);
        let changed = self.worker.prepare(ids).await.map_err(Halt::Refused)?;
        self.ask_for_successors(ids);
        for id in ids {
            self.state.set(slice::from_ref(id), if changed.contains(id) { &Stage::Changed } else { &Stage::Due });
        }
        let current = Vec::from_iter(ids.iter().map(|id| self.state.current(id).clone()));
        let read = self
            .reconciler
            .persist(Instant::now() + self.options.timeout, async |reads| reads.candidates(&current).await);
        let read = read.await.map_err(|fault| GateError::from(Stop::Failed(fault)))?;
        let failed = read.iter().filter_map(|each| each.failed_mark());
        self.marks = [&self.options.mark].into_iter().chain(failed).cloned().collect();
        Ok(())
    }

    fn ask_for_successors(&mut self, ids: &[InstanceId]) {
        self.state.successors.extend(ids.iter().filter_map(|id| Some((id.clone(), self.worker.successor_of(id)?))));
    }

    /// An instance that has ended by now gets no command, unless the worker replaces it.
    async fn drain(&mut self, gate: &mut Gate<'_, C>, ids: &[InstanceId]) -> Result<(), Halt> {
        // The next step takes back whatever tags the error would name.
        let drained = self.drain_and_note(gate, ids).await.map_err(|error| Halt::Gate(error.stop.into()));
        self.state.set(ids, if drained.is_ok() { &Stage::Drained } else { &Stage::Spared });
        let has_ended = |id: &&InstanceId| gate.looks.instances.get(id).is_none_or(|each| each.is_ending());
        if drained.is_ok() && !self.worker.replaces_the_ended() {
            let gone = Vec::from_iter(ids.iter().filter(has_ended).cloned());
            self.state.set(&gone, &Stage::Over(Outcome::Gone));
            self.state.before.instances.retain(|id, _| !gone.contains(id));
            // A Spot instance may be started again.
            self.give_back(gate, &gone).await?;
        }
        drained
    }

    /// One look at the end searches the other groups too, and notes the members.
    async fn drain_and_note(&mut self, gate: &mut Gate<'_, C>, ids: &[InstanceId]) -> Result<(), GateError> {
        gate.see_through(ids, &mut self.drain).await?;
        gate.polling.begin_again(self.options.timeout, Some(self.interrupt.clone()));
        self.drain.request = DrainRequest { searches_other_groups: true, notes_members: true, ..self.drain.request };
        let proofs = gate.see_through(ids, &mut self.drain).await?;
        self.state.note(Before::new(gate.looks.instances.clone(), &proofs));
        Ok(())
    }

    async fn note(&mut self, gate: &mut Gate<'_, C>, ids: &[InstanceId]) -> Result<(), Halt> {
        let proofs = gate.watch_for(&Goal::Noted(ids)).await?;
        self.state.note(Before::new(gate.looks.instances.clone(), &proofs));
        self.state.set(ids, &Stage::Worked);
        Ok(())
    }

    async fn work(&mut self, gate: &mut Gate<'_, C>, ids: &[InstanceId]) -> Result<(), Halt> {
        self.state.set(ids, &Stage::Working);
        let (reconciler, worker, mark) = (self.reconciler, self.worker, &self.options.mark);
        let guard = Guard {
            reconciler,
            ids,
            mark,
            warn: &|what| worker.hear(News::Warning(what)),
            breaches: Default::default(),
        };
        let results = guard.during(worker.work(ids), gate, &mut self.drain).await;
        self.work_ended = Some(Instant::now());
        self.ask_for_successors(ids);
        gate.polling.begin_again(self.options.timeout, Some(self.interrupt.clone()));
        let doubt = guard.confirm(gate, &mut self.drain).await.err().filter(|stop| !matches!(stop, Stop::Interrupted));
        let doubt = doubt.map(|stop| format!("it was not seen to stay drained until its command ended: {stop}"));

        let (mut breaches, mut first_error) = (guard.breaches.into_inner(), None);
        for (id, result) in ids.iter().zip(results) {
            let (stage, error) = match (result, breaches.remove(id).or(doubt.clone())) {
                (Ok(()), None) => (Stage::Worked, None),
                (Err(WorkError::NotStarted(why)), _) => (Stage::Spared, Some(why)),
                (Err(WorkError::Failed(why)), _) | (Ok(()), Some(why)) => {
                    (Stage::Failing(why.clone()), Some(format!("{id}: {why}")))
                }
            };
            if stage == Stage::Worked && !*self.interrupt.borrow() {
                worker.hear(News::Worked(id));
            }
            self.state.set(slice::from_ref(id), &stage);
            first_error = first_error.or(error);
        }
        first_error.map_or(Ok(()), |error| Err(Halt::Work(error)))
    }
}

fn interrupted() -> Halt {
    Halt::Gate(Stop::Interrupted.into())
}
