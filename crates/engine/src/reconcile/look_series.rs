//! The looks of one request that waits.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use targetsync_core::judge::{Goal, Look, Memory, Missing, Verdict, Wait};
use targetsync_core::model::{CallResult, InstanceId};
use targetsync_core::plan::Candidate;
use tokio::time::Instant;

use super::look_reader::LookReader;
use super::read::Since;
use super::{PacedReader, Reconciler};
use crate::cloud::Cloud;

/// Nothing that was read before it was made counts for it.
pub struct LookSeries<'a, C> {
    reconciler: &'a Reconciler<C>,
    groups_since: Since,
    groups_listed: SystemTime,
    pub memory: Memory,
    /// As the last look read them.
    pub instances: BTreeMap<InstanceId, Rc<Candidate>>,
    /// By the last look.
    pub groups_read: usize,
}

impl<'a, C: Cloud> LookSeries<'a, C> {
    pub fn new(reconciler: &'a Reconciler<C>) -> Self {
        let (groups_since, groups_listed) = (reconciler.cache.henceforth(), reconciler.cloud.now());
        let (memory, instances, groups_read) = Default::default();
        Self { reconciler, groups_since, groups_listed, memory, instances, groups_read }
    }

    /// Reads everything, whatever an earlier look has found, and retries a throttled call as any command does.
    pub async fn preview(&self, goal: &Goal<'_>, deadline: Instant) -> Verdict {
        let look = async |reads: &PacedReader<C>| match LookReader::begin(
            reads.reader,
            self.groups_since,
            goal.instances(),
            &Memory::default(),
        )
        .await
        {
            Ok(mut look_reader) => Box::pin(look_reader.judge(goal)).await,
            Err(fault) => Missing::Failed(None, fault).into(),
        };
        self.reconciler.with_reads(deadline, look).await
    }

    pub async fn look(&mut self, goal: &Goal<'_>, deadline: Instant) -> Verdict {
        let verdict =
            self.look_until_fresh(goal, deadline).await.unwrap_or_else(|fault| Missing::Failed(None, fault).into());
        if verdict.waits().any(Wait::is_for_a_new_group) {
            self.forget_the_groups();
        }
        verdict
    }

    async fn look_until_fresh(&mut self, goal: &Goal<'_>, deadline: Instant) -> CallResult<Verdict> {
        let (verdict, look) = self.look_once(goal, deadline).await?;
        let is_worth_repeating = look.is_worth_repeating(&verdict, self.age_of_the_groups());
        self.remember(look, &verdict);
        if !is_worth_repeating {
            return Ok(verdict);
        }
        self.forget_the_groups();
        let (verdict, look) = self.look_once(goal, deadline).await?;
        let outdated = look.if_outdated(&verdict, self.age_of_the_groups());
        self.remember(look, &verdict);
        outdated.map_or(Ok(verdict), Err)
    }

    async fn look_once(&self, goal: &Goal<'_>, deadline: Instant) -> CallResult<(Verdict, Look)> {
        let look = async |reads: &PacedReader<C>| {
            let mut look_reader =
                LookReader::begin(reads.reader.yielding(), self.groups_since, goal.instances(), &self.memory).await?;
            look_reader.look.is_paused = self.reconciler.settings.dry_run;
            Ok((look_reader.judge(goal).await, look_reader.look))
        };
        Box::pin(self.reconciler.with_reads(deadline, look)).await
    }

    fn remember(&mut self, mut look: Look, verdict: &Verdict) {
        look.remember(verdict, self.reconciler.cloud.now());
        (self.memory, self.instances, self.groups_read) = (look.memory, look.instances, look.groups.len());
    }

    fn age_of_the_groups(&self) -> Duration {
        self.reconciler.cloud.now().duration_since(self.groups_listed).unwrap_or_default()
    }

    /// The next look lists them again.
    fn forget_the_groups(&mut self) {
        (self.groups_since, self.groups_listed) = (self.reconciler.cache.henceforth(), self.reconciler.cloud.now());
    }
}
