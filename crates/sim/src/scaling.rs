//! The steps of a story in which Auto Scaling takes instances in and out of service.

use std::time::Duration;

use tokio::time::sleep;

use super::story::Story;
use super::world::{Machine, SCALING_GROUP};
use targetsync_core::model::{DRAIN_HOOK, EventKind, InstanceId, State};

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
        self.end(&self.any_in_service()?);
        Some(())
    }

    /// The old instance is ended as soon as the new one is in service, or even before.
    pub fn refresh(&self) -> Option<()> {
        let (story, old) = (self.clone(), self.any_in_service()?);
        self.enter_service_later(self.launch_like(&old));
        self.spawn(async move {
            sleep(story.up_to(60)).await;
            if story.world.borrow().machines[&old].lifecycle == Some("InService") {
                story.end(&old);
            }
        });
        Some(())
    }

    fn end(&self, id: &InstanceId) {
        self.emit(self.change(|world| {
            world.scale(id, "Terminating:Wait");
            world.event(id, EventKind::ScaleIn { group: SCALING_GROUP.into(), hook: DRAIN_HOOK.into() })
        }));
    }

    /// Nothing announces that an instance is set aside.
    pub fn stand_by(&self) -> Option<()> {
        let (id, state) = (self.any_in_service()?, self.pick(&["Standby", "Warmed:Running"]));
        self.change(|world| world.scale(&id, state));
        self.chance(0.7).then(|| self.enter_service_later(id))
    }
}
