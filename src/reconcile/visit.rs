//! Brings one group into line: departures, then registrations, then the removals that need the whole group.

use std::collections::BTreeSet;

use futures_util::future::try_join;

use super::cache::Age;
use super::fleet::Fleet;
use super::lane::Lane;
use crate::cloud::{Answer, Cloud, Write};
use crate::model::{Endpoint, Group, Health, InstanceId, Registration};
use crate::plan::{Candidate, Decision, Snapshot, decide};

/// Targets that a partial view would remove or hold. They go only if a second, whole read agrees.
pub type Doubts = BTreeSet<Endpoint>;

pub fn doubts<'a>(decisions: impl IntoIterator<Item = &'a Decision>) -> impl Iterator<Item = Endpoint> {
    let doubtful = decisions.into_iter().filter(|decision| decision.needs_whole_group());
    doubtful.filter_map(|decision| Some(decision.target.as_ref()?.endpoint.clone()))
}

pub struct Visit<'a, C> {
    lane: &'a Lane<'a, C>,
    group: &'a Group,
    targets: Vec<Registration>,
    targets_read: u64,
}

impl<'a, C: Cloud> Visit<'a, C> {
    pub fn new(lane: &'a Lane<'a, C>, group: &'a Group, targets: Vec<Registration>) -> Self {
        Self { lane, group, targets, targets_read: lane.run.reconciler.tick() }
    }

    pub fn plan(&self, candidates: &[&Candidate]) -> Vec<Decision> {
        decide(Snapshot { directory: &self.lane.directory(), group: self.group, targets: &self.targets, candidates })
    }

    pub fn plan_among(&self, fleet: &Fleet) -> Vec<Decision> {
        self.plan(&fleet.around(self.group, self.lane.directory().policy(&self.group.id), &self.targets))
    }

    /// Acts for these instances, and then on the doubts. The group's tags must have just been read.
    pub async fn settle(mut self, candidates: &[&Candidate], mut doubted: Doubts) {
        let (lane, id) = (self.lane, &self.group.id);
        let mut decisions = self.plan(candidates);
        let lost_address =
            |candidate: &&Candidate| candidate.is_departing() && self.group.hosts_of(&candidate.instance).is_empty();
        let mut concerned: Vec<InstanceId> =
            candidates.iter().copied().filter(lost_address).map(Candidate::id).cloned().collect();
        // Any address might have been theirs, so then every target stays in view.
        decisions.retain(|decision| decision.instance.is_some() || !concerned.is_empty());
        doubted.extend(doubts(&decisions));
        let (later, now): (Vec<_>, Vec<_>) = decisions.into_iter().partition(|each| each.needs_whole_group());
        concerned.extend(later.into_iter().filter_map(|decision| decision.instance));

        lane.report(now.iter().filter_map(|decision| decision.problem(id)));
        let changes = now.into_iter().filter_map(|decision| decision.change(id));
        let (departures, arrivals): (Vec<_>, Vec<_>) =
            changes.partition(|each| each.reason.write() == Write::Deregister);
        let wrote = !(lane.dry || (departures.is_empty() && arrivals.is_empty()));
        lane.apply(Write::Deregister, id, departures).await;
        lane.apply(Write::Register, id, arrivals).await;

        if !doubted.is_empty()
            && let Err(fault) = Box::pin(self.review(&doubted, wrote)).await
        {
            lane.fail(Some(id), fault, &concerned);
        }
    }

    async fn review(&mut self, doubted: &Doubts, reread: bool) -> Answer<()> {
        let (lane, id) = (self.lane, &self.group.id);
        if reread {
            let ((), targets) = try_join(lane.read_tags(id), lane.targets(id)).await?;
            *self = Self::new(lane, self.group, targets);
        }
        self.targets.retain(|listed| listed.health != Health::Draining);
        let fleet = lane.whole_group(self.group, &self.targets, self.targets_read).await?;
        // Whether an entry names no group decides a hold, so it is not left to what is remembered.
        if fleet.around(self.group, None, &self.targets).iter().any(|candidate| candidate.tagging.uses_labels()) {
            lane.scan_groups(Age::ThisRun, |_| false).await?;
        } else {
            lane.list_groups(Age::ThisRun).await?;
        }
        let mut decisions = self.plan_among(&fleet);
        let is_doubted =
            |decision: &Decision| decision.target.as_ref().is_some_and(|each| doubted.contains(&each.endpoint));
        decisions.retain(|decision| decision.health.is_some() && is_doubted(decision));
        lane.report(decisions.iter().filter_map(|decision| decision.problem(id)));
        lane.apply(Write::Deregister, id, decisions.iter().filter_map(|decision| decision.change(id)).collect()).await;
        Ok(())
    }
}
