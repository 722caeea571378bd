//! CloudWatch's alarms.

use std::time::{Duration, SystemTime};

use aws_sdk_cloudwatch::Client;
use aws_sdk_cloudwatch::types::{AlarmType, CompositeAlarm, MetricAlarm, StateValue};
use targetsync_core::model::{Alarm, AlarmState, CallResult};
use targetsync_engine::cloud::{ALARMS_PER_CALL, Alarms, Monitor, Page};

use crate::Aws;

impl Monitor for Aws {
    async fn alarms(&self, which: Alarms<'_>, page: Option<String>) -> CallResult<Page<Alarm>> {
        let request = Client::new(&self.config).describe_alarms().max_records(ALARMS_PER_CALL as i32);
        let request = match which {
            Alarms::Named(names) => request.set_alarm_names(Some(names.iter().cloned().collect())),
            Alarms::WithPrefix(prefix) => request.alarm_name_prefix(prefix),
        };
        let request = request.alarm_types(AlarmType::MetricAlarm).alarm_types(AlarmType::CompositeAlarm);
        let reply = self.answer("cloudwatch:DescribeAlarms", request.set_next_token(page).send().await)?;
        let items = reply.metric_alarms().iter().map(of_a_metric).chain(reply.composite_alarms().iter().map(composite));
        Ok(Page { items: items.collect(), next: reply.next_token })
    }
}

fn of_a_metric(found: &MetricAlarm) -> Alarm {
    let changed = found.alarm_configuration_updated_timestamp.and_then(|time| SystemTime::try_from(time).ok());
    let seconds = found
        .period
        .zip(found.evaluation_periods)
        .and_then(|(period, count)| u64::try_from(period.checked_mul(count)?).ok());
    Alarm {
        name: found.alarm_name().unwrap_or_default().into(),
        state: state(found.state_value()),
        description: found.alarm_description.clone(),
        has_actions: found.actions_enabled != Some(false) && !found.alarm_actions().is_empty(),
        is_new_until: changed.zip(seconds).map(|(changed, seconds)| changed + Duration::from_secs(seconds)),
    }
}

fn composite(found: &CompositeAlarm) -> Alarm {
    Alarm { name: found.alarm_name().unwrap_or_default().into(), state: state(found.state_value()), ..Alarm::default() }
}

fn state(found: Option<&StateValue>) -> AlarmState {
    match found {
        Some(StateValue::Ok) => AlarmState::Ok,
        Some(StateValue::Alarm) => AlarmState::Rings,
        Some(StateValue::InsufficientData) => AlarmState::TooLittleData,
        _ => AlarmState::Unknown,
    }
}
