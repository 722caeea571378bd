//! CloudFormation's requests, and that each gets its answer.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Handled, handle};
use targetsync_core::model::{FaultKind, GroupId, InstanceId};
use targetsync_sim::{Action, Sim};

const FUNCTION_TIME: Duration = Duration::from_secs(900);

fn request(kind: &str, physical: Option<&InstanceId>, properties: Value) -> Value {
    let mut request: Value = serde_json::from_str(include_str!("../../../events/custom-resource.json")).unwrap();
    (request["RequestType"], request["ResourceProperties"]) = (kind.into(), properties);
    physical.inspect(|id| request["PhysicalResourceId"] = json!(id));
    request
}

async fn invoke(sim: &Sim, request: &Value) -> Handled {
    let deadline = Instant::now() + FUNCTION_TIME;
    let handled = handle(&sim.function, &request.to_string(), deadline).await;
    assert!(Instant::now() <= deadline);
    handled
}

/// The answer's status, physical ID and reason.
async fn answer(sim: &Sim, request: Value) -> [String; 3] {
    assert!(invoke(sim, &request).await.reply.is_ok(), "Lambda would run it again");
    let [body] = <[String; 1]>::try_from(std::mem::take(&mut sim.world().answers)).unwrap();
    let answer: Value = serde_json::from_str(&body).unwrap();
    assert!(
        body.len() <= 4096 && ["StackId", "RequestId", "LogicalResourceId"].iter().all(|id| answer[id] == request[id])
    );
    ["Status", "PhysicalResourceId", "Reason"].map(|field| answer[field].as_str().unwrap().to_owned())
}

fn service() -> (Sim, GroupId, InstanceId, InstanceId) {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let old = sim.world().serving(&web, 1, "web").remove(0);
    let new = sim.world().instance("web");
    (sim, web, old, new)
}

#[tokio::test(start_paused = true)]
async fn a_replacement_gets_a_new_physical_id_whose_old_one_is_then_drained() {
    let (sim, web, old, new) = service();
    let passed = |id: &InstanceId| ["SUCCESS".to_owned(), id.to_string(), String::new()];
    assert_eq!(answer(&sim, request("Create", None, json!({"Instance": old}))).await, passed(&old));
    assert_eq!(answer(&sim, request("Update", Some(&old), json!({"Instance": new}))).await, passed(&new));
    assert_eq!(
        answer(&sim, request("Delete", Some(&old), json!({"Instance": new, "Timeout": "soon"}))).await,
        passed(&old)
    );
    let world = sim.world();
    assert_eq!((world.members(&web), world.listing(&world.pools[&web]).len()), (vec![new], 1));
}

#[tokio::test(start_paused = true)]
async fn whatever_goes_wrong_is_the_answer_and_its_rollback_drains_nothing() {
    type Spoil = fn(&mut Sim, &InstanceId, &mut Value);
    let rows: [(Spoil, &str); _] = [
        (|sim, new, _| sim.world().edit(new).sick = true, "FailedHealthChecks"),
        (|sim, new, _| _ = sim.world().retag(new, "targetsync:groups", "wbe"), "names no group"),
        (|sim, _, _| sim.function.settings.dry_run = true, "dry run"),
        (|sim, _, _| sim.world().weather.broken = Some((Action::Targets, None, FaultKind::Denied)), "Denied"),
        (
            |sim, _, _| sim.world().weather.broken = Some((Action::Instances, None, FaultKind::OutOfTime)),
            "a call failed",
        ),
        (|_, _, request| request["ResourceProperties"]["Instance"] = "\u{1}é".repeat(5000).into(), "Instance must be"),
        (|_, _, request| request["ResourceProperties"]["Timeout"] = "soon".into(), "Timeout is"),
        (|_, _, request| request["ResourceProperties"]["Timout"] = "60".into(), "Timout"),
        (|_, _, request| _ = request.as_object_mut().unwrap().remove("ResourceProperties"), "Instance must be"),
        (|_, _, request| request["RequestType"] = "Read".into(), "malformed"),
    ];
    for (spoil, words) in rows {
        for kind in ["Create", "Update"] {
            let (mut sim, web, old, new) = service();
            let physical = (kind == "Update").then_some(&old);
            let mut spoilt = request(kind, physical, json!({"Instance": new}));
            spoil(&mut sim, &new, &mut spoilt);
            let [status, id, reason] = answer(&sim, spoilt).await;
            assert!(status == "FAILED" && reason.contains(words), "{reason}");
            assert_eq!(id.parse().ok().as_ref(), physical);

            let mut rollback =
                request(if physical.is_some() { "Update" } else { "Delete" }, None, json!({"Instance": old}));
            rollback["PhysicalResourceId"] = id.into();
            assert_eq!(answer(&sim, rollback).await[0], "SUCCESS");
            assert!(sim.world().members(&web).contains(&old) && sim.world().count(Action::TagWrite) == 0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_wait_ends_before_cloudformations_own() {
    let (sim, _, _, new) = service();
    sim.world().edit(&new).sick = true;
    let start = Instant::now();
    assert_eq!(
        answer(&sim, request("Create", None, json!({"Instance": new, "ServiceTimeout": "120"}))).await[0],
        "FAILED"
    );
    assert!((80..120).contains(&start.elapsed().as_secs()));
}

#[tokio::test(start_paused = true)]
async fn a_tag_that_cannot_be_taken_back_holds_up_no_answer() {
    for (properties, seconds) in [(json!({"Timeout": "5"}), 25), (json!({"ServiceTimeout": "30"}), 29)] {
        let (sim, web, old, new) = service();
        sim.world().seat(&web, &new, None);
        sim.world().weather.broken = Some((Action::TagWrite, None, FaultKind::Throttled));
        let start = Instant::now();
        let [status, _, reason] = answer(&sim, request("Delete", Some(&old), properties)).await;
        assert!(status == "FAILED" && reason.contains("stays on") && start.elapsed().as_secs() <= seconds, "{reason}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_answer_is_tried_until_the_deadline_and_only_a_lost_one_fails_the_invocation() {
    let (sim, _, old, _) = service();
    let create = request("Create", None, json!({"Instance": old}));
    sim.world().weather.script = Some((Action::Put, vec![Some(FaultKind::Passing); 40]));
    assert_eq!(answer(&sim, create.clone()).await[0], "SUCCESS");
    sim.world().weather.broken = Some((Action::Put, None, FaultKind::Passing));
    assert!(invoke(&sim, &create).await.reply.is_err());
}

#[tokio::test(start_paused = true)]
async fn nothing_is_done_for_an_untrusted_url_and_nothing_is_sent_in_a_dry_run() {
    let (sim, _, old, new) = service();
    let mut delete = request("Delete", Some(&old), json!({}));
    delete["ResponseURL"] = "http://example.org/secret".into();
    let refusal = invoke(&sim, &delete).await.reply.unwrap_err().error_message;
    assert!(refusal.contains("ResponseURL") && !refusal.contains("secret") && sim.world().calls.is_empty());

    let mut preview = request("Create", None, json!({"Instance": new}));
    preview["dry_run"] = true.into();
    assert_eq!(invoke(&sim, &preview).await.report.changes.len(), 1);
    assert_eq!([Action::Write, Action::Put].map(|action| sim.world().count(action)), [0, 0]);
}
