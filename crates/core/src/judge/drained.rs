//! Drained: no group of ours lists the instance, even as draining, and its tag keeps it out.

use std::collections::{BTreeMap, BTreeSet};

use super::findings::Findings;
use super::held::Floor;
use super::look::Assumed;
use super::search::{SEARCH_LIMIT, groups_of_ours, groups_on_loan, groups_to_search, is_sound};
use super::{Depth, DrainKind, DrainTerms, Ground, InstanceWait, Listing, Refusal, TargetWait, Until, Wait};
use crate::model::{
    Account, Directory, Drain, Fault, FaultKind, Group, GroupId, Health, Host, InstanceId, Registration, State,
};
use crate::plan::{
    Candidate, Decision, Hold, Lookup, Owner, Owners, Ownership, Problem, ProblemKind, Ruling, audit, closed,
};

pub fn examine(ids: &[InstanceId], terms: &DrainTerms, findings: &mut Findings) {
    let (look, mut own, mut unseen) = (findings.look, Assumed::new(), Vec::new());
    for id in ids {
        match look.instances.get(id) {
            Some(found) if found.instance.state >= State::ShuttingDown => findings.prove(id, Ground::Gone),
            Some(found) if terms.kind == DrainKind::Hook && !found.is_departing() => {
                findings.wait_for(id, InstanceWait::NotLeaving);
            }
            Some(found) if terms.kind == DrainKind::Hook => _ = own.insert(id.clone(), found.as_ref().clone()),
            Some(found) => _ = own.insert(id.clone(), found.drained(terms.tag)),
            None => unseen.push(id),
        }
    }
    let mut drain = Examination { terms, own: &own, to_keep_out: BTreeSet::new(), findings };
    if !own.is_empty() {
        drain.examine_groups();
    }
    own.keys().for_each(|id| drain.examine_tag(&look.instances[id]));
    if !unseen.is_empty() {
        examine_unseen(&unseen, findings);
    }
}

/// EC2 does not list an instance that ended long ago, nor for a moment one that is new. ELB tells them apart.
fn examine_unseen(ids: &[&InstanceId], findings: &mut Findings) {
    let look = findings.look;
    if !findings.has_every_groups_tags() {
        return;
    }
    let by_id = Vec::from_iter(groups_of_ours(&look.directory).filter(|group| !group.holds_addresses()));
    for group in if by_id.len() <= SEARCH_LIMIT { by_id } else { Vec::new() } {
        let due = Vec::from_iter(ids.iter().filter(|id| !look.cleared.contains(&(group.id.clone(), (**id).clone()))));
        if due.is_empty() {
            continue;
        }
        let Some(listing) = findings.listing(&group.id, Depth::Targets) else { continue };
        for &id in due {
            let is_up = |listed: &Registration| {
                listed.target.endpoint.host == Host::Instance(id.clone())
                    && !matches!(listed.health, Health::Unused | Health::Unreached | Health::Draining)
            };
            match listing.targets.iter().any(is_up) {
                true => findings.wait_for(id, InstanceWait::Unseen),
                false => findings.cleared.push((group.id.clone(), id.clone())),
            }
        }
    }
    ids.iter().for_each(|id| findings.prove(id, Ground::Gone));
}

struct Examination<'a, 'l> {
    terms: &'a DrainTerms<'a>,
    own: &'a Assumed,
    /// The instances that some group would keep or take, if they had no drain tag.
    to_keep_out: BTreeSet<&'a InstanceId>,
    findings: &'a mut Findings<'l>,
}

impl<'a> Examination<'a, '_> {
    fn examine_groups(&mut self) {
        let (look, own) = (self.findings.look, self.own);
        let is_hook = self.terms.kind == DrainKind::Hook;
        let needs_tags_first = !is_hook || own.values().any(Candidate::depends_on_groups_tags);
        if needs_tags_first && !self.findings.has_every_groups_tags() && self.findings.has_needs() {
            return;
        }
        own.values().for_each(|candidate| _ = self.findings.has_lenders_of(candidate));
        if self.findings.has_needs() {
            return;
        }
        let named =
            BTreeSet::from_iter(own.values().flat_map(|each| each.groups(&look.directory)).map(|group| &group.id));
        for group in named.iter().filter_map(|id| look.directory.group(id)) {
            self.examine_group(group, Vec::from_iter(own.values()));
        }
        // Each sweep asks about a hook, and remembers no search. So that comes last.
        if is_hook && (self.findings.is_waiting() || !self.findings.has_every_groups_tags()) {
            return;
        }
        let ours = Vec::from_iter(groups_of_ours(&look.directory));
        self.search(&named, own.values().map(|each| (each, ours.clone())).collect());
        // Lenders are asked once the writes at hand are made, so that their faults delay none.
        if !self.findings.has_work_at_hand() {
            look.directory.lenders().for_each(|(lender, _)| self.search_lender(lender, &named));
        }
        for candidate in own.values() {
            // A group that cannot be written matters only if it lists the instance, which has been reported above.
            let problems = audit(candidate, &look.directory).into_iter().filter(|problem| problem.group.is_none());
            self.findings.problems.extend(problems);
            self.findings.prove(candidate.id(), Ground::NoOtherGroup);
        }
    }

    /// Takes each instance with the groups of one account in which it may be.
    fn search(&mut self, named: &BTreeSet<&GroupId>, places: Vec<(&'a Candidate, Vec<&Group>)>) {
        let (look, mut sought) = (self.findings.look, BTreeMap::<_, Vec<_>>::new());
        for (candidate, groups) in places {
            let is_due =
                |id: &&GroupId| !named.contains(id) && !look.cleared.contains(&((*id).clone(), candidate.id().clone()));
            for id in groups_to_search(candidate, &groups, &look.directory, self.terms.searches_all)
                .into_iter()
                .filter(is_due)
            {
                sought.entry(id).or_default().push(candidate);
            }
        }
        for (id, candidates) in sought {
            look.directory.group(id).into_iter().for_each(|group| self.examine_group(group, candidates.clone()));
        }
    }

    /// A lender that is down fails no drain of an instance whose sound tags name none of its groups. The reply says so.
    fn search_lender(&mut self, lender: &Account, named: &BTreeSet<&GroupId>) {
        let (look, mut places) = (self.findings.look, Vec::new());
        let failed_groups = look.groups.iter().filter(|(id, _)| id.account() == Some(lender));
        let mut faults =
            look.failed_lenders.get(lender).into_iter().chain(failed_groups.flat_map(|(_, read)| read.as_ref().err()));
        // One that throttles is up, and is waited for.
        let outage = faults.find(|fault: &&Fault| !matches!(fault.kind, FaultKind::Throttled | FaultKind::GroupGone));
        for candidate in self.own.values() {
            let is_in_doubt =
                !is_sound(candidate, &look.directory) || candidate.may_ask_more_of(lender, &look.directory);
            match outage.filter(|_| !is_in_doubt) {
                Some(fault) => {
                    let kind = ProblemKind::LenderNotSearched { lender: lender.clone(), fault: fault.to_string() };
                    self.findings.problems.insert(Problem::new(kind).of(candidate.id()));
                }
                None if self.findings.has_lenders(|each| each == &**lender) => {
                    places.push((candidate, groups_on_loan(lender, candidate, &look.directory)));
                }
                None => {}
            }
        }
        self.search(named, places);
    }

    fn examine_group(&mut self, group: &Group, sought: Vec<&'a Candidate>) {
        if sought.is_empty() {
            return;
        }
        let directory = &self.findings.look.directory;
        let Some(listing) = self.findings.listing(&group.id, Depth::Tags) else { return };
        let everyone = listing.with(self.own);
        let owners = Owners::new(directory, group, everyone.iter().copied());
        let places =
            Vec::from_iter(sought.into_iter().map(|each| (each, targets_of(each, group, listing, &owners, directory))));
        let has_a_member = places.iter().flat_map(|(_, targets)| targets).any(|each| each.health != Health::Draining);
        if has_a_member && self.findings.listing(&group.id, Depth::Members).is_none() {
            return;
        }
        let decisions = if has_a_member { listing.decide(group, directory, &everyone) } else { Vec::new() };
        let mut floor = Floor::new(group, &everyone, &decisions, self.own);
        for (candidate, targets) in places {
            let (id, names_it) = (candidate.id(), !candidate.ports_in(group, directory).is_empty());
            if targets.is_empty() {
                self.findings.prove(id, Ground::NotListed(group.id.clone()));
                self.findings.cleared.extend((!names_it).then(|| (group.id.clone(), id.clone())));
            }
            let mut is_let_through = false;
            for listed in targets {
                let decision = decisions.iter().find(|each| each.endpoint() == Some(&listed.target.endpoint));
                is_let_through |= self.examine_target(Seat { group, candidate, listed, decision }, &mut floor);
            }
            if names_it && !is_let_through {
                self.to_keep_out.insert(id);
            }
        }
    }

    /// Returns whether a floor keeps the target, and lets the drain pass all the same.
    fn examine_target(&mut self, seat: Seat<'a, '_>, floor: &mut Floor) -> bool {
        let Seat { group, candidate, listed, decision } = seat;
        let (id, directory) = (candidate.id(), &self.findings.look.directory);
        if listed.health == Health::Draining {
            self.wait_until_it_is_gone(seat);
            return false;
        }
        let is_untagged = !candidate.tagging.tagged && !candidate.asks_for_a_group(directory);
        if self.terms.kind == DrainKind::Plain
            && is_untagged
            && !candidate.is_request_unseen()
            && self.findings.has_every_groups_tags()
            && self.findings.has_lenders_of(candidate)
        {
            self.findings.refuse(Refusal::Untagged(id.clone(), group.id.clone()));
        }
        let Some(decision) = decision else {
            self.examine_closed(seat);
            return false;
        };
        match &decision.ruling {
            Ruling::Member if let Some(twin) = decision.instance.clone().filter(|owner| owner != id) => {
                let (group, endpoint) = (group.id.clone(), listed.target.endpoint.clone());
                match self.terms.until {
                    Until::Written => self.findings.prove(id, Ground::NothingToWrite),
                    Until::Settled => {
                        self.findings.refuse(Refusal::Twin { group, instance: id.clone(), endpoint, twin })
                    }
                }
            }
            Ruling::Attached => self.keep(seat, ProblemKind::OtherManager),
            Ruling::Stranger | Ruling::Problem(ProblemKind::TagDeleted) => self.examine_stranger(seat),
            Ruling::Change(_) => self.examine_change(seat, decision),
            // No floor holds such a drain. This is an address that may be another's, and so counts as a stranger.
            Ruling::Problem(kind) if kind.is_hold() && self.terms.tag == Drain::Indefinite => {
                self.findings.problems.insert(seat.problem(kind.clone()));
                self.wait_until_it_is_gone(seat);
            }
            Ruling::Problem(ProblemKind::Held(hold @ Hold::Floor { zone, .. })) => {
                let problem = seat.problem(ProblemKind::Held(hold.clone()));
                return floor.examine(problem, zone.as_deref(), self.terms.kind, self.findings);
            }
            Ruling::Problem(kind @ ProblemKind::Held(Hold::UnreadableTag(_))) => {
                self.findings.problems.insert(seat.problem(kind.clone()));
                self.findings.refuse(Refusal::Stays(seat.problem(kind.clone())));
            }
            Ruling::Problem(kind) if kind.is_hold() => {
                self.findings.problems.insert(seat.problem(kind.clone()));
                self.findings.wait(Wait::Held { problem: seat.problem(kind.clone()), has_turn: false });
            }
            Ruling::Waiting | Ruling::Problem(ProblemKind::AutoScalingDenied(_))
                if self.terms.until == Until::Settled =>
            {
                self.findings.wait_until_it_is_up(candidate);
            }
            _ => self.wait_until_it_is_gone(seat),
        }
        false
    }

    fn examine_change(&mut self, seat: Seat<'a, '_>, decision: &Decision) {
        let (group, id) = (&seat.group.id, seat.candidate.id());
        self.to_keep_out.insert(id);
        match (self.findings.refusal_by_elb(group, &seat.listed.target.endpoint), decision.change(group)) {
            (Some(problem), _) => self.cannot_write(seat, problem.kind.clone()),
            (None, Some(change)) if change.instance.as_ref() == Some(id) => {
                self.findings.wait(Wait::for_change(&change, id));
                self.findings.foreseen.push(change);
            }
            // An address that cannot be proved to be the instance's is a stranger, which a sweep removes.
            (None, _) => self.wait_until_it_is_gone(seat),
        }
    }

    fn wait_until_it_is_gone(&mut self, seat: Seat) {
        match self.terms.until {
            Until::Written => self.findings.prove(seat.candidate.id(), Ground::NothingToWrite),
            Until::Settled => self.findings.wait(seat.still_listed()),
        }
    }

    /// The planner writes nothing to this group.
    fn examine_closed(&mut self, seat: Seat) {
        let policy = self.findings.look.directory.policy(&seat.group.id);
        let why = policy.and_then(|policy| closed(seat.group, policy)).unwrap_or(ProblemKind::NotOptedIn);
        match &seat.candidate.scaling {
            Lookup::Failed(fault) => self.findings.fail(Some(&seat.group.id), fault),
            _ if seat.candidate.is_attached_to(seat.group) == Some(true) => self.keep(seat, ProblemKind::OtherManager),
            _ => self.cannot_write(seat, why),
        }
    }

    /// A shared group keeps a stranger. But the instance is someone else's there only if no tag is in doubt.
    fn examine_stranger(&mut self, seat: Seat) {
        let (candidate, directory) = (seat.candidate, &self.findings.look.directory);
        let selector = directory.policy(&seat.group.id).and_then(|policy| policy.select.clone()?.err());
        let misspelt = candidate.tagging.misspelt.first().cloned().map(ProblemKind::MisspeltKey);
        match misspelt.or(selector.map(ProblemKind::UnreadableSelect)) {
            _ if candidate.is_request_unseen() && self.terms.until == Until::Settled => {
                self.findings.wait_for(candidate.id(), InstanceWait::SpotRequest);
            }
            Some(doubt) => self.cannot_write(seat, doubt),
            None => self.keep(seat, ProblemKind::OtherManager),
        }
    }

    fn cannot_write(&mut self, seat: Seat, why: ProblemKind) {
        if self.terms.until == Until::Settled {
            self.findings.refuse(Refusal::Stays(seat.problem(why.clone())));
        }
        self.keep(seat, why);
    }

    fn keep(&mut self, seat: Seat, why: ProblemKind) {
        self.findings.problems.insert(seat.problem(why));
        self.findings.prove(seat.candidate.id(), Ground::Kept(seat.group.id.clone()));
    }

    /// Takes the instance as it was read. Without its tag, the next sweep would put it back.
    fn examine_tag(&mut self, candidate: &Candidate) {
        let (id, terms) = (candidate.id(), self.terms);
        if terms.kind == DrainKind::Hook || candidate.instance.state.is_down() {
            return;
        }
        let needs_no_request = terms.tag == Drain::Indefinite && terms.until == Until::Written;
        if candidate.is_request_unseen() && !needs_no_request {
            return self.findings.wait_for(id, InstanceWait::SpotRequest);
        }
        let shown = candidate.tagging.drain.clone().unwrap_or(Drain::Off);
        match terms.claimed.get(id) {
            None if !self.to_keep_out.contains(id) => {}
            None if shown < terms.tag => self.findings.wait_for(id, InstanceWait::NeedsTag),
            Some(claimed) if shown < *claimed => self.findings.wait_for(id, InstanceWait::TagNotShown),
            _ if shown.at(self.findings.look.now) == Drain::Off => self.findings.refuse(Refusal::RanOut(shown)),
            _ => {}
        }
    }
}

/// One target that is, or may be, an instance's.
#[derive(Clone, Copy)]
struct Seat<'a, 'g> {
    group: &'g Group,
    candidate: &'a Candidate,
    listed: &'g Registration,
    /// `None` in a group that must not be written.
    decision: Option<&'g Decision>,
}

impl Seat<'_, '_> {
    fn still_listed(&self) -> Wait {
        let (group, instance) = (self.group.id.clone(), self.candidate.id().clone());
        let state = TargetWait::Listed(self.listed.health, None);
        Wait::Target { group, instance, endpoint: self.listed.target.endpoint.clone(), state }
    }

    fn problem(&self, kind: ProblemKind) -> Problem {
        let endpoint = Some(self.listed.target.endpoint.clone());
        Problem { endpoint, ..Problem::new(kind).of(self.candidate.id()).within(&self.group.id) }
    }
}

/// An address outside the group's VPC may be the instance's though the owners' rule cannot prove it, or gives it to
/// a twin that names the group as well. Doubt opens no gate.
fn targets_of<'g>(
    candidate: &Candidate,
    group: &Group,
    listing: &'g Listing,
    owners: &Owners,
    directory: &Directory,
) -> Vec<&'g Registration> {
    let hosts = group.hosts_of(&candidate.instance);
    let may_be_its = |listed: &&Registration| {
        let Some((_, is_outside)) = hosts.iter().find(|(host, _)| *host == listed.target.endpoint.host) else {
            return false;
        };
        match owners.of(&listed.target) {
            Some(Owner { candidate: owner, ownership: Ownership::Unique }) => owner.id() == candidate.id(),
            Some(Owner { ownership: Ownership::BestKnown, .. }) => {
                *is_outside && !candidate.ports_in(group, directory).is_empty()
            }
            _ => *is_outside,
        }
    };
    listing.targets.iter().filter(may_be_its).collect()
}
