//! Tables of looks and what the judge makes of them. Each *done* has a row beside it in which it would be false.

mod last_drain;
mod roll;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::turn::Turn;
use super::*;
use crate::model::*;
use crate::plan::tests::{at, group, instance, listed};
use crate::plan::{Candidate, Facts, GroupRead, Lookup, Problem, ProblemKind};

pub const NOW: u64 = 10_000;
pub const TAG: &str = "1970-01-01T04:00:00Z";
const LAST_TAG: &str = "1970-01-01T04:00:00Z by gate: last drain";
pub const HEALTHY: Option<Health> = Some(Health::Healthy);
const LAST: DrainKind = DrainKind::Last { lasts: Some(Duration::from_secs(60)) };
const PLAIN: DrainKind = DrainKind::Timed { lasts: Some(Duration::from_secs(60)) };

/// Instance 1 is the one that is asked about. It and instance 2 name `web`, and serve in it.
#[derive(Clone)]
pub struct Account {
    pub fleet: BTreeMap<u8, Facts>,
    pub groups: BTreeMap<&'static str, (Group, Tags, Vec<Registration>)>,
}

pub type Edit = fn(&mut Account);

pub fn id(number: u8) -> InstanceId {
    instance(number, None).id
}

impl Account {
    pub fn with(edit: Edit) -> Self {
        let mut account = Self { fleet: BTreeMap::new(), groups: BTreeMap::new() };
        account.group("web", &[(MODE_KEY, "shared")]);
        account.member(1, HEALTHY).member(2, HEALTHY);
        edit(&mut account);
        account
    }

    pub fn group(&mut self, name: &'static str, pairs: &[(&str, &str)]) -> &mut Self {
        let new = || (group(name, Kind::Instance(Family::V4)), Tags::new(), Vec::new());
        self.groups.entry(name).or_insert_with(new).1.extend(tags(pairs));
        self
    }

    pub fn member(&mut self, number: u8, health: Option<Health>) -> &mut Self {
        self.fleet.insert(number, instance(number, Some("web")).into());
        self.seat("web", number, health)
    }

    pub fn seat(&mut self, name: &str, number: u8, health: Option<Health>) -> &mut Self {
        let (targets, host) = (&mut self.groups.get_mut(name).unwrap().2, id(number).to_string());
        targets.retain(|each| each.target.endpoint.host.to_string() != host);
        targets.extend(health.map(|health| listed(&host, 80, health)));
        self
    }

    pub fn tag(&mut self, number: u8, key: &str, value: &str) -> &mut Self {
        self.host(number).tags.insert(key.into(), value.into());
        self
    }

    pub fn untag(&mut self) -> &mut Self {
        self.host(1).tags.remove(GROUPS_KEY);
        self
    }

    pub fn host(&mut self, number: u8) -> &mut Instance {
        &mut self.fleet.get_mut(&number).unwrap().instance
    }

    pub fn scaling(&mut self, number: u8, read: Lookup<Scaling>) -> &mut Self {
        self.fleet.get_mut(&number).unwrap().scaling = read;
        self.tag(number, Instance::AUTO_SCALING_KEY, "fleet")
    }

    /// Makes `web` an `ip` group that lists one healthy address, and moves these instances to other VPCs with it.
    pub fn twins(&mut self, zone: &str, far: &[u8]) -> &mut Self {
        let mut target = listed("10.0.0.2", 80, Health::Healthy);
        target.target.zone = Some(zone.into());
        self.groups.insert("web", (group("web", Kind::Ip(Family::V4)), tags(&[(MODE_KEY, "exclusive")]), vec![target]));
        for number in far {
            let interface = &mut self.host(*number).interfaces[0];
            (interface.vpc, interface.ipv4) = (format!("far-{number}"), Some([10, 0, 0, 2].into()));
        }
        self
    }

    /// A look that has read everything.
    pub fn look(&self) -> Look {
        let keys = Keys { select: ["Role".into()].into(), ..Keys::default() };
        let judged =
            |facts: &Facts| Rc::new(Candidate::new(facts.clone(), Events { events: &[], keys: &keys, now: at(NOW) }));
        let candidates = Vec::from_iter(self.fleet.values().map(judged));
        let mut directory = Directory::new("here", false, self.groups.values().map(|each| each.0.clone()).collect());
        let mut groups = BTreeMap::new();
        for (group, tags, targets) in self.groups.values() {
            directory.set_policy(&group.id, Policy::read(tags, &keys));
            let everyone = Need::Instances(candidates.iter().map(|each| each.id().clone()).collect());
            let met = vec![Need::GroupTags, Need::Targets, Need::Members, Need::WholeFleet, Need::Newcomers, everyone];
            let read = GroupRead {
                targets: targets.clone(),
                candidates: candidates.clone(),
                met,
                ..GroupRead::new(group.clone())
            };
            groups.insert(group.id.clone(), read);
        }
        let instances = candidates.iter().map(|each| (each.id().clone(), each.clone())).collect();
        let (unread, lifecycles, latest_reads, memory) = Default::default();
        Look {
            now: at(NOW),
            is_paused: false,
            is_a_preview: false,
            directory: Rc::new(directory),
            instances,
            groups,
            unread,
            lifecycles,
            latest_reads,
            memory,
        }
    }
}

pub fn fault(kind: FaultKind) -> Fault {
    Fault::new(kind, &format!("{kind:?}"), "autoscaling:DescribeAutoScalingGroups")
}

pub fn scaled(state: &str, fills: &[&str]) -> Lookup<Scaling> {
    let fills = fills.iter().map(|name| group(name, Kind::Instance(Family::V4)).id).collect();
    Some(Scaling { lifecycle: Some(Lifecycle(state.into())), fills }).into()
}

fn ready_terms() -> ReadyTerms<'static> {
    ReadyTerms { timeout: Duration::from_secs(600), ..ReadyTerms::GATE }
}

fn ready(look: &Look) -> Verdict {
    judge(&Goal::Ready(&[id(1)], ready_terms()), look)
}

/// A last drain is patient.
fn drain_of(number: u8, request: DrainRequest) -> DrainState {
    DrainState::new(&[id(number)], request, at(2 * NOW))
}

fn drained(look: &Look, kind: DrainKind) -> Verdict {
    judge(&Goal::Drained(&drain_of(1, DrainRequest { allows_other_groups: true, ..DrainRequest::of(kind) })), look)
}

/// The answer's kind, and then its words or, for *done*, the codes of its problems.
#[track_caller]
fn expect(verdict: Verdict, expected: &str) {
    let said = match &verdict.answer {
        Answer::Done => {
            format!("done:{}", String::from_iter(verdict.problems.iter().map(|each| format!(" {}", each.kind.code()))))
        }
        Answer::Wait(waits) => format!("wait: {}", Vec::from_iter(waits.iter().map(ToString::to_string)).join("; ")),
        Answer::Refuse(why) => format!("refuse: {why}"),
    };
    let (kind, words) = expected.split_once(':').unwrap();
    let is_right =
        if kind == "done" { said == expected } else { said.starts_with(kind) && said.contains(words.trim()) };
    assert!(is_right, "expected {expected:?}, and the judge said {said:?}");
}

#[test]
fn ready_needs_a_healthy_target_of_its_own_in_each_group_that_wants_it() {
    let rows: [(Edit, &str); _] = [
        (|_| (), "done:"),
        (|a| _ = a.seat("web", 1, Some(Health::Initial)), "wait: is initial in web"),
        (|a| _ = a.seat("web", 1, Some(Health::Unreached)), "wait: is unused in web"),
        (|a| _ = a.seat("web", 1, None), "wait: to be registered in web"),
        (|a| _ = a.seat("web", 1, Some(Health::Draining)), "wait: to be registered in web"),
        (|a| _ = a.tag(1, GROUPS_KEY, "web web:81"), "wait: :81 is to be registered"),
        (
            |a| _ = a.group("api", &[(MODE_KEY, "shared"), (LABELS_KEY, "x")]).tag(1, GROUPS_KEY, "web @x"),
            "wait: in api",
        ),
        (
            |a| a.seat("web", 1, Some(Health::Unreached)).groups.get_mut("web").unwrap().0.balancer = None,
            "done: no_health_checks",
        ),
        (|a| _ = a.fleet.remove(&1), "wait: EC2 does not list"),
        (|a| a.host(1).state = State::Pending, "wait: is pending"),
        (|a| a.host(1).state = State::Stopped, "refuse: start it"),
        (|a| a.untag().host(1).spot = true, "wait: Spot request"),
        (|a| _ = a.untag(), "refuse: names no group"),
        (|a| _ = a.tag(1, GROUPS_KEY, "web wbe"), "refuse: \"wbe\" names no group"),
        (|a| _ = a.tag(1, DRAIN_KEY, "true"), "refuse: undrain"),
        (|a| _ = a.tag(1, DRAIN_KEY, TAG), "wait: does not show the change"),
        (|a| _ = a.group("web", &[(MODE_KEY, "off")]), "refuse: not opted in"),
        (|a| _ = a.group("web", &[(REJOIN_KEY, "manul")]), "refuse: manul"),
        (|a| _ = a.group("web", &[(ADMIT_KEY, "blue")]), "refuse: instance profile"),
        (|a| _ = a.scaling(1, scaled("Standby", &[])), "wait: is Standby"),
        (|a| _ = a.scaling(1, Lookup::Failed(fault(FaultKind::Throttled).into())), "wait: Throttled"),
        (|a| _ = a.scaling(1, Lookup::Failed(fault(FaultKind::Denied).into())), "refuse: DescribeAutoScalingGroups"),
        (|a| _ = a.twins("a", &[1]), "refuse: also the address of i-00000002"),
        (|a| _ = a.twins("all", &[1, 2]), "refuse: also the address of i-00000002"),
        (|a| _ = a.twins("all", &[1]).fleet.remove(&2), "done:"),
        (
            |a| {
                _ = a
                    .twins("a", &[])
                    .group("web", &[(MODE_KEY, "shared"), (SELECT_KEY, "Role=x")])
                    .untag()
                    .tag(1, "Role", "x")
            },
            "refuse: cannot be shared",
        ),
        (|a| _ = a.twins("a", &[]).group("web", &[(INTERFACE_KEY, "1")]), "refuse: no interface"),
        (
            |a| a.twins("a", &[]).group("web", &[(INTERFACE_KEY, "1")]).host(1).launched = Some(at(NOW - 60)),
            "wait: no interface",
        ),
    ];
    rows.into_iter().for_each(|(edit, expected)| expect(ready(&Account::with(edit).look()), expected));
}

#[test]
fn a_group_says_what_ready_means() {
    for (key, value, health, expected) in [
        (READY_KEY, " Registered", Some(Health::Unhealthy), "done:"),
        (READY_KEY, "registered", Some(Health::Initial), "done:"),
        (READY_KEY, "registered", Some(Health::Draining), "wait: to be registered"),
        (READY_KEY, "registered", None, "wait: to be registered"),
        (READY_KEY, "healthy", Some(Health::Unhealthy), "wait: is unhealthy"),
        (READY_KEY, "0s", HEALTHY, "done:"),
        (READY_KEY, "1M 30S", HEALTHY, "wait: must stay healthy in web for 1m 30s"),
        (READY_KEY, "10m", HEALTHY, "refuse: the wait is not that long"),
        (READY_KEY, "90", HEALTHY, "refuse: with its unit"),
        ("targetsync:redy", "90s", HEALTHY, "refuse: rename it to targetsync:ready"),
    ] {
        expect(ready(&Account::with(|_| ()).group("web", &[(key, value)]).seat("web", 1, health).look()), expected);
    }
}

#[test]
fn a_streak_is_broken_by_a_failed_check_and_by_a_long_gap_between_looks() {
    const SICK: Option<Health> = Some(Health::Unhealthy);
    for (earlier_looks, expected) in [
        (&[(120, HEALTHY), (60, HEALTHY)][..], "done:"),
        (&[(119, HEALTHY), (60, HEALTHY)], "wait: must stay healthy"),
        (&[(120, HEALTHY), (70, SICK), (60, HEALTHY)], "wait: must stay healthy"),
        (&[(120, HEALTHY)], "wait: must stay healthy"),
        // It was complete before the gap, while the gate waited for another group.
        (&[(500, HEALTHY), (440, HEALTHY), (380, HEALTHY)], "done:"),
    ] {
        let (mut account, mut memory) =
            (Account::with(|a| _ = a.group("web", &[(READY_KEY, "2m")])), Memory::default());
        for (seconds_ago, health) in earlier_looks {
            let look = Look { memory, ..account.seat("web", 1, *health).look() };
            memory = look.remembered(&ready(&look), at(NOW - seconds_ago));
        }
        expect(ready(&Look { memory, ..account.look() }), expected);
    }
}

#[test]
fn ready_ends_a_timed_drain_and_uncovers_no_other() {
    let request = |pairs| {
        let (id, status, tags) = ("sir-1".into(), "fulfilled".into(), tags(pairs));
        Lookup::from(Some(SpotRequest { id, instance: None, status, updated: None, tags, tags_in_doubt: false }))
    };
    for (spot, expected) in [
        (None, TagWrite::DeleteIf(TAG.into())),
        (Some(request(&[])), TagWrite::DeleteIf(TAG.into())),
        (Some(request(&[(DRAIN_KEY, "true")])), TagWrite::set(Drain::Off)),
        (Some(Lookup::Absent), TagWrite::set(Drain::Off)),
    ] {
        let mut account = Account::with(|a| _ = a.tag(1, DRAIN_KEY, TAG).seat("web", 1, None));
        account.host(1).spot = spot.is_some();
        account.fleet.get_mut(&1).unwrap().request = spot.unwrap_or_default();
        let verdict = ready(&account.look());
        assert_eq!((verdict.releases, verdict.due.len(), verdict.foreseen.len()), ([(id(1), expected)].into(), 0, 1));
    }
}

#[test]
fn drained_needs_every_group_of_ours_to_have_let_it_go() {
    let rows: [(Edit, &str); _] = [
        (|_| (), "done:"),
        (|a| _ = a.host(1).tags.remove(DRAIN_KEY), "wait: is to get targetsync:drain"),
        (|a| _ = a.seat("web", 1, HEALTHY), "wait: to be deregistered from web"),
        (|a| _ = a.seat("web", 1, Some(Health::Draining)), "wait: still draining in web"),
        (|a| _ = a.seat("web", 1, HEALTHY).tag(1, GROUPS_KEY, "wbe"), "wait: from web"),
        (
            |a| _ = a.group("old", &[(MODE_KEY, "shared")]).seat("old", 1, Some(Health::Draining)),
            "wait: draining in old",
        ),
        (|a| _ = a.group("old", &[(MODE_KEY, "off")]).seat("old", 1, HEALTHY), "refuse: stays in old"),
        (|a| _ = a.group("old", &[("targetsync:mdoe", "shared")]).seat("old", 1, HEALTHY), "refuse: stays in old"),
        (|a| _ = a.group("old", &[]).seat("old", 1, HEALTHY), "done:"),
        (|a| _ = a.group("old", &[]).seat("old", 1, HEALTHY).tag(1, GROUPS_KEY, "old"), "refuse: stays in old"),
        (|a| _ = a.group("old", &[]).seat("old", 1, HEALTHY).tag(1, GROUPS_KEY, "@lost"), "refuse: stays in old"),
        (
            |a| {
                _ = a
                    .group("own", &[(MODE_KEY, "off")])
                    .seat("own", 1, HEALTHY)
                    .scaling(1, scaled("InService", &["own"]))
            },
            "done: other_manager",
        ),
        (|a| _ = a.seat("web", 1, HEALTHY).untag(), "done: other_manager"),
        (|a| _ = a.seat("web", 1, HEALTHY).untag().tag(1, "targetsync:group", "web"), "refuse: rename it"),
        (
            |a| _ = a.seat("web", 1, HEALTHY).untag().group("web", &[(SELECT_KEY, "role=x")]),
            "refuse: targetsync:select",
        ),
        (|a| _ = a.seat("web", 1, HEALTHY).untag().group("web", &[(MODE_KEY, "exclusive")]), "wait: from web"),
        (|a| a.untag().host(1).spot = true, "wait: Spot request"),
        (|a| _ = a.seat("web", 1, HEALTHY).group("web", &[(FLOOR_KEY, "two")]), "refuse: cannot be read"),
        (|a| a.seat("web", 1, HEALTHY).host(1).state = State::Terminated, "done:"),
        (|a| _ = a.fleet.remove(&1), "done:"),
        (|a| _ = a.seat("web", 1, HEALTHY).fleet.remove(&1), "wait: EC2 does not list"),
        (|a| _ = a.twins("a", &[1]), "done:"),
        (
            |a| _ = a.twins("a", &[1]).tag(1, GROUPS_KEY, "").group("web", &[(MODE_KEY, "off")]).fleet.remove(&2),
            "refuse: not opted in",
        ),
        (|a| _ = a.twins("all", &[1, 2]), "refuse: also the address of i-00000002"),
        (
            |a| _ = a.twins("all", &[1]).tag(1, GROUPS_KEY, "").group("web", &[(FLOOR_KEY, "0")]).fleet.remove(&2),
            "wait: is healthy in web",
        ),
    ];
    for (edit, expected) in rows {
        let mut account = Account::with(|a| _ = a.tag(1, DRAIN_KEY, LAST_TAG).seat("web", 1, None));
        edit(&mut account);
        expect(drained(&account.look(), LAST), expected);
    }
    expect(drained(&Account::with(|a| _ = a.untag()).look(), PLAIN), "refuse: web lists i-00000001");
}

#[test]
fn a_group_that_was_not_read_is_no_empty_group() {
    let account =
        Account::with(|a| _ = a.group("old", &[(MODE_KEY, "shared")]).tag(1, DRAIN_KEY, TAG).seat("web", 1, None));
    let old = &account.groups["old"].0.id;
    for (read, expected) in [
        (None, "wait: old has not been read"),
        (Some(FaultKind::Passing), "wait: old could not"),
        (Some(FaultKind::Denied), "refuse: Denied"),
    ] {
        let mut look = account.look();
        look.groups.remove(old);
        look.unread.extend(read.map(|kind| (old.clone(), fault(kind))));
        expect(drained(&look, PLAIN), expected);
    }
    let mut look = account.look();
    Rc::make_mut(&mut look.directory).forget_policy(old);
    expect(drained(&look, PLAIN), "wait: tags have not been read");
    let mut look = Account::with(|_| ()).look();
    look.groups.clear();
    expect(ready(&look), "wait: web has not been read");
    expect(judge(&Goal::Healthy(std::slice::from_ref(old), 0), &look), "wait: old has not been read");
}

#[test]
fn two_reads_that_give_an_instance_different_addresses_prove_nothing() {
    let mut look = Account::with(|_| ()).look();
    look.instances = Account::with(|a| a.host(1).interfaces[0].ipv4 = Some([10, 0, 0, 9].into())).look().instances;
    expect(ready(&look), "wait: two reads of i-00000001 differ");
}

#[test]
fn an_instance_is_not_drained_if_a_later_read_shows_its_tag_gone() {
    let mut look = Account::with(|a| _ = a.seat("web", 1, None).tag(1, DRAIN_KEY, TAG)).look();
    look.latest_reads = look.instances.clone();
    expect(drained(&look, PLAIN), "done:");
    look.latest_reads = Account::with(|_| ()).look().instances;
    expect(drained(&look, PLAIN), "wait: two reads of i-00000001 differ");
}

#[test]
fn no_floor_counts_on_a_member_that_a_later_answer_of_auto_scalings_shows_ending() {
    let in_service: Edit =
        |a| _ = a.scaling(2, Some(Scaling { lifecycle: Some(Lifecycle("InService".into())), fills: [].into() }).into());
    let mut look = Account::with(in_service).tag(1, DRAIN_KEY, TAG).look();
    expect(drained(&look, PLAIN), "wait: to be deregistered");
    look.lifecycles.insert(id(2), Lifecycle("Terminating:Wait".into()));
    expect(drained(&look, PLAIN), "wait: two reads of i-00000002 differ");
}

#[test]
fn nothing_is_written_for_an_instance_that_the_later_read_of_the_members_leaves_out() {
    let rows: [Edit; _] = [
        |a| _ = a.twins("all", &[1]).fleet.remove(&2),
        |a| a.twins("a", &[1]).host(1).state = State::ShuttingDown,
        |a| _ = a.tag(1, GROUPS_KEY, "web:81"),
    ];
    for edit in rows {
        let mut look = Account::with(edit).look();
        look.groups.values_mut().for_each(|read| read.candidates.clear());
        let verdict = judge(&Goal::Ready(&[id(1)], ReadyTerms { until: Until::Written, ..ready_terms() }), &look);
        assert!(verdict.due.is_empty());
        expect(verdict, "wait: two reads of i-00000001 differ");
    }
}

#[test]
fn a_listing_adds_no_departing_holder_of_an_address_to_the_members_that_were_read() {
    for (state, added) in [(State::Running, 1), (State::ShuttingDown, 0)] {
        let mut account = Account::with(|a| _ = a.twins("all", &[1]).fleet.remove(&2));
        account.host(1).state = state;
        let (_, mut read) = account.look().groups.pop_first().unwrap();
        let listed = std::mem::take(&mut read.candidates);
        read.add_newcomers(listed);
        assert_eq!(read.candidates.len(), added);
    }
}

#[test]
fn a_member_that_two_groups_have_read_differently_lets_no_last_drain_through() {
    let account = |edit| {
        let mut account = Account::with(edit);
        account
            .tag(1, DRAIN_KEY, LAST_TAG)
            .group("web", &[(FLOOR_KEY, "2")])
            .group("api", &[(MODE_KEY, "shared")])
            .look()
    };
    let (mut look, mut earlier) = (account(|a| _ = a.tag(2, DRAIN_KEY, LAST_TAG)), account(|_| ()));
    look.instances.remove(&id(2));
    expect(drained(&look, LAST), "done: held_floor");
    look.groups.extend(earlier.groups.pop_first());
    expect(drained(&look, LAST), "wait: two reads of i-00000002 differ");
}

#[test]
fn every_group_of_ours_is_searched_and_again_once_that_is_long_ago() {
    let mut account = Account::with(|a| _ = a.tag(1, DRAIN_KEY, TAG).seat("web", 1, None));
    (0..400).for_each(|number| _ = account.group(format!("g{number}").leak(), &[(MODE_KEY, "shared")]));
    let mut first = account.look();
    first.memory = first.remembered(&drained(&first, PLAIN), at(NOW));
    for (memory, seconds_later, unread) in
        [(Memory::default(), 0, 400), (first.memory.clone(), 1259, 0), (first.memory, 1260, 400)]
    {
        let mut look = Look { now: at(NOW + seconds_later), memory, ..account.look() };
        look.groups.retain(|id, _| id.name() == "web");
        let verdict = drained(&look, PLAIN);
        assert_eq!((verdict.needs.len(), verdict.is_done()), (unread, unread == 0));
    }
}

#[test]
fn a_search_does_not_outweigh_a_later_read_of_the_group() {
    let mut account =
        Account::with(|a| _ = a.tag(1, DRAIN_KEY, TAG).seat("web", 1, None).group("old", &[(MODE_KEY, "shared")]));
    let mut first = account.look();
    first.memory = first.remembered(&drained(&first, PLAIN), at(NOW));
    let later = Look { memory: first.memory, ..account.seat("old", 1, Some(Health::Initial)).look() };
    expect(drained(&later, PLAIN), "wait: from old");
}

#[test]
fn a_group_that_has_listed_it_is_watched_whatever_becomes_of_its_tags() {
    let with = |pairs| {
        let mut account = Account::with(|a| _ = a.tag(1, DRAIN_KEY, TAG).seat("web", 1, None));
        account.group("old", pairs).seat("old", 1, Some(Health::Draining)).look()
    };
    let mut first = with(&[(MODE_KEY, "shared")]);
    first.memory = first.remembered(&drained(&first, PLAIN), at(NOW));
    expect(drained(&with(&[]), PLAIN), "done:");
    expect(drained(&Look { memory: first.memory, ..with(&[]) }, PLAIN), "wait: draining in old");
}

#[test]
fn a_target_under_a_zonal_shift_is_not_counted_healthy() {
    let mut account = Account::with(|_| ());
    let web = [account.groups["web"].0.id.clone()];
    expect(judge(&Goal::Healthy(&web, 2), &account.look()), "done:");
    account.groups.get_mut("web").unwrap().2[0].is_shifted = true;
    expect(judge(&Goal::Healthy(&web, 2), &account.look()), "wait: 1 of 2 healthy");
}

#[test]
fn the_lowest_ids_have_the_turn_as_far_as_the_floor_can_spare_them() {
    for (floor, turns) in [("3", [false; 3]), ("2", [true, false, false]), ("1", [true, true, false])] {
        let mut account = Account::with(|a| {
            _ = a.member(3, HEALTHY).tag(1, DRAIN_KEY, TAG).tag(2, DRAIN_KEY, TAG).tag(3, DRAIN_KEY, TAG)
        });
        let look = account.group("web", &[(FLOOR_KEY, floor)]).look();
        let has_turn = |number| {
            let verdict = judge(&Goal::Drained(&drain_of(number, DrainRequest::of(PLAIN))), &look);
            matches!(Vec::from_iter(verdict.waits())[..], [Wait::Held { has_turn: true, .. }])
        };
        assert_eq!([1, 2, 3].map(has_turn), turns, "{floor}");
    }
}

#[test]
fn a_drain_looks_writes_looks_again_and_only_then_deregisters() {
    let (now, long_ago) = (at(NOW), at(NOW) - Duration::from_secs(100));
    let (tagged, draining) = (Turn::Tagged { since: now }, Turn::Draining { since: now });
    let held = |has_turn| Wait::Held { problem: Problem::new(ProblemKind::TagDeleted), has_turn };
    let [needs_tag, not_shown] =
        [InstanceWait::NeedsTag, InstanceWait::TagNotShown].map(|why| Wait::Instance(id(1), why));
    let failed = Wait::Missing(Missing::Failed(None, fault(FaultKind::Passing)));
    let member = drained(&Account::with(|_| ()).look(), PLAIN).waits().last().unwrap().clone();
    for (turn, other, expected) in [
        (Turn::Asking, vec![needs_tag.clone()], (Step::SetTag, tagged)),
        (Turn::Asking, vec![needs_tag.clone(), held(true)], (Step::Pause, Turn::Asking)),
        (Turn::Asking, vec![needs_tag, failed.clone()], (Step::Pause, Turn::Asking)),
        (tagged, vec![not_shown.clone()], (Step::Pause, tagged)),
        (tagged, vec![failed], (Step::Pause, tagged)),
        (tagged, vec![held(true)], (Step::Pause, tagged)),
        (tagged, vec![held(true), held(false)], (Step::TakeBack, Turn::Asking)),
        (tagged, vec![], (Step::Deregister, draining)),
        (draining, vec![held(true)], (Step::Pause, tagged)),
        (Turn::Tagged { since: long_ago }, vec![not_shown], (Step::TakeBack, Turn::Asking)),
    ] {
        assert_eq!(turn.next(other.iter().chain([&member]), now), expected, "{turn:?} {other:?}");
    }
}

#[test]
fn each_kind_of_drain_goes_through_its_stages() {
    let for_good = |is_forced| DrainRequest::of(DrainKind::ForGood { is_forced });
    for (request, instances, expected) in [
        (DrainRequest::of(DrainKind::Timed { lasts: None }), 2, "Wait"),
        (DrainRequest { until: Until::Written, ..DrainRequest::of(DrainKind::Timed { lasts: None }) }, 1, "Removal"),
        (for_good(false), 1, "Trial Removal Wait"),
        (for_good(true), 1, "Search Removal Wait"),
        (DrainRequest { allows_other_groups: true, until: Until::Written, ..for_good(true) }, 1, "Removal"),
        (DrainRequest::of(LAST), 1, "Wait"),
        // The floor has kept instance 1, which then asks by itself.
        (DrainRequest::of(LAST), 2, "Removal Removal Wait"),
    ] {
        let mut drain = DrainState::new(&[id(1), id(2)][..instances], request, at(0));
        let mut stages = vec![format!("{:?}", drain.stage())];
        assert!(!drain.moves_on(&Missing::Failed(None, fault(FaultKind::Throttled)).into()));
        while drain.moves_on(&Verdict::proved(Proof::KeptByFloor(id(1)))) {
            stages.push(format!("{:?}", drain.stage()));
        }
        assert_eq!(stages.join(" "), expected);
    }
}
