//! Classic Load Balancers.

use std::collections::BTreeMap;

use aws_sdk_elasticloadbalancing::types as sdk;

use super::faults::Access;
use super::{Aws, elbv2::PAGE, seconds};
use targetsync_core::model::{CallResult, Endpoint, Group, GroupId, Health, Kind, Registration, Tags, Target, Write};
use targetsync_engine::cloud::Page;

pub async fn groups(aws: &Aws, page: Option<String>) -> CallResult<Page<Group>> {
    let request = aws.classic().describe_load_balancers().page_size(PAGE).set_marker(page);
    let reply = aws.answer("elasticloadbalancing:DescribeLoadBalancers", request.send().await)?;
    let items = reply.load_balancer_descriptions.into_iter().flatten().filter_map(|found| {
        let id = GroupId::Classic(found.load_balancer_name?.into());
        let check = found.health_check.and_then(|check| seconds(Some(check.interval), Some(check.unhealthy_threshold)));
        Some(Group {
            notices_a_failure_in: check.unwrap_or_default(),
            borrower: None,
            balancer: Some(id.name().into()),
            id,
            kind: Kind::Classic,
            port: None,
            vpc: found.vpc_id.filter(|vpc| !vpc.is_empty()),
        })
    });
    Ok(Page { items: items.collect(), next: reply.next_marker })
}

pub async fn tags(aws: &Aws, groups: &[GroupId]) -> CallResult<BTreeMap<GroupId, Tags>> {
    let names = groups.iter().map(|id| id.name().to_owned()).collect();
    let request = aws.classic().describe_tags().set_load_balancer_names(Some(names));
    let reply = aws.answer("elasticloadbalancing:DescribeTags", request.send().await)?;
    let described = reply.tag_descriptions.into_iter().flatten().filter_map(|found| {
        let tags = found.tags.into_iter().flatten().map(|tag| (tag.key, tag.value.unwrap_or_default()));
        Some((GroupId::Classic(found.load_balancer_name?.into()), tags.collect()))
    });
    Ok(described.collect())
}

pub async fn targets(aws: &Aws, name: &str) -> CallResult<Vec<Registration>> {
    let request = aws.classic().describe_instance_health().load_balancer_name(name);
    let reply = aws.answer("elasticloadbalancing:DescribeInstanceHealth", request.send().await)?;
    let registration = |found: &sdk::InstanceState| {
        let target = Target { endpoint: Endpoint { host: found.instance_id()?.into(), port: None }, zone: None };
        let reason = found.description().filter(|text| *text != "N/A");
        Some(Registration {
            target,
            health: health(found.state(), reason.unwrap_or_default())?,
            reason: reason.map(Box::from),
            is_shifted: false,
        })
    };
    Ok(reply.instance_states().iter().filter_map(registration).collect())
}

pub async fn write(aws: &Aws, write: Write, name: &str, targets: &[Target]) -> CallResult<()> {
    let describe = |target: &Target| sdk::Instance::builder().instance_id(target.endpoint.host.to_string()).build();
    let instances = Some(targets.iter().map(describe).collect());
    match write {
        Write::Register => {
            let request = aws.classic().register_instances_with_load_balancer().load_balancer_name(name);
            let result = request.set_instances(instances).send().await;
            aws.answer_to(Access::Write, "elasticloadbalancing:RegisterInstancesWithLoadBalancer", result).map(drop)
        }
        Write::Deregister => {
            let request = aws.classic().deregister_instances_from_load_balancer().load_balancer_name(name);
            let result = request.set_instances(instances).send().await;
            aws.answer_to(Access::Write, "elasticloadbalancing:DeregisterInstancesFromLoadBalancer", result).map(drop)
        }
    }
}

/// This API has three states, and tells the rest only in words: a draining instance is still `InService`.
fn health(state: Option<&str>, description: &str) -> Option<Health> {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| description.contains(phrase));
    Some(match state {
        _ if says(&["not currently registered"]) => return None,
        _ if says(&["deregistration currently in progress"]) => Health::Draining,
        Some("InService") => Health::Healthy,
        _ if says(&["registration is still in progress", "not passed the configured HealthyThreshold"]) => {
            Health::Initial
        }
        _ if says(&["not configured to route traffic"]) => Health::Unreached,
        _ if says(&["in stopped state", "in terminated state"]) => Health::Unused,
        Some("OutOfService") => Health::Unhealthy,
        _ => Health::Unavailable,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_description_refines_the_state() {
        for (state, description, expected) in [
            ("InService", "N/A", Some(Health::Healthy)),
            ("InService", "Instance deregistration currently in progress.", Some(Health::Draining)),
            ("OutOfService", "Instance registration is still in progress.", Some(Health::Initial)),
            ("OutOfService", "Instance is in stopped state.", Some(Health::Unused)),
            ("OutOfService", "Instance is not currently registered with the LoadBalancer.", None),
            ("OutOfService", "", Some(Health::Unhealthy)),
            ("Unknown", "", Some(Health::Unavailable)),
        ] {
            assert_eq!(health(Some(state), description), expected, "{description}");
        }
    }
}
