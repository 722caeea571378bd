//! The payloads `ready` and `drain`, and those that the gate module sends.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use lambda_runtime::Diagnostic;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::failure;
use super::fields::{GroupList, InstanceList, Seconds, Switch, Time, read_field, read_fields};
use targetsync_core::judge::{Asker, DrainKind, DrainRequest, Gates, ReadyTerms};
use targetsync_core::model::{InstanceId, Selector};
use targetsync_engine::cloud::Operator;
use targetsync_engine::gate::{Gate, GateError};
use targetsync_engine::reconcile::{Reconciler, Report};

pub const ACTIONS: [&str; 5] = ["ready", "drain", "gate", "groups", "takeover"];
const FIELDS: [&str; 11] = [
    "action",
    "instances",
    "groups",
    "timeout",
    "for",
    "allow_no_group",
    "allow_other_groups",
    "dry_run",
    "tf",
    "since",
    "gates",
];

/// The first instances are made ready, and only then are the others drained.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct GateRequest {
    pub ready: Vec<InstanceId>,
    pub drain: Vec<InstanceId>,
    pub groups: Vec<Selector>,
    pub is_last_drain: bool,
    /// The instances are only waited for in `groups`, and none of their drains is ended.
    pub is_for_new_groups: bool,
    /// The gate of Terraform's that asks, by the time of its plan. One that does not say has the epoch.
    pub gate: Option<SystemTime>,
    /// For a takeover, the gate that each instance has now.
    pub staying: BTreeMap<InstanceId, SystemTime>,
    pub lasts: Option<Duration>,
    pub timeout: Option<Duration>,
    pub allows_no_group: bool,
    pub allows_other_groups: bool,
    pub dry_run: bool,
}

#[derive(Deserialize)]
struct Fields {
    instances: Option<InstanceList>,
    groups: Option<GroupList>,
    timeout: Option<Seconds>,
    #[serde(rename = "for")]
    lasts: Option<Seconds>,
    allow_no_group: Option<Switch>,
    allow_other_groups: Option<Switch>,
    tf: Option<Terraform>,
    since: Option<Time>,
    gates: Option<BTreeMap<String, Option<Time>>>,
}

/// What `aws_lambda_invocation` adds.
#[derive(Default, Deserialize)]
struct Terraform {
    action: Option<String>,
    /// Only an update reads it, so that no earlier input can fail a destroy.
    #[serde(default)]
    prev_input: Value,
}

pub fn read(action: &str, payload: &Value, dry_run: bool) -> Result<GateRequest, String> {
    let mut names = payload.as_object().into_iter().flat_map(|object| object.keys());
    if let Some(unknown) = names.find(|name| !FIELDS.contains(&name.as_str())) {
        return Err(format!("{unknown:?} is not a field of this payload, which has {}", FIELDS.join(", ")));
    }
    let Fields { instances, groups, timeout, lasts, allow_no_group, allow_other_groups, tf, since, gates } =
        read_fields(payload)?;
    let (groups, timeout) = (groups.map(|list| list.0).unwrap_or_default(), timeout.map(|seconds| seconds.0));
    let planned_at = |since: Option<Time>| since.map_or(UNIX_EPOCH, |time| time.0);
    if action == "takeover" {
        let gates = gates.ok_or("gates must be a map from instance IDs to times")?.into_iter();
        let staying = gates.map(|(id, since)| Ok((id.parse()?, planned_at(since)))).collect::<Result<_, String>>()?;
        return Ok(GateRequest { staying, timeout, dry_run, ..GateRequest::default() });
    }
    let (InstanceList(named), tf) =
        (instances.ok_or("instances must be a list of instance IDs")?, tf.unwrap_or_default());
    let (ready, drain) = match (action, tf.action.as_deref()) {
        ("ready" | "drain", _) if named.is_empty() => return Err("instances is empty".into()),
        ("drain", _) if !groups.is_empty() => {
            return Err("groups is a field of ready: a drain takes an instance out of every group".into());
        }
        ("groups", _) if groups.is_empty() => (Vec::new(), Vec::new()),
        ("ready" | "groups", _) | ("gate", Some("create")) => (named, Vec::new()),
        ("drain", _) | ("gate", Some("delete")) => (Vec::new(), named),
        ("gate", Some("update")) => {
            let InstanceList(mut dropped) = read_field("tf.prev_input.instances", &tf.prev_input["instances"])?;
            dropped.retain(|id| !named.contains(id));
            (named, dropped)
        }
        _ => {
            return Err(
                r#"tf.action must be create, update or delete; set lifecycle_scope = "CRUD" in Terraform"#.into()
            );
        }
    };
    Ok(GateRequest {
        ready,
        drain,
        groups,
        is_last_drain: action == "gate",
        is_for_new_groups: action == "groups",
        gate: (action == "gate").then(|| planned_at(since)),
        staying: BTreeMap::new(),
        lasts: lasts.map(|seconds| seconds.0),
        timeout,
        allows_no_group: allow_no_group.is_some_and(|switch| switch.0),
        allows_other_groups: allow_other_groups.is_some_and(|switch| switch.0),
        dry_run,
    })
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
    let lasts = request.lasts;
    let kind = if request.is_last_drain { DrainKind::Last { lasts } } else { DrainKind::Timed { lasts } };
    let drain =
        DrainRequest { allows_other_groups: request.allows_other_groups, gate: request.gate, ..DrainRequest::of(kind) };
    let asker = if request.is_for_new_groups { Asker::ForNewGroups } else { Asker::Gate };
    let ready =
        ReadyTerms { asker, allows_no_group: request.allows_no_group, groups: &request.groups, ..ReadyTerms::GATE };
    match (&request.ready[..], request.dry_run) {
        ([], _) => {}
        (ids, true) => gate.preview_ready(ids, ready).await?,
        (ids, false) => {
            gate.ready(ids, ready).await?;
            if let Some(since) = request.gate.filter(|since| *since > UNIX_EPOCH) {
                gate.note(ids, Gates::New(since)).await?;
            }
        }
    }
    if !request.staying.is_empty() && !request.dry_run {
        gate.note(&Vec::from_iter(request.staying.keys().cloned()), Gates::Staying(&request.staying)).await?;
    }
    match (&request.drain[..], request.dry_run) {
        ([], _) => Ok(()),
        (ids, true) => gate.preview_drain(ids, drain).await,
        (ids, false) => gate.drain(ids, drain).await.map(drop),
    }
}
