//! Payloads, replies and metrics.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use targetsync_core::model::{EventKind, FaultKind, InstanceEvent};
use targetsync_sim::{Action, Sim};

fn summary(trigger: &Trigger) -> String {
    match trigger {
        Trigger::Instance(InstanceEvent { kind: EventKind::TagsChanged(change), .. }) => {
            format!("edit={}", change.is_edit())
        }
        Trigger::Instance(event) => format!("{:?}", event.kind),
        Trigger::Group { id, .. } => format!("group {}", id.name()),
        other => format!("{other:?}"),
    }
}

fn read_one(event: &Value) -> Result<Trigger, String> {
    match payload::read(&event.to_string())? {
        Payload::Event { trigger, .. } | Payload::Sweep(trigger) => Ok(trigger),
        other => panic!("{event} read as {other:?}"),
    }
}

fn running(id: impl ToString) -> Value {
    json!({"detail-type": "EC2 Instance State-change Notification", "detail": {"instance-id": id.to_string(), "state": "running"}})
}

async fn invoke(sim: &Sim, event: Value) -> Handled {
    handle(&sim.function, &event.to_string(), Instant::now() + Duration::from_secs(3600)).await
}

#[test]
fn every_sample_event_is_understood() {
    let samples = std::fs::read_dir("../../events").unwrap().map(|entry| {
        let path = entry.unwrap().path();
        let meaning = match payload::read(&std::fs::read_to_string(&path).unwrap()).unwrap() {
            Payload::Event { trigger, .. } | Payload::Sweep(trigger) => summary(&trigger),
            Payload::Gate(request) => format!("ready {}, drain {}", request.ready.len(), request.drain.len()),
            Payload::CustomResource(resource) => format!("ready {}", resource.request.unwrap().ready.len()),
            Payload::Rights => "rights".into(),
            Payload::Batch(messages) => messages.iter().map(|(_, each)| summary(each.as_ref().unwrap())).collect(),
        };
        (path.file_stem().unwrap().to_str().unwrap().to_owned(), meaning)
    });
    let expected = targetsync_core::model::tags(&[
        ("classic-tagged", "group site"),
        ("custom-resource", "ready 1"),
        ("drain", "ready 0, drain 1"),
        ("gate", "ready 1, drain 0"),
        ("ready", "ready 1, drain 0"),
        ("in-service", "InService"),
        ("scale-in", r#"ScaleIn { group: "web", hook: "targetsync-drain" }"#),
        ("group-tagged", "group web"),
        ("instance-tagged", "edit=true"),
        ("pending", "Entered(Pending)"),
        ("plan", "Plan"),
        ("reservation-warning", "SpotWarning"),
        ("rights", "rights"),
        ("running", "Entered(Running)"),
        ("schedule", "Sync"),
        ("shutting-down", "Entered(ShuttingDown)"),
        ("spot-fulfilled", "SpotFulfilled"),
        ("spot-rebalance", "Nothing"),
        ("spot-warning", "SpotWarning"),
        ("sqs-batch", "Entered(Running)Entered(Running)"),
        ("stopped", "Entered(Stopped)"),
        ("stopping", "Entered(Stopping)"),
        ("sync", "Sync"),
        ("terminated", "Entered(Terminated)"),
    ]);
    assert_eq!(samples.collect::<BTreeMap<_, _>>(), expected);
}

#[test]
fn a_time_is_read_with_any_offset_or_not_at_all() {
    for (text, seconds) in [
        (json!("1970-01-01T00:01:00Z"), Some(60)),
        (json!("1970-01-01T01:01:00.000+01:00"), Some(60)),
        (json!("yyyy-mm-ddThh:mm:ssZ"), None),
        (json!(60), None),
    ] {
        let mut event = running("i-0123abcd");
        event["time"] = text;
        let Ok(Trigger::Instance(event)) = read_one(&event) else { panic!("{event}") };
        assert_eq!(event.time, seconds.map(|seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)));
    }
}

#[test]
fn a_bad_payload_is_refused_with_its_cause() {
    let tagged = |arn: &str| json!({"detail-type": "Tag Change on Resource", "resources": [arn], "detail": {"changed-tag-keys": []}});
    for (event, cause) in [
        (json!([]), "JSON object"),
        (json!({"action": "synk"}), "synk"),
        (json!({"detail-type": "Other"}), "Other"),
        (json!({"detail-type": "EC2 Spot Instance Interruption Warning"}), "detail.instance-id"),
        (running("i-*"), "not an instance ID"),
        (json!({"action": "ready"}), "instances"),
        (json!({"action": "drain", "instances": []}), "empty"),
        (json!({"action": "drain", "instances": ["i-*"]}), "i-*"),
        (json!({"action": "drain", "instances": vec!["i-0123abcd"; 1001]}), "limit is 1000"),
        (json!({"action": "drain", "instances": ["i-0123abcd"], "for": "30m"}), "number of seconds"),
        (json!({"action": "ready", "instances": ["i-0123abcd"], "timout": 5}), "timout"),
        (json!({"action": "gate", "instances": ["i-0123abcd"]}), "CRUD"),
        (json!({"action": "takeover"}), "gates must be"),
        (json!({"action": "takeover", "gates": {"sir-1": null}}), "sir-1"),
        (json!({"action": "takeover", "gates": {"i-0123abcd": "monday"}}), "must be a time"),
        (json!({"action": "sync", "DryRun": true}), "did you mean dry_run"),
        (json!({"action": "sync", "dry_run": "yes"}), "true or false"),
        (json!({"Records": [], "dry_run": true}), "one event alone"),
        (json!({"Records": 1}), "SQS"),
        (json!({"Records": [{"s3": {}}]}), "messageId"),
        (tagged("arn:aws:s3:::bucket"), "bucket"),
        (tagged("arn:aws:ec2:us-east-1:1:instance/*"), "not an instance ID"),
    ] {
        assert!(read_one(&event).unwrap_err().contains(cause), "{event}");
    }
}

#[test]
fn a_field_that_is_not_used_fails_no_batch() {
    let attributes = json!({"trace": {"dataType": "Binary", "binaryValue": "not base64"}});
    let record =
        json!({"messageId": "m", "body": r#"{"action": "sync"}"#, "messageAttributes": attributes, "attributes": 1});
    let read = payload::read(&json!({"Records": [record]}).to_string());
    assert_eq!(read, Ok(Payload::Batch(vec![("m".into(), Ok(Trigger::Sync))])));
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<f64>().prop_map(Value::from),
        "(?s).{0,12}|i-[0-9é]{8}".prop_map(Value::from)
    ];
    leaf.prop_recursive(2, 8, 3, |inner| {
        let object = prop::collection::btree_map("body|messageId|state", inner.clone(), 0..3);
        prop_oneof![prop::collection::vec(inner, 0..3).prop_map(Value::from), object.prop_map(|map| json!(map))]
    })
}

proptest! {
    #[test]
    fn any_text_is_read_or_refused_with_a_reason(text in r#"(?s).{0,60}|[{}\[\]":,Records ]{0,30}"#) {
        prop_assert_ne!(payload::read(&text).err(), Some(String::new()));
    }

    #[test]
    fn any_damage_to_a_sample_yields_no_malformed_id(
        sample in prop::sample::select(&["running", "instance-tagged", "spot-warning", "sqs-batch"][..]),
        place in prop::sample::select(&[
            "", "/time", "/detail", "/detail/instance-id", "/detail/state", "/detail/tags", "/detail/version",
            "/resources", "/resources/0", "/Records", "/Records/0", "/Records/0/body",
        ][..]),
        damage in any_json(),
    ) {
        let mut event: Value = serde_json::from_slice(&std::fs::read(format!("../../events/{sample}.json")).unwrap()).unwrap();
        if let Some(field) = event.pointer_mut(place) {
            *field = damage;
        }
        if let Ok(Payload::Event { trigger: Trigger::Instance(event), .. }) = payload::read(&event.to_string()) {
            prop_assert!(event.instance.to_string()[2..].chars().all(|c| c.is_ascii_hexdigit()));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_messages_concerned_go_back() {
    let sim = Sim::new();
    let broken = sim.world().group("broken", "shared");
    sim.world().group("web", "shared");
    sim.world().weather.broken = Some((Action::Write, Some(broken), FaultKind::Denied));
    let [good, bad, typo] =
        ["web", "web broken", "wbe"].map(|groups| running(sim.world().instance(groups)).to_string());
    let bodies = [("good", &*good), ("bad", &bad), ("twin", &bad), ("typo", &typo), ("junk", "{")];
    let handled =
        invoke(&sim, json!({"Records": bodies.map(|(id, body)| json!({"messageId": id, "body": body}))})).await;
    let failed = ["bad", "twin", "junk"].map(|id| json!({"itemIdentifier": id}));
    assert_eq!(json!(handled.reply.unwrap()), json!({"batchItemFailures": failed}));
    let direct = invoke(&sim, serde_json::from_str(&bad).unwrap()).await;
    assert_eq!(direct.reply.unwrap_err().error_type, "Denied");
}

#[tokio::test(start_paused = true)]
async fn allow_no_group_passes_an_instance_that_asks_for_none_and_no_mistake() {
    let sim = Sim::new();
    let [untagged, emptied, mistyped, misspelt] =
        [None, Some(""), Some("wbe"), None].map(|list| sim.world().instance(list));
    sim.world().retag(&misspelt, "targetsync:group", "web");
    for (id, allowed, error) in [
        (&untagged, json!(true), None),
        (&emptied, json!("True"), None),
        (&untagged, json!(false), Some("GateRefused")),
        (&mistyped, json!(true), Some("GateRefused")),
        (&misspelt, json!(true), Some("GateRefused")),
        (&untagged, json!("yes"), Some("BadPayload")),
    ] {
        let reply = invoke(&sim, json!({"action": "ready", "instances": [id], "allow_no_group": allowed})).await.reply;
        assert_eq!(reply.err().map(|error| error.error_type).as_deref(), error, "{id} {allowed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_that_the_payload_names_is_waited_for_until_it_exists_wants_the_instance_and_has_it_healthy() {
    let sim = Sim::new();
    let blue = sim.world().group("blue", "shared");
    sim.world().tag_group(&blue, "targetsync:labels", "site");
    let fleet = sim.world().serving(&blue, 1, "@site");
    let ask = |groups: Value, timeout: u64| json!({"action": "ready", "instances": fleet, "groups": groups, "timeout": timeout});
    let refusal = async |payload| invoke(&sim, payload).await.reply.unwrap_err().error_message;
    assert!(refusal(ask(json!(["green"]), 5)).await.contains(r#""green", which names no group"#));
    let elsewhere = blue.arn().unwrap().replace("us-east-1", "eu-west-1");
    assert!(refusal(ask(json!([elsewhere]), 5)).await.contains("another account or region"));
    assert!(refusal(ask(json!("green"), 5)).await.contains("must be a list"));
    assert!(refusal(json!({"action": "drain", "instances": fleet, "groups": ["blue"]})).await.contains("every group"));

    let steps = async {
        let pause = || tokio::time::sleep(Duration::from_secs(40));
        pause().await;
        let green = sim.world().group("green", "");
        for (key, value) in [("targetsync:labels", "site"), ("targetsync:mode", "shared")] {
            pause().await;
            sim.world().tag_group(&green, key, value);
        }
        green
    };
    let deadline = Instant::now() + Duration::from_secs(900);
    let gate = async {
        handle(&sim.function, &ask(json!(["green"]), 600).to_string(), deadline).await.reply.unwrap();
        Instant::now()
    };
    let start = Instant::now();
    let (green, ready) = tokio::join!(steps, gate);
    assert!(sim.world().members(&green) == fleet && ready - start > Duration::from_secs(140));
}

#[tokio::test(start_paused = true)]
async fn the_gate_takes_actions_and_no_events() {
    let mut sim = Sim::new();
    sim.function.settings.refuses_events = true;
    let event = running(sim.world().instance("web"));
    let batch = json!({"Records": [{"messageId": "m", "body": event.to_string()}]});
    for payload in [event, batch, json!({"detail-type": "Scheduled Event"})] {
        assert!(invoke(&sim, payload).await.reply.unwrap_err().error_message.contains("TARGETSYNC_EVENTS"));
    }
    assert!(sim.world().calls.is_empty());
    assert!(invoke(&sim, json!({"action": "plan"})).await.reply.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_of_a_sweep_or_an_event_writes_nothing() {
    let sim = Sim::new();
    sim.world().group("web", "shared");
    let mut event = running(sim.world().instance("web"));
    event["dry_run"] = " True".into();
    for payload in
        [json!({"action": "sync", "dry_run": true}), json!({"detail-type": "Scheduled Event", "dry_run": true}), event]
    {
        let reply = json!(invoke(&sim, payload).await.reply.unwrap());
        assert_eq!((&reply["dry_run"], &reply["changes"][0]["code"]), (&json!(true), &json!("tagged")));
    }
    assert_eq!(sim.world().count(Action::Write), 0);
}

#[tokio::test(start_paused = true)]
async fn a_departure_that_keeps_failing_reports_its_age_at_each_delivery() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let id = sim.world().serving(&web, 1, "web").remove(0);
    let mut event = running(id);
    (event["detail"]["state"], event["time"]) =
        ("stopping".into(), humantime::format_rfc3339(sim.world().now()).to_string().into());
    let batch = json!({"Records": [{"messageId": "m", "body": event.to_string()}]});
    let mut ages = Vec::new();
    for is_broken in [true, true, true, true, false] {
        sim.world().weather.broken = is_broken.then_some((Action::Write, None, FaultKind::Other));
        let next = Instant::now() + Duration::from_secs(60);
        let handled = invoke(&sim, batch.clone()).await;
        ages.push(
            metrics::document(&handled, &Settings::default(), "f", sim.world().now())["FailedDepartureAge"].as_u64(),
        );
        tokio::time::sleep_until(next).await;
    }
    assert_eq!(ages, [Some(0), Some(60), Some(120), Some(180), None]);
}

#[tokio::test(start_paused = true)]
async fn a_huge_reply_is_cut_and_says_so() {
    let sim = Sim::new();
    sim.world().group("web", "shared");
    sim.world().fleet(2000, &(1..=15).map(|port| format!("web:{port} ")).collect::<String>());
    let reply = serde_json::to_string(&invoke(&sim, json!({"action": "plan"})).await.reply.unwrap()).unwrap();
    assert!((4_000_000..6_000_000).contains(&reply.len()));
    let reply: Value = serde_json::from_str(&reply).unwrap();
    assert_eq!(
        reply["changes"].as_array().unwrap().len() as u64 + reply["omitted"]["changes"].as_u64().unwrap(),
        30_000
    );
}

#[tokio::test(start_paused = true)]
async fn the_template_and_the_docs_use_exactly_the_metrics_that_are_emitted() {
    let sim = Sim::new();
    sim.world().group("web", "shared");
    let mut event = running(sim.world().instance("web wbe"));
    event["time"] = humantime::format_rfc3339(sim.world().now()).to_string().into();
    let records = [event, json!({"action": "sync"})].map(|body| json!({"messageId": "m", "body": body.to_string()}));
    let mut handled = invoke(&sim, json!({"Records": records})).await;
    handled.report.partial_sweep_faults = Some(0);
    handled.report.oldest_failed_departure = Some(SystemTime::UNIX_EPOCH);
    let document =
        metrics::document(&handled, &Settings { dry_run: true, ..Settings::default() }, "f", SystemTime::now());
    assert_eq!(json!([document["Changes"], document["SweepProblems"], document["FunctionName"]]), json!([1, 1, "f"]));
    let definitions = document["_aws"]["CloudWatchMetrics"][0]["Metrics"].as_array().unwrap();
    let emitted: BTreeSet<&str> = definitions.iter().map(|metric| metric["Name"].as_str().unwrap()).collect();

    let template = include_str!("../../../template.yaml");
    let after = |mark| template.split(mark).skip(1).map(|rest| rest.split(['"', '\n']).next().unwrap());
    let used: BTreeSet<&str> =
        after("Namespace: targetsync\n      MetricName: ").chain(after(r#"["targetsync", ""#)).collect();
    assert_eq!(used, emitted);
    assert!(emitted.iter().all(|name| include_str!("../../../docs/operations.md").contains(&format!("| `{name}` |"))));

    let planned =
        metrics::document(&invoke(&sim, json!({"action": "plan"})).await, &Settings::default(), "f", SystemTime::now());
    assert_eq!(planned["SweepCompleted"], Value::Null, "a plan must not silence the alarm for missing sweeps");
    assert_eq!(planned["DryRun"], Value::Null, "a plan is no dry run of the stack");
}
