//! `status`: each group and its targets.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde::Serialize;

use super::args::GroupArg;
use super::lookup::{check_accounts, check_team, distinct, find_groups, opted_in};
use super::membership::{Membership, health_note, no_balancer, note, status_note};
use super::output::{BOLD, Error, Note, Output, or_dash, paint, table};
use super::zones::{self, ZoneRow};
use super::{Context, advice};
use targetsync_core::command_line::CommandLine;
use targetsync_core::model::{Directory, Health, Host, InstanceId, MODE_KEY, Policy, Target, Team, Typed};
use targetsync_core::plan::{Candidate, Decision, FloorSource, Floors, Ruling, audit_group, closed};
use targetsync_core::text::inert;
use targetsync_engine::cloud::Operator;
use targetsync_engine::reconcile::View;

/// A group's attributes cost a second call, and ELB's rate lets a command make this many at once.
const GROUPS_IN_FULL: usize = 20;

#[derive(Serialize)]
struct Status {
    groups: Vec<GroupStatus>,
    stack_dry_run: bool,
}

#[derive(Serialize)]
struct GroupStatus {
    name: String,
    arn: Option<String>,
    /// The account that owns it, unless that is our own.
    account: Option<String>,
    kind: String,
    port: Option<u16>,
    /// `None` if the tag cannot be read, as for `min_healthy`.
    mode: Option<String>,
    labels: Vec<String>,
    team: Option<String>,
    min_healthy: Option<usize>,
    /// An unset floor differs from 1: strangers that outnumber members hold removals, and no shortfall is reported.
    #[serde(skip)]
    sets_floor: bool,
    /// `None` also if it rests on attributes that were not read.
    min_healthy_per_zone: Option<usize>,
    #[serde(skip)]
    sets_zone_floor: bool,
    zones: Vec<ZoneRow>,
    notes: Vec<Note>,
    targets: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    target: Option<String>,
    port: Option<u16>,
    instance: Option<InstanceId>,
    name: Option<String>,
    lifecycle_state: Option<String>,
    /// The last named change that a roll has seen through on it.
    change: Option<String>,
    health: Option<String>,
    standing: Membership,
    notes: Vec<Note>,
}

pub async fn run<C: Operator>(
    context: &Context<'_, C>,
    group: Option<&GroupArg>,
    team: Option<&Team>,
) -> Result<Output, Error> {
    let Context { reconciler, reads, stack, .. } = context;
    let directory = reads.directory().await?;
    let mut groups = match group {
        Some(group) => distinct(find_groups(&directory, group)?),
        None => opted_in(&directory),
    };
    if let Some(team) = team {
        check_team(reads, team).await?;
        groups.retain(|group| directory.team_of(&group.id).is_none_or(|own| own == team));
    }
    let is_brief = group.is_none() && groups.len() > GROUPS_IN_FULL;
    let views = if is_brief { reads.views(&groups, None).await? } else { reads.whole_views(&groups).await? };
    let mut statuses = Vec::new();
    let enabled_zones = zones::enabled(reconciler, reads, &views).await?;
    for view in views {
        let Some(mut status) = describe(&view, &directory) else { continue };
        if let (Some(team), None) = (team, &status.team) {
            keep_the_rows_of(team, &view, &mut status.targets);
            if status.targets.is_empty() {
                continue;
            }
        }
        status.notes.extend(advice::about_draining(&view));
        let zones = zones::of(&view, &enabled_zones);
        status.zones = zones.rows;
        status.notes.extend(zones.notes);
        statuses.push(status);
    }
    let mut text = match statuses.is_empty() {
        true if let Some(team) = team => {
            format!("No opted-in group has the team {:?}, or an instance of it.\n", team.name())
        }
        true => format!("No group in {} has opted in. Tag one {MODE_KEY} = shared.\n", reconciler.cloud.region()),
        false => statuses.iter().map(render).collect::<Vec<_>>().join("\n"),
    };
    if is_brief {
        let check = CommandLine::targetsync(["check"]);
        text += &format!(
            "\nAmong so many groups, warnings about cross-zone balancing and draining are left out. For those, name a group, or run `{check}`.\n"
        );
    }
    match check_accounts(&directory, "this may lack", |_| group.is_none()).err() {
        Some(error) if statuses.is_empty() => Err(error),
        error => {
            let status = Status { groups: statuses, stack_dry_run: stack.dry_run };
            Ok(Output::with_error(stack.dry_run_warning() + &text, &status, error))
        }
    }
}

fn keep_the_rows_of(team: &Team, view: &View, rows: &mut Vec<Row>) {
    let members = view.read.candidates.iter().filter(|each| each.tagging.team.as_ref() == Some(team));
    let members: BTreeSet<&InstanceId> = members.map(|each| each.id()).collect();
    rows.retain(|row| row.instance.as_ref().is_some_and(|id| members.contains(id)));
}

fn describe(view: &View, directory: &Directory) -> Option<GroupStatus> {
    let (group, policy) = (&view.read.group, directory.policy(&view.read.group.id)?);
    let candidates: BTreeMap<_, _> = view.read.candidates.iter().map(|candidate| (candidate.id(), candidate)).collect();
    let row = |target: Option<&Target>, instance: Option<&InstanceId>, health: Option<Health>, standing, note| {
        let unreached = health.filter(|health| *health == Health::Unreached && group.has_balancer());
        Row {
            target: target.map(|target| target.endpoint.host.to_string()),
            port: target.and_then(|target| target.endpoint.port),
            instance: instance.cloned(),
            name: instance.and_then(|id| Some(candidates.get(id)?.instance.name()?.to_owned())),
            lifecycle_state: instance.and_then(|id| Some(candidates.get(id)?.scaling.lifecycle()?.0.clone())),
            change: instance.and_then(|id| Some(candidates.get(id)?.instance.change()?.to_owned())),
            health: health.map(|health| health.to_string()),
            standing,
            notes: [note, unreached.and_then(|health| health_note(group, health))].into_iter().flatten().collect(),
        }
    };
    // The standing says enough of a target that Auto Scaling manages. For one that is draining, its instance says why.
    let cause = |decision: &Decision| match decision.ruling {
        Ruling::Attached => None,
        Ruling::Leaving => status_note(candidates.get(decision.instance.as_ref()?)?),
        _ => note(decision),
    };
    let judged = view.decisions.iter();
    let judged = judged
        .map(|each| row(each.target.as_ref(), each.instance.as_ref(), each.health, Membership::of(each), cause(each)));
    let unmanaged = view.read.targets.iter().map(|listed| {
        let instance = if let Host::Instance(id) = &listed.target.endpoint.host { Some(id) } else { None };
        row(Some(&listed.target), instance, Some(listed.health), Membership::Unmanaged, None)
    });
    let decided: BTreeSet<&InstanceId> = view.decisions.iter().flat_map(|decision| &decision.instance).collect();
    let is_out = |each: &&Rc<Candidate>| {
        !decided.contains(each.id()) && !each.is_terminated() && !each.ports_in(group, directory).is_empty()
    };
    let out = view.read.candidates.iter().filter(is_out);
    let out = out.map(|each| row(None, Some(each.id()), None, Membership::of_absent(each), status_note(each)));
    let mut targets: Vec<Row> =
        if closed(group, policy).is_some() { unmanaged.collect() } else { judged.chain(out).collect() };
    targets.sort_by_cached_key(|row| (row.name.clone(), row.target.clone(), row.port));

    let kinds = audit_group(group, policy).into_iter().map(|problem| problem.kind);
    let why_off = if directory.is_left_alone(group) { closed(group, policy) } else { None };
    let kinds = kinds.chain(why_off).chain(view.shortfall.clone());
    Some(GroupStatus {
        name: group.name().to_owned(),
        arn: group.id.arn().map(str::to_owned),
        account: group.lender().map(str::to_owned),
        kind: group.kind.to_string(),
        port: group.port,
        mode: policy.mode.as_ref().ok().map(ToString::to_string),
        labels: policy.labels.iter().cloned().collect(),
        team: directory.team_of(&group.id).map(|team| team.name().to_owned()),
        min_healthy: policy.floor.clone().map_or(Some(Policy::DEFAULT_FLOOR), Typed::ok),
        sets_floor: policy.floor.is_some(),
        min_healthy_per_zone: match view.read.ask(directory, |snapshot| Floors::of(snapshot, policy)) {
            Floors::Read { zone_source: FloorSource::CrossZoneIsOff, .. } if view.read.attributes.found().is_none() => {
                None
            }
            Floors::Read { of_zone, .. } => Some(of_zone),
            Floors::Unreadable(_) => policy.zone_floor.clone().map_or(Some(0), Typed::ok),
        },
        sets_zone_floor: policy.zone_floor.is_some(),
        zones: Vec::new(),
        notes: kinds.map(|kind| (&kind).into()).chain((!group.has_balancer()).then(no_balancer)).collect(),
        targets,
    })
}

fn render(status: &GroupStatus) -> String {
    let mut facts = vec![format!("mode {}", or_dash(status.mode.as_ref())), format!("type {}", status.kind)];
    facts.splice(..0, status.account.as_ref().map(|account| format!("account {account}")));
    facts.extend(status.port.map(|port| format!("port {port}")));
    let origin = if status.sets_floor { "" } else { " by default" };
    facts.push(format!("min-healthy {}{origin}", or_dash(status.min_healthy)));
    if status.min_healthy_per_zone.map_or(status.sets_zone_floor, |floor| floor > 0) {
        facts.push(format!("min-healthy-per-zone {}", or_dash(status.min_healthy_per_zone)));
    }
    if !status.labels.is_empty() {
        facts.push(format!("labels {}", inert(&status.labels.join(" "))));
    }
    facts.extend(status.team.as_ref().map(|team| format!("team {}", inert(team))));
    let who = |row: &Row| row.target.clone().or(row.instance.as_ref().map(ToString::to_string));
    let has_scaling = status.targets.iter().any(|row| row.lifecycle_state.is_some());
    let has_changes = status.targets.iter().any(|row| row.change.is_some());
    let mut heading = vec!["TARGET", "NAME", "PORT", "HEALTH", "STANDING"];
    heading.extend(has_scaling.then_some("AUTO SCALING").into_iter().chain(has_changes.then_some("CHANGE")));
    let cells = |row: &Row| {
        let mut cells = vec![
            or_dash(who(row)),
            or_dash(row.name.as_ref()),
            or_dash(row.port),
            or_dash(row.health.as_ref()),
            row.standing.painted(),
        ];
        cells.extend(has_scaling.then(|| or_dash(row.lifecycle_state.as_ref())));
        cells.extend(has_changes.then(|| or_dash(row.change.as_ref())));
        cells
    };
    let mut text = format!("{}: {}\n", paint(BOLD, &status.name), facts.join(", "));
    text += &match status.targets.is_empty() {
        true => "  No targets.\n".to_owned(),
        false => table(&heading, status.targets.iter().map(cells)),
    };
    text += &zones::render(&status.zones);
    text.extend(status.notes.iter().map(|note| note.render("")));
    for row in &status.targets {
        text.extend(row.notes.iter().map(|note| note.render(&who(row).unwrap_or_default())));
    }
    text
}
