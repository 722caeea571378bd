//! Waits until instances serve, or have drained. The function and the command line share it.
//!
//! Each look is one ordinary run of the reconciler, so the gate decides nothing about targets by itself.

mod drain;
mod polling;
mod ready;
mod tag;

use std::time::Duration;

use tokio::time::Instant;

pub use self::drain::{TimedDrain, WhenHeld};
pub use self::polling::Polling;
use crate::cloud::{Fault, FaultKind, Operator};
use crate::model::{Drain, EventKind, Goal, GroupId, InstanceEvent, InstanceId, Request};
use crate::reconcile::{Reconciler, Report, Trigger};

/// Kept back from a deadline, for a last look and for taking a tag back.
const TIME_TO_FINISH: Duration = Duration::from_secs(20);
/// A drain that should last longer is one with no end.
pub const LONGEST_DRAIN: Duration = Duration::from_secs(30 * 24 * 60 * 60);

#[derive(Debug, thiserror::Error)]
pub enum GateError {
    #[error("after {}, {lacking}", humantime::format_duration(*after))]
    TimedOut { after: Duration, lacking: String },
    /// Says why waiting cannot help, and what can.
    #[error("{0}")]
    Hopeless(String),
    #[error(transparent)]
    Failed(#[from] Fault),
}

impl GateError {
    pub fn code(&self) -> &str {
        match self {
            Self::TimedOut { .. } => "GateTimedOut",
            Self::Hopeless(_) => "GateRefused",
            Self::Failed(fault) => &fault.code,
        }
    }
}

pub struct Gate<'a, C> {
    reconciler: &'a Reconciler<C>,
    polling: Polling<'a>,
    /// For a look. A tag can still be taken back after it.
    look_deadline: Instant,
    deadline: Instant,
    /// Groups to look in, beside those that the instances name.
    pub also_in: Vec<GroupId>,
    /// Every change so far, with the problems and outcomes of the last look.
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
        Self { reconciler, polling, look_deadline: deadline - reserve / 2, deadline, also_in: Vec::new(), report }
    }

    /// Applies the instances' tags once.
    pub async fn apply(&mut self, ids: &[InstanceId], goal: Goal) {
        let report = self.reconciler.run(&self.triggers(ids, goal, None), self.look_deadline).await;
        self.report.continue_with(report);
    }

    /// What `apply` would do, if the drain tag were as assumed.
    pub async fn preview(&self, ids: &[InstanceId], goal: Goal, assumed: Option<Drain>) -> Report {
        self.reconciler.preview(&self.triggers(ids, goal, assumed), self.look_deadline).await
    }

    /// Applies the tags until no group lists the instances. Their drain tag must be set.
    pub async fn until_drained(&mut self, ids: &[InstanceId]) -> Result<(), GateError> {
        loop {
            self.apply(ids, Goal::Drained).await;
            match lacking(&self.report, Goal::Drained)? {
                lacking if lacking.is_empty() => return Ok(()),
                lacking => self.polling.pause(&lacking).await?,
            }
        }
    }

    fn triggers(&self, ids: &[InstanceId], goal: Goal, assumed: Option<Drain>) -> Vec<Trigger> {
        let kind = EventKind::Requested(Request { goal, also_in: self.also_in.clone(), assumed });
        ids.iter()
            .map(|id| Trigger::Instance(InstanceEvent { instance: id.clone(), kind: kind.clone(), time: None }))
            .collect()
    }
}

/// In words, what a look found lacking. A failure that may pass is one more thing to wait out.
fn lacking(report: &Report, goal: Goal) -> Result<Vec<String>, GateError> {
    match report.failures.iter().find(|failure| !may_pass(&failure.fault)) {
        Some(failure) => Err(failure.fault.clone().into()),
        None => Ok(report.lacking(goal)),
    }
}

fn may_pass(fault: &Fault) -> bool {
    fault.may_pass() || matches!(fault.kind, FaultKind::OutOfTime | FaultKind::NotRunning | FaultKind::InstanceGone)
}
