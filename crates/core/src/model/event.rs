//! What events say about an instance.

use std::time::{Duration, SystemTime};

use super::{DRAIN_HOOK, DRAIN_KEY, InstanceId, Keys, State, Tags};

/// EC2's reads catch up with an event well within this time. After it, a read is trusted over the event.
const NEW_FOR: Duration = Duration::from_secs(5 * 60);

/// An event with no usable time counts as new.
pub fn is_new(time: Option<SystemTime>, now: SystemTime) -> bool {
    time.is_none_or(|time| now < time + NEW_FOR)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InstanceEvent {
    pub instance: InstanceId,
    pub kind: EventKind,
    /// In whole seconds.
    pub time: Option<SystemTime>,
}

impl InstanceEvent {
    /// Whether it comes by the departures queue.
    pub fn is_departure(&self) -> bool {
        match self.kind {
            EventKind::Entered(state) => state.is_down(),
            EventKind::SpotWarning | EventKind::ScaleIn { .. } => true,
            _ => false,
        }
    }

    fn is_start(&self) -> bool {
        matches!(self.kind, EventKind::Entered(State::Running) | EventKind::InService)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EventKind {
    Entered(State),
    SpotFulfilled,
    /// The same for an interruptible Capacity Reservation.
    SpotWarning,
    /// Auto Scaling has put it in service.
    InService,
    /// A termination hook holds it.
    ScaleIn {
        group: String,
        hook: String,
    },
    TagsChanged(TagChange),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TagChange {
    /// 1 for a resource's first tags, and higher with each edit.
    pub version: Option<u64>,
    pub keys: Vec<String>,
    /// The whole set after the change.
    pub tags: Option<Tags>,
}

impl TagChange {
    pub fn is_edit(&self) -> bool {
        self.version.is_none_or(|version| version > 1)
    }
}

/// How a read of an instance's tags compares with the last change that an event has just reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TagsRead {
    NoNewChange,
    ShowsChange,
    /// Either the read lags, or the tags have changed again since.
    DiffersInGroups,
    DiffersInDrain,
}

/// All the events of one run about one instance.
#[derive(Clone, Copy)]
pub struct Events<'a> {
    pub events: &'a [InstanceEvent],
    pub keys: &'a Keys,
    pub now: SystemTime,
}

impl<'a> Events<'a> {
    fn recent(self) -> impl Iterator<Item = &'a InstanceEvent> {
        self.events.iter().filter(move |event| is_new(event.time, self.now))
    }

    pub fn any_is_new(self) -> bool {
        self.recent().next().is_some()
    }

    fn change_to_our_tags(self, event: &'a InstanceEvent) -> Option<&'a TagChange> {
        match &event.kind {
            EventKind::TagsChanged(change) if change.keys.iter().any(|key| self.keys.is_ours(key)) => Some(change),
            _ => None,
        }
    }

    fn changes_to_our_tags(self) -> impl Iterator<Item = &'a TagChange> {
        self.events.iter().filter_map(move |event| self.change_to_our_tags(event))
    }

    pub fn says_running(self) -> bool {
        self.recent().any(InstanceEvent::is_start)
    }

    pub fn says_in_service(self) -> bool {
        self.recent().any(|event| event.kind == EventKind::InService)
    }

    /// The Auto Scaling group in which our own hook holds the instance.
    pub fn drain_hook(self) -> Option<&'a str> {
        self.events.iter().find_map(|event| match &event.kind {
            EventKind::ScaleIn { group, hook } if hook == DRAIN_HOOK => Some(group.as_str()),
            _ => None,
        })
    }

    /// Whether there are events, and they say no more than that the instance has started.
    pub fn only_report_a_start(self) -> bool {
        let is_start = |event: &InstanceEvent| event.is_start() || event.kind == EventKind::Entered(State::Pending);
        !self.events.is_empty() && self.events.iter().all(is_start)
    }

    /// Whether every event is one that can come before EC2 shows the instance.
    pub fn may_precede_visibility(self) -> bool {
        let is_early = |event: &&InstanceEvent| match &event.kind {
            EventKind::Entered(State::Pending) | EventKind::SpotFulfilled => true,
            EventKind::TagsChanged(change) => !change.is_edit(),
            _ => false,
        };
        self.recent().filter(is_early).count() == self.events.len()
    }

    /// The most final of the departures that a read of `running`, with this launch time, cannot yet show.
    pub fn departure_since(self, launched: Option<SystemTime>) -> Option<&'a EventKind> {
        let starts = self.events.iter().filter(|event| event.is_start());
        let started = launched.max(starts.filter_map(|event| event.time).max());
        let not_before = |event: &InstanceEvent, start| event.time.is_none() || event.time >= start;
        let departures = self.recent().filter_map(|event| match event.kind {
            EventKind::SpotWarning if not_before(event, launched) => Some((None, &event.kind)),
            EventKind::ScaleIn { .. } if not_before(event, started) => Some((None, &event.kind)),
            // No instance gets from launch to stopped within one second, so this stop came before a restart.
            EventKind::Entered(State::Stopped) if event.time.is_some() && event.time == started => None,
            EventKind::Entered(state) if state.is_down() && not_before(event, started) => {
                Some((Some(state), &event.kind))
            }
            _ => None,
        });
        departures.max_by_key(|(state, kind)| (*state, **kind == EventKind::SpotWarning)).map(|(_, kind)| kind)
    }

    pub fn edits_our_tags(self) -> bool {
        self.changes_to_our_tags().any(TagChange::is_edit)
    }

    pub fn touches_groups_key(self) -> bool {
        self.changes_to_our_tags().flat_map(|change| &change.keys).any(|key| self.keys.lists_groups(key))
    }

    pub fn compare_tags(self, read: &Tags) -> TagsRead {
        let changes = || self.recent().filter_map(|event| Some((event.time, self.change_to_our_tags(event)?)));
        let last = changes().map(|(time, change)| (time, change.version)).max();
        let ours = |(key, _): &(&String, &String)| self.keys.is_ours(key);
        let compare = |change: &TagChange| match &change.tags {
            Some(told) if told.get(DRAIN_KEY) != read.get(DRAIN_KEY) => TagsRead::DiffersInDrain,
            Some(told) if told.iter().filter(ours).ne(read.iter().filter(ours)) => TagsRead::DiffersInGroups,
            _ => TagsRead::ShowsChange,
        };
        // Where it cannot be told which change was last, a read that shows any of them is believed.
        let last_changes = changes().filter(|(time, change)| Some((*time, change.version)) == last);
        last_changes.map(|(_, change)| compare(change)).min().unwrap_or(TagsRead::NoNewChange)
    }

    pub fn earliest(self) -> Option<SystemTime> {
        self.events.iter().filter_map(|event| event.time).min()
    }

    /// A moment by which every one of the events had happened.
    pub fn all_over_by(self) -> SystemTime {
        let end = |event: &InstanceEvent| event.time.map_or(self.now, |time| time + Duration::from_secs(1));
        self.events.iter().map(end).max().unwrap_or(self.now)
    }
}
