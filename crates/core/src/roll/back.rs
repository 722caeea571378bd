//! What one look shows of the instances that have the change: whether each is ready in the groups that it had.

use std::collections::BTreeMap;
use std::time::Duration;

use super::before::Before;
use super::blame::Sign;
use crate::judge::{Asker, Look, ReadyTerms, Refusal, TargetWait, Verdict, Wait, ready};
use crate::model::{DrainNote, Health, InstanceId, State};
use crate::plan::{Candidate, GroupRead, Lookup};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    Ready,
    /// It is out for a cause that is not the roll's.
    StaysOut,
    /// AWS has reclaimed it, or someone else has drained and ended it.
    Gone,
    /// It may be ready later. Carries what it lacks.
    NotYet(Sign, String),
    Never(Sign, String),
}

/// One instance to judge. `before` is of itself, or of the one that it succeeds.
pub struct Subject<'a> {
    pub id: &'a InstanceId,
    pub before: &'a Before,
    pub asker: Asker<'a>,
}

#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub mark: &'a DrainNote,
    pub timeout: Duration,
    /// The command has only just ended, so a read may be from before what it did.
    pub reads_may_lag: bool,
}

impl Finding {
    pub fn trouble(&self) -> Option<(Sign, &str)> {
        if let Self::NotYet(sign, why) | Self::Never(sign, why) = self { Some((*sign, why)) } else { None }
    }
}

/// The verdict says what is still to be read or written.
pub fn judge(subjects: &[Subject], terms: Terms, look: &Look) -> (BTreeMap<InstanceId, Finding>, Verdict) {
    let groups = Vec::from_iter(subjects.iter().map(|each| each.before.groups(&look.directory)));
    let alike = ReadyTerms { allows_no_group: true, timeout: terms.timeout, ..ReadyTerms::GATE };
    let asked =
        subjects.iter().zip(&groups).map(|(it, groups)| (it.id, ReadyTerms { asker: it.asker, groups, ..alike }));
    let (mut findings, mut all) = (BTreeMap::new(), Verdict::done());
    for (subject, verdict) in subjects.iter().zip(ready::judge_each(asked, look)) {
        let excuse = look.instances.get(subject.id).and_then(|candidate| excuse(candidate, subject, terms, look));
        findings.insert(subject.id.clone(), excuse.clone().unwrap_or_else(|| finding(subject, &verdict, look)));
        let releases_alone = Verdict { releases: verdict.releases.clone(), ..Verdict::done() };
        all = all.and(if excuse.is_some() { releases_alone } else { verdict });
    }
    (findings, all.attributed(look))
}

/// For an instance that is not waited for, or not yet.
fn excuse(now: &Candidate, Subject { id, before, asker }: &Subject, terms: Terms, look: &Look) -> Option<Finding> {
    let (is_watched, before) = (matches!(asker, Asker::Watch), before.instance.as_deref());
    let is_itself = before.is_some_and(|before| before.id() == *id);
    let marks = [now.roll_mark().map(|mark| mark.roll), now.failed_mark().cloned()];
    let is_in_another_roll = is_watched && marks.iter().flatten().any(|mark| mark.who() != terms.mark.who());
    let may_be_drained = is_itself || is_watched || before.is_some_and(Candidate::has_anothers_drain);
    let is_drained = is_in_another_roll || (now.has_anothers_drain() && may_be_drained);
    let was_out = is_itself && before.is_some_and(|before| before.undrained().is_departing());
    let is_set_aside = is_watched && now.is_departing() && now.is_not_yet_in_service();
    let is_away =
        (was_out && now.undrained().is_departing() && !now.is_ending()) || now.is_out_for_maintenance() || is_set_aside;
    let other_reads = || look.groups.values().flat_map(|read| &read.candidates).filter(|each| each.id() == *id);
    let not_yet = |why: &str| Some(Finding::NotYet(Sign::Unknown, format!("{id} {why}")));
    match now.instance.state.is_down() {
        _ if now.is_taken_by_aws || (is_drained && now.is_ending() && is_watched) => Some(Finding::Gone),
        _ if (is_drained || is_away) && matches!(now.scaling, Lookup::Failed(_)) => {
            not_yet("is out, and Auto Scaling could not be asked whether it is ending")
        }
        _ if (is_drained || is_away) && !now.is_ending() && other_reads().any(|each| each.is_ending()) => {
            not_yet("is out, and one of two reads shows that it is ending")
        }
        _ if is_drained && !now.is_ending() => Some(Finding::StaysOut),
        is_down if terms.reads_may_lag && !is_watched && (is_away || is_down) => {
            not_yet("is stopped or out, unless EC2 has yet to show what the command did")
        }
        _ if is_away => Some(Finding::StaysOut),
        true if now.may_hide_a_reclaim() => not_yet("is down, and EC2 does not list its Spot request"),
        _ => None,
    }
}

fn finding(Subject { id, before, .. }: &Subject, verdict: &Verdict, look: &Look) -> Finding {
    let why = verdict.in_words();
    let is_unused_as_before = |wait: &Wait| matches!(wait, Wait::Target { group, state: TargetWait::Listed(Health::Unreached, _), .. } if before.unused_in.contains(group));
    let unhealthy_in = verdict.waits().filter_map(|wait| match wait {
        Wait::Target { group, state: TargetWait::Listed(Health::Unhealthy, _), .. } => look.groups.get(group),
        _ => None,
    });
    let (unhealthy_in, candidate) = (Vec::from_iter(unhealthy_in), look.instances.get(id));
    let Some(candidate) = candidate else { return Finding::NotYet(Sign::Unknown, why) };
    let its_own_healthy =
        |read: &GroupRead| read.targets_at(candidate).filter(|each| each.serves_in_good_health()).count();
    let others_are_healthy = |read: &&GroupRead| {
        read.targets.iter().filter(|each| each.serves_in_good_health()).count() > its_own_healthy(read)
    };
    let (is_stopped, reads) =
        (matches!(candidate.instance.state, State::Stopping | State::Stopped), its_groups(candidate, look));
    match verdict.refusal() {
        Some(Refusal::Failed(_)) => Finding::NotYet(Sign::Unknown, why),
        // One of the two reads is out of date.
        Some(_) if is_stopped && reads.iter().any(|read| its_own_healthy(read) > 0) => {
            Finding::NotYet(Sign::Unknown, why)
        }
        Some(_) if is_stopped && reads.iter().any(others_are_healthy) => Finding::Never(Sign::DownAlone, why),
        Some(_) => Finding::Never(Sign::Broken, why),
        None if verdict.waits().all(is_unused_as_before) => Finding::Ready,
        None if unhealthy_in.iter().any(others_are_healthy) => Finding::NotYet(Sign::DownAlone, why),
        None if !unhealthy_in.is_empty() => Finding::NotYet(Sign::DownWithTheRest, why),
        None if verdict.waits().any(|it| matches!(it, Wait::NotWanted { .. })) => Finding::NotYet(Sign::Broken, why),
        None => Finding::NotYet(Sign::Unknown, why),
    }
}

/// `search` is the verdict on the reads that would have found one.
pub fn with_no_successor(id: &InstanceId, before: &Before, search: &Verdict, look: &Look) -> Finding {
    match Vec::from_iter(before.groups(&look.directory).iter().map(ToString::to_string)).join(" and ") {
        names if names.is_empty() => Finding::StaysOut,
        _ if !search.is_done() => Finding::NotYet(Sign::Unknown, search.in_words()),
        names => Finding::NotYet(Sign::Broken, format!("{id} has ended, and no new instance asks for {names} instead")),
    }
}

/// Whether some group would send the instance requests, so that a bad change on it would show.
pub fn gets_traffic(candidate: &Candidate, look: &Look) -> bool {
    its_groups(candidate, look).iter().any(|read| read.targets_at(candidate).any(|listed| listed.is_in_use()))
}

pub fn its_groups<'l>(candidate: &Candidate, look: &'l Look) -> Vec<&'l GroupRead> {
    candidate.groups(&look.directory).filter_map(|group| look.groups.get(&group.id)).collect()
}
