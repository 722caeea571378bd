//! The tags of one drain: which writes set them, and which take them back.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::model::{DRAIN_KEY, Drain, DrainNote, InstanceId, TagWrite};
use crate::plan::Candidate;

pub type TagWrites = BTreeMap<InstanceId, TagWrite>;

pub struct DrainTags {
    note: Option<DrainNote>,
    is_for_a_roll: bool,
    /// What each instance's tag must show: the one that was written, or the one that needed no writing.
    pub(super) expected: BTreeMap<InstanceId, Drain>,
    /// The timed tags that were written, or may have been, and have not been taken back.
    standing: BTreeMap<InstanceId, Drain>,
    /// Each instance's own tag, as it was before any of these.
    before: BTreeMap<InstanceId, Option<String>>,
    /// Every value that was written. A stale read can show one long after it was taken back.
    written: Vec<Drain>,
}

impl DrainTags {
    pub fn new(note: Option<&DrainNote>, is_for_a_roll: bool) -> Self {
        let (expected, standing, before, written) = Default::default();
        Self { note: note.cloned(), is_for_a_roll, expected, standing, before, written }
    }

    /// Sets `true`, which is never taken back.
    pub(super) fn keep_out(&mut self, ids: &[InstanceId]) -> TagWrites {
        self.expected.extend(ids.iter().map(|id| (id.clone(), Drain::Indefinite)));
        ids.iter().map(|id| (id.clone(), TagWrite::Set(self.value(Drain::Indefinite)))).collect()
    }

    /// Takes the instances as they have just been read, since not every tag may be replaced.
    pub fn set(&mut self, current: &[Rc<Candidate>], tag: Drain) -> TagWrites {
        if tag == Drain::Indefinite {
            return self.keep_out(&Vec::from_iter(current.iter().map(|candidate| candidate.id().clone())));
        }
        let mut writes = TagWrites::new();
        for candidate in current {
            let (id, shown) = (candidate.id(), candidate.instance.tags.get(DRAIN_KEY));
            self.expected.insert(id.clone(), tag);
            if !self.may_replace(candidate, tag) {
                continue;
            }
            if !self.is_ours(id, shown) {
                self.before.insert(id.clone(), shown.cloned());
            }
            self.standing.insert(id.clone(), tag);
            writes.insert(id.clone(), TagWrite::Set(self.value(tag)));
        }
        self.written.push(tag);
        writes
    }

    /// Never `true`, a later time or another roll's. A roll takes over from one that has failed.
    fn may_replace(&self, candidate: &Candidate, tag: Drain) -> bool {
        match candidate.roll_mark() {
            Some(mark) => Some(mark.who()) == self.note.as_ref().map(DrainNote::who),
            None => candidate.drain() < tag || (self.is_for_a_roll && candidate.failed_mark().is_some()),
        }
    }

    /// Takes back those of the instances' tags that replaced none. EC2 deletes each only where it still has our value.
    pub fn deletions(&mut self, ids: &[InstanceId]) -> TagWrites {
        ids.iter().for_each(|id| _ = self.expected.remove(id));
        let first = self.standing_among(ids).into_iter().filter(|id| self.before[id].is_none());
        first.map(|id| (id.clone(), TagWrite::DeleteIf(self.value(self.standing[&id])))).collect()
    }

    /// Takes back the others. No write can be made conditional, so it takes what each shows now, and leaves alone a tag
    /// that someone else has changed since.
    pub fn restorations(&self, ids: &[InstanceId], shown: &BTreeMap<InstanceId, String>) -> TagWrites {
        let restore = |id: &InstanceId| {
            let (before, shown) = (self.before[id].as_ref()?, shown.get(id));
            (shown == Some(before) || self.is_ours(id, shown)).then(|| (id.clone(), TagWrite::Set(before.clone())))
        };
        ids.iter().filter_map(restore).collect()
    }

    /// Whether the instance shows neither the tag that was written nor the one that it had before.
    pub fn was_overwritten(&self, candidate: &Candidate) -> bool {
        let (id, shown) = (candidate.id(), candidate.instance.tags.get(DRAIN_KEY));
        self.standing.contains_key(id) && !self.is_ours(id, shown) && self.before[id].as_ref() != shown
    }

    pub fn standing_among(&self, ids: &[InstanceId]) -> Vec<InstanceId> {
        ids.iter().filter(|id| self.standing.contains_key(id)).cloned().collect()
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

    fn value(&self, tag: Drain) -> String {
        tag.with(self.note.as_ref())
    }

    fn is_ours(&self, id: &InstanceId, shown: Option<&String>) -> bool {
        self.before.contains_key(id) && self.written.iter().any(|tag| shown == Some(&self.value(*tag)))
    }
}
