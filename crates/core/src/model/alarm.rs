//! CloudWatch's alarms.

use std::time::SystemTime;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Alarm {
    pub name: String,
    pub state: AlarmState,
    pub description: Option<String>,
    /// Whether anything happens when it rings.
    pub has_actions: bool,
    /// Until then, some of the periods that it judges lie before it was made or last changed.
    pub is_new_until: Option<SystemTime>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AlarmState {
    Ok,
    Rings,
    TooLittleData,
    #[default]
    Unknown,
}
