//! Finds the groups that concern some instances, and reconciles each pair once.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;

use super::handoff::find_and_work;
use crate::cloud::{Answer, Cloud, GROUPS_PER_CALL};
use crate::model::{Group, GroupId, InstanceId};
use crate::plan::{Candidate, DirectoryNeed, audit, audit_instance, is_searchable};
use crate::reconcile::journal::Journal;
use crate::reconcile::read::{Moment, Reader, Since, Unread, batches};
use crate::reconcile::report::Cause;
use crate::reconcile::task::{Task, TaskResult};

/// With no more groups than this, all of their tags cost so little that none is taken from before an event.
const FEW_GROUPS: usize = 2 * GROUPS_PER_CALL;
/// A group's tags are not read twice within this time for the same instances.
const JUST_READ: Duration = Duration::from_secs(1);

/// A group, the instances that concern it, and whether its tags have just been read.
type Visit = (Group, Vec<Rc<Candidate>>, bool);

pub async fn reconcile_groups_of<'a, C: Cloud>(
    candidates: Vec<Rc<Candidate>>,
    reader: Reader<'a, C>,
    journal: &Journal<'_>,
    reconcile: &impl AsyncFn(Task<'a, C>) -> TaskResult,
) {
    let (candidates, others): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|each| each.concerns_groups());
    journal.problems(others.iter().flat_map(|candidate| audit_instance(candidate)));
    if candidates.is_empty() {
        return;
    }
    let work = async |(group, candidates, tags_fresh): Visit| {
        let (id, everyone) = (group.id.clone(), BTreeSet::from_iter(candidates.iter().map(|each| each.id().clone())));
        for (fault, concerned) in reconcile(Task::for_instances(reader, group, tags_fresh, candidates)).await.faults {
            let concerned = if concerned.is_disjoint(&everyone) { everyone.clone() } else { concerned };
            journal.failure(Some(&id), fault, concerned.into_iter().map(Cause::Instance));
        }
    };
    let began = reader.groups().cache.this_moment();
    let mut search = Search { reader, candidates: &candidates, began, unread: Unread::new(), visited: BTreeSet::new() };
    find_and_work(async |visit| search.run(journal, visit).await, work).await;
}

struct Search<'a, C> {
    reader: Reader<'a, C>,
    candidates: &'a [Rc<Candidate>],
    began: Moment,
    unread: Unread,
    visited: BTreeSet<(GroupId, InstanceId)>,
}

impl<C: Cloud> Search<'_, C> {
    /// Starts from what is remembered, and reads more for as long as the planner needs it.
    async fn run(&mut self, journal: &Journal<'_>, visit: &dyn Fn(Visit)) {
        let groups = self.reader.groups();
        if let Err(fault) = groups.list(self.reader.remembered()).await {
            return journal.failure(None, fault, self.candidates.iter().map(|each| Cause::Instance(each.id().clone())));
        }
        let (mut met, mut read) = (DirectoryNeed::Nothing, Ok(()));
        loop {
            // After a failed read, each instance still visits the groups that are known.
            self.visit_new_groups(if read.is_ok() { met } else { met.max(DirectoryNeed::Names) }, visit).await;
            let need = self.candidates.iter().map(|candidate| candidate.directory_need(&groups.directory())).max();
            let Some(need) = need.filter(|need| *need > met && read.is_ok()) else { break };
            read = self.fetch(need).await;
            met = if read.is_ok() { need } else { met };
        }
        let directory = groups.directory();
        let (found, lost): (Vec<_>, Vec<_>) =
            self.candidates.iter().partition(|each| each.directory_need(&directory) <= met);
        journal.problems(found.into_iter().flat_map(|candidate| audit(candidate, &directory)));
        if let Err(fault) = read {
            journal.failure(None, fault, lost.into_iter().map(|candidate| Cause::Instance(candidate.id().clone())));
        }
    }

    async fn fetch(&mut self, need: DirectoryNeed) -> Answer<()> {
        let (groups, scope) = (self.reader.groups(), self.reader.shared.scope);
        let last_event = self.candidates.iter().map(|candidate| scope.events(candidate.id()).all_over_by()).max();
        let after_events = match self.candidates.iter().all(|candidate| candidate.may_rely_on_remembered_groups()) {
            true => self.reader.remembered_after(last_event.unwrap_or(scope.started)),
            false => self.reader.this_run(),
        };
        groups.list(after_events).await?;
        let are_few = groups.directory().groups().nth(FEW_GROUPS).is_none();
        let since = if are_few || need == DirectoryNeed::FreshLabels { after_events } else { self.reader.remembered() };
        self.unread = match need {
            DirectoryNeed::Nothing | DirectoryNeed::Names => Unread::new(),
            DirectoryNeed::OptIns => groups.scan(since, |directory| !is_searchable(directory)).await?,
            DirectoryNeed::Labels | DirectoryNeed::FreshLabels => groups.scan(since, |_| false).await?,
        };
        Ok(())
    }

    /// Reads the groups' tags afresh, twenty to a call. That also shows which remembered groups are gone.
    async fn visit_new_groups(&mut self, met: DirectoryNeed, visit: &dyn Fn(Visit)) {
        let (groups, new) = (self.reader.groups(), self.new_pairs(met));
        let hand_over = |id: &GroupId, tags_fresh| {
            if let Some(group) = groups.directory().group(id) {
                visit((group.clone(), new[id].clone(), tags_fresh));
            }
        };
        let just_now = Since::JustNow { asked: self.began, after: self.reader.caller.cloud.now() - JUST_READ };
        let mut due = Vec::new();
        for id in new.keys() {
            match (self.unread.contains_key(id), groups.cache.has_tags(id, just_now)) {
                (false, false) => due.push(id.clone()),
                (_, tags_fresh) => hand_over(id, tags_fresh),
            }
        }
        join_all(batches(&due).map(async |batch| {
            let unread = groups.try_tags(batch).await;
            batch.iter().for_each(|id| hand_over(id, !unread.contains_key(id)));
        }))
        .await;
    }

    fn new_pairs(&mut self, met: DirectoryNeed) -> BTreeMap<GroupId, Vec<Rc<Candidate>>> {
        let (directory, mut pairs) = (self.reader.groups().directory(), BTreeMap::<_, Vec<_>>::new());
        for candidate in self.candidates {
            // A group whose tags could not be read may have any label, and may have opted in.
            let unread = self.unread.keys().filter(|_| candidate.directory_need(&directory) >= DirectoryNeed::OptIns);
            for id in candidate.groups_to_visit(&directory, met).into_iter().map(|group| &group.id).chain(unread) {
                if self.visited.insert((id.clone(), candidate.id().clone())) {
                    pairs.entry(id.clone()).or_default().push(candidate.clone());
                }
            }
        }
        pairs
    }
}
