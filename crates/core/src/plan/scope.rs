//! Which groups an instance's event concerns, and what must be read about the region's groups to find them.

use super::{Candidate, Departure, InstanceStatus};
use crate::model::{Directory, Group, Policy, Selector};

/// The most opted-in groups of one account that an event searches for an instance. Each costs a call; the sweep does the rest.
const SEARCH_LIMIT: usize = 25;

/// Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DirectoryNeed {
    Nothing,
    /// A listing of the groups that is newer than the events.
    Names,
    /// Which groups have opted in, or else that there are too many to search.
    OptIns,
    /// Every group's labels and selector. In a large account, those read in the last minute will do.
    Labels,
    /// Every group's labels, read after the events.
    FreshLabels,
}

/// Here and below, an `account` of `None` is our own account.
pub fn is_searchable(directory: &Directory, account: Option<&str>) -> bool {
    directory.opted_in().filter(|group| group.lender() == account).nth(SEARCH_LIMIT).is_none()
}

impl Candidate {
    /// Whether its event can lead to a write. If not, no group is read for it.
    pub fn concerns_groups(&self) -> bool {
        let is_undecided = matches!(self.status, InstanceStatus::Pending | InstanceStatus::NotInService(_));
        !is_undecided && (self.may_be_tagged() || self.tagging.selectable || self.was_edited())
    }

    pub fn directory_need(&self, account: Option<&str>, directory: &Directory) -> DirectoryNeed {
        // A name or label that leads nowhere may belong to a group that was made or labelled since the last look.
        let unresolved = || self.faulty_entries(directory).flat_map(|entry| &entry.meaning);
        if account.is_some_and(|account| !self.may_ask_more_of(account, directory) && !self.may_be_anywhere(directory))
        {
            DirectoryNeed::Nothing
        } else if unresolved().any(|(selector, _)| matches!(selector, Selector::Label(_))) {
            DirectoryNeed::FreshLabels
        } else if self.depends_on_groups_tags() {
            DirectoryNeed::Labels
        } else if self.may_be_anywhere(directory) {
            DirectoryNeed::OptIns
        } else if unresolved().next().is_some() {
            DirectoryNeed::Names
        } else {
            DirectoryNeed::Nothing
        }
    }

    /// A hook holds its instance until every group has drained it, so none is left to a later sweep.
    pub fn may_rely_on_remembered_groups(&self) -> bool {
        self.hooked_in().is_none() && !matches!(self.status, InstanceStatus::Departing(Departure::OutOfService(None)))
    }

    /// The groups to visit once `met` has been read. A departure does not wait to leave the groups already known.
    pub fn groups_to_visit<'a>(
        &self,
        account: Option<&str>,
        directory: &'a Directory,
        met: DirectoryNeed,
    ) -> Vec<&'a Group> {
        let is_met = self.directory_need(account, directory) <= met;
        if !is_met && !self.is_departing() && met == DirectoryNeed::Nothing {
            return Vec::new();
        }
        let searches = is_met && self.may_be_anywhere(directory) && is_searchable(directory, account);
        let searched = searches.then(|| directory.opted_in()).into_iter().flatten();
        let all = self.groups(directory).chain(searched).chain(self.former_selectors(account, directory));
        all.filter(|group| group.lender() == account).collect()
    }

    /// Whether its tags fail to tell where it is registered.
    fn may_be_anywhere(&self, directory: &Directory) -> bool {
        let unclear = || self.tagging.entries.is_empty() || self.mistake(directory).is_some();
        self.was_edited() || (self.may_be_tagged() && self.is_leaving() && unclear())
    }

    /// A misspelt groups key holds the instance in its groups, which must still hear that it leaves.
    fn may_be_tagged(&self) -> bool {
        self.tagging.tagged || (self.is_leaving() && !self.tagging.misspelt.is_empty())
    }

    /// The exclusive groups that may have selected a leaving instance, before their selector was changed or spoilt.
    fn former_selectors<'a>(&self, account: Option<&str>, directory: &'a Directory) -> Vec<&'a Group> {
        if !self.is_leaving() || !self.tagging.selectable {
            return Vec::new();
        }
        let are_few = is_searchable(directory, account);
        let may_have = |policy: &Policy| {
            policy.is_exclusive() && policy.select.as_ref().is_some_and(|read| are_few || read.is_err())
        };
        directory.opted_in().filter(|group| directory.policy(&group.id).is_some_and(may_have)).collect()
    }
}
