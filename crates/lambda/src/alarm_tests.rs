//! The alarms of template.yaml, against the metrics of simulated sweeps.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value;
use serde_norway::Value as Yaml;
use tokio::time::{Instant, sleep_until};

use super::{Handled, Reply, metrics};
use targetsync_core::model::{FaultKind, GroupId};
use targetsync_engine::reconcile::Trigger;
use targetsync_sim::{Action, Sim};

const MINUTES: usize = 45;

/// A metric's value in each minute, if it has one.
type Series = Vec<Option<f64>>;

/// Evaluates an alarm as CloudWatch does once its window is full, for one data point a minute at most.
fn fires(alarm: &Yaml, template: &Yaml, series: &Series) -> bool {
    let number = |value: &Yaml| match value {
        Yaml::Tagged(reference) => template["Parameters"][&reference.value]["Default"].as_f64(),
        plain => plain.as_f64(),
    };
    assert_eq!(alarm["Period"], 60);
    let (periods, threshold) = (number(&alarm["EvaluationPeriods"]).unwrap(), number(&alarm["Threshold"]).unwrap());
    let breaches = |point: &&Option<f64>| match (point, alarm["ComparisonOperator"].as_str().unwrap()) {
        (None, _) => alarm["TreatMissingData"] == "breaching",
        (Some(value), "GreaterThanThreshold") => *value > threshold,
        (Some(value), "LessThanThreshold") => *value < threshold,
        (_, other) => panic!("{other} is not modelled"),
    };
    let needed = number(&alarm["DatapointsToAlarm"]).unwrap_or(periods);
    series.windows(periods as usize).any(|window| window.iter().filter(breaches).count() >= needed as usize)
}

/// Sweeps on a schedule, each time from a cold start, and returns the alarms that fire.
async fn alarms_after_sweeps(world: &Sim, every_minutes: usize) -> BTreeSet<String> {
    let (mut documents, start) = (vec![Value::Null; MINUTES], Instant::now());
    for minute in (0..MINUTES).step_by(every_minutes) {
        sleep_until(start + Duration::from_secs(60 * minute as u64)).await;
        let report = Sim::in_world(world.world.clone()).sweep().await;
        let handled = Handled { reply: Ok(Reply::Batch(Default::default())), report, rejected: 0 };
        documents[minute] = metrics::document(&handled, &world.function.settings, "f", world.world().now());
        world.world().calls.clear();
    }
    let template: Yaml = serde_norway::from_str(include_str!("../../../template.yaml")).unwrap();
    let resources = template["Resources"].as_mapping().unwrap().iter();
    let ours = resources.filter(|(_, resource)| resource["Properties"]["Namespace"] == "targetsync");
    let firing = ours.filter(|(_, resource)| {
        let metric = resource["Properties"]["MetricName"].as_str().unwrap();
        fires(&resource["Properties"], &template, &documents.iter().map(|each| each[metric].as_f64()).collect())
    });
    firing.map(|(name, _)| name.as_str().unwrap().to_owned()).collect()
}

/// Quiet groups, and one more that lacks its instance.
fn account(groups: usize) -> (Sim, GroupId) {
    let sim = Sim::new();
    (1..groups).for_each(|number| _ = sim.world().group(&format!("g{number}"), "shared"));
    let web = sim.world().group("web", "shared");
    sim.world().instance("web");
    (sim, web)
}

#[tokio::test(start_paused = true)]
async fn a_healthy_account_trips_no_alarm() {
    for (groups, every_minutes) in [(3, 1), (3, 5), (300, 2)] {
        assert_eq!(alarms_after_sweeps(&account(groups).0, every_minutes).await, [].into(), "{groups} groups");
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_group_trips_an_alarm_whatever_the_schedule_and_the_size() {
    for (groups, every_minutes, alarm) in
        [(3, 1, "ProblemsAlarm"), (3, 5, "ProblemsAlarm"), (300, 1, "PartialSweepAlarm")]
    {
        let (sim, web) = account(groups);
        sim.world().pool(&web).quota = 0;
        assert_eq!(alarms_after_sweeps(&sim, every_minutes).await, [alarm.to_owned()].into(), "{groups} groups");
    }
}

#[tokio::test(start_paused = true)]
async fn denied_writes_trip_an_alarm_whatever_the_schedule_and_the_size() {
    for (groups, every_minutes, alarm) in [(3, 5, "NoSweepAlarm"), (1000, 5, "PartialSweepAlarm")] {
        let (sim, web) = account(groups);
        sim.world().weather.broken = Some((Action::Write, Some(web), FaultKind::Denied));
        assert!(alarms_after_sweeps(&sim, every_minutes).await.contains(alarm), "{groups} groups");
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_that_uses_up_the_time_fails_its_sweep() {
    let (sim, web) = account(3);
    sim.world().weather.broken = Some((Action::Targets, Some(web.clone()), FaultKind::OutOfTime));
    let report = sim.function.run(&[Trigger::Sync], Instant::now() + Duration::from_secs(4)).await;
    assert_eq!(
        Vec::from_iter(report.failures.iter().map(|each| (each.group.clone(), each.fault.kind))),
        [(Some(web), FaultKind::OutOfTime)]
    );
    assert_eq!((report.swept, report.partial_sweep_faults), (false, Some(1)));
}
