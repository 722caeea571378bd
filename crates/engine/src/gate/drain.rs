//! `drain`: sets the drain tag once it is the instances' turn, deregisters them, and waits until that is over.

use std::collections::BTreeSet;
use std::slice;
use std::time::{Duration, UNIX_EPOCH};

use tokio::time::Instant;

use super::tag::Claims;
use super::{Gate, GateError, Passed};
use crate::cloud::Operator;
use crate::reconcile::{Inspector, Sighting};
use targetsync_core::judge::{
    self, DrainKind, DrainTerms, Goal, Ground, InstanceWait, Judgement, Proof, Step, Turn, Until, Wait,
};
use targetsync_core::model::{CallResult, Drain, FaultKind, GroupId, InstanceId};
use targetsync_core::plan::LONGEST_DELAY;

/// What a drain lasts by default, beyond its groups' deregistration delay: time for a reboot or a patch.
pub(super) const TIME_FOR_THE_WORK: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Copy)]
pub struct DrainRequest {
    pub lasts: Lasts,
    /// The instances are ended next in any case, so a floor must not block that.
    pub is_last: bool,
    pub until: Until,
    pub searches_all: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lasts {
    /// The groups' longest deregistration delay, and time for the work.
    LongEnough,
    For(Duration),
    Indefinitely,
}

/// One drain on its way.
struct Progress {
    request: DrainRequest,
    patient_until: Instant,
    turn: Turn,
    claims: Claims,
}

impl<C: Operator> Gate<'_, C> {
    pub async fn drain(&mut self, ids: &[InstanceId], request: DrainRequest) -> Passed {
        let patient_until = self.polling.wake_halfway();
        if request.is_last && ids.len() > 1 {
            self.drain_those_that_can_be_spared(ids, request, patient_until).await?;
        }
        self.see_through(ids, request, patient_until).await
    }

    pub async fn preview_drain(&mut self, ids: &[InstanceId], request: DrainRequest) -> Result<(), GateError> {
        let lasts = if request.lasts == Lasts::LongEnough { Lasts::For(TIME_FOR_THE_WORK) } else { request.lasts };
        let drain = Progress::new(DrainRequest { lasts, ..request }, Instant::now());
        self.preview(&Goal::Drained(ids, self.terms(&drain))).await
    }

    /// A floor holds a set of drains as one. So where it keeps them all, each asks again by itself.
    async fn drain_those_that_can_be_spared(
        &mut self,
        ids: &[InstanceId],
        request: DrainRequest,
        patient_until: Instant,
    ) -> Result<(), GateError> {
        let (request, problems) = (DrainRequest { until: Until::Written, ..request }, self.report.problems.clone());
        let proof = self.see_through(ids, request, patient_until).await?;
        let is_kept =
            |id: &&InstanceId| proof.iter().any(|each| matches!(each, Proof::Of(of, Ground::Kept(_)) if of == *id));
        for id in ids.iter().filter(is_kept) {
            self.see_through(slice::from_ref(id), request, Instant::now()).await?;
        }
        self.report.problems = problems;
        Ok(())
    }

    async fn see_through(&mut self, ids: &[InstanceId], request: DrainRequest, patient_until: Instant) -> Passed {
        self.begin_goal();
        let mut drain = Progress::new(request, patient_until);
        if request.lasts == Lasts::Indefinitely {
            // No floor holds it, so it waits for no turn.
            self.keep_out(ids, &mut drain.claims).await.map_err(|fault| self.failed(fault))?;
            drain.turn = Turn::Draining { since: self.reconciler.cloud.now() };
        }
        let (last, end) = loop {
            let sighting = self.look(&Goal::Drained(ids, self.terms(&drain))).await;
            let wrote = self.take_step(&mut drain, &sighting).await;
            if let Some(end) = self.end_or_pause(&sighting, wrote).await {
                break (sighting.judgement, end);
            }
        };
        if end.is_err() && !matches!(drain.turn, Turn::Draining { .. }) {
            // The error names a tag that could not be taken back.
            _ = self.take_back(&mut drain.claims).await;
        }
        let tags_left = drain.claims.left(self.reconciler.cloud.now());
        self.conclude(last, end).map_err(|error| GateError { tags_left, ..error })
    }

    fn terms<'d>(&self, drain: &'d Progress) -> DrainTerms<'d> {
        let DrainRequest { is_last, until, searches_all, .. } = drain.request;
        let is_patient = Instant::now() < drain.patient_until;
        let kind = if is_last { DrainKind::Last { is_patient } } else { DrainKind::Plain };
        DrainTerms { kind, until, tag: self.tag_for(drain), claimed: &drain.claims.claimed, searches_all }
    }

    /// Tells whether anything was set going.
    async fn take_step(&mut self, drain: &mut Progress, sighting: &Sighting) -> CallResult<bool> {
        let judgement = &sighting.judgement;
        let judge::Answer::Wait(waits) = &judgement.answer else { return Ok(false) };
        let step;
        (step, drain.turn) = drain.turn.next(waits, self.reconciler.cloud.now());
        let has_begun = match step {
            Step::SetTag => self.claim_or_step_back(drain, judgement).await?,
            Step::Deregister => self.apply(&judgement.foreseen, sighting).await?,
            Step::TakeBack => self.take_back(&mut drain.claims).await.map(|()| false)?,
            Step::Pause => false,
        };
        if has_begun {
            self.polling.hurry();
        }
        Ok(self.apply(&judgement.due, sighting).await? || has_begun)
    }

    /// A write that failed may have been made all the same.
    async fn claim_or_step_back(&mut self, drain: &mut Progress, judgement: &Judgement) -> CallResult<bool> {
        let claimed = self.claim(drain, judgement).await;
        if claimed.is_err() {
            drain.turn = Turn::Asking;
            self.take_back(&mut drain.claims).await?;
        }
        claimed.map(|()| true)
    }

    async fn claim(&self, drain: &mut Progress, judgement: &Judgement) -> CallResult<()> {
        if drain.request.lasts == Lasts::LongEnough {
            drain.request.lasts = Lasts::For(self.longest_delay(judgement).await? + TIME_FOR_THE_WORK);
        }
        let needs_tag =
            |wait: &Wait| if let Wait::Instance(id, InstanceWait::NeedsTag) = wait { Some(id.clone()) } else { None };
        let ids = Vec::from_iter(judgement.waits().iter().filter_map(needs_tag));
        self.set_tag(&ids, self.tag_for(drain), &mut drain.claims).await
    }

    /// In whole seconds, and later than any that this drain has set, so that no stale read is taken for it.
    fn tag_for(&self, drain: &Progress) -> Drain {
        let lasts = match drain.request.lasts {
            Lasts::Indefinitely => return Drain::Indefinite,
            Lasts::For(lasts) => lasts,
            Lasts::LongEnough => LONGEST_DELAY + TIME_FOR_THE_WORK,
        };
        let end = (self.reconciler.cloud.now() + lasts).max(drain.claims.latest_end());
        Drain::Until(UNIX_EPOCH + Duration::from_secs(end.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() + 1))
    }

    async fn longest_delay(&self, judgement: &Judgement) -> CallResult<Duration> {
        let holding = judgement.problems.iter().filter(|each| each.kind.is_hold()).flat_map(|each| &each.group);
        let groups: BTreeSet<&GroupId> = judgement.waits().iter().filter_map(Wait::group).chain(holding).collect();
        let (cloud, mut longest) = (&self.reconciler.cloud, None);
        for group in groups {
            let read = async |calls: &Inspector<C>| calls.elb(group, || cloud.deregistration_delay(group)).await;
            match self.reconciler.inspect(self.look_deadline, read).await {
                Err(fault) if fault.kind == FaultKind::GroupGone => {}
                delay => longest = longest.max(delay?),
            }
        }
        Ok(longest.unwrap_or_default())
    }
}

impl Progress {
    fn new(request: DrainRequest, patient_until: Instant) -> Self {
        Self { request, patient_until, turn: Turn::Asking, claims: Claims::default() }
    }
}
