//! The command line must judge as the deployed function does, so it takes that function's settings.

use super::output::{Error, WARN, paint, to_stderr};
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
    pub is_before_notes: bool,
}

impl Stack {
    /// It would take a drain tag with a note for a mistake, and put the instance back.
    pub fn check_reads_notes(&self) -> Result<(), Error> {
        let message = format!(
            "the stack {} is from before 0.3.0, and cannot read a drain that says who set it: upgrade it first",
            self.name
        );
        if self.is_before_notes { Err(Error::refused(message)) } else { Ok(()) }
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
    let (settings, is_before_notes) = (inherit(Some(&deployed))?, !deployed.variables.contains_key(VERSION));
    Ok((settings, Stack { name: name.to_owned(), dry_run, log_group: deployed.log_group, is_before_notes }))
}
