//! Metrics, as one line of embedded metric format for each invocation.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::Handled;
use targetsync_engine::settings::Settings;

const NAMESPACE: &str = "targetsync";

/// A name, a unit, and a value unless this invocation has none.
type Metric = (&'static str, &'static str, Option<usize>);

pub fn document(handled: &Handled, settings: &Settings, function: &str, now: SystemTime) -> Value {
    let report = &handled.report;
    let kinds = || report.problems.iter().map(|problem| &problem.kind);
    let sweep = |value: usize| report.swept.then_some(value);
    let departure_age = report.oldest_failed_departure.and_then(|happened| now.duration_since(happened).ok());
    let metrics = [
        ("Changes", "Count", Some(if report.dry_run { 0 } else { report.changes.len() })),
        ("Problems", "Count", Some(report.problems.len())),
        ("Holds", "Count", Some(kinds().filter(|kind| kind.is_hold()).count())),
        ("Failures", "Count", Some(report.failures.len() + handled.rejected)),
        ("EventToWrite", "Milliseconds", report.slowest.map(|delay| delay.as_millis() as usize)),
        ("FailedDepartureAge", "Seconds", departure_age.map(|age| age.as_secs() as usize)),
        ("SweepCompleted", "Count", sweep(1)),
        ("SweepProblems", "Count", sweep(kinds().filter(|kind| !kind.is_routine()).count())),
        ("PartialSweepFaults", "Count", report.partial_sweep_faults),
        ("DryRun", "Count", settings.dry_run.then_some(1)),
    ];
    line(function, None, &metrics, now)
}

/// There are no other dimensions, since each value of one is billed as another metric.
pub fn line(function: &str, team: Option<&str>, metrics: &[Metric], now: SystemTime) -> Value {
    let present = || metrics.iter().filter_map(|(name, unit, value)| Some((*name, *unit, (*value)?)));
    let definitions: Vec<Value> = present().map(|(name, unit, _)| json!({"Name": name, "Unit": unit})).collect();
    let dimensions = || [("FunctionName", function)].into_iter().chain(team.map(|team| ("Team", team)));
    let names = Vec::from_iter(dimensions().map(|(name, _)| name));
    let mut document = json!({
        "_aws": {
            "Timestamp": now.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64,
            "CloudWatchMetrics": [{"Namespace": NAMESPACE, "Dimensions": [names], "Metrics": definitions}],
        },
    });
    for (name, value) in dimensions() {
        document[name] = value.into();
    }
    for (name, _, value) in present() {
        document[name] = value.into();
    }
    document
}
