//! The commands and their flags.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};

use targetsync_core::model::BatchSizes;
use targetsync_core::model::Drain;
use targetsync_core::model::{DrainNote, Mode, Selector, Team};

/// Keeps tagged EC2 instances in their load balancer target groups.
#[derive(Parser)]
#[command(
    name = "targetsync",
    version,
    after_help = "\
Examples:
  targetsync check                             Is the stack alive?
  targetsync plan                              What would change, and what needs a person
  targetsync explain i-0123456789abcdef0       Why is this instance not serving?
  targetsync drain i-0123456789abcdef0 --wait  Take it out gracefully

It judges by the settings of the deployed stack; see --stack."
)]
pub struct Cli {
    /// AWS region [default: from the environment or the profile]
    #[arg(long, global = true, help_heading = "Global options")]
    pub region: Option<String>,
    /// AWS profile [default: from the environment]
    #[arg(long, global = true, help_heading = "Global options")]
    pub profile: Option<String>,
    /// The deployed stack to take settings from [default: TARGETSYNC_STACK, or targetsync]
    #[arg(long, global = true, value_name = "NAME", help_heading = "Global options")]
    pub stack: Option<String>,
    /// Print JSON instead of text
    #[arg(long, global = true, help_heading = "Global options")]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Check that the deployed stack is alive, and look for what would drop requests
    #[command(
        after_help = "It writes nothing, and exits with 3 if a check fails.\n\nExample:\n  targetsync check --region eu-west-1"
    )]
    Check,
    /// Show what a sweep would change, and write nothing
    #[command(
        after_help = "Examples:\n  targetsync plan\n  targetsync plan web --as exclusive\n  targetsync plan --strict --detailed-exitcode --json"
    )]
    Plan(PlanArgs),
    /// Run a sweep now
    #[command(after_help = "Example:\n  targetsync sync --region eu-west-1")]
    Sync,
    /// Show each opted-in group and its targets
    #[command(after_help = "Examples:\n  targetsync status\n  targetsync status @web")]
    Status {
        /// A name, an ARN or an @label
        #[arg(value_parser = group)]
        group: Option<GroupArg>,
        /// Only this team's groups, and its instances in groups that have no team
        #[arg(long, value_parser = team)]
        team: Option<Team>,
    },
    /// Say where an instance stands in each of its groups, and how to get it in
    #[command(after_help = "Example:\n  targetsync explain i-0123456789abcdef0")]
    Explain {
        /// An ID, a Name tag, a private address or a private DNS name
        #[arg(value_parser = tag_value)]
        instance: String,
    },
    /// Take instances out of every group, and keep them out
    #[command(
        after_help = "Examples:\n  targetsync drain i-0123456789abcdef0 --for 30m --wait\n  targetsync drain i-0123456789abcdef0 --wait && \\\n    aws ec2 stop-instances --instance-ids i-0123456789abcdef0"
    )]
    Drain(DrainArgs),
    /// Let drained instances back in
    #[command(after_help = "Example:\n  targetsync undrain i-0123456789abcdef0 --wait")]
    Undrain(UndrainArgs),
    /// Change instances a batch at a time: drain them, run a command, and wait until they serve again
    #[command(
        after_help = "Examples:\n  targetsync roll --group web --batch 1,25% --bake 5m --alarm web-5xx -- ./patch.sh {name}\n  terraform plan -out=plan; targetsync roll --plan plan -- terraform apply"
    )]
    Roll(RollArgs),
    /// Wait until a group, or every group with a label, has enough healthy targets
    #[command(after_help = "Example:\n  targetsync wait @web --healthy 3 --timeout 10m")]
    Wait {
        /// A name, an ARN or an @label
        #[arg(value_parser = group)]
        group: GroupArg,
        /// How many healthy targets each group must have
        #[arg(long, value_name = "N")]
        healthy: usize,
        /// How long to wait, such as 90s or 5m
        #[arg(long, default_value = "5m", value_parser = timeout)]
        timeout: Duration,
    },
    /// Print the tags that reproduce today's registrations, and write nothing
    #[command(after_help = "Examples:\n  targetsync adopt web admin\n  targetsync adopt web --format aws > tag.sh")]
    Adopt {
        /// Names, ARNs or @labels
        #[arg(required = true, value_name = "GROUP", value_parser = group, value_delimiter = ',')]
        groups: Vec<GroupArg>,
        /// How to print the tags
        #[arg(long, default_value = "terraform", ignore_case = true)]
        format: Format,
    },
    /// Run the function's handler here, on an event from a file
    #[command(
        after_help = "Examples:\n  targetsync invoke events/running.json --instance i-0123456789abcdef0 --dry-run\n  echo '{\"action\":\"plan\"}' | targetsync invoke -"
    )]
    Invoke(InvokeArgs),
    /// Print a completion script for a shell
    #[command(
        after_help = "Example:\n  targetsync completions bash > ~/.local/share/bash-completion/completions/targetsync"
    )]
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub fn writes(&self) -> bool {
        match self {
            Self::Sync | Self::Undrain(_) => true,
            Self::Drain(DrainArgs { dry_run, .. })
            | Self::Roll(RollArgs { dry_run, .. })
            | Self::Invoke(InvokeArgs { dry_run, .. }) => !dry_run,
            Self::Check
            | Self::Plan(_)
            | Self::Status { .. }
            | Self::Explain { .. }
            | Self::Wait { .. }
            | Self::Adopt { .. }
            | Self::Completions { .. } => false,
        }
    }
}

#[derive(Args)]
pub struct PlanArgs {
    /// Only these groups: names, ARNs or @labels
    #[arg(value_name = "GROUP", value_parser = group, value_delimiter = ',')]
    pub groups: Vec<GroupArg>,
    /// Judge those groups as if they had opted in with this mode
    #[arg(long = "as", value_name = "MODE", ignore_case = true, requires = "groups")]
    pub mode: Option<OptIn>,
    /// Only this team's changes and problems
    #[arg(long, value_parser = team)]
    pub team: Option<Team>,
    /// Exit with 0 for no changes, 1 for an error and 2 for changes
    #[arg(long)]
    pub detailed_exitcode: bool,
    /// Exit with 3 if there is a problem that would raise the alarm
    #[arg(long)]
    pub strict: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum OptIn {
    Shared,
    Exclusive,
}

impl From<OptIn> for Mode {
    fn from(mode: OptIn) -> Self {
        match mode {
            OptIn::Shared => Self::Shared,
            OptIn::Exclusive => Self::Exclusive,
        }
    }
}

#[derive(Args)]
#[command(group = ArgGroup::new("waits").args(["wait", "lasts"]).multiple(true))]
pub struct DrainArgs {
    #[command(flatten)]
    pub common: CommonDrainArgs,
    /// Drain only for this long, such as 30m, and wait until the floors allow it
    #[arg(long = "for", value_name = "DURATION", value_parser = drain_length)]
    pub lasts: Option<Duration>,
    /// Say in the tag who you are, and why
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    pub reason: Option<String>,
    /// Drain even if too few targets would go on serving
    #[arg(long, conflicts_with = "lasts")]
    pub force: bool,
    /// Go on though another manager's group lists an instance, and sends it requests
    #[arg(long)]
    pub allow_other_groups: bool,
    /// Show what would be deregistered, and write nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
#[command(group = ArgGroup::new("waits").arg("wait"))]
pub struct UndrainArgs {
    #[command(flatten)]
    pub common: CommonDrainArgs,
    /// End even the drain of a roll, as after one that was killed
    #[arg(long)]
    pub force: bool,
}

#[derive(Args)]
pub struct CommonDrainArgs {
    /// IDs, Name tags, private addresses or private DNS names
    #[arg(required = true, value_name = "INSTANCE", value_parser = instance_or_list)]
    pub instances: Vec<String>,
    /// Return only when every group has finished draining them, or serves them again
    #[arg(long)]
    pub wait: bool,
    /// How long to wait, such as 90s or 5m
    #[arg(long, default_value = "15m", value_parser = timeout, requires = "waits")]
    pub timeout: Duration,
}

#[derive(Args)]
#[command(group = ArgGroup::new("fleet").args(["instances", "groups", "plan"]).required(true).multiple(true))]
pub struct RollArgs {
    /// IDs, Name tags, private addresses or private DNS names, in the order in which to take them
    #[arg(value_name = "INSTANCE", value_parser = instance_or_list)]
    pub instances: Vec<String>,
    /// Take the members of this group, but for stopped ones: a name, an ARN or an @label
    #[arg(long = "group", value_name = "GROUP", value_parser = group, value_delimiter = ',', conflicts_with = "instances")]
    pub groups: Vec<GroupArg>,
    /// Leave this instance out. It can be repeated.
    #[arg(long = "skip", value_name = "INSTANCE", value_parser = instance_or_list)]
    pub skips: Vec<String>,
    /// Tag each instance that is done with this name, and skip those that have it, so that the same command goes on after a stop
    #[arg(long, value_name = "NAME", value_parser = tag_value)]
    pub change: Option<String>,
    /// Take over the drains that this roll has left. It must have ended, and so must its commands.
    #[arg(long, value_name = "ROLL_ID", value_parser = roll_id)]
    pub resume: Option<DrainNote>,
    /// Take the instances that this approved plan would change. It is saved, or as `show -json` prints it; - is standard input.
    #[arg(long, value_name = "FILE")]
    pub plan: Option<PathBuf>,
    /// How many instances each batch takes, such as 2 or 1,25%. The last size repeats.
    #[arg(long, value_name = "SIZES", default_value = "1")]
    pub batch: BatchSizes,
    /// How long to watch a batch once it is back, such as 5m [default: what its health checks and the alarms need to notice a failure]
    #[arg(long, value_name = "DURATION", value_parser = timeout)]
    pub bake: Option<Duration>,
    /// A CloudWatch alarm that stops the roll if it rings, and takes the last batch out. It can be repeated.
    #[arg(long = "alarm", value_name = "NAME", value_parser = alarm)]
    pub alarms: Vec<AlarmArg>,
    /// A program and its arguments, which must succeed before the first batch and after each. With a placeholder it runs only after each, for each instance. It can be repeated.
    #[arg(long = "check", value_name = "'PROGRAM ARGS'", value_parser = check)]
    pub checks: Vec<Check>,
    /// How long to wait for a batch to drain, again for it to serve, and for a check. The command has no limit.
    #[arg(long, default_value = "15m", value_parser = timeout)]
    pub timeout: Duration,
    /// Go on though another manager's group lists an instance, and will drop requests
    #[arg(long)]
    pub allow_other_groups: bool,
    /// Show the batches and their commands, check the first batch's plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Runs for each instance, with {} as its ID, and {name}, {ip} and {zone}. With --plan it is an `apply`, which is planned and run for each batch.
    #[arg(last = true, required = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct InvokeArgs {
    /// The payload, or - for standard input
    pub file: PathBuf,
    /// Aim the event at this instance, and date it now
    #[arg(long, value_name = "INSTANCE", value_parser = tag_value)]
    pub instance: Option<String>,
    /// Plan and report, but write nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    /// aws_ec2_tag resources
    Terraform,
    /// Commands for the AWS CLI
    Aws,
}

#[derive(Clone)]
pub struct AlarmArg {
    pub name: String,
    /// The region and the account, if it was given by its ARN.
    pub home: Option<(String, String)>,
}

#[derive(Clone)]
pub struct Check {
    /// As it was given.
    pub text: String,
    /// At least a program.
    pub words: Vec<OsString>,
}

#[derive(Clone)]
pub struct GroupArg {
    pub text: String,
    pub selector: Selector,
}

/// EC2's limit on the value of a tag.
pub const LONGEST_NAME: usize = 256;
pub const LONGEST_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

fn group(text: &str) -> Result<GroupArg, String> {
    let text = text.trim();
    Ok(GroupArg { text: text.to_owned(), selector: text.parse().map_err(|why| format!("{why}"))? })
}

/// The console shows an alarm's ARN as readily as its name.
fn alarm(text: &str) -> Result<AlarmArg, &'static str> {
    let (name, home) = match Vec::from_iter(text.trim().splitn(7, ':'))[..] {
        ["arn", _, "cloudwatch", region, account, "alarm", name] => (name, Some((region.into(), account.into()))),
        _ => (text.trim(), None),
    };
    let is_a_name = (1..=255).contains(&name.chars().count());
    if is_a_name { Ok(AlarmArg { name: name.into(), home }) } else { Err("it has 1 to 255 characters") }
}

fn check(text: &str) -> Result<Check, String> {
    let words = shlex::split(text).ok_or("a quote is not closed")?;
    // To a shell, the end of a line is a semicolon.
    let line = text.trim().replace("\\\n", "").replace('\n', ";");
    // A space in place of an operator splits the words differently, unless the operator is quoted.
    let is_bare = |operator: &char| {
        let spaced = shlex::split(&line).into_iter().flatten().map(|word| word.replace(*operator, " "));
        shlex::split(&line.replace(*operator, " ")) != Some(spaced.collect())
    };
    // As arguments these would be ignored, and the check could pass without having asked.
    match "|&;<>(`".chars().find(is_bare) {
        Some(operator) => {
            let what =
                if operator == ';' && !text.contains(';') { "a second line".into() } else { operator.to_string() };
            Err(format!(
                "no shell reads it, so {what} would be an argument: write \"sh -c '...'\", or quote it if it is one"
            ))
        }
        None if words.is_empty() => Err("it names no program".into()),
        None => Ok(Check { text: text.into(), words: words.into_iter().map(OsString::from).collect() }),
    }
}

fn roll_id(text: &str) -> Result<DrainNote, &'static str> {
    DrainNote::of_the_roll(text).ok_or("a roll's ID is like roll-1a2b3c4d")
}

fn reason(text: &str) -> Result<String, String> {
    let text = text.trim();
    match (1..=DrainNote::LONGEST_REASON).contains(&text.chars().count()) {
        true => Ok(text.to_owned()),
        false => Err(format!("it has 1 to {} characters, so that it fits in a tag", DrainNote::LONGEST_REASON)),
    }
}

fn team(text: &str) -> Result<Team, &'static str> {
    Team::read(text).ok_or("it must not be blank")
}

fn tag_value(text: &str) -> Result<String, String> {
    let text = text.trim();
    if (1..=LONGEST_NAME).contains(&text.chars().count()) {
        Ok(text.to_owned())
    } else {
        Err("it has 1 to 256 characters".into())
    }
}

/// Only EC2 can tell a list from a Name tag that holds commas.
fn instance_or_list(text: &str) -> Result<String, String> {
    tag_value(text)
        .or_else(|_| text.split(',').try_for_each(|part| tag_value(part).map(drop)).map(|()| text.to_owned()))
}

fn timeout(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text.trim()).map_err(|error| error.to_string())?;
    if duration > LONGEST_WAIT { Err("the longest wait is 24h".into()) } else { Ok(duration) }
}

fn drain_length(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text.trim()).map_err(|error| error.to_string())?;
    let is_allowed = (Duration::from_secs(1)..=Drain::LONGEST).contains(&duration);
    if is_allowed {
        Ok(duration)
    } else {
        Err("a timed drain lasts from 1s to 30d; leave out --for to drain for good".into())
    }
}
