//! An instance as the planner sees it: what was read, put together with what its events say.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use super::status::{FRESH_FOR, by_its_schedule, lag, status};
use super::{Absence, Departure, Facts, InstanceStatus, Lag, Lookup};
use crate::model::{
    DRAIN_KEY, Directory, Drain, DrainNote, Entry, Events, Fault, FaultKind, Group, Instance, InstanceId, Lifecycle,
    Maintenance, Mark, Notice, Phase, Scaling, State, TagWrite, Tagging, Tags, TagsRead,
};

/// The longest deregistration delay. A target can go on draining for this long after its timed drain has ended.
pub const LONGEST_DELAY: Duration = Duration::from_secs(60 * 60);
const PROFILE_SHOWS_WITHIN: Duration = Duration::from_secs(2 * 60);

/// How strongly something new asks for the instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Call {
    Nothing,
    /// Someone waits for it to serve, who has neither drained it nor asked for it by name.
    Awaited,
    /// That puts it back even in a group that rejoins manually.
    NewEvent,
    /// It has just started, or someone asks for it to serve.
    Start,
}

/// What an event says has been edited in our tags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Edit {
    Nothing,
    GroupsKey,
    OtherKey,
}

/// What is known of its Spot request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum RequestRead {
    NotSpot,
    Unseen,
    /// It has a drain tag that has not run out, or its tags may have been left out of the reply.
    MayDrain,
    DoesNotDrain,
}

#[derive(Clone, Debug)]
pub struct Candidate {
    pub instance: Instance,
    pub tagging: Tagging,
    pub status: InstanceStatus,
    pub scaling: Lookup<Scaling>,
    schedule: Lookup<Vec<Maintenance>>,
    pub lag: Lag,
    pub tags_read: TagsRead,
    call: Call,
    edit: Edit,
    request: RequestRead,
    /// Its Spot request says that AWS, and not a user, has stopped or ended it, or is about to.
    pub is_taken_by_aws: bool,
    judged_at: SystemTime,
    asked_at: SystemTime,
}

impl Candidate {
    pub fn new(facts: Facts, events: Events) -> Self {
        let (instance, request) = (&facts.instance, facts.request.found());
        let tagging = Tagging::read(events.keys, &instance.tags, request.map(|request| &request.tags));
        let is_taken_by_aws = request.is_some_and(|each| each.reclaims(instance) && !each.status.ends_with("-by-user"));
        let (tags_read, request) = (events.compare_tags(&instance.tags), RequestRead::of(&facts, events));
        Self {
            status: status(&facts, &tagging, events),
            lag: lag(&facts, tags_read, request == RequestRead::Unseen && !tagging.tagged, events),
            tags_read,
            call: Call::of(events),
            edit: Edit::of(events),
            request,
            is_taken_by_aws,
            judged_at: events.now,
            asked_at: facts.asked_at.unwrap_or(events.now),
            tagging,
            instance: facts.instance,
            scaling: facts.scaling,
            schedule: facts.schedule,
        }
    }

    /// As it counts while someone asks for it to serve.
    pub fn called_for(&self) -> Self {
        Self { call: Call::Start, ..self.clone() }
    }

    /// The same, but a removal that may be AWS's own doing, or another tool's, is left alone.
    pub fn awaited(&self) -> Self {
        Self { call: Call::Awaited, ..self.clone() }
    }

    /// As it would be with this drain tag. A drain never replaces one that lasts longer.
    pub fn drained(&self, tag: Drain, note: Option<&DrainNote>) -> Self {
        if tag <= self.drain() {
            return self.clone();
        }
        let (mut drained, note) = (self.clone(), note.cloned());
        (drained.tagging.drain, drained.tagging.drain_note) = (Ok(tag), note.clone());
        drained.status = match (drained.status, tag) {
            (status @ (InstanceStatus::Pending | InstanceStatus::Departing(_)), _) => status,
            (_, Drain::Indefinite) => InstanceStatus::Departing(Departure::Drained(note)),
            (InstanceStatus::Running | InstanceStatus::TimedDrain(_), Drain::Until(end)) => {
                InstanceStatus::TimedDrain(Absence::Until(end, note))
            }
            (status, _) => status,
        };
        drained
    }

    /// As it would be with no drain tag.
    pub fn undrained(&self) -> Self {
        let mut undrained = self.clone();
        (undrained.tagging.drain, undrained.tagging.drain_note) = (Ok(Drain::Off), None);
        (undrained.tagging.added_mark, undrained.tagging.notice) = (None, None);
        if matches!(self.status, InstanceStatus::TimedDrain(_) | InstanceStatus::Departing(Departure::Drained(_))) {
            undrained.status = by_its_schedule(&self.instance, &self.schedule, self.judged_at);
        }
        undrained
    }

    /// As it would be after this write, which ends its drain.
    pub fn released(&self, write: &TagWrite) -> Self {
        let mut written = self.clone();
        match write {
            TagWrite::Set(value) => written.instance.tags.insert(DRAIN_KEY.into(), value.clone()),
            TagWrite::DeleteIf(_) => written.instance.tags.remove(DRAIN_KEY),
        };
        written.undrained()
    }

    /// Whether another read of the instance says the same. One that departs may not have been read to the end.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let has_same_status = self.status == other.status || (self.is_departing() && other.is_departing());
        let (own, other) = (&self.instance, &other.instance);
        has_same_status && (own.state, &own.tags) == (other.state, &other.tags) && own.addresses().eq(other.addresses())
    }

    /// The drain that is in force.
    pub fn drain(&self) -> Drain {
        self.tagging.drain.clone().unwrap_or(Drain::Off).at(self.judged_at)
    }

    /// The note of the drain that is in force.
    pub fn drain_note(&self) -> Option<&DrainNote> {
        self.tagging.drain_note.as_ref().filter(|_| self.drain() != Drain::Off)
    }

    /// Who has set the drain that is in force, and why, unless that was a roll or a gate.
    pub fn persons_note(&self) -> Option<&DrainNote> {
        self.drain_note().filter(|note| !note.is_a_rolls() && **note != DrainNote::of_a_last_drain())
    }

    /// The mark of a roll that is working on it, or was when it was killed.
    pub fn roll_mark(&self) -> Option<Mark> {
        let own_drain = self.drain_note().filter(|note| !self.has_anothers_drain() && !note.says_failed());
        let own_drain = own_drain.map(|roll| Mark { roll: roll.clone(), lasts: self.drain() });
        own_drain.or(self
            .tagging
            .added_mark
            .as_deref()
            .filter(|mark| mark.lasts.at(self.judged_at) != Drain::Off)
            .cloned())
    }

    /// The mark of a roll that has failed on it.
    pub fn failed_mark(&self) -> Option<&DrainNote> {
        self.drain_note().filter(|note| note.says_failed() && self.drain() != Drain::Indefinite)
    }

    /// The gate's notice that is in force.
    pub fn notice(&self) -> Option<Notice> {
        let in_force = self.tagging.notice.as_deref().filter(|(_, lasts)| lasts.at(self.judged_at) != Drain::Off);
        in_force.map(|(notice, _)| *notice)
    }

    /// Whether its tag says that a gate has been asked to end it.
    pub fn has_a_last_drain(&self) -> bool {
        self.drain_note() == Some(&DrainNote::of_a_last_drain()) || self.notice() == Some(Notice::LastDrain)
    }

    /// Whether a drain is in force that no roll has set.
    pub fn has_anothers_drain(&self) -> bool {
        match self.drain() {
            Drain::Until(_) => !self.drain_note().is_some_and(DrainNote::is_a_rolls),
            drain => drain == Drain::Indefinite,
        }
    }

    /// As it counts while its maintenance, and nothing else, would keep it out.
    pub fn before_its_maintenance(&self) -> Option<Self> {
        let is_due = matches!(self.status, InstanceStatus::TimedDrain(Absence::Maintenance(_)));
        is_due.then(|| Self { status: InstanceStatus::Running, ..self.clone() })
    }

    /// Whether its Spot request's drain tag may apply, once it has none of its own.
    pub fn may_hide_a_drain(&self) -> bool {
        matches!(self.request, RequestRead::Unseen | RequestRead::MayDrain)
    }

    /// Whether it is a Spot instance whose request was not seen, and might show a reclaim.
    pub fn may_hide_a_reclaim(&self) -> bool {
        self.request == RequestRead::Unseen
    }

    /// Whether the groups' names are not enough to tell where it belongs.
    pub fn depends_on_groups_tags(&self) -> bool {
        self.tagging.uses_labels() || self.tagging.selectable
    }

    pub fn is_pending(&self) -> bool {
        self.status == InstanceStatus::Pending
    }

    /// ELB may not see it running yet.
    pub fn has_just_started(&self) -> bool {
        matches!(self.call, Call::Awaited | Call::Start)
    }

    pub fn is_called_for(&self) -> bool {
        self.call >= Call::NewEvent
    }

    /// The drain of an instance that AWS can take away may be AWS's own doing, so it takes news to cancel it.
    pub fn may_cancel_drain(&self) -> bool {
        !self.instance.can_be_taken() || self.call == Call::Start || self.tags_read == TagsRead::ShowsChange
    }

    /// Its launch, or the end of a drain, is so recent that the event for it may have been lost. Maintenance raises none.
    pub fn is_fresh(&self) -> bool {
        let is_recent = |end: SystemTime| self.judged_at < end + LONGEST_DELAY + FRESH_FOR;
        let has_just_drained = matches!(self.tagging.drain, Ok(Drain::Until(end)) if is_recent(end));
        let mut begun = self.schedule.found().into_iter().flatten().filter(|each| each.drain_begins <= self.judged_at);
        self.was_launched_within(FRESH_FOR) || has_just_drained || begun.any(|each| is_recent(each.latest_time()))
    }

    /// Its scheduled events that are not over.
    pub fn maintenance(&self) -> impl Iterator<Item = &Maintenance> {
        self.schedule.found().into_iter().flatten().filter(|each| !each.is_over(&self.instance, self.judged_at))
    }

    pub fn is_out_for_maintenance(&self) -> bool {
        self.maintenance().any(|each| each.drain_begins <= self.judged_at)
    }

    /// The drain tag that would end a maintenance whose window has begun.
    pub fn tag_that_ends_its_maintenance(&self) -> Option<String> {
        self.maintenance().find_map(|each| each.tag_that_ends_it(self.judged_at))
    }

    /// Whether its drain tag may be all that keeps a maintenance from taking it out again.
    pub fn needs_its_drain_tag(&self) -> bool {
        let has_ended_one = |all: &Vec<Maintenance>| all.iter().any(|each| each.was_ended_by_hand(&self.instance));
        let is_marked = self.tagging.drain_note == Some(DrainNote::of_undrain());
        is_marked && self.schedule.found().is_none_or(has_ended_one)
    }

    /// It shows no instance profile, so soon after its launch that EC2 may not have caught up.
    pub fn is_profile_in_doubt(&self) -> bool {
        let may_not_show = |launched: SystemTime| self.asked_at < launched + PROFILE_SHOWS_WITHIN;
        self.instance.profile.is_none() && self.instance.launched.is_some_and(may_not_show)
    }

    pub fn was_launched_within(&self, span: Duration) -> bool {
        self.instance.launched.is_some_and(|launched| self.judged_at < launched + span)
    }

    /// An event says that our tags were edited, so it may be registered where they no longer point.
    pub fn was_edited(&self) -> bool {
        self.edit != Edit::Nothing
    }

    pub fn has_lost_its_tag(&self) -> bool {
        self.edit == Edit::GroupsKey && !self.tagging.tagged
    }

    /// It is a Spot instance with no groups key, and its request, which may have one, was not seen.
    pub fn is_request_unseen(&self) -> bool {
        self.request == RequestRead::Unseen && !self.tagging.tagged
    }

    pub fn id(&self) -> &InstanceId {
        &self.instance.id
    }

    pub fn is_departing(&self) -> bool {
        matches!(self.status, InstanceStatus::Departing(_))
    }

    /// Whether it has departed, and not merely been set aside by someone who means to bring it back.
    pub fn has_left_the_fleet(&self) -> bool {
        match &self.status {
            InstanceStatus::Departing(Departure::Drained(_)) => false,
            InstanceStatus::Departing(Departure::OutOfService(Some(state))) => !state.is_standby(),
            InstanceStatus::Departing(Departure::Down(State::Stopping | State::Stopped)) => self.roll_mark().is_none(),
            _ => self.is_departing(),
        }
    }

    /// Whether it belongs in no group for now.
    pub fn is_leaving(&self) -> bool {
        matches!(self.status, InstanceStatus::Departing(_) | InstanceStatus::TimedDrain(_))
    }

    /// Whether its Auto Scaling group registers it in this group by itself. `None` if that has not been read.
    pub fn is_attached_to(&self, group: &Group) -> Option<bool> {
        match self.instance.scaling_group() {
            Some(_) => self.scaling.found().map(|scaling| scaling.fills.contains(&group.id)),
            None => Some(false),
        }
    }

    /// Whether Auto Scaling may yet put it in service, or back in service.
    pub fn is_not_yet_in_service(&self) -> bool {
        match &self.status {
            InstanceStatus::Departing(Departure::OutOfService(Some(state))) => state.phase() == Phase::SetAside,
            status => matches!(status, InstanceStatus::NotInService(_)),
        }
    }

    /// The read that failed and so leaves it undecided. A denied one of Auto Scaling is a problem instead.
    pub fn failed_read(&self) -> Option<&Fault> {
        match (&self.scaling, &self.schedule) {
            _ if self.status != InstanceStatus::NotInService(Phase::Unknown) => None,
            (Lookup::Failed(fault), _) if fault.kind != FaultKind::Denied => Some(fault),
            (_, Lookup::Failed(fault)) => Some(fault),
            _ => None,
        }
    }

    /// The Auto Scaling group in which, by its state, some termination hook may hold it.
    pub fn hooked_in(&self) -> Option<&str> {
        if self.scaling.lifecycle()?.waits_on_a_hook() { self.instance.scaling_group() } else { None }
    }

    /// Whether a termination hook keeps it running, and nothing else takes it out. No read tells which hook that is.
    pub fn can_wait_for_an_incoming_member(&self) -> bool {
        let InstanceStatus::Departing(Departure::OutOfService(state)) = &self.status else { return false };
        // A read that shows it in service lags behind the hook's event.
        let is_hooked = |state: &Lifecycle| state.is_hooked_before_its_end() || state.phase() == Phase::InService;
        state.as_ref().or(self.scaling.lifecycle()).is_none_or(is_hooked) && self.drain() != Drain::Indefinite
    }

    pub fn is_reclaimed(&self) -> bool {
        matches!(self.status, InstanceStatus::Departing(Departure::SpotWarning | Departure::Reclaimed(_)))
    }

    /// Whether it has ended, or AWS is about to end it.
    pub fn is_ending(&self) -> bool {
        let is_scaled_in = self.scaling.lifecycle().is_some_and(|state| state.phase() == Phase::Ending);
        self.instance.state >= State::ShuttingDown || self.is_reclaimed() || is_scaled_in
    }

    pub fn is_terminated(&self) -> bool {
        self.status == InstanceStatus::Departing(Departure::Down(State::Terminated))
    }

    /// The groups that one of its entries names; none if the entry is faulty.
    pub fn groups_of<'a>(&self, entry: &Entry, directory: &'a Directory) -> Vec<&'a Group> {
        let resolve = |(selector, _): &_| directory.resolve(selector, Some(&self.instance.account)).ok();
        entry.meaning.as_ref().ok().and_then(resolve).unwrap_or_default()
    }

    /// The groups that it names, and those that select it.
    pub fn groups<'a>(&self, directory: &'a Directory) -> impl Iterator<Item = &'a Group> {
        let named = self.tagging.entries.iter().flat_map(|entry| self.groups_of(entry, directory));
        named.chain(directory.selecting(&self.instance))
    }

    /// Being selected makes an instance tagged for that group alone.
    pub fn is_tagged_for(&self, group: &Group, directory: &Directory) -> bool {
        self.tagging.tagged || directory.selects(group, &self.instance)
    }

    /// Whether it has an entry, be it a faulty one, or a group selects it.
    pub fn asks_for_a_group(&self, directory: &Directory) -> bool {
        !self.tagging.entries.is_empty() || directory.selecting(&self.instance).next().is_some()
    }

    /// Whether nothing would put it back after a drain. A Spot request that EC2 does not show yet may carry its tags.
    pub fn is_untagged(&self, directory: &Directory) -> bool {
        !self.tagging.tagged && !self.asks_for_a_group(directory) && !self.is_request_unseen()
    }

    /// The ports on which it asks to be in a group; `None` is the group's own.
    pub fn ports_in(&self, group: &Group, directory: &Directory) -> BTreeSet<Option<u16>> {
        let names_it = |entry: &&Entry| self.groups_of(entry, directory).iter().any(|named| named.id == group.id);
        let meanings = self.tagging.entries.iter().filter(names_it).flat_map(|entry| &entry.meaning);
        meanings.map(|(_, port)| *port).chain(directory.selects(group, &self.instance).then_some(None)).collect()
    }

    /// Its entries that cannot be read or that name no group.
    pub fn faulty_entries(&self, directory: &Directory) -> impl Iterator<Item = &Entry> {
        self.tagging.entries.iter().filter(|entry| self.groups_of(entry, directory).is_empty())
    }

    /// The first thing in its tags that may be a mistake, as it was typed.
    pub fn mistake(&self, directory: &Directory) -> Option<String> {
        let entry = self.faulty_entries(directory).next().map(|entry| entry.text.clone());
        let key = self.tagging.misspelt.first().map(|key| key.typed.clone());
        entry.or(key).or_else(|| self.tagging.drain.clone().err())
    }
}

impl Call {
    fn of(events: Events) -> Self {
        match (events.says_running(), events.any_is_new()) {
            (true, _) => Self::Start,
            (false, true) => Self::NewEvent,
            (false, false) => Self::Nothing,
        }
    }
}

impl Edit {
    fn of(events: Events) -> Self {
        match (events.edits_our_tags(), events.touches_groups_key()) {
            (true, true) => Self::GroupsKey,
            (true, false) => Self::OtherKey,
            (false, _) => Self::Nothing,
        }
    }
}

impl RequestRead {
    fn of(facts: &Facts, events: Events) -> Self {
        let is_off = |tags: &Tags| {
            Tagging::read_drain(tags.get(DRAIN_KEY)).is_ok_and(|drain| drain.at(events.now) == Drain::Off)
        };
        match (facts.instance.spot, facts.request.found()) {
            (false, _) => Self::NotSpot,
            (true, None) => Self::Unseen,
            (true, Some(request)) if !request.tags_in_doubt && is_off(&request.tags) => Self::DoesNotDrain,
            (true, Some(_)) => Self::MayDrain,
        }
    }
}
