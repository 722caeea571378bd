//! Replies, kept under Lambda's limit on their size.

use aws_lambda_events::sqs::SqsBatchResponse;
use lambda_runtime::Diagnostic;
use serde::Serialize;
use serde_json::value::RawValue;

use targetsync_core::text::inert_json;
use targetsync_engine::reconcile::{ChangeEntry, ProblemEntry, Report};
use targetsync_engine::rights::Right;

/// For both lists together. Lambda refuses a reply over 6 MB.
const LIST_BYTES: usize = 5_000_000;
/// The log has them all.
const FAILURES_QUOTED: usize = 5;

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Reply {
    Direct(Summary),
    Batch(SqsBatchResponse),
    /// The kinds of write that IAM has let through.
    Rights {
        tried: std::collections::BTreeSet<Right>,
    },
}

#[derive(Debug, Serialize)]
pub struct Summary {
    dry_run: bool,
    changes: Vec<Box<RawValue>>,
    problems: Vec<Box<RawValue>>,
    /// Present only when a list was cut.
    #[serde(skip_serializing_if = "Option::is_none")]
    omitted: Option<Omitted>,
}

#[derive(Debug, Serialize)]
struct Omitted {
    changes: usize,
    problems: usize,
}

impl Summary {
    pub fn whole(report: &Report) -> Self {
        Self::within(report, usize::MAX)
    }

    fn within(report: &Report, bytes: usize) -> Self {
        let (problems, used) = fit(report.problems.iter().map(ProblemEntry::from), bytes / 2);
        let (changes, _) = fit(report.changes.iter().map(ChangeEntry::from), bytes - used);
        let omitted =
            Omitted { changes: report.changes.len() - changes.len(), problems: report.problems.len() - problems.len() };
        let omitted = (omitted.changes + omitted.problems > 0).then_some(omitted);
        Self { dry_run: report.dry_run, changes, problems, omitted }
    }
}

fn fit(entries: impl Iterator<Item = impl Serialize>, bytes: usize) -> (Vec<Box<RawValue>>, usize) {
    let mut used = 0;
    let kept = entries.map_while(|entry| {
        let json = inert_json(&serde_json::to_string(&entry).ok()?);
        let json = RawValue::from_string(json).ok().filter(|json| used + json.get().len() < bytes)?;
        used += json.get().len() + 1;
        Some(json)
    });
    (kept.collect(), used)
}

pub fn summary(report: &Report) -> Reply {
    Reply::Direct(Summary::within(report, LIST_BYTES))
}

pub fn direct(report: &Report) -> Result<Reply, Diagnostic> {
    let Some(first) = report.failures.first() else {
        return Ok(summary(report));
    };
    let mut quoted: Vec<String> = report.failures.iter().take(FAILURES_QUOTED).map(ToString::to_string).collect();
    if report.failures.len() > FAILURES_QUOTED {
        quoted.push(format!("and {} more in the log", report.failures.len() - FAILURES_QUOTED));
    }
    Err(Diagnostic { error_type: first.fault.code.clone(), error_message: quoted.join("; ") })
}
