//! What "ready" and "drained" mean in one group, written a second time. This shares no code with the judge.

use super::rules::{Fate, Rule};
use super::tags::{Seen, drains_for_good};
use super::view::{Fact, View};
use crate::world::{VPC, World};
use std::time::Duration;

use targetsync_core::model::{Endpoint, Health, Host, InstanceId, Registration, State, Target, Write};

/// What was said about an instance.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Word {
    Ready,
    /// A roll is through with it, or with the instance that it succeeds.
    Back {
        /// That instance had this group.
        had_the_group: bool,
        /// Only a roll's first word on it says that it has been healthy for as long as the group asks.
        is_first: bool,
    },
    /// A roll is through with it, and does not wait for it.
    StaysOut,
    Drained {
        allows_others: bool,
        searches_all: bool,
    },
    LastDrain,
    Hook,
}

/// Whether it serves, and every group that lists it could spare it and would take it back.
pub fn could_be_patched(world: &World, id: &InstanceId) -> bool {
    let machine = &world.machines[id];
    // A drain replaces an unreadable drain tag, and with it the hold that rests on that.
    let mut tags = machine.tags.clone();
    tags.insert("targetsync:drain".into(), "false".into());
    let undrained = Fact::Tags(id.clone(), tags);
    let is_fine = |view: View| {
        let leaves = |fate: &Fate| *fate == Fate::TimedDrain && view.mode().is_some() && !view.has_unreadable_rule();
        let is_held_by_default =
            |fate: &Fate| matches!(fate, Fate::Stays(Rule::HeldOverHalf | Rule::HeldStrangersOutnumber));
        view.objection_to(Word::Ready, id).is_none()
            && !view.instance(id).is_some_and(|each| view.has_an_ignored_target(each))
            && !view.believing([&undrained]).fates_of(id).iter().any(is_held_by_default)
            && view.with_a_timed_drain(id).fates_of(id).iter().all(leaves)
    };
    machine.vpc == VPC && !machine.unsupported && world.pools.keys().map(|group| View::truth(world, group)).all(is_fine)
}

impl View<'_> {
    /// The rule that this word breaks, as far as this group can tell.
    pub fn objection_to(&self, word: Word, id: &InstanceId) -> Option<Rule> {
        match (word, self.instance(id)) {
            (Word::Ready, None) => Some(Rule::DoesNotBelong),
            (Word::Ready, Some(instance)) => self.objection_to_ready(instance, true),
            (Word::Back { is_first: true, .. }, None) => Some(Rule::DoesNotBelong),
            (Word::Back { had_the_group, is_first }, Some(instance)) => {
                self.objection_to_back(instance, had_the_group, is_first)
            }
            (Word::StaysOut, Some(instance)) => {
                let has_a_cause =
                    instance.is_taken_away() || instance.has_a_persons_drain() || instance.is_in_its_window();
                (!has_a_cause).then_some(Rule::NotServing)
            }
            (_, Some(instance)) if instance.machine.state < State::ShuttingDown => {
                self.objection_to_drained(word, instance)
            }
            _ => None,
        }
    }

    fn objection_to_back(&self, instance: Seen, had_the_group: bool, is_first: bool) -> Option<Rule> {
        let is_set_aside = instance.is_scaled()
            && instance.machine.lifecycle.is_some_and(|state| state == "Standby" || state.starts_with("Warmed"));
        if !is_first && (instance.has_a_drain() || instance.is_in_its_window() || is_set_aside) {
            None
        } else if had_the_group && self.exists() && !instance.names_group() {
            Some(Rule::NoGroup)
        } else if instance.asks_for_a_group() {
            self.objection_to_ready(instance, is_first)
        } else {
            (instance.is_pending() || instance.is_taken_away()).then_some(Rule::DoesNotBelong)
        }
    }

    fn objection_to_ready(&self, instance: Seen, needs_a_streak: bool) -> Option<Rule> {
        let serves = |endpoint: &Endpoint| {
            let is_enough = |health| match self.tag("targetsync:ready") {
                Some("registered") => health != Health::Draining,
                Some(span) if let Some(seconds) = span.strip_suffix('s').filter(|_| needs_a_streak) => {
                    let span = Duration::from_secs(seconds.parse().unwrap());
                    health == Health::Healthy
                        && self.healthy_since.get(endpoint).is_some_and(|since| *since + span <= self.now)
                }
                _ => health == Health::Healthy,
            };
            let listed = self.targets.iter().find(|each| each.target.endpoint == *endpoint && is_enough(each.health));
            listed.and_then(|listed| self.owner(&listed.target)).is_some_and(|owner| owner.id == instance.id)
        };
        let is_taken = self.mode().is_some() && instance.is_admitted() && !instance.is_unfit();
        if !instance.belongs() {
            Some(Rule::DoesNotBelong)
        } else if !instance.asks_for_a_group() || instance.has_faulty_entry() {
            Some(Rule::NoGroup)
        } else if self.exists() && instance.names_group() && !(is_taken && instance.asks_for().iter().all(serves)) {
            Some(Rule::NotServing)
        } else {
            None
        }
    }

    fn objection_to_drained(&self, word: Word, instance: Seen) -> Option<Rule> {
        let has_our_key = self.group_tags[&self.group.id].keys().any(|key| key.starts_with("targetsync:"));
        // A story may seat an instance by hand where ELB would not.
        let could_hold = self.is_ip() || instance.machine.vpc == VPC;
        let is_asked_for = instance.names_group() || instance.spells_group();
        let is_near = matches!(word, Word::Drained { searches_all: true, .. }) && could_hold;
        if !self.exists() || !(is_asked_for || is_near || ((has_our_key || instance.has_lost_a_label()) && could_hold))
        {
            return None;
        }
        if matches!(word, Word::Drained { allows_others: false, .. }) && self.has_an_ignored_target(instance) {
            return Some(Rule::StillListed);
        }
        if self.targets_of(instance).next().is_none() {
            let would_return = instance.belongs() && instance.names_group() && self.mode().is_some();
            return (would_return && word != Word::Hook).then_some(Rule::NotKeptOut);
        }
        let is_untagged = !instance.has_list() && !instance.asks_for_a_group();
        match word {
            Word::Drained { allows_others: false, .. } => Some(Rule::StillListed),
            Word::Drained { .. } if !is_asked_for && !has_our_key && !instance.has_lost_a_label() => None,
            Word::Drained { .. } if is_untagged => Some(Rule::StillListed),
            _ if self.is_another_managers(instance) => None,
            Word::LastDrain if self.with_the_last_drains(instance.id).floor_keeps(instance.id) => {
                self.members_that_stay(instance.id).next().map(|_| Rule::EndedWhileMembersStay)
            }
            _ => Some(Rule::StillListed),
        }
    }

    /// A roll takes instances that share a window of maintenance in turn, so the others count as staying.
    pub fn objection_to_a_roll(&self, write: Write, target: &Target) -> Option<Rule> {
        let objection = self.objection(write, target)?;
        let Some(owner) = self.owner(target).filter(|owner| objection == Rule::HeldFloor && owner.is_in_its_window())
        else {
            return Some(objection);
        };
        let its_own = self.schedule.get_key_value(owner.id).map(|(id, event)| (id.clone(), event.clone()));
        self.believing([&Fact::Schedule(its_own.into_iter().collect())]).objection(write, target)
    }

    /// Its healthy targets that get traffic, if it asks for the group.
    pub fn serving_targets_of(&self, id: &InstanceId) -> Vec<Registration> {
        let is_a_member =
            |each: &Seen| self.exists() && self.mode().is_some() && each.names_group() && each.machine.vpc == VPC;
        let its_own = self.instance(id).filter(is_a_member).into_iter().flat_map(|each| self.targets_of(each));
        its_own.filter(|listed| listed.health == Health::Healthy && !listed.is_shifted).cloned().collect()
    }

    /// Takes a target of the instance as it was listed before its drain.
    pub fn objection_to_a_command(&self, id: &InstanceId, before: &Registration) -> Option<Rule> {
        // No floor holds a departure.
        self.instance(id).filter(|each| self.exists() && each.names_group() && !each.machine.state.is_down())?;
        let mut as_before = self.with_a_timed_drain(id);
        as_before.targets.retain(|listed| listed.target != before.target);
        as_before.targets.push(before.clone());
        as_before.objection_to_a_roll(Write::Deregister, &before.target).filter(|rule| *rule == Rule::HeldFloor)
    }

    pub fn objection_to_a_drain_for_good(&self, id: &InstanceId) -> Option<Rule> {
        // An address outside the VPC, or of an instance that has ended, may be another's. The tag then takes nothing out.
        let is_surely_there = |instance: &Seen| instance.machine.vpc == VPC && !instance.machine.state.is_down();
        self.instance(id).filter(|instance| is_surely_there(instance) && self.exists() && self.mode().is_some())?;
        self.with_a_timed_drain(id).fates_of(id).contains(&Fate::Stays(Rule::HeldFloor)).then_some(Rule::HeldFloor)
    }

    /// A rival's timed tag or window counts against the floor at once. But while the rival is listed, it still serves.
    pub fn is_below_its_floor_without(&self, target: &Target) -> bool {
        let owner = self.owner(target).map(|owner| owner.id);
        let rivals = self.instances().filter(|each| each.has_timed_drain() && Some(each.id) != owner);
        let undrained = |rival: Seen| {
            let mut tags = rival.machine.tags.clone();
            tags.insert("targetsync:drain".into(), "false".into());
            Fact::Tags(rival.id.clone(), tags)
        };
        let mut schedule = self.schedule.clone().into_owned();
        schedule.retain(|id, _| Some(id) == owner);
        let facts = Vec::from_iter(rivals.map(undrained).chain([Fact::Schedule(schedule)]));
        self.believing(&facts).objection(Write::Deregister, target) == Some(Rule::HeldFloor)
    }

    /// A last drain may break a floor that no tag has set, as long as a member stays that serves.
    pub fn objection_to_a_last_drain(&self, write: Write, target: &Target) -> Option<Rule> {
        let objection = self.objection(write, target)?;
        let owner = self.owner(target).filter(|owner| self.ending_together.contains(owner.id));
        if let Some(owner) = owner.filter(|_| objection == Rule::HeldForSuccessor) {
            return self.with_the_last_drains(owner.id).objection(write, target);
        }
        let Some(owner) = owner.filter(|owner| objection == Rule::HeldFloor && owner.has_timed_drain()) else {
            return Some(objection);
        };
        let mut tags = self.group_tags[&self.group.id].clone();
        for key in ["targetsync:min-healthy", "targetsync:min-healthy-per-zone"] {
            tags.entry(key.into()).or_insert("0".into());
        }
        let by_its_tags = self.believing([&Fact::GroupTags(self.group.id.clone(), tags)]).objection(write, target);
        let fails_open = self.targets.iter().all(|listed| listed.health != Health::Healthy || listed.is_shifted);
        let serves = |listed: &Registration| {
            !listed.is_shifted && listed.health == if fails_open { Health::Unhealthy } else { Health::Healthy }
        };
        let goes_on_serving = |member: Seen| {
            !member.departs()
                && (!member.has_timed_drain() || member.is_in_its_window())
                && self.targets_of(member).any(serves)
        };
        let is_anothers = |listed: &Registration| match self.owner(&listed.target) {
            Some(each) if !self.ignores(&listed.target.endpoint.host) => {
                self.mode() == Some("shared") && !each.is_tagged()
            }
            _ => self.mode() == Some("shared") || self.ignores(&listed.target.endpoint.host),
        };
        // It is ended either way, and only a drain spares its requests.
        if self.members_that_stay(owner.id).next().is_none()
            && self.targets.iter().any(|it| serves(it) && is_anothers(it))
        {
            return None;
        }
        // Those that a floor keeps are asked about one at a time, and the others serve until their own turn.
        let later = self.ending_together.iter().filter(|id| *id != owner.id).filter_map(|id| self.instance(id));
        by_its_tags.or((!self.members_that_stay(owner.id).chain(later).any(goes_on_serving)).then_some(objection))
    }

    fn members_that_stay(&self, ending: &InstanceId) -> impl Iterator<Item = Seen<'_>> {
        let is_ending = move |each: &Seen| each.id == ending || self.ending_together.contains(each.id);
        let is_a_member = |each: &Seen| !each.asks_for().is_empty() && each.is_admitted();
        self.instances()
            .filter(move |each| is_a_member(each) && !is_ending(each) && !each.has_left() && !each.has_a_last_drain())
    }

    /// Instances that are ended together cannot count on each other to stay.
    fn with_the_last_drains(&self, id: &InstanceId) -> Self {
        let together = self.ending_together.iter().filter(|id| self.machines.contains_key(id));
        together.fold(self.with_a_timed_drain(id), |view, id| view.with_a_timed_drain(id))
    }

    fn floor_keeps(&self, id: &InstanceId) -> bool {
        let (fates, targets) = (self.fates_of(id), self.instance(id).map_or(0, |each| self.targets_of(each).count()));
        self.mode().is_some()
            && fates.len() == targets
            && fates.iter().all(|fate| *fate == Fate::Stays(Rule::HeldFloor))
    }

    fn exists(&self) -> bool {
        self.groups.contains(&self.group.id)
    }

    fn instance(&self, id: &InstanceId) -> Option<Seen<'_>> {
        self.instances().find(|each| each.id == id)
    }

    fn with_a_timed_drain(&self, id: &InstanceId) -> Self {
        let mut tags = self.machines[id].tags.clone();
        if tags.get("targetsync:drain").is_none_or(|tag| !drains_for_good(tag)) {
            tags.insert("targetsync:drain".into(), "2099-01-01T00:00:00Z".into());
        }
        self.believing([&Fact::Tags(id.clone(), tags)])
    }

    /// Of its targets that are not draining.
    fn fates_of(&self, id: &InstanceId) -> Vec<Fate> {
        let its_own = Vec::from_iter(self.instance(id).into_iter().flat_map(|instance| self.targets_of(instance)));
        self.fates().into_iter().filter(|(listed, _)| its_own.contains(listed)).map(|(_, fate)| fate).collect()
    }

    fn has_an_ignored_target(&self, instance: Seen) -> bool {
        self.targets_at(instance).count() > self.targets_of(instance).count()
    }

    /// Those that are not left to another manager.
    fn targets_of(&self, instance: Seen) -> impl Iterator<Item = &Registration> {
        self.targets_at(instance).filter(|listed| self.mode().is_none() || !self.ignores(&listed.target.endpoint.host))
    }

    /// The targets whose traffic may reach the instance.
    fn targets_at(&self, instance: Seen) -> impl Iterator<Item = &Registration> {
        self.targets.iter().filter(move |listed| {
            let (host, is_home) = (&listed.target.endpoint.host, instance.machine.vpc == VPC);
            let has_a_better_title =
                |other: Seen| other.machine.vpc != VPC && other.has_or_had(host) && other.names_group();
            match host {
                _ if !instance.has_or_had(host) => false,
                Host::Address(_) if is_home => listed.target.zone.is_none(),
                Host::Address(_) if listed.target.zone.is_none() => false,
                Host::Address(_) => instance.names_group() || !self.instances().any(has_a_better_title),
                _ => true,
            }
        })
    }

    fn is_another_managers(&self, instance: Seen) -> bool {
        let is_in_doubt = instance.has_misspelt_key() || instance.request_is_hidden() || self.has_unreadable_rule();
        let is_stranger = self.mode() == Some("shared") && !instance.is_tagged() && !is_in_doubt;
        is_stranger || (instance.is_attached() && (self.mode().is_none() || !instance.names_group()))
    }
}
