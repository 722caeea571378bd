//! `wait`: until a group has enough healthy targets.

use std::time::Duration;

use serde_json::json;

use super::args::GroupArg;
use super::lookup::{distinct, find_groups};
use super::output::{Error, Output};
use super::progress::Progress;
use super::{Context, far_deadline};
use targetsync_core::judge::Proof;
use targetsync_core::model::Selector;
use targetsync_engine::cloud::Operator;
use targetsync_engine::gate::Gate;

pub async fn run<C: Operator>(
    Context { reconciler, reads, .. }: &Context<'_, C>,
    group: &GroupArg,
    wanted: usize,
    timeout: Duration,
) -> Result<Output, Error> {
    let progress = Progress::default();
    let show = |lacking: &str| progress.show(lacking);
    let mut gate = Gate::new(reconciler, Some(timeout), far_deadline(), &show);
    let mut directory = reads.listing().await?;
    if matches!(group.selector, Selector::Label(_)) || find_groups(&directory, group).is_err() {
        directory = reads.directory().await?;
    }
    let groups = Vec::from_iter(distinct(find_groups(&directory, group)?).into_iter().map(|group| group.id.clone()));
    let proof = gate.healthy(&groups, wanted).await?;
    let counts = || {
        proof
            .iter()
            .filter_map(|each| if let Proof::Healthy(group, count) = each { Some((group.name(), count)) } else { None })
    };
    let text = counts().map(|(name, healthy)| format!("{name} has {healthy} healthy.\n")).collect();
    let groups: Vec<_> = counts().map(|(name, healthy)| json!({"name": name, "healthy": healthy})).collect();
    Ok(Output::new(text, &json!({"groups": groups})))
}
