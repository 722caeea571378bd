//! Changes and problems as replies and the log show them. The fields are a public interface.

use serde::Serialize;

use targetsync_core::model::{GroupId, InstanceId, Team};
use targetsync_core::plan::{Change, Problem};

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
    pub name: Option<&'a str>,
    pub team: Option<&'a str>,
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
            name: problem.whose.name.as_deref(),
            team: problem.whose.team.as_ref().map(Team::name),
            target: problem.endpoint.as_ref().map(|endpoint| endpoint.host.to_string()),
            port: problem.endpoint.as_ref().and_then(|endpoint| endpoint.port),
            reason,
            fix,
        }
    }
}

pub fn log_change(change: &Change, dry_run: bool) {
    let ChangeEntry { action, code, group, group_arn, instance, target, port, reason } = change.into();
    let instance = instance.map(tracing::field::display);
    tracing::info!(kind = "change", action, code, group, group_arn, instance, "target" = target, port, reason, dry_run);
}

pub fn log_problem(problem: &Problem) {
    let ProblemEntry { code, group, group_arn, instance, name, team, target, port, reason, fix } = problem.into();
    let instance = instance.map(tracing::field::display);
    tracing::warn!(
        kind = "problem",
        code,
        group,
        group_arn,
        instance,
        name,
        team,
        "target" = target,
        port,
        reason,
        fix
    );
}
