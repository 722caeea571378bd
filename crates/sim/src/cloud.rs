//! The world behind AWS's APIs. Each reply also tells the oracle what the run now knows.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep};

use super::accounts::{ACCOUNT, lender_of};
use super::oracle::{Fact, Oracle, Read, Told, Word};
use super::weather::{Action, fault};
use super::world::{Machine, Pool, REGION, SCALING_GROUP, World, ZONES, gone};
use targetsync_core::model::{
    Account, Attributes, CallResult, DRAIN_KEY, Fault, FaultKind, Group, GroupId, Instance, InstanceId, Interface,
    Kind, Lifecycle, Registration, ScalingGroup, ScheduledEvent, SpotRequest, State, TagWrite, Tags, Target, Write,
};
use targetsync_engine::cloud::{BalancerZones, Cloud, Instances, Operator, Page, Requests};

/// One execution environment's connection to the world.
pub struct Client {
    world: Rc<RefCell<World>>,
    /// Only a story has one.
    oracle: Option<Rc<RefCell<Oracle>>>,
    pub told: RefCell<Told>,
    /// What the reply that is being written will say.
    in_reply: RefCell<Vec<Read>>,
    /// When it last assumed a lender's role.
    session: Cell<Option<Instant>>,
}

impl Client {
    pub fn new(world: Rc<RefCell<World>>, oracle: Option<Rc<RefCell<Oracle>>>) -> Self {
        Self { world, oracle, told: RefCell::default(), in_reply: RefCell::default(), session: Cell::default() }
    }

    fn consult(&self, ask: impl FnOnce(&mut Oracle, &Told)) {
        if let Some(oracle) = &self.oracle {
            ask(&mut oracle.borrow_mut(), &self.told.borrow());
        }
    }

    async fn travel(&self) {
        let delay = {
            let world = &mut *self.world.borrow_mut();
            Duration::from_millis(25) + world.weather.slowness.mul_f64(world.random.f64().powi(4) / 2.0)
        };
        sleep(delay).await;
    }

    pub(super) async fn call<T>(
        &self,
        action: Action,
        groups: &[GroupId],
        work: impl FnOnce(&mut World) -> CallResult<T>,
    ) -> CallResult<T> {
        self.call_account(groups.first().and_then(lender_of), action, groups, work).await
    }

    fn check_session(&self, world: &World) -> CallResult<()> {
        let began = self.session.take().unwrap_or(Instant::now());
        if world.weather.sessions_ended.is_some_and(|end| began < end) {
            return Err(Fault::new(FaultKind::Passing, "ExpiredToken", "the session has ended"));
        }
        self.session.set(Some(began));
        Ok(())
    }

    async fn call_account<T>(
        &self,
        lender: Option<&str>,
        action: Action,
        groups: &[GroupId],
        work: impl FnOnce(&mut World) -> CallResult<T>,
    ) -> CallResult<T> {
        self.travel().await;
        let in_session = |world: &mut World| {
            lender.map_or(Ok(()), |_| self.check_session(world))?;
            work(world)
        };
        let answer = self.world.borrow_mut().answer(action, lender, groups, in_session);
        let reads = self.in_reply.take();
        let (fault, names) = (answer.as_ref().err().map(|fault| fault.kind), || groups.iter().map(GroupId::name));
        if self.world.borrow().narrate {
            let (world, facts) = (self.world.borrow(), Vec::from_iter(reads.iter().map(|read| &read.fact)));
            world.say(format_args!("  {:p} {action:?} {:?} {fault:?} {facts:?}", self, Vec::from_iter(names())));
        }
        if answer.is_ok() && matches!(action, Action::Instances | Action::Scaling | Action::Targets) {
            self.consult(|oracle, told| oracle.note_obstacles(&self.world.borrow(), told));
        }
        if answer.is_err() && action == Action::Scaling {
            self.consult(|oracle, _| oracle.note_unread_scaling(&self.world.borrow()));
        }
        if answer.is_err() && action == Action::Attributes {
            self.consult(|oracle, _| oracle.note_unread_attributes(&self.world.borrow(), &groups[0]));
        }
        if answer.as_ref().is_err_and(|fault| fault.kind == FaultKind::OutOfTime) {
            std::future::pending::<()>().await;
        }
        self.travel().await;
        // A reply that is lost, or that nobody waits for any more, tells the run nothing.
        match (&answer, groups) {
            (Err(Fault { kind: FaultKind::GroupGone, .. }), [id]) => {
                self.told
                    .borrow_mut()
                    .hear([Read::new(&self.world.borrow(), Fact::NameIsFree(id.name().into(), true))]);
            }
            (Ok(_) | Err(Fault { kind: FaultKind::InstanceGone, .. }), _) => self.told.borrow_mut().hear(reads),
            (Err(_), _) => {}
        }
        answer
    }

    fn tell(&self, world: &World, fact: Fact) {
        if self.oracle.is_some() {
            self.in_reply.borrow_mut().push(Read::new(world, fact));
        }
    }

    /// A page tells nothing about the instances that other pages cover. `key` is the ID of an item's instance.
    fn page_of_instances<T>(
        &self,
        world: &mut World,
        items: Vec<T>,
        key: fn(&T) -> String,
        token: Option<String>,
    ) -> CallResult<Page<T>> {
        let (after, page) = (key_before(token.as_deref()), world.page(items, key, token, 1000)?);
        let last = page.next.as_deref().map(|next| key_before(Some(next)));
        let is_covered = |id: String| id > after && last.as_ref().is_none_or(|last| id <= *last);
        self.in_reply.borrow_mut().retain(|read| match &read.fact {
            Fact::Record(id, _) | Fact::Tags(id, _) | Fact::SpotStatus(id, _) => is_covered(id.to_string()),
            _ => true,
        });
        Ok(page)
    }

    fn list_instances(&self, world: &mut World, which: Instances) -> CallResult<Vec<Instance>> {
        let (ids, is_listing) =
            (if let Instances::WithIds(ids) = which { Some(ids) } else { None }, matches!(which, Instances::Tagged(_)));
        if world.weather.in_failed_zone.iter().any(|id| ids.is_none_or(|ids| ids.contains(id))) {
            return Err(fault(FaultKind::Passing));
        }
        let (drops_tags, lags) = (!is_listing && world.chance(world.weather.drops_tags), world.lags());
        let (mut found, mut unknown) = (Vec::new(), Vec::new());
        for (id, machine) in world.as_of(&lags, ids) {
            let tags = machine.map(|machine| world.tags_as_read(id, machine, &lags));
            if (!is_listing || self.could_hide_a_survivor(id))
                && world.machines.contains_key(id)
                && is_about(which, world, id)
            {
                self.tell(world, Fact::record(id, machine));
                // A search by address says nothing about the tags of an instance that it leaves out.
                let is_left_out =
                    matches!(which, Instances::WithAddresses(_)) && machine.is_some_and(|each| !matches(which, each));
                if let Some(tags) = tags.as_ref().filter(|_| !drops_tags && !is_left_out) {
                    self.tell(world, Fact::Tags(id.clone(), tags.clone()));
                }
            }
            let tags = if drops_tags { Tags::new() } else { tags.unwrap_or_default() };
            match machine {
                Some(machine) if matches(which, machine) => found.push(describe(id, machine, tags)),
                None if ids.is_some() => unknown.push(id.to_string()),
                _ => {}
            }
        }
        let message = format!("The instance IDs '{}' do not exist", unknown.join(", "));
        if unknown.is_empty() {
            Ok(found)
        } else {
            self.in_reply.borrow_mut().retain(|read| matches!(read.fact, Fact::Record(_, None)));
            Err(Fault::new(FaultKind::InstanceGone, "InvalidInstanceID.NotFound", message))
        }
    }

    fn list_requests(&self, world: &mut World, which: Requests) -> Vec<SpotRequest> {
        let ids: Option<Vec<InstanceId>> = match which {
            Requests::WithIds(ids) => Some(ids.iter().map(|id| machine_id(id)).collect()),
            Requests::OfInstances(ids) => Some(ids.to_vec()),
            Requests::Reclaimed | Requests::All => None,
        };
        let (drops_tags, lags, mut random) =
            (world.chance(world.weather.drops_tags), world.lags(), world.random.fork());
        let mut found = Vec::new();
        let is_marked = |machine: &Machine| machine.request.as_ref().is_some_and(|each| each.status != "fulfilled");
        for (id, machine) in world.as_of(&lags, ids.as_deref()) {
            let machine = if random.f64() < world.weather.hides_requests { None } else { machine };
            let told_of = match which {
                // That it leaves a request out says only that it is not being reclaimed.
                Requests::Reclaimed if machine.is_none() && !world.machines.get(id).is_some_and(is_marked) => None,
                Requests::All if !self.could_hide_a_survivor(id) => None,
                Requests::All => (machine.is_none() || drops_tags).then_some(None),
                _ => Some(machine),
            };
            told_of.inspect(|machine| self.tell(world, Fact::spot_status(id, *machine)));
            let Some(request) = machine.and_then(|machine| machine.request.clone()) else { continue };
            let (status, tags) = (request.status.to_owned(), if drops_tags { Tags::new() } else { request.tags });
            if !matches!(which, Requests::Reclaimed) || status != "fulfilled" {
                let (id, instance, updated) = (request_id(id), Some(id.clone()), request.updated);
                found.push(SpotRequest { id, instance, status, updated, tags_in_doubt: tags.is_empty(), tags });
            }
        }
        found
    }

    /// No write may rest on a listing. But only a listing can tell a last drain that no member stays, so what that leaves out has misled it.
    fn could_hide_a_survivor(&self, id: &InstanceId) -> bool {
        let ending = &self.told.borrow().ending_together;
        !ending.is_empty() && !ending.contains(id)
    }

    fn list_lifecycles(&self, world: &mut World, ids: Option<&[InstanceId]>) -> Vec<(InstanceId, Lifecycle)> {
        let lags = world.lags();
        let states =
            world.as_of(&lags, ids).into_iter().map(|(id, machine)| (id, machine.and_then(|each| each.lifecycle)));
        let told = states.inspect(|(id, state)| self.tell(world, Fact::Lifecycle((*id).clone(), *state)));
        told.filter_map(|(id, state)| Some((id.clone(), Lifecycle(state?.into())))).collect()
    }

    /// `owner` is an account, or `None` for our Classic Load Balancers.
    fn list_groups(&self, world: &mut World, owner: Option<&str>, page: Option<String>) -> CallResult<Page<Group>> {
        if owner.is_some() && owner == world.weather.endless_listing.as_deref() {
            return Ok(Page { items: Vec::new(), next: Some("#".into()) });
        }
        if page.is_none() {
            self.tell(world, Fact::groups(world, owner));
        }
        let groups = world.pools.values().map(|pool| pool.group.clone()).filter(|group| group.id.account() == owner);
        world.page(groups.collect(), |group| group.id.arn().unwrap_or(group.name()).into(), page, 400)
    }
}

type Lags = BTreeMap<InstanceId, Duration>;

impl World {
    /// How far behind one reply is with each machine. To show a change to one says nothing about another.
    fn lags(&mut self) -> Lags {
        let lagging = self.machines.keys().filter(|_| !self.weather.staleness.is_zero());
        lagging.map(|id| (id.clone(), self.weather.staleness.mul_f64(self.random.f64()))).collect()
    }

    /// A group's targets, which may be as they were before a recent write.
    fn listing_as_read(&mut self, group: &GroupId) -> CallResult<Vec<Registration>> {
        let (lag, pool) = (self.weather.target_lag.mul_f64(self.random.f64()), self.pools.get(group).ok_or_else(gone)?);
        let older = pool.past.iter().find(|(until, _)| until.elapsed() < lag);
        Ok(older.map_or_else(|| self.listing(pool), |(_, targets)| targets.clone()))
    }

    /// The machines as they were some time ago; `None` for one that did not exist.
    fn as_of<'a>(&'a self, lags: &Lags, ids: Option<&'a [InstanceId]>) -> Vec<(&'a InstanceId, Option<&'a Machine>)> {
        assert!(ids.is_none_or(|ids| (1..=200).contains(&ids.len())), "a call takes 1 to 200 IDs");
        let ids: BTreeSet<&InstanceId> = ids.map_or_else(|| self.machines.keys().collect(), BTreeSet::from_iter);
        ids.into_iter().map(|id| (id, self.machine_as_of(id, lags.get(id).copied().unwrap_or_default()))).collect()
    }

    /// The tags of a machine that is this far behind, with the drain tag further behind still.
    fn tags_as_read(&self, id: &InstanceId, machine: &Machine, lags: &Lags) -> Tags {
        let mut tags = machine.tags.clone();
        if !self.weather.drain_tag_lag.is_zero() {
            let older = self.machine_as_of(id, lags.get(id).copied().unwrap_or_default() + self.weather.drain_tag_lag);
            tags.remove(DRAIN_KEY);
            tags.extend(older.and_then(|older| older.tags.get(DRAIN_KEY)).map(|tag| (DRAIN_KEY.into(), tag.clone())));
        }
        tags
    }

    /// Pages by key, so that a change between two pages hides nothing that stayed.
    fn page<T>(
        &mut self,
        mut items: Vec<T>,
        key: fn(&T) -> String,
        token: Option<String>,
        full: usize,
    ) -> CallResult<Page<T>> {
        let size = if self.weather.ragged_pages { self.random.usize(..12) } else { full };
        let after = key_before(token.as_deref());
        items.retain(|item| key(item) > after);
        let more = items.len() > size;
        items.truncate(size);
        let next = more.then(|| format!("{}#{}", items.last().map_or(after, key), self.calls.len()));
        match self.chance(self.weather.repeats_tokens) {
            true => Ok(Page { next: token.or(Some("#".into())), items: Vec::new() }),
            false => Ok(Page { next, items }),
        }
    }
}

/// The last key of the page that gave this token.
fn key_before(token: Option<&str>) -> String {
    token.and_then(|token| token.split_once('#')).map_or("", |(key, _)| key).to_owned()
}

fn request_id(id: &InstanceId) -> String {
    id.to_string().replace("i-", "sir-")
}

fn machine_id(resource: &str) -> InstanceId {
    resource.replace("sir-", "i-").parse().unwrap()
}

/// A search by address says nothing about an instance that has never had one of those addresses.
fn is_about(which: Instances, world: &World, id: &InstanceId) -> bool {
    let Instances::WithAddresses(addresses) = which else { return true };
    let earlier = world.past[id].iter().filter_map(|(_, machine)| machine.as_ref());
    earlier.chain([&world.machines[id]]).flat_map(|each| &each.addresses).any(|own| addresses.contains(&(*own).into()))
}

fn matches(which: Instances, machine: &Machine) -> bool {
    match which {
        Instances::WithIds(_) => true,
        Instances::Named(name) => machine.tags.get("Name").is_some_and(|own| own == name),
        Instances::WithDnsName(name) => {
            name == format!("ip-{}.ec2.internal", machine.addresses[0].to_string().replace('.', "-"))
        }
        Instances::Tagged(keys) => machine.tags.keys().any(|key| keys.is_ours(key) || keys.is_misspelt(key)),
        Instances::WithAddresses(addresses) => {
            machine.state != State::Terminated && machine.addresses.iter().any(|own| addresses.contains(&(*own).into()))
        }
    }
}

fn describe(id: &InstanceId, machine: &Machine, tags: Tags) -> Instance {
    let alive = machine.state != State::Terminated;
    let interface = Interface {
        index: Some(0),
        vpc: machine.vpc.into(),
        ipv4: Some(machine.addresses[0]),
        other_addresses: machine.addresses[1..].iter().map(|address| (*address).into()).collect(),
        ..Interface::default()
    };
    Instance {
        id: id.clone(),
        account: ACCOUNT.into(),
        state: machine.state,
        launched: Some(machine.launched),
        vpc: alive.then(|| machine.vpc.into()),
        zone: Some(machine.zone.into()),
        interfaces: Vec::from_iter(alive.then_some(interface)),
        profile: machine.profile.map(String::from),
        spot: machine.request.is_some(),
        is_interruptible: false,
        request_id: machine.request.as_ref().map(|_| request_id(id)),
        tags_in_doubt: tags.is_empty(),
        tags,
    }
}

impl Cloud for Client {
    fn now(&self) -> SystemTime {
        self.world.borrow().now()
    }

    fn region(&self) -> &str {
        REGION
    }

    async fn account(&self) -> CallResult<Account> {
        self.call(Action::Identity, &[], |_| Ok(ACCOUNT.into())).await
    }

    async fn instances(&self, which: Instances<'_>, page: Option<String>) -> CallResult<Page<Instance>> {
        self.call(Action::Instances, &[], |world| match (self.list_instances(world, which)?, which) {
            (items, Instances::WithIds(_)) => Ok(Page { items, next: None }),
            (items, _) => self.page_of_instances(world, items, |instance| instance.id.to_string(), page),
        })
        .await
    }

    async fn spot_requests(&self, which: Requests<'_>, page: Option<String>) -> CallResult<Page<SpotRequest>> {
        self.told.borrow_mut().has_sought_reclaims |= matches!(which, Requests::Reclaimed);
        self.call(Action::Requests, &[], |world| {
            let found = self.list_requests(world, which);
            self.page_of_instances(world, found, |request| machine_id(&request.id).to_string(), page)
        })
        .await
    }

    async fn resource_tags(&self, ids: &[String], _: Option<String>) -> CallResult<Page<(String, String, String)>> {
        let machines: Vec<InstanceId> = ids.iter().map(|id| machine_id(id)).collect();
        self.call(Action::InstanceTags, &[], |world| {
            let (lags, mut items) = (world.lags(), Vec::new());
            for (id, machine) in world.as_of(&lags, Some(&machines)) {
                let (resource, tags) = if ids.contains(&id.to_string()) {
                    let tags = machine.map(|machine| world.tags_as_read(id, machine, &lags)).unwrap_or_default();
                    self.tell(world, Fact::Tags(id.clone(), tags.clone()));
                    (id.to_string(), tags)
                } else {
                    (request_id(id), world.machines[id].request.clone().unwrap().tags)
                };
                items.extend(tags.into_iter().map(|(key, value)| (resource.clone(), key, value)));
            }
            Ok(Page { items, next: None })
        })
        .await
    }

    async fn scheduled_events(&self, _: Option<String>) -> CallResult<Page<(InstanceId, ScheduledEvent)>> {
        self.call(Action::Schedule, &[], |world| {
            self.tell(world, Fact::Schedule(world.schedule.clone()));
            Ok(Page { items: world.schedule.clone().into_iter().collect(), next: None })
        })
        .await
    }

    async fn scaling_groups(&self, _: &[&str], _: Option<String>) -> CallResult<Page<ScalingGroup>> {
        self.call(Action::Scaling, &[], |world| {
            let mut instances = self.list_lifecycles(world, None);
            instances.retain(|(_, Lifecycle(state))| !state.starts_with("Warmed:"));
            let group =
                ScalingGroup { name: SCALING_GROUP.into(), fills: Vec::from_iter(world.attached.clone()), instances };
            Ok(Page { items: vec![group], next: None })
        })
        .await
    }

    async fn scaling_instances(
        &self,
        ids: &[InstanceId],
        _: Option<String>,
    ) -> CallResult<Page<(InstanceId, Lifecycle)>> {
        self.call(Action::Scaling, &[], |world| Ok(Page { items: self.list_lifecycles(world, Some(ids)), next: None }))
            .await
    }

    async fn drain_hook(&self, _: &str) -> CallResult<Option<Duration>> {
        self.told.borrow_mut().has_sought_hooks = true;
        self.call(Action::Scaling, &[], |world| Ok(world.hook_timeout)).await
    }

    async fn complete_drain_hook(&self, _: &str, id: &InstanceId) -> CallResult<bool> {
        self.call(Action::Hook, &[], |world| {
            let is_held = world
                .machines
                .get(id)
                .and_then(|each| each.lifecycle)
                .is_some_and(|state| state.ends_with("Terminating:Wait"));
            if is_held {
                self.consult(|oracle, told| oracle.check_answer(world, told, Word::Hook, id));
                world.scale(id, "Terminating:Proceed");
            }
            Ok(is_held)
        })
        .await
    }

    async fn target_groups(&self, lender: Option<&str>, page: Option<String>) -> CallResult<Page<Group>> {
        self.call_account(lender, Action::Groups, &[], |world| self.list_groups(world, lender.or(Some(ACCOUNT)), page))
            .await
    }

    async fn classic_balancers(&self, page: Option<String>) -> CallResult<Page<Group>> {
        self.call(Action::Groups, &[], |world| self.list_groups(world, None, page)).await
    }

    async fn group_tags(&self, groups: &[GroupId]) -> CallResult<Vec<(GroupId, Tags)>> {
        assert!((1..=20).contains(&groups.len()) && groups.iter().all(|id| id.account() == groups[0].account()));
        self.told.borrow_mut().has_scanned_tags |= groups.len() > 1;
        let read = |world: &World, id: &GroupId| {
            let Pool { tags, .. } = world.pools.get(id).ok_or_else(gone)?;
            self.tell(world, Fact::GroupTags(id.clone(), tags.clone()));
            Ok((id.clone(), tags.clone()))
        };
        self.call(Action::GroupTags, groups, |world| groups.iter().map(|id| read(world, id)).collect()).await
    }

    async fn targets(&self, group: &GroupId) -> CallResult<Vec<Registration>> {
        self.call(Action::Targets, std::slice::from_ref(group), |world| {
            let targets = world.listing_as_read(group)?;
            self.tell(world, Fact::Targets(group.clone(), targets.clone()));
            Ok(targets)
        })
        .await
    }

    async fn attributes(&self, group: &GroupId) -> CallResult<Attributes> {
        self.call(Action::Attributes, std::slice::from_ref(group), |world| {
            let pool = world.pools.get(group).ok_or_else(gone)?;
            let crosses_zones = (pool.group.kind == Kind::Classic).then_some(pool.is_cross_zone);
            Ok(Attributes { deregistration_delay: pool.delay, crosses_zones, closes_connections: false })
        })
        .await
    }

    async fn balancer_crosses_zones(&self, group: &Group) -> CallResult<bool> {
        let read = |world: &mut World| Ok(world.pools.get(&group.id).ok_or_else(gone)?.is_cross_zone);
        self.call(Action::Attributes, std::slice::from_ref(&group.id), read).await
    }

    async fn write(&self, write: Write, group: &GroupId, targets: &[Target]) -> CallResult<()> {
        self.call(Action::Write, std::slice::from_ref(group), |world| {
            self.consult(|oracle, told| oracle.check_write(world, told, write, group, targets));
            let written = world.write(write, group, targets);
            if let ([target], Err(Fault { kind: FaultKind::Refused | FaultKind::NotRunning, .. })) = (targets, &written)
            {
                self.consult(|oracle, _| oracle.note_refusal(group, target));
            }
            written
        })
        .await
    }
}

impl Operator for Client {
    async fn tag(&self, key: &str, ids: &[InstanceId], write: &TagWrite) -> CallResult<()> {
        let answer = self.call(Action::TagWrite, &[], |world| {
            if ids.iter().any(|id| !world.machines.contains_key(id)) {
                return Err(Fault::new(FaultKind::InstanceGone, "InvalidInstanceID.NotFound", "no such instance"));
            }
            for id in ids {
                let current = world.machines[id].tags.get(key).cloned();
                let new = match write {
                    TagWrite::Set(value) => Some(value.as_str()),
                    TagWrite::DeleteIf(value) => current.as_deref().filter(|current| *current != value),
                };
                if let Some(tag) = new.filter(|_| key == DRAIN_KEY) {
                    self.consult(|oracle, told| oracle.check_drain_tag(world, told, id, tag));
                }
                let event = (new != current.as_deref()).then(|| world.retag(id, key, new));
                // No rule wakes the function for a change's name.
                world.raised.extend(event.filter(|_| key == DRAIN_KEY));
            }
            world.on_raise.notify_one();
            Ok(())
        });
        answer.await
    }

    async fn may_tag(&self, _: &str, _: &InstanceId, _: &TagWrite) -> CallResult<()> {
        self.call(Action::TagWrite, &[], |_| Ok(())).await
    }

    async fn caller(&self) -> CallResult<String> {
        self.call(Action::Identity, &[], |_| Ok(format!("arn:aws:sts::{ACCOUNT}:assumed-role/Ops/on-call"))).await
    }

    fn is_aws_url(&self, url: &str) -> bool {
        url.starts_with("https://")
    }

    async fn put(&self, _: &str, body: &str) -> CallResult<()> {
        let record = |world: &mut World| {
            world.answers.push(body.into());
            Ok(())
        };
        self.call(Action::Put, &[], record).await
    }

    async fn balancer_zones(&self, balancers: &[&str], _: bool) -> CallResult<BalancerZones> {
        assert!((1..=20).contains(&balancers.len()));
        let zones = balancers.iter().map(|name| (name.to_string(), ZONES.map(String::from).into()));
        self.call(Action::Groups, &[], |_| Ok(zones.collect())).await
    }
}
