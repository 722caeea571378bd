//! Finds the instances that a roll is about, and cuts them into batches.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::terraform::TerraformPlan;
use crate::args::RollArgs;
use crate::lookup::{check_accounts, distinct, find_all_groups, find_instances, identify_all};
use crate::output::{Error, Note, count};
use targetsync_core::model::{Directory, InstanceId};
use targetsync_core::plan::{Candidate, Hold, ProblemKind, Ruling, ToRoll, batches, lasting_hold};
use targetsync_engine::cloud::Cloud;
use targetsync_engine::reconcile::Inspector;

pub struct Batches {
    pub candidates: Vec<Rc<Candidate>>,
    pub batches: Vec<Vec<InstanceId>>,
    /// What the roll leaves out, though its user may expect it in.
    pub notes: Vec<Note>,
}

impl Batches {
    pub async fn find<C: Cloud>(
        inspector: &Inspector<'_, C>,
        args: &RollArgs,
        plan: Option<&TerraformPlan>,
    ) -> Result<Self, Error> {
        let (directory, mut notes) = (inspector.directory().await?, Vec::new());
        let candidates = match plan {
            Some(plan) => planned(inspector, &directory, plan, &mut notes).await?,
            None if args.groups.is_empty() => named(inspector, &args.instances).await?,
            None => members(inspector, &directory, args, &mut notes).await?,
        };
        let planned = plan.iter().flat_map(|plan| &plan.instances);
        let stages = BTreeMap::from_iter(planned.map(|each| (&each.id, each.dependencies)));
        let to_roll = candidates
            .iter()
            .map(|candidate| ToRoll { candidate, stage: stages.get(candidate.id()).copied().unwrap_or_default() });
        let batches = batches(&Vec::from_iter(to_roll), args.batch.into(), args.instances.is_empty());
        Ok(Self { candidates, batches, notes })
    }

    /// Refuses a batch that would wait for a floor until its time ran out.
    pub async fn check_floors<C: Cloud>(&self, inspector: &Inspector<'_, C>, cloud: &C) -> Result<(), Error> {
        let directory = inspector.directory().await?;
        let groups = distinct(self.candidates.iter().flat_map(|candidate| candidate.groups(&directory)));
        if groups.is_empty() {
            return Ok(());
        }
        for view in inspector.views(&groups, None).await? {
            for (number, batch) in (1..).zip(&self.batches) {
                let hold = view.read.ask(&directory, |snapshot| lasting_hold(snapshot, batch, cloud.now()));
                if let Some(ProblemKind::Held(hold @ Hold::Floor { .. })) = hold.map(|problem| problem.kind) {
                    let (group, (reason, _)) = (view.read.group.name(), hold.reason_and_fix());
                    let smaller = if batch.len() > 1 { "use a smaller --batch, " } else { "" };
                    return Err(Error::refused(format!(
                        "{group} can never spare batch {number}: at best {reason}; {smaller}add members, or lower that floor"
                    )));
                }
            }
        }
        Ok(())
    }
}

async fn named<C: Cloud>(inspector: &Inspector<'_, C>, texts: &[String]) -> Result<Vec<Rc<Candidate>>, Error> {
    let ids = identify_all(inspector, texts).await?;
    Ok(in_the_order_of(&ids, find_instances(inspector, &ids).await?))
}

async fn members<C: Cloud>(
    inspector: &Inspector<'_, C>,
    directory: &Directory,
    args: &RollArgs,
    notes: &mut Vec<Note>,
) -> Result<Vec<Rc<Candidate>>, Error> {
    let mut ids = BTreeSet::new();
    for view in inspector.views(&find_all_groups(directory, &args.groups)?, None).await? {
        let is_member =
            |each: &&Rc<Candidate>| !each.is_ending() && !each.ports_in(&view.read.group, directory).is_empty();
        let members = BTreeSet::from_iter(view.read.candidates.iter().filter(is_member).map(|each| each.id().clone()));
        if members.is_empty() {
            return Err(Error::not_found(format!(
                "no instance's tags name {}: see `targetsync status`",
                view.read.group.name()
            )));
        }
        let listed = view.decisions.iter().filter(|each| each.health.is_some() && each.ruling != Ruling::Leaving);
        let others = listed.filter(|each| each.instance.as_ref().is_none_or(|id| !members.contains(id))).count();
        if others > 0 {
            let reason =
                format!("{} has {} that no member stands behind", view.read.group.name(), count(others, "target"));
            notes.push(Note::new("not_rolled", reason, "to roll those too, tag their instances (`targetsync adopt`)"));
        }
        ids.extend(members);
    }
    let ids = Vec::from_iter(ids);
    Ok(in_the_order_of(&ids, inspector.candidates(&ids).await?))
}

async fn planned<C: Cloud>(
    inspector: &Inspector<'_, C>,
    directory: &Directory,
    plan: &TerraformPlan,
    notes: &mut Vec<Note>,
) -> Result<Vec<Rc<Candidate>>, Error> {
    let ids = Vec::from_iter(plan.instances.iter().map(|each| each.id.clone()));
    let mut found = in_the_order_of(&ids, inspector.candidates(&ids).await?);
    if found.is_empty() && !ids.is_empty() {
        return Err(Error::not_found(
            "EC2 lists none of the instances that the plan changes: check --region and --profile, or make a new plan"
                .into(),
        ));
    }
    let listed: BTreeSet<&InstanceId> = found.iter().map(|candidate| candidate.id()).collect();
    for unlisted in plan.instances.iter().filter(|each| !listed.contains(&each.id)) {
        let reason = format!(
            "EC2 does not list {} ({}), so a plain apply would change it undrained",
            unlisted.address, unlisted.id
        );
        notes.push(Note::new("not_rolled", reason, "roll the plan in that instance's region and account too"));
    }
    for each in found.iter().filter(|each| !each.asks_for_a_group(directory)) {
        check_accounts(directory, &format!("{} may be in", each.id()), |lender| {
            each.may_ask_more_of(lender, directory)
        })?;
    }
    // A mistake in its tags may be all that keeps an instance from naming a group which lists it.
    found.retain(|each| {
        each.asks_for_a_group(directory) || each.is_request_unseen() || each.mistake(directory).is_some()
    });
    Ok(found)
}

fn in_the_order_of(ids: &[InstanceId], candidates: Vec<Rc<Candidate>>) -> Vec<Rc<Candidate>> {
    let mut by_id = BTreeMap::from_iter(candidates.into_iter().map(|each| (each.id().clone(), each)));
    ids.iter().filter_map(|id| by_id.remove(id)).collect()
}
