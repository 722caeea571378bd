//! Collects what the judge finds, and turns it into one answer.

use std::collections::BTreeSet;

use super::{Answer, Depth, Ground, InstanceWait, Judgement, Listing, Look, LookNeed, Proof, Refusal, Release, Wait};
use crate::model::{Endpoint, Fault, GroupId, InstanceId};
use crate::plan::{Candidate, Change, Lookup, Problem};

pub struct Findings<'a> {
    pub look: &'a Look,
    pub proofs: Vec<Proof>,
    pub releases: Vec<(InstanceId, Release)>,
    pub due: Vec<Change>,
    pub foreseen: Vec<Change>,
    pub problems: BTreeSet<Problem>,
    pub cleared: Vec<(GroupId, InstanceId)>,
    waits: Vec<Wait>,
    refusal: Option<Refusal>,
}

impl<'a> Findings<'a> {
    pub fn new(look: &'a Look) -> Self {
        let (proofs, releases, due, foreseen, problems, cleared, waits) = Default::default();
        Self { look, proofs, releases, due, foreseen, problems, cleared, waits, refusal: None }
    }

    pub fn prove(&mut self, id: &InstanceId, ground: Ground) {
        self.proofs.push(Proof::Of(id.clone(), ground));
    }

    pub fn wait(&mut self, wait: Wait) {
        self.waits.push(wait);
    }

    pub fn wait_for(&mut self, id: &InstanceId, why: InstanceWait) {
        self.wait(Wait::Instance(id.clone(), why));
    }

    pub fn is_waiting(&self) -> bool {
        !self.waits.is_empty()
    }

    /// Whether some wait ends by a read or a write of the gate's own.
    pub fn has_work_at_hand(&self) -> bool {
        self.waits.iter().any(|wait| !wait.takes_time())
    }

    pub fn has_needs(&self) -> bool {
        self.waits.iter().any(|wait| matches!(wait, Wait::NotRead(_)))
    }

    pub fn refuse(&mut self, refusal: Refusal) {
        self.refusal.get_or_insert(refusal);
    }

    pub fn fail(&mut self, group: Option<&GroupId>, fault: &Fault) {
        let wait = Wait::Failed { group: group.cloned(), fault: fault.clone() };
        if !fault.is_worth_waiting_out() {
            self.refuse(Refusal::Failed(fault.clone()));
        } else {
            self.wait_once(wait);
        }
    }

    /// For a reason that several instances can share.
    pub fn wait_once(&mut self, wait: Wait) {
        if !self.waits.contains(&wait) {
            self.wait(wait);
        }
    }

    /// For an instance that is pending, or that no read shows in service.
    pub fn wait_until_it_is_up(&mut self, candidate: &Candidate) {
        match &candidate.scaling {
            _ if candidate.is_pending() => self.wait_for(candidate.id(), InstanceWait::Pending),
            _ if let Some(fault) = candidate.failed_read() => self.fail(None, fault),
            Lookup::Failed(fault) => self.fail(None, fault),
            read => self.wait_for(candidate.id(), InstanceWait::NotInService(read.lifecycle().cloned())),
        }
    }

    /// The only way to a group's targets. If they have not been read to this depth, that is a reason to wait.
    pub fn listing(&mut self, group: &GroupId, depth: Depth) -> Option<&'a Listing> {
        match self.look.groups.get(group) {
            Some(Ok(listing)) if listing.depth >= depth => return Some(listing),
            Some(Err(fault)) => self.fail(Some(group), fault),
            _ => self.wait(Wait::NotRead(LookNeed::Group(group.clone(), depth))),
        }
        None
    }

    /// Whether the tags of all our own groups have been read. If not, that is a reason to wait.
    pub fn has_every_groups_tags(&mut self) -> bool {
        let Look { directory, groups, .. } = self.look;
        let unread = Vec::from_iter(directory.groups_in(None).filter(|group| directory.policy(&group.id).is_none()));
        for group in &unread {
            match groups.get(&group.id) {
                Some(Err(fault)) => self.fail(Some(&group.id), fault),
                _ => {
                    self.wait(Wait::NotRead(LookNeed::EveryGroupsTags));
                    break;
                }
            }
        }
        unread.is_empty()
    }

    /// Whether each lender that may matter has been read. If not, that is a reason to wait.
    pub fn has_lenders(&mut self, may_matter: impl Fn(&str) -> bool) -> bool {
        let Look { directory, failed_lenders, .. } = self.look;
        let unread = Vec::from_iter(directory.unread_lenders().filter(|lender| may_matter(lender)));
        for &lender in &unread {
            match failed_lenders.get(lender) {
                Some(fault) => self.fail(None, fault),
                None => self.wait_once(Wait::NotRead(LookNeed::Lender(lender.clone()))),
            }
        }
        unread.is_empty()
    }

    /// The same, for the lenders that may have a group which this instance asks for.
    pub fn has_lenders_of(&mut self, candidate: &Candidate) -> bool {
        let directory = &self.look.directory;
        self.has_lenders(|lender| candidate.may_ask_more_of(lender, directory))
    }

    pub fn refusal_by_elb(&self, group: &GroupId, endpoint: &Endpoint) -> Option<&'a Problem> {
        self.look
            .refused
            .iter()
            .find(|each| each.group.as_ref() == Some(group) && each.endpoint.as_ref() == Some(endpoint))
    }

    pub fn conclude(mut self, instances: &[InstanceId]) -> Judgement {
        let need = |wait: &Wait| if let Wait::NotRead(need) = wait { Some(need.clone()) } else { None };
        let needs = self.waits.iter().filter_map(need).collect();
        if self.look.is_paused {
            (self.releases, self.due) = Default::default();
            if let Some(wait) = self.waits.iter().find(|wait| wait.leads_to_a_write()) {
                self.refuse(Refusal::Paused(Box::new(wait.clone())));
            }
        }
        let proved = self.proofs.iter().filter_map(|proof| if let Proof::Of(id, _) = proof { Some(id) } else { None });
        let proved: BTreeSet<&InstanceId> = proved.collect();
        let attribute = |problem: Problem| {
            let candidate = problem.instance.as_ref().and_then(|id| self.look.instances.get(id));
            problem.attributed(&self.look.directory, candidate.map(AsRef::as_ref))
        };
        let problems = self.problems.into_iter().map(attribute).collect();
        let answer = match (self.refusal, instances.iter().find(|id| !proved.contains(id))) {
            (Some(Refusal::CannotServe(problem)), _) => Answer::Refuse(Refusal::CannotServe(attribute(problem))),
            (Some(Refusal::Stays(problem)), _) => Answer::Refuse(Refusal::Stays(attribute(problem))),
            (Some(refusal), _) => Answer::Refuse(refusal),
            _ if !self.waits.is_empty() => Answer::Wait(self.waits),
            // Having found nothing to wait for is no proof.
            (None, Some(id)) => Answer::Refuse(Refusal::NoGroup(id.clone(), None)),
            (None, None) => Answer::Done(self.proofs),
        };
        let Self { releases, due, foreseen, cleared, .. } = self;
        Judgement { answer, needs, releases, due, foreseen, problems, cleared }
    }
}
