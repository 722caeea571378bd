//! The judge's answers about an instance that a roll has.

use super::*;

const MARKED: &str = "1970-01-01T04:00:00Z by roll-00000001";
const SHARED: &str = "true by (roll-00000001 until 1970-01-01T04:00:00Z)";
const FAILED: &str = "1970-02-01T00:00:00Z by roll-00000002: failed";

#[test]
fn only_force_ends_a_rolls_drain_and_any_request_for_ready_ends_that_of_a_failure() {
    let (unforced, forced) = (Asker::Person { is_forced: false }, Asker::Person { is_forced: true });
    for (tag, asker, is_ended, expected) in [
        (MARKED, Asker::Gate, false, "wait: is drained by"),
        (MARKED, unforced, false, "refuse: --force"),
        (MARKED, forced, true, "wait: does not show"),
        (FAILED, Asker::Gate, true, "wait: does not show"),
        (FAILED, unforced, true, "wait: does not show"),
    ] {
        let look = Account::with(|a| _ = a.seat("web", 1, None)).tag(1, DRAIN_KEY, tag).look();
        let verdict = judge(&Goal::Ready(&[id(1)], ReadyTerms { asker, ..ready_terms() }), &look);
        assert_eq!(verdict.releases.len(), usize::from(is_ended), "{tag}");
        expect(verdict, expected);
    }
}

#[test]
fn a_roll_marks_each_instance_and_only_a_last_drain_does_not_wait_for_it() {
    let (own, other) = (DrainNote::of_roll(1), DrainNote::of_roll(3));
    for (tag, kind, note, expected) in [
        (MARKED, DrainKind::ForARoll, Some(&own), "done:"),
        (MARKED, DrainKind::ForARoll, Some(&other), "wait: is drained by"),
        (MARKED, PLAIN, None, "wait: is drained by"),
        (MARKED, LAST, None, "done:"),
        (FAILED, DrainKind::ForARoll, Some(&own), "wait: is to get"),
        ("true", DrainKind::ForARoll, Some(&own), "wait: is to get"),
        (SHARED, DrainKind::ForARoll, Some(&own), "done:"),
        (SHARED, DrainKind::ForARoll, Some(&other), "wait: is drained by"),
        ("true by (roll-00000001 until 1970-01-01T01:00:00Z)", DrainKind::ForARoll, Some(&other), "wait: is to get"),
        ("false", DrainKind::ForARoll, Some(&own), "wait: is to get"),
        ("false", PLAIN, None, "done:"),
    ] {
        let look =
            Account::with(|a| a.seat("web", 1, None).host(1).state = State::Stopped).tag(1, DRAIN_KEY, tag).look();
        expect(judge(&Goal::Drained(&drain_of(1, DrainRequest { note, ..DrainRequest::of(kind) })), &look), expected);
    }
}
