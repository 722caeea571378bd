//! Decides one group: who joins, who goes, and who is left alone.

use std::collections::{BTreeMap, BTreeSet};

use super::claim::{Claim, interface};
use super::floor::{self, Floors, Serving, Weight};
use super::{
    Arrival, Candidate, Decision, Departure, Hold, InstanceStatus, Lookup, Owner, Owners, Ownership, ProblemKind,
    Reason, Removal, Ruling, Spread, bar_to_joining, closed, denied_read, incoming, unreadable_rules,
};
use crate::model::{
    Attributes, Directory, Endpoint, Group, Health, INTERFACE_KEY, InstanceId, Phase, Policy, Registration, State,
    TagsRead, Target,
};

#[derive(Clone, Copy)]
pub struct Snapshot<'a> {
    pub directory: &'a Directory,
    pub group: &'a Group,
    /// Whether a new event says that the group's tags have changed.
    pub is_retagged: bool,
    pub targets: &'a [Registration],
    /// Until they have been read, cross-zone balancing counts as off.
    pub attributes: &'a Lookup<Attributes>,
    /// A target of none of these instances counts as a stranger.
    pub candidates: &'a [&'a Candidate],
}

/// One decision for each target that is registered or wanted, and none if the group must not be written.
pub fn decide(snapshot: Snapshot) -> Vec<Decision> {
    let Some(rules) = Rules::new(snapshot) else { return Vec::new() };
    let listed = snapshot.targets.iter().zip(&rules.owners);
    let mut decisions: Vec<Decision> = listed.map(|(listed, owner)| rules.listed(listed, *owner)).collect();
    let floors = Floors::of(snapshot, rules.policy);
    floor::enforce(rules.policy, &floors, &rules.serving, &rules.weights, &mut decisions);
    decisions.extend(rules.absentees());
    incoming::wait_for_one(snapshot, &floors, &rules.weights, &mut decisions);
    decisions.into_iter().filter_map(|decision| rules.unless_in_doubt(decision)).collect()
}

/// Whether the group's attributes must be read: its decisions would differ if its traffic crossed zones.
pub fn turns_on_cross_zone(snapshot: Snapshot, decisions: &[Decision]) -> bool {
    let may_rest_on_a_zone = |decision: &Decision| match decision.ruling {
        Ruling::Problem(ProblemKind::Held(Hold::Floor { zone: Some(_), .. } | Hold::ForAnIncomingMember)) => true,
        _ => decision.would_wait_for_a_newcomer,
    };
    let crossing = &Some(Attributes { crosses_zones: Some(true), ..Attributes::default() }).into();
    matches!(snapshot.attributes, Lookup::NotRead)
        && decisions.iter().any(may_rest_on_a_zone)
        && decide(Snapshot { attributes: crossing, ..snapshot }) != decisions
}

/// The problem of a group that sets a floor, and has fewer serving targets.
pub fn below_floor(snapshot: Snapshot) -> Option<ProblemKind> {
    let floor = snapshot.directory.policy(&snapshot.group.id)?.floor.clone()?.ok()?;
    let rules = Rules::new(snapshot)?;
    let serving = rules.serving.count().min(Serving::for_now(snapshot.targets, &rules.weights).count());
    let more_are_starting = snapshot.targets.iter().any(|listed| listed.health == Health::Initial);
    (serving < floor).then_some(ProblemKind::BelowFloor { serving, floor, more_are_starting })
}

/// The instance and the zone of each target that counts for the floors.
pub fn those_that_stay<'a>(snapshot: Snapshot<'a>) -> Vec<(Option<InstanceId>, Option<&'a str>)> {
    let Some(rules) = Rules::new(snapshot) else { return Vec::new() };
    let stays = |(decision, weight): &(Decision, &Weight)| {
        let serves = decision.endpoint().is_some_and(|endpoint| rules.serving.contains(endpoint));
        serves && !weight.is_dead && decision.ruling.reason().is_none()
    };
    let listed = decide(snapshot).into_iter().zip(&rules.weights);
    listed.filter(stays).map(|(decision, weight)| (decision.instance, weight.zone_served())).collect()
}

/// It is empty for a group that must not be written.
pub fn spread(snapshot: Snapshot) -> Spread {
    Rules::new(snapshot).map(|rules| Spread::new(snapshot, &rules.weights)).unwrap_or_default()
}

struct Rules<'a> {
    snapshot: Snapshot<'a>,
    policy: &'a Policy,
    claims: BTreeMap<&'a InstanceId, Claim<'a>>,
    /// These two have an entry for each target.
    owners: Vec<Option<Owner<'a>>>,
    weights: Vec<Weight<'a>>,
    serving: Serving<'a>,
}

impl<'a> Rules<'a> {
    fn new(snapshot: Snapshot<'a>) -> Option<Self> {
        let Snapshot { directory, group, targets, candidates, .. } = snapshot;
        let policy = directory.policy(&group.id).filter(|policy| closed(group, policy).is_none())?;
        let claims =
            candidates.iter().map(|candidate| (candidate.id(), Claim::new(candidate, snapshot, policy))).collect();
        let index = Owners::new(directory, group, candidates.iter().copied());
        let owners = Vec::from_iter(targets.iter().map(|listed| index.of(&listed.target)));
        let weights =
            Vec::from_iter(targets.iter().zip(&owners).map(|(listed, owner)| weight(listed, *owner, snapshot)));
        Some(Self { snapshot, policy, claims, serving: Serving::among(targets, &weights), owners, weights })
    }

    fn listed(&self, listed: &Registration, owner: Option<Owner>) -> Decision {
        let claim = owner.map(|owner| &self.claims[owner.candidate.id()]);
        let wanted = claim.and_then(|claim| claim.wanted(&listed.target.endpoint));
        let may_be_a_twin = owner.is_some_and(|owner| matches!(owner.ownership, Ownership::AddressAlone { .. }));
        let ruling = match (listed.health, claim) {
            (Health::Draining, Some(claim)) if wanted.is_some() => claim.when_draining(),
            _ if self.policy.ignores(&listed.target.endpoint.host) => Ruling::Ignored,
            (Health::Draining, _) => Ruling::Leaving,
            (_, Some(claim)) if let Some(ruling) = self.left_to_auto_scaling(claim, wanted.is_some()) => ruling,
            (_, Some(claim)) if !may_be_a_twin && let Some(ruling) = self.not_admitted(claim) => ruling,
            (_, Some(claim)) if claim.is_tagged => self.tagged(listed, claim, may_be_a_twin),
            _ => self.untagged(listed, owner.map(|owner| owner.candidate)),
        };
        // A target is registered in the zone that its instance calls for, and deregistered exactly as it is listed.
        let target = match wanted {
            Some(wanted) if listed.health == Health::Draining => wanted,
            _ => &listed.target,
        };
        let is_unique = owner.is_some_and(|owner| owner.ownership == Ownership::Unique);
        Decision {
            target: Some(target.clone()),
            health: Some(listed.health),
            elb_reason: listed.reason.clone(),
            instance: owner.map(|owner| owner.candidate.id().clone()),
            is_conclusive: is_unique && !claim.is_some_and(|claim| self.may_be_attached(claim)),
            would_wait_for_a_newcomer: false,
            ruling,
        }
    }

    /// Where Auto Scaling registers its own instances, targetsync would never put back one that does not name the group.
    fn left_to_auto_scaling(&self, claim: &Claim, is_wanted: bool) -> Option<Ruling> {
        let is_by_tags = match &claim.candidate.status {
            InstanceStatus::Running => !is_wanted,
            InstanceStatus::TimedDrain(_) | InstanceStatus::Departing(Departure::Drained(_)) => !claim.names_group,
            _ => false,
        };
        if !is_by_tags {
            return None;
        }
        match claim.candidate.is_attached_to(self.snapshot.group) {
            Some(true) => Some(Ruling::Attached),
            None if matches!(claim.candidate.scaling, Lookup::Failed(_)) => Some(Ruling::Waiting),
            _ => None,
        }
    }

    fn may_be_attached(&self, claim: &Claim) -> bool {
        let is_drained = matches!(claim.candidate.status, InstanceStatus::Departing(Departure::Drained(_)));
        is_drained && !claim.names_group && claim.candidate.is_attached_to(self.snapshot.group).is_none()
    }

    /// Only the floor holds this removal. Any other hold rests on the instance's tags, which its owner can set at will.
    fn not_admitted(&self, claim: &Claim) -> Option<Ruling> {
        let is_ours_to_remove = claim.is_tagged || self.policy.is_exclusive();
        if claim.is_admitted || !is_ours_to_remove || claim.candidate.status != InstanceStatus::Running {
            return None;
        }
        let removal = Ruling::Change(Reason::Removal(Removal::NotAdmitted));
        Some(if claim.candidate.is_profile_in_doubt() { Ruling::Waiting } else { removal })
    }

    fn tagged(&self, listed: &Registration, claim: &Claim, may_be_a_twin: bool) -> Ruling {
        match &claim.candidate.status {
            InstanceStatus::Departing(why) => Ruling::Change(Reason::Departure(why.clone())),
            InstanceStatus::Pending | InstanceStatus::NotInService(_) => Ruling::Waiting,
            InstanceStatus::TimedDrain(why) => Ruling::Change(Reason::Removal(Removal::TimedDrain(why.clone()))),
            _ if claim.wanted(&listed.target.endpoint).is_some() => Ruling::Member,
            // A selected instance counts as tagged even so, and its request may name this port.
            _ if claim.candidate.is_request_unseen() => Ruling::held(Hold::UnseenRequest),
            _ if let Some(hold) = self.doubt_about_tags(Some(claim.candidate)) => Ruling::held(hold),
            _ if may_be_a_twin && listed.health == Health::Initial => Ruling::held(Hold::NewStranger),
            _ if claim.names_group => self.moved(listed, claim),
            _ => Ruling::Change(Reason::Removal(Removal::NotNamed)),
        }
    }

    fn untagged(&self, listed: &Registration, candidate: Option<&Candidate>) -> Ruling {
        if !self.policy.is_exclusive() {
            let advise = candidate.is_some_and(|each| each.has_lost_its_tag() && !each.instance.state.is_down());
            return if advise { Ruling::Problem(ProblemKind::TagDeleted) } else { Ruling::Stranger };
        }
        match candidate.map(|candidate| &candidate.status) {
            Some(InstanceStatus::Departing(why)) => Ruling::Change(Reason::Departure(why.clone())),
            Some(InstanceStatus::TimedDrain(why)) => Ruling::Change(Reason::Removal(Removal::TimedDrain(why.clone()))),
            Some(InstanceStatus::NotInService(_)) => {
                candidate.and_then(denied_read).map_or(Ruling::Waiting, Ruling::Problem)
            }
            // A pending instance can have taken an address over, and must not get its traffic once it runs.
            Some(InstanceStatus::Pending) if !self.snapshot.group.holds_addresses() => Ruling::Waiting,
            _ if listed.health == Health::Initial => Ruling::held(Hold::NewStranger),
            _ if candidate.is_some_and(|candidate| candidate.is_request_unseen()) => Ruling::held(Hold::UnseenRequest),
            _ if let Some(hold) = self.doubt_about_tags(candidate) => Ruling::held(hold),
            _ => Ruling::Change(Reason::Removal(Removal::Stranger)),
        }
    }

    fn doubt_about_tags(&self, candidate: Option<&Candidate>) -> Option<Hold> {
        match interface(self.snapshot.group, self.policy) {
            None => Some(Hold::UnreadableTag(INTERFACE_KEY.into())),
            Some(_) if let Some(lender) = candidate?.lender_in_doubt(self.snapshot.directory) => {
                Some(Hold::UnreadLender(lender.clone()))
            }
            Some(_) => candidate?.mistake(self.snapshot.directory).map(Hold::FaultyTags),
        }
    }

    /// The instance names the group, on another port or address than this one.
    fn moved(&self, listed: &Registration, claim: &Claim) -> Ruling {
        // Where no balancer reaches, the new port can never serve, and the old one has no traffic to lose.
        let ready = |target: &Target| self.serving.contains(&target.endpoint) || listed.health == Health::Unreached;
        if claim.unfit.is_empty() && claim.targets.iter().all(ready) {
            return Ruling::Change(Reason::Removal(Removal::Moved));
        }
        let is_starting =
            |new: &Registration| new.health == Health::Initial && claim.wanted(&new.target.endpoint).is_some();
        Ruling::held(Hold::PortMove { new_is_starting: self.snapshot.targets.iter().any(is_starting) })
    }

    /// The instances that name the group and are not listed in it.
    fn absentees(&self) -> Vec<Decision> {
        let mut seen: BTreeSet<&Endpoint> =
            self.snapshot.targets.iter().map(|listed| &listed.target.endpoint).collect();
        let mut running =
            Vec::from_iter(self.claims.values().filter(|claim| claim.candidate.status == InstanceStatus::Running));
        // Where twins ask for one address, ELB takes it only from the instance in the group's VPC.
        running.sort_by_key(|claim| claim.targets.iter().any(Target::is_outside_vpc));
        let mut decisions = Vec::new();
        for claim in running {
            let absent = |target: Option<&Target>, ruling| Decision {
                target: target.cloned(),
                health: None,
                elb_reason: None,
                instance: Some(claim.candidate.id().clone()),
                is_conclusive: true,
                would_wait_for_a_newcomer: false,
                ruling,
            };
            let missing = claim.targets.iter().filter(|target| seen.insert(&target.endpoint));
            decisions.extend(missing.map(|target| absent(Some(target), claim.when_absent())));
            decisions
                .extend(self.why_it_cannot_join(claim).into_iter().map(|kind| absent(None, Ruling::Problem(kind))));
        }
        decisions
    }

    fn why_it_cannot_join(&self, claim: &Claim) -> Vec<ProblemKind> {
        // A sweep reports the group's own problem once, and not for each instance.
        if bar_to_joining(self.snapshot.group, self.policy).is_some() {
            return Vec::new();
        }
        claim.unfit.iter().cloned().map(ProblemKind::Unfit).chain(claim.refusal()).collect()
    }

    /// Withholds a write that rests on a tag that cannot be trusted.
    fn unless_in_doubt(&self, mut decision: Decision) -> Option<Decision> {
        let candidate = decision.instance.as_ref().map(|id| self.claims[id].candidate);
        decision.ruling = match (decision.ruling, unreadable_rules(self.policy).next()) {
            (Ruling::Change(Reason::Arrival(_)), Some(_)) if decision.health.is_none() => return None,
            (Ruling::Change(Reason::Arrival(_)), Some(_)) => Ruling::Leaving,
            (Ruling::Change(Reason::Arrival(_)), None) if let Some(key) = self.policy.misspelt_admit() => {
                Ruling::Problem(ProblemKind::MisspeltKey(key.clone()))
            }
            (Ruling::Change(Reason::Removal(why)), Some((key, _))) if !matches!(why, Removal::TimedDrain(_)) => {
                Ruling::held(Hold::UnreadableTag(key.into()))
            }
            (Ruling::Change(Reason::Removal(why)), None)
                if let Some(key) = self.policy.misspelt_ignore().filter(|_| !matches!(why, Removal::TimedDrain(_))) =>
            {
                Ruling::held(Hold::UnreadableTag(key.typed.clone()))
            }
            (ruling, _) if candidate.is_some_and(|candidate| contradicts_its_event(candidate, &ruling)) => {
                Ruling::Unconfirmed
            }
            (ruling, _) => ruling,
        };
        Some(decision)
    }
}

/// While a read differs from the tags in a new event, it may be stale. It must not undo what that change asked for.
fn contradicts_its_event(candidate: &Candidate, ruling: &Ruling) -> bool {
    match ruling {
        Ruling::Change(
            Reason::Departure(Departure::Drained(_))
            | Reason::Removal(Removal::TimedDrain(_))
            | Reason::Arrival(Arrival::Tagged | Arrival::Selected),
        ) => candidate.tags_read == TagsRead::DiffersInDrain,
        Ruling::Change(Reason::Removal(_) | Reason::Arrival(_)) => candidate.tags_read >= TagsRead::DiffersInGroups,
        _ => false,
    }
}

fn weight<'a>(listed: &'a Registration, owner: Option<Owner<'a>>, snapshot: Snapshot) -> Weight<'a> {
    let Snapshot { directory, group, .. } = snapshot;
    let serves_every_zone = listed.target.is_outside_vpc();
    let listed_zone = listed.target.zone.as_deref().filter(|_| !serves_every_zone);
    let Some(Owner { candidate, ownership }) = owner else {
        let is_stranger = !directory.ignores(group, &listed.target.endpoint.host);
        let is_dead = group.holds_addresses() && is_stranger;
        return Weight {
            departs: false,
            can_wait: false,
            in_doubt: false,
            entry_in_doubt: false,
            is_stranger,
            is_dead,
            zone: listed_zone,
            serves_every_zone,
        };
    };
    let is_surely_tagged =
        candidate.is_tagged_for(group, directory) && !matches!(ownership, Ownership::AddressAlone { .. });
    Weight {
        departs: candidate.is_departing(),
        can_wait: candidate.can_wait_for_an_incoming_member(),
        in_doubt: candidate.status == InstanceStatus::NotInService(Phase::Unknown),
        entry_in_doubt: candidate.has_an_entry_in_doubt(directory),
        is_stranger: !is_surely_tagged && candidate.is_attached_to(group) != Some(true),
        is_dead: group.holds_addresses() && candidate.instance.state != State::Running,
        zone: candidate.instance.zone.as_deref().or(listed_zone),
        serves_every_zone,
    }
}
