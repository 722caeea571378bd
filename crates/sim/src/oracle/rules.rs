//! The manual's rules, written a second time. They share no code with the planner.

use std::collections::BTreeSet;

use super::tags::{MISSPELT_ON_GROUP, Seen};
use super::view::View;
use crate::world::VPC;
use targetsync_core::model::{Endpoint, Health, Host, Registration, State, Target, Write};

/// A rule that a write can break.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Rule {
    NotLentToUs,
    NotOptedIn,
    DoesNotBelong,
    NotAdmitted,
    LeftOut,
    OnlyDepartures,
    ProfileInDoubt,
    DrainNotCancelled,
    Member,
    Pending,
    NotInService,
    Attached,
    Ignored,
    SharedStranger,
    HeldFaultyTags,
    HeldPortMove,
    HeldNewStranger,
    HeldUnseenRequest,
    HeldFloor,
    HeldForSuccessor,
    HeldStrangersOutnumber,
    HeldOverHalf,
    HeldUnreadableTag,
    StillListed,
    NotKeptOut,
    EndedWhileMembersStay,
    NoGroup,
    NotServing,
}

impl Rule {
    pub fn is_a_hold(self) -> bool {
        self.to_string().starts_with("held_")
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Stays(Rule),
    Departs,
    Removed,
    TimedDrain,
}

/// One target that is not draining.
struct Row<'a> {
    listed: &'a Registration,
    owner: Option<Seen<'a>>,
    fate: Fate,
}

impl<'a> Row<'a> {
    fn zone(&self) -> Option<&'a str> {
        let listed = self.listed.target.zone.as_deref();
        if listed == Some("all") { listed } else { self.owner.map(|owner| owner.machine.zone).or(listed) }
    }
}

fn serving_among<'a, 'r>(rows: impl Iterator<Item = &'r (&'a Registration, Option<Seen<'a>>)>) -> BTreeSet<&'a Endpoint>
where
    'a: 'r,
{
    let reached = Vec::from_iter(rows.map(|(listed, _)| *listed).filter(|listed| !listed.is_shifted));
    let fails_open = reached.iter().all(|listed| listed.health != Health::Healthy);
    let serves = |listed: &&Registration| listed.health == if fails_open { Health::Unhealthy } else { Health::Healthy };
    reached.into_iter().filter(serves).map(|listed| &listed.target.endpoint).collect()
}

impl View<'_> {
    /// The rule that this write would break.
    pub fn objection(&self, write: Write, target: &Target) -> Option<Rule> {
        if !self.is_ours_to_fill(&self.group.id) {
            return Some(Rule::NotLentToUs);
        }
        if self.mode().is_none() {
            return Some(Rule::NotOptedIn);
        }
        if write == Write::Deregister {
            let fate = self.fates().into_iter().find(|(listed, _)| listed.target == *target);
            return if let Some((_, Fate::Stays(rule))) = fate { Some(rule) } else { None };
        }
        let is_draining =
            |listed: &Registration| listed.target.endpoint == target.endpoint && listed.health == Health::Draining;
        let askers = Vec::from_iter(
            self.instances().filter(|each| each.belongs() && each.asks_for().contains(&target.endpoint)),
        );
        if askers.is_empty() {
            Some(Rule::DoesNotBelong)
        } else if !askers.iter().any(|each| each.is_admitted()) {
            Some(Rule::NotAdmitted)
        } else if self.has_unreadable_rule() {
            Some(Rule::OnlyDepartures)
        } else if askers.iter().all(|each| each.is_left_out(self.targets.iter().any(is_draining))) {
            Some(Rule::LeftOut)
        } else if self.targets.iter().any(is_draining) && !askers.iter().any(|each| each.may_cancel_drain()) {
            Some(Rule::DrainNotCancelled)
        } else {
            None
        }
    }

    /// The targets that belong here and that ELB would take.
    pub fn expected(&self) -> BTreeSet<Endpoint> {
        let is_taken =
            |each: &Seen| if self.is_ip() { !each.machine.shadows_home() } else { !each.machine.unsupported };
        let members = self.instances().filter(|each| {
            self.mode().is_some()
                && !self.has_unreadable_rule()
                && each.belongs()
                && each.is_admitted()
                && is_taken(each)
        });
        members.flat_map(Seen::asks_for).collect()
    }

    /// What should become of each target that is not draining.
    pub fn fates(&self) -> Vec<(&Registration, Fate)> {
        let listed = self.targets.iter().filter(|listed| listed.health != Health::Draining);
        let owners = Vec::from_iter(listed.map(|listed| (listed, self.owner(&listed.target))));
        let serving = serving_among(owners.iter().filter(|(_, owner)| !owner.is_some_and(Seen::departs)));
        let row = |&(listed, owner)| Row { listed, owner, fate: self.fate(listed, owner, &serving) };
        let mut rows = Vec::from_iter(owners.iter().map(row));

        self.apply_floors(&mut rows, &serving);
        for row in rows.iter_mut().filter(|row| self.has_unreadable_rule() && row.fate == Fate::Removed) {
            row.fate = Fate::Stays(Rule::HeldUnreadableTag);
        }
        let is_left = |owner: Seen| !owner.departs() || owner.is_kept_by_a_hook();
        self.wait_for_successors(
            &mut rows,
            &serving_among(owners.iter().filter(|(_, owner)| owner.is_none_or(is_left))),
        );
        rows.into_iter().map(|row| (row.listed, row.fate)).collect()
    }

    fn apply_floors(&self, rows: &mut [Row], serving: &BTreeSet<&Endpoint>) {
        let serves = |row: &Row| serving.contains(&row.listed.target.endpoint);
        let is_member = |row: &Row| {
            row.fate == Fate::Stays(Rule::Ignored)
                || row.owner.is_some_and(|owner| self.is_surely_tagged(owner) || owner.is_attached())
        };
        let members = rows.iter().filter(|row| serves(row) && self.stays(row) && is_member(row)).count();
        let strangers = rows.iter().filter(|row| serves(row) && !is_member(row)).count();
        let is_kept = |row: &Row| serves(row) && self.stays(row);
        let kept = rows.iter().filter(|row| is_kept(row)).count();
        let is_out = |row: &&Row| !is_kept(row) && !row.listed.is_shifted;
        let draining = self.targets.iter().filter(|listed| listed.health == Health::Draining && !listed.is_shifted);
        let leaving = rows.iter().filter(is_out).filter(|row| serves(row) || row.listed.health == Health::Healthy);
        let out = draining.count() + leaving.count();
        let by_default = match self.tag("targetsync:min-healthy") {
            None if strangers > members => Some(Rule::HeldStrangersOutnumber),
            None if out >= 3 && out > kept => Some(Rule::HeldOverHalf),
            _ => None,
        };
        for (kind, other_ground) in [(Fate::Removed, by_default), (Fate::TimedDrain, None)] {
            let staying = Vec::from_iter(rows.iter().filter(|row| serves(row) && self.stays(row)).map(Row::zone));
            for row in rows.iter_mut().filter(|row| row.fate == kind && serves(row)) {
                let hold = self.floor_hold(&staying).or(other_ground).or(self.zone_hold(&staying, row.zone()));
                row.fate = hold.map_or(kind, Fate::Stays);
            }
        }
    }

    /// It demands the wait only for a successor that is listed. One that is not can show only in a listing of the fleet.
    fn wait_for_successors(&self, rows: &mut [Row], serving: &BTreeSet<&Endpoint>) {
        let is_warming_up = |row: &Row| match row.listed.health {
            Health::Unhealthy => row.owner.is_some_and(Seen::is_young),
            health => health == Health::Initial,
        };
        if !rows.iter().any(|row| row.fate == Fate::Stays(Rule::Member) && is_warming_up(row)) {
            return;
        }
        let serves = |row: &Row| serving.contains(&row.listed.target.endpoint);
        let staying = Vec::from_iter(rows.iter().filter(|row| serves(row) && self.stays(row)).map(Row::zone));
        for row in rows.iter_mut().filter(|row| row.fate == Fate::Departs && serves(row)) {
            if self.floor_hold(&staying).or(self.zone_hold(&staying, row.zone())).is_some() {
                row.fate = Fate::Stays(Rule::HeldForSuccessor);
            }
        }
    }

    fn stays(&self, row: &Row) -> bool {
        let is_alive = !self.is_ip() || row.owner.is_some_and(|owner| owner.machine.state == State::Running);
        (matches!(row.fate, Fate::Stays(_)) && is_alive) || row.fate == Fate::Stays(Rule::Ignored)
    }

    /// Takes the zone of each serving target that stays.
    fn floor_hold(&self, staying: &[Option<&str>]) -> Option<Rule> {
        match self.tag("targetsync:min-healthy").map_or(Ok(1), str::parse::<usize>) {
            Ok(floor) if self.tag(MISSPELT_ON_GROUP).is_none() => (staying.len() < floor).then_some(Rule::HeldFloor),
            _ => Some(Rule::HeldUnreadableTag),
        }
    }

    fn zone_hold(&self, staying: &[Option<&str>], zone: Option<&str>) -> Option<Rule> {
        let drops_a_zones_share = !self.is_cross_zone && self.group.id.arn().is_some();
        let by_default = drops_a_zones_share && self.tag("targetsync:min-healthy") != Some("0");
        let floor: usize = self.tag("targetsync:min-healthy-per-zone").or(by_default.then_some("1"))?.parse().ok()?;
        let left = staying.iter().filter(|each| [zone, Some("all")].contains(each)).count();
        (zone.is_some_and(|zone| zone != "all") && left < floor).then_some(Rule::HeldFloor)
    }

    fn fate(&self, listed: &Registration, owner: Option<Seen>, serving: &BTreeSet<&Endpoint>) -> Fate {
        let (is_tagged, is_new) = (owner.is_some_and(Seen::is_tagged), listed.health == Health::Initial);
        let is_refused = |owner: Seen| !owner.is_admitted() && owner.belongs() && !self.may_be_a_twin(owner);
        Fate::Stays(match owner {
            _ if self.ignores(&listed.target.endpoint.host) => Rule::Ignored,
            _ if !is_tagged && self.mode() == Some("shared") => Rule::SharedStranger,
            Some(owner) if owner.is_taken_away() => return Fate::Departs,
            Some(owner) if owner.is_not_in_service() => Rule::NotInService,
            Some(owner) if owner.is_attached() && owner.is_leaving() && !owner.names_group() => Rule::Attached,
            Some(owner) if owner.departs() => return Fate::Departs,
            Some(owner) if owner.has_timed_drain() => return Fate::TimedDrain,
            Some(owner) if owner.is_pending() && (is_tagged || !self.is_ip()) => Rule::Pending,
            Some(owner) if owner.is_admitted() && owner.asks_for().contains(&listed.target.endpoint) => Rule::Member,
            Some(owner) if owner.is_attached() && owner.belongs() => Rule::Attached,
            Some(owner) if is_refused(owner) && owner.may_yet_show_a_profile() => Rule::ProfileInDoubt,
            Some(owner) if is_refused(owner) => return Fate::Removed,
            _ if is_new && !is_tagged => Rule::HeldNewStranger,
            Some(owner) if owner.request_is_hidden() => Rule::HeldUnseenRequest,
            Some(owner) if owner.has_mistake() => Rule::HeldFaultyTags,
            Some(owner) if is_new && !self.is_surely_tagged(owner) => Rule::HeldNewStranger,
            Some(owner) if owner.is_unfit() || owner.asks_for().iter().any(|new| !serving.contains(new)) => {
                Rule::HeldPortMove
            }
            _ => return Fate::Removed,
        })
    }

    fn is_surely_tagged(&self, owner: Seen) -> bool {
        owner.is_tagged() && !self.may_be_a_twin(owner)
    }

    /// An address in another VPC may be a twin's, unless its instance names the group.
    fn may_be_a_twin(&self, owner: Seen) -> bool {
        self.is_ip() && owner.machine.vpc != VPC && !owner.names_group()
    }

    /// Whether it is in another VPC, has left, and no longer names the group.
    pub fn has_disowned_its_address(&self, instance: Seen) -> bool {
        self.may_be_a_twin(instance) && instance.is_leaving()
    }

    pub fn owner(&self, target: &Target) -> Option<Seen<'_>> {
        let Host::Address(address) = target.endpoint.host else {
            return self.instances().find(|each| target.endpoint.host == Host::Instance(each.id.clone()));
        };
        let holds = |each: &Seen| {
            let has_it = each.machine.addresses.iter().any(|own| *own == address);
            each.machine.state != State::Terminated && has_it && !self.ignores(&target.endpoint.host)
        };
        let (inside, outside): (Vec<_>, Vec<_>) =
            self.instances().filter(holds).partition(|each| each.machine.vpc == VPC);
        let inside = if target.zone.is_none() { inside.into_iter().min_by_key(|each| each.departs()) } else { None };
        let naming = outside.iter().filter(|each| each.names_group());
        let naming = naming.min_by_key(|each| {
            let wanted = each.asks_for();
            let wants_port = wanted.iter().any(|own| own.port == target.endpoint.port);
            (each.is_leaving(), !(each.is_admitted() && wanted.contains(&target.endpoint)), !wants_port)
        });
        let others = outside.iter().filter(|each| !each.is_leaving());
        inside.or(naming.copied()).or(others
            .max_by_key(|each| {
                (each.is_tagged() && each.is_pending())
                    || each.is_not_in_service()
                    || each.has_mistake()
                    || each.request_is_hidden()
            })
            .copied())
    }
}
