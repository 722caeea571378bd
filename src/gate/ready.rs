//! `ready`: ends a timed drain, and waits until the instances are healthy in every group.

use std::collections::BTreeSet;

use super::{Gate, GateError, lacking};
use crate::cloud::{Answer, Operator, TagWrite};
use crate::model::{DRAIN_KEY, Drain, Goal, InstanceId};
use crate::plan::{Candidate, obstacle};

impl<C: Operator> Gate<'_, C> {
    pub async fn ready(&mut self, ids: &[InstanceId]) -> Result<(), GateError> {
        if self.reconciler.settings.dry_run {
            self.report.continue_with(self.preview(ids, Goal::Serving, None).await);
            return lacking(&self.report, Goal::Serving).map(drop);
        }
        // Only the drain that an instance has when it is first seen is ended. A later one is someone else's.
        let mut seen = BTreeSet::new();
        loop {
            self.apply(ids, Goal::Serving).await;
            let lacking = lacking(&self.report, Goal::Serving)?;
            // After a failed read, an instance may only seem to have no group.
            for candidate in self.report.candidates.values().filter(|_| self.report.failures.is_empty()) {
                if let Some(obstacle) = obstacle(candidate, &self.reconciler.directory(), &self.report.problems) {
                    return Err(GateError::Hopeless(format!("{} cannot serve: {obstacle}", candidate.id())));
                }
            }
            for candidate in self.report.candidates.values().filter(|each| seen.insert(each.id().clone())) {
                self.end_timed_drain(candidate).await?;
            }
            if lacking.is_empty() {
                return Ok(());
            }
            self.polling.pause(&lacking).await?;
        }
    }

    async fn end_timed_drain(&self, candidate: &Candidate) -> Answer<()> {
        let write = match (&candidate.tagging.drain, candidate.instance.tags.get(DRAIN_KEY)) {
            (Ok(Drain::Until(_)), Some(own)) => TagWrite::DeleteIf(own),
            // The tag is its Spot request's, which only a tag of its own overrides.
            (Ok(Drain::Until(_)), None) if candidate.is_leaving() => TagWrite::Set("false"),
            _ => return Ok(()),
        };
        self.write_tag(std::slice::from_ref(candidate.id()), write).await
    }
}
