//! The groups that a request names. They may be newer than the reads of them, and so may the tags that lead to them.

use super::{InstanceWait, Look, Missing, Refusal, Verdict, Wait};
use crate::model::{Group, Selector, Unresolved};
use crate::plan::{Candidate, Need, Problem, ProblemKind, closed};

/// `None` if each of the groups is there, open, and asked for by the instance.
pub fn lacking(candidate: &Candidate, required: &[Selector], look: &Look) -> Option<Verdict> {
    let verdict = Verdict::of_each(required, |selector| {
        look.knows_groups_named(selector)?;
        let (id, entry) = (candidate.id(), selector.to_string());
        let refuse = |kind| Verdict::refuse(Refusal::CannotServe(Problem::new(kind).of(id)));
        Ok(match look.directory.resolve(selector, Some(&candidate.instance.account)) {
            Ok(groups) => Verdict::of_each(groups, |group| wants(candidate, group, look)),
            Err(Unresolved::Unknown | Unresolved::Unread) => Verdict::wait_for(id, InstanceWait::UnknownGroup(entry)),
            Err(Unresolved::Foreign) => refuse(ProblemKind::ForeignGroup { entry }),
            Err(Unresolved::Ambiguous(names)) => refuse(ProblemKind::AmbiguousName { entry, names }),
        })
    });
    (!verdict.is_done()).then_some(verdict)
}

fn wants(candidate: &Candidate, group: &Group, look: &Look) -> Result<Verdict, Missing> {
    look.read(&group.id, &[Need::GroupTags])?;
    let why_closed = look.directory.policy(&group.id).and_then(|policy| closed(group, policy));
    let is_wanted = why_closed.is_none() && !candidate.ports_in(group, &look.directory).is_empty();
    let wait = Wait::NotWanted { group: group.id.clone(), instance: candidate.id().clone(), why_closed };
    Ok(if is_wanted { Verdict::done() } else { Verdict::wait(wait) })
}
