//! CloudWatch's alarms.

use std::time::SystemTime;

use aws_sdk_cloudwatch::Client;
use aws_sdk_cloudwatch::types::{AlarmType, CompositeAlarm, EvaluationState, LogAlarm, MetricAlarm, StateValue};
use targetsync_core::model::{Alarm, AlarmState, CallResult};
use targetsync_engine::cloud::{ALARMS_PER_CALL, Alarms, Monitor, Page};

use crate::{Aws, seconds};

impl Monitor for Aws {
    async fn alarms(&self, which: Alarms<'_>, page: Option<String>) -> CallResult<Page<Alarm>> {
        let request = Client::new(&self.config).describe_alarms().max_records(ALARMS_PER_CALL as i32);
        let request = match which {
            Alarms::Named(names) => request.set_alarm_names(Some(names.iter().cloned().collect())),
            Alarms::WithPrefix(prefix) => request.alarm_name_prefix(prefix),
        };
        let types = vec![AlarmType::MetricAlarm, AlarmType::CompositeAlarm, AlarmType::LogAlarm];
        let request = request.set_alarm_types(Some(types)).set_next_token(page);
        let reply = self.answer("cloudwatch:DescribeAlarms", request.send().await)?;
        let items = reply.metric_alarms().iter().map(of_a_metric).chain(reply.composite_alarms().iter().map(composite));
        let items = items.chain(reply.log_alarms().iter().map(of_logs));
        Ok(Page { items: items.collect(), next: reply.next_token })
    }
}

fn of_a_metric(found: &MetricAlarm) -> Alarm {
    let changed = found.alarm_configuration_updated_timestamp.and_then(|time| SystemTime::try_from(time).ok());
    // An alarm on an expression has its periods in its queries.
    let of_queries = found.metrics().iter().filter_map(|query| query.period.or_else(|| query.metric_stat()?.period));
    let periods = seconds(found.period.or(of_queries.max()), found.evaluation_periods);
    Alarm {
        name: found.alarm_name().unwrap_or_default().into(),
        state: state(found.state_value()),
        description: found.alarm_description.clone(),
        has_actions: found.actions_enabled != Some(false) && !found.alarm_actions().is_empty(),
        is_new_until: changed.zip(periods).map(|(changed, periods)| changed + periods),
        periods,
        cannot_judge: has_failed(found.evaluation_state()),
    }
}

fn composite(found: &CompositeAlarm) -> Alarm {
    Alarm { name: found.alarm_name().unwrap_or_default().into(), state: state(found.state_value()), ..Alarm::default() }
}

fn of_logs(found: &LogAlarm) -> Alarm {
    let (name, cannot_judge) = (found.alarm_name().unwrap_or_default().into(), has_failed(found.evaluation_state()));
    Alarm { name, state: state(found.state_value()), cannot_judge, ..Alarm::default() }
}

fn has_failed(evaluation: Option<&EvaluationState>) -> bool {
    matches!(evaluation, Some(EvaluationState::EvaluationError | EvaluationState::EvaluationFailure))
}

fn state(found: Option<&StateValue>) -> AlarmState {
    match found {
        Some(StateValue::Ok) => AlarmState::Ok,
        Some(StateValue::Alarm) => AlarmState::Rings,
        Some(StateValue::InsufficientData) => AlarmState::TooLittleData,
        _ => AlarmState::Unknown,
    }
}
