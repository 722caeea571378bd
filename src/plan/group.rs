//! Decides one group: who joins, who goes, and who is left alone.

use std::collections::{BTreeMap, BTreeSet};

use super::floor::{self, Serving, Weight};
use super::{
    Arrival, Candidate, Decision, Departure, Hold, InstanceStatus, Lookup, Owner, Owners, ProblemKind, Proof, Reason,
    Removal, Verdict, closed, denied_read,
};
use crate::model::{
    Directory, Endpoint, Group, Health, INTERFACE_KEY, InstanceId, Phase, Policy, Registration, TagsRead, Target, Unfit,
};

#[derive(Clone, Copy)]
pub struct Snapshot<'a> {
    pub directory: &'a Directory,
    pub group: &'a Group,
    pub targets: &'a [Registration],
    /// A target of none of these instances counts as a stranger.
    pub candidates: &'a [&'a Candidate],
}

/// One decision for each target that is registered or wanted, and none if the group must not be written.
pub fn decide(snapshot: Snapshot) -> Vec<Decision> {
    let Snapshot { directory, group, targets, candidates } = snapshot;
    let Some(policy) = directory.policy(&group.id).filter(|policy| closed(group, policy).is_none()) else {
        return Vec::new();
    };
    let owners = Owners::new(directory, group, candidates.iter().copied());
    let rows: Vec<(&Registration, Option<Owner>)> =
        targets.iter().map(|listed| (listed, owners.of(&listed.target))).collect();
    let weights = Vec::from_iter(rows.iter().map(|(_, owner)| weight(*owner, group)));
    let rules = Rules {
        snapshot,
        policy,
        claims: candidates.iter().map(|candidate| (candidate.id(), Claim::new(candidate, snapshot, policy))).collect(),
        serving: Serving::among(targets, &weights),
    };

    let mut decisions: Vec<Decision> = rows.iter().map(|(listed, owner)| rules.listed(listed, *owner)).collect();
    floor::enforce(policy, &rules.serving, &weights, &mut decisions);
    decisions.extend(rules.absentees());
    for decision in &mut decisions {
        let claim = decision.instance.as_ref().map(|id| &rules.claims[id]);
        if claim.is_some_and(|claim| contradicts_its_event(claim.candidate, &decision.verdict)) {
            decision.verdict = Verdict::Unconfirmed;
        }
    }
    decisions
}

/// While a read differs from the tags in a new event, it may be stale. It must not undo what that change asked for.
fn contradicts_its_event(candidate: &Candidate, verdict: &Verdict) -> bool {
    match verdict {
        Verdict::Change(
            Reason::Departure(Departure::Drained)
            | Reason::Removal(Removal::TimedDrain(_))
            | Reason::Arrival(Arrival::Tagged),
        ) => candidate.tags_read == TagsRead::DiffersInDrain,
        Verdict::Change(Reason::Removal(_) | Reason::Arrival(_)) => candidate.tags_read >= TagsRead::DiffersInGroups,
        _ => false,
    }
}

fn weight(owner: Option<Owner>, group: &Group) -> Weight {
    let is_attached = |owner: Owner| owner.candidate.is_attached_to(group) == Some(true);
    Weight {
        departs: owner.is_some_and(|owner| owner.candidate.is_departing()),
        in_doubt: owner.is_some_and(|owner| owner.candidate.status == InstanceStatus::NotInService(Phase::Unknown)),
        is_stranger: !owner.is_some_and(|owner| is_known_to_be_tagged(owner) || is_attached(owner)),
    }
}

fn is_known_to_be_tagged(owner: Owner) -> bool {
    owner.candidate.tagging.tagged && !matches!(owner.proof, Proof::AddressAlone { .. })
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
        if let (Some(interface), false) = (interface(snapshot.group, policy), candidate.is_leaving()) {
            for port in ports {
                match snapshot.group.target_for(&candidate.instance, port, interface) {
                    Ok(target) => claim.targets.insert(target),
                    Err(unfit) => claim.unfit.insert(unfit),
                };
            }
        }
        claim
    }

    fn wanted(&self, endpoint: &Endpoint) -> Option<&Target> {
        self.targets.iter().find(|target| target.endpoint == *endpoint)
    }
}

/// `None` if the group needs the tag and it cannot be read.
fn interface(group: &Group, policy: &Policy) -> Option<u16> {
    if group.holds_addresses() { policy.interface.clone().ok() } else { Some(0) }
}

struct Rules<'a> {
    snapshot: Snapshot<'a>,
    policy: &'a Policy,
    claims: BTreeMap<&'a InstanceId, Claim<'a>>,
    serving: Serving<'a>,
}

impl Rules<'_> {
    fn listed(&self, listed: &Registration, owner: Option<Owner>) -> Decision {
        let claim = owner.map(|owner| &self.claims[owner.candidate.id()]);
        let wanted = claim.and_then(|claim| claim.wanted(&listed.target.endpoint));
        let verdict = match (listed.health, claim) {
            (Health::Draining, Some(claim)) if wanted.is_some() => draining(claim.candidate),
            (Health::Draining, _) => Verdict::Leaving,
            (_, Some(claim)) if let Some(verdict) = self.left_to_auto_scaling(claim, wanted.is_some()) => verdict,
            (_, Some(claim)) if claim.candidate.tagging.tagged => self.tagged(listed, claim, owner),
            _ => self.untagged(listed, owner.map(|owner| owner.candidate)),
        };
        // A target is registered in the zone that its instance calls for, and deregistered exactly as it is listed.
        let target = wanted.filter(|_| listed.health == Health::Draining).unwrap_or(&listed.target);
        Decision {
            target: Some(target.clone()),
            health: Some(listed.health),
            elb_reason: listed.reason.clone(),
            instance: owner.map(|owner| owner.candidate.id().clone()),
            is_conclusive: owner.is_some_and(|owner| owner.proof == Proof::Unique)
                && !claim.is_some_and(|claim| self.may_be_attached(claim)),
            verdict,
        }
    }

    /// Where Auto Scaling registers its own instances, targetsync would never put back one that does not name the group.
    fn left_to_auto_scaling(&self, claim: &Claim, is_wanted: bool) -> Option<Verdict> {
        let is_by_tags = match &claim.candidate.status {
            InstanceStatus::Running => !is_wanted,
            InstanceStatus::TimedDrain(_) | InstanceStatus::Departing(Departure::Drained) => !claim.names_group,
            _ => false,
        };
        match claim.candidate.is_attached_to(self.snapshot.group).filter(|_| is_by_tags) {
            Some(true) => Some(Verdict::Attached),
            None if is_by_tags && matches!(claim.candidate.scaling, Lookup::Failed(_)) => Some(Verdict::Waiting),
            _ => None,
        }
    }

    fn may_be_attached(&self, claim: &Claim) -> bool {
        let is_drained = claim.candidate.status == InstanceStatus::Departing(Departure::Drained);
        is_drained && !claim.names_group && claim.candidate.is_attached_to(self.snapshot.group).is_none()
    }

    fn tagged(&self, listed: &Registration, claim: &Claim, owner: Option<Owner>) -> Verdict {
        let may_be_new_stranger = listed.health == Health::Initial && !owner.is_some_and(is_known_to_be_tagged);
        match &claim.candidate.status {
            InstanceStatus::Departing(why) => Verdict::Change(Reason::Departure(why.clone())),
            InstanceStatus::Pending | InstanceStatus::NotInService(_) => Verdict::Waiting,
            InstanceStatus::TimedDrain(end) => Verdict::Change(Reason::Removal(Removal::TimedDrain(*end))),
            _ if claim.wanted(&listed.target.endpoint).is_some() => Verdict::Member,
            _ if let Some(hold) = self.doubt_about_tags(Some(claim.candidate)) => Verdict::held(hold),
            _ if may_be_new_stranger => Verdict::held(Hold::NewStranger),
            _ if claim.names_group => self.moved(listed, claim),
            _ => Verdict::Change(Reason::Removal(Removal::NotNamed)),
        }
    }

    fn untagged(&self, listed: &Registration, candidate: Option<&Candidate>) -> Verdict {
        if !self.policy.is_exclusive() {
            let advise = candidate.is_some_and(|each| each.lost_its_tag && !each.instance.state.is_down());
            return if advise { Verdict::Problem(ProblemKind::TagDeleted) } else { Verdict::Stranger };
        }
        match candidate.map(|candidate| &candidate.status) {
            Some(InstanceStatus::Departing(why)) => Verdict::Change(Reason::Departure(why.clone())),
            Some(InstanceStatus::NotInService(_)) => {
                candidate.and_then(denied_read).map_or(Verdict::Waiting, Verdict::Problem)
            }
            // A pending instance can have taken an address over, and must not get its traffic once it runs.
            Some(InstanceStatus::Pending) if !self.snapshot.group.holds_addresses() => Verdict::Waiting,
            _ if listed.health == Health::Initial => Verdict::held(Hold::NewStranger),
            _ if candidate.is_some_and(|candidate| candidate.request_unseen) => Verdict::held(Hold::UnseenRequest),
            _ if let Some(hold) = self.doubt_about_tags(candidate) => Verdict::held(hold),
            _ => Verdict::Change(Reason::Removal(Removal::Stranger)),
        }
    }

    fn doubt_about_tags(&self, candidate: Option<&Candidate>) -> Option<Hold> {
        match interface(self.snapshot.group, self.policy) {
            None => Some(Hold::UnreadableTag(INTERFACE_KEY.into())),
            Some(_) => candidate?.mistake(self.snapshot.directory).map(Hold::FaultyTags),
        }
    }

    /// The instance names the group, on another port or address than this one.
    fn moved(&self, listed: &Registration, claim: &Claim) -> Verdict {
        // Where no balancer reaches, the new port can never serve, and the old one has no traffic to lose.
        let ready = |target: &Target| self.serving.contains(&target.endpoint) || listed.health == Health::Unreached;
        if claim.unfit.is_empty() && claim.targets.iter().all(ready) {
            return Verdict::Change(Reason::Removal(Removal::Moved));
        }
        let is_starting =
            |new: &Registration| new.health == Health::Initial && claim.wanted(&new.target.endpoint).is_some();
        Verdict::held(Hold::PortMove { new_is_starting: self.snapshot.targets.iter().any(is_starting) })
    }

    /// The instances that name the group and are not listed in it.
    fn absentees(&self) -> Vec<Decision> {
        let mut seen: BTreeSet<&Endpoint> =
            self.snapshot.targets.iter().map(|listed| &listed.target.endpoint).collect();
        let mut decisions = Vec::new();
        let mut running =
            Vec::from_iter(self.claims.values().filter(|claim| claim.candidate.status == InstanceStatus::Running));
        // Where twins ask for one address, ELB takes it only from the instance in the group's VPC.
        running.sort_by_key(|claim| claim.targets.iter().any(Target::is_outside_vpc));
        for claim in running {
            let absent = |target: Option<&Target>, verdict| Decision {
                target: target.cloned(),
                health: None,
                elb_reason: None,
                instance: Some(claim.candidate.id().clone()),
                is_conclusive: true,
                verdict,
            };
            for target in claim.targets.iter().filter(|target| seen.insert(&target.endpoint)) {
                decisions.push(absent(Some(target), Verdict::Change(Reason::Arrival(Arrival::Tagged))));
            }
            // The group's own problem is reported by a sweep. Whoever waits for this instance needs it now.
            let unreadable = self.policy.interface.clone().err().filter(|_| self.snapshot.group.holds_addresses());
            if let Some(text) = unreadable.filter(|_| claim.names_group && claim.candidate.goal.is_some()) {
                decisions.push(absent(None, Verdict::Problem(ProblemKind::UnreadableInterface(text))));
            }
            for unfit in &claim.unfit {
                decisions.push(absent(None, Verdict::Problem(ProblemKind::Unfit(unfit.clone()))));
            }
        }
        decisions
    }
}

/// The target is draining, though its instance names it.
fn draining(candidate: &Candidate) -> Verdict {
    match candidate.status {
        InstanceStatus::Running if candidate.may_cancel_drain => {
            Verdict::Change(Reason::Arrival(Arrival::DrainCancelled))
        }
        InstanceStatus::Running => Verdict::Problem(ProblemKind::DrainNotCancelled),
        _ => Verdict::Leaving,
    }
}
