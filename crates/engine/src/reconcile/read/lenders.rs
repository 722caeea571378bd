//! Reads a lender: its groups, and the tags that say which of them it lends us.

use std::convert::identity;

use futures_util::future::{join_all, try_join};

use super::cache::Since;
use super::groups::GroupReader;
use crate::cloud::Cloud;
use crate::reconcile::caller::Api;
use crate::settings::GROUP_ROLES;
use targetsync_core::model::{Account, CallResult, Fault, FaultKind, Group};

impl<'a, C: Cloud> GroupReader<'a, C> {
    pub fn lenders(&self) -> impl Iterator<Item = &'a Account> + use<'a, C> {
        self.scope.settings.lenders.keys()
    }

    /// Reads these side by side, and returns those that fail.
    pub async fn read_lenders<'l>(
        &self,
        lenders: impl Iterator<Item = &'l Account>,
        since: Since,
    ) -> Vec<(Account, Fault)> {
        let reads = lenders.map(async |lender| Some((lender.clone(), self.read_lender(lender, since).await.err()?)));
        join_all(reads).await.into_iter().flatten().collect()
    }

    /// A lender that has used up its retries is not tried again in the same run.
    pub async fn read_lender(&self, lender: &Account, since: Since) -> CallResult<()> {
        let _alone = self.cache.turn_to_read(lender).await;
        if let Some(outcome) = self.cache.outcome_for(lender, since, self.this_run) {
            return outcome;
        }
        let stamp = self.cache.stamp(self.caller.cloud.now());
        let outcome = Box::pin(self.fetch_lender(lender)).await.map_err(|fault| Fault {
            message: format!("the account {lender} cannot be read: {}", fault.message),
            ..fault
        });
        self.cache.set_outcome(lender, stamp, outcome.clone());
        outcome
    }

    async fn fetch_lender(&self, lender: &Account) -> CallResult<()> {
        let (caller, cloud, afresh) =
            (self.caller.in_account(Some(lender)), self.caller.cloud, self.cache.henceforth());
        let listing = caller.pages(
            Api::ElbRead,
            "DescribeTargetGroups",
            |page| cloud.target_groups(Some(lender), page),
            identity,
        );
        let (groups, ours) = try_join(listing, caller.call(Api::Sts, || cloud.account())).await?;
        if ours == *lender {
            return Err(lends_to_itself(lender));
        }
        let groups = groups.into_iter().map(|group| Group { borrower: Some(ours.clone()), ..group });
        self.cache.set_lenders_listing(lender, groups.collect());
        let unread = self.scan_account(Some(lender), afresh, |_| false).await?;
        let second_tries = join_all(unread.keys().map(async |id| match self.tags(id).await {
            Err(fault) if fault.kind == FaultKind::GroupGone => {
                self.cache.forget(id);
                Ok(())
            }
            answer => answer,
        }));
        second_tries.await.into_iter().collect()
    }
}

/// Calls for our own groups would then be made under that role.
pub fn lends_to_itself(account: &str) -> Fault {
    let message = format!("{GROUP_ROLES} has a role in {account}, which is this very account; take it out");
    Fault::new(FaultKind::Other, "BadSetting", message)
}
