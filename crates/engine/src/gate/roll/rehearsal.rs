//! What can be known about a roll before its first drain. Nothing here writes.

use std::collections::BTreeSet;
use std::rc::Rc;

use targetsync_core::judge::{Answer, DrainRequest, DrainState, Goal, Verdict};
use targetsync_core::model::InstanceId;
use targetsync_core::plan::{Candidate, Problem};

use super::{READY, RollOptions, far_deadline};
use crate::cloud::Operator;
use crate::gate::{Gate, GateError, Stop};

impl<C: Operator> Gate<'_, C> {
    /// Fails if the gate would refuse to drain one of the instances, or to call it ready. Returns the problems that remain.
    pub async fn rehearse(
        &self,
        candidates: &[Rc<Candidate>],
        options: &RollOptions,
    ) -> Result<BTreeSet<Problem>, GateError> {
        let ids = |is_chosen: fn(&Candidate) -> bool| {
            Vec::from_iter(candidates.iter().filter(|each| is_chosen(each)).map(|each| each.id().clone()))
        };
        let returning = ids(|each| !each.is_departing() && !each.is_out_for_maintenance());
        let drained = self.rehearse_drain(&ids(|_| true), options.drain_request()).await;
        let ready = self
            .looks
            .preview(&Goal::Ready(&returning, self.ready_terms(READY, &BTreeSet::new())), far_deadline())
            .await;
        let mut problems = BTreeSet::new();
        for verdict in [drained, ready] {
            if let Some(fault) = verdict.fault() {
                return Err(Stop::Failed(fault.clone()).into());
            }
            if let Answer::Refuse(refusal) = verdict.answer {
                return Err(Stop::Refused(refusal).into());
            }
            // No floor spares a whole fleet at once.
            problems.extend(verdict.problems.into_iter().filter(|problem| !problem.kind.is_hold()));
        }
        Ok(problems)
    }

    /// Whether any group lists the instance, or would. Doubt counts as yes.
    pub async fn is_in_a_group(&self, id: &InstanceId) -> Result<bool, GateError> {
        let request = DrainRequest { allows_other_groups: false, ..DrainRequest::PLAIN };
        let verdict = self.rehearse_drain(std::slice::from_ref(id), request).await;
        verdict.fault().map_or(Ok(!verdict.is_done()), |fault| Err(Stop::Failed(fault.clone()).into()))
    }

    async fn rehearse_drain(&self, ids: &[InstanceId], request: DrainRequest<'_>) -> Verdict {
        let drain = DrainState::for_a_preview(DrainRequest { searches_other_groups: true, ..request });
        self.looks.preview(&Goal::Drained(ids, drain.terms(self.now())), far_deadline()).await
    }
}
