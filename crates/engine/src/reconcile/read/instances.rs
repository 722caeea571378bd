//! Reads instances, and whatever else the planner needs to know about each.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::identity;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{try_join, try_join_all};
use strum::VariantArray;
use tokio::sync::OnceCell;

use super::fleet::Fleet;
use super::scaling;
use super::schedule::{self, Schedule};
use crate::cloud::{Cloud, IDS_PER_CALL, Instances, Requests};
use crate::reconcile::caller::{Api, Caller, Retry};
use crate::reconcile::trigger::Scope;
use targetsync_core::model::{
    CallResult, Fault, FaultKind, Host, Instance, InstanceId, Registration, SpotRequest, Tags,
};
use targetsync_core::plan::{Candidate, Facts, InstanceNeed, Lookup, Purpose};

/// How long a Spot warning waits for the list of other reclaims, which only saves writes.
const RECLAIMS_WITHIN: Duration = Duration::from_secs(2);
/// EC2 lists a reclaimed request for hours. Its instance has ended well within this time.
const RECLAIM_LASTS: Duration = Duration::from_secs(5 * 60);

/// The reads that a run makes at most once, for all of its groups.
#[derive(Default)]
pub struct Listings {
    tagged: OnceCell<CallResult<Fleet>>,
    reclaimed: OnceCell<Fleet>,
    schedule: OnceCell<CallResult<Schedule>>,
    /// Once Auto Scaling has used up its retries, no other group waits for it.
    scaling_fault: OnceCell<Fault>,
    pub(super) lifecycles: RefCell<scaling::Lifecycles>,
    /// The last read of each instance that a look is about, whichever group it was made for.
    followed: RefCell<BTreeMap<InstanceId, Rc<Candidate>>>,
}

pub struct InstanceReader<'a, C> {
    pub(super) caller: Caller<'a, C>,
    pub(super) scope: &'a Scope<'a>,
    pub(super) listings: &'a Listings,
    pub(super) purpose: Purpose,
}

impl<'a, C: Cloud> InstanceReader<'a, C> {
    /// Tries each call once. The caller repeats what failed, for those instances alone.
    pub fn for_events(&self) -> Self {
        Self { caller: self.caller.retrying(Retry::Nothing), purpose: Purpose::OwnEvent, ..*self }
    }

    pub fn for_sweep(&self) -> Self {
        Self { purpose: Purpose::Sweep, ..*self }
    }

    pub fn for_proof(&self) -> Self {
        Self { purpose: Purpose::Proof, ..*self }
    }

    /// IDs that EC2 does not know are left out.
    pub async fn candidates(&self, ids: &[InstanceId]) -> CallResult<Vec<Rc<Candidate>>> {
        self.complete(self.facts(ids).await?).await
    }

    /// Every instance that may be behind one of the targets, tagged or not.
    pub async fn behind<'t>(&self, targets: impl Iterator<Item = &'t Registration>) -> CallResult<Vec<Rc<Candidate>>> {
        let (mut ids, mut addresses) = (Vec::new(), Vec::new());
        for host in BTreeSet::from_iter(targets.map(|listed| &listed.target.endpoint.host)) {
            match host {
                Host::Instance(id) => ids.push(id.clone()),
                Host::Address(address) => addresses.push(*address),
                Host::Other(_) => {}
            }
        }
        let of_one_family = addresses.chunk_by(|a, b| a.is_ipv4() == b.is_ipv4());
        let by_address = of_one_family
            .flat_map(|alike| alike.chunks(IDS_PER_CALL))
            .map(|some| self.list(Api::Ec2Instances, Instances::WithAddresses(some)));
        // One after the other, so that of two reads of an instance the later one counts.
        let (by_id, by_address) = (self.facts(&ids).await?, try_join_all(by_address).await?);
        let found = by_id.into_iter().chain(by_address.into_iter().flatten());
        let distinct: BTreeMap<InstanceId, Facts> = found.map(|facts| (facts.instance.id.clone(), facts)).collect();
        self.complete(distinct.into_values().collect()).await
    }

    /// What Auto Scaling has last said of each instance, whichever of them it was asked about.
    pub fn latest_lifecycles(&self) -> scaling::Lifecycles {
        self.listings.lifecycles.borrow().clone()
    }

    /// From now on, `latest_reads` has these instances.
    pub fn follow(&self, instances: &BTreeMap<InstanceId, Rc<Candidate>>) {
        self.listings.followed.borrow_mut().extend(instances.clone());
    }

    pub fn latest_reads(&self) -> BTreeMap<InstanceId, Rc<Candidate>> {
        self.listings.followed.borrow().clone()
    }

    /// Every instance that has our tags, itself or on its Spot request.
    pub async fn tagged_fleet(&self) -> CallResult<&'a Fleet> {
        self.listings.tagged.get_or_init(|| Box::pin(self.list_tagged())).await.as_ref().map_err(Clone::clone)
    }

    /// The same, with the requests listed after the instances. Side by side, a Spot instance that is launched between
    /// the two replies is in neither.
    pub async fn whole_fleet(&self) -> CallResult<Fleet> {
        let tagged = self.list(Api::Ec2Listing, Instances::Tagged(&self.scope.settings.keys)).await?;
        self.fleet_of(tagged, self.requests(Api::Ec2Listing, Requests::All).await?).await
    }

    /// The instances that EC2 is reclaiming, or none if that cannot be read at once.
    pub async fn reclaimed_fleet(&self) -> &'a Fleet {
        let hasty = Self { caller: self.caller.retrying(Retry::Nothing).within(RECLAIMS_WITHIN), ..*self };
        self.listings.reclaimed.get_or_init(async || Box::pin(hasty.list_reclaimed()).await.unwrap_or_default()).await
    }

    /// Only what `DescribeInstances` says.
    pub async fn facts(&self, ids: &[InstanceId]) -> CallResult<Vec<Facts>> {
        let reads = ids.chunks(IDS_PER_CALL).map(|ids| self.those_that_exist(ids));
        Ok(try_join_all(reads).await?.into_iter().flatten().collect())
    }

    pub fn need_of(&self, facts: &Facts) -> Option<InstanceNeed> {
        facts.need(self.scope.events(&facts.instance.id), self.purpose)
    }

    pub fn judge(&self, facts: Facts) -> Rc<Candidate> {
        let events = self.scope.events(&facts.instance.id);
        let candidate = Rc::new(Candidate::new(facts, events));
        if let Some(latest) = self.listings.followed.borrow_mut().get_mut(candidate.id()) {
            *latest = candidate.clone();
        }
        candidate
    }

    /// Makes one kind of further read, for those of the instances that need it next.
    pub async fn fetch(&self, need: InstanceNeed, all: &mut [Facts]) -> CallResult<()> {
        let needy = all.iter_mut().filter(|facts| self.need_of(facts) == Some(need));
        match need {
            InstanceNeed::Tags => {
                let instances = needy.map(|facts| &mut facts.instance);
                self.fill_tags(
                    instances.map(|each| (each.id.to_string(), &mut each.tags, &mut each.tags_in_doubt)).collect(),
                )
                .await
            }
            InstanceNeed::AutoScaling => self.fill_scaling(needy.collect()).await,
            InstanceNeed::Schedule => {
                self.fill_schedule(needy.collect()).await;
                Ok(())
            }
            InstanceNeed::SpotRequest => self.fill_requests(needy.collect()).await,
            InstanceNeed::SpotRequestTags => {
                let requests = needy.filter_map(|facts| facts.request.found_mut());
                self.fill_tags(
                    requests.map(|each| (each.id.clone(), &mut each.tags, &mut each.tags_in_doubt)).collect(),
                )
                .await
            }
        }
    }

    async fn complete(&self, mut all: Vec<Facts>) -> CallResult<Vec<Rc<Candidate>>> {
        for need in InstanceNeed::VARIANTS {
            Box::pin(self.fetch(*need, &mut all)).await?;
        }
        Ok(all.into_iter().map(|facts| self.judge(facts)).collect())
    }

    /// One unknown ID fails the call, so it is made again without the IDs that EC2 names, or else in halves.
    async fn those_that_exist(&self, ids: &[InstanceId]) -> CallResult<Vec<Facts>> {
        let (mut parts, mut found) = (vec![ids.to_vec()], Vec::new());
        while let Some(mut part) = parts.pop() {
            match self.list(Api::Ec2Instances, Instances::WithIds(&part)).await {
                Ok(facts) => found.extend(facts),
                Err(fault) if fault.kind != FaultKind::InstanceGone => return Err(fault),
                Err(fault) => {
                    let (asked, named) = (part.len(), fault.words());
                    part.retain(|id| asked > 1 && !named.contains(id.to_string().as_str()));
                    if part.len() == asked {
                        parts.push(part.split_off(asked / 2));
                    }
                    parts.extend((!part.is_empty()).then_some(part));
                }
            }
        }
        Ok(found)
    }

    async fn list_tagged(&self) -> CallResult<Fleet> {
        let tagged = self.list(Api::Ec2Listing, Instances::Tagged(&self.scope.settings.keys));
        let (tagged, requests) = try_join(tagged, self.requests(Api::Ec2Listing, Requests::All)).await?;
        self.fleet_of(tagged, requests).await
    }

    /// Adds the instances that have our tags only on their requests.
    async fn fleet_of(&self, mut all: Vec<Facts>, requests: Vec<SpotRequest>) -> CallResult<Fleet> {
        let keys = &self.scope.settings.keys;
        let listed: BTreeSet<&InstanceId> = all.iter().map(|facts| &facts.instance.id).collect();
        let tagged_requests = requests.iter().filter(|request| keys.any_lists_groups(&request.tags));
        let inheriting =
            tagged_requests.filter_map(|request| request.instance.clone()).filter(|id| !listed.contains(id));
        all.extend(self.facts(&Vec::from_iter(inheriting)).await?);
        attach(requests, all.iter_mut());
        Ok(Fleet::new(self.for_sweep().complete(all).await?))
    }

    async fn list_reclaimed(&self) -> CallResult<Fleet> {
        let mut requests = self.requests(Api::Ec2, Requests::Reclaimed).await?;
        requests.retain(|request| request.updated.is_none_or(|time| time + RECLAIM_LASTS > self.scope.started));
        let mut all =
            self.facts(&Vec::from_iter(requests.iter().filter_map(|request| request.instance.clone()))).await?;
        attach(requests, all.iter_mut());
        let judged = all.into_iter().map(|facts| self.judge(facts));
        Ok(Fleet::new(judged.filter(|candidate| candidate.is_reclaimed()).collect()))
    }

    async fn fill_requests(&self, needy: Vec<&mut Facts>) -> CallResult<()> {
        let (mut request_ids, mut instance_ids) = (Vec::new(), Vec::new());
        for Facts { instance, .. } in &needy {
            match &instance.request_id {
                Some(id) => request_ids.push(id.clone()),
                None => instance_ids.push(instance.id.clone()),
            }
        }
        let by_id = request_ids.chunks(IDS_PER_CALL).map(Requests::WithIds);
        let selections = by_id.chain(instance_ids.chunks(IDS_PER_CALL).map(Requests::OfInstances));
        let found = try_join_all(selections.map(|which| self.requests(Api::Ec2, which))).await?;
        attach(found.into_iter().flatten().collect(), needy);
        Ok(())
    }

    /// A failure concerns these instances alone, so it is noted on them. Only an event's read is tried again.
    async fn fill_scaling(&self, needy: Vec<&mut Facts>) -> CallResult<()> {
        let answer = match self.listings.scaling_fault.get() {
            Some(fault) if self.purpose != Purpose::OwnEvent => Err(fault.clone()),
            _ => {
                scaling::read(
                    self.caller,
                    &Vec::from_iter(needy.iter().map(|facts| &facts.instance)),
                    &self.listings.lifecycles,
                )
                .await
            }
        };
        match answer {
            Ok(found) => needy.into_iter().zip(found).for_each(|(facts, found)| facts.scaling = Some(found).into()),
            Err(fault) if self.purpose == Purpose::OwnEvent && fault.kind != FaultKind::Denied => return Err(fault),
            Err(fault) => {
                needy.into_iter().for_each(|facts| facts.scaling = Lookup::Failed(Box::new(fault.clone())));
                _ = self.listings.scaling_fault.set(fault);
            }
        }
        Ok(())
    }

    /// One read serves the whole run. `None` while the setting is off.
    pub async fn schedule(&self) -> Option<&'a CallResult<Schedule>> {
        let lead = self.scope.settings.maintenance_lead?;
        let read = || Box::pin(schedule::read(self.caller.retrying(Retry::WhatMayPass), lead));
        Some(self.listings.schedule.get_or_init(read).await)
    }

    /// A failure is noted on the instances, since some go on without it.
    async fn fill_schedule(&self, needy: Vec<&mut Facts>) {
        for facts in needy {
            facts.schedule = match self.schedule().await {
                Some(Ok(schedule)) => schedule.get(&facts.instance.id).cloned().into(),
                Some(Err(fault)) => Lookup::Failed(Box::new(fault.clone())),
                None => Lookup::Absent,
            };
        }
    }

    /// Takes each resource's ID, its tags and whether they are in doubt.
    async fn fill_tags(&self, resources: Vec<(String, &mut Tags, &mut bool)>) -> CallResult<()> {
        let found = self.tags(&Vec::from_iter(resources.iter().map(|(id, ..)| id.clone()))).await?;
        for (id, tags, in_doubt) in resources {
            (*tags, *in_doubt) = (found.get(&id).cloned().unwrap_or_default(), false);
            self.scope.settings.keys.drop_unused(tags);
        }
        Ok(())
    }

    /// The tags of instances or Spot requests, by their IDs.
    pub async fn tags(&self, ids: &[String]) -> CallResult<BTreeMap<String, Tags>> {
        let (cloud, mut found) = (self.caller.cloud, BTreeMap::<String, Tags>::new());
        for ids in ids.chunks(IDS_PER_CALL) {
            let rows = self.caller.pages(Api::Ec2, "DescribeTags", |page| cloud.resource_tags(ids, page), identity);
            for (id, key, value) in rows.await? {
                found.entry(id).or_default().insert(key, value);
            }
        }
        Ok(found)
    }

    pub async fn list(&self, api: Api, which: Instances<'_>) -> CallResult<Vec<Facts>> {
        let asked_at = Some(self.caller.cloud.now());
        let shrink = |mut instance: Instance| {
            self.scope.settings.keys.drop_unused(&mut instance.tags);
            let schedule =
                if self.scope.settings.maintenance_lead.is_some() { Lookup::NotRead } else { Lookup::Absent };
            Facts { schedule, asked_at, ..Facts::from(instance) }
        };
        self.caller.pages(api, "DescribeInstances", |page| self.caller.cloud.instances(which, page), shrink).await
    }

    async fn requests(&self, api: Api, which: Requests<'_>) -> CallResult<Vec<SpotRequest>> {
        let shrink = |mut request: SpotRequest| {
            self.scope.settings.keys.drop_unused(&mut request.tags);
            request
        };
        let read = |page| self.caller.cloud.spot_requests(which, page);
        self.caller.pages(api, "DescribeSpotInstanceRequests", read, shrink).await
    }
}

/// Gives each instance its Spot request, or marks that it has none among these.
fn attach<'f>(requests: Vec<SpotRequest>, all: impl IntoIterator<Item = &'f mut Facts>) {
    let by_id: BTreeMap<_, _> = requests.iter().map(|request| (&request.id, request)).collect();
    let by_instance: BTreeMap<_, _> = requests.iter().map(|request| (request.instance.as_ref(), request)).collect();
    for facts in all {
        // A persistent request moves on to its next instance, so the instance's own reference is the better key.
        let request = match &facts.instance.request_id {
            Some(id) => by_id.get(id),
            None => by_instance.get(&Some(&facts.instance.id)),
        };
        facts.request = Lookup::from(request.map(|&request| request.clone()));
    }
}
