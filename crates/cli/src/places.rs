//! Searches groups for an instance's targets. No API tells where an instance is registered.

use std::rc::Rc;

use super::lookup::distinct;
use targetsync_core::model::{CallResult, Directory, Group, InstanceId, Kind, Registration, Unsupported};
use targetsync_core::plan::{Candidate, Owners, Problem, ProblemKind, closed};
use targetsync_engine::cloud::Cloud;
use targetsync_engine::reconcile::Inspector;

/// One target of one of the instances.
pub struct Place<'a> {
    pub group: &'a Group,
    pub instance: InstanceId,
    pub listed: Registration,
    /// Why targetsync does not write the group.
    pub closed: Option<ProblemKind>,
}

impl Place<'_> {
    pub fn problem(&self) -> Option<Problem> {
        let endpoint = Some(self.listed.target.endpoint.clone());
        Some(Problem { endpoint, ..Problem::new(self.closed.clone()?).of(&self.instance).within(&self.group.id) })
    }
}

fn why_closed(group: &Group, directory: &Directory) -> Option<ProblemKind> {
    closed(group, directory.policy(&group.id)?)
}

/// The groups in the instances' VPCs that targetsync does not write, and that may send them traffic all the same.
pub fn unmanaged_groups<'a>(directory: &'a Directory, candidates: &[Rc<Candidate>]) -> impl Iterator<Item = &'a Group> {
    let is_near = |group: &&Group| candidates.iter().any(|candidate| candidate.instance.vpc == group.vpc);
    let holds_instances = |group: &&Group| !matches!(group.kind, Kind::Unsupported(Unsupported::TargetType(_)));
    let can_hold_ours = |group: &&Group| !group.is_a_lenders() || group.holds_addresses();
    directory
        .groups()
        .filter(can_hold_ours)
        .filter(is_near)
        .filter(holds_instances)
        .filter(|group| why_closed(group, directory).is_some())
}

pub async fn find_places<'a, C: Cloud>(
    inspector: &Inspector<'_, C>,
    directory: &'a Directory,
    groups: impl IntoIterator<Item = &'a Group>,
    candidates: &[Rc<Candidate>],
) -> CallResult<Vec<Place<'a>>> {
    let (groups, mut places) = (distinct(groups), Vec::new());
    for (&group, targets) in groups.iter().zip(inspector.targets(&groups).await?) {
        let owners = Owners::new(directory, group, candidates.iter().map(Rc::as_ref));
        places.extend(targets.into_iter().filter_map(|listed| {
            let instance = owners.of(&listed.target)?.candidate.id().clone();
            Some(Place { group, instance, listed, closed: why_closed(group, directory) })
        }));
    }
    Ok(places)
}
