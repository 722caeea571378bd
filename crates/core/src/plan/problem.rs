//! What needs a person. The codes are a public interface.

use super::{Candidate, Whose};
use crate::model::{
    Account, BadSelection, Directory, Endpoint, Fault, GroupId, InstanceId, MisspeltKey, Unfit, Unreadable, Unsupported,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub group: Option<GroupId>,
    pub instance: Option<InstanceId>,
    pub endpoint: Option<Endpoint>,
    pub kind: ProblemKind,
    pub whose: Whose,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[cfg_attr(test, derive(strum::VariantNames))]
#[strum(serialize_all = "snake_case")]
pub enum ProblemKind {
    UnreadableEntry {
        entry: String,
        why: Unreadable,
    },
    UnknownGroup {
        entry: String,
        classic_is_off: bool,
    },
    UnknownLabel {
        entry: String,
        classic_is_off: bool,
    },
    AmbiguousName {
        entry: String,
        names: Vec<String>,
    },
    ForeignGroup {
        entry: String,
    },
    /// Carries the value of the group's account tag.
    LentOut(String),
    NotLent {
        tag: Option<String>,
        ours: Account,
    },
    LentGroupNotIp,
    UnreadableDrain(String),
    MisspeltKey(MisspeltKey),
    NotOptedIn,
    UnreadableMode(String),
    UnsupportedGroup(Unsupported),
    IpGroupNotExclusive,
    UnreadableFloor {
        key: &'static str,
        text: String,
    },
    UnreadableReady(String),
    UnreadableInterface(String),
    UnreadableSelect(BadSelection),
    UnreadableAdmit(String),
    UnreadableRejoin(String),
    UnreadableIgnore(String),
    NotAdmitted {
        profile: Option<String>,
        may_show_soon: bool,
    },
    LeftOut(InstanceId),
    BelowFloor {
        serving: usize,
        floor: usize,
        more_are_starting: bool,
    },
    /// Takes its code from the cause.
    Unfit(Unfit),
    TargetRefused(String),
    GroupFull(String),
    DrainNotCancelled,
    TagDeleted,
    AutoScalingDenied(String),
    UnknownInstance,
    NoHealthChecks,
    OtherManager,
    /// Carries the refusal, with its fix.
    WouldBeRefused(String),
    SweepIncomplete {
        left: usize,
        of: usize,
    },
    /// Takes its code from the cause.
    Held(Hold),
}

/// Why a removal is not carried out.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[cfg_attr(test, derive(strum::VariantNames))]
#[strum(serialize_all = "snake_case", prefix = "held_")]
pub enum Hold {
    /// Carries the text at fault.
    FaultyTags(String),
    UnreadLender(Account),
    PortMove {
        new_is_starting: bool,
    },
    NewStranger,
    UnseenRequest,
    Floor {
        staying: usize,
        floor: usize,
        /// `None` for the floor of the whole group.
        zone: Option<String>,
        source: FloorSource,
    },
    #[strum(serialize = "for_successor")]
    ForAnIncomingMember,
    StrangersOutnumber {
        strangers: usize,
        members: usize,
    },
    /// Of the group's serving and draining targets, `out` would not serve.
    OverHalf {
        out: usize,
        of: usize,
    },
    /// Carries the key of the group's tag.
    UnreadableTag(String),
}

/// Why a floor is as high as it is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FloorSource {
    Tags,
    CrossZoneIsOff,
    /// It then counts as off.
    CrossZoneUnread(Box<Fault>),
}

impl Problem {
    pub fn new(kind: ProblemKind) -> Self {
        Self { group: None, instance: None, endpoint: None, kind, whose: Whose::default() }
    }

    pub fn of(self, instance: &InstanceId) -> Self {
        Self { instance: Some(instance.clone()), ..self }
    }

    pub fn within(self, group: &GroupId) -> Self {
        Self { group: Some(group.clone()), ..self }
    }

    /// `candidate` is its instance, if it has one and that has been read.
    pub fn attributed(self, directory: &Directory, candidate: Option<&Candidate>) -> Self {
        Self { whose: Whose::new(directory, self.group.as_ref(), candidate), ..self }
    }
}

impl ProblemKind {
    pub fn code(&self) -> &'static str {
        match self {
            Self::Held(hold) => hold.into(),
            Self::Unfit(unfit) => unfit.into(),
            other => other.into(),
        }
    }

    pub fn is_hold(&self) -> bool {
        matches!(self, Self::Held(_))
    }

    /// Whether a healthy account can show it at every sweep, so that it must not raise an alarm.
    pub fn is_routine(&self) -> bool {
        matches!(
            self,
            Self::DrainNotCancelled
                | Self::LeftOut(_)
                | Self::SweepIncomplete { .. }
                | Self::NoHealthChecks
                | Self::OtherManager
                | Self::Held(Hold::ForAnIncomingMember)
        )
    }

    /// Whether it ends by itself, as soon as ELB has made its first health checks or EC2 has caught up.
    pub fn is_passing(&self) -> bool {
        matches!(
            self,
            Self::Held(Hold::NewStranger | Hold::PortMove { new_is_starting: true })
                | Self::BelowFloor { more_are_starting: true, .. }
                | Self::NotAdmitted { may_show_soon: true, .. }
        )
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use strum::VariantNames;

    use super::*;
    use crate::plan::{Absence, Arrival, Departure, Removal};

    #[test]
    fn the_manual_lists_exactly_the_codes_that_exist() {
        let problems = [ProblemKind::VARIANTS, Hold::VARIANTS, Unfit::VARIANTS];
        let changes = [Arrival::VARIANTS, Departure::VARIANTS, Removal::VARIANTS, Absence::VARIANTS];
        let codes = problems.into_iter().chain(changes).flatten().copied();
        let codes: BTreeSet<&str> = codes.filter(|code| !["held", "unfit"].contains(code)).collect();
        let rows = include_str!("../../../../docs/reference/codes.md").lines().take_while(|line| *line != "## Notes");
        let cells = rows.filter_map(|row| Some(row.strip_prefix("| `")?.split_once("` |")?.0));
        let documented: BTreeSet<&str> = cells.flat_map(|cell| cell.split("`, `")).collect();
        assert_eq!(documented, codes);
    }
}
