//! What a roll holds against an instance. It keeps one out only on evidence, and only if it has changed that one last.

use std::time::Duration;

use crate::model::{Health, Registration};
use crate::plan::{Candidate, GroupRead};

/// What was seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    /// Its command or a check failed, or an alarm rang.
    Rejected,
    /// ELB shows it unhealthy, or it has stopped, while other members are healthy.
    DownAlone,
    /// It is unhealthy, but no other member is healthy either. The health check itself may be at fault.
    DownWithTheRest,
    /// The roll's promise is broken, though the host may be sound: it lost its drain, has ended, or cannot join a group.
    Broken,
    /// A read has failed, or it is still on its way in.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    KeptOut,
    Failed,
    Unconfirmed,
}

/// Health checks do not fail in step. So an instance that is down alone may only be the first, for about this long.
pub fn time_for_the_rest_to_fall(its_groups: &[&GroupRead]) -> Duration {
    let longest = its_groups.iter().map(|read| read.group.notices_a_failure_in).max();
    longest.unwrap_or_default().clamp(Duration::from_secs(10), Duration::from_secs(60))
}

/// Whether, apart from the suspects, more of the group's targets are unhealthy than healthy.
pub fn the_rest_has_fallen(read: &GroupRead, suspects: &[&Candidate]) -> bool {
    let theirs = Vec::from_iter(suspects.iter().flat_map(|each| read.targets_at(each)));
    let rest = Vec::from_iter(read.targets.iter().filter(|listed| !theirs.contains(listed)));
    let count = |is_so: fn(&Registration) -> bool| rest.iter().filter(|listed| is_so(listed)).count();
    count(|listed| listed.health == Health::Unhealthy) > count(Registration::serves_in_good_health)
}

/// `is_suspect` says that the instance is of the batch that was changed last, or is surely the successor of one that is.
pub fn blame(sign: Sign, is_suspect: bool) -> Blame {
    match sign {
        Sign::Rejected | Sign::DownAlone if is_suspect => Blame::KeptOut,
        Sign::Rejected | Sign::DownAlone | Sign::Broken => Blame::Failed,
        Sign::DownWithTheRest | Sign::Unknown => Blame::Unconfirmed,
    }
}
