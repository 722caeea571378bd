//! With no event lost and no sweep, a target may be left wrong only for a cause that concerns that very target.

use std::collections::BTreeMap;

use super::rules::{Fate, Rule};
use super::tags::Seen;
use super::{Fact, Oracle, Told, View, describe, missing, open_groups};
use crate::world::World;
use targetsync_core::model::{Endpoint, GroupId, Health, Registration, Target, Write};

/// Why each target may be wrong. A cause ends as soon as its target is right.
pub type Causes = BTreeMap<(GroupId, Endpoint), &'static str>;

const OBSTRUCTED: &str = "a hold or a refusal";

impl Oracle {
    /// Notes, from the world alone, what keeps a run from putting right the targets that its events are about.
    pub fn note_obstacles(&mut self, world: &World, told: &Told) {
        if !self.events_alone || !told.has_events() {
            return;
        }
        self.end_causes(world);
        for view in world.pools.keys().map(|id| told.truth(world, id)).filter(|view| view.mode().is_some()) {
            let group = &view.group.id;
            let is_whole = view.group_events.iter().any(|(id, _)| id == group);
            let concerned = Vec::from_iter(view.instances().filter(|each| is_whole || each.has_an_event()));
            if concerned.is_empty() {
                continue;
            }
            let is_concerned =
                |endpoint: &Endpoint| is_whole || concerned.iter().any(|each| each.has_or_had(&endpoint.host));
            // A Spot warning ends every hold, but only for the run that gets it.
            let warned = world.machines.iter().filter(|(_, machine)| machine.warned);
            let unwarned = view.believing(&Vec::from_iter(warned.map(|(id, _)| Fact::Warned(id.clone(), false))));
            let fates = view.fates().into_iter().chain(unwarned.fates());
            let held = fates.filter(|(_, fate)| matches!(fate, Fate::Stays(rule) if rule.is_a_hold()));
            let held = held.map(|(listed, _)| listed.target.endpoint.clone());
            let is_barred = |endpoint: &Endpoint| {
                view.objection(Write::Register, &Target { endpoint: endpoint.clone(), zone: None }).is_some()
            };
            for endpoint in held.chain(missing(&view).into_iter().filter(is_barred)).filter(is_concerned) {
                self.causes.insert((group.clone(), endpoint), OBSTRUCTED);
            }
            let may_be_coming = |each: Seen| each.names_group() && each.is_young() && !each.is_leaving();
            let is_starting = |listed: &Registration| listed.health == Health::Initial;
            if view.instances().any(may_be_coming) || view.targets.iter().any(is_starting) {
                let is_kept = |listed: &&Registration| view.owner(&listed.target).is_some_and(Seen::is_kept_by_a_hook);
                let kept = view.targets.iter().filter(is_kept).map(|listed| listed.target.endpoint.clone());
                self.causes.extend(kept.filter(is_concerned).map(|endpoint| ((group.clone(), endpoint), OBSTRUCTED)));
            }
            for each in concerned {
                let cause = if (is_whole || each.has_a_tag_event()) && (each.is_pending() || each.is_not_in_service()) {
                    "an edit met a pending instance"
                } else if !each.is_admitted() && each.may_yet_show_a_profile() {
                    "a profile that might yet have shown"
                } else if view.has_disowned_its_address(each) {
                    "an address whose owner cannot be proved"
                } else {
                    continue;
                };
                let its_own =
                    view.targets.iter().map(|listed| &listed.target.endpoint).filter(|at| each.has_or_had(&at.host));
                self.causes.extend(its_own.map(|endpoint| ((group.clone(), endpoint.clone()), cause)));
            }
        }
    }

    /// A member whose Auto Scaling state is unknown does not count as staying, so a floor may hold the others.
    pub fn note_unread_scaling(&mut self, world: &World) {
        for view in open_groups(world) {
            let is_scaled = |listed: &Registration| view.owner(&listed.target).is_some_and(Seen::is_scaled);
            if view.targets.iter().any(is_scaled) {
                let due = view.fates().into_iter().filter(|(_, fate)| matches!(fate, Fate::Removed | Fate::TimedDrain));
                self.causes
                    .extend(due.map(|(each, _)| ((view.group.id.clone(), each.target.endpoint.clone()), OBSTRUCTED)));
            }
        }
    }

    /// Cross-zone balancing then counts as off, which holds the removals that would empty a zone.
    pub fn note_unread_attributes(&mut self, world: &World, group: &GroupId) {
        for view in open_groups(world).filter(|view| view.group.id == *group) {
            let as_if_off = View { is_cross_zone: false, ..view };
            let held = as_if_off.fates().into_iter().filter(|(_, fate)| *fate == Fate::Stays(Rule::HeldFloor));
            self.causes.extend(held.map(|(each, _)| ((group.clone(), each.target.endpoint.clone()), OBSTRUCTED)));
        }
    }

    pub fn note_refusal(&mut self, group: &GroupId, target: &Target) {
        self.causes.insert((group.clone(), target.endpoint.clone()), OBSTRUCTED);
    }

    /// A target is right if it is in and a member, or out and not wanted.
    fn end_causes(&mut self, world: &World) {
        for view in open_groups(world) {
            if self.causes.keys().any(|(group, _)| *group == view.group.id) {
                let others = view.fates().into_iter().filter(|(_, fate)| *fate != Fate::Stays(Rule::Member));
                let unsettled =
                    Vec::from_iter(others.map(|(listed, _)| listed.target.endpoint.clone()).chain(missing(&view)));
                self.causes.retain(|(group, endpoint), _| *group != view.group.id || unsettled.contains(endpoint));
            }
        }
    }

    pub fn check_events_converged(&mut self, world: &World) {
        self.tally.count("story: events alone");
        self.events_alone = false;
        for view in open_groups(world) {
            let noted = |endpoint: &Endpoint| self.causes.get(&(view.group.id.clone(), endpoint.clone())).copied();
            let absent = missing(&view).into_iter().map(|endpoint| (noted(&endpoint), endpoint));
            let extra = view.fates().into_iter().filter(|(_, fate)| !matches!(fate, Fate::Stays(_)));
            let extra = extra.map(|(listed, _)| listed.target.endpoint.clone());
            let extra = extra.map(|endpoint| (noted(&endpoint).or_else(|| why_it_stays(&view, &endpoint)), endpoint));
            for (cause, endpoint) in Vec::from_iter(absent.chain(extra)) {
                let Some(cause) = cause else {
                    panic!("events alone left {endpoint} wrong in {}\n{}", view.group.id.name(), describe(&view));
                };
                self.tally.count(format_args!("left to the sweep: {cause}"));
            }
        }
    }
}

/// A cause that holds now. An address outlives its instance, so it may lie with one that has ended since.
fn why_it_stays(view: &View, endpoint: &Endpoint) -> Option<&'static str> {
    view.instances().filter(|each| each.has_or_had(&endpoint.host)).find_map(|holder| match holder.is_attached() {
        true => Some("a target that Auto Scaling manages"),
        false => view.has_disowned_its_address(holder).then_some("an address whose owner cannot be proved"),
    })
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;
    use targetsync_core::model::{FLOOR_KEY, Family, GROUPS_KEY, Kind, State};

    #[tokio::test(start_paused = true)]
    async fn an_address_keeps_its_cause_when_its_instance_ends_or_restarts() {
        // An edit meets a pending instance, which then ends. One in another VPC drops the group while it is stopped.
        for (is_peered, when_edited, in_the_end) in
            [(false, State::Pending, State::Terminated), (true, State::Stopped, State::Running)]
        {
            let (mut world, mut oracle) = (World::new(0), Oracle::new(true));
            let group = world.group_of(Kind::Ip(Family::V4), "web", "exclusive");
            world.tag_group(&group, FLOOR_KEY, "0");
            let id = world.instance("web");
            is_peered.then(|| world.peer(&id));
            world.seat(&group, &id, None);
            world.edit(&id).state = when_edited;
            let told = Told::new(&[world.retag(&id, GROUPS_KEY, "")], world.now());
            oracle.note_obstacles(&world, &told);
            world.edit(&id).state = in_the_end;
            oracle.check_events_converged(&world);
            assert_eq!(oracle.tally.total("left to the sweep"), 1);
            let with_no_cause = AssertUnwindSafe(|| Oracle::new(true).check_events_converged(&world));
            assert!(catch_unwind(with_no_cause).is_err());
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_cause_ends_once_its_target_has_been_right() {
        let (mut world, mut oracle) = (World::new(0), Oracle::new(true));
        let group = world.group("web", "shared");
        let id = world.serving(&group, 1, "web").remove(0);
        for list in ["", "web"] {
            let told = Told::new(&[world.retag(&id, GROUPS_KEY, list)], world.now());
            oracle.note_obstacles(&world, &told);
            assert_eq!(oracle.causes.len(), usize::from(list.is_empty()), "the floor holds only its removal");
        }
    }
}
