//! The command line. It prints the planner's reasons and decides nothing again.

mod adopt;
mod args;
mod drain;
mod explain;
mod invoke;
mod membership;
mod output;
mod progress;
mod status;
mod sweep;
#[cfg(test)]
mod tests;
mod wait;

use std::io::Write;
use std::process::ExitCode;
use std::rc::Rc;

use clap::{CommandFactory, Parser};
use tokio::time::Instant;

use self::args::{Cli, Command, GroupArg, LONGEST_WAIT};
use self::output::{BAD, Error, Output, paint};
use crate::aws::Aws;
use crate::cloud::Operator;
use crate::model::{Directory, Group, InstanceId, Selector, Unresolved};
use crate::plan::Candidate;
use crate::reconcile::{Inspector, Reconciler};
use crate::settings::Settings;

pub async fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // clap would exit with 2, which `plan --detailed-exitcode` keeps for "there are changes".
        Err(error) => return ExitCode::from(u8::from(error.print().is_err() || error.use_stderr())),
    };
    let output = start(&cli).await.unwrap_or_else(Output::from);
    let printed = anstream::stdout().write_all(output.printed(cli.json).as_bytes());
    // A reader such as `head` may close the pipe; a full disk is an error.
    let lost = printed.err().filter(|error| error.kind() != std::io::ErrorKind::BrokenPipe);
    let error = output.error.or(lost.map(|error| Error(format!("cannot write the output: {error}"))));
    match error {
        Some(error) => {
            anstream::eprintln!("{} {error}", paint(BAD, "error:"));
            ExitCode::FAILURE
        }
        None => ExitCode::from(output.status),
    }
}

async fn start(cli: &Cli) -> Result<Output, Error> {
    let connect = async |dry_run: bool| {
        let mut settings = Settings::from_env()?;
        settings.dry_run |= dry_run;
        let aws = Box::pin(Aws::for_person(cli.region.clone(), cli.profile.clone())).await?;
        Ok::<_, Error>(Reconciler::new(aws, settings, fastrand::Rng::new()))
    };
    match &cli.command {
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "targetsync", &mut script);
            Ok(Output::text(String::from_utf8_lossy(&script).into_owned()))
        }
        Command::Invoke(args) => {
            let payload = invoke::payload(args)?;
            crate::lambda::log_to(std::io::stderr);
            Box::pin(invoke::run(&connect(args.dry_run).await?, &payload)).await
        }
        _ => Box::pin(run(&connect(false).await?, cli)).await,
    }
}

async fn run<C: Operator>(reconciler: &Reconciler<C>, cli: &Cli) -> Result<Output, Error> {
    reconciler.inspect(far_deadline(), async |inspector| dispatch(reconciler, inspector, cli).await).await
}

async fn dispatch<C: Operator>(
    reconciler: &Reconciler<C>,
    inspector: &Inspector<'_, C>,
    cli: &Cli,
) -> Result<Output, Error> {
    match &cli.command {
        Command::Plan { detailed_exitcode } => Ok(sweep::plan(reconciler, *detailed_exitcode).await),
        Command::Sync => Ok(sweep::sync(reconciler).await),
        Command::Status { group } => status::run(reconciler, inspector, group.as_ref()).await,
        Command::Explain { instance } => explain::run(reconciler, inspector, instance).await,
        Command::Drain(args) => drain::drain(reconciler, inspector, args).await,
        Command::Undrain(args) => drain::undrain(reconciler, inspector, &args.common).await,
        Command::Wait { group, healthy, timeout } => wait::run(inspector, group, *healthy, *timeout).await,
        Command::Adopt { groups, format } => {
            adopt::run(reconciler, inspector, groups, *format, cli.profile.as_deref()).await
        }
        Command::Invoke(_) | Command::Completions { .. } => unreachable!("`start` handles these"),
    }
}

/// A person can interrupt, so a command's only limits are its time-out and the retries' patience.
fn far_deadline() -> Instant {
    Instant::now() + 2 * LONGEST_WAIT
}

fn find_groups<'a>(directory: &'a Directory, GroupArg { text, selector }: &GroupArg) -> Result<Vec<&'a Group>, Error> {
    directory.resolve(selector, None).map_err(|why| {
        Error(match (why, directory.nearest(selector)) {
            (Unresolved::Ambiguous(names), _) => format!("{text:?} could mean {}", names.join(" or ")),
            (Unresolved::Foreign, _) => format!("{text:?} is in another region: pass --region"),
            (Unresolved::Unknown, Some(near)) => format!("{text:?} names no group: did you mean {near}?"),
            (Unresolved::Unknown, None) if directory.includes_classic() || matches!(selector, Selector::Label(_)) => {
                format!("{text:?} names no group: check it and the region")
            }
            (Unresolved::Unknown, None) => format!(
                "{text:?} names no group: check it and the region; a Classic Load Balancer needs TARGETSYNC_CLASSIC=true"
            ),
        })
    })
}

async fn find_instances<C: Operator>(
    inspector: &Inspector<'_, C>,
    ids: &[InstanceId],
) -> Result<Vec<Rc<Candidate>>, Error> {
    let candidates = inspector.candidates(ids).await?;
    match ids.iter().find(|id| candidates.iter().all(|candidate| candidate.id() != *id)) {
        Some(id) => Err(Error(format!("EC2 does not list {id}: check the ID, --region and --profile"))),
        None => Ok(candidates),
    }
}

fn distinct<'a>(groups: impl IntoIterator<Item = &'a Group>) -> Vec<&'a Group> {
    let mut groups: Vec<&Group> = groups.into_iter().collect();
    groups.sort_by_key(|group| (group.name(), &group.id));
    groups.dedup_by_key(|group| &group.id);
    groups
}
