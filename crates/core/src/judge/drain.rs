//! The drains that users can name, and the stages through which each goes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::turn::{TAG_SHOWS_WITHIN, Turn};
use super::{DrainTags, Proof, Step, TagWrites, Until, Verdict, Wait};
use crate::model::{Drain, DrainNote, Endpoint, GroupId, Health, InstanceId, Registration};
use crate::plan::{Candidate, LONGEST_DELAY};

/// What a drain lasts by default, beyond its groups' deregistration delay: time for a reboot or a patch.
const TIME_FOR_THE_WORK: Duration = Duration::from_secs(15 * 60);
/// A roll renews its mark. Half of this allows for a clock that is wrong.
const MARK_LASTS: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DrainKind {
    /// The instance is meant to come back. By default it has its groups' longest delay, and time for the work.
    Timed { lasts: Option<Duration> },
    /// It writes the tag `true`. Force lets it break a floor.
    ForGood { is_forced: bool },
    /// The instance is ended next, so a floor lets it pass or fails it.
    Last { lasts: Option<Duration> },
    /// Each instance gets the roll's mark, even if no group lists it.
    ForARoll,
    /// A roll has blamed the instance, which leaves every group that can spare it now.
    OfAFailedHost,
    /// Auto Scaling is ending the instance, which therefore needs no tag.
    ForAHook,
}

#[derive(Clone, Copy)]
pub struct DrainRequest<'a> {
    pub kind: DrainKind,
    pub until: Until,
    /// Whether another manager's group may go on listing an instance that is to be worked on.
    pub allows_other_groups: bool,
    pub note: Option<&'a DrainNote>,
    /// The tag `true` is written with no read before it. With no note of its own, it keeps these.
    pub earlier_notes: &'a BTreeMap<InstanceId, DrainNote>,
    /// The gate that Terraform deletes, by the time of its plan. It drains no instance that another has taken over.
    pub gate: Option<SystemTime>,
}

impl DrainRequest<'_> {
    pub const fn of(kind: DrainKind) -> Self {
        let earlier_notes = const { &BTreeMap::new() };
        Self { kind, until: Until::Settled, allows_other_groups: false, note: None, earlier_notes, gate: None }
    }

    fn tags(self) -> DrainTags {
        match self.kind {
            DrainKind::Last { .. } => DrainTags::new(Some(&DrainNote::of_a_last_drain())),
            _ => DrainTags::new(self.note),
        }
    }

    fn stages(self, instances: usize) -> Vec<Stage> {
        let last = if self.until == Until::Settled { Stage::Wait } else { Stage::Removal };
        let mut stages = match self.kind {
            DrainKind::ForGood { is_forced: false } => vec![Stage::Trial, Stage::Removal, last],
            DrainKind::ForGood { .. } if self.allows_other_groups => vec![Stage::Removal, last],
            DrainKind::ForGood { .. } => vec![Stage::Search, Stage::Removal, last],
            DrainKind::Last { .. } if instances > 1 => vec![Stage::Removal, last],
            _ => vec![last],
        };
        stages.dedup();
        stages
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// A forced drain writes its tag whatever its groups say, so other managers' groups are searched before that.
    Search,
    /// No floor holds the tag `true`, so the drain first takes its turn as a timed one. It deregisters nothing.
    Trial,
    /// Takes the instances out wherever it can, even if the wait is then refused.
    Removal,
    /// The same, and waits until they have left.
    Wait,
}

/// One drain on its way.
pub struct DrainState<'a> {
    pub(super) request: DrainRequest<'a>,
    /// The first is under way. Each has the instances that it is about.
    stages: VecDeque<(Stage, Vec<InstanceId>)>,
    /// A last drain waits for a floor until then.
    patient_until: SystemTime,
    /// A tag that it has set has stayed away for longer than reads lag, and must not be set again.
    pub(super) has_lost_a_tag: bool,
    longest_delay: Option<Duration>,
    turn: Turn,
    deregistered_at: Option<SystemTime>,
    /// The instances' targets as they were before the drain, while the floors are to be judged anew. A roll does that until
    /// its command starts. A timed drain does it while reads may lag, since EC2 may have hidden a rival's tag.
    pub(crate) listed_before: Option<BTreeMap<(GroupId, Endpoint), Registration>>,
    pub tags: DrainTags,
}

impl<'a> DrainState<'a> {
    pub fn new(ids: &[InstanceId], request: DrainRequest<'a>, patient_until: SystemTime) -> Self {
        Self {
            request,
            stages: request.stages(ids.len()).into_iter().map(|stage| (stage, ids.to_vec())).collect(),
            patient_until,
            has_lost_a_tag: false,
            longest_delay: None,
            turn: Turn::Asking,
            deregistered_at: None,
            listed_before: matches!(request.kind, DrainKind::ForARoll | DrainKind::Timed { .. }).then(BTreeMap::new),
            tags: request.tags(),
        }
    }

    /// The stages that can refuse it. A preview reads no deregistration delay, and waits for no floor.
    pub fn previews(ids: &[InstanceId], request: DrainRequest<'a>) -> impl Iterator<Item = Self> {
        let stages = request.stages(1);
        let trial = stages.first().filter(|stage| **stage == Stage::Trial).copied();
        trial.into_iter().chain(stages.last().copied()).map(move |stage| Self {
            stages: [(stage, ids.to_vec())].into(),
            longest_delay: Some(Duration::ZERO),
            ..Self::new(ids, request, UNIX_EPOCH)
        })
    }

    pub fn ids(&self) -> &[InstanceId] {
        &self.stages[0].1
    }

    /// From now on it only shows whether these instances stay out.
    pub(crate) fn keep_only(&mut self, ids: &[InstanceId]) {
        (self.stages[0].1, self.listed_before) = (ids.to_vec(), None);
    }

    pub(super) fn stage(&self) -> Stage {
        self.stages[0].0
    }

    /// Whether someone is going to work on the instances. Nobody tells another manager of that, as they would of an end.
    pub(super) fn is_for_work(&self) -> bool {
        matches!(self.request.kind, DrainKind::Timed { .. } | DrainKind::ForGood { .. } | DrainKind::ForARoll)
    }

    /// Whether a last drain still waits for a floor that may yet spare it. One that asks by itself has waited already.
    pub(super) fn is_patient(&self, now: SystemTime) -> bool {
        let asks_by_itself = self.stages.back().is_some_and(|(_, all)| all.len() > self.ids().len());
        now < self.patient_until && !asks_by_itself
    }

    /// The tag that it would set now. It is later than any that it has set, so that no stale read is taken for it.
    pub fn tag(&self, now: SystemTime) -> Drain {
        let lasts = match self.request.kind {
            DrainKind::ForAHook => return Drain::Off,
            DrainKind::ForGood { .. } if self.stage() == Stage::Trial => TIME_FOR_THE_WORK,
            DrainKind::ForGood { .. } => return Drain::Indefinite,
            DrainKind::Timed { lasts } | DrainKind::Last { lasts } => {
                lasts.unwrap_or(self.longest_delay.unwrap_or(LONGEST_DELAY) + TIME_FOR_THE_WORK)
            }
            DrainKind::ForARoll => MARK_LASTS,
            // A little less than the tag that the roll has just written, so that that one will do.
            DrainKind::OfAFailedHost => Drain::LONGEST - LONGEST_DELAY,
        };
        Drain::until((now + lasts).max(self.tags.latest_end))
    }

    /// The instance as it would be with its drain tag.
    pub(super) fn assume(&self, candidate: &Candidate, now: SystemTime) -> Candidate {
        candidate.drained(self.tags.expected.get(candidate.id()).copied().unwrap_or(self.tag(now)), self.request.note)
    }

    /// The tags to write before the next look. No floor holds `true`, so that waits for no turn.
    pub fn due_at_once(&mut self, now: SystemTime) -> TagWrites {
        if self.tag(now) != Drain::Indefinite || self.stage() == Stage::Search || self.has_begun() {
            return TagWrites::new();
        }
        self.turn = Turn::Draining { since: now };
        self.tags.set_for_good(&self.stages[0].1, self.request.earlier_notes)
    }

    /// Goes on to the next stage, if there is one and the verdict ends this one.
    pub fn moves_on(&mut self, verdict: &Verdict) -> bool {
        let has_read_all = verdict.refusal().is_none() && !verdict.waits().any(|wait| matches!(wait, Wait::Missing(_)));
        if self.stages.len() == 1 || !(verdict.is_done() || (self.stage() == Stage::Search && has_read_all)) {
            return false;
        }
        let Some((stage, ids)) = self.stages.pop_front() else { return false };
        // A floor holds a set of last drains as one, so each that it has kept then asks by itself.
        let is_kept = |id: &&InstanceId| ids.len() > 1 && verdict.proofs.contains(&Proof::KeptByFloor((*id).clone()));
        ids.iter().rev().filter(is_kept).for_each(|id| self.stages.push_front((stage, vec![id.clone()])));
        // The tags of an earlier stage are not the next one's to take back.
        if !self.tags.are_for_good() {
            (self.turn, self.tags) = (Turn::Asking, self.request.tags());
        }
        true
    }

    /// The step to take after a look.
    pub fn next(&mut self, verdict: &Verdict, now: SystemTime) -> Step {
        self.note_targets(verdict, now);
        if verdict.waits().next().is_none() || self.stage() == Stage::Search {
            return Step::Pause;
        }
        let (step, turn) = self.turn.next(verdict.waits(), now);
        // The instance may serve again by now, and no floor would hold a new tag `true`.
        let is_unforced = self.request.kind == DrainKind::ForGood { is_forced: false };
        if step == Step::TakeBack && self.tags.are_for_good() && is_unforced {
            self.has_lost_a_tag = true;
            return Step::Pause;
        }
        if step == Step::TakeBack {
            self.step_back();
        }
        self.turn = turn;
        self.deregistered_at = (step == Step::Deregister).then_some(now).or(self.deregistered_at);
        if step == Step::Pause && !verdict.to_announce().is_empty() { Step::Announce } else { step }
    }

    /// A target that has been put back is `initial` for a while, which says nothing about how it served.
    fn note_targets(&mut self, verdict: &Verdict, now: SystemTime) {
        let is_past_doubt = self.deregistered_at.is_some_and(|then| now > then + TAG_SHOWS_WITHIN);
        let is_for_a_roll = self.request.kind == DrainKind::ForARoll;
        self.listed_before.take_if(|_| is_past_doubt && !is_for_a_roll && !verdict.waits().any(Wait::is_a_hold));
        for proof in &verdict.proofs {
            if let (Proof::Listed(group, listed), Some(before)) = (proof, &mut self.listed_before)
                && !matches!(listed.health, Health::Initial | Health::Draining)
            {
                before.insert((group.clone(), listed.target.endpoint.clone()), listed.clone());
            }
        }
    }

    /// Whoever gives up before this takes the tags back. Afterwards they stay, so that a second call finds the drain going on.
    pub fn has_begun(&self) -> bool {
        matches!(self.turn, Turn::Draining { .. })
    }

    /// Before its tags are taken back, as after a write that failed and may have been made all the same.
    pub fn step_back(&mut self) {
        (self.turn, self.deregistered_at) = (Turn::Asking, None);
        self.tags.expected.clear();
    }

    /// The groups whose deregistration delays must be read before the tag can be set.
    pub fn delays_to_read<'v>(&self, verdict: &'v Verdict) -> BTreeSet<&'v GroupId> {
        let has_no_length =
            matches!(self.request.kind, DrainKind::Timed { lasts: None } | DrainKind::Last { lasts: None });
        let holding = verdict.problems.iter().filter(|each| each.kind.is_hold()).flat_map(|each| &each.group);
        let listing = verdict.waits().filter_map(Wait::group).chain(holding);
        listing.filter(|_| has_no_length && self.longest_delay.is_none()).collect()
    }

    pub fn set_longest_delay(&mut self, delay: Duration) {
        self.longest_delay.get_or_insert(delay);
    }
}
