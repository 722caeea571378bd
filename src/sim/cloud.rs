//! The world behind AWS's APIs: latency, pages, rate limits, stale reads and faults.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep};

use super::world::{ACCOUNT, DRAIN_TIME, Machine, REGION, World, gone};
use crate::cloud::{Answer, Cloud, Fault, FaultKind, Instances, Operator, Page, Requests, Write};
use crate::model::{
    DRAIN_KEY, Group, GroupId, Instance, InstanceId, Interface, Kind, Registration, SpotRequest, State, Tags, Target,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Instances,
    Requests,
    InstanceTags,
    Groups,
    GroupTags,
    Targets,
    Write,
}

impl Action {
    pub fn is_elb(self) -> bool {
        !matches!(self, Self::Instances | Self::Requests | Self::InstanceTags)
    }
}

pub struct Call {
    pub at: Instant,
    pub action: Action,
    pub groups: Vec<GroupId>,
    pub fault: Option<FaultKind>,
}

pub type Hook = Box<dyn FnOnce(&mut World)>;

#[derive(Default)]
pub struct Weather {
    /// A call takes from 50 ms up to this much longer.
    pub slowness: Duration,
    /// The share of calls that are throttled, fail, hang or lose their reply.
    pub fault_rate: f64,
    /// How far behind an EC2 read may be.
    pub staleness: Duration,
    /// How long after a launch ELB still sees the instance as pending.
    pub elb_lag: Duration,
    /// Short pages, some of them empty.
    pub ragged_pages: bool,
    /// `DescribeInstances` by ID leaves out the tags.
    pub drops_tags: bool,
    /// An action that always fails, for one group or for all. `OutOfTime` makes it hang.
    pub broken: Option<(Action, Option<GroupId>, FaultKind)>,
    /// Runs once, just before the next call of an action.
    pub before: Option<(Action, Hook)>,
    /// The tokens used from AWS's buckets for EC2, ELB and ELB writes, if the limits apply.
    pub buckets: Option<[(f64, Instant); 3]>,
}

impl Weather {
    pub fn limit_rates(&mut self) {
        self.buckets = Some([(0.0, Instant::now()); 3]);
    }

    fn admits(&mut self, action: Action) -> bool {
        let Some(mut buckets) = self.buckets else { return true };
        let limits =
            [(!action.is_elb(), 100.0, 20.0), (action.is_elb(), 40.0, 10.0), (action == Action::Write, 20.0, 4.0)];
        for ((used, since), (_, size, refill)) in buckets.iter_mut().zip(limits).filter(|(_, (applies, ..))| *applies) {
            (*used, *since) = ((*used - since.elapsed().as_secs_f64() * refill).max(0.0) + 1.0, Instant::now());
            if *used > size {
                return false;
            }
        }
        self.buckets = Some(buckets);
        true
    }
}

/// One execution environment's connection to the world.
pub struct Client {
    world: Rc<RefCell<World>>,
    /// When its current run began.
    pub began: Cell<Instant>,
}

impl Client {
    pub fn new(world: Rc<RefCell<World>>) -> Self {
        Self { world, began: Cell::new(Instant::now()) }
    }

    async fn travel(&self) {
        let delay = {
            let world = &mut *self.world.borrow_mut();
            Duration::from_millis(25) + world.weather.slowness.mul_f64(world.random.f64().powi(4) / 2.0)
        };
        sleep(delay).await;
    }

    async fn call<T>(
        &self,
        action: Action,
        groups: &[GroupId],
        work: impl FnOnce(&mut World) -> Answer<T>,
    ) -> Answer<T> {
        self.travel().await;
        let answer = self.world.borrow_mut().answer(action, groups, work);
        if answer.as_ref().is_err_and(|fault| fault.kind == FaultKind::OutOfTime) {
            std::future::pending::<()>().await;
        }
        self.travel().await;
        answer
    }
}

impl World {
    fn answer<T>(
        &mut self,
        action: Action,
        groups: &[GroupId],
        work: impl FnOnce(&mut World) -> Answer<T>,
    ) -> Answer<T> {
        if let Some((_, hook)) = self.weather.before.take_if(|(at, _)| *at == action) {
            hook(self);
        }
        let fault = |kind| Err(Fault::new(kind, &format!("{kind:?}"), "simulated"));
        let broken = self.weather.broken.clone();
        let broken =
            broken.filter(|(at, group, _)| *at == action && group.as_ref().is_none_or(|id| groups.contains(id)));
        let mishap = (self.random.f64() < self.weather.fault_rate).then(|| self.random.u8(..8));
        let answer = match (broken, mishap) {
            _ if !self.weather.admits(action) => fault(FaultKind::Throttled),
            (Some((.., kind)), _) => fault(kind),
            (_, Some(0..3)) => fault(FaultKind::Throttled),
            (_, Some(3..5)) => fault(FaultKind::Passing),
            (_, Some(5)) => fault(FaultKind::OutOfTime),
            // The call takes effect, and its reply is lost.
            (_, Some(_)) => work(self).and_then(|_| fault(FaultKind::Passing)),
            (None, None) => work(self),
        };
        let fault = answer.as_ref().err().map(|fault| fault.kind);
        self.calls.push(Call { at: Instant::now(), action, groups: groups.to_vec(), fault });
        answer
    }

    pub fn count(&self, action: Action) -> usize {
        self.calls.iter().filter(|call| call.action == action).count()
    }

    /// The machines as one read sees them, which may be some time ago.
    fn read(&mut self, ids: Option<&[InstanceId]>) -> Vec<(&InstanceId, &Machine)> {
        assert!(ids.is_none_or(|ids| (1..=200).contains(&ids.len())), "a filter takes 1 to 200 values");
        let lag = self.weather.staleness.mul_f64(self.random.f64());
        let (ids, past) = (ids.map(BTreeSet::from_iter), &self.past);
        let chosen = self.machines.iter().filter(|(id, _)| ids.as_ref().is_none_or(|ids| ids.contains(id)));
        let seen = chosen.filter_map(|(id, machine)| match past[id].iter().find(|(until, _)| until.elapsed() < lag) {
            Some((_, older)) => Some((id, older.as_ref()?)),
            None => Some((id, machine)),
        });
        seen.collect()
    }

    /// Pages by key, so that a change between two pages hides nothing that stayed.
    fn page<T>(
        &mut self,
        mut items: Vec<T>,
        key: fn(&T) -> String,
        after: Option<String>,
        full: usize,
    ) -> Answer<Page<T>> {
        let size = if self.weather.ragged_pages { self.random.usize(..12) } else { full };
        let after = after.unwrap_or_else(|| " ".into());
        items.retain(|item| key(item) > after);
        let more = items.len() > size;
        items.truncate(size);
        Ok(Page { next: more.then(|| items.last().map_or(after, key)), items })
    }

    fn groups(&mut self, classic: bool, page: Option<String>) -> Answer<Page<Group>> {
        let groups =
            self.pools.values().map(|pool| pool.group.clone()).filter(|group| (group.kind == Kind::Classic) == classic);
        self.page(groups.collect(), |group| group.id.arn().unwrap_or(group.name()).into(), page, 400)
    }
}

fn request_id(id: &InstanceId) -> String {
    id.to_string().replace("i-", "sir-")
}

fn describe(id: &InstanceId, machine: &Machine) -> Instance {
    let alive = machine.state != State::Terminated;
    let interfaces = (0..).zip(&machine.addresses).filter(|_| alive).map(|(index, address)| Interface {
        index: Some(index),
        vpc: machine.vpc.into(),
        ipv4: Some(*address),
        ..Interface::default()
    });
    Instance {
        id: id.clone(),
        account: ACCOUNT.into(),
        state: machine.state,
        launched: Some(machine.launched),
        vpc: alive.then(|| machine.vpc.into()),
        interfaces: interfaces.collect(),
        spot: machine.request.is_some(),
        request_id: machine.request.as_ref().map(|_| request_id(id)),
        tags: machine.tags.clone(),
    }
}

impl Cloud for Client {
    fn now(&self) -> SystemTime {
        self.world.borrow().now()
    }

    fn region(&self) -> &str {
        REGION
    }

    async fn instances(&self, which: Instances<'_>, page: Option<String>) -> Answer<Page<Instance>> {
        self.call(Action::Instances, &[], |world| {
            let mut found = world.read(if let Instances::WithIds(ids) = which { Some(ids) } else { None });
            if let Instances::Tagged(keys) = which {
                found.retain(|(_, machine)| machine.tags.keys().any(|key| keys.is_ours(key) || keys.is_misspelt(key)));
            }
            let mut found: Vec<Instance> = found.into_iter().map(|(id, machine)| describe(id, machine)).collect();
            if world.weather.drops_tags && matches!(which, Instances::WithIds(_)) {
                found.iter_mut().for_each(|instance| instance.tags.clear());
            }
            world.page(found, |instance| instance.id.to_string(), page, 1000)
        })
        .await
    }

    async fn spot_requests(&self, which: Requests<'_>, page: Option<String>) -> Answer<Page<SpotRequest>> {
        let ids: Option<Vec<InstanceId>> = match which {
            Requests::WithIds(ids) => Some(ids.iter().map(|id| id.replace("sir-", "i-").parse().unwrap()).collect()),
            Requests::OfInstances(ids) => Some(ids.to_vec()),
            Requests::All => None,
        };
        self.call(Action::Requests, &[], |world| {
            let found = world.read(ids.as_deref()).into_iter().filter_map(|(id, machine)| {
                let request = machine.request.clone()?;
                Some(SpotRequest {
                    id: request_id(id),
                    instance: Some(id.clone()),
                    status: request.status.into(),
                    updated: request.updated,
                    tags: request.tags,
                })
            });
            let found = found.collect();
            world.page(found, |request| request.id.clone(), page, 1000)
        })
        .await
    }

    async fn instance_tags(&self, ids: &[InstanceId], _: Option<String>) -> Answer<Page<(InstanceId, String, String)>> {
        self.call(Action::InstanceTags, &[], |world| {
            let rows = world.read(Some(ids)).into_iter().flat_map(|(id, machine)| {
                machine.tags.iter().map(|(key, value)| (id.clone(), key.clone(), value.clone()))
            });
            Ok(Page { items: rows.collect(), next: None })
        })
        .await
    }

    async fn target_groups(&self, page: Option<String>) -> Answer<Page<Group>> {
        self.call(Action::Groups, &[], |world| world.groups(false, page)).await
    }

    async fn classic_balancers(&self, page: Option<String>) -> Answer<Page<Group>> {
        self.call(Action::Groups, &[], |world| world.groups(true, page)).await
    }

    async fn group_tags(&self, groups: &[GroupId]) -> Answer<Vec<(GroupId, Tags)>> {
        assert!(
            (1..=20).contains(&groups.len()) && groups.iter().all(|id| id.arn().is_some() == groups[0].arn().is_some())
        );
        self.call(Action::GroupTags, groups, |world| {
            groups.iter().map(|id| Ok((id.clone(), world.pools.get(id).ok_or_else(gone)?.tags.clone()))).collect()
        })
        .await
    }

    async fn targets(&self, group: &GroupId) -> Answer<Vec<Registration>> {
        let list = |world: &mut World| Ok(world.listing(world.pools.get(group).ok_or_else(gone)?));
        self.call(Action::Targets, std::slice::from_ref(group), list).await
    }

    async fn write(&self, write: Write, group: &GroupId, targets: &[Target]) -> Answer<()> {
        self.call(Action::Write, std::slice::from_ref(group), |world| {
            if let Some(mut oracle) = world.oracle.take() {
                oracle.check_write(world, self.began.get(), write, group, targets);
                world.oracle = Some(oracle);
            }
            world.write(write, group, targets)
        })
        .await
    }
}

impl Operator for Client {
    async fn tag_drain(&self, ids: &[InstanceId], value: Option<bool>) -> Answer<()> {
        let value = value.map(|value| value.to_string());
        ids.iter().for_each(|id| _ = self.world.borrow_mut().retag(id, DRAIN_KEY, value.as_deref()));
        Ok(())
    }

    async fn deregistration_delay(&self, _: &GroupId) -> Answer<Option<Duration>> {
        Ok(Some(DRAIN_TIME))
    }
}
