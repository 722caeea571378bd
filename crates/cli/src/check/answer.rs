//! The answer to one of `check`'s questions.

use serde::Serialize;
use targetsync_core::model::{Fault, FaultKind};
use targetsync_core::text::inert;

use crate::output::{BAD, GOOD, WARN, paint};

/// The JSON has them all.
const SUBJECTS_SHOWN: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Ok,
    Warn,
    Fail,
}

/// A question with several findings has an answer for each.
#[derive(Debug, Serialize)]
pub struct Answer {
    pub question: &'static str,
    pub status: Status,
    /// The groups, instances, rules or alarms that it concerns.
    pub about: Vec<String>,
    pub reason: String,
    pub fix: Option<String>,
}

/// Carries its code.
#[derive(Clone, Copy)]
pub struct Question(pub &'static str);

impl Question {
    pub fn ok(self, reason: impl Into<String>) -> Answer {
        Answer { question: self.0, status: Status::Ok, about: Vec::new(), reason: reason.into(), fix: None }
    }

    pub fn warn(self, reason: impl Into<String>, fix: impl Into<String>) -> Answer {
        Answer { status: Status::Warn, fix: Some(fix.into()), ..self.ok(reason) }
    }

    pub fn fail(self, reason: impl Into<String>, fix: impl Into<String>) -> Answer {
        Answer { status: Status::Fail, ..self.warn(reason, fix) }
    }

    /// For a read that has failed. Its fault names the right that the read needs.
    pub fn unasked(self, what: &str, fault: &Fault) -> Answer {
        match fault.kind {
            FaultKind::Denied => self
                .warn(format!("not checked, whether {what}: {fault}"), "allow that action, or use another --profile"),
            _ => self.fail(format!("cannot tell whether {what}: {fault}"), "mend that, and check again"),
        }
    }

    /// Joins the findings that say the same of several things. Only a question that has none is `ok`.
    pub fn sum_up(self, findings: impl IntoIterator<Item = Answer>, if_none: impl Into<String>) -> Vec<Answer> {
        let mut answers: Vec<Answer> = Vec::new();
        for finding in findings {
            match answers.iter_mut().find(|each| (&each.reason, &each.fix) == (&finding.reason, &finding.fix)) {
                Some(alike) => alike.about.extend(finding.about),
                None => answers.push(finding),
            }
        }
        if answers.is_empty() { vec![self.ok(if_none)] } else { answers }
    }
}

impl Answer {
    pub fn about(mut self, subject: impl Into<String>) -> Self {
        self.about.push(subject.into());
        self
    }

    pub fn render(&self) -> String {
        let style = match self.status {
            Status::Ok => GOOD,
            Status::Warn => WARN,
            Status::Fail => BAD,
        };
        let about = match self.about.split_at(self.about.len().min(SUBJECTS_SHOWN)) {
            ([], _) => String::new(),
            (all, []) => format!("{}: ", all.join(", ")),
            (first, rest) => format!("{} and {} more: ", first.join(", "), rest.len()),
        };
        let fix = self.fix.as_ref().map(|fix| format!("        fix: {}\n", inert(fix))).unwrap_or_default();
        format!("  {}  {}\n{fix}", paint(style, format!("{:4}", self.status)), inert(&(about + &self.reason)))
    }
}
