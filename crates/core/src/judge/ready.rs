//! Ready: some group wants the instance, and each that does lists a target of its own that is as the group asks.

use std::collections::BTreeSet;
use std::time::Duration;

use super::projection::{Assumed, ProjectedGroup, Projection};
use super::{InstanceWait, Look, Missing, Proof, Refusal, TargetWait, Until, Verdict, Wait, required};
use crate::model::{
    DRAIN_KEY, Drain, DrainNote, Endpoint, Group, Health, InstanceId, Readiness, Selector, TagWrite, Target, Unfit,
};
use crate::plan::claim::WantedTargets;
use crate::plan::{
    Absence, Candidate, Decision, Departure, InstanceStatus, Need, Problem, ProblemKind, Reason, Ruling, audit,
    bar_to_joining, closed, directory_needs, readiness,
};

/// Terraform attaches a further interface only once the instance runs.
const INTERFACE_COMES_WITHIN: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Copy)]
pub struct ReadyTerms<'a> {
    pub until: Until,
    pub asker: Asker<'a>,
    pub allows_no_group: bool,
    /// The groups that must want each instance, whatever its tags say so far.
    pub groups: &'a [Selector],
    /// How long the request may wait in all. The gate fills it in.
    pub timeout: Duration,
    /// The instances whose drain this request has seen end, so that any later drain is someone else's. The same.
    pub released: &'a BTreeSet<InstanceId>,
}

/// Who asks, which decides the drains that the request may end.
#[derive(Clone, Copy)]
pub enum Asker<'a> {
    /// It ends timed drains, and waits for a roll.
    Gate,
    /// They end any drain, and need force against a roll.
    Person { is_forced: bool },
    /// A roll that has had the instance out. It ends the drains that have one of these notes.
    Roll(&'a [DrainNote]),
    /// A roll that waits for a successor. It leaves alone what may be a reclaim, a scale-in or another tool's work.
    RollOfItsPredecessor,
    /// Terraform, before it sends traffic to a new group. It ends no drain, and waits for no instance that is out.
    ForNewGroups,
    /// A roll that has seen it ready before, and so asks for no time in good health again.
    Watch,
}

impl ReadyTerms<'_> {
    pub const GATE: Self = Self {
        until: Until::Settled,
        asker: Asker::Gate,
        allows_no_group: false,
        groups: &[],
        timeout: Duration::MAX,
        released: &BTreeSet::new(),
    };
}

/// A floor may be keeping the last instances in their old group despite timed drains. The new one needs them back then.
pub fn those_asked<'i>(ids: &'i [InstanceId], terms: &ReadyTerms, look: &Look) -> Vec<&'i InstanceId> {
    let without = |is_out: fn(&Candidate) -> bool| {
        Vec::from_iter(ids.iter().filter(|id| !look.instances.get(id).is_some_and(|each| is_out(each))))
    };
    match terms.asker {
        Asker::ForNewGroups if without(Candidate::is_leaving).is_empty() => without(Candidate::is_departing),
        Asker::ForNewGroups => without(Candidate::is_leaving),
        _ => ids.iter().collect(),
    }
}

pub fn judge_each<'a>(asked: impl Iterator<Item = (&'a InstanceId, ReadyTerms<'a>)>, look: &Look) -> Vec<Verdict> {
    let asked = Vec::from_iter(asked);
    let assume = |(id, terms): &(&InstanceId, ReadyTerms)| {
        let read = look.instances.get(id)?;
        let released = release(read, terms).map_or_else(|| (**read).clone(), |write| read.released(&write));
        let is_called = !matches!(terms.asker, Asker::RollOfItsPredecessor | Asker::ForNewGroups | Asker::Watch);
        Some(((*id).clone(), if is_called { released.called_for() } else { released.awaited() }))
    };
    let (own, no_others) = (Assumed::from_iter(asked.iter().filter_map(assume)), Assumed::new());
    let projection = &Projection::new(look, &own, &no_others);
    let verdict = |(id, terms): &(&InstanceId, ReadyTerms)| match own.get(id) {
        Some(candidate) => drain_has_ended(&look.instances[id], terms).and(is_ready(candidate, terms, projection)),
        None => Verdict::wait_for(id, InstanceWait::Unseen),
    };
    asked.iter().map(verdict).collect()
}

/// The write that ends the instance's drain, if that is this request's to end.
fn release(candidate: &Candidate, terms: &ReadyTerms) -> Option<TagWrite> {
    let (is_in_a_roll, is_released) = (candidate.roll_mark().is_some(), terms.released.contains(candidate.id()));
    let is_ours_to_end = match terms.asker {
        Asker::Gate => match candidate.tagging.drain {
            _ if is_released || is_in_a_roll => false,
            Ok(Drain::Until(_)) => true,
            Ok(Drain::Off) => candidate.has_a_last_drain(),
            Ok(Drain::Indefinite) | Err(_) => false,
        },
        Asker::Person { is_forced } => !is_released && (is_forced || !is_in_a_roll),
        Asker::Roll(marks) => candidate.drain_note().is_some_and(|note| marks.contains(note)),
        Asker::RollOfItsPredecessor | Asker::ForNewGroups | Asker::Watch => false,
    };
    match candidate.instance.tags.get(DRAIN_KEY) {
        _ if !is_ours_to_end => None,
        _ if let (Asker::Person { .. }, Some(tag)) = (terms.asker, candidate.tag_that_ends_its_maintenance()) => {
            Some(TagWrite::Set(tag))
        }
        _ if candidate.needs_its_drain_tag() => None,
        // The roll has given back what its mark had replaced, and this read may be from before that.
        Some(value) if is_in_a_roll && matches!(terms.asker, Asker::Roll(_)) => Some(TagWrite::DeleteIf(value.clone())),
        // Even a tag that drains no more is worth deleting, unless it hides the Spot request's.
        Some(value) if !candidate.may_hide_a_drain() => Some(TagWrite::DeleteIf(value.clone())),
        _ if candidate.drain() != Drain::Off || candidate.tagging.drain.is_err() => Some(TagWrite::set(Drain::Off)),
        _ => None,
    }
}

/// Takes the instance as it was read.
fn drain_has_ended(candidate: &Candidate, terms: &ReadyTerms) -> Verdict {
    let Some(write) = release(candidate, terms) else { return Verdict::done() };
    let (id, is_in_force) = (candidate.id(), !are_out_alike(candidate, &candidate.released(&write)));
    let verdict = if is_in_force { Verdict::wait_for(id, InstanceWait::TagNotShown) } else { Verdict::done() };
    Verdict { releases: [(id.clone(), write)].into(), ..verdict }
}

fn are_out_alike(one: &Candidate, other: &Candidate) -> bool {
    one.drain() == other.drain() && one.maintenance().eq(other.maintenance())
}

fn is_ready(candidate: &Candidate, terms: &ReadyTerms, projection: &Projection) -> Verdict {
    let (id, look) = (candidate.id(), projection.look);
    let has_targets_to_judge = candidate.status == InstanceStatus::Running || candidate.is_departing();
    let groups = candidate.groups(&look.directory).filter(|_| has_targets_to_judge);
    let in_groups = Verdict::of_each(groups, |group| {
        let projected = projection.group(&group.id, &[Need::GroupTags, Need::Targets])?;
        Pair { candidate, group, projected, terms, look }.verdict()
    });
    let verdict = Verdict::from(can_serve(candidate, terms, look)).and(in_groups);
    let is_proved = verdict.proofs.iter().any(|proof| matches!(proof, Proof::Ready(_) | Proof::NoGroup(_)));
    // Having found nothing to wait for is no proof.
    if verdict.is_done() && terms.until == Until::Settled && !is_proved {
        return verdict.and(Verdict::refuse(Refusal::NoGroup(id.clone(), None)));
    }
    verdict
}

/// What the instance and its tags say by themselves.
fn can_serve(candidate: &Candidate, terms: &ReadyTerms, look: &Look) -> Result<Verdict, Missing> {
    look.knows_groups_of(candidate)?;
    let (id, problems) = (candidate.id(), audit(candidate, &look.directory));
    let verdict = match &candidate.status {
        _ if let (Some(mark), Asker::Person { is_forced: false }) = (candidate.roll_mark(), terms.asker) => {
            Verdict::refuse(Refusal::InRoll(id.clone(), mark.roll))
        }
        _ if terms.until == Until::Written => Verdict::done(),
        // Its command may have stopped it for a while.
        _ if let Some(mark) = candidate.roll_mark().filter(|_| !candidate.is_ending()) => {
            Verdict::wait_for(id, InstanceWait::InRoll(mark))
        }
        _ if candidate.drain() == Drain::Indefinite && !candidate.instance.state.is_down() => {
            Verdict::refuse(Refusal::Departing(id.clone(), Departure::Drained(candidate.tagging.drain_note.clone())))
        }
        InstanceStatus::Departing(_) if candidate.is_not_yet_in_service() => Verdict::wait_until_it_is_up(candidate),
        InstanceStatus::Departing(why) => Verdict::refuse(Refusal::Departing(id.clone(), why.clone())),
        InstanceStatus::Pending => Verdict::wait_until_it_is_up(candidate),
        _ if candidate.is_request_unseen() => Verdict::wait_for(id, InstanceWait::SpotRequest),
        // An entry that leads nowhere may be for one of these groups, so it is judged only afterwards.
        _ if let Some(lacking) = required::lacking(candidate, terms.groups, look) => lacking,
        _ if !candidate.asks_for_a_group(&look.directory) => match problems.first() {
            // The read that failed might have shown it to be leaving.
            None if terms.allows_no_group && candidate.failed_read().is_some() => {
                Verdict::wait_until_it_is_up(candidate)
            }
            None if terms.allows_no_group => Verdict::proved(Proof::NoGroup(id.clone())),
            hint => Verdict::refuse(Refusal::NoGroup(id.clone(), hint.cloned())),
        },
        _ if let Some(problem) = problems.iter().find(|each| is_about_an_entry(&each.kind)) => {
            Verdict::refuse(Refusal::CannotServe(problem.clone()))
        }
        InstanceStatus::NotInService(_) => Verdict::wait_until_it_is_up(candidate),
        InstanceStatus::TimedDrain(Absence::Until(end, _)) => {
            Verdict::wait_for(id, InstanceWait::DrainedUntil(Drain::Until(*end)))
        }
        InstanceStatus::TimedDrain(why) => Verdict::refuse(Refusal::Absent(id.clone(), why.clone())),
        InstanceStatus::Running => Verdict::done(),
    };
    Ok(verdict.reporting(problems))
}

fn is_about_an_entry(kind: &ProblemKind) -> bool {
    !matches!(kind, ProblemKind::MisspeltKey(_) | ProblemKind::UnreadableDrain(_) | ProblemKind::AutoScalingDenied(_))
}

/// One instance in one group that it asks for.
struct Pair<'a, 'p> {
    candidate: &'a Candidate,
    group: &'a Group,
    projected: &'a ProjectedGroup<'p>,
    terms: &'a ReadyTerms<'a>,
    look: &'a Look,
}

impl Pair<'_, '_> {
    fn own_decisions(&self) -> impl Iterator<Item = &Decision> {
        self.projected.decisions_about(self.candidate.id())
    }

    fn verdict(&self) -> Result<Verdict, Missing> {
        if self.own_decisions().any(|decision| decision.needs_whole_group() || !decision.is_conclusive) {
            self.look.read(&self.group.id, &[Need::Members])?;
        }
        if self.own_decisions().any(|decision| matches!(decision.ruling, Ruling::Change(Reason::Removal(_)))) {
            let needs = directory_needs(self.projected.snapshot(), self.projected.decisions());
            needs.iter().try_for_each(|need| self.look.has_tried(need))?;
        }
        let written = Verdict::of_each(self.own_decisions(), |decision| self.is_written(decision));
        let must_be_ready = self.terms.until == Until::Settled && self.candidate.status == InstanceStatus::Running;
        Ok(if must_be_ready { written.and(self.is_ready()) } else { written })
    }

    /// Passes on a decision's problem or change.
    fn is_written(&self, decision: &Decision) -> Verdict {
        let Some(change) = self.projected.change(decision) else {
            return Verdict::done().reporting(decision.problem(&self.group.id));
        };
        if let Some(problem) = self.look.memory.refusal_by_elb(&self.group.id, &change.target.endpoint) {
            return Verdict::done().reporting([problem.clone()]);
        }
        let verdict = match (self.terms.until, &change.reason) {
            (Until::Settled, _) => Verdict::done(),
            (Until::Written, Reason::Arrival(_)) => self.wait(&change.target.endpoint, TargetWait::ToRegister),
            (Until::Written, _) => self.wait(&change.target.endpoint, TargetWait::ToDeregister),
        };
        // Nothing is written on an assumption: EC2 must show the end of its drain first.
        let is_shown = are_out_alike(&self.look.instances[self.candidate.id()], self.candidate);
        Verdict { due: is_shown.then(|| change.clone()).into_iter().collect(), foreseen: [change].into(), ..verdict }
    }

    fn is_ready(&self) -> Verdict {
        let (group, directory) = (self.group, &self.look.directory);
        let cannot_serve = |why| Verdict::refuse(Refusal::CannotServe(self.problem(why)));
        let Some(policy) = directory.policy(&group.id) else { return cannot_serve(ProblemKind::NotOptedIn) };
        let asked = match (closed(group, policy), bar_to_joining(group, policy), readiness(policy)) {
            // An entry leads here, and the audit of the entries judges that.
            (Some(_), ..) if !directory.selects(group, &self.candidate.instance) => return Verdict::done(),
            (Some(why), ..) | (_, Some(why), _) | (.., Err(why)) => return cannot_serve(why),
            (None, None, Ok(asked)) => asked,
        };
        let with_no_target = self.own_decisions().filter(|decision| decision.target.is_none());
        let targets = WantedTargets::new(self.candidate, group, directory).targets;
        Verdict::of_each(with_no_target.filter_map(|decision| decision.problem(&group.id)), |each| self.despite(each))
            .and(Verdict::of_each(&targets, |target| self.target_is_ready(&target.endpoint, asked)))
    }

    fn target_is_ready(&self, endpoint: &Endpoint, asked: Readiness) -> Verdict {
        let (group, instance) = (self.group.id.clone(), self.candidate.id().clone());
        let ready = Verdict::proved(Proof::Ready(instance.clone()));
        let Some(decision) = self.projected.decision_on(endpoint) else {
            return self.wait(endpoint, TargetWait::ToRegister);
        };
        if decision.health != Some(Health::Draining)
            && let Some(twin) = self.twin(decision)
        {
            return Verdict::refuse(Refusal::Twin { group, instance, endpoint: endpoint.clone(), twin });
        }
        match (&decision.ruling, decision.health) {
            (Ruling::Member, Some(Health::Healthy)) if matches!(self.terms.asker, Asker::Watch) => ready,
            (Ruling::Member, Some(Health::Healthy)) => match self.look.lacks_a_streak(&group, endpoint, asked) {
                None => ready,
                Some(wanted) if wanted < self.terms.timeout => self.wait(endpoint, TargetWait::ToStayHealthy(wanted)),
                Some(wanted) => Verdict::refuse(Refusal::TooLittleTime { group, instance, wanted }),
            },
            (Ruling::Member, _) if asked == Readiness::Registered => ready,
            (Ruling::Member, Some(Health::Unreached)) if !self.group.has_balancer() => {
                ready.reporting([self.problem(ProblemKind::NoHealthChecks)])
            }
            (Ruling::Change(Reason::Arrival(_)), _) => match self.look.memory.refusal_by_elb(&group, endpoint) {
                Some(problem) => Verdict::refuse(Refusal::CannotServe(problem.clone())),
                None => self.wait(endpoint, TargetWait::ToRegister),
            },
            (Ruling::Problem(ProblemKind::DrainNotCancelled), _) => {
                self.wait(endpoint, TargetWait::Listed(Health::Draining, None))
            }
            _ if let Some(problem) = decision.problem(&group).filter(|each| !each.kind.is_hold()) => {
                self.despite(problem)
            }
            (_, Some(health)) => self.wait(endpoint, TargetWait::Listed(health, decision.elb_reason.clone())),
            (_, None) => self.wait(endpoint, TargetWait::ToRegister),
        }
    }

    /// Another instance whose target this is, or may as well be.
    fn twin(&self, decision: &Decision) -> Option<InstanceId> {
        let owner = decision.instance.as_ref()?;
        if owner != self.candidate.id() {
            return Some(owner.clone());
        }
        if decision.is_conclusive {
            return None;
        }
        let asks_for_it_too = |other: &&&Candidate| {
            let targets = WantedTargets::new(other, self.group, &self.look.directory).targets;
            let is_outside_too =
                |target: &Target| target.is_outside_vpc() && Some(&target.endpoint) == decision.endpoint();
            other.id() != owner && !other.instance.state.is_down() && targets.iter().any(is_outside_too)
        };
        self.projected.everyone.iter().find(asks_for_it_too).map(|twin| twin.id().clone())
    }

    /// A problem that keeps the instance out is waited for only if it can end by itself.
    fn despite(&self, problem: Problem) -> Verdict {
        let may_be_attached_next = matches!(problem.kind, ProblemKind::Unfit(Unfit::NoInterface(_)))
            && self.candidate.was_launched_within(INTERFACE_COMES_WITHIN);
        if may_be_attached_next || problem.kind.is_passing() || problem.kind.is_routine() {
            Verdict::wait(Wait::Passing(problem))
        } else {
            Verdict::refuse(Refusal::CannotServe(problem))
        }
    }

    fn wait(&self, endpoint: &Endpoint, state: TargetWait) -> Verdict {
        let (group, instance) = (self.group.id.clone(), self.candidate.id().clone());
        Verdict::wait(Wait::Target { group, instance, endpoint: endpoint.clone(), state })
    }

    fn problem(&self, kind: ProblemKind) -> Problem {
        Problem::new(kind).of(self.candidate.id()).within(&self.group.id)
    }
}
