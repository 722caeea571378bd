//! Runs the user's programs. No shell reads them.

use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader, IsTerminal, Read, Write};
use std::process::Stdio;
use std::time::Duration;

use targetsync_core::model::DRAIN_KEY;
use targetsync_core::roll::WorkResult;
use targetsync_core::text::inert;
use tokio::process::Command;
use tokio::sync::oneshot;

use crate::output::Error;
use crate::progress::Progress;

/// Without our key in it, a plan would take the drain tag for drift, and delete it.
const IGNORED_TAGS: &str = "TF_AWS_IGNORE_TAGS_KEYS";
/// A program can leave another behind that keeps its output open.
const OUTPUT_ENDS_WITHIN: Duration = Duration::from_secs(2);
/// A longer one is labelled in parts.
const LONGEST_LINE: u64 = 1 << 20;

pub struct Runner {
    /// Standard output is kept for our own JSON.
    pub prints_to_stderr: bool,
    pub progress: Progress,
}

impl Runner {
    /// Commands that run side by side each have a label, and no input: they would take it from each other.
    pub async fn run(&self, line: &[OsString], label: Option<&str>) -> WorkResult {
        self.progress.say(&format!("running: {}", quoted(line)));
        self.wait_for(command(line), label).await
    }

    /// Fails with words that name the check. It is ended if it outlasts the limit.
    pub async fn check(&self, line: &[OsString], limit: Duration) -> Result<(), String> {
        self.progress.say(&format!("checking: {}", quoted(line)));
        let mut check = command(line);
        check.kill_on_drop(true);
        let why = match tokio::time::timeout(limit, self.wait_for(check, None)).await {
            Ok(WorkResult::Succeeded) => return Ok(()),
            Ok(WorkResult::NotStarted(why) | WorkResult::Failed(why) | WorkResult::Unconfirmed(why)) => why,
            Err(_) => format!("it did not end within {}", humantime::format_duration(limit)),
        };
        Err(format!("the check `{}` did not pass: {why}", quoted(line)))
    }

    async fn wait_for(&self, command: Command, label: Option<&str>) -> WorkResult {
        self.start_and_wait(command, label).await.err().unwrap_or(WorkResult::Succeeded)
    }

    async fn start_and_wait(&self, mut command: Command, label: Option<&str>) -> Result<(), WorkResult> {
        let program = command.as_std().get_program().to_owned();
        let not_started = |error| WorkResult::NotStarted(format!("cannot run {program:?}: {error}"));
        let (stdout, stdout_ended) =
            if self.prints_to_stderr { pass_to(std::io::stderr(), label) } else { pass_to(std::io::stdout(), label) }
                .map_err(not_started)?;
        let (stderr, stderr_ended) = pass_to(std::io::stderr(), label).map_err(not_started)?;
        let stdin = if label.is_some() { Stdio::null() } else { Stdio::inherit() };
        let mut child = command.stdin(stdin).stdout(stdout).stderr(stderr).spawn().map_err(not_started)?;
        // It holds the pipes open.
        drop(command);
        let status = child.wait().await;
        _ = tokio::time::timeout(OUTPUT_ENDS_WITHIN, async { tokio::join!(stdout_ended, stderr_ended) }).await;
        match status {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(WorkResult::Failed(format!("the command failed ({status})"))),
            Err(error) => Err(WorkResult::Failed(format!("the command was lost: {error}"))),
        }
    }

    /// Returns what the program prints. Its errors are shown only if it fails.
    pub async fn capture(&self, line: &[OsString]) -> Result<Vec<u8>, String> {
        let output =
            command(line).stdin(Stdio::null()).output().await.map_err(|error| format!("cannot be run: {error}"))?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let errors = anstream::adapter::strip_str(&String::from_utf8_lossy(&output.stderr)).to_string();
        errors.lines().for_each(|line| self.progress.say(line));
        Err(format!("failed ({})", output.status))
    }
}

pub fn check_exists(program: &OsStr) -> Result<(), Error> {
    let missing =
        |_| Error::new("CommandFailed", format!("cannot run {program:?}: no such program, or it is not executable"));
    which::which(program).map(drop).map_err(missing)
}

/// For a POSIX shell.
pub fn quoted(line: &[OsString]) -> String {
    let words = Vec::from_iter(line.iter().map(|word| word.to_string_lossy()));
    shlex::Quoter::new().allow_nul(true).join(words.iter().map(AsRef::as_ref)).unwrap_or_default()
}

fn command(line: &[OsString]) -> Command {
    let ignored = std::env::var(IGNORED_TAGS).unwrap_or_default();
    let others = ignored.split(',').filter(|key| !["", DRAIN_KEY].contains(&key.trim()));
    let mut command = Command::new(&line[0]);
    command.args(&line[1..]).env(IGNORED_TAGS, Vec::from_iter(others.chain([DRAIN_KEY])).join(","));
    command
}

/// A program with no label writes to a terminal itself. Any other stream can be closed, which would kill it halfway through its work, so
/// a thread passes its output on. The receiver is woken when that output has ended.
fn pass_to(
    mut stream: impl Write + IsTerminal + Into<Stdio> + Send + 'static,
    label: Option<&str>,
) -> std::io::Result<(Stdio, oneshot::Receiver<()>)> {
    let (end, ended) = oneshot::channel();
    if stream.is_terminal() && label.is_none() {
        return Ok((stream.into(), ended));
    }
    let ((reader, writer), label) = (std::io::pipe()?, label.map(inert));
    std::thread::Builder::new().spawn(move || {
        let pass_on = |bytes: &[u8]| _ = stream.write_all(bytes).and_then(|()| stream.flush());
        match label {
            Some(label) => by_lines(reader, &label, pass_on),
            None => as_it_comes(reader, pass_on),
        }
        drop(end);
    })?;
    Ok((writer.into(), ended))
}

fn as_it_comes(mut reader: impl Read, mut pass_on: impl FnMut(&[u8])) {
    let mut buffer = [0; 8192];
    while let Ok(length @ 1..) = reader.read(&mut buffer) {
        pass_on(&buffer[..length]);
    }
}

/// Each line is one write, so that no other command's output gets into it.
fn by_lines(reader: impl Read, label: &str, mut pass_on: impl FnMut(&[u8])) {
    let (mut reader, mut line) = (BufReader::new(reader), Vec::new());
    while let Ok(1..) = reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line) {
        pass_on(&[label.as_bytes(), b": ", line.strip_suffix(b"\n").unwrap_or(&line), b"\n"].concat());
        line.clear();
    }
}
