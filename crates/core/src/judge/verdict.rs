//! What the judge says of one thing, and how several such verdicts become one.

use std::collections::BTreeSet;

use super::{InstanceWait, Look, Missing, Refusal, TagWrites, Wait};
use crate::model::{Fault, GroupId, InstanceId, Registration};
use crate::plan::{Candidate, Change, Lookup, Need, Problem};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Done,
    Wait(BTreeSet<Wait>),
    Refuse(Box<Refusal>),
}

/// Something that was seen, and that a caller or a later look goes by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Proof {
    /// It has a target that is as its group asks. That need not serve: it may be shifted, or have no load balancer.
    Ready(InstanceId),
    /// It asks for no group, and the request allows that.
    NoGroup(InstanceId),
    NotListed(GroupId, InstanceId),
    /// A target of an instance that is being drained, in a group that it asks for.
    Listed(GroupId, Registration),
    /// A floor keeps it in a group, and lets its last drain pass all the same.
    KeptByFloor(InstanceId),
    Healthy(GroupId, usize),
}

#[derive(Clone, Debug)]
#[must_use]
pub struct Verdict {
    pub answer: Answer,
    pub proofs: Vec<Proof>,
    pub problems: BTreeSet<Problem>,
    /// What must still be read, with the group that each need is about.
    pub needs: BTreeSet<(Option<GroupId>, Need)>,
    /// The writes that end drains, or that leave them as they are.
    pub releases: TagWrites,
    /// The changes to write now.
    pub due: BTreeSet<Change>,
    /// The instances' own changes, once their drain tags are as the goal wants them.
    pub foreseen: BTreeSet<Change>,
}

impl Verdict {
    pub(crate) fn done() -> Self {
        let (proofs, problems, needs, releases, due, foreseen) = Default::default();
        Self { answer: Answer::Done, proofs, problems, needs, releases, due, foreseen }
    }

    pub(crate) fn proved(proof: Proof) -> Self {
        Self { proofs: vec![proof], ..Self::done() }
    }

    pub(crate) fn wait(wait: Wait) -> Self {
        Self { answer: Answer::Wait([wait].into()), ..Self::done() }
    }

    pub(crate) fn wait_for(id: &InstanceId, why: InstanceWait) -> Self {
        Self::wait(Wait::Instance(id.clone(), why))
    }

    pub(crate) fn refuse(refusal: Refusal) -> Self {
        Self { answer: Answer::Refuse(Box::new(refusal)), ..Self::done() }
    }

    /// For an instance that is pending, or that no read shows in service.
    pub(crate) fn wait_until_it_is_up(candidate: &Candidate) -> Self {
        match &candidate.scaling {
            _ if candidate.is_pending() => Self::wait_for(candidate.id(), InstanceWait::Pending),
            _ if let Some(fault) = candidate.failed_read() => Missing::Failed(None, fault.clone()).into(),
            Lookup::Failed(fault) => Missing::Failed(None, (**fault).clone()).into(),
            read => Self::wait_for(candidate.id(), InstanceWait::NotInService(read.lifecycle().cloned())),
        }
    }

    pub(crate) fn reporting(mut self, problems: impl IntoIterator<Item = Problem>) -> Self {
        self.problems.extend(problems);
        self
    }

    /// It is *done* only if both are. A refusal outweighs a wait, and the first refusal a later one.
    pub(crate) fn and(mut self, other: impl Into<Self>) -> Self {
        let other = other.into();
        self.answer = match (self.answer, other.answer) {
            (Answer::Refuse(why), _) | (_, Answer::Refuse(why)) => Answer::Refuse(why),
            (Answer::Wait(mut waits), Answer::Wait(more)) => {
                waits.extend(more);
                Answer::Wait(waits)
            }
            (Answer::Done, answer) | (answer, Answer::Done) => answer,
        };
        self.proofs.extend(other.proofs);
        self.problems.extend(other.problems);
        self.needs.extend(other.needs);
        self.releases.extend(other.releases);
        self.due.extend(other.due);
        self.foreseen.extend(other.foreseen);
        self
    }

    /// Gives each of the things its verdict, and folds them.
    pub(crate) fn of_each<T, V: Into<Self>>(things: impl IntoIterator<Item = T>, judge: impl Fn(T) -> V) -> Self {
        things.into_iter().map(judge).fold(Self::done(), Self::and)
    }

    /// For a stack in a dry run.
    pub(crate) fn with_no_write(self) -> Self {
        let refusal =
            self.waits().find(|wait| wait.leads_to_a_write()).map(|wait| Refusal::Paused(wait.clone().into()));
        Self { releases: TagWrites::new(), due: BTreeSet::new(), ..self.and(Self::of_each(refusal, Self::refuse)) }
    }

    /// Gives each problem its instance's name and its team.
    pub(crate) fn attributed(mut self, look: &Look) -> Self {
        let attribute = |problem: Problem| {
            let candidate = problem.instance.as_ref().and_then(|id| look.instances.get(id));
            problem.attributed(&look.directory, candidate.map(AsRef::as_ref))
        };
        if let Answer::Refuse(refusal) = &mut self.answer
            && let Refusal::CannotServe(problem) | Refusal::Stays(problem) = &mut **refusal
        {
            *problem = attribute(problem.clone());
        }
        Self { problems: self.problems.into_iter().map(attribute).collect(), ..self }
    }

    pub fn is_done(&self) -> bool {
        self.answer == Answer::Done
    }

    pub fn waits(&self) -> impl Iterator<Item = &Wait> {
        if let Answer::Wait(waits) = &self.answer { Some(waits) } else { None }.into_iter().flatten()
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        if let Answer::Refuse(refusal) = &self.answer { Some(refusal) } else { None }
    }

    /// The read that failed, if one did.
    pub fn fault(&self) -> Option<&Fault> {
        match self.refusal() {
            Some(Refusal::Failed(fault)) => Some(fault),
            _ => self.waits().find_map(Wait::fault),
        }
    }

    /// The instances that are to get the drain tag.
    pub fn to_tag(&self) -> Vec<InstanceId> {
        self.those_that(&InstanceWait::NeedsTag)
    }

    /// Those whose tags are to say that they have a last drain.
    pub fn to_announce(&self) -> Vec<InstanceId> {
        self.those_that(&InstanceWait::NeedsNotice)
    }

    fn those_that(&self, wait_for: &InstanceWait) -> Vec<InstanceId> {
        let waiting = |wait: &Wait| match wait {
            Wait::Instance(id, why) if why == wait_for => Some(id.clone()),
            _ => None,
        };
        self.waits().filter_map(waiting).collect()
    }

    /// Whether it shows the instance with no drain left to end, and with nothing left to register.
    pub fn shows_released(&self, id: &InstanceId) -> bool {
        let is_in_doubt = |wait: &Wait| wait.fault().is_some() || matches!(wait, Wait::Instance(each, _) if each == id);
        !self.waits().any(is_in_doubt)
            && !self.releases.contains_key(id)
            && self.due.iter().all(|change| change.instance.as_ref() != Some(id))
    }
}

impl From<Missing> for Verdict {
    fn from(missing: Missing) -> Self {
        let wait = Self::wait(Wait::Missing(missing.clone()));
        match missing {
            Missing::Failed(_, fault) if !fault.is_worth_waiting_out() => Self::refuse(Refusal::Failed(fault)),
            Missing::Failed(..) => wait,
            Missing::NotRead(group, need) => Self { needs: [(group, need)].into(), ..wait },
        }
    }
}

impl From<Result<Self, Missing>> for Verdict {
    fn from(judged: Result<Self, Missing>) -> Self {
        judged.unwrap_or_else(Self::from)
    }
}
