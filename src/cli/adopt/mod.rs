//! `adopt`: the tags that reproduce today's registrations.

mod print;

use std::collections::BTreeMap;

use serde::Serialize;

use super::args::{Format, GroupArg};
use super::output::{Error, Output};
use super::{distinct, find_groups};
use crate::cloud::Cloud;
use crate::model::{Directory, Group, Health, InstanceId, Keys, Kind, Registration, Selector, Tags, read_entries};
use crate::plan::{Candidate, InstanceStatus, Owner, Owners, ProblemKind, Proof};
use crate::reconcile::{Inspector, Reconciler};

/// EC2's limit on a tag's value.
const LONGEST_VALUE: usize = 256;

#[derive(Default, Serialize)]
struct Adoption {
    instances: Vec<Retag>,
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
type Seat<'a> = (&'a Group, &'a Registration);

pub async fn run<C: Cloud>(
    reconciler: &Reconciler<C>,
    inspector: &Inspector<'_, C>,
    asked: &[GroupArg],
    format: Format,
    profile: Option<&str>,
) -> Result<Output, Error> {
    let directory = inspector.directory().await?;
    let found: Result<Vec<_>, _> = asked.iter().map(|group| find_groups(&directory, group)).collect();
    let adopted = distinct(found?.into_iter().flatten());
    for group in &adopted {
        if let Kind::Unsupported(why) = &group.kind {
            let (reason, _) = ProblemKind::UnsupportedGroup(why.clone()).reason_and_fix();
            return Err(Error(format!("{} cannot be adopted: {reason}", group.name())));
        }
    }
    // A tagged instance leaves each opted-in group that it does not name, so those count too.
    let groups =
        Vec::from_iter(adopted.iter().copied().chain(directory.opted_in().filter(|group| !adopted.contains(group))));
    let mut lists = inspector.targets(&groups).await?;
    lists.iter_mut().for_each(|targets| targets.retain(|listed| listed.health != Health::Draining));
    let candidates = inspector.behind(&lists[..adopted.len()]).await?;

    let mut adoption = Adoption::default();
    let mut seats: BTreeMap<&InstanceId, Vec<Seat>> = BTreeMap::new();
    for (&group, targets) in groups.iter().zip(&lists) {
        let owners = Owners::new(&directory, group, candidates.iter().map(AsRef::as_ref));
        for listed in targets {
            match owners.of(&listed.target) {
                Some(Owner { proof: Proof::AddressAlone { has_twins: true }, .. }) => adoption.warnings.push(format!(
                    "instances in several VPCs have {} of {}: tag the right one yourself",
                    listed.target.endpoint,
                    group.name()
                )),
                Some(owner) if owner.candidate.is_attached_to(group) == Some(true) => {
                    let (name, scaling) = (group.name(), owner.candidate.instance.scaling_group().unwrap_or_default());
                    adoption.warn_once(format!(
                        "the Auto Scaling group {scaling:?} fills {name} by itself, so its instances need no tag for it"
                    ));
                }
                Some(owner) => seats.entry(owner.candidate.id()).or_default().push((group, listed)),
                None if adopted.contains(&group) => adoption.warnings.push(format!(
                    "{} in {} is no instance here, so no tag can keep it",
                    listed.target.endpoint,
                    group.name()
                )),
                None => {}
            }
        }
    }
    for candidate in &candidates {
        if let Some(seats) = seats.get(candidate.id()) {
            adoption.add(candidate, seats, &groups, &directory, &reconciler.settings.keys);
        }
    }
    let text = match format {
        Format::Terraform => print::terraform(&adoption),
        Format::Aws => print::commands(&adoption, reconciler.cloud.region(), profile),
    };
    Ok(Output::new(text?, &adoption))
}

impl Adoption {
    fn warn_once(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    fn add(&mut self, candidate: &Candidate, seats: &[Seat], groups: &[&Group], directory: &Directory, keys: &Keys) {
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
            let is_seated =
                |port| seats.iter().any(|(at, listed)| at.id == group.id && listed.target.endpoint.port == port);
            if named(group).into_iter().any(|port| !is_seated(port)) {
                self.warnings.push(format!("{id} already names {} on a port where it is not registered", group.name()));
            }
        }
        let mut new = Vec::new();
        for (group, listed) in seats {
            let endpoint = &listed.target.endpoint;
            let port = endpoint.port.filter(|_| endpoint.port != group.port);
            let interface = directory.policy(&group.id).and_then(|policy| policy.interface.clone().ok()).unwrap_or(0);
            if !group.target_for(&candidate.instance, port, interface).is_ok_and(|target| target.endpoint == *endpoint)
            {
                self.warnings.push(format!("{endpoint} in {} is not on interface {interface} of {id}", group.name()));
            } else if !named(group).contains(&endpoint.port) {
                new.push(selector(group, directory) + &port.map(|port| format!(":{port}")).unwrap_or_default());
            }
        }
        if !new.is_empty() {
            if let Some(scaling) = candidate.instance.scaling_group() {
                self.warn_once(format!("give the Auto Scaling group {scaling:?} the same tags, propagated at launch, or its next instances will lack them"));
            }
            let name = candidate.instance.name().map(str::to_owned);
            self.instances.push(Retag { instance: id.clone(), name, tags: pack(candidate, new, keys) });
        }
    }
}

/// The group's name or, where a balancer of the other kind shares that, its ARN.
fn selector(group: &Group, directory: &Directory) -> String {
    let namesakes = directory.resolve(&Selector::Name(group.name().to_owned()), None).unwrap_or_default();
    let prefix = namesakes.iter().find_map(|namesake| namesake.id.arn()?.rsplit_once(':')).map(|(prefix, _)| prefix);
    match (namesakes.len(), group.id.arn(), prefix) {
        (2.., Some(arn), _) => arn.to_owned(),
        (2.., None, Some(prefix)) => format!("{prefix}:loadbalancer/{}", group.name()),
        _ => group.name().to_owned(),
    }
}

/// Adds entries to the main key, and spills what does not fit into numbered keys that are free.
fn pack(candidate: &Candidate, new: Vec<String>, keys: &Keys) -> Tags {
    let own = &candidate.instance.tags;
    // A key of its own hides all of its Spot request's, so those entries come along.
    let kept = match candidate.tagging.entries_inherited {
        true => candidate.tagging.entries.clone(),
        false => own.get(&keys.groups).map(|value| read_entries(value)).unwrap_or_default(),
    };
    let mut values: Vec<String> = Vec::new();
    for entry in kept.into_iter().map(|entry| entry.text).chain(new) {
        match values.last_mut().filter(|value| value.chars().count() + 2 + entry.chars().count() <= LONGEST_VALUE) {
            Some(value) => *value += &format!(", {entry}"),
            None => values.push(entry),
        }
    }
    let spare = (2..).map(|number| format!("{}:{number}", keys.groups)).filter(|key| !own.contains_key(key));
    [keys.groups.clone()].into_iter().chain(spare).zip(values).collect()
}
