//! A roll's brakes: the bake, the alarms and the checks.

use std::collections::BTreeSet;
use std::time::Duration;

use targetsync_core::model::{Alarm, CallResult, InstanceId};
use targetsync_core::roll::{Brake, Outcome, Stage, all_are_quiet};
use tokio::time::{Instant, timeout};

use super::{Halt, News, Roll, Worker, interrupted};
use crate::cloud::{Alarms, Monitor};
use crate::reconcile::{PacedReader, Reconciler};

/// CloudWatch judges an alarm no more often than this.
const BETWEEN_READS: Duration = Duration::from_secs(10);
const READ_WITHIN: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub struct Brakes {
    /// How long to wait once a batch is back.
    pub bake: Duration,
    pub alarms: BTreeSet<String>,
    /// Whether the worker has checks to run.
    pub has_checks: bool,
}

impl Brakes {
    pub fn are_any(&self) -> bool {
        !self.bake.is_zero() || !self.alarms.is_empty() || self.has_checks
    }

    /// For a dry run. It waits for nothing.
    pub async fn ask_alarms<C: Monitor>(&self, reconciler: &Reconciler<C>) -> Result<(), Halt> {
        let found = self.read_alarms(reconciler).await.map_err(|fault| Brake::Unread(fault.to_string()))?;
        Ok(all_are_quiet(&self.alarms, &found)?)
    }

    async fn read_alarms<C: Monitor>(&self, reconciler: &Reconciler<C>) -> CallResult<Vec<Alarm>> {
        if self.alarms.is_empty() {
            return Ok(Vec::new());
        }
        let read = async |calls: &PacedReader<C>| {
            calls.pages("DescribeAlarms", |page| reconciler.cloud.alarms(Alarms::Named(&self.alarms), page)).await
        };
        reconciler.with_reads(Instant::now() + READ_WITHIN, read).await
    }
}

impl<C: Monitor, W: Worker> Roll<'_, C, W> {
    pub(super) async fn ask_brakes_first(&mut self) -> Result<(), Halt> {
        self.state.has_asked_brakes = true;
        self.ask_brakes(Duration::ZERO).await
    }

    /// A batch that an earlier roll has seen through is not waited for again.
    pub(super) async fn bake(&mut self, ids: &[InstanceId]) -> Result<(), Halt> {
        let has_let_a_failed_one_in = self.marks.len() > 1;
        let has_changed = self.work_ended.is_some() || has_let_a_failed_one_in;
        let passed = self.ask_brakes(if has_changed { self.options.brakes.bake } else { Duration::ZERO }).await;
        match &passed {
            Ok(()) => {
                self.state.set(ids, &Stage::Over(Outcome::Done));
                self.worker.hear(News::Passed(ids));
            }
            Err(Halt::Brake(brake)) if brake.blames_the_batch() => {
                self.state.set(ids, &Stage::Failing(brake.to_string()))
            }
            Err(_) => self.state.set(ids, &Stage::Over(Outcome::Unconfirmed)),
        }
        passed
    }

    async fn ask_brakes(&self, bake: Duration) -> Result<(), Halt> {
        self.watch_alarms_until(Instant::now() + bake).await?;
        if !self.options.brakes.has_checks {
            return Ok(());
        }
        let checked = self.worker.check().await;
        // Ctrl-C reaches the check too, so its failure then says nothing about the batch.
        if *self.interrupt.borrow() {
            return Err(interrupted());
        }
        checked.map_err(Brake::CheckFailed)?;
        self.watch_alarms_until(Instant::now()).await
    }

    /// It passes only on a good read that began after the end.
    async fn watch_alarms_until(&self, end: Instant) -> Result<(), Halt> {
        let (brakes, mut last_read) = (&self.options.brakes, Instant::now());
        loop {
            let asked = Instant::now();
            let pause = match brakes.read_alarms(self.reconciler).await {
                Ok(found) => {
                    all_are_quiet(&brakes.alarms, &found)?;
                    if asked >= end {
                        return Ok(());
                    }
                    last_read = Instant::now();
                    self.worker.hear(News::Baking(end.duration_since(last_read)));
                    BETWEEN_READS.min(end.duration_since(last_read))
                }
                Err(fault) if fault.is_worth_waiting_out() && last_read.elapsed() < self.options.timeout => {
                    self.worker.hear(News::Waiting(&Brake::Unread(fault.to_string()).to_string()));
                    BETWEEN_READS.min(self.options.timeout.saturating_sub(last_read.elapsed()))
                }
                Err(fault) => return Err(Brake::Unread(fault.to_string()).into()),
            };
            self.pause(pause).await?;
        }
    }

    async fn pause(&self, time: Duration) -> Result<(), Halt> {
        let mut interrupt = self.interrupt.clone();
        match timeout(time, interrupt.wait_for(|is_wanted| *is_wanted)).await {
            Ok(_) => Err(interrupted()),
            Err(_) => Ok(()),
        }
    }
}
