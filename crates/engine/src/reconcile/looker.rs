//! Takes one look: reads what the judge needs, and asks it again.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures_util::future::{join, join_all};
use futures_util::{StreamExt, stream};

use super::inspect::GROUPS_AT_ONCE;
use super::read::{Reader, Since, Unread, batches};
use crate::cloud::Cloud;
use targetsync_core::judge::{Depth, Goal, Judgement, Listing, Look, LookNeed, Streaks, judge};
use targetsync_core::model::{CallResult, Fault, FaultKind, GroupId, InstanceId, Registration};
use targetsync_core::plan::Candidate;

/// By the account that has throttled a read.
type Throttled = RefCell<BTreeMap<Option<String>, Fault>>;

pub struct Looker<'a, C> {
    pub look: Look,
    reader: Reader<'a, C>,
    /// The listing of the groups, and their labels, must be newer than this.
    request_began: Since,
    /// The tags of a group whose targets are read must be newer than this.
    look_began: Since,
}

impl<'a, C: Cloud> Looker<'a, C> {
    /// Lists the groups, and reads the instances.
    pub async fn begin(reader: Reader<'a, C>, request_began: Since, ids: &[InstanceId]) -> CallResult<Self> {
        let (groups, now) = (reader.groups(), reader.caller.cloud.now());
        let look_began = groups.cache.henceforth();
        let (listed, found) = join(groups.list(request_began), reader.instances().for_proof().candidates(ids)).await;
        listed?;
        let look = Look {
            now,
            is_paused: false,
            directory: groups.cache.read_since(request_began),
            instances: found?.into_iter().map(|candidate| (candidate.id().clone(), candidate)).collect(),
            groups: BTreeMap::new(),
            failed_lenders: BTreeMap::new(),
            cleared: BTreeSet::new(),
            refused: BTreeSet::new(),
            streaks: Streaks::default(),
        };
        Ok(Self { look, reader, request_began, look_began })
    }

    /// Judges, and reads what the judge needs, until it needs nothing but groups that are not `wanted`.
    pub async fn judge(&mut self, goal: &Goal<'_>, wanted: impl Fn(&GroupId) -> bool) -> Judgement {
        loop {
            let judgement = judge(goal, &self.look);
            let (mut due, mut lenders) = (BTreeMap::new(), Vec::new());
            for need in &judgement.needs {
                match need {
                    LookNeed::Group(id, depth) if wanted(id) || self.look.groups.contains_key(id) => {
                        _ = due.insert(id.clone(), *depth)
                    }
                    LookNeed::Lender(lender) => lenders.push(lender),
                    LookNeed::Group(..) | LookNeed::EveryGroupsTags => {}
                }
            }
            if judgement.needs.contains(&LookNeed::EveryGroupsTags) {
                match self.reader.groups().scan(self.request_began, |_| false).await {
                    Ok(unread) => self.note_failures(unread),
                    Err(fault) => return Judgement::failed(fault),
                }
            } else if !lenders.is_empty() {
                let failed = self.reader.groups().read_lenders(lenders.into_iter(), self.request_began).await;
                self.look.failed_lenders.extend(failed);
            } else if due.is_empty() {
                return judgement;
            } else {
                Box::pin(self.read_groups(due)).await;
            }
            self.look.directory = self.reader.groups().cache.read_since(self.request_began);
        }
    }

    async fn read_groups(&mut self, due: BTreeMap<GroupId, Depth>) {
        let groups = self.reader.groups();
        let lacks_tags =
            |(id, depth): &(&GroupId, &Depth)| **depth >= Depth::Tags && !groups.cache.has_tags(id, self.look_began);
        let untagged = Vec::from_iter(due.iter().filter(lacks_tags).map(|(id, _)| id.clone()));
        let tags = join_all(batches(&untagged).map(|batch| groups.try_tags(batch)));

        let throttled = RefCell::new(BTreeMap::new());
        let reads = due.iter().map(async |(id, depth)| (id.clone(), self.read_group(id, *depth, &throttled).await));
        let (unread, listings) = join(tags, stream::iter(reads).buffered(GROUPS_AT_ONCE).collect::<Vec<_>>()).await;
        for (id, listing) in listings {
            if listing.as_ref().is_err_and(|fault| fault.kind == FaultKind::GroupGone) {
                groups.cache.forget(&id);
            }
            self.look.groups.insert(id, listing);
        }
        unread.into_iter().for_each(|unread| self.note_failures(unread));
    }

    async fn read_group(&self, id: &GroupId, depth: Depth, throttled: &Throttled) -> CallResult<Listing> {
        let (instances, directory) = (self.reader.instances(), &self.look.directory);
        let (targets, mut candidates) = match self.look.groups.get(id) {
            Some(Ok(known)) => (known.targets.clone(), known.candidates.clone()),
            _ => (self.read_targets(id, throttled).await?, Vec::new()),
        };
        if depth >= Depth::Members && candidates.is_empty() {
            candidates = instances.behind(&targets).await?;
            self.check_that_reads_agree(&candidates)?;
        }
        if let (Depth::Newcomers, Some(group)) = (depth, directory.group(id)) {
            let members = BTreeMap::from_iter(candidates.iter().map(|each| (each.id().clone(), each.is_departing())));
            let listed = instances.tagged_fleet().await?.around(group, directory.policy(id), &targets);
            self.check_that_reads_agree(&listed)?;
            for later in listed {
                match members.get(later.id()) {
                    None => candidates.push(later),
                    Some(was_departing) if *was_departing != later.is_departing() => return Err(unsettled(&later)),
                    Some(_) => {}
                }
            }
        }
        Ok(Listing { depth, targets, candidates })
    }

    /// The goal's instances are among a group's members too. If that later read differs, neither is believed.
    fn check_that_reads_agree(&self, members: &[Rc<Candidate>]) -> CallResult<()> {
        let differs =
            |later: &&Rc<Candidate>| self.look.instances.get(later.id()).is_some_and(|first| !first.agrees_with(later));
        members.iter().find(differs).map_or(Ok(()), |changed| Err(unsettled(changed)))
    }

    /// Once ELB has throttled one read, the others of that account are left for the next look.
    async fn read_targets(&self, id: &GroupId, throttled: &Throttled) -> CallResult<Vec<Registration>> {
        let account = id
            .account()
            .filter(|account| self.reader.shared.scope.settings.lenders.contains_key(*account))
            .map(String::from);
        if let Some(fault) = throttled.borrow().get(&account).cloned() {
            return Err(fault);
        }
        self.reader.groups().targets(id).await.inspect_err(|fault| {
            if fault.kind == FaultKind::Throttled {
                throttled.borrow_mut().insert(account, fault.clone());
            }
        })
    }

    fn note_failures(&mut self, unread: Unread) {
        self.look.groups.extend(unread.into_iter().map(|(id, fault)| (id, Err(fault))));
    }
}

fn unsettled(instance: &Candidate) -> Fault {
    Fault::new(FaultKind::Passing, "Unsettled", format!("two reads of {} differ", instance.id()))
}
