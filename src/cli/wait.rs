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
use crate::model::{Group, Health, Registration, Selector};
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
    let lists = poll(inspector, &groups, timeout, |group, targets| {
        (healthy(targets) < wanted).then(|| format!("{} has {} of {wanted} healthy", group.name(), healthy(targets)))
    })
    .await?;
    let counts = || groups.iter().zip(&lists).map(|(group, targets)| (group.name(), healthy(targets)));
    let text = counts().map(|(name, healthy)| format!("{name} has {healthy} healthy.\n")).collect();
    let groups: Vec<_> = counts().map(|(name, healthy)| json!({"name": name, "healthy": healthy})).collect();
    Ok(Output::new(text, &json!({"groups": groups})))
}

/// Reads the groups' targets until `lacks` has nothing to say of any group, and returns the last read.
pub async fn poll<C: Cloud>(
    inspector: &Inspector<'_, C>,
    groups: &[&Group],
    timeout: Duration,
    lacks: impl Fn(&Group, &[Registration]) -> Option<String>,
) -> Result<Vec<Vec<Registration>>, Error> {
    let (give_up, mut progress) = (Instant::now() + timeout, Progress::default());
    loop {
        let lists = inspector.targets(groups).await?;
        let lacking: Vec<String> = groups.iter().zip(&lists).filter_map(|(group, list)| lacks(group, list)).collect();
        if lacking.is_empty() {
            return Ok(lists);
        }
        if Instant::now() >= give_up {
            return Err(Error(format!("after {}, {}", humantime::format_duration(timeout), lacking.join("; "))));
        }
        progress.show(format!("waiting: {}", lacking.join("; ")));
        sleep_until(give_up.min(Instant::now() + POLL_EVERY)).await;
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
