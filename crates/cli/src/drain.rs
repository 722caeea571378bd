//! `drain` and `undrain`: ask the gate, and print what it did.

use std::collections::{BTreeMap, BTreeSet};

use targetsync_core::judge::{Asker, DrainKind, DrainRequest, Proof, ReadyTerms, Until};
use targetsync_core::model::{DrainNote, InstanceId};
use targetsync_engine::cloud::Operator;
use targetsync_engine::gate::{Gate, time_for_writes};
use targetsync_engine::reconcile::Report;
use targetsync_engine::settings::Settings;

use super::args::{CommonDrainArgs, DrainArgs, UndrainArgs};
use super::lookup::{find_instances, identify_all};
use super::output::{Error, Output, count};
use super::progress::Progress;
use super::{Context, far_deadline, stack, sweep};

pub async fn drain<C: Operator>(context: &Context<'_, C>, args: &DrainArgs) -> Result<Output, Error> {
    let (progress, wait) = (Progress::default(), args.common.wait && !args.dry_run);
    let show = |lacking: &str| progress.show(lacking);
    let mut gate = Gate::new(context.reconciler, Some(args.common.timeout), far_deadline(), &show);
    let ids = tagged_instances(context, &args.common, args.dry_run).await?;
    let earlier_notes =
        if args.lasts.is_none() { notes_of_earlier_drains(context, &ids).await? } else { BTreeMap::new() };
    if args.dry_run || (!wait && args.lasts.is_none()) {
        gate.set_timeout(time_for_writes(context.reconciler));
    }
    let note = note(context, args.reason.as_deref()).await?;
    let request = DrainRequest {
        kind: match args.lasts {
            None => DrainKind::ForGood { is_forced: args.force },
            lasts => DrainKind::Timed { lasts },
        },
        until: if wait { Until::Settled } else { Until::Written },
        allows_other_groups: args.allow_other_groups,
        note: note.as_ref(),
        earlier_notes: &earlier_notes,
        gate: None,
    };
    let drained =
        if args.dry_run { gate.preview_drain(&ids, request).await } else { gate.drain(&ids, request).await.map(drop) };
    Ok(conclude(&gate.report, drained.err().map(Error::from), wait.then(|| how_far_out(ids.len(), &gate.report))))
}

async fn note<C: Operator>(context: &Context<'_, C>, reason: Option<&str>) -> Result<Option<DrainNote>, Error> {
    let Some(reason) = reason else { return Ok(None) };
    context.stack.check_reads(stack::NOTES)?;
    let caller = context.reads.unpaced(|| context.reconciler.cloud.caller()).await?;
    Ok(Some(DrainNote::of_caller(&caller, reason)))
}

/// Refuses an instance that is in a roll.
async fn notes_of_earlier_drains<C: Operator>(
    context: &Context<'_, C>,
    ids: &[InstanceId],
) -> Result<BTreeMap<InstanceId, DrainNote>, Error> {
    let read = context.reads.candidates(ids).await?;
    match read.iter().find_map(|each| Some((each.id(), each.roll_mark()?.roll))) {
        Some((id, mark)) => Err(Error::refused(format!("{id} is drained by {mark}: wait for that roll"))),
        None => Ok(read.iter().filter_map(|each| Some((each.id().clone(), each.persons_note()?.clone()))).collect()),
    }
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

pub async fn undrain<C: Operator>(
    context: &Context<'_, C>,
    UndrainArgs { common: args, force }: &UndrainArgs,
) -> Result<Output, Error> {
    let progress = Progress::default();
    let show = |lacking: &str| progress.show(lacking);
    let mut gate = Gate::new(context.reconciler, Some(args.timeout), far_deadline(), &show);
    let ids = tagged_instances(context, args, false).await?;
    if !args.wait {
        gate.set_timeout(time_for_writes(context.reconciler));
    }
    let until = if args.wait { Until::Settled } else { Until::Written };
    let request =
        ReadyTerms { until, asker: Asker::Person { is_forced: *force }, allows_no_group: true, ..ReadyTerms::GATE };
    Ok(match gate.ready(&ids, request).await {
        Ok(proof) => conclude(&gate.report, None, args.wait.then(|| how_far_in(&ids, &proof))),
        Err(error) => conclude(&gate.report, Some(error.into()), None),
    })
}

fn how_far_in(ids: &[InstanceId], proof: &[Proof]) -> String {
    let (idle, ready): (Vec<_>, Vec<_>) = ids.iter().partition(|id| proof.contains(&Proof::NoGroup((*id).clone())));
    let mut text: String = idle.iter().map(|id| format!("{id} is in no group, since its list is empty.\n")).collect();
    if !ready.is_empty() {
        text += &format!("{} ready.\n", count(ready.len(), "instance"));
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
    Context { reconciler, reads, .. }: &Context<'_, C>,
    args: &CommonDrainArgs,
    only_looks: bool,
) -> Result<Vec<InstanceId>, Error> {
    if !only_looks {
        refuse_in_a_dry_run(&reconciler.settings)?;
    }
    let ids = identify_all(reads, &args.instances).await?;
    let (candidates, directory) = (find_instances(reads, &ids).await?, reads.directory().await?);
    if let Some(candidate) = candidates.iter().find(|each| each.is_untagged(&directory)) {
        let (id, key) = (candidate.id(), &reconciler.settings.keys.groups);
        return Err(Error::refused(format!("{id} has no {key} tag, so nothing would put it back: tag it first")));
    }
    Ok(ids)
}
