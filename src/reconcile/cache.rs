//! Reads the region's groups and their tags, and remembers them briefly.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::mem::discriminant;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use futures_util::future::{join, try_join};
use futures_util::{StreamExt, stream};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::lane::{Api, Lane};
use crate::cloud::{Answer, Cloud, Fault, FaultKind, GROUPS_PER_CALL};
use crate::model::{Directory, GroupId, Policy};

/// One sweep's interval: whatever an outdated label hides, the sweep finds no later.
const KEEP_FOR: Duration = Duration::from_secs(60);
const TAG_CALLS_AT_ONCE: usize = 8;
/// Beyond this many groups whose tags cannot be read, the fault is ELB's and not theirs.
const BROKEN_GROUPS: usize = 10;

#[derive(Clone, Copy)]
pub enum Age {
    Recent,
    ThisRun,
}

#[derive(Clone, Copy)]
struct Stamp {
    tick: u64,
    /// Wall time, which goes on while Lambda has the process frozen.
    at: SystemTime,
}

#[derive(Default)]
pub struct Cache {
    directory: RefCell<Rc<Directory>>,
    listed: Cell<Option<Stamp>>,
    tags_read: RefCell<BTreeMap<GroupId, Stamp>>,
    /// How often a group has turned out to be gone or relabelled.
    surprises: Cell<u64>,
    listing: Mutex<()>,
    scanning: Mutex<()>,
}

/// The groups whose tags could not be read.
pub type Unread = BTreeMap<GroupId, Fault>;

/// Cuts sorted IDs into what one `DescribeTags` can take.
pub fn batches(ids: &[GroupId]) -> impl Iterator<Item = &[GroupId]> {
    ids.chunk_by(|a, b| discriminant(a) == discriminant(b)).flat_map(|kind| kind.chunks(GROUPS_PER_CALL))
}

impl<'a, C: Cloud> Lane<'a, C> {
    /// What is known now.
    pub fn directory(&self) -> Rc<Directory> {
        self.cache().directory.borrow().clone()
    }

    pub fn surprises(&self) -> u64 {
        self.cache().surprises.get()
    }

    pub async fn list_groups(&self, age: Age) -> Answer<()> {
        let (cache, cloud) = (self.cache(), self.cloud());
        if self.is_within(age, cache.listed.get()) {
            return Ok(());
        }
        let _alone = cache.listing.lock().await;
        if self.is_within(age, cache.listed.get()) {
            return Ok(());
        }
        let (stamp, with_classic) = (self.stamp(), self.run.reconciler.settings.classic);
        let classic = async {
            match with_classic {
                true => self.pages(Api::ElbRead, |page| cloud.classic_balancers(page), |_| ()).await,
                false => Ok(Vec::new()),
            }
        };
        let target_groups = self.pages(Api::ElbRead, |page| cloud.target_groups(page), |_| ());
        let (mut groups, classic) = try_join(target_groups, classic).await?;
        groups.extend(classic);

        let (old, mut new) = (self.directory(), Directory::new(cloud.region(), with_classic, groups));
        cache.tags_read.borrow_mut().retain(|id, _| new.group(id).is_some());
        for id in cache.tags_read.borrow().keys() {
            if let Some(policy) = old.policy(id) {
                new.set_policy(id, policy.clone());
            }
        }
        cache.directory.replace(Rc::new(new));
        cache.listed.set(Some(stamp));
        Ok(())
    }

    /// Lists the groups and reads their tags, all of them or until `enough` is known.
    pub async fn scan_groups(&self, age: Age, enough: impl Fn(&Directory) -> bool) -> Answer<Unread> {
        self.list_groups(age).await?;
        let _alone = self.cache().scanning.lock().await;
        let mut delays = self.delays();
        loop {
            let started = Instant::now();
            let is_due = |id: &GroupId| !self.is_within(age, self.cache().tags_read.borrow().get(id).copied());
            let due: Vec<GroupId> = self.directory().groups().map(|group| group.id.clone()).filter(is_due).collect();
            let reads = batches(&due).map(|batch| async { self.clone().try_read_tags(batch).await });
            let mut reads = stream::iter(reads).buffer_unordered(TAG_CALLS_AT_ONCE);
            let mut unread = Unread::new();
            while unread.len() <= BROKEN_GROUPS && !enough(&self.directory()) {
                let Some(failed) = reads.next().await else { break };
                unread.extend(failed);
            }
            drop(reads);
            match unread.values().nth(BROKEN_GROUPS) {
                None => return Ok(unread),
                Some(fault) if fault.may_pass() && self.pause(started, &mut delays).await => {}
                Some(fault) => return Err(fault.clone()),
            }
        }
    }

    /// Reads one batch of tags afresh. A group that fails the call is singled out, and not waited for.
    pub async fn try_read_tags(&self, batch: &[GroupId]) -> Unread {
        let Err(fault) = self.fetch_tags(batch, |fault| fault.kind == FaultKind::Throttled).await else {
            return Unread::new();
        };
        match (batch, fault.kind) {
            ([id], FaultKind::GroupGone) => {
                self.forget_group(id);
                Unread::new()
            }
            ([_, _, ..], FaultKind::GroupGone | FaultKind::Passing) => {
                let (left, right) = batch.split_at(batch.len() / 2);
                let (left, right) = Box::pin(join(self.try_read_tags(left), self.try_read_tags(right))).await;
                left.into_iter().chain(right).collect()
            }
            _ => batch.iter().map(|id| (id.clone(), fault.clone())).collect(),
        }
    }

    /// Reads one group's tags afresh, with retries.
    pub async fn read_tags(&self, id: &GroupId) -> Answer<()> {
        self.fetch_tags(std::slice::from_ref(id), Fault::may_pass).await
    }

    pub fn forget_group(&self, id: &GroupId) {
        let cache = self.cache();
        cache.surprises.set(cache.surprises.get() + 1);
        cache.tags_read.borrow_mut().remove(id);
        Rc::make_mut(&mut cache.directory.borrow_mut()).remove(id);
    }

    async fn fetch_tags(&self, batch: &[GroupId], worth_retrying: fn(&Fault) -> bool) -> Answer<()> {
        let (cache, stamp) = (self.cache(), self.stamp());
        for (id, tags) in self.call_retrying(Api::ElbRead, worth_retrying, || self.cloud().group_tags(batch)).await? {
            let (policy, mut directory) = (Policy::read(&tags), cache.directory.borrow_mut());
            if directory.policy(&id).is_some_and(|old| old.labels != policy.labels) {
                cache.surprises.set(cache.surprises.get() + 1);
            }
            if directory.policy(&id) != Some(&policy) {
                Rc::make_mut(&mut directory).set_policy(&id, policy);
            }
            cache.tags_read.borrow_mut().insert(id, stamp);
        }
        Ok(())
    }

    fn cache(&self) -> &'a Cache {
        &self.run.reconciler.cache
    }

    fn stamp(&self) -> Stamp {
        Stamp { tick: self.run.reconciler.tick(), at: self.cloud().now() }
    }

    fn is_within(&self, age: Age, stamp: Option<Stamp>) -> bool {
        let is_recent = |at| self.run.started.duration_since(at).is_ok_and(|since| since < KEEP_FOR);
        stamp.is_some_and(|stamp| {
            stamp.tick > self.run.first_tick || (matches!(age, Age::Recent) && is_recent(stamp.at))
        })
    }
}
