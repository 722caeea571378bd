//! Waits until instances serve, or have drained. The function and the command line share it.
//!
//! It looks, does what the judge has found due, and pauses. It decides nothing by itself.

mod drain;
mod error;
mod polling;
mod ready;
mod rehearsal;
mod roll;
mod tag;

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use targetsync_core::judge::{Answer, Gates, Goal, Missing, Proof, Refusal, Stop, Verdict, judge, search_time};
use targetsync_core::model::{Fault, GroupId, InstanceId};
use targetsync_core::plan::Change;
use tokio::time::Instant;

pub use self::error::GateError;
use self::polling::{Polling, Progress, Wrote};
pub use self::roll::{Interrupt, Worker, read_alarms, roll};
use crate::cloud::Operator;
use crate::reconcile::{Cause, Failure, LookSeries, Reconciler, Report, log_problem};

/// How long a gate goes on past its time-out: half of this for a last look, and the rest for taking a tag back.
const TIME_TO_FINISH: Duration = Duration::from_secs(20);

pub type Passed = Result<Vec<Proof>, GateError>;

/// How long a caller who waits for nothing else gives a search of the groups, EC2 to show a tag, and ELB to take its writes.
pub fn time_for_writes<C: Operator>(reconciler: &Reconciler<C>) -> Duration {
    search_time(reconciler.groups_known())
}

pub struct Gate<'a, C> {
    reconciler: &'a Reconciler<C>,
    looks: LookSeries<'a, C>,
    polling: Polling<'a>,
    deadline: Instant,
    /// The part of `TIME_TO_FINISH` that the deadline allows.
    reserve: Duration,
    /// Every change so far, and the problems of each goal's last look.
    pub report: Report,
}

impl<'a, C: Operator> Gate<'a, C> {
    /// Gives up after `timeout`, and in any case in time to return by the deadline.
    pub fn new(
        reconciler: &'a Reconciler<C>,
        timeout: Option<Duration>,
        deadline: Instant,
        tell: Progress<'a>,
    ) -> Self {
        let left = deadline.duration_since(Instant::now());
        let reserve = TIME_TO_FINISH.min(left / 3);
        let polling = Polling::new(timeout.unwrap_or(left).min(left - reserve), tell);
        let report = Report { dry_run: reconciler.settings.dry_run, ..Report::default() };
        Self { reconciler, looks: LookSeries::new(reconciler), polling, deadline, reserve, report }
    }

    /// For a caller who learns only from its first reads how long it should wait.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.polling = Polling::new(timeout, self.polling.progress);
    }

    /// Waits until each group has this many healthy targets.
    pub async fn healthy(&mut self, groups: &[GroupId], wanted: usize) -> Passed {
        self.reach(&Goal::Healthy(groups, wanted)).await
    }

    /// Notes Terraform's gates on those of the instances that may have another, and waits until EC2 shows that.
    pub async fn note(&mut self, ids: &[InstanceId], gates: Gates<'_>) -> Passed {
        self.reach(&Goal::Noted(ids, gates)).await
    }

    async fn reach(&mut self, goal: &Goal<'_>) -> Passed {
        self.begin_goal();
        loop {
            let verdict = self.look(goal).await;
            let wrote = self.write_tags(&verdict.releases).await.map(|()| false);
            if let Some(end) = self.end_or_pause(&verdict, wrote).await {
                return self.conclude(verdict, end);
            }
        }
    }

    fn now(&self) -> SystemTime {
        self.reconciler.cloud.now()
    }

    /// Nothing goes on past this, not even the taking back of a tag.
    fn last_moment(&self) -> Instant {
        self.deadline.min(self.polling.give_up + TIME_TO_FINISH)
    }

    fn look_deadline(&self) -> Instant {
        self.last_moment() - self.reserve / 2
    }

    /// Each goal gets one look at least, even after the time-out.
    fn begin_goal(&mut self) {
        self.looks.memory.begin_goal();
        self.polling.hurry();
        self.polling.give_up = self.polling.give_up.max(Instant::now());
    }

    async fn look(&mut self, goal: &Goal<'_>) -> Verdict {
        let seen = self.looks.look(goal.instances(), &|look| judge(goal, look), self.look_deadline()).await;
        seen.map_or_else(|fault| Missing::Failed(None, fault).into(), |(verdict, _)| verdict)
    }

    /// Reports what a goal would take, and why it would be refused. Only a failed read is an error.
    fn report_preview(&mut self, verdict: Verdict) -> Result<(), GateError> {
        self.report.dry_run = true;
        if let Some(fault) = verdict.fault() {
            return Err(self.failed(fault.clone()).into());
        }
        self.report.problems.extend(verdict.refusal().map(Refusal::as_problem));
        self.report.changes.extend(verdict.foreseen);
        self.report.problems.extend(verdict.problems);
        Ok(())
    }

    async fn apply(&mut self, changes: &BTreeSet<Change>) -> Wrote {
        let Report { changes, problems, mut failures, .. } =
            Box::pin(self.reconciler.apply(changes, self.look_deadline())).await;
        let is_new = !changes.is_subset(&self.report.changes);
        self.report.changes.extend(changes);
        self.looks.memory.note_refusals(problems);
        failures.sort_by_key(|failure| failure.fault.is_worth_waiting_out());
        failures.into_iter().next().map_or(Ok(is_new), |failure| Err(failure.fault))
    }

    /// Ends the wait if the answer is final or time is up, and otherwise pauses.
    async fn end_or_pause(&mut self, verdict: &Verdict, wrote: Wrote) -> Option<Result<(), Stop>> {
        match (&verdict.answer, wrote) {
            (Answer::Refuse(_), _) if let Some(fault) = verdict.fault() => Some(Err(self.failed(fault.clone()))),
            (Answer::Refuse(refusal), _) => Some(Err(Stop::Refused(refusal.clone()))),
            (_, Err(fault)) if !fault.is_worth_waiting_out() => Some(Err(self.failed(fault))),
            (Answer::Done, Ok(_)) => Some(Ok(())),
            (_, wrote) => {
                let paused = self.polling.pause(verdict, self.looks.groups_read, wrote, self.reconciler.random_share());
                paused.await.err().map(Err)
            }
        }
    }

    fn failed(&mut self, fault: Fault) -> Stop {
        self.report.failures.push(Failure { group: None, fault: fault.clone(), causes: [Cause::Request].into() });
        Stop::Failed(fault)
    }

    fn conclude(&mut self, last: Verdict, end: Result<(), Stop>) -> Passed {
        last.problems.difference(&self.report.problems).for_each(log_problem);
        self.report.problems.extend(last.problems);
        Ok(end.map(|()| last.proofs)?)
    }
}
