//! `drain` and `undrain`: set the tag, and then take the path that its event would.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::sleep;

use super::args::{CommonDrainArgs, DrainArgs};
use super::lookup::{distinct, find_instances, identify_all};
use super::output::{Error, Output, count};
use super::places::{Place, find_places, unmanaged_groups};
use super::progress::Progress;
use super::{Context, far_deadline, sweep};
use crate::cloud::{Operator, TagWrite};
use crate::gate::{Gate, GateError, TimedDrain, WhenHeld};
use crate::model::{DRAIN_KEY, Drain, Goal, Health, InstanceId};
use crate::plan::{Candidate, is_searchable};
use crate::reconcile::{Inspector, Report};

/// How often, a second apart, EC2 is asked whether it shows the new tag.
const TAG_READS: usize = 15;

pub async fn drain<C: Operator>(context: &Context<'_, C>, args: &DrainArgs) -> Result<Output, Error> {
    let (inspector, wait) = (context.inspector, args.common.wait && !args.dry_run);
    let (ids, candidates) = tagged_instances(context, &args.common, args.dry_run).await?;
    let directory = inspector.directory().await?;
    // A caller who waits will stop the instance next, so then every opted-in group is searched, however many.
    let searched = (wait || is_searchable(&directory)).then(|| directory.opted_in()).into_iter().flatten();
    let named = candidates.iter().flat_map(|candidate| candidate.groups(&directory));
    let places = find_places(inspector, &directory, named.chain(searched), &candidates).await?;
    let stuck = places.iter().filter(|_| wait).find_map(stuck_error);

    let progress = Progress::default();
    let show = |lacking: &str| progress.show(lacking);
    let mut gate = Gate::new(context.reconciler, Some(args.common.timeout), far_deadline(), &show);
    gate.also_in = places.iter().map(|place| place.group.id.clone()).collect();
    let error = take_out(&mut gate, inspector, &ids, args, wait && stuck.is_none()).await.err().or(stuck);
    if error.is_some() || !gate.report.failures.is_empty() {
        return Ok(conclude(&gate.report, error, None));
    }

    // This search can take minutes, so it does not come before the drain. An opted-in group can keep the instance too:
    // as a stranger, or because Auto Scaling put it there.
    let drained = places.iter().filter(|_| wait).map(|place| place.group);
    let searched = unmanaged_groups(&directory, &candidates).chain(drained);
    Ok(match find_places(inspector, &directory, searched, &candidates).await {
        Ok(mut remaining) => {
            remaining.retain(|place| place.listed.health != Health::Draining);
            gate.report.problems.extend(remaining.iter().filter_map(Place::problem));
            conclude(&gate.report, None, wait.then(|| how_far_out(ids.len(), &remaining)))
        }
        Err(fault) => conclude(&gate.report, Some(fault.into()), None),
    })
}

fn how_far_out(instances: usize, remaining: &[Place]) -> String {
    let groups = distinct(remaining.iter().map(|place| place.group));
    let (instances, names) = (count(instances, "instance"), Vec::from_iter(groups.iter().map(|group| group.name())));
    match names[..] {
        [] => format!("{instances} out of every group.\n"),
        _ => format!("{instances} drained, but traffic can still come from {}.\n", names.join(", ")),
    }
}

async fn take_out<C: Operator>(
    gate: &mut Gate<'_, C>,
    inspector: &Inspector<'_, C>,
    ids: &[InstanceId],
    args: &DrainArgs,
    wait: bool,
) -> Result<(), Error> {
    match (args.lasts, args.dry_run) {
        (Some(_), true) => gate.report = gate.preview_drain(ids, args.lasts).await,
        (None, true) => gate.report = gate.preview(ids, Goal::Drained, Some(Drain::Indefinite)).await,
        (Some(_), false) => gate.drain(ids, TimedDrain { lasts: args.lasts, when_held: WhenHeld::Fail, wait }).await?,
        (None, false) => {
            set_tag(gate, inspector, ids, Drain::Indefinite).await?;
            gate.apply(ids, Goal::Drained).await;
            if wait && gate.report.failures.is_empty() {
                gate.until_drained(ids).await?;
            }
        }
    }
    Ok(())
}

/// For a target in a group that its instance names, and that cannot be written.
fn stuck_error(place: &Place) -> Option<Error> {
    let (reason, fix) = place.closed.as_ref().filter(|_| place.listed.health != Health::Draining)?.reason_and_fix();
    Some(Error::refused(format!("{} stays in {}: {reason}; {fix}", place.listed.target.endpoint, place.group.name())))
}

pub async fn undrain<C: Operator>(context: &Context<'_, C>, args: &CommonDrainArgs) -> Result<Output, Error> {
    let (ids, candidates) = tagged_instances(context, args, false).await?;
    let progress = Progress::default();
    let show = |lacking: &str| progress.show(lacking);
    let mut gate = Gate::new(context.reconciler, Some(args.timeout), far_deadline(), &show);
    set_tag(&gate, context.inspector, &ids, Drain::Off).await?;
    gate.apply(&ids, Goal::Serving).await;
    if !args.wait || !gate.report.failures.is_empty() {
        return Ok(sweep::output(&gate.report));
    }
    let (directory, mut done, mut ids) = (context.reconciler.directory(), String::new(), Vec::new());
    for candidate in candidates {
        match candidate.is_request_unseen() || candidate.asks_for_a_group(&directory) {
            true => ids.push(candidate.id().clone()),
            false => done += &format!("{} is in no group, since its list is empty.\n", candidate.id()),
        }
    }
    let mut served: Result<(), GateError> = Ok(());
    if !ids.is_empty() {
        served = gate.ready(&ids).await;
        done += &format!("{} serving.\n", count(ids.len(), "instance"));
    }
    Ok(conclude(&gate.report, served.err().map(Error::from), Some(done)))
}

/// `done` is said only if nothing went wrong.
fn conclude(report: &Report, error: Option<Error>, done: Option<String>) -> Output {
    let mut output = sweep::output(report);
    output.error = error.or(output.error);
    if output.error.is_none() {
        output.text += &done.unwrap_or_default();
    }
    output
}

async fn tagged_instances<C: Operator>(
    Context { reconciler, inspector, .. }: &Context<'_, C>,
    args: &CommonDrainArgs,
    only_looks: bool,
) -> Result<(Vec<InstanceId>, Vec<Rc<Candidate>>), Error> {
    if reconciler.settings.dry_run && !only_looks {
        return Err(Error::refused(
            "TARGETSYNC_DRY_RUN is on, and the deployed function would act on the tag: unset it",
        ));
    }
    let ids = identify_all(inspector, &args.instances).await?;
    let (candidates, directory) = (find_instances(inspector, &ids).await?, inspector.directory().await?);
    // The Spot request of a pending instance is not read, and may carry its tags.
    let is_unknown = |each: &&Rc<Candidate>| !each.tagging.tagged && !each.asks_for_a_group(&directory);
    if let Some(candidate) = candidates.iter().filter(is_unknown).find(|each| !each.is_request_unseen()) {
        let (id, key) = (candidate.id(), &reconciler.settings.keys.groups);
        return Err(Error::refused(format!(
            "{id} has no {key} tag, so nothing would put it back: tag it first (`targetsync adopt`)"
        )));
    }
    Ok((ids, candidates))
}

/// Returns once EC2 shows the change.
async fn set_tag<C: Operator>(
    gate: &Gate<'_, C>,
    inspector: &Inspector<'_, C>,
    ids: &[InstanceId],
    drain: Drain,
) -> Result<(), Error> {
    gate.write_tag(ids, if drain == Drain::Off { TagWrite::Delete } else { TagWrite::Set("true") }).await?;
    for _ in 0..TAG_READS {
        let mut behind = find_instances(inspector, ids).await?;
        behind.retain(|candidate| candidate.tagging.drain != Ok(drain));
        if behind.is_empty() {
            return Ok(());
        }
        // With its own tag gone, an instance takes its Spot request's. Only a tag of its own overrides that.
        let inheriting = behind.iter().filter(|candidate| drain == Drain::Off && candidate.tagging.drain_inherited);
        gate.write_tag(&Vec::from_iter(inheriting.map(|candidate| candidate.id().clone())), TagWrite::Set("false"))
            .await?;
        sleep(Duration::from_secs(1)).await;
    }
    Err(Error::new(
        "GateTimedOut",
        format!("{DRAIN_KEY} was changed, but EC2 does not show it yet: run the command again"),
    ))
}
