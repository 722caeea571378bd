//! A roll: for each batch, drain it, have it worked on, and wait until it is back.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::slice;
use std::time::Duration;

use tokio::time::Instant;

use super::renewal::Lapse;
use super::{Gate, GateError, Interrupt, ReadyRequest, Stop, time_for_writes};
use crate::cloud::Operator;
use crate::reconcile::Reconciler;
use targetsync_core::judge::{Answer, Census, DrainRequest, DrainState, Goal, Until};
use targetsync_core::model::{DRAIN_KEY, InstanceId};
use targetsync_core::plan::{Candidate, Problem};

/// Work on one batch can take any time, so its gate has no deadline to speak of.
const NO_DEADLINE: Duration = super::LONGEST_DRAIN;
const READY: ReadyRequest = ReadyRequest { allows_no_group: true, ..ReadyRequest::GATE };

/// Whoever makes the change.
pub trait Worker {
    /// Takes drained instances, and returns one result for each.
    async fn work(&self, batch: &[InstanceId]) -> Vec<Result<(), WorkError>>;
    fn hear(&self, news: News);
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WorkError {
    /// Nothing was done to the instance.
    NotStarted(String),
    Failed(String),
}

pub enum News<'a> {
    /// The number counts from 1.
    Batch {
        number: usize,
        ids: &'a [InstanceId],
    },
    Waiting(&'a str),
    /// The instance has been worked on, and is ready or has been succeeded.
    Back(&'a InstanceId),
}

#[derive(Clone, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Untouched,
    /// It had ended before its turn.
    Gone,
    /// The work succeeded, and the roll was interrupted before the instance was seen to be ready.
    Unconfirmed,
    Done,
    Failed(String),
}

/// Why a roll has stopped.
#[derive(Debug, thiserror::Error)]
pub enum Halt {
    #[error(transparent)]
    Gate(#[from] GateError),
    #[error("{0}")]
    Work(String),
}

pub struct Roll<'a, C, W> {
    reconciler: &'a Reconciler<C>,
    worker: &'a W,
    /// For each wait. The work has none.
    timeout: Duration,
    interrupt: Interrupt,
    /// It is true at every moment, so that a roll that is dropped can still say where it stood.
    pub outcomes: BTreeMap<InstanceId, Outcome>,
    pub problems: BTreeSet<Problem>,
}

/// One batch, as it was before it drained.
struct Batch {
    members: Vec<Rc<Candidate>>,
    census: Census,
}

impl Batch {
    fn those(&self, is_chosen: impl Fn(&Candidate) -> bool) -> Vec<InstanceId> {
        self.members.iter().filter(|each| is_chosen(each)).map(|each| each.id().clone()).collect()
    }
}

impl<'a, C: Operator, W: Worker> Roll<'a, C, W> {
    pub fn new(reconciler: &'a Reconciler<C>, worker: &'a W, timeout: Duration, interrupt: Interrupt) -> Self {
        Self { reconciler, worker, timeout, interrupt, outcomes: BTreeMap::new(), problems: BTreeSet::new() }
    }

    /// Fails if the gate would refuse to drain one of the instances, or to call it ready. It writes nothing.
    pub async fn rehearse(&mut self, candidates: &[Rc<Candidate>]) -> Result<(), GateError> {
        let gate = Gate::new(self.reconciler, Some(self.timeout), Instant::now() + NO_DEADLINE, &|_| ());
        let batch = Batch { members: candidates.to_vec(), census: Census::default() };
        let (all, returning) = (batch.those(|_| true), batch.those(Candidate::returns_after_work));
        let drain = DrainState::for_a_preview(DrainRequest { searches_other_groups: true, ..DrainRequest::PLAIN });
        let back = &BTreeSet::new();
        for goal in
            [Goal::Drained(&all, drain.terms(gate.now())), Goal::Ready(&returning, gate.ready_terms(READY, back))]
        {
            let verdict = gate.watch.preview(&goal, gate.deadline).await;
            if let Some(fault) = verdict.fault() {
                return Err(Stop::Failed(fault.clone()).into());
            }
            if let Answer::Refuse(refusal) = verdict.answer {
                return Err(Stop::Refused(refusal).into());
            }
            // No floor spares a whole fleet at once.
            self.problems.extend(verdict.problems.into_iter().filter(|problem| !problem.kind.is_hold()));
        }
        Ok(())
    }

    /// The first failure stops it.
    pub async fn run(&mut self, batches: &[Vec<InstanceId>]) -> Result<(), Halt> {
        self.outcomes.extend(batches.iter().flatten().map(|id| (id.clone(), Outcome::Untouched)));
        let worker = self.worker;
        let progress = |lacking: &str| worker.hear(News::Waiting(lacking));
        for (number, ids) in (1..).zip(batches) {
            self.stop_if_interrupted()?;
            worker.hear(News::Batch { number, ids });
            let mut gate = Gate::new(self.reconciler, None, Instant::now() + NO_DEADLINE, &progress);
            let result = Box::pin(self.run_batch(&mut gate, ids)).await;
            self.problems.extend(gate.report.problems.into_iter().filter(|problem| !problem.kind.is_hold()));
            result?;
        }
        Ok(())
    }

    async fn run_batch(&mut self, gate: &mut Gate<'_, C>, ids: &[InstanceId]) -> Result<(), Halt> {
        let batch = self.take_census(gate, ids).await?;
        if batch.members.is_empty() {
            return Ok(());
        }
        self.drain(gate, &batch).await?;
        let worked = self.work(gate, &batch).await;
        let came_back = self.wait_until_back(gate, &batch).await;
        worked.and(came_back.map_err(Halt::from))
    }

    async fn take_census(&mut self, gate: &mut Gate<'_, C>, ids: &[InstanceId]) -> Result<Batch, GateError> {
        self.begin_wait(gate);
        let proofs = gate.watch_for(&Goal::Counted(ids)).await?;
        let mut batch = Batch { members: Vec::new(), census: Census::from(&proofs[..]) };
        for id in ids {
            match gate.watch.instances.get(id).filter(|candidate| !candidate.is_ending()) {
                Some(candidate) => batch.members.push(candidate.clone()),
                None => self.record(slice::from_ref(id), &Outcome::Gone),
            }
        }
        Ok(batch)
    }

    /// After a time-out the drain goes on, so that a second roll finds it further along.
    async fn drain(&mut self, gate: &mut Gate<'_, C>, batch: &Batch) -> Result<(), GateError> {
        self.begin_wait(gate);
        let drained = gate.drain(&batch.those(|_| true), DrainRequest::PLAIN).await;
        match drained.and_then(|_| self.stop_if_interrupted()) {
            Err(GateError { stop: Stop::Interrupted, .. }) => {
                self.put_back(gate, &batch.those(Candidate::is_drained_only_by_a_roll), READY).await?;
                Err(Stop::Interrupted.into())
            }
            Err(error) => {
                let begun = Vec::from_iter(error.tags_left.0.iter().map(|(id, _)| id.clone()));
                self.record(&begun, &Outcome::Failed("its drain did not finish".into()));
                Err(error)
            }
            Ok(()) => Ok(()),
        }
    }

    async fn work(&mut self, gate: &mut Gate<'_, C>, batch: &Batch) -> Result<(), Halt> {
        let ids = batch.those(|_| true);
        self.record(&ids, &Outcome::Failed("the roll ended before its command did".into()));
        let running = batch.those(|each| !each.instance.state.is_down());
        let (results, lapse) = gate.keep_drained(&running, self.worker.work(&ids)).await;

        let mut halt = lapse.map(|Lapse(fault)| {
            let cause = fault.map(|fault| format!(", since it could not be renewed ({fault})")).unwrap_or_default();
            format!("{DRAIN_KEY} ran out while the command ran{cause}: requests may have failed")
        });
        for (id, result) in ids.iter().zip(results) {
            let (outcome, error) = match result {
                Ok(()) => (Outcome::Unconfirmed, None),
                Err(WorkError::NotStarted(why)) => (Outcome::Untouched, Some(why)),
                Err(WorkError::Failed(why)) => (Outcome::Failed(why.clone()), Some(format!("{id}: {why}"))),
            };
            self.record(slice::from_ref(id), &outcome);
            halt = halt.or(error);
        }
        let Some(halt) = halt else { return Ok(()) };
        // Ctrl-C reaches the command too, so that is the cause of its failure.
        self.stop_if_interrupted()?;
        Err(Halt::Work(halt))
    }

    /// An instance whose work has failed stays drained.
    async fn wait_until_back(&mut self, gate: &mut Gate<'_, C>, batch: &Batch) -> Result<(), GateError> {
        let request = ReadyRequest { after_work: Some((&batch.census, Instant::now())), ..READY };
        let has = |each: &Candidate, outcome| self.outcomes[each.id()] == outcome;
        let returning = batch.those(|each| has(each, Outcome::Unconfirmed) && each.returns_after_work());
        let staying_out = batch.those(|each| has(each, Outcome::Unconfirmed) && !each.returns_after_work());
        let needs_no_wait = |each: &Candidate| has(each, Outcome::Untouched) || staying_out.contains(each.id());
        self.put_back(gate, &batch.those(|each| needs_no_wait(each) && each.is_drained_only_by_a_roll()), READY)
            .await?;
        self.record(&staying_out, &Outcome::Done);
        if returning.is_empty() {
            return Ok(());
        }

        self.begin_wait(gate);
        let Err(error) = self.confirm(gate, &returning, request).await else { return Ok(()) };
        // The others of the batch get the time that is left, each by itself.
        for id in &returning {
            let alone =
                if returning.len() > 1 { self.confirm(gate, slice::from_ref(id), request).await.err() } else { None };
            let cause = alone.as_ref().unwrap_or(&error);
            if self.outcomes[id] != Outcome::Done && !matches!(cause.stop, Stop::Interrupted) {
                self.record(slice::from_ref(id), &Outcome::Failed(cause.to_string()));
            }
        }
        self.leave(gate, batch, &returning, request).await;
        Err(error)
    }

    async fn confirm(
        &mut self,
        gate: &mut Gate<'_, C>,
        ids: &[InstanceId],
        request: ReadyRequest<'_>,
    ) -> Result<(), GateError> {
        gate.ready(ids, request).await?;
        self.record(ids, &Outcome::Done);
        ids.iter().for_each(|id| self.worker.hear(News::Back(id)));
        Ok(())
    }

    /// Drains those that did not come back, and lets in those that nobody waits for any more.
    ///
    /// The roll has its error already, and its caller reports which drains stand. So a further error is dropped.
    async fn leave(&self, gate: &mut Gate<'_, C>, batch: &Batch, returning: &[InstanceId], request: ReadyRequest<'_>) {
        let those = |is_chosen: fn(&Outcome) -> bool| {
            batch.those(|each| returning.contains(each.id()) && is_chosen(&self.outcomes[each.id()]))
        };
        _ = self.put_back(gate, &those(|outcome| *outcome == Outcome::Unconfirmed), request).await;
        let failed = those(|outcome| matches!(outcome, Outcome::Failed(_)));
        if !failed.is_empty() {
            gate.polling.begin_again(time_for_writes(self.reconciler).min(self.timeout), None);
            _ = gate.drain(&failed, DrainRequest { until: Until::Written, ..DrainRequest::PLAIN }).await;
        }
    }

    /// Ends the instances' drains, and waits for no health check. An interrupt does not cut it short.
    async fn put_back(
        &self,
        gate: &mut Gate<'_, C>,
        ids: &[InstanceId],
        request: ReadyRequest<'_>,
    ) -> Result<(), GateError> {
        if !ids.is_empty() {
            gate.polling.begin_again(time_for_writes(self.reconciler), None);
            gate.ready(ids, ReadyRequest { until: Until::Written, ..request }).await?;
        }
        Ok(())
    }

    fn begin_wait(&self, gate: &mut Gate<'_, C>) {
        gate.polling.begin_again(self.timeout, Some(self.interrupt.clone()));
    }

    fn stop_if_interrupted(&self) -> Result<(), GateError> {
        if *self.interrupt.borrow() { Err(Stop::Interrupted.into()) } else { Ok(()) }
    }

    fn record(&mut self, ids: &[InstanceId], outcome: &Outcome) {
        self.outcomes.extend(ids.iter().map(|id| (id.clone(), outcome.clone())));
    }
}
