//! Whose target is it? Every path asks here.
//!
//! An instance ID names its owner. An address is unique only within one VPC, and passes on when its instance ends.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::claim::WantedTargets;
use super::{Candidate, InstanceStatus};
use crate::model::{Directory, Group, Host, Target};

#[derive(Clone, Copy)]
pub struct Owner<'a> {
    pub candidate: &'a Candidate,
    pub ownership: Ownership,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// The target is its ID, or an address that it holds in the group's VPC. No other instance can have that.
    Unique,
    /// It is the best of the instances that were read, and one that was not read may be a better.
    BestKnown,
    /// It holds the address in another VPC and does not name the group, so it may be a mere twin.
    AddressAlone { has_twins: bool },
}

struct Holder<'a> {
    candidate: &'a Candidate,
    outside_vpc: bool,
}

pub struct Owners<'a> {
    directory: &'a Directory,
    group: &'a Group,
    holders: BTreeMap<Host, Vec<Holder<'a>>>,
}

impl<'a> Owners<'a> {
    pub fn new(
        directory: &'a Directory,
        group: &'a Group,
        candidates: impl IntoIterator<Item = &'a Candidate>,
    ) -> Self {
        let mut holders: BTreeMap<Host, Vec<Holder>> = BTreeMap::new();
        for candidate in candidates {
            for (host, outside_vpc) in group.hosts_of(&candidate.instance) {
                holders.entry(host).or_default().push(Holder { candidate, outside_vpc });
            }
        }
        Self { directory, group, holders }
    }

    /// An ignored address is nobody's here, even if it is on an instance's interface, as a pod's or a task's is.
    pub fn of(&self, target: &Target) -> Option<Owner<'a>> {
        let host = &target.endpoint.host;
        let holders = self.holders.get(host).filter(|_| !self.directory.ignores(self.group, host))?;
        let holding = |outside_vpc| {
            holders.iter().filter(move |holder| holder.outside_vpc == outside_vpc).map(|holder| holder.candidate)
        };
        // The zone `all` proves that an address is outside the VPC. A real zone proves nothing.
        let inside = if target.is_outside_vpc() { Vec::new() } else { Vec::from_iter(holding(false)) };
        let has_passed_on = |candidate: &Candidate| self.group.holds_addresses() && candidate.is_terminated();
        let live = inside.iter().copied().filter(|candidate| !has_passed_on(candidate));
        if let Some(candidate) = live.min_by_key(|candidate| candidate.is_departing()) {
            return Some(Owner { candidate, ownership: Ownership::Unique });
        }
        let naming = holding(true).filter(|candidate| !candidate.ports_in(self.group, self.directory).is_empty());
        if let Some(candidate) = naming.chain(inside).min_by_key(|candidate| Reverse(self.rank(candidate, target))) {
            return Some(Owner { candidate, ownership: Ownership::BestKnown });
        }
        // An instance that neither names the group nor shares its VPC can hold a removal, and never cause a departure.
        let staying: Vec<&Candidate> = holding(true).filter(|candidate| !candidate.is_leaving()).collect();
        let holds_removal = |candidate: &Candidate| {
            let is_starting = candidate.tagging.tagged && candidate.status == InstanceStatus::Pending;
            let is_undecided = matches!(candidate.status, InstanceStatus::NotInService(_));
            is_starting || is_undecided || candidate.is_request_unseen() || candidate.mistake(self.directory).is_some()
        };
        let candidate =
            staying.iter().copied().max_by_key(|candidate| (holds_removal(candidate), candidate.was_edited()))?;
        Some(Owner { candidate, ownership: Ownership::AddressAlone { has_twins: staying.len() > 1 } })
    }

    fn rank(&self, candidate: &Candidate, target: &Target) -> Rank {
        let wanted = WantedTargets::new(candidate, self.group, self.directory);
        Rank {
            stays: !candidate.is_leaving(),
            wants_this_target: wanted.targets.iter().any(|each| each.endpoint == target.endpoint),
            wants_its_port: wanted.ports.iter().any(|port| port.or(self.group.port) == target.endpoint.port),
        }
    }
}

/// How likely a target is to be an instance's. An earlier field outweighs the later ones.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    stays: bool,
    wants_this_target: bool,
    wants_its_port: bool,
}
