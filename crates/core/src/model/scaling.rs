//! What Auto Scaling says about an instance. EC2 shows it `running` in every one of these states.

use std::rc::Rc;

use super::{GroupId, InstanceId};

/// The one lifecycle hook that targetsync completes.
pub const DRAIN_HOOK: &str = "targetsync-drain";

pub struct ScalingGroup {
    pub name: String,
    /// The groups that it is attached to, and fills by itself.
    pub fills: Vec<GroupId>,
    /// Those in its warm pool are left out.
    pub instances: Vec<(InstanceId, Lifecycle)>,
}

#[derive(Clone, Debug)]
pub struct Scaling {
    /// `None` if Auto Scaling does not list the instance.
    pub lifecycle: Option<Lifecycle>,
    pub fills: Rc<[GroupId]>,
}

/// A lifecycle state, in AWS's own word. The list of them grows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lifecycle(pub String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Launching,
    InService,
    /// Out of service, and may return.
    SetAside,
    Ending,
    Unknown,
}

impl Lifecycle {
    pub fn phase(&self) -> Phase {
        match self.0.split(':').collect::<Vec<_>>()[..] {
            ["InService" | "Detaching" | "Detached"] => Phase::InService,
            ["Pending", ..] => Phase::Launching,
            ["Terminating" | "Terminated", ..] | ["Warmed", "Terminating" | "Terminated", ..] => Phase::Ending,
            ["EnteringStandby" | "Standby"] | ["Warmed" | "ReplacingRootVolume", ..] => Phase::SetAside,
            _ => Phase::Unknown,
        }
    }

    pub fn is_standby(&self) -> bool {
        self.0.ends_with("Standby")
    }

    pub fn is_in_a_warm_pool(&self) -> bool {
        self.0.starts_with("Warmed:") && self.phase() == Phase::SetAside
    }

    /// Whether it was in service until a termination hook took hold of it.
    pub fn is_hooked_before_its_end(&self) -> bool {
        self.0 == "Terminating:Wait"
    }

    /// Whether a termination hook can be what holds the instance.
    pub fn waits_on_a_hook(&self) -> bool {
        ["Terminating:Wait", "Warmed:Terminating:Wait", "Warmed:Pending:Wait", "ReplacingRootVolume:Wait"]
            .contains(&self.0.as_str())
    }
}
