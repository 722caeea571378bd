//! Runs the user's command for a batch. No shell reads it.

use std::ffi::OsString;
use std::process::Stdio;

use futures_util::future::join_all;

use super::terraform::TerraformPlan;
use crate::progress::Progress;
use targetsync_core::model::{DRAIN_KEY, InstanceId};
use targetsync_engine::gate::{News, WorkError, Worker};

pub const PLACEHOLDER: &str = "{}";
/// Without our key in it, an apply would take the drain tag for drift, and delete it.
const IGNORED_TAGS: &str = "TF_AWS_IGNORE_TAGS_KEYS";

pub struct Command<'a> {
    pub words: &'a [OsString],
    pub plan: Option<&'a TerraformPlan>,
    pub batches: usize,
    /// Standard output is kept for our own JSON.
    pub prints_to_stderr: bool,
    pub progress: Progress,
}

impl Command<'_> {
    /// One line for each instance or, for a plan, one for them all.
    fn lines(&self, batch: &[InstanceId]) -> Vec<Vec<OsString>> {
        let Some(plan) = self.plan else { return batch.iter().map(|id| self.line_for(id)).collect() };
        let options = plan.instances.iter().filter(|each| batch.contains(&each.id)).flat_map(|each| each.options());
        vec![self.words.iter().cloned().chain(options.map(OsString::from)).collect()]
    }

    fn line_for(&self, id: &InstanceId) -> Vec<OsString> {
        let filled = |word: &OsString| {
            word.to_str().map_or(word.clone(), |text| text.replace(PLACEHOLDER, &id.to_string()).into())
        };
        self.words.iter().map(filled).collect()
    }

    /// The same lines, quoted for a POSIX shell.
    pub fn printed(&self, batch: &[InstanceId]) -> Vec<String> {
        let quoted = |line: &Vec<OsString>| {
            let words = Vec::from_iter(line.iter().map(|word| word.to_string_lossy()));
            shlex::Quoter::new().allow_nul(true).join(words.iter().map(AsRef::as_ref)).unwrap_or_default()
        };
        self.lines(batch).iter().map(quoted).collect()
    }

    async fn run(&self, line: Vec<OsString>) -> Result<(), WorkError> {
        let mut command = tokio::process::Command::new(&line[0]);
        command.args(&line[1..]).env(IGNORED_TAGS, with_our_key(std::env::var(IGNORED_TAGS).ok()));
        command.stdout(if self.prints_to_stderr { Stdio::from(std::io::stderr()) } else { Stdio::inherit() });
        let mut child =
            command.spawn().map_err(|error| WorkError::NotStarted(format!("cannot run {:?}: {error}", line[0])))?;
        match child.wait().await {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(WorkError::Failed(format!("the command failed ({status})"))),
            Err(error) => Err(WorkError::Failed(format!("the command was lost: {error}"))),
        }
    }
}

impl Worker for Command<'_> {
    async fn work(&self, batch: &[InstanceId]) -> Vec<Result<(), WorkError>> {
        self.printed(batch).iter().for_each(|line| self.progress.say(&format!("running: {line}")));
        let results = join_all(self.lines(batch).into_iter().map(|line| self.run(line))).await;
        // A plan's one result stands for each instance.
        results.into_iter().cycle().take(batch.len()).collect()
    }

    fn hear(&self, news: News) {
        match news {
            News::Batch { number, ids } => {
                let ids = Vec::from_iter(ids.iter().map(ToString::to_string)).join(" ");
                self.progress.say(&format!("batch {number} of {}: {ids}", self.batches));
            }
            News::Waiting(lacking) => self.progress.show(lacking),
            News::Back(id) => self.progress.say(&format!("done: {id}")),
        }
    }
}

fn with_our_key(ignored: Option<String>) -> String {
    let others = ignored.iter().flat_map(|keys| keys.split(',')).filter(|key| !["", DRAIN_KEY].contains(&key.trim()));
    Vec::from_iter(others.chain([DRAIN_KEY])).join(",")
}
