//! The roll's worker: runs the user's command for each instance or, with a plan, for each batch.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use targetsync_core::model::InstanceId;
use targetsync_core::plan::Candidate;
use targetsync_core::roll::{Event, Job, News, ToRoll, WorkResult};
use targetsync_engine::cloud::Operator;
use targetsync_engine::gate::{Interrupt, Worker};
use targetsync_engine::reconcile::PacedReader;
use tokio::time::{Instant, sleep};

use super::fleet::Fleet;
use super::placeholders;
use super::planned::those_in_a_group;
use super::process::{Runner, quoted};
use super::terraform::{Plan, Terraform};
use crate::args::{Check, RollArgs};
use crate::lookup::find_instances;
use crate::output::Error;
use crate::{Context, far_deadline};

const BETWEEN_TRIES: Duration = Duration::from_secs(10);
/// A plan goes stale only if a colleague's apply comes first. An apply that fails more often has another cause.
const MOST_APPLIES: usize = 3;

pub struct Command<'a, C> {
    pub context: &'a Context<'a, C>,
    pub args: &'a RollArgs,
    pub terraform: Option<&'a Terraform<'a>>,
    /// It grows by the members that join during the roll.
    pub fleet: RefCell<Rc<Fleet>>,
    pub runner: &'a Runner,
    pub interrupt: Interrupt,
}

impl<C: Operator> Command<'_, C> {
    pub fn fleet(&self) -> Rc<Fleet> {
        self.fleet.borrow().clone()
    }

    pub fn lines(&self, batch: &[InstanceId]) -> Vec<Vec<OsString>> {
        let of_each = || batch.iter().filter_map(|id| self.line_for(id).ok()).collect();
        self.terraform.map_or_else(of_each, |terraform| terraform.lines(batch))
    }

    /// Refuses a command that cannot be filled in for every instance, or that would reach more than its own.
    pub fn check_placeholders(&self, ids: &[InstanceId]) -> Result<(), String> {
        if self.terraform.is_some() {
            return Ok(());
        }
        let (fleet, mut lines) = (self.fleet(), BTreeMap::new());
        for id in ids.iter().filter(|id| fleet.candidates.get(id).is_some_and(|each| !each.is_ending())) {
            let line = self.line_for(id)?;
            if let Some(other) = fleet.namesake_of(id).filter(|_| placeholders::uses_the_name(&self.args.command)) {
                return Err(format!(
                    "{id} and {other} have the same Name tag, so a command for one could reach the other while it serves: rename one, or use {{}} or {{ip}}"
                ));
            }
            if let Some(other) = lines.insert(line, id) {
                return Err(format!(
                    "the command is the same for {other} and {id}, so it would work on one of them while that serves: say which it is for, with {{}}, {{name}} or {{ip}}"
                ));
            }
        }
        Ok(())
    }

    pub fn printed(&self, batch: &[InstanceId]) -> Vec<String> {
        self.lines(batch).iter().map(|line| self.print(line)).collect()
    }

    pub fn print(&self, line: &[OsString]) -> String {
        self.terraform.map_or_else(|| quoted(line), |terraform| terraform.print(line))
    }

    fn line_for(&self, id: &InstanceId) -> Result<Vec<OsString>, String> {
        placeholders::fill(&self.args.command, &self.fleet().candidates[id].instance)
    }

    pub async fn prepare(&self, batch: &[InstanceId]) -> Result<BTreeMap<InstanceId, InstanceId>, String> {
        let Some(terraform) = self.terraform else { return self.check_names(batch).await.map(|()| BTreeMap::new()) };
        self.runner.progress.say(&format!("planning: {}", self.printed(batch)[0]));
        let (changed, planned) = terraform.prepare(batch).await?;
        self.check_bystanders(&planned, batch).await?;
        Ok(changed.into_iter().map(|id| (id.clone(), terraform.successor_of(&id).unwrap_or(id))).collect())
    }

    /// An instance may have been renamed since the roll began, or have got a namesake.
    async fn check_names(&self, batch: &[InstanceId]) -> Result<(), String> {
        if !placeholders::uses_the_name(&self.args.command) {
            return Ok(());
        }
        let read = async |reads: &PacedReader<C>| {
            let mut fleet = (*self.fleet()).clone();
            fleet
                .read_again(reads, batch)
                .await
                .map_err(|error| format!("the names cannot be read: {}", error.message))?;
            Ok(fleet)
        };
        let fleet = self.persist(async || self.context.reconciler.with_reads(far_deadline(), &read).await).await?;
        self.fleet.replace(fleet.into());
        self.check_placeholders(batch)
    }

    /// `-target` takes along whatever its targets refer to, and objects that earlier applies have left behind.
    async fn check_bystanders(&self, planned: &Plan, batch: &[InstanceId]) -> Result<(), String> {
        let interrupted = planned.changes().filter(|each| each.is_interrupted());
        let bystanders =
            interrupted.filter_map(|each| Some((each.instance.clone().filter(|id| !batch.contains(id))?, each)));
        let mut bystanders = BTreeMap::from_iter(bystanders);
        if bystanders.is_empty() {
            return Ok(());
        }
        let ids = Vec::from_iter(bystanders.keys().cloned());
        let read = async |reads: &PacedReader<C>| {
            let listed = reads.candidates(&ids).await?;
            Ok::<_, Error>((those_in_a_group(reads, &listed).await?, listed))
        };
        let (in_a_group, listed) =
            self.context.reconciler.with_reads(far_deadline(), read).await.map_err(|error| error.message)?;
        // One that EC2 does not list may be serving in another region.
        let is_harmless = |each: &&Rc<Candidate>| each.is_terminated() || !in_a_group.contains(each.id());
        listed.iter().filter(is_harmless).for_each(|each| _ = bystanders.remove(each.id()));
        let Some((id, resource)) = bystanders.pop_first() else { return Ok(()) };
        let (which, fix) = match resource.deposed {
            Some(_) => ("the deposed object of ", "drain and end that instance first, and make a new plan"),
            None => ("", "take both in one batch, or give each a resource block of its own for what ties them"),
        };
        let (batch, verb, address) = (self.fleet().in_words(batch), resource.verb(), &resource.address);
        Err(format!(
            "the plan for {batch} would also {verb} {which}{address} ({id}), which is in a group and not drained: {fix}"
        ))
    }

    async fn run_for(&self, id: &InstanceId, has_company: bool) -> WorkResult {
        let label = has_company.then(|| self.fleet().label(id));
        match self.line_for(id) {
            Ok(line) => self.runner.run(&line.clone().into(), &quoted(&line), label.as_deref()).await,
            Err(why) => WorkResult::NotStarted(why),
        }
    }

    /// An apply that fails before it has touched anything is planned, checked and made anew.
    async fn apply(&self, terraform: &Terraform<'_>, batch: &[InstanceId]) -> Vec<WorkResult> {
        let (give_up, mut applies) = (Instant::now() + self.args.timeout, 0);
        loop {
            let launched = terraform.to_be_launched(batch);
            let why = match terraform.apply().await {
                WorkResult::Failed(why) => why,
                WorkResult::Succeeded => {
                    let found = self.persist(async || terraform.find_successors(&launched).await).await;
                    return vec![found.map_or_else(WorkResult::Unconfirmed, |()| WorkResult::Succeeded); batch.len()];
                }
                other => return vec![other; batch.len()],
            };
            applies += 1;
            // This also finds what the apply has launched, which must be kept out.
            let (untouched, plan) = terraform.plan_again(batch).await.unwrap_or_default();
            let may_try_again = applies < MOST_APPLIES && Instant::now() < give_up && !*self.interrupt.borrow();
            let is_sound = async || terraform.check(batch, &plan).and(self.check_bystanders(&plan, batch).await);
            let why = match untouched.len() == batch.len() && may_try_again {
                false => why,
                true if let Err(difference) = is_sound().await => format!("{why}, and then {difference}"),
                true => {
                    self.runner.progress.say("the apply has changed nothing of the batch, so a new plan is applied");
                    continue;
                }
            };
            let result = |id| match untouched.contains(id) {
                true => WorkResult::NotStarted(format!("{why}; the apply has not touched {id}")),
                false => WorkResult::Failed(why.clone()),
            };
            return batch.iter().map(result).collect();
        }
    }

    /// Repeats a read that fails, until the time-out or an interrupt.
    async fn persist<T>(&self, read: impl AsyncFn() -> Result<T, String>) -> Result<T, String> {
        let give_up = Instant::now() + self.args.timeout;
        loop {
            match read().await {
                Err(why) if Instant::now() < give_up && !*self.interrupt.borrow() => self.runner.progress.show(&why),
                result => return result,
            }
            sleep(BETWEEN_TRIES.min(self.args.timeout)).await;
        }
    }

    /// A check with a placeholder is asked once for each of these that is up, and any other once for all.
    pub fn checks_for(&self, baked: &[Rc<Candidate>]) -> Result<Vec<Vec<OsString>>, String> {
        let mut lines = Vec::new();
        for Check { words, .. } in &self.args.checks {
            if !placeholders::are_in(words) {
                lines.push(words.clone());
                continue;
            }
            for each in baked.iter().filter(|each| !each.instance.state.is_down()) {
                lines.push(placeholders::fill(words, &each.instance)?);
            }
        }
        Ok(lines)
    }

    /// The change may have given an instance a new address, or a successor.
    async fn fresh_checks(&self, baked: &[InstanceId]) -> Result<Vec<Vec<OsString>>, String> {
        if !self.args.checks.iter().any(|check| placeholders::are_in(&check.words)) {
            return self.checks_for(&[]);
        }
        let read = async |reads: &PacedReader<C>| {
            let found = find_instances(reads, baked).await;
            found.map_err(|error| format!("the instances cannot be read for the checks: {}", error.message))
        };
        self.checks_for(&self.persist(async || self.context.reconciler.with_reads(far_deadline(), &read).await).await?)
    }

    async fn run_checks(&self, lines: &[Vec<OsString>]) -> Result<(), String> {
        for line in lines {
            self.runner.check(line, self.args.timeout).await?;
        }
        Ok(())
    }

    async fn new_members(&self, known: &BTreeSet<InstanceId>) -> Result<Vec<ToRoll>, String> {
        let reconciler = self.context.reconciler;
        let list = async |reads: &PacedReader<C>| {
            let mut fleet = (*self.fleet()).clone();
            let found = fleet.add_new_members(reads, self.args, known).await;
            found
                .map(|found| (fleet, found.to_roll))
                .map_err(|error| format!("the members cannot be listed again: {}", error.message))
        };
        let (fleet, joined) = self.persist(async || reconciler.with_reads(far_deadline(), &list).await).await?;
        let ids = Vec::from_iter(joined.iter().map(|each| each.id.clone()));
        if !ids.is_empty() {
            self.runner.progress.say(&format!("joined meanwhile: {}", fleet.in_words(&ids)));
        }
        self.fleet.replace(fleet.into());
        let lack_it =
            |why| format!("{} joined during the roll, and cannot be rolled: {why}", self.fleet().in_words(&ids));
        if !ids.is_empty() {
            self.check_placeholders(&Vec::from_iter(self.fleet().candidates.keys().cloned())).map_err(lack_it)?
        }
        Ok(joined)
    }
}

impl<C: Operator> Worker for Command<'_, C> {
    async fn run(&self, job: Job) -> Event {
        match (job, self.terraform) {
            (Job::Prepare(batch), _) => Event::Prepared(self.prepare(&batch).await),
            (Job::Work(batch), Some(terraform)) => {
                let results = self.apply(terraform, &batch).await;
                Event::Worked(
                    results,
                    batch.iter().filter_map(|id| Some((id.clone(), terraform.successor_of(id)?))).collect(),
                )
            }
            (Job::Work(batch), None) => {
                Event::Worked(join_all(batch.iter().map(|id| self.run_for(id, batch.len() > 1))).await, BTreeMap::new())
            }
            (Job::Check(baked), _) => match self.fresh_checks(&baked).await {
                Ok(lines) => Event::Checked(self.run_checks(&lines).await),
                Err(why) => Event::NotChecked(why),
            },
            (Job::ListNewMembers(known), _) => Event::Listed(self.new_members(&known).await),
        }
    }

    fn hear(&self, news: News) {
        let (progress, fleet) = (&self.runner.progress, self.fleet());
        let who = |id: InstanceId| fleet.in_words(&[id]);
        match news {
            News::Batch { number, of, ids } => {
                progress.say(&format!("batch {number} of {of}: {}", fleet.in_words(&ids)))
            }
            News::Waiting(lacking) => progress.show(&fleet.with_names(&lacking)),
            News::Warning(what) => progress.say(&format!("warning: {}", fleet.with_names(&what))),
            News::Worked(id) => progress.say(&format!("changed: {}", who(id))),
            News::Back { id, stays_out: true, .. } => {
                progress.say(&format!("back: {}, which stays out for a cause of its own", who(id)))
            }
            News::Back { id, now, .. } if now != id => progress.say(&format!("back: {}, succeeded by {now}", who(id))),
            News::Back { id, .. } => progress.say(&format!("back: {}", who(id))),
            News::Baking(left) => progress.show(&format!("the batch bakes for another {}", roughly(left))),
            News::Done(ids) => progress.say(&format!("done: {}", fleet.in_words(&ids))),
        }
    }
}

/// Rounded up, and to whole minutes if there are several, since a pipeline's log gets a line for each change.
fn roughly(time: Duration) -> impl std::fmt::Display {
    let seconds = time.as_millis().div_ceil(1000) as u64;
    humantime::format_duration(Duration::from_secs(if seconds > 60 { seconds.next_multiple_of(60) } else { seconds }))
}
