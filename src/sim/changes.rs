//! The steps of a story in which Auto Scaling or a gate takes instances out on purpose.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::oracle::Told;
use super::story::Story;
use super::world::{Machine, SCALING_GROUP};
use crate::gate::{DrainRequest, Gate, Lasts, ReadyRequest};
use crate::model::{DRAIN_HOOK, EventKind, InstanceId, State};
use crate::plan::Until;

/// The longest that a story's timed drain lasts.
pub const LONGEST_TIMED_DRAIN: Duration = Duration::from_secs(400);

impl Story {
    fn any_in_service(&self) -> Option<InstanceId> {
        self.any(|each: &Machine| each.state == State::Running && each.lifecycle == Some("InService"))
    }

    pub fn enter_service_later(&self, id: InstanceId) {
        let (story, delay) = (self.clone(), Duration::from_secs(13) + self.up_to(40));
        self.spawn(async move {
            sleep(delay).await;
            story.emit(story.change(|world| {
                world.scale(&id, "InService");
                world.event(&id, EventKind::InService)
            }));
        });
    }

    pub fn scale_in(&self) -> Option<()> {
        let id = self.any_in_service()?;
        self.emit(self.change(|world| {
            world.scale(&id, "Terminating:Wait");
            world.event(&id, EventKind::ScaleIn { group: SCALING_GROUP.into(), hook: DRAIN_HOOK.into() })
        }));
        Some(())
    }

    /// Nothing announces that an instance is set aside.
    pub fn stand_by(&self) -> Option<()> {
        let (id, state) = (self.any_in_service()?, self.pick(&["Standby", "Warmed:Running"]));
        self.change(|world| world.scale(&id, state));
        self.chance(0.7).then(|| self.enter_service_later(id))
    }

    /// Each job drains its instance and makes it ready again, unless it is killed first.
    pub fn patch_in_parallel(&self) -> Option<()> {
        for _ in 0..self.pick(&[1, 2, 3]) {
            let id = self.any(|each| each.state == State::Running)?;
            let life = self.up_to(self.pick(&[2, 20, 90, 90]));
            let job = self.clone().patch(id);
            self.spawn(async move { _ = timeout(life, job).await });
        }
        Some(())
    }

    async fn patch(self, id: InstanceId) {
        let sim = self.cold_environment();
        let ids = [id];
        sim.function.cloud.told.replace(Told::for_a_gate(&ids, self.world.borrow().now()));

        let gate = || {
            Gate::new(&sim.function, Some(Duration::from_secs(15)), Instant::now() + Duration::from_secs(60), &|_| ())
        };
        let lasts = Lasts::For(self.pick(&[LONGEST_TIMED_DRAIN / 10, LONGEST_TIMED_DRAIN]));
        let until = if self.chance(0.3) { Until::Settled } else { Until::Written };
        if gate()
            .drain(&ids, DrainRequest { lasts, is_last: self.chance(0.5), until, searches_all: false })
            .await
            .is_ok()
        {
            self.consult(|oracle, _| oracle.tally.count("gate: a drain succeeded"));
            sleep(self.up_to(20)).await;
            _ = gate().ready(&ids, ReadyRequest::GATE).await;
        }
    }
}
