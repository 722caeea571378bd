//! `ready`: ends a drain, applies the tags, and waits until the instances are healthy in every group.

use std::collections::BTreeSet;

use super::{Gate, GateError, Passed};
use crate::cloud::Operator;
use targetsync_core::judge::{Ends, Goal, ReadyTerms, Until, Verdict};
use targetsync_core::model::{CallResult, InstanceId, Selector};

#[derive(Clone, Copy)]
pub struct ReadyRequest<'a> {
    pub until: Until,
    pub ends: Ends<'a>,
    pub allows_no_group: bool,
    /// Each instance must be ready in these as well.
    pub groups: &'a [Selector],
}

impl ReadyRequest<'_> {
    pub const GATE: Self = Self { until: Until::Settled, ends: Ends::TimedDrains, allows_no_group: false, groups: &[] };
}

impl<C: Operator> Gate<'_, C> {
    pub async fn ready(&mut self, ids: &[InstanceId], request: ReadyRequest<'_>) -> Passed {
        self.let_in(async |gate, released| gate.look(&Goal::Ready(ids, gate.ready_terms(request, released))).await)
            .await
    }

    /// Writes what each look finds due, until the answer is final. A look is given the instances whose drains have ended.
    pub(super) async fn let_in(
        &mut self,
        mut look: impl AsyncFnMut(&mut Self, &BTreeSet<InstanceId>) -> Verdict,
    ) -> Passed {
        self.begin_goal();
        let (mut released, mut has_tidied) = (BTreeSet::new(), false);
        loop {
            let verdict = look(self, &released).await;
            released.extend(self.looks.instances.keys().filter(|id| verdict.shows_released(id)).cloned());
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
        let released = BTreeSet::new();
        let verdict =
            self.looks.preview(&Goal::Ready(ids, self.ready_terms(request, &released)), self.look_deadline()).await;
        self.report_preview(verdict)
    }

    pub(super) fn ready_terms<'t>(
        &self,
        request: ReadyRequest<'t>,
        released: &'t BTreeSet<InstanceId>,
    ) -> ReadyTerms<'t> {
        let ReadyRequest { until, ends, allows_no_group, groups } = request;
        ReadyTerms {
            until,
            ends,
            allows_no_group,
            groups,
            has_been_ready: false,
            timeout: self.polling.timeout,
            released,
        }
    }

    async fn put_back(&mut self, verdict: &Verdict) -> CallResult<bool> {
        self.write_tags(&verdict.releases).await?;
        Ok(self.apply(&verdict.due).await? || !verdict.releases.is_empty())
    }
}
