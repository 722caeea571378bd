//! Every call to AWS goes through here, for its retries, its pace and the deadline.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout_at};

use super::backoff::{Backoff, LAST_CALL};
use super::pace::Pace;
use crate::cloud::{Cloud, Page};
use targetsync_core::model::{Account, CallResult, Fault, FaultKind, GroupId};

/// Leaves time for a second try after a connection that hangs.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// A page of a thousand instances takes EC2 several seconds.
const LISTING_TIMEOUT: Duration = Duration::from_secs(15);
/// Each page of instances can take megabytes until it is reduced to the model.
const INSTANCE_PAGES_AT_ONCE: usize = 3;
/// A mass reclaim is over within its warning.
const THROTTLING_COUNTS_FOR: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Api {
    /// A listing of the whole fleet.
    Ec2Listing,
    Ec2Instances,
    Ec2,
    AutoScaling,
    Sts,
    ElbRead,
    ElbWrite,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retry {
    WhatMayPass,
    /// For a call about many things, whose other failures the caller narrows down.
    Throttling,
    Nothing,
}

/// What the calls of one process share.
pub struct Traffic {
    own: ElbUse,
    lenders: BTreeMap<Account, ElbUse>,
    instance_pages: Semaphore,
    random: RefCell<fastrand::Rng>,
}

/// Each account has an ELB rate of its own.
struct ElbUse {
    pace: Pace,
    last_throttled: Cell<Option<SystemTime>>,
}

impl Traffic {
    pub fn new<'a>(lenders: impl Iterator<Item = &'a Account>, random: fastrand::Rng) -> Self {
        let unused = || ElbUse { pace: Pace::new(), last_throttled: Cell::default() };
        Self {
            own: unused(),
            lenders: lenders.map(|lender| (lender.clone(), unused())).collect(),
            instance_pages: Semaphore::new(INSTANCE_PAGES_AT_ONCE),
            random: random.into(),
        }
    }

    pub fn random(&self) -> fastrand::Rng {
        self.random.borrow_mut().fork()
    }
}

pub struct Caller<'a, C> {
    pub cloud: &'a C,
    pub deadline: Instant,
    traffic: &'a Traffic,
    elb: &'a ElbUse,
    paced: bool,
    /// A throttled call is not tried again, so that the rate is left to events.
    yields: bool,
    retry: Retry,
}

impl<C> Copy for Caller<'_, C> {}

impl<C> Clone for Caller<'_, C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'a, C: Cloud> Caller<'a, C> {
    pub fn new(cloud: &'a C, traffic: &'a Traffic, deadline: Instant) -> Self {
        Self { cloud, deadline, traffic, elb: &traffic.own, paced: false, yields: false, retry: Retry::WhatMayPass }
    }

    /// An account that is no lender is our own.
    pub fn in_account(self, account: Option<&str>) -> Self {
        Self { elb: account.and_then(|account| self.traffic.lenders.get(account)).unwrap_or(&self.traffic.own), ..self }
    }

    pub fn about(self, group: &GroupId) -> Self {
        self.in_account(group.account())
    }

    pub fn paced(self) -> Self {
        Self { paced: true, ..self }
    }

    pub fn yielding(self) -> Self {
        Self { yields: true, ..self }
    }

    pub fn retrying(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }

    pub fn within(self, time: Duration) -> Self {
        Self { deadline: self.deadline.min(Instant::now() + time), ..self }
    }

    pub fn random(&self) -> fastrand::Rng {
        self.traffic.random()
    }

    pub fn backoff(&self) -> Backoff {
        Backoff::new(self.deadline, self.random().u64(..))
    }

    pub fn elb_is_throttling(&self) -> bool {
        self.elb.last_throttled.get().is_some_and(|then| self.cloud.now() < then + THROTTLING_COUNTS_FOR)
    }

    /// Each call has the whole patience to itself.
    pub async fn call<T, F: Future<Output = CallResult<T>>>(&self, api: Api, call: impl Fn() -> F) -> CallResult<T> {
        let mut backoff = None;
        loop {
            let slot = self.wait_for_turn(api).await?;
            let backoff = backoff.get_or_insert_with(|| self.backoff());
            // The SDK's futures are tens of kilobytes. Boxed, they stay out of every future above this one.
            let answer = self.in_time(api, Box::pin(call())).await;
            drop(slot);
            let Err(fault) = &answer else { return answer };
            if fault.kind == FaultKind::Throttled && matches!(api, Api::ElbRead | Api::ElbWrite) {
                self.elb.last_throttled.set(Some(self.cloud.now()));
            }
            if !self.is_worth_retrying(api, fault) || !backoff.wait().await {
                return answer;
            }
        }
    }

    /// Follows every page, even an empty one, and shrinks each item as its page arrives.
    pub async fn pages<T, U, F: Future<Output = CallResult<Page<T>>>>(
        &self,
        api: Api,
        action: &str,
        call: impl Fn(Option<String>) -> F,
        shrink: impl Fn(T) -> U,
    ) -> CallResult<Vec<U>> {
        let (mut items, mut token, mut used_tokens) = (Vec::new(), None, BTreeSet::new());
        loop {
            let page = self.call(api, || call(token.clone())).await?;
            items.extend(page.items.into_iter().map(&shrink));
            let Some(next) = page.next.filter(|next| !next.is_empty()) else { return Ok(items) };
            if !used_tokens.insert(next.clone()) {
                let message = format!("{action}: AWS repeated a page token, so the listing would never end");
                return Err(Fault::new(FaultKind::Other, "RepeatedPageToken", message));
            }
            token = Some(next);
        }
    }

    pub fn is_worth_retrying(&self, api: Api, fault: &Fault) -> bool {
        // A write follows a read that showed the opt-in tag, which IAM can take some seconds to see.
        let iam_may_lag = api == Api::ElbWrite && fault.kind == FaultKind::Denied;
        match self.retry {
            _ if self.yields && fault.kind == FaultKind::Throttled => false,
            Retry::WhatMayPass => fault.may_pass() || iam_may_lag,
            Retry::Throttling => fault.kind == FaultKind::Throttled,
            Retry::Nothing => false,
        }
    }

    /// A read of instances keeps the returned slot until it is answered.
    async fn wait_for_turn(&self, api: Api) -> CallResult<Option<SemaphorePermit<'a>>> {
        let (latest, turn) = match api {
            Api::Ec2Listing | Api::Ec2Instances => {
                let slot = timeout_at(self.deadline, self.traffic.instance_pages.acquire()).await;
                return slot.map(Result::ok).map_err(|_| out_of_time());
            }
            Api::ElbRead | Api::ElbWrite if self.paced => {
                (self.deadline - LAST_CALL, self.elb.pace.turn(api == Api::ElbWrite))
            }
            _ => return Ok(None),
        };
        if Instant::now() >= latest || timeout_at(latest, turn).await.is_err() { Err(out_of_time()) } else { Ok(None) }
    }

    async fn in_time<T>(&self, api: Api, call: impl Future<Output = CallResult<T>>) -> CallResult<T> {
        if Instant::now() >= self.deadline {
            return Err(out_of_time());
        }
        let limit = if api == Api::Ec2Listing { LISTING_TIMEOUT } else { CALL_TIMEOUT };
        let end = Instant::now() + limit;
        match timeout_at(end.min(self.deadline), call).await {
            Ok(answer) => answer,
            Err(_) if end >= self.deadline => Err(out_of_time()),
            Err(_) => {
                let message = format!("AWS did not answer within {} seconds", limit.as_secs());
                Err(Fault::new(FaultKind::Passing, "Timeout", message))
            }
        }
    }
}

fn out_of_time() -> Fault {
    Fault::new(FaultKind::OutOfTime, "DeadlineExceeded", "time ran out before AWS answered")
}
