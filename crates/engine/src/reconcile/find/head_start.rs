//! Reads a group's tags and targets side by side, as soon as an event's instance is known to name it.
//!
//! In AWS an event's time goes into calls that wait for one another. These two wait neither for each other, nor for
//! the read of a Spot request or of Auto Scaling.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared, join, join_all};
use tokio::time::Instant;

use crate::cloud::Cloud;
use crate::reconcile::read::{Reader, Unread, batches};
use targetsync_core::model::{CallResult, GroupId, Registration};
use targetsync_core::plan::{Facts, closed};

/// A read that has waited for longer than this is made again.
pub const JUST_READ: Duration = Duration::from_secs(1);

type UnderWay<'a, T> = Shared<LocalBoxFuture<'a, T>>;

/// The two reads of one group.
#[derive(Clone)]
pub struct HeadStart<'a> {
    began: Instant,
    /// One call serves up to twenty groups.
    tags: UnderWay<'a, Rc<Unread>>,
    targets: UnderWay<'a, Option<TargetsRead>>,
}

#[derive(Clone)]
struct TargetsRead {
    answer: CallResult<Vec<Registration>>,
    answered: Instant,
}

/// What a group's task starts with.
#[derive(Default)]
pub struct EarlyReads {
    pub tags_are_fresh: bool,
    pub targets: Option<CallResult<Vec<Registration>>>,
}

impl HeadStart<'_> {
    pub async fn tags(&self) {
        self.tags.clone().await;
    }

    pub async fn finish(self, id: &GroupId) -> EarlyReads {
        let (unread, targets) = join(self.tags, self.targets).await;
        if unread.contains_key(id) {
            return EarlyReads::default();
        }
        let targets = targets.filter(|read| read.answered.elapsed() <= JUST_READ).map(|read| read.answer);
        EarlyReads { tags_are_fresh: true, targets }
    }
}

/// The head starts that no visit has taken yet.
#[derive(Default)]
pub struct HeadStarts<'a>(RefCell<BTreeMap<GroupId, HeadStart<'a>>>);

impl<'a> HeadStarts<'a> {
    /// For instances that will join their groups, unless a read that is under way says otherwise.
    pub async fn prepare<C: Cloud>(&self, reader: Reader<'a, C>, arrivals: &[Facts]) {
        // A visit meets the same failure, and reports it.
        if reader.groups().list(reader.remembered()).await.is_err() {
            return;
        }
        let (directory, keys) = (reader.groups().directory(), &reader.shared.scope.settings.keys);
        let mut ids = Vec::from_iter(arrivals.iter().flat_map(|facts| facts.likely_groups(keys, &directory)));
        ids.sort();
        ids.dedup();
        let begun = self.take(reader, &ids);
        self.0.borrow_mut().extend(begun.clone());
        join_all(begun.into_iter().map(async |(id, reads)| reads.finish(&id).await)).await;
    }

    pub fn has(&self, id: &GroupId) -> bool {
        self.0.borrow().contains_key(id)
    }

    /// Takes sorted IDs, and begins the reads of those that have none under way.
    pub fn take<C: Cloud>(&self, reader: Reader<'a, C>, ids: &[GroupId]) -> BTreeMap<GroupId, HeadStart<'a>> {
        let prepared = ids.iter().filter_map(|id| self.0.borrow_mut().remove_entry(id));
        let mut reads: BTreeMap<_, _> = prepared.filter(|(_, reads)| reads.began.elapsed() <= JUST_READ).collect();
        let due = Vec::from_iter(ids.iter().filter(|id| !reads.contains_key(id)).cloned());
        for batch in batches(&due) {
            let together = batch.to_vec();
            let tags = async move { Rc::new(reader.groups().try_tags(&together).await) }.boxed_local().shared();
            for id in batch {
                let targets = read_targets(reader, id.clone()).boxed_local().shared();
                reads.insert(id.clone(), HeadStart { began: Instant::now(), tags: tags.clone(), targets });
            }
        }
        reads
    }
}

/// A group that was closed when its tags were last read is probably closed still, and is not worth the call.
async fn read_targets<C: Cloud>(reader: Reader<'_, C>, id: GroupId) -> Option<TargetsRead> {
    let was_closed = {
        let directory = reader.groups().directory();
        directory.group(&id).zip(directory.policy(&id)).is_some_and(|(group, policy)| closed(group, policy).is_some())
    };
    if was_closed {
        return None;
    }
    let answer = reader.groups().targets(&id).await;
    Some(TargetsRead { answer, answered: Instant::now() })
}
