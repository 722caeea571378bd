//! Tables of snapshots and what the planner makes of them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::*;
use crate::model::*;

const HEALTHY: Health = Health::Healthy;
/// Among a row's group tags, it stands for that attribute.
const CROSS_ZONE_OFF: (&str, &str) = ("cross-zone", "off");

pub fn at(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(seconds)
}

pub fn instance(number: u8, groups: Option<&str>) -> Instance {
    let ipv4 = Some([10, 0, 0, number].into());
    Instance {
        id: format!("i-{number:08x}").parse().unwrap(),
        account: "111".into(),
        state: State::Running,
        launched: Some(at(1000)),
        vpc: Some("home".into()),
        zone: Some("a".into()),
        interfaces: vec![Interface { index: Some(0), vpc: "home".into(), ipv4, ..Interface::default() }],
        profile: None,
        spot: false,
        is_interruptible: false,
        request_id: None,
        tags_in_doubt: false,
        tags: groups.map(|groups| tags(&[(GROUPS_KEY, groups)])).unwrap_or_default(),
    }
}

fn judged(instance: Instance) -> Candidate {
    Candidate::new(instance.into(), Events { events: &[], keys: &Keys::default(), now: at(0) })
}

pub fn group(name: &str, kind: Kind) -> Group {
    let arn = format!("arn:aws:elasticloadbalancing:here:111:targetgroup/{name}/1");
    let (id, port) = match kind {
        Kind::Classic => (GroupId::Classic(name.into()), None),
        _ => (GroupId::TargetGroup(arn.into()), Some(80)),
    };
    Group {
        id,
        kind,
        port,
        vpc: Some("home".into()),
        balancer: Some("balancer".into()),
        borrower: None,
        notices_a_failure_in: Duration::ZERO,
    }
}

/// A directory of `web`, as given, and a few others.
fn directory(web: &Group, group_tags: &[(&str, &str)]) -> Directory {
    let others = ["api", "Twin", "TWIN", "private"].map(|name| group(name, Kind::Instance(Family::V4)));
    let mut directory = Directory::new("here", true, others.iter().chain([web]).cloned().collect());
    for other in &others {
        let mode = if other.name() == "private" { "off" } else { "shared" };
        directory.set_policy(&other.id, Policy::read(&tags(&[(MODE_KEY, mode)]), &Keys::default()));
    }
    directory.set_policy(&web.id, Policy::read(&tags(group_tags), &Keys::default()));
    directory
}

pub fn listed(host: &str, port: u16, health: Health) -> Registration {
    Registration {
        target: Target { endpoint: Endpoint { host: host.into(), port: Some(port) }, zone: None },
        health,
        reason: None,
        is_shifted: false,
    }
}

fn decide(
    kind: Kind,
    group_tags: &[(&str, &str)],
    instances: Vec<Instance>,
    targets: &[Registration],
) -> Vec<Decision> {
    let (web, candidates) = (group("web", kind), Vec::from_iter(instances.into_iter().map(judged)));
    super::decide(Snapshot {
        directory: &directory(&web, group_tags),
        group: &web,
        is_retagged: false,
        targets,
        attributes: &Some(Attributes {
            crosses_zones: Some(!group_tags.contains(&CROSS_ZONE_OFF)),
            ..Attributes::default()
        })
        .into(),
        candidates: &Vec::from_iter(&candidates),
    })
}

fn words(decisions: &[Decision]) -> String {
    let word = |decision: &Decision| match &decision.ruling {
        Ruling::Change(Reason::Departure(_)) if decision.needs_whole_group() => "by_address".to_owned(),
        Ruling::Change(reason) => {
            format!("{}{}", if matches!(reason, Reason::Arrival(_)) { '+' } else { '-' }, reason.code())
        }
        Ruling::Problem(kind) => kind.code().to_owned(),
        other => format!("{other:?}").to_lowercase(),
    };
    decisions.iter().map(word).collect::<Vec<_>>().join(" ")
}

/// Each row is an instance's groups tag, and its health on port 80 of `web`. "stop" stops an instance of `web`.
fn outcome(group_tags: &[(&str, &str)], rows: &[(Option<&str>, Health)]) -> String {
    let make = |(number, (groups, _)): (u8, &(Option<&str>, Health))| match groups {
        Some("stop") => Instance { state: State::Stopping, ..instance(number, Some("web")) },
        _ => instance(number, *groups),
    };
    let instances: Vec<Instance> = (1..).zip(rows).map(make).collect();
    let targets =
        instances.iter().zip(rows).map(|(instance, (_, health))| listed(&instance.id.to_string(), 80, *health));
    words(&decide(Kind::Instance(Family::V4), group_tags, instances.clone(), &Vec::from_iter(targets)))
}

#[test]
fn one_target_beside_two_members() {
    for (mode, groups, health, expected) in [
        ("shared", Some("web"), Health::Unhealthy, "member"),
        ("shared", Some("WEB:80"), Health::Unused, "member"),
        ("shared", Some("web"), Health::Draining, "+drain_cancelled"),
        ("shared", Some(""), Health::Draining, "leaving"),
        ("shared", Some(""), HEALTHY, "-not_named"),
        ("shared", Some("api"), HEALTHY, "-not_named"),
        ("shared", Some("stop"), HEALTHY, "-not_running"),
        ("shared", Some("wbe"), HEALTHY, "held_faulty_tags"),
        ("shared", Some("api, web:http"), HEALTHY, "held_faulty_tags"),
        ("shared", Some("@nobody"), HEALTHY, "held_faulty_tags"),
        ("shared", Some("twin"), HEALTHY, "held_faulty_tags"),
        ("shared", Some("web:81"), HEALTHY, "held_port_move +tagged"),
        ("shared", Some("web:81"), Health::Unreached, "-moved +tagged"),
        ("shared", None, HEALTHY, "stranger"),
        (" Exclusive", None, HEALTHY, "-stranger"),
        ("exclusive", None, Health::Initial, "held_new_stranger"),
    ] {
        let rows = [(Some("web"), HEALTHY), (Some("web"), HEALTHY), (groups, health)];
        assert_eq!(
            outcome(&[(MODE_KEY, mode)], &rows),
            format!("member member {expected}"),
            "{mode} {groups:?} {health}"
        );
    }
}

/// Each word is a healthy target: its zone, then `-` if its list is empty, `d` for a timed drain and `s` if it is shifted.
fn outcome_by_zone(group_tags: &[(&str, &str)], fleet: &str) -> String {
    let (mut instances, mut targets) = (Vec::new(), Vec::new());
    for (number, word) in (1..).zip(fleet.split(' ')) {
        let mut made = instance(number, Some(if word.contains('-') { "" } else { "web" }));
        made.zone = Some(word[..1].into());
        made.tags.extend(word.contains('d').then(|| (DRAIN_KEY.into(), "2027-01-05T10:00:00Z".into())));
        targets.push(Registration { is_shifted: word.contains('s'), ..listed(&made.id.to_string(), 80, HEALTHY) });
        instances.push(made);
    }
    words(&decide(Kind::Instance(Family::V4), &[&[(MODE_KEY, "shared")], group_tags].concat(), instances, &targets))
}

#[test]
fn a_zones_floor_holds_the_removals_in_that_zone_alone() {
    let one = [(ZONE_FLOOR_KEY, " 1")];
    for (group_tags, fleet, expected) in [
        (&[][..], "a- b", "-not_named member"),
        (&[CROSS_ZONE_OFF], "a- bd b", "held_floor -timed_drain member"),
        (&[CROSS_ZONE_OFF, (FLOOR_KEY, "2")], "ad b b", "held_floor member member"),
        (&[CROSS_ZONE_OFF, (FLOOR_KEY, "0")], "a- b", "-not_named member"),
        (&[CROSS_ZONE_OFF, (ZONE_FLOOR_KEY, "0")], "a- b", "-not_named member"),
        (&one, "a- b- b", "held_floor -not_named member"),
        (&one, "ad ad bd b", "held_floor held_floor -timed_drain member"),
        // The removal is held and stays, so the zone can spare the timed drain.
        (&one, "a- ad b", "held_floor -timed_drain member"),
        (&[(ZONE_FLOOR_KEY, "one")], "ad a a- b", "held_unreadable_tag member held_unreadable_tag member"),
        (&[("targetsync:min-healthy-per-az", "1")], "ad a", "held_unreadable_tag member"),
    ] {
        assert_eq!(outcome_by_zone(group_tags, fleet), expected, "{group_tags:?} {fleet}");
    }
}

#[test]
fn a_target_with_the_zone_all_counts_for_every_zones_floor_and_none_holds_it() {
    for (leaving, health_of_the_far_one, expected) in [
        (1, HEALTHY, "-not_named member member"),
        (1, Health::Unhealthy, "held_floor member member"),
        (3, HEALTHY, "member member -timed_drain"),
    ] {
        let mut instances = Vec::from_iter((1..=3).map(|number| instance(number, Some("web"))));
        let mut targets = [1, 2, 3].map(|number| listed(&format!("10.0.0.{number}"), 80, HEALTHY));
        (instances[1].zone, instances[2].zone) = (Some("b".into()), Some("c".into()));
        instances[2].interfaces[0].vpc = "far".into();
        (targets[2].target.zone, targets[2].health) = (Some("all".into()), health_of_the_far_one);
        let edit = if leaving == 1 { (GROUPS_KEY, "") } else { (DRAIN_KEY, "2027-01-05T10:00:00Z") };
        instances[leaving - 1].tags.extend(tags(&[edit]));
        let group_tags = [(MODE_KEY, "exclusive"), CROSS_ZONE_OFF];
        assert_eq!(words(&decide(Kind::Ip(Family::V4), &group_tags, instances, &targets)), expected);
    }
}

#[test]
fn a_shifted_target_counts_for_no_floor_and_none_holds_it() {
    assert_eq!(outcome_by_zone(&[], "ad bs bs"), "held_floor member member");
    assert_eq!(outcome_by_zone(&[(ZONE_FLOOR_KEY, "1")], "a bsd"), "member -timed_drain");
}

#[test]
fn the_floor_holds_all_serving_removals_or_none() {
    let (member, leaver, stranger) = ((Some("web"), HEALTHY), (Some(""), HEALTHY), (None, HEALTHY));
    let sick = |(groups, _)| (groups, Health::Unhealthy);
    let stopped = (Some("stop"), HEALTHY);
    for (floor, rows, expected) in [
        (None, &[leaver, leaver][..], "held_floor held_floor"),
        (None, &[stopped], "-not_running"),
        (None, &[stopped, leaver], "-not_running held_floor"),
        (None, &[sick(member), leaver], "member held_floor"),
        (None, &[(Some("web"), Health::Initial), leaver], "member held_floor"),
        (None, &[leaver, sick(leaver)], "held_floor -not_named"),
        (None, &[sick(stranger), sick(stranger)], "held_floor held_floor"),
        (None, &[stopped, sick(stranger)], "-not_running held_floor"),
        (None, &[(Some("wbe"), HEALTHY), leaver], "held_faulty_tags -not_named"),
        (None, &[member, stranger], "member -stranger"),
        (None, &[member, stranger, stranger], "member held_strangers_outnumber held_strangers_outnumber"),
        (Some("1"), &[member, stranger, stranger], "member -stranger -stranger"),
        (Some("0"), &[leaver], "-not_named"),
        (Some(" 2 "), &[member, leaver], "member held_floor"),
        (Some("two"), &[member, member, leaver], "member member held_unreadable_tag"),
        (Some("-1"), &[member, stopped], "member -not_running"),
    ] {
        let group_tags: Vec<_> =
            [(MODE_KEY, "exclusive")].into_iter().chain(floor.map(|floor| (FLOOR_KEY, floor))).collect();
        assert_eq!(outcome(&group_tags, rows), expected, "{floor:?} {rows:?}");
    }
}

#[test]
fn with_no_floor_set_at_most_half_may_be_out() {
    let (member, leaver, stopped) = ((Some("web"), HEALTHY), (Some(""), HEALTHY), (Some("stop"), HEALTHY));
    let (draining, sick) = ((Some(""), Health::Draining), (Some("web"), Health::Unhealthy));
    for (floor, members, others, expected) in [
        (None, 1, &[draining][..], "-not_named"),
        (None, 3, &[draining, leaver], "-not_named"),
        (None, 2, &[draining, draining], "held_over_half"),
        (None, 2, &[leaver, leaver], "held_over_half"),
        (None, 2, &[stopped, stopped], "held_over_half"),
        (None, 2, &[draining, draining, sick], "held_over_half"),
        (None, 2, &[sick, sick], "-not_named"),
        (Some("1"), 2, &[draining, draining], "-not_named"),
    ] {
        let rows = [&vec![member; members], others, &[leaver]].concat();
        let group_tags = Vec::from_iter([(MODE_KEY, "shared")].into_iter().chain(floor.map(|n| (FLOOR_KEY, n))));
        assert_eq!(outcome(&group_tags, &rows).rsplit(' ').next(), Some(expected), "{floor:?} {rows:?}");
    }
    assert_eq!(outcome_by_zone(&[], "ad ad ad a"), "-timed_drain -timed_drain -timed_drain member");
    assert_eq!(outcome_by_zone(&[], "ad ad a- a"), "-timed_drain -timed_drain held_over_half member");
}

#[test]
fn only_the_floor_holds_a_timed_drain() {
    // The planner's clock stands at the start of 1970.
    let drained = |groups, until| tags(&[(GROUPS_KEY, groups), (DRAIN_KEY, until)]);
    let (timed, member, stranger) = (drained("web", "2027-01-01T00:00:00Z"), tags(&[(GROUPS_KEY, "web")]), Tags::new());
    for (floor, fleet, expected) in [
        (None, vec![&timed, &member], "-timed_drain member"),
        (None, vec![&timed, &timed], "held_floor held_floor"),
        (Some("2"), vec![&timed, &member], "held_floor member"),
        (Some("many"), vec![&timed, &member], "held_unreadable_tag member"),
        (None, vec![&drained("web wbe", "2027-01-01T00:00:00Z"), &member], "-timed_drain member"),
        (None, vec![&drained("web", "1969-12-31T23:59:59Z")], "member"),
        (None, vec![&timed, &stranger, &stranger], "-timed_drain held_floor held_floor"),
        (None, vec![&timed, &tags(&[(GROUPS_KEY, "")])], "-timed_drain held_floor"),
    ] {
        let instances = Vec::from_iter(
            (1..).zip(fleet).map(|(number, tags)| Instance { tags: tags.clone(), ..instance(number, None) }),
        );
        let targets = Vec::from_iter(instances.iter().map(|each| listed(&each.id.to_string(), 80, HEALTHY)));
        let group_tags =
            Vec::from_iter([(MODE_KEY, "exclusive")].into_iter().chain(floor.map(|floor| (FLOOR_KEY, floor))));
        assert_eq!(words(&decide(Kind::Instance(Family::V4), &group_tags, instances, &targets)), expected);
    }
}

#[test]
fn an_address_that_no_running_instance_holds_does_not_stay() {
    let draining =
        Instance { tags: tags(&[(GROUPS_KEY, "web"), (DRAIN_KEY, "2027-01-01T00:00:00Z")]), ..instance(1, None) };
    let targets = [listed("10.0.0.1", 80, HEALTHY), listed("10.0.0.2", 80, HEALTHY)];
    for (other, expected) in [
        (None, "held_floor held_floor"),
        (Some(State::Pending), "held_floor waiting"),
        (Some(State::Running), "-timed_drain member"),
    ] {
        let others = other.map(|state| Instance { state, ..instance(2, Some("web")) });
        let fleet = [draining.clone()].into_iter().chain(others).collect();
        assert_eq!(words(&decide(Kind::Ip(Family::V4), &[(MODE_KEY, "exclusive")], fleet, &targets)), expected);
    }
}

#[test]
fn a_group_that_is_closed_gets_no_decision() {
    let (ip, lambda) = (Kind::Ip(Family::V4), Kind::Unsupported(Unsupported::TargetType("lambda".into())));
    for (kind, mode, code) in [
        (ip.clone(), "OFF", "not_opted_in"),
        (ip.clone(), "true", "unreadable_mode"),
        (ip, "shared", "ip_group_not_exclusive"),
        (lambda, "exclusive", "unsupported_group"),
    ] {
        let policy = Policy::read(&tags(&[(MODE_KEY, mode)]), &Keys::default());
        assert_eq!(closed(&group("web", kind.clone()), &policy).unwrap().code(), code);
        assert_eq!(decide(kind, &[(MODE_KEY, mode)], vec![instance(1, Some("web"))], &[]), []);
    }
}

#[test]
fn each_kind_of_group_gets_its_own_target() {
    let peered =
        |instance: &mut Instance| (instance.vpc, instance.interfaces[0].vpc) = (Some("far".into()), "far".into());
    let with_ipv6 = |instance: &mut Instance| instance.interfaces[0].ipv6 = "2001:db8::1".parse().ok();
    let second = |instance: &mut Instance| {
        instance.interfaces.push(Interface {
            index: Some(1),
            ipv4: Some([10, 0, 1, 1].into()),
            ..instance.interfaces[0].clone()
        });
    };
    let plain = |_: &mut Instance| ();
    type Case<'a> = (Kind, &'a str, &'a str, &'a dyn Fn(&mut Instance), &'a str);
    let cases: [Case; 12] = [
        (Kind::Instance(Family::V4), "web:81", "junk", &plain, "i-00000001:81"),
        (Kind::Instance(Family::V4), "web", "0", &peered, "other_vpc"),
        (Kind::Instance(Family::V6), "web", "0", &with_ipv6, "no_primary_ipv6"),
        (Kind::Ip(Family::V4), "web", "0", &plain, "10.0.0.1:80"),
        (Kind::Ip(Family::V4), "web", "0", &peered, "10.0.0.1:80all"),
        (Kind::Ip(Family::V4), "web", "1", &second, "10.0.1.1:80"),
        (Kind::Ip(Family::V4), "web", "1", &plain, "no_interface"),
        (Kind::Ip(Family::V4), "web", "eth1", &second, ""),
        (Kind::Ip(Family::V6), "web", "0", &with_ipv6, "[2001:db8::1]:80"),
        (Kind::Ip(Family::V6), "web", "0", &plain, "no_ipv6"),
        (Kind::Classic, "web", "0", &plain, "i-00000001"),
        (Kind::Classic, "web:80", "0", &plain, "port_on_classic"),
    ];
    for (kind, entry, interface, adjust, expected) in cases {
        let mut one = instance(1, Some(entry));
        adjust(&mut one);
        let decisions = decide(kind, &[(MODE_KEY, "exclusive"), (INTERFACE_KEY, interface)], vec![one], &[]);
        let target = decisions.first().and_then(|decision| decision.target.clone());
        let shown = target.map(|target| format!("{}{}", target.endpoint, target.zone.unwrap_or_default()));
        assert_eq!(shown.unwrap_or(words(&decisions)), expected);
    }
}

#[test]
fn one_rule_says_whose_address_it_is() {
    // Each instance holds 10.0.0.1.
    let holder = |number, groups, state, vpc: &str| {
        let interface = Interface { vpc: vpc.into(), ..instance(1, None).interfaces.remove(0) };
        Instance { state, interfaces: vec![interface], ..instance(number, groups) }
    };
    let near = |groups, state| holder(1, groups, state, "home");
    let far = |groups, state| holder(2, groups, state, "far");
    let twin = |groups, state| holder(3, groups, state, "elsewhere");
    let (web, running, stopped) = (Some("web"), State::Running, State::Stopped);
    for (zone, instances, expected) in [
        ("a", vec![near(web, stopped)], "-not_running"),
        ("a", vec![near(web, State::Terminated)], "by_address"),
        ("a", vec![near(web, State::Terminated), holder(2, web, running, "home")], "member"),
        ("a", vec![near(web, running), twin(web, stopped)], "member"),
        ("a", vec![near(None, running), twin(web, stopped)], "held_floor"),
        ("a", vec![near(web, stopped), twin(web, running)], "-not_running"),
        ("a", vec![far(web, stopped)], "by_address"),
        ("all", vec![far(web, stopped)], "by_address"),
        ("all", vec![far(web, running), twin(web, stopped)], "member"),
        ("all", vec![far(web, running), near(web, stopped)], "member"),
        ("all", vec![far(web, State::Pending), twin(web, stopped)], "waiting"),
        ("all", vec![far(None, running), twin(Some(""), stopped)], "held_floor"),
        ("all", vec![twin(Some("api"), stopped)], "held_floor"),
        ("all", vec![far(Some("wbe"), running), twin(Some("api"), running)], "held_faulty_tags"),
    ] {
        let mut target = listed("10.0.0.1", 80, HEALTHY);
        target.target.zone = Some(zone.into());
        let decisions = decide(Kind::Ip(Family::V4), &[(MODE_KEY, "exclusive")], instances.clone(), &[target]);
        assert_eq!(words(&decisions), expected, "{zone} {instances:#?}");
    }
}

#[test]
fn of_twins_that_ask_for_one_address_the_one_in_the_vpc_gets_it() {
    let mut twin = Instance { interfaces: instance(2, None).interfaces, ..instance(1, Some("web")) };
    twin.interfaces[0].vpc = "elsewhere".into();
    let decisions = decide(Kind::Ip(Family::V4), &[(MODE_KEY, "exclusive")], vec![twin, instance(2, Some("web"))], &[]);
    assert_eq!(Vec::from_iter(decisions.into_iter().map(|each| each.instance)), [Some(instance(2, None).id)]);
}

#[test]
fn an_old_ipv6_address_stays_until_the_new_one_serves() {
    let mut moving = instance(1, Some("web"));
    moving.interfaces[0].ipv6 = "2001:db8::2".parse().ok();
    moving.interfaces[0].other_addresses = ["2001:db8::9".parse().unwrap()].into();
    for (health, expected) in [(Health::Initial, "held_port_move member"), (HEALTHY, "-moved member")] {
        let targets = [listed("2001:db8::9", 80, HEALTHY), listed("2001:db8::2", 80, health)];
        let group_tags = [(MODE_KEY, "exclusive"), (FLOOR_KEY, "0")];
        assert_eq!(words(&decide(Kind::Ip(Family::V6), &group_tags, vec![moving.clone()], &targets)), expected);
    }
}

#[test]
fn a_spot_instance_whose_request_is_unseen_is_no_stranger() {
    let instances = vec![instance(1, Some("web")), Instance { spot: true, ..instance(2, None) }];
    let targets = [listed("i-00000001", 80, HEALTHY), listed("i-00000002", 80, HEALTHY)];
    let decisions = decide(Kind::Instance(Family::V4), &[(MODE_KEY, "exclusive")], instances, &targets);
    assert_eq!(words(&decisions), "member held_unseen_request");
}

#[test]
fn a_misspelt_key_holds_a_removal() {
    let targets = [1, 2].map(|number| listed(&format!("i-0000000{number}"), 80, HEALTHY));
    for (on_instance, on_group, expected) in [
        (&[("targetsync:group", "web")][..], "Name", "held_faulty_tags"),
        (&[(GROUPS_KEY, "api"), ("Targetsync:groups:more", "web")], "Name", "held_faulty_tags"),
        (&[(GROUPS_KEY, "api")], "targetsync:min-helthy", "held_unreadable_tag"),
        (&[(GROUPS_KEY, "api"), (MODE_KEY, "shared")], GROUPS_KEY, "-not_named"),
    ] {
        let instances = vec![instance(1, Some("web")), Instance { tags: tags(on_instance), ..instance(2, None) }];
        let decisions =
            decide(Kind::Instance(Family::V4), &[(MODE_KEY, "exclusive"), (on_group, "2")], instances, &targets);
        assert_eq!(words(&decisions), format!("member {expected}"), "{on_instance:?} {on_group}");
    }
}

#[test]
fn each_faulty_entry_has_its_code() {
    let web = group("web", Kind::Classic);
    let directory = directory(&web, &[(MODE_KEY, "shared"), (LABELS_KEY, "@Edge blue")]);
    for (entry, expected) in [
        ("API @EDGE Twin arn:aws:elasticloadbalancing:here:111:loadbalancer/web", ""),
        ("a_b", "unreadable_entry"),
        ("edge", "unknown_group"),
        ("@api", "unknown_label"),
        ("twin", "ambiguous_name"),
        ("private", "not_opted_in"),
        ("arn:aws:elasticloadbalancing:here:111:targetgroup/api/2", "unknown_group"),
        ("arn:aws:elasticloadbalancing:there:111:targetgroup/api/1", "foreign_group"),
        ("arn:aws:elasticloadbalancing:here:222:loadbalancer/web", "foreign_group"),
    ] {
        let problems = audit(&judged(instance(1, Some(entry))), &directory);
        assert_eq!(problems.iter().map(|problem| problem.kind.code()).collect::<String>(), expected, "{entry}");
    }
}

#[test]
fn only_a_new_departure_since_the_launch_overrides_a_read() {
    let (stopping, stopped) = (EventKind::Entered(State::Stopping), EventKind::Entered(State::Stopped));
    let (running, warning) = (EventKind::Entered(State::Running), EventKind::SpotWarning);
    // The launch was at 1000.
    for (events, now, departs) in [
        (vec![(&warning, Some(1100))], 1101, true),
        (vec![(&warning, Some(1100))], 1400, false),
        (vec![(&warning, None)], 9000, true),
        (vec![(&warning, Some(999))], 1001, false),
        (vec![(&stopping, Some(1000))], 1001, true),
        (vec![(&stopping, Some(1200))], 1100, true),
        (vec![(&stopped, Some(1100)), (&running, Some(1130))], 1131, false),
        (vec![(&stopped, Some(1100)), (&running, Some(1010))], 1131, true),
        (vec![(&warning, Some(1100)), (&running, Some(1130))], 1131, true),
    ] {
        let one = instance(1, Some("web"));
        let event = |(kind, time): &(&EventKind, Option<u64>)| InstanceEvent {
            instance: one.id.clone(),
            kind: (*kind).clone(),
            time: time.map(at),
        };
        let events: Vec<InstanceEvent> = events.iter().map(event).collect();
        let candidate = Candidate::new(one.into(), Events { events: &events, keys: &Keys::default(), now: at(now) });
        assert_eq!(candidate.is_departing(), departs, "{events:?} at {now}");
    }
}

#[test]
fn a_spot_status_tells_a_reclaim_unless_it_is_from_before_the_launch() {
    // The launch was at 1000.
    for (status, updated, departs) in [
        ("fulfilled", None, false),
        ("request-canceled-and-instance-running", None, false),
        ("marked-for-stop-by-experiment", None, true),
        ("instance-terminated-no-capacity", Some(1000), true),
        ("instance-stopped-by-price", Some(1001), true),
        ("instance-stopped-no-capacity", Some(999), false),
    ] {
        let (status, updated) = (status.to_owned(), updated.map(at));
        let request = SpotRequest {
            id: "sir-1".into(),
            instance: None,
            status,
            updated,
            tags: Tags::new(),
            tags_in_doubt: false,
        };
        let events = Events { events: &[], keys: &Keys::default(), now: at(0) };
        let candidate =
            Candidate::new(Facts { request: Some(request.clone()).into(), ..instance(1, Some("web")).into() }, events);
        assert_eq!(candidate.is_departing(), departs, "{request:?}");
    }
}

/// Plans a group, giving it whatever it asks for, and tells each round: its changes, and then its needs.
fn rounds(extent: Extent, tags_known: bool, rows: &[(Option<&str>, Option<Health>)]) -> String {
    let web = group("web", Kind::Instance(Family::V4));
    let make = |(number, (groups, _)): (u8, &(Option<&str>, _))| match groups {
        Some("stop") => judged(Instance { state: State::Stopping, ..instance(number, Some("web")) }),
        _ => judged(instance(number, *groups)),
    };
    let fleet = Vec::from_iter((1..).zip(rows).map(make));
    let seated =
        fleet.iter().zip(rows).filter_map(|(each, (_, health))| Some(listed(&each.id().to_string(), 80, (*health)?)));
    let (directory, targets) = (directory(&web, &[(MODE_KEY, "exclusive")]), Vec::from_iter(seated));
    let (mut met, mut suspects, mut told) = (Vec::new(), Suspects::new(), Vec::new());
    loop {
        let evidence = Evidence {
            extent,
            tags_known,
            met: &met,
            suspects: &suspects,
            events_in_batch: 1,
            elb_is_throttling: false,
        };
        // An event is about the first instance alone.
        let knows_all = extent == Extent::Group || met.contains(&Need::Members);
        let candidates = Vec::from_iter(fleet.iter().take(if knows_all { fleet.len() } else { 1 }));
        let plan = plan(
            Snapshot {
                directory: &directory,
                group: &web,
                is_retagged: false,
                targets: &targets,
                attributes: &Lookup::NotRead,
                candidates: &candidates,
            },
            &evidence,
        );
        let needs = plan.needs.iter().map(|need| format!("{need:?}").split('(').next().unwrap().to_owned());
        let codes =
            plan.changes.iter().map(|each| each.reason.code()).chain(plan.problems.iter().map(|each| each.kind.code()));
        told.push(Vec::from_iter(codes.map(String::from).chain(needs)).join(" "));
        if plan.needs.is_empty() {
            return told.join(" > ");
        }
        met.extend(plan.needs);
        suspects.extend(plan.suspects);
    }
}

#[test]
fn a_plan_allows_a_write_only_once_it_has_the_evidence() {
    let (member, absent, stopped) = ((Some("web"), Some(HEALTHY)), (Some("web"), None), (Some("stop"), Some(HEALTHY)));
    let (leaver, stranger) = ((Some("api"), Some(HEALTHY)), (None, Some(HEALTHY)));
    for (extent, tags_known, rows, expected) in [
        (Extent::Instances, false, &[absent][..], "GroupTags > Targets > tagged"),
        (Extent::Instances, true, &[absent], "Targets > GroupTags > tagged"),
        (Extent::Instances, false, &[member, stranger], "GroupTags > Targets > "),
        (Extent::Instances, false, &[stopped, member], "GroupTags > Targets > not_running"),
        (Extent::Instances, false, &[leaver, member], "GroupTags > Targets > GroupNames Members > not_named"),
        (Extent::Instances, false, &[leaver], "GroupTags > Targets > GroupNames Members > held_floor"),
        (Extent::Group, true, &[member], "Fleet > "),
        (Extent::Group, true, &[stopped, absent], "Fleet > GroupTags Instances > not_running tagged"),
        (
            Extent::Group,
            true,
            &[member, absent, stranger],
            "Fleet > GroupTags Instances > tagged GroupTags Targets Members > stranger",
        ),
    ] {
        assert_eq!(rounds(extent, tags_known, rows), expected, "{extent:?} {rows:?}");
    }
}
