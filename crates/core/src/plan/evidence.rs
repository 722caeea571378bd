//! Which of a group's decisions may be acted on, and what must be read before the others can be.
//!
//! A decision from a partial or older view only finds work. The reconciler fetches each need, and asks again.

use std::collections::{BTreeMap, BTreeSet};

use super::claim::WantedTargets;
use super::read::need_to_confirm;
use super::{
    Candidate, Change, Decision, Departure, Hold, InstanceStatus, Need, Problem, ProblemKind, Reason, Removal, Ruling,
    Snapshot, Whose, audit_group, bar_to_joining, below_floor, closed, decide, turns_on_cross_zone,
};
use crate::model::{Endpoint, InstanceId};

/// The departures queue delivers at most this many events at once, so more are probably waiting.
const FULL_BATCH: usize = 10;

/// The targets that a first view would remove or hold. Only these can go once the whole group has been read.
pub type Suspects = BTreeSet<Endpoint>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// Only the targets of the instances at hand, which their events have just caused to be read.
    Instances,
    /// Every target. The fleet is listed before the targets are read.
    Group,
}

/// What has been read for one group so far.
#[derive(Clone, Debug)]
pub struct Evidence<'a> {
    pub extent: Extent,
    /// False if this run could not read the group's tags along with the others'.
    pub tags_known: bool,
    pub met: &'a [Need],
    pub suspects: &'a Suspects,
    pub events_in_batch: usize,
    pub elb_is_throttling: bool,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// Only those that have their evidence.
    pub decisions: Vec<Decision>,
    /// In the order in which to write them: departures, registrations, other removals.
    pub changes: Vec<Change>,
    pub problems: Vec<Problem>,
    /// In the order in which to read them.
    pub needs: Vec<Need>,
    /// The instances that wait on those reads.
    pub undecided: BTreeSet<InstanceId>,
    pub suspects: Suspects,
}

pub fn plan(snapshot: Snapshot, evidence: &Evidence) -> Plan {
    let (group, everyone) = (snapshot.group, || snapshot.candidates.iter().map(|each| each.id().clone()).collect());
    if !evidence.tags_known && !evidence.has(&Need::GroupTags) {
        return Plan { needs: vec![Need::GroupTags], undecided: everyone(), ..Plan::default() };
    }
    let Some(policy) = snapshot.directory.policy(&group.id) else { return Plan::default() };
    let targets = if evidence.extent == Extent::Group { Need::Fleet } else { Need::Targets };
    let mut plan = if closed(group, policy).is_some() {
        Plan::default()
    } else if !evidence.has(&targets) {
        Plan { needs: vec![targets], undecided: everyone(), ..Plan::default() }
    } else if evidence.has(&Need::Members) {
        second_view(snapshot, evidence)
    } else {
        first_view(snapshot, evidence)
    };
    if evidence.extent == Extent::Group {
        plan.problems.extend(audit_group(group, policy));
        // It is judged once, by the targets as they were found.
        let shortfall = (evidence.met.last() == Some(&Need::Fleet)).then(|| below_floor(snapshot)).flatten();
        plan.problems.extend(shortfall.map(|kind| Problem::new(kind).within(&group.id)));
    }
    plan.problems.extend(plan.decisions.iter().filter_map(|decision| decision.problem(&group.id)));
    let candidates = BTreeMap::from_iter(snapshot.candidates.iter().map(|candidate| (candidate.id(), *candidate)));
    for problem in &mut plan.problems {
        let candidate = problem.instance.as_ref().and_then(|id| candidates.get(id));
        problem.whose = Whose::new(snapshot.directory, Some(&group.id), candidate.copied());
    }
    let candidate_of = |decision: &Decision| candidates.get(decision.instance.as_ref()?).copied();
    plan.changes = plan.decisions.iter().filter_map(|each| each.change(snapshot, candidate_of(each))).collect();
    plan.changes.sort_by(|a, b| a.reason.cmp(&b.reason));
    plan
}

/// Whether a registration that ELB has refused is worth another try, by all that has been read since it was planned.
pub fn is_still_wanted(Snapshot { directory, group, candidates, .. }: Snapshot, change: &Change) -> bool {
    let is_open = |policy| closed(group, policy).or(bar_to_joining(group, policy)).is_none();
    let wants_it = |each: &&Candidate| {
        each.status == InstanceStatus::Running
            && WantedTargets::new(each, group, directory).targets.contains(&change.target)
    };
    directory.policy(&group.id).is_some_and(is_open)
        && candidates.iter().find(|each| Some(each.id()) == change.instance.as_ref()).is_none_or(wants_it)
}

/// Departures and registrations are settled here. Whatever needs the whole group waits until they are written.
fn first_view(snapshot: Snapshot, evidence: &Evidence) -> Plan {
    let mut decisions = decide(snapshot);
    // A terminated instance no longer shows its address, so check every target in the group.
    let has_no_address = |each: &&&Candidate| each.is_departing() && snapshot.group.hosts_of(&each.instance).is_empty();
    let addressless = Vec::from_iter(snapshot.candidates.iter().filter(has_no_address).map(|each| each.id().clone()));
    if evidence.extent == Extent::Instances && addressless.is_empty() {
        decisions.retain(|decision| decision.instance.is_some());
    }
    let (doubtful, mut decisions): (Vec<_>, Vec<_>) = decisions.into_iter().partition(Decision::needs_whole_group);

    let is_write = |decision: &Decision| decision.ruling.reason().is_some();
    let writes: Vec<&Decision> = decisions.iter().filter(|decision| is_write(decision)).collect();
    let has_suspects = !doubtful.is_empty();
    let mut needs = evidence.missing((!writes.is_empty() || has_suspects).then_some(Need::GroupTags));
    if evidence.extent == Extent::Group {
        needs.extend(need_to_confirm(evidence.met, instances_of(writes.iter().copied())));
    }
    needs.extend(evidence.missing(is_mass_reclaim(evidence, &writes).then_some(Need::Reclaims)));

    let mut undecided: BTreeSet<InstanceId> = instances_of(&doubtful).chain(addressless).collect();
    let mut suspects = Suspects::new();
    if !needs.is_empty() {
        undecided.extend(instances_of(writes));
        decisions.retain(|decision| !is_write(decision));
    } else if has_suspects {
        suspects = doubtful.iter().filter_map(Decision::endpoint).cloned().collect();
        needs = evidence.missing(directory_needs(snapshot, &doubtful));
        if !writes.is_empty() {
            // Those writes come first, so the group is then no longer as it was read.
            needs.extend([Need::GroupTags, Need::Targets]);
        }
        needs.push(Need::Members);
    }
    Plan { decisions, needs, undecided, suspects, ..Plan::default() }
}

/// The whole group has been read, so the floor and the owners are known.
fn second_view(snapshot: Snapshot, evidence: &Evidence) -> Plan {
    let all = decide(snapshot);
    let mut needs = evidence.missing(directory_needs(snapshot, &all));
    let needs_attributes = turns_on_cross_zone(snapshot, &all);
    let is_suspect =
        |decision: &Decision| decision.endpoint().is_some_and(|endpoint| evidence.suspects.contains(endpoint));
    let decisions: Vec<Decision> = all.into_iter().filter(is_suspect).collect();
    let needs_newcomers = decisions.iter().any(|each| each.would_wait_for_a_newcomer);
    // The attributes cost less than a listing of the fleet, and may make it needless.
    needs.extend(
        evidence.missing(needs_attributes.then_some(Need::Attributes).or(needs_newcomers.then_some(Need::Newcomers))),
    );
    if needs.is_empty() {
        Plan { decisions, ..Plan::default() }
    } else {
        Plan { needs, undecided: instances_of(&decisions).collect(), ..Plan::default() }
    }
}

/// ELB takes four writes a second, and warnings come in no order. So under load, one write takes every reclaim.
fn is_mass_reclaim(evidence: &Evidence, writes: &[&Decision]) -> bool {
    let is_reclaim = |decision: &&Decision| {
        matches!(decision.ruling, Ruling::Change(Reason::Departure(Departure::SpotWarning | Departure::Reclaimed(_))))
    };
    let is_under_load = evidence.events_in_batch >= FULL_BATCH || evidence.elb_is_throttling;
    evidence.extent == Extent::Instances && is_under_load && writes.iter().any(is_reclaim)
}

/// Whether an entry names a group decides between a removal and a hold, so that is not left to what is remembered.
pub fn directory_needs(snapshot: Snapshot, decisions: &[Decision]) -> Vec<Need> {
    let rests_on_entries = |decision: &&Decision| {
        matches!(
            decision.ruling,
            Ruling::Change(Reason::Removal(Removal::NotNamed | Removal::Moved))
                | Ruling::Problem(ProblemKind::Held(
                    Hold::FaultyTags(_)
                        | Hold::UnreadLender(_)
                        | Hold::Floor { .. }
                        | Hold::StrangersOutnumber { .. }
                        | Hold::OverHalf { .. }
                ))
        )
    };
    let ids: BTreeSet<InstanceId> = instances_of(decisions.iter().filter(rests_on_entries)).collect();
    let concerned = || snapshot.candidates.iter().filter(|each| ids.contains(each.id()));
    let own = match concerned().any(|each| each.tagging.uses_labels()) {
        true => Some(Need::GroupLabels),
        false => concerned().any(|each| !each.tagging.entries.is_empty()).then_some(Need::GroupNames),
    };
    own.into_iter().chain(concerned().find_map(|each| each.need_beyond_own_groups(snapshot.directory))).collect()
}

fn instances_of<'a>(decisions: impl IntoIterator<Item = &'a Decision>) -> impl Iterator<Item = InstanceId> {
    decisions.into_iter().filter_map(|decision| decision.instance.clone())
}

impl Evidence<'_> {
    fn has(&self, need: &Need) -> bool {
        self.met.contains(need)
    }

    fn missing(&self, needs: impl IntoIterator<Item = Need>) -> Vec<Need> {
        needs.into_iter().filter(|need| !self.has(need)).collect()
    }
}
