//! The judge's answers to a roll, and to others about an instance that a roll has.

use super::*;

const MARKED: &str = "1970-01-01T04:00:00Z by roll-00000001";
const FAILED: &str = "1970-02-01T00:00:00Z by roll-00000002: failed";
const SICK: Option<Health> = Some(Health::Unhealthy);

fn ends(account: &mut Account) -> &mut Account {
    account.host(1).state = State::Terminated;
    account.seat("web", 1, None)
}

fn before(edit: Edit, ids: &[InstanceId]) -> Before {
    let mut look = Account::with(edit).look();
    look.instances.retain(|id, _| ids.contains(id));
    let verdict = judge(&Goal::Noted(ids), &look);
    assert!(verdict.is_done());
    Before::new(look.instances, &verdict.proofs)
}

fn back(asked: &[InstanceId], before: &Before, look: &Look, reads_may_lag: bool) -> Verdict {
    let ready = ReadyTerms { ends: Ends::Marked(&[]), allows_no_group: true, ..ready_terms() };
    let (successors, failed) = (&BTreeMap::new(), &BTreeSet::new());
    judge(&Goal::Back(asked, BackTerms { asked, before, successors, failed, reads_may_lag, ready }), look)
}

#[test]
fn an_instance_is_back_in_every_group_that_it_had_or_a_new_member_has_taken_its_place() {
    let none = "wait: no new instance asks for web";
    let rows: [(Edit, &str); _] = [
        (|_| (), "done:"),
        (|a| _ = a.seat("web", 1, Some(Health::Initial)), "wait: is initial"),
        (|a| _ = a.tag(1, GROUPS_KEY, ""), "wait: name neither web"),
        (|a| _ = a.groups.remove("web"), "refuse: names no group"),
        (|a| a.host(1).state = State::Stopped, "refuse: start it"),
        (|a| _ = a.seat("web", 1, None).tag(1, DRAIN_KEY, "true"), "done:"),
        (|a| _ = a.seat("web", 1, None).tag(1, DRAIN_KEY, MARKED), "wait: is drained by \"roll-00000001\""),
        (|a| _ = a.seat("web", 1, None).tag(1, DRAIN_KEY, FAILED), "wait: someone else has drained"),
        (|a| _ = ends(a), none),
        (|a| _ = a.seat("web", 1, None).fleet.remove(&1), none),
        (|a| _ = a.seat("web", 1, None).scaling(1, scaled("Terminating:Wait", &[])), none),
        // It was a member, though drained.
        (|a| _ = ends(a).member(3, HEALTHY), none),
        (|a| _ = ends(a).member(4, HEALTHY), "done:"),
        (|a| _ = ends(a).member(4, None), "wait: i-00000004:80 is to be registered"),
        (|a| _ = ends(a).member(4, SICK), "wait: i-00000004:80 is unhealthy"),
        (|a| _ = ends(a).member(4, None).tag(4, DRAIN_KEY, "true"), "refuse: undrain"),
        (|a| ends(a).member(4, HEALTHY).host(4).state = State::Terminated, none),
        (|a| _ = ends(a).member(4, SICK).member(5, HEALTHY), "done:"),
        (|a| _ = ends(a).member(4, SICK).member(5, HEALTHY).tag(4, "Name", "one"), "wait: i-00000004:80 is unhealthy"),
        (|a| _ = ends(a).member(4, HEALTHY).group("web", &[(READY_KEY, "90s")]), "wait: for 1m 30s"),
    ];
    let before = before(|a| _ = a.tag(1, "Name", "one").member(3, None).tag(3, DRAIN_KEY, TAG), &[id(1)]);
    rows.into_iter()
        .for_each(|(edit, expected)| expect(back(&[id(1)], &before, &Account::with(edit).look(), false), expected));
}

#[test]
fn a_successors_drain_that_may_be_a_scale_in_is_not_cancelled() {
    let before = before(|_| (), &[id(1)]);
    let draining = |account: &mut Account, number| {
        account.member(number, Some(Health::Draining)).scaling(number, scaled("InService", &[])).look()
    };
    let its_own = draining(&mut Account::with(|_| ()), 1);
    expect(back(&[id(1)], &before, &its_own, false), "wait: i-00000001:80 is to be registered");
    let a_successors = draining(&mut Account::with(|a| _ = ends(a)), 4);
    expect(back(&[id(1)], &before, &a_successors, false), "wait: i-00000004:80 is still draining");
}

#[test]
fn a_group_that_rejoins_manually_gets_back_only_what_the_roll_has_drained_or_launched() {
    let manual = || Account::with(|a| _ = a.group("web", &[(REJOIN_KEY, "manual")]));
    let (before, left_out) = (before(|_| (), &[id(1)]), "wait: targetsync undrain");
    let verdict = |account: &mut Account| back(&[id(1)], &before, &account.look(), false);
    expect(verdict(manual().seat("web", 1, None)), "wait: i-00000001:80 is to be registered");
    expect(verdict(ends(&mut manual()).member(4, None)), left_out);

    let mut launched = manual();
    ends(&mut launched).member(4, None).host(4).launched = Some(at(NOW - 60));
    expect(verdict(&mut launched), "wait: i-00000004:80 is to be registered");
    expect(verdict(launched.seat("web", 4, Some(Health::Draining))), left_out);
}

#[test]
fn one_new_member_succeeds_one_instance() {
    let both = [id(1), id(2)];
    let mut account =
        Account::with(|a| ends(a).seat("web", 2, None).member(4, HEALTHY).host(2).state = State::Terminated);
    let before = before(|_| (), &both);
    expect(back(&both, &before, &account.look(), false), "wait: i-00000002 has ended");
    expect(back(&both[1..], &before, &account.look(), false), "wait: i-00000002 has ended");
    expect(back(&both, &before, &account.member(5, HEALTHY).look(), false), "done:");
}

#[test]
fn an_instance_that_was_stopped_may_stay_so_once_reads_have_caught_up() {
    let stopped: Edit = |a| a.seat("web", 1, None).host(1).state = State::Stopped;
    let before = before(stopped, &[id(1)]);
    expect(back(&[id(1)], &before, &Account::with(stopped).look(), true), "wait: unless EC2 has yet to show");
    expect(back(&[id(1)], &before, &Account::with(stopped).look(), false), "done:");
    expect(back(&[id(1)], &before, &Account::with(|a| _ = a.seat("web", 1, SICK)).look(), false), "wait: is unhealthy");
}

#[test]
fn an_instance_in_no_group_is_not_back_while_auto_scaling_cannot_be_read() {
    let in_none: Edit = |a| _ = a.seat("web", 1, None).tag(1, GROUPS_KEY, "");
    let (before, mut account) = (before(in_none, &[id(1)]), Account::with(in_none));
    expect(back(&[id(1)], &before, &account.look(), false), "done:");
    account.scaling(1, Lookup::Failed(fault(FaultKind::Throttled).into()));
    expect(back(&[id(1)], &before, &account.look(), false), "wait: Throttled");
}

#[test]
fn what_was_done_must_still_be_ready_unless_it_has_departed() {
    let rows: [(Edit, &str); _] = [
        (|_| (), "done:"),
        (|a| _ = a.group("web", &[(READY_KEY, "90s")]), "done:"),
        (|a| _ = a.seat("web", 1, SICK), "refuse: no longer serves"),
        (|a| _ = a.seat("web", 1, None), "wait: to be registered"),
        (|a| _ = a.untag(), "wait: name neither web"),
        (|a| _ = a.seat("web", 1, None).tag(1, DRAIN_KEY, FAILED), "wait: someone else has drained"),
        (|a| _ = a.seat("web", 1, None).tag(1, DRAIN_KEY, TAG), "done:"),
        (|a| _ = ends(a), "done:"),
    ];
    let groups = before(|_| (), &[id(1)]).groups;
    let terms = ReadyTerms { ends: Ends::Marked(&[]), allows_no_group: true, has_been_ready: true, ..ready_terms() };
    for (edit, expected) in rows {
        expect(judge(&Goal::StillReady(&[id(1)], &groups, terms), &Account::with(edit).look()), expected);
    }
}

#[test]
fn only_force_ends_a_rolls_drain_and_any_request_for_ready_ends_that_of_a_failure() {
    let (unforced, forced) = (Ends::AnyDrain { is_forced: false }, Ends::AnyDrain { is_forced: true });
    for (tag, ends, is_ended, expected) in [
        (MARKED, Ends::TimedDrains, false, "wait: is drained by"),
        (MARKED, unforced, false, "refuse: --force"),
        (MARKED, forced, true, "wait: does not show"),
        (FAILED, Ends::TimedDrains, true, "wait: does not show"),
        (FAILED, unforced, true, "wait: does not show"),
    ] {
        let look = Account::with(|a| _ = a.seat("web", 1, None)).tag(1, DRAIN_KEY, tag).look();
        let verdict = judge(&Goal::Ready(&[id(1)], ReadyTerms { ends, ..ready_terms() }), &look);
        assert_eq!(verdict.releases.len(), usize::from(is_ended), "{tag}");
        expect(verdict, expected);
    }
}

#[test]
fn a_roll_marks_each_instance_and_only_a_last_drain_does_not_wait_for_it() {
    let (own, other) = (DrainNote::of_roll(1), DrainNote::of_roll(3));
    for (tag, kind, note, expected) in [
        (MARKED, DrainKind::Roll, Some(&own), "done:"),
        (MARKED, DrainKind::Roll, Some(&other), "wait: is drained by"),
        (MARKED, DrainKind::Plain, None, "wait: is drained by"),
        (MARKED, LAST, None, "done:"),
        (FAILED, DrainKind::Roll, Some(&own), "wait: is to get"),
        ("true", DrainKind::Roll, Some(&own), "done:"),
        ("false", DrainKind::Roll, Some(&own), "wait: is to get"),
        ("false", DrainKind::Plain, None, "done:"),
    ] {
        let look =
            Account::with(|a| a.seat("web", 1, None).host(1).state = State::Stopped).tag(1, DRAIN_KEY, tag).look();
        expect(judge(&Goal::Drained(&[id(1)], DrainTerms { note, ..drain_terms(kind) }), &look), expected);
    }
}
