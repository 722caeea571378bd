//! The groups in which a drain seeks an instance, beyond those that it asks for.

use std::collections::BTreeSet;

use crate::model::{Directory, Group, GroupId, Selector};
use crate::plan::Candidate;

/// The most groups of one account that are searched for an instance whose tags are sound. Each costs a call.
pub const SEARCH_LIMIT: usize = 100;

pub fn groups_of_ours(directory: &Directory) -> impl Iterator<Item = &Group> {
    directory.groups_in(None).filter(|group| directory.policy(&group.id).is_some_and(|policy| policy.has_a_key_of_ours))
}

/// Those that the lender lends us or may have taken back: a group that it has lent to another is that one's to clear.
pub fn groups_on_loan<'d>(lender: &str, candidate: &Candidate, directory: &'d Directory) -> Vec<&'d Group> {
    let is_named = |group: &Group| {
        let mut selectors = candidate.faulty_entries(directory).flat_map(|entry| &entry.meaning);
        selectors
            .any(|(selector, _)| matches!(selector, Selector::Name(name) if name.eq_ignore_ascii_case(group.name())))
    };
    let may_be_ours = |group: &&Group| {
        let Some(policy) = directory.policy(&group.id) else { return false };
        let is_anothers = policy.account.is_some() && group.why_not_ours(policy).is_some();
        is_named(group) || (policy.has_a_key_of_ours && !is_anothers)
    };
    let groups = directory.groups().filter(|group| group.lender() == Some(lender) && group.holds_addresses());
    groups.filter(may_be_ours).collect()
}

/// Whether its tags can be trusted to tell where it is.
pub fn is_sound(candidate: &Candidate, directory: &Directory) -> bool {
    let is_emptied = candidate.tagging.tagged && candidate.tagging.entries.is_empty();
    !is_emptied && !candidate.is_request_unseen() && candidate.mistake(directory).is_none()
}

/// It may be on its way out of a group that it does not name, or be there despite a typo.
pub fn groups_to_search<'g>(
    candidate: &Candidate,
    ours: &[&'g Group],
    directory: &Directory,
    searches_all: bool,
) -> BTreeSet<&'g GroupId> {
    let mut groups = Vec::from_iter(ours.iter().copied().filter(|group| group.could_hold(&candidate.instance)));
    if groups.len() > SEARCH_LIMIT && is_sound(candidate, directory) && !searches_all {
        // No tag of its own shows that a selector has been changed or spoilt.
        let has_selector = |group: &Group| directory.policy(&group.id).is_some_and(|policy| policy.select.is_some());
        groups.retain(|group| candidate.tagging.selectable && has_selector(group));
    }
    groups.into_iter().map(|group| &group.id).collect()
}
