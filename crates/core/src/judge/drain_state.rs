//! One drain on its way: what was asked for, whose turn it is, and which tags it has set.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::turn::Turn;
use super::{DrainKind, DrainTags, DrainTerms, InstanceWait, Step, TagWrites, Until, Verdict, Wait};
use crate::model::{Drain, DrainNote, GroupId, InstanceId};
use crate::plan::LONGEST_DELAY;

/// What a drain lasts by default, beyond its groups' deregistration delay: time for a reboot or a patch.
const TIME_FOR_THE_WORK: Duration = Duration::from_secs(15 * 60);
/// The same for a roll, which renews its drain. Half of it allows for a clock that is wrong.
pub const ROLL_DRAIN_LASTS: Duration = Duration::from_secs(30 * 60);
/// A destroy asks for the last drains of a whole fleet at once.
const OTHER_DRAINS_SHOW_WITHIN: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct DrainRequest<'a> {
    pub lasts: Lasts,
    /// The instances are ended next in any case, so a floor must not block that.
    pub is_last: bool,
    pub until: Until,
    /// Whether to search the groups that have no key of ours as well.
    pub searches_other_groups: bool,
    /// Whether another manager's group may go on listing an instance. A last drain always allows that.
    pub allows_other_groups: bool,
    pub note: Option<&'a DrainNote>,
    pub is_for_a_roll: bool,
    /// As in `DrainTerms`.
    pub notes_members: bool,
    /// As in `DrainTerms`.
    pub is_a_claim: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lasts {
    /// The groups' longest deregistration delay, and time for the work.
    LongEnough,
    For(Duration),
    /// Force lets it break a floor.
    Indefinitely {
        is_forced: bool,
    },
}

impl DrainRequest<'_> {
    pub const PLAIN: Self = Self {
        lasts: Lasts::LongEnough,
        is_last: false,
        until: Until::Settled,
        searches_other_groups: false,
        allows_other_groups: false,
        note: None,
        is_for_a_roll: false,
        notes_members: false,
        is_a_claim: false,
    };

    /// No floor holds the tag `true`. So a drain for good first takes its turn among the timed drains, unless it is forced.
    pub fn claim(self) -> Option<Self> {
        let claim = Self { lasts: Lasts::For(TIME_FOR_THE_WORK), until: Until::Written, is_a_claim: true, ..self };
        (self.lasts == Lasts::Indefinitely { is_forced: false }).then_some(claim)
    }

    /// Whether other managers' groups must be sought in a look of their own, since this drain writes before it looks.
    pub fn needs_a_search_first(self) -> bool {
        self.lasts == Lasts::Indefinitely { is_forced: true } && !self.allows_other_groups
    }

    fn is_for_good(self) -> bool {
        matches!(self.lasts, Lasts::Indefinitely { .. })
    }

    /// The drain to see through before this one, if any.
    ///
    /// A drain for good takes the instances out wherever it can, even if the wait is then refused. A floor holds a set of
    /// last drains as one, so those that it keeps must be found, and then each asks by itself.
    pub fn first_stage(self, instances: usize) -> Option<Self> {
        let has_one = self.is_for_good() || (self.is_last && instances > 1);
        (has_one && self.until == Until::Settled).then_some(Self { until: Until::Written, ..self })
    }
}

pub struct DrainState<'a> {
    pub request: DrainRequest<'a>,
    /// A last drain waits for a floor until then.
    patient_until: SystemTime,
    first_held: Option<SystemTime>,
    has_lost_a_tag: bool,
    turn: Turn,
    pub tags: DrainTags,
}

impl<'a> DrainState<'a> {
    pub fn new(request: DrainRequest<'a>, patient_until: SystemTime) -> Self {
        Self {
            request,
            patient_until,
            first_held: None,
            has_lost_a_tag: false,
            turn: Turn::Asking,
            tags: DrainTags::new(request.note, request.is_for_a_roll),
        }
    }

    /// A preview reads no deregistration delay, and waits for no floor.
    pub fn for_a_preview(request: DrainRequest<'a>) -> Self {
        let mut state = Self::new(request, UNIX_EPOCH);
        state.set_longest_delay(Duration::ZERO);
        state
    }

    /// The tags to write before the first look. No floor holds a drain for good, so that waits for no turn.
    pub fn begin(&mut self, ids: &[InstanceId], now: SystemTime) -> TagWrites {
        if !self.request.is_for_good() {
            return TagWrites::new();
        }
        self.turn = Turn::Draining { since: now };
        self.tags.keep_out(ids)
    }

    pub fn terms(&self, now: SystemTime) -> DrainTerms<'_> {
        let DrainRequest {
            is_last, is_for_a_roll, until, searches_other_groups, note, notes_members, is_a_claim, ..
        } = self.request;
        let kind = match (is_last, is_for_a_roll) {
            (true, true) => DrainKind::Failed,
            (true, false) => DrainKind::Last {
                is_patient: now < self.patient_until,
                is_new: self.first_held.is_none_or(|then| now < then + OTHER_DRAINS_SHOW_WITHIN),
            },
            (false, true) => DrainKind::Roll,
            (false, false) => DrainKind::Plain,
        };
        let (tag, expected, allows_other_groups) =
            (self.tag(now), &self.tags.expected, is_last || self.request.allows_other_groups);
        DrainTerms {
            kind,
            until,
            tag,
            expected,
            searches_other_groups,
            allows_other_groups,
            note,
            notes_members,
            is_a_claim,
            has_lost_a_tag: self.has_lost_a_tag,
        }
    }

    /// In whole seconds, and later than any that this drain has set, so that no stale read is taken for it.
    pub fn tag(&self, now: SystemTime) -> Drain {
        let lasts = match self.request.lasts {
            Lasts::Indefinitely { .. } => return Drain::Indefinite,
            Lasts::For(lasts) => lasts,
            Lasts::LongEnough => LONGEST_DELAY + self.time_for_the_work(),
        };
        Drain::until((now + lasts).max(self.tags.latest_end()))
    }

    /// The step to take after a look that says to wait.
    pub fn next(&mut self, verdict: &Verdict, now: SystemTime) -> Step {
        self.first_held = self.first_held.or(verdict.waits().any(Wait::is_a_hold).then_some(now));
        let (step, turn) = self.turn.next(verdict.waits(), now);
        // The instance may serve again by now, and no floor would hold a new tag `true`.
        if step == Step::TakeBack && self.request.claim().is_some() {
            self.has_lost_a_tag = true;
            return Step::Pause;
        }
        self.turn = turn;
        step
    }

    /// Whoever gives up before this takes the tags back. Afterwards they stay, so that a second call finds the drain going on.
    pub fn has_begun(&self) -> bool {
        matches!(self.turn, Turn::Draining { .. })
    }

    /// For a tag whose write failed, and may have been made all the same.
    pub fn step_back(&mut self) {
        self.turn = Turn::Asking;
    }

    /// The groups whose deregistration delays must be read before the tag can be set.
    pub fn delays_to_read<'v>(&self, verdict: &'v Verdict) -> BTreeSet<&'v GroupId> {
        let holding = verdict.problems.iter().filter(|each| each.kind.is_hold()).flat_map(|each| &each.group);
        let listing = verdict.waits().filter_map(Wait::group).chain(holding);
        listing.filter(|_| self.request.lasts == Lasts::LongEnough).collect()
    }

    pub fn set_longest_delay(&mut self, delay: Duration) {
        if self.request.lasts == Lasts::LongEnough {
            self.request.lasts = Lasts::For(delay + self.time_for_the_work());
        }
    }

    fn time_for_the_work(&self) -> Duration {
        if self.request.is_for_a_roll { ROLL_DRAIN_LASTS } else { TIME_FOR_THE_WORK }
    }
}

impl Verdict {
    /// The instances that are to get the drain tag.
    pub fn to_tag(&self) -> Vec<InstanceId> {
        let needs_it =
            |wait: &Wait| if let Wait::Instance(id, InstanceWait::NeedsTag) = wait { Some(id.clone()) } else { None };
        self.waits().filter_map(needs_it).collect()
    }
}
