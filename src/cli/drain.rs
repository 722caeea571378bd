//! `drain` and `undrain`: set the tag, and then take the path that its event would.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::sleep;

use super::args::{CommonDrainArgs, DrainArgs};
use super::output::{Error, Output, count};
use super::progress::Progress;
use super::{distinct, far_deadline, find_instances, sweep};
use crate::cloud::{Operator, TagWrite};
use crate::gate::{Gate, TimedDrain, WhenHeld};
use crate::model::{DRAIN_KEY, Drain, Goal, GroupId, Health, InstanceId};
use crate::plan::{Candidate, Owners, ProblemKind, closed, is_searchable};
use crate::reconcile::{Inspector, Reconciler, Report};

/// How often, a second apart, EC2 is asked whether it shows the new tag.
const TAG_READS: usize = 15;

pub async fn drain<C: Operator>(
    reconciler: &Reconciler<C>,
    inspector: &Inspector<'_, C>,
    args: &DrainArgs,
) -> Result<Output, Error> {
    let DrainArgs { common, lasts, dry_run } = args;
    let (ids, candidates) = tagged_instances(reconciler, inspector, common, *dry_run).await?;
    let places = find_places(inspector, &candidates, common.wait).await?;
    let progress = Progress::default();
    let show = |lacking: &str| progress.show(lacking);
    let mut gate = Gate::new(reconciler, Some(common.timeout), far_deadline(), &show);
    gate.also_in = places.listed_in;
    if *dry_run {
        return Ok(sweep::output(&match lasts {
            Some(_) => gate.preview_drain(&ids, *lasts).await,
            None => gate.preview(&ids, Goal::Drained, Some(Drain::Indefinite)).await,
        }));
    }

    let wait = common.wait && places.stuck.is_none();
    let drained = if lasts.is_some() {
        gate.drain(&ids, TimedDrain { lasts: *lasts, when_held: WhenHeld::Fail, wait }).await
    } else {
        set_tag(&gate, inspector, &ids, Drain::Indefinite).await?;
        gate.apply(&ids, Goal::Drained).await;
        if wait && gate.report.failures.is_empty() { gate.until_drained(&ids).await } else { Ok(()) }
    };
    let error = drained.err().map(Error::from).or(places.stuck.filter(|_| common.wait));
    Ok(conclude(&gate.report, error, wait.then(|| format!("{} out of every group.\n", count(ids.len(), "instance")))))
}

pub async fn undrain<C: Operator>(
    reconciler: &Reconciler<C>,
    inspector: &Inspector<'_, C>,
    args: &CommonDrainArgs,
) -> Result<Output, Error> {
    let (ids, _) = tagged_instances(reconciler, inspector, args, false).await?;
    let progress = Progress::default();
    let show = |lacking: &str| progress.show(lacking);
    let mut gate = Gate::new(reconciler, Some(args.timeout), far_deadline(), &show);
    set_tag(&gate, inspector, &ids, Drain::Off).await?;
    gate.apply(&ids, Goal::Serving).await;
    if !args.wait || !gate.report.failures.is_empty() {
        return Ok(sweep::output(&gate.report));
    }
    let has_no_group = |id: &InstanceId| {
        gate.report.candidates.get(id).is_some_and(|each| !each.asks_for_a_group(&reconciler.directory()))
    };
    let (idle, ids): (Vec<_>, Vec<_>) = ids.into_iter().partition(has_no_group);
    let mut done: String = idle.iter().map(|id| format!("{id} is in no group, since its list is empty.\n")).collect();
    let mut error = None;
    if !ids.is_empty() {
        error = gate.ready(&ids).await.err().map(Error::from);
        done += &format!("{} serving.\n", count(ids.len(), "instance"));
    }
    Ok(conclude(&gate.report, error, Some(done)))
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
    reconciler: &Reconciler<C>,
    inspector: &Inspector<'_, C>,
    args: &CommonDrainArgs,
    only_looks: bool,
) -> Result<(Vec<InstanceId>, Vec<Rc<Candidate>>), Error> {
    if reconciler.settings.dry_run && !only_looks {
        return Err(Error("TARGETSYNC_DRY_RUN is on, and the deployed function would act on the tag: unset it".into()));
    }
    let ids = Vec::from_iter(args.instances.iter().cloned().collect::<BTreeSet<_>>());
    let candidates = find_instances(inspector, &ids).await?;
    let directory = inspector.directory().await?;
    if let Some(candidate) = candidates.iter().find(|each| !each.tagging.tagged && !each.asks_for_a_group(&directory)) {
        let (id, key) = (candidate.id(), &reconciler.settings.keys.groups);
        return Err(Error(format!(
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
    Err(Error(format!("{DRAIN_KEY} was changed, but EC2 does not show it yet: run the command again")))
}

#[derive(Default)]
struct Places {
    /// The groups that list any of the instances.
    listed_in: Vec<GroupId>,
    /// Says that one of them is in a group that cannot be written.
    stuck: Option<Error>,
}

/// A caller who waits will stop the instance next, so then every opted-in group is searched, however many.
async fn find_places<C: Operator>(
    inspector: &Inspector<'_, C>,
    candidates: &[Rc<Candidate>],
    thorough: bool,
) -> Result<Places, Error> {
    let directory = inspector.directory().await?;
    let searched = (thorough || is_searchable(&directory)).then(|| directory.opted_in()).into_iter().flatten();
    let groups = distinct(candidates.iter().flat_map(|candidate| candidate.groups(&directory)).chain(searched));
    let mut places = Places::default();
    for (&group, targets) in groups.iter().zip(inspector.targets(&groups).await?) {
        let owners = Owners::new(&directory, group, candidates.iter().map(Rc::as_ref));
        for listed in targets.iter().filter(|listed| owners.of(&listed.target).is_some()) {
            match directory.policy(&group.id).and_then(|policy| closed(group, policy)) {
                None => places.listed_in.push(group.id.clone()),
                Some(_) if listed.health == Health::Draining => {}
                Some(why) => {
                    places.stuck =
                        Some(stuck_error(&format!("{} stays in {}", listed.target.endpoint, group.name()), &why))
                }
            }
        }
    }
    Ok(places)
}

fn stuck_error(what: &str, why: &ProblemKind) -> Error {
    let (reason, fix) = why.reason_and_fix();
    Error(format!("{what}: {reason}; {fix}"))
}
