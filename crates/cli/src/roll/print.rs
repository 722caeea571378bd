//! Where a roll stands, as text and as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;

use super::command::Command;
use super::process::quoted;
use crate::args::Check;
use crate::output::{BAD, Error, GOOD, Note, Output, PLAIN, WARN, count, or_dash, paint, table};
use crate::sweep::problem_lines;
use targetsync_core::model::{Drain, InstanceId};
use targetsync_core::plan::Problem;
use targetsync_core::roll::{Outcome, RollState};
use targetsync_core::text::inert;
use targetsync_engine::cloud::Operator;
use targetsync_engine::reconcile::ProblemEntry;

/// The JSON has them all.
const ADDRESSES_SHOWN: usize = 10;

pub struct Standing<'a, C> {
    pub command: &'a Command<'a, C>,
    pub problems: &'a BTreeSet<Problem>,
    pub state: &'a RollState,
    pub is_dry_run: bool,
    /// The drains of rolls that are in force now.
    pub drains: BTreeMap<InstanceId, Drain>,
    /// The command for what is left, after a stop.
    pub resume: Option<String>,
}

#[derive(Serialize)]
struct Summary<'a> {
    dry_run: bool,
    instances: Vec<Row<'a>>,
    /// For each batch.
    commands: Vec<Vec<String>>,
    brakes: BrakesShown<'a>,
    problems: Vec<ProblemEntry<'a>>,
    notes: &'a [Note],
    /// With a plan, the addresses that no batch targets.
    changes_left: Option<Vec<&'a str>>,
    resume: Option<&'a str>,
}

#[derive(Serialize)]
struct BrakesShown<'a> {
    bake_seconds: u64,
    alarms: &'a BTreeSet<String>,
    checks: Vec<String>,
}

#[derive(Serialize)]
struct Row<'a> {
    batch: usize,
    instance: &'a InstanceId,
    name: Option<&'a str>,
    address: Option<&'a str>,
    #[serde(serialize_with = "as_a_word")]
    outcome: Outcome,
    successor: Option<&'a InstanceId>,
    reason: Option<String>,
    drained_until: Option<String>,
}

fn as_a_word<S: serde::Serializer>(outcome: &Outcome, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(outcome)
}

impl<C: Operator> Standing<'_, C> {
    pub fn output(&self, error: Option<Error>) -> Output {
        let instances = self.rows();
        let (fleet, is_rolled) =
            (self.command.fleet, |id: &&InstanceId| self.is_dry_run || self.state.outcome(id) == Outcome::Done);
        let rolled =
            Vec::from_iter(fleet.batches.iter().map(|batch| Vec::from_iter(batch.iter().filter(is_rolled).cloned())));
        let summary = Summary {
            dry_run: self.is_dry_run,
            commands: fleet.batches.iter().map(|batch| self.command.printed(batch)).collect(),
            brakes: BrakesShown {
                bake_seconds: self.command.brakes.bake.as_secs(),
                alarms: &self.command.brakes.alarms,
                checks: self.command.args.checks.iter().map(|Check(line)| quoted(line)).collect(),
            },
            problems: self.problems.iter().map(ProblemEntry::from).collect(),
            notes: &fleet.notes,
            changes_left: self.command.terraform.map(|terraform| terraform.left_by(&rolled)),
            resume: self.resume.as_deref(),
            instances,
        };
        let mut notes: String = self.problems.iter().map(problem_lines).collect();
        notes.extend(summary.notes.iter().map(|note| note.render("")));
        notes.extend(summary.instances.iter().filter_map(|row| Some(advice(row)?.render(&row.instance.to_string()))));
        let body = if summary.dry_run { batches(&summary) } else { outcomes(&summary.instances) };
        let brakes = if summary.dry_run { brakes(&summary.brakes) } else { String::new() };
        let parts = [body, brakes, notes, total(&summary) + &what_is_left(&summary, fleet.left_out)];
        Output::with_error(
            Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n"),
            &summary,
            error,
        )
    }

    fn rows(&self) -> Vec<Row<'_>> {
        let fleet = self.command.fleet;
        let numbered = (1..).zip(&fleet.batches).flat_map(|(batch, ids)| ids.iter().map(move |id| (batch, id)));
        let row = |(batch, instance)| {
            let (outcome, current) = (self.state.outcome(instance), self.state.current(instance));
            Row {
                batch,
                instance,
                name: fleet.candidates.get(instance).and_then(|each| each.instance.name()),
                address: fleet.addresses.get(instance).map(String::as_str),
                successor: Some(current).filter(|current| *current != instance),
                reason: if let Outcome::Failed(why) = &outcome { Some(why.clone()) } else { None },
                drained_until: self.drains.get(current).map(ToString::to_string),
                outcome,
            }
        };
        numbered.map(row).collect()
    }
}

fn batches(summary: &Summary) -> String {
    let batch = |(rows, lines): (&[Row], &Vec<String>)| {
        let who = |row: &Row| {
            format!("{}{}", row.instance, row.name.map(|name| format!(" ({})", inert(name))).unwrap_or_default())
        };
        let lines: String = lines.iter().map(|line| format!("  {}\n", inert(line))).collect();
        format!("Batch {}: {}\n{lines}", rows[0].batch, Vec::from_iter(rows.iter().map(who)).join(", "))
    };
    summary.instances.chunk_by(|a, b| a.batch == b.batch).zip(&summary.commands).map(batch).collect()
}

fn brakes(shown: &BrakesShown) -> String {
    let bake = humantime::format_duration(Duration::from_secs(shown.bake_seconds));
    let bake = (shown.bake_seconds > 0).then(|| format!("wait {bake}"));
    let alarms = shown.alarms.iter().map(|name| format!("stop if the alarm {name:?} rings"));
    let checks = shown.checks.iter().map(|line| format!("stop unless this succeeds: {line}"));
    let lines: String =
        bake.into_iter().chain(alarms).chain(checks).map(|line| format!("  {}\n", inert(&line))).collect();
    if lines.is_empty() { lines } else { format!("After each batch:\n{lines}") }
}

fn outcomes(rows: &[Row]) -> String {
    let cells = |row: &Row| {
        let style = match row.outcome {
            Outcome::Done => GOOD,
            Outcome::Failed(_) => BAD,
            Outcome::Unconfirmed => WARN,
            Outcome::Untouched | Outcome::Gone => PLAIN,
        };
        let outcome =
            row.successor.map_or(row.outcome.to_string(), |new| format!("{}, succeeded by {new}", row.outcome));
        vec![row.instance.to_string(), or_dash(row.address.or(row.name)), paint(style, outcome)]
    };
    if rows.is_empty() { String::new() } else { table(&["INSTANCE", "NAME", "OUTCOME"], rows.iter().map(cells)) }
}

fn advice(row: &Row) -> Option<Note> {
    let undrain = format!("run `targetsync undrain {} --wait`", row.successor.unwrap_or(row.instance));
    Some(match (&row.outcome, &row.drained_until) {
        (Outcome::Failed(why), Some(end)) => Note::new(
            "failed",
            format!("{why}; it stays drained until {end}"),
            format!("mend it, and roll again or {undrain}"),
        ),
        (Outcome::Failed(why), None) => Note::new("failed", why, "mend the cause, and roll again"),
        (Outcome::Unconfirmed, _) => Note::new(
            "unconfirmed",
            "its command succeeded, and it was not seen to serve, or to pass the brakes",
            undrain,
        ),
        (Outcome::Untouched, Some(end)) => {
            Note::new("untouched", format!("a roll has drained it until {end}"), "roll again, or `undrain --force` it")
        }
        _ => return None,
    })
}

fn total(summary: &Summary) -> String {
    let rows = &summary.instances;
    if rows.is_empty() {
        return "The plan interrupts no instance that is in a group.\n".into();
    }
    if summary.dry_run {
        let batches = summary.commands.len();
        return format!(
            "Would roll {} in {batches} batch{}.\n",
            count(rows.len(), "instance"),
            if batches == 1 { "" } else { "es" }
        );
    }
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    rows.iter().for_each(|row| *counts.entry(row.outcome.to_string()).or_default() += 1);
    Vec::from_iter(counts.iter().map(|(outcome, number)| format!("{number} {outcome}"))).join(", ") + ".\n"
}

/// A plain apply is advised only once it would interrupt nothing that the roll was to cover.
fn what_is_left(summary: &Summary, left_out: usize) -> String {
    match summary.changes_left.as_deref() {
        _ if let Some(resume) = summary.resume => format!("To go on, mend the cause and run:\n  {}\n", inert(resume)),
        None => String::new(),
        Some(_) if left_out > 0 => {
            format!("The plan has {} left to roll before a plain apply.\n", count(left_out, "instance"))
        }
        Some([]) => "The plan has no change left for a plain apply.\n".into(),
        Some(left) => {
            let shown: String =
                left.iter().take(ADDRESSES_SHOWN).map(|address| format!("  {}\n", inert(address))).collect();
            let more = if left.len() > ADDRESSES_SHOWN { "  ...\n" } else { "" };
            format!("The plan has {} left for a plain apply:\n{shown}{more}", count(left.len(), "change"))
        }
    }
}
