//! What a roll's alarms say.

use std::collections::BTreeSet;

use crate::model::{Alarm, AlarmState};

/// Why a brake stops a roll.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Brake {
    #[error("the alarm {0:?} rings")]
    Rings(String),
    /// Carries how it failed.
    #[error("{0}")]
    CheckFailed(String),
    #[error("CloudWatch has no alarm {0:?}: check its exact name, --region and --profile")]
    NoSuchAlarm(String),
    /// Carries the cause.
    #[error("the alarms cannot be read, so they may be ringing: {0}")]
    Unread(String),
}

impl Brake {
    /// Whether it shows something wrong with the last batch. Doubt stops a roll, but takes no instance out.
    pub fn blames_the_batch(&self) -> bool {
        matches!(self, Self::Rings(_) | Self::CheckFailed(_))
    }
}

/// Each of the named alarms must be seen to be quiet. One with too little data is: a count of errors has none while all is well.
pub fn all_are_quiet(names: &BTreeSet<String>, found: &[Alarm]) -> Result<(), Brake> {
    let state_of = |name: &String| found.iter().find(|alarm| alarm.name == *name).map(|alarm| &alarm.state);
    if let Some(name) = names.iter().find(|name| state_of(name) == Some(&AlarmState::Rings)) {
        return Err(Brake::Rings(name.clone()));
    }
    names.iter().try_for_each(|name| match state_of(name) {
        Some(AlarmState::Ok | AlarmState::TooLittleData) => Ok(()),
        Some(_) => Err(Brake::Unread(format!("{name:?} shows no known state"))),
        None => Err(Brake::NoSuchAlarm(name.clone())),
    })
}
