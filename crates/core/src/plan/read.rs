//! What can be read for a group, and what has been. The planner and the judge ask in the same terms.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::{Candidate, Lookup, Snapshot};
use crate::model::{Account, Attributes, Directory, Group, InstanceId, Registration};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// A new listing of our own groups.
    GroupNames,
    /// The same, with every group's tags.
    GroupLabels,
    /// These accounts' groups and their tags, as far as they can be read.
    Lenders(BTreeSet<Account>),
    /// The group's own tags, read afresh.
    GroupTags,
    Targets,
    /// The instances that a listing of the tagged fleet has for the group, and its targets as they are after that listing.
    Fleet,
    /// The same, from a new listing that can show that the group has no other member.
    WholeFleet,
    /// The instances behind all of the targets, read after the targets. They replace those read before.
    Members,
    /// The instances that name the group, and are not listed in it yet.
    Newcomers,
    /// The group's attributes, with its load balancer's say on crossing zones. A read that fails meets this need too.
    Attributes,
    /// Every instance whose Spot request shows a reclaim, if that can be had at once.
    Reclaims,
    /// These instances, read after the targets.
    Instances(BTreeSet<InstanceId>),
}

#[derive(Clone)]
pub struct GroupRead {
    pub group: Group,
    pub targets: Vec<Registration>,
    pub attributes: Lookup<Attributes>,
    pub candidates: Vec<Rc<Candidate>>,
    /// In the order in which they were read.
    pub met: Vec<Need>,
}

impl GroupRead {
    pub fn new(group: Group) -> Self {
        Self { group, targets: Vec::new(), attributes: Lookup::NotRead, candidates: Vec::new(), met: Vec::new() }
    }

    /// Lends it to the planner.
    pub fn ask<T>(&self, directory: &Directory, question: impl FnOnce(Snapshot) -> T) -> T {
        question(self.snapshot(directory, &Vec::from_iter(self.candidates.iter().map(Rc::as_ref))))
    }

    pub(crate) fn snapshot<'a>(&'a self, directory: &'a Directory, candidates: &'a [&'a Candidate]) -> Snapshot<'a> {
        let Self { group, targets, attributes, .. } = self;
        Snapshot { directory, group, is_retagged: false, targets, attributes, candidates }
    }

    /// What a listing says of an instance does not replace a read of it.
    pub fn add_new(&mut self, listed: impl IntoIterator<Item = Rc<Candidate>>) {
        let known: BTreeSet<InstanceId> = self.candidates.iter().map(|each| each.id().clone()).collect();
        self.candidates.extend(listed.into_iter().filter(|each| !known.contains(each.id())));
    }

    /// Once the members have been read, the listing must not give a target to a departing instance that they do not show.
    pub fn add_newcomers(&mut self, mut listed: Vec<Rc<Candidate>>) {
        listed.retain(|each| {
            !each.is_departing() || !self.met.contains(&Need::Members) || !self.lists_an_address_of(each)
        });
        self.add_new(listed);
    }

    pub fn lists_an_address_of(&self, candidate: &Candidate) -> bool {
        self.group.holds_addresses() && self.targets_at(candidate).next().is_some()
    }

    /// The targets at the instance's ID or at one of its addresses. An address may be a twin's in another VPC.
    pub fn targets_at(&self, candidate: &Candidate) -> impl Iterator<Item = &Registration> {
        let hosts = self.group.hosts_of(&candidate.instance);
        self.targets.iter().filter(move |listed| hosts.iter().any(|(host, _)| *host == listed.target.endpoint.host))
    }

    pub(crate) fn need_to_confirm(&self, ids: impl Iterator<Item = InstanceId>) -> Option<Need> {
        need_to_confirm(&self.met, ids)
    }
}

/// The fleet's listing is older than the targets. A write judged by it could undo an event that was handled since.
pub(super) fn need_to_confirm(met: &[Need], ids: impl Iterator<Item = InstanceId>) -> Option<Need> {
    let was_read_again =
        |id: &InstanceId| met.iter().any(|need| matches!(need, Need::Instances(ids) if ids.contains(id)));
    let ids = BTreeSet::from_iter(ids.filter(|id| !was_read_again(id)));
    (!ids.is_empty()).then_some(Need::Instances(ids))
}
