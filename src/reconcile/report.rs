//! What a run did, found and failed at. Each entry is logged as it happens, so a killed run leaves its trail.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;

use super::lane::Lane;
use crate::cloud::{Cloud, Fault, FaultKind};
use crate::model::{GroupId, InstanceId};
use crate::plan::{Change, Problem};

/// The trigger that a failure sends back to its queue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Instance(InstanceId),
    Group(GroupId),
    Sweep,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub group: Option<GroupId>,
    pub fault: Fault,
    pub causes: BTreeSet<Cause>,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.group {
            Some(group) => write!(f, "{} (group {})", self.fault, group.name()),
            None => self.fault.fmt(f),
        }
    }
}

#[derive(Debug, Default)]
pub struct Report {
    pub dry_run: bool,
    pub changes: BTreeSet<Change>,
    pub problems: BTreeSet<Problem>,
    pub failures: Vec<Failure>,
    /// A sweep ran, not as a mere plan, and nothing in it failed.
    pub swept: bool,
    /// The longest time from an event to a write for its instance.
    pub slowest: Option<Duration>,
}

/// A change as replies and logs show it.
#[derive(Serialize)]
pub struct ChangeEntry<'a> {
    pub action: &'static str,
    pub code: &'static str,
    pub group: &'a str,
    pub group_arn: Option<&'a str>,
    pub instance: Option<&'a InstanceId>,
    pub target: String,
    pub port: Option<u16>,
    pub reason: String,
}

impl<'a> From<&'a Change> for ChangeEntry<'a> {
    fn from(change: &'a Change) -> Self {
        Self {
            action: change.reason.write().into(),
            code: change.reason.code(),
            group: change.group.name(),
            group_arn: change.group.arn(),
            instance: change.instance.as_ref(),
            target: change.target.endpoint.host.to_string(),
            port: change.target.endpoint.port,
            reason: change.reason.to_string(),
        }
    }
}

/// A problem as replies and logs show it.
#[derive(Serialize)]
pub struct ProblemEntry<'a> {
    pub code: &'static str,
    pub group: Option<&'a str>,
    pub group_arn: Option<&'a str>,
    pub instance: Option<&'a InstanceId>,
    pub target: Option<String>,
    pub port: Option<u16>,
    pub reason: String,
    pub fix: String,
}

impl<'a> From<&'a Problem> for ProblemEntry<'a> {
    fn from(problem: &'a Problem) -> Self {
        let (reason, fix) = problem.kind.reason_and_fix();
        Self {
            code: problem.kind.code(),
            group: problem.group.as_ref().map(GroupId::name),
            group_arn: problem.group.as_ref().and_then(GroupId::arn),
            instance: problem.instance.as_ref(),
            target: problem.endpoint.as_ref().map(|endpoint| endpoint.host.to_string()),
            port: problem.endpoint.as_ref().and_then(|endpoint| endpoint.port),
            reason,
            fix,
        }
    }
}

impl<C: Cloud> Lane<'_, C> {
    pub fn record(&self, changes: Vec<Change>) {
        let mut report = self.run.report.borrow_mut();
        for change in changes {
            let ChangeEntry { action, code, group, group_arn, instance, target, port, reason } = (&change).into();
            let instance = instance.map(tracing::field::display);
            let dry_run = self.dry;
            tracing::info!(
                kind = "change",
                action,
                code,
                group,
                group_arn,
                instance,
                "target" = target,
                port,
                reason,
                dry_run
            );
            let told = change.instance.as_ref().and_then(|id| self.run.events(id).earliest()).filter(|_| !self.dry);
            report.slowest = report.slowest.max(told.and_then(|time| self.cloud().now().duration_since(time).ok()));
            report.changes.insert(change);
        }
    }

    pub fn report(&self, problems: impl IntoIterator<Item = Problem>) {
        for problem in problems {
            let known = &mut self.run.report.borrow_mut().problems;
            if !known.contains(&problem) {
                let ProblemEntry { code, group, group_arn, instance, target, port, reason, fix } = (&problem).into();
                let instance = instance.map(tracing::field::display);
                tracing::warn!(
                    kind = "problem",
                    code,
                    group,
                    group_arn,
                    instance,
                    "target" = target,
                    port,
                    reason,
                    fix
                );
                known.insert(problem);
            }
        }
    }

    /// Counts a fault against this lane's cause or, if it has none, against the instances. A deleted group is no failure.
    pub fn fail<'i>(&self, group: Option<&GroupId>, fault: Fault, instances: impl IntoIterator<Item = &'i InstanceId>) {
        if let (Some(group), FaultKind::GroupGone) = (group, fault.kind) {
            return self.forget_group(group);
        }
        let causes: BTreeSet<Cause> = match &self.cause {
            Some(cause) => [cause.clone()].into(),
            None => instances.into_iter().cloned().map(Cause::Instance).collect(),
        };
        if !causes.is_empty() {
            self.run.report.borrow_mut().failures.push(Failure { group: group.cloned(), fault, causes });
        }
    }
}
