//! The looks of one request that waits.

use std::time::{Duration, SystemTime};

use targetsync_core::judge::{Goal, InstanceWait, Look, Memory, Missing, Verdict, Wait, judge};
use targetsync_core::model::{CallResult, InstanceId};
use tokio::time::Instant;

use super::look_reader::{LookReader, Question};
use super::read::Since;
use super::{PacedReader, Reconciler};
use crate::cloud::Cloud;

/// Nothing that was read before it was made counts for it.
pub struct LookSeries<'a, C> {
    reconciler: &'a Reconciler<C>,
    groups_since: Since,
    groups_listed: SystemTime,
    pub memory: Memory,
    /// By the last look.
    pub groups_read: usize,
}

impl<'a, C: Cloud> LookSeries<'a, C> {
    pub fn new(reconciler: &'a Reconciler<C>) -> Self {
        let (groups_since, groups_listed) = (reconciler.cache.henceforth(), reconciler.cloud.now());
        Self { reconciler, groups_since, groups_listed, memory: Memory::default(), groups_read: 0 }
    }

    /// Reads everything, whatever an earlier look has found, and retries a throttled call as any command does.
    pub async fn preview(&self, goal: &Goal<'_>, deadline: Instant) -> Verdict {
        let look = async |reads: &PacedReader<C>| {
            let mut reader =
                LookReader::begin(reads.reader, self.groups_since, goal.instances(), &Memory::default()).await?;
            reader.look.is_a_preview = true;
            Box::pin(reader.answer(&|look| judge(goal, look))).await
        };
        self.reconciler.with_reads(deadline, look).await.unwrap_or_else(|fault| Missing::Failed(None, fault).into())
    }

    /// Reads the instances, and whatever else the question turns out to need.
    pub async fn look(
        &mut self,
        ids: &[InstanceId],
        question: Question<'_>,
        deadline: Instant,
    ) -> CallResult<(Verdict, Look)> {
        let (mut verdict, mut look) = self.look_once(ids, question, deadline).await?;
        if look.is_worth_repeating(&verdict, self.age_of_the_groups()) {
            self.forget_the_groups();
            (verdict, look) = self.look_once(ids, question, deadline).await?;
            look.if_outdated(&verdict, self.age_of_the_groups()).map_or(Ok(()), Err)?;
        }
        // Only a new listing can end that wait.
        if verdict.waits().any(|wait| matches!(wait, Wait::Instance(_, InstanceWait::UnknownGroup(_)))) {
            self.forget_the_groups();
        }
        Ok((verdict, look))
    }

    async fn look_once(
        &mut self,
        ids: &[InstanceId],
        question: Question<'_>,
        deadline: Instant,
    ) -> CallResult<(Verdict, Look)> {
        let read = async |reads: &PacedReader<C>| {
            let mut reader = LookReader::begin(reads.reader.yielding(), self.groups_since, ids, &self.memory).await?;
            reader.look.is_paused = self.reconciler.settings.dry_run;
            Ok((reader.answer(question).await?, reader.look))
        };
        let (verdict, look) = Box::pin(self.reconciler.with_reads(deadline, read)).await?;
        (self.memory, self.groups_read) = (look.remembered(&verdict, self.reconciler.cloud.now()), look.groups.len());
        Ok((verdict, look))
    }

    fn age_of_the_groups(&self) -> Duration {
        self.reconciler.cloud.now().duration_since(self.groups_listed).unwrap_or_default()
    }

    /// The next look lists them again.
    fn forget_the_groups(&mut self) {
        (self.groups_since, self.groups_listed) = (self.reconciler.cache.henceforth(), self.reconciler.cloud.now());
    }
}
