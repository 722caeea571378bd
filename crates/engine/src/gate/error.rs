//! Why a gate did not open.

use std::fmt;

use targetsync_core::judge::Stop;
use targetsync_core::model::{DRAIN_KEY, Drain, InstanceId};

#[derive(Debug, thiserror::Error)]
#[error("{stop}{tags_left}")]
pub struct GateError {
    pub stop: Stop,
    pub tags_left: TagsLeft,
}

/// The timed drains that the gate has set, and leaves behind.
#[derive(Debug, Default)]
pub struct TagsLeft(pub Vec<(InstanceId, Drain)>);

impl fmt::Display for TagsLeft {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|(id, end)| write!(f, "; {DRAIN_KEY} = {end} stays on {id}"))
    }
}

impl From<Stop> for GateError {
    fn from(stop: Stop) -> Self {
        Self { stop, tags_left: TagsLeft::default() }
    }
}

impl GateError {
    pub fn code(&self) -> &str {
        match &self.stop {
            Stop::TimedOut { .. } => "GateTimedOut",
            Stop::Refused(_) => "GateRefused",
            Stop::Failed(fault) => &fault.code,
            Stop::Interrupted => "Interrupted",
        }
    }
}
