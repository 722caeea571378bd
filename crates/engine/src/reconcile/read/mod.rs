//! Reads groups and instances. It knows how to fetch what the planner needs, and never why.

mod cache;
mod fleet;
mod groups;
mod instances;
mod lenders;
mod needs;
mod scaling;
mod schedule;

use std::cell::RefCell;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub use cache::{GroupCache, Moment, Since};
pub use fleet::Fleet;
pub use groups::{GroupReader, Unread, batches};
pub use instances::{InstanceReader, Listings};

use super::caller::Caller;
use super::trigger::Scope;
use crate::cloud::Cloud;
use targetsync_core::judge::Memory;
use targetsync_core::plan::Purpose;

/// One sweep's interval: whatever an outdated label hides, the sweep finds no later.
const REMEMBER_FOR: Duration = Duration::from_secs(60);

/// What the reads of one run share.
pub struct Shared<'a> {
    pub scope: &'a Scope<'a>,
    /// A search for instances that hooks hold, as far as an earlier run got with it.
    pub unfinished_search: &'a RefCell<Memory>,
    cache: &'a GroupCache,
    listings: Listings,
    began: Moment,
}

impl<'a> Shared<'a> {
    pub fn new(scope: &'a Scope<'a>, cache: &'a GroupCache, unfinished_search: &'a RefCell<Memory>) -> Self {
        Self { scope, unfinished_search, cache, listings: Listings::default(), began: cache.this_moment() }
    }
}

pub struct Reader<'a, C> {
    pub caller: Caller<'a, C>,
    pub shared: &'a Shared<'a>,
}

impl<C> Copy for Reader<'_, C> {}

impl<C> Clone for Reader<'_, C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'a, C: Cloud> Reader<'a, C> {
    pub fn paced(self) -> Self {
        Self { caller: self.caller.paced(), ..self }
    }

    pub fn within(self, time: Duration) -> Self {
        Self { caller: self.caller.within(time), ..self }
    }

    pub fn yielding(self) -> Self {
        Self { caller: self.caller.yielding(), ..self }
    }

    pub fn groups(self) -> GroupReader<'a, C> {
        GroupReader {
            caller: self.caller,
            cache: self.shared.cache,
            scope: self.shared.scope,
            this_run: self.this_run(),
        }
    }

    pub fn instances(self) -> InstanceReader<'a, C> {
        let Shared { scope, listings, .. } = self.shared;
        InstanceReader { caller: self.caller, scope, listings, purpose: Purpose::Group }
    }

    /// Accepts only what this run has read.
    pub fn this_run(self) -> Since {
        Since::Moment(self.shared.began)
    }

    /// Also accepts what earlier runs have read lately.
    pub fn remembered(self) -> Since {
        self.remembered_after(UNIX_EPOCH)
    }

    /// The same, if they read it after this time.
    pub fn remembered_after(self, time: SystemTime) -> Since {
        Since::Remembered { run_began: self.shared.began, after: time.max(self.shared.scope.started - REMEMBER_FOR) }
    }
}
