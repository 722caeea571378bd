//! A drain that a group's floor holds: whose turn it is, and whether a last drain has anything left to wait for.

use std::collections::BTreeSet;

use super::projection::{ProjectedGroup, Projection};
use super::{DrainKind, DrainTerms, Look, Missing, Proof, Refusal, Verdict, Wait};
use crate::model::{Drain, InstanceId};
use crate::plan::claim::WantedTargets;
use crate::plan::incoming::{is_starting, is_warming_up};
use crate::plan::{Candidate, Change, Decision, FloorSource, Hold, Need, Problem, ProblemKind, Reason, Ruling};

/// Takes the hold of one target, and the zone whose floor that is, if it is a zone's.
pub fn judge(
    hold: Problem,
    zone: Option<&str>,
    terms: &DrainTerms,
    group: &ProjectedGroup,
    projection: &Projection,
) -> Result<Verdict, Missing> {
    let wait = |has_turn| Verdict::wait(Wait::Held { problem: hold.clone(), has_turn });
    let let_through = || Verdict::of_each(hold.instance.clone().map(Proof::KeptByFloor), Verdict::proved);
    let queue = group.queue(zone, projection.own);
    if let Some(member) = queue.unknown_member {
        return Ok(wait(false).and(Verdict::wait_until_it_is_up(group.everyone[member])));
    }
    let (is_patient, is_new) = match terms.kind {
        _ if terms.is_a_claim && !queue.has_turn => return Ok(Verdict::refuse(Refusal::BreaksFloor(hold.clone()))),
        DrainKind::Plain | DrainKind::Roll | DrainKind::Hook => return Ok(wait(queue.has_turn)),
        DrainKind::Failed => return Ok(let_through()),
        DrainKind::Last { is_patient, is_new } => (is_patient, is_new),
    };
    Ok(match &hold.kind {
        // Only a floor that was judged on good reads lets a last drain pass.
        ProblemKind::Held(Hold::Floor { source: FloorSource::CrossZoneUnread(fault), .. }) => {
            wait(queue.has_turn).and(Missing::Failed(hold.group.clone(), (**fault).clone()))
        }
        _ if is_patient && queue.may_get_shorter => wait(queue.has_turn),
        _ if is_patient && let Some(arrivals) = members_on_their_way(group, projection)? => {
            Verdict { due: arrivals, ..wait(queue.has_turn) }
        }
        ProblemKind::Held(Hold::Floor { staying: 0, zone: None, .. }) => match survivors(group, projection)? {
            survivors if survivors.is_empty() || survivors.iter().any(|id| is_kept_serving(id, group)) => let_through(),
            _ if is_patient && is_new => wait(queue.has_turn),
            survivors => Verdict::refuse(Refusal::NoSurvivorServes { hold: hold.clone(), survivors }),
        },
        _ => let_through(),
    })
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
