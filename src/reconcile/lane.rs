//! A lane is one line of calls with its own patience, so that its retries delay no other.

use std::cell::Cell;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{Cause, Run};
use crate::cloud::{Answer, Cloud, Fault, FaultKind, Page};
use crate::model::{GroupId, Registration};

/// How long a lane retries in all. Longer, and the queue's own redelivery serves as well.
const PATIENCE: Duration = Duration::from_secs(10);
/// Leaves a second try, within the patience, after a connection that hangs.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// A page of a thousand instances takes EC2 several seconds.
const LISTING_TIMEOUT: Duration = Duration::from_secs(20);
/// A paced call starts no nearer to the deadline, so that a write is not cut off and left out of the log.
const LAST_CALL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Api {
    Ec2,
    Ec2Listing,
    ElbRead,
    ElbWrite,
}

/// A clone starts with the patience that is left, and spends it apart.
pub struct Lane<'a, C> {
    pub run: &'a Run<'a, C>,
    /// What its failures count against; `None` means the instances concerned.
    pub cause: Option<Cause>,
    pub dry: bool,
    paced: bool,
    give_up: Cell<Option<Instant>>,
}

impl<C> Clone for Lane<'_, C> {
    fn clone(&self) -> Self {
        Self { cause: self.cause.clone(), give_up: self.give_up.clone(), ..*self }
    }
}

impl<'a, C: Cloud> Lane<'a, C> {
    pub fn new(run: &'a Run<'a, C>) -> Self {
        Self { run, cause: None, dry: run.reconciler.settings.dry_run, paced: false, give_up: Cell::new(None) }
    }

    pub fn paced(self) -> Self {
        Self { paced: true, ..self }
    }

    pub fn serving(self, cause: Cause) -> Self {
        Self { cause: Some(cause), ..self }
    }

    pub fn dry_if(self, dry: bool) -> Self {
        Self { dry: self.dry || dry, ..self }
    }

    pub fn without_retries(self) -> Self {
        Self { give_up: Cell::new(Some(Instant::now())), ..self }
    }

    pub fn cloud(&self) -> &'a C {
        &self.run.reconciler.cloud
    }

    pub async fn targets(&self, group: &GroupId) -> Answer<Vec<Registration>> {
        self.call(Api::ElbRead, || self.cloud().targets(group)).await
    }

    pub async fn call<T, F: Future<Output = Answer<T>>>(&self, api: Api, call: impl Fn() -> F) -> Answer<T> {
        self.call_retrying(api, Fault::may_pass, call).await
    }

    pub async fn call_retrying<T, F: Future<Output = Answer<T>>>(
        &self,
        api: Api,
        worth_retrying: fn(&Fault) -> bool,
        call: impl Fn() -> F,
    ) -> Answer<T> {
        let mut delays = self.delays();
        loop {
            let (started, answer) = self.attempt(api, &call).await?;
            match answer {
                Err(fault) if worth_retrying(&fault) && self.pause(started, &mut delays).await => {}
                answer => return answer,
            }
        }
    }

    /// Follows every page, even an empty one. Each page is paced and retried by itself, and reduced as it arrives.
    pub async fn pages<T, F: Future<Output = Answer<Page<T>>>>(
        &self,
        api: Api,
        call: impl Fn(Option<String>) -> F,
        reduce: impl Fn(&mut T),
    ) -> Answer<Vec<T>> {
        let (mut items, mut token) = (Vec::new(), None);
        loop {
            let mut page = self.call(api, || call(token.clone())).await?;
            page.items.iter_mut().for_each(&reduce);
            items.append(&mut page.items);
            token = page.next.filter(|next| !next.is_empty());
            if token.is_none() {
                return Ok(items);
            }
        }
    }

    pub fn delays(&self) -> ExponentialBackoff {
        ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_delay(Duration::from_secs(1))
            .without_max_times()
            .with_jitter()
            .with_jitter_seed(self.run.reconciler.random.borrow_mut().u64(..))
            .build()
    }

    /// Waits before another try of what began to fail at `since`, or returns false at once if there is none.
    pub async fn pause(&self, since: Instant, delays: &mut ExponentialBackoff) -> bool {
        let give_up = self.give_up.get().unwrap_or(since + PATIENCE);
        self.give_up.set(Some(give_up));
        let wake = delays.next().map(|delay| Instant::now() + delay);
        let Some(wake) = wake.filter(|&wake| wake < give_up && wake + LAST_CALL < self.run.deadline) else {
            return false;
        };
        sleep_until(wake).await;
        true
    }

    async fn attempt<T, F: Future<Output = Answer<T>>>(
        &self,
        api: Api,
        call: &impl Fn() -> F,
    ) -> Answer<(Instant, Answer<T>)> {
        let deadline = self.run.deadline;
        let out_of_time = || Fault::new(FaultKind::OutOfTime, "DeadlineExceeded", "time ran out before AWS answered");
        let is_ec2 = matches!(api, Api::Ec2 | Api::Ec2Listing);
        let _slot = if is_ec2 { self.run.ec2_slots.acquire().await.ok() } else { None };
        if self.paced && !is_ec2 {
            let turn = self.run.reconciler.pace.turn(api == Api::ElbWrite);
            if Instant::now() + LAST_CALL >= deadline || timeout_at(deadline - LAST_CALL, turn).await.is_err() {
                return Err(out_of_time());
            }
        }
        let started = Instant::now();
        if started >= deadline {
            return Err(out_of_time());
        }
        let limit = if api == Api::Ec2Listing { LISTING_TIMEOUT } else { CALL_TIMEOUT };
        // The SDK's futures are tens of kilobytes. Boxed, they stay out of every future above this one.
        match timeout_at(deadline.min(started + limit), Box::pin(call())).await {
            Ok(answer) => Ok((started, answer)),
            Err(_) if started + limit >= deadline => Err(out_of_time()),
            Err(_) => {
                let message = format!("AWS did not answer within {} seconds", limit.as_secs());
                Ok((started, Err(Fault::new(FaultKind::Passing, "Timeout", message))))
            }
        }
    }
}
