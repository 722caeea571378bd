//! What the reconciler needs from AWS. Each method is one API call, so that the caller can pace and retry it.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use crate::model::{
    Account, Group, GroupId, Instance, InstanceId, Keys, Lifecycle, Registration, ScalingGroup, ScheduledEvent,
    SpotRequest, Tags, Target,
};

/// EC2 refuses more filter values in one call.
pub const IDS_PER_CALL: usize = 200;
/// Auto Scaling refuses more names or IDs in one call.
pub const SCALING_IDS_PER_CALL: usize = 50;
/// ELB refuses more resources in one `DescribeTags`.
pub const GROUPS_PER_CALL: usize = 20;
/// ELB states no limit; AWS's own controller sends this many.
pub const TARGETS_PER_CALL: usize = 200;

pub type Answer<T> = Result<T, Fault>;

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

pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

#[derive(Clone, Copy)]
pub enum Instances<'a> {
    /// One unknown ID fails the call. Unlike a filter, this works while another zone is down.
    WithIds(&'a [InstanceId]),
    /// Those with a groups key of their own, another key that has our prefix, or a key that can select them.
    Tagged(&'a Keys),
    /// Those that hold one of these addresses, in any VPC. The addresses are all of one family.
    WithAddresses(&'a [IpAddr]),
    /// By the exact value of the `Name` tag.
    Named(&'a str),
    WithDnsName(&'a str),
}

#[derive(Clone, Copy)]
pub enum Requests<'a> {
    WithIds(&'a [String]),
    OfInstances(&'a [InstanceId]),
    /// Those whose status shows a reclaim, now or in the last hours.
    Reclaimed,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Write {
    Deregister,
    Register,
}

pub trait Cloud {
    fn now(&self) -> SystemTime;
    fn region(&self) -> &str;
    /// Our own. Only a read of a lender asks.
    async fn account(&self) -> Answer<Account>;

    async fn instances(&self, which: Instances<'_>, page: Option<String>) -> Answer<Page<Instance>>;
    async fn spot_requests(&self, which: Requests<'_>, page: Option<String>) -> Answer<Page<SpotRequest>>;
    /// The tags of instances or Spot requests, as rows of ID, key and value.
    async fn resource_tags(&self, ids: &[String], page: Option<String>) -> Answer<Page<(String, String, String)>>;
    /// Those of every running instance. EC2 cannot filter them by tag.
    async fn scheduled_events(&self, page: Option<String>) -> Answer<Page<(InstanceId, ScheduledEvent)>>;

    async fn scaling_groups(&self, names: &[&str], page: Option<String>) -> Answer<Page<ScalingGroup>>;
    /// Unknown IDs are left out.
    async fn scaling_instances(
        &self,
        ids: &[InstanceId],
        page: Option<String>,
    ) -> Answer<Page<(InstanceId, Lifecycle)>>;
    async fn has_drain_hook(&self, scaling_group: &str) -> Answer<bool>;
    /// Returns false if the hook did not hold the instance.
    async fn complete_drain_hook(&self, scaling_group: &str, id: &InstanceId) -> Answer<bool>;

    /// A lender's or, with `None`, our own. Every other call about a group goes to the account in its ARN.
    async fn target_groups(&self, lender: Option<&str>, page: Option<String>) -> Answer<Page<Group>>;
    async fn classic_balancers(&self, page: Option<String>) -> Answer<Page<Group>>;
    /// The groups are all one account's target groups, or all Classic Load Balancers. One missing group fails the call.
    async fn group_tags(&self, groups: &[GroupId]) -> Answer<Vec<(GroupId, Tags)>>;
    async fn targets(&self, group: &GroupId) -> Answer<Vec<Registration>>;
    /// One bad target fails the call.
    async fn write(&self, write: Write, group: &GroupId, targets: &[Target]) -> Answer<()>;
}

#[derive(Clone, Copy)]
pub enum TagWrite<'a> {
    Set(&'a str),
    /// Only where it has this value.
    DeleteIf(&'a str),
}

/// The calls that only the gate and the command line make. The role that events and sweeps run under lacks them.
pub trait Operator: Cloud {
    async fn tag_drain(&self, ids: &[InstanceId], write: TagWrite<'_>) -> Answer<()>;
    async fn deregistration_delay(&self, group: &GroupId) -> Answer<Option<Duration>>;

    /// Whether a URL is one at which CloudFormation may await an answer.
    fn is_aws_url(&self, url: &str) -> bool;
    /// No fault quotes the URL, which carries its own signature.
    async fn put(&self, presigned_url: &str, body: &str) -> Answer<()>;

    /// Whether the group's traffic crosses zones. `None` if it leaves that to its load balancer.
    async fn group_crosses_zones(&self, group: &GroupId) -> Answer<Option<bool>>;
    async fn balancer_crosses_zones(&self, group: &Group) -> Answer<bool>;
    /// The zones in which the group's load balancer takes requests.
    async fn balancer_zones(&self, group: &Group) -> Answer<Vec<String>>;
}
