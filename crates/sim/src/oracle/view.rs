//! All that bears on one group: as it truly is, or with some facts as a run was told them.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::SystemTime;

use crate::world::{Machine, TWIN_VPC, World};
use targetsync_core::model::{
    Endpoint, Group, GroupId, InstanceEvent, InstanceId, Registration, ScheduledEvent, State, Tags,
};

/// What `DescribeInstances` says, less the tags.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub state: State,
    pub launched: SystemTime,
    pub addresses: Vec<Ipv4Addr>,
}

/// One thing that a read can say. `None` means that the read does not list it.
#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    Record(InstanceId, Option<Record>),
    Tags(InstanceId, Tags),
    SpotStatus(InstanceId, Option<(&'static str, Option<SystemTime>)>),
    /// No read says this. A run knows of a warning only from its event, or once the status shows it.
    Warned(InstanceId, bool),
    Lifecycle(InstanceId, Option<&'static str>),
    Schedule(BTreeMap<InstanceId, ScheduledEvent>),
    /// The time by which a run tells whether a timed drain is over.
    Clock(SystemTime),
    /// One account's target groups or, with no owner, the Classic Load Balancers, as they were when their listing began.
    Groups {
        owner: Option<String>,
        ids: BTreeSet<GroupId>,
    },
    /// To a run that finds a group gone, its name is free, though a namesake may have replaced it.
    NameIsFree(String, bool),
    GroupTags(GroupId, Tags),
    Targets(GroupId, Vec<Registration>),
    /// No read says this. A run can only tell since when its own reads have shown each target healthy.
    HealthySince(GroupId, BTreeMap<Endpoint, SystemTime>),
}

impl Fact {
    pub fn record(id: &InstanceId, machine: Option<&Machine>) -> Self {
        let record =
            |each: &Machine| Record { state: each.state, launched: each.launched, addresses: each.addresses.clone() };
        Self::Record(id.clone(), machine.map(record))
    }

    pub fn spot_status(id: &InstanceId, machine: Option<&Machine>) -> Self {
        Self::SpotStatus(
            id.clone(),
            machine.and_then(|each| each.request.as_ref()).map(|each| (each.status, each.updated)),
        )
    }

    pub fn groups(world: &World, owner: Option<&str>) -> Self {
        let ids = world.pools.keys().filter(|id| id.account() == owner).cloned().collect();
        Self::Groups { owner: owner.map(String::from), ids }
    }

    /// Whether a read that says this replaces one that said the other.
    pub fn replaces(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Record(a, _), Self::Record(b, _))
            | (Self::Tags(a, _), Self::Tags(b, _))
            | (Self::SpotStatus(a, _), Self::SpotStatus(b, _))
            | (Self::Lifecycle(a, _), Self::Lifecycle(b, _)) => a == b,
            (Self::GroupTags(a, _), Self::GroupTags(b, _)) | (Self::Targets(a, _), Self::Targets(b, _)) => a == b,
            (Self::Groups { owner: a, .. }, Self::Groups { owner: b, .. }) => a == b,
            (Self::Groups { ids, .. }, Self::NameIsFree(name, _)) => ids.iter().any(|id| id.name() == name),
            (Self::Schedule(_), Self::Schedule(_)) => true,
            _ => self == other,
        }
    }

    /// What a fresh read would say now about the same thing.
    pub fn truth(&self, world: &World) -> Self {
        match self {
            Self::Record(id, _) => Self::record(id, world.machines.get(id)),
            Self::Tags(id, _) => Self::Tags(id.clone(), world.machines[id].tags.clone()),
            Self::SpotStatus(id, _) => Self::spot_status(id, world.machines.get(id)),
            Self::Warned(id, _) => Self::Warned(id.clone(), world.machines[id].warned),
            Self::Lifecycle(id, _) => Self::Lifecycle(id.clone(), world.machines[id].lifecycle),
            Self::Schedule(_) => Self::Schedule(world.schedule.clone()),
            Self::Clock(_) => Self::Clock(world.now()),
            Self::Groups { owner, .. } => Self::groups(world, owner.as_deref()),
            Self::NameIsFree(name, _) => Self::NameIsFree(name.clone(), world.pools.keys().all(|id| id.name() != name)),
            Self::GroupTags(id, _) => {
                Self::GroupTags(id.clone(), world.pools.get(id).map(|pool| pool.tags.clone()).unwrap_or_default())
            }
            Self::HealthySince(id, _) => Self::HealthySince(id.clone(), world.healthy_since(id)),
            Self::Targets(id, _) => {
                Self::Targets(id.clone(), world.pools.get(id).map(|pool| world.listing(pool)).unwrap_or_default())
            }
        }
    }
}

#[derive(Clone)]
pub struct View<'a> {
    pub now: SystemTime,
    pub run_began: SystemTime,
    /// The events of the run whose write is judged.
    pub events: &'a [InstanceEvent],
    /// The instances that its gate waits for.
    pub called: &'a [InstanceId],
    pub ending_together: &'a [InstanceId],
    pub group_events: &'a [(GroupId, Option<SystemTime>)],
    pub machines: Cow<'a, BTreeMap<InstanceId, Machine>>,
    pub schedule: Cow<'a, BTreeMap<InstanceId, ScheduledEvent>>,
    pub hidden_requests: BTreeSet<InstanceId>,
    pub groups: BTreeSet<GroupId>,
    pub group_tags: BTreeMap<GroupId, Tags>,
    pub group: &'a Group,
    /// Whether the Auto Scaling group fills this group by itself.
    pub is_attached: bool,
    pub is_cross_zone: bool,
    pub targets: Vec<Registration>,
    pub healthy_since: BTreeMap<Endpoint, SystemTime>,
}

impl<'a> View<'a> {
    pub fn truth(world: &'a World, id: &GroupId) -> Self {
        let pool = &world.pools[id];
        Self {
            now: world.now(),
            run_began: world.now(),
            events: &[],
            called: &[],
            ending_together: &[],
            group_events: &[],
            machines: Cow::Borrowed(&world.machines),
            schedule: Cow::Borrowed(&world.schedule),
            hidden_requests: BTreeSet::new(),
            groups: world.pools.keys().cloned().collect(),
            group_tags: world.pools.iter().map(|(id, pool)| (id.clone(), pool.tags.clone())).collect(),
            group: &pool.group,
            is_attached: world.attached.as_ref() == Some(id),
            is_cross_zone: pool.is_cross_zone,
            targets: world.listing(pool),
            healthy_since: world.healthy_since(id),
        }
    }

    pub fn believing<'f>(&self, facts: impl IntoIterator<Item = &'f Fact>) -> Self {
        let mut view = self.clone();
        facts.into_iter().for_each(|fact| _ = view.believe(fact.clone()));
        view
    }

    fn believe(&mut self, fact: Fact) -> Option<()> {
        match fact {
            Fact::Record(id, None) => _ = self.machines.to_mut().remove(&id),
            Fact::Record(id, Some(Record { state, launched, addresses })) => {
                // A read that shows an instance alive is from before its address passed on.
                let vpc = self.machines.get(&id)?.vpc;
                let is_heir = |other: &InstanceId, each: &Machine| {
                    *other > id && each.vpc == vpc && each.addresses.contains(&addresses[0])
                };
                self.machines
                    .to_mut()
                    .retain(|other, each| state == State::Terminated || vpc == TWIN_VPC || !is_heir(other, each));
                let machine = self.machines.to_mut().get_mut(&id)?;
                (machine.state, machine.launched, machine.addresses) = (state, launched, addresses);
            }
            Fact::Tags(id, tags) => self.machines.to_mut().get_mut(&id)?.tags = tags,
            Fact::SpotStatus(id, None) => _ = self.hidden_requests.insert(id),
            Fact::SpotStatus(id, Some(status)) => {
                let request = self.machines.to_mut().get_mut(&id)?.request.as_mut()?;
                (request.status, request.updated) = status;
            }
            Fact::Warned(id, warned) => self.machines.to_mut().get_mut(&id)?.warned = warned,
            Fact::Lifecycle(id, state) => self.machines.to_mut().get_mut(&id)?.lifecycle = state,
            Fact::Schedule(events) => self.schedule = Cow::Owned(events),
            Fact::Clock(time) => self.now = time,
            Fact::Groups { owner, ids } => {
                self.groups.retain(|id| id.account() != owner.as_deref());
                self.groups.extend(ids);
            }
            Fact::NameIsFree(name, _) => self.groups.retain(|id| id.name() != name),
            Fact::GroupTags(id, tags) => _ = self.group_tags.insert(id, tags),
            Fact::Targets(id, targets) if id == self.group.id => self.targets = targets,
            Fact::Targets(..) => {}
            Fact::HealthySince(_, since) => self.healthy_since = since,
        }
        Some(())
    }
}
