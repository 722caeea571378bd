//! What the stack's parts say about its health. Nothing here reads.

use std::collections::BTreeSet;
use std::time::SystemTime;

use targetsync_core::command_line::CommandLine;
use targetsync_core::model::{Alarm, AlarmState, CallResult, FaultKind};
use targetsync_engine::cloud::DeployedFunction;
use targetsync_engine::rights::Right;
use targetsync_engine::settings::{Settings, VERSION};

use super::answer::{Answer, Question};
use super::parts::{Parts, Said, Wiring};
use crate::stack::{NO_SUCH_FUNCTION, gate_of};

const DEPLOYED: Question = Question("deployed");
const RELEASE: Question = Question("release");
const PAUSED: Question = Question("paused");
const RULES: Question = Question("rules");
const QUEUES: Question = Question("queues");
const PLAN: Question = Question("function");
const RIGHTS: Question = Question("rights");
const ALARMS: Question = Question("alarms");
const NOTIFIED: Question = Question("notified");
const CONCURRENCY: Question = Question("concurrency");

const OWN_RELEASE: &str = env!("CARGO_PKG_VERSION");
const REPAIR: &str = "apply the stack module again; with SAM, detect the drift in CloudFormation, and undo it";
const RESTORE_THE_ROLE: &str =
    "if a call is denied, restore its role's policy and check your boundary; otherwise see its log";
/// By their logical IDs, which are part of their names.
#[rustfmt::skip]
const RULES_OF_EVERY_STACK: [&str; 9] = [
    "DownRule", "SpotWarningRule", "ScaleInRule", "RunningRule", "InServiceRule", "SpotFulfilledRule", "InstanceTagRule",
    "GroupTagRule", "SweepRule",
];
const QUEUES_OF_EVERY_STACK: usize = 2;
/// The queues take six, a sweep one, and Terraform runs ten gates at once.
const CONCURRENCY_NEEDED: usize = 17;
/// By their logical IDs. The template and the module both put the stack's name before these.
const ALARMS_OF_EVERY_STACK: [&str; 6] =
    ["DeadLetterAlarm", "DeparturesAlarm", "ErrorsAlarm", "FailuresAlarm", "NoSweepAlarm", "PartialSweepAlarm"];
/// These ring until a sweep has run. The second can be turned off.
const ALARMS_THAT_NEED_A_SWEEP: [&str; 2] = ["NoSweepAlarm", "ProblemsAlarm"];

pub fn judge(parts: &Parts, now: SystemTime) -> Vec<Answer> {
    let stack = &parts.stack;
    let gate = match &parts.gate {
        Ok(gate) => gate,
        Err(fault) if fault.code == NO_SUCH_FUNCTION => {
            let reason = format!("there is no stack {stack}: the function {} does not exist", gate_of(stack));
            return vec![DEPLOYED.fail(reason, "deploy it, or check --stack, --region and --profile")];
        }
        Err(fault) => return vec![DEPLOYED.unasked(&format!("the stack {stack} is deployed and works"), fault)],
    };
    let mut answers = vec![DEPLOYED.ok(format!("the stack {stack} is deployed")), release(gate)];
    match &parts.wiring {
        Some(Ok(wiring)) => {
            answers.push(paused(&[gate, &wiring.function]));
            answers.extend(rules(wiring).into_iter().chain(queues(wiring)));
            answers.extend([plan(wiring), rights("the function", Right::Targets, wiring.rights.as_ref())]);
        }
        Some(Err(fault)) if fault.code == NO_SUCH_FUNCTION => {
            answers.push(PLAN.fail("the function that takes the events does not exist", REPAIR));
        }
        Some(Err(fault)) => {
            answers.extend([paused(&[gate]), PLAN.unasked("its function, rules and queues work", fault)])
        }
        None => {
            let reason = "not checked, whether its function, rules and queues work: its gate does not name them";
            answers.extend([paused(&[gate]), PLAN.warn(reason, "upgrade the stack")]);
        }
    }
    answers.push(rights("the gate", Right::DrainTag, parts.gates_rights.as_ref()));
    match &parts.alarms {
        Ok(found) => answers.extend(alarms(stack, found, now)),
        Err(fault) => answers.push(ALARMS.unasked("its alarms are quiet, and notify someone", fault)),
    }
    answers.push(concurrency(&parts.concurrency));
    answers
}

fn release(gate: &DeployedFunction) -> Answer {
    match gate.variables.get(VERSION).map_or("from before 0.3.0", String::as_str) {
        OWN_RELEASE => RELEASE.ok(format!("its release is this command's, {OWN_RELEASE}")),
        other => RELEASE.warn(
            format!("its release is {other} and this command's is {OWN_RELEASE}, so the two may judge differently"),
            "upgrade the older one",
        ),
    }
}

fn paused(functions: &[&DeployedFunction]) -> Answer {
    match functions.iter().any(|each| Settings::read(each.variables.clone()).is_ok_and(|settings| settings.dry_run)) {
        true => PAUSED.warn(
            "it is paused: it reports changes, and makes none",
            "deploy it with DryRun, or dry_run, set to false",
        ),
        false => PAUSED.ok("it is not paused"),
    }
}

fn rules(Wiring { function, rules, .. }: &Wiring) -> Vec<Answer> {
    let found = match rules {
        Ok(found) => found,
        Err(fault) => return vec![RULES.unasked("its rules are on", fault)],
    };
    let settings = Settings::read(function.variables.clone()).unwrap_or_default();
    let optional =
        [settings.classic.then_some("ClassicTagRule"), (!settings.keys.select.is_empty()).then_some("SelectTagRule")];
    let expected = RULES_OF_EVERY_STACK.into_iter().chain(optional.into_iter().flatten());
    let missing = expected.filter(|id| !found.keys().any(|name| name.split('-').any(|part| part == *id)));
    let missing = missing.map(|id| RULES.fail("the rule is missing, or does not reach the function", REPAIR).about(id));
    let off = found.iter().filter(|(_, rule)| !rule.is_enabled).map(|(name, _)| {
        let enable = CommandLine::aws(["events", "enable-rule"]).with([("--name", Some(name.clone()))]);
        RULES.fail("the rule is off, so its events are lost", format!("run `{enable}`")).about(name)
    });
    RULES.sum_up(off.chain(missing), format!("its {} rules are on", found.len()))
}

fn queues(wiring: &Wiring) -> Vec<Answer> {
    let found = match &wiring.mappings {
        Ok(found) => found,
        Err(fault) => return vec![QUEUES.unasked("the function reads its queues", fault)],
    };
    let off = found.iter().filter(|each| !each.is_enabled).map(|each| {
        let enable =
            CommandLine::aws(["lambda", "update-event-source-mapping"]).and(["--enabled", "--uuid", &each.uuid]);
        let fix = format!("run `{enable}`; just after a deploy, wait a minute");
        let queue = each.queue_arn.rsplit(':').next().unwrap_or_default();
        QUEUES.fail("the queue's mapping is not enabled, so its events wait", fix).about(queue)
    });
    let too_few = (found.len() < QUEUES_OF_EVERY_STACK).then(|| {
        QUEUES.fail(format!("the function reads only {} of its {QUEUES_OF_EVERY_STACK} queues", found.len()), REPAIR)
    });
    QUEUES.sum_up(off.chain(too_few), "the function reads both of its queues")
}

fn plan(wiring: &Wiring) -> Answer {
    match &wiring.plan {
        Ok(Ok(())) => PLAN.ok("the function can read the account, and plan a sweep"),
        Ok(Err(said)) => PLAN.fail(
            format!("asked for a plan, the function answers with an error: {}", error_in(said)),
            RESTORE_THE_ROLE,
        ),
        Err(fault) => PLAN.unasked("the function can plan a sweep", fault),
    }
}

/// `own` is the write that shows that there was something to try on.
fn rights(who: &str, own: Right, said: Option<&Said<BTreeSet<Right>>>) -> Answer {
    let what = format!("{who} may make its writes");
    match said {
        None => RIGHTS.warn(format!("not checked, whether {what}: its release cannot be asked"), "upgrade the stack"),
        Some(Ok(Ok(tried))) if tried.contains(&Right::Targets) && tried.contains(&own) => RIGHTS.ok(what),
        Some(Ok(Ok(_))) => RIGHTS.warn(
            format!("not checked, whether {what}: it is paused, or has no group or no instance to try them on"),
            "check again once it is at work on a group that has a member",
        ),
        Some(Ok(Err(said))) => RIGHTS.fail(format!("{who} cannot do its work: {}", error_in(said)), RESTORE_THE_ROLE),
        Some(Err(fault)) if fault.kind == FaultKind::Throttled => RIGHTS.fail(
            format!("Lambda does not run {who}: {fault}"),
            "if its reserved concurrency is 0, remove that; otherwise raise the account's quota",
        ),
        Some(Err(fault)) => RIGHTS.unasked(&what, fault),
    }
}

fn error_in(said: &str) -> String {
    let reply: serde_json::Value = serde_json::from_str(said).unwrap_or_default();
    reply["errorMessage"].as_str().unwrap_or(said).into()
}

fn alarms(stack: &str, found: &[Alarm], now: SystemTime) -> Vec<Answer> {
    // CloudFormation adds an ending of its own.
    let is = |alarm: &Alarm, id: &str| {
        alarm.name.strip_prefix(&format!("{stack}-{id}")).is_some_and(|end| end.is_empty() || end.starts_with('-'))
    };
    let is_one_of = |alarm: &Alarm, ids: &[&str]| ids.iter().any(|id| is(alarm, id));
    let needs_a_sweep = |alarm: &Alarm| is_one_of(alarm, &ALARMS_THAT_NEED_A_SWEEP);
    let own =
        Vec::from_iter(found.iter().filter(|each| is_one_of(each, &ALARMS_OF_EVERY_STACK) || needs_a_sweep(each)));

    let not_quiet = own.iter().filter_map(|alarm| {
        let is_new = alarm.is_new_until.is_some_and(|then| now < then);
        let answer = match alarm.state {
            AlarmState::Ok => return None,
            AlarmState::Rings if !(is_new && needs_a_sweep(alarm)) => {
                let what = alarm.description.as_deref().unwrap_or_default();
                ALARMS.fail(format!("the alarm rings. {what}"), "look it up in docs/operations.md")
            }
            _ if needs_a_sweep(alarm) => {
                ALARMS.warn("the alarm is new, and has seen no clean sweep yet", "wait a few minutes, and check again")
            }
            AlarmState::TooLittleData => return None,
            _ => ALARMS.warn("the alarm shows no known state", "look at it in CloudWatch"),
        };
        Some(answer.about(&alarm.name))
    });
    let missing = ALARMS_OF_EVERY_STACK.iter().filter(|id| !own.iter().any(|alarm| is(alarm, id)));
    let missing = missing.map(|id| ALARMS.warn("the alarm does not exist", REPAIR).about(*id));
    let mut answers = ALARMS.sum_up(not_quiet.chain(missing), format!("its {} alarms are quiet", own.len()));

    let fix = "deploy it with AlarmTopicArn, or alarm_topic_arn";
    answers.push(match Vec::from_iter(own.iter().filter(|alarm| !alarm.has_actions).map(|alarm| alarm.name.clone())) {
        silent if silent.len() == own.len() => NOTIFIED.warn("its alarms notify nobody", fix),
        silent if silent.is_empty() => NOTIFIED.ok("its alarms notify someone"),
        silent => Answer {
            about: silent,
            ..NOTIFIED.warn("the alarm notifies nobody", "give it an action, and enable its actions")
        },
    });
    answers
}

fn concurrency(unreserved: &CallResult<usize>) -> Answer {
    match unreserved {
        Ok(count) if *count >= CONCURRENCY_NEEDED => {
            CONCURRENCY.ok(format!("the account can run {count} invocations at once"))
        }
        Ok(count) => CONCURRENCY.warn(
            format!(
                "the account can run only {count} invocations at once, so waiting gates can crowd out a Spot warning"
            ),
            format!("raise Lambda's quota of concurrent executions, to leave at least {CONCURRENCY_NEEDED} unreserved"),
        ),
        Err(fault) => CONCURRENCY.unasked("the account can run enough gates at once", fault),
    }
}
