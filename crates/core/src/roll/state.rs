//! Where each instance of a roll stands, and which step comes next.

use std::collections::{BTreeMap, BTreeSet};

use crate::judge::{Before, GroupsHad};
use crate::model::InstanceId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Its batch has not come.
    Queued,
    /// It has the change already, and must only be seen to serve.
    Changed,
    /// It is to be drained, and then to get its command.
    Due,
    Drained,
    Working,
    /// Its command has succeeded.
    Worked,
    /// It is back, and the brakes have yet to pass its batch.
    Baking,
    /// It gets no command after all, and may have the roll's drain.
    Spared,
    /// It, or its successor, is yet to be kept out.
    Failing(String),
    Over(Outcome),
}

#[derive(Clone, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Untouched,
    /// It had ended before its turn.
    Gone,
    /// Its command succeeded, and the roll stopped before the instance was seen to be ready, or to pass the brakes.
    Unconfirmed,
    Done,
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RollStep {
    /// Ask the alarms and the checks, before anything is touched.
    AskBrakes,
    /// Find out what the batch needs. The number counts from 1.
    Prepare(usize, Vec<InstanceId>),
    /// See that these instances, or the successors of those that were done, are still ready.
    LookBack(Vec<InstanceId>),
    /// Note the groups of instances that need no command.
    Note(Vec<InstanceId>),
    Drain(Vec<InstanceId>),
    Work(Vec<InstanceId>),
    /// End their drains, and wait until they are back.
    Return(Vec<InstanceId>),
    /// Wait, and ask the alarms and the checks.
    Bake(Vec<InstanceId>),
    /// End their drains, and wait for no health check.
    LetIn(Vec<InstanceId>),
    /// Leave their tags as they were.
    PutBack(Vec<InstanceId>),
    KeepOut(Vec<InstanceId>),
    End,
}

pub struct RollState {
    batches: Vec<Vec<InstanceId>>,
    /// How many of them have begun.
    begun: usize,
    stages: BTreeMap<InstanceId, Stage>,
    /// Of the latest batch.
    pub before: Before,
    /// Of every batch.
    groups: GroupsHad,
    /// Those that are settled, and those that the last look took for the successors.
    pub successors: BTreeMap<InstanceId, InstanceId>,
    pub likely_successors: BTreeMap<InstanceId, InstanceId>,
    /// Those that were done, and that a look back has found to have fallen over.
    fallen: BTreeSet<InstanceId>,
    has_looked_back: bool,
    has_brakes: bool,
    pub has_asked_brakes: bool,
    pub is_stopping: bool,
    pub is_interrupted: bool,
}

impl RollState {
    pub fn new(batches: &[Vec<InstanceId>], has_brakes: bool) -> Self {
        let stages = batches.iter().flatten().map(|id| (id.clone(), Stage::Queued)).collect();
        let (before, groups, successors, likely_successors, fallen) = Default::default();
        let (batches, has_looked_back, is_stopping, is_interrupted) = (batches.to_vec(), true, false, false);
        Self {
            batches,
            begun: 0,
            stages,
            before,
            groups,
            successors,
            likely_successors,
            fallen,
            has_looked_back,
            has_brakes,
            has_asked_brakes: false,
            is_stopping,
            is_interrupted,
        }
    }

    /// Whatever has been begun is brought to an end first, even after a failure. Nothing new begins after one.
    pub fn next(&self) -> RollStep {
        let is_over = self.is_stopping || self.is_interrupted;
        let those = |is_at: &dyn Fn(&Stage) -> bool| {
            let batch = self.batches[..self.begun].last().into_iter().flatten();
            let ids = Vec::from_iter(batch.chain(&self.fallen).filter(|id| is_at(&self.stages[*id])).cloned());
            (!ids.is_empty()).then_some(ids)
        };
        let at = |wanted: Stage| those(&|stage| *stage == wanted);
        match self.batches.get(self.begun) {
            _ if let Some(ids) = at(Stage::Spared) => RollStep::PutBack(ids),
            _ if let Some(ids) = at(Stage::Drained).filter(|_| is_over) => RollStep::PutBack(ids),
            _ if let Some(ids) = those(&|stage| matches!(stage, Stage::Failing(_))) => RollStep::KeepOut(ids),
            _ if let Some(ids) = at(Stage::Worked) => match self.is_interrupted {
                true => RollStep::LetIn(ids),
                false => RollStep::Return(ids),
            },
            _ if is_over => RollStep::End,
            _ if self.has_brakes && !self.has_asked_brakes => RollStep::AskBrakes,
            _ if let Some(ids) = at(Stage::Drained) => RollStep::Work(ids),
            _ if let Some(ids) = at(Stage::Changed) => RollStep::Note(ids),
            _ if let Some(ids) = at(Stage::Due).filter(|_| self.has_looked_back) => RollStep::Drain(ids),
            _ if let Some(ids) = at(Stage::Baking).filter(|_| at(Stage::Due).is_none()) => RollStep::Bake(ids),
            Some(batch) if at(Stage::Due).is_none() => RollStep::Prepare(self.begun + 1, batch.clone()),
            _ if !self.has_looked_back => RollStep::LookBack(self.done().map(|id| self.current(id).clone()).collect()),
            _ => RollStep::End,
        }
    }

    pub fn begin_batch(&mut self) {
        self.begun += 1;
    }

    /// They, or their successors, have been seen to be ready.
    pub fn are_back(&mut self, ids: &[InstanceId]) {
        self.successors.extend(ids.iter().filter_map(|id| self.likely_successors.remove_entry(id)));
        self.set(ids, if self.has_brakes { &Stage::Baking } else { &Stage::Over(Outcome::Done) });
    }

    pub fn set(&mut self, ids: &[InstanceId], stage: &Stage) {
        self.stages.extend(ids.iter().map(|id| (id.clone(), stage.clone())));
        // To find an instance gone can take as long as a drain, so the last look back is too old then as well.
        if !ids.is_empty() && matches!(stage, Stage::Over(Outcome::Done | Outcome::Gone)) {
            let is_none_done = self.done().next().is_none();
            self.has_looked_back = is_none_done;
        }
        self.is_stopping |= matches!(stage, Stage::Failing(_) | Stage::Spared);
    }

    pub fn note(&mut self, before: Before) {
        self.groups.extend(before.groups.clone());
        self.before = before;
    }

    /// Takes the instances, or successors, that are not ready any more.
    pub fn looked_back(&mut self, blamed: &[(InstanceId, String)]) {
        let first_ids = BTreeMap::from_iter(self.done().map(|id| (self.current(id).clone(), id.clone())));
        for (id, why) in blamed.iter().filter_map(|(current, why)| Some((first_ids.get(current)?, why))) {
            self.set(std::slice::from_ref(id), &Stage::Failing(why.clone()));
            if !self.batches[self.begun - 1].contains(id) {
                self.fallen.insert(id.clone());
            }
        }
        self.has_looked_back = true;
    }

    /// Once they have been kept out.
    pub fn give_up_on(&mut self, ids: &[InstanceId]) {
        for id in ids {
            self.stages.insert(id.clone(), Stage::Over(self.outcome(id)));
        }
    }

    /// The instance, or its successor.
    pub fn current<'a>(&'a self, id: &'a InstanceId) -> &'a InstanceId {
        self.successors.get(id).or(self.likely_successors.get(id)).unwrap_or(id)
    }

    /// The groups that each instance had, under the ID of its successor if it has one.
    pub fn groups_of_the_current(&self) -> GroupsHad {
        self.groups.iter().map(|(id, groups)| (self.current(id).clone(), groups.clone())).collect()
    }

    pub fn failed_in_this_batch(&self) -> BTreeSet<InstanceId> {
        self.before.instances.keys().filter(|id| matches!(self.outcome(id), Outcome::Failed(_))).cloned().collect()
    }

    fn done(&self) -> impl Iterator<Item = &InstanceId> {
        self.stages.iter().filter(|(_, stage)| **stage == Stage::Over(Outcome::Done)).map(|(id, _)| id)
    }

    /// It is true at every moment, so that a roll that is dropped can still say where it stood.
    pub fn outcome(&self, id: &InstanceId) -> Outcome {
        match &self.stages[id] {
            Stage::Queued | Stage::Changed | Stage::Due | Stage::Drained | Stage::Spared => Outcome::Untouched,
            Stage::Working => Outcome::Failed("the roll ended before its command did".into()),
            Stage::Worked | Stage::Baking => Outcome::Unconfirmed,
            Stage::Failing(why) => Outcome::Failed(why.clone()),
            Stage::Over(outcome) => outcome.clone(),
        }
    }

    pub fn outcomes(&self) -> impl Iterator<Item = (&InstanceId, Outcome)> {
        self.stages.keys().map(|id| (id, self.outcome(id)))
    }
}
