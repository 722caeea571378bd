//! Remembers the region's groups and their tags from one run to the next.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::SystemTime;

use tokio::sync::{Mutex, MutexGuard};

use crate::settings::Settings;
use targetsync_core::model::{Account, CallResult, Directory, Group, GroupId, LenderRead, Policy};

/// A point in the order of reads. It tells them apart even on a clock that stands still.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Moment(u64);

/// When a read began.
#[derive(Clone, Copy)]
pub struct Stamp {
    moment: Moment,
    /// Wall time, which goes on while Lambda has the process frozen.
    time: SystemTime,
}

/// Which reads are new enough.
#[derive(Clone, Copy)]
pub enum Since {
    /// Only those that began after this moment.
    Moment(Moment),
    /// This run's, and those that earlier runs made after this time.
    Remembered { run_began: Moment, after: SystemTime },
    /// Those that began after this moment, unless they are from before this time.
    JustNow { asked: Moment, after: SystemTime },
}

impl Since {
    fn accepts(self, read: Stamp) -> bool {
        match self {
            Self::Moment(moment) => read.moment > moment,
            Self::Remembered { run_began, after } => read.moment > run_began || read.time > after,
            Self::JustNow { asked, after } => read.moment > asked && read.time > after,
        }
    }
}

#[derive(Default)]
pub struct GroupCache {
    directory: RefCell<Rc<Directory>>,
    listed: Cell<Option<Stamp>>,
    lenders: BTreeMap<Account, Lender>,
    tags_read: RefCell<BTreeMap<GroupId, Stamp>>,
    moments: Cell<u64>,
    /// How many groups have turned out to be gone.
    pub losses: Cell<u64>,
    /// Held during a listing, and during a scan of tags, so that tasks which need the same one share it.
    pub listing: Mutex<()>,
    pub scanning: Mutex<()>,
}

#[derive(Default)]
struct Lender {
    reading: Mutex<()>,
    /// The last read that ended.
    outcome: RefCell<Option<(Stamp, CallResult<()>)>>,
}

impl GroupCache {
    pub fn new(region: &str, settings: &Settings) -> Self {
        let mut directory = Directory::new(region, settings.classic, Vec::new());
        settings.lenders.keys().for_each(|lender| directory.set_lender(lender, LenderRead::NotYet));
        let lenders = settings.lenders.keys().map(|lender| (lender.clone(), Lender::default())).collect();
        Self { directory: Rc::new(directory).into(), lenders, ..Self::default() }
    }

    pub fn directory(&self) -> Rc<Directory> {
        self.directory.borrow().clone()
    }

    /// The directory, without the tags and the lenders that are not new enough. A failure counts only within its run.
    pub fn read_since(&self, since: Since, this_run: Since) -> Rc<Directory> {
        let mut directory = self.directory();
        for (id, _) in self.tags_read.borrow().iter().filter(|(_, stamp)| !since.accepts(**stamp)) {
            Rc::make_mut(&mut directory).forget_policy(id);
        }
        for lender in self.lenders.keys().filter(|lender| self.outcome_for(lender, since, this_run).is_none()) {
            Rc::make_mut(&mut directory).set_lender(lender, LenderRead::NotYet);
        }
        directory
    }

    pub fn stamp(&self, time: SystemTime) -> Stamp {
        Stamp { moment: self.this_moment(), time }
    }

    pub fn this_moment(&self) -> Moment {
        Moment(self.moments.replace(self.moments.get() + 1))
    }

    /// Accepts only reads that begin from now on.
    pub fn henceforth(&self) -> Since {
        Since::Moment(self.this_moment())
    }

    pub fn has_listing(&self, since: Since) -> bool {
        self.listed.get().is_some_and(|read| since.accepts(read))
    }

    pub fn has_tags(&self, id: &GroupId, since: Since) -> bool {
        self.tags_read.borrow().get(id).is_some_and(|read| since.accepts(*read))
    }

    pub fn set_listing(&self, groups: Vec<Group>, stamp: Stamp) {
        self.set_groups(None, groups);
        self.listed.set(Some(stamp));
    }

    /// Until its outcome is set, the lender counts as unread.
    pub fn set_lenders_listing(&self, lender: &Account, groups: Vec<Group>) {
        self.lenders[lender].outcome.take();
        Rc::make_mut(&mut self.directory.borrow_mut()).set_lender(lender, LenderRead::NotYet);
        self.set_groups(Some(lender), groups);
    }

    fn set_groups(&self, lender: Option<&str>, groups: Vec<Group>) {
        let mut directory = self.directory.borrow_mut();
        Rc::make_mut(&mut directory).set_groups(lender, groups);
        self.tags_read.borrow_mut().retain(|id, _| directory.group(id).is_some());
    }

    /// Tasks that need the same lender share one read of it.
    pub async fn turn_to_read(&self, lender: &Account) -> MutexGuard<'_, ()> {
        self.lenders[lender].reading.lock().await
    }

    /// How its last read ended, if that is new enough.
    pub fn outcome_for(&self, lender: &Account, success_since: Since, failure_since: Since) -> Option<CallResult<()>> {
        let (stamp, outcome) = self.lenders[lender].outcome.borrow().clone()?;
        if outcome.is_ok() { success_since } else { failure_since }.accepts(stamp).then_some(outcome)
    }

    pub fn set_outcome(&self, lender: &Account, stamp: Stamp, outcome: CallResult<()>) {
        let read = outcome.as_ref().map_or_else(|fault| LenderRead::Failed(fault.clone()), |()| LenderRead::Whole);
        Rc::make_mut(&mut self.directory.borrow_mut()).set_lender(lender, read);
        self.lenders[lender].outcome.replace(Some((stamp, outcome)));
    }

    /// A slow answer does not replace a newer one.
    pub fn set_policy(&self, id: GroupId, policy: Policy, stamp: Stamp) {
        let (mut directory, mut tags_read) = (self.directory.borrow_mut(), self.tags_read.borrow_mut());
        if tags_read.get(&id).is_some_and(|known| known.moment > stamp.moment) {
            return;
        }
        if directory.policy(&id) != Some(&policy) {
            Rc::make_mut(&mut directory).set_policy(&id, policy);
        }
        tags_read.insert(id, stamp);
    }

    /// For a group that is gone. A namesake may have replaced it, so the listing counts no more.
    pub fn forget(&self, id: &GroupId) {
        self.listed.set(None);
        self.losses.update(|count| count + 1);
        self.tags_read.borrow_mut().remove(id);
        Rc::make_mut(&mut self.directory.borrow_mut()).remove(id);
    }
}
