//! The steps of a story in which EC2 schedules work on an instance.

use std::time::Duration;

use tokio::time::sleep;

use super::MAINTENANCE_LEAD;
use super::story::Story;
use super::world::{DRAIN_TIME, Machine};
use targetsync_core::model::{InstanceId, State};

const HOUR: Duration = Duration::from_secs(3600);

impl Story {
    /// EC2 gives days of notice, so no new instance has an event.
    fn all_that_can_get_an_event(&self) -> Vec<InstanceId> {
        let now = self.world.borrow().now();
        self.all(|each: &Machine| {
            self.has_maintenance && each.state == State::Running && each.launched + HOUR / 4 < now
        })
    }

    pub fn schedule_maintenance(&self) -> Option<()> {
        let mut free = self.all_that_can_get_an_event();
        free.retain(|id| !self.world.borrow().schedule.contains_key(id));
        let id = Some(free).filter(|ids| !ids.is_empty()).map(|ids| self.pick(&ids))?;
        let (starts_in, lasts) = (self.up_to(200), MAINTENANCE_LEAD + self.up_to(200));
        let has_an_end = self.chance(0.5);
        self.change(|world| world.plan_maintenance(&id, starts_in, has_an_end.then_some(lasts)));
        if self.chance(0.3) {
            self.undrain_after(id.clone(), self.up_to(300));
        }
        let (story, mark) = (self.clone(), self.pick(&["[Completed] ", "[Canceled] "]));
        (!has_an_end).then(|| {
            self.spawn(async move {
                sleep(lasts).await;
                story.close_event(&id, mark);
            });
        })
    }

    fn close_event(&self, id: &InstanceId, mark: &str) {
        self.change(|world| world.schedule.get_mut(id).map(|event| event.description.insert_str(0, mark)));
    }

    /// In fair weather, each instance is out during its window unless a floor is reported to hold it, and back afterwards.
    pub async fn check_maintenance(&self) {
        let ids = self.some_of(self.all_that_can_get_an_event(), 0.4);
        if ids.is_empty() {
            return;
        }
        self.change(|world| ids.iter().for_each(|id| world.plan_maintenance(id, MAINTENANCE_LEAD, Some(HOUR))));
        self.check_two_sweeps().await;
        ids.iter().for_each(|id| self.close_event(id, "[Completed] "));
        sleep(DRAIN_TIME).await;
        self.check_two_sweeps().await;
        self.consult(|oracle, _| oracle.tally.count("maintenance: out and back"));
    }
}
