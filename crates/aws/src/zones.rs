//! The zones in which load balancers take requests. Only the command line asks.

use targetsync_core::model::CallResult;
use targetsync_engine::cloud::BalancerZones;

use super::Aws;

pub async fn of_balancers(aws: &Aws, balancers: &[&str], are_classic: bool) -> CallResult<BalancerZones> {
    let (action, asked) =
        ("elasticloadbalancing:DescribeLoadBalancers", Some(balancers.iter().map(ToString::to_string).collect()));
    if are_classic {
        let request = aws.classic().describe_load_balancers().set_load_balancer_names(asked);
        let found = aws.answer(action, request.send().await)?.load_balancer_descriptions.into_iter().flatten();
        return Ok(found.filter_map(|each| each.load_balancer_name.zip(each.availability_zones)).collect());
    }
    let request = aws.elbv2().describe_load_balancers().set_load_balancer_arns(asked);
    let found = aws.answer(action, request.send().await)?.load_balancers.into_iter().flatten();
    let found = found.filter_map(|each| each.load_balancer_arn.zip(each.availability_zones));
    Ok(found.map(|(arn, zones)| (arn, zones.into_iter().filter_map(|zone| zone.zone_name).collect())).collect())
}
