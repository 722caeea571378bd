//! The zones of one group, as `status` shows them.

use std::collections::BTreeSet;

use serde::Serialize;

use super::Context;
use super::output::Note;
use targetsync_core::model::CallResult;
use targetsync_core::text::inert;
use targetsync_engine::cloud::Operator;
use targetsync_engine::reconcile::View;

#[derive(Serialize)]
pub struct ZoneRow {
    name: String,
    serving: usize,
    shifted: bool,
}

pub struct Zones {
    pub rows: Vec<ZoneRow>,
    pub notes: Vec<Note>,
}

pub async fn of<C: Operator>(context: &Context<'_, C>, View { read, spread, .. }: &View) -> CallResult<Zones> {
    let group = &read.group;
    let (mut names, mut notes) = (BTreeSet::from_iter(spread.zones.keys().cloned()), Vec::new());
    let stays_in_its_zone = read.attributes.found().is_some_and(|found| found.crosses_zones == Some(false));
    if !names.is_empty() && group.shares_our_zone_names() && group.has_balancer() && stays_in_its_zone {
        let enabled = context.inspector.elb(&group.id, || context.reconciler.cloud.balancer_zones(group)).await?;
        notes.extend(enabled.iter().filter(|zone| spread.is_empty_in(zone)).map(|zone| empty(zone)));
        names.extend(enabled);
    }
    let row = |name: String| {
        let zone = spread.zones.get(&name).copied().unwrap_or_default();
        ZoneRow { name, serving: zone.serving, shifted: zone.is_shifted }
    };
    Ok(Zones { rows: names.into_iter().map(row).collect(), notes })
}

fn empty(zone: &str) -> Note {
    Note::new(
        "empty_zone",
        format!("no target serves in {zone}, and cross-zone balancing is off: requests that reach that zone fail"),
        "launch a member there, or turn cross-zone balancing on",
    )
}

pub fn render(rows: &[ZoneRow]) -> String {
    let words = |row: &ZoneRow| {
        format!("{} in {}{}", row.serving, inert(&row.name), if row.shifted { " (zonal shift)" } else { "" })
    };
    let zones = Vec::from_iter(rows.iter().map(words));
    if zones.is_empty() { String::new() } else { format!("  Serving: {}\n", zones.join(", ")) }
}
