//! The command line. It prints the planner's reasons and decides nothing again.

mod adopt;
mod advice;
mod args;
mod check;
mod drain;
mod explain;
mod invoke;
mod lookup;
mod membership;
mod output;
mod progress;
mod roll;
mod stack;
mod status;
mod streams;
mod sweep;
#[cfg(test)]
mod tests;
mod text_file;
mod trail;
mod wait;
mod zones;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser};
use tokio::time::Instant;

use self::args::{Cli, Command, LONGEST_WAIT};
use self::output::{BAD, Error, Output, paint, to_stderr};
use self::stack::Stack;
use self::streams::{STDERR, STDOUT};
use targetsync_core::command_line::Origin;
use targetsync_core::text::inert;
use targetsync_engine::cloud::{Connection, Monitor};
use targetsync_engine::installation::Installation;
use targetsync_engine::reconcile::{PacedReader, Reconciler};
use targetsync_engine::settings::Settings;

/// The command ends without the rest of its standard error, if that has not been read for this long.
const STALLED_AFTER: Duration = Duration::from_secs(5);

/// What every command works with.
struct Context<'a, C> {
    reconciler: &'a Reconciler<C>,
    reads: &'a PacedReader<'a, C>,
    stack: &'a Stack,
}

/// Connects to AWS in a region and with a profile, where the command line gives them.
pub trait SignIn<C>: AsyncFnOnce(Option<String>, Option<String>) -> Result<C, String> {}
impl<C, F: AsyncFnOnce(Option<String>, Option<String>) -> Result<C, String>> SignIn<C> for F {}

pub async fn main<C: Installation>(sign_in: impl SignIn<C>) -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return usage(&harmless(&error, std::env::args_os())),
    };
    let output = start(&cli, sign_in).await.unwrap_or_else(Output::from);
    STDERR.flush(STALLED_AFTER);
    STDOUT.flush(Duration::MAX);
    let printed = anstream::stdout().write_all(output.printed(cli.json).as_bytes());
    // A reader such as `head` may close the pipe; a full disk is an error.
    let lost = printed.err().filter(|error| error.kind() != std::io::ErrorKind::BrokenPipe);
    let error =
        output.error.map(|error| error.to_string()).or(lost.map(|error| format!("cannot write the output: {error}")));
    error.iter().for_each(|error| to_stderr(&format!("{} {error}", paint(BAD, "error:"))));
    STDERR.flush(STALLED_AFTER);
    if error.is_some() { ExitCode::FAILURE } else { ExitCode::from(output.status) }
}

/// clap quotes the words that it refuses as they are, so it gets to refuse them again with their controls escaped.
fn harmless(error: &clap::Error, words: impl IntoIterator<Item = OsString>) -> clap::Error {
    let escaped = words.into_iter().map(|word| inert(&word.to_string_lossy()));
    Cli::try_parse_from(escaped).err().unwrap_or_else(|| clap::Error::new(error.kind()).with_cmd(&Cli::command()))
}

/// clap would exit with 2, which `plan --detailed-exitcode` keeps for "there are changes".
fn usage(error: &clap::Error) -> ExitCode {
    if error.use_stderr() && std::env::args_os().any(|word| word == "--json") {
        let message = error.to_string().split("\n\n").next().unwrap_or_default().replacen("error: ", "", 1);
        _ = std::io::stdout().write_all(Output::from(Error::new("BadUsage", message)).printed(true).as_bytes());
    }
    ExitCode::from(u8::from(error.print().is_err() || error.use_stderr()))
}

async fn start<C: Installation>(cli: &Cli, sign_in: impl SignIn<C>) -> Result<Output, Error> {
    match &cli.command {
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "targetsync", &mut script);
            Ok(Output::text(String::from_utf8_lossy(&script).into_owned()))
        }
        Command::Check => {
            let cloud = sign_in(cli.region.clone(), cli.profile.clone()).await.map_err(Error::bad_setup)?;
            let named = stack::named(cli.stack.as_deref());
            origin(cli, cloud.region()).enter();
            Box::pin(check::run(cloud, named.as_deref().unwrap_or(stack::DEFAULT_STACK))).await
        }
        Command::Invoke(args) => {
            let mut payload = invoke::read_payload(args)?;
            if args.dry_run && ["action", "RequestType"].iter().any(|field| payload.get(field).is_some()) {
                // The setting alone would make the gate refuse, as a paused stack's does.
                payload["dry_run"] = true.into();
            }
            let (mut reconciler, stack) = Box::pin(connect(cli, sign_in)).await?;
            if !args.dry_run
                && (payload.get("RequestType").is_some()
                    || ["gate", "takeover"].contains(&payload["action"].as_str().unwrap_or_default()))
            {
                stack.check_reads(stack::NOTES)?;
            }
            reconciler.settings.dry_run |= args.dry_run;
            STDERR.flush(STALLED_AFTER);
            targetsync_lambda::log_to(std::io::stderr);
            Box::pin(invoke::run(&reconciler, payload, args.instance.as_deref())).await
        }
        _ => {
            let (reconciler, stack) = Box::pin(connect(cli, sign_in)).await?;
            Box::pin(run(&reconciler, &stack, cli)).await
        }
    }
}

async fn connect<C: Connection>(cli: &Cli, sign_in: impl SignIn<C>) -> Result<(Reconciler<C>, Stack), Error> {
    // A wrong local setting is refused before anyone is asked for credentials.
    let writes = !Settings::from_env().map_err(Error::bad_setup)?.dry_run && cli.command.writes();
    let cloud = sign_in(cli.region.clone(), cli.profile.clone()).await.map_err(Error::bad_setup)?;
    let named = stack::named(cli.stack.as_deref());
    origin(cli, cloud.region()).enter();
    let (settings, stack) = stack::settings(&cloud, named.as_deref(), writes).await?;
    Ok((Reconciler::new(cloud.borrowing(&settings.lenders), settings, fastrand::Rng::new()), stack))
}

fn origin(cli: &Cli, region: &str) -> Origin {
    Origin { region: Some(region.into()), profile: cli.profile.clone(), stack: stack::named(cli.stack.as_deref()) }
}

async fn run<C: Monitor>(reconciler: &Reconciler<C>, stack: &Stack, cli: &Cli) -> Result<Output, Error> {
    let command = async |reads: &PacedReader<'_, C>| {
        let context = &Context { reconciler, reads, stack };
        match &cli.command {
            Command::Plan(args) => sweep::plan(context, args).await,
            Command::Sync => Ok(sweep::sync(reconciler).await),
            Command::Status { group, team } => status::run(context, group.as_ref(), team.as_ref()).await,
            Command::Explain { instance } => explain::run(context, instance).await,
            Command::Drain(args) => drain::drain(context, args).await,
            Command::Undrain(args) => drain::undrain(context, args).await,
            Command::Roll(args) => Box::pin(roll::run(context, cli, args)).await,
            Command::Wait { group, healthy, timeout } => wait::run(context, group, *healthy, *timeout).await,
            Command::Adopt { groups, format } => adopt::run(context, groups, *format).await,
            Command::Check | Command::Invoke(_) | Command::Completions { .. } => unreachable!("`start` handles these"),
        }
    };
    reconciler.with_reads(far_deadline(), command).await
}

/// A person can interrupt, so a command's only limits are its time-out and the retries' patience.
fn far_deadline() -> Instant {
    Instant::now() + 2 * LONGEST_WAIT
}
