//! The one reader of a group. The planner, the judge and the commands that only look all say what they need of it here.

use std::cell::RefCell;
use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use targetsync_core::model::{CallResult, Fault, FaultKind, GroupId};
use targetsync_core::plan::{GroupRead, Lookup, Need};

use super::{Fleet, Reader, Since, Unread};
use crate::cloud::Cloud;

const GROUPS_AT_ONCE: usize = 8;

impl<C: Cloud> Reader<'_, C> {
    /// Meets one need for all of these groups together, and returns those for which it has failed.
    pub async fn read(self, need: &Need, reads: &mut [GroupRead]) -> Unread {
        let unread = Box::pin(self.fetch(need, reads))
            .await
            .unwrap_or_else(|fault| reads.iter().map(|read| (read.group.id.clone(), fault.clone())).collect());
        for read in reads {
            match unread.get(&read.group.id) {
                Some(fault) if fault.kind == FaultKind::GroupGone => self.groups().cache.forget(&read.group.id),
                Some(_) => {}
                None => read.met.push(need.clone()),
            }
        }
        unread
    }

    /// Meets a need that is about no one group, and returns the groups whose tags could not be read.
    pub async fn read_directory(self, need: &Need, since: Since) -> CallResult<Unread> {
        let groups = self.groups();
        match need {
            // The directory notes which have failed.
            Need::Lenders(accounts) => groups.read_lenders(accounts, since).await,
            Need::GroupLabels => return groups.read_own(since).await,
            _ => groups.list(since).await?,
        }
        Ok(Unread::new())
    }

    async fn fetch(self, need: &Need, reads: &mut [GroupRead]) -> CallResult<Unread> {
        let (groups, instances) = (self.groups(), self.instances());
        let ids = Vec::from_iter(reads.iter().map(|read| read.group.id.clone()));
        let add_from = |fleet: &Fleet, reads: &mut [GroupRead]| {
            let directory = groups.directory();
            reads.iter_mut().for_each(|read| {
                read.add_new(fleet.around(&read.group, directory.policy(&read.group.id), &read.targets))
            });
        };
        let read_targets_after = async |fleet: &Fleet, reads: &mut [GroupRead]| {
            let unread = self.read_targets(reads).await;
            add_from(fleet, reads);
            unread
        };
        match need {
            // The planner holds what rests on tags that could not be read, and goes on with the rest.
            Need::GroupNames | Need::GroupLabels | Need::Lenders(_) => {
                _ = self.read_directory(need, self.this_run()).await?
            }
            Need::GroupTags => return Ok(groups.tags(&ids).await),
            Need::Targets => return Ok(self.read_targets(reads).await),
            Need::Fleet => return Ok(read_targets_after(instances.tagged_fleet().await?, reads).await),
            Need::WholeFleet => return Ok(read_targets_after(&instances.whole_fleet().await?, reads).await),
            Need::Members => {
                let found = Fleet::new(instances.behind(reads.iter().flat_map(|read| &read.targets)).await?);
                reads.iter_mut().for_each(|read| read.candidates = found.behind(&read.targets));
            }
            Need::Newcomers => {
                let (fleet, directory) = (instances.tagged_fleet().await?, groups.directory());
                for read in reads {
                    read.add_newcomers(fleet.around(&read.group, directory.policy(&read.group.id), &read.targets));
                }
            }
            Need::Attributes => {
                let read_one = async |read: &mut GroupRead| {
                    read.attributes = match groups.attributes(&read.group).await {
                        Ok(found) => Lookup::Found(found.into()),
                        Err(fault) => Lookup::Failed(fault.into()),
                    };
                };
                stream::iter(reads).for_each_concurrent(GROUPS_AT_ONCE, read_one).await;
            }
            Need::Reclaims => add_from(instances.reclaimed_fleet().await, reads),
            Need::Instances(ids) => {
                let read_again = instances.candidates(&Vec::from_iter(ids.iter().cloned())).await?;
                for read in reads {
                    read.candidates.retain(|candidate| !ids.contains(candidate.id()));
                    read.candidates.extend(read_again.iter().cloned());
                }
            }
        }
        Ok(Unread::new())
    }

    /// Once a read has failed for good, the others of that account are not begun.
    async fn read_targets(self, reads: &mut [GroupRead]) -> Unread {
        let failed: RefCell<BTreeMap<Option<String>, Fault>> = RefCell::default();
        let read_one = async |read: &mut GroupRead| -> Option<(GroupId, Fault)> {
            let (id, account) = (read.group.id.clone(), read.group.id.account().map(String::from));
            let earlier = failed.borrow().get(&account).cloned();
            let answer = if let Some(fault) = earlier { Err(fault) } else { self.groups().targets(&id).await };
            let fault = answer.map(|targets| read.targets = targets).err()?;
            if fault.kind != FaultKind::GroupGone {
                failed.borrow_mut().insert(account, fault.clone());
            }
            Some((id, fault))
        };
        let outcomes = stream::iter(reads).map(read_one).buffer_unordered(GROUPS_AT_ONCE);
        outcomes.collect::<Vec<_>>().await.into_iter().flatten().collect()
    }
}
