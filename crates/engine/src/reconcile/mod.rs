//! Read, plan, apply: the one path that every trigger takes. docs/contributing/architecture.md walks through it.
//!
//! Each module imports only from those above it in this list.

mod backoff;
mod pace;

mod caller;
mod entries;
mod trigger;

mod read;
mod report;

mod journal;
mod look_reader;
mod paced_reader;
mod task;

mod find;
mod look_series;
mod write;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::{join_all, join3};
use targetsync_core::judge::Memory;
use tokio::time::{Instant, sleep};

use self::caller::{Caller, Traffic};
pub use self::entries::{ChangeEntry, ProblemEntry, log_problem};
use self::journal::Journal;
pub use self::look_series::LookSeries;
pub use self::pace::time_to_read;
pub use self::paced_reader::{PacedReader, View};
use self::read::{GroupCache, Reader, Shared};
pub use self::report::{Cause, Failure, Report};
use self::task::{Task, TaskResult};
use self::trigger::Scope;
pub use self::trigger::{Focus, Trigger};
use self::write::{RefusedTargets, Writer};
use crate::cloud::Cloud;
use crate::settings::Settings;
use targetsync_core::model::{CallResult, Fault, FaultKind};
use targetsync_core::plan::{Change, Need};

/// A group needs eight rounds at most, unless its instances change again each time that they are read.
const MOST_ROUNDS: usize = 12;
const BETWEEN_TRIES: Duration = Duration::from_millis(500);

/// Lives as long as the process. What it remembers saves calls and shares out time; losing it changes no decision.
pub struct Reconciler<C> {
    pub cloud: C,
    pub settings: Settings,
    traffic: Traffic,
    cache: GroupCache,
    cursor: find::Cursor,
    refused_lately: RefusedTargets,
    unfinished_search: RefCell<Memory>,
}

impl<C: Cloud> Reconciler<C> {
    pub fn new(cloud: C, settings: Settings, random: fastrand::Rng) -> Self {
        let (cursor, refused_lately, unfinished_search) = Default::default();
        let (traffic, cache) =
            (Traffic::new(settings.lenders.keys(), random), GroupCache::new(cloud.region(), &settings));
        Self { cloud, settings, traffic, cache, cursor, refused_lately, unfinished_search }
    }

    pub async fn run(&self, triggers: &[Trigger], deadline: Instant) -> Report {
        self.reconcile(Scope::of(triggers, &self.settings, self.cloud.now()), deadline).await
    }

    /// What `run` would do. It writes nothing, and logs nothing.
    pub async fn preview(&self, triggers: &[Trigger], deadline: Instant) -> Report {
        self.reconcile(Scope { is_preview: true, ..Scope::of(triggers, &self.settings, self.cloud.now()) }, deadline)
            .await
    }

    /// What a sweep would do in some groups.
    pub async fn preview_groups(&self, focus: &Focus, deadline: Instant) -> Report {
        let scope = Scope::of(&[Trigger::Plan], &self.settings, self.cloud.now());
        self.reconcile(Scope { focus: Some(focus), ..scope }, deadline).await
    }

    /// Finds the groups that the triggers concern, reconciles them side by side, and returns by the deadline.
    async fn reconcile(&self, scope: Scope<'_>, deadline: Instant) -> Report {
        let shared = Shared::new(&scope, &self.cache, &self.unfinished_search);
        let reader = Reader { caller: Caller::new(&self.cloud, &self.traffic, deadline), shared: &shared };
        let journal = Journal::new(&scope);
        let reconcile = async |task| Box::pin(self.reconcile_group(task, &journal)).await;
        join3(
            Box::pin(find::instance_events(reader, &journal, &reconcile)),
            Box::pin(find::retagged_groups(reader, &journal, &reconcile)),
            Box::pin(find::sweep(reader, &journal, &self.cursor, &reconcile)),
        )
        .await;
        journal.finish()
    }

    /// Writes the changes that the judge has found due.
    pub async fn apply(&self, changes: &BTreeSet<Change>, deadline: Instant) -> Report {
        let scope = Scope::of(&[], &self.settings, self.cloud.now());
        let (caller, journal) = (Caller::new(&self.cloud, &self.traffic, deadline).paced(), Journal::new(&scope));
        let mut changes = Vec::from_iter(changes.iter().cloned());
        changes.sort_by(|a, b| (&a.group, &a.reason).cmp(&(&b.group, &b.reason)));
        join_all(changes.chunk_by(|a, b| a.group == b.group).map(async |changes| {
            let group = &changes[0].group;
            let mut writer = Writer::new(caller, group, scope.is_dry(), &journal, self);
            writer.apply(changes.to_vec()).await;
            // The next look finds that a group has been deleted.
            for (fault, _) in
                writer.finish().await.faults.into_iter().filter(|(fault, _)| fault.kind != FaultKind::GroupGone)
            {
                journal.failure(Some(group), fault, [Cause::Request]);
            }
        }))
        .await;
        journal.finish()
    }

    /// Plans, applies and reads what the planner needs next, until there is nothing more to do.
    async fn reconcile_group<'a>(&'a self, mut task: Task<'a, C>, journal: &'a Journal<'a>) -> TaskResult {
        let mut writer = Writer::new(task.reader.caller, &task.read.group.id, task.dry_run, journal, self);
        for round in 1..=MOST_ROUNDS {
            let plan = task.plan();
            journal.plan(&plan);
            writer.keep_refused(|change| task.still_wants(change)).await;
            let wrote = writer.apply(plan.changes).await;
            if plan.needs.is_empty() && !wrote {
                break;
            }
            let read = if round < MOST_ROUNDS { task.read(plan.needs).await } else { Err(unsettled()) };
            if let Err(fault) = read {
                writer.fail(fault, plan.undecided);
                break;
            }
        }
        // The work on the whole group has taken time, and has put its members in the place of the refused instances.
        let refused = writer.refused_instances();
        let is_outdated = !refused.is_empty() && task.read.met.contains(&Need::Members);
        if is_outdated && task.read(vec![Need::Instances(refused)]).await.is_ok() {
            writer.keep_refused(|change| task.still_wants(change)).await;
        }
        task.conclude(writer.finish().await)
    }

    /// How many groups are known, from whatever has been read so far.
    pub fn groups_known(&self) -> usize {
        self.cache.directory().groups().count()
    }

    pub fn random_share(&self) -> f64 {
        self.traffic.random().f64()
    }

    /// Lends out the same reads, for a look that writes no target.
    pub async fn with_reads<T>(&self, deadline: Instant, look: impl AsyncFnOnce(&PacedReader<C>) -> T) -> T {
        let scope = Scope::of(&[], &self.settings, self.cloud.now());
        let shared = Shared::new(&scope, &self.cache, &self.unfinished_search);
        let caller = Caller::new(&self.cloud, &self.traffic, deadline).paced();
        look(&PacedReader { reader: Reader { caller, shared: &shared } }).await
    }

    /// For calls whose loss would leave someone waiting, or a tag behind. Tries them until the deadline.
    pub async fn persist<T>(
        &self,
        deadline: Instant,
        mut calls: impl AsyncFnMut(&PacedReader<C>) -> CallResult<T>,
    ) -> CallResult<T> {
        loop {
            match self.with_reads(deadline, &mut calls).await {
                Err(fault) if fault.may_pass() && Instant::now() + BETWEEN_TRIES < deadline => {
                    sleep(BETWEEN_TRIES).await
                }
                outcome => return outcome,
            }
        }
    }
}

fn unsettled() -> Fault {
    Fault::new(FaultKind::Passing, "Unsettled", "the group's instances changed each time that they were read")
}
