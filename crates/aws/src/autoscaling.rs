//! Auto Scaling: lifecycle states, and the one hook that targetsync completes.

use std::time::Duration;

use aws_sdk_autoscaling::types as sdk;

use super::Aws;
use targetsync_core::model::{CallResult, DRAIN_HOOK, GroupId, InstanceId, Lifecycle, ScalingGroup};
use targetsync_engine::cloud::Page;

pub async fn groups(aws: &Aws, names: &[&str], page: Option<String>) -> CallResult<Page<ScalingGroup>> {
    let names = Some(names.iter().map(ToString::to_string).collect());
    let request =
        aws.autoscaling().describe_auto_scaling_groups().set_auto_scaling_group_names(names).set_next_token(page);
    let reply = aws.answer("autoscaling:DescribeAutoScalingGroups", request.send().await)?;
    Ok(Page { items: reply.auto_scaling_groups().iter().filter_map(group).collect(), next: reply.next_token })
}

pub async fn instances(
    aws: &Aws,
    ids: &[InstanceId],
    page: Option<String>,
) -> CallResult<Page<(InstanceId, Lifecycle)>> {
    let ids = Some(ids.iter().map(ToString::to_string).collect());
    let request = aws.autoscaling().describe_auto_scaling_instances().set_instance_ids(ids).set_next_token(page);
    let reply = aws.answer("autoscaling:DescribeAutoScalingInstances", request.send().await)?;
    let items =
        reply.auto_scaling_instances().iter().filter_map(|each| row(each.instance_id()?, each.lifecycle_state()?));
    Ok(Page { items: items.collect(), next: reply.next_token })
}

pub async fn drain_hook(aws: &Aws, group: &str) -> CallResult<Option<Duration>> {
    let request = aws.autoscaling().describe_lifecycle_hooks().auto_scaling_group_name(group);
    let reply = aws.answer("autoscaling:DescribeLifecycleHooks", request.send().await)?;
    let ours = (Some(DRAIN_HOOK), Some("autoscaling:EC2_INSTANCE_TERMINATING"));
    let hook =
        reply.lifecycle_hooks().iter().find(|hook| (hook.lifecycle_hook_name(), hook.lifecycle_transition()) == ours);
    Ok(hook.map(|hook| Duration::from_secs(hook.heartbeat_timeout.unwrap_or_default().unsigned_abs().into())))
}

pub async fn complete_drain_hook(aws: &Aws, group: &str, id: &InstanceId) -> CallResult<bool> {
    let request = aws.autoscaling().complete_lifecycle_action().auto_scaling_group_name(group);
    let request =
        request.lifecycle_hook_name(DRAIN_HOOK).instance_id(id.to_string()).lifecycle_action_result("CONTINUE");
    match aws.answer("autoscaling:CompleteLifecycleAction", request.send().await) {
        Err(fault) if fault.message.contains("No active Lifecycle Action") => Ok(false),
        answer => answer.map(|_| true),
    }
}

fn group(found: &sdk::AutoScalingGroup) -> Option<ScalingGroup> {
    let target_groups = found.target_group_arns().iter().map(|arn| GroupId::TargetGroup(arn.as_str().into()));
    let classic = found.load_balancer_names().iter().map(|name| GroupId::Classic(name.as_str().into()));
    let instances =
        found.instances().iter().filter_map(|each| row(each.instance_id()?, each.lifecycle_state()?.as_str()));
    Some(ScalingGroup {
        name: found.auto_scaling_group_name()?.to_owned(),
        fills: target_groups.chain(classic).collect(),
        instances: instances.collect(),
    })
}

fn row(id: &str, state: &str) -> Option<(InstanceId, Lifecycle)> {
    Some((id.parse().ok()?, Lifecycle(state.to_owned())))
}
