//! Why a roll leaves an instance out.

use std::collections::BTreeSet;

use crate::model::{InstanceId, State};
use crate::plan::Candidate;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Skip {
    #[strum(to_string = "--skip names it")]
    Asked,
    #[strum(to_string = "it has this change already")]
    HasTheChange,
    #[strum(to_string = "it is stopped")]
    Stopped,
}

#[derive(Clone, Default)]
pub struct Skips {
    pub asked: BTreeSet<InstanceId>,
    /// The name that shows that an instance is done.
    pub change: Option<String>,
    /// One that a person has named is rolled though it is stopped.
    pub leaves_stopped_ones: bool,
}

impl Skips {
    pub fn of(&self, each: &Candidate) -> Option<Skip> {
        let has_the_name = self.change.is_some() && each.instance.change() == self.change.as_deref();
        let is_stopped = matches!(each.instance.state, State::Stopping | State::Stopped);
        if self.asked.contains(each.id()) {
            Some(Skip::Asked)
        } else if has_the_name && each.failed_mark().is_none() {
            // The roll that has kept a failed one out may not have got to delete its name.
            Some(Skip::HasTheChange)
        } else {
            (self.leaves_stopped_ones && is_stopped).then_some(Skip::Stopped)
        }
    }
}
