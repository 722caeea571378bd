//! `drain`: sets the drain tag once it is the instances' turn, deregisters them, and waits until that is over.

use std::collections::BTreeSet;
use std::slice;
use std::time::{Duration, UNIX_EPOCH};

use targetsync_core::judge::{DrainRequest, DrainState, Goal, Proof, Refusal, Step, Verdict};
use targetsync_core::model::{CallResult, FaultKind, GroupId, InstanceId};

use super::error::TagsLeft;
use super::{Gate, GateError, Passed, Stop};
use crate::cloud::Operator;
use crate::reconcile::PacedReader;

impl<C: Operator> Gate<'_, C> {
    pub async fn drain(&mut self, ids: &[InstanceId], request: DrainRequest<'_>) -> Passed {
        let patient_until = self.now() + self.polling.wake_halfway();
        if let Some(claim) = request.claim() {
            self.see_through(ids, &mut DrainState::new(claim, patient_until)).await?;
            // The stages that follow report those that are left.
            self.report.problems.clear();
        }
        if request.needs_a_search_first()
            && let Some(refusal @ Refusal::OtherGroup(_)) = self.foresee(ids, request).await.refusal()
        {
            return Err(Stop::Refused(refusal.clone().into()).into());
        }
        if let Some(first) = request.first_stage(ids.len()) {
            let problems = self.report.problems.clone();
            let proofs = self.see_through(ids, &mut DrainState::new(first, patient_until)).await?;
            for id in ids.iter().filter(|&id| proofs.contains(&Proof::KeptByFloor(id.clone()))) {
                self.see_through(slice::from_ref(id), &mut DrainState::new(first, UNIX_EPOCH)).await?;
            }
            // The last stage reports those that are left.
            self.report.problems = problems;
        }
        self.see_through(ids, &mut DrainState::new(request, patient_until)).await
    }

    pub async fn preview_drain(&mut self, ids: &[InstanceId], request: DrainRequest<'_>) -> Result<(), GateError> {
        let verdict = match request.claim() {
            Some(claim)
                if let verdict = self.foresee(ids, claim).await
                    && verdict.refusal().is_some() =>
            {
                Verdict { foreseen: BTreeSet::new(), ..verdict }
            }
            _ => self.foresee(ids, request).await,
        };
        self.report_preview(verdict)
    }

    async fn foresee(&self, ids: &[InstanceId], request: DrainRequest<'_>) -> Verdict {
        let drain = DrainState::for_a_preview(request);
        self.looks.preview(&Goal::Drained(ids, drain.terms(self.now())), self.look_deadline()).await
    }

    pub(super) async fn see_through(&mut self, ids: &[InstanceId], drain: &mut DrainState<'_>) -> Passed {
        self.begin_goal();
        self.write_tags(&drain.begin(ids, self.now())).await.map_err(|fault| self.failed(fault))?;
        let (last, end) = loop {
            let verdict = self.look(&Goal::Drained(ids, drain.terms(self.now()))).await;
            let wrote = self.take_step(ids, drain, &verdict).await;
            if let Some(end) = self.end_or_pause(&verdict, wrote).await {
                break (verdict, end);
            }
        };
        if end.is_err() && !drain.has_begun() {
            // The error names a tag that could not be taken back.
            _ = self.take_back(&mut drain.tags, ids).await;
        }
        let tags_left = TagsLeft(drain.tags.left(self.now()));
        self.conclude(last, end).map_err(|error| GateError { tags_left, ..error })
    }

    /// Tells whether anything was set going.
    async fn take_step(
        &mut self,
        ids: &[InstanceId],
        drain: &mut DrainState<'_>,
        verdict: &Verdict,
    ) -> CallResult<bool> {
        if verdict.waits().next().is_none() {
            return Ok(false);
        }
        let has_begun = match drain.next(verdict, self.now()) {
            Step::SetTag => self.set_tag_or_step_back(ids, drain, verdict).await.map(|()| true)?,
            Step::Deregister => self.apply(&verdict.foreseen).await?,
            Step::TakeBack => self.take_back(&mut drain.tags, ids).await.map(|()| false)?,
            Step::Pause => false,
        };
        if has_begun {
            self.polling.hurry();
        }
        Ok(self.apply(&verdict.due).await? || has_begun)
    }

    async fn set_tag_or_step_back(
        &self,
        ids: &[InstanceId],
        drain: &mut DrainState<'_>,
        verdict: &Verdict,
    ) -> CallResult<()> {
        let set = self.set_tag(drain, verdict).await;
        if set.is_err() {
            drain.step_back();
            self.take_back(&mut drain.tags, ids).await?;
        }
        set
    }

    async fn set_tag(&self, drain: &mut DrainState<'_>, verdict: &Verdict) -> CallResult<()> {
        let read = async |reads: &PacedReader<C>| {
            let delay = self.longest_delay(reads, drain.delays_to_read(verdict)).await?;
            Ok((delay, reads.candidates(&verdict.to_tag()).await?))
        };
        let (delay, current) = self.reconciler.with_reads(self.look_deadline(), read).await?;
        drain.set_longest_delay(delay);
        let tag = drain.tag(self.now());
        self.write_tags(&drain.tags.set(&current, tag)).await
    }

    async fn longest_delay(
        &self,
        reads: &PacedReader<'_, C>,
        groups: impl IntoIterator<Item = &GroupId>,
    ) -> CallResult<Duration> {
        let mut longest = Duration::ZERO;
        for group in groups {
            match reads.elb(group, || self.reconciler.cloud.attributes(group)).await {
                Err(fault) if fault.kind == FaultKind::GroupGone => {}
                attributes => longest = longest.max(attributes?.deregistration_delay),
            }
        }
        Ok(longest)
    }
}
