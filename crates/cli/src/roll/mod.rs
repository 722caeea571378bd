//! `roll`: finds the instances, has the gate take them a batch at a time, and says where that ended.

mod command;
mod fleet;
mod placeholders;
mod planned;
mod print;
mod process;
mod signals;
mod terraform;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::pin::pin;

use targetsync_core::model::{Drain, DrainNote, InstanceId};
use targetsync_core::plan::Problem;
use targetsync_core::roll::{Brake, Outcome, RollState};
use targetsync_engine::cloud::{ALARMS_PER_CALL, Monitor, Operator};
use targetsync_engine::gate::{Brakes, Gate, Halt, Roll, RollOptions, Worker};
use tokio::sync::watch;

use self::command::Command;
use self::fleet::Batches;
use self::print::Standing;
use self::process::{Runner, check_exists, quoted};
use self::terraform::Terraform;
use super::args::{Check, Cli, RollArgs};
use super::drain::refuse_in_a_dry_run;
use super::output::{Error, Output};
use super::progress::Progress;
use super::{Context, far_deadline};
use crate::text_file::TextFile;

pub async fn run<C: Monitor>(context: &Context<'_, C>, cli: &Cli, args: &RollArgs) -> Result<Output, Error> {
    check_setup(context, args)?;
    let file = args.plan.as_deref().map(terraform::read_file).transpose()?;
    let runner = Runner { prints_to_stderr: cli.json, progress: Progress::default() };
    let (interrupt, is_interrupted) = watch::channel(false);
    let mut second_interrupt = pin!(signals::second_interrupt(&interrupt, &runner.progress));
    let left_at_once = || Error::new("Interrupted", "interrupted twice; a command may still be running");

    let (fleet, terraform) = tokio::select! {
        biased;
        () = &mut second_interrupt => return Err(left_at_once()),
        found = Box::pin(find(context, args, file, &runner)) => found?,
    };
    let options = options(args);
    let command = Command {
        context,
        args,
        brakes: &options.brakes,
        terraform: terraform.as_ref(),
        fleet: &fleet,
        runner: &runner,
    };
    let mut roll = Roll::new(context.reconciler, &command, &options, &fleet.batches, is_interrupted);
    roll.problems = tokio::select! {
        biased;
        () = &mut second_interrupt => return Err(left_at_once()),
        problems = Box::pin(rehearse(&command, args, &options)) => problems?,
    };

    let mut error = None;
    if !args.dry_run {
        context.stack.dry_run_warning().lines().take(1).for_each(crate::output::to_stderr);
        roll.problems.iter().for_each(|problem| runner.progress.say(&format!("note: {problem}")));
        error = tokio::select! {
            biased;
            () = &mut second_interrupt => Some(left_at_once()),
            end = roll.run() => end.err().map(Error::from),
        };
    }
    let (state, problems) = (&roll.state, &roll.problems);
    let (drains, resume) = (
        drains_left(context, state).await,
        error.as_ref().and_then(|_| resume(cli, args, &fleet, state)).map(|line| command.print(&line)),
    );
    Ok(Standing { command: &command, problems, state, is_dry_run: args.dry_run, drains, resume }.output(error))
}

fn options(args: &RollArgs) -> RollOptions {
    let (alarms, has_checks) = (args.alarms.iter().cloned().collect(), !args.checks.is_empty());
    RollOptions {
        timeout: args.timeout,
        allows_other_groups: args.allow_other_groups,
        mark: DrainNote::of_roll(fastrand::u32(..)),
        brakes: Brakes { bake: args.bake.unwrap_or_default(), alarms, has_checks },
    }
}

fn check_setup<C: Operator>(context: &Context<'_, C>, args: &RollArgs) -> Result<(), Error> {
    if !args.dry_run {
        refuse_in_a_dry_run(&context.reconciler.settings)?;
    }
    context.stack.check_reads_notes()?;
    if let Some(found) = placeholders::first_in(&args.command).filter(|_| args.plan.is_some()) {
        let message =
            format!("with --plan the command runs once for a whole batch, so {found} stands for nothing: leave it out");
        return Err(Error::new("BadUsage", message));
    }
    if let Some(found) = args.checks.iter().find_map(|Check(line)| placeholders::first_in(line)) {
        return Err(Error::new(
            "BadUsage",
            format!("a check runs once for a whole batch, so {found} stands for nothing"),
        ));
    }
    if args.alarms.len() > ALARMS_PER_CALL {
        return Err(Error::new(
            "BadUsage",
            format!("the limit is {ALARMS_PER_CALL} alarms: join them in a composite one"),
        ));
    }
    Ok(())
}

async fn find<'a, C: Operator>(
    context: &Context<'_, C>,
    args: &'a RollArgs,
    file: Option<TextFile>,
    runner: &'a Runner,
) -> Result<(Batches, Option<Terraform<'a>>), Error> {
    let Some((file, path)) = file.zip(args.plan.as_deref()) else {
        return Ok((Batches::find(context.reads, args, None).await?, None));
    };
    let mut terraform = Terraform::open(file, path, &args.command, runner).await?;
    let fleet = Batches::find(context.reads, args, Some(&terraform)).await?;
    terraform.addresses = fleet.addresses.clone();
    Ok((fleet, Some(terraform)))
}

/// Refuses what can be known to fail. Returns the problems that stop nothing.
async fn rehearse<C: Monitor>(
    command: &Command<'_, C>,
    args: &RollArgs,
    options: &RollOptions,
) -> Result<BTreeSet<Problem>, Error> {
    let Command { context, fleet, .. } = command;
    command.check_placeholders().map_err(Error::refused)?;
    let gate = Gate::new(context.reconciler, Some(args.timeout), far_deadline(), &|_| ());
    let problems = gate.rehearse(&Vec::from_iter(fleet.candidates.values().cloned()), options).await?;
    fleet.check_groups(context, args).await?;
    let lines = fleet.batches.iter().flat_map(|batch| command.lines(batch));
    let lines = lines.chain(args.checks.iter().map(|Check(line)| line.clone()));
    BTreeSet::from_iter(lines.map(|mut line| line.swap_remove(0)))
        .iter()
        .try_for_each(|program| check_exists(program))?;
    if args.dry_run {
        options.brakes.ask_alarms(context.reconciler).await?;
    }
    if let Some(first) = fleet.batches.first().filter(|_| args.dry_run) {
        command.prepare(first).await.map_err(Error::refused)?;
    }
    Ok(problems)
}

/// The command for what is left. With a plan it is the same one, since what has the change already is done.
fn resume(cli: &Cli, args: &RollArgs, fleet: &Batches, state: &RollState) -> Option<Vec<OsString>> {
    let is_left = |id: &&InstanceId| matches!(state.outcome(id), Outcome::Untouched | Outcome::Failed(_));
    let left =
        Vec::from_iter(fleet.batches.iter().flatten().filter(is_left).map(|id| state.current(id).to_string().into()));
    let mut words: Vec<OsString> = vec!["targetsync".into(), "roll".into()];
    match &args.plan {
        Some(plan) => {
            words.extend(args.instances.iter().map(OsString::from));
            words.extend(args.groups.iter().flat_map(|group| ["--group".into(), (&group.text).into()]));
            words.extend(["--plan".into(), plan.into()]);
        }
        None if left.is_empty() => return None,
        None => words.extend(left),
    }
    let (batch, timeout) = (Some(args.batch.to_string()), Some(humantime::format_duration(args.timeout).to_string()));
    let options = [
        ("--batch", &batch),
        ("--timeout", &timeout),
        ("--bake", &args.bake.map(|bake| humantime::format_duration(bake).to_string())),
        ("--region", &cli.region),
        ("--profile", &cli.profile),
        ("--stack", &cli.stack),
    ];
    words.extend(options.into_iter().filter_map(|(name, value)| Some([name.into(), value.as_ref()?.into()])).flatten());
    words.extend(args.alarms.iter().map(|name| format!("--alarm={name}").into()));
    words.extend(args.checks.iter().flat_map(|Check(line)| ["--check".into(), quoted(line).into()]));
    words.extend(args.allow_other_groups.then(|| "--allow-other-groups".into()));
    Some([&words[..], &["--".into()], &args.command].concat())
}

/// If this read fails, the outcomes are still worth printing.
async fn drains_left<C: Operator>(context: &Context<'_, C>, state: &RollState) -> BTreeMap<InstanceId, Drain> {
    let unfinished = state.outcomes().filter(|(_, outcome)| !matches!(outcome, Outcome::Done | Outcome::Gone));
    let ids = Vec::from_iter(unfinished.map(|(id, _)| state.current(id).clone()));
    let read = context.reconciler.with_reads(far_deadline(), async |reads| reads.candidates(&ids).await).await;
    let marked = read
        .into_iter()
        .flatten()
        .filter(|each| !each.is_ending() && each.roll_mark().or(each.failed_mark()).is_some());
    marked.map(|each| (each.id().clone(), each.drain())).collect()
}

impl From<Halt> for Error {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::Gate(error) => error.into(),
            Halt::Brake(brake) => {
                let code = match brake {
                    Brake::Rings(_) => "AlarmRings",
                    Brake::CheckFailed(_) => "CheckFailed",
                    Brake::NoSuchAlarm(_) => "NotFound",
                    Brake::Unread(_) => "AlarmsUnread",
                };
                Self::new(code, brake.to_string())
            }
            Halt::Refused(message) => Self::refused(message),
            Halt::Work(message) => Self::new("CommandFailed", message),
        }
    }
}
