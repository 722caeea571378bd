//! What has been read for the judge.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use super::Streaks;
use crate::model::{
    Account, CallResult, Directory, Endpoint, Fault, Group, GroupId, InstanceId, Readiness, Registration,
};
use crate::plan::{Candidate, Decision, Problem, Snapshot, decide};

pub struct Look {
    pub now: SystemTime,
    /// The stack is in a dry run, and writes nothing.
    pub is_paused: bool,
    /// Only what was read after the request began. A group has no policy here until its tags have been read.
    pub directory: Rc<Directory>,
    /// Those of the goal's instances that EC2 lists.
    pub instances: BTreeMap<InstanceId, Rc<Candidate>>,
    /// A group that is not here has not been read in this look.
    pub groups: BTreeMap<GroupId, CallResult<Listing>>,
    /// The lenders that this look has tried in vain.
    pub failed_lenders: BTreeMap<Account, Fault>,
    /// What earlier looks of the request have cleared.
    pub cleared: BTreeSet<(GroupId, InstanceId)>,
    /// The targets that ELB has refused to this request.
    pub refused: BTreeSet<Problem>,
    /// What earlier looks of the request have seen healthy.
    pub streaks: Streaks,
}

impl Look {
    /// For how long a healthy target must stay so, if it has not done that yet.
    pub(super) fn lacks_a_streak(&self, group: &GroupId, endpoint: &Endpoint, asked: Readiness) -> Option<Duration> {
        let Readiness::HealthyFor(wanted) = asked else { return None };
        (!self.streaks.has_lasted(group, endpoint, wanted, self.now)).then_some(wanted)
    }
}

pub struct Listing {
    pub depth: Depth,
    pub targets: Vec<Registration>,
    /// The instances that this depth has read, after the targets.
    pub candidates: Vec<Rc<Candidate>>,
}

/// How much is read of a group. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    Targets,
    Tags,
    /// The instances behind all of its targets.
    Members,
    /// The instances that name it, and are not listed yet.
    Newcomers,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LookNeed {
    /// Of our own groups.
    EveryGroupsTags,
    Lender(Account),
    Group(GroupId, Depth),
}

/// The instances that a goal is about, as they would be with the drain tag that it wants.
pub(super) type Assumed = BTreeMap<InstanceId, Candidate>;

impl Listing {
    /// Its instances, with the goal's own as they are assumed to be.
    pub(super) fn with<'a>(&'a self, own: &'a Assumed) -> Vec<&'a Candidate> {
        let others = self.candidates.iter().map(Rc::as_ref).filter(|each| !own.contains_key(each.id()));
        let mut all = Vec::from_iter(others.chain(own.values()));
        all.sort_by_key(|candidate| candidate.id());
        all
    }

    pub(super) fn decide(&self, group: &Group, directory: &Directory, candidates: &[&Candidate]) -> Vec<Decision> {
        decide(Snapshot { directory, group, is_retagged: false, targets: &self.targets, candidates })
    }
}
