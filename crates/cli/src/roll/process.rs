//! Runs the user's programs. No shell reads them.

use std::ffi::{OsStr, OsString};
use std::io::{IsTerminal, Read, Write};
use std::process::Stdio;
use std::time::Duration;

use targetsync_core::model::DRAIN_KEY;
use targetsync_engine::gate::WorkError;
use tokio::process::Command;
use tokio::sync::oneshot;

use crate::output::Error;
use crate::progress::Progress;

/// Without our key in it, a plan would take the drain tag for drift, and delete it.
const IGNORED_TAGS: &str = "TF_AWS_IGNORE_TAGS_KEYS";
/// A program can leave another behind that keeps its output open.
const OUTPUT_ENDS_WITHIN: Duration = Duration::from_secs(2);

pub struct Runner {
    /// Standard output is kept for our own JSON.
    pub prints_to_stderr: bool,
    pub progress: Progress,
}

impl Runner {
    pub async fn run(&self, line: &[OsString]) -> Result<(), WorkError> {
        self.progress.say(&format!("running: {}", quoted(line)));
        let not_started = |error| WorkError::NotStarted(format!("cannot run {:?}: {error}", line[0]));
        let (stdout, stdout_ended) =
            if self.prints_to_stderr { pass_to(std::io::stderr()) } else { pass_to(std::io::stdout()) }
                .map_err(not_started)?;
        let (stderr, stderr_ended) = pass_to(std::io::stderr()).map_err(not_started)?;
        let mut child = command(line).stdout(stdout).stderr(stderr).spawn().map_err(not_started)?;
        let status = child.wait().await;
        _ = tokio::time::timeout(OUTPUT_ENDS_WITHIN, async { tokio::join!(stdout_ended, stderr_ended) }).await;
        match status {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(WorkError::Failed(format!("the command failed ({status})"))),
            Err(error) => Err(WorkError::Failed(format!("the command was lost: {error}"))),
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

/// A program writes to a terminal itself. Any other stream can be closed, which would kill it halfway through its work, so
/// a thread passes its output on. The receiver is woken when that output has ended.
fn pass_to(
    mut stream: impl Write + IsTerminal + Into<Stdio> + Send + 'static,
) -> std::io::Result<(Stdio, oneshot::Receiver<()>)> {
    let (end, ended) = oneshot::channel();
    if stream.is_terminal() {
        return Ok((stream.into(), ended));
    }
    let (mut reader, writer) = std::io::pipe()?;
    std::thread::Builder::new().spawn(move || {
        let mut buffer = [0; 8192];
        while let Ok(length @ 1..) = reader.read(&mut buffer) {
            _ = stream.write_all(&buffer[..length]).and_then(|()| stream.flush());
        }
        drop(end);
    })?;
    Ok((writer.into(), ended))
}
