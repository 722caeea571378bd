//! In which order a roll takes its instances.

use std::collections::BTreeMap;

use super::BatchSizes;
use crate::model::InstanceId;
use crate::plan::Candidate;

/// One instance that is to be rolled.
#[derive(Clone, Copy)]
pub struct ToRoll<'a> {
    pub id: &'a InstanceId,
    /// `None` if EC2 lists it no more.
    pub candidate: Option<&'a Candidate>,
    /// Whether each of its groups sends it traffic.
    pub serves: bool,
    /// Those of a lower stage must go first.
    pub stage: usize,
}

/// The floor may spare no other instance until these are back.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    HasFailed,
    DoesNotServe,
    AwaitsMaintenance,
    None,
}

/// Instances that a person has named keep their order, but for one on which an earlier roll has failed. Any others go
/// with their zones in turn, so that a batch takes as few as it can from each.
pub fn batches(to_roll: &[ToRoll], sizes: &BatchSizes, are_named: bool) -> Vec<Vec<InstanceId>> {
    let mut taken: BTreeMap<_, usize> = BTreeMap::new();
    let mut ranked = Vec::new();
    for &ToRoll { id, candidate, serves, stage } in to_roll {
        let urgency = match candidate {
            Some(each) if each.failed_mark().is_some() => Urgency::HasFailed,
            _ if are_named => Urgency::None,
            _ if !serves => Urgency::DoesNotServe,
            Some(each) if each.is_out_for_maintenance() => Urgency::AwaitsMaintenance,
            _ => Urgency::None,
        };
        let place_in_zone = taken.entry((stage, urgency, candidate.map(|each| &each.instance.zone))).or_default();
        *place_in_zone += 1;
        ranked.push((if are_named { (0, urgency, 0) } else { (stage, urgency, *place_in_zone) }, id));
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    sizes.cut(&Vec::from_iter(ranked.into_iter().map(|(_, id)| id.clone())))
}
