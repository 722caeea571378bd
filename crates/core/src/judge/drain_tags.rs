//! The tags of one drain: which writes set them, and which take them back.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{SystemTime, UNIX_EPOCH};

use super::tag::needs_a_notice;
use crate::model::{DRAIN_KEY, Drain, DrainNote, InstanceId, Mark, Notice, TagWrite};
use crate::plan::Candidate;

pub type TagWrites = BTreeMap<InstanceId, TagWrite>;

pub struct DrainTags {
    note: Option<DrainNote>,
    /// What each instance's tag must show: the one that was first written, or the one that needed no writing.
    pub(super) expected: BTreeMap<InstanceId, Drain>,
    /// The values of the timed tags that were written, or may have been, and have not been taken back.
    standing: BTreeMap<InstanceId, String>,
    /// Each instance's own tag, as it was before any of these.
    pub(crate) before: BTreeMap<InstanceId, Option<String>>,
    /// Every value that was written. A stale read can show one long after it was taken back.
    written: BTreeSet<String>,
    /// Those that showed neither ours nor their own when ours was to be taken back. That read may have been stale.
    pub(crate) in_doubt: BTreeSet<InstanceId>,
    pub(super) latest_end: SystemTime,
}

impl DrainTags {
    pub fn new(note: Option<&DrainNote>) -> Self {
        let (expected, standing, before, written, in_doubt) = Default::default();
        Self { note: note.cloned(), expected, standing, before, written, in_doubt, latest_end: UNIX_EPOCH }
    }

    /// Sets `true`, which is never taken back.
    pub(super) fn set_for_good(
        &mut self,
        ids: &[InstanceId],
        earlier_notes: &BTreeMap<InstanceId, DrainNote>,
    ) -> TagWrites {
        self.expected.extend(ids.iter().map(|id| (id.clone(), Drain::Indefinite)));
        let value = |id| Drain::Indefinite.with(self.note.as_ref().or(earlier_notes.get(id)));
        ids.iter().map(|id| (id.clone(), TagWrite::Set(value(id)))).collect()
    }

    pub(super) fn are_for_good(&self) -> bool {
        self.expected.values().any(|tag| *tag == Drain::Indefinite)
    }

    /// Sets a timed tag. Takes the instances as they have just been read, since not every tag may be replaced.
    pub fn set(&mut self, current: &[Rc<Candidate>], tag: Drain) -> TagWrites {
        let mut writes = TagWrites::new();
        for candidate in current {
            self.expected.entry(candidate.id().clone()).or_insert(tag);
            writes.extend(self.value_for(candidate, tag).map(|value| self.write(candidate, value)));
        }
        self.latest_end = if let Drain::Until(end) = tag { end } else { self.latest_end };
        writes
    }

    /// Says until `end` that the instances have a last drain, and leaves whatever drain they have.
    pub fn announce(&mut self, current: &[Rc<Candidate>], end: Drain) -> TagWrites {
        let value = |each: &Candidate| Notice::LastDrain.after(each.instance.tags.get(DRAIN_KEY), end);
        current.iter().filter(|each| needs_a_notice(each)).map(|each| self.write(each, value(each))).collect()
    }

    /// Remembers the write, so that it can be taken back.
    fn write(&mut self, candidate: &Candidate, value: String) -> (InstanceId, TagWrite) {
        let (id, shown) = (candidate.id(), candidate.instance.tags.get(DRAIN_KEY));
        if !self.is_ours(id, shown) {
            let theirs = shown.filter(|text| !Notice::is_all_of(text)).map(|text| Mark::split(text).0.into());
            // An apply that has failed needs its takeover again when it is repeated.
            let has_a_takeover = matches!(candidate.notice(), Some(Notice::TakenOverBy(_)));
            self.before.insert(id.clone(), if has_a_takeover { shown.cloned() } else { theirs });
        }
        self.standing.insert(id.clone(), value.clone());
        self.written.insert(value.clone());
        (id.clone(), TagWrite::Set(value))
    }

    /// It never replaces `true`, a later time or another roll's mark. A roll takes over from one that has failed.
    fn value_for(&self, candidate: &Candidate, tag: Drain) -> Option<String> {
        let roll = self.note.as_ref().filter(|note| note.is_a_rolls());
        match (candidate.roll_mark(), roll) {
            (Some(mark), _) if roll.is_none_or(|own| own.who() != mark.roll.who()) => None,
            _ if candidate.drain() < tag || (roll.is_some() && !candidate.has_anothers_drain()) => {
                Some(tag.with(self.note.as_ref().or(candidate.persons_note())))
            }
            (_, Some(roll)) if !roll.says_failed() => {
                let theirs = candidate.instance.tags.get(DRAIN_KEY).cloned().unwrap_or(candidate.drain().to_string());
                Some(Mark { roll: roll.clone(), lasts: tag }.after(&theirs))
            }
            _ => None,
        }
    }

    /// Takes back those of the instances' tags that replaced none. EC2 deletes each only where it still has our value.
    pub fn deletions(&self, ids: &[InstanceId]) -> TagWrites {
        let first = self.standing_among(ids).into_iter().filter(|id| self.before[id].is_none());
        first.map(|id| (id.clone(), TagWrite::DeleteIf(self.standing[&id].clone()))).collect()
    }

    /// Takes back the others. No write can be made conditional, so it takes what each shows now, and leaves alone a tag
    /// that someone else has changed since.
    pub fn restorations(&mut self, ids: &[InstanceId], shown: &BTreeMap<InstanceId, String>) -> TagWrites {
        let restore = |id: &InstanceId| {
            let (before, shown) = (self.before[id].as_ref()?, shown.get(id));
            (shown == Some(before) || self.is_ours(id, shown)).then(|| (id.clone(), TagWrite::Set(before.clone())))
        };
        let writes = TagWrites::from_iter(ids.iter().filter_map(restore));
        self.in_doubt.extend(ids.iter().filter(|id| !writes.contains_key(id)).cloned());
        writes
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

    /// For the end of an error's message: a clause for each timed drain that stands, and has not run out.
    pub fn left(&self, now: SystemTime) -> String {
        let drains = self.standing.iter().filter_map(|(id, value)| Some((id, Drain::read(value).0.ok()?)));
        let in_force = drains.filter(|(_, tag)| tag.at(now) != Drain::Off);
        in_force.map(|(id, end)| format!("; {DRAIN_KEY} = {end} stays on {id}")).collect()
    }

    fn is_ours(&self, id: &InstanceId, shown: Option<&String>) -> bool {
        self.before.contains_key(id) && shown.is_some_and(|value| self.written.contains(value))
    }
}
