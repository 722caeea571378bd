//! Whether waiting can help an instance to serve, or a group to rise above its floor.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::{Candidate, Decision, Departure, InstanceStatus, Problem, ProblemKind, Reason, Verdict};
use crate::model::{Directory, Drain, Group, Health, Phase};

/// What keeps an instance from serving for as long as nobody acts, with the fix.
pub fn obstacle(candidate: &Candidate, directory: &Directory, problems: &BTreeSet<Problem>) -> Option<String> {
    let mut own = problems.iter().filter(|problem| problem.instance.as_ref() == Some(candidate.id()));
    let with_fix = |why: &Departure| format!("{why}; {}", why.fix(candidate.id()));
    match &candidate.status {
        InstanceStatus::Departing(_) if candidate.is_not_yet_in_service() => {
            (candidate.tagging.drain == Ok(Drain::Indefinite)).then(|| with_fix(&Departure::Drained))
        }
        InstanceStatus::Departing(why) => Some(with_fix(why)),
        InstanceStatus::Pending => None,
        _ if candidate.is_request_unseen() => None,
        _ if !candidate.asks_for_a_group(directory) => {
            let hint = own.next().map_or("list its groups in its groups tag".into(), Problem::explanation);
            Some(format!("it names no group; {hint}"))
        }
        _ => own.find(|problem| keeps_from_serving(&problem.kind)).map(Problem::explanation),
    }
}

fn keeps_from_serving(kind: &ProblemKind) -> bool {
    let is_beside_the_point = matches!(kind, ProblemKind::MisspeltKey(_) | ProblemKind::UnreadableDrain(_));
    !is_beside_the_point && !kind.is_hold() && !kind.is_routine() && !kind.is_passing()
}

/// Whether an instance that belongs in the group is starting, being registered or in its first health checks.
pub fn is_member_on_its_way(
    group: &Group,
    directory: &Directory,
    candidates: &[Rc<Candidate>],
    decisions: &[Decision],
) -> bool {
    let is_starting = |each: &Rc<Candidate>| {
        matches!(each.status, InstanceStatus::Pending | InstanceStatus::NotInService(Phase::Launching))
            && !each.ports_in(group, directory).is_empty()
    };
    let is_joining = |decision: &Decision| match decision.verdict {
        Verdict::Member => decision.health == Some(Health::Initial),
        Verdict::Change(Reason::Arrival(_)) => true,
        _ => false,
    };
    candidates.iter().any(is_starting) || decisions.iter().any(is_joining)
}
