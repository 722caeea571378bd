//! The instances of a plan that a roll takes: those in a group that it would interrupt, as they are now.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use targetsync_core::judge::groups_to_search;
use targetsync_core::model::InstanceId;
use targetsync_core::plan::{Candidate, Need};
use targetsync_core::roll::is_in_a_group;
use targetsync_engine::cloud::Cloud;
use targetsync_engine::reconcile::PacedReader;

use super::process::quoted;
use super::terraform::{Plan, Resource, Terraform};
use crate::lookup::{check_accounts, distinct};
use crate::output::{Error, Note};

pub struct Planned {
    pub id: InstanceId,
    /// The one that the approved plan has at the address. An earlier roll may have replaced it.
    pub approved_id: InstanceId,
    pub address: String,
    pub dependencies: usize,
}

pub async fn find<C: Cloud>(
    reads: &PacedReader<'_, C>,
    terraform: &Terraform<'_>,
    notes: &mut Vec<Note>,
) -> Result<Vec<Planned>, Error> {
    check_is_whole(reads, &terraform.approved).await?;
    let interrupted = terraform.approved.changes().filter(|each| each.is_interrupted());
    let interrupted = Vec::from_iter(interrupted.filter_map(|each| Some((each, each.instance.as_ref()?))));
    let mut listed = read(reads, interrupted.iter().map(|(_, id)| (*id).clone())).await?;
    let has_ended = |(each, id): &&(&Resource, &InstanceId)| {
        each.is_to_roll() && listed.get(id).is_none_or(|found| found.is_ending())
    };
    let ended = Vec::from_iter(interrupted.iter().filter(has_ended).map(|(each, _)| each.address.as_str()));
    let current = terraform.instances_at(&ended).await.map_err(Error::refused)?;
    let successors = ended.iter().filter_map(|address| current.get(*address).cloned().flatten());
    listed.extend(read(reads, successors).await?);
    if listed.is_empty() && !ended.is_empty() && !current.values().any(Option::is_none) {
        let message =
            "EC2 lists none of the instances that the plan changes: check --region and --profile, or make a new plan";
        return Err(Error::not_found(message.into()));
    }

    let (in_a_group, mut found) =
        (those_in_a_group(reads, &Vec::from_iter(listed.values().cloned())).await?, Vec::new());
    for (resource, approved_id) in interrupted {
        let (address, is_alive) = (&resource.address, listed.get(approved_id).is_some_and(|each| !each.is_ending()));
        let now = current.get(address).filter(|_| resource.is_to_roll() && !is_alive);
        let id = now.and_then(Option::as_ref).unwrap_or(approved_id);
        let (reason, fix) = match listed.get(id) {
            Some(each) if !each.is_ending() && !in_a_group.contains(id) => continue,
            Some(each) if !resource.is_to_roll() && each.is_ending() => continue,
            Some(_) if !resource.is_to_roll() => (
                format!("the plan would only destroy {address} ({id}), which is in a group"),
                "drain it before a plain apply, unless the gate module does",
            ),
            None if now != Some(&None) => (
                format!("EC2 does not list {address} ({id}), so a plain apply would change it undrained"),
                "roll the plan in that instance's region and account too",
            ),
            _ => {
                let (id, approved_id, address) = (id.clone(), approved_id.clone(), address.clone());
                found.push(Planned { id, approved_id, address, dependencies: resource.dependencies });
                continue;
            }
        };
        notes.push(Note::new("not_rolled", reason, fix));
    }
    Ok(found)
}

/// A plain apply would restart those undrained, after a roll that said it was through.
async fn check_is_whole<C: Cloud>(reads: &PacedReader<'_, C>, plan: &Plan) -> Result<(), Error> {
    if plan.lacking.is_empty() {
        return Ok(());
    }
    let listed = Vec::from_iter(read(reads, plan.lacking.keys().cloned()).await?.into_values());
    let lacking =
        Vec::from_iter(those_in_a_group(reads, &listed).await?.iter().map(|id| format!("{} ({id})", plan.lacking[id])));
    if lacking.is_empty() {
        return Ok(());
    }
    let targets =
        plan.changes().filter(|each| each.is_to_roll()).map(|each| format!("-target={}", each.address).into());
    Err(Error::refused(format!(
        "the gate module's error has cut the plan short, so it says nothing of {}, which may change too. Roll a plan that is made with {} first, and then plan the whole again",
        lacking.join(", "),
        quoted(&Vec::from_iter(targets))
    )))
}

async fn read<C: Cloud>(
    reads: &PacedReader<'_, C>,
    ids: impl Iterator<Item = InstanceId>,
) -> Result<BTreeMap<InstanceId, Rc<Candidate>>, Error> {
    Ok(reads.candidates(&Vec::from_iter(ids)).await?.into_iter().map(|each| (each.id().clone(), each)).collect())
}

/// ELB is asked only about those whose tags do not say so.
pub async fn those_in_a_group<C: Cloud>(
    reads: &PacedReader<'_, C>,
    all: &[Rc<Candidate>],
) -> Result<BTreeSet<InstanceId>, Error> {
    let directory = reads.directory().await?;
    let to_seek =
        Vec::from_iter(all.iter().filter(|each| !each.is_terminated() && !is_in_a_group(each, &directory, &[])));
    to_seek.first().map_or(Ok(()), |one| check_accounts(&directory, &format!("{} may be in", one.id()), |_| true))?;
    let groups = distinct(to_seek.iter().flat_map(|each| groups_to_search(&each.instance, &directory)));
    let mut listing = reads.read(&groups, &[Need::Targets]).await?;
    listing.retain(|read| to_seek.iter().any(|each| read.targets_at(each).next().is_some()));
    let listing =
        reads.read(&Vec::from_iter(listing.iter().map(|read| &read.group)), &[Need::Targets, Need::Members]).await?;
    Ok(all.iter().filter(|each| is_in_a_group(each, &directory, &listing)).map(|each| each.id().clone()).collect())
}
