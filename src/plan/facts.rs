//! What has been read about one instance, and what must still be read before it can be judged.

use crate::model::{Drain, Events, Instance, SpotRequest, State, Tagging};

#[derive(Clone, Debug, Default)]
pub enum Lookup<T> {
    #[default]
    NotRead,
    Absent,
    Found(Box<T>),
}

impl<T> Lookup<T> {
    pub fn found(&self) -> Option<&T> {
        if let Self::Found(found) = self { Some(found) } else { None }
    }

    pub fn found_mut(&mut self) -> Option<&mut T> {
        if let Self::Found(found) = self { Some(found) } else { None }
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
    pub request: Lookup<SpotRequest>,
}

/// A further read about an instance. Each can show that a later one is needed, so they are made in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum InstanceNeed {
    Tags,
    SpotRequest,
    SpotRequestTags,
}

/// Why an instance is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To act on its own event. Most events are about instances that are none of ours, and must cost little.
    OwnEvent,
    /// To judge a group's targets by.
    Group,
}

impl From<Instance> for Facts {
    fn from(instance: Instance) -> Self {
        Self { instance, request: Lookup::NotRead }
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
        match &self.request {
            _ if !instance.spot || instance.state == State::Pending => None,
            Lookup::NotRead if !has_own_list || !self.departs_by_ec2_alone(events) => Some(InstanceNeed::SpotRequest),
            Lookup::Found(request) if request.tags_in_doubt && !has_own_list => Some(InstanceNeed::SpotRequestTags),
            _ => None,
        }
    }

    /// Whether the instance's own record, or an event, already shows a departure.
    fn departs_by_ec2_alone(&self, events: Events) -> bool {
        let instance = &self.instance;
        instance.state.is_down()
            || events.departure_since(instance.launched).is_some()
            || Tagging::read(events.keys, &instance.tags, None).drain == Ok(Drain::Indefinite)
    }
}
