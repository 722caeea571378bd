//! CloudWatch's alarms.

use targetsync_core::model::{Alarm, AlarmState, CallResult};
use targetsync_engine::cloud::{Alarms, Monitor, Page};
use tokio::time::Instant;

use super::{Action, Client, World};

impl World {
    pub fn ring(&mut self, name: &str) {
        self.alarms.insert(name.into(), Some(Instant::now()));
    }
}

impl Monitor for Client {
    async fn alarms(&self, which: Alarms<'_>, _: Option<String>) -> CallResult<Page<Alarm>> {
        let is_asked_for = |name: &String| match which {
            Alarms::Named(names) => names.contains(name),
            Alarms::WithPrefix(prefix) => name.starts_with(prefix),
        };
        let describe = |(name, rings_from): (&String, &Option<Instant>)| {
            let rings = rings_from.is_some_and(|then| then <= Instant::now());
            Alarm {
                name: name.clone(),
                state: if rings { AlarmState::Rings } else { AlarmState::Ok },
                ..Alarm::default()
            }
        };
        let read = |world: &mut World| {
            Ok(Page {
                items: world.alarms.iter().filter(|(name, _)| is_asked_for(name)).map(describe).collect(),
                next: None,
            })
        };
        self.call(Action::Alarms, &[], read).await
    }
}
