//! Instance events: read the instances, find their groups, and visit those side by side.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use backon::ExponentialBackoff;
use futures_util::FutureExt;
use futures_util::future::{join, join_all, try_join};
use tokio::time::Instant;

use super::cache::{Age, Unread, batches};
use super::lane::Lane;
use super::visit::Visit;
use crate::cloud::{Answer, Cloud, Fault, FaultKind};
use crate::model::{Directory, Group, GroupId, Instance, InstanceId, Selector};
use crate::plan::{Candidate, InstanceStatus, Lag, Problem, ProblemKind, audit, closed};

/// The most opted-in groups that an event searches for an instance. Each costs a call; the sweep does the rest.
pub const SEARCH_LIMIT: usize = 25;
/// How often a read that may lag is repeated before it is believed.
const SECOND_LOOKS: usize = 2;

pub async fn handle<C: Cloud>(lane: &Lane<'_, C>) {
    let ids: Vec<InstanceId> = lane.run.events.keys().cloned().collect();
    follow(lane.clone(), ids, 0).await;
}

/// Reads the instances, and sends each on as soon as enough is known of it.
async fn follow<C: Cloud>(lane: Lane<'_, C>, ids: Vec<InstanceId>, looks: usize) {
    let instances = match lane.instances(&ids).await {
        Ok(instances) => instances,
        Err(fault) => return lane.fail(None, fault, &ids),
    };
    let seen: BTreeSet<&InstanceId> = instances.iter().map(|instance| &instance.id).collect();
    let unseen = ids.iter().filter(|id| !seen.contains(id));
    let (lagging, unknown): (Vec<_>, Vec<_>) = unseen.cloned().partition(|id| lane.run.events(id).says_running());
    let unknown = unknown.iter().filter(|id| !lane.run.events(id).only_precede_a_launch());
    lane.report(unknown.map(|id| Problem::new(ProblemKind::UnknownInstance).of(id)));

    let (spot, plain): (Vec<_>, Vec<_>) = instances.into_iter().partition(|instance| lane.needs_request(instance));
    let plain = lane.judge(plain, &[]);
    if spot.is_empty() {
        return proceed(&lane, plain, lagging, looks).await;
    }
    // Arrivals wait for one try at the Spot requests, so as to share their writes. Departures wait for nothing.
    let (urgent, mut rest): (Vec<_>, Vec<_>) = plain.into_iter().partition(Candidate::is_departing);
    let others = async {
        match lane.clone().without_retries().requests_of(&spot).await {
            Ok(requests) => {
                rest.extend(lane.judge(spot, &requests));
                proceed(&lane, rest, Vec::new(), looks).await;
            }
            Err(_) => {
                _ = join(proceed(&lane, rest, Vec::new(), looks), retry_requests(lane.clone(), spot, looks)).await
            }
        }
    };
    Box::pin(join(proceed(&lane, urgent, lagging, looks), others)).await;
}

async fn retry_requests<C: Cloud>(lane: Lane<'_, C>, spot: Vec<Instance>, looks: usize) {
    match lane.requests_of(&spot).await {
        Ok(requests) => proceed(&lane, lane.judge(spot, &requests), Vec::new(), looks).await,
        Err(fault) => lane.fail(None, fault, spot.iter().map(|instance| &instance.id)),
    }
}

/// Reconciles the instances whose reads have caught up, while the others are read again.
async fn proceed<C: Cloud>(lane: &Lane<'_, C>, candidates: Vec<Candidate>, mut lagging: Vec<InstanceId>, looks: usize) {
    let (mut ready, mut doubtful) = (Vec::new(), Vec::new());
    for candidate in candidates {
        match candidate.lag {
            Lag::Certain => lagging.push(candidate.id().clone()),
            Lag::Possible if looks < SECOND_LOOKS => doubtful.push(candidate),
            Lag::Possible | Lag::None => ready.push(candidate),
        }
    }
    let look_again = async {
        if lagging.is_empty() && doubtful.is_empty() {
            return;
        }
        let lane = lane.clone();
        if lane.pause(Instant::now(), &mut delays_after(&lane, looks)).await {
            lagging.extend(doubtful.iter().map(|candidate| candidate.id().clone()));
            return Box::pin(follow(lane, lagging, looks + 1)).await;
        }
        let message = "EC2 does not show the instance running yet, though its event says so";
        lane.fail(None, Fault::new(FaultKind::Passing, "InstanceNotReady", message), &lagging);
        Box::pin(reconcile(lane, doubtful)).await;
    };
    join(Box::pin(reconcile(lane.clone(), ready)), look_again).await;
}

fn delays_after<C: Cloud>(lane: &Lane<'_, C>, looks: usize) -> ExponentialBackoff {
    let mut delays = lane.delays();
    delays.by_ref().take(looks).for_each(drop);
    delays
}

async fn reconcile<C: Cloud>(lane: Lane<'_, C>, candidates: Vec<Candidate>) {
    let matters = |candidate: &&Candidate| {
        candidate.status != InstanceStatus::Pending && (candidate.tagging.tagged || candidate.edited)
    };
    let candidates: Vec<&Candidate> = candidates.iter().filter(matters).collect();
    if candidates.is_empty() {
        return;
    }
    let search = Search { lane: &lane, candidates: &candidates, visited: RefCell::default() };
    let surprises = lane.surprises();
    let mut found = search.round(Age::Recent).await;
    // A name or label that leads nowhere, or elsewhere than was remembered, may belong to a group made since.
    let misses =
        |candidate: &&Candidate| candidate.faulty_entries(&lane.directory()).any(|entry| entry.meaning.is_ok());
    if found.is_ok() && (lane.surprises() != surprises || candidates.iter().any(misses)) {
        found = search.round(Age::ThisRun).await;
    }
    let directory = lane.directory();
    let complete = |candidate: &&&Candidate| found.is_ok() || search.is_done_with(candidate, &directory);
    lane.report(candidates.iter().filter(complete).flat_map(|candidate| audit(candidate, &directory)));
    if let Err(fault) = &found {
        lane.fail(
            None,
            fault.clone(),
            candidates.iter().filter(|each| !complete(each)).map(|candidate| candidate.id()),
        );
    }
}

/// Finds the groups that concern some instances, and visits each pair once.
struct Search<'a, C> {
    lane: &'a Lane<'a, C>,
    candidates: &'a [&'a Candidate],
    visited: RefCell<BTreeSet<(GroupId, InstanceId)>>,
}

impl<'a, C: Cloud> Search<'a, C> {
    async fn round(&self, age: Age) -> Answer<()> {
        let lane = self.lane;
        lane.list_groups(age).await?;
        let labels = self.candidates.iter().any(|candidate| candidate.tagging.uses_labels());
        let directory = lane.directory();
        if !labels && !self.candidates.iter().any(|candidate| candidate.may_be_anywhere(&directory)) {
            self.visit(|_| true, None).await;
            return Ok(());
        }
        drop(directory);
        let mut scan = Box::pin(lane.scan_groups(age, |directory| !labels && !is_searchable(directory)));
        // A departure does not wait for every group's tags before it leaves the groups that it is known to name.
        let cached = (&mut scan).now_or_never();
        let early = self.visit(|candidate| cached.is_none() && candidate.is_departing(), None);
        let late = async {
            let unread = match cached.clone() {
                Some(unread) => unread,
                None => scan.await,
            };
            self.visit(|_| true, unread.as_ref().ok()).await;
            unread.map(drop)
        };
        join(early, late).await.1
    }

    /// Visits the groups that the chosen instances name and, after a scan, those that they might be in.
    async fn visit(&self, chosen: impl Fn(&Candidate) -> bool, scanned: Option<&Unread>) {
        let directory = self.lane.directory();
        let mut visits: BTreeMap<GroupId, (Group, Vec<&Candidate>)> = BTreeMap::new();
        let searchable = scanned.is_some() && is_searchable(&directory);
        for &candidate in self.candidates.iter().filter(|candidate| chosen(candidate)) {
            let anywhere = searchable && candidate.may_be_anywhere(&directory);
            let unread =
                scanned.filter(|_| anywhere || candidate.tagging.uses_labels()).into_iter().flat_map(Unread::keys);
            let others = anywhere.then(|| directory.opted_in()).into_iter().flatten();
            for group in candidate.groups(&directory).chain(others).chain(unread.filter_map(|id| directory.group(id))) {
                if self.visited.borrow_mut().insert((group.id.clone(), candidate.id().clone())) {
                    visits.entry(group.id.clone()).or_insert_with(|| (group.clone(), Vec::new())).1.push(candidate);
                }
            }
        }
        drop(directory);
        let (ids, visits) = (Vec::from_iter(visits.keys().cloned()), &visits);
        join_all(batches(&ids).map(|batch| async move {
            let tags = async { self.lane.clone().try_read_tags(batch).await }.shared();
            join_all(batch.iter().map(|id| visit_group(self.lane.clone(), &visits[id].0, &visits[id].1, tags.clone())))
                .await
        }))
        .await;
    }

    /// Whether a failed search has cost an instance nothing: it only has names, and each was found and visited.
    fn is_done_with(&self, candidate: &Candidate, directory: &Directory) -> bool {
        let mut entries = candidate.tagging.entries.iter();
        let visited = |group: &Group| self.visited.borrow().contains(&(group.id.clone(), candidate.id().clone()));
        entries.all(|entry| matches!(entry.meaning, Ok((Selector::Name(_) | Selector::Arn(_), _))))
            && candidate.faulty_entries(directory).next().is_none()
            && !candidate.may_be_anywhere(directory)
            && candidate.groups(directory).all(visited)
    }
}

pub fn is_searchable(directory: &Directory) -> bool {
    directory.opted_in().nth(SEARCH_LIMIT).is_none()
}

/// `tags` is the read that this group shares with others.
async fn visit_group<C: Cloud>(
    lane: Lane<'_, C>,
    group: &Group,
    candidates: &[&Candidate],
    tags: impl Future<Output = Unread>,
) {
    let open = async {
        if tags.await.contains_key(&group.id) {
            lane.read_tags(&group.id).await?;
        }
        let is_open = lane.directory().policy(&group.id).is_some_and(|policy| closed(group, policy).is_none());
        if is_open { Ok(()) } else { Err(None) }
    };
    match try_join(open, async { Ok(lane.targets(&group.id).await?) }).await {
        Ok(((), targets)) => Visit::new(&lane, group, targets).settle(candidates, [].into()).await,
        Err(Some(fault)) => lane.fail(Some(&group.id), fault, candidates.iter().map(|candidate| candidate.id())),
        Err(None) => {}
    }
}
