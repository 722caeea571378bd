//! `drain` and `undrain`: set the tag, and then take the path that its event would.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::sleep;

use super::args::DrainArgs;
use super::output::{Error, Output, count};
use super::wait::poll;
use super::{distinct, far_deadline, find_instances, sweep};
use crate::cloud::{IDS_PER_CALL, Operator};
use crate::model::{
    DRAIN_KEY, Directory, Endpoint, EventKind, Group, Health, InstanceEvent, InstanceId, Registration, TagChange,
};
use crate::plan::{Candidate, InstanceStatus, Owners, ProblemKind, Reason, Verdict, closed};
use crate::reconcile::{Inspector, Reconciler, Report, Trigger};

/// How often, a second apart, EC2 is asked whether it shows the new tag.
const TAG_READS: usize = 15;

pub async fn run<C: Operator>(
    reconciler: &Reconciler<C>,
    inspector: &Inspector<'_, C>,
    args: &DrainArgs,
    drain: bool,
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
    let candidates = set_tag(reconciler, inspector, &ids, drain).await?;

    let change = EventKind::TagsChanged(TagChange { is_edit: true, keys: vec![DRAIN_KEY.into()], tags: None });
    let trigger =
        |id: &InstanceId| Trigger::Instance(InstanceEvent { instance: id.clone(), kind: change.clone(), time: None });
    let report = reconciler.run(&Vec::from_iter(ids.iter().map(trigger)), far_deadline()).await;
    let mut output = sweep::output(&report);
    if args.wait && output.error.is_none() {
        let directory = inspector.directory().await?;
        let (waited, done) = match drain {
            true => (until_gone(inspector, &directory, &candidates, args.timeout).await, "out of every group"),
            false => (until_serving(inspector, &directory, &candidates, &report, args.timeout).await, "serving"),
        };
        match waited {
            Ok(()) => output.text += &format!("{} {done}.\n", count(ids.len(), "instance")),
            Err(error) => output.error = Some(error),
        }
    }
    Ok(output)
}

/// Returns the instances once EC2 shows the change.
async fn set_tag<C: Operator>(
    reconciler: &Reconciler<C>,
    inspector: &Inspector<'_, C>,
    ids: &[InstanceId],
    drain: bool,
) -> Result<Vec<Candidate>, Error> {
    let tag = async |ids: &[InstanceId], value| {
        for ids in ids.chunks(IDS_PER_CALL) {
            inspector.ec2(|| reconciler.cloud.tag_drain(ids, value)).await?;
        }
        Ok::<_, Error>(())
    };
    tag(ids, drain.then_some(true)).await?;
    for _ in 0..TAG_READS {
        let candidates = find_instances(inspector, ids).await?;
        let behind: Vec<&Candidate> =
            candidates.iter().filter(|candidate| candidate.tagging.drain != Ok(drain)).collect();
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

async fn until_gone<C: Operator>(
    inspector: &Inspector<'_, C>,
    directory: &Directory,
    candidates: &[Candidate],
    timeout: Duration,
) -> Result<(), Error> {
    let theirs = |group: &Group, targets: &[Registration]| -> Vec<Registration> {
        let owners = Owners::new(directory, group, candidates);
        targets.iter().filter(|listed| owners.of(&listed.target).is_some()).cloned().collect()
    };
    // Every opted-in group, however many: the next thing that the caller does is to stop the instance.
    let all = distinct(candidates.iter().flat_map(|candidate| candidate.groups(directory)).chain(directory.opted_in()));
    let mut groups = Vec::new();
    for (&group, targets) in all.iter().zip(inspector.targets(&all).await?) {
        let left = theirs(group, &targets);
        let shut = directory.policy(&group.id).and_then(|policy| closed(group, policy));
        if let (Some(why), Some(stuck)) = (shut, left.iter().find(|listed| listed.health != Health::Draining)) {
            return Err(stuck_error(&format!("{} stays in {}", stuck.target.endpoint, group.name()), &why));
        }
        groups.extend((!left.is_empty()).then_some(group));
    }
    let lacks = |group: &Group, targets: &[Registration]| {
        let left = theirs(group, targets);
        left.first().map(|listed| format!("{} is still {} in {}", listed.target.endpoint, listed.health, group.name()))
    };
    poll(inspector, &groups, timeout, lacks).await.map(drop)
}

async fn until_serving<C: Operator>(
    inspector: &Inspector<'_, C>,
    directory: &Directory,
    candidates: &[Candidate],
    report: &Report,
    timeout: Duration,
) -> Result<(), Error> {
    if let Some(problem) = report.problems.iter().find(|problem| !problem.kind.is_hold()) {
        return Err(stuck_error("not every group can serve it", &problem.kind));
    }
    if let Some(candidate) = candidates.iter().find(|candidate| candidate.status != InstanceStatus::Running) {
        return Err(Error(format!("{0} cannot serve yet: run `targetsync explain {0}`", candidate.id())));
    }
    let groups = distinct(candidates.iter().flat_map(|candidate| candidate.groups(directory)));
    let mut wanted: BTreeMap<_, Vec<Endpoint>> = BTreeMap::new();
    for view in inspector.views(&groups, Some(candidates)).await? {
        let ours = view.decisions.into_iter().filter(|decision| {
            let joins =
                decision.verdict == Verdict::Member || matches!(decision.verdict, Verdict::Change(Reason::Arrival(_)));
            joins && candidates.iter().any(|candidate| decision.instance.as_ref() == Some(candidate.id()))
        });
        wanted.insert(view.group.id, ours.filter_map(|decision| Some(decision.target?.endpoint)).collect());
    }
    let lacks = |group: &Group, targets: &[Registration]| {
        wanted[&group.id].iter().find_map(|endpoint| {
            let health = targets.iter().find(|listed| listed.target.endpoint == *endpoint).map(|listed| listed.health);
            let state = health.map_or("not registered".to_owned(), |health| health.to_string());
            (health != Some(Health::Healthy)).then(|| format!("{endpoint} is {state} in {}", group.name()))
        })
    };
    poll(inspector, &groups, timeout, lacks).await.map(drop)
}

fn stuck_error(what: &str, why: &ProblemKind) -> Error {
    let (reason, fix) = why.reason_and_fix();
    Error(format!("{what}: {reason}; {fix}"))
}
