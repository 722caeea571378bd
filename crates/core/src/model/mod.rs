//! Instances, groups, targets and the tag grammar.

mod alarm;
mod batch_sizes;
mod directory;
mod drain;
mod entry;
mod event;
mod fault;
mod group;
mod instance;
mod keys;
mod loan;
mod maintenance;
mod notice;
mod policy;
mod scaling;
mod selection;
mod tagging;
mod target;
mod team;

pub use alarm::{Alarm, AlarmState};
pub use batch_sizes::BatchSizes;
pub use directory::{Directory, LenderRead, Unresolved};
pub use drain::{Drain, DrainNote, Mark, TagWrite};
pub use entry::{Entry, GroupArn, Selector, Unreadable, read_entries};
pub use event::{EventKind, Events, InstanceEvent, TagChange, TagsRead, is_new};
pub use fault::{CallResult, Fault, FaultKind};
pub use group::{Attributes, Family, Group, GroupId, Kind, Unfit, Unsupported};
pub use instance::{Instance, InstanceId, Interface, SpotRequest, State};
pub use keys::{
    ACCOUNT_KEY, ADMIT_KEY, CHANGE_KEY, DRAIN_KEY, FLOOR_KEY, GROUPS_KEY, IGNORE_KEY, INTERFACE_KEY, Keys, LABELS_KEY,
    MODE_KEY, MisspeltKey, READY_KEY, REJOIN_KEY, SELECT_KEY, TEAM_KEY, ZONE_FLOOR_KEY,
};
pub use loan::{Account, NotOurs};
pub use maintenance::{Maintenance, ScheduledEvent};
pub use notice::Notice;
pub use policy::{Mode, Policy, Readiness, Rejoin};
pub use scaling::{DRAIN_HOOK, Lifecycle, Phase, Scaling, ScalingGroup};
pub use selection::{BadSelection, Selection};
pub use tagging::Tagging;
pub use target::{Endpoint, Health, Host, Registration, Target, Write, serving};
pub use team::Team;

pub type Tags = std::collections::BTreeMap<String, String>;

pub fn tags(pairs: &[(&str, &str)]) -> Tags {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

/// A tag's value as it was read or, if it cannot be read, as it was typed.
pub type Typed<T> = Result<T, String>;

/// Reads one word or number as people type it: padded, and in any letter case.
fn read_word<T: std::str::FromStr>(text: &str) -> Typed<T> {
    text.trim().to_lowercase().parse().map_err(|_| text.to_owned())
}
