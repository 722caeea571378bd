//! The roll's worker: runs the user's command for each instance or, with a plan, for each batch.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::time::Duration;

use futures_util::future::join_all;
use targetsync_core::model::InstanceId;
use targetsync_engine::cloud::Operator;
use targetsync_engine::gate::{Brakes, Gate, News, WorkError, Worker};

use super::fleet::Batches;
use super::placeholders;
use super::process::{Runner, quoted};
use super::terraform::{Plan, Terraform};
use crate::args::{Check, RollArgs};
use crate::{Context, far_deadline};

pub struct Command<'a, C> {
    pub context: &'a Context<'a, C>,
    pub args: &'a RollArgs,
    pub brakes: &'a Brakes,
    pub terraform: Option<&'a Terraform<'a>>,
    pub fleet: &'a Batches,
    pub runner: &'a Runner,
}

impl<C: Operator> Command<'_, C> {
    pub fn lines(&self, batch: &[InstanceId]) -> Vec<Vec<OsString>> {
        let of_each = || batch.iter().filter_map(|id| self.line_for(id).ok()).collect();
        self.terraform.map_or_else(of_each, |terraform| terraform.lines(batch))
    }

    /// Refuses a command that cannot be filled in for every instance, or that would reach more than its own.
    pub fn check_placeholders(&self) -> Result<(), String> {
        if self.terraform.is_some() {
            return Ok(());
        }
        for candidate in self.fleet.candidates.values().filter(|each| !each.is_ending()) {
            let id = candidate.id();
            self.line_for(id)?;
            if let Some(other) = self.fleet.namesake_of(id).filter(|_| placeholders::uses_the_name(&self.args.command))
            {
                return Err(format!(
                    "{id} and {other} have the same Name tag, so a command for one could reach the other while it serves: rename one, or use {{}} or {{ip}}"
                ));
            }
        }
        Ok(())
    }

    pub fn printed(&self, batch: &[InstanceId]) -> Vec<String> {
        self.lines(batch).iter().map(|line| self.print(line)).collect()
    }

    pub fn print(&self, line: &[OsString]) -> String {
        quoted(&Vec::from_iter(
            line.iter().map(|word| self.terraform.map_or(word.clone(), |each| each.without_secret(word))),
        ))
    }

    fn line_for(&self, id: &InstanceId) -> Result<Vec<OsString>, String> {
        placeholders::fill(&self.args.command, &self.fleet.candidates[id].instance)
    }

    async fn run_for(&self, id: &InstanceId, has_company: bool) -> Result<(), WorkError> {
        let label = has_company.then(|| self.fleet.label(id));
        self.runner.run(&self.line_for(id).map_err(WorkError::NotStarted)?, label.as_deref()).await
    }

    /// `-target` takes along whatever its targets refer to, and objects that earlier applies have left behind.
    async fn check_bystanders(&self, planned: &Plan, batch: &[InstanceId]) -> Result<(), String> {
        let Context { reconciler, reads, .. } = self.context;
        let interrupted = planned.changes().filter(|each| each.is_interrupted());
        for (resource, id) in
            interrupted.filter_map(|each| Some((each, each.instance.as_ref().filter(|id| !batch.contains(id))?)))
        {
            let is_in_a_group = async {
                let directory = reads.directory().await.map_err(|fault| fault.to_string())?;
                let found = reads.candidates(std::slice::from_ref(id)).await.map_err(|fault| fault.to_string())?;
                // One that EC2 does not list may be serving in another region.
                let Some(candidate) = found.first() else { return Ok(true) };
                if candidate.is_ending() || candidate.asks_for_a_group(&directory) {
                    return Ok(!candidate.is_terminated());
                }
                Gate::new(reconciler, None, far_deadline(), &|_| ())
                    .is_in_a_group(id)
                    .await
                    .map_err(|error| error.to_string())
            };
            if is_in_a_group.await? {
                let (which, fix) = match resource.deposed {
                    Some(_) => ("the deposed object of ", "drain and end that instance first, and make a new plan"),
                    None => ("", "take both in one batch, or give each a resource block of its own for what ties them"),
                };
                let (batch, verb) = (self.fleet.in_words(batch), resource.verb());
                return Err(format!(
                    "the plan for {batch} would also {verb} {which}{} ({id}), which is in a group and not drained: {fix}",
                    resource.address
                ));
            }
        }
        Ok(())
    }
}

impl<C: Operator> Worker for Command<'_, C> {
    async fn prepare(&self, batch: &[InstanceId]) -> Result<BTreeSet<InstanceId>, String> {
        let Some(terraform) = self.terraform else { return Ok(BTreeSet::new()) };
        self.runner.progress.say(&format!("planning: {}", self.printed(batch)[0]));
        let (changed, planned) = terraform.prepare(batch).await?;
        self.check_bystanders(&planned, batch).await.map(|()| changed)
    }

    async fn work(&self, batch: &[InstanceId]) -> Vec<Result<(), WorkError>> {
        match self.terraform {
            Some(terraform) => vec![terraform.apply(batch).await; batch.len()],
            None => join_all(batch.iter().map(|id| self.run_for(id, batch.len() > 1))).await,
        }
    }

    async fn check(&self) -> Result<(), String> {
        for Check(line) in &self.args.checks {
            self.runner.check(line, self.args.timeout).await?;
        }
        Ok(())
    }

    fn replaces_the_ended(&self) -> bool {
        self.terraform.is_some()
    }

    fn successor_of(&self, id: &InstanceId) -> Option<InstanceId> {
        self.terraform?.successor_of(id)
    }

    fn hear(&self, news: News) {
        let (progress, who) = (&self.runner.progress, |id| self.fleet.in_words(std::slice::from_ref(id)));
        let back = if self.brakes.are_any() { "back" } else { "done" };
        match news {
            News::Baking(left) => progress.show(&format!("the batch bakes for another {}", roughly(left))),
            News::Passed(ids) => progress.say(&format!("done: {}", self.fleet.in_words(ids))),
            News::Batch { number, ids } => {
                progress.say(&format!("batch {number} of {}: {}", self.fleet.batches.len(), self.fleet.in_words(ids)));
            }
            News::Waiting(lacking) => progress.show(&self.fleet.with_names(lacking)),
            News::Warning(what) => progress.say(&format!("warning: {}", self.fleet.with_names(what))),
            News::Worked(id) => progress.say(&format!("changed: {}", who(id))),
            News::Back { id, stays_out: true, .. } => {
                progress.say(&format!("{back}: {}, which stays out for a cause of its own", who(id)))
            }
            News::Back { id, now, .. } if now != id => {
                progress.say(&format!("{back}: {}, succeeded by {now}", who(id)))
            }
            News::Back { id, .. } => progress.say(&format!("{back}: {}", who(id))),
        }
    }
}

/// Rounded up, and to whole minutes if there are several, since a pipeline's log gets a line for each change.
fn roughly(time: Duration) -> impl std::fmt::Display {
    let seconds = time.as_millis().div_ceil(1000) as u64;
    humantime::format_duration(Duration::from_secs(if seconds > 60 { seconds.next_multiple_of(60) } else { seconds }))
}
