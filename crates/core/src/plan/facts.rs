//! What has been read about one instance, and what must still be read before it can be judged.

use std::time::SystemTime;

use crate::model::{
    Directory, Drain, EventKind, Events, Fault, GroupId, Instance, Keys, Lifecycle, Maintenance, Phase, Scaling,
    SpotRequest, State, Tagging,
};

#[derive(Clone, Debug, Default)]
pub enum Lookup<T> {
    #[default]
    NotRead,
    Absent,
    Found(Box<T>),
    Failed(Box<Fault>),
}

impl<T> Lookup<T> {
    pub fn found(&self) -> Option<&T> {
        if let Self::Found(found) = self { Some(found) } else { None }
    }

    pub fn found_mut(&mut self) -> Option<&mut T> {
        if let Self::Found(found) = self { Some(found) } else { None }
    }
}

impl Lookup<Scaling> {
    pub fn lifecycle(&self) -> Option<&Lifecycle> {
        self.found()?.lifecycle.as_ref()
    }
}

impl<T> From<Option<T>> for Lookup<T> {
    fn from(read: Option<T>) -> Self {
        read.map_or(Self::Absent, |found| Self::Found(Box::new(found)))
    }
}

#[derive(Clone, Debug)]
pub struct Facts {
    pub instance: Instance,
    /// When EC2 was asked for it, if that was later than the start of the run.
    pub asked_at: Option<SystemTime>,
    pub request: Lookup<SpotRequest>,
    pub scaling: Lookup<Scaling>,
    /// Its scheduled events. They count as absent while the setting is off.
    pub schedule: Lookup<Vec<Maintenance>>,
}

/// A further read about an instance. Each can show that a later one is needed, so they are made in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum InstanceNeed {
    Tags,
    SpotRequest,
    SpotRequestTags,
    AutoScaling,
    Schedule,
}

/// Why an instance is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To act on its own event. Most events are about instances that are none of ours, and must cost little.
    OwnEvent,
    /// To judge a group's targets by.
    Group,
    /// The same, and to find the instances that a hook holds.
    Sweep,
    /// To prove that it is ready or drained. Nothing is left unread.
    Proof,
}

impl From<Instance> for Facts {
    fn from(instance: Instance) -> Self {
        Self { instance, asked_at: None, request: Lookup::NotRead, scaling: Lookup::NotRead, schedule: Lookup::NotRead }
    }
}

impl Facts {
    /// The next read that could change what happens to the instance.
    pub fn need(&self, events: Events, purpose: Purpose) -> Option<InstanceNeed> {
        let instance = &self.instance;
        // If the tags of a launch were left out, its tag event or the next sweep registers it.
        let is_plain_launch = purpose == Purpose::OwnEvent && !instance.spot && events.only_report_a_start();
        if instance.tags_in_doubt && !is_plain_launch {
            return Some(InstanceNeed::Tags);
        }
        let has_own_list = events.keys.any_lists_groups(&instance.tags);
        // A hook's event may leave the instance in its group for a while, unless EC2 is reclaiming it too.
        let may_stay = purpose != Purpose::OwnEvent
            && matches!(events.departure_since(instance.launched), Some(EventKind::ScaleIn { .. }));
        // Even a pending instance counts as a member on its way in, and only its request may say that it is one.
        let is_decisive = purpose == Purpose::Proof || (purpose != Purpose::OwnEvent && !has_own_list);
        match &self.request {
            Lookup::NotRead if is_decisive && instance.spot => Some(InstanceNeed::SpotRequest),
            Lookup::Found(request) if is_decisive && request.tags_in_doubt => Some(InstanceNeed::SpotRequestTags),
            _ if instance.state == State::Pending => None,
            Lookup::NotRead if instance.spot && (!has_own_list || may_stay || !self.departs_by_ec2_alone(events)) => {
                Some(InstanceNeed::SpotRequest)
            }
            Lookup::Found(request) if request.tags_in_doubt && !has_own_list => Some(InstanceNeed::SpotRequestTags),
            _ if self.needs_scaling(events, purpose) => Some(InstanceNeed::AutoScaling),
            _ => self.needs_schedule(events, purpose).then_some(InstanceNeed::Schedule),
        }
    }

    /// Whether its event and its own tags say that it joins some group, and only a further read could say otherwise.
    pub fn is_expected_to_arrive(&self, events: Events) -> bool {
        let instance = &self.instance;
        let has_started =
            if instance.scaling_group().is_some() { events.says_in_service() } else { events.says_running() };
        has_started
            && instance.state == State::Running
            && (events.keys.any_lists_groups(&instance.tags) || events.keys.any_can_select(&instance.tags))
            && self.need(events, Purpose::OwnEvent).is_some()
    }

    /// The groups that its own tags lead to, as far as the directory knows them.
    pub fn likely_groups(&self, keys: &Keys, directory: &Directory) -> Vec<GroupId> {
        let entries = Tagging::read(keys, &self.instance.tags, None).entries;
        let selectors = entries.iter().flat_map(|entry| &entry.meaning).map(|(selector, _)| selector);
        let named = selectors.flat_map(|name| directory.resolve(name, Some(&self.instance.account))).flatten();
        let could_be_selected = keys.any_can_select(&self.instance.tags);
        let selecting =
            directory.groups().take_while(|_| could_be_selected).filter(|it| directory.selects(it, &self.instance));
        named.chain(selecting).map(|group| group.id.clone()).collect()
    }

    fn needs_scaling(&self, events: Events, purpose: Purpose) -> bool {
        let instance = &self.instance;
        if instance.scaling_group().is_none() || !matches!(self.scaling, Lookup::NotRead) {
            return false;
        }
        let is_reclaimed = self.is_reclaimed();
        match purpose {
            Purpose::OwnEvent => self.may_be_ours(events) && !is_reclaimed && !self.departs_by_ec2_alone(events),
            // Even for a drained instance, it matters which groups Auto Scaling fills by itself.
            Purpose::Group => {
                !instance.state.is_down() && !is_reclaimed && events.departure_since(instance.launched).is_none()
            }
            Purpose::Sweep | Purpose::Proof => !matches!(instance.state, State::ShuttingDown | State::Terminated),
        }
    }

    fn needs_schedule(&self, events: Events, purpose: Purpose) -> bool {
        if self.instance.state != State::Running || !matches!(self.schedule, Lookup::NotRead) {
            return false;
        }
        let is_in_service = self.scaling.lifecycle().is_none_or(|state| state.phase() == Phase::InService);
        let belongs_so_far = is_in_service && !self.is_reclaimed() && !self.departs_by_ec2_alone(events);
        match purpose {
            Purpose::OwnEvent => belongs_so_far && self.may_be_ours(events),
            Purpose::Group | Purpose::Sweep => belongs_so_far,
            Purpose::Proof => true,
        }
    }

    fn may_be_ours(&self, events: Events) -> bool {
        let mut tags = [&self.instance.tags].into_iter().chain(self.request.found().map(|request| &request.tags));
        tags.any(|tags| events.keys.any_lists_groups(tags))
            || events.keys.any_can_select(&self.instance.tags)
            || events.edits_our_tags()
    }

    fn is_reclaimed(&self) -> bool {
        self.request.found().is_some_and(|request| request.reclaims(&self.instance))
    }

    /// Whether the instance's own record, or an event, already shows a departure.
    fn departs_by_ec2_alone(&self, events: Events) -> bool {
        let instance = &self.instance;
        instance.state.is_down()
            || events.departure_since(instance.launched).is_some()
            || Tagging::read(events.keys, &instance.tags, None).drain == Ok(Drain::Indefinite)
    }
}
