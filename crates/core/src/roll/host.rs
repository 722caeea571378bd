//! Where one instance of a roll stands.

use std::time::SystemTime;

use super::before::Before;
use crate::model::InstanceId;

#[derive(Clone, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Untouched,
    /// It was left out: it is stopped, has the named change already, or someone has said so.
    Skipped,
    /// It had ended before its turn, or AWS reclaimed it before it was done.
    Gone,
    /// Its command succeeded. The roll has stopped with no proof that it serves, and no evidence against it.
    Unconfirmed,
    Done,
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stage {
    Working,
    /// It has the change, and is not back yet.
    Awaited,
    /// It has been seen ready, and its batch has not passed the brakes.
    Back,
    /// It is watched until the roll ends.
    Done,
    /// The roll has nothing to do with it, for now or for good.
    Idle(Outcome),
}

pub struct Host {
    pub stage: Stage,
    /// The instance itself or its successor, and then any newcomers that may as well be that successor.
    pub current: Vec<InstanceId>,
    pub before: Before,
    /// The first sign that it may have had traffic under its command.
    pub breach: Option<String>,
    /// It was seen running once its command was over. Whatever replaces it after that lacks the change.
    pub has_outlived_its_command: bool,
    pub record: Record,
}

/// What the report says of an instance beside its outcome.
#[derive(Clone, Debug, Default)]
pub struct Record {
    pub command_began: Option<SystemTime>,
    pub command_ended: Option<SystemTime>,
    pub done: Option<SystemTime>,
    /// What was seen of it that left it unconfirmed.
    pub doubt: Option<String>,
}

impl Host {
    pub fn new(id: &InstanceId, outcome: Outcome) -> (InstanceId, Self) {
        let (stage, current) = (Stage::Idle(outcome), vec![id.clone()]);
        let (before, breach, has_outlived_its_command, record) = Default::default();
        (id.clone(), Self { stage, current, before, breach, has_outlived_its_command, record })
    }

    /// It is true at every moment, so that a roll that is dropped can still say where it stood.
    pub fn outcome(&self) -> Outcome {
        match (&self.stage, &self.breach) {
            (Stage::Idle(failed @ Outcome::Failed(_)), _) => failed.clone(),
            (_, Some(breach)) => Outcome::Failed(breach.clone()),
            (Stage::Working, _) => Outcome::Failed("the roll ended before its command did".into()),
            (Stage::Awaited | Stage::Back, _) => Outcome::Unconfirmed,
            (Stage::Done, _) => Outcome::Done,
            (Stage::Idle(outcome), _) => outcome.clone(),
        }
    }

    pub fn is_watched(&self) -> bool {
        matches!(self.stage, Stage::Back | Stage::Done)
    }
}
