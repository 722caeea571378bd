//! The same reads and the same planner, for commands that only look.

use std::rc::Rc;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::cache::Age;
use super::events::is_searchable;
use super::fleet::Fleet;
use super::lane::{Api, Lane};
use super::{Reconciler, Run};
use crate::cloud::{Answer, Cloud, Instances};
use crate::model::{Directory, Group, InstanceId, Registration};
use crate::plan::{Candidate, Decision, Snapshot, decide};

const GROUPS_AT_ONCE: usize = 8;

pub struct Inspector<'a, C> {
    run: Run<'a, C>,
}

/// One group as a sweep would judge it now.
pub struct View {
    pub group: Group,
    pub targets: Vec<Registration>,
    pub candidates: Vec<Candidate>,
    /// Empty if the group must not be written.
    pub decisions: Vec<Decision>,
}

impl<'a, C: Cloud> Inspector<'a, C> {
    pub fn new(reconciler: &'a Reconciler<C>, deadline: Instant) -> Self {
        Self { run: Run::new(reconciler, deadline) }
    }

    /// Every group, without its tags.
    pub async fn listing(&self) -> Answer<Rc<Directory>> {
        let lane = self.lane();
        lane.list_groups(Age::ThisRun).await?;
        Ok(lane.directory())
    }

    /// Every group, with its tags.
    pub async fn directory(&self) -> Answer<Rc<Directory>> {
        let lane = self.lane();
        for id in lane.scan_groups(Age::ThisRun, |_| false).await?.keys() {
            lane.read_tags(id).await?;
        }
        Ok(lane.directory())
    }

    /// The groups in which an event would look for an instance that might be anywhere.
    pub fn searched<'d>(&self, directory: &'d Directory) -> Option<Vec<&'d Group>> {
        is_searchable(directory).then(|| directory.opted_in().collect())
    }

    pub async fn candidates(&self, ids: &[InstanceId]) -> Answer<Vec<Candidate>> {
        self.lane().candidates(ids).await
    }

    pub async fn targets(&self, groups: &[&Group]) -> Answer<Vec<Vec<Registration>>> {
        let reads = groups.iter().map(|group| async { self.lane().targets(&group.id).await });
        stream::iter(reads).buffered(GROUPS_AT_ONCE).try_collect().await
    }

    /// The groups, each with the instances of its targets and those that name it: among `these`, or else all.
    pub async fn views(&self, groups: &[&Group], these: Option<&[Candidate]>) -> Answer<Vec<View>> {
        let (lane, lists) = (self.lane(), self.targets(groups).await?);
        let tagged = match these {
            Some(candidates) => Rc::new(Fleet::new(candidates.to_vec())),
            None => lane.census_after(self.run.first_tick).await?,
        };
        let mut views = Vec::new();
        for (&group, targets) in groups.iter().zip(lists) {
            let (directory, behind) = (lane.directory(), lane.whole_group(group, &targets, self.run.first_tick).await?);
            let mut candidates = behind.around(group, None, &targets);
            candidates.extend(tagged.around(group, directory.policy(&group.id), &[]));
            candidates.sort_by_key(|candidate| candidate.id());
            candidates.dedup_by_key(|candidate| candidate.id());
            let decisions =
                decide(Snapshot { directory: &directory, group, targets: &targets, candidates: &candidates });
            views.push(View {
                group: group.clone(),
                candidates: candidates.into_iter().cloned().collect(),
                targets,
                decisions,
            });
        }
        Ok(views)
    }

    /// The instances behind each group's targets, tagged or not.
    pub async fn holders(&self, groups: &[&Group], lists: &[Vec<Registration>]) -> Answer<Vec<Candidate>> {
        let (lane, mut everyone, mut holders) = (self.lane(), None, Vec::new());
        for (&group, targets) in groups.iter().zip(lists) {
            let fleet = match (group.holds_addresses(), &everyone) {
                (false, _) => lane.whole_group(group, targets, self.run.first_tick).await?,
                (true, Some(fleet)) => Rc::clone(fleet),
                (true, None) => {
                    let all = lane.with_requests(lane.list_instances(Api::Ec2Listing, Instances::All).await?).await?;
                    everyone.insert(Rc::new(Fleet::new(all))).clone()
                }
            };
            holders.extend(fleet.around(group, None, targets).into_iter().cloned());
        }
        holders.sort_by(|a, b| a.id().cmp(b.id()));
        holders.dedup_by(|a, b| a.id() == b.id());
        Ok(holders)
    }

    /// Makes one of the command line's own calls to EC2, with the usual retries.
    pub async fn ec2<T, F: Future<Output = Answer<T>>>(&self, call: impl Fn() -> F) -> Answer<T> {
        self.lane().call(Api::Ec2, call).await
    }

    /// Makes one of the command line's own reads of ELB, at a sweep's pace.
    pub async fn elb<T, F: Future<Output = Answer<T>>>(&self, call: impl Fn() -> F) -> Answer<T> {
        self.lane().call(Api::ElbRead, call).await
    }

    fn lane(&self) -> Lane<'_, C> {
        Lane::new(&self.run).paced()
    }
}
