//! What someone waits for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{BackTerms, GroupsHad};
use crate::model::{Drain, DrainNote, GroupId, InstanceId, Selector};
use crate::plan::Candidate;

pub enum Goal<'a> {
    /// Some group wants each instance, and each that does lists a healthy target of its own.
    Ready(&'a [InstanceId], ReadyTerms<'a>),
    /// No group of ours lists any of the instances, and none is about to.
    Drained(&'a [InstanceId], DrainTerms<'a>),
    /// Each instance's groups are known, and their members.
    Noted(&'a [InstanceId]),
    /// Each instance of the terms, or its successor, is ready in the groups that it had. The IDs are those to read.
    Back(&'a [InstanceId], BackTerms<'a>),
    /// Each instance is ready in these groups, as it was before, unless it has departed since.
    StillReady(&'a [InstanceId], &'a GroupsHad, ReadyTerms<'a>),
    /// Each group has this many healthy targets.
    Healthy(&'a [GroupId], usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    /// The targets have been registered or deregistered. Such an answer claims nothing about traffic.
    Written,
    /// Their health checks have passed, or their drains are over.
    Settled,
}

#[derive(Clone, Copy)]
pub struct ReadyTerms<'a> {
    pub until: Until,
    pub ends: Ends<'a>,
    pub allows_no_group: bool,
    /// The groups that must want each instance, whatever its tags say so far.
    pub groups: &'a [Selector],
    /// A target that has once been healthy for as long as its group asks need not show that again.
    pub has_been_ready: bool,
    /// How long the request may wait in all.
    pub timeout: Duration,
    /// The instances whose drain this request has seen end. A drain that they have now is someone else's.
    pub released: &'a BTreeSet<InstanceId>,
}

/// The drains that a request for *ready* may end.
#[derive(Clone, Copy)]
pub enum Ends<'a> {
    /// As the gate does. It waits for a roll.
    TimedDrains,
    /// As a person does, who needs force against a roll.
    AnyDrain { is_forced: bool },
    /// As a roll does: those that have one of these notes.
    Marked(&'a [DrainNote]),
}

#[derive(Clone, Copy)]
pub struct DrainTerms<'a> {
    pub kind: DrainKind,
    pub until: Until,
    /// The tag that would be set now. One that lasts at least as long will do.
    pub tag: Drain,
    /// The tags that this request has set, or has found to last long enough.
    pub expected: &'a BTreeMap<InstanceId, Drain>,
    /// Whether to search the groups that have no key of ours as well.
    pub searches_other_groups: bool,
    /// Whether another manager's group may go on listing the instance.
    pub allows_other_groups: bool,
    pub note: Option<&'a DrainNote>,
    /// Whether the look that finds them drained must also meet `Goal::Noted`.
    pub notes_members: bool,
    /// It is done once its tag stands and no floor holds it. It deregisters nothing, and waits for no floor.
    pub is_a_claim: bool,
    /// A tag that it has set has stayed away for longer than reads lag, and must not be set again.
    pub has_lost_a_tag: bool,
}

impl DrainTerms<'_> {
    pub const HOOK: DrainTerms<'static> = DrainTerms {
        kind: DrainKind::Hook,
        until: Until::Settled,
        tag: Drain::Off,
        expected: &BTreeMap::new(),
        searches_other_groups: false,
        allows_other_groups: true,
        note: None,
        notes_members: false,
        is_a_claim: false,
        has_lost_a_tag: false,
    };

    /// The instance as it would be with its drain tag.
    pub(super) fn assume(&self, candidate: &Candidate) -> Candidate {
        match self.kind {
            DrainKind::Hook => candidate.clone(),
            _ => candidate.drained(self.expected.get(candidate.id()).copied().unwrap_or(self.tag), self.note),
        }
    }

    /// A search can take minutes. It comes first, since every floor is judged before anything is written. But no floor
    /// holds a drain for good that is under way, and a hook is asked about by every sweep.
    pub(super) fn searches_last(&self) -> bool {
        let is_out_for_good = self.expected.values().any(|tag| *tag == Drain::Indefinite);
        self.kind == DrainKind::Hook || (is_out_for_good && self.until == Until::Written)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DrainKind {
    /// The instance is meant to come back, so a floor holds the drain for as long as it must.
    Plain,
    /// The same, but each instance gets the roll's mark, even if no group lists it.
    Roll,
    /// The instance is about to be ended in any case.
    Last {
        /// It still waits for a floor that may yet spare it.
        is_patient: bool,
        /// The last drains of other members, asked for at the same moment, may not show yet.
        is_new: bool,
    },
    /// A roll has failed on the instance, which leaves every group that can spare it now.
    Failed,
    /// Auto Scaling is ending the instance, which therefore needs no tag.
    Hook,
}

impl Goal<'_> {
    pub fn instances(&self) -> &[InstanceId] {
        match self {
            Self::Ready(ids, _)
            | Self::Drained(ids, _)
            | Self::Noted(ids)
            | Self::Back(ids, _)
            | Self::StillReady(ids, ..) => ids,
            Self::Healthy(..) => &[],
        }
    }
}
