//! Who should hear of a problem or a change.

use super::Candidate;
use crate::model::{Directory, GroupId, Team};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Whose {
    /// The instance's `Name` tag.
    pub name: Option<Box<str>>,
    pub team: Option<Team>,
}

impl Whose {
    pub fn of_instance(candidate: &Candidate) -> Self {
        Self { name: candidate.instance.name().map(Box::from), team: candidate.tagging.team.clone() }
    }

    /// A group's team comes before that of its instance.
    pub fn new(directory: &Directory, group: Option<&GroupId>, candidate: Option<&Candidate>) -> Self {
        let own = candidate.map(Self::of_instance).unwrap_or_default();
        Self { team: group.and_then(|id| directory.team_of(id)).cloned().or(own.team), ..own }
    }
}
