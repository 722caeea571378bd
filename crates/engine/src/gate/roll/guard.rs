//! Keeps a batch drained for as long as its command runs, and tells which instances it could not keep so.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::join3;
use targetsync_core::judge::{DrainRequest, DrainState, DrainTags, DrainTerms, Goal, ROLL_DRAIN_LASTS, Step, Verdict};
use targetsync_core::model::{CallResult, DRAIN_KEY, Drain, DrainNote, InstanceId};
use targetsync_core::plan::Candidate;
use targetsync_core::roll::{TagCheck, traffic_seen};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::cloud::Operator;
use crate::gate::{Gate, Stop};
use crate::reconcile::Reconciler;

/// Less than the health checks that a target must pass once a lost tag has let it in.
const BETWEEN_CHECKS: Duration = Duration::from_secs(5);
/// For each group, so that a roll takes a hundredth of ELB's rate.
const BETWEEN_LOOKS: Duration = Duration::from_secs(10);
/// One read that lacks the tag may be from before it was set.
const SECOND_READ_AFTER: Duration = Duration::from_secs(1);
const CHECK_WITHIN: Duration = Duration::from_secs(60);

pub struct Guard<'a, C> {
    pub reconciler: &'a Reconciler<C>,
    pub ids: &'a [InstanceId],
    pub mark: &'a DrainNote,
    pub warn: &'a dyn Fn(&str),
    /// The instances that may have had traffic, each with the first sign of it.
    pub breaches: RefCell<BTreeMap<InstanceId, String>>,
}

impl<C: Operator> Guard<'_, C> {
    /// A write that is under way when the work ends is waited for, so that none lands after the drain is cleared.
    pub async fn during<T>(
        &self,
        work: impl Future<Output = T>,
        gate: &mut Gate<'_, C>,
        drain: &mut DrainState<'_>,
    ) -> T {
        let (end, request) = (watch::Sender::new(false), drain.request);
        let ends_within = async |time| timeout(time, end.subscribe().wait_for(|has_ended| *has_ended)).await.is_ok();
        let work = async {
            let result = work.await;
            end.send_replace(true);
            result
        };
        let tags = async {
            let mut has_warned = false;
            loop {
                let fault = self.check_tags(&mut drain.tags).await.err();
                if let Some(fault) = fault.as_ref().filter(|_| !has_warned) {
                    (self.warn)(&format!("{DRAIN_KEY} cannot be checked or renewed, and is tried again: {fault}"));
                }
                has_warned = fault.is_some();
                if ends_within(BETWEEN_CHECKS).await {
                    break;
                }
            }
        };
        let groups = async {
            while !ends_within(BETWEEN_LOOKS * gate.looks.groups_read.clamp(1, 6) as u32).await {
                gate.polling.begin_again(CHECK_WITHIN, None);
                _ = self.look(gate, request).await;
            }
        };
        join3(work, tags, groups).await.0
    }

    /// After the work. Only a good look at the tags and the groups shows that the drain has lasted.
    pub async fn confirm(&self, gate: &mut Gate<'_, C>, drain: &mut DrainState<'_>) -> Result<(), Stop> {
        gate.begin_goal();
        loop {
            let checked = self.check_tags(&mut drain.tags).await;
            let verdict = self.look(gate, drain.request).await;
            if checked.is_ok() && !self.breaches.borrow().is_empty() && verdict.fault().is_none() {
                return Ok(());
            }
            if let Some(end) = gate.end_or_pause(&verdict, checked.map(|()| false)).await {
                return end;
            }
        }
    }

    /// Renews the drains that end soon, and sets those again that were lost.
    async fn check_tags(&self, tags: &mut DrainTags) -> CallResult<()> {
        let (deadline, now) = (Instant::now() + CHECK_WITHIN, || self.reconciler.cloud.now());
        let read = async || self.reconciler.with_reads(deadline, async |reads| reads.candidates(self.ids).await).await;
        let check = |each: &Candidate| TagCheck::of(each, self.mark, tags, now());
        let mut current = read().await?;
        if current.iter().any(|each| check(each) == TagCheck::Lost) {
            sleep(SECOND_READ_AFTER).await;
            current = read().await?;
        }
        current.retain(|each| check(each) != TagCheck::Holds);
        for lost in current.iter().filter(|each| check(each) == TagCheck::Lost) {
            self.note(lost.id(), format!("its {DRAIN_KEY} was lost while the command ran"));
        }
        if current.is_empty() {
            return Ok(());
        }
        self.reconciler.write_tags(&tags.set(&current, Drain::until(now() + ROLL_DRAIN_LASTS)), deadline).await
    }

    /// Takes an instance out again that a group lists, once its tag allows that.
    async fn look(&self, gate: &mut Gate<'_, C>, request: DrainRequest<'_>) -> Verdict {
        let (mut drain, now) = (DrainState::new(request, UNIX_EPOCH), gate.now());
        // Any drain that is in force will do.
        let expected = &self.ids.iter().map(|id| (id.clone(), Drain::until(now))).collect();
        let terms = DrainTerms { expected, searches_other_groups: false, notes_members: false, ..drain.terms(now) };
        let verdict = gate.look(&Goal::Drained(self.ids, terms)).await;
        for (id, seen) in traffic_seen(&verdict) {
            self.note(&id, format!("it was let in despite {DRAIN_KEY}, or without it, while the command ran ({seen})"));
        }
        if drain.next(&verdict, now) == Step::Deregister {
            _ = gate.apply(&verdict.foreseen).await;
        }
        verdict
    }

    fn note(&self, id: &InstanceId, sign: String) {
        let mut breaches = self.breaches.borrow_mut();
        if !breaches.contains_key(id) {
            (self.warn)(&format!("{id}: {sign}; it is drained again"));
            breaches.insert(id.clone(), format!("{sign}, so requests may have failed"));
        }
    }
}
