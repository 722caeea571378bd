//! The only code that knows the SDK.

mod attributes;
mod autoscaling;
mod classic;
mod config;
mod deployed;
mod ec2;
mod elbv2;
mod faults;
mod lenders;
mod maintenance;
mod operator;
#[cfg(feature = "person")]
mod person;
mod presigned;
mod transport;
mod whole_reply;
mod zones;

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use aws_config::SdkConfig;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};

use self::faults::Access;
use self::lenders::Lender;
use self::whole_reply::WholeReply;
use targetsync_core::model::{
    Account, Attributes, CallResult, Group, GroupId, Instance, InstanceId, Lifecycle, Registration, ScalingGroup,
    ScheduledEvent, SpotRequest, Tags, Target, Write,
};
use targetsync_engine::cloud::{Cloud, Instances, Page, Requests};

/// Each client is built when it is first used, so that a cold start pays only for those it needs.
pub struct Aws {
    config: SdkConfig,
    ec2: OnceCell<aws_sdk_ec2::Client>,
    autoscaling: OnceCell<aws_sdk_autoscaling::Client>,
    elbv2: OnceCell<aws_sdk_elasticloadbalancingv2::Client>,
    classic: OnceCell<aws_sdk_elasticloadbalancing::Client>,
    lenders: BTreeMap<Account, Lender>,
    account: tokio::sync::OnceCell<Account>,
    /// Until this is set, a connection that fails is a wrong endpoint rather than a passing fault.
    reached: Cell<bool>,
}

/// Defines the method that gives one service's client. The services' types share no trait.
macro_rules! client {
    ($field:ident, $sdk:ident) => {
        fn $field(&self) -> &$sdk::Client {
            let config = || $sdk::config::Builder::from(&self.config).interceptor(WholeReply).build();
            self.$field.get_or_init(|| $sdk::Client::from_conf(config()))
        }
    };
}

impl Aws {
    fn new(config: SdkConfig, reached: bool) -> Self {
        Self {
            config,
            ec2: OnceCell::new(),
            autoscaling: OnceCell::new(),
            elbv2: OnceCell::new(),
            classic: OnceCell::new(),
            lenders: BTreeMap::new(),
            account: tokio::sync::OnceCell::new(),
            reached: reached.into(),
        }
    }

    client!(ec2, aws_sdk_ec2);
    client!(autoscaling, aws_sdk_autoscaling);
    client!(elbv2, aws_sdk_elasticloadbalancingv2);
    client!(classic, aws_sdk_elasticloadbalancing);

    /// `action` is the IAM action that the call needs.
    fn answer<T, E>(&self, action: &str, result: Result<T, SdkError<E>>) -> CallResult<T>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        self.answer_to(Access::Other, action, result)
    }

    fn answer_to<T, E>(&self, access: Access, action: &str, result: Result<T, SdkError<E>>) -> CallResult<T>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        self.reached.set(self.reached.get() || result.is_ok());
        result.map_err(|error| faults::classify(access, action, &error, self.reached.get()))
    }
}

/// A period in seconds, times a count.
fn seconds(period: Option<i32>, count: Option<i32>) -> Option<std::time::Duration> {
    u64::try_from(period?.checked_mul(count?)?).ok().map(std::time::Duration::from_secs)
}

impl Cloud for Aws {
    fn now(&self) -> SystemTime {
        SystemTime::now()
    }

    fn region(&self) -> &str {
        self.config.region().map_or("", AsRef::as_ref)
    }

    async fn account(&self) -> CallResult<Account> {
        self.own_account().await
    }

    async fn instances(&self, which: Instances<'_>, page: Option<String>) -> CallResult<Page<Instance>> {
        ec2::instances(self, which, page).await
    }

    async fn spot_requests(&self, which: Requests<'_>, page: Option<String>) -> CallResult<Page<SpotRequest>> {
        ec2::spot_requests(self, which, page).await
    }

    async fn resource_tags(&self, ids: &[String], page: Option<String>) -> CallResult<Page<(String, String, String)>> {
        ec2::tags(self, ids, page).await
    }

    async fn scheduled_events(&self, page: Option<String>) -> CallResult<Page<(InstanceId, ScheduledEvent)>> {
        maintenance::events(self, page).await
    }

    async fn scaling_groups(&self, names: &[&str], page: Option<String>) -> CallResult<Page<ScalingGroup>> {
        autoscaling::groups(self, names, page).await
    }

    async fn scaling_instances(
        &self,
        ids: &[InstanceId],
        page: Option<String>,
    ) -> CallResult<Page<(InstanceId, Lifecycle)>> {
        autoscaling::instances(self, ids, page).await
    }

    async fn drain_hook(&self, scaling_group: &str) -> CallResult<Option<Duration>> {
        autoscaling::drain_hook(self, scaling_group).await
    }

    async fn complete_drain_hook(&self, scaling_group: &str, id: &InstanceId) -> CallResult<bool> {
        autoscaling::complete_drain_hook(self, scaling_group, id).await
    }

    async fn target_groups(&self, lender: Option<&str>, page: Option<String>) -> CallResult<Page<Group>> {
        elbv2::groups(self, lender, page).await
    }

    async fn classic_balancers(&self, page: Option<String>) -> CallResult<Page<Group>> {
        classic::groups(self, page).await
    }

    async fn group_tags(&self, groups: &[GroupId]) -> CallResult<Vec<(GroupId, Tags)>> {
        let mut found = match groups.first() {
            Some(GroupId::Classic(_)) => Box::pin(classic::tags(self, groups)).await?,
            _ => Box::pin(elbv2::tags(self, groups)).await?,
        };
        // A group that the reply leaves out has no tags, and must not keep the ones remembered for it.
        Ok(groups.iter().map(|id| (id.clone(), found.remove(id).unwrap_or_default())).collect())
    }

    async fn targets(&self, group: &GroupId) -> CallResult<Vec<Registration>> {
        match group {
            GroupId::TargetGroup(arn) => elbv2::targets(self, group.account(), arn).await,
            GroupId::Classic(name) => classic::targets(self, name).await,
        }
    }

    async fn attributes(&self, group: &GroupId) -> CallResult<Attributes> {
        attributes::of_group(self, group).await
    }

    async fn balancer_crosses_zones(&self, group: &Group) -> CallResult<bool> {
        attributes::balancer_crosses_zones(self, group).await
    }

    async fn write(&self, write: Write, group: &GroupId, targets: &[Target]) -> CallResult<()> {
        match group {
            GroupId::TargetGroup(arn) => elbv2::write(self, group.account(), write, arn, targets).await,
            GroupId::Classic(name) => classic::write(self, write, name, targets).await,
        }
    }
}
