//! `ready`: ends a drain, applies the tags, and waits until the instances are healthy in every group.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::{Gate, GateError, Passed};
use crate::cloud::Operator;
use targetsync_core::judge::{AfterWork, Census, Goal, ReadyTerms, Until, Verdict};
use targetsync_core::model::{CallResult, InstanceId, Selector};

/// EC2's reads show a start well within this time.
const READS_LAG_FOR: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub struct ReadyRequest<'a> {
    pub until: Until,
    /// As in `undrain`, which ends `true` too.
    pub ends_any_drain: bool,
    pub allows_no_group: bool,
    /// Each instance must be ready in these as well.
    pub groups: &'a [Selector],
    /// How their groups stood before the instances were worked on, and when that work ended.
    pub after_work: Option<(&'a Census, Instant)>,
}

impl ReadyRequest<'_> {
    pub const GATE: Self =
        Self { until: Until::Settled, ends_any_drain: false, allows_no_group: false, groups: &[], after_work: None };
}

impl<C: Operator> Gate<'_, C> {
    pub async fn ready(&mut self, ids: &[InstanceId], request: ReadyRequest<'_>) -> Passed {
        self.begin_goal();
        let (mut back, mut has_tidied) = (BTreeSet::new(), false);
        loop {
            let verdict = self.look(&Goal::Ready(ids, self.ready_terms(request, &back))).await;
            back.extend(ids.iter().filter(|id| verdict.shows_back(id)).cloned());
            // A ready instance may have an old port or tag left. Tidying takes time, so a new look gives the answer.
            let (is_done, is_tidy) = (verdict.is_done(), verdict.due.is_empty() && verdict.releases.is_empty());
            let wrote = if is_done && has_tidied { Ok(false) } else { self.put_back(&verdict).await };
            if is_done && !is_tidy && !has_tidied && wrote.is_ok() {
                has_tidied = true;
                continue;
            }
            if let Some(end) = self.end_or_pause(&verdict, wrote).await {
                return self.conclude(verdict, end);
            }
        }
    }

    pub async fn preview_ready(&mut self, ids: &[InstanceId], request: ReadyRequest<'_>) -> Result<(), GateError> {
        self.preview(&Goal::Ready(ids, self.ready_terms(request, &BTreeSet::new()))).await
    }

    pub(super) fn ready_terms<'t>(&self, request: ReadyRequest<'t>, back: &'t BTreeSet<InstanceId>) -> ReadyTerms<'t> {
        let ReadyRequest { until, ends_any_drain, allows_no_group, groups, after_work } = request;
        let after_work =
            after_work.map(|(before, ended)| AfterWork { before, reads_may_lag: ended.elapsed() < READS_LAG_FOR });
        ReadyTerms { until, ends_any_drain, allows_no_group, groups, after_work, timeout: self.polling.timeout, back }
    }

    async fn put_back(&mut self, verdict: &Verdict) -> CallResult<bool> {
        self.write_tags(&verdict.releases, self.look_deadline()).await?;
        Ok(self.apply(&verdict.due).await? || !verdict.releases.is_empty())
    }
}
