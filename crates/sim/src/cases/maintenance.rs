//! EC2's scheduled events, against the in-memory cloud.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{blamed, codes};
use crate::world::DRAIN_TIME;
use crate::{Action, MAINTENANCE_LEAD, Sim, World};
use targetsync_core::judge::{Asker, DrainKind, DrainRequest, ReadyTerms};
use targetsync_core::model::{DRAIN_KEY, Drain, FaultKind, GROUPS_KEY, GroupId, InstanceId, REJOIN_KEY, State};
use targetsync_engine::cloud::Cloud;
use targetsync_engine::gate::Gate;
use targetsync_engine::reconcile::Cause;

const HOUR: Duration = Duration::from_secs(3600);
const LAST_DRAIN: DrainRequest = DrainRequest::of(DrainKind::Last { lasts: None });

/// The drain of the first instance has just begun.
fn service(size: usize) -> (Sim, GroupId, Vec<InstanceId>) {
    let sim = Sim::new().with_maintenance();
    let web = sim.world().group("web", "shared");
    let fleet = sim.world().serving(&web, size, "web");
    sim.world().plan_maintenance(&fleet[0], MAINTENANCE_LEAD, Some(HOUR));
    (sim, web, fleet)
}

fn gate(sim: &Sim) -> Gate<'_, crate::Client> {
    Gate::new(&sim.function, None, Instant::now() + Duration::from_secs(900), &|_| ())
}

#[tokio::test(start_paused = true)]
async fn an_instance_is_out_from_its_lead_until_the_event_ends_in_any_way() {
    let endings: [fn(&mut World, &InstanceId); _] = [
        |world, id| world.schedule.get_mut(id).unwrap().description.insert_str(0, "[Completed] "),
        |world, id| world.schedule.get_mut(id).unwrap().description.insert_str(0, "[Canceled] "),
        |world, id| world.schedule.get_mut(id).unwrap().not_after = Some(world.stamp()),
        |world, id| world.edit(id).launched = world.stamp(),
    ];
    for end in endings {
        let (sim, web, fleet) = service(2);
        sim.world().tag_group(&web, REJOIN_KEY, "manual");
        sim.world().plan_maintenance(&fleet[1], HOUR, None);
        assert_eq!(sim.sweep().await.changes.first().unwrap().reason.code(), "maintenance");
        sleep(DRAIN_TIME).await;
        let edit = sim.world().retag(&fleet[0], GROUPS_KEY, "web ");
        sim.run(&[edit]).await;
        assert_eq!(sim.world().members(&web), fleet[1..]);
        let refusal = gate(&sim).ready(&fleet[..1], ReadyTerms::GATE).await.unwrap_err().to_string();
        assert!(refusal.contains("EC2 has scheduled system-reboot from"), "{refusal}");
        end(&mut sim.world(), &fleet[0]);
        sim.sweep().await;
        assert_eq!(sim.world().members(&web), fleet);
    }
}

#[tokio::test(start_paused = true)]
async fn the_floor_holds_it_and_a_last_drain_does_not_wait_for_it_to_step_back() {
    let (sim, web, fleet) = service(2);
    sim.world().pool(&web).delay = Duration::ZERO;
    sim.world().plan_maintenance(&fleet[1], MAINTENANCE_LEAD, None);
    assert_eq!(codes(&sim.sweep().await), ["held_floor"; 2]);
    let start = Instant::now();
    gate(&sim).drain(&fleet[1..], LAST_DRAIN).await.unwrap();
    assert!(start.elapsed() < Duration::from_secs(5) && sim.world().members(&web) == fleet[..1]);
}

#[tokio::test(start_paused = true)]
async fn with_the_schedule_unread_only_departures_and_new_instances_go_on() {
    let (sim, web, fleet) = service(3);
    let [out, new] = ["web"; 2].map(|list| sim.world().instance(list));
    let now = sim.function.cloud.now();
    sim.world().edit(&new).launched = now;
    sim.world().edit(&fleet[2]).state = State::Stopped;
    sim.world().weather.broken = Some((Action::Schedule, None, FaultKind::Denied));
    assert_eq!(blamed(&sim.started(&[out.clone(), new.clone()]).await), [Cause::Instance(out)]);
    assert_eq!(blamed(&sim.sweep().await), [Cause::Sweep]);
    assert_eq!(sim.world().members(&web), [fleet[0].clone(), fleet[1].clone(), new]);
    assert_eq!(gate(&sim).drain(&fleet[1..2], LAST_DRAIN).await.unwrap_err().code(), "Denied");
}

#[tokio::test(start_paused = true)]
async fn the_schedule_is_read_once_in_a_run_and_never_while_off_or_for_a_stranger() {
    let (sim, _, fleet) = service(3);
    let (off, untagged) = (Sim::in_world(sim.world.clone()), sim.world().instance(None));
    off.sweep().await;
    off.started(&fleet).await;
    sim.started(&[untagged]).await;
    assert_eq!(sim.world().count(Action::Schedule), 0);
    assert_eq!(sim.sweep().await.changes.len(), 1);
    assert_eq!(sim.world().count(Action::Schedule), 1);
}

#[tokio::test(start_paused = true)]
async fn a_hook_keeps_the_last_member_for_one_that_is_starting_though_the_schedule_cannot_be_read() {
    let sim = Sim::new().with_maintenance();
    let web = sim.world().group("web", "shared");
    let fleet = sim.world().serving(&web, 2, "web");
    sim.world().scale(&fleet[0], "Terminating:Wait");
    sim.world().seat(&web, &fleet[1], None).checked += Duration::from_secs(600);
    sim.world().weather.broken = Some((Action::Schedule, None, FaultKind::Passing));
    sim.sweep().await;
    assert_eq!(sim.world().members(&web), fleet);
}

#[tokio::test(start_paused = true)]
async fn undrain_ends_it_only_once_its_window_has_begun_and_no_gate_undoes_that() {
    let undrain = ReadyTerms { asker: Asker::Person { is_forced: false }, ..ReadyTerms::GATE };
    let (sim, web, fleet) = service(2);
    sim.sweep().await;
    assert_eq!(gate(&sim).ready(&fleet[..1], undrain).await.unwrap_err().code(), "GateRefused");
    sleep(DRAIN_TIME).await;
    gate(&sim).ready(&fleet[..1], undrain).await.unwrap();
    gate(&sim).ready(&fleet[..1], ReadyTerms::GATE).await.unwrap();
    gate(&sim).ready(&fleet[..1], undrain).await.unwrap();
    sim.sweep().await;
    assert_eq!(sim.world().members(&web), fleet);

    // The next event is another one.
    sim.world().plan_maintenance(&fleet[0], MAINTENANCE_LEAD, Some(HOUR));
    sim.sweep().await;
    assert_eq!(sim.world().members(&web), fleet[1..]);
}

#[tokio::test(start_paused = true)]
async fn a_timed_drain_that_runs_out_within_the_window_does_not_end_it() {
    let (sim, web, fleet) = service(2);
    let end = Drain::until(sim.world().now() + 2 * MAINTENANCE_LEAD).to_string();
    sim.world().retag(&fleet[0], DRAIN_KEY, end.as_str());
    sleep(HOUR / 2).await;
    sim.sweep().await;
    assert_eq!(sim.world().members(&web), fleet[1..]);
}
