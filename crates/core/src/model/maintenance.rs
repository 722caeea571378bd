//! EC2's scheduled reboots, stops and retirements.

use std::fmt;
use std::time::{Duration, SystemTime};

use humantime::format_rfc3339_seconds;

use super::{DRAIN_KEY, Drain, DrainNote, Instance};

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

    /// An event has no state, and stays listed for a week. Only its description and its window tell.
    pub fn has_ended(&self, now: SystemTime) -> bool {
        ["[Completed]", "[Canceled]"].iter().any(|mark| self.description.starts_with(mark))
            || self.not_after.is_some_and(|end| now >= end)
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
        self.event.has_ended(now)
            || instance.launched.is_some_and(|launched| launched > self.drain_begins)
            || self.was_ended_by_hand(instance)
    }

    /// A reboot leaves no trace, so only a person can tell that it is over. A timed drain that runs out says nothing of that.
    pub fn was_ended_by_hand(&self, instance: &Instance) -> bool {
        match instance.tags.get(DRAIN_KEY).map(|tag| Drain::read(tag)) {
            Some((Ok(Drain::Until(then)), Some(note))) => {
                note == DrainNote::of_undrain() && then >= self.event.not_before
            }
            _ => false,
        }
    }

    /// The drain tag that ends it, once its window has begun. A tag holds whole seconds, and this one must not lie ahead.
    pub fn tag_that_ends_it(&self, now: SystemTime) -> Option<String> {
        let present = Drain::until(now - Duration::from_secs(1));
        (present >= Drain::Until(self.event.not_before)).then(|| present.with(Some(&DrainNote::of_undrain())))
    }

    /// The last moment at which EC2 has said that it may act.
    pub fn latest_time(&self) -> SystemTime {
        self.event.not_after.unwrap_or(self.event.not_before)
    }
}
