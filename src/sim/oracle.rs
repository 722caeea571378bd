//! Judges writes and outcomes from the world's true state. It shares no code with the planner or the tag grammar.
//!
//! AWS has no conditional write, so a run cannot answer for a change made after it began. Such a write is counted
//! as a race, and must be repaired like any other damage.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::world::{Machine, Pool, VPC, World};
use crate::cloud::Write;
use crate::model::{Endpoint, GroupId, Health, Host, Kind, State, Target};
use crate::reconcile::Report;

/// What the tags make of a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Wanted,
    Pending,
    Departing,
    Stranger,
    /// Unwanted, but its instance has a faulty tag.
    Typo,
    /// Unwanted, but its instance names the group on another port.
    Moving,
    Unwanted,
}

/// All that bears on the removals from one group.
#[derive(PartialEq)]
struct Picture {
    tags: BTreeMap<String, String>,
    targets: Vec<(Endpoint, Health, Role, bool)>,
    /// A run under way may have listed these before they began to drain.
    draining: Vec<(Endpoint, Health, Role, bool)>,
    wanted: BTreeSet<Endpoint>,
    /// The targets that have had a Spot warning which no read shows yet.
    doomed_unseen: BTreeSet<Endpoint>,
    /// The targets whose instance is going, strangers too.
    going: BTreeSet<Endpoint>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub writes: usize,
    /// Wanted targets removed because the world changed during the run.
    pub races: usize,
    /// Wanted targets removed because a read was stale.
    pub stale_removals: usize,
    pub holds: usize,
}

#[derive(Default)]
pub struct Oracle {
    pub tally: Tally,
    wanted_since: BTreeMap<(GroupId, Endpoint), Instant>,
    disturbed: BTreeMap<GroupId, Instant>,
    wrongly_removed: Vec<(GroupId, Endpoint)>,
}

fn tag<'a>(machine: &'a Machine, key: &str) -> Option<&'a str> {
    machine.tags.get(key).or_else(|| machine.request.as_ref()?.tags.get(key)).map(String::as_str)
}

fn is_tagged(machine: &Machine) -> bool {
    tag(machine, "targetsync:groups").is_some()
}

/// Each entry as a word and a port; the port is `Err` if it is no number.
fn entries(machine: &Machine) -> impl Iterator<Item = (&str, Result<Option<u16>, ()>)> {
    let list = tag(machine, "targetsync:groups").unwrap_or_default();
    list.split(',').filter(|entry| !entry.is_empty()).map(|entry| match entry.split_once(':') {
        Some((word, port)) => (word, port.parse().map(Some).map_err(drop)),
        None => (entry, Ok(None)),
    })
}

fn answers_to(pool: &Pool, word: &str) -> bool {
    match word.strip_prefix('@') {
        Some(label) => {
            pool.tags.get("targetsync:labels").is_some_and(|labels| labels.split(' ').any(|each| each == label))
        }
        None => pool.group.name() == word,
    }
}

fn ports<'a>(machine: &'a Machine, pool: &'a Pool) -> impl Iterator<Item = Option<u16>> {
    entries(machine).filter(|(word, _)| answers_to(pool, word)).filter_map(|(_, port)| port.ok())
}

fn is_ip(pool: &Pool) -> bool {
    matches!(pool.group.kind, Kind::Ip(_))
}

fn mode(pool: &Pool) -> Option<&str> {
    let mode = pool.tags.get("targetsync:mode").map(String::as_str);
    mode.filter(|&mode| mode == "exclusive" || (mode == "shared" && !is_ip(pool)))
}

fn is_going(machine: &Machine) -> bool {
    machine.state != State::Running || machine.warned || tag(machine, "targetsync:drain") == Some("true")
}

/// The targets that the tags ask for, whether or not ELB would take them.
fn wanted(world: &World, pool: &Pool) -> BTreeSet<Endpoint> {
    let mut wanted = BTreeSet::new();
    for (id, machine) in world.machines.iter().filter(|(_, each)| !is_going(each) && (is_ip(pool) || each.vpc == VPC)) {
        let host = || if is_ip(pool) { Host::Address(machine.addresses[0].into()) } else { Host::Instance(id.clone()) };
        let ports = ports(machine, pool).filter(|port| port.is_none() || pool.group.port.is_some());
        wanted.extend(ports.map(|port| Endpoint { host: host(), port: port.or(pool.group.port) }));
    }
    wanted
}

/// The targets that ELB would take, of those wanted in a group that has opted in.
pub fn expected(world: &World, pool: &Pool) -> BTreeSet<Endpoint> {
    let taken =
        |endpoint: &Endpoint| is_ip(pool) || world.holder(&endpoint.host).is_some_and(|(_, each)| !each.unsupported);
    wanted(world, pool).into_iter().filter(|endpoint| mode(pool).is_some() && taken(endpoint)).collect()
}

impl Picture {
    fn of(world: &World, pool: &Pool) -> Self {
        let wanted = wanted(world, pool);
        let rows = world.listing(pool).into_iter().map(|listed| {
            let machine = world.holder(&listed.target.endpoint.host).map(|(_, machine)| machine);
            let is_faulty = |(word, port): (&str, Result<_, _>)| {
                port.is_err() || !world.pools.values().any(|each| answers_to(each, word))
            };
            let role = match machine {
                _ if wanted.contains(&listed.target.endpoint) => Role::Wanted,
                // An address tells nothing of an instance that is not tagged.
                Some(machine) if is_ip(pool) && !is_tagged(machine) => Role::Stranger,
                Some(machine) if machine.state == State::Pending => Role::Pending,
                Some(machine) if is_going(machine) => Role::Departing,
                Some(machine) if !is_tagged(machine) => Role::Stranger,
                None => Role::Stranger,
                Some(machine)
                    if entries(machine).any(is_faulty) || tag(machine, "targetsync:drain") == Some("perhaps") =>
                {
                    Role::Typo
                }
                Some(machine) if ports(machine, pool).next().is_some() => Role::Moving,
                Some(_) => Role::Unwanted,
            };
            (listed.target.endpoint, listed.health, role, machine.is_some_and(is_tagged))
        });
        let (draining, targets): (Vec<_>, Vec<_>) = rows.partition(|(_, health, ..)| *health == Health::Draining);
        let held_by = |chosen: fn(&Machine) -> bool| {
            let is_chosen = |endpoint: &Endpoint| world.holder(&endpoint.host).is_some_and(|(_, each)| chosen(each));
            targets.iter().map(|(endpoint, ..)| endpoint.clone()).filter(is_chosen).collect()
        };
        let doomed_unseen = held_by(|machine| {
            machine.warned && machine.request.as_ref().is_some_and(|each| each.status == "fulfilled")
        });
        let going = held_by(|machine| is_going(machine) && machine.state != State::Pending);
        Self { tags: pool.tags.clone(), targets, draining, wanted, doomed_unseen, going }
    }

    fn serving(&self) -> Vec<&(Endpoint, Health, Role, bool)> {
        let staying = || self.targets.iter().filter(|(_, _, role, _)| *role != Role::Departing);
        let fails_open = staying().all(|(_, health, ..)| *health != Health::Healthy);
        staying()
            .filter(|(_, health, ..)| *health == if fails_open { Health::Unhealthy } else { Health::Healthy })
            .collect()
    }

    fn floor(&self) -> usize {
        self.tags.get("targetsync:min-healthy").map_or(1, |floor| floor.parse().unwrap_or(usize::MAX))
    }
}

impl std::fmt::Display for Picture {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:?}", self.tags)?;
        self.targets.iter().try_for_each(|(endpoint, health, role, _)| write!(f, ", {endpoint} {health} {role:?}"))
    }
}

impl World {
    /// Makes a change from outside, and lets the oracle see whom it concerns.
    pub fn change<T>(&mut self, change: impl FnOnce(&mut Self) -> T) -> T {
        let pictures = |world: &Self| -> BTreeMap<_, _> {
            world.pools.iter().map(|(id, pool)| (id.clone(), Picture::of(world, pool))).collect()
        };
        let before = pictures(self);
        let result = change(self);
        let (after, now) = (pictures(self), Instant::now());
        for (id, picture) in after.iter().filter(|(id, picture)| before.get(id) != Some(picture)) {
            self.say(format_args!("{} is now {picture}", id.name()));
        }
        let oracle = self.oracle.get_or_insert_default();
        oracle
            .wanted_since
            .retain(|(id, endpoint), _| after.get(id).is_some_and(|picture| picture.wanted.contains(endpoint)));
        for (id, picture) in after {
            if before.get(&id) != Some(&picture) {
                oracle.disturbed.insert(id.clone(), now);
            }
            for endpoint in picture.wanted {
                oracle.wanted_since.entry((id.clone(), endpoint)).or_insert(now);
            }
        }
        result
    }
}

impl Oracle {
    /// Checks ownership and removals, just before a write of a run that began at `began` takes effect.
    pub fn check_write(&mut self, world: &World, began: Instant, write: Write, id: &GroupId, targets: &[Target]) {
        let Some(pool) = world.pools.get(id) else { return };
        self.tally.writes += 1;
        let (picture, now) = (Picture::of(world, pool), Instant::now());
        let name = id.name();
        world.say(format_args!("a run {:?} old asks to {write:?} {targets:?}; {name} is {picture}", now - began));
        let horizon = |since: &Instant| *since + world.weather.staleness >= began;
        let is_written = |endpoint: &Endpoint| targets.iter().any(|target| target.endpoint == *endpoint);
        let removed =
            || picture.targets.iter().filter(|(endpoint, ..)| write == Write::Deregister && is_written(endpoint));
        for (endpoint, ..) in removed().filter(|(_, _, role, _)| *role == Role::Wanted) {
            match self.wanted_since[&(id.clone(), endpoint.clone())] {
                since if since >= began => self.tally.races += 1,
                _ if !world.weather.staleness.is_zero() => self.tally.stale_removals += 1,
                _ => panic!("wrong removal: {endpoint} runs and names {name}"),
            }
            self.wrongly_removed.push((id.clone(), endpoint.clone()));
            self.disturbed.insert(id.clone(), now);
        }
        // A write made on an outdated view changes the group under every other run as well.
        if self.disturbed.get(id).is_some_and(horizon) {
            self.disturbed.insert(id.clone(), now);
            return;
        }
        assert!(mode(pool).is_some(), "ownership: {name} has not opted in");
        // A run under way may be counting on a target that only the warning's event shows to be going.
        if removed().any(|(endpoint, ..)| picture.doomed_unseen.contains(endpoint)) {
            self.disturbed.insert(id.clone(), now);
        }
        // An event can tell that an untagged address is departing, where a sweep sees only a stranger.
        if removed().any(|(endpoint, _, role, _)| *role == Role::Stranger && picture.going.contains(endpoint)) {
            self.disturbed.insert(id.clone(), now);
            return;
        }
        let health_moved = pool.seats.values().any(|seat| (began..=now).contains(&seat.checked));
        let serving = picture.serving();
        for row @ (endpoint, _, role, tagged) in removed() {
            assert!(*tagged || mode(pool) == Some("exclusive"), "ownership: {endpoint} is a stranger in {name}");
            assert!(!matches!(role, Role::Typo | Role::Pending), "wrong removal: {endpoint} in {name} is {role:?}");
            if serving.contains(&row) && !health_moved && picture.doomed_unseen.is_empty() {
                let left = serving.iter().filter(|(endpoint, ..)| !is_written(endpoint)).count();
                assert!(left >= picture.floor(), "floor: {left} would serve in {name} without {endpoint}");
                let mut new_ports =
                    picture.wanted.iter().filter(|new| *role == Role::Moving && new.host == endpoint.host);
                let serves = |new: &Endpoint| serving.iter().any(|(each, ..)| each == new);
                assert!(new_ports.all(serves), "wrong removal: {endpoint} left {name} before its new port served");
            }
        }
        let unwanted = |target: &&Target| write == Write::Register && !picture.wanted.contains(&target.endpoint);
        for Target { endpoint, .. } in targets.iter().filter(unwanted) {
            let machine = world.holder(&endpoint.host).map(|(_, machine)| machine);
            let excused = machine.is_some_and(|machine| machine.warned) || !world.weather.staleness.is_zero();
            assert!(excused, "ownership: {endpoint} does not belong in {name}");
            self.disturbed.insert(id.clone(), now);
        }
    }

    /// Checks that membership matches the tags, but for holds that the last sweep reported and that have a ground.
    pub fn check_converged(&mut self, world: &World, report: &Report) {
        for (id, pool) in world.pools.iter().filter(|(_, pool)| mode(pool).is_some()) {
            let (picture, name) = (Picture::of(world, pool), id.name());
            for endpoint in expected(world, pool) {
                let was_removed = self.wrongly_removed.contains(&(id.clone(), endpoint.clone()));
                let present = picture.targets.iter().any(|(each, ..)| *each == endpoint);
                assert!(present, "convergence: {endpoint} is missing from {name} (wrongly removed: {was_removed})");
            }
            let serving = picture.serving();
            let shared = mode(pool) == Some("shared");
            let sure = serving
                .iter()
                .filter(|(_, _, role, tagged)| matches!(role, Role::Wanted | Role::Typo) || (shared && !tagged));
            let strangers = serving.iter().filter(|(.., tagged)| !tagged).count();
            let members = sure.clone().filter(|(.., tagged)| *tagged).count();
            let tight = sure.count() < picture.floor()
                || (!pool.tags.contains_key("targetsync:min-healthy") && strangers > members);
            for row @ (endpoint, _, role, tagged) in &picture.targets {
                if *role == Role::Wanted || (shared && !tagged) {
                    continue;
                }
                let held = report.problems.iter().any(|problem| {
                    problem.kind.code().starts_with("held_")
                        && (&problem.group, &problem.endpoint) == (&Some(id.clone()), &Some(endpoint.clone()))
                });
                let unreadable_drain = world
                    .holder(&endpoint.host)
                    .is_some_and(|(_, each)| tag(each, "targetsync:drain") == Some("perhaps"));
                let grounded =
                    matches!(role, Role::Typo | Role::Moving) || (tight && serving.contains(&row)) || unreadable_drain;
                assert!(held && grounded, "convergence: {endpoint} ({role:?}) is still in {name}; reported: {held}");
                self.tally.holds += 1;
            }
        }
    }
}
