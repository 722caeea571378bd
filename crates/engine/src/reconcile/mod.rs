//! Read, plan, apply: the one path that every trigger takes. docs/architecture.md walks through it.
//!
//! Each module imports only from those above it in this list.

mod backoff;
mod pace;

mod caller;
mod entries;
mod trigger;

mod read;
mod report;

mod inspect;
mod journal;
mod looker;
mod task;

mod find;
mod watch;
mod write;

use futures_util::future::join3;
use tokio::time::Instant;

use self::caller::{Caller, Traffic};
pub use self::entries::{ChangeEntry, ProblemEntry, log_problem};
pub use self::inspect::{Inspector, View};
use self::journal::Journal;
use self::read::{GroupCache, Reader, Shared};
pub use self::report::{Cause, Failure, Report};
use self::task::{Task, TaskResult};
use self::trigger::Scope;
pub use self::trigger::{Focus, Trigger};
pub use self::watch::{Sighting, Watch};
use self::write::{RefusedTargets, Writer};
use crate::cloud::Cloud;
use crate::settings::Settings;
use targetsync_core::model::{Fault, FaultKind};
use targetsync_core::plan::Change;

/// A group needs eight rounds at most, unless its instances change again each time that they are read.
const MOST_ROUNDS: usize = 12;

/// Lives as long as the process. What it remembers saves calls and shares out time; losing it changes no decision.
pub struct Reconciler<C> {
    pub cloud: C,
    pub settings: Settings,
    traffic: Traffic,
    cache: GroupCache,
    cursor: find::Cursor,
    refused_lately: RefusedTargets,
}

impl<C: Cloud> Reconciler<C> {
    pub fn new(cloud: C, settings: Settings, random: fastrand::Rng) -> Self {
        let (cursor, refused_lately) = Default::default();
        let (traffic, cache) =
            (Traffic::new(settings.lenders.keys(), random), GroupCache::new(cloud.region(), &settings));
        Self { cloud, settings, traffic, cache, cursor, refused_lately }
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
        let shared = Shared::new(&scope, &self.cache);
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

    /// Writes the changes that a look has found due, as far as the planner still allows them.
    pub async fn apply(&self, changes: &[Change], sighting: &Sighting, deadline: Instant) -> Report {
        let scope = Scope::of(&[], &self.settings, self.cloud.now());
        let shared = Shared::new(&scope, &self.cache);
        let reader = Reader { caller: Caller::new(&self.cloud, &self.traffic, deadline).paced(), shared: &shared };
        let journal = Journal::new(&scope);
        let reconcile = async |task| Box::pin(self.reconcile_group(task, &journal)).await;
        find::due_changes(changes, &sighting.instances, reader, &journal, &reconcile).await;
        journal.finish()
    }

    /// Plans, applies and reads what the planner needs next, until there is nothing more to do.
    async fn reconcile_group<'a>(&'a self, mut task: Task<'a, C>, journal: &'a Journal<'a>) -> TaskResult {
        let mut writer = Writer::new(&task, journal, &self.refused_lately);
        for round in 1..=MOST_ROUNDS {
            let plan = task.plan();
            journal.plan(&plan);
            let wrote = writer.apply(plan.changes).await;
            if plan.needs.is_empty() && !wrote {
                break;
            }
            let read =
                if round < MOST_ROUNDS { task.read(plan.needs, writer.has_written()).await } else { Err(unsettled()) };
            if let Err(fault) = read {
                writer.fail(fault, plan.undecided);
                break;
            }
        }
        task.conclude(writer.finish().await)
    }

    /// Starts a request that waits. Nothing that was read before now will count for it.
    pub fn watch(&self) -> Watch {
        Watch::new(self.cache.henceforth(), self.cloud.now())
    }

    pub fn random_share(&self) -> f64 {
        self.traffic.random().f64()
    }

    /// Lends out the same reads, for a look that writes no target.
    pub async fn inspect<T>(&self, deadline: Instant, look: impl AsyncFnOnce(&Inspector<C>) -> T) -> T {
        let scope = Scope::of(&[], &self.settings, self.cloud.now());
        let shared = Shared::new(&scope, &self.cache);
        let caller = Caller::new(&self.cloud, &self.traffic, deadline).paced();
        look(&Inspector { reader: Reader { caller, shared: &shared } }).await
    }
}

fn unsettled() -> Fault {
    Fault::new(FaultKind::Passing, "Unsettled", "the group's instances changed each time that they were read")
}
