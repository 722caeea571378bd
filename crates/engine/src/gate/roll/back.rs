//! The steps after a roll's command: letting instances in, looking back at them, and keeping out those that failed.

use std::collections::BTreeSet;
use std::slice;
use std::time::{Duration, UNIX_EPOCH};

use targetsync_core::judge::{
    BackTerms, DrainRequest, DrainState, DrainTags, Ends, Goal, Lasts, Proof, ReadyTerms, Until, Verdict,
};
use targetsync_core::model::{Drain, InstanceId};
use targetsync_core::roll::{Outcome, Stage};

use super::{Halt, News, READY, Roll, Worker};
use crate::cloud::Monitor;
use crate::gate::{Gate, GateError, LONGEST_DRAIN, Passed, ReadyRequest, Stop, time_for_writes};
use crate::reconcile::PacedReader;

/// EC2's reads show a start well within this time.
const READS_LAG_FOR: Duration = Duration::from_secs(15);

impl<C: Monitor, W: Worker> Roll<'_, C, W> {
    /// If the batch fails as a whole, each instance gets the time that is left by itself.
    pub(super) async fn wait_until_back(&mut self, gate: &mut Gate<'_, C>, ids: &[InstanceId]) -> Result<(), Halt> {
        if let Err(error) = self.give_back(gate, ids).await {
            self.state.set(ids, &Stage::Over(Outcome::Unconfirmed));
            return Err(error.into());
        }
        let Err(error) = self.confirm(gate, ids).await else { return Ok(()) };
        let mut halt = None;
        for id in ids.iter().map(slice::from_ref) {
            let alone = if ids.len() > 1 { self.confirm(gate, id).await.err() } else { None };
            let cause = if ids.len() > 1 { alone.as_ref() } else { Some(&error) };
            if let Some(cause) = cause.filter(|cause| !matches!(cause.stop, Stop::Interrupted)) {
                self.state.set(id, &Stage::Failing(cause.to_string()));
            }
            halt = halt.or(alone);
        }
        let halt = if ids.len() > 1 { halt } else { Some(error) };
        halt.map_or(Ok(()), |error| Err(error.into()))
    }

    async fn confirm(&mut self, gate: &mut Gate<'_, C>, ids: &[InstanceId]) -> Result<(), GateError> {
        let proofs = self.bring_back(gate, ids, Until::Settled).await?;
        self.state.are_back(ids);
        for (id, now) in ids.iter().map(|id| (id, self.state.current(id))) {
            self.worker.hear(News::Back { id, now, stays_out: proofs.contains(&Proof::StaysOut(now.clone())) });
        }
        Ok(())
    }

    pub(super) async fn let_in(&mut self, gate: &mut Gate<'_, C>, ids: &[InstanceId]) -> Result<(), Halt> {
        self.state.set(ids, &Stage::Over(Outcome::Unconfirmed));
        self.begin_tidying(gate);
        self.work_ended = None;
        self.give_back(gate, ids).await?;
        Ok(self.bring_back(gate, ids, Until::Written).await.map(drop)?)
    }

    pub(super) async fn put_back(&mut self, gate: &mut Gate<'_, C>, ids: &[InstanceId]) -> Result<(), Halt> {
        self.state.set(ids, &Stage::Over(Outcome::Untouched));
        self.begin_tidying(gate);
        let marked = self.drain.tags.standing_among(ids);
        if !marked.is_empty() {
            self.give_back(gate, &marked).await?;
            let ends = Ends::Marked(slice::from_ref(&self.options.mark));
            gate.ready(&marked, ReadyRequest { until: Until::Written, ends, ..READY }).await?;
        }
        Ok(())
    }

    pub(super) async fn look_back(&mut self, gate: &mut Gate<'_, C>, ids: &[InstanceId]) -> Result<(), Halt> {
        let (groups, back) = (self.state.groups_of_the_current(), BTreeSet::new());
        let terms = gate.ready_terms(ReadyRequest { ends: Ends::Marked(&[]), ..READY }, &back);
        let (last, end) = gate
            .watch_until_the_end(&Goal::StillReady(ids, &groups, ReadyTerms { has_been_ready: true, ..terms }))
            .await;
        self.state.looked_back(&if matches!(end, Err(Stop::Interrupted)) { Vec::new() } else { last.blamed() });
        Ok(gate.conclude(last, end).map(drop)?)
    }

    /// Marks the instances, or their successors, and drains them as far as the floors allow.
    pub(super) async fn keep_out(&mut self, gate: &mut Gate<'_, C>, ids: &[InstanceId]) -> Result<(), Halt> {
        self.state.give_up_on(ids);
        self.begin_tidying(gate);
        let of_this_batch =
            Vec::from_iter(ids.iter().filter(|id| self.state.before.instances.contains_key(id)).cloned());
        _ = self.look_at(gate, &of_this_batch, Until::Written, &BTreeSet::new()).await;
        let current = Vec::from_iter(ids.iter().map(|id| self.state.current(id).clone()));

        let (mark, deadline) = (self.options.mark.failed(), gate.last_moment());
        let write = async |reads: &PacedReader<C>| {
            let mut alive = reads.candidates(&current).await?;
            alive.retain(|each| !each.is_ending());
            let writes = DrainTags::new(Some(&mark), true).set(&alive, Drain::until(gate.now() + LONGEST_DRAIN));
            self.reconciler.write_tags(&writes, deadline).await
        };
        self.reconciler.persist(deadline, write).await.map_err(|fault| GateError::from(Stop::Failed(fault)))?;
        // A little shorter, so that the mark will do.
        let lasts = Lasts::For(LONGEST_DRAIN - Duration::from_secs(3600));
        let request = DrainRequest {
            lasts,
            is_last: true,
            is_for_a_roll: true,
            until: Until::Written,
            note: Some(&mark),
            ..DrainRequest::PLAIN
        };
        Ok(gate.see_through(&current, &mut DrainState::new(request, UNIX_EPOCH)).await.map(drop)?)
    }

    /// For writes that an interrupt must not cut short.
    fn begin_tidying(&self, gate: &mut Gate<'_, C>) {
        gate.polling.begin_again(time_for_writes(self.reconciler), None);
    }

    pub(super) async fn give_back(&mut self, gate: &Gate<'_, C>, ids: &[InstanceId]) -> Result<(), GateError> {
        gate.take_back(&mut self.drain.tags, ids).await.map_err(|fault| Stop::Failed(fault).into())
    }

    async fn bring_back(&mut self, gate: &mut Gate<'_, C>, ids: &[InstanceId], until: Until) -> Passed {
        gate.let_in(async |gate, back| self.look_at(gate, ids, until, back).await).await
    }

    /// A successor that one look finds in a listing is read by the next, which therefore comes at once.
    async fn look_at(
        &mut self,
        gate: &mut Gate<'_, C>,
        asked: &[InstanceId],
        until: Until,
        back: &BTreeSet<InstanceId>,
    ) -> Verdict {
        let mut is_first_look = true;
        loop {
            let state = &self.state;
            let batch = BTreeSet::from_iter(state.before.instances.keys().chain(asked));
            let to_read = BTreeSet::from_iter(batch.into_iter().flat_map(|id| [id, state.current(id)]).cloned());
            let terms = BackTerms {
                asked,
                before: &state.before,
                successors: &state.successors,
                failed: &state.failed_in_this_batch(),
                reads_may_lag: self
                    .work_ended
                    .is_some_and(|end| end.elapsed() < READS_LAG_FOR.min(self.options.timeout / 2)),
                ready: gate.ready_terms(ReadyRequest { until, ends: Ends::Marked(&self.marks), ..READY }, back),
            };
            let verdict = gate.look(&Goal::Back(&Vec::from_iter(to_read.iter().cloned()), terms)).await;
            let mut has_found_more = false;
            asked.iter().filter(|_| verdict.is_done()).for_each(|id| _ = self.state.likely_successors.remove(id));
            for proof in &verdict.proofs {
                if let Proof::Successor(old, new) = proof {
                    has_found_more |= !to_read.contains(new);
                    self.state.likely_successors.insert(old.clone(), new.clone());
                }
            }
            if !has_found_more || !std::mem::take(&mut is_first_look) {
                return verdict;
            }
        }
    }
}
