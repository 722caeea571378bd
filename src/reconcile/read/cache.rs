//! Remembers the region's groups and their tags from one run to the next.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use tokio::sync::Mutex;

use crate::model::{Directory, GroupId, Policy};

/// One sweep's interval: whatever an outdated label hides, the sweep finds no later.
const KEEP_FOR: Duration = Duration::from_secs(60);

/// When a read began.
#[derive(Clone, Copy)]
pub struct Stamp {
    /// Orders moments, even on a clock that stands still between them.
    tick: u64,
    /// Wall time, which goes on while Lambda has the process frozen.
    time: SystemTime,
}

/// Which reads are new enough.
#[derive(Clone, Copy)]
pub struct Since {
    tick: u64,
    or_after: Option<SystemTime>,
    but_after: Option<SystemTime>,
}

impl Since {
    pub fn or_remembered(self, now: SystemTime) -> Self {
        Self { or_after: Some(now - KEEP_FOR), ..self }
    }

    /// Of the remembered reads, accepts only those made after this time.
    pub fn remembered_only_after(self, time: SystemTime) -> Self {
        Self { or_after: self.or_after.map(|earliest| earliest.max(time)), ..self }
    }

    pub fn but_after(self, time: SystemTime) -> Self {
        Self { but_after: Some(time), ..self }
    }

    fn accepts(self, stamp: Option<Stamp>) -> bool {
        stamp.is_some_and(|Stamp { tick, time }| {
            let is_new = tick > self.tick || self.or_after.is_some_and(|earliest| time > earliest);
            is_new && self.but_after.is_none_or(|earliest| time > earliest)
        })
    }
}

#[derive(Default)]
pub struct GroupCache {
    directory: RefCell<Rc<Directory>>,
    listed: Cell<Option<Stamp>>,
    tags_read: RefCell<BTreeMap<GroupId, Stamp>>,
    ticks: Cell<u64>,
    /// Held during a listing, and during a scan of tags, so that tasks which need the same one share it.
    pub listing: Mutex<()>,
    pub scanning: Mutex<()>,
}

impl GroupCache {
    pub fn directory(&self) -> Rc<Directory> {
        self.directory.borrow().clone()
    }

    /// The directory, without the tags that are not new enough.
    pub fn read_since(&self, since: Since) -> Rc<Directory> {
        let mut directory = self.directory();
        for (id, _) in self.tags_read.borrow().iter().filter(|(_, stamp)| !since.accepts(Some(**stamp))) {
            Rc::make_mut(&mut directory).forget_policy(id);
        }
        directory
    }

    pub fn stamp(&self, time: SystemTime) -> Stamp {
        Stamp { tick: self.tick(), time }
    }

    /// Accepts only reads that begin from now on.
    pub fn this_moment(&self) -> Since {
        Since { tick: self.tick(), or_after: None, but_after: None }
    }

    pub fn has_listing(&self, since: Since) -> bool {
        since.accepts(self.listed.get())
    }

    pub fn has_tags(&self, id: &GroupId, since: Since) -> bool {
        since.accepts(self.tags_read.borrow().get(id).copied())
    }

    /// Keeps the tags of the groups that are still there.
    pub fn set_listing(&self, mut new: Directory, stamp: Stamp) {
        let (old, mut tags_read) = (self.directory(), self.tags_read.borrow_mut());
        tags_read.retain(|id, _| new.group(id).is_some());
        for (id, policy) in tags_read.keys().filter_map(|id| Some((id, old.policy(id)?))) {
            new.set_policy(id, policy.clone());
        }
        self.directory.replace(Rc::new(new));
        self.listed.set(Some(stamp));
    }

    /// A slow answer does not replace a newer one.
    pub fn set_policy(&self, id: GroupId, policy: Policy, stamp: Stamp) {
        let (mut directory, mut tags_read) = (self.directory.borrow_mut(), self.tags_read.borrow_mut());
        if tags_read.get(&id).is_some_and(|known| known.tick > stamp.tick) {
            return;
        }
        if directory.policy(&id) != Some(&policy) {
            Rc::make_mut(&mut directory).set_policy(&id, policy);
        }
        tags_read.insert(id, stamp);
    }

    pub fn forget(&self, id: &GroupId) {
        self.tags_read.borrow_mut().remove(id);
        Rc::make_mut(&mut self.directory.borrow_mut()).remove(id);
    }

    fn tick(&self) -> u64 {
        self.ticks.replace(self.ticks.get() + 1)
    }
}
