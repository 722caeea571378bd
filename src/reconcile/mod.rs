//! Read, plan, apply: the one path that every trigger takes.

mod cache;
mod events;
mod fleet;
mod inspect;
mod lane;
mod pace;
mod report;
mod sweep;
mod visit;
mod write;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::SystemTime;

use futures_util::future::join3;
use tokio::sync::Semaphore;
use tokio::time::Instant;

pub use self::inspect::{Inspector, View};
use self::lane::Lane;
pub use self::report::{Cause, ChangeEntry, Failure, ProblemEntry, Report};
use crate::cloud::Cloud;
use crate::model::{Events, GroupId, InstanceEvent, InstanceId};
use crate::settings::Settings;

/// EC2 pages in flight at once. Each can take megabytes until it is reduced to the model.
const EC2_CALLS_AT_ONCE: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trigger {
    Instance(InstanceEvent),
    /// A group's tags changed. `has_tags` is false when that is because the group was deleted.
    Group {
        id: GroupId,
        has_tags: bool,
    },
    Sync,
    Plan,
    /// Understood, and no reason to look.
    Nothing,
}

impl Trigger {
    pub fn cause(&self) -> Option<Cause> {
        match self {
            Self::Instance(event) => Some(Cause::Instance(event.instance.clone())),
            Self::Group { id, .. } => Some(Cause::Group(id.clone())),
            Self::Sync | Self::Plan => Some(Cause::Sweep),
            Self::Nothing => None,
        }
    }
}

/// Lives as long as the process. What it remembers saves calls and shares out time; losing it changes no decision.
pub struct Reconciler<C> {
    pub cloud: C,
    pub settings: Settings,
    cache: cache::Cache,
    pace: pace::Pace,
    /// The group at which the next sweep starts.
    resume_at: RefCell<Option<GroupId>>,
    random: RefCell<fastrand::Rng>,
    ticks: Cell<u64>,
}

impl<C: Cloud> Reconciler<C> {
    pub fn new(cloud: C, settings: Settings, random: fastrand::Rng) -> Self {
        Self {
            cloud,
            settings,
            cache: cache::Cache::default(),
            pace: pace::Pace::new(),
            resume_at: RefCell::default(),
            random: random.into(),
            ticks: Cell::default(),
        }
    }

    /// Handles the triggers together, and returns by the deadline.
    pub async fn run(&self, triggers: &[Trigger], deadline: Instant) -> Report {
        let mut run = Run::new(self, deadline);
        let mut groups = BTreeMap::new();
        for trigger in triggers {
            match trigger {
                Trigger::Instance(event) => run.events.entry(event.instance.clone()).or_default().push(event.clone()),
                Trigger::Group { id, has_tags } => *groups.entry(id.clone()).or_default() |= *has_tags,
                Trigger::Sync | Trigger::Plan | Trigger::Nothing => {}
            }
        }
        let (sync, plan) = (triggers.contains(&Trigger::Sync), triggers.contains(&Trigger::Plan));
        let lane = Lane::new(&run);
        let sweeper = lane.clone().paced().serving(Cause::Sweep).dry_if(!sync);
        let sweep = async {
            if sync || plan {
                sweep::everything(&sweeper).await;
            }
        };
        join3(events::handle(&lane), sweep::retagged_groups(&lane, &groups), Box::pin(sweep)).await;
        let report = run.report.take();
        Report { dry_run: self.settings.dry_run || (plan && !sync), swept: sync && report.swept, ..report }
    }

    /// A number that orders moments, even on a clock that stands still between them.
    fn tick(&self) -> u64 {
        self.ticks.replace(self.ticks.get() + 1)
    }
}

/// What the lanes of one invocation share.
struct Run<'a, C> {
    reconciler: &'a Reconciler<C>,
    first_tick: u64,
    started: SystemTime,
    deadline: Instant,
    events: BTreeMap<InstanceId, Vec<InstanceEvent>>,
    report: RefCell<Report>,
    census: fleet::Census,
    ec2_slots: Semaphore,
}

impl<'a, C: Cloud> Run<'a, C> {
    fn new(reconciler: &'a Reconciler<C>, deadline: Instant) -> Self {
        Self {
            reconciler,
            first_tick: reconciler.tick(),
            started: reconciler.cloud.now(),
            deadline,
            events: BTreeMap::new(),
            report: RefCell::default(),
            census: fleet::Census::default(),
            ec2_slots: Semaphore::new(EC2_CALLS_AT_ONCE),
        }
    }

    fn events(&self, id: &InstanceId) -> Events<'_> {
        let events = self.events.get(id).map_or(&[][..], Vec::as_slice);
        Events { events, keys: &self.reconciler.settings.keys, now: self.started }
    }
}
