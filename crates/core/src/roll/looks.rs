//! How a look moves a roll.

use std::collections::BTreeMap;
use std::time::SystemTime;

use super::back::{Finding, its_groups};
use super::before::Noted;
use super::blame::{Sign, the_rest_has_fallen, time_for_the_rest_to_fall};
use super::host::Stage;
use super::state::{Ending, LONGEST_PAUSE, Phase, READS_LAG_FOR};
use super::watch::{Lacking, MarkCheck, has_fallen, soundness, traffic_seen};
use super::{Brake, Halt, Job, News, Outcome, Roll, Source, Step, all_are_quiet, bake_length};
use crate::judge::{self, Look, Missing, Refusal, Stop, TargetWait, Verdict, Wait};
use crate::model::{Alarm, AlarmState, CallResult, DRAIN_KEY, Fault, Health, InstanceId, State};

impl Roll<'_> {
    pub(super) fn on_look(&mut self, look: Result<&Look, &Fault>, alarms: CallResult<Vec<Alarm>>, now: SystemTime) {
        (self.next_look, self.pause) = (now + self.pause, LONGEST_PAUSE.min(2 * self.pause));
        let unread = |fault: &Fault| Brake::Unread(fault.to_string());
        let quiet = alarms.as_ref().map_err(unread).and_then(|found| all_are_quiet(&self.options.alarms, found));
        let (alarms, is_late) = (alarms.unwrap_or_default(), self.give_up.is_some_and(|then| now >= then));
        for alarm in alarms.iter().filter(|each| each.state == AlarmState::TooLittleData) {
            self.warn(format!("the alarm {:?} has too little data, and counts as quiet", alarm.name));
        }
        let (phase, (is_sound, mut lacking)) = (self.phase, self.watch(look.ok(), &quiet));
        // Time in which nobody could see the batch does not count towards its bake.
        let since_the_last = now.duration_since(std::mem::replace(&mut self.looked_at, now)).unwrap_or_default();
        if let (Phase::Baking(end), false) = (&mut self.phase, is_sound && look.is_ok()) {
            *end += since_the_last;
        }
        match look {
            Ok(look) => lacking.extend(self.move_on(look, is_sound, &alarms, now)),
            Err(fault) => _ = lacking.insert(Wait::Missing(Missing::Failed(None, fault.clone())).to_string()),
        }
        self.weigh_the_fallen(look.ok(), now);
        if self.phase == phase {
            self.renew_marks(look.ok());
        }

        let (lacking, after) = (Vec::from_iter(lacking).join("; "), self.options.timeout);
        self.give_up = (!lacking.is_empty()).then(|| self.give_up.unwrap_or(now + after));
        match quiet {
            _ if lacking.is_empty() => {}
            Err(brake) if is_late && brake.to_string() == lacking => self.stop(brake, Ending::AtOnce),
            _ if is_late => self.stop(Stop::TimedOut { after, lacking }, Ending::AtOnce),
            _ if self.steps.is_empty() => self.tell(News::Waiting(lacking)),
            _ => {}
        }
        let end_of_the_bake = if let Phase::Baking(end) = self.phase { Some(end) } else { None };
        let limits = [end_of_the_bake, self.give_up, self.weighed_at].into_iter().flatten().filter(|then| *then >= now);
        self.next_look = limits.fold(self.next_look, SystemTime::min);
    }

    /// Stops the roll if the fleet is unsound. Returns whether it is sound, and what a look in doubt lacks.
    fn watch(&mut self, look: Option<&Look>, quiet: &Result<(), Brake>) -> (bool, Lacking) {
        let findings = look.map(|look| self.see_the_watched(look).0).unwrap_or_default();
        for (id, _) in findings.iter().filter(|(_, (_, finding))| *finding == Finding::Gone) {
            let host = self.host(id);
            host.stage = Stage::Idle(if host.stage == Stage::Done { Outcome::Done } else { Outcome::Gone });
        }
        let halt = match soundness(&Vec::from_iter(findings.values().map(|(_, finding)| finding)), quiet) {
            Ok(doubts) => return (doubts.is_empty(), doubts),
            Err(halt) => halt,
        };
        self.stop(halt.clone(), Ending::AwaitsTheBatch);
        if let Err(brake @ Brake::Rings(_)) = quiet {
            self.reject_the_last_change(brake.clone());
        }
        for (id, (_, finding)) in findings.iter().filter(|(_, (_, finding))| has_fallen(finding)) {
            let trouble = finding.trouble().filter(|_| self.hosts[id].is_watched());
            trouble.into_iter().for_each(|(sign, why)| self.accuse(id, sign, why, halt.clone()));
        }
        (false, Lacking::new())
    }

    /// Clears those that have only fallen first.
    fn weigh_the_fallen(&mut self, look: Option<&Look>, now: SystemTime) {
        let Some(look) = look else { return };
        let suspects = self.candidates(&self.changed_last, look);
        for id in std::mem::take(&mut self.fallen) {
            let groups = look.instances.get(self.current(&id)).map(|it| its_groups(it, look)).unwrap_or_default();
            self.weighed_at.get_or_insert(now + time_for_the_rest_to_fall(&groups));
            match groups.iter().any(|read| the_rest_has_fallen(read, &suspects)) {
                true => self.host(&id).stage = Stage::Idle(Outcome::Unconfirmed),
                false => self.fallen.push(id),
            }
        }
    }

    fn move_on(&mut self, look: &Look, is_sound: bool, alarms: &[Alarm], now: SystemTime) -> Lacking {
        let ((noted, verdict), (rivalled, search)) = (self.see_the_drain(look), self.see_late_rivals(look));
        let verdict = verdict.and(search);
        self.note_problems(&verdict);
        let is_sound = is_sound && self.halt.as_ref().is_none_or(|(_, ending)| *ending == Ending::FinishesTheBatch);
        let until = |end: SystemTime| end.duration_since(now).unwrap_or_default();
        self.batch.is_a_canary &= self.gets_traffic(look) || !look.unread.is_empty();
        match self.phase {
            Phase::Working | Phase::Confirming => return self.guard(&verdict, look, now).into_iter().collect(),
            Phase::Returning => {
                let lacking = self.await_the_batch(look, now);
                if self.at(Stage::Awaited).is_empty() && is_sound {
                    self.begin_bake(look, alarms, now);
                }
                return lacking;
            }
            _ if self.halt.is_some() => {}
            Phase::Draining if verdict.is_done() && is_sound => match self.erase_earlier_names(look) {
                Some(lacking) => return [lacking].into(),
                None => self.begin_work(noted, look, now),
            },
            Phase::Noting if verdict.is_done() && is_sound => self.begin_work(noted, look, now),
            Phase::Draining | Phase::Noting => self.go_on_draining(&verdict, is_sound, now),
            Phase::Baking(_) if !rivalled.is_empty() => {
                rivalled.keys().for_each(|id| self.host(id).stage = Stage::Awaited);
                self.enter(Phase::Returning);
            }
            Phase::Baking(end) if look.now < end => self.tell(News::Baking(until(end))),
            Phase::Baking(_) if is_sound && verdict.is_done() => self.end_bake(),
            Phase::Passing if is_sound => self.pass(),
            Phase::Closing if is_sound => self.phase = Phase::Over,
            _ => {}
        }
        (!verdict.is_done()).then(|| verdict.in_words()).into_iter().collect()
    }

    fn note_problems(&mut self, verdict: &Verdict) {
        self.problems.extend(verdict.problems.iter().filter(|each| verdict.is_done() && !each.kind.is_hold()).cloned());
    }

    fn go_on_draining(&mut self, verdict: &Verdict, is_sound: bool, now: SystemTime) {
        if let Some(refusal) = verdict.refusal().filter(|refusal| !matches!(refusal, Refusal::Failed(_))) {
            return self.stop(Stop::Refused(refusal.clone().into()), Ending::AtOnce);
        }
        let step = self.drain.next(verdict, now);
        let can_go_on = |wait: &Wait| matches!(wait, Wait::Search { of_ours } if *of_ours || self.drain.has_begun());
        match step {
            judge::Step::SetTag if is_sound => self.steps.push_back(Step::Read(verdict.to_tag())),
            judge::Step::Deregister => self.steps.push_back(Step::Write(BTreeMap::new(), verdict.foreseen.clone())),
            judge::Step::TakeBack => {
                self.warn(format!("the batch is put back, and waits for its turn again: {}", verdict.in_words()));
                self.put_back(self.drain.ids().to_vec());
            }
            _ if verdict.waits().any(can_go_on) && verdict.fault().is_none() => self.next_look = now,
            _ => {}
        }
    }

    /// An instance that has ended by now gets no command, unless Terraform is to replace it. Nor does a member that has stopped.
    fn begin_work(&mut self, mut noted: Noted, look: &Look, now: SystemTime) {
        let (mut gone, mut due) = (Vec::new(), Vec::new());
        for id in self.batches.latest().1 {
            let alive = look.instances.get(&id).filter(|each| !each.is_ending() && !each.is_taken_by_aws);
            self.host(&id).stage = match (self.options.source, alive.map(|each| each.instance.state)) {
                (Source::Names | Source::Members, None) => Stage::Idle(Outcome::Gone),
                (Source::Members, Some(State::Stopping | State::Stopped)) => Stage::Idle(Outcome::Skipped),
                _ if self.phase == Phase::Noting => Stage::Awaited,
                _ => Stage::Working,
            };
            if matches!(self.hosts[&id].stage, Stage::Idle(_)) { &mut gone } else { &mut due }.push(id);
        }
        due.iter().for_each(|id| self.host(id).before = noted.instances.remove(self.current(id)).unwrap_or_default());
        self.batch.members = noted.members;
        self.drain.keep_only(&due);
        if due.is_empty() {
            self.put_back(gone);
            return self.enter(Phase::Passing);
        }
        self.changed_last = due.clone();
        if self.phase == Phase::Noting {
            return self.enter(Phase::Returning);
        }
        self.batch.work_began = Some(now);
        due.iter().for_each(|id| self.host(id).record.command_began = Some(now));
        self.start(Job::Work(due));
        // One that has stopped may be started again.
        self.put_back(gone);
    }

    /// Takes an instance out again that a group lists. After the command, a good look shows that the drain has lasted.
    fn guard(&mut self, verdict: &Verdict, look: &Look, now: SystemTime) -> Option<String> {
        let is_draining =
            |wait: &Wait| matches!(wait, Wait::Target { state: TargetWait::Listed(Health::Draining, _), .. });
        let lacking = verdict.in_words();
        let may_be_from_before = self.batch.work_began.is_some_and(|then| look.now < then + READS_LAG_FOR);
        for (id, seen) in traffic_seen(verdict, |wait| may_be_from_before && is_draining(wait)) {
            let sign = format!("it was let in despite {DRAIN_KEY}, or without it, under its command ({seen})");
            self.note_breach(&id, &sign);
        }
        if self.phase == Phase::Working {
            if self.drain.next(verdict, now) == judge::Step::Deregister {
                self.steps.push_back(Step::Write(BTreeMap::new(), verdict.foreseen.clone()));
            }
            return verdict.fault().map(|_| lacking);
        }
        let (intact, breached): (Vec<_>, Vec<_>) =
            self.at(Stage::Awaited).into_iter().partition(|id| self.hosts[id].breach.is_none());
        if !verdict.is_done() && breached.is_empty() {
            return Some(format!("the batch was not seen to stay drained until its command ended: {lacking}"));
        }
        intact.into_iter().filter(|_| verdict.is_done()).for_each(|id| self.tell(News::Worked(id)));
        self.enter(Phase::Returning);
        None
    }

    /// Under a command the marks are kept even while the groups cannot be read.
    fn renew_marks(&mut self, look: Option<&Look>) {
        let check = |id: &InstanceId| look.map(|look| Some(self.check_mark(look.instances.get(id)?, look.now)));
        let is_due = |id: &&InstanceId| match (self.phase, check(id)) {
            (Phase::Draining, Some(Some(MarkCheck::Renew))) => self.drain.has_begun(),
            (Phase::Working | Phase::Confirming, None | Some(Some(MarkCheck::Renew | MarkCheck::Lost))) => true,
            _ => false,
        };
        let due = Vec::from_iter(self.drain.ids().iter().filter(is_due).cloned());
        self.steps.extend((!due.is_empty()).then_some(Step::Read(due)));
    }

    fn await_the_batch(&mut self, look: &Look, now: SystemTime) -> Lacking {
        let marked = self.drain.tags.standing_among(&self.at(Stage::Awaited));
        if !marked.is_empty() {
            self.steps.push_back(Step::GiveBack(marked));
            return [format!("{DRAIN_KEY} has yet to be given back")].into();
        }
        let ((findings, verdict), mut lacking) = (self.see_the_awaited(look), Lacking::new());
        self.note_problems(&verdict);
        if !verdict.releases.is_empty() || !verdict.due.is_empty() {
            self.steps.push_back(Step::Write(verdict.releases.clone(), verdict.due));
        }
        let (is_late, after) = (self.give_up.is_some_and(|then| now >= then), self.options.timeout);
        let timed_out = |lacking| Stop::TimedOut { after, lacking };
        for (id, (current, finding)) in findings {
            // A newcomer that this look has found in a listing is read by the next.
            if current.iter().any(|each| !self.hosts[&id].current.contains(each)) {
                self.next_look = now;
            }
            let (now, stays_out) = (current[0].clone(), finding == Finding::StaysOut);
            let is_unhealthy = matches!(finding, Finding::NotYet(Sign::DownAlone | Sign::DownWithTheRest, _));
            let (itself, is_settled) = (look.instances.get(&id), is_unhealthy || !self.reads_may_lag(look));
            self.host(&id).has_outlived_its_command |= is_settled && itself.is_some_and(|it| !it.is_ending());
            self.host(&id).current = current;
            if itself.and_then(|it| it.roll_mark()).is_none_or(|mark| mark.roll != self.options.mark) {
                self.forget_the_drain_of(&id);
            }
            match finding {
                // One that is still in doubt at the time-out stays awaited, and is let in.
                Finding::NotYet(sign, why) if !is_late || sign == Sign::Unknown => _ = lacking.insert(why),
                Finding::NotYet(sign, why) => self.accuse(&id, sign, &why, timed_out(why.clone())),
                Finding::Never(sign, why) => self.accuse(&id, sign, &why, Halt::NotReady(why.clone())),
                Finding::Gone => {
                    self.host(&id).stage = Stage::Idle(Outcome::Gone);
                    self.warn(format!("AWS has reclaimed {now}, and whatever replaces it lacks the change"));
                }
                Finding::Ready | Finding::StaysOut => {
                    self.host(&id).stage = Stage::Back;
                    self.drains.remove(&id);
                    self.tell(News::Back { id, now, stays_out });
                }
            }
        }
        lacking
    }

    /// A batch that an earlier roll has changed is baked only if none has been yet, or if it had failed.
    fn begin_bake(&mut self, look: &Look, alarms: &[Alarm], now: SystemTime) {
        let is_due = self.batch.work_began.is_some() || !self.has_baked || self.marks().len() > 1;
        let groups = self.candidates(&self.at(Stage::Back), look).into_iter().flat_map(|it| it.groups(&look.directory));
        let length = bake_length(self.options.bake, groups, alarms);
        self.batch.is_a_canary = self.gets_traffic(look);
        self.has_baked |= self.batch.is_a_canary;
        match is_due && self.batch.is_a_canary && !length.is_zero() {
            true => self.enter(Phase::Baking(now + length)),
            false => self.end_bake(),
        }
    }

    fn end_bake(&mut self) {
        match self.options.has_checks {
            true if self.halt.is_some() => {}
            true => self.start(Job::Check(self.at(Stage::Back).iter().map(|id| self.current(id).clone()).collect())),
            false => self.pass(),
        }
    }

    fn pass(&mut self) {
        let mut done = self.at(Stage::Back);
        done.iter().for_each(|id| self.host(id).stage = Stage::Done);
        done.retain(|id| self.hosts[id].breach.is_none());
        let now = Some(self.looked_at);
        done.iter().for_each(|id| self.host(id).record.done = now);
        self.steps.extend((!done.is_empty()).then(|| Step::Tell(News::Done(done.clone()))));
        self.name_as_done(&done);
        self.batches.end_latest(self.batch.is_a_canary);
        if self.halt.is_none() {
            self.begin_batch();
        }
    }
}
