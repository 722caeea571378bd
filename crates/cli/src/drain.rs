//! `drain` and `undrain`: ask the gate, and print what it did.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::args::{CommonDrainArgs, DrainArgs};
use super::lookup::{find_instances, identify_all};
use super::output::{Error, Output, count};
use super::places::{Place, find_places, unmanaged_groups};
use super::progress::Progress;
use super::{Context, far_deadline, sweep};
use targetsync_core::judge::{Ground, Proof, Until};
use targetsync_core::model::{CallResult, Group, Health, InstanceId};
use targetsync_core::plan::{Candidate, Problem};
use targetsync_engine::cloud::Operator;
use targetsync_engine::gate::{DrainRequest, Gate, GateError, Lasts, ReadyRequest, WRITES_WITHIN};
use targetsync_engine::reconcile::{Inspector, Report};
use targetsync_engine::settings::Settings;

pub async fn drain<C: Operator>(context: &Context<'_, C>, args: &DrainArgs) -> Result<Output, Error> {
    let (progress, wait) = (Progress::default(), args.common.wait && !args.dry_run);
    let show = |lacking: &str| progress.show(lacking);
    let timeout = if wait || args.lasts.is_some() { args.common.timeout } else { WRITES_WITHIN };
    let mut gate = Gate::new(context.reconciler, Some(timeout), far_deadline(), &show);
    let (ids, candidates) = tagged_instances(context, &args.common, args.dry_run).await?;
    if let Err(error) = take_out(&mut gate, &ids, args).await {
        return Ok(conclude(&gate.report, Some(error.into()), None));
    }
    // This search can take minutes, so it does not come before the drain.
    match targets_in_other_peoples_groups(context.inspector, &candidates).await {
        Ok(problems) => gate.report.problems.extend(problems),
        Err(fault) => return Ok(conclude(&gate.report, Some(fault.into()), None)),
    }
    Ok(conclude(&gate.report, None, wait.then(|| how_far_out(ids.len(), &gate.report))))
}

async fn take_out<C: Operator>(gate: &mut Gate<'_, C>, ids: &[InstanceId], args: &DrainArgs) -> Result<(), GateError> {
    let (lasts, wait) = (args.lasts.map_or(Lasts::Indefinitely, Lasts::For), args.common.wait);
    // A caller who waits will stop the instance next, so then every group of ours is searched, however many.
    let request = |until| DrainRequest { lasts, is_last: false, until, searches_all: wait };
    if args.dry_run {
        return gate.preview_drain(ids, request(Until::Written)).await;
    }
    // A drain for good takes the instances out wherever it can, even if the wait is then refused.
    if !wait || lasts == Lasts::Indefinitely {
        gate.drain(ids, request(Until::Written)).await?;
    }
    if wait {
        gate.report.problems.clear();
        gate.drain(ids, request(Until::Settled)).await?;
    }
    Ok(())
}

/// A group with no key of ours is none of the gate's business, but a person should hear of it.
pub async fn targets_in_other_peoples_groups<C: Operator>(
    inspector: &Inspector<'_, C>,
    candidates: &[Rc<Candidate>],
) -> CallResult<Vec<Problem>> {
    let directory = inspector.directory().await?;
    let is_not_ours = |group: &&Group| directory.policy(&group.id).is_some_and(|policy| !policy.has_a_key_of_ours);
    let groups = unmanaged_groups(&directory, candidates).filter(is_not_ours);
    let places = find_places(inspector, &directory, groups, candidates).await?;
    let attribute = |problem: Problem| {
        let candidate = candidates.iter().find(|each| Some(each.id()) == problem.instance.as_ref());
        problem.attributed(&directory, candidate.map(Rc::as_ref))
    };
    let kept = places.iter().filter(|place| place.listed.health != Health::Draining);
    Ok(kept.filter_map(Place::problem).map(attribute).collect())
}

/// After a drain, a problem with a target is one that its group keeps.
fn how_far_out(instances: usize, report: &Report) -> String {
    let kept = report.problems.iter().filter(|problem| problem.endpoint.is_some());
    let names: BTreeSet<&str> = kept.filter_map(|problem| Some(problem.group.as_ref()?.name())).collect();
    let instances = count(instances, "instance");
    match names.is_empty() {
        true => format!("{instances} out of every group.\n"),
        false => {
            format!("{instances} drained, but traffic can still come from {}.\n", Vec::from_iter(names).join(", "))
        }
    }
}

pub async fn undrain<C: Operator>(context: &Context<'_, C>, args: &CommonDrainArgs) -> Result<Output, Error> {
    let progress = Progress::default();
    let show = |lacking: &str| progress.show(lacking);
    let (until, timeout) = if args.wait { (Until::Settled, args.timeout) } else { (Until::Written, WRITES_WITHIN) };
    let mut gate = Gate::new(context.reconciler, Some(timeout), far_deadline(), &show);
    let (ids, _) = tagged_instances(context, args, false).await?;
    Ok(
        match gate
            .ready(&ids, ReadyRequest { until, ends_any_drain: true, allows_no_group: true, ..ReadyRequest::GATE })
            .await
        {
            Ok(proof) => conclude(&gate.report, None, args.wait.then(|| how_far_in(&ids, &proof))),
            Err(error) => conclude(&gate.report, Some(error.into()), None),
        },
    )
}

fn how_far_in(ids: &[InstanceId], proof: &[Proof]) -> String {
    let (idle, serving): (Vec<_>, Vec<_>) =
        ids.iter().partition(|id| proof.contains(&Proof::Of((*id).clone(), Ground::NoGroup)));
    let mut text: String = idle.iter().map(|id| format!("{id} is in no group, since its list is empty.\n")).collect();
    if !serving.is_empty() {
        text += &format!("{} serving.\n", count(serving.len(), "instance"));
    }
    text
}

/// `done` is said only if nothing went wrong.
fn conclude(report: &Report, error: Option<Error>, done: Option<String>) -> Output {
    let mut output = sweep::output(report, error);
    if output.error.is_none() {
        output.text += &done.unwrap_or_default();
    }
    output
}

pub fn refuse_in_a_dry_run(settings: &Settings) -> Result<(), Error> {
    match settings.dry_run {
        true => {
            Err(Error::refused("TARGETSYNC_DRY_RUN is on, and the deployed function would act on the tag: unset it"))
        }
        false => Ok(()),
    }
}

async fn tagged_instances<C: Operator>(
    Context { reconciler, inspector, .. }: &Context<'_, C>,
    args: &CommonDrainArgs,
    only_looks: bool,
) -> Result<(Vec<InstanceId>, Vec<Rc<Candidate>>), Error> {
    if !only_looks {
        refuse_in_a_dry_run(&reconciler.settings)?;
    }
    let ids = identify_all(inspector, &args.instances).await?;
    let (candidates, directory) = (find_instances(inspector, &ids).await?, inspector.directory().await?);
    // A Spot request that EC2 does not show yet may carry its tags.
    let is_unknown = |each: &&Rc<Candidate>| !each.tagging.tagged && !each.asks_for_a_group(&directory);
    if let Some(candidate) = candidates.iter().filter(is_unknown).find(|each| !each.is_request_unseen()) {
        let (id, key) = (candidate.id(), &reconciler.settings.keys.groups);
        return Err(Error::refused(format!(
            "{id} has no {key} tag, so nothing would put it back: tag it first (`targetsync adopt`)"
        )));
    }
    Ok((ids, candidates))
}
