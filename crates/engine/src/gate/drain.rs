//! `drain`: sets the drain tag once it is the instances' turn, deregisters them, and waits until that is over.

use std::rc::Rc;
use std::time::Duration;

use targetsync_core::judge::{DrainRequest, DrainState, Goal, Step, Verdict};
use targetsync_core::model::{CallResult, FaultKind, InstanceId};
use targetsync_core::plan::Candidate;

use super::{Gate, GateError, Passed, Wrote};
use crate::cloud::Operator;
use crate::reconcile::PacedReader;

impl<C: Operator> Gate<'_, C> {
    pub async fn drain(&mut self, ids: &[InstanceId], request: DrainRequest<'_>) -> Passed {
        let mut drain = DrainState::new(ids, request, self.now() + self.polling.wake_halfway());
        self.begin_goal();
        let (last, end) = loop {
            self.write_tags(&drain.due_at_once(self.now())).await.map_err(|fault| self.failed(fault))?;
            let verdict = self.look(&Goal::Drained(&drain)).await;
            if drain.moves_on(&verdict) {
                self.begin_goal();
                continue;
            }
            let wrote = self.take_step(&mut drain, &verdict).await;
            if let Some(end) = self.end_or_pause(&verdict, wrote).await {
                break (verdict, end);
            }
        };
        if end.is_err() && !drain.has_begun() {
            // The error names a tag that could not be taken back.
            _ = self.take_back(&mut drain.tags, ids).await;
        }
        let tags_left = drain.tags.left(self.now());
        self.conclude(last, end).map_err(|error| GateError { tags_left, ..error })
    }

    pub async fn preview_drain(&mut self, ids: &[InstanceId], request: DrainRequest<'_>) -> Result<(), GateError> {
        let mut previews = DrainState::previews(ids, request).peekable();
        while let Some(drain) = previews.next() {
            let mut verdict = self.looks.preview(&Goal::Drained(&drain), self.look_deadline()).await;
            if verdict.refusal().is_some() || previews.peek().is_none() {
                // A stage that is refused before the last has changed nothing.
                verdict.foreseen.retain(|_| previews.peek().is_none());
                return self.report_preview(verdict);
            }
        }
        Ok(())
    }

    async fn take_step(&mut self, drain: &mut DrainState<'_>, verdict: &Verdict) -> Wrote {
        let ids = drain.ids().to_vec();
        let has_begun = match drain.next(verdict, self.now()) {
            Step::SetTag => {
                if let Err(fault) = self.set_tag(drain, verdict).await {
                    drain.step_back();
                    return self.take_back(&mut drain.tags, &ids).await.and(Err(fault));
                }
                true
            }
            Step::Announce => {
                let current = self.read_before_a_write(drain, verdict, &verdict.to_announce()).await?;
                let end = drain.tag(self.now());
                self.write_tags(&drain.tags.announce(&current, end)).await.map(|()| false)?
            }
            Step::Deregister => self.apply(&verdict.foreseen).await?,
            Step::TakeBack => self.take_back(&mut drain.tags, &ids).await.map(|()| false)?,
            Step::Pause => false,
        };
        if has_begun {
            self.polling.hurry();
        }
        Ok((verdict.refusal().is_none() && self.apply(&verdict.due).await?) || has_begun)
    }

    async fn set_tag(&self, drain: &mut DrainState<'_>, verdict: &Verdict) -> CallResult<()> {
        let current = self.read_before_a_write(drain, verdict, &verdict.to_tag()).await?;
        let tag = drain.tag(self.now());
        self.write_tags(&drain.tags.set(&current, tag)).await
    }

    /// Learns how long the tag must last, and returns the instances as they are now.
    async fn read_before_a_write(
        &self,
        drain: &mut DrainState<'_>,
        verdict: &Verdict,
        ids: &[InstanceId],
    ) -> CallResult<Vec<Rc<Candidate>>> {
        let read = async |reads: &PacedReader<C>| {
            let mut longest = Duration::ZERO;
            for group in drain.delays_to_read(verdict) {
                match reads.elb(group, || self.reconciler.cloud.attributes(group)).await {
                    Err(fault) if fault.kind == FaultKind::GroupGone => {}
                    attributes => longest = longest.max(attributes?.deregistration_delay),
                }
            }
            Ok((longest, reads.candidates(ids).await?))
        };
        let (delay, current) = self.reconciler.with_reads(self.look_deadline(), read).await?;
        drain.set_longest_delay(delay);
        Ok(current)
    }
}
