//! After work on drained instances: each is ready again or, if it has ended, others have taken its place.

use std::collections::{BTreeMap, BTreeSet};

use super::{InstanceWait, Look, Missing, Proof, ReadyTerms, Refusal, Until, Verdict, Wait, ready};
use crate::model::{GroupId, Health, Host, InstanceId, Readiness, Registration};
use crate::plan::{Departure, Need, Problem, readiness};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Headcount {
    pub healthy: usize,
    pub registered: usize,
}

/// For each instance, its groups as they were before it drained.
#[derive(Default)]
pub struct Census(BTreeMap<InstanceId, Vec<(GroupId, Headcount)>>);

#[derive(Clone, Copy)]
pub struct AfterWork<'a> {
    pub before: &'a Census,
    /// The work has only just ended, so a read that shows an instance stopped may be from before its start.
    pub reads_may_lag: bool,
}

impl From<&[Proof]> for Census {
    fn from(proofs: &[Proof]) -> Self {
        let mut census = Self::default();
        for proof in proofs {
            if let Proof::Counted(id, group, count) = proof {
                census.0.entry(id.clone()).or_default().push((group.clone(), *count));
            }
        }
        census
    }
}

pub fn count(id: &InstanceId, look: &Look) -> Result<Verdict, Missing> {
    let Some(candidate) = look.instances.get(id).filter(|each| !each.is_ending()) else { return Ok(Verdict::done()) };
    if candidate.is_request_unseen() {
        return Ok(Verdict::wait_for(id, InstanceWait::SpotRequest));
    }
    look.knows_groups_of(candidate)?;
    Ok(Verdict::of_each(BTreeSet::from_iter(candidate.groups(&look.directory).map(|group| &group.id)), |group| {
        let targets = &look.read(group, &[Need::Targets])?.targets;
        let healthy = targets.iter().filter(|listed| listed.health == Health::Healthy).count();
        let registered = targets.iter().filter(|listed| listed.health != Health::Draining).count();
        Ok(Verdict::proved(Proof::Counted(id.clone(), group.clone(), Headcount { healthy, registered })))
    }))
}

pub fn judge(ids: &[InstanceId], terms: &ReadyTerms, after: AfterWork, look: &Look) -> Verdict {
    // EC2 listed each before the work, so one that it lists no more has ended.
    let state =
        |id: &InstanceId| look.instances.get(id).filter(|each| !each.is_ending()).map(|each| each.instance.state);
    let (up, others): (Vec<_>, Vec<_>) =
        ids.iter().cloned().partition(|id| state(id).is_some_and(|state| !state.is_down()));
    let others = Verdict::of_each(&others, |id| match state(id) {
        // It keeps its drain tag, so that it does not serve if someone starts it.
        Some(state) if after.reads_may_lag => Verdict::wait_for(id, InstanceWait::Down(state)),
        Some(state) => Verdict::refuse(Refusal::Departing(id.clone(), Departure::Down(state))),
        None => {
            let groups = after.before.0.get(id).filter(|_| terms.until == Until::Settled).into_iter().flatten();
            Verdict::of_each(groups, |(group, before)| has_successors(group, id, *before, look))
        }
    });
    others.and(ready::judge(&up, terms, look))
}

/// A successor counts only once it is what the group calls ready.
fn has_successors(group: &GroupId, ended: &InstanceId, before: Headcount, look: &Look) -> Result<Verdict, Missing> {
    let read = look.read(group, &[Need::GroupTags, Need::Targets])?;
    let asked = match look.directory.policy(group).map_or(Ok(Readiness::Healthy), readiness) {
        Ok(asked) => asked,
        Err(why) => return Ok(Verdict::refuse(Refusal::CannotServe(Problem::new(why).within(group)))),
    };
    let mut demands = vec![(if asked == Readiness::Registered { Readiness::Healthy } else { asked }, before.healthy)];
    if asked == Readiness::Registered || !read.group.has_balancer() {
        demands.push((Readiness::Registered, before.registered));
    }
    Ok(Verdict::of_each(demands, |(asked, wanted)| {
        let counts = |listed: &&Registration| match asked {
            _ if listed.target.endpoint.host == Host::Instance(ended.clone()) => false,
            Readiness::Registered => listed.health != Health::Draining,
            _ => {
                listed.health == Health::Healthy && look.lacks_a_streak(group, &listed.target.endpoint, asked).is_none()
            }
        };
        match read.targets.iter().filter(counts).count() {
            found if found < wanted => Verdict::wait(Wait::TooFew { group: group.clone(), found, wanted, asked }),
            count => Verdict::proved(Proof::Healthy { group: group.clone(), count }),
        }
    }))
}
