//! The steps of a roll, as tables.

use super::*;
use crate::model::{Alarm, AlarmState, InstanceId};
use crate::plan::tests::instance;

fn ids(numbers: &[u8]) -> Vec<InstanceId> {
    numbers.iter().map(|number| instance(*number, None).id).collect()
}

/// Instances 1 and 2 are the batch that has begun, and 3 is the next.
fn state(first: &Stage, second: &Stage) -> RollState {
    let mut state = RollState::new(&[ids(&[1, 2]), ids(&[3])], false);
    state.begin_batch();
    state.set(&ids(&[1]), first);
    state.set(&ids(&[2]), second);
    state
}

const DONE: Stage = Stage::Over(Outcome::Done);

#[test]
fn what_has_begun_is_ended_and_nothing_begins_after_a_failure() {
    let failing = Stage::Failing("no".into());
    for (first, second, expected) in [
        (Stage::Due, Stage::Due, RollStep::Drain(ids(&[1, 2]))),
        (Stage::Due, Stage::Changed, RollStep::Note(ids(&[2]))),
        (Stage::Due, DONE, RollStep::LookBack(ids(&[2]))),
        (Stage::Drained, Stage::Over(Outcome::Gone), RollStep::Work(ids(&[1]))),
        (Stage::Worked, Stage::Worked, RollStep::Return(ids(&[1, 2]))),
        (failing.clone(), Stage::Worked, RollStep::KeepOut(ids(&[1]))),
        (Stage::Worked, Stage::Spared, RollStep::PutBack(ids(&[2]))),
        (DONE, DONE, RollStep::Prepare(2, ids(&[3]))),
    ] {
        assert_eq!(state(&first, &second).next(), expected, "{first:?} {second:?}");
    }
    for (second, expected) in [
        (Stage::Worked, RollStep::Return(ids(&[2]))),
        (Stage::Drained, RollStep::PutBack(ids(&[2]))),
        (Stage::Due, RollStep::End),
        (DONE, RollStep::End),
    ] {
        let mut state = state(&failing, &second);
        state.give_up_on(&ids(&[1]));
        assert_eq!(state.next(), expected, "{second:?}");
    }
}

#[test]
fn an_interrupt_lets_in_what_was_worked_on_and_puts_back_the_rest() {
    for (stage, expected) in [
        (Stage::Worked, RollStep::LetIn(ids(&[1]))),
        (Stage::Drained, RollStep::PutBack(ids(&[1]))),
        (DONE, RollStep::End),
    ] {
        let mut state = state(&stage, &DONE);
        state.is_interrupted = true;
        assert_eq!(state.next(), expected);
    }
}

#[test]
fn it_looks_back_after_a_last_batch_that_was_gone() {
    let mut state = state(&DONE, &DONE);
    state.begin_batch();
    state.looked_back(&[]);
    state.set(&ids(&[3]), &Stage::Over(Outcome::Gone));
    assert_eq!(state.next(), RollStep::LookBack(ids(&[1, 2])));
}

#[test]
fn it_looks_back_at_successors_before_each_drain_and_at_the_end() {
    let mut state = state(&Stage::Worked, &DONE);
    state.likely_successors.insert(ids(&[1]).remove(0), ids(&[9]).remove(0));
    state.set(&ids(&[1]), &DONE);
    state.begin_batch();
    state.set(&ids(&[3]), &Stage::Due);
    assert_eq!(state.next(), RollStep::LookBack(ids(&[9, 2])));
    state.looked_back(&[]);
    assert_eq!(state.next(), RollStep::Drain(ids(&[3])));
    state.set(&ids(&[3]), &DONE);
    assert_eq!(state.next(), RollStep::LookBack(ids(&[9, 2, 3])));
    state.looked_back(&[(ids(&[9]).remove(0), "it is unhealthy".into())]);
    assert_eq!(state.next(), RollStep::KeepOut(ids(&[1])));
}

#[test]
fn brakes_are_asked_first_and_once_a_whole_batch_is_back() {
    let mut state = RollState::new(&[ids(&[1, 2]), ids(&[3])], true);
    assert_eq!(state.next(), RollStep::AskBrakes);
    state.has_asked_brakes = true;
    state.begin_batch();
    state.are_back(&ids(&[1]));
    state.set(&ids(&[2]), &Stage::Due);
    assert_eq!((state.next(), state.outcome(&ids(&[1])[0])), (RollStep::Drain(ids(&[2])), Outcome::Unconfirmed));
    state.are_back(&ids(&[2]));
    assert_eq!(state.next(), RollStep::Bake(ids(&[1, 2])));
    state.is_interrupted = true;
    assert_eq!(state.next(), RollStep::End);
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
    assert!(all_are_quiet(&names, &[alarm("a", AlarmState::Ok), alarm("b", AlarmState::Unknown)]).is_err());
}
