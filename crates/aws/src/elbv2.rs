//! Target groups.

use std::collections::BTreeMap;

use aws_sdk_elasticloadbalancingv2::{Client, types as sdk};

use super::faults::Access;
use super::{Aws, seconds};
use targetsync_core::model::{
    CallResult, Endpoint, Family, Group, GroupId, Health, Host, Kind, Registration, Tags, Target, Unsupported, Write,
};
use targetsync_engine::cloud::Page;

/// The most that ELB allows.
pub(super) const PAGE: i32 = 400;

pub async fn groups(aws: &Aws, lender: Option<&str>, page: Option<String>) -> CallResult<Page<Group>> {
    let send = async |elb: &Client| elb.describe_target_groups().page_size(PAGE).set_marker(page).send().await;
    let reply = aws.call_elbv2(lender, Access::Other, "elasticloadbalancing:DescribeTargetGroups", send).await?;
    Ok(Page { items: reply.target_groups.into_iter().flatten().filter_map(group).collect(), next: reply.next_marker })
}

pub async fn tags(aws: &Aws, groups: &[GroupId]) -> CallResult<BTreeMap<GroupId, Tags>> {
    let arns = groups.iter().filter_map(GroupId::arn).map(str::to_owned).collect();
    let send = async |elb: &Client| elb.describe_tags().set_resource_arns(Some(arns)).send().await;
    let reply = aws
        .call_elbv2(groups.first().and_then(GroupId::account), Access::Other, "elasticloadbalancing:DescribeTags", send)
        .await?;
    let described = reply.tag_descriptions.into_iter().flatten().filter_map(|found| {
        let tags = found.tags.into_iter().flatten().filter_map(|tag| Some((tag.key?, tag.value.unwrap_or_default())));
        Some((GroupId::TargetGroup(found.resource_arn?.into()), tags.collect()))
    });
    Ok(described.collect())
}

pub async fn targets(aws: &Aws, account: Option<&str>, arn: &str) -> CallResult<Vec<Registration>> {
    let send = async |elb: &Client| elb.describe_target_health().target_group_arn(arn).send().await;
    let reply = aws.call_elbv2(account, Access::Other, "elasticloadbalancing:DescribeTargetHealth", send).await?;
    Ok(reply.target_health_descriptions().iter().filter_map(registration).collect())
}

pub async fn write(aws: &Aws, account: Option<&str>, write: Write, arn: &str, targets: &[Target]) -> CallResult<()> {
    let describe = |Target { endpoint, zone }: &Target| {
        let target = sdk::TargetDescription::builder().id(endpoint.host.to_string());
        target.set_port(endpoint.port.map(i32::from)).set_availability_zone(zone.clone()).build()
    };
    let targets = Some(targets.iter().map(describe).collect());
    match write {
        Write::Register => {
            let send =
                async |elb: &Client| elb.register_targets().target_group_arn(arn).set_targets(targets).send().await;
            aws.call_elbv2(account, Access::Write, "elasticloadbalancing:RegisterTargets", send).await.map(drop)
        }
        Write::Deregister => {
            let send =
                async |elb: &Client| elb.deregister_targets().target_group_arn(arn).set_targets(targets).send().await;
            aws.call_elbv2(account, Access::Write, "elasticloadbalancing:DeregisterTargets", send).await.map(drop)
        }
    }
}

fn group(found: sdk::TargetGroup) -> Option<Group> {
    let ipv6 = found.ip_address_type == Some(sdk::TargetGroupIpAddressTypeEnum::Ipv6);
    let family = if ipv6 { Family::V6 } else { Family::V4 };
    let kind = match found.target_type().map_or("instance", sdk::TargetTypeEnum::as_str) {
        _ if found.protocol().is_some_and(|protocol| protocol.as_str().contains("QUIC")) => {
            Kind::Unsupported(Unsupported::Quic)
        }
        "instance" => Kind::Instance(family),
        "ip" => Kind::Ip(family),
        other => Kind::Unsupported(Unsupported::TargetType(other.to_owned())),
    };
    Some(Group {
        notices_a_failure_in: seconds(found.health_check_interval_seconds, found.unhealthy_threshold_count)
            .unwrap_or_default(),
        balancer: found.load_balancer_arns().first().map(|arn| arn.as_str().into()),
        id: GroupId::TargetGroup(found.target_group_arn?.into()),
        kind,
        port: found.port.and_then(|port| port.try_into().ok()),
        vpc: found.vpc_id,
        borrower: None,
    })
}

fn registration(found: &sdk::TargetHealthDescription) -> Option<Registration> {
    let (target, told) = (found.target()?, found.target_health());
    let state = told.and_then(sdk::TargetHealth::state).map(sdk::TargetHealthStateEnum::as_str);
    let reason = told.and_then(sdk::TargetHealth::reason).map(sdk::TargetHealthReasonEnum::as_str);
    let host = target.id()?.into();
    // ELB refuses a zone on any target but an address.
    let zone = if matches!(host, Host::Address(_)) { target.availability_zone.clone() } else { None };
    let endpoint = Endpoint { host, port: target.port.and_then(|port| port.try_into().ok()) };
    Some(Registration {
        target: Target { endpoint, zone },
        health: health(state, reason)?,
        reason: reason.map(Box::from),
        is_shifted: found.administrative_override().and_then(|told| told.state())
            == Some(&sdk::TargetAdministrativeOverrideStateEnum::ZonalShiftActive),
    })
}

/// `None` for a target that is not registered.
fn health(state: Option<&str>, reason: Option<&str>) -> Option<Health> {
    Some(match (state, reason) {
        (_, Some("Target.NotRegistered")) => return None,
        (Some("initial"), _) => Health::Initial,
        (Some("healthy"), _) => Health::Healthy,
        // `unhealthy.draining` keeps its old connections after a failed check. It is not a deregistration.
        (Some("unhealthy" | "unhealthy.draining"), _) => Health::Unhealthy,
        (Some("draining"), _) => Health::Draining,
        (Some("unused"), Some("Target.NotInUse")) => Health::Unreached,
        (Some("unused"), _) => Health::Unused,
        _ => Health::Unavailable,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_deregistration_is_draining() {
        assert_eq!(health(Some("draining"), Some("Target.DeregistrationInProgress")), Some(Health::Draining));
        assert_eq!(health(Some("unhealthy.draining"), None), Some(Health::Unhealthy));
        assert_eq!(health(Some("unused"), Some("Target.NotInUse")), Some(Health::Unreached));
        assert_eq!(health(Some("unused"), Some("Target.NotRegistered")), None);
    }

    #[test]
    fn only_an_active_shift_keeps_traffic_from_a_target() {
        let is_shifted = |state: &str| {
            let found = sdk::TargetHealthDescription::builder()
                .target(sdk::TargetDescription::builder().id("10.0.0.1").build())
                .administrative_override(sdk::AdministrativeOverride::builder().state(state.into()).build());
            registration(&found.build()).unwrap().is_shifted
        };
        assert_eq!(["zonal_shift_active", "no_override", "unknown"].map(is_shifted), [true, false, false]);
    }

    #[test]
    fn a_quic_group_is_unsupported_whatever_its_target_type() {
        let found = sdk::TargetGroup::builder().target_group_arn("arn").target_type("instance".into());
        assert_eq!(
            group(found.protocol("TCP_QUIC".into()).build()).unwrap().kind,
            Kind::Unsupported(Unsupported::Quic)
        );
    }
}
