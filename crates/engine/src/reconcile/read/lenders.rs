//! Reads a lender: its groups, and the tags that say which of them it lends us.

use std::convert::identity;

use futures_util::future::{join_all, try_join};

use super::cache::Since;
use super::groups::GroupReader;
use crate::cloud::Cloud;
use crate::reconcile::caller::Api;
use targetsync_core::model::{Account, CallResult, Fault, Group};

impl<'a, C: Cloud> GroupReader<'a, C> {
    /// Our own, which is `None`, and then each lender.
    pub fn accounts(&self) -> impl Iterator<Item = Option<&'a Account>> + use<'a, C> {
        [None].into_iter().chain(self.scope.settings.lenders.keys().map(Some))
    }

    /// Reads these side by side. The directory notes how that went for each.
    pub async fn read_lenders<'l>(&self, lenders: impl IntoIterator<Item = &'l Account>, since: Since) {
        join_all(lenders.into_iter().map(|lender| self.read_lender(lender, since))).await;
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
        self.scope.settings.check_own_account(&ours)?;
        let groups = groups.into_iter().map(|group| Group { borrower: Some(ours.clone()), ..group });
        self.cache.set_lenders_listing(lender, groups.collect());
        let unread = self.scan_account(Some(lender), afresh, |_| false).await?;
        self.try_again(unread).await.into_values().next().map_or(Ok(()), Err)
    }
}
