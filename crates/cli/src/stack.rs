//! The command line must judge as the deployed function does, so it takes that function's settings.

use super::output::{Error, WARN, paint, to_stderr};
use targetsync_core::text::inert;
use targetsync_engine::cloud::Connection;
use targetsync_engine::settings::{DRY_RUN, EVENTS, Settings, VERSION, environment};

const DEFAULT_STACK: &str = "targetsync";
const NO_SUCH_FUNCTION: &str = "ResourceNotFoundException";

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

/// A setting in the local environment wins. The stack's dry run is only reported, since `sync` is a person's own act.
pub async fn settings(cloud: &impl Connection, named: Option<&str>, writes: bool) -> Result<(Settings, Stack), Error> {
    let named = named.map(str::trim).filter(|name| !name.is_empty());
    let name = named.unwrap_or(DEFAULT_STACK);
    let function = format!("{name}-gate");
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
            return Ok((Settings::from_env().map_err(Error::bad_setup)?, Stack::default()));
        }
    };
    let in_the_stack = |why| Error::bad_setup(format!("in the function {function}, {why}"));
    let dry_run = Settings::read(deployed.variables.clone()).map_err(in_the_stack)?.dry_run;
    let is_before_notes = !deployed.variables.contains_key(VERSION);
    let inherited = deployed.variables.into_iter().filter(|(name, _)| name != DRY_RUN && name != EVENTS);
    let settings = Settings::read(inherited.chain(environment())).map_err(Error::bad_setup)?;
    Ok((settings, Stack { name: name.to_owned(), dry_run, log_group: deployed.log_group, is_before_notes }))
}
