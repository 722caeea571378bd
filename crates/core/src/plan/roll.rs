//! What is decided about a roll before it begins: its order, and whether the floors could ever let it through.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use super::claim::WantedTargets;
use super::{Absence, Candidate, Hold, InstanceStatus, Problem, ProblemKind, Snapshot, decide};
use crate::model::{Drain, Health, InstanceId, Registration};

/// One instance that is to be rolled.
#[derive(Clone, Copy)]
pub struct ToRoll<'a> {
    pub candidate: &'a Candidate,
    /// Those of a lower stage must go first.
    pub stage: usize,
}

/// Keeps the order as it is given, as far as it can.
///
/// An instance that an earlier roll has left drained goes first, since the floor may spare no other until it is back.
/// `mixes_zones` takes the zones in turn, so that a batch takes as few as it can from each.
pub fn batches(to_roll: &[ToRoll], size: usize, mixes_zones: bool) -> Vec<Vec<InstanceId>> {
    let mut taken: BTreeMap<_, usize> = BTreeMap::new();
    let mut ranked = Vec::new();
    for ToRoll { candidate, stage } in to_roll {
        let is_in = !matches!(candidate.status, InstanceStatus::TimedDrain(Absence::Until(..)));
        let place_in_zone = taken.entry((stage, is_in, &candidate.instance.zone)).or_default();
        *place_in_zone += usize::from(mixes_zones);
        ranked.push(((stage, is_in, *place_in_zone), candidate.id()));
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.chunks(size).map(|batch| batch.iter().map(|(_, id)| (*id).clone()).collect()).collect()
}

/// The floor that holds a drain of the batch now, and still would if every member served.
pub fn lasting_hold(snapshot: Snapshot, batch: &[InstanceId], now: SystemTime) -> Option<Problem> {
    hold(snapshot, batch, now)?;
    let is_back_soon = |each: &Candidate| matches!(each.status, InstanceStatus::TimedDrain(_));
    let back = |each: &&Candidate| if is_back_soon(each) { each.undrained() } else { (*each).clone() };
    let candidates = Vec::from_iter(snapshot.candidates.iter().map(back));

    let listed = snapshot.targets.iter().filter(|listed| listed.health != Health::Draining);
    let staying = candidates.iter().filter(|each| !each.is_departing());
    let wanted = staying.flat_map(|each| WantedTargets::new(each, snapshot.group, snapshot.directory).targets);
    let mut seen = BTreeSet::new();
    let all =
        listed.map(|listed| listed.target.clone()).chain(wanted).filter(|each| seen.insert(each.endpoint.clone()));
    let healthy = |target| Registration { target, health: Health::Healthy, reason: None, is_shifted: false };
    let targets = Vec::from_iter(all.map(healthy));
    hold(Snapshot { targets: &targets, candidates: &Vec::from_iter(&candidates), ..snapshot }, batch, now)
}

fn hold(snapshot: Snapshot, batch: &[InstanceId], now: SystemTime) -> Option<Problem> {
    let (own, others): (Vec<&Candidate>, Vec<_>) =
        snapshot.candidates.iter().partition(|each| batch.contains(each.id()));
    if own.is_empty() {
        return None;
    }
    let drained =
        Vec::from_iter(own.iter().map(|each| each.drained(Drain::Until(now + Duration::from_secs(3600)), None)));
    let decisions = decide(Snapshot { candidates: &Vec::from_iter(others.into_iter().chain(&drained)), ..snapshot });
    decisions.iter().filter_map(|decision| decision.problem(&snapshot.group.id)).find(|problem| {
        matches!(problem.kind, ProblemKind::Held(Hold::Floor { .. }))
            && problem.instance.as_ref().is_some_and(|id| batch.contains(id))
    })
}

impl Candidate {
    /// Whether a roll waits for it to serve again. Any other is out for a cause of its own, and stays so.
    pub fn returns_after_work(&self) -> bool {
        !self.is_departing() && self.drain() != Drain::Indefinite && !self.is_out_for_maintenance()
    }

    /// Whether a roll's timed drain is the only one that it will have.
    pub fn is_drained_only_by_a_roll(&self) -> bool {
        self.drain() == Drain::Off && !self.instance.state.is_down()
    }
}
