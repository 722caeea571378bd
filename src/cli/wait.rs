//! `wait`: until a group has enough healthy targets.

use std::time::Duration;

use serde_json::json;

use super::args::GroupArg;
use super::lookup::{distinct, find_groups};
use super::output::{Error, Output};
use super::progress::Progress;
use crate::cloud::Cloud;
use crate::gate::Polling;
use crate::model::{Health, Registration, Selector};
use crate::reconcile::Inspector;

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
    let progress = Progress::default();
    let show = |lacking: &str| progress.show(lacking);
    let mut polling = Polling::new(timeout, &show);
    let lists = loop {
        let lists = inspector.targets(&groups).await?;
        let short = groups.iter().zip(&lists).filter(|(_, targets)| healthy(targets) < wanted);
        let lacking =
            short.map(|(group, targets)| format!("{} has {} of {wanted} healthy", group.name(), healthy(targets)));
        match Vec::from_iter(lacking) {
            lacking if lacking.is_empty() => break lists,
            lacking => polling.pause(&lacking).await?,
        }
    };
    let counts = || groups.iter().zip(&lists).map(|(group, targets)| (group.name(), healthy(targets)));
    let text = counts().map(|(name, healthy)| format!("{name} has {healthy} healthy.\n")).collect();
    let groups: Vec<_> = counts().map(|(name, healthy)| json!({"name": name, "healthy": healthy})).collect();
    Ok(Output::new(text, &json!({"groups": groups})))
}
