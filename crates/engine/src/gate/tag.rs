//! Writes the drain tag, and takes it back. A roll writes the name of its change the same way.

use std::collections::BTreeMap;

use targetsync_core::judge::{DrainTags, TagWrites};
use targetsync_core::model::{CHANGE_KEY, CallResult, DRAIN_KEY, Fault, FaultKind, InstanceId, TagWrite};

use super::Gate;
use crate::cloud::{IDS_PER_CALL, Operator};
use crate::reconcile::PacedReader;

impl<C: Operator> Gate<'_, C> {
    pub(super) async fn write_tags(&self, writes: &TagWrites) -> CallResult<()> {
        self.reconciler
            .with_reads(self.look_deadline(), async |calls| self.send_tags(calls, DRAIN_KEY, writes).await)
            .await
    }

    /// Writes the name of a roll's change.
    pub(super) async fn write_names(&self, writes: &TagWrites) -> CallResult<()> {
        self.reconciler.persist(self.last_moment(), async |calls| self.send_tags(calls, CHANGE_KEY, writes).await).await
    }

    /// Restores what the instances' tags were.
    pub(super) async fn take_back(&self, tags: &mut DrainTags, ids: &[InstanceId]) -> CallResult<()> {
        let take_back = async |calls: &PacedReader<C>| {
            let deletions = tags.deletions(ids);
            self.send_tags(calls, DRAIN_KEY, &deletions).await?;
            tags.taken_back(deletions.keys());
            let others = tags.standing_among(ids);
            self.send_tags(calls, DRAIN_KEY, &tags.restorations(&others, &calls.drain_tags(&others).await?)).await?;
            tags.taken_back(&others);
            Ok(())
        };
        self.reconciler.persist(self.last_moment(), take_back).await
    }

    async fn send_tags(&self, calls: &PacedReader<'_, C>, key: &str, writes: &TagWrites) -> CallResult<()> {
        let mut alike: BTreeMap<&TagWrite, Vec<InstanceId>> = BTreeMap::new();
        writes.iter().for_each(|(id, write)| alike.entry(write).or_default().push(id.clone()));
        for (write, ids) in alike {
            let send = async |ids: &[InstanceId]| calls.unpaced(|| self.reconciler.cloud.tag(key, ids, write)).await;
            for ids in ids.chunks(IDS_PER_CALL) {
                match send(ids).await {
                    // EC2 forgets an instance soon after its end, and then fails the call for the others too.
                    Err(fault)
                        if fault.kind == FaultKind::InstanceGone
                            && (key != DRAIN_KEY || matches!(write, TagWrite::DeleteIf(_))) =>
                    {
                        for id in ids.chunks(1) {
                            let is_gone = |fault: &Fault| fault.kind == FaultKind::InstanceGone;
                            send(id).await.or_else(|fault| if is_gone(&fault) { Ok(()) } else { Err(fault) })?;
                        }
                    }
                    sent => sent?,
                }
            }
        }
        Ok(())
    }
}
