//! The zones of one group, as `status` and `check` show them.

use std::collections::BTreeSet;

use serde::Serialize;

use super::output::Note;
use targetsync_core::model::{CallResult, Kind};
use targetsync_core::text::inert;
use targetsync_engine::cloud::{BalancerZones, GROUPS_PER_CALL, Operator};
use targetsync_engine::reconcile::{PacedReader, Reconciler, View};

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

/// Reads the zones of those load balancers whose traffic does not cross zones for one of these groups.
pub async fn enabled<C: Operator>(
    reconciler: &Reconciler<C>,
    reads: &PacedReader<'_, C>,
    views: &[View],
) -> CallResult<BalancerZones> {
    let mut found = BalancerZones::new();
    for are_classic in [false, true] {
        let alike = Vec::from_iter(views.iter().filter(|view| (view.read.group.kind == Kind::Classic) == are_classic));
        let balancers = Vec::from_iter(BTreeSet::from_iter(alike.iter().filter_map(|view| that_does_not_cross(view))));
        let Some(own) = alike.iter().find(|view| that_does_not_cross(view).is_some()) else { continue };
        for some in balancers.chunks(GROUPS_PER_CALL) {
            found.extend(reads.elb(&own.read.group.id, || reconciler.cloud.balancer_zones(some, are_classic)).await?);
        }
    }
    Ok(found)
}

/// The group's load balancer, if an empty zone of it would drop requests.
fn that_does_not_cross(View { read, spread, .. }: &View) -> Option<&str> {
    let stays_in_its_zone = read.attributes.found().is_some_and(|found| found.crosses_zones == Some(false));
    read.group
        .balancer
        .as_deref()
        .filter(|_| stays_in_its_zone && !spread.zones.is_empty() && read.group.shares_our_zone_names())
}

pub fn of(view @ View { spread, .. }: &View, enabled: &BalancerZones) -> Zones {
    let enabled = that_does_not_cross(view).and_then(|balancer| enabled.get(balancer)).map_or(&[][..], Vec::as_slice);
    let notes = enabled.iter().filter(|zone| spread.is_empty_in(zone)).map(|zone| empty(zone)).collect();
    let names = BTreeSet::from_iter(spread.zones.keys().chain(enabled).cloned());
    let row = |name: String| {
        let zone = spread.zones.get(&name).copied().unwrap_or_default();
        ZoneRow { name, serving: zone.serving, shifted: zone.is_shifted }
    };
    Zones { rows: names.into_iter().map(row).collect(), notes }
}

fn empty(zone: &str) -> Note {
    Note::new(
        "empty_zone",
        format!(
            "no target serves in {zone}, and cross-zone balancing is off: requests that still reach that zone can fail"
        ),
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
