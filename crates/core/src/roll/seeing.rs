//! What a roll asks of each look. Nothing here moves it.

use std::collections::{BTreeMap, BTreeSet};

use super::back::{self, Finding, Subject, Terms, gets_traffic};
use super::before::{Noted, note};
use super::host::Stage;
use super::state::{Phase, READS_LAG_FOR};
use super::successors::{self, Found};
use super::{Roll, Source};
use crate::judge::{self, Asker, Goal, Look, Verdict};
use crate::model::InstanceId;
use crate::plan::{Candidate, Need};

/// For each of some hosts: the instances that stand in its place, and the first trouble among them.
type Findings = BTreeMap<InstanceId, (Vec<InstanceId>, Finding)>;

impl Roll<'_> {
    /// The instances that a look must read.
    pub fn instances(&self) -> Vec<InstanceId> {
        let changed = self.hosts.iter().filter(|(id, host)| host.is_watched() || self.changed_last.contains(id));
        let current = changed.flat_map(|(_, host)| &host.current);
        Vec::from_iter(BTreeSet::from_iter(self.drain.ids().iter().chain(current).cloned()))
    }

    /// It says what else the look must read.
    pub fn judge(&self, look: &Look) -> Verdict {
        let groups = self.candidates(&self.fallen, look).into_iter().flat_map(|each| each.groups(&look.directory));
        let of_the_fallen = Verdict::of_each(groups, |it| look.read(&it.id, &[Need::Targets]).map(|_| Verdict::done()));
        let of_the_batch = self.see_the_drain(look).1.and(self.see_the_awaited(look).1);
        of_the_batch.and(self.see_the_watched(look).1).and(self.see_late_rivals(look).1).and(of_the_fallen)
    }

    pub(super) fn see_the_drain(&self, look: &Look) -> (Noted, Verdict) {
        let is_out = matches!(self.phase, Phase::Draining | Phase::Working | Phase::Confirming);
        let verdict = if is_out { judge::judge(&Goal::Drained(&self.drain), look) } else { Verdict::done() };
        if !verdict.is_done() || !matches!(self.phase, Phase::Draining | Phase::Noting) {
            return (Noted::default(), verdict);
        }
        let (noted, is_complete) = note(&self.drain, look);
        (noted, verdict.and(is_complete))
    }

    pub(super) fn see_the_watched(&self, look: &Look) -> (Findings, Verdict) {
        let watched = self.hosts.iter().filter(|(_, host)| host.is_watched());
        self.see(watched.map(|(id, host)| (id.clone(), host.current.clone())).collect(), look)
    }

    pub(super) fn see_the_awaited(&self, look: &Look) -> (Findings, Verdict) {
        let awaited = if self.phase == Phase::Returning { self.at(Stage::Awaited) } else { Vec::new() };
        // EC2 listed each before the command, so one that it lists no more has ended.
        let has_ended = |id: &InstanceId| look.instances.get(id).is_none_or(|it| it.is_ending() && !it.is_taken_by_aws);
        let is_replaced = |id| self.current(id) != id || (has_ended(id) && !self.hosts[id].has_outlived_its_command);
        let (ended, others): (Vec<_>, _) =
            awaited.iter().partition(|id| self.options.source != Source::Plan && is_replaced(*id));
        let settled = self.hosts.values().filter(|host| host.stage != Stage::Awaited).map(|host| &host.current[0]);
        let (mut current, search) = self.seek_successors(&ended, settled.collect(), look);
        current.extend(others.into_iter().map(|id| (id.clone(), vec![self.current(id).clone()])));
        let (mut findings, verdict) = self.see(current, look);
        for id in ended {
            let without_one = || (vec![id.clone()], back::with_no_successor(id, &self.hosts[id].before, &search, look));
            findings.entry(id.clone()).or_insert_with(without_one);
        }
        (findings, search.and(verdict))
    }

    /// The hosts whose successors have got a rival during the bake. That one may be the real successor.
    pub(super) fn see_late_rivals(&self, look: &Look) -> (Found, Verdict) {
        let back = self.at(Stage::Back);
        let is_a_guess = |id: &&InstanceId| self.options.source != Source::Plan && self.current(id) != *id;
        let ended = Vec::from_iter(back.iter().filter(is_a_guess).filter(|_| matches!(self.phase, Phase::Baking(_))));
        self.seek_successors(&ended, self.hosts.values().flat_map(|host| &host.current).collect(), look)
    }

    fn seek_successors(&self, ended: &[&InstanceId], taken: Vec<&InstanceId>, look: &Look) -> (Found, Verdict) {
        let known = BTreeSet::from_iter(self.hosts.keys().chain(&self.batch.members).chain(taken));
        let ended = Vec::from_iter(ended.iter().map(|id| (*id, &self.hosts[*id].before)));
        let found = successors::find(&ended, &known, look);
        (found.clone().unwrap_or_default(), found.map(|_| Verdict::done()).into())
    }

    fn see(&self, current: BTreeMap<InstanceId, Vec<InstanceId>>, look: &Look) -> (Findings, Verdict) {
        let (marks, mut subjects) = (self.marks(), Vec::new());
        for (host, id) in current.iter().flat_map(|(id, all)| all.iter().map(|each| (&self.hosts[id], each))) {
            let asker = match host.before.instance.as_ref() {
                _ if host.is_watched() => Asker::Watch,
                Some(before) if before.id() == id => Asker::Roll(&marks),
                _ => Asker::RollOfItsPredecessor,
            };
            subjects.push(Subject { id, before: &host.before, asker });
        }
        let (mark, timeout, reads_may_lag) = (&self.options.mark, self.options.timeout, self.reads_may_lag(look));
        let (found, verdict) = back::judge(&subjects, Terms { mark, timeout, reads_may_lag }, look);
        let first_trouble = |all: &[InstanceId]| {
            all.iter().map(|id| &found[id]).find(|each| each.trouble().is_some()).unwrap_or(&found[&all[0]]).clone()
        };
        (current.iter().map(|(id, all)| (id.clone(), (all.clone(), first_trouble(all)))).collect(), verdict)
    }

    /// The command has only just ended, so a read may be from before what it did.
    pub(super) fn reads_may_lag(&self, look: &Look) -> bool {
        self.batch.work_ended.is_some_and(|then| look.now < then + READS_LAG_FOR.min(self.options.timeout / 2))
    }

    /// The instances themselves, or their successors.
    pub(super) fn candidates<'l>(&self, ids: &[InstanceId], look: &'l Look) -> Vec<&'l Candidate> {
        ids.iter().filter_map(|id| Some(&**look.instances.get(self.current(id))?)).collect()
    }

    pub(super) fn gets_traffic(&self, look: &Look) -> bool {
        self.candidates(&self.at(Stage::Back), look).iter().any(|each| gets_traffic(each, look))
    }
}
