//! `drain` and `undrain`: set the tag, and then take the path that its event would.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::sleep;

use super::args::DrainArgs;
use super::output::{Error, Output, count};
use super::wait::Polling;
use super::{distinct, far_deadline, find_instances, sweep};
use crate::cloud::{IDS_PER_CALL, Operator};
use crate::model::{DRAIN_KEY, Drain, EventKind, Goal, GroupId, Health, InstanceEvent, InstanceId, Request};
use crate::plan::{Candidate, InstanceStatus, Owners, ProblemKind, closed, is_searchable};
use crate::reconcile::{Inspector, Reconciler, Report, Trigger};

/// How often, a second apart, EC2 is asked whether it shows the new tag.
const TAG_READS: usize = 15;

pub async fn run<C: Operator>(
    reconciler: &Reconciler<C>,
    inspector: &Inspector<'_, C>,
    args: &DrainArgs,
    goal: Goal,
) -> Result<Output, Error> {
    if reconciler.settings.dry_run {
        return Err(Error("TARGETSYNC_DRY_RUN is on, and the deployed function would act on the tag: unset it".into()));
    }
    let ids = Vec::from_iter(args.instances.iter().cloned().collect::<BTreeSet<_>>());
    if let Some(candidate) = find_instances(inspector, &ids).await?.iter().find(|candidate| !candidate.tagging.tagged) {
        let (id, key) = (candidate.id(), &reconciler.settings.keys.groups);
        return Err(Error(format!(
            "{id} has no {key} tag, so nothing would put it back: tag it first (`targetsync adopt`)"
        )));
    }
    let candidates = set_tag(reconciler, inspector, &ids, goal == Goal::Drained).await?;
    let places = match goal {
        Goal::Drained => find_places(inspector, &candidates, args.wait).await?,
        Goal::Serving => Places::default(),
    };
    let kind = EventKind::Requested(Request { goal, also_in: places.listed_in, assumed: None });
    let trigger =
        |id: &InstanceId| Trigger::Instance(InstanceEvent { instance: id.clone(), kind: kind.clone(), time: None });
    let triggers = Vec::from_iter(ids.iter().map(trigger));

    let mut report = reconciler.run(&triggers, far_deadline()).await;
    let waited = match (args.wait && report.failures.is_empty(), places.stuck) {
        (false, _) => return Ok(sweep::output(&report)),
        (true, Some(stuck)) => Err(stuck),
        (true, None) => wait(reconciler, &triggers, goal, args.timeout, &mut report).await,
    };
    let mut output = sweep::output(&report);
    let done = if goal == Goal::Drained { "out of every group" } else { "serving" };
    match waited {
        Ok(()) if output.error.is_none() => output.text += &format!("{} {done}.\n", count(ids.len(), "instance")),
        waited => output.error = output.error.or(waited.err()),
    }
    Ok(output)
}

async fn wait<C: Operator>(
    reconciler: &Reconciler<C>,
    triggers: &[Trigger],
    goal: Goal,
    timeout: Duration,
    report: &mut Report,
) -> Result<(), Error> {
    let mut polling = Polling::new(timeout);
    while report.failures.is_empty() {
        if goal == Goal::Serving {
            refuse_what_cannot_serve(report)?;
        }
        let lacking = report.lacking(goal);
        if lacking.is_empty() {
            break;
        }
        polling.pause(&lacking.join("; ")).await?;
        report.continue_with(reconciler.run(triggers, far_deadline()).await);
    }
    Ok(())
}

/// Returns the instances once EC2 shows the change.
async fn set_tag<C: Operator>(
    reconciler: &Reconciler<C>,
    inspector: &Inspector<'_, C>,
    ids: &[InstanceId],
    drain: bool,
) -> Result<Vec<Rc<Candidate>>, Error> {
    let tag = async |ids: &[InstanceId], value| {
        for ids in ids.chunks(IDS_PER_CALL) {
            inspector.ec2(|| reconciler.cloud.tag_drain(ids, value)).await?;
        }
        Ok::<_, Error>(())
    };
    tag(ids, drain.then_some(true)).await?;
    for _ in 0..TAG_READS {
        let candidates = find_instances(inspector, ids).await?;
        let behind: Vec<_> = candidates
            .iter()
            .filter(|candidate| candidate.tagging.drain != Ok(if drain { Drain::Indefinite } else { Drain::Off }))
            .collect();
        if behind.is_empty() {
            return Ok(candidates);
        }
        // With its own tag gone, an instance takes its Spot request's. Only a tag of its own overrides that.
        let heirs = behind.iter().filter(|candidate| !drain && candidate.tagging.drain_inherited);
        tag(&Vec::from_iter(heirs.map(|candidate| candidate.id().clone())), Some(false)).await?;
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

fn refuse_what_cannot_serve(report: &Report) -> Result<(), Error> {
    if let Some(problem) = report.problems.iter().find(|problem| !problem.kind.is_hold()) {
        return Err(stuck_error("not every group can serve it", &problem.kind));
    }
    match report.candidates.values().find(|candidate| candidate.status != InstanceStatus::Running) {
        Some(candidate) => Err(Error(format!("{0} cannot serve yet: run `targetsync explain {0}`", candidate.id()))),
        None => Ok(()),
    }
}

fn stuck_error(what: &str, why: &ProblemKind) -> Error {
    let (reason, fix) = why.reason_and_fix();
    Error(format!("{what}: {reason}; {fix}"))
}
