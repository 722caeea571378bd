//! One region's instances and groups, and what ELB does with a write.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::sync::Notify;
use tokio::time::Instant;

use super::accounts::{ACCOUNT, lender_of};
use super::tags;
use super::weather::{Call, Weather};
use targetsync_core::model::{
    ACCOUNT_KEY, CallResult, Endpoint, EventKind, FLOOR_KEY, Family, Fault, FaultKind, GROUPS_KEY, Group, GroupId,
    Health, Host, Instance, InstanceEvent, InstanceId, Kind, MODE_KEY, Registration, ScheduledEvent, State, TagChange,
    Tags, Target, Write,
};
use targetsync_engine::reconcile::Trigger;

pub const REGION: &str = "us-east-1";
pub const VPC: &str = "vpc-home";
pub const ZONES: [&str; 2] = ["us-east-1a", "us-east-1b"];
pub const SCALING_GROUP: &str = "fleet";
pub const PEERED_VPC: &str = "vpc-peer";
/// Its instances have the same addresses as those of the other two.
pub const TWIN_VPC: &str = "vpc-twin";
pub const DRAIN_TIME: Duration = Duration::from_secs(300);
/// How long a new target stays `initial`.
pub const WARM_UP: Duration = Duration::from_secs(20);

#[derive(Clone, Debug)]
pub struct Machine {
    pub state: State,
    pub launched: SystemTime,
    pub vpc: &'static str,
    pub zone: &'static str,
    /// The first is the one to register.
    pub addresses: Vec<Ipv4Addr>,
    pub tags: Tags,
    pub request: Option<Request>,
    /// It has had a Spot warning, whatever its request says so far.
    pub warned: bool,
    /// Its Auto Scaling state. In `Terminating:Wait`, our hook holds it.
    pub lifecycle: Option<&'static str>,
    pub profile: Option<&'static str>,
    pub sick: bool,
    /// ELB refuses it without naming it.
    pub unsupported: bool,
}

impl Machine {
    /// Whether it is in another VPC, with an address that ELB would take for one of the group's own VPC.
    pub fn shadows_home(&self) -> bool {
        self.vpc != VPC && is_home_address(self.addresses[0])
    }
}

fn is_home_address(address: Ipv4Addr) -> bool {
    address.octets()[1] == 0
}

#[derive(Clone, Debug)]
pub struct Request {
    pub status: &'static str,
    pub updated: Option<SystemTime>,
    pub tags: Tags,
}

impl Request {
    pub fn fulfilled(pairs: &[(&str, &str)]) -> Option<Self> {
        Some(Self { status: "fulfilled", updated: None, tags: tags(pairs) })
    }
}

#[derive(Clone)]
pub struct Pool {
    pub group: Group,
    pub tags: Tags,
    pub seats: BTreeMap<Endpoint, Seat>,
    /// Its targets as they were until each write. Stale reads come from here.
    pub past: Vec<(Instant, Vec<Registration>)>,
    pub quota: usize,
    pub delay: Duration,
    pub is_cross_zone: bool,
    /// When its mode was last set.
    pub opted_in: Option<Instant>,
}

#[derive(Clone)]
pub struct Seat {
    pub zone: Option<String>,
    /// When its first health checks end.
    pub checked: Instant,
    pub drained: Option<Instant>,
}

pub struct World {
    pub machines: BTreeMap<InstanceId, Machine>,
    /// Each machine as it was until some moment; `None` before its launch. Stale reads come from here.
    pub past: BTreeMap<InstanceId, Vec<(Instant, Option<Machine>)>>,
    pub pools: BTreeMap<GroupId, Pool>,
    /// The group that the Auto Scaling group fills by itself.
    pub attached: Option<GroupId>,
    /// That of the Auto Scaling group's hook, if it has one.
    pub hook_timeout: Option<Duration>,
    /// The zone from which a zonal shift keeps traffic.
    pub shifted: Option<&'static str>,
    pub schedule: BTreeMap<InstanceId, ScheduledEvent>,
    /// For each alarm, when it begins to ring, if ever. It then goes on ringing.
    pub alarms: BTreeMap<String, Option<Instant>>,
    pub weather: Weather,
    pub calls: Vec<Call>,
    /// What CloudFormation has been told.
    pub answers: Vec<String>,
    /// The events that calls have caused, until a story delivers them.
    pub raised: Vec<Trigger>,
    pub on_raise: Rc<Notify>,
    pub random: fastrand::Rng,
    /// Prints what happens, for the replay of a seed.
    pub narrate: bool,
    epoch: Instant,
    serial: u32,
}

impl World {
    pub fn new(seed: u64) -> Self {
        Self {
            machines: BTreeMap::new(),
            past: BTreeMap::new(),
            pools: BTreeMap::new(),
            attached: None,
            hook_timeout: Some(Duration::from_secs(3600)),
            shifted: None,
            schedule: BTreeMap::new(),
            alarms: BTreeMap::new(),
            weather: Weather::default(),
            calls: Vec::new(),
            answers: Vec::new(),
            raised: Vec::new(),
            on_raise: Rc::default(),
            random: fastrand::Rng::with_seed(seed),
            narrate: false,
            epoch: Instant::now(),
            serial: 0,
        }
    }

    /// The same account, in fair weather.
    pub fn copy(&self) -> Self {
        let Self { hook_timeout, shifted, epoch, serial, .. } = *self;
        let (machines, pools, attached) = (self.machines.clone(), self.pools.clone(), self.attached.clone());
        let (past, schedule, alarms) = (self.past.clone(), self.schedule.clone(), self.alarms.clone());
        Self { machines, past, pools, attached, hook_timeout, shifted, schedule, alarms, epoch, serial, ..Self::new(0) }
    }

    pub fn say(&self, what: std::fmt::Arguments) {
        if self.narrate {
            println!("{:8.3} {what}", self.epoch.elapsed().as_secs_f64());
        }
    }

    /// Gives a machine a state in the world's one Auto Scaling group.
    pub fn scale(&mut self, id: &InstanceId, state: &'static str) {
        let machine = self.edit(id);
        machine.tags.insert(Instance::AUTO_SCALING_KEY.into(), SCALING_GROUP.into());
        machine.lifecycle = Some(state);
    }

    /// Gives a machine a reboot that may begin after `starts_in`, and with `lasts` an end to its window.
    pub fn plan_maintenance(&mut self, id: &InstanceId, starts_in: Duration, lasts: Option<Duration>) {
        let (not_before, code) = (self.stamp() + starts_in, "system-reboot".into());
        let not_after = lasts.map(|lasts| not_before + lasts);
        self.schedule
            .insert(id.clone(), ScheduledEvent { not_before, not_after, code, description: "A reboot".into() });
    }

    /// Moves a machine that has just been made to the peered VPC.
    pub fn peer(&mut self, id: &InstanceId) {
        let machine = self.machines.get_mut(id).unwrap();
        machine.vpc = PEERED_VPC;
        machine.addresses[0] = Ipv4Addr::from_bits(machine.addresses[0].to_bits() | 0x0009_0000);
    }

    /// Gives a machine a new address to register, as a new primary IPv6 address does. It keeps the old one.
    pub fn readdress(&mut self, id: &InstanceId) {
        self.serial += 1;
        let new = Ipv4Addr::from_bits(self.machines[id].addresses[0].to_bits() & 0xffff_0000 | self.serial);
        self.edit(id).addresses.insert(0, new);
    }

    pub fn now(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(1_800_000_000) + self.epoch.elapsed()
    }

    /// The time as AWS tells it, in whole seconds.
    pub fn stamp(&self) -> SystemTime {
        self.now() - Duration::from_nanos(self.epoch.elapsed().subsec_nanos().into())
    }

    /// Adds an instance that has run for an hour. `groups` is the value of its groups tag, if it has one.
    pub fn instance<'a>(&mut self, groups: impl Into<Option<&'a str>>) -> InstanceId {
        self.serial += 1;
        let id: InstanceId = format!("i-{:017x}", self.serial).parse().unwrap();
        let mut tags = tags(&[("Name", &format!("host-{}", self.serial))]);
        tags.extend(groups.into().map(|groups| (GROUPS_KEY.to_owned(), groups.to_owned())));
        let machine = Machine {
            state: State::Running,
            launched: self.stamp() - Duration::from_secs(3600),
            vpc: VPC,
            zone: ZONES[0],
            addresses: vec![Ipv4Addr::from_bits(0x0a00_0000 + self.serial)],
            tags,
            request: None,
            warned: false,
            lifecycle: None,
            profile: None,
            sick: false,
            unsupported: false,
        };
        self.past.insert(id.clone(), vec![(Instant::now(), None)]);
        self.machines.insert(id.clone(), machine);
        id
    }

    pub fn fleet(&mut self, size: usize, groups: &str) -> Vec<InstanceId> {
        (0..size).map(|_| self.instance(groups)).collect()
    }

    /// A machine to change. Stale reads may still show it as it was.
    pub fn edit(&mut self, id: &InstanceId) -> &mut Machine {
        let machine = self.machines.get_mut(id).unwrap();
        self.past.entry(id.clone()).or_default().push((Instant::now(), Some(machine.clone())));
        machine
    }

    /// Sets or deletes a tag, and returns the event that follows.
    pub fn retag<'a>(&mut self, id: &InstanceId, key: &str, value: impl Into<Option<&'a str>>) -> Trigger {
        let version = Some(self.past[id].len() as u64 + 1);
        let tags = &mut self.edit(id).tags;
        match value.into() {
            Some(value) => tags.insert(key.into(), value.into()),
            None => tags.remove(key),
        };
        let change = TagChange { version, keys: vec![key.into()], tags: Some(tags.clone()) };
        self.event(id, EventKind::TagsChanged(change))
    }

    pub fn event(&self, id: &InstanceId, kind: EventKind) -> Trigger {
        Trigger::Instance(InstanceEvent { instance: id.clone(), kind, time: Some(self.stamp()) })
    }

    /// Adds an instance group on port 80. An empty mode leaves the tag off.
    pub fn group(&mut self, name: &str, mode: &str) -> GroupId {
        self.group_of(Kind::Instance(Family::V4), name, mode)
    }

    pub fn group_of(&mut self, kind: Kind, name: &str, mode: &str) -> GroupId {
        self.group_in(ACCOUNT, kind, name, mode)
    }

    pub fn group_in(&mut self, account: &str, kind: Kind, name: &str, mode: &str) -> GroupId {
        self.serial += 1;
        let arn = format!("arn:aws:elasticloadbalancing:{REGION}:{account}:targetgroup/{name}/{:016x}", self.serial);
        let (id, port) = match kind {
            Kind::Classic => (GroupId::Classic(name.into()), None),
            _ => (GroupId::TargetGroup(arn.into()), Some(80)),
        };
        let group = Group {
            id: id.clone(),
            kind,
            port,
            vpc: Some(VPC.into()),
            balancer: Some("balancer".into()),
            borrower: None,
            notices_a_failure_in: Duration::ZERO,
        };
        let tags = if mode.is_empty() { Tags::new() } else { tags(&[(MODE_KEY, mode)]) };
        self.pools.insert(
            id.clone(),
            Pool {
                group,
                tags,
                seats: BTreeMap::new(),
                past: Vec::new(),
                quota: 1000,
                delay: DRAIN_TIME,
                is_cross_zone: true,
                opted_in: None,
            },
        );
        id
    }

    /// Adds an exclusive `ip` group in a VPC that the lender shares with us, and lends it to us.
    pub fn lent_group(&mut self, lender: &str, name: &str) -> GroupId {
        let id = self.group_in(lender, Kind::Ip(Family::V4), name, "exclusive");
        self.tag_group(&id, ACCOUNT_KEY, ACCOUNT);
        id
    }

    pub fn pool(&mut self, id: &GroupId) -> &mut Pool {
        self.pools.get_mut(id).unwrap()
    }

    pub fn tag_group(&mut self, id: &GroupId, key: &str, value: &str) {
        self.pool(id).tags.insert(key.into(), value.into());
        if key == MODE_KEY {
            self.pool(id).opted_in = Some(Instant::now());
        }
    }

    /// Puts an instance in a group, past its first health checks, without a call.
    pub fn seat(&mut self, group: &GroupId, id: &InstanceId, port: impl Into<Option<u16>>) -> &mut Seat {
        let (machine, pool) = (&self.machines[id], self.pools.get_mut(group).unwrap());
        let (host, zone) = match pool.group.kind {
            Kind::Ip(_) => (Host::Address(machine.addresses[0].into()), (machine.vpc != VPC).then(|| "all".into())),
            _ => (Host::Instance(id.clone()), None),
        };
        let endpoint = Endpoint { host, port: port.into().or(pool.group.port) };
        pool.seats.entry(endpoint).insert_entry(Seat { zone, checked: Instant::now(), drained: None }).into_mut()
    }

    pub fn register_by_hand(&mut self, group: &GroupId, id: &InstanceId) {
        if self.pools.contains_key(group) && self.machines[id].vpc != TWIN_VPC {
            self.seat(group, id, None).checked += WARM_UP;
        }
    }

    /// Adds instances that already serve in a group.
    pub fn serving<'a>(
        &mut self,
        group: &GroupId,
        size: usize,
        groups: impl Into<Option<&'a str>> + Copy,
    ) -> Vec<InstanceId> {
        let ids: Vec<InstanceId> = (0..size).map(|_| self.instance(groups)).collect();
        ids.iter().for_each(|id| _ = self.seat(group, id, None));
        ids
    }

    /// Adds many groups. Returns the last, which still lists the instance and should not.
    pub fn former_group_among(&mut self, groups: usize, id: &InstanceId) -> GroupId {
        (1..groups).for_each(|number| _ = self.group(&format!("other-{number}"), "shared"));
        let former = self.group("former", "exclusive");
        self.tag_group(&former, FLOOR_KEY, "0");
        self.seat(&former, id, None);
        former
    }

    /// The machine that gets the traffic for a host.
    pub fn holder(&self, host: &Host) -> Option<(&InstanceId, &Machine)> {
        match host {
            Host::Instance(id) => self.machines.get_key_value(id),
            Host::Address(ip) => {
                self.machines.iter().filter(|(_, machine)| machine.vpc != TWIN_VPC).find(|(_, machine)| {
                    machine.state != State::Terminated && machine.addresses.iter().any(|address| address == ip)
                })
            }
            Host::Other(_) => None,
        }
    }

    /// `None` if it did not exist then.
    pub fn machine_as_of(&self, id: &InstanceId, ago: Duration) -> Option<&Machine> {
        match self.past.get(id)?.iter().find(|(until, _)| until.elapsed() < ago) {
            Some((_, older)) => older.as_ref(),
            None => self.machines.get(id),
        }
    }

    /// Health checks take time to notice a change. A new machine has no earlier state to go by.
    fn passes_health_checks(&self, id: &InstanceId) -> bool {
        let seen = self.machine_as_of(id, self.weather.health_checks_take).unwrap_or(&self.machines[id]);
        !seen.sick
    }

    pub fn listing(&self, pool: &Pool) -> Vec<Registration> {
        let now = Instant::now();
        let listed = pool.seats.iter().filter(|(_, seat)| seat.drained.is_none_or(|end| now < end));
        let rows = listed.map(|(endpoint, seat)| {
            let holder = self.holder(&endpoint.host);
            let up = holder.filter(|(_, machine)| !matches!(machine.state, State::Stopped | State::Terminated));
            let health = match up {
                _ if seat.drained.is_some() => Health::Draining,
                _ if !pool.group.has_balancer() => Health::Unreached,
                None if !pool.group.holds_addresses() => Health::Unused,
                _ if now < seat.checked => Health::Initial,
                Some((id, _)) if self.passes_health_checks(id) => Health::Healthy,
                _ => Health::Unhealthy,
            };
            Registration {
                target: Target { endpoint: endpoint.clone(), zone: seat.zone.clone() },
                health,
                reason: (health == Health::Unhealthy).then(|| "Target.FailedHealthChecks".into()),
                is_shifted: holder.is_some_and(|(_, machine)| Some(machine.zone) == self.shifted),
            }
        });
        rows.collect()
    }

    /// For each target of a group, since when it has been healthy if it is so now.
    pub fn healthy_since(&self, group: &GroupId) -> BTreeMap<Endpoint, SystemTime> {
        let since = |(endpoint, seat): (&Endpoint, &Seat)| {
            let launched = self.holder(&endpoint.host)?.1.launched;
            Some((endpoint.clone(), launched.max(self.now() - seat.checked.elapsed())))
        };
        self.pools[group].seats.iter().filter_map(since).collect()
    }

    /// The instances behind a group's targets that are not draining, once for each port.
    pub fn members(&self, group: &GroupId) -> Vec<InstanceId> {
        let seats = self.pools[group].seats.iter().filter(|(_, seat)| seat.drained.is_none());
        seats.filter_map(|(endpoint, _)| Some(self.holder(&endpoint.host)?.0.clone())).collect()
    }

    /// All or nothing, behind the roles' conditions on the group's tags.
    pub fn write(&mut self, write: Write, id: &GroupId, targets: &[Target]) -> CallResult<()> {
        assert!((1..=200).contains(&targets.len()), "a write of {} targets", targets.len());
        let pool = self.pools.get(id).ok_or_else(gone)?;
        let iam_lags = pool.opted_in.is_some_and(|then| then.elapsed() < self.weather.iam_lag);
        let is_withheld = lender_of(id).is_some() && pool.tags.get(ACCOUNT_KEY).is_none_or(|to| to != ACCOUNT);
        if iam_lags || is_withheld || pool.tags.get(MODE_KEY).is_none_or(|mode| mode == "off") {
            return Err(Fault::new(FaultKind::Denied, "AccessDenied", "the group has not opted in"));
        }
        if write == Write::Register {
            self.admit(pool, targets)?;
        }
        let before = (!self.weather.target_lag.is_zero()).then(|| (Instant::now(), self.listing(pool)));
        let (pool, now) = (self.pool(id), Instant::now());
        pool.past.extend(before);
        for Target { endpoint, zone } in targets {
            match (write, pool.seats.get_mut(endpoint).filter(|seat| seat.drained.is_none())) {
                (Write::Deregister, Some(seat)) if seat.zone == *zone => seat.drained = Some(now + pool.delay),
                (Write::Register, None) => {
                    pool.seats
                        .insert(endpoint.clone(), Seat { zone: zone.clone(), checked: now + WARM_UP, drained: None });
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn admit(&self, pool: &Pool, targets: &[Target]) -> CallResult<()> {
        let refuse = |kind, why: &str, is_bad: &dyn Fn(&Target, &Machine) -> bool| {
            let is_bad =
                |target: &&Target| self.holder(&target.endpoint.host).is_some_and(|(_, found)| is_bad(target, found));
            let bad: Vec<String> =
                targets.iter().filter(is_bad).map(|target| format!("'{}'", target.endpoint.host)).collect();
            let message =
                if why.is_empty() { "Unsupported".into() } else { format!("Targets {why}: {}", bad.join(", ")) };
            if bad.is_empty() { Ok(()) } else { Err(Fault::new(kind, "InvalidTarget", message)) }
        };
        if pool.group.holds_addresses() {
            let is_home = |host: &Host| matches!(host, Host::Address(IpAddr::V4(address)) if is_home_address(*address));
            if let Some(bad) = targets.iter().find(|target| target.zone.is_some() == is_home(&target.endpoint.host)) {
                let message = format!("The IP address '{}' has the wrong zone", bad.endpoint.host);
                return Err(Fault::new(FaultKind::Refused, "ValidationError", message));
            }
            if !pool.is_cross_zone && targets.iter().any(Target::is_outside_vpc) {
                return Err(Fault::new(FaultKind::NeedsZone, "ValidationError", "You must specify a zone"));
            }
        } else {
            let unseen = |found: &Machine| self.now() < found.launched + self.weather.elb_lag;
            refuse(FaultKind::NotRunning, "are not in a running state", &|_, found| {
                found.state != State::Running || unseen(found)
            })?;
            refuse(FaultKind::Refused, "are not in the VPC", &|_, found| found.vpc != VPC)?;
            refuse(FaultKind::Refused, "", &|_, found| found.unsupported)?;
        }
        let is_seated = |endpoint| pool.seats.get(endpoint).is_some_and(|seat| seat.drained.is_none());
        let new = targets.iter().filter(|target| !is_seated(&target.endpoint)).count();
        if new + pool.seats.values().filter(|seat| seat.drained.is_none()).count() > pool.quota {
            return Err(Fault::new(FaultKind::GroupFull, "TooManyTargets", "The quota is reached"));
        }
        Ok(())
    }
}

pub fn gone() -> Fault {
    Fault::new(FaultKind::GroupGone, "TargetGroupNotFound", "One or more target groups not found")
}
