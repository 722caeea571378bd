//! The command line must judge as the deployed function does, so it takes that function's settings.

use super::output::{Error, WARN, paint, to_stderr};
use targetsync_core::model::CHANGE_KEY;
use targetsync_core::text::inert;
use targetsync_engine::cloud::{Connection, DeployedFunction};
use targetsync_engine::settings::{DRY_RUN, EVENTS, Settings, VERSION, environment};

pub const DEFAULT_STACK: &str = "targetsync";
pub const NO_SUCH_FUNCTION: &str = "ResourceNotFoundException";

/// What commands say about the deployed stack. It is empty if none could be read.
#[derive(Default)]
pub struct Stack {
    pub name: String,
    pub dry_run: bool,
    pub log_group: Option<String>,
    /// `None` if there is no stack.
    pub release: Option<Release>,
}

/// One that cannot be read, or that is from before stacks named theirs, is older than any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release([u32; 2]);

impl Release {
    pub fn of(function: &DeployedFunction) -> Self {
        let numbers = function.variables.get(VERSION).into_iter().flat_map(|text| text.trim().split('.').take(2));
        Vec::from_iter(numbers.map_while(|number| number.parse().ok())).try_into().map(Self).unwrap_or_default()
    }
}

/// Something that a command writes in a tag, and the first release that can read it.
pub struct Readable(&'static str, Release);

pub const NOTES: Readable = Readable("a drain that says who set it", Release([0, 3]));
pub const CHANGES: Readable = Readable(CHANGE_KEY, Release([0, 5]));
/// The first release whose functions take the action `rights`.
pub const TRIES_ITS_RIGHTS: Release = Release([0, 5]);

impl Stack {
    /// An older stack would take the tag for a mistake: it would put a drained instance back, or hold its removals.
    pub fn check_reads(&self, Readable(what, since): Readable) -> Result<(), Error> {
        let (name, Release([major, minor])) = (&self.name, since);
        let message =
            format!("the stack {name} is from before {major}.{minor}.0, and cannot read {what}: upgrade it first");
        if self.release.is_some_and(|own| own < since) { Err(Error::refused(message)) } else { Ok(()) }
    }

    pub fn dry_run_warning(&self) -> String {
        let warning = format!("The stack {} is in a dry run: it reports changes, and makes none.", self.name);
        if self.dry_run { paint(WARN, warning) + "\n\n" } else { String::new() }
    }
}

/// The stack that `--stack` or the environment names.
pub fn named(flag: Option<&str>) -> Option<String> {
    let name = flag.map(String::from).or_else(|| std::env::var("TARGETSYNC_STACK").ok())?;
    Some(name.trim().to_owned()).filter(|name| !name.is_empty())
}

pub fn gate_of(stack: &str) -> String {
    format!("{stack}-gate")
}

/// A setting in the local environment wins. The stack's dry run is only reported, since `sync` is a person's own act.
pub fn inherit(gate: Option<&DeployedFunction>) -> Result<Settings, Error> {
    let variables = gate.into_iter().flat_map(|gate| gate.variables.clone());
    let inherited = variables.filter(|(name, _)| name != DRY_RUN && name != EVENTS);
    Settings::read(inherited.chain(environment())).map_err(Error::bad_setup)
}

/// Only a command that `writes` nothing goes on if the default stack cannot be read.
pub async fn settings(cloud: &impl Connection, named: Option<&str>, writes: bool) -> Result<(Settings, Stack), Error> {
    let name = named.unwrap_or(DEFAULT_STACK);
    let function = gate_of(name);
    let deployed = match cloud.deployed_function(&function).await {
        Ok(deployed) => deployed,
        Err(fault) if named.is_some() => {
            let advice = "check --stack, --region and --profile, and that the stack is up to date";
            return Err(Error::new(&fault.code, format!("cannot read the function {function} ({fault}): {advice}")));
        }
        Err(fault) if writes && fault.code != NO_SUCH_FUNCTION => {
            let risk = "so this command could write by other settings than the stack's";
            return Err(Error::with_fix(&format!("the function {function} cannot be read, {risk}: {fault}"), &fault));
        }
        Err(fault) => {
            let note = format!(
                "cannot read the function {function} ({}), so only local settings apply; see --stack",
                fault.code
            );
            to_stderr(&format!("{} {}", paint(WARN, "note:"), inert(&note)));
            return Ok((inherit(None)?, Stack::default()));
        }
    };
    let in_the_stack = |why| Error::bad_setup(format!("in the function {function}, {why}"));
    let dry_run = Settings::read(deployed.variables.clone()).map_err(in_the_stack)?.dry_run;
    let (settings, release) = (inherit(Some(&deployed))?, Some(Release::of(&deployed)));
    Ok((settings, Stack { name: name.to_owned(), dry_run, log_group: deployed.log_group, release }))
}
