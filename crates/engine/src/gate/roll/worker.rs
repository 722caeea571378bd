//! Whoever makes a roll's change, and what it hears of the roll.

use std::collections::BTreeSet;
use std::time::Duration;

use targetsync_core::model::InstanceId;

pub trait Worker {
    /// Comes before the batch is drained. Returns the instances that have the change already, or why none may be touched.
    async fn prepare(&self, _batch: &[InstanceId]) -> Result<BTreeSet<InstanceId>, String> {
        Ok(BTreeSet::new())
    }

    /// Takes drained instances, and returns one result for each.
    async fn work(&self, batch: &[InstanceId]) -> Vec<Result<(), WorkError>>;

    /// Runs the user's checks. An error says which has failed, and how.
    async fn check(&self) -> Result<(), String> {
        Err("there is no check to run".into())
    }

    /// Whether an instance that has ended still has its work to come, as when Terraform must launch its successor.
    fn replaces_the_ended(&self) -> bool {
        false
    }

    /// The instance that has taken this one's place, where the worker knows it.
    fn successor_of(&self, _id: &InstanceId) -> Option<InstanceId> {
        None
    }

    fn hear(&self, news: News);
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WorkError {
    /// Nothing was done to the instance.
    NotStarted(String),
    Failed(String),
}

pub enum News<'a> {
    /// The number counts from 1.
    Batch {
        number: usize,
        ids: &'a [InstanceId],
    },
    Waiting(&'a str),
    /// Something has gone wrong while a command runs.
    Warning(&'a str),
    /// Its command has succeeded, and its drain has been seen to last.
    Worked(&'a InstanceId),
    /// `now` is the instance itself, or its successor. It is ready, unless it `stays_out` for a cause of its own.
    Back {
        id: &'a InstanceId,
        now: &'a InstanceId,
        stays_out: bool,
    },
    /// With the time that is left.
    Baking(Duration),
    /// The brakes have passed these instances' batch.
    Passed(&'a [InstanceId]),
}
