//! The groups that a request names. They may be newer than the reads of them, and so may the tags that lead to them.

use super::findings::Findings;
use super::{Depth, InstanceWait, Refusal, Wait};
use crate::model::{Selector, Unresolved};
use crate::plan::{Candidate, Problem, ProblemKind, closed};

/// Whether each of the groups is there, open, and asked for by the instance. If not, that is a reason to wait.
pub fn all_want(candidate: &Candidate, required: &[Selector], findings: &mut Findings) -> bool {
    let lacking = required.iter().filter(|selector| !wants(candidate, selector, findings));
    lacking.count() == 0
}

fn wants(candidate: &Candidate, selector: &Selector, findings: &mut Findings) -> bool {
    let (id, directory) = (candidate.id(), &findings.look.directory);
    if matches!(selector, Selector::Label(_)) && !findings.has_every_groups_tags() {
        return false;
    }
    if !findings.has_lenders(|lender| directory.may_hide(lender, selector)) {
        return false;
    }
    let (entry, refusal) = (selector.to_string(), |kind| Refusal::CannotServe(Problem::new(kind).of(id)));
    let groups = match directory.resolve(selector, Some(&candidate.instance.account)) {
        Ok(groups) => groups,
        Err(why) => {
            match why {
                Unresolved::Unknown | Unresolved::Unread => findings.wait_for(id, InstanceWait::UnknownGroup(entry)),
                Unresolved::Foreign => findings.refuse(refusal(ProblemKind::ForeignGroup { entry })),
                Unresolved::Ambiguous(names) => findings.refuse(refusal(ProblemKind::AmbiguousName { entry, names })),
            }
            return false;
        }
    };
    let mut all_want_it = true;
    for group in groups {
        if findings.listing(&group.id, Depth::Tags).is_none() {
            all_want_it = false;
            continue;
        }
        let why_closed = directory.policy(&group.id).and_then(|policy| closed(group, policy));
        if why_closed.is_some() || candidate.ports_in(group, directory).is_empty() {
            all_want_it = false;
            findings.wait(Wait::NotWanted { group: group.id.clone(), instance: id.clone(), why_closed });
        }
    }
    all_want_it
}
