//! A batch passes its brakes only after its whole bake, with no alarm ringing by then, and with a check that has passed since.
//! No command begins unless the batch before it has passed, or for the first, unless the brakes have been asked.

use std::time::Duration;

use targetsync_core::model::{InstanceId, State};
use tokio::time::Instant;

use crate::world::World;

/// In the worst weather a look takes 80 seconds, and a read of the alarms is part of it.
const ALARMS_ARE_READ_WITHIN: Duration = Duration::from_secs(90);

/// What has happened to the brakes of one roll.
pub struct BrakeRecord {
    pub bake: Duration,
    pub alarm: Option<String>,
    pub has_checks: bool,
    began: Instant,
    /// The instances that are back and have not passed, each with the time of its return, and whether it must bake.
    baking: Vec<(InstanceId, Instant, bool)>,
    /// When the last check began, and whether it passed.
    last_check: Option<(Instant, bool)>,
}

impl BrakeRecord {
    pub fn new(bake: Duration, alarm: Option<String>, has_checks: bool) -> Self {
        Self { bake, alarm, has_checks, began: Instant::now(), baking: Vec::new(), last_check: None }
    }

    pub fn check_has_run(&mut self, began: Instant, has_passed: bool) {
        self.last_check = Some((began, has_passed));
    }

    /// Only a batch that gets traffic must bake.
    pub fn is_back(&mut self, id: InstanceId, must_bake: bool) {
        self.baking.push((id, Instant::now(), must_bake));
    }

    /// `is_told_of_traffic` says whether the roll's reads show that the last of the batch still gets some.
    pub fn has_passed(&mut self, world: &World, is_told_of_traffic: impl Fn(&InstanceId) -> bool) {
        let (id, back, must_bake) = self.baking.drain(..).next_back().expect("a batch passed before it was back");
        let bake = if must_bake && is_told_of_traffic(&id) { self.bake } else { Duration::ZERO };
        assert!(Instant::now() >= back + bake, "a batch passed before its bake was over");
        self.check_the_alarm(world, if bake.is_zero() { self.began } else { back + bake });
        self.check_the_check(back + bake);
    }

    /// Before a command begins, and when the roll succeeds.
    pub fn goes_on(&self, world: &World) {
        let is_gone = |id: &InstanceId| {
            let earlier = world.past[id].iter().filter_map(|(_, machine)| machine.as_ref());
            earlier
                .chain([&world.machines[id]])
                .any(|each| each.warned || each.state != State::Running || each.lifecycle.is_some())
        };
        assert!(
            self.baking.iter().all(|(id, ..)| is_gone(id)),
            "the roll went on past a batch that had not passed its brakes"
        );
        self.check_the_alarm(world, self.began);
        self.check_the_check(self.began);
    }

    /// Whether there is evidence against the last change.
    pub fn has_objected(&self, world: &World) -> bool {
        self.rings_from(world).is_some_and(|then| then <= Instant::now()) || matches!(self.last_check, Some((_, false)))
    }

    fn rings_from(&self, world: &World) -> Option<Instant> {
        self.alarm.as_ref().and_then(|name| world.alarms[name])
    }

    /// It was quiet at this time, and a moment ago.
    fn check_the_alarm(&self, world: &World, time: Instant) {
        let is_new = |then: Instant| then > time && then + ALARMS_ARE_READ_WITHIN > Instant::now();
        assert!(self.rings_from(world).is_none_or(is_new), "the roll went on while its alarm rang");
    }

    fn check_the_check(&self, time: Instant) {
        let is_checked = self.last_check.is_some_and(|(began, has_passed)| has_passed && began >= time);
        assert!(is_checked || !self.has_checks, "the roll went on with no check that had passed");
    }
}
