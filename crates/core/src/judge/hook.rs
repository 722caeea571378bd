//! What becomes of a termination hook after one look at its instance.

use super::Verdict;
use crate::model::{Fault, FaultKind};
use crate::plan::{Candidate, Problem};

pub enum HookStep {
    Complete,
    Wait,
    Report(Box<Problem>),
    Fail(Fault),
}

impl HookStep {
    pub fn after(verdict: &Verdict, candidate: &Candidate) -> Self {
        match (verdict.fault(), verdict.refusal()) {
            // The next sweep goes on with the search of the groups, but finds only a tagged instance.
            (Some(fault), _) if fault.kind == FaultKind::OutOfTime && candidate.tagging.tagged => Self::Wait,
            (Some(fault), _) => Self::Fail(fault.clone()),
            (None, Some(refusal)) => Self::Report(Box::new(refusal.as_problem())),
            (None, None) if verdict.is_done() => Self::Complete,
            (None, None) => Self::Wait,
        }
    }
}
