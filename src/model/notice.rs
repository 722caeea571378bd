//! What events say about an instance.

use std::time::{Duration, SystemTime};

use super::{InstanceId, Keys, State, Tags};

/// EC2's reads catch up with an event well within this time. After it, the read is the better witness.
const NEW_FOR: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub instance: InstanceId,
    pub what: Happening,
    pub time: Option<SystemTime>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Happening {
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
pub struct News<'a> {
    pub notices: &'a [Notice],
    pub keys: &'a Keys,
    pub now: SystemTime,
}

impl<'a> News<'a> {
    fn new_notices(self) -> impl Iterator<Item = &'a Notice> {
        let is_old = move |time| self.now.duration_since(time).is_ok_and(|age| age >= NEW_FOR);
        self.notices.iter().filter(move |notice| !notice.time.is_some_and(is_old))
    }

    fn changes(self, notices: impl Iterator<Item = &'a Notice>) -> impl Iterator<Item = &'a TagChange> {
        notices.filter_map(move |notice| match &notice.what {
            Happening::TagsChanged(change) if change.keys.iter().any(|key| self.keys.is_ours(key)) => Some(change),
            _ => None,
        })
    }

    pub fn says_running(self) -> bool {
        self.new_notices().any(|notice| notice.what == Happening::Entered(State::Running))
    }

    /// Whether every event is one that can come before EC2 shows the instance, and that its `running` event follows.
    pub fn only_heralds_launch(self) -> bool {
        let heralds = |notice: &&Notice| match &notice.what {
            Happening::Entered(State::Pending) | Happening::SpotFulfilled => true,
            Happening::TagsChanged(change) => !change.is_edit,
            _ => false,
        };
        self.new_notices().filter(heralds).count() == self.notices.len()
    }

    /// The most final of the departures that a read of `running`, with this launch time, cannot yet show.
    pub fn departure_since(self, launched: Option<SystemTime>) -> Option<&'a Happening> {
        let starts = self.notices.iter().filter(|notice| notice.what == Happening::Entered(State::Running));
        let started = launched.max(starts.filter_map(|notice| notice.time).max());
        let not_before = |notice: &Notice, start| notice.time.is_none() || notice.time >= start;
        let departures = self.new_notices().filter_map(|notice| match notice.what {
            Happening::SpotWarning if not_before(notice, launched) => Some((None, &notice.what)),
            // Times are in whole seconds, and no instance gets from launch to stopped in one: this was a restart.
            Happening::Entered(State::Stopped) if notice.time.is_some() && notice.time == started => None,
            Happening::Entered(state) if state.is_down() && not_before(notice, started) => {
                Some((Some(state), &notice.what))
            }
            _ => None,
        });
        departures.max_by_key(|(state, _)| *state).map(|(_, what)| what)
    }

    pub fn edits_our_tags(self) -> bool {
        self.changes(self.notices.iter()).any(|change| change.is_edit)
    }

    pub fn touches_groups_key(self) -> bool {
        self.changes(self.notices.iter()).flat_map(|change| &change.keys).any(|key| self.keys.lists_groups(key))
    }

    /// Whether a read shows a new change to our tags; `None` if there is no such change.
    pub fn new_tags_show_in(self, read: &Tags) -> Option<bool> {
        let ours = |(key, _): &(&String, &String)| self.keys.is_ours(key);
        let same = |told: &Tags| told.iter().filter(ours).eq(read.iter().filter(ours));
        self.changes(self.new_notices()).map(|change| change.tags.as_ref().is_none_or(same)).max()
    }

    pub fn earliest(self) -> Option<SystemTime> {
        self.notices.iter().filter_map(|notice| notice.time).min()
    }
}
