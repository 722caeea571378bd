//! The settings, read from the environment.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use targetsync_core::model::{Account, CallResult, DRAIN_KEY, Fault, FaultKind, Keys};

pub const DRY_RUN: &str = "TARGETSYNC_DRY_RUN";
pub const TAG_KEY: &str = "TARGETSYNC_TAG_KEY";
pub const CLASSIC: &str = "TARGETSYNC_CLASSIC";
pub const SELECT_KEYS: &str = "TARGETSYNC_SELECT_KEYS";
pub const MAINTENANCE_LEAD: &str = "TARGETSYNC_MAINTENANCE_LEAD";
pub const GROUP_ROLES: &str = "TARGETSYNC_GROUP_ROLES";
pub const EVENTS: &str = "TARGETSYNC_EVENTS";
/// The stack's release. Only the command line reads it, and no stack before 0.3.0 has it.
pub const VERSION: &str = "TARGETSYNC_VERSION";
/// In the gate, the name of the function that takes the events. Only the command line reads it.
pub const FUNCTION: &str = "TARGETSYNC_FUNCTION";
const ALL: [&str; 7] = [DRY_RUN, TAG_KEY, CLASSIC, SELECT_KEYS, MAINTENANCE_LEAD, GROUP_ROLES, EVENTS];

/// EC2's limit.
const LONGEST_KEY: usize = 128;
/// They must all fit in the pattern of one EventBridge rule.
const MOST_SELECT_KEYS: usize = 20;
const MOST_LENDERS: usize = 10;
const LONGEST_LEAD_MINUTES: u64 = 24 * 60;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub dry_run: bool,
    pub keys: Keys,
    pub classic: bool,
    /// How long before EC2's scheduled events their drains begin. With `None` they are not read.
    pub maintenance_lead: Option<Duration>,
    /// The role to assume in each account that lends us groups.
    pub lenders: BTreeMap<Account, String>,
    /// As in the gate. A forged event passes no floor, so a right to invoke the gate must not cover events.
    pub refuses_events: bool,
}

impl Settings {
    pub fn from_env() -> Result<Self, String> {
        Self::read(environment())
    }

    /// With a role in our own account, the calls for our own groups would be made under that role.
    pub fn check_own_account(&self, account: &str) -> CallResult<()> {
        let message = || format!("{GROUP_ROLES} has a role in {account}, which is this very account; take it out");
        if self.lenders.contains_key(account) {
            Err(Fault::new(FaultKind::Other, "BadSetting", message()))
        } else {
            Ok(())
        }
    }

    /// Of two values for one setting, the later wins.
    pub fn read(variables: impl IntoIterator<Item = (String, String)>) -> Result<Self, String> {
        let mut settings = Self::default();
        for (name, value) in variables {
            let wrong = |why: &str| format!("{name} is {value:?}, but {why}");
            let switch = || value.trim().to_lowercase().parse::<bool>().map_err(|_| wrong("it must be true or false"));
            match name.as_str() {
                DRY_RUN => settings.dry_run = switch()?,
                CLASSIC => settings.classic = switch()?,
                EVENTS => settings.refuses_events = !switch()?,
                TAG_KEY => settings.keys.groups = read_key(value.trim()).map_err(wrong)?.groups,
                SELECT_KEYS => settings.keys.select = read_select_keys(&value).map_err(wrong)?,
                MAINTENANCE_LEAD => settings.maintenance_lead = read_lead(&value).map_err(wrong)?,
                GROUP_ROLES => settings.lenders = read_roles(&value).map_err(|why| wrong(&why))?,
                _ => refuse_misspelling(&name)?,
            }
        }
        Ok(settings)
    }
}

pub fn environment() -> impl Iterator<Item = (String, String)> {
    let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    std::env::vars_os().map(move |(name, value)| (text(name), text(value)))
}

fn read_key(key: &str) -> Result<Keys, &'static str> {
    let keys = Keys { groups: key.to_owned(), ..Keys::default() };
    if !(1..=LONGEST_KEY).contains(&key.chars().count()) {
        Err("a tag key has 1 to 128 characters")
    } else if key.to_lowercase().starts_with("aws:") {
        Err("AWS reserves the keys that start with aws:")
    } else if keys.lists_groups(DRAIN_KEY) {
        Err("that would read targetsync:drain as a list of groups")
    } else {
        Ok(keys)
    }
}

fn read_select_keys(list: &str) -> Result<BTreeSet<String>, &'static str> {
    let keys: BTreeSet<&str> = list.split(',').map(str::trim).filter(|key| !key.is_empty()).collect();
    if keys.len() > MOST_SELECT_KEYS {
        Err("the limit is 20 keys")
    } else if keys.iter().any(|key| key.contains(char::is_whitespace) || key.contains('=')) {
        Err("keys are separated by commas, and a selector cannot name one that holds a space or =")
    } else if keys.iter().any(|key| key.chars().count() > LONGEST_KEY) {
        Err("a tag key has 1 to 128 characters")
    } else {
        Ok(keys.into_iter().map(str::to_owned).collect())
    }
}

fn read_lead(minutes: &str) -> Result<Option<Duration>, &'static str> {
    match minutes.trim().parse() {
        Ok(0) => Ok(None),
        Ok(minutes @ ..=LONGEST_LEAD_MINUTES) => Ok(Some(Duration::from_mins(minutes))),
        _ => Err("it must be a whole number of minutes up to 1440, or 0 for off"),
    }
}

fn read_roles(list: &str) -> Result<BTreeMap<Account, String>, String> {
    let mut roles = BTreeMap::new();
    for arn in list.split(',').map(str::trim).filter(|arn| !arn.is_empty()) {
        let account =
            account_of_role(arn).ok_or_else(|| format!("{arn:?} is not of the form arn:aws:iam::ACCOUNT:role/NAME"))?;
        if roles.insert(account.into(), arn.to_owned()).is_some_and(|other| other != arn) {
            return Err(format!("it has two roles in the account {account}"));
        }
    }
    if roles.len() > MOST_LENDERS { Err("the limit is 10 roles".into()) } else { Ok(roles) }
}

fn account_of_role(arn: &str) -> Option<&str> {
    let ["arn", _, "iam", "", account, resource] = arn.split(':').collect::<Vec<_>>()[..] else { return None };
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "/_+=.@-".contains(c));
    let is_id = account.len() == 12 && account.bytes().all(|byte| byte.is_ascii_digit());
    (is_id && resource.strip_prefix("role/").is_some_and(is_name)).then_some(account)
}

/// Ignoring TARGETSYNC_DRYRUN would write to groups that someone meant to spare.
fn refuse_misspelling(name: &str) -> Result<(), String> {
    let upper = name.to_uppercase();
    match ALL.iter().find(|known| upper.starts_with("TARGET") && strsim::damerau_levenshtein(known, &upper) <= 2) {
        Some(known) => Err(format!("{name:?} is not a setting; did you mean {known}?")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROLE: &str = "arn:aws:iam::210987654321:role/net/lend";

    fn read(variables: &[(&str, &str)]) -> Result<Settings, String> {
        Settings::read(targetsync_core::model::tags(variables))
    }

    #[test]
    fn settings_are_read_as_people_type_them() {
        let settings = read(&[
            (DRY_RUN, " True\r"),
            (CLASSIC, "TRUE"),
            (EVENTS, "False"),
            (TAG_KEY, "lb "),
            (MAINTENANCE_LEAD, " 15"),
            (SELECT_KEYS, "Role, Env,"),
            (GROUP_ROLES, &format!(" {ROLE},\n{ROLE},")),
            ("TARGETSYNC_HOME", "x"),
        ]);
        assert_eq!(
            settings,
            Ok(Settings {
                dry_run: true,
                classic: true,
                refuses_events: true,
                lenders: [("210987654321".into(), ROLE.into())].into(),
                maintenance_lead: Some(Duration::from_secs(900)),
                keys: Keys { groups: "lb".into(), select: ["Env".into(), "Role".into()].into() }
            })
        );
    }

    #[test]
    fn a_wrong_setting_is_named() {
        for (name, value) in [
            (DRY_RUN, "maybe"),
            (CLASSIC, ""),
            (MAINTENANCE_LEAD, "15m"),
            (MAINTENANCE_LEAD, "1441"),
            (GROUP_ROLES, "210987654321"),
            (GROUP_ROLES, &ROLE.replace("role/", "user/")),
            (GROUP_ROLES, &ROLE.replace("lend", "*")),
            (GROUP_ROLES, &format!("{ROLE} {ROLE}")),
            (GROUP_ROLES, &format!("{ROLE},{ROLE}2")),
            (GROUP_ROLES, &Vec::from_iter((10..21).map(|end| ROLE.replace("21:", &format!("{end}:")))).join(",")),
            (TAG_KEY, " "),
            (SELECT_KEYS, "Role Env"),
            (TAG_KEY, "aws:x"),
            (TAG_KEY, "targetsync"),
            (TAG_KEY, &"k".repeat(129)),
            ("TARGETSYNC_DRYRUN", "true"),
            ("targetsync_dry_run", "true"),
        ] {
            assert!(read(&[(name, value)]).unwrap_err().contains(name), "{name}={value}");
        }
    }

    #[test]
    fn the_template_and_the_module_state_the_crates_version() {
        let files = [include_str!("../../../template.yaml"), include_str!("../../../terraform/stack/functions.tf")];
        let stated = files.into_iter().flat_map(str::lines).filter_map(|line| line.trim().strip_prefix(VERSION));
        let versions = stated.map(|rest| rest.trim_matches([':', '=', '"', ' ']));
        assert_eq!(Vec::from_iter(versions), [env!("CARGO_PKG_VERSION"); 3]);
    }

    #[test]
    fn the_template_and_the_docs_have_every_setting() {
        for name in ALL {
            assert!(include_str!("../../../template.yaml").contains(name), "{name}");
            assert!(include_str!("../../../docs/reference/stack.md").contains(name), "{name}");
        }
    }
}
