//! The zones in which a load balancer takes requests. Only the command line asks.

use super::Aws;
use targetsync_core::model::{CallResult, Group};

pub async fn of_balancer(aws: &Aws, group: &Group) -> CallResult<Vec<String>> {
    let (action, balancer) =
        ("elasticloadbalancing:DescribeLoadBalancers", group.balancer.as_deref().unwrap_or_default());
    if group.id.arn().is_none() {
        let request = aws.classic().describe_load_balancers().load_balancer_names(balancer);
        let found = aws.answer(action, request.send().await)?.load_balancer_descriptions.into_iter().flatten();
        return Ok(found.flat_map(|each| each.availability_zones).flatten().collect());
    }
    let request = aws.elbv2().describe_load_balancers().load_balancer_arns(balancer);
    let found = aws.answer(action, request.send().await)?.load_balancers.into_iter().flatten();
    Ok(found.flat_map(|each| each.availability_zones).flatten().filter_map(|zone| zone.zone_name).collect())
}
