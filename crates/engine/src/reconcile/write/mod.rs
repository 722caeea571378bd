//! Carries out one group's changes, in as few calls as the refused targets among them allow.

mod search;

use std::collections::BTreeSet;
use std::mem::take;

use self::search::Bisection;
pub use self::search::RefusedTargets;
use super::Reconciler;
use super::caller::{Api, Caller};
use super::journal::Journal;
use super::read::GroupCache;
use super::task::TaskResult;
use crate::cloud::{Cloud, TARGETS_PER_CALL};
use targetsync_core::model::{CallResult, Endpoint, Fault, FaultKind, GroupId, InstanceId, Target, Write};
use targetsync_core::plan::{Change, Problem, ProblemKind};

/// A refusal can name 200 targets, and is quoted once for each.
const LONGEST_QUOTE: usize = 240;

pub struct Writer<'a, C> {
    caller: Caller<'a, C>,
    journal: &'a Journal<'a>,
    refused_lately: &'a RefusedTargets,
    cache: &'a GroupCache,
    /// The cache's count when the changes at hand were planned.
    losses: u64,
    group: GroupId,
    dry_run: bool,
    /// Each target is written once, however often the group is planned.
    attempted: BTreeSet<Endpoint>,
    /// Registrations that ELB refused. Sorting them out can take many calls, so it comes after every other write.
    refused: Vec<(Vec<Change>, Fault)>,
    result: TaskResult,
}

impl<'a, C: Cloud> Writer<'a, C> {
    pub fn new(
        caller: Caller<'a, C>,
        group: &GroupId,
        dry_run: bool,
        journal: &'a Journal<'a>,
        reconciler: &'a Reconciler<C>,
    ) -> Self {
        Self {
            caller: caller.about(group),
            journal,
            refused_lately: &reconciler.refused_lately,
            cache: &reconciler.cache,
            losses: 0,
            group: group.clone(),
            dry_run,
            attempted: BTreeSet::new(),
            refused: Vec::new(),
            result: TaskResult::default(),
        }
    }

    /// Writes the changes that are new, in their order, and tells whether there were any.
    pub async fn apply(&mut self, mut changes: Vec<Change>) -> bool {
        self.losses = self.cache.losses.get();
        changes.retain(|change| self.attempted.insert(change.target.endpoint.clone()));
        if self.dry_run {
            self.journal.changes(changes, None);
            return false;
        }
        for alike in changes.chunk_by(|a, b| a.reason.write() == b.reason.write()) {
            let refused = self.write_in_batches(alike).await;
            match alike[0].reason.write() {
                Write::Register => self.refused.extend(refused),
                Write::Deregister => _ = self.sort_out(refused).await,
            }
        }
        !changes.is_empty()
    }

    /// The refusal of a batch says nothing about what is left of it, so that is written anew.
    pub async fn keep_refused(&mut self, is_wanted: impl Fn(&Change) -> bool) {
        let outdated = self.refused.extract_if(.., |(batch, _)| !batch.iter().all(&is_wanted));
        let rest = Vec::from_iter(outdated.flat_map(|(batch, _)| batch).filter(&is_wanted));
        let refused = self.write_in_batches(&rest).await;
        self.refused.extend(refused);
    }

    pub fn refused_instances(&self) -> BTreeSet<InstanceId> {
        self.refused.iter().flat_map(|(batch, _)| batch).filter_map(|change| change.instance.clone()).collect()
    }

    pub fn fail(&mut self, fault: Fault, instances: BTreeSet<InstanceId>) {
        self.result.faults.push((fault, instances));
    }

    /// Sorts out the refused registrations, and retries those that ELB refused only because it lags a launch.
    pub async fn finish(mut self) -> TaskResult {
        let (mut refused, mut backoff) = (take(&mut self.refused), self.caller.backoff());
        while let Some((lagging, fault)) = self.sort_out(refused).await {
            if !backoff.wait().await {
                self.fail_changes(fault, &lagging);
                break;
            }
            refused = self.write_in_batches(&lagging).await;
        }
        self.result
    }

    /// Returns the batches that ELB refused for some target's sake.
    async fn write_in_batches(&mut self, changes: &[Change]) -> Vec<(Vec<Change>, Fault)> {
        let mut refused = Vec::new();
        for (number, batch) in changes.chunks(TARGETS_PER_CALL).enumerate() {
            match self.write(batch).await {
                Ok(()) => {}
                Err(fault) if fault.kind.is_about_targets() => refused.push((batch.to_vec(), fault)),
                Err(fault) => {
                    self.fail_changes(fault, &changes[number * TARGETS_PER_CALL..]);
                    break;
                }
            }
        }
        refused
    }

    /// Writes the good targets of refused batches and reports the bad. Returns those that ELB has not seen start.
    async fn sort_out(&mut self, refused: Vec<(Vec<Change>, Fault)>) -> Option<(Vec<Change>, Fault)> {
        let mut search = Bisection::new(refused, self.refused_lately, self.caller.random());
        while let Some(batch) = search.next_batch() {
            match self.write(&batch).await {
                Ok(()) => search.accepted(&batch),
                Err(fault) if fault.kind.is_about_targets() => search.refused(batch, fault),
                Err(fault) if fault.kind == FaultKind::OutOfTime => search.stop(batch),
                Err(fault) => self.fail_changes(fault, &search.abandon(batch)),
            }
        }
        let mut lag: Option<(Vec<Change>, Fault)> = None;
        for (change, fault) in search.into_refused() {
            match fault.kind {
                FaultKind::NotRunning if change.elb_may_lag => lag.get_or_insert((Vec::new(), fault)).0.push(change),
                _ => self.journal.problems([problem(change, &fault)]),
            }
        }
        lag
    }

    async fn write(&mut self, batch: &[Change]) -> CallResult<()> {
        let first = self.send(batch, |change| change.target.clone()).await;
        let was_sent = match first {
            Err(fault) if fault.kind == FaultKind::NeedsZone => self.send(batch, Change::target_in_own_zone).await?,
            _ => first?,
        };
        if !was_sent {
            // The next plan decides on them anew.
            batch.iter().for_each(|change| _ = self.attempted.remove(&change.target.endpoint));
            return Ok(());
        }
        self.journal.changes(batch.to_vec(), Some(self.caller.cloud.now()));
        self.result.made_changes = true;
        Ok(())
    }

    /// Returns `false` if the batch became outdated while it waited for its turn, or for another try.
    async fn send(&self, batch: &[Change], target: impl Fn(&Change) -> Target) -> CallResult<bool> {
        let (write, targets) = (batch[0].reason.write(), Vec::from_iter(batch.iter().map(target)));
        let try_once = || async {
            if self.cache.losses.get() != self.losses && batch.iter().all(|each| each.reason.rests_on_other_groups()) {
                return Ok(false);
            }
            self.caller.cloud.write(write, &self.group, &targets).await.map(|()| true)
        };
        self.caller.call(Api::ElbWrite, try_once).await
    }

    fn fail_changes(&mut self, fault: Fault, changes: &[Change]) {
        let instances: Option<_> = changes.iter().map(|change| change.instance.clone()).collect();
        self.fail(fault, instances.unwrap_or_default());
    }
}

fn problem(change: Change, fault: &Fault) -> Problem {
    let mut quote = fault.to_string();
    if let Some((cut, _)) = quote.char_indices().nth(LONGEST_QUOTE) {
        quote.replace_range(cut.., "...");
    }
    let kind = if fault.kind == FaultKind::GroupFull {
        ProblemKind::GroupFull(quote)
    } else {
        ProblemKind::TargetRefused(quote)
    };
    let Change { group, instance, target, whose, .. } = change;
    Problem { group: Some(group), instance, endpoint: Some(target.endpoint), kind, whose }
}
