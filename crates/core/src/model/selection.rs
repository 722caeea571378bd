//! The value of `targetsync:select`: the tags by which a group chooses instances.

use std::collections::{BTreeMap, BTreeSet};

use super::Tags;

/// Each key, with the values that match it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection(BTreeMap<String, BTreeSet<String>>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BadSelection {
    /// Carries the whole text.
    Unreadable(String),
    KeyNotAllowed(String),
}

impl Selection {
    pub fn read(text: &str, allowed_keys: &BTreeSet<String>) -> Result<Self, BadSelection> {
        let unreadable = || BadSelection::Unreadable(text.to_owned());
        let mut pairs: Vec<(&str, String)> = Vec::new();
        for word in text.split_whitespace() {
            match word.split_once('=') {
                Some(("", _)) => return Err(unreadable()),
                Some((key, _)) if !allowed_keys.contains(key) => {
                    return Err(BadSelection::KeyNotAllowed(key.to_owned()));
                }
                Some((key, value)) => pairs.push((key, value.to_owned())),
                None => match pairs.last_mut() {
                    Some((_, value)) if !value.is_empty() => *value += &format!(" {word}"),
                    _ => return Err(unreadable()),
                },
            }
        }
        let mut wanted: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for (key, value) in pairs {
            wanted.entry(key.to_owned()).or_default().insert(value);
        }
        // With no key at all, every instance would match.
        if wanted.is_empty() { Err(unreadable()) } else { Ok(Self(wanted)) }
    }

    pub fn matches(&self, tags: &Tags) -> bool {
        self.0.iter().all(|(key, values)| tags.get(key).is_some_and(|value| values.contains(value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::tags;

    fn read(text: &str) -> Result<Selection, BadSelection> {
        Selection::read(text, &["Role".into(), "Env".into()].into())
    }

    #[test]
    fn every_key_must_match_one_of_its_values_exactly() {
        let selection = read(" Role=web  Role=Front End Env=prod Role=a=b").unwrap();
        for (role, env, matches) in [
            ("web", "prod", true),
            ("Front End", "prod", true),
            ("a=b", "prod", true),
            ("Front", "prod", false),
            ("web", "Prod", false),
        ] {
            assert_eq!(selection.matches(&tags(&[("Role", role), ("Env", env)])), matches, "{role} {env}");
        }
        assert!(
            !selection.matches(&tags(&[("Role", "web")]))
                && !read("Role=*").unwrap().matches(&tags(&[("Role", "web")]))
        );
    }

    #[test]
    fn a_doubtful_selector_selects_nothing() {
        for text in ["", "web", "Role = web", "Role= web", "=web"] {
            assert_eq!(read(text), Err(BadSelection::Unreadable(text.into())));
        }
        assert_eq!(read("role=web"), Err(BadSelection::KeyNotAllowed("role".into())));
    }
}
