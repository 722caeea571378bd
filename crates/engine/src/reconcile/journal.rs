//! Builds a run's report. Each change and problem is logged as it happens, so a killed run leaves its trail.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::SystemTime;

use super::entries::{log_change, log_problem};
use super::report::{Cause, Failure, Report};
use super::trigger::{Scope, Sweep};
use targetsync_core::model::{Fault, GroupId, InstanceId, Team};
use targetsync_core::plan::{Change, Plan, Problem, Ruling};

pub struct Journal<'a> {
    scope: &'a Scope<'a>,
    report: RefCell<Report>,
}

impl<'a> Journal<'a> {
    pub fn new(scope: &'a Scope<'a>) -> Self {
        let dry_run = scope.is_dry() || scope.sweep == Some(Sweep::Plan);
        Self { scope, report: RefCell::new(Report { dry_run, ..Report::default() }) }
    }

    pub fn plan(&self, plan: &Plan) {
        self.problems(plan.problems.iter().cloned());
        let unconfirmed = plan.decisions.iter().filter(|decision| decision.ruling == Ruling::Unconfirmed);
        self.report.borrow_mut().unconfirmed.extend(unconfirmed.filter_map(|decision| decision.instance.clone()));
    }

    pub fn has_changed(&self, id: &InstanceId) -> bool {
        self.report.borrow().changes.iter().any(|change| change.instance.as_ref() == Some(id))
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
    pub fn sweep_ended(&self, unfinished: Option<&BTreeSet<Problem>>, teams: BTreeSet<Team>) {
        if self.scope.sweep != Some(Sweep::Sync) || self.scope.is_preview {
            return;
        }
        let report = &mut *self.report.borrow_mut();
        let is_the_sweeps = |cause: &Cause| match cause {
            Cause::Sweep => true,
            Cause::Instance(id) => !self.scope.instances.contains_key(id),
            Cause::Group(_) | Cause::Request => false,
        };
        let failures = report.failures.iter().filter(|failure| failure.causes.iter().any(is_the_sweeps)).count();
        let is_lasting = |problem: &&Problem| !problem.kind.is_routine() && !problem.kind.is_passing();
        report.swept = failures == 0;
        report.teams =
            teams.into_iter().chain(report.problems.iter().filter_map(|each| each.whose.team.clone())).collect();
        report.partial_sweep_faults =
            unfinished.map(|always_seen| failures + report.problems.difference(always_seen).filter(is_lasting).count());
    }

    pub fn finish(self) -> Report {
        let mut report = self.report.into_inner();
        let departures = self.scope.instances.values().flatten().filter(|event| event.is_departure());
        let failed = departures.filter(|event| report.has_failed(&Cause::Instance(event.instance.clone())));
        report.oldest_failed_departure = failed.filter_map(|event| event.time).min();
        report
    }
}
