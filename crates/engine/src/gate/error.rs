//! Why a gate did not open.

use targetsync_core::judge::Stop;

#[derive(Debug, thiserror::Error)]
#[error("{stop}{tags_left}")]
pub struct GateError {
    pub stop: Stop,
    /// A clause for each timed drain that the gate has set, and leaves behind.
    pub(super) tags_left: String,
}

impl From<Stop> for GateError {
    fn from(stop: Stop) -> Self {
        Self { stop, tags_left: String::new() }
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
