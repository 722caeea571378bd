//! Whose problems a group's or an instance's are.

use std::sync::Arc;

use super::{TEAM_KEY, Tags};

/// In lower case, so that two spellings of a team ring the same alarm.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Team(Arc<str>);

impl Team {
    /// A blank name is no team.
    pub fn read(text: &str) -> Option<Self> {
        let name = text.trim().to_lowercase();
        (!name.is_empty()).then(|| Self(name.into()))
    }

    pub fn in_tags(tags: &Tags) -> Option<Self> {
        Self::read(tags.get(TEAM_KEY)?)
    }

    pub fn name(&self) -> &str {
        &self.0
    }
}
