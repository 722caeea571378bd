//! What events say about an instance.

use std::time::{Duration, SystemTime};

use super::{InstanceId, Keys, State, Tags};

/// EC2's reads catch up with an event well within this time. After it, the read is the better witness.
const NEW_FOR: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InstanceEvent {
    pub instance: InstanceId,
    pub kind: EventKind,
    pub time: Option<SystemTime>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EventKind {
    Entered(State),
    SpotFulfilled,
    SpotWarning,
    TagsChanged(TagChange),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TagChange {
    /// False for a resource's first tags.
    pub is_edit: bool,
    pub keys: Vec<String>,
    /// The whole set after the change.
    pub tags: Option<Tags>,
}

/// All that one run was told about one instance.
#[derive(Clone, Copy)]
pub struct Events<'a> {
    pub events: &'a [InstanceEvent],
    pub keys: &'a Keys,
    pub now: SystemTime,
}

impl<'a> Events<'a> {
    fn recent(self) -> impl Iterator<Item = &'a InstanceEvent> {
        let is_old = move |time| self.now.duration_since(time).is_ok_and(|age| age >= NEW_FOR);
        self.events.iter().filter(move |event| !event.time.is_some_and(is_old))
    }

    fn changes(self, events: impl Iterator<Item = &'a InstanceEvent>) -> impl Iterator<Item = &'a TagChange> {
        events.filter_map(move |event| match &event.kind {
            EventKind::TagsChanged(change) if change.keys.iter().any(|key| self.keys.is_ours(key)) => Some(change),
            _ => None,
        })
    }

    pub fn says_running(self) -> bool {
        self.recent().any(|event| event.kind == EventKind::Entered(State::Running))
    }

    /// Whether every event is one that can come before EC2 shows the instance, and that its `running` event follows.
    pub fn only_precede_a_launch(self) -> bool {
        let heralds = |event: &&InstanceEvent| match &event.kind {
            EventKind::Entered(State::Pending) | EventKind::SpotFulfilled => true,
            EventKind::TagsChanged(change) => !change.is_edit,
            _ => false,
        };
        self.recent().filter(heralds).count() == self.events.len()
    }

    /// The most final of the departures that a read of `running`, with this launch time, cannot yet show.
    pub fn departure_since(self, launched: Option<SystemTime>) -> Option<&'a EventKind> {
        let starts = self.events.iter().filter(|event| event.kind == EventKind::Entered(State::Running));
        let started = launched.max(starts.filter_map(|event| event.time).max());
        let not_before = |event: &InstanceEvent, start| event.time.is_none() || event.time >= start;
        let departures = self.recent().filter_map(|event| match event.kind {
            EventKind::SpotWarning if not_before(event, launched) => Some((None, &event.kind)),
            // Times are in whole seconds, and no instance gets from launch to stopped in one: this was a restart.
            EventKind::Entered(State::Stopped) if event.time.is_some() && event.time == started => None,
            EventKind::Entered(state) if state.is_down() && not_before(event, started) => {
                Some((Some(state), &event.kind))
            }
            _ => None,
        });
        departures.max_by_key(|(state, _)| *state).map(|(_, kind)| kind)
    }

    pub fn edits_our_tags(self) -> bool {
        self.changes(self.events.iter()).any(|change| change.is_edit)
    }

    pub fn touches_groups_key(self) -> bool {
        self.changes(self.events.iter()).flat_map(|change| &change.keys).any(|key| self.keys.lists_groups(key))
    }

    /// Whether a read shows a new change to our tags; `None` if there is no such change.
    pub fn new_tags_show_in(self, read: &Tags) -> Option<bool> {
        let ours = |(key, _): &(&String, &String)| self.keys.is_ours(key);
        let same = |told: &Tags| told.iter().filter(ours).eq(read.iter().filter(ours));
        self.changes(self.recent()).map(|change| change.tags.as_ref().is_none_or(same)).max()
    }

    pub fn earliest(self) -> Option<SystemTime> {
        self.events.iter().filter_map(|event| event.time).min()
    }
}
