//! `adopt`: the tags that reproduce today's registrations.

mod groups;
mod print;
mod tags;

use std::collections::BTreeMap;

use serde::Serialize;

use self::tags::tags_for;
use super::Context;
use super::args::{Format, GroupArg};
use super::lookup::find_all_groups;
use super::output::{Error, Output};
use targetsync_core::model::{Directory, Group, Health, InstanceId, Keys, Kind, Registration, Tags};
use targetsync_core::plan::{Candidate, GroupRead, InstanceStatus, Need, Owner, Owners, Ownership, ProblemKind};
use targetsync_engine::cloud::Operator;

#[derive(Default, Serialize)]
struct Adoption {
    instances: Vec<Retag>,
    groups: Vec<groups::GroupTags>,
    /// What the tags cannot reproduce.
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Retag {
    instance: InstanceId,
    name: Option<String>,
    /// Only the tags to set. The instance's other tags stay.
    tags: Tags,
}

/// One registration of an instance.
type Registered<'a> = (&'a Group, &'a Registration);

pub async fn run<C: Operator>(context: &Context<'_, C>, asked: &[GroupArg], format: Format) -> Result<Output, Error> {
    let Context { reconciler, reads, .. } = context;
    let directory = reads.directory().await?;
    let adopted = find_all_groups(&directory, asked)?;
    for group in &adopted {
        if let Kind::Unsupported(why) = &group.kind {
            let (reason, _) = ProblemKind::UnsupportedGroup(why.clone()).reason_and_fix();
            return Err(Error::refused(format!("{} cannot be adopted: {reason}", group.name())));
        }
    }
    // A tagged instance leaves each opted-in group that it does not name, so those count too.
    let groups =
        Vec::from_iter(adopted.iter().copied().chain(directory.opted_in().filter(|group| !adopted.contains(group))));
    let mut groups_read = reads.read(&adopted, &[Need::Targets, Need::Members]).await?;
    groups_read.extend(reads.read(&groups[adopted.len()..], &[Need::Targets]).await?);
    groups_read.iter_mut().for_each(|read| read.targets.retain(|listed| listed.health != Health::Draining));
    let is_listed = |read: &GroupRead, each: &Candidate| {
        let hosts = read.group.hosts_of(&each.instance);
        read.targets.iter().any(|listed| hosts.iter().any(|(host, _)| *host == listed.target.endpoint.host))
    };
    let listed = groups_read.iter().flat_map(|read| read.candidates.iter().filter(|each| is_listed(read, each)));
    let candidates = BTreeMap::from_iter(listed.map(|each| (each.id(), each.as_ref())));

    let mut adoption = Adoption::default();
    let mut registered: BTreeMap<&InstanceId, Vec<Registered>> = BTreeMap::new();
    for GroupRead { group, targets, .. } in &groups_read {
        let owners = Owners::new(&directory, group, candidates.values().copied());
        let is_ignored = |host| directory.policy(&group.id).is_some_and(|policy| policy.ignores(host));
        for listed in targets.iter().filter(|listed| !is_ignored(&listed.target.endpoint.host)) {
            match owners.of(&listed.target) {
                Some(Owner { ownership: Ownership::AddressAlone { has_twins: true }, .. }) => {
                    adoption.warnings.push(format!(
                        "instances in several VPCs have {} of {}: tag the right one yourself",
                        listed.target.endpoint,
                        group.name()
                    ))
                }
                Some(owner) if owner.candidate.is_attached_to(group) == Some(true) => {
                    let (name, scaling) = (group.name(), owner.candidate.instance.scaling_group().unwrap_or_default());
                    adoption.warn_once(format!(
                        "the Auto Scaling group {scaling:?} fills {name} by itself, so its instances need no tag for it"
                    ));
                }
                Some(owner) => registered.entry(owner.candidate.id()).or_default().push((group, listed)),
                None if adopted.contains(&group) => adoption.warnings.push(format!(
                    "{} in {} is no instance here, so no instance's tag can keep it",
                    listed.target.endpoint,
                    group.name()
                )),
                None => {}
            }
        }
    }
    for candidate in candidates.values() {
        if let Some(registered) = registered.get(candidate.id()) {
            adoption.add(candidate, registered, &groups, &directory, &reconciler.settings.keys);
        }
    }
    let listed = Vec::from_iter(candidates.values().copied());
    let proposals = groups_read[..adopted.len()].iter().map(|read| groups::proposal(read, &directory, &listed));
    adoption.groups = proposals.flatten().collect();
    for (group, key) in adoption.groups.iter().flat_map(|each| each.too_long().map(|key| (&each.group, key))) {
        adoption.warnings.push(format!("the {key} that is proposed for {group} is too long for a tag: shorten it"));
    }
    let text = match format {
        Format::Terraform => print::terraform(&adoption, &adopted),
        Format::Aws => print::commands(&adoption),
    };
    Ok(Output::new(text?, &adoption))
}

impl Adoption {
    fn warn_once(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    fn add(
        &mut self,
        candidate: &Candidate,
        registered: &[Registered],
        groups: &[&Group],
        directory: &Directory,
        keys: &Keys,
    ) {
        let id = candidate.id();
        if let InstanceStatus::Departing(why) = &candidate.status {
            return self
                .warnings
                .push(format!("{id} is left as it is, since a tagged instance is deregistered when {why}"));
        }
        let named = |group: &Group| {
            candidate.ports_in(group, directory).into_iter().map(|port| port.or(group.port)).collect::<Vec<_>>()
        };
        for group in groups {
            let is_registered =
                |port| registered.iter().any(|(at, listed)| at.id == group.id && listed.target.endpoint.port == port);
            if named(group).into_iter().any(|port| !is_registered(port)) {
                self.warnings.push(format!("{id} already names {} on a port where it is not registered", group.name()));
            }
        }
        let mut new = Vec::new();
        for (group, listed) in registered {
            if directory.policy(&group.id).is_some_and(|policy| !policy.admits(candidate.instance.profile.as_deref())) {
                self.warn_once(format!("{} does not admit the profile of {id}, and will remove it", group.name()));
            }
            let endpoint = &listed.target.endpoint;
            let port = if endpoint.port == group.port { None } else { endpoint.port };
            let interface = directory.policy(&group.id).and_then(|policy| policy.interface.clone().ok()).unwrap_or(0);
            if !group.target_for(&candidate.instance, port, interface).is_ok_and(|target| target.endpoint == *endpoint)
            {
                self.warnings.push(format!("{endpoint} in {} is not on interface {interface} of {id}", group.name()));
            } else if !named(group).contains(&endpoint.port) {
                new.push((*group, port));
            }
        }
        if !new.is_empty() {
            if let Some(scaling) = candidate.instance.scaling_group() {
                self.warn_once(format!("give the Auto Scaling group {scaling:?} the same tags, propagated at launch, or its next instances will lack them"));
            }
            let (name, tags) =
                (candidate.instance.name().map(str::to_owned), tags_for(candidate, &new, directory, keys));
            match tags {
                Some(tags) => self.instances.push(Retag { instance: id.clone(), name, tags }),
                None => self
                    .warnings
                    .push(format!("{id} is left as it is, since {} is too long to make keys from", keys.groups)),
            }
        }
    }
}
