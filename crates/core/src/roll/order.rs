//! Which instances a roll takes, in which order, and in which batches.

use std::collections::{BTreeMap, VecDeque};

use crate::model::{BatchSizes, Directory, Health, InstanceId, Registration};
use crate::plan::{Candidate, GroupRead, Owners, Ownership};

/// Whether its tags or ELB say so. Doubt counts as yes. `reads` are of the groups that could list it.
pub fn is_in_a_group(candidate: &Candidate, directory: &Directory, reads: &[GroupRead]) -> bool {
    let is_a_twins = |read: &GroupRead, listed: &Registration| {
        let owner = Owners::new(directory, &read.group, read.candidates.iter().map(AsRef::as_ref)).of(&listed.target);
        owner.is_some_and(|owner| owner.ownership == Ownership::Unique && owner.candidate.id() != candidate.id())
    };
    candidate.asks_for_a_group(directory)
        || candidate.is_request_unseen()
        // The mistake may be all that keeps it from naming a group.
        || candidate.mistake(directory).is_some()
        || reads.iter().any(|read| read.targets_at(candidate).any(|listed| !is_a_twins(read, listed)))
}

#[derive(Clone, Debug)]
pub struct ToRoll {
    pub id: InstanceId,
    urgency: Urgency,
    zone: Option<String>,
    /// With a plan, those of a lower rank must go first.
    pub rank: usize,
}

/// The floor may spare no other instance until the first three are back. The last would show nothing of a bad change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    HasFailed,
    IsUnhealthy,
    AwaitsMaintenance,
    None,
    GetsNoTraffic,
}

impl ToRoll {
    /// `candidate` is `None` if EC2 lists it no more. `targets` are those that it asks for, as far as they are listed.
    pub fn new(id: &InstanceId, candidate: Option<&Candidate>, targets: &[Option<&Registration>]) -> Self {
        let is_idle = |listed: &Option<&Registration>| listed.is_some_and(|each| !each.is_in_use());
        let is_sick = |listed| !is_idle(listed) && listed.is_none_or(|each| each.health != Health::Healthy);
        let urgency = match candidate.filter(|each| !each.is_ending()) {
            None => Urgency::IsUnhealthy,
            Some(each) if each.failed_mark().is_some() => Urgency::HasFailed,
            Some(each) if each.has_anothers_drain() || each.is_departing() => Urgency::GetsNoTraffic,
            Some(each) if each.is_out_for_maintenance() && targets.is_empty() => Urgency::IsUnhealthy,
            Some(it) if !it.is_leaving() && !it.is_pending() && targets.iter().all(is_idle) => Urgency::GetsNoTraffic,
            _ if targets.is_empty() || targets.iter().any(is_sick) => Urgency::IsUnhealthy,
            Some(each) if each.is_out_for_maintenance() => Urgency::AwaitsMaintenance,
            Some(_) => Urgency::None,
        };
        Self { id: id.clone(), urgency, zone: candidate.and_then(|each| each.instance.zone.clone()), rank: 0 }
    }
}

/// Each batch is cut only when its turn comes, since one that gets no traffic uses up no size.
#[derive(Clone)]
pub struct Batches {
    sizes: BatchSizes,
    sizes_used: usize,
    /// The latest batch is under way, with all that it was given.
    is_whole: bool,
    total: usize,
    begun: Vec<Vec<ToRoll>>,
    queue: VecDeque<ToRoll>,
}

impl Batches {
    pub fn new(to_roll: Vec<ToRoll>, sizes: BatchSizes, are_named: bool) -> Self {
        let (sizes_used, is_whole, begun, queue) = Default::default();
        let mut batches = Self { sizes, sizes_used, is_whole, total: to_roll.len(), begun, queue };
        batches.add(to_roll, are_named);
        batches
    }

    /// Instances that a person has named keep their order, but for one on which an earlier roll has failed. Any others go
    /// with their zones in turn, so that a batch takes as few as it can from each.
    pub(super) fn add(&mut self, mut to_roll: Vec<ToRoll>, are_named: bool) {
        let mut taken = BTreeMap::<_, usize>::new();
        to_roll.sort_by_cached_key(|each| {
            let place_in_zone = taken.entry((each.rank, each.urgency, each.zone.clone())).or_default();
            *place_in_zone += 1;
            match each.urgency {
                _ if !are_named => (each.rank, each.urgency, *place_in_zone),
                Urgency::HasFailed => (0, Urgency::HasFailed, 0),
                _ => (0, Urgency::None, 0),
            }
        });
        self.queue.extend(to_roll);
    }

    /// Those that have begun, and the rest as they will be cut if nothing unforeseen happens.
    pub fn all(&self) -> Vec<Vec<InstanceId>> {
        let mut foreseen = self.clone();
        loop {
            let mut latest = foreseen.begun.last().into_iter().flatten();
            let is_a_canary = latest.any(|each| each.urgency != Urgency::GetsNoTraffic);
            foreseen.end_latest(is_a_canary);
            if !foreseen.begin_next() {
                return foreseen.begun.iter().map(|batch| batch.iter().map(|each| each.id.clone()).collect()).collect();
            }
        }
    }

    pub(super) fn begin_next(&mut self) -> bool {
        let size = self.sizes.after(self.sizes_used, self.total).min(self.queue.len());
        self.is_whole = size > 0;
        self.begun.extend((size > 0).then(|| self.queue.drain(..size).collect()));
        size > 0
    }

    /// The number of the latest, and its instances.
    pub(super) fn latest(&self) -> (usize, Vec<InstanceId>) {
        (self.begun.len(), self.begun.last().into_iter().flatten().map(|each| each.id.clone()).collect())
    }

    /// Puts some of the latest batch back at the head of the queue.
    pub(super) fn postpone(&mut self, is_for_later: impl Fn(&InstanceId) -> bool) {
        let Some(latest) = self.begun.last_mut() else { return };
        for each in Vec::from_iter(latest.extract_if(.., |each| is_for_later(&each.id))).into_iter().rev() {
            self.queue.push_front(each);
            self.is_whole = false;
        }
    }

    pub(super) fn end_latest(&mut self, is_a_canary: bool) {
        self.sizes_used += usize::from(std::mem::take(&mut self.is_whole) && is_a_canary);
    }
}
