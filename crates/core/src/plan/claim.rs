//! What one instance's tags ask of one group, and whether the group lets it in.

use std::collections::BTreeSet;

use super::{Arrival, Candidate, InstanceStatus, ProblemKind, Reason, Ruling, Snapshot};
use crate::model::{Directory, Endpoint, Group, Policy, Rejoin, Target, Unfit};

/// What an instance's tags come to in one group, whatever state the instance is in.
#[derive(Default)]
pub struct WantedTargets {
    /// `None` is the group's own port.
    pub ports: BTreeSet<Option<u16>>,
    pub is_admitted: bool,
    /// There are none unless it is admitted.
    pub targets: BTreeSet<Target>,
    pub unfit: BTreeSet<Unfit>,
}

impl WantedTargets {
    pub fn new(candidate: &Candidate, group: &Group, directory: &Directory) -> Self {
        let mut wanted = Self { ports: candidate.ports_in(group, directory), ..Self::default() };
        let Some(policy) = directory.policy(&group.id) else { return wanted };
        wanted.is_admitted = policy.admits(candidate.instance.profile.as_deref());
        if wanted.is_admitted
            && let Some(interface) = interface(group, policy)
        {
            for port in &wanted.ports {
                match group.target_for(&candidate.instance, *port, interface) {
                    Ok(target) if policy.ignores(&target.endpoint.host) => {
                        wanted.unfit.insert(Unfit::IgnoredAddress(target.endpoint.host.to_string()))
                    }
                    Ok(target) => wanted.targets.insert(target),
                    Err(unfit) => wanted.unfit.insert(unfit),
                };
            }
        }
        wanted
    }
}

pub struct Claim<'a> {
    pub candidate: &'a Candidate,
    pub is_tagged: bool,
    /// By an entry, or because the group selects it.
    pub names_group: bool,
    pub is_admitted: bool,
    /// The targets that it should have. There are none while it is leaving or not admitted.
    pub targets: BTreeSet<Target>,
    pub unfit: BTreeSet<Unfit>,
    is_selected: bool,
    /// The group leaves it to others to put members back, and nothing new asks for this one.
    waits_to_be_called: bool,
}

impl<'a> Claim<'a> {
    pub fn new(candidate: &'a Candidate, snapshot: Snapshot, policy: &Policy) -> Self {
        let Snapshot { directory, group, .. } = snapshot;
        let WantedTargets { ports, is_admitted, mut targets, mut unfit } =
            WantedTargets::new(candidate, group, directory);
        if candidate.is_leaving() {
            (targets, unfit) = Default::default();
        }
        let rejoins_manually = policy.rejoin == Ok(Rejoin::Manual);
        Self {
            candidate,
            is_tagged: candidate.is_tagged_for(group, directory),
            names_group: !ports.is_empty(),
            is_admitted,
            targets,
            unfit,
            is_selected: directory.selects(group, &candidate.instance),
            waits_to_be_called: rejoins_manually && !candidate.is_called_for() && !snapshot.is_retagged,
        }
    }

    pub fn wanted(&self, endpoint: &Endpoint) -> Option<&Target> {
        self.targets.iter().find(|target| target.endpoint == *endpoint)
    }

    /// For a target that it should have, and that is not listed.
    pub fn when_absent(&self) -> Ruling {
        if self.waits_to_be_called && !self.candidate.is_fresh() {
            return Ruling::Problem(ProblemKind::LeftOut(self.candidate.id().clone()));
        }
        Ruling::Change(Reason::Arrival(if self.is_selected { Arrival::Selected } else { Arrival::Tagged }))
    }

    /// For a target that it should have, and that is draining.
    pub fn when_draining(&self) -> Ruling {
        match self.candidate.status {
            InstanceStatus::Running if self.waits_to_be_called => {
                Ruling::Problem(ProblemKind::LeftOut(self.candidate.id().clone()))
            }
            InstanceStatus::Running if !self.candidate.may_cancel_drain() => {
                Ruling::Problem(ProblemKind::DrainNotCancelled)
            }
            InstanceStatus::Running => Ruling::Change(Reason::Arrival(Arrival::DrainCancelled)),
            _ => Ruling::Leaving,
        }
    }

    pub fn refusal(&self) -> Option<ProblemKind> {
        let (profile, may_show_soon) = (self.candidate.instance.profile.clone(), self.candidate.is_profile_in_doubt());
        (self.names_group && !self.is_admitted).then_some(ProblemKind::NotAdmitted { profile, may_show_soon })
    }
}

/// `None` if the group needs the tag and it cannot be read.
pub fn interface(group: &Group, policy: &Policy) -> Option<u16> {
    if group.holds_addresses() { policy.interface.clone().ok() } else { Some(0) }
}
