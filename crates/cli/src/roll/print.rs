//! Where a roll stands, as text and as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::after::LeftBy;
use super::command::Command;
use super::fleet::Fleet;
use super::process::quoted;
use crate::output::{BAD, Error, GOOD, Note, Output, PLAIN, WARN, count, or_dash, paint, table};
use crate::sweep::problem_lines;
use targetsync_core::command_line::CommandLine;
use targetsync_core::model::{Drain, InstanceId};
use targetsync_core::roll::{Outcome, Record, Roll, Skip, Standing};
use targetsync_core::text::inert;
use targetsync_engine::cloud::Operator;
use targetsync_engine::reconcile::ProblemEntry;

/// The JSON has them all.
const ADDRESSES_SHOWN: usize = 10;
const UNSEEN: &str = "its command succeeded, and it was not seen to serve, or to pass the brakes";

pub struct Report<'a, C> {
    pub command: &'a Command<'a, C>,
    pub standing: Standing,
    pub roll: &'a Roll<'a>,
    pub bake: Duration,
    pub drains: BTreeMap<InstanceId, (Drain, LeftBy)>,
    /// As its drains give it.
    pub id: &'a str,
    pub is_json: bool,
}

#[derive(Serialize)]
struct Summary<'a> {
    id: &'a str,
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
    changed: Vec<&'a InstanceId>,
    /// After a stop, the command for what is left.
    resume: Option<String>,
    take_back: Option<String>,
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
    command_began: Option<String>,
    command_ended: Option<String>,
    done_at: Option<String>,
    #[serde(skip)]
    drained_by: Option<LeftBy>,
    #[serde(skip)]
    skip: Option<Skip>,
    /// A floor keeps it in some group, despite its drain.
    #[serde(skip)]
    is_held: bool,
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
            id: self.id,
            dry_run: args.dry_run,
            instances: self.rows(all, &fleet),
            commands: all.iter().map(|batch| self.command.printed(batch)).collect(),
            brakes: BrakesShown {
                bake_seconds: self.bake.as_secs(),
                alarms: args.alarms.iter().map(|alarm| alarm.name.as_str()).collect(),
                checks: args.checks.iter().map(|check| quoted(&check.words)).collect(),
            },
            problems: self.standing.problems.iter().map(ProblemEntry::from).collect(),
            notes: &fleet.notes,
            changes_left: terraform.map(|terraform| terraform.left_by(&rolled)),
            next_apply: terraform.and_then(|terraform| terraform.next_apply(&args.command)),
            changed: self.changed(),
            resume: error.as_ref().and_then(|_| self.resume()),
            take_back: error.as_ref().and_then(|_| self.take_back()),
        };
        let mut notes: String = self.standing.problems.iter().map(problem_lines).collect();
        notes.extend(summary.notes.iter().map(|note| note.render("")));
        notes.extend(summary.instances.iter().filter_map(|row| Some(advice(row)?.render(&row.instance.to_string()))));
        let body = if summary.dry_run { batches(&summary) } else { outcomes(&summary.instances) };
        let brakes = if summary.dry_run { brakes(&summary.brakes) } else { String::new() };
        let is_cut_short = terraform.is_some_and(|terraform| terraform.approved.is_cut_short);
        let parts = [
            body,
            brakes,
            notes,
            total(&summary) + &what_is_left(&summary, fleet.left_out, is_cut_short),
            way_back(&summary),
        ];
        Output::with_error(
            Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n"),
            &summary,
            error,
        )
    }

    fn rows<'r>(&'r self, batches: &'r [Vec<InstanceId>], fleet: &'r Fleet) -> Vec<Row<'r>> {
        let numbered = (1..).zip(batches).flat_map(|(batch, ids)| ids.iter().map(move |id| (Some(batch), id)));
        let skipped = fleet.skipped.keys().filter(|id| !self.standing.outcomes.contains_key(id)).map(|id| (None, id));
        let row = |(batch, instance): (Option<usize>, &'r InstanceId)| {
            let skipped = fleet.skipped.get(instance).filter(|_| batch.is_none());
            let candidate = fleet.candidates.get(instance).or(skipped.map(|(each, _)| each));
            let (outcome, Record { command_began, command_ended, done, doubt }, current) = match skipped {
                Some(_) => (Outcome::Skipped, Record::default(), instance),
                None => {
                    let Standing { outcomes, records, .. } = &self.standing;
                    (outcomes[instance].clone(), records[instance].clone(), self.roll.current(instance))
                }
            };
            let skip = (outcome == Outcome::Skipped).then(|| skipped.map_or(Skip::Stopped, |(_, why)| *why));
            let time = |at: Option<SystemTime>| at.map(|at| humantime::format_rfc3339_seconds(at).to_string());
            let mut holds = self.standing.problems.iter().filter(|problem| problem.kind.is_hold());
            Row {
                batch,
                instance,
                name: candidate.and_then(|each| each.instance.name()),
                address: fleet.addresses.get(instance).map(String::as_str),
                successor: Some(current).filter(|current| *current != instance),
                reason: match &outcome {
                    Outcome::Failed(why) => Some(why.clone()),
                    Outcome::Unconfirmed => Some(doubt.unwrap_or_else(|| UNSEEN.into())),
                    _ => skip.map(|why| why.to_string()),
                },
                drained_until: self.drains.get(current).map(|(until, _)| until.to_string()),
                drained_by: self.drains.get(current).map(|(_, by)| *by),
                command_began: time(command_began),
                command_ended: time(command_ended),
                done_at: time(done.filter(|_| outcome == Outcome::Done)),
                is_held: holds.any(|hold| hold.instance.as_ref() == Some(current)),
                skip,
                outcome,
            }
        };
        numbered.chain(skipped).map(row).collect()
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
        let outcome = match (row.successor, row.skip) {
            (Some(new), _) => format!("{}, succeeded by {new}", row.outcome),
            (None, Some(why)) => format!("{}: {why}", row.outcome),
            (None, None) => row.outcome.to_string(),
        };
        vec![row.instance.to_string(), or_dash(row.address.or(row.name)), paint(style, outcome)]
    };
    if rows.is_empty() { String::new() } else { table(&["INSTANCE", "NAME", "OUTCOME"], rows.iter().map(cells)) }
}

fn advice(row: &Row) -> Option<Note> {
    let (id, why) = (row.successor.unwrap_or(row.instance), row.reason.as_deref().unwrap_or_default());
    let run = |command, flags: &[&str]| format!("`{}`", CommandLine::about(id, command, flags));
    let code = match row.outcome {
        Outcome::Failed(_) => "failed",
        Outcome::Untouched => "untouched",
        Outcome::Skipped => "skipped",
        Outcome::Unconfirmed | Outcome::Done | Outcome::Gone => "unconfirmed",
    };
    let (reason, fix) = match (&row.outcome, row.drained_by.zip(row.drained_until.as_ref())) {
        (Outcome::Failed(_), Some((LeftBy::AFailure, end))) if row.is_held => (
            format!("{why}; it still serves, since a floor holds the drain that it has until {end}"),
            format!("take the change back, or run {} to break the floor", run("drain", &["--force"])),
        ),
        (Outcome::Failed(_), Some((LeftBy::AFailure, end))) => (
            format!("{why}; it stays drained until {end}"),
            format!("mend it, and roll again or run {}", run("undrain", &["--wait"])),
        ),
        (_, Some((LeftBy::AFailure, end))) => (
            format!("it has failed in an earlier roll, and stays drained until {end}"),
            "mend it, and roll again".into(),
        ),
        (_, Some((LeftBy::AnotherRoll, end))) => (
            format!("another roll's drain keeps it out until {end}"),
            format!(
                "if that roll was killed, roll on with --resume and its ID, or end every drain of the instance with {}",
                run("undrain", &["--force", "--wait"])
            ),
        ),
        (_, Some((LeftBy::ThisRoll, end))) => (
            format!("{why}{}this roll's drain may keep it out until {end}", if why.is_empty() { "" } else { "; " }),
            format!(
                "roll on or, once it is fit to serve, end every drain of the instance with {}",
                run("undrain", &["--force", "--wait"])
            ),
        ),
        (Outcome::Failed(_), None) => (why.into(), "mend the cause, and roll again".into()),
        (Outcome::Unconfirmed, None) => {
            (format!("{why}; it has been let in"), format!("see whether it serves with {}", run("explain", &[])))
        }
        (Outcome::Skipped, None) if row.skip == Some(Skip::Stopped) => {
            (format!("{why}, so it lacks the change"), "roll it by its ID or name, if it is to run again".into())
        }
        _ => return None,
    };
    Some(Note::new(code, reason, fix))
}

fn way_back(summary: &Summary) -> String {
    let how = match summary.changes_left {
        Some(_) => "undo it in the configuration, save a new plan in the same file, and run",
        None => "add any host that an earlier roll has changed, and the command that undoes it, to",
    };
    summary.take_back.iter().map(|line| format!("To take the change back, {how}:\n  {line}\n")).collect()
}

fn total(summary: &Summary) -> String {
    let rows = &summary.instances;
    if rows.is_empty() {
        return "The plan interrupts no instance that is in a group.\n".into();
    }
    if summary.dry_run {
        let batches = summary.commands.len();
        let skipped = rows.iter().filter_map(|row| Some(format!("Would skip {}: {}\n", row.instance, row.skip?)));
        return format!(
            "{}Would roll {} in {batches} batch{}.\n",
            String::from_iter(skipped),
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
    if let Some(resume) = &summary.resume {
        return format!("To go on, mend the cause and run:\n  {resume}\n");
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
