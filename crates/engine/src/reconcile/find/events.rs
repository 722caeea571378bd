//! Instance events: reads the instances, and passes each on as soon as enough is known of it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::rc::Rc;

use futures_util::future::{OptionFuture, join, join_all};
use strum::VariantArray;

use super::groups_of::reconcile_groups_of;
use super::handoff::find_and_work;
use super::head_start::HeadStarts;
use super::hooks::{Hooked, complete_hooks};
use crate::cloud::{Cloud, IDS_PER_CALL};
use crate::reconcile::journal::Journal;
use crate::reconcile::read::{InstanceReader, Reader};
use crate::reconcile::report::Cause;
use crate::reconcile::task::{Task, TaskResult};
use targetsync_core::model::{Fault, FaultKind, InstanceId};
use targetsync_core::plan::{Candidate, Facts, InstanceNeed, Lag, Problem, ProblemKind};

/// How often a read that may lag is repeated before it is believed.
const SECOND_LOOKS: usize = 2;
/// One instance in a zone that is down fails the read of all. So a failed read is made again in this many parts.
const PARTS_AFTER_A_FAILURE: usize = 16;

pub async fn instance_events<'a, C: Cloud>(
    reader: Reader<'a, C>,
    journal: &Journal<'_>,
    reconcile: &impl AsyncFn(Task<'a, C>) -> TaskResult,
) {
    let (head_starts, scope, instances) = (HeadStarts::default(), reader.shared.scope, reader.instances());
    let work = async |found| match found {
        Found::Expected(arrivals) => _ = join(head_starts.prepare(reader, &arrivals), instances.schedule()).await,
        Found::Judged(candidates) => {
            reconcile_groups_of(candidates.clone(), reader, &head_starts, journal, reconcile).await;
            let held = candidates.iter().filter_map(|each| {
                Some(Hooked { candidate: each, scaling_group: reader.shared.scope.events(each.id()).drain_hook()? })
            });
            Box::pin(complete_hooks(held.collect(), reader, journal)).await;
        }
    };
    let find = find_and_work(async |pass_on| Finder::new(reader, journal, pass_on).run().await, work);
    // EC2's schedule is read beside the first other read that is sure to be about an instance of ours.
    let is_about_ours = scope.instances.keys().any(|id| scope.events(id).edits_our_tags());
    join(find, OptionFuture::from(is_about_ours.then(|| instances.schedule()))).await;
}

enum Found {
    /// These will probably join their groups, once a further read has been made.
    Expected(Vec<Facts>),
    Judged(Vec<Rc<Candidate>>),
}

/// Why an instance is left for the next round.
enum Unfinished {
    NotRead,
    ReadFailed(Fault),
    FurtherReadFailed {
        facts: Box<Facts>,
        need: InstanceNeed,
        fault: Fault,
    },
    /// The read is behind its event.
    Lags,
    /// The read may be behind its event, and is believed if no other can be made.
    MayLag(Rc<Candidate>),
}

/// Reads the instances in rounds. Each read is tried once in a round, so that no instance waits for another's retries.
struct Finder<'a, C> {
    reader: Reader<'a, C>,
    instances: InstanceReader<'a, C>,
    journal: &'a Journal<'a>,
    pass_on: &'a dyn Fn(Found),
    rounds: usize,
    unfinished: BTreeMap<InstanceId, Unfinished>,
}

impl<'a, C: Cloud> Finder<'a, C> {
    fn new(reader: Reader<'a, C>, journal: &'a Journal<'a>, pass_on: &'a dyn Fn(Found)) -> Self {
        let unfinished = reader.shared.scope.instances.keys().map(|id| (id.clone(), Unfinished::NotRead)).collect();
        Self { reader, instances: reader.instances().for_events(), journal, pass_on, rounds: 0, unfinished }
    }

    async fn run(mut self) {
        let mut backoff = self.reader.caller.backoff();
        loop {
            let failed_before = self.failed_reads();
            self.round().await;
            let has_got_further = !failed_before.is_subset(&self.failed_reads());
            if has_got_further {
                backoff = self.reader.caller.backoff();
            }
            if self.unfinished.is_empty() || !backoff.wait().await {
                return self.give_up();
            }
        }
    }

    async fn round(&mut self) {
        let (mut to_read, mut waiting, mut parts) = (Vec::new(), Vec::new(), 1);
        for (id, why) in take(&mut self.unfinished) {
            if matches!(&why, Unfinished::ReadFailed(fault) if fault.kind == FaultKind::Passing) {
                parts = PARTS_AFTER_A_FAILURE;
            }
            match why {
                Unfinished::FurtherReadFailed { facts, .. } => waiting.push(*facts),
                _ => to_read.push(id),
            }
        }
        waiting.extend(self.read(&to_read, parts).await);
        let is_expected =
            |facts: &&Facts| facts.is_expected_to_arrive(self.reader.shared.scope.events(&facts.instance.id));
        let expected = Vec::from_iter(waiting.iter().filter(is_expected).cloned());
        if self.rounds == 0 && !expected.is_empty() {
            (self.pass_on)(Found::Expected(expected));
        }

        // Departures wait for no read that they do not need. Arrivals wait for one try, so as to share their writes.
        let mut arrivals = Vec::new();
        for need in InstanceNeed::VARIANTS {
            let (departures, others): (Vec<_>, Vec<_>) =
                self.take_complete(&mut waiting).into_iter().partition(|each| each.is_departing());
            (self.pass_on)(Found::Judged(departures));
            arrivals.extend(others);
            self.read_further(*need, &mut waiting).await;
        }
        arrivals.extend(self.take_complete(&mut waiting));
        (self.pass_on)(Found::Judged(arrivals));
        self.rounds += 1;
    }

    async fn read(&mut self, ids: &[InstanceId], parts: usize) -> Vec<Facts> {
        let parts = || ids.chunks(ids.len().div_ceil(parts).clamp(1, IDS_PER_CALL));
        let answers = join_all(parts().map(|part| self.instances.facts(part))).await;
        let mut all = Vec::new();
        for (part, answer) in parts().zip(answers) {
            match answer {
                Ok(found) => {
                    let seen: BTreeSet<&InstanceId> = found.iter().map(|facts| &facts.instance.id).collect();
                    part.iter().filter(|id| !seen.contains(id)).for_each(|id| self.note_unseen(id));
                    all.extend(found);
                }
                Err(fault) if fault.may_pass() => {
                    self.unfinished.extend(part.iter().map(|id| (id.clone(), Unfinished::ReadFailed(fault.clone()))));
                }
                Err(fault) => self.journal.failure(None, fault, part.iter().cloned().map(Cause::Instance)),
            }
        }
        all
    }

    fn note_unseen(&mut self, id: &InstanceId) {
        let events = self.reader.shared.scope.events(id);
        if events.says_running() {
            self.unfinished.insert(id.clone(), Unfinished::Lags);
        } else if !events.may_precede_visibility() {
            self.journal.problems([Problem::new(ProblemKind::UnknownInstance).of(id)]);
        }
    }

    /// If the read fails, the instances that need it leave `waiting`.
    async fn read_further(&mut self, need: InstanceNeed, waiting: &mut Vec<Facts>) {
        let Err(fault) = self.instances.fetch(need, waiting).await else { return };
        let needy = waiting.extract_if(.., |facts| self.instances.need_of(facts) == Some(need));
        if !fault.may_pass() {
            return self.journal.failure(None, fault, needy.map(|facts| Cause::Instance(facts.instance.id)));
        }
        for facts in needy.map(Box::new) {
            self.unfinished
                .insert(facts.instance.id.clone(), Unfinished::FurtherReadFailed { facts, need, fault: fault.clone() });
        }
    }

    /// Judges the instances that need no further read, and returns those whose read has caught up with their events.
    fn take_complete(&mut self, waiting: &mut Vec<Facts>) -> Vec<Rc<Candidate>> {
        let mut caught_up = Vec::new();
        for facts in waiting.extract_if(.., |facts| self.instances.need_of(facts).is_none()) {
            let candidate = self.instances.judge(facts);
            match candidate.lag {
                Lag::Certain => _ = self.unfinished.insert(candidate.id().clone(), Unfinished::Lags),
                Lag::Possible if self.rounds < SECOND_LOOKS => {
                    self.unfinished.insert(candidate.id().clone(), Unfinished::MayLag(candidate));
                }
                Lag::Possible | Lag::None => caught_up.push(candidate),
            }
        }
        caught_up
    }

    /// `None` stands for the read of the instances themselves.
    fn failed_reads(&self) -> BTreeSet<Option<InstanceNeed>> {
        let failed = |why: &Unfinished| match why {
            Unfinished::ReadFailed(_) => Some(None),
            Unfinished::FurtherReadFailed { need, .. } => Some(Some(*need)),
            _ => None,
        };
        self.unfinished.values().filter_map(failed).collect()
    }

    fn give_up(self) {
        let message = "AWS does not show the instance running and in service yet, though its event says so";
        let lag = Fault::new(FaultKind::Passing, "InstanceNotReady", message);
        let (mut failed, mut believed) = (BTreeMap::<Fault, Vec<Cause>>::new(), Vec::new());
        for (id, why) in self.unfinished {
            match why {
                Unfinished::MayLag(candidate) => believed.push(candidate),
                Unfinished::NotRead | Unfinished::Lags => {
                    failed.entry(lag.clone()).or_default().push(Cause::Instance(id))
                }
                Unfinished::ReadFailed(fault) | Unfinished::FurtherReadFailed { fault, .. } => {
                    failed.entry(fault).or_default().push(Cause::Instance(id));
                }
            }
        }
        failed.into_iter().for_each(|(fault, causes)| self.journal.failure(None, fault, causes));
        (self.pass_on)(Found::Judged(believed));
    }
}
