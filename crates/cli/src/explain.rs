//! `explain`: why an instance is, or is not, serving.

use serde::Serialize;

use super::Context;
use super::lookup::{distinct, find_instances, identify};
use super::membership::{Membership, health_note, maintenance_notes, note, shifted, status_note};
use super::output::{BOLD, Error, Note, Output, or_dash, paint, table};
use super::trail::Trail;
use targetsync_core::command_line::CommandLine;
use targetsync_core::model::{DRAIN_KEY, Directory, Entry, Group, InstanceId, Keys, Registration, SELECT_KEY, serving};
use targetsync_core::plan::{
    Candidate, Decision, GroupRead, Need, Owners, Problem, ProblemKind, Ruling, audit_entry, closed, is_searchable,
    unreadable_rules,
};
use targetsync_core::text::inert;
use targetsync_engine::cloud::Operator;
use targetsync_engine::reconcile::View;

#[derive(Serialize)]
struct Explanation<'a> {
    instance: &'a InstanceId,
    name: Option<&'a str>,
    state: String,
    spot: bool,
    auto_scaling_group: Option<&'a str>,
    lifecycle_state: Option<&'a str>,
    tagged: bool,
    /// Whether its list of groups is its Spot request's.
    inherited: bool,
    /// Its own, whether or not that drains it now.
    drain_tag: Option<&'a str>,
    /// False if there were too many groups to look for it in those that it does not name, or a lender was not read.
    searched_all_groups: bool,
    notes: Vec<Note>,
    entries: Vec<Row>,
    stack_dry_run: bool,
    trail: Trail,
}

#[derive(Serialize)]
struct Row {
    /// `None` where it is registered although no entry says so.
    entry: Option<String>,
    group: Option<String>,
    /// The account that owns the group, unless that is our own.
    account: Option<String>,
    port: Option<u16>,
    health: Option<String>,
    standing: Membership,
    serving: bool,
    notes: Vec<Note>,
}

pub async fn run<C: Operator>(context: &Context<'_, C>, instance: &str) -> Result<Output, Error> {
    let Context { reconciler, reads, stack, .. } = context;
    let id = &identify(reads, instance).await?;
    let candidates = find_instances(reads, std::slice::from_ref(id)).await?;
    let (candidate, directory) = (&candidates[0], reads.directory().await?);
    let (searched, left_out): (Vec<_>, Vec<_>) = directory
        .opted_in()
        .partition(|group| directory.is_in_reach(group) && is_searchable(&directory, group.lender()));
    let groups = distinct(candidate.groups(&directory).chain(searched));
    let views = reads.views(&groups, Some(&candidates)).await?;

    let mut entries: Vec<Row> = Vec::new();
    for entry in &candidate.tagging.entries {
        entries.extend(entry_rows(candidate, entry, &directory, &views));
    }
    for view in views.iter().filter(|view| directory.selects(&view.read.group, &candidate.instance)) {
        let rows = rows_in(view, candidate, None, &directory, &[]);
        entries.extend(rows.into_iter().map(|row| Row { entry: Some(SELECT_KEY.into()), ..row }));
    }
    for view in &views {
        let ports = candidate.ports_in(&view.read.group, &directory);
        let unnamed = decisions(view, id).filter(|decision| !ports.iter().any(|port| answers(decision, view, *port)));
        entries.extend(unnamed.map(|decision| decided(&view.read, decision)));
    }
    // These may send it traffic, though targetsync does not write them.
    let why_closed = |group: &Group| closed(group, directory.policy(&group.id)?);
    let is_other = |group: &&Group| {
        group.could_hold(&candidate.instance) && why_closed(group).is_some() && !groups.contains(group)
    };
    for read in reads.read(&distinct(directory.groups().filter(is_other)), &[Need::Targets]).await? {
        let (group, owners) = (&read.group, Owners::new(&directory, &read.group, [candidate.as_ref()]));
        // In another VPC, an address with a real zone is most likely that of an instance there.
        let is_in_reach =
            |listed: &&Registration| group.vpc == candidate.instance.vpc || listed.target.is_outside_vpc();
        for listed in read.targets.iter().filter(is_in_reach).filter(|listed| owners.of(&listed.target).is_some()) {
            entries.push(Row { notes: why_closed(group).iter().map(Note::from).collect(), ..unmanaged(&read, listed) });
        }
    }
    let explanation = Explanation {
        instance: id,
        name: candidate.instance.name(),
        state: candidate.instance.state.to_string(),
        spot: candidate.instance.spot,
        auto_scaling_group: candidate.instance.scaling_group(),
        lifecycle_state: candidate.scaling.lifecycle().map(|state| state.0.as_str()),
        tagged: candidate.tagging.tagged,
        inherited: candidate.tagging.entries_inherited,
        drain_tag: candidate.instance.tags.get(DRAIN_KEY).map(String::as_str),
        searched_all_groups: left_out.is_empty() && directory.unread_lenders().next().is_none(),
        notes: instance_notes(candidate, &directory, &reconciler.settings.keys),
        entries,
        stack_dry_run: stack.dry_run,
        trail: Trail::of(context, id),
    };
    Ok(Output::new(stack.dry_run_warning() + &render(&explanation), &explanation))
}

fn decisions<'a>(view: &'a View, id: &'a InstanceId) -> impl Iterator<Item = &'a Decision> {
    view.decisions.iter().filter(move |decision| decision.instance.as_ref() == Some(id))
}

/// Whether a decision is about an entry with this port.
fn answers(decision: &Decision, view: &View, port: Option<u16>) -> bool {
    decision.target.as_ref().is_none_or(|target| target.endpoint.port == port.or(view.read.group.port))
}

fn entry_rows(candidate: &Candidate, entry: &Entry, directory: &Directory, views: &[View]) -> Vec<Row> {
    let (problems, groups) = (audit_entry(candidate, entry, directory), candidate.groups_of(entry, directory));
    let port = entry.meaning.as_ref().ok().and_then(|(_, port)| *port);
    let views = views.iter().filter(|view| groups.contains(&&view.read.group));
    let mut rows: Vec<Row> = views.flat_map(|view| rows_in(view, candidate, port, directory, &problems)).collect();
    if rows.is_empty() {
        let notes = problems.iter().map(|problem| with_suggestion(problem, entry, directory)).collect();
        // Only an unread lender leaves an entry with neither a group nor a problem.
        let standing = if problems.is_empty() { Membership::Unknown } else { Membership::of_absent(candidate) };
        rows.push(Row { notes, standing, ..absent(candidate) });
    }
    rows.into_iter().map(|row| Row { entry: Some(entry.text.clone()), ..row }).collect()
}

/// Where the instance stands in one group, on one of the ports that it asks for.
fn rows_in(
    view: &View,
    candidate: &Candidate,
    port: Option<u16>,
    directory: &Directory,
    problems: &[Problem],
) -> Vec<Row> {
    let group = &view.read.group;
    let found = decisions(view, candidate.id()).filter(|decision| answers(decision, view, port));
    let rows: Vec<Row> = found.map(|decision| decided(&view.read, decision)).collect();
    if !rows.is_empty() {
        return rows;
    }
    let of_entry =
        problems.iter().filter(|problem| problem.group.as_ref() == Some(&group.id)).map(|problem| problem.kind.clone());
    let of_group = directory.policy(&group.id).into_iter().flat_map(unreadable_rules).map(|(_, kind)| kind);
    let notes = of_entry.chain(of_group).map(|kind| Note::from(&kind)).collect();
    let (port, owners) =
        (port.or(group.port), Owners::new(directory, group, view.read.candidates.iter().map(AsRef::as_ref)));
    let is_its_own =
        |listed: &&Registration| owners.of(&listed.target).is_some_and(|owner| owner.candidate.id() == candidate.id());
    vec![match view.read.targets.iter().filter(|listed| listed.target.endpoint.port == port).find(is_its_own) {
        Some(listed) => Row { notes, ..unmanaged(&view.read, listed) },
        None => Row {
            group: Some(group.name().to_owned()),
            account: group.lender().map(str::to_owned),
            port,
            notes,
            ..absent(candidate)
        },
    }]
}

fn absent(candidate: &Candidate) -> Row {
    let standing = Membership::of_absent(candidate);
    Row {
        entry: None,
        group: None,
        account: None,
        port: None,
        health: None,
        standing,
        serving: false,
        notes: Vec::new(),
    }
}

fn unmanaged(GroupRead { group, targets, .. }: &GroupRead, listed: &Registration) -> Row {
    Row {
        entry: None,
        group: Some(group.name().to_owned()),
        account: group.lender().map(str::to_owned),
        port: listed.target.endpoint.port,
        health: Some(listed.health.to_string()),
        standing: Membership::Unmanaged,
        serving: serving(targets).contains(&listed.target.endpoint),
        notes: Vec::new(),
    }
}

fn decided(GroupRead { group, targets, .. }: &GroupRead, decision: &Decision) -> Row {
    let is_shifted = targets.iter().any(|each| each.is_shifted && Some(&each.target.endpoint) == decision.endpoint());
    let health = if decision.ruling == Ruling::Member { decision.health } else { None };
    Row {
        entry: None,
        group: Some(group.name().to_owned()),
        account: group.lender().map(str::to_owned),
        port: decision.target.as_ref().and_then(|target| target.endpoint.port),
        health: decision.health.map(|health| health.to_string()),
        standing: Membership::of(decision),
        serving: decision.endpoint().is_some_and(|endpoint| serving(targets).contains(endpoint)),
        notes: [note(decision), health.and_then(|health| health_note(group, health)), is_shifted.then(shifted)]
            .into_iter()
            .flatten()
            .collect(),
    }
}

fn with_suggestion(problem: &Problem, entry: &Entry, directory: &Directory) -> Note {
    let mut note = Note::from(&problem.kind);
    if let (ProblemKind::UnknownGroup { .. } | ProblemKind::UnknownLabel { .. }, Ok((selector, _))) =
        (&problem.kind, &entry.meaning)
        && let Some(near) = directory.nearest(selector)
    {
        note.fix = format!("did you mean {near}?");
    }
    note
}

fn instance_notes(candidate: &Candidate, directory: &Directory, keys: &Keys) -> Vec<Note> {
    let tagging = &candidate.tagging;
    let misspelt = tagging.misspelt.iter().cloned().map(ProblemKind::MisspeltKey);
    let mut notes: Vec<Note> = misspelt.map(|kind| Note::from(&kind)).collect();
    let list = match (candidate.instance.scaling_group(), candidate.scaling.found()) {
        (Some(_), Some(scaling)) if !scaling.fills.is_empty() => format!(
            "none is needed for the groups that its Auto Scaling group is attached to; for others, give that group the tag {}, propagated at launch",
            keys.groups
        ),
        (Some(_), _) => format!(
            "give its Auto Scaling group the tag {}, propagated at launch, so that replacements have it too",
            keys.groups
        ),
        (None, _) => format!("set {} to the names of its groups", keys.groups),
    };
    match (candidate.asks_for_a_group(directory), tagging.tagged) {
        (true, _) => {}
        (false, true) => notes.push(Note::new("empty_list", "its list of groups is empty", list)),
        (false, false) => notes.push(Note::new("untagged", format!("it has no {} tag", keys.groups), list)),
    }
    notes.extend(tagging.drain.clone().err().map(|text| (&ProblemKind::UnreadableDrain(text)).into()));
    let faults = directory.faults(|lender| candidate.may_ask_more_of(lender, directory));
    notes.extend(faults.map(|fault| {
        Note::new("lender_unread", format!("it may ask for a lender's group: {fault}"), "mend that, and ask again")
    }));
    notes.extend(status_note(candidate));
    notes.extend(maintenance_notes(candidate));
    notes
}

fn render(explanation: &Explanation) -> String {
    let name = explanation.name.map(|name| format!(" ({})", inert(name))).unwrap_or_default();
    let spot = if explanation.spot { " on Spot" } else { "" };
    let mut text = format!("{}{name} is {}{spot}.", paint(BOLD, explanation.instance), explanation.state);
    if let Some(group) = explanation.auto_scaling_group {
        let state = explanation.lifecycle_state.map_or(String::new(), |state| format!(" {}", inert(state)));
        text += &format!(" It is{state} in the Auto Scaling group {}.", inert(group));
    }
    text += if explanation.inherited { " Its groups come from the tags of its Spot request.\n" } else { "\n" };
    text.extend(explanation.drain_tag.map(|tag| format!("Its tag {DRAIN_KEY} is {}.\n", inert(&format!("{tag:?}")))));
    let cells = |row: &Row| {
        let lent =
            row.group.as_ref().zip(row.account.as_ref()).map(|(group, account)| format!("{group} (account {account})"));
        let named = [&row.entry, &lent.or(row.group.clone())].map(|cell| or_dash(cell.as_ref()));
        named.into_iter().chain([or_dash(row.port), or_dash(row.health.as_ref()), row.standing.painted()]).collect()
    };
    if !explanation.entries.is_empty() {
        text += "\n";
        text += &table(&["ENTRY", "GROUP", "PORT", "HEALTH", "STANDING"], explanation.entries.iter().map(cells));
    }
    let mut notes: String = explanation.notes.iter().map(|note| note.render("")).collect();
    for row in &explanation.entries {
        notes.extend(row.notes.iter().map(|note| note.render(row.group.as_deref().unwrap_or_default())));
    }
    if !notes.is_empty() {
        text += &format!("\n{notes}");
    }
    if !explanation.searched_all_groups {
        let plan = CommandLine::targetsync(["plan"]);
        text += &format!("\nOf the opted-in groups, only its own were read. `{plan}` reads them all.\n");
    }
    text + &explanation.trail.render()
}
