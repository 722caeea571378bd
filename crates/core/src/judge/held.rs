//! A drain that a group's floor holds: whose turn it is, and whether a last drain has anything left to wait for.

use std::collections::BTreeSet;

use super::drain::Stage;
use super::projection::{Assumed, ProjectedGroup, Projection};
use super::{DrainKind, DrainState, Look, Missing, Proof, Refusal, Verdict, Wait};
use crate::model::{Drain, Health, InstanceId, Registration};
use crate::plan::claim::WantedTargets;
use crate::plan::incoming::{is_starting, is_warming_up};
use crate::plan::{Candidate, Change, Decision, FloorSource, Hold, Need, Problem, ProblemKind, Reason, Ruling};

/// Takes the hold of one target.
pub fn judge(hold: &Problem, drain: &DrainState, group: &ProjectedGroup, all: &Projection) -> Result<Verdict, Missing> {
    let wait = |has_turn| Verdict::wait(Wait::Held { problem: hold.clone(), has_turn });
    let let_through = || Verdict::of_each(hold.instance.clone().map(Proof::KeptByFloor), Verdict::proved);
    let ProblemKind::Held(Hold::Floor { staying, zone, source, .. }) = &hold.kind else { return Ok(wait(false)) };
    let (queue, now) = (group.queue(zone.as_deref(), all.own), all.look.now);
    if let Some(member) = queue.unknown_member {
        return Ok(wait(false).and(Verdict::wait_until_it_is_up(group.everyone[member])));
    }
    let (is_patient, is_new) = match drain.request.kind {
        _ if drain.stage() == Stage::Trial && !queue.has_turn => {
            return Ok(Verdict::refuse(Refusal::BreaksFloor(hold.clone())));
        }
        DrainKind::Last { .. } => (drain.is_patient(now), drain.is_new(now)),
        DrainKind::OfAFailedHost => return Ok(let_through()),
        _ => return Ok(wait(queue.has_turn)),
    };
    Ok(match source {
        // Only a floor that was judged on good reads lets a last drain pass.
        FloorSource::CrossZoneUnread(fault) => {
            wait(queue.has_turn).and(Missing::Failed(hold.group.clone(), (**fault).clone()))
        }
        _ if is_patient && queue.may_get_shorter => wait(queue.has_turn),
        _ if is_patient && let Some(arrivals) = members_on_their_way(group, all)? => {
            Verdict { due: arrivals, ..wait(queue.has_turn) }
        }
        _ if *staying == 0 && zone.is_none() => match survivors(group, all)? {
            survivors if survivors.is_empty() || survivors.iter().any(|id| is_kept_serving(id, group)) => let_through(),
            _ if is_patient && is_new => wait(queue.has_turn),
            survivors => Verdict::refuse(Refusal::NoSurvivorServes { hold: hold.clone(), survivors }),
        },
        _ => let_through(),
    })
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

/// The other members that are meant to stay. One that has a drain tag may be being destroyed as well.
fn survivors(group: &ProjectedGroup, projection: &Projection) -> Result<Vec<InstanceId>, Missing> {
    let (Projection { look, own, .. }, read) = (projection, group.read);
    knows_every_member(group, look)?;
    let is_meant_to_stay = |each: &&&Candidate| {
        let wanted = WantedTargets::new(each, &read.group, &look.directory);
        let is_member = wanted.is_admitted && !wanted.targets.is_empty();
        is_member && !own.contains_key(each.id()) && !each.is_departing() && each.drain() == Drain::Off
    };
    Ok(group.everyone.iter().filter(is_meant_to_stay).map(|each| each.id().clone()).collect())
}

/// One whose maintenance is due does not count as staying. But the floor holds it, so it does serve.
fn is_kept_serving(id: &InstanceId, group: &ProjectedGroup) -> bool {
    group.decisions_about(id).any(|each| matches!(each.ruling, Ruling::Problem(ProblemKind::Held(Hold::Floor { .. }))))
}

fn knows_every_member(ProjectedGroup { read, .. }: &ProjectedGroup, look: &Look) -> Result<(), Missing> {
    look.read(&read.group.id, &[Need::Fleet])?;
    // No write rests on a listing of the fleet.
    let to_confirm = read.need_to_confirm(read.candidates.iter().map(|each| each.id().clone()));
    look.read(&read.group.id, to_confirm.as_slice()).map(drop)
}

/// `None` if there is none. Otherwise those that are to be registered now, since only ELB can tell whether it takes them.
fn members_on_their_way(group: &ProjectedGroup, projection: &Projection) -> Result<Option<BTreeSet<Change>>, Missing> {
    let (Projection { look, own, .. }, read) = (projection, group.read);
    knows_every_member(group, look)?;

    let is_taken = |change: &Change| look.memory.refusal_by_elb(&change.group, &change.target.endpoint).is_none();
    let changes = group.decisions().iter().filter_map(|decision| group.change(decision));
    let arrivals = changes.filter(|change| matches!(change.reason, Reason::Arrival(_))).filter(is_taken);
    let arrivals = BTreeSet::from_iter(arrivals.map(|change| Change { elb_may_lag: true, ..change }));
    let is_coming = |each: &&Candidate| !own.contains_key(each.id()) && is_starting(each, &read.group, &look.directory);
    let is_nearly_in =
        |decision: &Decision| group.candidate_of(decision).is_some_and(|each| is_warming_up(decision, each));
    let has_any =
        !arrivals.is_empty() || group.everyone.iter().any(is_coming) || group.decisions().iter().any(is_nearly_in);
    Ok(has_any.then_some(arrivals))
}
