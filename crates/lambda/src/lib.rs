//! The function: payloads in, replies, logs and metrics out.

#[cfg(test)]
mod alarm_tests;
mod custom_resource;
#[cfg(test)]
mod custom_resource_tests;
mod fields;
mod gate;
mod log;
mod metrics;
mod payload;
mod reply;
mod team_metrics;
#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime};

use aws_lambda_events::sqs::SqsBatchResponse;
use lambda_runtime::{Diagnostic, LambdaEvent, service_fn};
use serde_json::value::RawValue;
use tokio::time::Instant;

pub use self::log::log_to;
use self::payload::Payload;
use self::reply::Reply;
pub use self::reply::Summary;
use targetsync_core::command_line::Origin;
use targetsync_engine::cloud::{Cloud, Connection, Operator};
use targetsync_engine::reconcile::{Cause, Reconciler, Report, Trigger};
use targetsync_engine::rights;
use targetsync_engine::settings::Settings;

/// Kept back from the deadline to write the reply, which can be megabytes on a fraction of a core.
const TIME_TO_REPLY: Duration = Duration::from_millis(1500);

pub struct Handled {
    pub reply: Result<Reply, Diagnostic>,
    pub report: Report,
    /// Payloads and messages that were not understood.
    pub rejected: usize,
}

impl Handled {
    fn rejected(reason: String) -> Self {
        Self { reply: Err(failure("BadPayload", &reason)), report: Report::default(), rejected: 1 }
    }
}

/// Logs an error, and gives it the form in which Lambda returns one.
fn failure(code: &str, reason: &str) -> Diagnostic {
    tracing::error!(kind = "failure", code, reason);
    Diagnostic { error_type: code.to_owned(), error_message: reason.to_owned() }
}

pub async fn serve<C: Connection>(connect: impl AsyncFnOnce() -> Result<C, String>) -> Result<(), String> {
    log_to(std::io::stdout);
    let served = start(connect).await;
    served.inspect_err(|reason| tracing::error!(kind = "failure", code = "CannotStart", reason))
}

async fn start<C: Connection>(connect: impl AsyncFnOnce() -> Result<C, String>) -> Result<(), String> {
    let settings = Settings::from_env()?;
    let cloud = connect().await?.borrowing(&settings.lenders);
    let function = std::env::var("AWS_LAMBDA_FUNCTION_NAME").unwrap_or_default();
    let stack = function.strip_suffix("-gate").filter(|_| settings.refuses_events).map(String::from);
    Origin { region: Some(cloud.region().into()), profile: None, stack }.enter();
    let reconciler = &Reconciler::new(cloud, settings, fastrand::Rng::new());
    let handler = service_fn(|event: LambdaEvent<Box<RawValue>>| async move {
        let left = event.context.deadline().duration_since(SystemTime::now()).unwrap_or_default();
        let deadline = Instant::now() + left - TIME_TO_REPLY.min(left / 4);
        let handled = Box::pin(handle(reconciler, event.payload.get(), deadline)).await;
        let (function, now) = (&event.context.env_config.function_name, SystemTime::now());
        let mut documents = team_metrics::documents(&handled.report, function, now);
        documents.push(metrics::document(&handled, &reconciler.settings, function, now));
        documents.iter().for_each(|document| println!("{document}"));
        handled.reply
    });
    lambda_runtime::run(handler).await.map_err(|error| error.to_string())
}

pub async fn handle<C: Operator>(reconciler: &Reconciler<C>, payload: &str, deadline: Instant) -> Handled {
    match payload::read(payload).and_then(|payload| payload.allowed_by(&reconciler.settings)) {
        Err(reason) => Handled::rejected(reason),
        Ok(Payload::Event { trigger, dry_run: true }) => {
            let report = reconciler.preview(&[trigger], deadline).await;
            Handled { reply: reply::direct(&report), report, rejected: 0 }
        }
        Ok(Payload::Event { trigger, dry_run: false } | Payload::Sweep(trigger)) => {
            let report = run(reconciler, &[trigger], deadline).await;
            Handled { reply: reply::direct(&report), report, rejected: 0 }
        }
        Ok(Payload::Gate(request)) => {
            let (report, result) = Box::pin(gate::run(reconciler, &request, deadline)).await;
            Handled { reply: result.map(|()| reply::summary(&report)), report, rejected: 0 }
        }
        Ok(Payload::Rights) => {
            let tried = Box::pin(rights::try_writes(reconciler, deadline)).await;
            let reply =
                tried.map(|tried| Reply::Rights { tried }).map_err(|fault| failure(&fault.code, &fault.message));
            Handled { reply, report: Report::default(), rejected: 0 }
        }
        Ok(Payload::CustomResource(resource)) => {
            Box::pin(custom_resource::handle(reconciler, &resource, deadline)).await
        }
        Ok(Payload::Batch(messages)) => {
            let triggers: Vec<Trigger> = messages.iter().filter_map(|(_, trigger)| trigger.clone().ok()).collect();
            let report = run(reconciler, &triggers, deadline).await;
            let mut response = SqsBatchResponse::default();
            for (message_id, trigger) in &messages {
                if let Err(reason) = trigger {
                    tracing::error!(kind = "failure", code = "BadPayload", message_id, reason);
                }
                if trigger.as_ref().map_or(true, |trigger| report.should_repeat(trigger)) {
                    response.add_failure(message_id);
                }
            }
            Handled { reply: Ok(Reply::Batch(response)), report, rejected: messages.len() - triggers.len() }
        }
    }
}

async fn run<C: Cloud>(reconciler: &Reconciler<C>, triggers: &[Trigger], deadline: Instant) -> Report {
    let report = reconciler.run(triggers, deadline).await;
    for failure in &report.failures {
        let instances = failure.causes.iter().filter_map(|cause| match cause {
            Cause::Instance(id) => Some(id.to_string()),
            _ => None,
        });
        let instances = Some(instances.collect::<Vec<_>>().join(" ")).filter(|ids| !ids.is_empty());
        let (fault, group) = (&failure.fault, failure.group.as_ref().map(|group| group.name()));
        tracing::error!(kind = "failure", code = fault.code, group, instances, reason = fault.message);
    }
    report
}
