//! `ready`: ends a drain, applies the tags, and waits until the instances are healthy in every group.

use std::collections::BTreeSet;

use targetsync_core::judge::{Goal, ReadyTerms, TagWrites};
use targetsync_core::model::InstanceId;
use targetsync_core::plan::Change;

use super::{Gate, GateError, Passed, Wrote};
use crate::cloud::Operator;

impl<C: Operator> Gate<'_, C> {
    pub async fn ready(&mut self, ids: &[InstanceId], terms: ReadyTerms<'_>) -> Passed {
        self.begin_goal();
        let (mut released, mut has_tidied, timeout) = (BTreeSet::new(), false, self.polling.timeout);
        loop {
            let verdict = self.look(&Goal::Ready(ids, ReadyTerms { timeout, released: &released, ..terms })).await;
            released.extend(ids.iter().filter(|id| verdict.shows_released(id)).cloned());
            // A ready instance may have an old port or tag left. Tidying takes time, so a new look gives the answer.
            let (is_done, is_tidy) = (verdict.is_done(), verdict.due.is_empty() && verdict.releases.is_empty());
            let wrote =
                if is_done && has_tidied { Ok(false) } else { self.write(&verdict.releases, &verdict.due).await };
            if is_done && !is_tidy && !has_tidied && wrote.is_ok() {
                has_tidied = true;
                continue;
            }
            if let Some(end) = self.end_or_pause(&verdict, wrote).await {
                return self.conclude(verdict, end);
            }
        }
    }

    pub async fn preview_ready(&mut self, ids: &[InstanceId], terms: ReadyTerms<'_>) -> Result<(), GateError> {
        let goal = Goal::Ready(ids, ReadyTerms { timeout: self.polling.timeout, ..terms });
        let verdict = self.looks.preview(&goal, self.look_deadline()).await;
        self.report_preview(verdict)
    }

    pub(super) async fn write(&mut self, tags: &TagWrites, changes: &BTreeSet<Change>) -> Wrote {
        self.write_tags(tags).await?;
        Ok(self.apply(changes).await? || !tags.is_empty())
    }
}
