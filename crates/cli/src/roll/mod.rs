//! `roll`: finds the instances, has the gate take them a batch at a time, and says where that ended.

mod after;
mod command;
mod fleet;
mod placeholders;
mod planned;
mod print;
mod process;
mod signals;
mod system;
mod terraform;

use std::collections::BTreeSet;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use targetsync_core::model::{DrainNote, InstanceId};
use targetsync_core::plan::Problem;
use targetsync_core::roll::{Batches, Brake, Halt, Roll, RollOptions, Source, all_are_quiet, bake_length};
use targetsync_engine::cloud::{ALARMS_PER_CALL, Monitor, Operator};
use targetsync_engine::gate::{self, Gate, GateError, read_alarms};
use targetsync_engine::reconcile::View;
use tokio::sync::watch;

use self::command::Command;
use self::fleet::{Fleet, Found};
use self::print::Report;
use self::process::{Runner, check_exists};
use self::terraform::Terraform;
use super::args::{Cli, RollArgs};
use super::drain::refuse_in_a_dry_run;
use super::output::{Error, Output};
use super::{Context, far_deadline, stack};
use crate::text_file::TextFile;

pub async fn run<C: Monitor>(context: &Context<'_, C>, cli: &Cli, args: &RollArgs) -> Result<Output, Error> {
    check_setup(context, args)?;
    let file = args.plan.as_deref().map(terraform::read_file).transpose()?;
    let (runner, options) = (Runner::new(cli.json), options(args));
    let (interrupts, interrupt) = watch::channel(false);
    let mut second_interrupt = pin!(signals::second_interrupt(&interrupts, &runner.progress));
    let left_at_once = || Error::new("Interrupted", "interrupted twice; a command may still be running");

    let (fleet, Found { to_roll, views }, terraform) = tokio::select! {
        biased;
        () = &mut second_interrupt => return Err(left_at_once()),
        found = Box::pin(find(context, args, file, &runner)) => found?,
    };
    let batches = Batches::new(to_roll, args.batch.clone(), !args.instances.is_empty());
    let (fleet, terraform) = (Rc::new(fleet).into(), terraform.as_ref());
    let command = Command { context, args, terraform, fleet, runner: &runner, interrupt: interrupt.clone() };
    let foreseen = batches.all();
    let Rehearsal { problems, bake } = tokio::select! {
        biased;
        () = &mut second_interrupt => return Err(left_at_once()),
        rehearsal = Box::pin(rehearse(&command, &foreseen, &views, &options)) => rehearsal?,
    };

    let (mut roll, mut error) = (Roll::new(batches, &options), None);
    if !args.dry_run {
        context.stack.dry_run_warning().lines().take(1).for_each(crate::output::to_stderr);
        problems.iter().for_each(|problem| runner.progress.say(&format!("note: {problem}")));
        error = tokio::select! {
            biased;
            () = &mut second_interrupt => Some(left_at_once()),
            () = Box::pin(gate::roll(context.reconciler, &mut roll, &options, &command, interrupt)) => None,
        };
    }
    let mut standing = roll.standing();
    let error = error.or(standing.halt.take().map(Error::from));
    standing.problems.extend(problems);
    let drains = after::drains_left(context, &roll, &options.mark).await;
    let (id, is_json) = (options.mark.who(), cli.json);
    Ok(Report { command: &command, roll: &roll, standing, drains, bake, id, is_json }.output(error))
}

fn options(args: &RollArgs) -> RollOptions {
    RollOptions {
        timeout: args.timeout,
        allows_other_groups: args.allow_other_groups,
        mark: args.resume.clone().unwrap_or_else(|| DrainNote::of_roll(fastrand::u32(..))),
        bake: args.bake,
        alarms: args.alarms.iter().map(|alarm| alarm.name.clone()).collect(),
        has_checks: !args.checks.is_empty(),
        change: args.change.clone(),
        source: match (&args.plan, args.groups.is_empty()) {
            (Some(_), _) => Source::Plan,
            (None, true) => Source::Names,
            (None, false) => Source::Members,
        },
    }
}

fn check_setup<C: Operator>(context: &Context<'_, C>, args: &RollArgs) -> Result<(), Error> {
    if !args.dry_run {
        refuse_in_a_dry_run(&context.reconciler.settings)?;
    }
    context.stack.check_reads(if args.change.is_some() { stack::CHANGES } else { stack::NOTES })?;
    if let Some(found) = placeholders::first_in(&args.command).filter(|_| args.plan.is_some()) {
        let message =
            format!("with --plan the command runs once for a whole batch, so {found} stands for nothing: leave it out");
        return Err(Error::new("BadUsage", message));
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
) -> Result<(Fleet, Found, Option<Terraform<'a>>), Error> {
    let mut terraform = match file.zip(args.plan.as_deref()) {
        Some((file, path)) => Some(Terraform::open(file, path, args, runner).await?),
        None => None,
    };
    let (fleet, found) = Fleet::find(context.reads, args, terraform.as_ref()).await?;
    terraform.iter_mut().for_each(|terraform| terraform.addresses = fleet.addresses.clone());
    Ok((fleet, found, terraform))
}

struct Rehearsal {
    /// Those that stop nothing.
    problems: BTreeSet<Problem>,
    /// The longest that any batch bakes.
    bake: Duration,
}

/// Refuses what can be known to fail.
async fn rehearse<C: Monitor>(
    command: &Command<'_, C>,
    batches: &[Vec<InstanceId>],
    views: &[View],
    options: &RollOptions,
) -> Result<Rehearsal, Error> {
    let (Command { context, args, .. }, fleet) = (command, command.fleet());
    command.check_placeholders(&batches.concat()).map_err(Error::refused)?;
    fleet.check_search(&*context.reads.directory().await?, args)?;
    let gate = Gate::new(context.reconciler, Some(args.timeout), far_deadline(), &|_| ());
    let problems = gate.rehearse(&Vec::from_iter(fleet.candidates.values().cloned()), options.drain_request()).await;
    let problems = problems.map_err(GateError::from)?;
    fleet.check_groups(context, views, batches, args).await?;
    let lines = batches.iter().flat_map(|batch| command.lines(batch));
    let lines =
        lines.chain(command.checks_for(&Vec::from_iter(fleet.candidates.values().cloned())).map_err(Error::refused)?);
    BTreeSet::from_iter(lines.map(|mut line| line.swap_remove(0)))
        .iter()
        .try_for_each(|program| check_exists(program))?;

    check_homes_of_alarms(context, args).await?;
    let alarms = read_alarms(context.reconciler, &options.alarms).await;
    let alarms = alarms.map_err(|fault| Halt::from(Brake::Unread(fault.to_string())))?;
    all_are_quiet(&options.alarms, &alarms).map_err(Halt::from)?;
    if let Some(first) = batches.first().filter(|_| args.dry_run) {
        command.prepare(first).await.map_err(Error::refused)?;
    }
    Ok(Rehearsal { problems, bake: bake_length(args.bake, views.iter().map(|view| &view.read.group), &alarms) })
}

/// CloudWatch finds an alarm by its name alone, so a namesake here would be watched in its place.
async fn check_homes_of_alarms<C: Operator>(context: &Context<'_, C>, args: &RollArgs) -> Result<(), Error> {
    let cloud = &context.reconciler.cloud;
    for (name, (region, account)) in args.alarms.iter().filter_map(|each| Some((&each.name, each.home.as_ref()?))) {
        if region != cloud.region() || *account != *context.reads.unpaced(|| cloud.account()).await? {
            return Err(Error::refused(format!(
                "the alarm {name:?} is in {region} of account {account}, and a roll reads only the alarms beside its instances: ask that one with a --check"
            )));
        }
    }
    Ok(())
}

impl From<Halt> for Error {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::Stop(stop) => GateError::from(stop).into(),
            Halt::NotReady(message) => Self::new("GateRefused", message),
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
