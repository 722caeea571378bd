//! Remembers the region's groups and their tags from one run to the next.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::SystemTime;

use tokio::sync::Mutex;

use crate::model::{Directory, GroupId, Policy};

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
    tags_read: RefCell<BTreeMap<GroupId, Stamp>>,
    moments: Cell<u64>,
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
        for (id, _) in self.tags_read.borrow().iter().filter(|(_, stamp)| !since.accepts(**stamp)) {
            Rc::make_mut(&mut directory).forget_policy(id);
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
        if tags_read.get(&id).is_some_and(|known| known.moment > stamp.moment) {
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
}
