//! Writes the drain tag, which is the only tag that targetsync ever writes.

use super::Gate;
use crate::cloud::{Answer, IDS_PER_CALL, Operator, TagWrite};
use crate::model::{DRAIN_KEY, InstanceId};
use crate::plan::Candidate;

/// A drain tag that the gate has set, with what it replaced.
pub struct Written {
    instance: InstanceId,
    value: String,
    before: Option<String>,
}

impl Written {
    pub fn new(candidate: &Candidate, value: String) -> Self {
        Self { instance: candidate.id().clone(), value, before: candidate.instance.tags.get(DRAIN_KEY).cloned() }
    }
}

impl<C: Operator> Gate<'_, C> {
    pub async fn write_tag(&self, ids: &[InstanceId], write: TagWrite<'_>) -> Answer<()> {
        let cloud = &self.reconciler.cloud;
        for ids in ids.chunks(IDS_PER_CALL) {
            self.reconciler
                .inspect(self.deadline, async |calls| calls.ec2(|| cloud.tag_drain(ids, write)).await)
                .await?;
        }
        Ok(())
    }

    /// Leaves a tag alone that someone else has set since.
    pub(super) async fn take_back(&self, written: &[Written]) -> Answer<()> {
        let ids = Vec::from_iter(written.iter().map(|each| each.instance.clone()));
        let Some(value) = written.first().map(|first| first.value.as_str()) else { return Ok(()) };
        let with_older_tag =
            Vec::from_iter(written.iter().filter(|each| each.before.is_some()).map(|each| each.instance.clone()));
        let now = self.reconciler.inspect(self.deadline, async |reads| reads.candidates(&with_older_tag).await).await;
        self.write_tag(&ids, TagWrite::DeleteIf(value)).await?;
        for candidate in now? {
            let before =
                written.iter().find(|each| each.instance == *candidate.id()).and_then(|each| each.before.as_deref());
            let shown = candidate.instance.tags.get(DRAIN_KEY).map(String::as_str);
            if let Some(before) = before.filter(|_| shown == Some(value) || shown == before) {
                self.write_tag(std::slice::from_ref(candidate.id()), TagWrite::Set(before)).await?;
            }
        }
        Ok(())
    }
}
