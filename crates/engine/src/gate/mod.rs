//! Waits until instances serve, or have drained. The function and the command line share it.
//!
//! It looks, does what the judge has found due, and pauses. It decides nothing by itself.

mod drain;
mod error;
mod polling;
mod ready;
mod renewal;
mod roll;
mod tag;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

pub use self::drain::{DrainRequest, Lasts};
pub use self::error::{GateError, Stop};
pub use self::polling::Interrupt;
use self::polling::Polling;
pub use self::ready::ReadyRequest;
pub use self::roll::{Halt, News, Outcome, Roll, WorkError, Worker};
use crate::cloud::Operator;
use crate::reconcile::{Cause, Failure, Inspector, Reconciler, Report, Sighting, Watch, log_problem};
use targetsync_core::judge::{Answer, Goal, Judgement, Proof, Refusal};
use targetsync_core::model::{Fault, GroupId, InstanceId};
use targetsync_core::plan::{Candidate, Change};

/// Kept back from a deadline, for a last look and for taking a tag back.
const TIME_TO_FINISH: Duration = Duration::from_secs(20);
/// How long a caller who waits for nothing else gives EC2 to show a tag, and ELB to take its writes.
pub const WRITES_WITHIN: Duration = Duration::from_secs(60);
/// A drain that should last longer is one with no end.
pub const LONGEST_DRAIN: Duration = Duration::from_secs(30 * 24 * 60 * 60);

pub type Passed = Result<Vec<Proof>, GateError>;

pub struct Gate<'a, C> {
    reconciler: &'a Reconciler<C>,
    watch: Watch,
    polling: Polling<'a>,
    /// For a look. A tag can still be taken back after it.
    look_deadline: Instant,
    deadline: Instant,
    /// Every change so far, and the problems of each goal's last look.
    pub report: Report,
}

impl<'a, C: Operator> Gate<'a, C> {
    /// Gives up after `timeout`, and in any case in time to return by the deadline.
    pub fn new(
        reconciler: &'a Reconciler<C>,
        timeout: Option<Duration>,
        deadline: Instant,
        progress: &'a dyn Fn(&str),
    ) -> Self {
        let left = deadline.duration_since(Instant::now());
        let reserve = TIME_TO_FINISH.min(left / 3);
        let polling = Polling::new(timeout.unwrap_or(left).min(left - reserve), progress);
        let report = Report { dry_run: reconciler.settings.dry_run, ..Report::default() };
        Self { reconciler, watch: reconciler.watch(), polling, look_deadline: deadline - reserve / 2, deadline, report }
    }

    /// Waits until each group has this many healthy targets.
    pub async fn healthy(&mut self, groups: &[GroupId], wanted: usize) -> Passed {
        self.watch_for(&Goal::Healthy(groups, wanted)).await.0
    }

    /// For a goal that takes no write. Also returns the instances as the last look read them.
    async fn watch_for(&mut self, goal: &Goal<'_>) -> (Passed, BTreeMap<InstanceId, Rc<Candidate>>) {
        loop {
            let sighting = self.look(goal).await;
            if let Some(end) = self.end_or_pause(&sighting, Ok(false)).await {
                return (self.conclude(sighting.judgement, end), sighting.instances);
            }
        }
    }

    fn begin_goal(&mut self) {
        self.watch.begin_goal();
        self.polling.hurry();
    }

    async fn look(&mut self, goal: &Goal<'_>) -> Sighting {
        self.reconciler.inspect(self.look_deadline, async |reads| self.watch.look(reads, goal).await).await
    }

    async fn foresee(&mut self, goal: &Goal<'_>) -> Judgement {
        let look = async |reads: &Inspector<C>| Box::pin(self.watch.preview(reads, goal)).await;
        self.reconciler.inspect(self.look_deadline, look).await
    }

    /// Reports what the goal would take, and why it would be refused. Only a failed read is an error.
    async fn preview(&mut self, goal: &Goal<'_>) -> Result<(), GateError> {
        let judgement = self.foresee(goal).await;
        self.report.dry_run = true;
        if let Some(fault) = judgement.fault() {
            return Err(self.failed(fault.clone()).into());
        }
        self.report.changes.extend(judgement.foreseen);
        self.report.problems.extend(judgement.problems);
        if let Answer::Refuse(refusal) = judgement.answer {
            self.report.problems.insert(refusal.as_problem());
        }
        Ok(())
    }

    /// Tells whether anything new was written.
    async fn apply(&mut self, changes: &[Change], sighting: &Sighting) -> Result<bool, Fault> {
        if changes.is_empty() {
            return Ok(false);
        }
        let Report { changes, problems, mut failures, .. } =
            Box::pin(self.reconciler.apply(changes, sighting, self.look_deadline)).await;
        let is_new = !changes.is_subset(&self.report.changes);
        self.report.changes.extend(changes);
        self.watch.note_refusals(problems);
        failures.sort_by_key(|failure| failure.fault.is_worth_waiting_out());
        failures.into_iter().next().map_or(Ok(is_new), |failure| Err(failure.fault))
    }

    /// Ends the wait if the answer is final or time is up, and otherwise pauses. `wrote` is how this round's writes went.
    async fn end_or_pause(
        &mut self,
        sighting: &Sighting,
        wrote: Result<bool, Fault>,
    ) -> Option<Result<Vec<Proof>, Stop>> {
        match (&sighting.judgement.answer, wrote) {
            (Answer::Refuse(Refusal::Failed(fault)), _) => Some(Err(self.failed(fault.clone()))),
            (Answer::Refuse(refusal), _) => Some(Err(Stop::Refused(Box::new(refusal.clone())))),
            (_, Err(fault)) if !fault.is_worth_waiting_out() => Some(Err(self.failed(fault))),
            (Answer::Done(proof), Ok(_)) => Some(Ok(proof.clone())),
            (_, wrote) => self.polling.pause(sighting, wrote, self.reconciler.random_share()).await.err().map(Err),
        }
    }

    fn failed(&mut self, fault: Fault) -> Stop {
        self.report.failures.push(Failure { group: None, fault: fault.clone(), causes: [Cause::Request].into() });
        Stop::Failed(fault)
    }

    fn conclude(&mut self, last: Judgement, end: Result<Vec<Proof>, Stop>) -> Passed {
        last.problems.difference(&self.report.problems).for_each(log_problem);
        self.report.problems.extend(last.problems);
        Ok(end?)
    }
}
