//! Reads EC2's scheduled events.

use std::collections::BTreeMap;
use std::convert::identity;
use std::time::Duration;

use crate::cloud::Cloud;
use crate::reconcile::caller::{Api, Caller};
use targetsync_core::model::{CallResult, InstanceId, Maintenance};

pub type Schedule = BTreeMap<InstanceId, Vec<Maintenance>>;

pub async fn read<C: Cloud>(caller: Caller<'_, C>, lead: Duration) -> CallResult<Schedule> {
    let events = caller.pages(Api::Ec2, "DescribeInstanceStatus", |page| caller.cloud.scheduled_events(page), identity);
    let mut schedule = Schedule::new();
    for (id, event) in events.await? {
        schedule.entry(id).or_default().push(Maintenance { drain_begins: event.not_before - lead, event });
    }
    Ok(schedule)
}
