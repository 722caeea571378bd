//! What can be known about a roll before its first drain. Nothing here writes.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::UNIX_EPOCH;

use targetsync_core::judge::{DrainRequest, DrainState, Goal, ReadyTerms, Stop};
use targetsync_core::plan::{Candidate, Problem};

use super::Gate;
use crate::cloud::Operator;

impl<C: Operator> Gate<'_, C> {
    /// Fails if the gate would refuse to drain one of the instances, or to call it ready. Returns the problems that remain.
    pub async fn rehearse(&self, all: &[Rc<Candidate>], request: DrainRequest<'_>) -> Result<BTreeSet<Problem>, Stop> {
        let drain = DrainState::new(&Vec::from_iter(all.iter().map(|each| each.id().clone())), request, UNIX_EPOCH);
        let returning = all.iter().filter(|each| !each.is_departing() && !each.is_out_for_maintenance());
        let returning = Vec::from_iter(returning.map(|each| each.id().clone()));
        let terms = ReadyTerms { allows_no_group: true, timeout: self.polling.timeout, ..ReadyTerms::GATE };
        let mut problems = BTreeSet::new();
        for goal in [Goal::Drained(&drain), Goal::Ready(&returning, terms)] {
            let verdict = self.looks.preview(&goal, self.deadline).await;
            verdict.fault().map_or(Ok(()), |fault| Err(Stop::Failed(fault.clone())))?;
            verdict.refusal().map_or(Ok(()), |refusal| Err(Stop::Refused(refusal.clone().into())))?;
            // No floor spares a whole fleet at once.
            problems.extend(verdict.problems.into_iter().filter(|problem| !problem.kind.is_hold()));
        }
        Ok(problems)
    }
}
