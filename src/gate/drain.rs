//! `drain`: sets a timed drain once no floor holds it, and waits until it is over.
//!
//! Parallel drains take turns with no lock. Each looks, writes its tag, and looks again. Of two that write at once, at
//! least one sees the other's tag, and takes its own back if the floor cannot spare both.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use super::tag::Written;
use super::{Gate, GateError, lacking};
use crate::cloud::{Answer, Operator, TagWrite};
use crate::model::{DRAIN_KEY, Directory, Drain, Goal, GroupId, InstanceId};
use crate::plan::{Candidate, Problem, is_member_on_its_way};
use crate::reconcile::Report;

/// What a drain lasts by default, beyond its groups' deregistration delay: time for a reboot or a patch.
const TIME_FOR_THE_WORK: Duration = Duration::from_secs(15 * 60);
/// A hold can come from another drain's tag that is about to be taken back. This many in a row are believed.
const HOLDS_IN_A_ROW: usize = 3;

#[derive(Clone, Copy)]
pub struct TimedDrain {
    pub lasts: Option<Duration>,
    pub when_held: WhenHeld,
    /// Whether to wait for the end of the deregistration delay too.
    pub wait: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WhenHeld {
    Fail,
    /// For Terraform, whose destroy the floor must never block.
    LetThrough,
}

enum Turn {
    Done,
    /// The floor holds the drain, and no tag is left behind.
    Held,
    /// Another drain wrote its tag at the same moment.
    Collided,
    /// A call failed in a way that may pass.
    Unclear(Vec<String>),
}

impl<C: Operator> Gate<'_, C> {
    pub async fn drain(&mut self, ids: &[InstanceId], drain: TimedDrain) -> Result<(), GateError> {
        let mut holds_in_a_row = 0;
        loop {
            let turn = self.take_turn(ids, drain).await?;
            holds_in_a_row = if matches!(turn, Turn::Held) { holds_in_a_row + 1 } else { 0 };
            let (may_pass_undrained, lacking) = match turn {
                Turn::Done => return Ok(()),
                Turn::Held | Turn::Collided => (
                    drain.when_held == WhenHeld::LetThrough,
                    holds(&self.report, ids).map(Problem::to_string).collect(),
                ),
                Turn::Unclear(lacking) => (false, lacking),
            };
            if may_pass_undrained && holds_in_a_row >= HOLDS_IN_A_ROW && !self.is_help_on_its_way(ids).await? {
                return Ok(());
            }
            if let Err(timed_out) = self.polling.pause_for(self.reconciler.random_share(), &lacking).await {
                return if may_pass_undrained { Ok(()) } else { Err(timed_out) };
            }
        }
    }

    /// The drain that `drain` would set now.
    pub async fn preview_drain(&self, ids: &[InstanceId], lasts: Option<Duration>) -> Report {
        self.preview(ids, Goal::Drained, Some(self.ending_in(lasts.unwrap_or(TIME_FOR_THE_WORK)))).await
    }

    async fn take_turn(&mut self, ids: &[InstanceId], drain: TimedDrain) -> Result<Turn, GateError> {
        let first_look = self.preview_drain(ids, drain.lasts).await;
        let unclear = lacking(&first_look, Goal::Drained)?;
        if self.reconciler.settings.dry_run {
            self.report.continue_with(first_look);
            return Ok(Turn::Done);
        }
        if !first_look.failures.is_empty() {
            return Ok(Turn::Unclear(unclear));
        }
        let in_groups = Vec::from_iter(
            first_look
                .candidates
                .values()
                .filter(|each| has_groups(each, &self.reconciler.directory(), &first_look))
                .cloned(),
        );
        let ids = Vec::from_iter(in_groups.iter().map(|candidate| candidate.id().clone()));
        let is_held = holds(&first_look, &ids).next().is_some();
        self.report.problems = first_look.problems;
        if is_held || ids.is_empty() {
            return Ok(if is_held { Turn::Held } else { Turn::Done });
        }

        let lasts = match drain.lasts {
            Some(lasts) => lasts,
            None => self.longest_delay(&in_groups).await? + TIME_FOR_THE_WORK,
        };
        let (end, mut written) = (self.ending_in(lasts), Vec::new());
        let second_look = self.set_tag_and_look(&ids, end, &mut written).await;
        if !matches!(second_look, Ok(Turn::Done)) {
            self.take_back(&written).await?;
            return second_look;
        }
        let turn = self.see_through(&ids, end, drain.wait).await?;
        if matches!(turn, Turn::Collided) {
            self.take_back(&written).await?;
            // It may have left some groups already. Its tag's event puts it back too, if this read still lags.
            let held = std::mem::take(&mut self.report.problems);
            self.apply(&ids, Goal::Serving).await;
            self.report.problems = held;
        }
        Ok(turn)
    }

    async fn set_tag_and_look(
        &mut self,
        ids: &[InstanceId],
        end: Drain,
        written: &mut Vec<Written>,
    ) -> Result<Turn, GateError> {
        let current = self.reconciler.inspect(self.look_deadline, async |reads| reads.candidates(ids).await).await?;
        // A timed drain never replaces `true` or a later time.
        let shorter =
            Vec::from_iter(current.iter().filter(|each| !each.tagging.drain.as_ref().is_ok_and(|drain| *drain >= end)));
        written.extend(shorter.iter().map(|candidate| Written::new(candidate, end.to_string())));
        self.write_tag(&Vec::from_iter(shorter.iter().map(|each| each.id().clone())), TagWrite::Set(&end.to_string()))
            .await?;
        loop {
            let look = self.preview(ids, Goal::Drained, None).await;
            let lacking = lacking(&look, Goal::Drained)?;
            if holds(&look, ids).next().is_some() {
                self.report.problems = look.problems;
                return Ok(Turn::Collided);
            }
            if look.failures.is_empty() && look.candidates.values().all(|candidate| candidate.shows_requested_drain()) {
                return Ok(Turn::Done);
            }
            self.polling.pause(&lacking).await?;
        }
    }

    /// Deregisters, and waits. If time runs out the tag stays, so that the drain goes on and a second call finds it.
    async fn see_through(&mut self, ids: &[InstanceId], end: Drain, wait: bool) -> Result<Turn, GateError> {
        loop {
            self.apply(ids, Goal::Drained).await;
            let lacking = lacking(&self.report, Goal::Drained)?;
            if holds(&self.report, ids).next().is_some() {
                return Ok(Turn::Collided);
            }
            if lacking.is_empty() || (!wait && self.report.failures.is_empty()) {
                return Ok(Turn::Done);
            }
            if end.at(self.reconciler.cloud.now()) == Drain::Off {
                return Err(GateError::Hopeless(format!(
                    "{DRAIN_KEY} ran out at {end}, before the drain was over: drain for longer"
                )));
            }
            self.polling.pause(&lacking).await?;
        }
    }

    /// In whole seconds, as the tag holds it.
    fn ending_in(&self, lasts: Duration) -> Drain {
        let end = (self.reconciler.cloud.now() + lasts).duration_since(UNIX_EPOCH).unwrap_or_default();
        Drain::Until(UNIX_EPOCH + Duration::from_secs(end.as_secs() + 1))
    }

    async fn longest_delay(&self, candidates: &[Rc<Candidate>]) -> Answer<Duration> {
        let (directory, cloud) = (self.reconciler.directory(), &self.reconciler.cloud);
        let named = candidates.iter().flat_map(|candidate| candidate.groups(&directory)).map(|group| &group.id);
        let mut longest = None;
        for group in named.chain(&self.also_in).collect::<BTreeSet<&GroupId>>() {
            let read = self
                .reconciler
                .inspect(self.deadline, async |calls| calls.elb(|| cloud.deregistration_delay(group)).await);
            longest = longest.max(read.await?);
        }
        Ok(longest.unwrap_or_default())
    }

    /// Whether a group that holds the drain has another member that is about to serve.
    async fn is_help_on_its_way(&self, ids: &[InstanceId]) -> Answer<bool> {
        let directory = self.reconciler.directory();
        let holding: BTreeSet<&GroupId> =
            holds(&self.report, ids).filter_map(|problem| problem.group.as_ref()).collect();
        let groups = Vec::from_iter(holding.into_iter().filter_map(|id| directory.group(id)));
        let views = self.reconciler.inspect(self.deadline, async |reads| reads.views(&groups, None).await).await?;
        Ok(views.iter().any(|view| is_member_on_its_way(&view.group, &directory, &view.candidates, &view.decisions)))
    }
}

/// An instance that is gone, or that no group wants or lists, needs no tag.
fn has_groups(candidate: &Candidate, directory: &Directory, look: &Report) -> bool {
    let is_listed = look.is_listed(candidate.id());
    !candidate.instance.state.is_down() && (is_listed || candidate.asks_for_a_group(directory))
}

fn holds<'a>(report: &'a Report, ids: &'a [InstanceId]) -> impl Iterator<Item = &'a Problem> {
    report
        .problems
        .iter()
        .filter(|each| each.kind.is_hold() && each.instance.as_ref().is_some_and(|id| ids.contains(id)))
}
