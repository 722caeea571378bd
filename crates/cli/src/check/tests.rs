//! Each answer that is `ok` for a sound install has a row in which it would be false.

use std::time::{Duration, UNIX_EPOCH};

use targetsync_core::command_line::Origin;
use targetsync_core::model::{ADMIT_KEY, Alarm, AlarmState, DRAIN_KEY, Fault, FaultKind, GroupId, InstanceId, tags};
use targetsync_engine::cloud::DeployedFunction;
use targetsync_engine::installation::{Mapping, Rule};
use targetsync_engine::rights::Right;
use targetsync_sim::{Action, LENDER, Request, Sim, World};
use tokio::time::Instant;

use super::parts::Wiring;
use super::*;

const HOUR: Duration = Duration::from_secs(3600);

fn function() -> DeployedFunction {
    let variables = tags(&[("TARGETSYNC_VERSION", env!("CARGO_PKG_VERSION"))]);
    DeployedFunction { arn: String::new(), variables, log_group: None }
}

fn sound_stack() -> Parts {
    let queue = |name| Mapping { uuid: "a1b2".into(), queue_arn: format!("arn:aws:sqs:::{name}"), is_enabled: true };
    let alarm = |name: &str| Alarm { name: name.into(), state: AlarmState::Ok, has_actions: true, ..Alarm::default() };
    let own = ["DeadLetter", "Departures", "Errors", "Failures", "NoSweep", "PartialSweep", "Problems"];
    let anothers = Alarm { state: AlarmState::Rings, ..alarm("targetsync-test-ErrorsAlarm") };
    let rules = "Down SpotWarning ScaleIn Running InService SpotFulfilled InstanceTag GroupTag Sweep".split(' ');
    let rule = |id| Rule { is_enabled: true, schedule: (id == "Sweep").then(|| "rate(1 minute)".into()) };
    Parts {
        gates_rights: Some(Ok(Ok([Right::Targets, Right::DrainTag].into()))),
        stack: "targetsync".into(),
        gate: Ok(function()),
        wiring: Some(Ok(Wiring {
            function: function(),
            mappings: Ok(["arrivals", "departures"].map(queue).into()),
            rules: Ok(rules.map(|id| (format!("targetsync-{id}Rule-A1B2"), rule(id))).collect()),
            plan: Ok(Ok(())),
            rights: Some(Ok(Ok([Right::Targets].into()))),
        })),
        alarms: Ok(own.map(|id| alarm(&format!("targetsync-{id}Alarm-A1B2"))).into_iter().chain([anothers]).collect()),
        concurrency: Ok(1000),
    }
}

fn wiring(parts: &mut Parts) -> &mut Wiring {
    parts.wiring.as_mut().unwrap().as_mut().unwrap()
}

fn sweep_rule(parts: &mut Parts) -> &mut Rule {
    wiring(parts).rules.as_mut().unwrap().get_mut("targetsync-SweepRule-A1B2").unwrap()
}

fn alarm<'p>(parts: &'p mut Parts, id: &str) -> &'p mut Alarm {
    parts.alarms.as_mut().unwrap().iter_mut().find(|each| each.name.contains(id)).unwrap()
}

fn ring_while_new(parts: &mut Parts, id: &str) {
    let alarm = alarm(parts, id);
    (alarm.state, alarm.is_new_until) = (AlarmState::Rings, Some(UNIX_EPOCH + HOUR));
}

fn set(function: &mut DeployedFunction, name: &str, value: &str) {
    function.variables.insert(format!("TARGETSYNC_{name}"), value.into());
}

fn denied() -> Fault {
    Fault::new(FaultKind::Denied, "AccessDenied", "some:Action")
}

fn not_found() -> Fault {
    Fault::new(FaultKind::Other, crate::stack::NO_SUCH_FUNCTION, "")
}

fn not_ok(answers: &[Answer]) -> String {
    assert!(answers.iter().all(|each| (each.status == Status::Ok) == each.fix.is_none()));
    let others = answers.iter().filter(|each| each.status != Status::Ok);
    Vec::from_iter(others.map(|each| format!("{} {}", each.status, each.question))).join(", ")
}

#[test]
fn each_fault_of_a_stack_is_found_and_a_question_that_cannot_be_asked_is_never_ok() {
    type Row = (fn(&mut Parts), &'static str);
    let rows: [Row; _] = [
        (|_| (), ""),
        (|parts| parts.gate = Err(not_found()), "fail deployed"),
        (|parts| parts.gate = Err(denied()), "warn deployed"),
        (|parts| parts.gate = Err(Fault::new(FaultKind::Passing, "BadResponse", "")), "fail deployed"),
        (|parts| set(parts.gate.as_mut().unwrap(), "VERSION", "0.3.0"), "warn release"),
        (|parts| set(&mut wiring(parts).function, "DRY_RUN", "true"), "warn paused"),
        (|parts| parts.wiring = None, "warn function"),
        (|parts| parts.wiring = Some(Err(not_found())), "fail function"),
        (|parts| parts.wiring = Some(Err(denied())), "warn function"),
        (|parts| sweep_rule(parts).is_enabled = false, "fail rules"),
        (
            |parts| {
                let rules = wiring(parts).rules.as_mut().unwrap();
                let (_, rule) = rules.pop_last().unwrap();
                rules.insert("someone-elses".into(), rule);
            },
            "fail rules",
        ),
        (|parts| wiring(parts).rights = Some(Ok(Err("{}".into()))), "fail rights"),
        (|parts| wiring(parts).rights = Some(Ok(Ok([].into()))), "warn rights"),
        (|parts| wiring(parts).rights = None, "warn rights"),
        (|parts| parts.gates_rights = Some(Ok(Err("{}".into()))), "fail rights"),
        (|parts| parts.gates_rights = Some(Ok(Ok([Right::Targets].into()))), "warn rights"),
        (
            |parts| parts.gates_rights = Some(Err(Fault::new(FaultKind::Throttled, "TooManyRequests", ""))),
            "fail rights",
        ),
        (|parts| parts.gates_rights = Some(Err(denied())), "warn rights"),
        (|parts| _ = wiring(parts).rules.as_mut().unwrap().pop_last(), "fail rules"),
        (|parts| set(&mut wiring(parts).function, "CLASSIC", "true"), "fail rules"),
        (|parts| wiring(parts).rules = Err(denied()), "warn rules"),
        (|parts| wiring(parts).mappings.as_mut().unwrap()[0].is_enabled = false, "fail queues"),
        (|parts| wiring(parts).mappings = Ok(Vec::new()), "fail queues"),
        (|parts| wiring(parts).plan = Ok(Err("{}".into())), "fail function"),
        (|parts| wiring(parts).plan = Err(denied()), "warn function"),
        (|parts| alarm(parts, "NoSweep").state = AlarmState::Rings, "fail alarms"),
        (|parts| alarm(parts, "NoSweep").state = AlarmState::TooLittleData, "warn alarms"),
        (|parts| ring_while_new(parts, "NoSweep"), "warn alarms"),
        (|parts| ring_while_new(parts, "DeadLetter"), "fail alarms"),
        (|parts| alarm(parts, "Errors").has_actions = false, "warn notified"),
        (|parts| parts.alarms = Ok(Vec::new()), "warn alarms, warn notified"),
        (|parts| parts.alarms = Err(denied()), "warn alarms"),
        (|parts| parts.concurrency = Ok(10), "warn concurrency"),
    ];
    for (number, (spoil, expected)) in rows.into_iter().enumerate() {
        let mut parts = sound_stack();
        spoil(&mut parts);
        assert_eq!(not_ok(&stack::judge(&parts, UNIX_EPOCH)), expected, "row {number}");
    }
}

/// Two members serve `web`, which admits them.
fn sound_account(sim: &Sim) -> (GroupId, InstanceId) {
    let mut world = sim.world();
    let web = world.group("web", "shared");
    world.tag_group(&web, ADMIT_KEY, "web");
    let fleet = world.serving(&web, 2, "web");
    fleet.iter().for_each(|id| world.edit(id).profile = Some("web"));
    (web, fleet[0].clone())
}

async fn ask_about_groups(sim: &Sim) -> Vec<Answer> {
    ask_with(sim, &sound_stack()).await
}

async fn ask_with(sim: &Sim, parts: &Parts) -> Vec<Answer> {
    let ask = async |reads: &PacedReader<_>| groups::ask(&sim.function, reads, parts.between_sweeps()).await;
    sim.function.with_reads(far_deadline(), ask).await
}

#[tokio::test(start_paused = true)]
async fn a_hook_must_outlast_the_drain_and_two_of_the_stacks_own_sweeps() {
    let rows = [("rate(1 minute)", ""), ("rate(5 minutes)", "warn hooks"), ("cron(0 * * * ? *)", "warn hooks")];
    for (schedule, expected) in rows {
        let (sim, mut parts) = (Sim::new(), sound_stack());
        let (_, id) = sound_account(&sim);
        scale(&mut sim.world(), &id, Some(600));
        sweep_rule(&mut parts).schedule = Some(schedule.into());
        assert_eq!(not_ok(&ask_with(&sim, &parts).await), expected, "{schedule}");
    }
}

fn sicken_both(world: &mut World, web: &GroupId) {
    world.pool(web).group.balancer = Some("arn:loadbalancer/app/a/1".into());
    Vec::from_iter(world.machines.keys().cloned()).iter().for_each(|id| world.edit(id).sick = true);
}

fn scale(world: &mut World, id: &InstanceId, hook_timeout: Option<u64>) {
    world.scale(id, "InService");
    world.hook_timeout = hook_timeout.map(Duration::from_secs);
}

#[tokio::test(start_paused = true)]
async fn each_problem_fails_and_whatever_will_drop_requests_later_warns() {
    type Row = (fn(&mut World, &GroupId, &InstanceId), &'static str);
    let rows: [Row; _] = [
        (|_, _, _| (), ""),
        (|world, _, _| world.pools.values_mut().for_each(|pool| pool.tags.clear()), "warn groups, fail problems"),
        (|world, _, _| _ = world.instance("wbe"), "fail problems"),
        (|world, web, _| world.tag_group(web, "targetsync:min-healthy", "3"), "fail problems"),
        (|world, web, _| world.tag_group(web, "targetsync:ready", "soon"), "fail problems"),
        (|world, _, id| world.edit(id).sick = true, ""),
        (|world, web, _| sicken_both(world, web), "fail serving"),
        (
            |world, web, _| {
                sicken_both(world, web);
                world.tag_group(web, "targetsync:ready", "registered");
            },
            "",
        ),
        (|world, _, id| _ = world.retag(id, DRAIN_KEY, "true"), "warn drains"),
        (|world, _, id| _ = world.retag(id, DRAIN_KEY, "2099-01-01T00:00:00Z"), "warn drains"),
        (|world, _, id| _ = world.retag(id, DRAIN_KEY, "2099-01-01T00:00:00Z by roll-1: failed"), "warn drains"),
        (|world, _, id| scale(world, id, Some(420)), ""),
        (|world, _, id| scale(world, id, Some(300)), "warn hooks"),
        (|world, _, id| scale(world, id, None), "warn hooks"),
        (
            |world, _, id| {
                scale(world, id, None);
                world.weather.broken = Some((Action::Scaling, None, FaultKind::Denied));
            },
            "warn problems, warn hooks",
        ),
        (|world, _, id| world.edit(id).request = Request::fulfilled(&[]), "warn balancers"),
        (|world, web, _| world.pool(web).group.balancer = Some("arn:loadbalancer/net/a/1".into()), "warn balancers"),
        (|world, web, _| world.pool(web).is_cross_zone = false, "warn balancers"),
        (|world, _, id| world.plan_maintenance(id, HOUR, None), "warn maintenance"),
        (|world, web, _| _ = world.pool(web).tags.remove(ADMIT_KEY), "warn admit"),
        (|world, _, _| world.weather.broken = Some((Action::Attributes, None, FaultKind::Denied)), "warn balancers"),
        (|world, _, _| world.weather.broken = Some((Action::Schedule, None, FaultKind::Denied)), "warn maintenance"),
        (|world, _, _| world.weather.broken = Some((Action::Targets, None, FaultKind::Passing)), "fail groups"),
        (|world, _, _| _ = world.weather.lenders_down.insert(LENDER.into(), FaultKind::Denied), "warn groups"),
    ];
    for (number, (spoil, expected)) in rows.into_iter().enumerate() {
        let sim = Sim::new().borrowing(&[LENDER]);
        let (web, id) = sound_account(&sim);
        spoil(&mut sim.world(), &web, &id);
        assert_eq!(not_ok(&ask_about_groups(&sim).await), expected, "row {number}");
    }
}

#[tokio::test(start_paused = true)]
async fn among_many_groups_it_adds_three_calls_for_each_to_a_sweep_and_is_never_throttled() {
    let sim = Sim::new();
    for name in (0..200).map(|number| format!("group-{number}")) {
        let group = sim.world().group(&name, "shared");
        sim.world().pool(&group).is_cross_zone = false;
        sim.world().pool(&group).group.balancer = Some(name.as_str().into());
        sim.world().serving(&group, 1, name.as_str());
    }
    sim.sweep().await;
    let of_a_sweep = std::mem::take(&mut sim.world().calls).len();
    sim.world().weather.limit_rates();
    let start = Instant::now();
    ask_about_groups(&sim.cold()).await;
    let calls = &sim.world().calls;
    assert!(calls.len() <= of_a_sweep + 3 * 200, "{} calls, and {of_a_sweep} for a sweep", calls.len());
    assert!(calls.iter().all(|call| call.fault.is_none()) && start.elapsed().as_secs() * 6 > calls.len() as u64);
}

#[tokio::test(start_paused = true)]
async fn it_prints_a_line_for_each_question_and_the_fix_for_each_that_is_not_ok() {
    let (sim, mut parts) = (Sim::new(), sound_stack());
    let (_, id) = sound_account(&sim);
    scale(&mut sim.world(), &id, None);
    sweep_rule(&mut parts).is_enabled = false;
    Origin { region: Some("us-east-1".into()), ..Origin::default() }.enter();
    let output = Answers { stack: stack::judge(&parts, UNIX_EPOCH), groups: ask_about_groups(&sim).await }.output();
    let printed = anstream::adapter::strip_str(&output.text);
    expectorate::assert_contents(
        "../../tests/golden/check.txt",
        &format!("$ targetsync check\n{printed}[exit {}]\n", output.status),
    );
}
