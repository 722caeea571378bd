//! The table of a last drain, and the notices by which gates see each other.

use super::*;

const NOTICE: &str = "false by gate (last drain until 1970-01-01T04:00:00Z)";
const SICK: Option<Health> = Some(Health::Unhealthy);

fn out_of_patience(look: &Look) -> Verdict {
    judge(&Goal::Drained(&DrainState::new(&[id(1)], DrainRequest::of(LAST), at(0))), look)
}

/// Instance 1 is alone in its zone, and no traffic crosses zones.
fn in_two_zones(account: &mut Account) -> &mut Account {
    (account.host(1).zone, account.host(2).zone) = (Some("a".into()), Some("b".into()));
    account
}

#[test]
fn a_held_last_drain_goes_by_the_members_that_stay() {
    let (through, below, dark) = ("done: held_floor", "refuse: lower that tag", "refuse: would be an outage");
    let rows: [(Edit, &str); _] = [
        (|a| _ = a.fleet.remove(&2).map(|_| a.seat("web", 2, None)), through),
        (|a| a.host(2).state = State::Stopped, through),
        (|a| _ = a.tag(2, DRAIN_KEY, "true"), dark),
        (|a| _ = a.tag(2, DRAIN_KEY, "true (last drain until 1970-01-01T04:00:00Z)"), through),
        (|a| a.tag(2, DRAIN_KEY, "1970-01-01T04:00:00Z by roll-1").host(2).state = State::Stopped, dark),
        (
            |a| _ = a.group("web", &[(FLOOR_KEY, "3")]).host(2).tags.remove(GROUPS_KEY),
            "wait: to be deregistered from web",
        ),
        (|a| _ = a.tag(2, DRAIN_KEY, LAST_TAG), through),
        (|a| _ = a.seat("web", 2, SICK).tag(2, DRAIN_KEY, NOTICE), through),
        (|a| _ = a.group("web", &[(FLOOR_KEY, "2")]).tag(2, DRAIN_KEY, NOTICE), through),
        (|a| _ = a.seat("web", 2, SICK), dark),
        (
            |a| _ = a.seat("web", 2, SICK).tag(2, DRAIN_KEY, "false by gate (last drain until 1970-01-01T00:00:01Z)"),
            dark,
        ),
        (|a| _ = a.seat("web", 2, None).tag(2, DRAIN_KEY, "1970-01-01T04:00:00Z by roll-1"), dark),
        (|a| _ = a.tag(2, DRAIN_KEY, TAG), dark),
        (|a| a.seat("web", 2, None).host(2).state = State::Pending, dark),
        (|a| _ = a.group("web", &[(FLOOR_KEY, "2")]), below),
        (|a| _ = in_two_zones(a).group("web", &[(ZONE_FLOOR_KEY, "1")]), below),
        (|a| _ = in_two_zones(a), "wait: to be deregistered from web"),
        (|a| _ = in_two_zones(a).group("web", &[(FLOOR_KEY, "1")]), "wait: to be deregistered from web"),
        (|a| _ = in_two_zones(a).tag(2, DRAIN_KEY, NOTICE), through),
    ];
    for (edit, expected) in rows {
        let mut account = Account::with(|a| _ = a.tag(1, DRAIN_KEY, NOTICE));
        edit(&mut account);
        let mut look = account.look();
        for read in look.groups.values_mut() {
            read.attributes = Some(Attributes { crosses_zones: Some(false), ..Attributes::default() }).into();
            read.met.push(Need::Attributes);
        }
        expect(out_of_patience(&look), expected);
        if expected.starts_with("refuse") {
            expect(drained(&look, LAST), "wait: not removed");
        }
    }
}

#[test]
fn a_last_drain_passes_only_on_good_reads_and_waits_for_a_member_that_elb_takes() {
    let for_good = NOTICE.replace("false", "true");
    let with = |edit| Account::with(edit).tag(1, DRAIN_KEY, NOTICE).tag(2, DRAIN_KEY, &for_good).look();
    let unlisted: Edit =
        |a| _ = a.member(3, HEALTHY).scaling(3, Some(Scaling { lifecycle: None, fills: [].into() }).into());
    let unread: Edit = |a| _ = a.member(3, HEALTHY).scaling(3, Lookup::Failed(fault(FaultKind::Throttled).into()));
    let needs_two = |edit| Account::with(edit).group("web", &[(FLOOR_KEY, "2")]).look();
    expect(out_of_patience(&needs_two(unlisted)), "wait: does not show i-00000003");
    expect(out_of_patience(&needs_two(unread)), "wait: Throttled");

    let mut look = with(|a| _ = a.member(3, None));
    let change = drained(&look, LAST).due.pop_first().unwrap();
    let refusal = Problem::new(ProblemKind::TargetRefused("no".into())).within(&change.group);
    look.memory.note_refusals([Problem { endpoint: Some(change.target.endpoint), ..refusal }]);
    assert!(drained(&look, LAST).due.is_empty());
    expect(drained(&with(|a| _ = a.member(3, None).tag(3, DRAIN_KEY, NOTICE)), LAST), "done: held_floor");
}

#[test]
fn a_last_drain_says_that_it_is_one_before_it_passes_if_another_member_could_count_on_it() {
    let rows: [(Edit, bool); _] = [
        (|a| a.host(2).state = State::Stopped, false),
        (|a| _ = a.tag(2, DRAIN_KEY, NOTICE).seat("web", 2, SICK), true),
        (|a| _ = a.seat("web", 2, SICK), true),
        (|a| _ = a.seat("web", 1, None).tag(1, DRAIN_KEY, "1970-01-01T04:00:00Z by roll-1: failed"), true),
        (|a| _ = a.seat("web", 1, None).tag(1, DRAIN_KEY, "1970-01-01T04:00:00Z by roll-1"), false),
        (|a| _ = a.seat("web", 1, None).tag(1, DRAIN_KEY, "true"), true),
    ];
    for (edit, is_announced) in rows {
        let verdict = drained(&Account::with(edit).look(), LAST);
        assert_eq!(
            (verdict.to_announce().len(), verdict.is_done()),
            (is_announced.into(), !is_announced),
            "{verdict:?}"
        );
    }
    let releases = ready(&Account::with(|a| _ = a.tag(1, DRAIN_KEY, NOTICE)).look()).releases;
    assert_eq!(releases, [(id(1), TagWrite::DeleteIf(NOTICE.into()))].into());
}

#[test]
fn only_an_instance_that_may_have_another_gate_gets_a_notice() {
    let (gate, new) = (at(5000), "false by gate (new gate until 1970-01-01T00:00:01Z)");
    let (own, anothers) = ("true by ops (gate-5000 until true)", "true by ops (gate-1 until true)");
    for (launched, tag, when_new, when_staying) in [
        (5001, None, None, None),
        (4999, None, Some("false by gate (new gate until"), Some("false by gate (gate-5000 until")),
        (5001, Some(new), None, Some("false by gate (gate-5000 until")),
        (5001, Some(anothers), None, Some("true by ops (gate-5000 until")),
        (4999, Some(own), Some("true by ops (new gate until"), None),
        (4999, Some("1970-01-01T04:00:00Z by roll-1"), None, None),
        (5001, Some(LAST_TAG), None, Some("false by gate (gate-5000 until")),
        (5001, Some("true by ops (last drain until true)"), None, Some("true by ops (gate-5000 until")),
    ] {
        let mut account = Account::with(|_| ());
        account.host(1).launched = Some(at(launched));
        account.host(1).tags.extend(tag.map(|tag| (DRAIN_KEY.into(), tag.into())));
        for (gates, expected) in [(Gates::New(gate), when_new), (Gates::Staying(&[(id(1), gate)].into()), when_staying)]
        {
            let verdict = judge(&Goal::Noted(&[id(1)], gates), &account.look());
            let expected = expected.map(|start| TagWrite::Set(format!("{start} 1970-01-02T02:46:41Z)")));
            assert_eq!((verdict.is_done(), verdict.releases.get(&id(1))), (expected.is_none(), expected.as_ref()));
        }
    }
}

#[test]
fn a_gate_drains_unless_a_notice_that_is_in_force_names_another() {
    for (notice, gate, drains) in [
        ("gate-5000 until 1970-01-01T04:00:00Z", Some(1), false),
        ("gate-5000 until 1970-01-01T04:00:00Z", Some(0), false),
        ("gate-5000 until 1970-01-01T04:00:00Z", Some(5000), true),
        ("gate-0 until 1970-01-01T04:00:00Z", Some(0), true),
        ("gate-5000 until 1970-01-01T04:00:00Z", None, true),
        ("gate-5000 until 1970-01-01T00:00:01Z", Some(1), true),
        ("new gate until 1970-01-01T04:00:00Z", Some(1), true),
    ] {
        let look = Account::with(|_| ()).tag(1, DRAIN_KEY, &format!("false by gate ({notice})")).look();
        let drain = drain_of(1, DrainRequest { gate: gate.map(at), ..DrainRequest::of(LAST) });
        let verdict = judge(&Goal::Drained(&drain), &look);
        assert_eq!((verdict.is_done(), verdict.foreseen.len()), (!drains, drains.into()), "{notice} {gate:?}");
    }
}

#[test]
fn a_wait_for_new_groups_ends_no_drain_and_passes_with_nobody_in_them_only_if_all_have_departed() {
    let rows: [(Edit, &str); _] = [
        (|a| a.seat("web", 1, None).host(1).state = State::Stopped, "done:"),
        (|a| _ = a.seat("web", 1, None).tag(1, DRAIN_KEY, TAG), "done:"),
        (|a| _ = a.seat("web", 2, SICK).tag(1, DRAIN_KEY, TAG), "wait: is unhealthy"),
        (|a| _ = a.tag(1, DRAIN_KEY, TAG).tag(2, DRAIN_KEY, "true"), "wait: someone else has drained i-00000001"),
        (|a| a.tag(1, DRAIN_KEY, "true").host(2).state = State::Stopped, "done:"),
    ];
    for (edit, expected) in rows {
        let terms = ReadyTerms { asker: Asker::ForNewGroups, ..ready_terms() };
        let verdict = judge(&Goal::Ready(&[id(1), id(2)], terms), &Account::with(edit).look());
        assert!(verdict.releases.is_empty());
        expect(verdict, expected);
    }
}
