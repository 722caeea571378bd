//! One roll, played with a fault at each of its calls in turn.

use std::cell::RefCell;
use std::time::Duration;

use targetsync_core::model::{DRAIN_KEY, FaultKind, InstanceId, State};
use targetsync_core::roll::RollOptions;

use super::roll::{MINUTE, Service};
use crate::weather::Mishap;

/// The first host is patched and the second replaced. Nothing is wrong with any of them.
async fn play(mishap: Option<(usize, Mishap)>) -> (Service, String) {
    let options =
        |plain| RollOptions { timeout: 2 * MINUTE, bake: Some(MINUTE / 4), alarms: ["5xx".into()].into(), ..plain };
    let mut service = Service { options, ..Service::new(3, "1") };
    service.fleet.pop();
    service.sim.world().pool(&service.web).delay = Duration::from_secs(5);
    service.sim.world().alarms.insert("5xx".into(), None);
    service.sim.world().weather.at_call = mishap;
    let changed = RefCell::new(Vec::new());
    let work = async |id: &InstanceId| {
        changed.borrow_mut().push(id.clone());
        if *id == service.fleet[1] {
            service.sim.world().edit(id).state = State::Terminated;
            service.sim.world().instance("web");
        }
        tokio::time::sleep(MINUTE / 4).await;
        Ok(())
    };
    let (outcomes, error) = service.roll(1, work).await;
    for (id, outcome) in service.fleet.iter().zip(outcomes.split(' ')) {
        let expected = if changed.borrow().contains(id) { &["done", "unconfirmed"][..] } else { &["untouched"] };
        assert!(expected.contains(&outcome), "{mishap:?}: {outcomes}: {error}");
    }
    assert!(!error.is_empty() || outcomes == "done done", "{mishap:?}: {outcomes}");
    (service, error)
}

#[tokio::test(start_paused = true)]
async fn no_fault_keeps_a_sound_host_out_or_leaves_a_drain_unsaid() {
    let calls = play(None).await.0.sim.world().calls.len();
    assert!(calls > 60);
    let once = [Mishap::Once(FaultKind::Throttled), Mishap::LostReply, Mishap::Once(FaultKind::Denied)];
    let lasting = [FaultKind::Throttled, FaultKind::Denied, FaultKind::BadCredentials];
    let all =
        once.into_iter().chain(lasting[..2].iter().copied().map(Mishap::ItsLike)).chain([Mishap::All(lasting[2])]);
    for mishap in all {
        for call in 0..calls {
            let (service, error) = play(Some((call, mishap))).await;
            let world = service.sim.world();
            for (id, machine) in world.machines.iter().filter(|(_, each)| each.state == State::Running) {
                let Some(tag) = machine.tags.get(DRAIN_KEY) else { continue };
                assert!(!tag.ends_with("failed"), "{mishap:?} at call {call} has kept {id} out: {error}");
                assert!(
                    service.drains_left.borrow().contains(id),
                    "{mishap:?} at call {call}: {id} has {tag}: {error}"
                );
            }
            assert!(error.is_empty() || !once[..2].contains(&mishap), "{mishap:?} at call {call}: {error}");
        }
    }
}
