//! After work on drained instances: each is ready again or, if it has ended, others have taken its place.

use std::collections::{BTreeMap, BTreeSet};

use super::findings::Findings;
use super::{Depth, Ground, InstanceWait, Proof, ReadyTerms, Refusal, Until, Wait, ready};
use crate::model::{GroupId, Health, Host, InstanceId, Readiness, Registration};
use crate::plan::{Departure, Problem, readiness};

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
            if let Proof::Of(id, Ground::Counted(group, count)) = proof {
                census.0.entry(id.clone()).or_default().push((group.clone(), *count));
            }
        }
        census
    }
}

pub fn take_census(ids: &[InstanceId], findings: &mut Findings) {
    let look = findings.look;
    for id in ids {
        let Some(candidate) = look.instances.get(id).filter(|candidate| !candidate.is_ending()) else {
            findings.prove(id, Ground::Gone);
            continue;
        };
        if candidate.is_request_unseen() {
            findings.wait_for(id, InstanceWait::SpotRequest);
        } else if candidate.depends_on_groups_tags() && !findings.has_every_groups_tags() {
            return;
        }
        findings.has_lenders_of(candidate);
        for group in BTreeSet::from_iter(candidate.groups(&look.directory).map(|group| &group.id)) {
            let Some(listing) = findings.listing(group, Depth::Targets) else { continue };
            let count = |counts: fn(&&Registration) -> bool| listing.targets.iter().filter(counts).count();
            let healthy = count(|listed| listed.health == Health::Healthy);
            let registered = count(|listed| listed.health != Health::Draining);
            findings.prove(id, Ground::Counted(group.clone(), Headcount { healthy, registered }));
        }
        findings.prove(id, Ground::NoOtherGroup);
    }
}

pub fn examine(ids: &[InstanceId], terms: &ReadyTerms, after: AfterWork, findings: &mut Findings) {
    let (look, mut living) = (findings.look, Vec::new());
    for id in ids {
        // EC2 listed it before the work, so one that it lists no more has ended.
        match look.instances.get(id).filter(|candidate| !candidate.is_ending()).map(|each| each.instance.state) {
            None => examine_ended(id, terms, after.before, findings),
            // It keeps its drain tag, so that it does not serve if someone starts it.
            Some(state) if state.is_down() && after.reads_may_lag => findings.wait_for(id, InstanceWait::Down(state)),
            Some(state) if state.is_down() => findings.refuse(Refusal::Departing(id.clone(), Departure::Down(state))),
            Some(_) => living.push(id.clone()),
        }
    }
    ready::examine(&living, terms, findings);
}

fn examine_ended(id: &InstanceId, terms: &ReadyTerms, before: &Census, findings: &mut Findings) {
    let groups = before.0.get(id).filter(|_| terms.until == Until::Settled);
    for (group, before) in groups.into_iter().flatten() {
        examine_group(group, id, *before, findings);
    }
    findings.prove(id, Ground::Gone);
}

/// A successor counts only once it is what the group calls ready.
fn examine_group(group: &GroupId, ended: &InstanceId, before: Headcount, findings: &mut Findings) {
    let look = findings.look;
    let Some(listing) = findings.listing(group, Depth::Tags) else { return };
    let asked = match look.directory.policy(group).map_or(Ok(Readiness::Healthy), readiness) {
        Ok(asked) => asked,
        Err(why) => return findings.refuse(Refusal::CannotServe(Problem::new(why).within(group))),
    };
    let is_unchecked = look.directory.group(group).is_some_and(|group| !group.has_balancer());
    let mut demands = vec![(if asked == Readiness::Registered { Readiness::Healthy } else { asked }, before.healthy)];
    if asked == Readiness::Registered || is_unchecked {
        demands.push((Readiness::Registered, before.registered));
    }
    for (asked, wanted) in demands {
        let counts = |listed: &&Registration| match asked {
            _ if listed.target.endpoint.host == Host::Instance(ended.clone()) => false,
            Readiness::Registered => listed.health != Health::Draining,
            _ => {
                listed.health == Health::Healthy && look.lacks_a_streak(group, &listed.target.endpoint, asked).is_none()
            }
        };
        match listing.targets.iter().filter(counts).count() {
            found if found < wanted => findings.wait_once(Wait::TooFew { group: group.clone(), found, wanted, asked }),
            count => findings.proofs.push(Proof::Healthy { group: group.clone(), count }),
        }
    }
}
