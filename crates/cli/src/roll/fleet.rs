//! Finds the instances that a roll is about, and refuses batches that could never get through.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use humantime::format_duration;
use targetsync_core::command_line::CommandLine;
use targetsync_core::judge::groups_to_search;
use targetsync_core::model::{Directory, Health, InstanceId, Registration};
use targetsync_core::plan::{Candidate, Lookup, Ruling, first_batch_held};
use targetsync_core::roll::{Skip, Skips, ToRoll};
use targetsync_engine::cloud::{Cloud, Operator};
use targetsync_engine::reconcile::{PacedReader, View, time_to_read};

use super::planned::{self, Planned};
use super::terraform::Terraform;
use crate::Context;
use crate::args::RollArgs;
use crate::lookup::{distinct, find_all_groups, find_instances, identify_all};
use crate::output::{Error, Note, count};

/// What is known of a roll's instances, for their commands and for what is printed.
#[derive(Clone, Default)]
pub struct Fleet {
    /// With a plan, an instance that has ended may not be among them.
    pub candidates: BTreeMap<InstanceId, Rc<Candidate>>,
    pub skipped: BTreeMap<InstanceId, (Rc<Candidate>, Skip)>,
    pub skips: Skips,
    /// With a plan, each instance's address in it.
    pub addresses: BTreeMap<InstanceId, String>,
    /// How many of the plan's instances in groups were not chosen.
    pub left_out: usize,
    /// What the roll leaves out, though its user may expect it in.
    pub notes: Vec<Note>,
    /// They, and the other instances of their groups.
    by_name: BTreeMap<String, BTreeSet<InstanceId>>,
}

/// Some instances that are to be rolled, and their groups.
pub struct Found {
    pub to_roll: Vec<ToRoll>,
    pub views: Vec<View>,
}

impl Fleet {
    pub async fn find<C: Cloud>(
        reads: &PacedReader<'_, C>,
        args: &RollArgs,
        terraform: Option<&Terraform<'_>>,
    ) -> Result<(Self, Found), Error> {
        let (directory, mut fleet) = (reads.directory().await?, Self::default());
        fleet.skips = Skips {
            asked: identify_all(reads, &args.skips).await?.into_iter().collect(),
            // Terraform knows better than a tag who has a plan's change.
            change: args.change.clone().filter(|_| terraform.is_none()),
            leaves_stopped_ones: !args.groups.is_empty(),
        };
        let members = members(reads, &directory, args, &mut fleet.notes).await?;
        let mut ids = identify_all(reads, &args.instances).await?;
        ids.extend(members.iter().map(|each| each.id().clone()));
        let (mut planned, mut candidates) = (Vec::new(), members);
        if let Some(terraform) = terraform {
            planned = planned::find(reads, terraform, &mut fleet.notes).await?;
            ids = chosen(&planned, ids, args)?;
            candidates = reads.candidates(&ids).await?;
        } else if args.groups.is_empty() {
            candidates = find_instances(reads, &ids).await?;
        }
        if terraform.is_none() && candidates.iter().all(|each| each.is_ending()) {
            let message = "every instance that is named has ended: name their successors, or their --group";
            return Err(Error::refused(message));
        }

        let candidates = fleet.without_the_skipped(candidates);
        ids.retain(|id| !fleet.skipped.contains_key(id));
        fleet.check_skips(reads, &ids).await?;
        let mut found = fleet.add(reads, &ids, candidates).await?;
        let ranks = BTreeMap::from_iter(planned.iter().map(|each| (&each.id, each.dependencies)));
        found.to_roll.iter_mut().for_each(|each| each.rank = ranks.get(&each.id).copied().unwrap_or_default());
        fleet.left_out = planned.len().saturating_sub(ids.len() + fleet.skipped_as(Skip::Stopped).count());
        fleet.addresses = planned.into_iter().map(|each| (each.id, each.address)).collect();
        Ok((fleet, found))
    }

    fn without_the_skipped(&mut self, mut found: Vec<Rc<Candidate>>) -> Vec<Rc<Candidate>> {
        for each in &found {
            match self.skips.of(each) {
                Some(why) => self.skipped.insert(each.id().clone(), (each.clone(), why)),
                None => self.skipped.remove(each.id()),
            };
        }
        found.retain(|each| !self.skipped.contains_key(each.id()));
        found
    }

    pub fn skipped_as(&self, cause: Skip) -> impl Iterator<Item = &InstanceId> {
        self.skipped.iter().filter(move |(_, (_, why))| *why == cause).map(|(id, _)| id)
    }

    /// A `--skip` that misses may have been meant for an instance that would now be rolled.
    async fn check_skips<C: Cloud>(&self, reads: &PacedReader<'_, C>, to_roll: &[InstanceId]) -> Result<(), Error> {
        let missed = Vec::from_iter(self.skips.asked.iter().filter(|id| !self.skipped.contains_key(id)).cloned());
        if let Some(stray) = find_instances(reads, &missed).await?.iter().find(|each| !each.is_ending()) {
            return Err(Error::not_found(format!("--skip names {}, which is not in this roll", stray.id())));
        }
        if to_roll.is_empty() && !self.skipped.is_empty() && self.skipped_as(Skip::HasTheChange).next().is_none() {
            return Err(Error::refused(match self.skips.asked.is_empty() {
                true => "every member is stopped, and --group leaves those out: name them",
                false => "--skip leaves no running instance to roll",
            }));
        }
        Ok(())
    }

    /// Adds the members that run, and are not `known`.
    pub async fn add_new_members<C: Cloud>(
        &mut self,
        reads: &PacedReader<'_, C>,
        args: &RollArgs,
        known: &BTreeSet<InstanceId>,
    ) -> Result<Found, Error> {
        let mut joined = members(reads, &*reads.directory().await?, args, &mut Vec::new()).await?;
        joined.retain(|each| !known.contains(each.id()));
        let joined = self.without_the_skipped(joined);
        let ids = Vec::from_iter(joined.iter().map(|each| each.id().clone()));
        self.add(reads, &ids, joined).await
    }

    pub async fn read_again<C: Cloud>(&mut self, reads: &PacedReader<'_, C>, ids: &[InstanceId]) -> Result<(), Error> {
        self.add(reads, ids, reads.candidates(ids).await?).await.map(drop)
    }

    async fn add<C: Cloud>(
        &mut self,
        reads: &PacedReader<'_, C>,
        ids: &[InstanceId],
        found: Vec<Rc<Candidate>>,
    ) -> Result<Found, Error> {
        let directory = reads.directory().await?;
        let groups = distinct(found.iter().flat_map(|candidate| candidate.groups(&directory)));
        let views = if groups.is_empty() { Vec::new() } else { reads.whole_views(&groups).await? };
        self.candidates.extend(found.into_iter().map(|each| (each.id().clone(), each)));
        self.by_name = by_name(
            self.candidates
                .values()
                .chain(self.skipped.values().map(|(each, _)| each))
                .chain(views.iter().flat_map(|view| &view.read.candidates)),
        );

        let targets = targets_by_instance(&views);
        let to_roll = |id| {
            ToRoll::new(id, self.candidates.get(id).map(AsRef::as_ref), targets.get(id).map_or(&[], Vec::as_slice))
        };
        Ok(Found { to_roll: ids.iter().map(to_roll).collect(), views })
    }

    /// Refuses a batch that would wait for a floor, or for a deregistration delay, until its time ran out.
    pub async fn check_groups<C: Operator>(
        &self,
        context: &Context<'_, C>,
        views: &[View],
        batches: &[Vec<InstanceId>],
        args: &RollArgs,
    ) -> Result<(), Error> {
        let directory = context.reads.directory().await?;
        for View { read, decisions, .. } in views {
            let (id, group) = (&read.group.id, read.group.name());
            let attributes = match &read.attributes {
                // A lender's role may be from before it could read this, and the gate then goes on as if it were off.
                Lookup::Failed(_) => context.reads.elb(id, || context.reconciler.cloud.attributes(id)).await?,
                read => read.found().copied().unwrap_or_default(),
            };
            if let Some((index, hold)) = read.ask(&directory, |snapshot| first_batch_held(snapshot, batches)) {
                let smaller = if batches[index].len() > 1 { "use a smaller --batch, " } else { "" };
                let (number, (reason, fix)) = (index + 1, hold.reason_and_fix());
                return Err(Error::refused(format!(
                    "{group} can never spare batch {number}: at best {reason}; {smaller}{fix}"
                )));
            }
            let mut listed =
                decisions.iter().filter(|each| each.health.is_some_and(|health| health != Health::Draining));
            if listed.any(|each| each.instance.as_ref().is_some_and(|id| self.candidates.contains_key(id))) {
                let delay = attributes.deregistration_delay;
                if !delay.is_zero() && delay >= args.timeout {
                    let delay = format_duration(delay);
                    return Err(Error::refused(format!(
                        "{group} takes {delay} to drain a target: give a longer --timeout than that"
                    )));
                }
            }
        }
        Ok(())
    }

    /// The same for the search of the groups, which each batch needs.
    pub fn check_search(&self, directory: &Directory, args: &RollArgs) -> Result<(), Error> {
        let one_of_each_vpc =
            BTreeMap::from_iter(self.candidates.values().map(|each| (&each.instance.vpc, &each.instance)));
        let groups = one_of_each_vpc.values().map(|each| groups_to_search(each, directory).count()).max().unwrap_or(0);
        match time_to_read(groups) {
            time if time > args.timeout => Err(Error::refused(format!(
                "a drain must search {groups} groups, which takes {}: give a longer --timeout than that",
                format_duration(time)
            ))),
            _ => Ok(()),
        }
    }

    /// Its `Name` tag, or else its address in the plan.
    fn name(&self, id: &InstanceId) -> Option<&str> {
        self.candidates.get(id).and_then(|each| each.instance.name()).or(self.addresses.get(id).map(String::as_str))
    }

    /// Another instance of the roll, or of its groups, that has the same `Name` tag.
    pub fn namesake_of(&self, id: &InstanceId) -> Option<&InstanceId> {
        self.by_name.get(self.candidates.get(id)?.instance.name()?)?.iter().find(|other| *other != id)
    }

    /// What each line of its command's output begins with.
    pub fn label(&self, id: &InstanceId) -> String {
        match self.name(id) {
            Some(name) if self.namesake_of(id).is_none() => name.to_owned(),
            Some(name) => format!("{name} ({id})"),
            None => id.to_string(),
        }
    }

    pub fn in_words(&self, ids: &[InstanceId]) -> String {
        let one = |id: &InstanceId| {
            let names = [
                self.candidates.get(id).and_then(|each| each.instance.name()),
                self.addresses.get(id).map(String::as_str),
            ];
            let names = Vec::from_iter(names.into_iter().flatten());
            if names.is_empty() { id.to_string() } else { format!("{id} ({})", names.join(", ")) }
        };
        Vec::from_iter(ids.iter().map(one)).join(", ")
    }

    /// Begins a line with the names of the instances that it mentions.
    pub fn with_names(&self, line: &str) -> String {
        let ids = line.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').filter_map(|word| word.parse().ok());
        let names = Vec::from_iter(BTreeSet::from_iter(ids.filter_map(|id| self.name(&id))));
        if names.is_empty() { line.to_owned() } else { format!("{}: {line}", names.join(", ")) }
    }
}

fn by_name<'a>(candidates: impl Iterator<Item = &'a Rc<Candidate>>) -> BTreeMap<String, BTreeSet<InstanceId>> {
    let mut found = BTreeMap::<_, BTreeSet<_>>::new();
    for each in candidates.filter(|each| !each.is_terminated()) {
        each.instance.name().inspect(|name| _ = found.entry(name.to_string()).or_default().insert(each.id().clone()));
    }
    found
}

/// For each instance, the targets that it asks for: as ELB lists them, or `None`.
fn targets_by_instance(views: &[View]) -> BTreeMap<&InstanceId, Vec<Option<&Registration>>> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for View { read, decisions, .. } in views {
        let listed = read.targets.iter().filter(|each| each.health != Health::Draining);
        let listed = BTreeMap::from_iter(listed.map(|each| (&each.target.endpoint, each)));
        for decision in decisions.iter().filter(|each| each.ruling != Ruling::Leaving) {
            let target = decision.endpoint().and_then(|endpoint| listed.get(endpoint)).copied();
            decision.instance.iter().for_each(|id| found.entry(id).or_default().push(target));
        }
    }
    found
}

/// Names, or the members of a group, choose among a plan's instances.
fn chosen(planned: &[Planned], asked: Vec<InstanceId>, args: &RollArgs) -> Result<Vec<InstanceId>, Error> {
    if asked.is_empty() {
        return Ok(planned.iter().map(|each| each.id.clone()).collect());
    }
    let by_id =
        BTreeMap::from_iter(planned.iter().flat_map(|each| [(&each.approved_id, &each.id), (&each.id, &each.id)]));
    let mut seen = BTreeSet::new();
    let found = Vec::from_iter(
        asked.iter().filter_map(|id| by_id.get(id)).filter(|id| seen.insert(**id)).map(|id| (*id).clone()),
    );
    match asked.iter().find(|id| !by_id.contains_key(id)) {
        Some(id) if args.groups.is_empty() => {
            Err(Error::not_found(format!("the plan does not interrupt {id}, or it is in no group")))
        }
        _ if found.is_empty() => Err(Error::not_found("the plan interrupts no member of that --group".into())),
        _ => Ok(found),
    }
}

async fn members<C: Cloud>(
    reads: &PacedReader<'_, C>,
    directory: &Directory,
    args: &RollArgs,
    notes: &mut Vec<Note>,
) -> Result<Vec<Rc<Candidate>>, Error> {
    if args.groups.is_empty() {
        return Ok(Vec::new());
    }
    let mut all = BTreeMap::new();
    for view in reads.views(&find_all_groups(directory, &args.groups)?, None).await? {
        let group = &view.read.group;
        let is_member = |each: &&Rc<Candidate>| !each.is_ending() && !each.ports_in(group, directory).is_empty();
        let members = view.read.candidates.iter().filter(is_member);
        let members = BTreeMap::from_iter(members.map(|each| (each.id().clone(), each.clone())));
        if members.is_empty() {
            let (name, status) = (group.name(), CommandLine::targetsync(["status"]));
            return Err(Error::not_found(format!("no instance's tags name {name}: see `{status}`")));
        }
        let listed = view.decisions.iter().filter(|each| each.health.is_some() && each.ruling != Ruling::Leaving);
        let others = listed.filter(|each| each.instance.as_ref().is_none_or(|id| !members.contains_key(id))).count();
        if others > 0 {
            let reason = format!("{} has {} that no member stands behind", group.name(), count(others, "target"));
            let adopt = CommandLine::targetsync(["adopt", group.id.in_full()]);
            notes.push(Note::new(
                "not_rolled",
                reason,
                format!("to roll those too, tag their instances as `{adopt}` shows"),
            ));
        }
        all.extend(members);
    }
    Ok(all.into_values().collect())
}
