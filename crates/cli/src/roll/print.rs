//! Where a roll stands, as text and as JSON.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::command::Command;
use super::fleet::Batches;
use crate::output::{BAD, Error, GOOD, Note, Output, PLAIN, WARN, count, or_dash, paint, table};
use crate::sweep::problem_lines;
use targetsync_core::model::{Drain, InstanceId};
use targetsync_core::plan::Problem;
use targetsync_core::text::inert;
use targetsync_engine::gate::Outcome;
use targetsync_engine::reconcile::ProblemEntry;

/// The JSON has them all.
const ADDRESSES_SHOWN: usize = 10;

pub struct Standing<'a> {
    pub fleet: &'a Batches,
    pub command: &'a Command<'a>,
    pub problems: &'a BTreeSet<Problem>,
    /// `None` in a dry run.
    pub outcomes: Option<&'a BTreeMap<InstanceId, Outcome>>,
    /// The timed drains that are in force now.
    pub drains: BTreeMap<InstanceId, Drain>,
}

#[derive(Serialize)]
struct Summary<'a> {
    dry_run: bool,
    instances: Vec<Row<'a>>,
    /// For each batch.
    commands: Vec<Vec<String>>,
    problems: Vec<ProblemEntry<'a>>,
    notes: &'a [Note],
    /// With a plan, the addresses that no batch targets.
    changes_left: Option<Vec<&'a str>>,
}

#[derive(Serialize)]
struct Row<'a> {
    batch: usize,
    instance: &'a InstanceId,
    name: Option<&'a str>,
    address: Option<&'a str>,
    #[serde(serialize_with = "as_a_word")]
    outcome: &'a Outcome,
    reason: Option<&'a str>,
    drained_until: Option<String>,
}

fn as_a_word<S: serde::Serializer>(outcome: &&Outcome, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(outcome)
}

impl Standing<'_> {
    pub fn output(&self, error: Option<Error>) -> Output {
        let instances = self.rows();
        let rolled = instances.iter().filter(|row| *row.outcome != Outcome::Gone).map(|row| row.instance).collect();
        let summary = Summary {
            dry_run: self.outcomes.is_none(),
            commands: self.fleet.batches.iter().map(|batch| self.command.printed(batch)).collect(),
            problems: self.problems.iter().map(ProblemEntry::from).collect(),
            notes: &self.fleet.notes,
            changes_left: self.command.plan.map(|plan| plan.left_by(&rolled)),
            instances,
        };
        let mut notes: String = self.problems.iter().map(problem_lines).collect();
        notes.extend(summary.notes.iter().map(|note| note.render("")));
        notes.extend(summary.instances.iter().filter_map(|row| Some(advice(row)?.render(&row.instance.to_string()))));
        let body = if summary.dry_run { batches(&summary) } else { outcomes(&summary.instances) };
        let parts = [body, notes, total(&summary) + &what_is_left(&summary)];
        Output::with_error(
            Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n"),
            &summary,
            error,
        )
    }

    fn rows(&self) -> Vec<Row<'_>> {
        let names = BTreeMap::from_iter(self.fleet.candidates.iter().map(|each| (each.id(), each.instance.name())));
        let planned = self.command.plan.iter().flat_map(|plan| &plan.instances);
        let addresses = BTreeMap::from_iter(planned.map(|each| (&each.id, each.address.as_str())));
        let numbered = (1..).zip(&self.fleet.batches).flat_map(|(batch, ids)| ids.iter().map(move |id| (batch, id)));
        let row = |(batch, instance)| {
            let outcome = self.outcomes.and_then(|outcomes| outcomes.get(instance)).unwrap_or(&Outcome::Untouched);
            Row {
                batch,
                instance,
                name: names[instance],
                address: addresses.get(instance).copied(),
                outcome,
                reason: if let Outcome::Failed(why) = outcome { Some(why) } else { None },
                drained_until: self.drains.get(instance).map(ToString::to_string),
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

fn outcomes(rows: &[Row]) -> String {
    let cells = |row: &Row| {
        let style = match row.outcome {
            Outcome::Done => GOOD,
            Outcome::Failed(_) => BAD,
            Outcome::Unconfirmed => WARN,
            Outcome::Untouched | Outcome::Gone => PLAIN,
        };
        vec![row.instance.to_string(), or_dash(row.address.or(row.name)), paint(style, row.outcome)]
    };
    if rows.is_empty() { String::new() } else { table(&["INSTANCE", "NAME", "OUTCOME"], rows.iter().map(cells)) }
}

fn advice(row: &Row) -> Option<Note> {
    let undrain = format!("run `targetsync undrain {} --wait`", row.instance);
    Some(match (row.outcome, &row.drained_until) {
        (Outcome::Failed(why), Some(end)) => Note::new(
            "failed",
            format!("{why}; it stays drained until {end}"),
            format!("mend it, and roll again or {undrain}; to keep it out for longer, drain it"),
        ),
        (Outcome::Failed(why), None) => Note::new("failed", why, "mend the cause, and roll again"),
        (Outcome::Unconfirmed, _) => {
            Note::new("unconfirmed", "its command succeeded, and it was not seen to serve", undrain)
        }
        (Outcome::Untouched, Some(end)) => Note::new("untouched", format!("it is drained until {end}"), undrain),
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
fn what_is_left(summary: &Summary) -> String {
    let is_through =
        summary.dry_run || summary.instances.iter().all(|row| matches!(row.outcome, Outcome::Done | Outcome::Gone));
    match summary.changes_left.as_deref() {
        None => String::new(),
        Some(_) if !is_through => "To go on, make a new plan and roll that.\n".into(),
        Some([]) => "The plan has no change left for a plain apply.\n".into(),
        Some(left) => {
            let shown: String =
                left.iter().take(ADDRESSES_SHOWN).map(|address| format!("  {}\n", inert(address))).collect();
            let more = if left.len() > ADDRESSES_SHOWN { "  ...\n" } else { "" };
            format!("The plan has {} left for a plain apply:\n{shown}{more}", count(left.len(), "change"))
        }
    }
}
