//! Finds the instances that a roll is about, cuts them into batches, and refuses batches that could never get through.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use humantime::format_duration;
use targetsync_core::model::{Directory, Health, InstanceId};
use targetsync_core::plan::{Candidate, Lookup, Ruling};
use targetsync_core::roll::{ToRoll, batches, first_batch_held};
use targetsync_engine::cloud::{Cloud, Operator};
use targetsync_engine::reconcile::{PacedReader, View};

use super::planned::{self, Planned};
use super::terraform::Terraform;
use crate::Context;
use crate::args::RollArgs;
use crate::lookup::{distinct, find_all_groups, find_instances, identify_all};
use crate::output::{Error, Note, count};

pub struct Batches {
    /// With a plan, an instance that has ended may not be among them.
    pub candidates: BTreeMap<InstanceId, Rc<Candidate>>,
    pub batches: Vec<Vec<InstanceId>>,
    /// With a plan, each instance's address in it.
    pub addresses: BTreeMap<InstanceId, String>,
    /// How many of the plan's instances in groups were not chosen.
    pub left_out: usize,
    /// What the roll leaves out, though its user may expect it in.
    pub notes: Vec<Note>,
    /// Their groups.
    views: Vec<View>,
    /// They, and the other instances of their groups.
    by_name: BTreeMap<String, BTreeSet<InstanceId>>,
}

impl Batches {
    pub async fn find<C: Cloud>(
        reads: &PacedReader<'_, C>,
        args: &RollArgs,
        terraform: Option<&Terraform<'_>>,
    ) -> Result<Self, Error> {
        let (directory, mut notes) = (reads.directory().await?, Vec::new());
        let mut ids = identify_all(reads, &args.instances).await?;
        if !args.groups.is_empty() {
            ids = members(reads, &directory, args, &mut notes).await?;
        }
        let mut planned = Vec::new();
        let found = match terraform {
            None => find_instances(reads, &ids).await?,
            Some(terraform) => {
                planned = planned::find(reads, &directory, terraform, &mut notes).await?;
                ids = chosen(&planned, ids, args)?;
                reads.candidates(&ids).await?
            }
        };
        let candidates = BTreeMap::from_iter(found.into_iter().map(|each| (each.id().clone(), each)));
        if terraform.is_none() && candidates.values().all(|each| each.is_ending()) {
            return Err(Error::refused(
                "every instance that is named has ended: name their successors, or their --group",
            ));
        }
        let groups = distinct(candidates.values().flat_map(|candidate| candidate.groups(&directory)));
        let views = if groups.is_empty() { Vec::new() } else { reads.whole_views(&groups).await? };

        let (serving, stages) =
            (serving(&views), BTreeMap::from_iter(planned.iter().map(|each| (&each.id, each.dependencies))));
        let to_roll = |id| ToRoll {
            id,
            candidate: candidates.get(id).map(AsRef::as_ref),
            serves: serving.contains(id),
            stage: stages.get(id).copied().unwrap_or_default(),
        };
        let batches = batches(&Vec::from_iter(ids.iter().map(to_roll)), &args.batch, !args.instances.is_empty());
        let left_out = planned.len().saturating_sub(ids.len());
        let addresses = planned.into_iter().map(|each| (each.id, each.address)).collect();
        let by_name = by_name(candidates.values().chain(views.iter().flat_map(|view| &view.read.candidates)));
        Ok(Self { candidates, batches, addresses, left_out, notes, views, by_name })
    }

    /// Refuses a batch that would wait for a floor, or for a deregistration delay, until its time ran out.
    pub async fn check_groups<C: Operator>(&self, context: &Context<'_, C>, args: &RollArgs) -> Result<(), Error> {
        let directory = context.reads.directory().await?;
        for View { read, decisions, .. } in &self.views {
            let (id, group) = (&read.group.id, read.group.name());
            let attributes = match &read.attributes {
                // A lender's role may be from before it could read this, and the gate then goes on as if it were off.
                Lookup::Failed(_) => context.reads.elb(id, || context.reconciler.cloud.attributes(id)).await?,
                read => read.found().copied().unwrap_or_default(),
            };
            if let Some((index, hold)) = read.ask(&directory, |snapshot| first_batch_held(snapshot, &self.batches)) {
                let smaller = if self.batches[index].len() > 1 { "use a smaller --batch, " } else { "" };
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

/// The instances that have a target, and none that is out or unhealthy.
fn serving(views: &[View]) -> BTreeSet<&InstanceId> {
    let decisions = views.iter().flat_map(|view| &view.decisions).filter(|each| each.ruling != Ruling::Leaving);
    let (healthy, others): (Vec<_>, Vec<_>) = decisions.partition(|each| each.health == Some(Health::Healthy));
    let [healthy, others] =
        [healthy, others].map(|some| BTreeSet::from_iter(some.into_iter().flat_map(|each| &each.instance)));
    &healthy - &others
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
) -> Result<Vec<InstanceId>, Error> {
    let mut ids = BTreeSet::new();
    for view in reads.views(&find_all_groups(directory, &args.groups)?, None).await? {
        let group = &view.read.group;
        let is_member = |each: &&Rc<Candidate>| !each.is_ending() && !each.ports_in(group, directory).is_empty();
        let members = BTreeSet::from_iter(view.read.candidates.iter().filter(is_member).map(|each| each.id().clone()));
        if members.is_empty() {
            return Err(Error::not_found(format!("no instance's tags name {}: see `targetsync status`", group.name())));
        }
        let listed = view.decisions.iter().filter(|each| each.health.is_some() && each.ruling != Ruling::Leaving);
        let others = listed.filter(|each| each.instance.as_ref().is_none_or(|id| !members.contains(id))).count();
        if others > 0 {
            let reason = format!("{} has {} that no member stands behind", group.name(), count(others, "target"));
            notes.push(Note::new("not_rolled", reason, "to roll those too, tag their instances (`targetsync adopt`)"));
        }
        ids.extend(members);
    }
    Ok(Vec::from_iter(ids))
}
