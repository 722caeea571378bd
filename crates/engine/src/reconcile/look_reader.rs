//! Reads what the judge needs for one look, and asks it again.

use futures_util::future::try_join;
use targetsync_core::judge::{Look, Memory, Verdict};
use targetsync_core::model::{CallResult, Fault, FaultKind, GroupId, InstanceId};
use targetsync_core::plan::{GroupRead, Need};

use super::read::{Reader, Since};
use crate::cloud::Cloud;

pub type Question<'a> = &'a dyn Fn(&Look) -> Verdict;

pub struct LookReader<'a, C> {
    pub look: Look,
    reader: Reader<'a, C>,
    /// The listing of the groups, and their labels, must be newer than this.
    request_began: Since,
    /// The tags of a group that is judged must be newer than this.
    look_began: Since,
}

impl<'a, C: Cloud> LookReader<'a, C> {
    /// Lists the groups, and reads the instances.
    pub async fn begin(
        reader: Reader<'a, C>,
        request_began: Since,
        ids: &[InstanceId],
        memory: &Memory,
    ) -> CallResult<Self> {
        let (groups, now) = (reader.groups(), reader.caller.cloud.now());
        let look_began = groups.cache.henceforth();
        let ((), found) = try_join(groups.list(request_began), reader.instances().for_proof().candidates(ids)).await?;
        let instances = found.into_iter().map(|candidate| (candidate.id().clone(), candidate)).collect();
        let (directory, mut memory) = (groups.cache.read_since(request_began, reader.this_run()), memory.clone());
        memory.note_instances(&instances, now);
        reader.instances().follow(&instances);
        let (groups, unread, lifecycles, latest_reads) = Default::default();
        let look = Look {
            now,
            is_paused: false,
            is_a_preview: false,
            directory,
            instances,
            groups,
            unread,
            lifecycles,
            latest_reads,
            memory,
        };
        Ok(Self { look, reader, request_began, look_began })
    }

    pub async fn answer(&mut self, question: Question<'_>) -> CallResult<Verdict> {
        loop {
            let verdict = question(&self.look);
            let reads = self.look.next_reads(&verdict);
            if reads.is_empty() {
                return Ok(verdict);
            }
            for (need, groups) in reads {
                if !groups.is_empty() {
                    self.read_groups(need, &groups).await;
                    continue;
                }
                self.look.unread.extend(self.reader.read_directory(need, self.request_began).await?);
            }
            self.look.lifecycles = self.reader.instances().latest_lifecycles();
            self.look.latest_reads = self.reader.instances().latest_reads();
            self.look.directory = self.reader.groups().cache.read_since(self.request_began, self.reader.this_run());
        }
    }

    async fn read_groups(&mut self, need: &Need, ids: &[&GroupId]) {
        let mut reads = Vec::new();
        for &id in ids {
            match self.look.groups.remove(id).or_else(|| self.begin_group(id)) {
                Some(read) => reads.push(read),
                None => _ = self.look.unread.insert(id.clone(), gone(id)),
            }
        }
        let (met, mut due): (Vec<_>, Vec<_>) = reads.into_iter().partition(|read| read.met.contains(need));
        if !due.is_empty() {
            self.look.unread.extend(self.reader.read(need, &mut due).await);
        }
        self.look.groups.extend(met.into_iter().chain(due).map(|read| (read.group.id.clone(), read)));
    }

    fn begin_group(&self, id: &GroupId) -> Option<GroupRead> {
        let mut read = GroupRead::new(self.look.directory.group(id)?.clone());
        read.met.extend(self.reader.groups().cache.has_tags(id, self.look_began).then_some(Need::GroupTags));
        Some(read)
    }
}

fn gone(id: &GroupId) -> Fault {
    Fault::new(FaultKind::GroupGone, "TargetGroupNotFound", format!("ELB no longer lists {}", id.name()))
}
