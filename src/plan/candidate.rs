//! Where an instance stands, given what was read and what events say.

use std::collections::BTreeSet;

use super::Departure;
use crate::model::{Directory, Entry, EventKind, Events, Group, Instance, InstanceId, SpotRequest, State, Tagging};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InstanceStatus {
    Running,
    Pending,
    Departing(Departure),
}

/// How far a read seems to be behind the events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lag {
    None,
    /// The read may be behind, or the event may be outdated. Worth another look, but the read has the last word.
    Possible,
    Certain,
}

/// An instance, judged.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub instance: Instance,
    pub tagging: Tagging,
    pub status: InstanceStatus,
    pub lag: Lag,
    pub may_cancel_drain: bool,
    /// An event says that our tags were edited, so it may be registered where they no longer point.
    pub edited: bool,
    pub lost_its_tag: bool,
    /// It is a Spot instance with no groups key, and its request, which may have one, was not seen.
    pub request_unseen: bool,
}

impl Candidate {
    pub fn new(instance: Instance, request: Option<&SpotRequest>, events: Events) -> Self {
        let tagging = Tagging::read(events.keys, &instance.tags, request.map(|request| &request.tags));
        let status = status(&instance, request, &tagging, events);
        let request_unseen = instance.spot && request.is_none() && !tagging.tagged;
        let just_started = events.says_running();
        let new_tags_show = events.new_tags_show_in(&instance.tags);
        let lag = match instance.state {
            State::Pending if just_started => Lag::Certain,
            State::Running if events.departure_since(instance.launched).is_some() => Lag::None,
            State::Running if new_tags_show == Some(false) || (just_started && request_unseen) => Lag::Possible,
            State::Stopped if just_started => Lag::Possible,
            _ => Lag::None,
        };
        Self {
            may_cancel_drain: !instance.can_be_taken() || just_started || new_tags_show == Some(true),
            edited: events.edits_our_tags(),
            lost_its_tag: !tagging.tagged && events.touches_groups_key(),
            instance,
            tagging,
            status,
            lag,
            request_unseen,
        }
    }

    /// Whether its Spot request could change what happens to an instance.
    pub fn needs_request(instance: &Instance, events: Events) -> bool {
        let tagging = Tagging::read(events.keys, &instance.tags, None);
        let status = status(instance, None, &tagging, events);
        instance.spot && status != InstanceStatus::Pending && (status == InstanceStatus::Running || !tagging.tagged)
    }

    pub fn id(&self) -> &InstanceId {
        &self.instance.id
    }

    pub fn is_departing(&self) -> bool {
        matches!(self.status, InstanceStatus::Departing(_))
    }

    pub fn is_terminated(&self) -> bool {
        self.status == InstanceStatus::Departing(Departure::Down(State::Terminated))
    }

    /// The groups that one of its entries names; none if the entry is faulty.
    pub fn groups_of<'a>(&self, entry: &Entry, directory: &'a Directory) -> Vec<&'a Group> {
        let resolve = |(selector, _): &_| directory.resolve(selector, Some(&self.instance.account)).ok();
        entry.meaning.as_ref().ok().and_then(resolve).unwrap_or_default()
    }

    pub fn groups<'a>(&self, directory: &'a Directory) -> impl Iterator<Item = &'a Group> {
        self.tagging.entries.iter().flat_map(|entry| self.groups_of(entry, directory))
    }

    /// The ports on which it asks to be in a group; `None` is the group's own.
    pub fn ports_in(&self, group: &Group, directory: &Directory) -> BTreeSet<Option<u16>> {
        let names_it = |entry: &&Entry| self.groups_of(entry, directory).iter().any(|named| named.id == group.id);
        let meanings = self.tagging.entries.iter().filter(names_it).flat_map(|entry| &entry.meaning);
        meanings.map(|(_, port)| *port).collect()
    }

    /// Its entries that cannot be read or that name no group.
    pub fn faulty_entries(&self, directory: &Directory) -> impl Iterator<Item = &Entry> {
        self.tagging.entries.iter().filter(|entry| self.groups_of(entry, directory).is_empty())
    }

    /// The first thing in its tags that may be a mistake, as it was typed.
    pub fn mistake(&self, directory: &Directory) -> Option<String> {
        let entry = self.faulty_entries(directory).next().map(|entry| entry.text.clone());
        let key = self.tagging.misspelt.first().map(|key| key.typed.clone());
        entry.or(key).or_else(|| self.tagging.drain.clone().err())
    }

    /// Whether its tags fail to tell where it is registered.
    pub fn may_be_anywhere(&self, directory: &Directory) -> bool {
        let unclear = || self.tagging.entries.is_empty() || self.mistake(directory).is_some();
        self.edited || (self.tagging.tagged && self.is_departing() && unclear())
    }
}

fn status(instance: &Instance, request: Option<&SpotRequest>, tagging: &Tagging, events: Events) -> InstanceStatus {
    InstanceStatus::Departing(match (instance.state, events.departure_since(instance.launched), request) {
        (State::Pending, ..) => return InstanceStatus::Pending,
        (state, ..) if state.is_down() => Departure::Down(state),
        (_, Some(EventKind::Entered(state)), _) => Departure::Down(*state),
        (_, Some(_), _) => Departure::SpotWarning,
        (_, None, Some(request)) if request.reclaims(instance) => Departure::Reclaimed(request.status.clone()),
        _ if tagging.drain == Ok(true) => Departure::Drained,
        _ => return InstanceStatus::Running,
    })
}
