//! After a roll's command: each instance is ready in every group that it had or, if it has ended, its successor is.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::{
    Before, GroupsHad, InstanceWait, Look, Missing, Proof, ReadyTerms, Refusal, TargetWait, Until, Verdict, Wait,
    ready, required, successors,
};
use crate::model::{Group, GroupId, Health, InstanceId};
use crate::plan::Candidate;

#[derive(Clone, Copy)]
pub struct BackTerms<'a> {
    /// The instances of the batch that are asked about.
    pub asked: &'a [InstanceId],
    pub before: &'a Before,
    /// The successors that are settled. Any other is found anew by each look.
    pub successors: &'a BTreeMap<InstanceId, InstanceId>,
    /// These get a successor only after the others.
    pub failed: &'a BTreeSet<InstanceId>,
    /// The command has only just ended, so a read may be from before what it did.
    pub reads_may_lag: bool,
    pub ready: ReadyTerms<'a>,
}

/// An instance that must be ready, and the groups in which.
type Awaited<'a> = (&'a Candidate, Option<&'a BTreeSet<GroupId>>);

pub fn judge(terms: &BackTerms, look: &Look) -> Verdict {
    // EC2 listed each before the command, so one that it lists no more has ended.
    let alive = |id: &InstanceId| look.instances.get(id).filter(|each| !each.is_ending());
    let is_open = |id: &&InstanceId| alive(id).is_none() && !terms.successors.contains_key(id);
    let ended = Vec::from_iter(terms.before.instances.keys().filter(is_open));
    let found = if terms.asked.iter().any(|id| is_open(&id)) {
        successors::find(&ended, terms, look)
    } else {
        Ok(BTreeMap::new())
    };

    let (mut verdict, mut awaited) = (Verdict::done(), Vec::new());
    for id in terms.asked {
        let (groups, settled) = (terms.before.groups.get(id), terms.successors.get(id));
        let successor = settled.or_else(|| found.as_ref().ok()?.get(id));
        verdict =
            verdict.and(Verdict::of_each(successor, |new| Verdict::proved(Proof::Successor(id.clone(), new.clone()))));
        verdict = match (alive(successor.unwrap_or(id)), successor, &found) {
            (Some(now), ..) if let Some(out) = stays_out(now, terms.before.instances.get(id), terms) => {
                verdict.and(out)
            }
            (Some(now), ..) => {
                awaited.push((now.as_ref(), groups));
                verdict
            }
            (None, None, Err(missing)) => verdict.and(missing.clone()),
            _ if terms.ready.until == Until::Written => verdict,
            (None, Some(new), _) => verdict.and(Verdict::wait_for(new, InstanceWait::Unseen)),
            (None, None, Ok(_)) => verdict.and(lacks_a_successor(id, groups)),
        };
    }
    verdict.and(are_ready(&awaited, terms.asked, &terms.ready, look))
}

/// The verdict on an instance that is not waited for, or not yet. `before` is itself, or the one that it succeeds.
fn stays_out(now: &Candidate, before: Option<&Rc<Candidate>>, terms: &BackTerms) -> Option<Verdict> {
    let is_itself = before.is_some_and(|before| before.id() == now.id());
    let was_out = is_itself && before.is_some_and(|before| before.undrained().is_departing());
    let is_drained =
        now.has_anothers_drain() && (is_itself || before.is_some_and(|before| before.has_anothers_drain()));
    let is_away = (was_out && now.undrained().is_departing()) || now.is_out_for_maintenance();
    let out = || Some(Verdict::proved(Proof::StaysOut(now.id().clone())));
    match terms.reads_may_lag {
        _ if is_drained => out(),
        true if is_away || now.instance.state.is_down() => Some(Verdict::wait_for(now.id(), InstanceWait::Unsettled)),
        _ if is_away => out(),
        _ => None,
    }
}

fn lacks_a_successor(id: &InstanceId, groups: Option<&BTreeSet<GroupId>>) -> Verdict {
    match groups {
        Some(groups) => {
            Verdict::wait(Wait::NoSuccessor { instance: id.clone(), groups: groups.iter().cloned().collect() })
        }
        None => Verdict::proved(Proof::NoGroup(id.clone())),
    }
}

/// Those that were done are still ready. One that has departed, or that someone else has drained, is excused.
pub fn look_back(ids: &[InstanceId], groups: &GroupsHad, terms: &ReadyTerms, look: &Look) -> Verdict {
    let is_excused = |each: &Candidate| each.is_leaving() && each.failed_mark().is_none();
    let present =
        ids.iter().filter_map(|id| look.instances.get(id)).filter(|each| !is_excused(each) && !each.is_ending());
    let verdict =
        are_ready(&Vec::from_iter(present.map(|each| (each.as_ref(), groups.get(each.id())))), &[], terms, look);
    // Waiting would pass a release that dies and is restarted.
    let has_fallen =
        |wait: &&Wait| matches!(wait, Wait::Target { state: TargetWait::Listed(Health::Unhealthy, _), .. });
    let fallen = Vec::from_iter(verdict.waits().filter(has_fallen).cloned());
    if fallen.is_empty() { verdict } else { Verdict::refuse(Refusal::FellOver(fallen)) }
}

/// `drained` are those that the roll has just had out. Any other's draining target is someone else's doing.
fn are_ready(awaited: &[Awaited], drained: &[InstanceId], terms: &ReadyTerms, look: &Look) -> Verdict {
    let asks_for_them = |&(candidate, had): &Awaited| {
        let groups = groups_now(had.filter(|_| terms.until == Until::Settled), look)?;
        Ok(Verdict::of_each(groups, |group| match group {
            Ok(group) => required::wants(candidate, group, look),
            Err(gone) => Ok(Verdict::wait_for(candidate.id(), InstanceWait::UnknownGroup(gone.name().into()))),
        }))
    };
    let ids = Vec::from_iter(awaited.iter().map(|(candidate, _)| candidate.id().clone()));
    ready::judge_calling(&ids, |id| drained.contains(id), terms, look)
        .and(Verdict::of_each::<_, Result<_, Missing>>(awaited, asks_for_them))
}

/// Each of the groups, or the namesake that has replaced it, or else the ID of the one that is gone.
pub fn groups_now<'a>(
    had: Option<&'a BTreeSet<GroupId>>,
    look: &'a Look,
) -> Result<Vec<Result<&'a Group, &'a GroupId>>, Missing> {
    let now = |id: &'a GroupId| {
        if let Some(group) = look.directory.group(id) {
            return Ok(Ok(group));
        }
        look.knows_every_group()?;
        Ok(look.directory.groups().find(|new| (new.name(), new.id.account()) == (id.name(), id.account())).ok_or(id))
    };
    had.into_iter().flatten().map(now).collect()
}
