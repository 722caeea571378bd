//! Writes the drain tag, and takes it back.

use std::collections::BTreeMap;

use targetsync_core::judge::{DrainTags, TagWrites};
use targetsync_core::model::{CallResult, FaultKind, InstanceId, TagWrite};
use tokio::time::Instant;

use super::Gate;
use crate::cloud::{IDS_PER_CALL, Operator};
use crate::reconcile::{PacedReader, Reconciler};

impl<C: Operator> Gate<'_, C> {
    pub(super) async fn write_tags(&self, writes: &TagWrites) -> CallResult<()> {
        self.reconciler.write_tags(writes, self.look_deadline()).await
    }

    /// Restores what the instances' tags were.
    pub(super) async fn take_back(&self, tags: &mut DrainTags, ids: &[InstanceId]) -> CallResult<()> {
        let take_back = async |calls: &PacedReader<C>| {
            let deletions = tags.deletions(ids);
            self.reconciler.send_tags(calls, &deletions).await?;
            tags.taken_back(deletions.keys());
            let others = tags.standing_among(ids);
            self.reconciler.send_tags(calls, &tags.restorations(&others, &calls.drain_tags(&others).await?)).await?;
            tags.taken_back(&others);
            Ok(())
        };
        self.reconciler.persist(self.last_moment(), take_back).await
    }
}

impl<C: Operator> Reconciler<C> {
    pub(super) async fn write_tags(&self, writes: &TagWrites, deadline: Instant) -> CallResult<()> {
        self.with_reads(deadline, async |calls| self.send_tags(calls, writes).await).await
    }

    async fn send_tags(&self, calls: &PacedReader<'_, C>, writes: &TagWrites) -> CallResult<()> {
        let mut alike: BTreeMap<&TagWrite, Vec<InstanceId>> = BTreeMap::new();
        writes.iter().for_each(|(id, write)| alike.entry(write).or_default().push(id.clone()));
        for (write, ids) in alike {
            for ids in ids.chunks(IDS_PER_CALL) {
                match self.send_tag(calls, ids, write).await {
                    // EC2 forgets an instance soon after its end, and then fails the call for the others too.
                    Err(fault) if fault.kind == FaultKind::InstanceGone && matches!(write, TagWrite::DeleteIf(_)) => {
                        self.delete_one_by_one(calls, ids, write).await?;
                    }
                    sent => sent?,
                }
            }
        }
        Ok(())
    }

    async fn delete_one_by_one(
        &self,
        calls: &PacedReader<'_, C>,
        ids: &[InstanceId],
        write: &TagWrite,
    ) -> CallResult<()> {
        for id in ids.chunks(1) {
            self.send_tag(calls, id, write)
                .await
                .or_else(|fault| if fault.kind == FaultKind::InstanceGone { Ok(()) } else { Err(fault) })?;
        }
        Ok(())
    }

    async fn send_tag(&self, calls: &PacedReader<'_, C>, ids: &[InstanceId], write: &TagWrite) -> CallResult<()> {
        calls.unpaced(|| self.cloud.tag_drain(ids, write)).await
    }
}
