//! `wait`, and the polling that `drain --wait` shares with it.

use std::io::IsTerminal;
use std::time::Duration;

use indicatif::ProgressBar;
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::args::GroupArg;
use super::output::{Error, Output};
use super::{distinct, find_groups};
use crate::cloud::Cloud;
use crate::model::{Health, Registration, Selector};
use crate::reconcile::Inspector;

/// ELB's shortest health check interval is five seconds; each poll also spends the account's shared rate.
const POLL_EVERY: Duration = Duration::from_secs(3);

pub async fn run<C: Cloud>(
    inspector: &Inspector<'_, C>,
    group: &GroupArg,
    wanted: usize,
    timeout: Duration,
) -> Result<Output, Error> {
    let mut directory = inspector.listing().await?;
    if matches!(group.selector, Selector::Label(_)) || find_groups(&directory, group).is_err() {
        directory = inspector.directory().await?;
    }
    let groups = distinct(find_groups(&directory, group)?);
    let healthy = |targets: &[Registration]| targets.iter().filter(|listed| listed.health == Health::Healthy).count();
    let mut polling = Polling::new(timeout);
    let lists = loop {
        let lists = inspector.targets(&groups).await?;
        let short = groups.iter().zip(&lists).filter(|(_, targets)| healthy(targets) < wanted);
        let lacking =
            short.map(|(group, targets)| format!("{} has {} of {wanted} healthy", group.name(), healthy(targets)));
        match Vec::from_iter(lacking).join("; ") {
            lacking if lacking.is_empty() => break lists,
            lacking => polling.pause(&lacking).await?,
        }
    };
    let counts = || groups.iter().zip(&lists).map(|(group, targets)| (group.name(), healthy(targets)));
    let text = counts().map(|(name, healthy)| format!("{name} has {healthy} healthy.\n")).collect();
    let groups: Vec<_> = counts().map(|(name, healthy)| json!({"name": name, "healthy": healthy})).collect();
    Ok(Output::new(text, &json!({"groups": groups})))
}

pub struct Polling {
    timeout: Duration,
    give_up: Instant,
    progress: Progress,
}

impl Polling {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, give_up: Instant::now() + timeout, progress: Progress::default() }
    }

    /// Waits for the next look, or fails with what is still lacking.
    pub async fn pause(&mut self, lacking: &str) -> Result<(), Error> {
        if Instant::now() >= self.give_up {
            return Err(Error(format!("after {}, {lacking}", humantime::format_duration(self.timeout))));
        }
        self.progress.show(format!("waiting: {lacking}"));
        sleep_until(self.give_up.min(Instant::now() + POLL_EVERY)).await;
        Ok(())
    }
}

/// A spinner on a terminal; in a pipeline's log, a line for each change.
#[derive(Default)]
struct Progress {
    spinner: Option<ProgressBar>,
    last: String,
}

impl Progress {
    fn show(&mut self, message: String) {
        if std::io::stderr().is_terminal() {
            let spinner = self.spinner.get_or_insert_with(ProgressBar::new_spinner);
            spinner.enable_steady_tick(Duration::from_millis(120));
            spinner.set_message(message);
        } else if message != self.last {
            eprintln!("{message}");
            self.last = message;
        }
    }
}
