//! Builds a run's report. Each change and problem is logged as it happens, so a killed run leaves its trail.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::SystemTime;

use super::entries::{log_change, log_problem};
use super::report::{Cause, Failure, Outcome, Report};
use super::trigger::{Scope, Sweep};
use crate::cloud::Fault;
use crate::model::{Endpoint, Group, GroupId, InstanceId};
use crate::plan::{Candidate, Change, Plan, Problem, Wait};

/// Each task's last word on each of an instance's targets. Two tasks of one run can judge the same target, and a stale
/// read in one must not hide what the other saw.
type Waits = BTreeMap<(GroupId, Option<Endpoint>, TaskNumber), Option<Wait>>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TaskNumber(usize);

pub struct Journal<'a> {
    scope: &'a Scope<'a>,
    report: RefCell<Report>,
    waits: RefCell<BTreeMap<InstanceId, Waits>>,
    tasks: Cell<usize>,
}

impl<'a> Journal<'a> {
    pub fn new(scope: &'a Scope<'a>) -> Self {
        let dry_run = scope.is_dry() || scope.sweep == Some(Sweep::Plan);
        let waits = scope.instances.keys().map(|id| (id.clone(), Waits::new())).collect();
        let report = RefCell::new(Report { dry_run, ..Report::default() });
        Self { scope, report, waits: RefCell::new(waits), tasks: Cell::new(0) }
    }

    pub fn begin_task(&self) -> TaskNumber {
        TaskNumber(self.tasks.replace(self.tasks.get() + 1))
    }

    pub fn candidates(&self, candidates: &[Rc<Candidate>]) {
        let by_id = candidates.iter().map(|candidate| (candidate.id().clone(), candidate.clone()));
        self.report.borrow_mut().candidates.extend(by_id);
    }

    /// Keeps track of these instances too, as of those that an event names.
    pub fn follow<'i>(&self, ids: impl IntoIterator<Item = &'i InstanceId>) {
        for id in ids {
            self.waits.borrow_mut().entry(id.clone()).or_default();
        }
    }

    /// Whether every group of the instance was read, and none lists it.
    pub fn is_unlisted(&self, id: &InstanceId) -> bool {
        let has_failed =
            self.report.borrow().failures.iter().any(|each| each.causes.contains(&Cause::Instance(id.clone())));
        !has_failed && self.waits.borrow()[id].values().all(Option::is_none)
    }

    pub fn plan(&self, task: TaskNumber, group: &Group, plan: &Plan) {
        self.problems(plan.problems.iter().cloned());
        let mut waits = self.waits.borrow_mut();
        for decision in &plan.decisions {
            if let Some(waits) = decision.instance.as_ref().and_then(|id| waits.get_mut(id)) {
                waits.insert((group.id.clone(), decision.endpoint().cloned(), task), Wait::of_target(group, decision));
            }
        }
    }

    /// `written` is when they were written, or `None` in a dry run.
    pub fn changes(&self, changes: Vec<Change>, written: Option<SystemTime>) {
        let mut report = self.report.borrow_mut();
        for change in changes {
            if !self.scope.is_preview {
                log_change(&change, written.is_none());
            }
            let happened = change.instance.as_ref().and_then(|id| self.scope.events(id).earliest());
            let delay = written.zip(happened).and_then(|(written, happened)| written.duration_since(happened).ok());
            report.slowest = report.slowest.max(delay);
            report.changes.insert(change);
        }
    }

    pub fn problems(&self, problems: impl IntoIterator<Item = Problem>) {
        let known = &mut self.report.borrow_mut().problems;
        for problem in problems {
            if !known.contains(&problem) && !self.scope.is_preview {
                log_problem(&problem);
            }
            known.insert(problem);
        }
    }

    pub fn failure(&self, group: Option<&GroupId>, fault: Fault, causes: impl IntoIterator<Item = Cause>) {
        let causes: BTreeSet<Cause> = causes.into_iter().collect();
        if !causes.is_empty() {
            self.report.borrow_mut().failures.push(Failure { group: group.cloned(), fault, causes });
        }
    }

    /// `unfinished` is `None` if the sweep reached every group, and otherwise has the problems that every sweep sees.
    pub fn sweep_ended(&self, unfinished: Option<&BTreeSet<Problem>>) {
        if self.scope.sweep != Some(Sweep::Sync) || self.scope.is_preview {
            return;
        }
        let report = &mut *self.report.borrow_mut();
        let is_the_sweeps = |cause: &Cause| match cause {
            Cause::Sweep => true,
            Cause::Instance(id) => !self.scope.instances.contains_key(id),
            Cause::Group(_) => false,
        };
        let failures = report.failures.iter().filter(|failure| failure.causes.iter().any(is_the_sweeps)).count();
        let is_lasting = |problem: &&Problem| !problem.kind.is_routine() && !problem.kind.is_passing();
        report.swept = failures == 0;
        report.partial_sweep_faults =
            unfinished.map(|always_seen| failures + report.problems.difference(always_seen).filter(is_lasting).count());
    }

    pub fn finish(self) -> Report {
        let mut report = self.report.into_inner();
        for (id, at_targets) in
            self.waits.into_inner().into_iter().filter(|(id, _)| self.scope.instances.contains_key(id))
        {
            let cause = Cause::Instance(id.clone());
            let own = Wait::of_instance(report.candidates.get(&id).map(Rc::as_ref));
            let waits: Vec<Wait> = own.into_iter().chain(at_targets.into_values().flatten()).collect();
            let outcome = match report.failures.iter().find(|failure| failure.causes.contains(&cause)) {
                Some(failure) => Outcome::Failed(failure.fault.clone()),
                None if waits.is_empty() => Outcome::Done,
                None => Outcome::NotYet(waits),
            };
            report.outcomes.insert(id, outcome);
        }
        let departures = self.scope.instances.values().flatten().filter(|event| event.is_departure());
        let failed = departures.filter(|event| matches!(report.outcomes[&event.instance], Outcome::Failed(_)));
        report.oldest_failed_departure = failed.filter_map(|event| event.time).min();
        report
    }
}
