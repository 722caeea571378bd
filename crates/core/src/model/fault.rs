//! Why a call to AWS failed.

use std::collections::BTreeSet;

pub type CallResult<T> = Result<T, Fault>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("{code}: {message}")]
pub struct Fault {
    pub kind: FaultKind,
    /// AWS's own code, where it gave one.
    pub code: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FaultKind {
    Throttled,
    /// A 5xx, a time-out, a broken connection or a read that lags.
    Passing,
    /// The endpoint has never answered this process.
    Unreachable,
    Denied,
    BadCredentials,
    GroupGone,
    /// EC2 does not know some ID of the call.
    InstanceGone,
    /// ELB does not see some target's instance running.
    NotRunning,
    /// ELB will not take some target of the call.
    Refused,
    /// The group takes an address from outside its VPC only with a real zone, and not with `all`.
    NeedsZone,
    GroupFull,
    OutOfTime,
    Other,
}

impl FaultKind {
    /// Whether the same call with other targets could succeed.
    pub fn is_about_targets(self) -> bool {
        matches!(self, Self::Refused | Self::NeedsZone | Self::NotRunning | Self::GroupFull)
    }
}

impl Fault {
    pub fn new(kind: FaultKind, code: &str, message: impl Into<String>) -> Self {
        Self { kind, code: code.to_owned(), message: message.into() }
    }

    /// The words of the message. AWS names in it the IDs and addresses that it refuses.
    pub fn words(&self) -> BTreeSet<&str> {
        let words = self.message.split(|c: char| !c.is_ascii_alphanumeric() && !"-.:".contains(c));
        words.map(|word| word.trim_end_matches('.')).collect()
    }

    pub fn may_pass(&self) -> bool {
        matches!(self.kind, FaultKind::Throttled | FaultKind::Passing)
    }

    /// Whether a later look may go better, though another try at once would not.
    pub fn is_worth_waiting_out(&self) -> bool {
        self.may_pass() || matches!(self.kind, FaultKind::OutOfTime | FaultKind::NotRunning | FaultKind::InstanceGone)
    }
}
