//! How a load balancer treats a group's targets.

use std::time::Duration;

use aws_sdk_elasticloadbalancingv2::Client;
use targetsync_core::model::{Attributes, CallResult, Group, GroupId};

use super::Aws;
use super::faults::Access;

const CROSS_ZONE: &str = "load_balancing.cross_zone.enabled";
const READ_A_BALANCER: &str = "elasticloadbalancing:DescribeLoadBalancerAttributes";

pub async fn of_group(aws: &Aws, group: &GroupId) -> CallResult<Attributes> {
    let Some(arn) = group.arn() else { return of_classic(aws, group.name()).await };
    let send = async |elb: &Client| elb.describe_target_group_attributes().target_group_arn(arn).send().await;
    let action = "elasticloadbalancing:DescribeTargetGroupAttributes";
    let reply = aws.call_elbv2(group.account(), Access::Other, action, send).await?;
    let value = |key| reply.attributes().iter().find(|each| each.key() == Some(key)).and_then(|each| each.value());
    let seconds = value("deregistration_delay.timeout_seconds").and_then(|seconds| seconds.parse().ok());
    Ok(Attributes {
        deregistration_delay: Duration::from_secs(seconds.unwrap_or_default()),
        crosses_zones: value(CROSS_ZONE).and_then(|setting| setting.parse().ok()),
        closes_connections: value("deregistration_delay.connection_termination.enabled") == Some("true"),
    })
}

async fn of_classic(aws: &Aws, name: &str) -> CallResult<Attributes> {
    let request = aws.classic().describe_load_balancer_attributes().load_balancer_name(name);
    let reply = aws.answer(READ_A_BALANCER, request.send().await)?;
    let found = reply.load_balancer_attributes();
    let draining = found.and_then(|each| each.connection_draining()).filter(|draining| draining.enabled);
    let seconds = draining.and_then(|draining| draining.timeout?.try_into().ok());
    Ok(Attributes {
        deregistration_delay: Duration::from_secs(seconds.unwrap_or_default()),
        crosses_zones: Some(found.and_then(|each| each.cross_zone_load_balancing()).is_some_and(|each| each.enabled)),
        closes_connections: true,
    })
}

pub async fn balancer_crosses_zones(aws: &Aws, group: &Group) -> CallResult<bool> {
    let arn = group.balancer.as_deref().unwrap_or_default();
    let send = async |elb: &Client| elb.describe_load_balancer_attributes().load_balancer_arn(arn).send().await;
    let reply = aws.call_elbv2(group.id.account(), Access::Other, READ_A_BALANCER, send).await?;
    Ok(reply.attributes().iter().any(|each| (each.key(), each.value()) == (Some(CROSS_ZONE), Some("true"))))
}
