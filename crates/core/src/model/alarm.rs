//! CloudWatch's alarms.

use std::time::{Duration, SystemTime};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Alarm {
    pub name: String,
    pub state: AlarmState,
    pub description: Option<String>,
    /// Whether anything happens when it rings.
    pub has_actions: bool,
    /// Until then, some of the periods that it judges lie before it was made or last changed.
    pub is_new_until: Option<SystemTime>,
    /// How long its periods are together. A composite alarm has none, and nor has one on logs.
    pub periods: Option<Duration>,
    /// CloudWatch has failed to evaluate it, so its state says nothing.
    pub cannot_judge: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AlarmState {
    Ok,
    Rings,
    TooLittleData,
    #[default]
    Unknown,
}
