//! The calls that only the gate and the command line make.

use std::time::Duration;

use aws_sdk_ec2::types::Tag;
use aws_sdk_elasticloadbalancingv2::Client;

use super::faults::Access;
use super::{Aws, presigned, zones};
use targetsync_core::model::{CallResult, DRAIN_KEY, Group, GroupId, InstanceId, TagWrite};
use targetsync_engine::cloud::Operator;

impl Operator for Aws {
    async fn tag_drain(&self, ids: &[InstanceId], write: &TagWrite) -> CallResult<()> {
        let ids = Some(ids.iter().map(ToString::to_string).collect());
        let (TagWrite::Set(value) | TagWrite::DeleteIf(value)) = write;
        let tag = Tag::builder().key(DRAIN_KEY).value(value).build();
        if matches!(write, TagWrite::Set(_)) {
            self.answer("ec2:CreateTags", self.ec2().create_tags().set_resources(ids).tags(tag).send().await).map(drop)
        } else {
            self.answer("ec2:DeleteTags", self.ec2().delete_tags().set_resources(ids).tags(tag).send().await).map(drop)
        }
    }

    async fn deregistration_delay(&self, group: &GroupId) -> CallResult<Option<Duration>> {
        let seconds = match group {
            GroupId::TargetGroup(arn) => {
                let send =
                    async |elb: &Client| elb.describe_target_group_attributes().target_group_arn(&**arn).send().await;
                let reply = self
                    .call_elbv2(
                        group.account(),
                        Access::Other,
                        "elasticloadbalancing:DescribeTargetGroupAttributes",
                        send,
                    )
                    .await?;
                let delay =
                    reply.attributes().iter().find(|each| each.key() == Some("deregistration_delay.timeout_seconds"));
                delay.and_then(|delay| delay.value()?.parse().ok())
            }
            GroupId::Classic(name) => {
                let request = self.classic().describe_load_balancer_attributes().load_balancer_name(&**name);
                let reply = self.answer("elasticloadbalancing:DescribeLoadBalancerAttributes", request.send().await)?;
                let draining = reply.load_balancer_attributes.and_then(|attributes| attributes.connection_draining);
                draining.filter(|draining| draining.enabled).and_then(|draining| draining.timeout?.try_into().ok())
            }
        };
        Ok(seconds.map(Duration::from_secs))
    }

    fn is_aws_url(&self, url: &str) -> bool {
        presigned::is_trusted(url, self.config.endpoint_url())
    }

    async fn put(&self, presigned_url: &str, body: &str) -> CallResult<()> {
        presigned::put(presigned_url, body).await
    }

    async fn group_crosses_zones(&self, group: &GroupId) -> CallResult<Option<bool>> {
        zones::group_crosses(self, group).await
    }

    async fn balancer_crosses_zones(&self, group: &Group) -> CallResult<bool> {
        zones::balancer_crosses(self, group).await
    }

    async fn balancer_zones(&self, group: &Group) -> CallResult<Vec<String>> {
        zones::of_balancer(self, group).await
    }
}
