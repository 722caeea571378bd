//! Where a roll stands, and how each event but a look moves it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::take;
use std::rc::Rc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::blame::{Blame, Sign, blame};
use super::host::{Host, Record, Stage};
use super::watch::MarkCheck;
use super::{Batches, Brake, Event, Halt, Job, News, Outcome, Step, ToRoll, WorkResult};
use crate::judge::{DrainKind, DrainRequest, DrainState, DrainTags, Stop};
use crate::model::{CHANGE_KEY, DRAIN_KEY, Drain, DrainNote, Fault, InstanceId};
use crate::plan::{Candidate, Problem};

/// Something has just been set going, so the next look comes soon. The pauses then double.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// CloudWatch judges an alarm no more often, and ELB's rate is needed for events.
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// The reads of EC2 and ELB catch up well within this time.
pub(super) const READS_LAG_FOR: Duration = Duration::from_secs(15);
/// How often members that have joined are rolled too.
const MOST_ROUNDS: usize = 3;

pub struct RollOptions {
    /// For each wait. The work has none.
    pub timeout: Duration,
    pub allows_other_groups: bool,
    pub mark: DrainNote,
    pub bake: Option<Duration>,
    pub alarms: BTreeSet<String>,
    pub has_checks: bool,
    pub source: Source,
    /// The name that each instance gets once it is done.
    pub change: Option<String>,
}

/// Where a roll has its instances from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Names,
    /// It lists them again at its end.
    Members,
    /// Terraform names each successor, and replaces even an instance that has ended.
    Plan,
}

impl RollOptions {
    pub fn drain_request(&self) -> DrainRequest<'_> {
        let (allows_other_groups, note) = (self.allows_other_groups, Some(&self.mark));
        DrainRequest { allows_other_groups, note, ..DrainRequest::of(DrainKind::ForARoll) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// A job runs that changes no instance.
    Asking,
    Draining,
    /// The batch has the change already, and needs no drain.
    Noting,
    Working,
    /// A look must show that the drain has outlasted the command.
    Confirming,
    Returning,
    Baking(SystemTime),
    /// The checks have passed, and the batch is done on a sound look.
    Passing,
    /// The roll succeeds on a sound look.
    Closing,
    /// It has stopped, and waits to see whether the rest of the fleet falls too.
    Weighing,
    Over,
}

/// What a roll knows of its latest batch.
#[derive(Default)]
pub(super) struct Batch {
    /// Whoever asked for one of its groups before its command, serving or not. None of them is a successor.
    pub members: BTreeSet<InstanceId>,
    pub work_began: Option<SystemTime>,
    pub work_ended: Option<SystemTime>,
    /// It has had traffic ever since it was back, and so uses up its size.
    pub is_a_canary: bool,
}

/// How far a roll that has met a failure still goes. Nothing new begins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ending {
    /// The others of the batch are waited for, and may be done.
    FinishesTheBatch,
    /// They are waited for, but the fleet is not sound.
    AwaitsTheBatch,
    AtOnce,
}

pub struct Roll<'a> {
    pub(super) options: &'a RollOptions,
    pub(super) batches: Batches,
    pub(super) hosts: BTreeMap<InstanceId, Host>,
    pub(super) phase: Phase,
    pub(super) batch: Batch,
    pub(super) drain: DrainState<'a>,
    pub(super) changed_last: Vec<InstanceId>,
    pub(super) has_baked: bool,
    /// Every drain that the roll has set, or may have, and has not seen end.
    pub(super) drains: BTreeMap<InstanceId, Drain>,
    pub(super) problems: BTreeSet<Problem>,
    pub(super) steps: VecDeque<Step>,
    pub(super) next_look: SystemTime,
    pub(super) pause: Duration,
    /// When the wait at hand runs out.
    pub(super) give_up: Option<SystemTime>,
    pub(super) halt: Option<(Halt, Ending)>,
    pub(super) looked_at: SystemTime,
    to_keep_out: Vec<InstanceId>,
    /// Those that ELB has shown down alone. They are kept out at `weighed_at`, unless the rest have fallen by then.
    pub(super) fallen: Vec<InstanceId>,
    pub(super) weighed_at: Option<SystemTime>,
    /// Terraform must get to release its lock. Any other job that is left at the end can be dropped.
    is_preparing: bool,
    warnings: BTreeSet<String>,
    rounds: usize,
}

impl<'a> Roll<'a> {
    pub fn new(batches: Batches, options: &'a RollOptions) -> Self {
        let hosts = BTreeMap::from_iter(batches.all().iter().flatten().map(|id| Host::new(id, Outcome::Untouched)));
        let (batch, changed_last, has_baked, drains, problems, steps, give_up, halt) = Default::default();
        let (to_keep_out, fallen, weighed_at, is_preparing, warnings, rounds) = Default::default();
        let (drain, phase) = (DrainState::new(&[], options.drain_request(), UNIX_EPOCH), Phase::Asking);
        let (looked_at, next_look, pause) = (UNIX_EPOCH, UNIX_EPOCH, FIRST_PAUSE);
        #[rustfmt::skip]
        let mut roll = Self {
            options, batches, hosts, phase, batch, drain, changed_last, has_baked, drains, problems, steps, next_look,
            pause, give_up, halt, looked_at, to_keep_out, fallen, weighed_at, is_preparing, warnings, rounds,
        };
        match options.has_checks {
            true => roll.start(Job::Check(Vec::new())),
            false => roll.begin_batch(),
        }
        roll
    }

    pub fn take_step(&mut self, now: SystemTime) -> Step {
        match (self.steps.pop_front(), self.next_look.duration_since(now)) {
            (Some(step), _) => step,
            _ if self.phase == Phase::Over && self.is_preparing => Step::Pause(LONGEST_PAUSE),
            _ if self.phase == Phase::Over => Step::End,
            (_, Ok(pause)) if !pause.is_zero() => Step::Pause(pause),
            _ => Step::Look,
        }
    }

    pub fn on(&mut self, event: Event, now: SystemTime) {
        self.is_preparing &= !matches!(event, Event::Prepared(_));
        match event {
            Event::LetIn(Ok(ids)) => ids.iter().for_each(|id| self.forget_the_drain_of(id)),
            Event::KeptOut(Ok(problems)) => self.problems.extend(problems),
            Event::LetIn(Err(stop)) | Event::KeptOut(Err(stop)) => {
                self.warn(format!("an instance could not be kept out or let in, so see where each stands: {stop}"));
                self.stop(stop, Ending::AtOnce);
            }
            Event::Named(Ok(())) => {}
            Event::Named(Err(fault)) => {
                self.warn(format!("{CHANGE_KEY} cannot be written, so it may be wrong on the last batch: {fault}"));
                self.stop(Stop::Failed(fault), Ending::AtOnce);
            }
            _ if self.phase == Phase::Over => {}
            Event::Prepared(_) | Event::Checked(_) | Event::NotChecked(_) | Event::Listed(_)
                if self.phase == Phase::Weighing => {}
            Event::Interrupted => self.stop(Stop::Interrupted, Ending::AtOnce),
            Event::Looked(look, alarms) => self.on_look(look.as_deref(), alarms, now),
            Event::Read(Ok(current)) => self.set_marks(current, now),
            Event::Read(Err(fault)) | Event::Wrote(Err(fault)) => self.on_failed_call(fault),
            Event::Wrote(Ok(true)) => (self.next_look, self.pause) = (now + FIRST_PAUSE, 2 * FIRST_PAUSE),
            Event::Wrote(Ok(false)) => {}
            Event::Prepared(Ok(changed)) => self.on_prepared(changed),
            Event::Worked(results, successors) => self.on_worked(results, successors, now),
            Event::Checked(Ok(())) if self.batches.latest().0 == 0 => self.begin_batch(),
            Event::Checked(Ok(())) => self.enter(Phase::Passing),
            Event::Checked(Err(why)) => self.reject_the_last_change(Brake::CheckFailed(why)),
            Event::Listed(Ok(joined)) => self.on_listed(joined),
            Event::Prepared(Err(why)) | Event::Listed(Err(why)) | Event::NotChecked(why) => {
                self.stop(Halt::Refused(why), Ending::AtOnce)
            }
        }
        if let Some((_, ending)) = self.halt.as_ref().filter(|_| !matches!(self.phase, Phase::Working | Phase::Over)) {
            self.wind_down(*ending, now);
        }
    }

    pub(super) fn enter(&mut self, phase: Phase) {
        (self.phase, self.give_up, self.next_look, self.pause) = (phase, None, UNIX_EPOCH, FIRST_PAUSE);
    }

    pub(super) fn start(&mut self, job: Job) {
        self.phase = if matches!(job, Job::Work(_)) { Phase::Working } else { Phase::Asking };
        (self.give_up, self.pause, self.is_preparing) = (None, LONGEST_PAUSE, matches!(job, Job::Prepare(_)));
        self.steps.push_back(Step::Start(job));
    }

    pub(super) fn begin_batch(&mut self) {
        if self.batches.begin_next() {
            let (number, ids) = self.batches.latest();
            self.drain = DrainState::new(&ids, self.options.drain_request(), UNIX_EPOCH);
            self.batch = Batch::default();
            self.tell(News::Batch { number, of: self.batches.all().len(), ids: ids.clone() });
            self.start(Job::Prepare(ids));
        } else if self.options.source == Source::Members {
            let taken = self.hosts.iter().filter(|(_, host)| host.stage != Stage::Idle(Outcome::Skipped));
            self.start(Job::ListNewMembers(taken.flat_map(|(id, host)| [id, &host.current[0]]).cloned().collect()));
        } else {
            self.enter(Phase::Closing);
        }
    }

    /// Those that have the change already go first, so that they are baked before any other is drained.
    fn on_prepared(&mut self, changed: BTreeMap<InstanceId, InstanceId>) {
        if changed.is_empty() {
            return self.enter(Phase::Draining);
        }
        self.batches.postpone(|id| !changed.contains_key(id));
        self.drain.keep_only(&Vec::from_iter(changed.values().cloned()));
        changed.into_iter().for_each(|(id, now)| self.host(&id).current = vec![now]);
        self.enter(Phase::Noting);
    }

    fn on_worked(&mut self, results: Vec<WorkResult>, successors: BTreeMap<InstanceId, InstanceId>, now: SystemTime) {
        successors.into_iter().for_each(|(id, new)| self.host(&id).current = vec![new]);
        for (id, result) in self.changed_last.clone().iter().zip(results) {
            (self.host(id).stage, self.host(id).record.command_ended) = (Stage::Awaited, Some(now));
            match result {
                WorkResult::Succeeded => {}
                WorkResult::Unconfirmed(why) => self.stop(Halt::Work(format!("{id}: {why}")), Ending::AtOnce),
                WorkResult::Failed(why) => self.accuse(id, Sign::Rejected, &why, Halt::Work(format!("{id}: {why}"))),
                WorkResult::NotStarted(why) => {
                    (self.host(id).stage, self.host(id).record) = (Stage::Idle(Outcome::Untouched), Record::default());
                    self.stop(Halt::Work(why), Ending::FinishesTheBatch);
                }
            }
        }
        self.batch.work_ended = Some(now);
        self.enter(Phase::Confirming);
    }

    fn on_listed(&mut self, joined: Vec<ToRoll>) {
        let ids = Vec::from_iter(joined.iter().map(|each| each.id.clone()));
        // One that was watched as a possible successor now has a turn of its own.
        self.hosts.values_mut().for_each(|host| host.current.retain(|id| !ids.contains(id)));
        self.hosts.extend(ids.iter().map(|id| Host::new(id, Outcome::Untouched)));
        self.batches.add(joined, false);
        self.rounds += 1;
        match Vec::from_iter(ids.iter().map(ToString::to_string)).join(", ") {
            names if names.is_empty() => self.enter(Phase::Closing),
            names if self.rounds > MOST_ROUNDS => {
                let why =
                    format!("members still join after {MOST_ROUNDS} more rounds, and these lack the change: {names}");
                self.stop(Halt::Refused(why), Ending::AtOnce);
            }
            _ => self.begin_batch(),
        }
    }

    /// Takes the instances as they have just been read. For one whose mark seemed lost, that is a second read.
    fn set_marks(&mut self, mut current: Vec<Rc<Candidate>>, now: SystemTime) {
        current.retain(|each| self.drain.ids().contains(each.id()) && self.check_mark(each, now) != MarkCheck::Holds);
        for each in &current {
            if self.phase != Phase::Draining && self.check_mark(each, now) == MarkCheck::Lost {
                self.note_breach(each.id(), &format!("its {DRAIN_KEY} was lost while the command ran"));
            }
        }
        let tag = self.drain.tag(now);
        let writes = self.drain.tags.set(&current, tag);
        self.drains.extend(writes.keys().map(|id| (id.clone(), tag)));
        self.steps.push_back(Step::Write(writes, BTreeSet::new()));
    }

    pub(super) fn check_mark(&self, candidate: &Candidate, now: SystemTime) -> MarkCheck {
        MarkCheck::of(candidate, &self.options.mark, &self.drain.tags, now)
    }

    /// The next look finds what is still to be written.
    fn on_failed_call(&mut self, fault: Fault) {
        if !fault.is_worth_waiting_out() && self.phase != Phase::Working {
            return self.stop(Stop::Failed(fault), Ending::AtOnce);
        }
        self.warn(format!("{DRAIN_KEY} or a target cannot be written for now, and that is tried again: {fault}"));
        if self.phase == Phase::Draining && !self.drain.has_begun() {
            self.drain.step_back();
            self.put_back(self.drain.ids().to_vec());
        }
    }

    /// That fails the roll, and is no evidence against the host.
    pub(super) fn note_breach(&mut self, id: &InstanceId, sign: &str) {
        if self.hosts[id].breach.is_none() {
            self.host(id).breach = Some(format!("{sign}, so requests may have failed"));
            self.warn(format!("{id}: {sign}; it is drained again"));
            self.stop(Halt::Work(format!("{id}: {sign}, so requests may have failed")), Ending::FinishesTheBatch);
        }
    }

    pub(super) fn accuse(&mut self, id: &InstanceId, sign: Sign, why: &str, halt: impl Into<Halt>) {
        let (host, outcome) = (&self.hosts[id], Outcome::Failed(why.into()));
        let blame = blame(sign, self.changed_last.contains(id) && host.current.len() == 1);
        match (blame, sign) {
            (Blame::KeptOut, Sign::DownAlone) => self.fallen.push(id.clone()),
            (Blame::KeptOut, _) => self.to_keep_out.push(id.clone()),
            _ => {}
        }
        if self.hosts[id].stage == Stage::Done && blame != Blame::Unconfirmed {
            self.take_the_name_from(id);
        }
        self.host(id).record.doubt = Some(why.into());
        self.host(id).stage = Stage::Idle(if blame == Blame::Unconfirmed { Outcome::Unconfirmed } else { outcome });
        self.stop(halt, Ending::FinishesTheBatch);
    }

    pub(super) fn reject_the_last_change(&mut self, brake: Brake) {
        let changed = [self.at(Stage::Awaited), self.at(Stage::Back), self.at(Stage::Done)].concat();
        changed.iter().for_each(|id| self.accuse(id, Sign::Rejected, &brake.to_string(), brake.clone()));
        self.stop(brake, Ending::AwaitsTheBatch);
    }

    /// The first cause is the one that is reported.
    pub(super) fn stop(&mut self, halt: impl Into<Halt>, ending: Ending) {
        let (_, so_far) = self.halt.get_or_insert((halt.into(), ending));
        *so_far = ending.max(*so_far);
    }

    /// Whatever has been begun is brought to an end.
    fn wind_down(&mut self, ending: Ending, now: SystemTime) {
        let is_untouched =
            |id: &&InstanceId| self.hosts.get(id).is_some_and(|host| host.outcome() == Outcome::Untouched);
        self.put_back(self.drain.ids().iter().filter(is_untouched).cloned().collect());
        if ending == Ending::AtOnce || self.weighed_at.is_some_and(|then| now >= then) {
            self.to_keep_out.append(&mut self.fallen);
        }
        let blamed = Vec::from_iter(take(&mut self.to_keep_out).iter().map(|id| self.current(id).clone()));
        let awaited = self.at(Stage::Awaited);
        self.drain.keep_only(&awaited);
        self.drains.extend(blamed.iter().map(|id| (id.clone(), Drain::until(now + Drain::LONGEST))));
        self.steps.extend((!blamed.is_empty()).then_some(Step::KeepOut(blamed)));
        if ending == Ending::AtOnce || awaited.is_empty() {
            let current = Vec::from_iter(awaited.iter().map(|id| self.current(id).clone()));
            self.steps.extend((!current.is_empty()).then_some(Step::LetIn(current, self.marks())));
            self.phase = if self.fallen.is_empty() { Phase::Over } else { Phase::Weighing };
        }
    }

    pub(super) fn forget_the_drain_of(&mut self, id: &InstanceId) {
        self.drains.retain(|each, _| each != id || self.drain.tags.in_doubt.contains(id));
    }

    /// Leaves instances that get no command as they were.
    pub(super) fn put_back(&mut self, mut ids: Vec<InstanceId>) {
        ids.retain(|id| self.drains.contains_key(id));
        self.steps.extend((!ids.is_empty()).then(|| Step::LetIn(ids, vec![self.options.mark.clone()])));
    }

    /// The roll's own mark, and those that earlier rolls have left on the failed instances of the last change.
    pub(super) fn marks(&self) -> Vec<DrainNote> {
        let replaced = self.drain.tags.before.values().flatten().filter_map(|tag| Drain::read(tag).1);
        let found = self.changed_last.iter().filter_map(|id| self.hosts[id].before.instance.as_ref()?.failed_mark());
        replaced.filter(DrainNote::says_failed).chain(found.chain([&self.options.mark]).cloned()).collect()
    }

    /// Those of the last change that are at this stage.
    pub(super) fn at(&self, stage: Stage) -> Vec<InstanceId> {
        self.changed_last.iter().filter(|id| self.hosts[id].stage == stage).cloned().collect()
    }

    pub(super) fn host(&mut self, id: &InstanceId) -> &mut Host {
        self.hosts.get_mut(id).expect("each instance of a batch has a host")
    }

    pub(super) fn tell(&mut self, news: News) {
        self.steps.push_back(Step::Tell(news));
    }

    pub(super) fn warn(&mut self, warning: String) {
        if self.warnings.insert(warning.clone()) {
            self.tell(News::Warning(warning));
        }
    }

    /// The record of the latest batch's tags, for the steps that give them back.
    pub fn tags(&mut self) -> &mut DrainTags {
        &mut self.drain.tags
    }

    /// The instance, or its successor.
    pub fn current(&self, id: &InstanceId) -> &InstanceId {
        &self.hosts[id].current[0]
    }

    pub fn standing(&self) -> Standing {
        let outcomes = self.hosts.iter().map(|(id, host)| (id.clone(), host.outcome())).collect();
        let (batches, halt) = (self.batches.all(), self.halt.clone().map(|(halt, _)| halt));
        let records = self.hosts.iter().map(|(id, host)| (id.clone(), host.record.clone())).collect();
        Standing { batches, outcomes, records, drains: self.drains.clone(), problems: self.problems.clone(), halt }
    }
}

pub struct Standing {
    pub batches: Vec<Vec<InstanceId>>,
    pub outcomes: BTreeMap<InstanceId, Outcome>,
    pub records: BTreeMap<InstanceId, Record>,
    /// Those that the roll may have left.
    pub drains: BTreeMap<InstanceId, Drain>,
    pub problems: BTreeSet<Problem>,
    pub halt: Option<Halt>,
}
