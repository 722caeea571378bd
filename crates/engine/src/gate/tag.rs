//! Writes the drain tag, which is the only tag that targetsync ever writes, and takes it back.

use std::collections::BTreeMap;
use std::slice;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::{Instant, sleep};

use super::Gate;
use super::error::TagsLeft;
use crate::cloud::{IDS_PER_CALL, Operator, TagWrite};
use targetsync_core::judge::Release;
use targetsync_core::model::{CallResult, DRAIN_KEY, Drain, InstanceId};

/// The command line has no deadline to speak of.
const LONGEST_TAKE_BACK: Duration = Duration::from_secs(15 * 60);
const BETWEEN_TRIES: Duration = Duration::from_secs(1);

/// The tags of one drain.
#[derive(Default)]
pub struct Claims {
    /// What each instance's tag must show: the one that was written, or the one that needed no writing.
    pub claimed: BTreeMap<InstanceId, Drain>,
    /// The timed tags that were written, or may have been, and have not been taken back.
    standing: BTreeMap<InstanceId, Drain>,
    /// Each instance's own tag, as it was before any of these.
    before: BTreeMap<InstanceId, Option<String>>,
    /// Every value that was written. A stale read can show one long after it was taken back.
    written: Vec<Drain>,
}

impl Claims {
    pub fn latest_end(&self) -> SystemTime {
        if let Some(Drain::Until(end)) = self.written.last() { *end } else { UNIX_EPOCH }
    }

    pub fn left(&self, now: SystemTime) -> TagsLeft {
        TagsLeft(self.standing.clone().into_iter().filter(|(_, tag)| tag.at(now) != Drain::Off).collect())
    }

    fn is_ours(&self, id: &InstanceId, shown: Option<&str>) -> bool {
        self.before.contains_key(id) && self.written.iter().any(|tag| shown == Some(&tag.to_string()))
    }
}

impl<C: Operator> Gate<'_, C> {
    /// Sets `true`, which is never taken back.
    pub(super) async fn keep_out(&self, ids: &[InstanceId], claims: &mut Claims) -> CallResult<()> {
        claims.claimed.extend(ids.iter().map(|id| (id.clone(), Drain::Indefinite)));
        self.write_tag(ids, TagWrite::Set("true")).await
    }

    /// Reads the instances once more, since a tag never replaces `true` or a later time.
    pub(super) async fn set_tag(&self, ids: &[InstanceId], tag: Drain, claims: &mut Claims) -> CallResult<()> {
        if tag == Drain::Indefinite {
            return self.keep_out(ids, claims).await;
        }
        let current = self.reconciler.inspect(self.look_deadline, async |reads| reads.candidates(ids).await).await?;
        let mut shorter = Vec::new();
        for candidate in &current {
            let (id, shown) = (candidate.id(), candidate.instance.tags.get(DRAIN_KEY));
            claims.claimed.insert(id.clone(), tag);
            if candidate.drain() < tag {
                if !claims.is_ours(id, shown.map(String::as_str)) {
                    claims.before.insert(id.clone(), shown.cloned());
                }
                claims.standing.insert(id.clone(), tag);
                shorter.push(id.clone());
            }
        }
        claims.written.push(tag);
        self.write_tag(&shorter, TagWrite::Set(&tag.to_string())).await
    }

    /// Restores what the tags were, and tries until the deadline.
    pub(super) async fn take_back(&self, claims: &mut Claims) -> CallResult<()> {
        claims.claimed.clear();
        let give_up = self.deadline.min(Instant::now() + LONGEST_TAKE_BACK);
        loop {
            match self.try_to_take_back(claims).await {
                Err(fault) if fault.may_pass() && Instant::now() + BETWEEN_TRIES < give_up => {
                    sleep(BETWEEN_TRIES).await
                }
                outcome => return outcome,
            }
        }
    }

    /// EC2 can delete a tag only where it has our value, and cannot set one so. A tag that replaced another is
    /// therefore read first, and left alone if someone else has changed it since.
    async fn try_to_take_back(&self, claims: &mut Claims) -> CallResult<()> {
        for tag in claims.written.clone() {
            let is_first = |(id, standing): &(&InstanceId, &Drain)| **standing == tag && claims.before[*id].is_none();
            let ids = Vec::from_iter(claims.standing.iter().filter(is_first).map(|(id, _)| id.clone()));
            self.write_tag(&ids, TagWrite::DeleteIf(&tag.to_string())).await?;
            ids.iter().for_each(|id| _ = claims.standing.remove(id));
        }
        let ids = Vec::from_iter(claims.standing.keys().cloned());
        let shown = self.reconciler.inspect(self.deadline, async |reads| reads.drain_tags(&ids).await).await?;
        for (id, shown) in ids.iter().zip(shown) {
            if let Some(before) = &claims.before[id]
                && (shown.as_ref() == Some(before) || claims.is_ours(id, shown.as_deref()))
            {
                self.write_tag(slice::from_ref(id), TagWrite::Set(before)).await?;
            }
            claims.standing.remove(id);
        }
        Ok(())
    }

    pub(super) async fn release(&self, releases: &[(InstanceId, Release)]) -> CallResult<()> {
        let mut alike: BTreeMap<&Release, Vec<InstanceId>> = BTreeMap::new();
        releases.iter().for_each(|(id, release)| alike.entry(release).or_default().push(id.clone()));
        for (release, ids) in alike {
            match release {
                Release::Delete(value) => self.write_tag(&ids, TagWrite::DeleteIf(value)).await?,
                Release::Override => self.write_tag(&ids, TagWrite::Set("false")).await?,
            }
        }
        Ok(())
    }

    pub(super) async fn write_tag(&self, ids: &[InstanceId], write: TagWrite<'_>) -> CallResult<()> {
        let cloud = &self.reconciler.cloud;
        for ids in ids.chunks(IDS_PER_CALL) {
            self.reconciler
                .inspect(self.deadline, async |calls| calls.unpaced(|| cloud.tag_drain(ids, write)).await)
                .await?;
        }
        Ok(())
    }
}
