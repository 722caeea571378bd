//! The tag keys, and how a misspelt one is told.

use std::collections::BTreeSet;

use super::{Instance, Tags};

pub const GROUPS_KEY: &str = "targetsync:groups";
pub const DRAIN_KEY: &str = "targetsync:drain";
pub const CHANGE_KEY: &str = "targetsync:change";
pub const MODE_KEY: &str = "targetsync:mode";
pub const LABELS_KEY: &str = "targetsync:labels";
pub const FLOOR_KEY: &str = "targetsync:min-healthy";
pub const ZONE_FLOOR_KEY: &str = "targetsync:min-healthy-per-zone";
pub const READY_KEY: &str = "targetsync:ready";
pub const INTERFACE_KEY: &str = "targetsync:interface";
pub const SELECT_KEY: &str = "targetsync:select";
pub const ADMIT_KEY: &str = "targetsync:admit";
pub const REJOIN_KEY: &str = "targetsync:rejoin";
pub const IGNORE_KEY: &str = "targetsync:ignore";
pub const ACCOUNT_KEY: &str = "targetsync:account";
pub const TEAM_KEY: &str = "targetsync:team";

const KEYS_OF_A_GROUP: [&str; 12] = [
    MODE_KEY,
    LABELS_KEY,
    FLOOR_KEY,
    ZONE_FLOOR_KEY,
    READY_KEY,
    INTERFACE_KEY,
    SELECT_KEY,
    ADMIT_KEY,
    REJOIN_KEY,
    IGNORE_KEY,
    ACCOUNT_KEY,
    TEAM_KEY,
];
const PREFIX: &str = "targetsync:";

/// The keys on an instance that targetsync reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Keys {
    pub groups: String,
    /// Those by which a group may select instances.
    pub select: BTreeSet<String>,
}

impl Default for Keys {
    fn default() -> Self {
        Self { groups: GROUPS_KEY.to_owned(), select: BTreeSet::new() }
    }
}

impl Keys {
    /// The spellings of our prefix that a sweep searches for. EC2's filters cannot ignore letter case.
    pub const LIKELY_PREFIXES: [&str; 5] = [PREFIX, "Targetsync:", "TargetSync:", "targetSync:", "TARGETSYNC:"];

    pub fn lists_groups(&self, key: &str) -> bool {
        is_or_extends(key, &self.groups)
    }

    pub fn is_ours(&self, key: &str) -> bool {
        self.lists_groups(key) || key == DRAIN_KEY || self.select.contains(key)
    }

    pub fn any_lists_groups(&self, tags: &Tags) -> bool {
        tags.keys().any(|key| self.lists_groups(key))
    }

    pub fn any_can_select(&self, tags: &Tags) -> bool {
        self.select.iter().any(|key| tags.contains_key(key))
    }

    /// A group's key on an instance is not misspelt: a provider's default tags reach both.
    pub fn is_misspelt(&self, key: &str) -> bool {
        let plain = key.trim().to_lowercase();
        let resembles_ours = has_our_prefix(&plain) || is_or_extends(&plain, &self.groups.to_lowercase());
        resembles_ours && !self.is_ours(key) && key != CHANGE_KEY && !KEYS_OF_A_GROUP.contains(&key)
    }

    pub fn misspelt_in<'a>(&'a self, tags: &'a Tags) -> impl Iterator<Item = MisspeltKey> {
        let misspelt = tags.keys().filter(|key| self.is_misspelt(key));
        misspelt.map(|key| MisspeltKey::among(key, &[&self.groups, DRAIN_KEY, CHANGE_KEY, TEAM_KEY]))
    }

    /// Drops the tags that no rule or report uses, which are most of a large fleet's memory.
    pub fn drop_unused(&self, tags: &mut Tags) {
        let shown = [Instance::NAME_KEY, Instance::AUTO_SCALING_KEY, CHANGE_KEY, TEAM_KEY];
        tags.retain(|key, _| self.is_ours(key) || shown.contains(&key.as_str()) || self.is_misspelt(key));
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MisspeltKey {
    pub typed: String,
    pub nearest: String,
}

impl MisspeltKey {
    fn among(typed: &str, known: &[&str]) -> Self {
        let distance = |known: &&&str| strsim::levenshtein(&known.to_lowercase(), &typed.to_lowercase());
        let nearest = known.iter().min_by_key(distance).copied().unwrap_or_default();
        Self { typed: typed.to_owned(), nearest: nearest.to_owned() }
    }

    pub fn on_group(tags: &Tags) -> impl Iterator<Item = Self> {
        let is_known = |key: &str| KEYS_OF_A_GROUP.contains(&key) || Keys::default().is_ours(key);
        let misspelt = tags.keys().filter(move |key| resembles_our_keys(key) && !is_known(key));
        misspelt.map(|key| Self::among(key, &KEYS_OF_A_GROUP))
    }
}

fn is_or_extends(key: &str, base: &str) -> bool {
    key.strip_prefix(base).is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
}

pub(super) fn resembles_our_keys(key: &str) -> bool {
    has_our_prefix(&key.trim().to_lowercase())
}

/// Allows one slip in the prefix itself, as in `targetsnyc:` or `targetsync-`. The key must be in lower case.
fn has_our_prefix(key: &str) -> bool {
    let mut starts = (PREFIX.len() - 1..=PREFIX.len() + 1).filter_map(|length| key.get(..length));
    let is_near = |start| strsim::osa_distance(start, PREFIX) <= 1;
    key.starts_with(PREFIX) || (key.starts_with('t') && starts.any(is_near))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_misspelt_if_it_resembles_ours_and_means_nothing() {
        let (default, custom) = (Keys::default(), Keys { groups: "lb".into(), ..Keys::default() });
        for key in
            ["targetsync:group", "TargetSync:Groups", "targetsync:groups ", "targetsnyc:groups", "targetsync-groups"]
        {
            assert!(default.is_misspelt(key), "{key}");
        }
        for key in [GROUPS_KEY, "targetsync:groups:b", DRAIN_KEY, MODE_KEY, "TargetGroup", "target:groups", "Name"] {
            assert!(!default.is_misspelt(key), "{key}");
        }
        assert_eq!(["LB", "Lb:2", GROUPS_KEY, "lbx"].map(|key| custom.is_misspelt(key)), [true, true, true, false]);
    }
}
