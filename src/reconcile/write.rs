//! Carries out changes, in as few calls as the bad targets among them allow.

use std::collections::{BTreeSet, VecDeque};

use tokio::time::Instant;

use super::lane::{Api, Lane};
use crate::cloud::{Cloud, Fault, FaultKind, TARGETS_PER_CALL, Write};
use crate::model::{GroupId, Target};
use crate::plan::{Change, Problem, ProblemKind};

/// A refusal can name 200 targets, and is quoted once for each.
const LONGEST_QUOTE: usize = 240;

impl<C: Cloud> Lane<'_, C> {
    pub async fn apply(&self, write: Write, group: &GroupId, mut changes: Vec<Change>) {
        if self.dry {
            return self.record(changes);
        }
        let (started, mut delays) = (Instant::now(), self.delays());
        while let Some((lagging, fault)) = self.write_all(write, group, &changes).await {
            if !self.pause(started, &mut delays).await {
                return self.fail_changes(group, fault, &lagging);
            }
            changes = lagging;
        }
    }

    /// Returns the changes that ELB refused only because it has not seen a launch yet.
    async fn write_all(&self, write: Write, group: &GroupId, changes: &[Change]) -> Option<(Vec<Change>, Fault)> {
        let mut queue: VecDeque<Vec<Change>> = changes.chunks(TARGETS_PER_CALL).map(<[_]>::to_vec).collect();
        let mut lag: Option<(Vec<Change>, Fault)> = None;
        while let Some(mut batch) = queue.pop_front() {
            let targets: Vec<Target> = batch.iter().map(|change| change.target.clone()).collect();
            let Err(fault) = self.call(Api::ElbWrite, || self.cloud().write(write, group, &targets)).await else {
                self.record(batch);
                continue;
            };
            match fault.kind {
                FaultKind::GroupFull if batch.len() > 1 => {
                    queue.push_front(batch.split_off(batch.len() / 2));
                    queue.push_front(batch);
                }
                FaultKind::GroupFull => {
                    batch.extend(queue.drain(..).flatten());
                    self.report(batch.into_iter().map(|change| problem(change, ProblemKind::GroupFull(quote(&fault)))));
                }
                FaultKind::Refused | FaultKind::NotRunning => {
                    let (bad, mut rest) = blame(batch, &fault);
                    if bad.is_empty() {
                        // Breadth first, so that large good halves are written before the search goes deep.
                        queue.extend([rest.drain(..rest.len() / 2).collect(), rest]);
                    } else if !rest.is_empty() {
                        queue.push_front(rest);
                    }
                    for change in bad {
                        if fault.kind == FaultKind::NotRunning && self.has_just_started(&change) {
                            lag.get_or_insert_with(|| (Vec::new(), fault.clone())).0.push(change);
                        } else {
                            self.report([problem(change, ProblemKind::TargetRefused(quote(&fault)))]);
                        }
                    }
                }
                _ => {
                    batch.extend(queue.drain(..).flatten());
                    self.fail_changes(group, fault, &batch);
                }
            }
        }
        lag
    }

    fn has_just_started(&self, change: &Change) -> bool {
        change.instance.as_ref().is_some_and(|id| self.run.events(id).says_running())
    }

    fn fail_changes(&self, group: &GroupId, fault: Fault, changes: &[Change]) {
        let instances: Option<Vec<_>> = changes.iter().map(|change| change.instance.as_ref()).collect();
        // An address with no instance was looked at for the sake of some event, but nothing says which.
        self.fail(Some(group), fault, instances.unwrap_or_else(|| self.run.events.keys().collect()));
    }
}

/// Splits a refused batch into the changes known to be at fault and the rest.
fn blame(batch: Vec<Change>, fault: &Fault) -> (Vec<Change>, Vec<Change>) {
    let words = fault.message.split(|c: char| !c.is_ascii_alphanumeric() && !"-.:".contains(c));
    let words: BTreeSet<&str> = words.map(|word| word.trim_end_matches('.')).collect();
    let alone = batch.len() == 1;
    batch.into_iter().partition(|change| alone || words.contains(change.target.endpoint.host.to_string().as_str()))
}

fn quote(fault: &Fault) -> String {
    let text = fault.to_string();
    match text.char_indices().nth(LONGEST_QUOTE) {
        Some((cut, _)) => format!("{}...", &text[..cut]),
        None => text,
    }
}

fn problem(change: Change, kind: ProblemKind) -> Problem {
    Problem { group: Some(change.group), instance: change.instance, endpoint: Some(change.target.endpoint), kind }
}
