//! What the reconciler needs from AWS. Each method is one API call, so that the caller can pace and retry it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use targetsync_core::model::{
    Account, Alarm, Attributes, CallResult, Group, GroupId, Instance, InstanceId, Keys, Lifecycle, Registration,
    ScalingGroup, ScheduledEvent, SpotRequest, TagWrite, Tags, Target, Write,
};

/// EC2 refuses more filter values in one call.
pub const IDS_PER_CALL: usize = 200;
/// Auto Scaling refuses more names or IDs in one call.
pub const SCALING_IDS_PER_CALL: usize = 50;
/// ELB refuses more resources in one `DescribeTags`.
pub const GROUPS_PER_CALL: usize = 20;
/// ELB states no limit; AWS's own controller sends this many.
pub const TARGETS_PER_CALL: usize = 200;
/// CloudWatch refuses more names in one call.
pub const ALARMS_PER_CALL: usize = 100;

/// By the load balancer's ARN, or a Classic one's name.
pub type BalancerZones = BTreeMap<String, Vec<String>>;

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

pub trait Cloud {
    fn now(&self) -> SystemTime;
    fn region(&self) -> &str;
    /// Our own. Only a read of a lender asks.
    async fn account(&self) -> CallResult<Account>;

    async fn instances(&self, which: Instances<'_>, page: Option<String>) -> CallResult<Page<Instance>>;
    async fn spot_requests(&self, which: Requests<'_>, page: Option<String>) -> CallResult<Page<SpotRequest>>;
    /// The tags of instances or Spot requests, as rows of ID, key and value.
    async fn resource_tags(&self, ids: &[String], page: Option<String>) -> CallResult<Page<(String, String, String)>>;
    /// Those of every running instance. EC2 cannot filter them by tag.
    async fn scheduled_events(&self, page: Option<String>) -> CallResult<Page<(InstanceId, ScheduledEvent)>>;

    async fn scaling_groups(&self, names: &[&str], page: Option<String>) -> CallResult<Page<ScalingGroup>>;
    /// Unknown IDs are left out.
    async fn scaling_instances(
        &self,
        ids: &[InstanceId],
        page: Option<String>,
    ) -> CallResult<Page<(InstanceId, Lifecycle)>>;
    /// For how long our hook holds an instance at most. `None` if the group has no such hook.
    async fn drain_hook(&self, scaling_group: &str) -> CallResult<Option<Duration>>;
    /// Returns false if the hook did not hold the instance.
    async fn complete_drain_hook(&self, scaling_group: &str, id: &InstanceId) -> CallResult<bool>;

    /// A lender's or, with `None`, our own. Every other call about a group goes to the account in its ARN.
    async fn target_groups(&self, lender: Option<&str>, page: Option<String>) -> CallResult<Page<Group>>;
    async fn classic_balancers(&self, page: Option<String>) -> CallResult<Page<Group>>;
    /// The groups are all one account's target groups, or all Classic Load Balancers. One missing group fails the call.
    async fn group_tags(&self, groups: &[GroupId]) -> CallResult<Vec<(GroupId, Tags)>>;
    async fn targets(&self, group: &GroupId) -> CallResult<Vec<Registration>>;
    async fn attributes(&self, group: &GroupId) -> CallResult<Attributes>;
    /// For a target group that leaves this to its load balancer.
    async fn balancer_crosses_zones(&self, group: &Group) -> CallResult<bool>;
    /// One bad target fails the call.
    async fn write(&self, write: Write, group: &GroupId, targets: &[Target]) -> CallResult<()>;
}

/// The calls that only the gate and the command line make. The role that events and sweeps run under lacks them.
pub trait Operator: Cloud {
    async fn tag(&self, key: &str, ids: &[InstanceId], write: &TagWrite) -> CallResult<()>;
    /// Only asks whether that write would be allowed.
    async fn may_tag(&self, key: &str, id: &InstanceId, write: &TagWrite) -> CallResult<()>;
    /// The ARN of whoever makes the calls.
    async fn caller(&self) -> CallResult<String>;

    /// Whether a URL is one at which CloudFormation may await an answer.
    fn is_aws_url(&self, url: &str) -> bool;
    /// No fault quotes the URL, which carries its own signature.
    async fn put(&self, presigned_url: &str, body: &str) -> CallResult<()>;

    /// The zones in which each load balancer takes requests. They are at most `GROUPS_PER_CALL`, and all Classic or none.
    async fn balancer_zones(&self, balancers: &[&str], are_classic: bool) -> CallResult<BalancerZones>;
}

#[derive(Clone, Copy)]
pub enum Alarms<'a> {
    /// At most `ALARMS_PER_CALL`. An unknown name is left out.
    Named(&'a BTreeSet<String>),
    WithPrefix(&'a str),
}

/// CloudWatch, which only the command line reads. The function is built without its client.
pub trait Monitor: Operator {
    async fn alarms(&self, which: Alarms<'_>, page: Option<String>) -> CallResult<Page<Alarm>>;
}

pub struct DeployedFunction {
    pub arn: String,
    pub variables: BTreeMap<String, String>,
    pub log_group: Option<String>,
}

/// What a process does once, before it knows its settings.
pub trait Connection: Operator {
    /// Only the command line asks.
    async fn deployed_function(&self, name: &str) -> CallResult<DeployedFunction>;
    /// Takes each lender's role. None is assumed before a call needs it.
    fn borrowing(self, roles: &BTreeMap<Account, String>) -> Self;
}
