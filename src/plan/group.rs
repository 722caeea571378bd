//! Decides one group: who joins, who goes, and who is left alone.

use std::collections::{BTreeMap, BTreeSet};

use super::floor::{self, Serving};
use super::{
    Arrival, Candidate, Decision, Departure, Hold, InstanceStatus, ProblemKind, Reason, Removal, Verdict, closed,
};
use crate::model::{
    Directory, Endpoint, Group, Health, Host, INTERFACE_KEY, Policy, Registration, State, Target, Unfit,
};

#[derive(Clone, Copy)]
pub struct Snapshot<'a> {
    pub directory: &'a Directory,
    pub group: &'a Group,
    pub targets: &'a [Registration],
    /// A target of no instance here counts as a stranger. See [`Verdict::needs_whole_group`].
    pub candidates: &'a [&'a Candidate],
}

/// One decision for each target that is registered or wanted, and none if the group must not be written.
pub fn plan(snapshot: Snapshot) -> Vec<Decision> {
    let Snapshot { directory, group, targets, .. } = snapshot;
    let Some(policy) = directory.policy(&group.id).filter(|policy| closed(group, policy).is_none()) else {
        return Vec::new();
    };
    let claims: Vec<Claim> =
        snapshot.candidates.iter().map(|candidate| Claim::new(candidate, snapshot, policy)).collect();
    let planner = Planner::new(snapshot, policy, &claims);
    let owners: Vec<Option<&Claim>> = targets.iter().map(|listed| planner.owner(&listed.target)).collect();
    let rows = || targets.iter().zip(owners.iter().copied());

    let remaining = || rows().filter(|(_, owner)| !owner.is_some_and(|claim| claim.candidate.is_departing()));
    let serving = Serving::among(remaining().map(|(listed, _)| listed));
    let mut decisions: Vec<Decision> = rows()
        .map(|(listed, owner)| Decision {
            target: Some(listed.target.clone()),
            health: Some(listed.health),
            instance: owner.map(|claim| claim.candidate.id().clone()),
            verdict: planner.judge(listed, owner, &serving),
        })
        .collect();
    let strangers = remaining().filter(|(_, owner)| !owner.is_some_and(|claim| claim.candidate.tagging.tagged));
    floor::enforce(policy, &serving, &strangers.map(|(listed, _)| &listed.target.endpoint).collect(), &mut decisions);

    decisions.extend(planner.absentees(&claims));
    decisions
}

/// What one instance's tags ask of the group.
struct Claim<'a> {
    candidate: &'a Candidate,
    names_group: bool,
    targets: BTreeSet<Target>,
    unfit: BTreeSet<Unfit>,
}

impl<'a> Claim<'a> {
    fn new(candidate: &'a Candidate, snapshot: Snapshot, policy: &Policy) -> Self {
        let ports = candidate.ports_in(snapshot.group, snapshot.directory);
        let mut claim = Self { candidate, names_group: !ports.is_empty(), targets: [].into(), unfit: [].into() };
        if let (Some(interface), false) = (interface(snapshot.group, policy), candidate.is_departing()) {
            for port in ports {
                match snapshot.group.target_for(&candidate.instance, port, interface) {
                    Ok(target) => claim.targets.insert(target),
                    Err(unfit) => claim.unfit.insert(unfit),
                };
            }
        }
        claim
    }

    fn wants(&self, endpoint: &Endpoint) -> bool {
        self.targets.iter().any(|target| target.endpoint == *endpoint)
    }

    fn is_terminated(&self) -> bool {
        self.candidate.status == InstanceStatus::Departing(Departure::Down(State::Terminated))
    }
}

/// `None` if the group needs the tag and it cannot be read.
fn interface(group: &Group, policy: &Policy) -> Option<u16> {
    if group.holds_addresses() { policy.interface.clone().ok() } else { Some(0) }
}

struct Planner<'a> {
    snapshot: Snapshot<'a>,
    policy: &'a Policy,
    /// The instances that hold each host, and whether they hold it outside the group's VPC.
    holders: BTreeMap<Host, Vec<(&'a Claim<'a>, bool)>>,
}

impl<'a> Planner<'a> {
    fn new(snapshot: Snapshot<'a>, policy: &'a Policy, claims: &'a [Claim]) -> Self {
        let mut holders: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for claim in claims {
            for (host, outside) in snapshot.group.hosts_of(&claim.candidate.instance) {
                holders.entry(host).or_default().push((claim, outside));
            }
        }
        Self { snapshot, policy, holders }
    }

    fn holders(&self, target: &Target) -> impl Iterator<Item = (&'a Claim<'a>, bool)> {
        let all = self.holders.get(&target.endpoint.host).into_iter().flatten();
        all.map(|&(claim, outside)| (claim, outside == target.is_outside_vpc()))
    }

    /// An address can show on several instances: one that ended and its next holder, or two in different VPCs.
    fn owner(&self, target: &Target) -> Option<&'a Claim<'a>> {
        let plausible = self.holders(target).filter(|(claim, same_side)| *same_side || claim.names_group);
        let rank =
            |(claim, same_side): &(&Claim, bool)| (claim.wants(&target.endpoint), !claim.is_terminated(), *same_side);
        plausible.max_by_key(rank).map(|(claim, _)| claim)
    }

    fn judge(&self, listed: &Registration, owner: Option<&Claim>, serving: &Serving) -> Verdict {
        let wanted = owner.filter(|claim| claim.wants(&listed.target.endpoint));
        let status = owner.map(|claim| &claim.candidate.status);
        let tagged = owner.filter(|claim| claim.candidate.tagging.tagged);
        if listed.health == Health::Draining {
            return match wanted.filter(|_| status == Some(&InstanceStatus::Running)) {
                Some(claim) if claim.candidate.may_cancel_drain => {
                    Verdict::Change(Reason::Arrival(Arrival::DrainCancelled))
                }
                Some(_) => Verdict::Problem(ProblemKind::DrainNotCancelled),
                None => Verdict::Leaving,
            };
        }
        if tagged.is_none() && !self.policy.is_exclusive() {
            let advise =
                owner.is_some_and(|claim| claim.candidate.lost_its_tag && !claim.candidate.instance.state.is_down());
            return if advise { Verdict::Problem(ProblemKind::TagDeleted) } else { Verdict::Stranger };
        }
        match status {
            Some(InstanceStatus::Departing(why)) => self.departure(&listed.target, why),
            Some(InstanceStatus::Pending) => Verdict::Waiting,
            _ if wanted.is_some() => Verdict::Member,
            _ if interface(self.snapshot.group, self.policy).is_none() => {
                Verdict::held(Hold::UnreadableTag(INTERFACE_KEY.into()))
            }
            _ => match tagged {
                Some(claim) => self.unwanted(claim, listed, serving),
                None => stranger(owner, listed, self.snapshot.directory),
            },
        }
    }

    fn departure(&self, target: &Target, why: &Departure) -> Verdict {
        let certain = |(claim, same_side): (&Claim, bool)| same_side && !claim.is_terminated();
        if !self.snapshot.group.holds_addresses() || self.holders(target).any(certain) {
            Verdict::Change(Reason::Departure(why.clone()))
        } else {
            Verdict::DepartureByAddress(why.clone())
        }
    }

    /// A running, tagged instance on a port or in a group that its tags do not name.
    fn unwanted(&self, claim: &Claim, listed: &Registration, serving: &Serving) -> Verdict {
        if let Some(text) = claim.candidate.mistake(self.snapshot.directory) {
            return Verdict::held(Hold::FaultyTags(text));
        }
        if !claim.names_group {
            return Verdict::Change(Reason::Removal(Removal::NotNamed));
        }
        // Where no balancer reaches, the new port can never serve, and the old one has no traffic to lose.
        let ready = |target: &Target| serving.contains(&target.endpoint) || listed.health == Health::Unreached;
        if claim.unfit.is_empty() && claim.targets.iter().all(ready) {
            Verdict::Change(Reason::Removal(Removal::Moved))
        } else {
            Verdict::held(Hold::PortMove)
        }
    }

    /// The instances that name the group and are not listed in it.
    fn absentees(&self, claims: &[Claim]) -> Vec<Decision> {
        let mut seen: BTreeSet<&Endpoint> =
            self.snapshot.targets.iter().map(|listed| &listed.target.endpoint).collect();
        let mut decisions = Vec::new();
        for claim in claims {
            let running = claim.candidate.status == InstanceStatus::Running;
            let instance = || Some(claim.candidate.id().clone());
            for target in claim.targets.iter().filter(|target| running && seen.insert(&target.endpoint)) {
                let verdict = Verdict::Change(Reason::Arrival(Arrival::Tagged));
                decisions.push(Decision { target: Some(target.clone()), health: None, instance: instance(), verdict });
            }
            for unfit in claim.unfit.iter().filter(|_| running) {
                let verdict = Verdict::Problem(ProblemKind::Unfit(unfit.clone()));
                decisions.push(Decision { target: None, health: None, instance: instance(), verdict });
            }
        }
        decisions
    }
}

fn stranger(owner: Option<&Claim>, listed: &Registration, directory: &Directory) -> Verdict {
    let candidate = owner.map(|claim| claim.candidate);
    if listed.health == Health::Initial {
        Verdict::held(Hold::NewStranger)
    } else if candidate.is_some_and(|candidate| candidate.request_unseen) {
        Verdict::held(Hold::UnseenRequest)
    } else if let Some(text) = candidate.and_then(|candidate| candidate.mistake(directory)) {
        Verdict::held(Hold::FaultyTags(text))
    } else {
        Verdict::Change(Reason::Removal(Removal::Stranger))
    }
}
