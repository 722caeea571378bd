//! A look as it would be if the goal's instances had the drain tags that the goal wants, and what the planner makes of it.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::{Look, Missing};
use crate::model::{Directory, Endpoint, GroupId, InstanceId, Lifecycle, Phase};
use crate::plan::{
    Candidate, Change, Decision, GroupRead, Hold, InstanceStatus, Need, Owners, ProblemKind, Ruling, Snapshot, decide,
    turns_on_cross_zone,
};

/// The goal's instances, with those tags.
pub type Assumed = BTreeMap<InstanceId, Candidate>;

pub struct Projection<'a> {
    pub look: &'a Look,
    pub own: &'a Assumed,
    groups: BTreeMap<&'a GroupId, ProjectedGroup<'a>>,
}

/// It is planned at most once, however many of the goal's instances it concerns.
pub struct ProjectedGroup<'a> {
    pub read: &'a GroupRead,
    /// Its instances and the goal's, in the order of their IDs.
    pub everyone: Vec<&'a Candidate>,
    directory: &'a Directory,
    /// A member of which the look has two reads that differ. Neither is believed.
    unsettled: Option<&'a InstanceId>,
    owners: OnceCell<Owners<'a>>,
    decisions: OnceCell<Decisions>,
    /// For each zone's floor, and with `None` for the group's.
    queues: RefCell<BTreeMap<Option<String>, Queue>>,
}

/// With indexes, since a goal can be about every instance of a group.
struct Decisions {
    all: Vec<Decision>,
    by_endpoint: BTreeMap<Endpoint, usize>,
    by_instance: BTreeMap<InstanceId, Vec<usize>>,
    turn_on_cross_zone: bool,
}

impl<'a> Projection<'a> {
    /// `others` stand in for those of the groups' members that are assumed to differ from their reads.
    pub fn new(look: &'a Look, own: &'a Assumed, others: &'a Assumed) -> Self {
        let unsettled = with_two_reads_that_differ(look);
        let project = |read: &'a GroupRead| {
            let members = || read.candidates.iter().map(Rc::as_ref);
            let rest = members().filter(|each| !own.contains_key(each.id()));
            let mut everyone =
                Vec::from_iter(rest.map(|each| others.get(each.id()).unwrap_or(each)).chain(own.values()));
            everyone.sort_by_key(|candidate| candidate.id());
            let differs = members().map(Candidate::id).find(|id| unsettled.contains(id));
            let unsettled = differs.or_else(|| left_out_of_the_members(read, look));
            let (owners, decisions, queues) = Default::default();
            ProjectedGroup { read, everyone, directory: &look.directory, unsettled, owners, decisions, queues }
        };
        Self { look, own, groups: look.groups.iter().map(|(id, read)| (id, project(read))).collect() }
    }

    pub fn group(&self, id: &GroupId, needs: &[Need]) -> Result<&ProjectedGroup<'a>, Missing> {
        self.look.read(id, needs)?;
        let group = &self.groups[id];
        if let Some(instance) = group.unsettled {
            return Err(Missing::unsettled(Some(id.clone()), instance));
        }
        if group.read.met.contains(&Need::Members) && group.decided().turn_on_cross_zone {
            self.look.read(id, &[Need::Attributes])?;
        }
        Ok(group)
    }
}

fn with_two_reads_that_differ(look: &Look) -> BTreeSet<&InstanceId> {
    let mut first_reads = BTreeMap::from_iter(&look.instances);
    let members = look.groups.values().flat_map(|read| &read.candidates);
    let has_left_since = |each: &Candidate| {
        let has_left = |state: &Lifecycle| matches!(state.phase(), Phase::Ending | Phase::SetAside);
        each.scaling.lifecycle().is_some_and(|read| !has_left(read))
            && look.lifecycles.get(each.id()).is_some_and(has_left)
    };
    let differing =
        members.filter(|each| !first_reads.entry(each.id()).or_insert(each).agrees_with(each) || has_left_since(each));
    differing.map(|each| each.id()).collect()
}

/// An instance that the group lists, and that the later read of its members has not found.
fn left_out_of_the_members<'a>(read: &GroupRead, look: &'a Look) -> Option<&'a InstanceId> {
    if !read.met.contains(&Need::Members) {
        return None;
    }
    let found = BTreeSet::from_iter(read.candidates.iter().map(|each| each.id()));
    let mut missing = look.instances.values().filter(|each| !found.contains(each.id()) && !each.is_terminated());
    missing.find(|each| read.targets_at(each).next().is_some()).map(|each| each.id())
}

impl<'a> ProjectedGroup<'a> {
    pub fn snapshot(&self) -> Snapshot<'_> {
        self.read.snapshot(self.directory, &self.everyone)
    }

    pub fn owners(&self) -> &Owners<'a> {
        self.owners.get_or_init(|| Owners::new(self.directory, &self.read.group, self.everyone.iter().copied()))
    }

    fn decided(&self) -> &Decisions {
        self.decisions.get_or_init(|| {
            let all = decide(self.snapshot());
            let (mut by_endpoint, mut by_instance) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
            for (index, decision) in all.iter().enumerate() {
                by_endpoint.extend(decision.endpoint().map(|endpoint| (endpoint.clone(), index)));
                decision.instance.iter().for_each(|id| by_instance.entry(id.clone()).or_default().push(index));
            }
            Decisions { turn_on_cross_zone: turns_on_cross_zone(self.snapshot(), &all), all, by_endpoint, by_instance }
        })
    }

    pub fn decisions(&self) -> &[Decision] {
        &self.decided().all
    }

    pub fn decisions_about(&self, id: &InstanceId) -> impl Iterator<Item = &Decision> {
        self.decided().by_instance.get(id).into_iter().flatten().map(|index| &self.decisions()[*index])
    }

    /// `None` in a group that must not be written.
    pub fn decision_on(&self, endpoint: &Endpoint) -> Option<&Decision> {
        self.decided().by_endpoint.get(endpoint).map(|index| &self.decisions()[*index])
    }

    pub fn candidate_of(&self, decision: &Decision) -> Option<&'a Candidate> {
        let id = decision.instance.as_ref()?;
        Some(self.everyone[self.everyone.binary_search_by_key(&id, |each| each.id()).ok()?])
    }

    pub fn queue(&self, zone: Option<&str>, own: &Assumed) -> Queue {
        *self.queues.borrow_mut().entry(zone.map(String::from)).or_insert_with(|| Queue::new(self, zone, own))
    }

    pub fn change(&self, decision: &Decision) -> Option<Change> {
        decision.change(self.snapshot(), self.candidate_of(decision))
    }
}

/// The serving targets whose timed drains one floor holds, in the order of their instance IDs.
#[derive(Clone, Copy)]
pub struct Queue {
    /// The goal's own are among the first, as many as the floor can spare.
    pub has_turn: bool,
    /// The floor could spare the goal's own, if the other drains that have not begun were taken back.
    pub may_get_shorter: bool,
    /// One whose state was not learnt. It does not count as staying, though it probably does.
    pub unknown_member: Option<usize>,
}

impl Queue {
    fn new(group: &ProjectedGroup, floors_zone: Option<&str>, own: &Assumed) -> Self {
        let (mut waiting, mut room) = (Vec::new(), 0);
        for decision in group.decisions() {
            if let Ruling::Problem(ProblemKind::Held(Hold::Floor { staying, floor, zone, .. })) = &decision.ruling
                && zone.as_deref() == floors_zone
                && let Some(candidate) = group.candidate_of(decision)
                && matches!(candidate.status, InstanceStatus::TimedDrain(_))
                // Maintenance never steps back.
                && (own.contains_key(candidate.id()) || !candidate.is_out_for_maintenance())
            {
                waiting.push(candidate.id());
                room = (staying + waiting.len()).saturating_sub(*floor);
            }
        }
        waiting.sort();
        let own_places = Vec::from_iter((0..waiting.len()).filter(|place| own.contains_key(waiting[*place])));
        Self {
            has_turn: own_places.last().is_some_and(|last| *last < room),
            may_get_shorter: (1..=room).contains(&own_places.len()),
            unknown_member: group.everyone.iter().position(|each| is_unknown(each)),
        }
    }
}

fn is_unknown(member: &Candidate) -> bool {
    let is_unlisted = matches!(member.status, InstanceStatus::NotInService(_)) && member.scaling.lifecycle().is_none();
    is_unlisted || member.failed_read().is_some()
}
