//! Whether an instance belongs in its groups for now, by what was read and what its events say.

use std::time::{Duration, SystemTime};

use super::{Absence, Departure, Facts, Lookup};
use crate::model::{Drain, EventKind, Events, Instance, Lifecycle, Maintenance, Phase, State, Tagging, TagsRead};

/// Several sweeps pass within this time.
pub const FRESH_FOR: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InstanceStatus {
    Running,
    Pending,
    /// Auto Scaling has not put it in service yet, or a read that would tell has failed. It is neither added nor removed.
    NotInService(Phase),
    /// It leaves its groups for a while, as far as their floors allow.
    TimedDrain(Absence),
    Departing(Departure),
}

/// Whether a read seems to be behind the events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lag {
    None,
    /// Either the read lags or the event is outdated, so it is worth a second look.
    Possible,
    Certain,
}

pub fn status(facts: &Facts, tagging: &Tagging, events: Events) -> InstanceStatus {
    let instance = &facts.instance;
    let (drain, note) = (tagging.drain.clone().unwrap_or(Drain::Off).at(events.now), || tagging.drain_note.clone());
    let phase = phase(facts);
    let reclaim = facts.request.found().filter(|request| request.reclaims(instance));
    InstanceStatus::Departing(match (instance.state, events.departure_since(instance.launched)) {
        (State::Pending, _) => return InstanceStatus::Pending,
        (state, _) if state.is_down() => Departure::Down(state),
        (_, Some(EventKind::Entered(state))) => Departure::Down(*state),
        (_, Some(EventKind::SpotWarning)) => Departure::SpotWarning,
        _ if let Some(request) = reclaim => Departure::Reclaimed(request.status.clone()),
        (_, Some(_)) => Departure::OutOfService(None),
        _ if matches!(phase, Phase::SetAside | Phase::Ending) => {
            Departure::OutOfService(facts.scaling.lifecycle().cloned())
        }
        _ if drain == Drain::Indefinite => Departure::Drained(note()),
        _ if phase != Phase::InService => return InstanceStatus::NotInService(phase),
        _ if let Drain::Until(end) = drain => return InstanceStatus::TimedDrain(Absence::Until(end, note())),
        _ => return by_its_schedule(instance, &facts.schedule, events.now),
    })
}

/// For an instance that nothing else keeps out.
pub fn by_its_schedule(instance: &Instance, schedule: &Lookup<Vec<Maintenance>>, now: SystemTime) -> InstanceStatus {
    let is_in_force = |each: &&Maintenance| now >= each.drain_begins && !each.is_over(instance, now);
    // EC2 gives days of notice, so a launch need not wait for this read.
    let is_new = instance.launched.is_some_and(|launched| now < launched + FRESH_FOR);
    match schedule {
        Lookup::Found(events) if let Some(maintenance) = events.iter().find(is_in_force) => {
            InstanceStatus::TimedDrain(Absence::Maintenance(Box::new(maintenance.clone())))
        }
        Lookup::Failed(_) if !is_new => InstanceStatus::NotInService(Phase::Unknown),
        _ => InstanceStatus::Running,
    }
}

/// An instance whose Auto Scaling state was not needed counts as in service.
fn phase(facts: &Facts) -> Phase {
    match facts.scaling {
        Lookup::NotRead => Phase::InService,
        _ => facts.scaling.lifecycle().map_or(Phase::Unknown, Lifecycle::phase),
    }
}

pub fn lag(facts: &Facts, tags_read: TagsRead, request_unseen: bool, events: Events) -> Lag {
    let tags_differ = tags_read >= TagsRead::DiffersInGroups;
    let instance = &facts.instance;
    let is_before_service = facts.scaling.found().is_some_and(|scaling| match &scaling.lifecycle {
        Some(state) => state.phase() == Phase::Launching || state.is_in_a_warm_pool(),
        None => true,
    });
    match instance.state {
        State::Pending if events.says_running() => Lag::Certain,
        State::Running if events.departure_since(instance.launched).is_some() => Lag::None,
        State::Running if events.says_in_service() && is_before_service => Lag::Certain,
        State::Running if events.says_in_service() && phase(facts) == Phase::SetAside => Lag::Possible,
        State::Running if tags_differ || (events.says_running() && request_unseen) => Lag::Possible,
        State::Stopping | State::Stopped if events.says_running() => Lag::Possible,
        _ => Lag::None,
    }
}
