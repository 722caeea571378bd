//! Reads the region's groups, their tags and their targets.

use std::collections::BTreeMap;
use std::convert::identity;
use std::mem::take;
use std::rc::Rc;
use std::slice;

use futures_util::future::{join_all, try_join};
use futures_util::{StreamExt, stream};

use super::cache::{GroupCache, Since};
use crate::cloud::{Cloud, GROUPS_PER_CALL};
use crate::reconcile::caller::{Api, Caller, Retry};
use crate::reconcile::trigger::Scope;
use targetsync_core::model::{
    Attributes, CallResult, Directory, Fault, FaultKind, Group, GroupId, Policy, Registration,
};

const TAG_CALLS_AT_ONCE: usize = 8;
/// Beyond this many groups whose tags cannot be read, the fault is ELB's and not theirs.
const BROKEN_GROUPS: usize = 10;

/// The groups whose tags could not be read.
pub type Unread = BTreeMap<GroupId, Fault>;

/// Cuts sorted IDs into what one `DescribeTags` can take.
pub fn batches(ids: &[GroupId]) -> impl Iterator<Item = &[GroupId]> {
    ids.chunk_by(|a, b| a.account() == b.account()).flat_map(|alike| alike.chunks(GROUPS_PER_CALL))
}

pub struct GroupReader<'a, C> {
    pub(super) caller: Caller<'a, C>,
    pub cache: &'a GroupCache,
    pub(super) scope: &'a Scope<'a>,
    pub(super) this_run: Since,
}

impl<C: Cloud> GroupReader<'_, C> {
    /// What is known now.
    pub fn directory(&self) -> Rc<Directory> {
        self.cache.directory()
    }

    /// Lists our own groups.
    pub async fn list(&self, since: Since) -> CallResult<()> {
        if self.cache.has_listing(since) {
            return Ok(());
        }
        let _alone = self.cache.listing.lock().await;
        if self.cache.has_listing(since) {
            return Ok(());
        }
        let (caller, cloud) = (self.caller, self.caller.cloud);
        let stamp = self.cache.stamp(cloud.now());
        let target_groups =
            caller.pages(Api::ElbRead, "DescribeTargetGroups", |page| cloud.target_groups(None, page), identity);
        let classic = async {
            if !self.scope.settings.classic {
                return Ok(Vec::new());
            }
            caller.pages(Api::ElbRead, "DescribeLoadBalancers", |page| cloud.classic_balancers(page), identity).await
        };
        let (mut groups, classic) = try_join(target_groups, classic).await?;
        groups.extend(classic);
        groups
            .first()
            .and_then(|group| group.id.account())
            .map_or(Ok(()), |own| self.scope.settings.check_own_account(own))?;
        self.cache.set_listing(groups, stamp);
        Ok(())
    }

    /// Lists our own groups, and reads the tags of each.
    pub async fn read_own(&self, since: Since) -> CallResult<Unread> {
        self.list(since).await?;
        self.scan(since, |_| false).await
    }

    /// Reads the tags of every listed group of our own, or until `enough` is known.
    pub async fn scan(&self, since: Since, enough: impl Fn(&Directory) -> bool) -> CallResult<Unread> {
        let _alone = self.cache.scanning.lock().await;
        self.scan_account(None, since, enough).await
    }

    pub(super) async fn scan_account(
        &self,
        account: Option<&str>,
        since: Since,
        enough: impl Fn(&Directory) -> bool,
    ) -> CallResult<Unread> {
        let mut backoff = self.caller.backoff();
        loop {
            let ids = Vec::from_iter(self.directory().groups_in(account).map(|group| group.id.clone()));
            let due = Vec::from_iter(ids.into_iter().filter(|id| !self.cache.has_tags(id, since)));
            let mut reads =
                stream::iter(batches(&due).map(|batch| self.try_tags(batch))).buffer_unordered(TAG_CALLS_AT_ONCE);
            let mut unread = Unread::new();
            while unread.len() <= BROKEN_GROUPS && !enough(&self.directory()) {
                let Some(failed) = reads.next().await else { break };
                unread.extend(failed);
            }
            drop(reads);
            let Some(fault) = unread.values().nth(BROKEN_GROUPS) else { return Ok(unread) };
            if due.iter().any(|id| self.cache.has_tags(id, since)) {
                backoff = self.caller.backoff();
            }
            if !self.caller.is_worth_retrying(Api::ElbRead, fault) || !backoff.wait().await {
                return Err(fault.clone());
            }
        }
    }

    /// Reads one batch of tags afresh. A group that fails the call is singled out by halving, and not waited for.
    pub async fn try_tags(&self, batch: &[GroupId]) -> Unread {
        let (mut parts, mut unread) = (vec![batch], Unread::new());
        while !parts.is_empty() {
            let reads = take(&mut parts)
                .into_iter()
                .map(|part| async move { (part, self.fetch_tags(part, Retry::Throttling).await) });
            for (part, answer) in join_all(reads).await {
                let Err(fault) = answer else { continue };
                match (part, fault.kind) {
                    ([id], FaultKind::GroupGone) => self.cache.forget(id),
                    ([_, _, ..], FaultKind::GroupGone | FaultKind::Passing) => {
                        parts.extend(part.chunks(part.len().div_ceil(2)))
                    }
                    _ => unread.extend(part.iter().map(|id| (id.clone(), fault.clone()))),
                }
            }
        }
        unread
    }

    /// Reads the tags of sorted groups afresh, with retries.
    pub async fn tags(&self, ids: &[GroupId]) -> Unread {
        if let [_] = ids {
            return self
                .fetch_tags(ids, Retry::WhatMayPass)
                .await
                .err()
                .map(|fault| (ids[0].clone(), fault))
                .into_iter()
                .collect();
        }
        self.try_again(join_all(batches(ids).map(|batch| self.try_tags(batch))).await.into_iter().flatten().collect())
            .await
    }

    /// Gives each group whose tags could not be read with the others' a call of its own, with retries.
    pub async fn try_again(&self, unread: Unread) -> Unread {
        let tries = unread.into_iter().map(async |(id, first)| {
            let is_worth_it = first.kind == FaultKind::Passing;
            let fault = if is_worth_it {
                self.fetch_tags(slice::from_ref(&id), Retry::WhatMayPass).await.err()?
            } else {
                first
            };
            if fault.kind == FaultKind::GroupGone {
                self.cache.forget(&id);
                return None;
            }
            Some((id, fault))
        });
        join_all(tries).await.into_iter().flatten().collect()
    }

    pub async fn targets(&self, id: &GroupId) -> CallResult<Vec<Registration>> {
        self.caller.about(id).call(Api::ElbRead, || self.caller.cloud.targets(id)).await
    }

    /// Where the group leaves it to its load balancer whether traffic crosses zones, that is filled in.
    pub async fn attributes(&self, group: &Group) -> CallResult<Attributes> {
        let (caller, cloud) = (self.caller.about(&group.id), self.caller.cloud);
        let own = caller.call(Api::ElbRead, || cloud.attributes(&group.id)).await?;
        let crosses_zones = match own.crosses_zones {
            Some(setting) => setting,
            None if group.is_behind_an_alb() || !group.has_balancer() => true,
            None => caller.call(Api::ElbRead, || cloud.balancer_crosses_zones(group)).await?,
        };
        Ok(Attributes { crosses_zones: Some(crosses_zones), ..own })
    }

    async fn fetch_tags(&self, batch: &[GroupId], retry: Retry) -> CallResult<()> {
        let (caller, cloud) = (self.caller.about(&batch[0]), self.caller.cloud);
        let read = async || {
            let stamp = self.cache.stamp(cloud.now());
            Ok((stamp, cloud.group_tags(batch).await?))
        };
        let (stamp, found) = caller.retrying(retry).call(Api::ElbRead, read).await?;
        for (id, tags) in found {
            let mut policy = Policy::read(&tags, &self.scope.settings.keys);
            policy.mode = self.scope.assumed_mode(&id).map_or(policy.mode, Ok);
            self.cache.set_policy(id, policy, stamp);
        }
        Ok(())
    }
}
