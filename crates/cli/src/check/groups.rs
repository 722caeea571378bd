//! `check`'s questions about groups and instances: what a sweep would report, and what will drop requests later.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use targetsync_core::model::{ADMIT_KEY, CallResult, DRAIN_HOOK, Directory, Fault, InstanceId, MODE_KEY};
use targetsync_core::plan::{Lookup, Problem, ProblemKind, audit, audit_group};
use targetsync_engine::cloud::Operator;
use targetsync_engine::reconcile::{PacedReader, Reconciler, View};

use super::answer::{Answer, Question, Status};
use super::serving;
use crate::advice::{self, members};
use crate::lookup::opted_in;
use crate::output::count;
use crate::sweep::subject_of;
use crate::zones;

const GROUPS: Question = Question("groups");
const PROBLEMS: Question = Question("problems");
const BALANCERS: Question = Question("balancers");
const HOOKS: Question = Question("hooks");
const MAINTENANCE: Question = Question("maintenance");
const ADMIT: Question = Question("admit");

/// A sweep completes a hook, and this many may pass before one finds the drain over.
const SWEEPS_FOR_A_HOOK: u32 = 2;

pub async fn ask<C: Operator>(
    reconciler: &Reconciler<C>,
    reads: &PacedReader<'_, C>,
    between_sweeps: Option<Duration>,
) -> Vec<Answer> {
    ask_all(reconciler, reads, between_sweeps)
        .await
        .unwrap_or_else(|fault| vec![GROUPS.unasked("the groups and instances are sound", &fault)])
}

async fn ask_all<C: Operator>(
    reconciler: &Reconciler<C>,
    reads: &PacedReader<'_, C>,
    between_sweeps: Option<Duration>,
) -> CallResult<Vec<Answer>> {
    let (directory, fleet) = (&reads.directory().await?, reads.fleet().await?);
    let views = &reads.whole_views(&opted_in(directory)).await?;
    let mut answers =
        Vec::from_iter(directory.faults(|_| true).map(|fault| GROUPS.unasked("a lender's groups are sound", fault)));
    answers.push(match views.len() {
        0 => GROUPS.warn("no group has opted in", format!("tag one {MODE_KEY} = shared or exclusive")),
        groups => {
            GROUPS.ok(format!("{} opted in, and {} tagged", count(groups, "group"), count(fleet.len(), "instance")))
        }
    });

    let of_tags =
        directory.groups().filter_map(|group| Some(audit_group(group, directory.policy(&group.id)?))).flatten();
    let of_instances = fleet.iter().flat_map(|candidate| audit(candidate, directory));
    let found = BTreeSet::from_iter(of_tags.chain(of_instances).chain(views.iter().flat_map(View::problems)));
    let named = |problem: Problem| {
        let candidate = fleet.iter().find(|each| Some(each.id()) == problem.instance.as_ref());
        problem.attributed(directory, candidate.map(AsRef::as_ref))
    };
    let undecided = failed_read(views).map(|fault| PROBLEMS.unasked("every instance is where it belongs", fault));
    // That denial is this caller's, and says nothing about the function.
    let counts = |each: &Problem| !each.kind.is_routine() && !matches!(each.kind, ProblemKind::AutoScalingDenied(_));
    let problems = found.into_iter().filter(counts).map(named).map(problem);
    answers.extend(PROBLEMS.sum_up(problems.chain(undecided), "no tag or target has a problem"));

    if !views.is_empty() {
        answers.extend(serving::groups(directory, views));
        answers.extend(serving::drains(directory, fleet, reconciler.cloud.now()));
        answers.extend(balancers(reconciler, reads, views).await);
        answers.extend(hooks(reconciler, reads, views, between_sweeps).await);
        answers.extend(maintenance(reconciler, reads, views).await);
        answers.extend(admission(directory, views));
    }
    Ok(answers)
}

/// A read that leaves some instance undecided.
fn failed_read(views: &[View]) -> Option<&Fault> {
    views.iter().flat_map(|view| &view.read.candidates).find_map(|each| match &each.scaling {
        Lookup::Failed(fault) => Some(&**fault),
        _ => each.failed_read(),
    })
}

/// One that ends by itself is over before the alarm would ring.
fn problem(problem: Problem) -> Answer {
    let (reason, fix) = problem.kind.reason_and_fix();
    let status = if problem.kind.is_passing() { Status::Warn } else { Status::Fail };
    Answer { status, ..PROBLEMS.fail(reason, fix).about(subject_of(&problem)) }
}

async fn balancers<C: Operator>(reconciler: &Reconciler<C>, reads: &PacedReader<'_, C>, views: &[View]) -> Vec<Answer> {
    let enabled = match zones::enabled(reconciler, reads, views).await {
        Ok(enabled) => enabled,
        Err(fault) => return vec![BALANCERS.unasked("a load balancer's settings will drop requests", &fault)],
    };
    let findings = views.iter().flat_map(|view| {
        let notes = [advice::about_draining(view), zones::of(view, &enabled).notes].concat();
        let found = match &view.read.attributes {
            Lookup::Failed(fault) => vec![BALANCERS.unasked("its settings will drop requests", fault)],
            _ => notes.into_iter().map(|note| BALANCERS.warn(note.reason, note.fix)).collect(),
        };
        found.into_iter().map(|answer| answer.about(view.read.group.name()))
    });
    BALANCERS.sum_up(findings, "no load balancer's settings will drop requests")
}

async fn hooks<C: Operator>(
    reconciler: &Reconciler<C>,
    reads: &PacedReader<'_, C>,
    views: &[View],
    between_sweeps: Option<Duration>,
) -> Vec<Answer> {
    let mut longest_delays: BTreeMap<&str, Duration> = BTreeMap::new();
    for view in views {
        let delay = view.read.attributes.found().map_or(Duration::ZERO, |found| found.deregistration_delay);
        // Auto Scaling itself drains the groups that it is attached to.
        let ours_to_drain = members(view).filter(|each| each.is_attached_to(&view.read.group) != Some(true));
        for name in ours_to_drain.filter_map(|each| each.instance.scaling_group()) {
            longest_delays.entry(name).and_modify(|longest| *longest = delay.max(*longest)).or_insert(delay);
        }
    }
    let mut findings =
        Vec::from_iter(failed_read(views).map(|fault| HOOKS.unasked("each Auto Scaling group has its hook", fault)));
    for (name, delay) in longest_delays {
        let needed = (delay + SWEEPS_FOR_A_HOOK * between_sweeps.unwrap_or_default()).as_secs();
        let finding = match reads.unpaced(|| reconciler.cloud.drain_hook(name)).await {
            Ok(Some(timeout)) if timeout > delay && between_sweeps.is_none() => HOOKS.warn(
                "not checked, whether the hook outlasts a drain: the stack's schedule is unknown, or is no rate",
                "give it a heartbeat timeout of at least the deregistration delay and two sweeps",
            ),
            Ok(Some(timeout)) if timeout.as_secs() >= needed => continue,
            Ok(Some(timeout)) => HOOKS.warn(
                format!(
                    "the hook times out after {} s, so a scale-in can end an instance that is still draining",
                    timeout.as_secs()
                ),
                format!("give {DRAIN_HOOK} a heartbeat timeout of at least {needed} s"),
            ),
            Ok(None) => HOOKS.warn(
                "the Auto Scaling group has no hook, so a scale-in ends an instance before it has drained",
                format!("add a termination hook named {DRAIN_HOOK}"),
            ),
            Err(fault) => HOOKS.unasked("the Auto Scaling group has its hook", &fault),
        };
        findings.push(finding.about(name));
    }
    HOOKS.sum_up(findings, "no Auto Scaling group ends an instance before it has drained")
}

async fn maintenance<C: Operator>(
    reconciler: &Reconciler<C>,
    reads: &PacedReader<'_, C>,
    views: &[View],
) -> Vec<Answer> {
    if reconciler.settings.maintenance_lead.is_some() {
        return vec![MAINTENANCE.ok("an instance is drained before EC2's scheduled events")];
    }
    let events = match reads.pages("DescribeInstanceStatus", |page| reconciler.cloud.scheduled_events(page)).await {
        Ok(events) => events,
        Err(fault) => return vec![MAINTENANCE.unasked("EC2 has scheduled an event for a member", &fault)],
    };
    let members: BTreeSet<&InstanceId> = views.iter().flat_map(members).map(|each| each.id()).collect();
    let ahead = events.iter().filter(|(id, event)| members.contains(id) && !event.has_ended(reconciler.cloud.now()));
    let findings = ahead.map(|(id, event)| {
        let fix = "drain or replace it before then, or deploy the stack with MaintenanceLead, or maintenance_lead";
        MAINTENANCE
            .warn(format!("EC2 has scheduled {event}, and nothing will drain the instance"), fix)
            .about(id.to_string())
    });
    MAINTENANCE.sum_up(findings, "EC2 has scheduled no event for a member")
}

fn admission(directory: &Directory, views: &[View]) -> Vec<Answer> {
    let groups = views.iter().map(|view| &view.read.group);
    let open = groups.filter(|group| directory.policy(&group.id).is_some_and(|policy| policy.admit.is_none()));
    let findings = open.map(|group| {
        let fix = format!("list its members' instance profiles in the group's tag {ADMIT_KEY}");
        ADMIT.warn("whoever can tag an instance can get this group's traffic", fix).about(group.name())
    });
    ADMIT.sum_up(findings, "each group says which instances it admits")
}
