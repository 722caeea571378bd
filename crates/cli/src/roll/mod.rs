//! `roll`: finds the instances, has the gate take them a batch at a time, and says where that ended.

mod command;
mod fleet;
mod print;
mod terraform;

use std::collections::BTreeMap;

use tokio::sync::watch;

use self::command::{Command, PLACEHOLDER};
use self::fleet::Batches;
use self::print::Standing;
use self::terraform::TerraformPlan;
use super::args::RollArgs;
use super::drain::refuse_in_a_dry_run;
use super::output::{Error, Output};
use super::progress::Progress;
use super::{Context, far_deadline};
use targetsync_core::model::{Drain, InstanceId};
use targetsync_engine::cloud::Operator;
use targetsync_engine::gate::{Halt, Outcome, Roll};

pub async fn run<C: Operator>(context: &Context<'_, C>, args: &RollArgs, as_json: bool) -> Result<Output, Error> {
    let Context { reconciler, inspector, stack, .. } = context;
    if !args.dry_run {
        refuse_in_a_dry_run(&reconciler.settings)?;
    }
    let plan = read_plan(args)?;
    let fleet = Batches::find(inspector, args, plan.as_ref()).await?;
    let command = Command {
        words: &args.command,
        plan: plan.as_ref(),
        batches: fleet.batches.len(),
        prints_to_stderr: as_json,
        progress: Progress::default(),
    };
    let (interrupt, is_interrupted) = watch::channel(false);
    let mut roll = Roll::new(reconciler, &command, args.timeout, is_interrupted);
    roll.rehearse(&fleet.candidates).await?;
    fleet.check_floors(inspector, &reconciler.cloud).await?;

    let mut error = None;
    if !args.dry_run {
        anstream::eprint!("{}", stack.dry_run_warning());
        roll.problems.iter().for_each(|problem| command.progress.say(&format!("note: {problem}")));
        error = tokio::select! {
            biased;
            () = second_interrupt(&interrupt, &command.progress) => {
                Some(Error::new("Interrupted", "interrupted twice; a command may still be running"))
            }
            end = roll.run(&fleet.batches) => end.err().map(Error::from),
        };
    }
    let (outcomes, problems) = ((!args.dry_run).then_some(&roll.outcomes), &roll.problems);
    let drains = drains_left(context, &roll.outcomes).await;
    Ok(Standing { fleet: &fleet, command: &command, problems, outcomes, drains }.output(error))
}

fn read_plan(args: &RollArgs) -> Result<Option<TerraformPlan>, Error> {
    let Some(path) = &args.plan else { return Ok(None) };
    if args.command.iter().any(|word| word == PLACEHOLDER) {
        let message = "with --plan the command runs once for a whole batch, so {} stands for nothing: leave it out";
        return Err(Error::new("BadUsage", message));
    }
    TerraformPlan::read(path).map(Some)
}

/// The first one asks the roll to stop. A command that runs is left to end: Terraform must get to save its state.
async fn second_interrupt(interrupt: &watch::Sender<bool>, progress: &Progress) {
    signal().await;
    interrupt.send_replace(true);
    progress.say("stopping, once any command that runs has ended; interrupt again to leave at once");
    signal().await;
}

/// Ctrl-C, or what a pipeline sends when it is cancelled. Where a handler cannot be set, the signal just ends us.
async fn signal() {
    #[cfg(unix)]
    let terminate =
        async { tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate()).ok()?.recv().await };
    #[cfg(not(unix))]
    let terminate = std::future::pending::<Option<()>>();
    tokio::select! {
        Ok(()) = tokio::signal::ctrl_c() => {}
        Some(()) = terminate => {}
        else => std::future::pending().await,
    }
}

/// If this read fails, the outcomes are still worth printing.
async fn drains_left<C: Operator>(
    context: &Context<'_, C>,
    outcomes: &BTreeMap<InstanceId, Outcome>,
) -> BTreeMap<InstanceId, Drain> {
    let unfinished = outcomes.iter().filter(|(_, outcome)| !matches!(outcome, Outcome::Done | Outcome::Gone));
    let ids = Vec::from_iter(unfinished.map(|(id, _)| id.clone()));
    let read = context.reconciler.inspect(far_deadline(), async |reads| reads.candidates(&ids).await).await;
    let drains =
        read.into_iter().flatten().filter(|each| !each.is_ending()).map(|each| (each.id().clone(), each.drain()));
    drains.filter(|(_, drain)| matches!(drain, Drain::Until(_))).collect()
}

impl From<Halt> for Error {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::Gate(error) => error.into(),
            Halt::Work(message) => Self::new("CommandFailed", message),
        }
    }
}
