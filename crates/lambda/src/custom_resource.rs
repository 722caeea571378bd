//! The gate as a CloudFormation custom resource.
//!
//! A stack hangs for an hour if its answer is lost. So whatever goes wrong before the answer becomes the answer.

use std::time::Duration;

use aws_lambda_events::cloudformation::{
    CloudFormationCustomResourceRequest as Request, CloudFormationCustomResourceResponse as Response,
    CloudFormationCustomResourceResponseStatus as Status,
};
use lambda_runtime::Diagnostic;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::fields::{Seconds, read_field};
use super::gate::{self, GateRequest};
use super::{Handled, failure, reply};
use targetsync_core::model::InstanceId;
use targetsync_engine::cloud::Operator;
use targetsync_engine::reconcile::{Reconciler, Report};

const PROPERTIES: [&str; 4] = ["Instance", "Timeout", "ServiceToken", "ServiceTimeout"];
/// The physical ID after a failed `Create`. It is no instance's, so the `Delete` of the rollback drains nothing.
const NO_INSTANCE: &str = "not-ready";
/// CloudFormation's limit.
const LONGEST_ANSWER: usize = 4096;
/// Kept back from the deadline, and from `ServiceTimeout`, for several tries at the answer.
const TIME_TO_ANSWER: Duration = Duration::from_secs(15);
/// The command line has no deadline to speak of.
const LONGEST_ANSWERING: Duration = Duration::from_secs(15 * 60);

#[derive(Debug, PartialEq, Eq)]
pub struct CustomResource {
    /// It is never logged or quoted: whoever has it can answer in our place.
    url: String,
    /// As the request has them, whatever else is wrong with it.
    stack_id: String,
    request_id: String,
    logical_id: String,
    physical_id: String,
    /// An error says what is malformed.
    pub request: Result<GateRequest, String>,
    /// How long CloudFormation waits for the answer, if the resource says.
    service_timeout: Option<Duration>,
    dry_run: bool,
}

pub fn is_one(payload: &Value) -> bool {
    ["RequestType", "ResponseURL"].iter().any(|field| payload.get(field).is_some())
}

/// Fails only if there is nowhere to send an answer.
pub fn read(payload: &Value, dry_run: bool) -> Result<CustomResource, String> {
    let text = |field: &str| payload[field].as_str().filter(|text| !text.is_empty()).map(String::from);
    Ok(CustomResource {
        url: text("ResponseURL").ok_or("the request has no ResponseURL, so it is not from CloudFormation")?,
        stack_id: text("StackId").unwrap_or_default(),
        request_id: text("RequestId").unwrap_or_default(),
        logical_id: text("LogicalResourceId").unwrap_or_default(),
        physical_id: text("PhysicalResourceId").unwrap_or(NO_INSTANCE.into()),
        request: gate_request(payload).map(|request| GateRequest { dry_run, ..request }),
        service_timeout: seconds(&payload["ResourceProperties"], "ServiceTimeout").unwrap_or_default(),
        dry_run,
    })
}

fn gate_request(payload: &Value) -> Result<GateRequest, String> {
    // Neither a rollback nor a deletion may fail for lack of properties.
    let mut payload = payload.clone();
    ["ResourceProperties", "OldResourceProperties"].into_iter().for_each(|field| _ = &mut payload[field]);
    let request: Request =
        Request::deserialize(payload).map_err(|error| format!("the request is malformed: {error}"))?;
    match request {
        Request::Create(create) => ready(&create.resource_properties),
        Request::Update(update) => match instance(&update.resource_properties) {
            Ok(id) if id.to_string() == update.physical_resource_id => Ok(GateRequest::default()),
            _ => ready(&update.resource_properties),
        },
        Request::Delete(delete) => Ok(GateRequest {
            drain: Vec::from_iter(delete.physical_resource_id.parse()),
            is_last_drain: true,
            timeout: seconds(&delete.resource_properties, "Timeout").unwrap_or_default(),
            ..GateRequest::default()
        }),
        _ => Err("RequestType must be Create, Update or Delete".into()),
    }
}

fn ready(properties: &Value) -> Result<GateRequest, String> {
    let mut names = properties.as_object().into_iter().flat_map(|object| object.keys());
    if let Some(unknown) = names.find(|name| !PROPERTIES.contains(&name.as_str())) {
        return Err(format!("the gate's properties are Instance and Timeout, and {unknown:?} is neither"));
    }
    Ok(GateRequest {
        ready: vec![instance(properties)?],
        timeout: seconds(properties, "Timeout")?,
        ..GateRequest::default()
    })
}

fn instance(properties: &Value) -> Result<InstanceId, String> {
    let id = properties["Instance"].as_str().and_then(|text| text.trim().parse().ok());
    id.ok_or(format!("Instance must be one instance's ID, as Ref gives it, but it is {}", properties["Instance"]))
}

fn seconds(properties: &Value, name: &str) -> Result<Option<Duration>, String> {
    Ok(read_field::<Option<Seconds>>(name, &properties[name])?.map(|seconds| seconds.0))
}

/// The invocation succeeds once the answer is sent, even one that says `FAILED`. Otherwise Lambda would run it again.
pub async fn handle<C: Operator>(reconciler: &Reconciler<C>, resource: &CustomResource, deadline: Instant) -> Handled {
    if !reconciler.cloud.is_aws_url(&resource.url) {
        return Handled::rejected(
            "ResponseURL must be HTTPS on AWS's own domain, or on the configured endpoint".into(),
        );
    }
    // The wait ends before CloudFormation's own, so that the stack's events show the cause.
    let left = deadline.duration_since(Instant::now()).min(resource.service_timeout.unwrap_or(Duration::MAX));
    let gate_deadline = Instant::now() + left - TIME_TO_ANSWER.min(left / 4);
    let (report, result) = match &resource.request {
        Ok(request) => gate::run(reconciler, request, gate_deadline).await,
        Err(reason) => (Report::default(), Err(failure("BadPayload", reason))),
    };
    let sent = match resource.dry_run {
        true => result,
        false => {
            let (body, give_up) = (resource.answer(result), deadline.min(Instant::now() + LONGEST_ANSWERING));
            let put = || reconciler.cloud.put(&resource.url, &body);
            let sent = reconciler.persist(give_up, async |calls| calls.unpaced(put).await).await;
            sent.map_err(|fault| failure(&fault.code, &fault.message))
        }
    };
    Handled { reply: sent.map(|()| reply::summary(&report)), report, rejected: resource.request.is_err().into() }
}

impl CustomResource {
    /// A new physical ID makes CloudFormation delete the old one, which is what drains a replaced instance.
    fn answer(&self, result: Result<(), Diagnostic>) -> String {
        let made_ready = self.request.iter().flat_map(|request| &request.ready).next().filter(|_| result.is_ok());
        let mut response = Response::default();
        response.status = if result.is_ok() { Status::Success } else { Status::Failed };
        response.physical_resource_id = made_ready.map_or(self.physical_id.clone(), ToString::to_string);
        (response.stack_id, response.request_id) = (self.stack_id.clone(), self.request_id.clone());
        response.logical_resource_id = self.logical_id.clone();

        let reason = result.err().map(|error| error.error_message).unwrap_or_default();
        let mut kept = reason.len().min(LONGEST_ANSWER);
        loop {
            let ellipsis = if kept < reason.len() { "... (the log has the rest)" } else { "" };
            response.reason = Some(format!("{}{ellipsis}", &reason[..reason.floor_char_boundary(kept)]));
            let body = serde_json::to_string(&response).unwrap_or_default();
            if body.len() <= LONGEST_ANSWER || kept == 0 {
                return body;
            }
            kept = kept * 3 / 4;
        }
    }
}
