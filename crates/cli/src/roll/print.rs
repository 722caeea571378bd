//! Where a roll stands, as text and as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use serde::Serialize;

use super::command::Command;
use super::fleet::Fleet;
use super::process::quoted;
use crate::args::Check;
use crate::output::{BAD, Error, GOOD, Note, Output, PLAIN, WARN, count, or_dash, paint, table};
use crate::sweep::problem_lines;
use targetsync_core::model::InstanceId;
use targetsync_core::plan::Candidate;
use targetsync_core::roll::{Outcome, Roll, Standing};
use targetsync_core::text::inert;
use targetsync_engine::cloud::Operator;
use targetsync_engine::reconcile::ProblemEntry;

/// The JSON has them all.
const ADDRESSES_SHOWN: usize = 10;

pub struct Report<'a, C> {
    pub command: &'a Command<'a, C>,
    pub standing: Standing,
    pub roll: &'a Roll<'a>,
    pub bake: Duration,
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
    /// The apply that must follow, where a plain one would fail.
    next_apply: Option<String>,
    resume: Option<&'a str>,
}

#[derive(Serialize)]
struct BrakesShown<'a> {
    bake_seconds: u64,
    alarms: BTreeSet<&'a str>,
    checks: Vec<String>,
}

#[derive(Serialize)]
struct Row<'a> {
    /// `None` for one that is skipped.
    batch: Option<usize>,
    instance: &'a InstanceId,
    name: Option<&'a str>,
    address: Option<&'a str>,
    #[serde(serialize_with = "as_a_word")]
    outcome: Outcome,
    successor: Option<&'a InstanceId>,
    reason: Option<String>,
    drained_until: Option<String>,
    /// A floor keeps it in some group, despite its drain.
    #[serde(skip)]
    is_held: bool,
    /// An earlier roll has kept it out.
    #[serde(skip)]
    had_failed: bool,
}

fn as_a_word<S: serde::Serializer>(outcome: &Outcome, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(outcome)
}

impl<C: Operator> Report<'_, C> {
    pub fn output(&self, error: Option<Error>) -> Output {
        let (Command { args, terraform, .. }, fleet, all) =
            (self.command, self.command.fleet(), &self.standing.batches);
        let is_rolled = |id: &&InstanceId| args.dry_run || self.standing.outcomes[*id] == Outcome::Done;
        let rolled = Vec::from_iter(all.iter().map(|batch| Vec::from_iter(batch.iter().filter(is_rolled).cloned())));
        let summary = Summary {
            dry_run: args.dry_run,
            instances: self.rows(all, &fleet),
            commands: all.iter().map(|batch| self.command.printed(batch)).collect(),
            brakes: BrakesShown {
                bake_seconds: self.bake.as_secs(),
                alarms: args.alarms.iter().map(|alarm| alarm.name.as_str()).collect(),
                checks: args.checks.iter().map(|Check(line)| quoted(line)).collect(),
            },
            problems: self.standing.problems.iter().map(ProblemEntry::from).collect(),
            notes: &fleet.notes,
            changes_left: terraform.map(|terraform| terraform.left_by(&rolled)),
            next_apply: terraform.and_then(|terraform| terraform.next_apply(&args.command)),
            resume: self.resume.as_deref(),
        };
        let mut notes: String = self.standing.problems.iter().map(problem_lines).collect();
        notes.extend(summary.notes.iter().map(|note| note.render("")));
        notes.extend(summary.instances.iter().filter_map(|row| Some(advice(row)?.render(&row.instance.to_string()))));
        let body = if summary.dry_run { batches(&summary) } else { outcomes(&summary.instances) };
        let brakes = if summary.dry_run { brakes(&summary.brakes) } else { String::new() };
        let is_cut_short = terraform.is_some_and(|terraform| terraform.approved.is_cut_short);
        let parts = [body, brakes, notes, total(&summary) + &what_is_left(&summary, fleet.left_out, is_cut_short)];
        Output::with_error(
            Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n"),
            &summary,
            error,
        )
    }

    fn rows<'r>(&'r self, batches: &'r [Vec<InstanceId>], fleet: &'r Fleet) -> Vec<Row<'r>> {
        let numbered = (1..).zip(batches).flat_map(|(batch, ids)| ids.iter().map(move |id| (Some(batch), id)));
        let rolled = numbered.map(|(batch, id)| (batch, id, fleet.candidates.get(id)));
        let skipped = fleet.skipped.iter().map(|each| (None, each.id(), Some(each)));
        let row = |(batch, instance, candidate): (_, &'r InstanceId, Option<&'r Rc<Candidate>>)| {
            let (outcome, current) = (self.standing.outcomes[instance].clone(), self.roll.current(instance));
            Row {
                batch,
                instance,
                name: candidate.and_then(|each| each.instance.name()),
                address: fleet.addresses.get(instance).map(String::as_str),
                successor: Some(current).filter(|current| *current != instance),
                reason: if let Outcome::Failed(why) = &outcome { Some(why.clone()) } else { None },
                drained_until: self.standing.drains.get(current).map(ToString::to_string),
                is_held: self
                    .standing
                    .problems
                    .iter()
                    .any(|it| it.kind.is_hold() && it.instance.as_ref() == Some(current)),
                had_failed: candidate.is_some_and(|each| each.failed_mark().is_some()),
                outcome,
            }
        };
        rolled.chain(skipped).map(row).collect()
    }
}

fn batches(summary: &Summary) -> String {
    let batch = |(rows, lines): (&[Row], &Vec<String>)| {
        let who = |row: &Row| {
            format!("{}{}", row.instance, row.name.map(|name| format!(" ({})", inert(name))).unwrap_or_default())
        };
        let lines: String = lines.iter().map(|line| format!("  {}\n", inert(line))).collect();
        format!(
            "Batch {}: {}\n{lines}",
            rows[0].batch.unwrap_or_default(),
            Vec::from_iter(rows.iter().map(who)).join(", ")
        )
    };
    summary.instances.chunk_by(|a, b| a.batch == b.batch).zip(&summary.commands).map(batch).collect()
}

fn brakes(shown: &BrakesShown) -> String {
    let bake = humantime::format_duration(Duration::from_secs(shown.bake_seconds));
    let bake = (shown.bake_seconds > 0).then(|| format!("watch the fleet for {bake}"));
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
            Outcome::Untouched | Outcome::Skipped | Outcome::Gone => PLAIN,
        };
        let outcome =
            row.successor.map_or(row.outcome.to_string(), |new| format!("{}, succeeded by {new}", row.outcome));
        vec![row.instance.to_string(), or_dash(row.address.or(row.name)), paint(style, outcome)]
    };
    if rows.is_empty() { String::new() } else { table(&["INSTANCE", "NAME", "OUTCOME"], rows.iter().map(cells)) }
}

fn advice(row: &Row) -> Option<Note> {
    let id = row.successor.unwrap_or(row.instance);
    let undrain = format!("run `targetsync undrain {id} --wait`");
    Some(match (&row.outcome, &row.drained_until) {
        (Outcome::Failed(why), Some(end)) if row.is_held => Note::new(
            "failed",
            format!("{why}; it still serves, since a floor holds the drain that it has until {end}"),
            format!("take the change back, or run `targetsync drain {id} --force` to break the floor"),
        ),
        (Outcome::Untouched, Some(end)) if row.had_failed => Note::new(
            "untouched",
            format!("it has failed in an earlier roll, and stays drained until {end}"),
            "mend it, and roll again",
        ),
        (Outcome::Failed(why), Some(end)) => Note::new(
            "failed",
            format!("{why}; it stays drained until {end}"),
            format!("mend it, and roll again or {undrain}"),
        ),
        (Outcome::Failed(why), None) => Note::new("failed", why, "mend the cause, and roll again"),
        (Outcome::Unconfirmed, None) => Note::new(
            "unconfirmed",
            "its command succeeded, and it was not seen to serve, or to pass the brakes; it has been let in",
            format!("see whether it serves with `targetsync explain {id}`"),
        ),
        (Outcome::Skipped, _) => Note::new(
            "skipped",
            "it is stopped, so it lacks the change",
            "roll it by its ID or name, if it is to run again",
        ),
        (_, Some(end)) => Note::new(
            if row.outcome == Outcome::Untouched { "untouched" } else { "unconfirmed" },
            format!("a roll's drain may keep it out until {end}"),
            format!("run `targetsync undrain {id} --force --wait`, unless another roll is at work on it"),
        ),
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
            count(rows.iter().filter(|row| row.batch.is_some()).count(), "instance"),
            if batches == 1 { "" } else { "es" }
        );
    }
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    rows.iter().for_each(|row| *counts.entry(row.outcome.to_string()).or_default() += 1);
    Vec::from_iter(counts.iter().map(|(outcome, number)| format!("{number} {outcome}"))).join(", ") + ".\n"
}

/// A plain apply is advised only once it would interrupt nothing that the roll was to cover.
fn what_is_left(summary: &Summary, left_out: usize, is_cut_short: bool) -> String {
    if let Some(resume) = summary.resume {
        return format!("To go on, mend the cause and run:\n  {}\n", inert(resume));
    }
    let next_apply = summary.next_apply.iter().map(|line| {
        format!(
            "The gate module remembers the old values. Once every instance has the new ones, run:\n  {}\n",
            inert(line)
        )
    });
    let left = match summary.changes_left.as_deref() {
        None => String::new(),
        Some(_) if left_out > 0 => {
            format!("The plan has {} left to roll before a plain apply.\n", count(left_out, "instance"))
        }
        Some([]) if is_cut_short => {
            "The gate module has cut the plan short, so a plain apply may have more to do.\n".into()
        }
        Some([]) => "The plan has no change left for a plain apply.\n".into(),
        Some(left) => {
            let shown: String =
                left.iter().take(ADDRESSES_SHOWN).map(|address| format!("  {}\n", inert(address))).collect();
            let more = if left.len() > ADDRESSES_SHOWN { "  ...\n" } else { "" };
            format!("The plan has {} left for a plain apply:\n{shown}{more}", count(left.len(), "change"))
        }
    };
    left + &String::from_iter(next_apply)
}
