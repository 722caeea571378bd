//! Finds the groups that concern some instances, and reconciles each pair once.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures_util::future::join_all;

use super::handoff::find_and_work;
use super::head_start::{EarlyReads, HeadStart, HeadStarts, JUST_READ};
use crate::cloud::{Cloud, GROUPS_PER_CALL};
use crate::reconcile::journal::Journal;
use crate::reconcile::read::{Moment, Reader, Since, Unread};
use crate::reconcile::report::Cause;
use crate::reconcile::task::{Task, TaskResult};
use targetsync_core::model::{Account, CallResult, Directory, GroupId, InstanceId};
use targetsync_core::plan::{Candidate, DirectoryNeed, audit, audit_instance, is_searchable};

/// With no more groups than this, all of their tags cost so little that none is taken from before an event.
const FEW_GROUPS: usize = 2 * GROUPS_PER_CALL;

/// One group to reconcile, for the instances that concern it.
struct Visit<'a> {
    group: GroupId,
    candidates: Vec<Rc<Candidate>>,
    tags: VisitTags<'a>,
}

enum VisitTags<'a> {
    JustRead,
    UnderWay(HeadStart<'a>),
    /// They could not be read with the others', so the group's own task tries.
    Unread,
}

pub async fn reconcile_groups_of<'a, C: Cloud>(
    candidates: Vec<Rc<Candidate>>,
    reader: Reader<'a, C>,
    head_starts: &HeadStarts<'a>,
    journal: &Journal<'_>,
    reconcile: &impl AsyncFn(Task<'a, C>) -> TaskResult,
) {
    let (candidates, others): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|each| each.concerns_groups());
    journal.problems(others.iter().flat_map(|candidate| audit_instance(candidate)));
    if let Some(fault) = others.iter().find_map(|each| each.failed_read()) {
        let undecided = others.iter().filter(|each| each.failed_read().is_some());
        journal.failure(None, fault.clone(), undecided.map(|each| Cause::Instance(each.id().clone())));
    }
    if candidates.is_empty() {
        return;
    }
    let work = async |visit: Visit<'a>| {
        let EarlyReads { tags_are_fresh, targets } = match visit.tags {
            VisitTags::JustRead => EarlyReads { tags_are_fresh: true, targets: None },
            VisitTags::UnderWay(reads) => reads.finish(&visit.group).await,
            VisitTags::Unread => EarlyReads::default(),
        };
        let Some(group) = reader.groups().directory().group(&visit.group).cloned() else { return };
        let everyone = BTreeSet::from_iter(visit.candidates.iter().map(|each| each.id().clone()));
        let task = Task::for_instances(reader, group, tags_are_fresh, visit.candidates).with_targets(targets);
        for (fault, concerned) in reconcile(task).await.faults {
            let concerned = if concerned.is_disjoint(&everyone) { everyone.clone() } else { concerned };
            journal.failure(Some(&visit.group), fault, concerned.into_iter().map(Cause::Instance));
        }
    };
    find_and_work(async |pass_on| search(reader, head_starts, &candidates, pass_on, journal).await, work).await;
}

/// Searches our own account and each lender side by side. One that fails counts against the instances that need it.
async fn search<'a, C: Cloud>(
    reader: Reader<'a, C>,
    head_starts: &HeadStarts<'a>,
    candidates: &[Rc<Candidate>],
    pass_on: &dyn Fn(Visit<'a>),
    journal: &Journal<'_>,
) {
    let (groups, blame) = (reader.groups(), |candidate: &Rc<Candidate>| Cause::Instance(candidate.id().clone()));
    let (began, met) = (groups.cache.this_moment(), DirectoryNeed::Nothing);
    if let Err(fault) = groups.list(reader.remembered()).await {
        return journal.failure(None, fault, candidates.iter().map(blame));
    }
    let searches = groups.accounts().map(async |account| {
        let (unread, visited) = Default::default();
        let mut search =
            AccountSearch { reader, account, head_starts, candidates, pass_on, began, met, unread, visited };
        (search.visit_all().await, search)
    });
    let (searches, mut lost) = (join_all(searches).await, BTreeSet::new());
    let directory = groups.directory();
    for (outcome, search) in searches {
        let Err(fault) = outcome else { continue };
        let needy = || candidates.iter().filter(|each| search.need_of(each, &directory) > search.met);
        lost.extend(needy().map(|each| each.id()));
        journal.failure(None, fault, needy().map(blame));
    }
    let found = candidates.iter().filter(|each| !lost.contains(each.id()));
    journal.problems(found.flat_map(|candidate| audit(candidate, &directory)));
}

/// The search of one account.
struct AccountSearch<'a, 's, C> {
    reader: Reader<'a, C>,
    /// `None` for our own.
    account: Option<&'a Account>,
    head_starts: &'s HeadStarts<'a>,
    candidates: &'s [Rc<Candidate>],
    pass_on: &'s dyn Fn(Visit<'a>),
    began: Moment,
    /// How much has been read about the account's groups.
    met: DirectoryNeed,
    /// The groups whose tags that read has left out.
    unread: Unread,
    visited: BTreeSet<(GroupId, InstanceId)>,
}

impl<'a, C: Cloud> AccountSearch<'a, '_, C> {
    /// Starts from what is remembered, and reads more for as long as the planner needs it.
    async fn visit_all(&mut self) -> CallResult<()> {
        loop {
            // Meanwhile, another account's search can tell more of what an instance's entries mean.
            while self.visit_new_groups(self.met).await {}
            let Some(need) = self.next_need() else { return Ok(()) };
            if let Err(fault) = self.read(need).await {
                // Each instance still visits the groups that are known.
                self.visit_new_groups(self.met.max(DirectoryNeed::Names)).await;
                return Err(fault);
            }
            self.met = need;
        }
    }

    fn need_of(&self, candidate: &Candidate, directory: &Directory) -> DirectoryNeed {
        candidate.directory_need(self.account.map(AsRef::as_ref), directory)
    }

    fn next_need(&self) -> Option<DirectoryNeed> {
        let directory = self.reader.groups().directory();
        self.candidates
            .iter()
            .map(|candidate| self.need_of(candidate, &directory))
            .max()
            .filter(|need| *need > self.met)
    }

    async fn read(&mut self, need: DirectoryNeed) -> CallResult<()> {
        let (groups, after_events) = (self.reader.groups(), self.after_the_events());
        groups.list(after_events).await?;
        let are_few = groups.directory().groups_in(self.account.map(AsRef::as_ref)).nth(FEW_GROUPS).is_none();
        if let Some(lender) = self.account {
            // A large lender's rate is not spent on a group that is newer than the last sweep. The next finds it.
            let since =
                if are_few || !self.may_rely_on_remembered_groups() { after_events } else { self.reader.remembered() };
            // The listing may have shown that the name is a new group of our own.
            return if self.next_need().is_some() { groups.read_lender(lender, since).await } else { Ok(()) };
        }
        let since = if are_few || need == DirectoryNeed::FreshLabels { after_events } else { self.reader.remembered() };
        self.unread = match need {
            DirectoryNeed::Nothing | DirectoryNeed::Names => Unread::new(),
            DirectoryNeed::OptIns => groups.scan(since, |directory| !is_searchable(directory, None)).await?,
            DirectoryNeed::Labels | DirectoryNeed::FreshLabels => groups.scan(since, |_| false).await?,
        };
        Ok(())
    }

    fn may_rely_on_remembered_groups(&self) -> bool {
        self.candidates.iter().all(|candidate| candidate.may_rely_on_remembered_groups())
    }

    fn after_the_events(&self) -> Since {
        if !self.may_rely_on_remembered_groups() {
            return self.reader.this_run();
        }
        let scope = self.reader.shared.scope;
        let last_event = self.candidates.iter().map(|candidate| scope.events(candidate.id()).all_over_by()).max();
        self.reader.remembered_after(last_event.unwrap_or(scope.started))
    }

    /// Waits for the groups' tags, which show which of the remembered groups are gone. Tells whether there were any.
    async fn visit_new_groups(&mut self, met: DirectoryNeed) -> bool {
        let (cache, new) = (self.reader.groups().cache, self.new_visits(met));
        let just_now = Since::JustNow { asked: self.began, after: self.reader.caller.cloud.now() - JUST_READ };
        let is_due =
            |id: &&GroupId| self.head_starts.has(id) || !(cache.has_tags(id, just_now) || self.unread.contains_key(id));
        let under_way = self.head_starts.take(self.reader, &Vec::from_iter(new.keys().filter(is_due).cloned()));
        let has_any = !new.is_empty();
        for (group, candidates) in new {
            let tags = match under_way.get(&group) {
                Some(reads) => VisitTags::UnderWay(reads.clone()),
                None if cache.has_tags(&group, just_now) => VisitTags::JustRead,
                None => VisitTags::Unread,
            };
            (self.pass_on)(Visit { group, candidates, tags });
        }
        join_all(under_way.values().map(HeadStart::tags)).await;
        has_any
    }

    /// Each group, with the instances that have not been there yet.
    fn new_visits(&mut self, met: DirectoryNeed) -> BTreeMap<GroupId, Vec<Rc<Candidate>>> {
        let (directory, mut visits) = (self.reader.groups().directory(), BTreeMap::<_, Vec<_>>::new());
        for candidate in self.candidates {
            let groups = candidate.groups_to_visit(self.account.map(AsRef::as_ref), &directory, met);
            let mut ids = Vec::from_iter(groups.into_iter().map(|group| &group.id));
            // A group whose tags could not be read may have any label, and may have opted in.
            if !self.unread.is_empty() && self.need_of(candidate, &directory) >= DirectoryNeed::OptIns {
                ids.extend(self.unread.keys());
            }
            for id in ids {
                if self.visited.insert((id.clone(), candidate.id().clone())) {
                    visits.entry(id.clone()).or_default().push(candidate.clone());
                }
            }
        }
        visits
    }
}
