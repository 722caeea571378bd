//! A drain that a group's floor holds: whose turn it is, and whether it waits.

use std::collections::BTreeSet;

use super::drain::Stage;
use super::last_drain::{self, Way};
use super::projection::{Assumed, ProjectedGroup, Projection};
use super::{DrainKind, DrainState, InstanceWait, Look, Missing, Proof, Refusal, Verdict, Wait, tag};
use crate::model::{Health, InstanceId, Registration};
use crate::plan::{Decision, FloorSource, Hold, Need, Problem, ProblemKind};

/// Takes the hold of one target. `None` means that the target is removed all the same.
pub fn judge(
    hold: &Problem,
    drain: &DrainState,
    group: &ProjectedGroup,
    all: &Projection,
) -> Result<Option<Verdict>, Missing> {
    let wait = |has_turn| Verdict::wait(Wait::Held { problem: hold.clone(), has_turn });
    let let_through = || Verdict::of_each(hold.instance.clone().map(Proof::KeptByFloor), Verdict::proved);
    let ProblemKind::Held(Hold::Floor { zone, source, .. }) = &hold.kind else { return Ok(Some(wait(false))) };
    let (queue, look) = (group.queue(zone.as_deref(), all.own), all.look);
    let read = hold.instance.iter().filter_map(|id| look.instances.get(id));
    let tells_other_gates = Verdict::of_each(read, |read| tag::says_it_is_last(read, drain));
    let lacks_its_request =
        |id: &InstanceId| group.read.candidates.iter().any(|it| it.id() == id && it.is_request_unseen());
    Ok(Some(match (drain.request.kind, source) {
        _ if let Some(member) = queue.unknown_member => {
            wait(false).and(Verdict::wait_until_it_is_up(group.everyone[member]))
        }
        _ if drain.stage() == Stage::Trial && !queue.has_turn => Verdict::refuse(Refusal::BreaksFloor(hold.clone())),
        (DrainKind::OfAFailedHost, _) => let_through(),
        // Only a floor that was judged on good reads lets a last drain pass.
        (DrainKind::Last { .. }, FloorSource::CrossZoneUnread(fault)) => {
            wait(queue.has_turn).and(Missing::Failed(hold.group.clone(), (**fault).clone()))
        }
        (DrainKind::Last { .. }, _) if let Some(id) = hold.instance.as_ref().filter(|id| lacks_its_request(id)) => {
            Verdict::wait_for(id, InstanceWait::SpotRequest)
        }
        (DrainKind::Last { .. }, _) => match last_drain::way(hold, queue, drain.is_patient(look.now), group, all)? {
            Way::Waits(due) => Verdict { due, ..wait(queue.has_turn) }.and(tells_other_gates),
            Way::GroupGoesAway if last_drain::other_members(group, all)?.is_empty() => let_through(),
            Way::GroupGoesAway => let_through().and(tells_other_gates),
            Way::Fails(refusal) => Verdict::refuse(refusal),
            Way::DrainsAllTheSame => return Ok(None),
        },
        _ => wait(queue.has_turn),
    }))
}

/// Whether the floors would still spare a drain that has begun, if its targets were listed as they were before it.
pub fn if_asked_for_now(drain: &DrainState, look: &Look, own: &Assumed, others: &Assumed) -> Verdict {
    let (mut as_before, mut groups) = (None, BTreeSet::new());
    for ((group, endpoint), before) in drain.listed_before.iter().flatten() {
        let is_it = |listed: &Registration| listed.target.endpoint == *endpoint;
        let is_still_in =
            |listed: &Registration| is_it(listed) && !matches!(listed.health, Health::Initial | Health::Draining);
        if look.read(group, &[Need::Targets]).is_ok_and(|read| !read.targets.iter().any(is_still_in))
            && let Some(read) = as_before.get_or_insert_with(|| look.clone()).groups.get_mut(group)
        {
            read.targets.retain(|listed| !is_it(listed));
            read.targets.push(before.clone());
            // They were not behind the targets by which the members were read.
            read.add_new(own.keys().map(|id| look.instances[id].clone()));
            groups.insert(group);
        }
    }
    let Some(as_before) = &as_before else { return Verdict::done() };
    let projection = Projection::new(as_before, own, others);
    Verdict::of_each(groups, |id| {
        look.read(id, &[Need::GroupTags, Need::Members])?;
        let group = projection.group(id, &[])?;
        Ok(Verdict::of_each(own.keys().flat_map(|id| group.decisions_about(id)), |each| anew(each, group, own)))
    })
}

/// A hold that rests on a failed read puts nothing back.
fn anew(decision: &Decision, group: &ProjectedGroup, own: &Assumed) -> Verdict {
    let Some(problem) = decision.problem(&group.read.group.id) else { return Verdict::done() };
    let ProblemKind::Held(Hold::Floor { zone, source, .. }) = &problem.kind else { return Verdict::done() };
    let queue = group.queue(zone.as_deref(), own);
    match (queue.unknown_member, source) {
        (Some(member), _) => Verdict::wait_until_it_is_up(group.everyone[member]),
        (_, FloorSource::CrossZoneUnread(fault)) => Missing::Failed(problem.group.clone(), (**fault).clone()).into(),
        _ => Verdict::wait(Wait::Held { problem: problem.clone(), has_turn: queue.has_turn }),
    }
}
