//! An in-memory cloud on a virtual clock, and the tests that run the real reconciler against it.

// It is all test code, though other crates' tests use it as a library.
#![allow(clippy::unwrap_used, clippy::new_without_default)]

mod accounts;
mod alarms;
#[cfg(test)]
mod cases;
mod cloud;
mod gates;
mod lending;
mod maintenance;
mod oracle;
mod rolls;
#[cfg(test)]
mod scale;
mod scaling;
pub mod seeds;
mod steps;
mod story;
mod weather;
mod world;

use std::cell::{RefCell, RefMut};
use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

pub use self::accounts::LENDER;
pub use self::cloud::Client;
use self::oracle::Told;
pub use self::weather::{Action, Mishap};
pub use self::world::{Request, World, ZONES};
use targetsync_core::model::{EventKind, InstanceId, Keys, State, tags};
use targetsync_engine::reconcile::{Reconciler, Report, Trigger};
use targetsync_engine::settings::Settings;

/// The one key by which a group may select.
pub const ROLE: &str = "Role";
pub const MAINTENANCE_LEAD: Duration = Duration::from_secs(120);
/// What a run has of the template's timeout.
const RUN_TIME: Duration = Duration::from_millis(53_500);

/// A world and one warm function. Needs a paused tokio clock.
pub struct Sim {
    pub world: Rc<RefCell<World>>,
    pub function: Reconciler<Client>,
}

impl Sim {
    pub fn new() -> Self {
        Self::in_world(Rc::new(RefCell::new(World::new(0))))
    }

    /// Another execution environment, cold.
    pub fn in_world(world: Rc<RefCell<World>>) -> Self {
        Self::with_client(Client::new(world.clone(), None), world)
    }

    fn with_client(client: Client, world: Rc<RefCell<World>>) -> Self {
        let keys = Keys { select: [ROLE.into()].into(), ..Keys::default() };
        let (settings, random) =
            (Settings { classic: true, keys, ..Settings::default() }, world.borrow_mut().random.fork());
        Self { function: Reconciler::new(client, settings, random), world }
    }

    pub fn borrowing(self, lenders: &[&str]) -> Self {
        let lenders = lenders.iter().map(|&id| (id.into(), format!("arn:aws:iam::{id}:role/lend"))).collect();
        let (settings, random) =
            (Settings { lenders, ..self.function.settings }, self.world.borrow_mut().random.fork());
        Self { function: Reconciler::new(self.function.cloud, settings, random), world: self.world }
    }

    /// Another execution environment with the same settings.
    pub fn cold(&self) -> Self {
        let (client, random) = (Client::new(self.world.clone(), None), self.world().random.fork());
        Self { function: Reconciler::new(client, self.function.settings.clone(), random), world: self.world.clone() }
    }

    /// A copy of the world, in which to try something.
    pub fn fork(&self) -> Self {
        let world = Rc::new(RefCell::new(self.world().copy()));
        let (client, random) = (Client::new(world.clone(), None), world.borrow_mut().random.fork());
        Self { function: Reconciler::new(client, self.function.settings.clone(), random), world }
    }

    pub fn with_maintenance(mut self) -> Self {
        self.function.settings.maintenance_lead = Some(MAINTENANCE_LEAD);
        self
    }

    pub fn world(&self) -> RefMut<'_, World> {
        self.world.borrow_mut()
    }

    pub async fn run(&self, triggers: &[Trigger]) -> Report {
        self.function.cloud.told.replace(Told::new(triggers, self.world().now()));
        self.function.run(triggers, Instant::now() + RUN_TIME).await
    }

    pub async fn sweep(&self) -> Report {
        self.run(&[Trigger::Sync]).await
    }

    pub async fn tell(&self, ids: &[InstanceId], kind: EventKind) -> Report {
        let triggers: Vec<Trigger> = ids.iter().map(|id| self.world().event(id, kind.clone())).collect();
        self.run(&triggers).await
    }

    pub async fn started(&self, ids: &[InstanceId]) -> Report {
        self.tell(ids, EventKind::Entered(State::Running)).await
    }
}
