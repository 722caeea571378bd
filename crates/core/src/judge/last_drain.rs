//! A last drain that a floor holds. The instance is ended next, so it is left serving only in a group that is going away.

use std::collections::BTreeSet;

use super::projection::{ProjectedGroup, Projection, Queue};
use super::{Look, Missing, Refusal};
use crate::model::serving;
use crate::plan::claim::WantedTargets;
use crate::plan::incoming::{is_starting, is_warming_up};
use crate::plan::{Candidate, Change, Decision, Hold, InstanceStatus, Need, Problem, ProblemKind, Reason, Ruling};

/// What a last drain does about one group's hold.
pub enum Way {
    /// The hold may end. Carries the members that are to be registered meanwhile.
    Waits(BTreeSet<Change>),
    /// No member stays, so the instance may end while the group lists it.
    GroupGoesAway,
    Fails(Refusal),
    /// Members stay and serve, and nobody has set the floor that is broken. Or only another manager's targets stay.
    DrainsAllTheSame,
}

/// `is_patient` says that the drain still has time to wait.
pub fn way(
    hold: &Problem,
    queue: Queue,
    is_patient: bool,
    group: &ProjectedGroup,
    all: &Projection,
) -> Result<Way, Missing> {
    if is_patient && queue.may_get_shorter {
        return Ok(Way::Waits(BTreeSet::new()));
    }
    let staying = Vec::from_iter(other_members(group, all)?.into_iter().filter(|each| !each.has_a_last_drain()));
    if is_patient && let Some(arrivals) = members_on_their_way(group, all) {
        return Ok(Way::Waits(arrivals));
    }
    let refusal = match Vec::from_iter(staying.iter().map(|each| each.id().clone())) {
        survivors if survivors.is_empty() && anothers_target_serves(group) => return Ok(Way::DrainsAllTheSame),
        survivors if survivors.is_empty() => return Ok(Way::GroupGoesAway),
        survivors if !any_serves(&staying, group) => Refusal::NoSurvivorServes { hold: hold.clone(), survivors },
        _ if is_set_by_a_tag(hold, group, all.look) => Refusal::EndsBelowFloor(hold.clone()),
        _ => return Ok(Way::DrainsAllTheSame),
    };
    // A destroy asks for only ten drains at a time, so those that seem to stay may be next.
    Ok(if is_patient { Way::Waits(BTreeSet::new()) } else { Way::Fails(refusal) })
}

/// The group's members that are still in the fleet, apart from the drain's own. One that someone has drained is among them.
pub fn other_members<'g>(group: &'g ProjectedGroup, all: &'g Projection) -> Result<Vec<&'g Candidate>, Missing> {
    let (Projection { look, own, .. }, read) = (all, group.read);
    look.read(&read.group.id, &[Need::WholeFleet])?;
    // No write rests on a listing of the fleet.
    let to_confirm = read.need_to_confirm(read.candidates.iter().map(|each| each.id().clone()));
    look.read(&read.group.id, to_confirm.as_slice())?;
    let is_one = |each: &&Candidate| {
        let wanted = WantedTargets::new(each, &read.group, &look.directory);
        wanted.is_admitted && !wanted.targets.is_empty() && !own.contains_key(each.id()) && !each.has_left_the_fleet()
    };
    // A read for another group can be newer than this one's listing.
    let is_news = |each: &&Candidate| read.candidates.iter().all(|known| known.id() != each.id());
    let read_elsewhere = look.groups.values().flat_map(|other| &other.candidates).map(AsRef::as_ref);
    let mut members = Vec::from_iter(group.everyone.iter().copied().filter(is_one));
    members.extend(read_elsewhere.filter(is_one).find(is_news));
    Ok(members)
}

/// One with a timed drain may be deregistered at any moment. But one that a floor keeps in despite its maintenance is not.
fn any_serves(members: &[&Candidate], group: &ProjectedGroup) -> bool {
    let serving = serving(&group.read.targets);
    let goes_on_serving = |decision: &Decision| {
        !matches!(decision.ruling, Ruling::Change(_)) && decision.endpoint().is_some_and(|it| serving.contains(it))
    };
    let may_leave =
        |each: &Candidate| matches!(each.status, InstanceStatus::TimedDrain(_)) && !each.is_out_for_maintenance();
    members
        .iter()
        .filter(|each| !may_leave(each))
        .flat_map(|each| group.decisions_about(each.id()))
        .any(goes_on_serving)
}

/// The group then outlives its members, and would send requests to one that is left in it.
fn anothers_target_serves(group: &ProjectedGroup) -> bool {
    let serving = serving(&group.read.targets);
    let mut anothers =
        group.decisions().iter().filter(|each| matches!(each.ruling, Ruling::Stranger | Ruling::Ignored));
    anothers.any(|each| each.endpoint().is_some_and(|it| serving.contains(it)))
}

/// A hold names only the first floor that is broken. Where that is the group's default, a zone's tag is broken as well.
fn is_set_by_a_tag(hold: &Problem, group: &ProjectedGroup, look: &Look) -> bool {
    let is_the_groups = matches!(hold.kind, ProblemKind::Held(Hold::Floor { zone: None, .. }));
    look.directory.policy(&group.read.group.id).is_none_or(|policy| {
        (is_the_groups && policy.floor.is_some()) || policy.zone_floor.as_ref().is_some_and(|floor| *floor != Ok(0))
    })
}

/// `None` if there is none. Otherwise those that are to be registered now, since only ELB can tell whether it takes them.
fn members_on_their_way(group: &ProjectedGroup, all: &Projection) -> Option<BTreeSet<Change>> {
    let (Projection { look, own, .. }, read) = (all, group.read);
    let stays = |each: &Candidate| !own.contains_key(each.id()) && !each.has_a_last_drain();
    let decisions = || group.decisions().iter().filter(|each| group.candidate_of(each).is_some_and(stays));

    let is_taken = |change: &Change| look.memory.refusal_by_elb(&change.group, &change.target.endpoint).is_none();
    let changes = decisions().filter_map(|decision| group.change(decision));
    let arrivals = changes.filter(|change| matches!(change.reason, Reason::Arrival(_))).filter(is_taken);
    let arrivals = BTreeSet::from_iter(arrivals.map(|change| Change { elb_may_lag: true, ..change }));
    let is_coming = |each: &&Candidate| stays(each) && is_starting(each, &read.group, &look.directory);
    let is_nearly_in =
        |decision: &Decision| group.candidate_of(decision).is_some_and(|each| is_warming_up(decision, each));
    (!arrivals.is_empty() || group.everyone.iter().any(is_coming) || decisions().any(is_nearly_in)).then_some(arrivals)
}
