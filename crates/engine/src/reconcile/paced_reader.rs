//! The same reads and the same planner, for commands that only look.

use std::collections::BTreeMap;
use std::convert::identity;
use std::rc::Rc;
use std::slice;

use futures_util::future::{join_all, try_join};
use targetsync_core::model::{CallResult, DRAIN_KEY, Directory, Group, GroupId, Instance, InstanceId};
use targetsync_core::plan::{
    Candidate, Decision, GroupRead, Need, Problem, ProblemKind, Spread, below_floor, decide, spread,
    turns_on_cross_zone,
};

use super::caller::Api;
use super::read::Reader;
use crate::cloud::{Cloud, Instances, Page};

/// Reads at a sweep's pace. It lists the groups and the fleet once, and reads everything else each time.
pub struct PacedReader<'a, C> {
    pub(super) reader: Reader<'a, C>,
}

/// One group as a sweep would judge it now.
pub struct View {
    pub read: GroupRead,
    /// Empty if the group must not be written.
    pub decisions: Vec<Decision>,
    /// Says that it is below its floor.
    pub shortfall: Option<ProblemKind>,
    pub spread: Spread,
}

impl View {
    /// Those of its targets, and its shortfall.
    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        let id = &self.read.group.id;
        let shortfall = self.shortfall.clone().map(|kind| Problem::new(kind).within(id));
        self.decisions.iter().filter_map(|decision| decision.problem(id)).chain(shortfall)
    }
}

impl<C: Cloud> PacedReader<'_, C> {
    /// Every group of our own, without its tags.
    pub async fn listing(&self) -> CallResult<Rc<Directory>> {
        self.reader.groups().list(self.reader.this_run()).await?;
        Ok(self.reader.groups().directory())
    }

    /// Every group, with its tags. It tells which other accounts could not be read.
    pub async fn directory(&self) -> CallResult<Rc<Directory>> {
        let (groups, since) = (self.reader.groups(), self.reader.this_run());
        let own =
            async { groups.try_again(groups.read_own(since).await?).await.into_values().next().map_or(Ok(()), Err) };
        let others = async {
            groups.read_lenders(groups.accounts().flatten(), since).await;
            Ok(())
        };
        try_join(own, others).await?;
        Ok(groups.directory())
    }

    /// Every instance that has our tags.
    pub async fn fleet(&self) -> CallResult<&[Rc<Candidate>]> {
        Ok(&self.reader.instances().tagged_fleet().await?.candidates)
    }

    pub async fn candidates(&self, ids: &[InstanceId]) -> CallResult<Vec<Rc<Candidate>>> {
        self.reader.instances().for_proof().candidates(ids).await
    }

    /// The instances' own drain tags, for those that have one.
    pub async fn drain_tags(&self, ids: &[InstanceId]) -> CallResult<BTreeMap<InstanceId, String>> {
        let mut found = self.reader.instances().tags(&Vec::from_iter(ids.iter().map(ToString::to_string))).await?;
        Ok(ids.iter().filter_map(|id| Some((id.clone(), found.remove(&id.to_string())?.remove(DRAIN_KEY)?))).collect())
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

    /// Meets the needs in their order, for each of the groups.
    pub async fn read(&self, groups: &[&Group], needs: &[Need]) -> CallResult<Vec<GroupRead>> {
        let mut reads = Vec::from_iter(groups.iter().map(|&group| GroupRead::new(group.clone())));
        for need in needs {
            self.reader.read(need, &mut reads).await.into_values().next().map_or(Ok(()), Err)?;
        }
        Ok(reads)
    }

    /// The groups, each with the instances of its targets and those that name it: among `these`, or else all.
    pub async fn views(&self, groups: &[&Group], these: Option<&[Rc<Candidate>]>) -> CallResult<Vec<View>> {
        let needs = Vec::from_iter(
            [Need::Targets, Need::Members].into_iter().chain(these.is_none().then_some(Need::Newcomers)),
        );
        let mut reads = self.read(groups, &needs).await?;
        reads.iter_mut().for_each(|read| read.add_new(these.into_iter().flatten().cloned()));
        Ok(join_all(reads.into_iter().map(|read| self.view(read))).await)
    }

    /// The same for all instances, and with each group's attributes whether or not a decision turns on them.
    pub async fn whole_views(&self, groups: &[&Group]) -> CallResult<Vec<View>> {
        let reads = self.read(groups, &[Need::Targets, Need::Members, Need::Newcomers, Need::Attributes]).await?;
        Ok(join_all(reads.into_iter().map(|read| self.view(read))).await)
    }

    async fn view(&self, mut read: GroupRead) -> View {
        let directory = self.reader.groups().directory();
        read.candidates.sort_by(|a, b| a.id().cmp(b.id()));
        if read.ask(&directory, |each| turns_on_cross_zone(each, &decide(each))) {
            self.reader.read(&Need::Attributes, slice::from_mut(&mut read)).await;
        }
        let (decisions, shortfall, spread) =
            read.ask(&directory, |each| (decide(each), below_floor(each), spread(each)));
        View { read, decisions, shortfall, spread }
    }

    /// Makes a call of the caller's own that is not to ELB, with the usual retries.
    pub async fn unpaced<T, F: Future<Output = CallResult<T>>>(&self, call: impl Fn() -> F) -> CallResult<T> {
        self.reader.caller.call(Api::Ec2, call).await
    }

    /// The same for a listing, whose pages it joins.
    pub async fn pages<T, F: Future<Output = CallResult<Page<T>>>>(
        &self,
        action: &str,
        call: impl Fn(Option<String>) -> F,
    ) -> CallResult<Vec<T>> {
        self.reader.caller.pages(Api::Ec2, action, call, identity).await
    }

    /// Makes a read of the caller's own about a group, with the usual retries.
    pub async fn elb<T, F: Future<Output = CallResult<T>>>(
        &self,
        group: &GroupId,
        call: impl Fn() -> F,
    ) -> CallResult<T> {
        self.reader.caller.about(group).call(Api::ElbRead, call).await
    }
}
