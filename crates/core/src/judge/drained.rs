//! Drained: no group of ours lists the instance, even as draining, and its tag keeps it out.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::drain::Stage;
use super::projection::{Assumed, ProjectedGroup, Projection};
use super::search::{is_ours, search};
use super::{
    DrainKind, DrainState, InstanceWait, Look, Missing, Proof, Refusal, TargetWait, Verdict, Wait, held, tag, takeover,
};
use crate::model::{Drain, Group, Health, Host, InstanceId, Registration, State};
use crate::plan::{
    Candidate, Decision, Hold, InstanceStatus, Lookup, Need, Owner, Ownership, Problem, ProblemKind, Reason, Removal,
    Ruling, audit, closed,
};

pub fn judge(drain: &DrainState, look: &Look) -> Verdict {
    let (ids, kind) = (drain.ids(), drain.request.kind);
    let is_to_drain = |each: &&Rc<Candidate>| {
        let is_taken_over = drain.request.gate.is_some_and(|gate| takeover::is_taken_from(gate, each));
        each.instance.state < State::ShuttingDown && !is_taken_over
    };
    let to_drain = ids.iter().filter_map(|id| look.instances.get(id)).filter(is_to_drain);
    let own = Assumed::from_iter(to_drain.map(|each| (each.id().clone(), drain.assume(each, look.now))));
    let later = if kind == DrainKind::ForARoll { later_in_line(&own, look) } else { Assumed::new() };
    let judge = Judge { drain, look, projection: &Projection::new(look, &own, &later) };
    let where_they_ask_to_be = Verdict::of_each(ids, |id| match (look.instances.get(id), own.get(id)) {
        (None, _) if look.memory.must_be_listed(id, look.now) => Ok(Verdict::wait_for(id, InstanceWait::Unseen)),
        (None, _) => judge.unseen(id),
        // It has ended, or it stays under another gate.
        (Some(_), None) => Ok(Verdict::done()),
        (Some(read), _) if kind == DrainKind::ForAHook && !read.is_departing() => {
            Ok(Verdict::wait_for(id, InstanceWait::NotLeaving))
        }
        (Some(read), Some(candidate)) => Ok(judge.in_its_groups(candidate).and(tag::is_as_set(read, drain, look.now))),
    });
    // A search can take minutes. It comes first, since every floor is judged before anything is written. But no floor
    // holds a drain for good that is under way, and a hook is asked about by every sweep.
    let searches_last = kind == DrainKind::ForAHook || (drain.tags.are_for_good() && drain.stage() == Stage::Removal);
    if searches_last && !where_they_ask_to_be.is_done() {
        return where_they_ask_to_be;
    }
    // Groups that cannot refuse the drain are not worth a search while a floor may hold it.
    let may_be_held = where_they_ask_to_be.waits().any(|wait| wait.is_a_hold() || matches!(wait, Wait::Missing(_)));
    let seeks_anothers = drain.is_for_work() && !(drain.request.allows_other_groups && may_be_held);
    let elsewhere = Verdict::of_each(own.values(), |candidate| judge.elsewhere(candidate, seeks_anothers));
    let verdict = where_they_ask_to_be.and(elsewhere).and(held::if_asked_for_now(drain, look, &own, &later));
    // What kept an instance out when the look began may be gone: a roll takes its mark away when its command ends.
    let still_holds = Verdict::of_each(ids, |id| look.knows_no_better(id).map(|()| Verdict::done()));
    if verdict.is_done() { verdict.and(still_holds) } else { verdict }
}

/// A floor holds all of the drains for maintenance that overlap, and so a roll takes such instances in turn: the others
/// count as staying. That is safe only if the roll's own counted as leaving already, so that its tag frees no other.
fn later_in_line(own: &Assumed, look: &Look) -> Assumed {
    if !own.values().all(|each| each.is_out_for_maintenance() || each.is_departing()) {
        return Assumed::new();
    }
    let members = look.groups.values().flat_map(|read| &read.candidates);
    members.filter_map(|each| Some((each.id().clone(), each.before_its_maintenance()?))).collect()
}

struct Judge<'a> {
    drain: &'a DrainState<'a>,
    look: &'a Look,
    projection: &'a Projection<'a>,
}

impl Judge<'_> {
    fn in_its_groups(&self, candidate: &Candidate) -> Verdict {
        let all_are_known = self.look.knows_groups_of(candidate).map(|()| Verdict::done());
        let groups = || candidate.groups(&self.look.directory);
        // What ELB lists is worth knowing even where the rest of the group could not be read.
        let reads = groups().filter_map(|group| self.look.groups.get(&group.id));
        let listed = reads
            .flat_map(|read| read.targets_at(candidate).map(|it| Proof::Listed(read.group.id.clone(), it.clone())));
        Verdict::of_each(groups(), |group| self.pair(candidate, group))
            .and(Verdict::of_each(listed, Verdict::proved))
            .and(all_are_known)
    }

    fn elsewhere(&self, candidate: &Candidate, seeks_anothers: bool) -> Result<Verdict, Missing> {
        self.look.knows_every_group()?;
        let directory = &self.look.directory;
        let its_own = BTreeSet::from_iter(candidate.groups(directory).map(|group| &group.id));
        let is_sought = |group: &Group| seeks_anothers && group.has_balancer() && group.could_hold(&candidate.instance);
        let mut groups = Vec::from_iter(directory.groups().map(|group| (group, is_ours(group, candidate, self.look))));
        groups.retain(|(group, is_ours)| !its_own.contains(&group.id) && (*is_ours || is_sought(group)));
        groups.sort_by_key(|(_, is_ours)| !is_ours);
        let found = search(&groups, candidate.id(), (self.drain, self.look), |group, is_ours| match is_ours {
            true => self.pair(candidate, group),
            false => self.in_anothers(candidate, group),
        });
        // A group that cannot be written matters only if it lists the instance, and its verdict then says so.
        let mistakes = audit(candidate, directory).into_iter().filter(|problem| problem.group.is_none());
        Ok(found.reporting(mistakes))
    }

    /// EC2 does not list an instance that ended long ago, nor for a moment one that is new. ELB tells them apart.
    fn unseen(&self, id: &InstanceId) -> Result<Verdict, Missing> {
        self.look.knows_own_tags()?;
        let directory = &self.look.directory;
        let by_id = directory.groups_in(None).filter(|it| directory.has_a_key_of_ours(it) && !it.holds_addresses());
        let is_up = |listed: &Registration| {
            listed.target.endpoint.host == Host::Instance(id.clone())
                && !matches!(listed.health, Health::Unused | Health::Unreached | Health::Draining)
        };
        Ok(search(&Vec::from_iter(by_id.map(|group| (group, true))), id, (self.drain, self.look), |group, _| {
            Ok(match self.look.read(&group.id, &[Need::Targets])?.targets.iter().any(is_up) {
                true => Verdict::wait_for(id, InstanceWait::Unseen),
                false => Verdict::proved(Proof::NotListed(group.id.clone(), id.clone())),
            })
        }))
    }

    /// The verdict on one instance in one group of ours.
    fn pair(&self, candidate: &Candidate, group: &Group) -> Result<Verdict, Missing> {
        let (id, projected) = (candidate.id(), self.projection.group(&group.id, &[Need::Targets])?);
        let targets = targets_of(candidate, projected);
        if targets.iter().any(|listed| listed.health != Health::Draining) {
            self.projection.group(&group.id, &[Need::GroupTags, Need::Members])?;
        }
        let absence = targets.is_empty().then(|| Proof::NotListed(group.id.clone(), id.clone()));
        let of_target = |listed| ItsTarget { judge: self, projected, candidate, listed }.verdict();
        let verdict = Verdict::of_each(absence, Verdict::proved).and(Verdict::of_each(targets, of_target));
        let names_it = !candidate.ports_in(group, &self.look.directory).is_empty();
        let would_return = names_it && !verdict.proofs.contains(&Proof::KeptByFloor(id.clone()));
        Ok(if would_return || !verdict.foreseen.is_empty() { verdict.and(self.is_kept_out(id)) } else { verdict })
    }

    /// The verdict on one instance in a group with no key of ours.
    fn in_anothers(&self, candidate: &Candidate, group: &Group) -> Result<Verdict, Missing> {
        let projected = self.projection.group(&group.id, &[Need::Targets])?;
        let targets = targets_of(candidate, projected);
        // In another VPC, an address with a real zone is most likely that of an instance there.
        if group.vpc != candidate.instance.vpc && targets.iter().any(|listed| !listed.target.is_outside_vpc()) {
            self.look.read(&group.id, &[Need::Members])?;
        }
        if targets.is_empty() {
            return Ok(Verdict::proved(Proof::NotListed(group.id.clone(), candidate.id().clone())));
        }
        let targets = targets.into_iter().map(|listed| ItsTarget { judge: self, projected, candidate, listed });
        Ok(Verdict::of_each(targets, |target| match target.listed.health {
            Health::Draining if self.drain.request.allows_other_groups => Verdict::done(),
            Health::Draining => target.wait_until_it_is_gone(),
            _ => target.left_to_another(target.why_closed()),
        }))
    }

    fn is_kept_out(&self, id: &InstanceId) -> Verdict {
        tag::keeps_out(&self.look.instances[id], self.drain, self.look.now)
    }
}

/// An address outside the group's VPC may be the instance's though the owners' rule cannot prove it, or gives it to
/// a twin that names the group as well. Doubt opens no gate.
fn targets_of<'g>(candidate: &Candidate, projected: &'g ProjectedGroup) -> Vec<&'g Registration> {
    let (snapshot, mut targets) = (projected.snapshot(), Vec::new());
    for (host, is_outside) in snapshot.group.hosts_of(&candidate.instance) {
        let may_be_its = |listed: &&Registration| match projected.owners().of(&listed.target) {
            Some(Owner { candidate: owner, ownership: Ownership::Unique }) => owner.id() == candidate.id(),
            Some(Owner { ownership: Ownership::BestKnown, .. }) => {
                is_outside && !candidate.ports_in(snapshot.group, snapshot.directory).is_empty()
            }
            // Work on the instance would stop whatever has that address on it.
            None if snapshot.directory.ignores(snapshot.group, &host) => is_outside || !listed.target.is_outside_vpc(),
            _ => is_outside,
        };
        targets.extend(snapshot.targets.iter().filter(|listed| listed.target.endpoint.host == host).filter(may_be_its));
    }
    targets
}

/// One target that is, or may be, an instance's.
#[derive(Clone, Copy)]
struct ItsTarget<'a, 'p> {
    judge: &'a Judge<'p>,
    projected: &'a ProjectedGroup<'p>,
    candidate: &'a Candidate,
    listed: &'a Registration,
}

impl ItsTarget<'_, '_> {
    fn verdict(self) -> Result<Verdict, Missing> {
        let (Judge { drain, look, projection }, candidate, id) = (self.judge, self.candidate, self.candidate.id());
        if self.listed.health == Health::Draining {
            return Ok(self.wait_until_it_is_gone());
        }
        if drain.is_for_work() && candidate.is_untagged(&look.directory) {
            return Ok(Verdict::refuse(Refusal::Untagged(id.clone(), self.group().id.clone())));
        }
        let Some(decision) = self.projected.decision_on(&self.listed.target.endpoint) else {
            return self.in_a_closed_group();
        };
        let (is_surely_its, is_a_trial) = (decision.instance.as_ref() == Some(id), drain.stage() == Stage::Trial);
        Ok(match &decision.ruling {
            Ruling::Member if let Some(twin) = decision.instance.clone().filter(|owner| owner != id) => {
                let (group, endpoint) = (self.group().id.clone(), self.listed.target.endpoint.clone());
                self.once_settled(Verdict::refuse(Refusal::Twin { group, instance: id.clone(), endpoint, twin }))
            }
            Ruling::Attached | Ruling::Ignored => self.left_to_another(ProblemKind::OtherManager),
            Ruling::Stranger | Ruling::Problem(ProblemKind::TagDeleted) => self.as_a_stranger(),
            Ruling::Change(_) if let Some(hold) = self.default_hold() => Verdict::refuse(Refusal::WouldNotReturn(hold)),
            Ruling::Change(_) => self.to_remove(decision),
            // No floor holds such a drain. This is an address that may be another's, and so counts as a stranger.
            Ruling::Problem(kind) if kind.is_hold() && drain.tag(look.now) == Drain::Indefinite => {
                self.wait_until_it_is_gone().reporting([self.problem(kind)])
            }
            // The same, for the drain for good that follows.
            Ruling::Problem(kind) if kind.is_hold() && is_a_trial && !is_surely_its => Verdict::done(),
            Ruling::Problem(kind @ ProblemKind::Held(hold)) => match (hold, self.problem(kind)) {
                (Hold::Floor { .. }, problem) => held::judge(&problem, drain, self.projected, projection)?
                    .unwrap_or_else(|| self.to_remove_despite_the_floor(decision)),
                (_, problem) if is_a_trial => Verdict::refuse(Refusal::BreaksFloor(problem)),
                (Hold::UnreadableTag(_), problem) => Verdict::refuse(Refusal::Stays(problem)),
                (_, problem) => Verdict::wait(Wait::Held { problem, has_turn: false }),
            }
            .reporting([self.problem(kind)]),
            Ruling::Waiting | Ruling::Problem(ProblemKind::AutoScalingDenied(_)) => {
                // No floor has judged this target, and none would hold the drain for good that follows a trial.
                let may_serve = !matches!(self.listed.health, Health::Initial | Health::Unused | Health::Unreached);
                let wait = Verdict::wait_until_it_is_up(candidate);
                if is_a_trial && may_serve { wait } else { self.once_settled(wait) }
            }
            _ => self.wait_until_it_is_gone(),
        })
    }

    /// The hold by which a group with no floor keeps it, though its tags no longer name the group. No timed drain meets
    /// that hold, and nothing would put the instance back afterwards.
    fn default_hold(self) -> Option<Problem> {
        let (Judge { drain, look, .. }, id) = (self.judge, self.candidate.id());
        let names_the_group = !self.candidate.ports_in(self.group(), &look.directory).is_empty();
        if !drain.is_for_work() || self.candidate.is_departing() || names_the_group {
            return None;
        }
        let (undrained, nobody) = (Assumed::from([(id.clone(), self.candidate.undrained())]), Assumed::new());
        let projection = Projection::new(look, &undrained, &nobody);
        let decision = projection.group(&self.group().id, &[]).ok()?.decision_on(&self.listed.target.endpoint)?;
        let is_by_default = |hold: &Problem| {
            matches!(hold.kind, ProblemKind::Held(Hold::OverHalf { .. } | Hold::StrangersOutnumber { .. }))
        };
        decision.problem(&self.group().id).filter(|hold| hold.instance.as_ref() == Some(id) && is_by_default(hold))
    }

    fn to_remove_despite_the_floor(self, held: &Decision) -> Verdict {
        let InstanceStatus::TimedDrain(absence) = &self.candidate.status else { return self.wait_until_it_is_gone() };
        self.to_remove(&Decision {
            ruling: Ruling::Change(Reason::Removal(Removal::TimedDrain(absence.clone()))),
            ..held.clone()
        })
    }

    fn to_remove(self, decision: &Decision) -> Verdict {
        let (id, Judge { drain, look, .. }) = (self.candidate.id(), self.judge);
        let refusal = look.memory.refusal_by_elb(&self.group().id, &self.listed.target.endpoint);
        match (refusal, self.projected.change(decision)) {
            (Some(problem), _) => self.cannot_be_removed(problem.kind.clone()),
            (None, Some(change)) if change.instance.as_ref() == Some(id) => {
                let is_a_trial = drain.stage() == Stage::Trial;
                let verdict = if is_a_trial { Verdict::done() } else { self.wait(TargetWait::ToDeregister) };
                Verdict { foreseen: [change].into(), ..verdict }
            }
            // An address that cannot be proved to be the instance's is a stranger, which a sweep removes.
            (None, _) => self.wait_until_it_is_gone().and(self.judge.is_kept_out(id)),
        }
    }

    fn in_a_closed_group(self) -> Result<Verdict, Missing> {
        match &self.candidate.scaling {
            Lookup::Failed(fault) => Err(Missing::Failed(Some(self.group().id.clone()), (**fault).clone())),
            _ if self.candidate.is_attached_to(self.group()) == Some(true) => {
                Ok(self.left_to_another(ProblemKind::OtherManager))
            }
            _ => Ok(self.cannot_be_removed(self.why_closed())),
        }
    }

    /// A shared group keeps a stranger. But the instance is someone else's there only if no tag is in doubt.
    fn as_a_stranger(self) -> Verdict {
        let policy = self.judge.look.directory.policy(&self.group().id);
        let selector = policy.and_then(|policy| policy.select.clone()?.err()).map(ProblemKind::UnreadableSelect);
        match self.candidate.tagging.misspelt.first().cloned().map(ProblemKind::MisspeltKey).or(selector) {
            _ if self.candidate.is_request_unseen() && self.judge.drain.stage() == Stage::Wait => {
                Verdict::wait_for(self.candidate.id(), InstanceWait::SpotRequest)
            }
            Some(doubt) => self.cannot_be_removed(doubt),
            None => self.left_to_another(ProblemKind::OtherManager),
        }
    }

    fn cannot_be_removed(self, why: ProblemKind) -> Verdict {
        self.once_settled(Verdict::refuse(Refusal::Stays(self.problem(&why)))).and(self.kept(why))
    }

    fn left_to_another(self, why: ProblemKind) -> Verdict {
        match self.judge.drain.request.allows_other_groups || !self.judge.drain.is_for_work() {
            true => self.kept(why),
            false => Verdict::refuse(Refusal::OtherGroup(self.problem(&why))),
        }
    }

    /// The group keeps it, and the reply has a problem that says why.
    fn kept(self, why: ProblemKind) -> Verdict {
        Verdict::done().reporting([self.problem(&why)])
    }

    fn wait_until_it_is_gone(self) -> Verdict {
        self.once_settled(self.wait(TargetWait::Listed(self.listed.health, None)))
    }

    /// For a target about which there is nothing to write. That is enough for a drain that waits for no more.
    fn once_settled(self, verdict: Verdict) -> Verdict {
        if self.judge.drain.stage() == Stage::Wait { verdict } else { Verdict::done() }
    }

    fn wait(self, state: TargetWait) -> Verdict {
        let (group, instance) = (self.group().id.clone(), self.candidate.id().clone());
        Verdict::wait(Wait::Target { group, instance, endpoint: self.listed.target.endpoint.clone(), state })
    }

    fn why_closed(self) -> ProblemKind {
        let policy = self.judge.look.directory.policy(&self.group().id);
        policy.and_then(|policy| closed(self.group(), policy)).unwrap_or(ProblemKind::NotOptedIn)
    }

    fn problem(self, kind: &ProblemKind) -> Problem {
        let endpoint = Some(self.listed.target.endpoint.clone());
        Problem { endpoint, ..Problem::new(kind.clone()).of(self.candidate.id()).within(&self.group().id) }
    }

    fn group(&self) -> &Group {
        &self.projected.read.group
    }
}
