//! How a load balancer spreads its traffic over zones. Only `status` asks.

use super::Aws;
use targetsync_core::model::{CallResult, Group, GroupId};

const CROSS_ZONE: &str = "load_balancing.cross_zone.enabled";

pub async fn group_crosses(aws: &Aws, group: &GroupId) -> CallResult<Option<bool>> {
    let Some(arn) = group.arn() else { return Ok(None) };
    let request = aws.elbv2().describe_target_group_attributes().target_group_arn(arn);
    let reply = aws.answer("elasticloadbalancing:DescribeTargetGroupAttributes", request.send().await)?;
    let setting = reply.attributes().iter().find(|each| each.key() == Some(CROSS_ZONE));
    Ok(setting.and_then(|setting| setting.value()?.parse().ok()))
}

pub async fn balancer_crosses(aws: &Aws, group: &Group) -> CallResult<bool> {
    let (action, balancer) = ("elasticloadbalancing:DescribeLoadBalancerAttributes", name_of_balancer(group));
    if group.id.arn().is_none() {
        let request = aws.classic().describe_load_balancer_attributes().load_balancer_name(balancer);
        let attributes = aws.answer(action, request.send().await)?.load_balancer_attributes;
        return Ok(attributes.and_then(|each| each.cross_zone_load_balancing).is_some_and(|setting| setting.enabled));
    }
    let request = aws.elbv2().describe_load_balancer_attributes().load_balancer_arn(balancer);
    let reply = aws.answer(action, request.send().await)?;
    Ok(reply.attributes().iter().all(|each| (each.key(), each.value()) != (Some(CROSS_ZONE), Some("false"))))
}

pub async fn of_balancer(aws: &Aws, group: &Group) -> CallResult<Vec<String>> {
    let (action, balancer) = ("elasticloadbalancing:DescribeLoadBalancers", name_of_balancer(group));
    if group.id.arn().is_none() {
        let request = aws.classic().describe_load_balancers().load_balancer_names(balancer);
        let found = aws.answer(action, request.send().await)?.load_balancer_descriptions.into_iter().flatten();
        return Ok(found.flat_map(|each| each.availability_zones).flatten().collect());
    }
    let request = aws.elbv2().describe_load_balancers().load_balancer_arns(balancer);
    let found = aws.answer(action, request.send().await)?.load_balancers.into_iter().flatten();
    Ok(found.flat_map(|each| each.availability_zones).flatten().filter_map(|zone| zone.zone_name).collect())
}

fn name_of_balancer(group: &Group) -> &str {
    group.balancer.as_deref().unwrap_or_default()
}
