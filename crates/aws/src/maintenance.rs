//! EC2's scheduled events. The roles may read them only while the setting is on.

use std::time::SystemTime;

use aws_sdk_ec2::types as sdk;

use super::Aws;
use super::ec2::{PAGE, filter};
use targetsync_core::model::{CallResult, InstanceId, ScheduledEvent};
use targetsync_engine::cloud::Page;

pub async fn events(aws: &Aws, page: Option<String>) -> CallResult<Page<(InstanceId, ScheduledEvent)>> {
    let request = aws.ec2().describe_instance_status().set_filters(filter("event.code", &ScheduledEvent::CODES));
    let request = request.include_managed_resources(true).max_results(PAGE).set_next_token(page);
    let reply = aws.answer("ec2:DescribeInstanceStatus", request.send().await)?;
    let items = reply.instance_statuses().iter().flat_map(|status| {
        status.events().iter().filter_map(|found| Some((status.instance_id()?.parse().ok()?, event(found)?)))
    });
    Ok(Page { items: items.collect(), next: reply.next_token })
}

fn event(found: &sdk::InstanceStatusEvent) -> Option<ScheduledEvent> {
    Some(ScheduledEvent {
        not_before: SystemTime::try_from(found.not_before?).ok()?,
        not_after: found.not_after.and_then(|time| SystemTime::try_from(time).ok()),
        code: found.code()?.as_str().to_owned(),
        description: found.description().unwrap_or_default().to_owned(),
    })
}
