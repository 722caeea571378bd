//! What can happen in a story: launches, stops, reclaims, edits, mistakes and outages.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::accounts::{ACCOUNT, lender_of};
use super::oracle::{MISSPELT_ON_GROUP, MISSPELT_ON_INSTANCE, UNREADABLE_DRAIN, UNREADABLE_RANGE};
use super::story::Story;
use super::world::{DRAIN_TIME, Machine, Request, SCALING_GROUP, TWIN_VPC, ZONES};
use super::{MAINTENANCE_LEAD, ROLE};
use targetsync_core::model::{
    ADMIT_KEY, CHANGE_KEY, DRAIN_KEY, EventKind, FLOOR_KEY, Family, GROUPS_KEY, GroupId, Host, IGNORE_KEY, Instance,
    InstanceId, Kind, LABELS_KEY, MODE_KEY, READY_KEY, REJOIN_KEY, SELECT_KEY, State, ZONE_FLOOR_KEY,
};
use targetsync_engine::reconcile::Trigger;

const ENTRIES: [&str; 13] = [
    "web",
    "web",
    "web:8080",
    "api",
    "api:8443",
    "addr",
    "addr",
    "addr:8080",
    "site",
    "@edge",
    "@edge",
    "wbe",
    "api:http",
];
const LENT_ENTRIES: [&str; 5] = ["lent", "lent", "lent", "lent:8080", "hub"];

/// A step does nothing if the story has no instance to suit it.
type Step = fn(&Story) -> Option<()>;

/// Each with how often it is taken.
const STEPS_WITH_EVENTS: [(usize, Step); 23] = [
    (4, Story::launch),
    (2, |story| story.pass(story.any_unwarned()?, State::Stopping, State::Stopped)),
    (1, |story| story.pass(story.any(|each| each.state == State::Stopped)?, State::Pending, State::Running)),
    (1, |story| story.pass(story.any_unwarned()?, State::ShuttingDown, State::Terminated)),
    (2, Story::reclaim_spot),
    (4, |story| story.retag(&story.any_running()?, GROUPS_KEY, Some(&story.any_list()))),
    (1, |story| story.retag(&story.any_running()?, GROUPS_KEY, None)),
    (2, Story::set_drain),
    (1, Story::edit_whole_fleet),
    (1, |story| {
        story.retag_group(MODE_KEY, &[Some("shared"), Some("exclusive"), Some("exclusive"), Some("off"), None])
    }),
    (1, |story| story.retag_group(FLOOR_KEY, &[Some("0"), Some("2"), Some("3"), Some("many"), None])),
    (1, |story| story.retag_group(LABELS_KEY, &[Some("edge"), Some("blue edge"), None])),
    (1, Story::replace_group),
    (1, Story::add_labelled_group),
    (1, Story::scale_in),
    (1, Story::refresh),
    (1, |story| story.retag_group(ZONE_FLOOR_KEY, &[Some("1"), Some("0"), Some("2"), None])),
    (1, |story| story.retag_group(READY_KEY, &[Some("registered"), Some("30s"), None])),
    (1, |story| {
        story.retag_group(SELECT_KEY, &[Some("Role=web"), Some("Role=web"), Some("Role=db"), Some("Team=web"), None])
    }),
    (1, |story| story.retag_group(ADMIT_KEY, &[Some("blue green"), Some("blue"), Some(""), None, None])),
    (1, |story| story.retag_group(REJOIN_KEY, &[Some("manual"), Some("auto"), None])),
    (1, Story::ignore_ranges),
    (1, |story| story.retag(&story.any_running()?, ROLE, story.pick(&[Some("web"), Some("db"), None]))),
];

const STEPS_WITHOUT_EVENTS: [(usize, Step); 16] = [
    (1, Story::deregister_by_hand),
    (1, Story::register_by_hand),
    (1, Story::misspell_key),
    (1, Story::move_address),
    (1, Story::lose_zone),
    (1, Story::shift_zone),
    (2, Story::schedule_maintenance),
    (1, Story::roll),
    (1, Story::stand_by),
    (1, Story::patch_in_parallel),
    (1, Story::patch_another_managers_target),
    (1, Story::drain_for_good_in_parallel),
    (1, Story::ask_if_ready),
    (1, Story::replace_instance),
    (1, Story::destroy_in_parallel),
    (1, Story::sweep_now),
];

const STEPS_WITH_A_LENDER: [(usize, Step); 3] =
    [(3, Story::lend_or_take_back), (3, Story::lose_lender), (1, Story::end_sessions)];

impl Story {
    pub fn step(&self) {
        let silent = if self.events_alone { &[][..] } else { &STEPS_WITHOUT_EVENTS };
        let lending = if self.has_lender { &STEPS_WITH_A_LENDER[..] } else { &[] };
        let steps = STEPS_WITH_EVENTS.iter().chain(silent).chain(lending);
        self.pick(&Vec::from_iter(steps.flat_map(|(weight, step)| vec![*step; *weight])))(self);
    }

    pub fn all(&self, is_chosen: impl Fn(&Machine) -> bool) -> Vec<InstanceId> {
        self.world.borrow().machines.iter().filter(|(_, each)| is_chosen(each)).map(|(id, _)| id.clone()).collect()
    }

    pub fn any(&self, is_chosen: impl Fn(&Machine) -> bool) -> Option<InstanceId> {
        Some(self.all(is_chosen)).filter(|ids| !ids.is_empty()).map(|ids| self.pick(&ids))
    }

    pub fn running(&self) -> Vec<InstanceId> {
        self.all(|each| each.state == State::Running)
    }

    pub fn any_running(&self) -> Option<InstanceId> {
        self.any(|each| each.state == State::Running)
    }

    fn any_unwarned(&self) -> Option<InstanceId> {
        self.any(|each| each.state == State::Running && !each.warned)
    }

    pub fn any_group(&self) -> GroupId {
        let ids: Vec<GroupId> = self.world.borrow().pools.keys().cloned().collect();
        self.pick(&ids)
    }

    fn any_list(&self) -> String {
        let choice = [&ENTRIES[..], if self.has_lender { &LENT_ENTRIES } else { &[] }].concat();
        let entries = Vec::from_iter((0..self.pick(&[0, 1, 1, 1, 2, 2, 3])).map(|_| self.pick(&choice)));
        self.pick(&[entries.join(","), entries.join("|"), format!("{entries:?}").replace('"', "'")])
    }

    pub fn add_instance(&self, state: State) -> InstanceId {
        let (list, kind) = (self.any_list(), self.change(|world| world.random.u8(..14)));
        let (role, profile) = (
            self.pick(&[Some("web"), Some("db"), None]),
            self.pick(&[Some("blue"), Some("blue"), Some("green"), None]),
        );
        let ended = self.any(|each| each.state == State::Terminated);
        let original = if kind == 10 { self.any(|each| each.vpc != TWIN_VPC) } else { None };
        let zone = self.pick(&ZONES);
        self.change(|world| {
            let id = world.instance((kind > 2).then_some(list.as_str()));
            if matches!(kind, 0 | 7 | 9) {
                world.peer(&id);
            }
            let freed = ended.map(|old| &world.machines[&old]).filter(|old| old.vpc == world.machines[&id].vpc);
            let freed =
                freed.map(|old| old.addresses[0]).filter(|old| world.holder(&Host::Address((*old).into())).is_none());
            // Which of two twins owns an address can be a toss-up, and must not decide its zone.
            let zone = original.as_ref().map_or(zone, |original| world.machines[original].zone);
            let twinned = original.map(|original| world.machines[&original].addresses[0]);
            let machine = world.machines.get_mut(&id).unwrap();
            (machine.state, machine.profile, machine.zone) = (state, profile, zone);
            machine.tags.extend(role.map(|role| (ROLE.into(), role.into())));
            machine.addresses[0] = twinned.or(freed).unwrap_or(machine.addresses[0]);
            match kind {
                2 => machine.request = Request::fulfilled(&[(GROUPS_KEY, &list)]),
                3 | 4 => machine.request = Request::fulfilled(&[]),
                5 | 11 => {
                    machine.tags.insert(Instance::AUTO_SCALING_KEY.into(), SCALING_GROUP.into());
                    machine.lifecycle = Some(if state == State::Running { "InService" } else { "Pending:Wait" });
                }
                6 => machine.sick = true,
                8 => machine.unsupported = true,
                _ if twinned.is_some() => machine.vpc = TWIN_VPC,
                _ => {}
            }
            id
        })
    }

    /// Launches an instance like another, as its replacement.
    pub fn launch_like(&self, old: &InstanceId) -> InstanceId {
        let new = self.change(|world| {
            let (like, id) = (world.machines[old].clone(), world.instance(None));
            let machine = world.machines.get_mut(&id).unwrap();
            (machine.state, machine.tags, machine.profile) = (State::Pending, like.tags, like.profile);
            (machine.zone, machine.lifecycle) = (like.zone, like.lifecycle.map(|_| "Pending:Wait"));
            machine.tags.retain(|key, _| key != DRAIN_KEY && key != CHANGE_KEY);
            id
        });
        self.pass(new.clone(), State::Pending, State::Running);
        new
    }

    fn launch(&self) -> Option<()> {
        let id = self.add_instance(State::Pending);
        if self.world.borrow().machines[&id].lifecycle.is_some() {
            self.enter_service_later(id.clone());
        }
        self.pass(id, State::Pending, State::Running)
    }

    /// After a restart, the Spot request goes on showing why the instance had stopped.
    fn enter(&self, id: &InstanceId, state: State) {
        self.emit(self.change(|world| {
            let now = world.stamp();
            let machine = world.edit(id);
            machine.state = state;
            if state == State::Pending {
                (machine.launched, machine.warned) = (now, false);
                // On other hardware, an event that is still ahead is called off.
                world.schedule.retain(|each, event| each != id || event.not_before - MAINTENANCE_LEAD < now);
            }
            world.event(id, EventKind::Entered(state))
        }));
    }

    /// Goes through a passing state, such as `stopping`, to the one that follows it.
    pub fn pass(&self, id: InstanceId, first: State, then: State) -> Option<()> {
        self.enter(&id, first);
        let (story, delay) = (self.clone(), Duration::from_secs(2) + self.up_to(10));
        self.spawn(async move {
            sleep(delay).await;
            story.enter(&id, then);
            if then == State::Stopped && story.chance(0.3) {
                sleep(story.up_to(3)).await;
                if story.world.borrow().machines[&id].state == State::Stopped {
                    story.pass(id, State::Pending, State::Running);
                }
            }
        });
        Some(())
    }

    /// One instance, or now and then all of them.
    fn reclaim_spot(&self) -> Option<()> {
        let spot = |each: &Machine| each.state == State::Running && !each.warned && each.request.is_some();
        let doomed = if self.chance(0.3) { self.all(spot) } else { vec![self.any(spot)?] };
        for id in doomed {
            self.emit(self.change(|world| {
                world.edit(&id).warned = true;
                world.event(&id, EventKind::SpotWarning)
            }));
            self.spawn(self.clone().finish_reclaim(id));
        }
        Some(())
    }

    async fn finish_reclaim(self, id: InstanceId) {
        let (status, first, then) = self.pick(&[
            ("marked-for-stop", State::Stopping, State::Stopped),
            ("instance-terminated-no-capacity", State::ShuttingDown, State::Terminated),
        ]);
        sleep(self.up_to(20)).await;
        self.change(|world| {
            let now = Some(world.stamp());
            world.edit(&id).request.iter_mut().for_each(|request| (request.status, request.updated) = (status, now));
        });
        sleep(Duration::from_secs(100)).await;
        self.pass(id, first, then);
    }

    fn retag(&self, id: &InstanceId, key: &str, value: Option<&str>) -> Option<()> {
        self.emit(self.change(|world| world.retag(id, key, value)));
        Some(())
    }

    fn set_drain(&self) -> Option<()> {
        let (yes, no) = (self.pick(&["true", "Yes", "1", "true by Ops: disk"]), self.pick(&["false", "off"]));
        let value = self.pick(&[Some(yes), Some(yes), Some(no), Some(UNREADABLE_DRAIN), None]);
        self.retag(&self.any_running()?, DRAIN_KEY, value)
    }

    /// One bad change to a module edits the whole fleet at once.
    fn edit_whole_fleet(&self) -> Option<()> {
        let value = self.pick(&[Some(""), Some("api"), None]);
        self.some_of(self.all(|_| true), 0.8).iter().try_for_each(|id| self.retag(id, GROUPS_KEY, value))
    }

    fn retag_group(&self, key: &str, values: &[Option<&str>]) -> Option<()> {
        self.retag_this_group(self.any_group(), key, self.pick(values))
    }

    /// The ranges cover some members' own addresses, some further ones, and some that nobody holds any more.
    fn ignore_ranges(&self) -> Option<()> {
        let group =
            (0..4).map(|_| self.any_group()).find(|id| self.world.borrow().pools[id].group.holds_addresses())?;
        let ranges = [
            Some("10.0.0.6/31"),
            Some("10.0.0.8/29 192.168.0.0/16"),
            Some("10.9.0.0/16"),
            Some(UNREADABLE_RANGE),
            None,
        ];
        self.retag_this_group(group, IGNORE_KEY, self.pick(&ranges))
    }

    pub fn retag_this_group(&self, id: GroupId, key: &str, value: Option<&str>) -> Option<()> {
        self.change(|world| match value {
            Some(value) => world.tag_group(&id, key, value),
            None => _ = world.pool(&id).tags.remove(key),
        });
        self.announce(id)
    }

    fn replace_group(&self) -> Option<()> {
        let old_id = self.any_group();
        self.announce(self.change(|world| {
            let old = world.pools.remove(&old_id).unwrap();
            let id = world.group_in(lender_of(&old_id).unwrap_or(ACCOUNT), old.group.kind, old_id.name(), "");
            world.pool(&id).tags = old.tags;
            id
        }))
    }

    fn add_labelled_group(&self) -> Option<()> {
        self.announce(self.change(|world| {
            let id = world.group_of(Kind::Instance(Family::V4), &format!("edge-{}", world.pools.len()), "");
            world.tag_group(&id, MODE_KEY, "shared");
            world.tag_group(&id, LABELS_KEY, "edge");
            id
        }))
    }

    fn announce(&self, id: GroupId) -> Option<()> {
        self.world.borrow().say(format_args!("{} has {:?}", id.name(), self.world.borrow().pools[&id].tags));
        let time = Some(self.world.borrow().stamp());
        lender_of(&id).is_none().then(|| self.emit(Trigger::Group { id, has_tags: true, time }))
    }

    fn deregister_by_hand(&self) -> Option<()> {
        let group = self.any_group();
        self.change(|world| {
            let mut random = world.random.fork();
            let seats = world.pool(&group).seats.values_mut().filter(|seat| seat.drained.is_none());
            random.choice(seats.collect::<Vec<_>>()).map(|seat| seat.drained = Some(Instant::now() + DRAIN_TIME))
        })
    }

    fn register_by_hand(&self) -> Option<()> {
        let (group, id) = (self.any_group(), self.any(|each| each.state == State::Running && each.vpc != TWIN_VPC)?);
        self.change(|world| world.register_by_hand(&group, &id));
        Some(())
    }

    fn misspell_key(&self) -> Option<()> {
        if self.chance(0.3) {
            return self.retag_group(MISSPELT_ON_GROUP, &[Some("2"), None]);
        }
        let id = self.any_running()?;
        self.change(|world| world.retag(&id, MISSPELT_ON_INSTANCE, "web"));
        self.retag(&id, GROUPS_KEY, None)
    }

    fn move_address(&self) -> Option<()> {
        let id = self.any(|each| each.state == State::Running && each.vpc != TWIN_VPC)?;
        self.change(|world| world.readdress(&id));
        Some(())
    }

    fn lose_zone(&self) -> Option<()> {
        let (story, lasts) = (self.clone(), self.up_to(40));
        let in_zone = self.some_of(self.running(), 0.3);
        self.change(|world| world.weather.in_failed_zone = in_zone);
        self.spawn(async move {
            sleep(lasts).await;
            story.change(|world| world.weather.in_failed_zone.clear());
        });
        Some(())
    }

    /// Some shifts outlast the story.
    fn shift_zone(&self) -> Option<()> {
        let (story, zone, lasts) = (self.clone(), self.pick(&ZONES), self.up_to(200));
        self.change(|world| world.shifted = Some(zone));
        self.chance(0.8).then(|| {
            self.spawn(async move {
                sleep(lasts).await;
                story.change(|world| world.shifted = None);
            });
        })
    }

    fn sweep_now(&self) -> Option<()> {
        self.emit(Trigger::Sync);
        Some(())
    }
}
