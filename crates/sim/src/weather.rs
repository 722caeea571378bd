//! What can go wrong between the reconciler and the world.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::world::World;
use targetsync_core::model::{CallResult, Fault, FaultKind, GroupId, InstanceId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Instances,
    Requests,
    InstanceTags,
    Schedule,
    TagWrite,
    Scaling,
    Hook,
    Put,
    Identity,
    Alarms,
    Groups,
    GroupTags,
    Targets,
    Attributes,
    Write,
}

impl Action {
    pub fn is_elb(self) -> bool {
        matches!(self, Self::Groups | Self::GroupTags | Self::Targets | Self::Attributes | Self::Write)
    }
}

pub struct Call {
    pub at: Instant,
    pub action: Action,
    pub lender: Option<String>,
    pub groups: Vec<GroupId>,
    pub fault: Option<FaultKind>,
}

/// For EC2, ELB and ELB writes.
type Buckets = [(f64, Instant); 3];

pub type Hook = Box<dyn FnOnce(&mut World)>;

/// What goes wrong with one call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    Once(FaultKind),
    /// It takes effect all the same.
    LostReply,
    /// So does every later call of the same action.
    ItsLike(FaultKind),
    /// So does every later call.
    All(FaultKind),
}

#[derive(Default)]
pub struct Weather {
    /// The call is given by how many came before it.
    pub at_call: Option<(usize, Mishap)>,
    /// A call takes from 50 ms up to this much longer.
    pub slowness: Duration,
    /// The share of calls that are throttled, fail, hang or lose their reply.
    pub fault_rate: f64,
    /// How far behind an EC2 read may be.
    pub staleness: Duration,
    /// How much further behind it is with the drain tag.
    pub drain_tag_lag: Duration,
    /// For how long after a write ELB may list a group's targets as they were before it.
    pub target_lag: Duration,
    /// How long ELB takes to notice that an instance has fallen sick, or has recovered.
    pub health_checks_take: Duration,
    /// How long after a launch ELB still sees the instance as pending.
    pub elb_lag: Duration,
    /// How long after an opt-in IAM still denies a write.
    pub iam_lag: Duration,
    /// Short pages, some of them empty.
    pub ragged_pages: bool,
    /// The share of pages that lead back to an earlier one.
    pub repeats_tokens: f64,
    /// An account whose listing of groups always does that.
    pub endless_listing: Option<String>,
    /// The share of replies with no tag filter that leave out the tags.
    pub drops_tags: f64,
    /// The share of Spot requests that a reply leaves out.
    pub hides_requests: f64,
    /// The instances in a zone that is down. A read of one of them fails, and so does any read by a filter.
    pub in_failed_zone: Vec<InstanceId>,
    /// An action that always fails, for one group or for all. `OutOfTime` makes it hang.
    pub broken: Option<(Action, Option<GroupId>, FaultKind)>,
    /// The lenders to which every call fails like this.
    pub lenders_down: BTreeMap<String, FaultKind>,
    /// A session with a lender that began before this is refused once, and then replaced.
    pub sessions_ended: Option<Instant>,
    /// Runs once, just before the next call of an action.
    pub before: Option<(Action, Hook)>,
    /// The next calls of an action end like this, last first. `None` lets one through.
    pub script: Option<(Action, Vec<Option<FaultKind>>)>,
    /// The tokens used from each account's buckets, if the limits apply. `None` is our own.
    pub buckets: Option<BTreeMap<Option<String>, Buckets>>,
}

impl Weather {
    pub fn limit_rates(&mut self) {
        self.buckets = Some(BTreeMap::new());
    }

    fn admits(&mut self, action: Action, lender: Option<&str>) -> bool {
        let Some(accounts) = &mut self.buckets else { return true };
        let kept = accounts.entry(lender.map(String::from)).or_insert([(0.0, Instant::now()); 3]);
        let mut buckets = *kept;
        let limits =
            [(!action.is_elb(), 100.0, 20.0), (action.is_elb(), 40.0, 10.0), (action == Action::Write, 20.0, 4.0)];
        for ((used, since), (_, size, refill)) in buckets.iter_mut().zip(limits).filter(|(_, (applies, ..))| *applies) {
            (*used, *since) = ((*used - since.elapsed().as_secs_f64() * refill).max(0.0) + 1.0, Instant::now());
            if *used > size {
                return false;
            }
        }
        *kept = buckets;
        true
    }
}

impl World {
    pub fn chance(&mut self, share: f64) -> bool {
        self.random.f64() < share
    }

    pub fn answer<T>(
        &mut self,
        action: Action,
        lender: Option<&str>,
        groups: &[GroupId],
        work: impl FnOnce(&mut World) -> CallResult<T>,
    ) -> CallResult<T> {
        if let Some((_, hook)) = self.weather.before.take_if(|(at, _)| *at == action) {
            hook(self);
        }
        let broken = self.weather.broken.clone();
        let broken =
            broken.filter(|(at, group, _)| *at == action && group.as_ref().is_none_or(|id| groups.contains(id)));
        let scripted = self.weather.script.as_mut().filter(|(at, _)| *at == action).and_then(|(_, ends)| ends.pop()?);
        let mishap = self.chance(self.weather.fault_rate).then(|| self.random.u8(..8));
        let (scripted, mishap) = match self.weather.at_call.map(|(call, mishap)| (self.calls.get(call..), mishap)) {
            Some((Some([]), Mishap::LostReply)) => (None, Some(u8::MAX)),
            Some((Some([]), Mishap::Once(kind) | Mishap::ItsLike(kind)) | (Some(_), Mishap::All(kind))) => {
                (Some(kind), None)
            }
            Some((Some([first, ..]), Mishap::ItsLike(kind))) if first.action == action => (Some(kind), None),
            _ => (scripted, mishap),
        };
        let outage = lender.and_then(|lender| self.weather.lenders_down.get(lender).copied());
        let answer = match (outage.or(broken.map(|(.., kind)| kind)).or(scripted), mishap) {
            _ if !self.weather.admits(action, lender) => Err(fault(FaultKind::Throttled)),
            (Some(kind), _) => Err(fault(kind)),
            (_, Some(0..3)) => Err(fault(FaultKind::Throttled)),
            (_, Some(3..5)) => Err(fault(FaultKind::Passing)),
            (_, Some(5)) => Err(fault(FaultKind::OutOfTime)),
            // The call takes effect, and its reply is lost or cut short.
            (_, Some(_)) => work(self).and_then(|_| Err(fault(FaultKind::Passing))),
            (None, None) => work(self),
        };
        let fault = answer.as_ref().err().map(|fault| fault.kind);
        self.calls.push(Call {
            at: Instant::now(),
            action,
            lender: lender.map(String::from),
            groups: groups.to_vec(),
            fault,
        });
        answer
    }

    pub fn count(&self, action: Action) -> usize {
        self.calls.iter().filter(|call| call.action == action).count()
    }
}

pub fn fault(kind: FaultKind) -> Fault {
    Fault::new(kind, &format!("{kind:?}"), "simulated")
}
