//! Finds the targets that ELB refuses. One of them fails a whole call, and the refusal does not always name it.

use std::cell::RefCell;
use std::collections::BTreeSet;

use targetsync_core::model::{Endpoint, Fault, FaultKind, GroupId};
use targetsync_core::plan::Change;

/// The most calls in one search, which is under half of a sweep's writes. The next sweep goes on.
const CALLS: usize = 50;
/// Halving is quickest while refused targets are rare. After this many, batches are sized by how common they are.
const RARE: usize = 2;
/// Bounds the memory of a process that lives long.
const MOST_REMEMBERED: usize = 10_000;

/// The targets that ELB has refused lately. They are tried last, so that each search reaches new ones.
#[derive(Default)]
pub struct RefusedTargets(RefCell<BTreeSet<(GroupId, Endpoint)>>);

impl RefusedTargets {
    fn contains(&self, change: &Change) -> bool {
        self.0.borrow().contains(&(change.group.clone(), change.target.endpoint.clone()))
    }

    fn remember(&self, change: &Change) {
        let mut known = self.0.borrow_mut();
        if known.len() >= MOST_REMEMBERED {
            known.clear();
        }
        known.insert((change.group.clone(), change.target.endpoint.clone()));
    }
}

pub struct Bisection<'a> {
    known: &'a RefusedTargets,
    /// The last is tried next. Each has the fault of the larger call that it was part of.
    untried: Vec<(Vec<Change>, Fault)>,
    /// The fault of the batch that is being tried.
    in_flight: Option<Fault>,
    refused: Vec<(Change, Fault)>,
    calls_left: usize,
    accepted: usize,
    /// The calls that singled out a refused target.
    finds: usize,
}

impl<'a> Bisection<'a> {
    pub fn new(failed: Vec<(Vec<Change>, Fault)>, known: &'a RefusedTargets, mut random: fastrand::Rng) -> Self {
        let (untried, refused) = (Vec::new(), Vec::new());
        let mut search = Self { known, untried, in_flight: None, refused, calls_left: CALLS, accepted: 0, finds: 0 };
        let (mut old, mut new) = (Vec::new(), Vec::new());
        for (mut batch, fault) in failed {
            // A cold process remembers nothing, and only chance makes its search differ from the last one.
            random.shuffle(&mut batch);
            let (refused_before, others): (Vec<_>, Vec<_>) = batch.into_iter().partition(|each| known.contains(each));
            if refused_before.is_empty() || others.is_empty() {
                search.refused([refused_before, others].concat(), fault);
            } else {
                old.push((refused_before, fault.clone()));
                new.push((others, fault));
            }
        }
        search.untried.extend(old.into_iter().chain(new));
        random.shuffle(&mut search.untried);
        search.untried.sort_by_key(|(batch, _)| !known.contains(&batch[0]));
        search.finds = search.finds.min(1);
        search
    }

    pub fn next_batch(&mut self) -> Option<Vec<Change>> {
        self.calls_left = self.calls_left.checked_sub(1)?;
        let (mut batch, fault) = self.untried.pop()?;
        let promising_size = if self.finds > RARE { 1 + self.accepted / self.finds } else { batch.len() };
        if batch.len() > promising_size {
            self.untried.push((batch.split_off(promising_size), fault.clone()));
        }
        self.in_flight = Some(fault);
        Some(batch)
    }

    pub fn accepted(&mut self, batch: &[Change]) {
        self.accepted += batch.len();
    }

    pub fn refused(&mut self, batch: Vec<Change>, fault: Fault) {
        let (words, is_alone) = (fault.words(), batch.len() == 1);
        if is_alone && fault.kind == FaultKind::GroupFull {
            let all = self.abandon(batch);
            return self.refused.extend(all.into_iter().map(|change| (change, fault.clone())));
        }
        let is_named = |change: &Change| is_alone || words.contains(change.target.endpoint.host.to_string().as_str());
        // An address that is asked for from inside the VPC and from outside it is refused for only one of the two.
        let sides =
            BTreeSet::from_iter(batch.iter().filter(|each| is_named(each)).map(|each| each.target.is_outside_vpc()));
        let (named, mut rest): (Vec<_>, Vec<_>) =
            batch.into_iter().partition(|each| sides.len() == 1 && is_named(each));
        if named.is_empty() {
            self.untried.push((rest.split_off(rest.len() / 2), fault.clone()));
        } else {
            self.finds += 1;
        }
        self.untried.extend((!rest.is_empty()).then(|| (rest, fault.clone())));
        for change in named {
            if fault.kind == FaultKind::Refused {
                self.known.remember(&change);
            }
            self.refused.push((change, fault.clone()));
        }
    }

    /// Time has run out before this batch was answered.
    pub fn stop(&mut self, batch: Vec<Change>) {
        self.untried.extend(self.in_flight.take().map(|fault| (batch, fault)));
        self.calls_left = 0;
    }

    /// Ends the search, and returns this batch with all that is untried.
    pub fn abandon(&mut self, batch: Vec<Change>) -> Vec<Change> {
        batch.into_iter().chain(self.untried.drain(..).flat_map(|(batch, _)| batch)).collect()
    }

    /// Every target that was not written, with the reason.
    pub fn into_refused(mut self) -> Vec<(Change, Fault)> {
        for (batch, mut fault) in self.untried {
            if fault.kind != FaultKind::GroupFull {
                fault.message =
                    "it was refused in a call with others, and the next sweep goes on sorting them out".into();
            }
            self.refused.extend(batch.into_iter().map(|change| (change, fault.clone())));
        }
        self.refused
    }
}
