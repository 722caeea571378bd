//! What a sweep reads before it checks any group: the fleet, and each account's groups with their tags.

use std::collections::BTreeSet;

use futures_util::future::{join, try_join};
use tokio::sync::OnceCell;

use crate::cloud::Cloud;
use crate::reconcile::read::{Fleet, Reader, Unread};
use targetsync_core::model::{Account, CallResult, Group, GroupId};
use targetsync_core::plan::{Problem, audit, audit_group};

pub struct Surveyor<'a, C> {
    reader: Reader<'a, C>,
    own: OnceCell<CallResult<Own<'a>>>,
}

pub struct Own<'a> {
    pub fleet: &'a Fleet,
    unread: Unread,
}

/// One account's groups.
pub struct Survey {
    /// Those that are ours to fill and have opted in, or may have.
    pub groups: Vec<Group>,
    pub unread: BTreeSet<GroupId>,
    /// What their tags show by themselves.
    pub problems: BTreeSet<Problem>,
}

impl<'a, C: Cloud> Surveyor<'a, C> {
    pub fn new(reader: Reader<'a, C>) -> Self {
        Self { reader, own: OnceCell::new() }
    }

    /// Those that this sweep is about. `None` is our own.
    pub fn accounts(&self) -> impl Iterator<Item = Option<&'a Account>> {
        let focus = self.reader.shared.scope.focus;
        let has_a_group = move |account: &Account| {
            focus.is_none_or(|focus| focus.groups.iter().any(|id| id.account() == Some(account)))
        };
        self.reader.groups().accounts().filter(move |account| account.is_none_or(has_a_group))
    }

    pub async fn own(&self) -> CallResult<&Own<'a>> {
        let (groups, instances, since) = (self.reader.groups(), self.reader.instances(), self.reader.this_run());
        let read = async || {
            let (unread, fleet) = try_join(groups.read_own(since), instances.tagged_fleet()).await?;
            Ok(Own { fleet, unread })
        };
        self.own.get_or_init(|| Box::pin(read())).await.as_ref().map_err(Clone::clone)
    }

    /// `None` if our own account cannot be read. A name means an own group first, so no entry can then be judged.
    pub async fn survey(&self, account: Option<&Account>) -> CallResult<Option<Survey>> {
        let Some(other) = account else {
            return Ok(self.own().await.ok().map(|own| self.groups_of(None, &own.unread)));
        };
        let (read, own) = join(self.reader.groups().read_lender(other, self.reader.this_run()), self.own()).await;
        read.map(|()| own.is_ok().then(|| self.groups_of(Some(other), &Unread::new())))
    }

    fn groups_of(&self, account: Option<&str>, unread: &Unread) -> Survey {
        let directory = self.reader.groups().directory();
        let policy = |group: &Group| if unread.contains_key(&group.id) { None } else { directory.policy(&group.id) };
        let asked_for = || directory.groups_in(account).filter(|group| self.is_asked_for(&group.id));
        let problems = asked_for().filter_map(|group| Some(audit_group(group, policy(group)?))).flatten().collect();
        let due = asked_for().filter(|group| unread.contains_key(&group.id) || !directory.is_left_alone(group));
        Survey { groups: due.cloned().collect(), unread: unread.keys().cloned().collect(), problems }
    }

    /// Waits for every account, since an entry may name a group of any.
    pub async fn problems_of_instances(&self) -> BTreeSet<Problem> {
        let groups = self.reader.groups();
        let (_, own) = join(groups.read_lenders(self.accounts().flatten(), self.reader.this_run()), self.own()).await;
        let (directory, is_focused) = (groups.directory(), self.reader.shared.scope.focus.is_some());
        let fleet = own.iter().flat_map(|own| &own.fleet.candidates);
        let concerned =
            fleet.filter(|each| !is_focused || each.groups(&directory).any(|group| self.is_asked_for(&group.id)));
        let problems = concerned.flat_map(|candidate| audit(candidate, &directory));
        problems.filter(|problem| problem.group.as_ref().is_none_or(|id| self.is_asked_for(id))).collect()
    }

    fn is_asked_for(&self, id: &GroupId) -> bool {
        self.reader.shared.scope.focus.is_none_or(|focus| focus.groups.contains(id))
    }
}
