//! What a roll's alarms say, and for how long a batch bakes.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::model::{Alarm, AlarmState, Group};

/// A load balancer's metrics reach CloudWatch about this late.
const METRICS_COME_WITHIN: Duration = Duration::from_secs(60);
const ALARM_WITH_NO_PERIODS: Duration = Duration::from_secs(5 * 60);

/// Why a brake stops a roll.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Brake {
    #[error("the alarm {0:?} rings")]
    Rings(String),
    /// Carries how it failed.
    #[error("{0}")]
    CheckFailed(String),
    #[error("CloudWatch has no alarm {0:?}: check its exact name, --region and --profile")]
    NoSuchAlarm(String),
    /// Carries the cause.
    #[error("the alarms cannot be read, so they may be ringing: {0}")]
    Unread(String),
}

/// Each of the named alarms must be seen to be quiet. One with too little data is: a count of errors has none while all is well.
pub fn all_are_quiet(names: &BTreeSet<String>, found: &[Alarm]) -> Result<(), Brake> {
    let state_of = |name: &String| {
        let alarm = found.iter().find(|alarm| alarm.name == *name)?;
        Some(if alarm.cannot_judge { AlarmState::Unknown } else { alarm.state })
    };
    if let Some(name) = names.iter().find(|name| state_of(name) == Some(AlarmState::Rings)) {
        return Err(Brake::Rings(name.clone()));
    }
    names.iter().try_for_each(|name| match state_of(name) {
        Some(AlarmState::Ok | AlarmState::TooLittleData) => Ok(()),
        Some(_) => Err(Brake::Unread(format!("CloudWatch fails to evaluate {name:?}"))),
        None => Err(Brake::NoSuchAlarm(name.clone())),
    })
}

/// By default, the longest that one of the groups needs to notice a failure, or one of the alarms to ring.
pub fn bake_length<'g>(asked: Option<Duration>, groups: impl Iterator<Item = &'g Group>, alarms: &[Alarm]) -> Duration {
    let to_ring = |alarm: &Alarm| alarm.periods.map_or(ALARM_WITH_NO_PERIODS, |periods| periods + METRICS_COME_WITHIN);
    asked.or(groups.map(|group| group.notices_a_failure_in).chain(alarms.iter().map(to_ring)).max()).unwrap_or_default()
}
