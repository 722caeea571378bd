//! Reads a payload into triggers. Few fields are required, because people type events by hand.

use std::time::SystemTime;

use chrono::DateTime;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::custom_resource::{self, CustomResource};
use super::fields::{Switch, read_field};
use super::gate::{self, GateRequest};
use targetsync_core::model::{EventKind, GroupArn, InstanceEvent, InstanceId, State, TagChange, Tags};
use targetsync_engine::reconcile::Trigger;
use targetsync_engine::settings::{EVENTS, Settings};

const NO_DRY_RUN_IN_A_QUEUE: &str = "a batch's events are planned together, so dry_run works only on one event alone";

#[derive(Debug, PartialEq, Eq)]
pub enum Payload {
    Event {
        trigger: Trigger,
        dry_run: bool,
    },
    /// `sync` or `plan`.
    Sweep(Trigger),
    Gate(GateRequest),
    /// `check` asks whether this function's role may make its writes.
    Rights,
    CustomResource(Box<CustomResource>),
    /// Message IDs, each with what its body says.
    Batch(Vec<(String, Result<Trigger, String>)>),
}

#[derive(Deserialize)]
struct Batch<Records> {
    #[serde(rename = "Records")]
    records: Records,
    #[serde(default)]
    dry_run: Value,
}

/// Only the fields that are used, so that no other can fail the batch.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Message {
    message_id: Option<String>,
    body: Option<String>,
}

pub fn read(text: &str) -> Result<Payload, String> {
    if !text.trim_start().starts_with('{') || serde_json::from_str::<Batch<IgnoredAny>>(text).is_err() {
        let payload = json(text)?;
        return match action(&payload) {
            Some(action) if gate::ACTIONS.contains(&action.as_str()) => {
                gate::read(&action, &payload, dry_run(&payload)?).map(Payload::Gate)
            }
            Some(action) if action == "rights" => Ok(Payload::Rights),
            Some(_) => trigger(&payload).map(Payload::Sweep),
            None if custom_resource::is_one(&payload) => {
                custom_resource::read(&payload, dry_run(&payload)?).map(|read| Payload::CustomResource(Box::new(read)))
            }
            None => Ok(Payload::Event { trigger: trigger(&payload)?, dry_run: dry_run(&payload)? }),
        };
    }
    let batch: Batch<Vec<Message>> =
        serde_json::from_str(text).map_err(|error| format!("Records is not an SQS batch: {error}"))?;
    if is_dry_run(&batch.dry_run)? {
        return Err(NO_DRY_RUN_IN_A_QUEUE.into());
    }
    let messages = batch.records.into_iter().map(|message| {
        let id =
            message.message_id.filter(|id| !id.is_empty()).ok_or("a record has no messageId, so it is not from SQS")?;
        Ok((id, json(&message.body.unwrap_or_default()).and_then(|body| queued(&body))))
    });
    messages.collect::<Result<_, String>>().map(Payload::Batch)
}

impl Payload {
    pub fn allowed_by(self, settings: &Settings) -> Result<Self, String> {
        if settings.refuses_events && matches!(self, Self::Event { .. } | Self::Batch(_)) {
            return Err(format!("this function takes actions and no events, since {EVENTS} is false"));
        }
        Ok(self)
    }
}

fn json(text: &str) -> Result<Value, String> {
    serde_json::from_str(text).map_err(|error| format!("the payload is not JSON: {error}"))
}

fn action(payload: &Value) -> Option<String> {
    payload["action"].as_str().map(|action| action.trim().to_lowercase())
}

/// Whether the payload asks for a preview. Taking a slip for "no" would write what someone meant to spare.
fn dry_run(payload: &Value) -> Result<bool, String> {
    let is_slip =
        |field: &&String| *field != "dry_run" && strsim::damerau_levenshtein(&field.to_lowercase(), "dry_run") <= 2;
    match payload.as_object().and_then(|fields| fields.keys().find(is_slip)) {
        Some(field) => Err(format!("{field:?} is not a field; did you mean dry_run?")),
        None => is_dry_run(&payload["dry_run"]),
    }
}

fn is_dry_run(value: &Value) -> Result<bool, String> {
    Ok(read_field::<Option<Switch>>("dry_run", value)?.is_some_and(|switch| switch.0))
}

fn queued(body: &Value) -> Result<Trigger, String> {
    if action(body).is_none() && dry_run(body)? { Err(NO_DRY_RUN_IN_A_QUEUE.into()) } else { trigger(body) }
}

fn trigger(event: &Value) -> Result<Trigger, String> {
    if let Some(typed) = event.get("action") {
        return match action(event).as_deref() {
            Some("sync") if dry_run(event)? => Ok(Trigger::Plan),
            Some("sync") => Ok(Trigger::Sync),
            Some("plan") => Ok(Trigger::Plan),
            Some(action) if gate::ACTIONS.contains(&action) => {
                Err(format!("{action} waits, so it cannot come from a queue"))
            }
            _ => Err(format!("action is {typed}, but it must be sync, plan, ready, drain or gate")),
        };
    }
    let Some(detail_type) = event["detail-type"].as_str() else {
        return Err(r#"the payload must be a JSON object with "detail-type", "action" or "Records""#.into());
    };
    let field = |name: &str| event["detail"][name].as_str().ok_or(format!("the event has no text in detail.{name}"));
    let instance = || field("instance-id")?.parse::<InstanceId>();
    let time = event["time"].as_str().and_then(|text| DateTime::parse_from_rfc3339(text).ok()).map(Into::into);
    let scaled = || field("EC2InstanceId")?.parse::<InstanceId>();
    let (instance, kind) = match detail_type {
        "Scheduled Event" => return Ok(Trigger::Sync),
        "EC2 Instance Rebalance Recommendation" => return instance().map(|_| Trigger::Nothing),
        "EC2 Instance State-change Notification" => (instance()?, EventKind::Entered(state(field("state")?)?)),
        "EC2 Spot Instance Request Fulfillment" => (instance()?, EventKind::SpotFulfilled),
        "EC2 Spot Instance Interruption Warning" | "EC2 Capacity Reservation Instance Interruption Warning" => {
            (instance()?, EventKind::SpotWarning)
        }
        "EC2 Instance Launch Successful" => match (scaled()?, event["detail"]["Destination"].as_str()) {
            (instance, None | Some("AutoScalingGroup")) => (instance, EventKind::InService),
            // It was launched into a warm pool.
            _ => return Ok(Trigger::Nothing),
        },
        "EC2 Instance-terminate Lifecycle Action" => {
            let (group, hook) = (field("AutoScalingGroupName")?.to_owned(), field("LifecycleHookName")?.to_owned());
            (scaled()?, EventKind::ScaleIn { group, hook })
        }
        "Tag Change on Resource" => {
            let arn = event["resources"][0].as_str().ok_or("the tag event has no ARN in resources")?;
            let change = tag_change(&event["detail"])?;
            match arn.split_once(":instance/") {
                Some((start, id)) if start.contains(":ec2:") => (id.parse()?, EventKind::TagsChanged(change)),
                _ => return group_trigger(arn, &change, time),
            }
        }
        other => return Err(format!("events of detail-type {other:?} are not handled")),
    };
    Ok(Trigger::Instance(InstanceEvent { instance, kind, time }))
}

fn state(text: &str) -> Result<State, String> {
    text.trim()
        .to_lowercase()
        .parse()
        .map_err(|_| format!("detail.state is {text:?}, which is no state of an instance"))
}

fn tag_change(detail: &Value) -> Result<TagChange, String> {
    let keys = Vec::deserialize(&detail["changed-tag-keys"]);
    Ok(TagChange {
        version: detail["version"].as_f64().map(|version| version as u64),
        keys: keys.map_err(|_| "the tag event has no list of text in detail.changed-tag-keys")?,
        tags: Tags::deserialize(&detail["tags"]).ok(),
    })
}

fn group_trigger(arn: &str, change: &TagChange, time: Option<SystemTime>) -> Result<Trigger, String> {
    match arn.parse::<GroupArn>() {
        Ok(GroupArn { id, .. }) => {
            Ok(Trigger::Group { id, has_tags: change.tags.as_ref().is_none_or(|tags| !tags.is_empty()), time })
        }
        // Newer load balancers share the Classic resource type, and get our tags from a provider's default tags.
        Err(_) if arn.contains(":elasticloadbalancing:") && arn.contains(":loadbalancer/") => Ok(Trigger::Nothing),
        Err(_) => Err(format!("{arn:?} is not an instance, a target group or a Classic Load Balancer")),
    }
}
