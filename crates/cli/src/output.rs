//! What a command prints: text with tables and colour, or JSON, and at most one line of error.

use std::fmt::Display;
use std::io::Write;

use anstyle::{AnsiColor, Style};
use serde::Serialize;
use tabwriter::TabWriter;

use crate::streams::STDERR;
use targetsync_core::command_line::CommandLine;
use targetsync_core::judge::{Refusal, Stop};
use targetsync_core::model::{Fault, FaultKind};
use targetsync_core::text::{inert, inert_json};
use targetsync_engine::gate::GateError;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const BOLD: Style = Style::new().bold();
pub const PLAIN: Style = Style::new();

#[derive(Debug, Default)]
pub struct Output {
    pub text: String,
    pub json: Option<String>,
    pub error: Option<Error>,
    /// The exit status when there is no error.
    pub status: u8,
}

impl Output {
    pub fn text(text: String) -> Self {
        Self { text, ..Self::default() }
    }

    pub fn new(text: String, json: &impl Serialize) -> Self {
        Self::with_error(text, json, None)
    }

    /// In JSON, the error is one more field of the object.
    pub fn with_error(text: String, json: &impl Serialize, error: Option<Error>) -> Self {
        let json = pretty(&WithError { fields: json, error: error.as_ref() });
        Self { text, json: Some(json), error, status: 0 }
    }

    pub fn printed(&self, as_json: bool) -> &str {
        self.json.as_ref().filter(|_| as_json).unwrap_or(&self.text)
    }
}

#[derive(Serialize)]
struct WithError<'a, T> {
    #[serde(flatten)]
    fields: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a Error>,
}

pub fn pretty(json: &impl Serialize) -> String {
    inert_json(&serde_json::to_string_pretty(json).expect("reports have only text keys")) + "\n"
}

impl From<Error> for Output {
    fn from(error: Error) -> Self {
        Self::with_error(String::new(), &(), Some(error))
    }
}

#[derive(Debug, Serialize, thiserror::Error)]
#[error("{}", inert(message))]
pub struct Error {
    /// AWS's code, or one of ours. The codes are a public interface.
    pub code: String,
    pub message: String,
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::with_fix(&fault, &fault)
    }
}

impl From<GateError> for Error {
    fn from(error: GateError) -> Self {
        match &error.stop {
            Stop::Failed(fault) => Self::with_fix(&error, fault),
            Stop::Refused(why)
                if matches!(
                    **why,
                    Refusal::Stays(_)
                        | Refusal::Untagged(..)
                        | Refusal::OtherGroup(_)
                        | Refusal::InRoll(..)
                        | Refusal::BreaksFloor(_)
                        | Refusal::WouldNotReturn(_)
                ) =>
            {
                Self::refused(error.to_string())
            }
            _ => Self::new(error.code(), error.to_string()),
        }
    }
}

impl Error {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.to_owned(), message: message.into() }
    }

    pub fn not_found(message: String) -> Self {
        Self::new("NotFound", message)
    }

    pub fn ambiguous(message: String) -> Self {
        Self::new("Ambiguous", message)
    }

    /// A setting, the region or the credentials.
    pub fn bad_setup(message: String) -> Self {
        Self::new("BadSetup", message)
    }

    pub fn bad_payload(message: impl Into<String>) -> Self {
        Self::new("BadPayload", message)
    }

    /// What was asked for cannot be done as things are.
    pub fn refused(message: impl Into<String>) -> Self {
        Self::new("Refused", message)
    }

    pub fn with_fix(what: &impl Display, fault: &Fault) -> Self {
        let sign_in = format!(
            "Renew your credentials, as by `{}`, and check the region and your clock",
            CommandLine::aws(["sso", "login"])
        );
        let fix = match fault.kind {
            FaultKind::Unreachable => "Check the network, the region and AWS_ENDPOINT_URL",
            FaultKind::Denied => "Allow that action for your identity, or use another --profile",
            FaultKind::BadCredentials => &sign_in,
            FaultKind::Throttled | FaultKind::Passing | FaultKind::OutOfTime | FaultKind::GroupGone => "Try again",
            _ => return Self::new(&fault.code, what.to_string()),
        };
        Self::new(&fault.code, format!("{}. {fix}.", what.to_string().trim_end_matches('.')))
    }
}

/// Prints a line. A stream that is closed, full or stalled stops nothing.
pub fn to_stderr(line: &str) {
    if !cfg!(test) {
        let line = format!("{line}\n");
        STDERR.later(move || _ = anstream::stderr().write_all(line.as_bytes()));
    }
}

/// Colour is stripped on the way out, unless a terminal wants it.
pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{}{style:#}", inert(&text.to_string()))
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".to_owned(), |value| paint(PLAIN, value))
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Aligns cells, which must have been through [`paint`]. Each line is indented by two spaces.
pub fn table(heading: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let heading = (!heading.is_empty()).then(|| heading.iter().map(|title| paint(BOLD, title)).collect());
    let lines: Vec<String> = heading.into_iter().chain(rows).map(|cells| cells.join("\t")).collect();
    let mut aligned = Vec::new();
    let mut writer = TabWriter::new(&mut aligned).minwidth(0).padding(2).ansi(true);
    writer.write_all(lines.join("\n").as_bytes()).and_then(|()| writer.flush()).expect("memory takes any write");
    String::from_utf8_lossy(&aligned).lines().map(|line| format!("  {}\n", line.trim_end())).collect()
}

/// Something that needs a person, and what to do.
#[derive(Clone, PartialEq, Serialize)]
pub struct Note {
    pub code: &'static str,
    pub reason: String,
    pub fix: String,
}

impl Note {
    pub fn new(code: &'static str, reason: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { code, reason: reason.into(), fix: fix.into() }
    }

    /// `about` names what it concerns, where the context does not.
    pub fn render(&self, about: &str) -> String {
        let about = if about.is_empty() { String::new() } else { format!("{about}: ") };
        format!("  {} {}{}\n    fix: {}\n", paint(WARN, "!"), inert(&about), inert(&self.reason), inert(&self.fix))
    }
}

impl From<&targetsync_core::plan::ProblemKind> for Note {
    fn from(kind: &targetsync_core::plan::ProblemKind) -> Self {
        let (reason, fix) = kind.reason_and_fix();
        Self::new(kind.code(), reason, fix)
    }
}
