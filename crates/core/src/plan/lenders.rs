//! Which lenders an instance may concern. One that cannot be read holds up those instances, and no others.

use std::collections::BTreeSet;

use super::{Candidate, Need};
use crate::model::{Account, Directory, Entry, Selector};

impl Candidate {
    /// Whether a read of this lender could add to the groups that it asks for.
    pub fn may_ask_more_of(&self, lender: &str, directory: &Directory) -> bool {
        let mut selectors = self.tagging.entries.iter().flat_map(|entry| &entry.meaning);
        self.tagging.selectable || selectors.any(|(selector, _)| directory.may_hide(lender, selector))
    }

    /// The read that it takes if one of its entries, though it can be read, leads to no group of our own.
    pub fn need_beyond_own_groups(&self, directory: &Directory) -> Option<Need> {
        let has_own = |entry: &Entry| self.groups_of(entry, directory).iter().any(|group| group.is_in_our_account());
        let lenders = BTreeSet::from_iter(directory.lenders().map(|(lender, _)| lender.clone()));
        let looks_beyond = self.tagging.entries.iter().any(|each| each.meaning.is_ok() && !has_own(each));
        (looks_beyond && !lenders.is_empty()).then_some(Need::Lenders(lenders))
    }

    /// Whether the meaning of one of its entries rests on groups, a lender's or our own, that have not been read.
    pub fn has_an_entry_in_doubt(&self, directory: &Directory) -> bool {
        let mut unresolved = self.faulty_entries(directory).flat_map(|entry| &entry.meaning);
        let lacks_a_label = unresolved.any(|(selector, _)| matches!(selector, Selector::Label(_)));
        self.lender_in_doubt(directory).is_some() || (lacks_a_label && directory.with_unread_tags().next().is_some())
    }

    /// An unread lender on which the whole meaning of one of its entries rests.
    pub fn lender_in_doubt<'a>(&self, directory: &'a Directory) -> Option<&'a Account> {
        self.tagging.entries.iter().find_map(|entry| {
            let ((selector, _), groups) = (entry.meaning.as_ref().ok()?, self.groups_of(entry, directory));
            directory.unread_lenders().find(|lender| match groups.is_empty() {
                true => directory.may_hide(lender, selector),
                false => groups.iter().all(|group| group.lender() == Some(lender)),
            })
        })
    }
}
