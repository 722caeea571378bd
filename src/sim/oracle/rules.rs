//! The manual's rules, written a second time. They share no code with the planner.

use std::collections::BTreeSet;

use super::tags::{MISSPELT_ON_GROUP, Seen};
use super::view::View;
use crate::cloud::Write;
use crate::model::{Endpoint, Health, Host, Registration, State, Target};
use crate::sim::world::VPC;

/// A rule that a write can break.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Rule {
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
    SharedStranger,
    HeldFaultyTags,
    HeldPortMove,
    HeldNewStranger,
    HeldUnseenRequest,
    HeldFloor,
    HeldStrangersOutnumber,
    HeldUnreadableTag,
    StillListed,
    NotKeptOut,
    HelpOnItsWay,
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

impl View<'_> {
    /// The rule that this write would break.
    pub fn objection(&self, write: Write, target: &Target) -> Option<Rule> {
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
        let rows: Vec<_> = listed.map(|listed| (listed, self.owner(&listed.target))).collect();
        let remaining = || rows.iter().filter(|(_, owner)| !owner.is_some_and(Seen::departs));
        let fails_open = remaining().all(|(listed, _)| listed.health != Health::Healthy);
        let serves =
            |listed: &Registration| listed.health == if fails_open { Health::Unhealthy } else { Health::Healthy };
        let serving: BTreeSet<&Endpoint> =
            remaining().filter(|(each, _)| serves(each)).map(|(each, _)| &each.target.endpoint).collect();

        let mut fates: Vec<_> =
            rows.iter().map(|(listed, owner)| (*listed, self.fate(listed, *owner, &serving))).collect();
        let is_serving = |listed: &Registration| serving.contains(&listed.target.endpoint);
        let is_alive = |listed: &Registration| {
            !self.is_ip() || self.owner(&listed.target).is_some_and(|owner| owner.machine.state == State::Running)
        };
        let (mut staying, mut members, mut strangers) = (0, 0, 0);
        for ((listed, owner), (_, fate)) in rows.iter().zip(&fates).filter(|((listed, _), _)| is_serving(listed)) {
            let is_member = owner.is_some_and(|owner| self.is_surely_tagged(owner) || owner.is_attached());
            let stays = matches!(fate, Fate::Stays(_)) && is_alive(listed);
            staying += usize::from(stays);
            members += usize::from(stays && is_member);
            strangers += usize::from(!is_member);
        }
        let outnumber = (self.tag("targetsync:min-healthy").is_none() && strangers > members)
            .then_some(Rule::HeldStrangersOutnumber);
        for (kind, other_ground) in [(Fate::Removed, outnumber), (Fate::TimedDrain, None)] {
            let Some(hold) = self.floor_hold(staying).or(other_ground) else { continue };
            for (listed, fate) in fates.iter_mut().filter(|(listed, fate)| *fate == kind && is_serving(listed)) {
                (*fate, staying) = (Fate::Stays(hold), staying + usize::from(is_alive(listed)));
            }
        }
        for (_, fate) in fates.iter_mut().filter(|(_, fate)| self.has_unreadable_rule() && *fate == Fate::Removed) {
            *fate = Fate::Stays(Rule::HeldUnreadableTag);
        }
        fates
    }

    fn floor_hold(&self, staying: usize) -> Option<Rule> {
        match self.tag("targetsync:min-healthy").map_or(Ok(1), str::parse::<usize>) {
            Ok(floor) if self.tag(MISSPELT_ON_GROUP).is_none() => (staying < floor).then_some(Rule::HeldFloor),
            _ => Some(Rule::HeldUnreadableTag),
        }
    }

    fn fate(&self, listed: &Registration, owner: Option<Seen>, serving: &BTreeSet<&Endpoint>) -> Fate {
        let (is_tagged, is_new) = (owner.is_some_and(Seen::is_tagged), listed.health == Health::Initial);
        let is_refused = |owner: Seen| !owner.is_admitted() && owner.belongs() && !self.may_be_a_twin(owner);
        Fate::Stays(match owner {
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
            each.machine.state != State::Terminated && each.machine.addresses.iter().any(|own| *own == address)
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
