//! `plan` and `sync`.

use super::args::PlanArgs;
use super::lookup::{check_team, find_all_groups};
use super::output::{BAD, Error, GOOD, Note, Output, PLAIN, count, paint, table};
use super::{Context, far_deadline};
use targetsync_core::model::{Policy, Write};
use targetsync_core::plan::{Change, Problem, ProblemKind};
use targetsync_engine::cloud::Cloud;
use targetsync_engine::reconcile::{Focus, Reconciler, Report, Trigger};
use targetsync_lambda::Summary;

pub async fn plan<C: Cloud>(context: &Context<'_, C>, args: &PlanArgs) -> Result<Output, Error> {
    if let Some(team) = &args.team {
        check_team(context.reads, team).await?;
    }
    let mut report = match &args.groups[..] {
        [] => context.reconciler.run(&[Trigger::Plan], far_deadline()).await,
        _ => plan_groups(context, args).await?,
    };
    if args.team.is_some() {
        report.changes.retain(|change| change.whose.team == args.team);
        report.problems.retain(|problem| problem.whose.team == args.team);
    }
    let status = match (args.strict, args.detailed_exitcode) {
        (true, _) if report.problems.iter().any(|problem| !problem.kind.is_routine()) => 3,
        (_, true) if !report.changes.is_empty() => 2,
        _ => 0,
    };
    Ok(Output { status, ..output(&report, None) })
}

async fn plan_groups<C: Cloud>(context: &Context<'_, C>, args: &PlanArgs) -> Result<Report, Error> {
    let directory = context.reads.directory().await?;
    let groups = find_all_groups(&directory, &args.groups)?;
    let focus =
        Focus { groups: groups.iter().map(|group| group.id.clone()).collect(), mode: args.mode.map(Into::into) };
    let mut report = context.reconciler.preview_groups(&focus, far_deadline()).await;
    // Otherwise "No changes" would seem to say that opting in is safe.
    let off = focus.groups.iter().filter(|id| args.mode.is_none() && directory.policy(id).is_some_and(Policy::is_off));
    report.problems.extend(off.map(|id| Problem::new(ProblemKind::NotOptedIn).within(id).attributed(&directory, None)));
    Ok(report)
}

pub async fn sync<C: Cloud>(reconciler: &Reconciler<C>) -> Output {
    output(&reconciler.run(&[Trigger::Sync], far_deadline()).await, None)
}

/// `error` is said in place of the report's own failures.
pub fn output(report: &Report, error: Option<Error>) -> Output {
    let failure = report.failures.first().map(|first| match report.failures.len() {
        1 => Error::with_fix(first, &first.fault),
        failures => Error::with_fix(&format!("{failures} calls failed, the first with {first}"), &first.fault),
    });
    // "No changes" would be a claim about what could not be read.
    let shows_nothing = failure.is_some() && report.changes.is_empty() && report.problems.is_empty();
    match error.or(failure) {
        Some(error) if shows_nothing => error.into(),
        error => Output::with_error(render(report), &Summary::whole(report), error),
    }
}

fn render(report: &Report) -> String {
    let changes = table(&[], report.changes.iter().map(change_row));
    let problems: String = report.problems.iter().map(problem_lines).collect();
    let joining = report.changes.iter().filter(|change| change.reason.write() == Write::Register).count();
    let leaving = report.changes.len() - joining;
    let mut summary = match (report.failures.is_empty(), report.changes.is_empty(), report.dry_run) {
        (true, true, _) => "No changes.".to_owned(),
        (_, _, true) => format!("Plan: {joining} to register, {leaving} to deregister."),
        (_, _, false) => format!("Registered {joining}, deregistered {leaving}."),
    };
    if !report.problems.is_empty() {
        summary += &format!(" {}.", count(report.problems.len(), "problem"));
    }
    let parts = [changes, problems, summary + "\n"];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

fn change_row(change: &Change) -> Vec<String> {
    let (style, sign) = if change.reason.write() == Write::Register { (GOOD, '+') } else { (BAD, '-') };
    let mut target = change.target.endpoint.to_string();
    if let Some(instance) = change.instance.as_ref().filter(|id| !target.starts_with(&id.to_string())) {
        target += &format!(" ({instance})");
    }
    vec![paint(style, format!("{sign} {}", change.group.name())), paint(PLAIN, target), paint(PLAIN, &change.reason)]
}

pub fn problem_lines(problem: &Problem) -> String {
    Note::from(&problem.kind).render(&subject_of(problem))
}

/// Its target or instance, its group and its team.
pub fn subject_of(problem: &Problem) -> String {
    let who = problem.endpoint.as_ref().map(ToString::to_string).or(problem.instance.as_ref().map(ToString::to_string));
    let name = problem.whose.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    let group = problem.group.as_ref().map(|id| id.name().to_owned());
    let about: Vec<String> = who.map(|who| who + &name).into_iter().chain(group).collect();
    let team = problem.whose.team.as_ref().map(|team| format!(", team {}", team.name())).unwrap_or_default();
    about.join(" in ") + &team
}
