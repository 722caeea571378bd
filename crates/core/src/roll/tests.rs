//! Tables of what a roll decides. The simulation plays whole rolls.

use std::time::Duration;

use super::back::{self, Finding, Subject, Terms};
use super::before::{Noted, note};
use super::blame::{Blame, Sign, blame};
use super::watch::soundness;
use super::*;
use crate::judge::tests::{Account, Edit, HEALTHY, NOW, TAG, fault, id, scaled};
use crate::judge::{Asker, DrainKind, DrainRequest, DrainState};
use crate::model::*;
use crate::plan::Lookup;
use crate::plan::tests::{at, group};

const SICK: Option<Health> = Some(Health::Unhealthy);
const OWN_MARK: &str = "1970-01-01T04:00:00Z by roll-00000001";
const ANOTHERS_MARK: &str = "1970-01-01T04:00:00Z by roll-00000002";

fn ends(account: &mut Account) -> &mut Account {
    account.host(1).state = State::Terminated;
    account.seat("web", 1, None)
}

fn reclaimed<'a>(account: &'a mut Account, status: &str) -> &'a mut Account {
    let (id, status, tags) = ("sir-1".into(), status.into(), Tags::new());
    let request = SpotRequest { id, instance: None, status, updated: None, tags, tags_in_doubt: false };
    account.fleet.get_mut(&1).unwrap().request = Some(request).into();
    account.host(1).spot = true;
    ends(account)
}

fn noted(edit: Edit, numbers: &[u8]) -> Noted {
    let ids = Vec::from_iter(numbers.iter().copied().map(id));
    let mut drain = DrainState::new(&ids, DrainRequest::of(DrainKind::ForARoll), at(0));
    let look = Account::with(edit).look();
    drain.next(&crate::judge::judge(&crate::judge::Goal::Drained(&drain), &look), at(NOW));
    let (noted, verdict) = note(&drain, &look);
    assert!(verdict.is_done());
    noted
}

/// Of instance 1.
fn finding(before: Edit, after: Edit, asker: Asker, reads_may_lag: bool) -> String {
    let (noted, mut account, mark) = (noted(before, &[1]), Account::with(before), DrainNote::of_roll(1));
    after(&mut account);
    let subject = Subject { id: &id(1), before: &noted.instances[&id(1)], asker };
    let terms = Terms { mark: &mark, timeout: Duration::from_secs(600), reads_may_lag };
    match back::judge(&[subject], terms, &account.look()).0.remove(&id(1)).unwrap() {
        Finding::NotYet(sign, _) => format!("NotYet {sign:?}"),
        Finding::Never(sign, _) => format!("Never {sign:?}"),
        other => format!("{other:?}"),
    }
}

#[test]
fn what_a_look_shows_of_an_instance_that_is_awaited_and_of_one_that_is_watched() {
    let rows: [(Edit, &str, &str); _] = [
        (|_| (), "Ready", "Ready"),
        (|a| _ = a.seat("web", 1, Some(Health::Initial)), "NotYet Unknown", "NotYet Unknown"),
        (|a| _ = a.seat("web", 1, None), "NotYet Unknown", "NotYet Unknown"),
        (|a| _ = a.seat("web", 1, Some(Health::Unreached)), "NotYet Unknown", "NotYet Unknown"),
        (|a| _ = a.seat("web", 1, SICK), "NotYet DownAlone", "NotYet DownAlone"),
        (|a| _ = a.seat("web", 1, SICK).seat("web", 2, SICK), "NotYet DownWithTheRest", "NotYet DownWithTheRest"),
        (|a| _ = a.group("web", &[(READY_KEY, "90s")]), "NotYet Unknown", "Ready"),
        (|a| _ = a.tag(1, GROUPS_KEY, ""), "NotYet Broken", "NotYet Broken"),
        (|a| _ = a.groups.remove("web"), "NotYet Unknown", "NotYet Unknown"),
        (|a| a.seat("web", 1, None).host(1).state = State::Stopped, "Never DownAlone", "Never DownAlone"),
        // ELB still calls it healthy, so one of the two reads is out of date.
        (|a| a.host(1).state = State::Stopped, "NotYet Unknown", "NotYet Unknown"),
        (|a| _ = ends(a), "Never Broken", "Never Broken"),
        (|a| _ = reclaimed(a, "instance-terminated-no-capacity"), "Gone", "Gone"),
        (|a| _ = reclaimed(a, "instance-terminated-by-user"), "Never Broken", "Never Broken"),
        (|a| ends(a).host(1).spot = true, "NotYet Unknown", "NotYet Unknown"),
        (|a| _ = ends(a).tag(1, DRAIN_KEY, TAG), "Never Broken", "Gone"),
        (|a| _ = a.fleet.remove(&1), "NotYet Unknown", "NotYet Unknown"),
        (|a| _ = a.seat("web", 1, None).tag(1, DRAIN_KEY, "true"), "StaysOut", "StaysOut"),
        (|a| _ = a.seat("web", 1, None).tag(1, DRAIN_KEY, OWN_MARK), "NotYet Unknown", "NotYet Unknown"),
        (|a| _ = a.seat("web", 1, None).tag(1, DRAIN_KEY, ANOTHERS_MARK), "NotYet Unknown", "StaysOut"),
        (|a| _ = a.seat("web", 1, None).scaling(1, scaled("Standby", &[])), "NotYet Unknown", "StaysOut"),
        (|a| _ = a.scaling(1, Lookup::Failed(fault(FaultKind::Denied).into())), "NotYet Unknown", "NotYet Unknown"),
    ];
    for (row, (after, awaited, watched)) in rows.into_iter().enumerate() {
        let found = [Asker::Roll(&[]), Asker::Watch].map(|asker| finding(|_| (), after, asker, false));
        assert_eq!(found, [awaited, watched], "row {row}");
    }
}

#[test]
fn back_is_judged_against_how_the_instance_stood_before() {
    let stopped: Edit = |a| a.seat("web", 1, None).host(1).state = State::Stopped;
    let by_label: Edit = |a| _ = a.group("web", &[(LABELS_KEY, "site")]).tag(1, GROUPS_KEY, "@site");
    let by_selector: Edit =
        |a| _ = a.group("web", &[(LABELS_KEY, "site"), (SELECT_KEY, "Role=x")]).untag().tag(1, "Role", "x");
    let replaces_web: Edit = |a| {
        let (_, tags, _) = a.groups.remove("web").unwrap();
        a.group("green", &[]).seat("green", 1, HEALTHY).groups.get_mut("green").unwrap().1 = tags;
    };
    let rows: [(Edit, Edit, bool, &str); _] = [
        (stopped, |_| (), true, "NotYet Unknown"),
        (stopped, |_| (), false, "StaysOut"),
        (stopped, |a| a.seat("web", 1, SICK).host(1).state = State::Running, false, "NotYet DownAlone"),
        (|a| _ = a.seat("web", 1, Some(Health::Unreached)), |_| (), false, "Ready"),
        (|a| _ = a.seat("web", 1, Some(Health::Unreached)), |a| _ = a.seat("web", 1, None), false, "NotYet Unknown"),
        (by_label, replaces_web, false, "Ready"),
        (by_selector, replaces_web, false, "Ready"),
        (|_| (), replaces_web, false, "NotYet Unknown"),
        (|a| _ = a.seat("web", 1, None).tag(1, GROUPS_KEY, ""), |_| (), false, "Ready"),
    ];
    for (row, (before, after, reads_may_lag, expected)) in rows.into_iter().enumerate() {
        assert_eq!(finding(before, after, Asker::Roll(&[]), reads_may_lag), expected, "row {row}");
    }
}

#[test]
fn a_successor_is_put_back_only_where_a_sweep_would_do_that() {
    let rows: [(Edit, usize, usize); _] = [
        (|a| _ = a.seat("web", 1, Some(Health::Draining)).scaling(1, scaled("InService", &[])), 1, 0),
        (|a| _ = a.seat("web", 1, None).group("web", &[(REJOIN_KEY, "manual")]), 1, 0),
        (
            |a| a.seat("web", 1, None).group("web", &[(REJOIN_KEY, "manual")]).host(1).launched = Some(at(NOW - 60)),
            1,
            1,
        ),
    ];
    let (noted, mark) = (noted(|_| (), &[1]), DrainNote::of_roll(1));
    for (edit, as_itself, as_a_successor) in rows {
        let due = [Asker::Roll(&[]), Asker::RollOfItsPredecessor].map(|asker| {
            let subject = Subject { id: &id(1), before: &noted.instances[&id(1)], asker };
            let terms = Terms { mark: &mark, timeout: Duration::MAX, reads_may_lag: false };
            back::judge(&[subject], terms, &Account::with(edit).look()).1.due.len()
        });
        assert_eq!(due, [as_itself, as_a_successor]);
    }
}

#[test]
fn a_successor_is_a_new_member_of_the_same_auto_scaling_group_and_one_for_each() {
    let blue: Edit = |a| _ = a.tag(1, "Name", "one").tag(1, Instance::AUTO_SCALING_KEY, "blue");
    let plain: Edit = |a| _ = a.tag(1, "Name", "one").member(3, None).tag(3, DRAIN_KEY, TAG);
    let rows: [(Edit, &[u8], Edit, &str); _] = [
        (plain, &[1], |_| (), ""),
        // It was a member, though drained.
        (plain, &[1], |a| _ = a.member(3, HEALTHY), ""),
        (plain, &[1], |a| _ = a.member(4, None), "1:4"),
        (plain, &[1], |a| a.member(4, HEALTHY).host(4).state = State::Terminated, ""),
        (plain, &[1], |a| _ = a.member(4, HEALTHY).tag(4, GROUPS_KEY, ""), ""),
        (plain, &[1], |a| _ = a.member(4, SICK).member(5, HEALTHY), "1:45"),
        (plain, &[1], |a| _ = a.member(4, HEALTHY).member(5, SICK).tag(5, "Name", "one"), "1:54"),
        (plain, &[1, 2], |a| _ = a.member(4, HEALTHY), "1:4"),
        (plain, &[1, 2], |a| _ = a.member(4, HEALTHY).member(5, HEALTHY).tag(5, "Name", "one"), "1:5 2:4"),
        (blue, &[1], |a| _ = a.member(4, HEALTHY).tag(4, Instance::AUTO_SCALING_KEY, "green").member(5, HEALTHY), ""),
        (blue, &[1], |a| _ = a.member(4, HEALTHY).member(5, SICK).tag(5, Instance::AUTO_SCALING_KEY, "blue"), "1:5"),
    ];
    for (before, ended, after, expected) in rows {
        let (noted, mut account) = (noted(before, ended), Account::with(before));
        after(ends(&mut account));
        let found =
            successors::find(&Vec::from_iter(&noted.instances), &noted.members.iter().collect(), &account.look());
        let number = |id: &InstanceId| id.to_string().pop().unwrap();
        let words = found
            .unwrap()
            .into_iter()
            .map(|(old, new)| format!("{}:{}", number(&old), String::from_iter(new.iter().map(number))));
        assert_eq!(Vec::from_iter(words).join(" "), expected);
    }
}

#[test]
fn a_look_is_sound_only_if_all_that_is_back_is_ready_and_every_alarm_is_seen_to_be_quiet() {
    let not_yet = |sign| Finding::NotYet(sign, "why".into());
    let [quiet, rings, unread] = [Ok(()), Err(Brake::Rings("a".into())), Err(Brake::Unread("denied".into()))];
    for (finding, alarms, expected) in [
        (Finding::Ready, &quiet, "sound"),
        (Finding::StaysOut, &quiet, "sound"),
        (Finding::Gone, &quiet, "sound"),
        (Finding::Ready, &unread, "unknown"),
        (not_yet(Sign::Unknown), &quiet, "unknown"),
        (Finding::Ready, &rings, "unsound"),
        (not_yet(Sign::Unknown), &rings, "unsound"),
        (not_yet(Sign::DownAlone), &unread, "unsound"),
        (not_yet(Sign::DownWithTheRest), &quiet, "unsound"),
        (Finding::Never(Sign::Broken, "why".into()), &quiet, "unsound"),
    ] {
        let found = match soundness(&[&Finding::Ready, &finding], alarms) {
            Ok(lacking) if lacking.is_empty() => "sound",
            Ok(_) => "unknown",
            Err(_) => "unsound",
        };
        assert_eq!(found, expected, "{finding:?} {alarms:?}");
    }
}

#[test]
fn only_evidence_against_the_last_change_keeps_an_instance_out() {
    for (sign, if_changed_last, otherwise) in [
        (Sign::Rejected, Blame::KeptOut, Blame::Failed),
        (Sign::DownAlone, Blame::KeptOut, Blame::Failed),
        (Sign::Broken, Blame::Failed, Blame::Failed),
        (Sign::DownWithTheRest, Blame::Unconfirmed, Blame::Unconfirmed),
        (Sign::Unknown, Blame::Unconfirmed, Blame::Unconfirmed),
    ] {
        assert_eq!([blame(sign, true), blame(sign, false)], [if_changed_last, otherwise], "{sign:?}");
    }
}

#[test]
fn only_an_alarm_that_is_seen_to_be_quiet_lets_a_roll_go_on() {
    let names = ["a", "b"].map(String::from).into();
    let alarm = |name: &str, state| Alarm { name: name.into(), state, ..Alarm::default() };
    for (found, expected) in [
        (vec![alarm("a", AlarmState::Ok), alarm("b", AlarmState::TooLittleData)], Ok(())),
        (vec![alarm("b", AlarmState::Rings)], Err(Brake::Rings("b".into()))),
        (vec![alarm("a", AlarmState::Ok), alarm("B", AlarmState::Ok)], Err(Brake::NoSuchAlarm("b".into()))),
        (vec![], Err(Brake::NoSuchAlarm("a".into()))),
    ] {
        assert_eq!(all_are_quiet(&names, &found), expected);
    }
    for b in [alarm("b", AlarmState::Unknown), Alarm { cannot_judge: true, ..alarm("b", AlarmState::Ok) }] {
        assert!(matches!(all_are_quiet(&names, &[alarm("a", AlarmState::Ok), b]), Err(Brake::Unread(_))));
    }
}

#[test]
fn the_default_bake_is_the_longest_that_a_group_or_an_alarm_needs() {
    for (asked, checks, periods, expected) in [
        (None, &[][..], &[][..], 0),
        (None, &[60, 150], &[], 150),
        (None, &[60], &[Some(120)], 180),
        (None, &[60], &[Some(120), None], 300),
        (None, &[600], &[None], 600),
        (Some(0), &[60], &[None], 0),
    ] {
        let with_check = |seconds: &u64| Group {
            notices_a_failure_in: Duration::from_secs(*seconds),
            ..group("web", Kind::Classic)
        };
        let alarms = periods
            .iter()
            .map(|each: &Option<u64>| Alarm { periods: each.map(Duration::from_secs), ..Alarm::default() });
        let groups = Vec::from_iter(checks.iter().map(with_check));
        let length = bake_length(asked.map(Duration::from_secs), groups.iter(), &Vec::from_iter(alarms));
        assert_eq!(length.as_secs(), expected, "{asked:?} {checks:?} {periods:?}");
    }
}

/// Each word is an instance: its zone, then `u` if it is unhealthy, `f` failed, `d` drained, `s` shifted or `n` unused.
fn batches(fleet: &str, sizes: &str, are_named: bool) -> String {
    let mut account = Account::with(|a| a.fleet.clear());
    for (number, word) in (1..).zip(fleet.split(' ')) {
        let health = [('u', SICK), ('n', Some(Health::Unreached)), ('f', None), ('d', None)];
        account.member(number, health.iter().find(|(letter, _)| word.contains(*letter)).map_or(HEALTHY, |each| each.1));
        account.host(number).zone = Some(word[..1].into());
        word.contains('f').then(|| account.tag(number, DRAIN_KEY, "1970-02-01T00:00:00Z by roll-00000002: failed"));
        word.contains('d').then(|| account.tag(number, DRAIN_KEY, "true"));
        word.contains('s').then(|| account.groups.get_mut("web").unwrap().2.last_mut().unwrap().is_shifted = true);
    }
    let look = account.look();
    let read = look.groups.values().next().unwrap();
    let to_roll = look
        .instances
        .iter()
        .map(|(id, each)| ToRoll::new(id, Some(each), &Vec::from_iter(read.targets_at(each).map(Some))));
    let all = Batches::new(to_roll.collect(), sizes.parse().unwrap(), are_named).all();
    Vec::from_iter(all.iter().map(|batch| String::from_iter(batch.iter().map(|id| id.to_string().pop().unwrap()))))
        .join(" ")
}

#[test]
fn the_unhealthy_go_first_then_the_zones_in_turn_and_last_those_with_no_traffic() {
    for (fleet, sizes, are_named, expected) in [
        ("a a b b", "2", false, "13 24"),
        ("a a b b", "2", true, "12 34"),
        ("ad a bu a bf", "1", false, "5 3 2 4 1"),
        ("as an a a a a", "1,50%", false, "3 456 12"),
        ("a bu bf", "1", true, "3 1 2"),
        // A batch that gets no traffic uses up no size.
        ("ad as a a a a", "1,50%", true, "1 2 3 456"),
    ] {
        assert_eq!(batches(fleet, sizes, are_named), expected, "{fleet}");
    }
}

#[test]
fn a_plans_instance_is_in_a_group_if_its_tags_or_elb_say_so() {
    let rows: [(Edit, bool); _] = [
        (|a| _ = a.seat("web", 1, None), true),
        (|a| _ = a.untag(), true),
        (|a| _ = a.untag().seat("web", 1, None), false),
        (|a| _ = a.tag(1, GROUPS_KEY, "").seat("web", 1, None), false),
        (|a| _ = a.untag().seat("web", 1, None).tag(1, "targetsync:group", "web"), true),
        (|a| a.untag().seat("web", 1, None).host(1).spot = true, true),
        (|a| _ = a.untag().twins("all", &[1]), true),
        (|a| _ = a.untag().twins("a", &[1]), false),
    ];
    for (row, (edit, expected)) in rows.into_iter().enumerate() {
        let look = Account::with(edit).look();
        let reads = Vec::from_iter(look.groups.values().cloned());
        assert_eq!(is_in_a_group(&look.instances[&id(1)], &look.directory, &reads), expected, "row {row}");
    }
}
