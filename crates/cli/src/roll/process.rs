//! Runs the user's programs. No shell reads them.

use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader, IsTerminal, Read, Write};
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::join_all;
use targetsync_core::command_line::CommandLine;
use targetsync_core::model::{CHANGE_KEY, DRAIN_KEY};
use targetsync_core::roll::WorkResult;
use targetsync_core::text::inert;
use tokio::process::{Child, Command};
use tokio::sync::{Semaphore, oneshot};

use super::system;
use crate::output::Error;
use crate::progress::Progress;
use crate::streams::{STDERR, STDOUT, Stream};

/// Without our keys in it, a plan would take their tags for drift, and delete them.
const IGNORED_TAGS: &str = "TF_AWS_IGNORE_TAGS_KEYS";
/// A program can leave another behind that keeps its output open.
const OUTPUT_ENDS_WITHIN: Duration = Duration::from_secs(2);
/// A longer one is labelled in parts.
const LONGEST_LINE: u64 = 1 << 20;
/// What is said before a program starts is given this long to reach the terminal first.
const OUR_WORDS_SHOW_WITHIN: Duration = Duration::from_millis(200);
/// A command keeps two pipes and a handle on its process open.
const FILES_FOR_A_COMMAND: u64 = 3;
/// For the connections to AWS, and the pipes of a command that is starting.
const FILES_FOR_OURSELVES: u64 = 64;

/// A program's words, and the variables that it gets beside ours.
pub struct Launch {
    pub words: Vec<OsString>,
    pub settings: Vec<(String, String)>,
}

impl From<Vec<OsString>> for Launch {
    fn from(words: Vec<OsString>) -> Self {
        Self { words, settings: Vec::new() }
    }
}

pub struct Runner {
    /// Standard output is kept for our own JSON.
    prints_to_stderr: bool,
    pub progress: Progress,
    /// One for each command that can run at once.
    slots: Semaphore,
}

impl Runner {
    pub fn new(prints_to_stderr: bool) -> Self {
        let commands = system::most_open_files().saturating_sub(FILES_FOR_OURSELVES) / FILES_FOR_A_COMMAND;
        Self {
            prints_to_stderr,
            progress: Progress::default(),
            slots: Semaphore::new(commands.clamp(1, 1 << 16) as usize),
        }
    }

    /// Commands that run side by side each have a label, and no input: they would take it from each other.
    /// `printed` is the command without its secrets.
    pub async fn run(&self, launch: &Launch, printed: &str, label: Option<&str>) -> WorkResult {
        let _slot = self.slots.acquire().await;
        self.progress.say(&format!("running: {printed}"));
        let mut command = command(launch);
        command.stdin(if label.is_some() { Stdio::null() } else { Stdio::inherit() });
        self.wait_for(command, label, |_| ()).await
    }

    /// Fails with words that name the check. It is ended if it outlasts the limit, and so is whatever it has started.
    pub async fn check(&self, line: &[OsString], limit: Duration) -> Result<(), String> {
        self.progress.say(&format!("checking: {}", quoted(line)));
        let mut check = command(&line.to_vec().into());
        system::start_a_process_group(check.stdin(Stdio::null()).kill_on_drop(true));
        let why = match tokio::time::timeout(limit, self.wait_for(check, None, system::ProcessGroup)).await {
            Ok(WorkResult::Succeeded) => return Ok(()),
            Ok(WorkResult::NotStarted(why) | WorkResult::Failed(why) | WorkResult::Unconfirmed(why)) => why,
            Err(_) => format!("it did not end within {}", humantime::format_duration(limit)),
        };
        Err(format!("the check `{}` did not pass: {why}", quoted(line)))
    }

    /// What `guard` makes of the process's ID is dropped when the process has ended, or when this future is.
    async fn wait_for<G>(&self, command: Command, label: Option<&str>, guard: impl Fn(Option<u32>) -> G) -> WorkResult {
        let program = command.as_std().get_program().to_owned();
        let (mut child, output_ended) = match self.start(command, label) {
            Ok(started) => started,
            Err(error) => return WorkResult::NotStarted(format!("cannot run {program:?}: {error}")),
        };
        let guard = guard(child.id());
        let status = child.wait().await;
        drop(guard);
        _ = tokio::time::timeout(OUTPUT_ENDS_WITHIN, join_all(output_ended)).await;
        match status {
            Ok(status) if status.success() => WorkResult::Succeeded,
            Ok(status) => WorkResult::Failed(format!("the command failed ({status})")),
            Err(error) => WorkResult::Failed(format!("the command was lost: {error}")),
        }
    }

    /// It takes the command, which would hold the pipes open.
    fn start(&self, mut command: Command, label: Option<&str>) -> std::io::Result<(Child, [oneshot::Receiver<()>; 2])> {
        let (stdout, stdout_ended) = match self.prints_to_stderr {
            true => pass_to(std::io::stderr, &STDERR, label),
            false => pass_to(std::io::stdout, &STDOUT, label),
        }?;
        let (stderr, stderr_ended) = pass_to(std::io::stderr, &STDERR, label)?;
        if label.is_none() {
            STDERR.flush(OUR_WORDS_SHOW_WITHIN);
        }
        Ok((command.stdout(stdout).stderr(stderr).spawn()?, [stdout_ended, stderr_ended]))
    }

    /// Returns what the program prints. Its errors are shown only if it fails.
    pub async fn capture(&self, launch: &Launch) -> Result<Vec<u8>, String> {
        let output =
            command(launch).stdin(Stdio::null()).output().await.map_err(|error| format!("cannot be run: {error}"))?;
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

pub fn quoted(line: &[OsString]) -> String {
    CommandLine::new(line).to_string()
}

fn command(Launch { words, settings }: &Launch) -> Command {
    let ignored = std::env::var(IGNORED_TAGS).unwrap_or_default();
    let others = ignored.split(',').filter(|key| !["", DRAIN_KEY, CHANGE_KEY].contains(&key.trim()));
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .envs(settings.iter().cloned())
        .env(IGNORED_TAGS, Vec::from_iter(others.chain([DRAIN_KEY, CHANGE_KEY])).join(","));
    command
}

/// A program with no label writes to a terminal itself. Any other stream can be closed, which would kill it halfway through its work, so
/// a thread passes its output on. The receiver is woken when that output has ended.
fn pass_to<W: Write + IsTerminal + Into<Stdio> + 'static>(
    open: fn() -> W,
    stream: &'static Stream,
    label: Option<&str>,
) -> std::io::Result<(Stdio, oneshot::Receiver<()>)> {
    let (end, ended) = oneshot::channel();
    if open().is_terminal() && label.is_none() {
        return Ok((open().into(), ended));
    }
    let ((reader, writer), label) = (std::io::pipe()?, label.map(inert));
    std::thread::Builder::new().spawn(move || {
        let pass_on = |bytes: &[u8]| {
            let bytes = bytes.to_vec();
            stream.later(move || _ = open().write_all(&bytes).and_then(|()| open().flush()));
        };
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
