//! One group to reconcile, with all that has been read for it.

use std::collections::BTreeSet;
use std::rc::Rc;

use futures_util::future::try_join;

use super::read::Reader;
use crate::cloud::Cloud;
use targetsync_core::model::{CallResult, Fault, FaultKind, Group, InstanceId, Registration};
use targetsync_core::plan::{Candidate, Evidence, Extent, Need, Plan, Snapshot, plan};

pub struct Task<'a, C> {
    pub reader: Reader<'a, C>,
    pub group: Group,
    pub dry_run: bool,
    targets: Vec<Registration>,
    /// A read that was made beside that of the tags, in case the planner needs it.
    targets_in_hand: Option<CallResult<Vec<Registration>>>,
    candidates: Vec<Rc<Candidate>>,
    evidence: Evidence,
}

/// How a task ended. Whoever set it decides which trigger a fault counts against.
#[derive(Default)]
pub struct TaskResult {
    pub made_changes: bool,
    /// Each fault, with the instances that it concerns. It has none where that cannot be told.
    pub faults: Vec<(Fault, BTreeSet<InstanceId>)>,
}

impl<'a, C: Cloud> Task<'a, C> {
    /// `tags_known` says whether this run has read the group's tags.
    pub fn for_group(reader: Reader<'a, C>, group: Group, tags_known: bool) -> Self {
        let scope = reader.shared.scope;
        let evidence = Evidence {
            extent: Extent::Group,
            tags_known,
            met: Vec::new(),
            events_in_batch: scope.event_count(),
            elb_is_throttling: reader.caller.in_account(group.lender()).elb_is_throttling(),
        };
        Self {
            reader,
            group,
            dry_run: scope.is_dry(),
            targets: Vec::new(),
            targets_in_hand: None,
            candidates: Vec::new(),
            evidence,
        }
    }

    /// `tags_fresh` says whether the group's tags have been read just now.
    pub fn for_instances(
        reader: Reader<'a, C>,
        group: Group,
        tags_fresh: bool,
        candidates: Vec<Rc<Candidate>>,
    ) -> Self {
        let mut task = Self { candidates, ..Self::for_group(reader, group, tags_fresh) };
        task.evidence.extent = Extent::Instances;
        task.evidence.met.extend(tags_fresh.then_some(Need::GroupTags));
        task
    }

    pub fn with_targets(self, targets_in_hand: Option<CallResult<Vec<Registration>>>) -> Self {
        Self { targets_in_hand, ..self }
    }

    pub fn dry_if(self, dry_run: bool) -> Self {
        Self { dry_run: self.dry_run || dry_run, ..self }
    }

    pub fn plan(&mut self) -> Plan {
        self.evidence.elb_is_throttling = self.reader.caller.in_account(self.group.lender()).elb_is_throttling();
        let (directory, candidates) =
            (self.reader.groups().directory(), Vec::from_iter(self.candidates.iter().map(Rc::as_ref)));
        let snapshot = Snapshot {
            directory: &directory,
            group: &self.group,
            is_retagged: self.reader.shared.scope.is_retagged(&self.group.id),
            targets: &self.targets,
            candidates: &candidates,
        };
        plan(snapshot, &self.evidence)
    }

    /// `has_written` tells that the targets are no longer as they were read.
    pub async fn read(&mut self, needs: Vec<Need>, has_written: bool) -> CallResult<()> {
        for need in needs {
            Box::pin(self.fetch(&need, has_written)).await?;
            self.evidence.met.push(need);
        }
        Ok(())
    }

    pub fn conclude(self, mut result: TaskResult) -> TaskResult {
        let is_asked_about = |id: &InstanceId| {
            self.evidence.extent == Extent::Group || self.reader.shared.scope.instances.contains_key(id)
        };
        let undecided = Vec::from_iter(
            self.candidates.iter().filter(|each| each.failed_read().is_some() && is_asked_about(each.id())),
        );
        if let Some(fault) = undecided.first().and_then(|candidate| candidate.failed_read()) {
            result.faults.push((fault.clone(), undecided.iter().map(|candidate| candidate.id().clone()).collect()));
        }
        // A group that has been deleted meanwhile needs nothing more, so that is no failure.
        if result.faults.iter().any(|(fault, _)| fault.kind == FaultKind::GroupGone) {
            self.reader.groups().cache.forget(&self.group.id);
            result.faults.clear();
        }
        result
    }

    async fn fetch(&mut self, need: &Need, has_written: bool) -> CallResult<()> {
        let (groups, instances, id) = (self.reader.groups(), self.reader.instances(), &self.group.id);
        match need {
            Need::GroupTags => groups.tags(id).await?,
            Need::Targets if let Some(read) = self.targets_in_hand.take() => self.targets = read?,
            Need::Targets if self.evidence.extent == Extent::Instances => self.targets = groups.targets(id).await?,
            Need::Targets => {
                let fleet = instances.tagged_fleet().await?;
                self.targets = groups.targets(id).await?;
                self.candidates = fleet.around(&self.group, groups.directory().policy(id), &self.targets);
            }
            Need::GroupNames => groups.list(self.reader.this_run()).await?,
            Need::GroupLabels => {
                groups.list(self.reader.this_run()).await?;
                groups.scan(self.reader.this_run(), |_| false).await?;
            }
            // The planner holds what rests on a lender that fails, and goes on with the rest.
            Need::Lenders => _ = groups.read_lenders(groups.lenders(), self.reader.this_run()).await,
            Need::Instances(ids) => {
                let read_again = instances.candidates(&Vec::from_iter(ids.iter().cloned())).await?;
                self.candidates.retain(|candidate| !ids.contains(candidate.id()));
                self.candidates.extend(read_again);
            }
            Need::Reclaims => self.add_new(instances.reclaimed_fleet().await.around(&self.group, None, &self.targets)),
            Need::Newcomers => {
                let fleet = instances.tagged_fleet().await?;
                self.add_new(fleet.around(&self.group, groups.directory().policy(id), &[]));
            }
            Need::WholeGroup(_) => {
                if has_written {
                    self.targets = try_join(groups.tags(id), groups.targets(id)).await?.1;
                }
                self.candidates = instances.behind(&self.targets).await?;
            }
        }
        Ok(())
    }

    /// What a listing says of an instance does not replace a read of it.
    fn add_new(&mut self, listed: Vec<Rc<Candidate>>) {
        let known: BTreeSet<InstanceId> = self.candidates.iter().map(|each| each.id().clone()).collect();
        self.candidates.extend(listed.into_iter().filter(|each| !known.contains(each.id())));
    }
}
