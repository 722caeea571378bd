//! EC2's scheduled reboots, stops and retirements.

use std::fmt;
use std::time::SystemTime;

use humantime::format_rfc3339_seconds;

use super::Instance;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ScheduledEvent {
    pub not_before: SystemTime,
    /// A stop or a retirement can lack one.
    pub not_after: Option<SystemTime>,
    pub code: String,
    pub description: String,
}

impl ScheduledEvent {
    pub const CODES: [&str; 5] =
        ["instance-reboot", "system-reboot", "system-maintenance", "instance-retirement", "instance-stop"];

    /// An event has no state, and stays listed for a week. Only its description tells.
    fn is_closed(&self) -> bool {
        ["[Completed]", "[Canceled]"].iter().any(|mark| self.description.starts_with(mark))
    }
}

impl fmt::Display for ScheduledEvent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} from {}", self.code, format_rfc3339_seconds(self.not_before))?;
        self.not_after.iter().try_for_each(|end| write!(f, " to {}", format_rfc3339_seconds(*end)))
    }
}

/// An event, with the drain that goes with it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Maintenance {
    pub drain_begins: SystemTime,
    pub event: ScheduledEvent,
}

impl Maintenance {
    /// A stop and a start move an instance to other hardware, well before EC2 closes the event.
    pub fn is_over(&self, instance: &Instance, now: SystemTime) -> bool {
        self.event.is_closed()
            || self.event.not_after.is_some_and(|end| now >= end)
            || instance.launched.is_some_and(|launched| launched > self.drain_begins)
    }

    /// The last moment at which EC2 has said that it may act.
    pub fn latest_time(&self) -> SystemTime {
        self.event.not_after.unwrap_or(self.event.not_before)
    }
}
