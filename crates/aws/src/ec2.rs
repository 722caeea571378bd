//! EC2: instances, Spot requests and their tags.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::SystemTime;

use aws_sdk_ec2::types::{self as sdk, Filter};

use super::Aws;
use targetsync_core::model::{CallResult, Instance, Interface, Keys, SpotRequest, State, Tags};
use targetsync_engine::cloud::{Instances, Page, Requests};

/// The most that EC2 allows.
pub(super) const PAGE: i32 = 1000;

pub async fn instances(aws: &Aws, which: Instances<'_>, page: Option<String>) -> CallResult<Page<Instance>> {
    let request = aws.ec2().describe_instances().set_next_token(page);
    let request = match which {
        Instances::WithIds(ids) => request.set_instance_ids(Some(ids.iter().map(ToString::to_string).collect())),
        Instances::Tagged(keys) => request.set_filters(filter("tag-key", &key_patterns(keys))).max_results(PAGE),
        Instances::Named(name) => request.set_filters(filter("tag:Name", &[literal(name)])).max_results(PAGE),
        Instances::WithDnsName(name) => {
            request.set_filters(filter("private-dns-name", &[literal(name)])).max_results(PAGE)
        }
        Instances::WithAddresses(addresses) => request.set_filters(address_filter(addresses)).max_results(PAGE),
    };
    // Otherwise EC2 hides the instances that a service manages, and their targets would look like strangers.
    let reply = aws.answer("ec2:DescribeInstances", request.include_managed_resources(true).send().await)?;
    let items = reply.reservations.into_iter().flatten().flat_map(|reservation| {
        let account = reservation.owner_id.unwrap_or_default();
        reservation.instances.into_iter().flatten().filter_map(move |found| instance(found, &account))
    });
    Ok(Page { items: items.collect(), next: reply.next_token })
}

pub async fn spot_requests(aws: &Aws, which: Requests<'_>, page: Option<String>) -> CallResult<Page<SpotRequest>> {
    let filters = match which {
        Requests::WithIds(ids) => filter("spot-instance-request-id", ids),
        Requests::OfInstances(ids) => filter("instance-id", ids),
        Requests::Reclaimed => filter("status-code", &SpotRequest::RECLAIM_STATUSES.map(|start| format!("{start}*"))),
        Requests::All => None,
    };
    let request =
        aws.ec2().describe_spot_instance_requests().set_filters(filters).max_results(PAGE).set_next_token(page);
    let reply = aws.answer("ec2:DescribeSpotInstanceRequests", request.send().await)?;
    let items = reply.spot_instance_requests.into_iter().flatten().filter_map(|request| {
        Some(SpotRequest {
            id: request.spot_instance_request_id?,
            instance: request.instance_id.and_then(|id| id.parse().ok()),
            updated: request.status.as_ref().and_then(|status| SystemTime::try_from(status.update_time?).ok()),
            status: request.status.and_then(|status| status.code).unwrap_or_default(),
            tags_in_doubt: request.tags.as_ref().is_none_or(Vec::is_empty),
            tags: tag_map(request.tags),
        })
    });
    Ok(Page { items: items.collect(), next: reply.next_token })
}

pub async fn tags(aws: &Aws, ids: &[String], page: Option<String>) -> CallResult<Page<(String, String, String)>> {
    let request =
        aws.ec2().describe_tags().set_filters(filter("resource-id", ids)).max_results(PAGE).set_next_token(page);
    let reply = aws.answer("ec2:DescribeTags", request.send().await)?;
    let row = |tag: sdk::TagDescription| Some((tag.resource_id?, tag.key?, tag.value.unwrap_or_default()));
    Ok(Page { items: reply.tags.into_iter().flatten().filter_map(row).collect(), next: reply.next_token })
}

pub(super) fn filter(name: &str, values: &[impl ToString]) -> Option<Vec<Filter>> {
    Some(vec![Filter::builder().name(name).set_values(Some(values.iter().map(ToString::to_string).collect())).build()])
}

fn key_patterns(keys: &Keys) -> Vec<String> {
    let groups = [literal(&keys.groups), literal(&keys.groups) + ":*"];
    let misspelt = Keys::LIKELY_PREFIXES.map(|prefix| format!("{prefix}*"));
    groups.into_iter().chain(misspelt).chain(keys.select.iter().map(|key| literal(key))).collect()
}

fn address_filter(addresses: &[IpAddr]) -> Option<Vec<Filter>> {
    match addresses.first() {
        Some(IpAddr::V6(_)) => filter("network-interface.ipv6-addresses.ipv6-address", addresses),
        _ => filter("network-interface.addresses.private-ip-address", addresses),
    }
}

/// Escapes the characters that an EC2 filter reads as wildcards.
fn literal(text: &str) -> String {
    text.replace('\\', r"\\").replace('*', r"\*").replace('?', r"\?")
}

fn tag_map(tags: Option<Vec<sdk::Tag>>) -> Tags {
    tags.into_iter().flatten().filter_map(|tag| Some((tag.key?, tag.value.unwrap_or_default()))).collect()
}

fn instance(found: sdk::Instance, account: &str) -> Option<Instance> {
    let state = found.state.and_then(|state| state.name?.as_str().parse().ok());
    Some(Instance {
        id: found.instance_id?.parse().ok()?,
        account: account.to_owned(),
        // Nothing is written for a pending instance, which is also right for a state that we do not know.
        state: state.unwrap_or(State::Pending),
        launched: found.launch_time.and_then(|time| SystemTime::try_from(time).ok()),
        vpc: found.vpc_id,
        zone: found.placement.and_then(|placement| placement.availability_zone),
        interfaces: found.network_interfaces.iter().flatten().filter_map(interface).collect::<Box<[_]>>().into(),
        profile: found.iam_instance_profile.and_then(|profile| Some(profile.arn?.rsplit('/').next()?.to_owned())),
        is_interruptible: found.instance_lifecycle
            == Some(sdk::InstanceLifecycleType::InterruptibleCapacityReservation),
        spot: found.instance_lifecycle == Some(sdk::InstanceLifecycleType::Spot)
            || found.spot_instance_request_id.is_some(),
        request_id: found.spot_instance_request_id,
        tags_in_doubt: found.tags.as_ref().is_none_or(Vec::is_empty),
        tags: tag_map(found.tags),
    })
}

fn interface(found: &sdk::InstanceNetworkInterface) -> Option<Interface> {
    let first_card = found.attachment().filter(|attachment| attachment.network_card_index.unwrap_or(0) == 0);
    let ipv4: Option<Ipv4Addr> = found.private_ip_address().and_then(|address| address.parse().ok());
    let ranked = |each: &sdk::InstanceIpv6Address| {
        Some((each.is_primary_ipv6 != Some(true), each.ipv6_address()?.parse::<Ipv6Addr>().ok()?))
    };
    let best_ipv6 = found.ipv6_addresses().iter().filter_map(ranked).min();
    let ipv6 = best_ipv6.map(|(_, address)| address);

    let every_ipv4 = found.private_ip_addresses().iter().filter_map(|each| each.private_ip_address());
    let every_ipv6 = found.ipv6_addresses().iter().filter_map(|each| each.ipv6_address());
    let addresses = every_ipv4.chain(every_ipv6).filter_map(|address| address.parse().ok());
    let registered = [ipv4.map(IpAddr::V4), ipv6.map(IpAddr::V6)];
    Some(Interface {
        index: first_card.and_then(|attachment| attachment.device_index?.try_into().ok()),
        vpc: found.vpc_id.clone()?,
        ipv4,
        ipv6,
        ipv6_is_primary: best_ipv6.is_some_and(|(secondary, _)| !secondary),
        other_addresses: addresses.filter(|address| !registered.contains(&Some(*address))).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_key_is_no_wildcard() {
        assert_eq!(literal(r"a*b?c\d"), r"a\*b\?c\\d");
    }

    #[test]
    fn the_primary_ipv6_address_wins_and_else_the_lowest() {
        let read = |addresses: &[(&str, bool)]| {
            let attachment = sdk::InstanceNetworkInterfaceAttachment::builder().device_index(0).build();
            let mut found = sdk::InstanceNetworkInterface::builder().vpc_id("vpc-1").attachment(attachment);
            for (address, primary) in addresses {
                let address = sdk::InstanceIpv6Address::builder().ipv6_address(*address).is_primary_ipv6(*primary);
                found = found.ipv6_addresses(address.build());
            }
            let read = interface(&found.build()).unwrap();
            assert_eq!(read.addresses().count(), addresses.len());
            (read.ipv6.unwrap().to_string(), read.ipv6_is_primary)
        };
        assert_eq!(read(&[("2001:db8::1", false), ("2001:db8::9", true)]), ("2001:db8::9".into(), true));
        assert_eq!(read(&[("2001:db8::9", false), ("2001:db8::1", false)]), ("2001:db8::1".into(), false));
    }
}
