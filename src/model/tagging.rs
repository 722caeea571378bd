//! The tags on an instance, or inherited from its Spot request.

use super::{Entry, Instance, Selector, Tags, Typed, read_entries, read_word};

pub const GROUPS_KEY: &str = "targetsync:groups";
pub const DRAIN_KEY: &str = "targetsync:drain";

/// Tells our tag keys from the rest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Keys {
    pub groups: String,
}

impl Default for Keys {
    fn default() -> Self {
        Self { groups: GROUPS_KEY.to_owned() }
    }
}

impl Keys {
    pub fn lists_groups(&self, key: &str) -> bool {
        key.strip_prefix(&self.groups).is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
    }

    pub fn is_ours(&self, key: &str) -> bool {
        self.lists_groups(key) || key == DRAIN_KEY
    }

    pub fn any_lists_groups(&self, tags: &Tags) -> bool {
        tags.keys().any(|key| self.lists_groups(key))
    }

    /// Whether a key was probably meant to be ours.
    pub fn is_near_miss(&self, key: &str) -> bool {
        let plain = key.trim().to_lowercase();
        !self.is_ours(key) && (plain.starts_with("targetsync") || plain.starts_with(&self.groups.to_lowercase()))
    }

    /// Drops the tags that no rule or report uses, which are most of a large fleet's memory.
    pub fn reduce(&self, tags: &mut Tags) {
        let shown = [Instance::NAME_KEY, Instance::AUTO_SCALING_KEY];
        tags.retain(|key, _| self.is_ours(key) || shown.contains(&key.as_str()) || self.is_near_miss(key));
    }
}

#[derive(Clone, Debug)]
pub struct Tagging {
    /// Whether it has a groups key at all. A tagged instance may have no entry.
    pub tagged: bool,
    pub entries: Vec<Entry>,
    pub entries_inherited: bool,
    pub drain: Typed<bool>,
    pub drain_inherited: bool,
}

impl Tagging {
    pub fn read(keys: &Keys, own: &Tags, request: Option<&Tags>) -> Self {
        let inherited = request.filter(|tags| !keys.any_lists_groups(own) && keys.any_lists_groups(tags));
        let lists = inherited.unwrap_or(own);
        let values = lists.iter().filter(|(key, _)| keys.lists_groups(key)).map(|(_, value)| value);
        let mut entries: Vec<Entry> = values.flat_map(|value| read_entries(value)).collect();
        entries.shrink_to_fit();
        let drain = own.get(DRAIN_KEY).or_else(|| request?.get(DRAIN_KEY));
        Self {
            tagged: keys.any_lists_groups(lists),
            entries,
            entries_inherited: inherited.is_some(),
            drain: drain.map_or(Ok(false), |text| read_word(text)),
            drain_inherited: drain.is_some() && !own.contains_key(DRAIN_KEY),
        }
    }

    pub fn uses_labels(&self) -> bool {
        self.entries.iter().any(|entry| matches!(entry.meaning, Ok((Selector::Label(_), _))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::tags;

    #[test]
    fn own_keys_win_over_the_requests_one_kind_at_a_time() {
        let request = tags(&[(GROUPS_KEY, "theirs"), (DRAIN_KEY, " TRUE ")]);
        for (own, entries, drain) in [
            (&[][..], &["theirs"][..], Ok(true)),
            (&[(GROUPS_KEY, "")], &[], Ok(true)),
            (&[("targetsync:groups:b", "b"), ("targetsync:groups:a", "a")], &["a", "b"], Ok(true)),
            (&[(DRAIN_KEY, "false")], &["theirs"], Ok(false)),
            (&[(DRAIN_KEY, "yes")], &["theirs"], Err("yes".to_owned())),
            (&[("Targetsync:Groups", "a"), ("targetsync:groupsx", "b")], &["theirs"], Ok(true)),
        ] {
            let read = Tagging::read(&Keys::default(), &tags(own), Some(&request));
            assert_eq!(read.entries.iter().map(|entry| entry.text.as_str()).collect::<Vec<_>>(), entries);
            assert_eq!((read.tagged, read.drain), (true, drain), "{own:?}");
        }
    }
}
