//! Finds the groups and instances that a person names.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::rc::Rc;

use super::args::{GroupArg, LONGEST_NAME};
use super::output::Error;
use targetsync_core::model::{Directory, Group, InstanceId, Selector, State, TEAM_KEY, Team, Unresolved};
use targetsync_core::plan::Candidate;
use targetsync_engine::cloud::{Cloud, Instances};
use targetsync_engine::reconcile::PacedReader;

pub fn find_groups<'a>(
    directory: &'a Directory,
    GroupArg { text, selector }: &GroupArg,
) -> Result<Vec<&'a Group>, Error> {
    let not_found = |advice: &str| Error::not_found(format!("{text:?} names no group: {advice}"));
    check_accounts(directory, &format!("{text:?} may name"), |lender| directory.may_hide(lender, selector))?;
    directory.resolve(selector, None).map_err(|why| match (why, directory.nearest(selector)) {
        (Unresolved::Ambiguous(names), _) => Error::ambiguous(format!("{text:?} could mean {}", names.join(" or "))),
        (Unresolved::Foreign, _) => Error::not_found(format!("{text:?} is in another region: pass --region")),
        (_, Some(near)) => not_found(&format!("did you mean {near}?")),
        (_, None) if directory.includes_classic() || matches!(selector, Selector::Label(_)) => {
            not_found("check it and the region")
        }
        (_, None) => not_found("check it and the region; a Classic Load Balancer needs TARGETSYNC_CLASSIC=true"),
    })
}

/// Fails if a lender that matters could not be read. `who` is followed by the words "a lender's group".
pub fn check_accounts(directory: &Directory, who: &str, matters: impl Fn(&str) -> bool) -> Result<(), Error> {
    match directory.faults(matters).next() {
        Some(fault) => Err(Error::new("LenderUnread", format!("{who} a lender's group: {fault}"))),
        None => Ok(()),
    }
}

pub fn find_all_groups<'a>(directory: &'a Directory, asked: &[GroupArg]) -> Result<Vec<&'a Group>, Error> {
    let found: Result<Vec<_>, _> = asked.iter().map(|group| find_groups(directory, group)).collect();
    Ok(distinct(found?.into_iter().flatten()))
}

/// Those that a sweep takes.
pub fn opted_in(directory: &Directory) -> Vec<&Group> {
    distinct(directory.groups().filter(|group| directory.is_in_reach(group) && !directory.is_left_alone(group)))
}

pub fn distinct<'a>(groups: impl IntoIterator<Item = &'a Group>) -> Vec<&'a Group> {
    let mut groups: Vec<&Group> = groups.into_iter().collect();
    groups.sort_by_key(|group| (group.name(), &group.id));
    groups.dedup_by_key(|group| &group.id);
    groups
}

/// A mistyped team would otherwise seem to have nothing wrong.
pub async fn check_team<C: Cloud>(reads: &PacedReader<'_, C>, team: &Team) -> Result<(), Error> {
    let (directory, fleet) = (reads.directory().await?, reads.fleet().await?);
    let of_groups = directory.groups().filter_map(|group| directory.team_of(&group.id));
    let known = BTreeSet::from_iter(of_groups.chain(fleet.iter().flat_map(|each| &each.tagging.team)).map(Team::name));
    if known.contains(team.name()) {
        return Ok(());
    }
    check_accounts(&directory, "the team may be that of", |_| true)?;
    let nearest = known.into_iter().min_by_key(|name| strsim::damerau_levenshtein(name, team.name()));
    let hint = nearest.map(|name| format!("; the nearest is {name:?}")).unwrap_or_default();
    Err(Error::not_found(format!("no group or instance has {TEAM_KEY} = {:?}{hint}", team.name())))
}

/// Takes an ID, a `Name` tag, a private address or a private DNS name.
pub async fn identify<C: Cloud>(reads: &PacedReader<'_, C>, text: &str) -> Result<InstanceId, Error> {
    only_one(text, find_by_anything(reads, text).await?)
}

/// An ID, or an instance that a search has found.
struct Match {
    id: InstanceId,
    state: Option<State>,
}

async fn find_by_anything<C: Cloud>(reads: &PacedReader<'_, C>, text: &str) -> Result<Vec<Match>, Error> {
    let plain = text.to_lowercase();
    if let Ok(id) = plain.parse() {
        return Ok(vec![Match { id, state: None }]);
    }
    // Some tools put the address or the DNS name in the Name tag, so that is always searched too.
    let mut found = reads.search(Instances::Named(text)).await?;
    if let Ok(address) = text.parse::<IpAddr>() {
        found.extend(reads.search(Instances::WithAddresses(&[address])).await?);
    } else if plain.contains('.') {
        found.extend(reads.search(Instances::WithDnsName(plain.trim_end_matches('.'))).await?);
    }
    let alive = found.into_iter().filter(|instance| instance.state != State::Terminated);
    let alive: BTreeMap<InstanceId, State> = alive.map(|instance| (instance.id, instance.state)).collect();
    Ok(alive.into_iter().map(|(id, state)| Match { id, state: Some(state) }).collect())
}

fn only_one(text: &str, matches: Vec<Match>) -> Result<InstanceId, Error> {
    match &matches[..] {
        [one] => Ok(one.id.clone()),
        [] => Err(Error::not_found(format!(
            "no instance has the ID, Name tag, private address or private DNS name {text:?}: check its exact spelling, --region and --profile"
        ))),
        several => {
            let ids = Vec::from_iter(several.iter().filter_map(|each| Some(format!("{} ({})", each.id, each.state?))));
            Err(Error::ambiguous(format!("{text:?} could mean {}: give the ID", ids.join(" or "))))
        }
    }
}

/// Each instance once, in the order in which they are named.
pub async fn identify_all<C: Cloud>(reads: &PacedReader<'_, C>, texts: &[String]) -> Result<Vec<InstanceId>, Error> {
    let (mut ids, mut seen) = (Vec::new(), BTreeSet::new());
    for text in texts {
        match text.contains(',') {
            true => ids.extend(identify_name_or_list(reads, text).await?),
            false => ids.push(identify(reads, text).await?),
        }
    }
    ids.retain(|id| seen.insert(id.clone()));
    Ok(ids)
}

/// Commas separate instances, unless the whole text is one's `Name` tag.
async fn identify_name_or_list<C: Cloud>(reads: &PacedReader<'_, C>, text: &str) -> Result<Vec<InstanceId>, Error> {
    let parts = Vec::from_iter(text.split(',').map(str::trim).filter(|part| !part.is_empty()));
    let mut listed = Vec::new();
    for part in &parts {
        listed.push(find_by_anything(reads, part).await?);
    }
    let fits_in_a_tag = text.chars().count() <= LONGEST_NAME;
    let named = if fits_in_a_tag { find_by_anything(reads, text).await? } else { Vec::new() };
    match named.first() {
        None if !parts.is_empty() => parts.iter().zip(listed).map(|(part, found)| only_one(part, found)).collect(),
        Some(one) if !parts.is_empty() && listed.iter().all(|found| !found.is_empty()) => Err(Error::ambiguous(
            format!("{text:?} is the Name tag of {}, and also a list of other instances: give the IDs", one.id),
        )),
        _ => Ok(vec![only_one(text, named)?]),
    }
}

pub async fn find_instances<C: Cloud>(
    reads: &PacedReader<'_, C>,
    ids: &[InstanceId],
) -> Result<Vec<Rc<Candidate>>, Error> {
    let candidates = reads.candidates(ids).await?;
    let listed = BTreeSet::from_iter(candidates.iter().map(|candidate| candidate.id()));
    match ids.iter().find(|id| !listed.contains(id)) {
        Some(id) => Err(Error::not_found(format!("EC2 does not list {id}: check the ID, --region and --profile"))),
        None => Ok(candidates),
    }
}
