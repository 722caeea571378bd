//! `invoke`: the function's own handler, with no Lambda.

use std::time::SystemTime;

use serde_json::Value;

use super::args::InvokeArgs;
use super::far_deadline;
use super::lookup::identify;
use super::output::{Error, Output, count, pretty};
use super::text_file::TextFile;
use targetsync_core::model::InstanceId;
use targetsync_engine::cloud::Operator;
use targetsync_engine::reconcile::Reconciler;
use targetsync_lambda::handle;

/// Lambda's limit on a payload.
const LARGEST_PAYLOAD: usize = 6 * 1024 * 1024;

pub fn read_payload(args: &InvokeArgs) -> Result<Value, Error> {
    let file = TextFile::read(&args.file, LARGEST_PAYLOAD, "the payload is over Lambda's limit of 6 MB")?;
    serde_json::from_str(&file.text()).map_err(|error| Error::bad_payload(format!("the payload is not JSON: {error}")))
}

/// Points an event, or each event of a batch, at an instance. Returns false if none is about one.
pub fn aim(event: &mut Value, id: &InstanceId, now: SystemTime) -> bool {
    let mut aimed = false;
    if let Some(Value::Array(records)) = event.get_mut("Records") {
        for body in records.iter_mut().filter_map(|record| record.get_mut("body")) {
            if let Some(Ok(mut inner)) = body.as_str().map(serde_json::from_str) {
                aimed |= aim(&mut inner, id, now);
                *body = inner.to_string().into();
            }
        }
        return aimed;
    }
    for place in ["/detail/instance-id", "/detail/EC2InstanceId", "/ResourceProperties/Instance"] {
        if let Some(field) = event.pointer_mut(place) {
            (*field, aimed) = (id.to_string().into(), true);
        }
    }
    if let Some(list) = event.get_mut("instances") {
        *list = vec![id.to_string()].into();
        return true;
    }
    if let Some(Value::String(arn)) = event.pointer_mut("/resources/0")
        && let Some((start, _)) = arn.split_once(":instance/")
    {
        (*arn, aimed) = (format!("{start}:instance/{id}"), true);
    }
    if aimed {
        // The sample's tags are another instance's, and would make the read seem to lag.
        event.get_mut("detail").and_then(Value::as_object_mut).map(|detail| detail.remove("tags"));
        event["time"] = humantime::format_rfc3339_seconds(now).to_string().into();
    }
    aimed
}

pub async fn run<C: Operator>(
    reconciler: &Reconciler<C>,
    mut payload: Value,
    instance: Option<&str>,
) -> Result<Output, Error> {
    if let Some(instance) = instance {
        let id = reconciler.with_reads(far_deadline(), async |reads| identify(reads, instance).await).await?;
        if !aim(&mut payload, &id, SystemTime::now()) {
            return Err(Error::bad_payload("--instance needs an event about an instance"));
        }
    }
    let handled = handle(reconciler, &payload.to_string(), far_deadline()).await;
    let failure = handled.report.failures.first().map(|failure| Error::with_fix(failure, &failure.fault));
    let rejected = (handled.rejected > 0)
        .then(|| Error::bad_payload(format!("{} not understood", count(handled.rejected, "message"))));
    match handled.reply {
        Ok(reply) => Ok(Output::with_error(pretty(&reply), &reply, failure.or(rejected))),
        Err(error) => Err(failure
            .filter(|failure| failure.code == error.error_type)
            .unwrap_or(Error::new(&error.error_type, error.error_message))),
    }
}
