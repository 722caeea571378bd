//! The tags of one drain: which writes set them, and which take them back.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::model::{DRAIN_KEY, Drain, InstanceId, TagWrite};
use crate::plan::Candidate;

pub type TagWrites = BTreeMap<InstanceId, TagWrite>;

#[derive(Default)]
pub struct DrainTags {
    /// What each instance's tag must show: the one that was written, or the one that needed no writing.
    pub(super) claimed: BTreeMap<InstanceId, Drain>,
    /// The timed tags that were written, or may have been, and have not been taken back.
    standing: BTreeMap<InstanceId, Drain>,
    /// Each instance's own tag, as it was before any of these.
    before: BTreeMap<InstanceId, Option<String>>,
    /// Every value that was written. A stale read can show one long after it was taken back.
    written: Vec<Drain>,
}

impl DrainTags {
    /// Sets `true`, which is never taken back.
    pub(super) fn keep_out(&mut self, ids: &[InstanceId]) -> TagWrites {
        self.claimed.extend(ids.iter().map(|id| (id.clone(), Drain::Indefinite)));
        ids.iter().map(|id| (id.clone(), TagWrite::set(Drain::Indefinite))).collect()
    }

    /// Takes the instances as they have just been read, since a tag never replaces `true` or a later time.
    pub fn set(&mut self, current: &[Rc<Candidate>], tag: Drain) -> TagWrites {
        if tag == Drain::Indefinite {
            return self.keep_out(&Vec::from_iter(current.iter().map(|candidate| candidate.id().clone())));
        }
        let mut writes = TagWrites::new();
        self.claimed.extend(current.iter().map(|candidate| (candidate.id().clone(), tag)));
        for candidate in current.iter().filter(|candidate| candidate.drain() < tag) {
            let (id, shown) = (candidate.id(), candidate.instance.tags.get(DRAIN_KEY));
            if !self.is_ours(id, shown) {
                self.before.insert(id.clone(), shown.cloned());
            }
            self.standing.insert(id.clone(), tag);
            writes.insert(id.clone(), TagWrite::set(tag));
        }
        self.written.push(tag);
        writes
    }

    /// Takes back the tags that replaced none. EC2 deletes each only where it still has our value.
    pub fn deletions(&mut self) -> TagWrites {
        self.claimed.clear();
        let first = self.standing.iter().filter(|(id, _)| self.before[*id].is_none());
        first.map(|(id, tag)| (id.clone(), TagWrite::DeleteIf(tag.to_string()))).collect()
    }

    /// Takes back the others. No write can be made conditional, so it takes what each shows now, and leaves alone a tag
    /// that someone else has changed since.
    pub fn restorations(&self, shown: &BTreeMap<InstanceId, String>) -> TagWrites {
        let restore = |id: &InstanceId| {
            let (before, shown) = (self.before[id].as_ref()?, shown.get(id));
            (shown == Some(before) || self.is_ours(id, shown)).then(|| (id.clone(), TagWrite::Set(before.clone())))
        };
        self.standing.keys().filter_map(restore).collect()
    }

    pub fn standing(&self) -> Vec<InstanceId> {
        self.standing.keys().cloned().collect()
    }

    pub fn taken_back<'i>(&mut self, ids: impl IntoIterator<Item = &'i InstanceId>) {
        ids.into_iter().for_each(|id| _ = self.standing.remove(id));
    }

    /// The timed drains that stand, and have not run out.
    pub fn left(&self, now: SystemTime) -> Vec<(InstanceId, Drain)> {
        self.standing.clone().into_iter().filter(|(_, tag)| tag.at(now) != Drain::Off).collect()
    }

    pub(super) fn latest_end(&self) -> SystemTime {
        if let Some(Drain::Until(end)) = self.written.last() { *end } else { UNIX_EPOCH }
    }

    fn is_ours(&self, id: &InstanceId, shown: Option<&String>) -> bool {
        self.before.contains_key(id) && self.written.iter().any(|tag| shown == Some(&tag.to_string()))
    }
}
