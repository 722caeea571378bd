//! How a batch stood before its command ran. *Back* is judged against that.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::{InstanceWait, Look, Missing, Proof, Verdict};
use crate::model::{Group, GroupId, InstanceId, Lifecycle};
use crate::plan::{Candidate, Need, closed};

pub type GroupsHad = BTreeMap<InstanceId, BTreeSet<GroupId>>;

#[derive(Default)]
pub struct Before {
    /// Those of the batch that EC2 listed.
    pub instances: BTreeMap<InstanceId, Rc<Candidate>>,
    pub groups: GroupsHad,
    /// Whoever asked for one of those groups, serving or not. None of them is a successor.
    pub members: BTreeSet<InstanceId>,
}

impl Before {
    /// Takes the proofs of `Goal::Noted`.
    pub fn new(instances: BTreeMap<InstanceId, Rc<Candidate>>, proofs: &[Proof]) -> Self {
        let mut before = Self { members: instances.keys().cloned().collect(), instances, ..Self::default() };
        for proof in proofs {
            match proof {
                Proof::AsksFor(id, group) => _ = before.groups.entry(id.clone()).or_default().insert(group.clone()),
                Proof::Member(id) => _ = before.members.insert(id.clone()),
                _ => {}
            }
        }
        before
    }
}

pub fn note(ids: &[InstanceId], look: &Look) -> Verdict {
    let listed = || ids.iter().filter_map(|id| look.instances.get(id));
    let groups =
        BTreeMap::from_iter(listed().flat_map(|each| each.groups(&look.directory)).map(|group| (&group.id, group)));
    Verdict::of_each(listed(), |candidate| its_groups(candidate, look))
        .and(Verdict::of_each(groups.into_values(), |group| its_members(group, look)))
}

fn its_groups(candidate: &Candidate, look: &Look) -> Result<Verdict, Missing> {
    if candidate.is_request_unseen() && !candidate.is_ending() {
        return Ok(Verdict::wait_for(candidate.id(), InstanceWait::SpotRequest));
    }
    look.knows_groups_of(candidate)?;
    let is_open =
        |group: &&Group| look.directory.policy(&group.id).is_some_and(|policy| closed(group, policy).is_none());
    let open = candidate.groups(&look.directory).filter(is_open);
    Ok(Verdict::of_each(open, |group| Verdict::proved(Proof::AsksFor(candidate.id().clone(), group.id.clone()))))
}

/// A warm pool is where Auto Scaling takes successors from.
fn its_members(group: &Group, look: &Look) -> Result<Verdict, Missing> {
    let is_member = |each: &&Rc<Candidate>| {
        !each.ports_in(group, &look.directory).is_empty()
            && !each.scaling.lifecycle().is_some_and(Lifecycle::is_in_a_warm_pool)
    };
    let members = look.read(&group.id, &[Need::GroupTags, Need::Newcomers])?.candidates.iter().filter(is_member);
    Ok(Verdict::of_each(members, |each| Verdict::proved(Proof::Member(each.id().clone()))))
}
