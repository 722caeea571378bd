//! Renews timed drains for as long as work on their instances goes on.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use futures_util::future::join;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::Gate;
use crate::cloud::Operator;
use targetsync_core::judge::TIME_FOR_THE_WORK;
use targetsync_core::model::{CallResult, Drain, Fault, InstanceId, State, TagWrite};

const BETWEEN_CHECKS: Duration = Duration::from_secs(60);
/// A drain is renewed once less than this is left, so that ten checks can fail before it runs out.
const MARGIN: Duration = Duration::from_secs(10 * 60);

/// A drain ran out during the work. The fault is what kept it from being renewed, unless this process was asleep.
#[derive(Debug)]
pub struct Lapse(pub Option<Fault>);

impl<C: Operator> Gate<'_, C> {
    /// A write that is under way when the work ends is waited for, so that none lands after the drain is cleared.
    pub(super) async fn keep_drained<T>(
        &self,
        ids: &[InstanceId],
        work: impl Future<Output = T>,
    ) -> (T, Option<Lapse>) {
        let (has_ended, now) = (Notify::new(), || self.reconciler.cloud.now());
        let work = async {
            let result = work.await;
            has_ended.notify_one();
            result
        };
        let renewal = async {
            let (mut drained, mut safe_until, mut lapse) = (BTreeSet::new(), Some(now() + MARGIN), None);
            loop {
                let fault = self.renew(ids, &mut drained).await.map(|end| safe_until = end).err();
                let is_over = timeout(BETWEEN_CHECKS, has_ended.notified()).await.is_ok();
                if safe_until.is_some_and(|end| now() >= end) {
                    lapse.get_or_insert(Lapse(fault));
                }
                if is_over {
                    return lapse;
                }
            }
        };
        join(work, renewal).await
    }

    /// Returns when the first of the drains ends. `drained` has those that have had one, so a deleted tag is set again.
    async fn renew(&self, ids: &[InstanceId], drained: &mut BTreeSet<InstanceId>) -> CallResult<Option<SystemTime>> {
        let deadline = Instant::now() + BETWEEN_CHECKS;
        let read = self.reconciler.inspect(deadline, async |reads| reads.candidates(ids).await).await?;
        let now = self.reconciler.cloud.now();
        let (mut due, mut ends) = (Vec::new(), Vec::new());
        for candidate in read.iter().filter(|each| each.instance.state < State::ShuttingDown) {
            let (id, drain) = (candidate.id(), candidate.drain());
            drained.extend(matches!(drain, Drain::Until(_)).then(|| id.clone()));
            match drain {
                _ if drained.contains(id) && drain < Drain::Until(now + MARGIN) => due.push(id.clone()),
                Drain::Until(end) => ends.push(end),
                Drain::Off | Drain::Indefinite => {}
            }
        }
        let end = now + TIME_FOR_THE_WORK;
        self.write_tags(&due.iter().map(|id| (id.clone(), TagWrite::set(Drain::Until(end)))).collect(), deadline)
            .await?;
        Ok(ends.into_iter().chain(due.first().map(|_| end)).min())
    }
}
