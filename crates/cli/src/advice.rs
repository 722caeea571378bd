//! What will drop a group's requests later, though nothing is wrong with its tags. `status` and `check` both show it.

use std::collections::BTreeSet;
use std::time::Duration;

use targetsync_core::model::InstanceId;
use targetsync_core::plan::{Candidate, Lookup, Ruling};
use targetsync_engine::reconcile::View;

use super::output::Note;

const SPOT_WARNING: Duration = Duration::from_secs(120);
/// The least deregistration delay that AWS recommends there.
const NLB_LETS_GO_WITHIN: Duration = Duration::from_secs(120);

/// Takes a view that has the group's attributes.
pub fn about_draining(view: &View) -> Vec<Note> {
    let (group, has_spot) = (&view.read.group, members(view).any(|each| each.instance.spot));
    let attributes = view.read.attributes.found();
    let mut notes = Vec::new();
    if let Lookup::Failed(fault) = &view.read.attributes {
        let reason = format!("its attributes cannot be read, so cross-zone balancing counts as off: {fault}");
        notes.push(Note::new("attributes_unread", reason, "allow that action, or try again"));
    }
    match attributes.map(|found| found.deregistration_delay) {
        _ if has_spot && group.is_behind_an_nlb() => notes.push(spot_behind_an_nlb()),
        Some(delay) if has_spot && delay > SPOT_WARNING => notes.push(slow_drain(delay)),
        _ => {}
    }
    if group.is_behind_an_nlb() && attributes.is_some_and(|found| !found.closes_connections) {
        notes.push(open_connections());
    }
    if group.is_behind_an_nlb() && attributes.is_some_and(|found| found.deregistration_delay < NLB_LETS_GO_WITHIN) {
        notes.push(short_drain());
    }
    notes
}

fn short_drain() -> Note {
    Note::new(
        "delay_short_for_nlb",
        "its Network Load Balancer can still send new connections when so short a deregistration delay is over",
        format!("set the delay to {} s or more", NLB_LETS_GO_WITHIN.as_secs()),
    )
}

fn open_connections() -> Note {
    Note::new(
        "connections_stay_open",
        "its Network Load Balancer leaves a busy connection open after a drain, until the instance ends under it",
        "turn on the group's attribute deregistration_delay.connection_termination.enabled",
    )
}

pub fn members(view: &View) -> impl Iterator<Item = &Candidate> {
    let decided = view.decisions.iter().filter(|decision| decision.ruling == Ruling::Member);
    let ids: BTreeSet<&InstanceId> = decided.flat_map(|decision| &decision.instance).collect();
    view.read.candidates.iter().map(AsRef::as_ref).filter(move |each| ids.contains(each.id()))
}

fn spot_behind_an_nlb() -> Note {
    Note::new(
        "spot_behind_nlb",
        "it has Spot members, and a Network Load Balancer can send new connections for longer than their two-minute warning, whatever the delay",
        "use On-Demand instances here, or clients that retry",
    )
}

fn slow_drain(delay: Duration) -> Note {
    let reason = format!(
        "it has Spot members, and its deregistration delay of {} s outlasts their two-minute warning",
        delay.as_secs()
    );
    Note::new("delay_outlasts_spot_warning", reason, "set the delay to 90 s or less")
}
