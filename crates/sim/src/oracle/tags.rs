//! What the tags and events in a view mean. It shares no code with the tag grammar, and reads only what stories write.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, SystemTime};

use super::view::View;
use crate::accounts::{ACCOUNT, lender_of};
use crate::world::{Machine, Request, VPC};
use crate::{MAINTENANCE_LEAD, ROLE};
use targetsync_core::model::{Endpoint, EventKind, GroupId, Host, InstanceEvent, InstanceId, Kind, State};

pub const MISSPELT_ON_INSTANCE: &str = "targetsync:group";
pub const MISSPELT_ON_GROUP: &str = "targetsync:min-helthy";
pub const UNREADABLE_RANGE: &str = "10.0.0.0/61";
pub const UNREADABLE_DRAIN: &str = "perhaps";

pub fn end_of_drain(tag: &str) -> Option<SystemTime> {
    humantime::parse_rfc3339(tag.split(" by ").next()?).ok()
}

pub fn drains_for_good(tag: &str) -> bool {
    tag.split(" by ").next().is_some_and(|word| ["true", "Yes", "1"].contains(&word))
}

/// One instance in a view.
#[derive(Clone, Copy)]
pub struct Seen<'a> {
    view: &'a View<'a>,
    pub id: &'a InstanceId,
    pub machine: &'a Machine,
}

impl View<'_> {
    pub fn instances(&self) -> impl Iterator<Item = Seen<'_>> {
        self.machines.iter().map(|(id, machine)| Seen { view: self, id, machine })
    }

    pub fn tag(&self, key: &str) -> Option<&str> {
        self.group_tags[&self.group.id].get(key).map(String::as_str)
    }

    pub fn is_ip(&self) -> bool {
        matches!(self.group.kind, Kind::Ip(_))
    }

    /// Whether it is our own and not lent, or lent to us.
    pub fn is_ours_to_fill(&self, group: &GroupId) -> bool {
        let lent_to = self.group_tags.get(group).and_then(|tags| tags.get("targetsync:account"));
        lent_to.map_or(lender_of(group).is_none(), |account| account == ACCOUNT)
    }

    /// `None` if the group must not be written.
    pub fn mode(&self) -> Option<&str> {
        let mode = self.tag("targetsync:mode").filter(|_| self.is_ours_to_fill(&self.group.id));
        mode.filter(|&mode| mode == "exclusive" || (mode == "shared" && !self.is_ip()))
    }

    pub fn has_unreadable_rule(&self) -> bool {
        self.tag("targetsync:select").is_some_and(|text| !text.starts_with("Role="))
            || self.tag("targetsync:ignore") == Some(UNREADABLE_RANGE)
    }

    /// Whether the address is another manager's.
    pub fn ignores(&self, host: &Host) -> bool {
        let Host::Address(IpAddr::V4(address)) = host else { return false };
        let ranges = self.tag("targetsync:ignore").filter(|text| *text != UNREADABLE_RANGE).unwrap_or_default();
        ranges.split(' ').filter_map(|range| range.split_once('/')).any(|(start, length)| {
            let differing = start.parse::<Ipv4Addr>().unwrap().to_bits() ^ address.to_bits();
            differing.leading_zeros() >= length.parse().unwrap()
        })
    }

    fn is_new(&self, time: Option<SystemTime>) -> bool {
        time.is_none_or(|time| time + Duration::from_secs(300) > self.run_began)
    }

    fn answers_to(&self, group: &GroupId, word: &str) -> bool {
        let labels = self.group_tags.get(group).and_then(|tags| tags.get("targetsync:labels"));
        match word.strip_prefix('@') {
            None if lender_of(group).is_none() => group.name() == word,
            _ if !self.is_ours_to_fill(group) => false,
            Some(label) => labels.is_some_and(|labels| labels.split(' ').any(|each| each == label)),
            None => group.name() == word,
        }
    }
}

impl<'a> Seen<'a> {
    fn request(self) -> Option<&'a Request> {
        if self.view.hidden_requests.contains(self.id) { None } else { self.machine.request.as_ref() }
    }

    fn tag(self, key: &str) -> Option<&'a str> {
        let own = self.machine.tags.get(key).filter(|tag| !tag.starts_with("false by gate"));
        own.or_else(|| self.request()?.tags.get(key)).map(String::as_str)
    }

    pub fn is_tagged(self) -> bool {
        self.has_list() || self.is_selected()
    }

    pub fn has_list(self) -> bool {
        self.tag("targetsync:groups").is_some()
    }

    fn is_selected(self) -> bool {
        self.is_selected_by(&self.view.group.id)
    }

    fn is_selected_by(self, group: &GroupId) -> bool {
        let tag = |key| self.view.group_tags.get(group)?.get(key);
        let wanted = tag("targetsync:select").and_then(|text| text.strip_prefix("Role="));
        let is_opted_in = tag("targetsync:mode").is_some_and(|mode| mode != "off") && self.view.is_ours_to_fill(group);
        // EC2 no longer tells which VPC a terminated instance was in.
        is_opted_in
            && (self.machine.vpc == VPC || self.machine.state == State::Terminated)
            && wanted.is_some()
            && wanted == self.machine.tags.get(ROLE).map(String::as_str)
    }

    pub fn is_admitted(self) -> bool {
        self.view
            .tag("targetsync:admit")
            .is_none_or(|names| names.split(' ').any(|name| Some(name) == self.machine.profile))
    }

    pub fn may_yet_show_a_profile(self) -> bool {
        self.machine.profile.is_none() && self.view.now < self.machine.launched + Duration::from_secs(120)
    }

    /// Whether a group that rejoins manually must leave it out.
    pub fn is_left_out(self, is_draining: bool) -> bool {
        let is_retagged =
            self.view.group_events.iter().any(|(id, time)| *id == self.view.group.id && self.view.is_new(*time));
        let drain_end = self.tag("targetsync:drain").and_then(end_of_drain);
        let is_within = |minutes: u64, time| self.view.now < time + Duration::from_secs(60 * minutes);
        let is_fresh = is_within(15, self.machine.launched) || drain_end.is_some_and(|end| is_within(75, end));
        let had_maintenance = self.view.schedule.get(self.id).is_some_and(|event| {
            self.view.now + MAINTENANCE_LEAD >= event.not_before
                && is_within(75, event.not_after.unwrap_or(event.not_before))
        });
        let is_fresh = is_fresh || had_maintenance;
        let is_called = is_retagged || self.has_a_new_event() || self.view.called.contains(self.id);
        self.view.tag("targetsync:rejoin") == Some("manual") && !is_called && (is_draining || !is_fresh)
    }

    pub fn request_is_hidden(self) -> bool {
        self.machine.request.is_some() && self.request().is_none() && !self.has_list()
    }

    /// Each entry as a word and a port; the port is `Err` if it is no number.
    fn entries(self) -> impl Iterator<Item = (&'a str, Result<Option<u16>, ()>)> {
        let list = self.tag("targetsync:groups").unwrap_or_default();
        let words = list.split(|c: char| !c.is_ascii_alphanumeric() && !"@:".contains(c));
        words.filter(|entry| !entry.is_empty()).map(|entry| match entry.split_once(':') {
            Some((word, port)) => (word, port.parse().map(Some).map_err(drop)),
            None => (entry, Ok(None)),
        })
    }

    fn ports(self) -> impl Iterator<Item = Option<u16>> {
        let here = self.entries().filter(move |(word, _)| self.view.answers_to(&self.view.group.id, word));
        here.filter_map(|(_, port)| port.ok()).chain(self.is_selected().then_some(None))
    }

    /// Whether an entry is the group's name, even if the group does not answer to it.
    pub fn spells_group(self) -> bool {
        self.entries().any(|(word, port)| port.is_ok() && word == self.view.group.name())
    }

    pub fn names_group(self) -> bool {
        self.ports().next().is_some()
    }

    /// Whether it has an entry, or any group selects it.
    pub fn asks_for_a_group(self) -> bool {
        self.entries().next().is_some() || self.view.groups.iter().any(|group| self.is_selected_by(group))
    }

    pub fn has_faulty_entry(self) -> bool {
        let leads_nowhere = |word| !self.view.groups.iter().any(|group| self.view.answers_to(group, word));
        self.entries().any(|(word, port)| port.is_err() || leads_nowhere(word))
    }

    /// Whether it names a label that no group has, and that any may have had.
    pub fn has_lost_a_label(self) -> bool {
        let leads_nowhere = |word| !self.view.groups.iter().any(|group| self.view.answers_to(group, word));
        self.entries().any(|(word, port)| word.starts_with('@') && port.is_ok() && leads_nowhere(word))
    }

    pub fn has_mistake(self) -> bool {
        self.has_faulty_entry()
            || self.tag("targetsync:drain").is_some_and(|tag| tag.starts_with(UNREADABLE_DRAIN))
            || self.has_misspelt_key()
    }

    pub fn has_misspelt_key(self) -> bool {
        self.tag(MISSPELT_ON_INSTANCE).is_some()
    }

    /// Whether it names the group in a way that no target can satisfy.
    pub fn is_unfit(self) -> bool {
        let is_foreign = (!self.view.is_ip() && self.machine.vpc != VPC) || self.has_an_ignored_address();
        self.ports().any(|port| is_foreign || (port.is_some() && self.view.group.port.is_none()))
    }

    fn has_an_ignored_address(self) -> bool {
        self.view.is_ip()
            && self.machine.addresses.first().is_some_and(|own| self.view.ignores(&Host::Address((*own).into())))
    }

    /// The targets that its tags ask for, whatever its state.
    pub fn asks_for(self) -> BTreeSet<Endpoint> {
        let (group, is_ip) = (self.view.group, self.view.is_ip());
        let host =
            || if is_ip { Host::Address(self.machine.addresses[0].into()) } else { Host::Instance(self.id.clone()) };
        let ports =
            self.ports().filter(|port| (is_ip || self.machine.vpc == VPC) && (port.is_none() || group.port.is_some()));
        ports
            .filter(|_| !self.has_an_ignored_address())
            .map(|port| Endpoint { host: host(), port: port.or(group.port) })
            .collect()
    }

    pub fn is_pending(self) -> bool {
        self.machine.state == State::Pending
    }

    pub fn is_scaled(self) -> bool {
        self.machine.tags.contains_key("aws:autoscaling:groupName")
    }

    pub fn is_not_in_service(self) -> bool {
        !self.is_pending() && !self.departs() && self.is_scaled() && self.machine.lifecycle != Some("InService")
    }

    pub fn has_or_had(self, host: &Host) -> bool {
        match host {
            Host::Instance(id) => id == self.id,
            Host::Address(address) => self.machine.addresses.iter().any(|own| own == address),
            Host::Other(_) => false,
        }
    }

    pub fn is_attached(self) -> bool {
        self.is_scaled() && self.view.is_attached
    }

    pub fn has_timed_drain(self) -> bool {
        let end = self.tag("targetsync:drain").and_then(end_of_drain);
        let is_due = end.is_some_and(|end| end > self.view.now) || self.is_in_its_window();
        is_due && !self.is_pending() && !self.departs() && !self.is_not_in_service()
    }

    /// Whether a drain is in force that no roll has set.
    pub fn has_a_persons_drain(self) -> bool {
        let is_in_force = |tag: &str| drains_for_good(tag) || end_of_drain(tag).is_some_and(|end| end > self.view.now);
        self.tag("targetsync:drain").is_some_and(|tag| is_in_force(tag) && !tag.contains(" by roll-"))
    }

    /// Whether its tag tells other gates that it is about to be ended.
    pub fn has_a_last_drain(self) -> bool {
        let Some(tag) = self.machine.tags.get("targetsync:drain") else { return false };
        let noticed = tag.split_once("(last drain until ").and_then(|(_, end)| end_of_drain(end.strip_suffix(')')?));
        noticed.or(end_of_drain(tag).filter(|_| tag.contains(" by gate: last drain"))) > Some(self.view.now)
    }

    pub fn has_a_drain(self) -> bool {
        self.tag("targetsync:drain").is_some_and(|tag| drains_for_good(tag) || end_of_drain(tag) > Some(self.view.now))
    }

    /// With the lead.
    pub fn is_in_its_window(self) -> bool {
        self.view.schedule.get(self.id).is_some_and(|event| {
            let (now, begins) = (self.view.now, event.not_before - MAINTENANCE_LEAD);
            let has_ended = event.description.starts_with('[') || event.not_after.is_some_and(|end| end <= now);
            let by_hand = self.machine.tags.get("targetsync:drain").filter(|tag| tag.contains(" by undrain"));
            let has_ended = has_ended || by_hand.and_then(|tag| end_of_drain(tag)) >= Some(event.not_before);
            (self.machine.launched..=now).contains(&begins) && !has_ended
        })
    }

    /// Whether it has ended, or is sure to.
    pub fn is_ending(self) -> bool {
        let is_scaled_in =
            self.is_scaled() && self.machine.lifecycle.is_some_and(|state| state.starts_with("Terminating"));
        self.machine.state >= State::ShuttingDown || self.is_reclaimed() || is_scaled_in
    }

    fn is_reclaimed(self) -> bool {
        self.request().is_some_and(|each| each.status != "fulfilled" && each.updated >= Some(self.machine.launched))
    }

    pub fn is_leaving(self) -> bool {
        self.departs() || self.has_timed_drain()
    }

    pub fn departs(self) -> bool {
        self.is_taken_away() || (!self.is_pending() && self.tag("targetsync:drain").is_some_and(drains_for_good))
    }

    /// One that a person has drained, or that a roll has stopped, is to come back.
    pub fn has_left(self) -> bool {
        let is_in_a_roll = |tag: &str| {
            tag.contains(" by roll-") && !tag.contains(": failed") && end_of_drain(tag) > Some(self.view.now)
        };
        let is_stopped = matches!(self.machine.state, State::Stopping | State::Stopped);
        self.is_taken_away() && !(is_stopped && self.tag("targetsync:drain").is_some_and(is_in_a_roll))
    }

    /// Whether it departs for another cause than its tags.
    pub fn is_taken_away(self) -> bool {
        let launched = Some(self.machine.launched);
        let has_run_since = |stop: &InstanceEvent| {
            let is_later = |event: &InstanceEvent| stop.time.is_some() && event.time > stop.time;
            self.new_events().any(|event| event.kind == EventKind::Entered(State::Running) && is_later(event))
        };
        let is_told = self.new_events().any(|event| match event.kind {
            EventKind::Entered(_) if has_run_since(event) => false,
            EventKind::Entered(State::Stopped) => event.time > launched,
            EventKind::Entered(State::Pending | State::Running) => false,
            EventKind::Entered(_) | EventKind::SpotWarning | EventKind::ScaleIn { .. } => event.time >= launched,
            _ => false,
        });
        let is_out_of_service = self.is_scaled()
            && self.machine.lifecycle.is_some_and(|state| !["InService", "Pending:Wait"].contains(&state));
        !self.is_pending()
            && (self.machine.state != State::Running
                || self.machine.warned
                || self.is_reclaimed()
                || is_told
                || is_out_of_service)
    }

    /// Whether it departs only because Auto Scaling is ending it, and a hook keeps it running.
    pub fn is_kept_by_a_hook(self) -> bool {
        let is_held = self.is_scaled() && self.machine.lifecycle == Some("Terminating:Wait");
        let is_told_of_more = self.new_events().any(|event| {
            let is_more = matches!(event.kind, EventKind::Entered(state) if state.is_down())
                || event.kind == EventKind::SpotWarning;
            is_more && event.time >= Some(self.machine.launched)
        });
        let is_taken = self.machine.state != State::Running || self.machine.warned || self.is_reclaimed();
        is_held && !is_taken && !is_told_of_more && !self.tag("targetsync:drain").is_some_and(drains_for_good)
    }

    pub fn is_young(self) -> bool {
        self.view.now < self.machine.launched + Duration::from_secs(15 * 60)
    }

    pub fn belongs(self) -> bool {
        !self.is_pending() && !self.is_leaving() && !self.is_not_in_service()
    }

    /// A drain of a Spot or Auto Scaling instance may be AWS's own doing, so only a new event may cancel it.
    pub fn may_cancel_drain(self) -> bool {
        let can_be_taken = self.machine.request.is_some() || self.is_scaled();
        let is_reason = |event: &InstanceEvent| {
            matches!(event.kind, EventKind::Entered(State::Running) | EventKind::InService | EventKind::TagsChanged(_))
        };
        !can_be_taken || self.new_events().any(is_reason) || self.view.called.contains(self.id)
    }

    fn has_a_new_event(self) -> bool {
        self.new_events().next().is_some()
    }

    /// Whether the run has an event about it, however old.
    pub fn has_an_event(self) -> bool {
        self.view.events.iter().any(|event| event.instance == *self.id)
    }

    pub fn has_a_tag_event(self) -> bool {
        self.view
            .events
            .iter()
            .any(|event| event.instance == *self.id && matches!(event.kind, EventKind::TagsChanged(_)))
    }

    fn new_events(self) -> impl Iterator<Item = &'a InstanceEvent> {
        self.view.events.iter().filter(move |event| event.instance == *self.id && self.view.is_new(event.time))
    }
}
