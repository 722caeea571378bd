//! A batch passes its brakes only after its whole bake, with no alarm ringing by then, and with a check that has passed since.
//! No command begins unless the batch before it has passed, or for the first, unless the brakes have been asked.

use std::time::Duration;

use tokio::time::Instant;

use crate::world::World;

/// What has happened to the brakes of one roll.
pub struct BrakeRecord {
    pub bake: Duration,
    pub alarm: Option<String>,
    pub has_checks: bool,
    began: Instant,
    /// When the last instance came back, until its batch has passed.
    baking_since: Option<Instant>,
    /// When the last check began, and whether it passed.
    last_check: Option<(Instant, bool)>,
}

impl BrakeRecord {
    pub fn new(bake: Duration, alarm: Option<String>, has_checks: bool) -> Self {
        Self { bake, alarm, has_checks, began: Instant::now(), baking_since: None, last_check: None }
    }

    pub fn check_has_run(&mut self, began: Instant, has_passed: bool) {
        self.last_check = Some((began, has_passed));
    }

    pub fn is_back(&mut self) {
        let has_brakes = !self.bake.is_zero() || self.alarm.is_some() || self.has_checks;
        self.baking_since = has_brakes.then(Instant::now);
    }

    pub fn has_passed(&mut self, world: &World) {
        let end = self.baking_since.take().expect("a batch passed before it was back") + self.bake;
        assert!(Instant::now() >= end, "a batch passed before its bake was over");
        self.were_quiet_at(world, end);
    }

    /// Before a command begins, and when the roll succeeds.
    pub fn goes_on(&self, world: &World) {
        assert!(self.baking_since.is_none(), "the roll went on past a batch that had not passed its brakes");
        self.were_quiet_at(world, self.began);
    }

    fn were_quiet_at(&self, world: &World, time: Instant) {
        let rings_from = self.alarm.as_ref().and_then(|name| world.alarms[name]);
        assert!(rings_from.is_none_or(|then| then > time), "the roll went on while its alarm rang");
        let is_checked = self.last_check.is_some_and(|(began, has_passed)| has_passed && began >= time);
        assert!(is_checked || !self.has_checks, "the roll went on with no check that had passed");
    }
}
