//! Instance events: reads the instances, and passes each on as soon as enough is known of it.

use std::collections::BTreeSet;
use std::mem::take;
use std::rc::Rc;

use futures_util::future::join_all;
use strum::VariantArray;

use super::groups_of::reconcile_groups_of;
use super::handoff::find_and_work;
use super::hooks::{Held, complete_hooks};
use crate::cloud::{Cloud, Fault, FaultKind, IDS_PER_CALL};
use crate::model::InstanceId;
use crate::plan::{Candidate, Facts, InstanceNeed, Lag, Problem, ProblemKind};
use crate::reconcile::journal::Journal;
use crate::reconcile::read::{InstanceReader, Reader};
use crate::reconcile::report::Cause;
use crate::reconcile::task::{Task, TaskResult};
use crate::reconcile::trigger::Scope;

/// How often a read that may lag is repeated before it is believed.
const SECOND_LOOKS: usize = 2;
/// One instance in a zone that is down fails the read of all. So a failed read is made again in this many parts.
const PARTS_AFTER_A_FAILURE: usize = 16;

pub async fn instance_events<'a, C: Cloud>(
    reader: Reader<'a, C>,
    journal: &Journal<'_>,
    reconcile: &impl AsyncFn(Task<'a, C>) -> TaskResult,
) {
    let work = async |candidates: Vec<Rc<Candidate>>| {
        reconcile_groups_of(candidates.clone(), reader, journal, reconcile).await;
        let held = candidates.iter().filter_map(|each| {
            Some(Held { id: each.id(), scaling_group: reader.shared.scope.events(each.id()).drain_hook()? })
        });
        Box::pin(complete_hooks(held.collect(), reader, journal)).await;
    };
    find_and_work(async |pass_on| read_instances(reader, journal, pass_on).await, work).await;
}

/// Each read is tried once in a round, so that no instance waits for the retries of another.
async fn read_instances<C: Cloud>(reader: Reader<'_, C>, journal: &Journal<'_>, pass_on: &dyn Fn(Vec<Rc<Candidate>>)) {
    let scope = reader.shared.scope;
    let mut left = Left { unread: scope.instances.keys().cloned().collect(), ..Left::default() };
    let mut backoff = reader.caller.backoff();
    for round in 0.. {
        let failed_before = left.failed_reads();
        let mut next = Round { instances: reader.instances().for_events(), scope, journal, left: Left::default() };
        next.run(left, round, pass_on).await;
        left = next.left;
        if !failed_before.is_subset(&left.failed_reads()) {
            backoff = reader.caller.backoff();
        }
        if left.is_empty() || !backoff.wait().await {
            break;
        }
    }
    let message = "AWS does not show the instance running and in service yet, though its event says so";
    let lag = Fault::new(FaultKind::Passing, "InstanceNotReady", message);
    journal.failure(None, lag, left.lagging.into_iter().map(Cause::Instance));
    for Failed { fault, instances, .. } in left.failed {
        journal.failure(None, fault, instances.into_iter().map(Cause::Instance));
    }
    pass_on(left.doubtful);
}

/// The instances that have not been passed on yet.
#[derive(Default)]
struct Left {
    unread: Vec<InstanceId>,
    /// The read is behind their event.
    lagging: Vec<InstanceId>,
    /// The read may be behind their event, and is believed if no other can be made.
    doubtful: Vec<Rc<Candidate>>,
    /// A further read has failed for these.
    incomplete: Vec<Facts>,
    failed: Vec<Failed>,
}

struct Failed {
    /// `None` for the read of the instances themselves.
    read: Option<InstanceNeed>,
    fault: Fault,
    instances: Vec<InstanceId>,
}

impl Left {
    fn is_empty(&self) -> bool {
        self.lagging.is_empty() && self.doubtful.is_empty() && self.failed.is_empty()
    }

    fn failed_reads(&self) -> BTreeSet<Option<InstanceNeed>> {
        self.failed.iter().map(|failed| failed.read).collect()
    }
}

struct Round<'a, C> {
    instances: InstanceReader<'a, C>,
    scope: &'a Scope<'a>,
    journal: &'a Journal<'a>,
    left: Left,
}

impl<C: Cloud> Round<'_, C> {
    async fn run(&mut self, before: Left, number: usize, pass_on: &dyn Fn(Vec<Rc<Candidate>>)) {
        let may_be_a_zone =
            before.failed.iter().any(|each| each.read.is_none() && each.fault.kind == FaultKind::Passing);
        let doubtful = before.doubtful.iter().map(|candidate| candidate.id().clone());
        let ids = Vec::from_iter(before.unread.into_iter().chain(before.lagging).chain(doubtful));
        let mut waiting = self.read(&ids, if may_be_a_zone { PARTS_AFTER_A_FAILURE } else { 1 }).await;
        waiting.extend(before.incomplete);

        // Departures wait for no read that they do not need. Arrivals wait for one try, so as to share their writes.
        let mut arrivals = Vec::new();
        for need in InstanceNeed::VARIANTS {
            let (departures, others) =
                self.take_ready(&mut waiting, number).into_iter().partition(|each| each.is_departing());
            arrivals.extend::<Vec<_>>(others);
            pass_on(departures);
            self.fetch(*need, &mut waiting).await;
        }
        arrivals.extend(self.take_ready(&mut waiting, number));
        pass_on(arrivals);
    }

    async fn read(&mut self, ids: &[InstanceId], parts: usize) -> Vec<Facts> {
        let parts = || ids.chunks(ids.len().div_ceil(parts).clamp(1, IDS_PER_CALL));
        let answers = join_all(parts().map(|part| self.instances.facts(part))).await;
        let mut all = Vec::new();
        for (part, answer) in parts().zip(answers) {
            match answer {
                Ok(found) => {
                    let seen: BTreeSet<&InstanceId> = found.iter().map(|facts| &facts.instance.id).collect();
                    part.iter().filter(|id| !seen.contains(id)).for_each(|id| self.unseen(id));
                    all.extend(found);
                }
                Err(fault) if self.will_retry(None, &fault, part) => self.left.unread.extend_from_slice(part),
                Err(_) => {}
            }
        }
        all
    }

    fn unseen(&mut self, id: &InstanceId) {
        let events = self.scope.events(id);
        if events.says_running() {
            self.left.lagging.push(id.clone());
        } else if !events.may_precede_visibility() {
            self.journal.problems([Problem::new(ProblemKind::UnknownInstance).of(id)]);
        }
    }

    async fn fetch(&mut self, need: InstanceNeed, waiting: &mut Vec<Facts>) {
        let Err(fault) = self.instances.fetch(need, waiting).await else { return };
        let needy: Vec<Facts> = waiting.extract_if(.., |facts| self.instances.need_of(facts) == Some(need)).collect();
        if self.will_retry(Some(need), &fault, &Vec::from_iter(needy.iter().map(|facts| facts.instance.id.clone()))) {
            self.left.incomplete.extend(needy);
        }
    }

    /// Keeps a fault that may pass for the next round, and reports any other at once.
    fn will_retry(&mut self, read: Option<InstanceNeed>, fault: &Fault, instances: &[InstanceId]) -> bool {
        if fault.may_pass() {
            self.left.failed.push(Failed { read, fault: fault.clone(), instances: instances.to_vec() });
        } else {
            self.journal.failure(None, fault.clone(), instances.iter().cloned().map(Cause::Instance));
        }
        fault.may_pass()
    }

    /// Judges the instances that need no further read, and returns those whose read has caught up.
    fn take_ready(&mut self, waiting: &mut Vec<Facts>, round: usize) -> Vec<Rc<Candidate>> {
        let (complete, incomplete) =
            take(waiting).into_iter().partition(|facts| self.instances.need_of(facts).is_none());
        *waiting = incomplete;
        let mut ready = Vec::new();
        for candidate in Vec::into_iter(complete).map(|facts| self.instances.judge(facts)) {
            match candidate.lag {
                Lag::Certain => self.left.lagging.push(candidate.id().clone()),
                Lag::Possible if round < SECOND_LOOKS => self.left.doubtful.push(candidate),
                Lag::Possible | Lag::None => ready.push(candidate),
            }
        }
        ready
    }
}
