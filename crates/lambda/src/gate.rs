//! The payloads `ready`, `drain` and `gate`.

use std::collections::BTreeSet;
use std::time::Duration;

use lambda_runtime::Diagnostic;
use serde_json::Value;
use tokio::time::Instant;

use super::failure;
use targetsync_core::judge::Until;
use targetsync_core::model::{InstanceId, Selector};
use targetsync_engine::cloud::Operator;
use targetsync_engine::gate::{DrainRequest, Gate, GateError, LONGEST_DRAIN, Lasts, ReadyRequest};
use targetsync_engine::reconcile::{Reconciler, Report};

pub const ACTIONS: [&str; 3] = ["ready", "drain", "gate"];
const FIELDS: [&str; 8] = ["action", "instances", "groups", "timeout", "for", "allow_no_group", "dry_run", "tf"];
/// A group's default quota of targets.
const MOST_INSTANCES: usize = 1000;
/// A load balancer's default quota of target groups.
const MOST_GROUPS: usize = 100;

/// The first instances are made ready, and only then are the others drained.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct GateRequest {
    pub ready: Vec<InstanceId>,
    pub drain: Vec<InstanceId>,
    pub groups: Vec<Selector>,
    pub is_last_drain: bool,
    pub lasts: Option<Duration>,
    pub timeout: Option<Duration>,
    pub allows_no_group: bool,
    pub dry_run: bool,
}

pub fn read(action: &str, payload: &Value, dry_run: bool) -> Result<GateRequest, String> {
    let mut fields = payload.as_object().into_iter().flat_map(|object| object.keys());
    if let Some(unknown) = fields.find(|field| !FIELDS.contains(&field.as_str())) {
        return Err(format!("{unknown:?} is not a field of this payload, which has {}", FIELDS.join(", ")));
    }
    let named = instances(&payload["instances"], "instances")?;
    let (ready, drain) = match (action, payload["tf"]["action"].as_str()) {
        ("ready" | "drain", _) if named.is_empty() => return Err("instances is empty".into()),
        ("ready", _) | ("gate", Some("create")) => (named, Vec::new()),
        ("drain", _) | ("gate", Some("delete")) => (Vec::new(), named),
        ("gate", Some("update")) => {
            let mut dropped = instances(&payload["tf"]["prev_input"]["instances"], "tf.prev_input.instances")?;
            dropped.retain(|id| !named.contains(id));
            (named, dropped)
        }
        _ => {
            return Err(
                r#"tf.action must be create, update or delete; set lifecycle_scope = "CRUD" in Terraform"#.into()
            );
        }
    };
    let (lasts, timeout) = (seconds(payload, "for")?, seconds(payload, "timeout")?);
    let groups = groups(&payload["groups"])?;
    if action == "drain" && !groups.is_empty() {
        return Err("groups is a field of ready: a drain takes an instance out of every group".into());
    }
    let allows_no_group = switch("allow_no_group", &payload["allow_no_group"])?;
    Ok(GateRequest { ready, drain, groups, is_last_drain: action == "gate", lasts, timeout, allows_no_group, dry_run })
}

fn instances(list: &Value, field: &str) -> Result<Vec<InstanceId>, String> {
    let items = list.as_array().ok_or(format!("{field} must be a list of instance IDs"))?;
    if items.len() > MOST_INSTANCES {
        return Err(format!("{field} has {} entries, and the limit is {MOST_INSTANCES}", items.len()));
    }
    let id =
        |item: &Value| item.as_str().ok_or(format!("{field} holds {item}, which is no instance ID"))?.trim().parse();
    Ok(items.iter().map(id).collect::<Result<BTreeSet<_>, String>>()?.into_iter().collect())
}

fn groups(list: &Value) -> Result<Vec<Selector>, String> {
    let items = match list {
        Value::Null => return Ok(Vec::new()),
        Value::Array(items) if items.len() <= MOST_GROUPS => items,
        _ => return Err(format!("groups must be a list of up to {MOST_GROUPS} ARNs, names or @labels")),
    };
    let group = |item: &Value| {
        let text = item.as_str().ok_or(format!("groups holds {item}, which is no ARN, name or @label"))?;
        text.trim().parse().map_err(|why| format!("groups holds {item}, but {why}"))
    };
    items.iter().map(group).collect()
}

/// Terraform and SSM turn booleans into text.
pub fn switch(field: &str, value: &Value) -> Result<bool, String> {
    let read = value.as_bool().or_else(|| value.as_str()?.trim().to_lowercase().parse().ok());
    read.or(value.is_null().then_some(false)).ok_or(format!("{field} is {value}, but it must be true or false"))
}

/// Terraform and SSM turn numbers into text.
pub fn seconds(payload: &Value, field: &str) -> Result<Option<Duration>, String> {
    let value = &payload[field];
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    match number.filter(|number| (1.0..=LONGEST_DRAIN.as_secs_f64()).contains(number)) {
        Some(number) => Ok(Some(Duration::from_secs_f64(number))),
        None if value.is_null() => Ok(None),
        None => {
            Err(format!("{field} is {value}, but it must be a number of seconds from 1 to {}", LONGEST_DRAIN.as_secs()))
        }
    }
}

pub async fn run<C: Operator>(
    reconciler: &Reconciler<C>,
    request: &GateRequest,
    deadline: Instant,
) -> (Report, Result<(), Diagnostic>) {
    let mut gate = Gate::new(reconciler, request.timeout, deadline, &|_| ());
    let result = pass(&mut gate, request).await;
    (gate.report, result.map_err(|error| failure(error.code(), &error.to_string())))
}

async fn pass<C: Operator>(gate: &mut Gate<'_, C>, request: &GateRequest) -> Result<(), GateError> {
    let lasts = request.lasts.map_or(Lasts::LongEnough, Lasts::For);
    let drain = DrainRequest { lasts, is_last: request.is_last_drain, until: Until::Settled, searches_all: false };
    let ready =
        ReadyRequest { allows_no_group: request.allows_no_group, groups: &request.groups, ..ReadyRequest::GATE };
    match (&request.ready[..], request.dry_run) {
        ([], _) => {}
        (ids, true) => gate.preview_ready(ids, ready).await?,
        (ids, false) => _ = gate.ready(ids, ready).await?,
    }
    match (&request.drain[..], request.dry_run) {
        ([], _) => Ok(()),
        (ids, true) => gate.preview_drain(ids, drain).await,
        (ids, false) => gate.drain(ids, drain).await.map(drop),
    }
}
