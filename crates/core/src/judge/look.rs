//! What has been read for the judge. Each question about it is answered by a read, or says which read is missing.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::SystemTime;

use super::{Memory, Missing};
use crate::model::{Directory, Fault, GroupId, InstanceId, Lifecycle, Selector};
use crate::plan::{Candidate, GroupRead, Need};

#[derive(Clone)]
pub struct Look {
    /// When it began.
    pub now: SystemTime,
    /// The stack is in a dry run, and writes nothing.
    pub is_paused: bool,
    /// No other look follows, so this one leaves nothing unread.
    pub is_a_preview: bool,
    /// Only what was read after the request began. A group has no policy here until its tags have been read.
    pub directory: Rc<Directory>,
    /// Those of the goal's instances that EC2 lists.
    pub instances: BTreeMap<InstanceId, Rc<Candidate>>,
    pub groups: BTreeMap<GroupId, GroupRead>,
    /// The groups of which this look has tried a read in vain.
    pub unread: BTreeMap<GroupId, Fault>,
    /// Auto Scaling lists a whole group, so its answer about one instance can outdate this look's read of another.
    pub lifecycles: BTreeMap<InstanceId, Lifecycle>,
    /// The goal's instances as they were last read. A listing of the fleet can show one that no group's read keeps.
    pub latest_reads: BTreeMap<InstanceId, Rc<Candidate>>,
    pub memory: Memory,
}

impl Look {
    /// The only way to a group's targets. The needs are met in their order.
    pub(crate) fn read(&self, id: &GroupId, needs: &[Need]) -> Result<&GroupRead, Missing> {
        if let Some(fault) = self.unread.get(id) {
            return Err(Missing::Failed(Some(id.clone()), fault.clone()));
        }
        let read = self.groups.get(id);
        match (needs.iter().find(|need| read.is_none_or(|read| !read.met.contains(need))), read) {
            (None, Some(read)) => Ok(read),
            (need, _) => Err(Missing::NotRead(Some(id.clone()), need.cloned().unwrap_or(Need::Targets))),
        }
    }

    /// Whether the instance still had the state and the tags of `instances` when the look last read it.
    pub(crate) fn knows_no_better(&self, id: &InstanceId) -> Result<(), Missing> {
        let differs = |(first, latest): (&Rc<Candidate>, &Rc<Candidate>)| {
            let (first, latest) = (&first.instance, &latest.instance);
            !latest.tags_in_doubt && (first.state, &first.tags) != (latest.state, &latest.tags)
        };
        match self.instances.get(id).zip(self.latest_reads.get(id)).is_some_and(differs) {
            true => Err(Missing::unsettled(None, id)),
            false => Ok(()),
        }
    }

    /// Whether every group that could hold an instance is known, with its tags.
    pub(crate) fn knows_every_group(&self) -> Result<(), Missing> {
        self.knows_own_tags()?;
        self.knows_lenders(|_| true)
    }

    /// Whether every group that the instance asks for is known.
    pub(crate) fn knows_groups_of(&self, candidate: &Candidate) -> Result<(), Missing> {
        if candidate.depends_on_groups_tags() {
            self.knows_own_tags()?;
        }
        self.knows_lenders(|lender| candidate.may_ask_more_of(lender, &self.directory))
    }

    pub(crate) fn knows_groups_named(&self, selector: &Selector) -> Result<(), Missing> {
        if matches!(selector, Selector::Label(_)) {
            self.knows_own_tags()?;
        }
        self.knows_lenders(|lender| self.directory.may_hide(lender, selector))
    }

    /// Whether what the planner needs of the directory has been tried. It holds what rests on a read that failed.
    pub(crate) fn has_tried(&self, need: &Need) -> Result<(), Missing> {
        let known = match need {
            Need::GroupLabels => self.knows_own_tags(),
            Need::Lenders(_) => self.knows_lenders(|_| true),
            _ => Ok(()),
        };
        if let Err(Missing::NotRead(..)) = known { known } else { Ok(()) }
    }

    pub(crate) fn knows_own_tags(&self) -> Result<(), Missing> {
        let missing = self.directory.with_unread_tags().map(|group| match self.unread.get(&group.id) {
            Some(fault) => Missing::Failed(Some(group.id.clone()), fault.clone()),
            None => Missing::NotRead(None, Need::GroupLabels),
        });
        missing.min().map_or(Ok(()), Err)
    }

    fn knows_lenders(&self, matters: impl Fn(&str) -> bool) -> Result<(), Missing> {
        let untried = BTreeSet::from_iter(self.directory.untried_lenders().filter(|lender| matters(lender)).cloned());
        match self.directory.faults(&matters).next() {
            _ if !untried.is_empty() => Err(Missing::NotRead(None, Need::Lenders(untried))),
            Some(fault) => Err(Missing::Failed(None, fault.clone())),
            None => Ok(()),
        }
    }
}
