//! The tags that a group needs beside its members'. They are only proposed, since each is its owner's choice.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use serde::Serialize;
use targetsync_core::model::{ADMIT_KEY, Directory, Host, IGNORE_KEY, Tags};
use targetsync_core::plan::{Candidate, GroupRead, Owners};

use crate::args::LONGEST_NAME;

/// A task's next address is most likely near its last. These are the prefixes of the widest ranges that are proposed.
const WIDEST_V4: u8 = 24;
const WIDEST_V6: u8 = 64;

#[derive(Serialize)]
pub struct GroupTags {
    pub group: String,
    pub group_arn: Option<String>,
    pub tags: Tags,
}

impl GroupTags {
    pub fn too_long(&self) -> impl Iterator<Item = &String> {
        self.tags.iter().filter(|(_, value)| value.len() > LONGEST_NAME).map(|(key, _)| key)
    }
}

/// `listed` are the instances that have a target in any of the groups.
pub fn proposal(read: &GroupRead, directory: &Directory, listed: &[&Candidate]) -> Option<GroupTags> {
    let (group, policy) = (&read.group, directory.policy(&read.group.id));
    let interface = policy.and_then(|policy| policy.interface.clone().ok()).unwrap_or(0);
    let own_host = |each: &Candidate| Some(group.target_for(&each.instance, None, interface).ok()?.endpoint.host);
    let owners = Owners::new(directory, group, listed.iter().copied());
    let (mut members, mut others) = (BTreeMap::new(), Vec::new());
    for each in &read.targets {
        let host = &each.target.endpoint.host;
        match owners.of(&each.target).filter(|owner| own_host(owner.candidate).as_ref() == Some(host)) {
            Some(owner) => _ = members.insert(owner.candidate.id(), owner.candidate),
            None => others.extend(address(host).filter(|_| !policy.is_some_and(|policy| policy.ignores(host)))),
        }
    }
    let tagged = read.candidates.iter().filter(|each| !each.is_ending() && !each.ports_in(group, directory).is_empty());
    members.extend(tagged.map(|each| (each.id(), each.as_ref())));

    let mut tags = Tags::new();
    if !others.is_empty() {
        let instances = Vec::from_iter(read.candidates.iter().filter_map(|each| address(&own_host(each)?)));
        let mut ranges = Vec::from_iter(others.iter().map(|each| widest_range(*each, &instances)));
        ranges.extend(policy.iter().flat_map(|policy| policy.ignore.iter().flatten()));
        tags.insert(
            IGNORE_KEY.into(),
            Vec::from_iter(IpNet::aggregate(&ranges).iter().map(IpNet::to_string)).join(" "),
        );
    }
    // The tag would shut out a member that has no profile.
    let profiles: Option<BTreeSet<&str>> = members.values().map(|each| each.instance.profile.as_deref()).collect();
    if let Some(profiles) = profiles.filter(|all| !all.is_empty() && policy.is_none_or(|policy| policy.admit.is_none()))
    {
        tags.insert(ADMIT_KEY.into(), Vec::from_iter(profiles).join(" "));
    }
    (!tags.is_empty()).then(|| GroupTags {
        group: group.name().into(),
        group_arn: group.id.arn().map(String::from),
        tags,
    })
}

fn address(host: &Host) -> Option<IpNet> {
    if let Host::Address(address) = host { Some((*address).into()) } else { None }
}

/// An instance whose address is in an ignored range could not join the group.
fn widest_range(address: IpNet, instances: &[IpNet]) -> IpNet {
    let widest = if address.addr().is_ipv4() { WIDEST_V4 } else { WIDEST_V6 };
    let is_free = |range: &IpNet| range.prefix_len() >= widest && !instances.iter().any(|each| range.contains(each));
    std::iter::successors(address.supernet(), IpNet::supernet).take_while(is_free).last().unwrap_or(address)
}
