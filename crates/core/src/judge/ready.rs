//! Ready: some group wants the instance, and each that does lists a target of its own that is as the group asks.

use std::collections::BTreeMap;
use std::time::Duration;

use super::findings::Findings;
use super::look::Assumed;
use super::{Depth, Ground, InstanceWait, ReadyTerms, Refusal, Release, TargetWait, Until, Wait, required};
use crate::model::{DRAIN_KEY, Drain, Endpoint, Group, GroupId, Health, InstanceId, Readiness, Target, Unfit};
use crate::plan::claim::WantedTargets;
use crate::plan::{
    Absence, Candidate, Decision, Departure, InstanceStatus, Problem, ProblemKind, Reason, Ruling, audit,
    bar_to_joining, closed, readiness,
};

/// Terraform attaches a further interface only once the instance runs.
const INTERFACE_COMES_WITHIN: Duration = Duration::from_secs(15 * 60);

pub fn examine(ids: &[InstanceId], terms: &ReadyTerms, findings: &mut Findings) {
    let (look, mut own) = (findings.look, Assumed::new());
    for id in ids {
        match look.instances.get(id) {
            Some(candidate) => _ = own.insert(id.clone(), after_its_drain(candidate, terms, findings).called_for()),
            None => findings.wait_for(id, InstanceWait::Unseen),
        }
    }
    if own.values().any(Candidate::depends_on_groups_tags) && !findings.has_every_groups_tags() {
        return;
    }
    let mut wanted: BTreeMap<&GroupId, (&Group, Vec<&Candidate>)> = BTreeMap::new();
    for candidate in own.values() {
        examine_instance(candidate, terms, findings);
        if candidate.status == InstanceStatus::Running || candidate.is_departing() {
            for group in candidate.groups(&look.directory) {
                wanted.entry(&group.id).or_insert((group, Vec::new())).1.push(candidate);
            }
        }
    }
    for (group, mut askers) in wanted.into_values() {
        askers.dedup_by_key(|candidate| candidate.id());
        examine_group(group, &askers, &own, terms, findings);
    }
}

/// Ends the instance's drain, if that is this request's to end, and gives the instance as it will then be.
fn after_its_drain(candidate: &Candidate, terms: &ReadyTerms, findings: &mut Findings) -> Candidate {
    let (id, own_tag) = (candidate.id(), candidate.instance.tags.get(DRAIN_KEY));
    let is_in_force = candidate.drain() != Drain::Off;
    // An own tag that drains no more is worth deleting, unless it hides the Spot request's.
    let is_litter = own_tag.is_some() && !candidate.may_hide_a_drain();
    let is_ours_to_end = match candidate.tagging.drain {
        _ if terms.back.contains(id) => false,
        Ok(Drain::Until(_)) => true,
        _ => terms.ends_any_drain,
    };
    if !is_ours_to_end || !(is_in_force || is_litter || candidate.tagging.drain.is_err()) {
        return candidate.clone();
    }
    let release = match own_tag {
        Some(value) if is_litter => Release::Delete(value.clone()),
        _ => Release::Override,
    };
    findings.releases.push((id.clone(), release));
    if is_in_force {
        findings.wait_for(id, InstanceWait::TagNotShown);
    }
    candidate.undrained()
}

fn examine_instance(candidate: &Candidate, terms: &ReadyTerms, findings: &mut Findings) {
    let (id, directory) = (candidate.id(), &findings.look.directory);
    if !findings.has_lenders_of(candidate) {
        return;
    }
    let problems = audit(candidate, directory);
    findings.problems.extend(problems.iter().cloned());
    if terms.until == Until::Written {
        return findings.prove(id, Ground::NothingToWrite);
    }
    match &candidate.status {
        _ if candidate.drain() == Drain::Indefinite && !candidate.instance.state.is_down() => {
            findings.refuse(Refusal::Departing(id.clone(), Departure::Drained));
        }
        InstanceStatus::Departing(_) if candidate.is_not_yet_in_service() => findings.wait_until_it_is_up(candidate),
        InstanceStatus::Departing(why) => findings.refuse(Refusal::Departing(id.clone(), why.clone())),
        InstanceStatus::Pending => findings.wait_until_it_is_up(candidate),
        _ if candidate.is_request_unseen() => findings.wait_for(id, InstanceWait::SpotRequest),
        // An entry that leads nowhere may be for one of these groups, so it is judged only afterwards.
        _ if !required::all_want(candidate, terms.groups, findings) => {}
        _ if !candidate.asks_for_a_group(directory) => match problems.into_iter().next() {
            None if terms.allows_no_group => findings.prove(id, Ground::NoGroup),
            hint => findings.refuse(Refusal::NoGroup(id.clone(), hint)),
        },
        _ if let Some(problem) = problems.into_iter().find(|each| is_about_an_entry(&each.kind)) => {
            findings.refuse(Refusal::CannotServe(problem));
        }
        InstanceStatus::NotInService(_) => findings.wait_until_it_is_up(candidate),
        InstanceStatus::TimedDrain(Absence::Until(end)) => {
            findings.wait_for(id, InstanceWait::DrainedUntil(Drain::Until(*end)));
        }
        InstanceStatus::TimedDrain(why) => findings.refuse(Refusal::Absent(id.clone(), why.clone())),
        InstanceStatus::Running => {}
    }
}

fn is_about_an_entry(kind: &ProblemKind) -> bool {
    !matches!(kind, ProblemKind::MisspeltKey(_) | ProblemKind::UnreadableDrain(_) | ProblemKind::AutoScalingDenied(_))
}

/// `askers` are those of the goal's instances that name the group, or that it selects.
fn examine_group(group: &Group, askers: &[&Candidate], own: &Assumed, terms: &ReadyTerms, findings: &mut Findings) {
    let directory = &findings.look.directory;
    let Some(listing) = findings.listing(&group.id, Depth::Tags) else { return };
    let everyone = listing.with(own);
    let decisions = listing.decide(group, directory, &everyone);
    let is_own = |decision: &&Decision| decision.instance.as_ref().is_some_and(|id| own.contains_key(id));
    let rests_on_others = |decision: &Decision| decision.needs_whole_group() || !decision.is_conclusive;
    if decisions.iter().filter(is_own).any(rests_on_others) && findings.listing(&group.id, Depth::Members).is_none() {
        return;
    }
    for candidate in askers {
        let place = Place { group, candidate, everyone: &everyone, decisions: &decisions };
        place.own_decisions().for_each(|decision| place.note(decision, terms.until, findings));
        if terms.until == Until::Settled && candidate.status == InstanceStatus::Running {
            place.examine(terms, findings);
        }
    }
}

/// One instance in one group that it asks for.
struct Place<'a> {
    group: &'a Group,
    candidate: &'a Candidate,
    everyone: &'a [&'a Candidate],
    decisions: &'a [Decision],
}

impl Place<'_> {
    fn own_decisions(&self) -> impl Iterator<Item = &Decision> {
        self.decisions.iter().filter(|decision| decision.instance.as_ref() == Some(self.candidate.id()))
    }

    /// Passes on a decision's problem or change.
    fn note(&self, decision: &Decision, until: Until, findings: &mut Findings) {
        let (group, id) = (&self.group.id, self.candidate.id());
        findings.problems.extend(decision.problem(group));
        let Some(change) = decision.change(group) else { return };
        if let Some(problem) = findings.refusal_by_elb(group, &change.target.endpoint) {
            findings.problems.insert(problem.clone());
            return;
        }
        if until == Until::Written {
            findings.wait(Wait::for_change(&change, id));
        }
        // Nothing is written on an assumption: EC2 must show the end of its drain first.
        if findings.look.instances[id].drain() == self.candidate.drain() {
            findings.due.push(change.clone());
        }
        findings.foreseen.push(change);
    }

    fn examine(&self, terms: &ReadyTerms, findings: &mut Findings) {
        let (group, directory) = (self.group, &findings.look.directory);
        let Some(policy) = directory.policy(&group.id) else { return };
        if let Some(why) = closed(group, policy) {
            // Where an entry leads here, the audit of the entries has judged that.
            if directory.selects(group, &self.candidate.instance) {
                findings.refuse(Refusal::CannotServe(self.problem(why)));
            }
            return;
        }
        let asked = match (bar_to_joining(group, policy), readiness(policy)) {
            (Some(why), _) | (_, Err(why)) => return findings.refuse(Refusal::CannotServe(self.problem(why))),
            (None, Ok(asked)) => asked,
        };
        let with_no_target = self.own_decisions().filter(|decision| decision.target.is_none());
        with_no_target.for_each(|decision| self.examine_problem(decision, findings));
        for target in WantedTargets::new(self.candidate, group, directory).targets {
            self.examine_target(&target.endpoint, asked, terms, findings);
        }
    }

    fn examine_target(&self, endpoint: &Endpoint, asked: Readiness, terms: &ReadyTerms, findings: &mut Findings) {
        let (group, id) = (&self.group.id, self.candidate.id());
        let wait =
            |state| Wait::Target { group: group.clone(), instance: id.clone(), endpoint: endpoint.clone(), state };
        let Some(decision) = self.decisions.iter().find(|decision| decision.endpoint() == Some(endpoint)) else {
            return findings.wait(wait(TargetWait::ToRegister));
        };
        if decision.health != Some(Health::Draining)
            && let Some(twin) = self.twin(decision, findings)
        {
            let (group, instance, endpoint) = (group.clone(), id.clone(), endpoint.clone());
            return findings.refuse(Refusal::Twin { group, instance, endpoint, twin });
        }
        match (&decision.ruling, decision.health) {
            (Ruling::Member, Some(Health::Healthy)) => match findings.look.lacks_a_streak(group, endpoint, asked) {
                None => findings.prove(id, Ground::Healthy(group.clone())),
                Some(wanted) if wanted < terms.timeout => findings.wait(wait(TargetWait::ToStayHealthy(wanted))),
                Some(wanted) => {
                    findings.refuse(Refusal::TooLittleTime { group: group.clone(), instance: id.clone(), wanted });
                }
            },
            (Ruling::Member, _) if asked == Readiness::Registered => {
                findings.prove(id, Ground::Registered(group.clone()));
            }
            (Ruling::Member, Some(Health::Unreached)) if !self.group.has_balancer() => {
                findings.problems.insert(self.problem(ProblemKind::NoHealthChecks));
                findings.prove(id, Ground::Registered(group.clone()));
            }
            (Ruling::Change(Reason::Arrival(_)), _) => match findings.refusal_by_elb(group, endpoint) {
                Some(problem) => findings.refuse(Refusal::CannotServe(problem.clone())),
                None => findings.wait(wait(TargetWait::ToRegister)),
            },
            (Ruling::Problem(kind), _) if !kind.is_hold() => self.examine_problem(decision, findings),
            (_, Some(health)) => findings.wait(wait(TargetWait::Listed(health, decision.elb_reason.clone()))),
            (_, None) => findings.wait(wait(TargetWait::ToRegister)),
        }
    }

    /// Another instance whose target this is, or may as well be.
    fn twin(&self, decision: &Decision, findings: &Findings) -> Option<InstanceId> {
        let owner = decision.instance.as_ref()?;
        if owner != self.candidate.id() {
            return Some(owner.clone());
        }
        if decision.is_conclusive {
            return None;
        }
        let asks_for_it_too = |other: &&&Candidate| {
            let targets = WantedTargets::new(other, self.group, &findings.look.directory).targets;
            let is_outside_too =
                |target: &Target| target.is_outside_vpc() && Some(&target.endpoint) == decision.endpoint();
            other.id() != owner && !other.instance.state.is_down() && targets.iter().any(is_outside_too)
        };
        self.everyone.iter().find(asks_for_it_too).map(|twin| twin.id().clone())
    }

    fn examine_problem(&self, decision: &Decision, findings: &mut Findings) {
        let Some(problem) = decision.problem(&self.group.id) else { return };
        let may_be_attached_next = matches!(problem.kind, ProblemKind::Unfit(Unfit::NoInterface(_)))
            && self.candidate.was_launched_within(INTERFACE_COMES_WITHIN);
        if may_be_attached_next || problem.kind.is_passing() || problem.kind.is_routine() {
            findings.wait(Wait::Passing(problem));
        } else {
            findings.refuse(Refusal::CannotServe(problem));
        }
    }

    fn problem(&self, kind: ProblemKind) -> Problem {
        Problem::new(kind).of(self.candidate.id()).within(&self.group.id)
    }
}
