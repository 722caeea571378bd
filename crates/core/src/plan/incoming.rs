//! Members that are on their way in, and the instance that stays for them.
//!
//! An instance refresh cannot see the health of a group that it is not attached to. So it ends the old instance as soon as
//! the new one is in service. A termination hook keeps the old one running, which leaves time for the new one to serve.

use std::collections::BTreeMap;
use std::time::Duration;

use super::claim::WantedTargets;
use super::floor::{Floors, Serving, Staying, Weight};
use super::{Candidate, Decision, Hold, InstanceStatus, Reason, Ruling, Snapshot};
use crate::model::{Directory, Drain, Group, Health, InstanceId, Phase};

/// A member that fails its health checks this soon after its launch may still be booting.
const BOOTS_WITHIN: Duration = Duration::from_secs(15 * 60);

/// Whether it is pending or not yet in service, and will join the group after that.
pub fn is_starting(candidate: &Candidate, group: &Group, directory: &Directory) -> bool {
    let is_before_service = matches!(candidate.status, InstanceStatus::Pending | InstanceStatus::NotInService(_));
    if !is_before_service || candidate.drain() != Drain::Off {
        return false;
    }
    let wanted = WantedTargets::new(candidate, group, directory);
    let may_be_admitted = wanted.is_admitted || candidate.is_profile_in_doubt();
    !wanted.ports.is_empty() && may_be_admitted && (wanted.unfit.is_empty() || group.holds_addresses())
}

/// Whether a member's target has yet to pass its first health checks. One that a failed read leaves undecided counts.
pub fn is_warming_up(decision: &Decision, member: &Candidate) -> bool {
    match (&decision.ruling, decision.health) {
        (Ruling::Member | Ruling::Waiting, Some(Health::Initial)) => true,
        (Ruling::Member | Ruling::Waiting, Some(Health::Unhealthy)) => member.was_launched_within(BOOTS_WITHIN),
        _ => false,
    }
}

/// Holds the departure of an instance that a hook keeps running, if it would break a floor and a member is on its way in.
///
/// The first decisions are those of the listed targets, in the order of the weights.
pub fn wait_for_one(snapshot: Snapshot, floors: &Floors, weights: &[Weight], decisions: &mut [Decision]) {
    if !weights.iter().any(|weight| weight.can_wait) {
        return;
    }
    // While it stays, the load balancer does not fall back on a new member that fails its checks.
    let as_if_staying =
        |weight: &Weight<'_>| Weight { departs: weight.departs && !weight.can_wait, zone: None, ..*weight };
    let serving = Serving::among(snapshot.targets, &Vec::from_iter(weights.iter().map(as_if_staying)));
    let is_awaited = has_a_member_on_its_way(snapshot, decisions);

    let (mut staying, mut departing) = (Staying::default(), Vec::new());
    for (decision, weight) in decisions.iter_mut().zip(weights) {
        match decision.ruling {
            _ if !decision.endpoint().is_some_and(|endpoint| serving.contains(endpoint)) => {}
            Ruling::Change(Reason::Departure(_)) if weight.can_wait => departing.push((decision, weight)),
            Ruling::Change(_) => {}
            _ if weight.can_wait || weight.is_dead || weight.in_doubt => {}
            _ => staying.add(weight.zone_served()),
        }
    }
    for (decision, weight) in departing {
        // Whether the others stay shows only in a read of the whole group.
        decision.is_conclusive = false;
        match (staying.hold(floors, weight.zone_served()), is_awaited) {
            (Some(_), true) => decision.ruling = Ruling::held(Hold::ForAnIncomingMember),
            (Some(_), false) => decision.would_wait_for_a_newcomer = true,
            (None, _) => {}
        }
    }
}

fn has_a_member_on_its_way(Snapshot { directory, group, candidates, .. }: Snapshot, decisions: &[Decision]) -> bool {
    let by_id: BTreeMap<&InstanceId, &Candidate> = candidates.iter().map(|each| (each.id(), *each)).collect();
    let is_joining = |decision: &Decision| {
        let Some(member) = decision.instance.as_ref().map(|id| by_id[id]) else { return false };
        // One that is still not registered after this time is probably one that ELB refuses.
        let is_due = matches!(decision.ruling, Ruling::Change(Reason::Arrival(_)));
        is_warming_up(decision, member) || (is_due && member.was_launched_within(BOOTS_WITHIN))
    };
    // A member whose state could not be read is no sign of a launch.
    let is_launching = |each: &&Candidate| {
        each.status != InstanceStatus::NotInService(Phase::Unknown) || each.was_launched_within(BOOTS_WITHIN)
    };
    decisions.iter().any(is_joining)
        || candidates.iter().any(|each| is_starting(each, group, directory) && is_launching(each))
}
