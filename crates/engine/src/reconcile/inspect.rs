//! The same reads and the same planner, for commands that only look.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::future::try_join;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::caller::Api;
use super::read::{Fleet, Reader};
use crate::cloud::{Cloud, Instances};
use targetsync_core::model::{CallResult, DRAIN_KEY, Directory, Group, GroupId, Instance, InstanceId, Registration};
use targetsync_core::plan::{Candidate, Decision, ProblemKind, Snapshot, Spread, below_floor, decide, spread};

pub(super) const GROUPS_AT_ONCE: usize = 8;

/// Reads at a sweep's pace. It lists the groups and the fleet once, and reads everything else each time.
pub struct Inspector<'a, C> {
    pub(super) reader: Reader<'a, C>,
}

/// One group as a sweep would judge it now.
pub struct View {
    pub group: Group,
    pub targets: Vec<Registration>,
    pub candidates: Vec<Rc<Candidate>>,
    /// Empty if the group must not be written.
    pub decisions: Vec<Decision>,
    /// Says that it is below its floor.
    pub shortfall: Option<ProblemKind>,
    pub spread: Spread,
}

impl View {
    /// Lends it to the planner, as it was judged.
    pub fn ask<T>(&self, directory: &Directory, question: impl FnOnce(Snapshot) -> T) -> T {
        let candidates = &Vec::from_iter(self.candidates.iter().map(Rc::as_ref));
        question(Snapshot { directory, group: &self.group, is_retagged: false, targets: &self.targets, candidates })
    }
}

impl<C: Cloud> Inspector<'_, C> {
    /// Every group of our own, without its tags.
    pub async fn listing(&self) -> CallResult<Rc<Directory>> {
        self.reader.groups().list(self.reader.this_run()).await?;
        Ok(self.reader.groups().directory())
    }

    /// Every group, with its tags. It tells which lenders could not be read.
    pub async fn directory(&self) -> CallResult<Rc<Directory>> {
        let (groups, since) = (self.reader.groups(), self.reader.this_run());
        let own = async {
            groups.list(since).await?;
            for id in groups.scan(since, |_| false).await?.keys() {
                groups.tags(id).await?;
            }
            Ok(())
        };
        try_join(own, async { Ok(groups.read_lenders(groups.lenders(), since).await) }).await?;
        Ok(groups.directory())
    }

    /// Every instance that has our tags.
    pub async fn fleet(&self) -> CallResult<&[Rc<Candidate>]> {
        Ok(&self.reader.instances().tagged_fleet().await?.candidates)
    }

    pub async fn candidates(&self, ids: &[InstanceId]) -> CallResult<Vec<Rc<Candidate>>> {
        self.reader.instances().for_proof().candidates(ids).await
    }

    /// Each instance's own drain tag, if it has one.
    pub async fn drain_tags(&self, ids: &[InstanceId]) -> CallResult<Vec<Option<String>>> {
        let ids = Vec::from_iter(ids.iter().map(ToString::to_string));
        let mut found = self.reader.instances().tags(&ids).await?;
        Ok(ids.iter().map(|id| found.remove(id)?.remove(DRAIN_KEY)).collect())
    }

    pub async fn search(&self, which: Instances<'_>) -> CallResult<Vec<Instance>> {
        Ok(self
            .reader
            .instances()
            .list(Api::Ec2Instances, which)
            .await?
            .into_iter()
            .map(|facts| facts.instance)
            .collect())
    }

    pub async fn targets(&self, groups: &[&Group]) -> CallResult<Vec<Vec<Registration>>> {
        let reads = groups.iter().map(|group| async { self.reader.groups().targets(&group.id).await });
        stream::iter(reads).buffered(GROUPS_AT_ONCE).try_collect().await
    }

    /// The instances that may be behind any of these targets, tagged or not.
    pub async fn behind(&self, lists: &[Vec<Registration>]) -> CallResult<Vec<Rc<Candidate>>> {
        self.reader.instances().behind(&lists.concat()).await
    }

    /// The groups, each with the instances of its targets and those that name it: among `these`, or else all.
    pub async fn views(&self, groups: &[&Group], these: Option<&[Rc<Candidate>]>) -> CallResult<Vec<View>> {
        let lists = self.targets(groups).await?;
        let naming = match these {
            Some(candidates) => candidates,
            None => self.fleet().await?,
        };
        let all = naming.iter().cloned().chain(self.behind(&lists).await?);
        let distinct: BTreeMap<InstanceId, _> = all.map(|candidate| (candidate.id().clone(), candidate)).collect();
        let (fleet, directory) = (Fleet::new(distinct.into_values().collect()), self.reader.groups().directory());
        let view = |(&group, targets): (&&Group, Vec<Registration>)| {
            let candidates = fleet.around(group, directory.policy(&group.id), &targets);
            let (decisions, shortfall, zones) = Default::default();
            let read = View { group: group.clone(), targets, candidates, decisions, shortfall, spread: zones };
            let (decisions, shortfall, spread) =
                read.ask(&directory, |each| (decide(each), below_floor(each), spread(each)));
            View { decisions, shortfall, spread, ..read }
        };
        Ok(groups.iter().zip(lists).map(view).collect())
    }

    /// Makes a call of the caller's own that is not to ELB, with the usual retries.
    pub async fn unpaced<T, F: Future<Output = CallResult<T>>>(&self, call: impl Fn() -> F) -> CallResult<T> {
        self.reader.caller.call(Api::Ec2, call).await
    }

    /// Makes a read of the caller's own about a group, with the usual retries.
    pub async fn elb<T, F: Future<Output = CallResult<T>>>(
        &self,
        group: &GroupId,
        call: impl Fn() -> F,
    ) -> CallResult<T> {
        self.reader.caller.in_account(group.account()).call(Api::ElbRead, call).await
    }
}
