//! What a roll asks the engine to do, and what it is told.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use super::{Brake, ToRoll};
use crate::judge::{Look, Stop, TagWrites};
use crate::model::{Alarm, CallResult, DrainNote, InstanceId};
use crate::plan::{Candidate, Change, Problem};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Look,
    /// Read these instances, whose marks may be due.
    Read(Vec<InstanceId>),
    Write(TagWrites, BTreeSet<Change>),
    /// Restore what their tags were before the roll's mark.
    GiveBack(Vec<InstanceId>),
    /// The same, then end any drain with one of these notes, and register them. Wait for no health check.
    LetIn(Vec<InstanceId>, Vec<DrainNote>),
    /// Mark them as failed, and drain them as far as the floors allow.
    KeepOut(Vec<InstanceId>),
    /// Write the name of the change on these, or delete one.
    Name(TagWrites),
    /// Start it. The steps go on while it runs.
    Start(Job),
    Tell(News),
    /// The end of a job, or an interrupt, cuts it short.
    Pause(Duration),
    End,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Job {
    /// Find out what the batch needs, before it is drained.
    Prepare(Vec<InstanceId>),
    Work(Vec<InstanceId>),
    /// Takes the instances that have just been baked. There are none before the first batch.
    Check(Vec<InstanceId>),
    /// Find the members that are none of these.
    ListNewMembers(BTreeSet<InstanceId>),
}

pub enum Event {
    Looked(CallResult<Box<Look>>, CallResult<Vec<Alarm>>),
    Read(CallResult<Vec<Rc<Candidate>>>),
    /// Answers `Write` and `GiveBack`, and says whether anything new was written.
    Wrote(CallResult<bool>),
    Named(CallResult<()>),
    LetIn(Result<Vec<InstanceId>, Stop>),
    /// With the problems of that drain, such as a floor's hold.
    KeptOut(Result<BTreeSet<Problem>, Stop>),
    /// Those that have the change already, each with the instance that stands in its place now. An error says why none may be touched.
    Prepared(Result<BTreeMap<InstanceId, InstanceId>, String>),
    /// One result for each instance, and the successors that the worker knows.
    Worked(Vec<WorkResult>, BTreeMap<InstanceId, InstanceId>),
    Checked(Result<(), String>),
    /// The checks could not be run, which is no evidence against the change.
    NotChecked(String),
    Listed(Result<Vec<ToRoll>, String>),
    Interrupted,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WorkResult {
    Succeeded,
    /// Nothing was done to the instance.
    NotStarted(String),
    Failed(String),
    /// It has succeeded, but the worker could not learn which instance has come of it.
    Unconfirmed(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum News {
    /// The number counts from 1.
    Batch { number: usize, of: usize, ids: Vec<InstanceId> },
    /// With what is lacking.
    Waiting(String),
    /// Each is given once.
    Warning(String),
    /// Its command has succeeded, and its drain has been seen to last.
    Worked(InstanceId),
    /// `now` is the instance itself, or its successor. It is ready, unless it `stays_out` for a cause of its own.
    Back { id: InstanceId, now: InstanceId, stays_out: bool },
    /// With the time that is left.
    Baking(Duration),
    /// They have passed the brakes.
    Done(Vec<InstanceId>),
}

/// Why a roll has stopped.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Halt {
    #[error(transparent)]
    Stop(#[from] Stop),
    #[error(transparent)]
    Brake(#[from] Brake),
    /// An instance that has the change does not serve, and waiting cannot help.
    #[error("{0}")]
    NotReady(String),
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Work(String),
}
