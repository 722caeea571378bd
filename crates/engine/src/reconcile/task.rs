//! One group to reconcile, with all that has been read for it.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::slice;

use targetsync_core::model::{CallResult, Fault, FaultKind, Group, InstanceId, Registration};
use targetsync_core::plan::{
    Candidate, Change, Evidence, Extent, GroupRead, Need, Plan, Snapshot, Suspects, is_still_wanted, plan,
};

use super::read::Reader;
use crate::cloud::Cloud;

pub struct Task<'a, C> {
    pub reader: Reader<'a, C>,
    pub read: GroupRead,
    pub dry_run: bool,
    extent: Extent,
    tags_known: bool,
    suspects: Suspects,
    /// Some group has turned out to be gone. ELB may go on listing it, so that is looked into only once.
    has_listed_again: bool,
    /// A read that was made beside that of the tags, in case the planner needs it.
    targets_in_hand: Option<CallResult<Vec<Registration>>>,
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
        let (read, dry_run) = (GroupRead::new(group), reader.shared.scope.is_dry());
        Self {
            reader,
            read,
            dry_run,
            extent: Extent::Group,
            tags_known,
            suspects: Suspects::new(),
            has_listed_again: false,
            targets_in_hand: None,
        }
    }

    /// `tags_fresh` says whether the group's tags have been read just now.
    pub fn for_instances(
        reader: Reader<'a, C>,
        group: Group,
        tags_fresh: bool,
        candidates: Vec<Rc<Candidate>>,
    ) -> Self {
        let mut task = Self { extent: Extent::Instances, ..Self::for_group(reader, group, tags_fresh) };
        task.read.candidates = candidates;
        task.read.met.extend(tags_fresh.then_some(Need::GroupTags));
        task
    }

    pub fn with_targets(self, targets_in_hand: Option<CallResult<Vec<Registration>>>) -> Self {
        Self { targets_in_hand, ..self }
    }

    pub fn dry_if(self, dry_run: bool) -> Self {
        Self { dry_run: self.dry_run || dry_run, ..self }
    }

    pub fn plan(&mut self) -> Plan {
        if !self.has_listed_again && !self.reader.groups().cache.has_listing(self.reader.remembered()) {
            self.has_listed_again = true;
            self.read.met.retain(|need| !matches!(need, Need::GroupNames | Need::GroupLabels));
        }
        let (scope, id) = (self.reader.shared.scope, &self.read.group.id);
        let evidence = Evidence {
            extent: self.extent,
            tags_known: self.tags_known,
            met: &self.read.met,
            suspects: &self.suspects,
            events_in_batch: scope.event_count(),
            elb_is_throttling: self.reader.caller.about(id).elb_is_throttling(),
        };
        let (directory, is_retagged) = (self.reader.groups().directory(), scope.is_retagged(id));
        let mut plan = self.read.ask(&directory, |snapshot| plan(Snapshot { is_retagged, ..snapshot }, &evidence));
        self.suspects.append(&mut plan.suspects);
        plan
    }

    pub fn still_wants(&self, change: &Change) -> bool {
        self.read.ask(&self.reader.groups().directory(), |snapshot| is_still_wanted(snapshot, change))
    }

    pub async fn read(&mut self, needs: Vec<Need>) -> CallResult<()> {
        for need in needs {
            if let Some(targets) = self.targets_in_hand.take_if(|_| need == Need::Targets) {
                self.read.targets = targets?;
                self.read.met.push(need);
            } else if let Some((_, fault)) = self.reader.read(&need, slice::from_mut(&mut self.read)).await.pop_first()
            {
                return Err(fault);
            }
        }
        Ok(())
    }

    pub fn conclude(self, mut result: TaskResult) -> TaskResult {
        let is_asked_about =
            |id: &InstanceId| self.extent == Extent::Group || self.reader.shared.scope.instances.contains_key(id);
        let undecided = Vec::from_iter(
            self.read.candidates.iter().filter(|each| each.failed_read().is_some() && is_asked_about(each.id())),
        );
        if let Some(fault) = undecided.first().and_then(|candidate| candidate.failed_read()) {
            result.faults.push((fault.clone(), undecided.iter().map(|candidate| candidate.id().clone()).collect()));
        }
        // A group that has been deleted meanwhile needs nothing more, so that is no failure.
        if result.faults.iter().any(|(fault, _)| fault.kind == FaultKind::GroupGone) {
            self.reader.groups().cache.forget(&self.read.group.id);
            result.faults.clear();
        }
        result
    }
}
