//! Reads instances, with the Spot requests that bear on them.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures_util::future::{try_join, try_join_all};
use tokio::sync::Mutex;

use super::lane::{Api, Lane};
use crate::cloud::{Answer, Cloud, IDS_PER_CALL, Instances, Requests};
use crate::model::{Group, Host, Instance, InstanceId, Interface, Policy, Registration, Selector, SpotRequest, State};
use crate::plan::Candidate;

/// The last listing of the tagged fleet, and the tick at which it began.
pub type Census = Mutex<Option<(u64, Answer<Rc<Fleet>>)>>;

/// Instances, indexed so that a group finds its own without a pass over all of them.
pub struct Fleet {
    pub candidates: Vec<Candidate>,
    /// By each name or `@label` in their entries, in lower case.
    by_word: BTreeMap<String, Vec<usize>>,
    by_host: BTreeSet<(Host, usize)>,
}

impl Fleet {
    pub fn new(candidates: Vec<Candidate>) -> Self {
        let (mut by_word, mut by_host) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        for (index, candidate) in candidates.iter().enumerate() {
            for (selector, _) in candidate.tagging.entries.iter().flat_map(|entry| &entry.meaning) {
                let word = match selector {
                    Selector::Name(name) => name.to_lowercase(),
                    Selector::Arn(arn) => arn.id.name().to_lowercase(),
                    Selector::Label(label) => format!("@{label}"),
                };
                by_word.entry(word).or_default().push(index);
            }
            let addresses = candidate.instance.interfaces.iter().flat_map(Interface::addresses);
            let hosts = addresses.map(Host::Address).chain([Host::Instance(candidate.id().clone())]);
            by_host.extend(hosts.map(|host| (host, index)));
        }
        Self { candidates, by_word, by_host }
    }

    /// The instances that may name a group or be among its targets.
    pub fn around(&self, group: &Group, policy: Option<&Policy>, targets: &[Registration]) -> Vec<&Candidate> {
        let labels = policy.into_iter().flat_map(|policy| &policy.labels).map(|label| format!("@{label}"));
        let words = labels.chain([group.name().to_lowercase()]);
        let naming = words.filter_map(|word| self.by_word.get(&word)).flatten();
        let hosts = targets.iter().map(|listed| &listed.target.endpoint.host);
        let listed = hosts.flat_map(|host| self.by_host.range((host.clone(), 0)..(host.clone(), usize::MAX)));
        let indexes: BTreeSet<&usize> = naming.chain(listed.map(|(_, index)| index)).collect();
        indexes.into_iter().map(|&index| &self.candidates[index]).collect()
    }
}

impl<C: Cloud> Lane<'_, C> {
    pub async fn instances(&self, ids: &[InstanceId]) -> Answer<Vec<Instance>> {
        let reads = ids.chunks(IDS_PER_CALL).map(|ids| self.list_instances(Api::Ec2, Instances::WithIds(ids)));
        Ok(try_join_all(reads).await?.into_iter().flatten().collect())
    }

    pub async fn candidates(&self, ids: &[InstanceId]) -> Answer<Vec<Candidate>> {
        self.with_requests(self.instances(ids).await?).await
    }

    pub async fn with_requests(&self, instances: Vec<Instance>) -> Answer<Vec<Candidate>> {
        let requests = self.requests_of(&instances).await?;
        Ok(self.judge(instances, &requests))
    }

    pub fn needs_request(&self, instance: &Instance) -> bool {
        instance.spot && Candidate::needs_request(instance, self.run.events(&instance.id))
    }

    pub async fn requests_of(&self, instances: &[Instance]) -> Answer<Vec<SpotRequest>> {
        // A persistent request moves on to its next instance, so the instance's own reference is the better key.
        let (mut ids, mut unreferenced) = (Vec::new(), Vec::new());
        for instance in instances.iter().filter(|instance| self.needs_request(instance)) {
            match &instance.request_id {
                Some(id) => ids.push(id.clone()),
                None => unreferenced.push(instance.id.clone()),
            }
        }
        let by_id = ids.chunks(IDS_PER_CALL).map(Requests::WithIds);
        let selections = by_id.chain(unreferenced.chunks(IDS_PER_CALL).map(Requests::OfInstances));
        let reads = selections.map(|which| self.list_requests(Api::Ec2, which));
        Ok(try_join_all(reads).await?.into_iter().flatten().collect())
    }

    pub fn judge(&self, instances: Vec<Instance>, requests: &[SpotRequest]) -> Vec<Candidate> {
        let by_id: BTreeMap<_, _> = requests.iter().map(|request| (&request.id, request)).collect();
        let by_instance: BTreeMap<_, _> = requests.iter().map(|request| (request.instance.as_ref(), request)).collect();
        let judge = |instance: Instance| {
            let request = match &instance.request_id {
                Some(id) => by_id.get(id).copied(),
                None => by_instance.get(&Some(&instance.id)).copied(),
            };
            let events = self.run.events(&instance.id);
            Candidate::new(instance, request, events)
        };
        instances.into_iter().map(judge).collect()
    }

    /// Every tagged instance, from a listing that began after the given tick. Lanes that wait together share one.
    pub async fn census_after(&self, tick: u64) -> Answer<Rc<Fleet>> {
        let mut last = self.run.census.lock().await;
        match &*last {
            Some((began, fleet)) if *began > tick => fleet.clone(),
            _ => {
                *last = None;
                let began = self.run.reconciler.tick();
                last.insert((began, self.take_census().await.map(Rc::new))).1.clone()
            }
        }
    }

    /// The instances behind all of a group's targets, read after the tick at which the targets were.
    pub async fn whole_group(&self, group: &Group, targets: &[Registration], tick: u64) -> Answer<Rc<Fleet>> {
        if group.holds_addresses() {
            return self.census_after(tick).await;
        }
        let ids = targets.iter().filter_map(|listed| match &listed.target.endpoint.host {
            Host::Instance(id) => Some(id.clone()),
            _ => None,
        });
        let mut instances = self.instances(&Vec::from_iter(ids.collect::<BTreeSet<_>>())).await?;
        self.backfill_tags(&mut instances).await?;
        Ok(Rc::new(Fleet::new(self.with_requests(instances).await?)))
    }

    pub async fn list_instances(&self, api: Api, which: Instances<'_>) -> Answer<Vec<Instance>> {
        let keys = &self.run.reconciler.settings.keys;
        self.pages(api, |page| self.cloud().instances(which, page), |instance| keys.drop_unused(&mut instance.tags))
            .await
    }

    async fn list_requests(&self, api: Api, which: Requests<'_>) -> Answer<Vec<SpotRequest>> {
        let keys = &self.run.reconciler.settings.keys;
        self.pages(api, |page| self.cloud().spot_requests(which, page), |request| keys.drop_unused(&mut request.tags))
            .await
    }

    async fn take_census(&self) -> Answer<Fleet> {
        let keys = &self.run.reconciler.settings.keys;
        let tagged = self.list_instances(Api::Ec2Listing, Instances::Tagged(keys));
        let (mut instances, requests) = try_join(tagged, self.list_requests(Api::Ec2Listing, Requests::All)).await?;
        let listed: BTreeSet<&InstanceId> = instances.iter().map(|instance| &instance.id).collect();
        let tagged_requests = requests.iter().filter(|request| keys.any_lists_groups(&request.tags));
        let heirs = tagged_requests.filter_map(|request| request.instance.clone()).filter(|id| !listed.contains(id));
        instances.extend(self.instances(&heirs.collect::<Vec<_>>()).await?);
        Ok(Fleet::new(self.judge(instances, &requests)))
    }

    /// `DescribeInstances` has been seen to leave out an instance's tags, which would make a member look a stranger.
    async fn backfill_tags(&self, instances: &mut [Instance]) -> Answer<()> {
        let bare = instances.iter_mut().filter(|instance| instance.state == State::Running && instance.tags.is_empty());
        let mut bare: BTreeMap<InstanceId, _> =
            bare.map(|instance| (instance.id.clone(), &mut instance.tags)).collect();
        for ids in Vec::from_iter(bare.keys().cloned()).chunks(IDS_PER_CALL) {
            for (id, key, value) in self.pages(Api::Ec2, |page| self.cloud().instance_tags(ids, page), |_| ()).await? {
                bare.get_mut(&id).map(|tags| tags.insert(key, value));
            }
        }
        Ok(())
    }
}
