//! The problems that tags show by themselves, before any target is read.

use super::{Candidate, Lookup, Problem, ProblemKind, Whose};
use crate::model::{
    ADMIT_KEY, Directory, Entry, FLOOR_KEY, FaultKind, Group, IGNORE_KEY, Kind, Mode, NotOurs, Policy, REJOIN_KEY,
    Readiness, SELECT_KEY, Selector, Unresolved, ZONE_FLOOR_KEY,
};

/// Why a group must not be written, if it must not.
pub fn closed(group: &Group, policy: &Policy) -> Option<ProblemKind> {
    match (&group.kind, &policy.mode) {
        _ if let Some(why) = group.why_not_ours(policy) => Some(match why {
            NotOurs::LentOut(to) => ProblemKind::LentOut(to),
            NotOurs::NotLent { tag, ours } => ProblemKind::NotLent { tag, ours },
        }),
        _ if !group.is_in_our_account() && !group.holds_addresses() => Some(ProblemKind::LentGroupNotIp),
        (Kind::Unsupported(why), _) => Some(ProblemKind::UnsupportedGroup(why.clone())),
        (_, Err(text)) => Some(ProblemKind::UnreadableMode(text.clone())),
        (_, Ok(Mode::Off)) => Some(ProblemKind::NotOptedIn),
        (_, Ok(Mode::Shared)) if group.holds_addresses() => Some(ProblemKind::IpGroupNotExclusive),
        _ => None,
    }
}

/// What is wrong with a group's tags.
pub fn audit_group(group: &Group, policy: &Policy) -> Vec<Problem> {
    if group.why_not_ours(policy).is_some() {
        return Vec::new();
    }
    let whose = Whose { name: None, team: policy.team.clone() };
    let problem = |kind| Problem { whose: whose.clone(), ..Problem::new(kind).within(&group.id) };
    let misspelt = policy.misspelt.iter().cloned().map(ProblemKind::MisspeltKey);
    if policy.is_off() {
        return misspelt.map(problem).collect();
    }
    let unreadable_floor = |key, text: Option<String>| Some(ProblemKind::UnreadableFloor { key, text: text? });
    let kinds = [
        closed(group, policy),
        unreadable_floor(FLOOR_KEY, policy.floor.clone().and_then(Result::err)),
        unreadable_floor(ZONE_FLOOR_KEY, policy.zone_floor.clone().and_then(Result::err)),
        policy.ready.clone().err().map(ProblemKind::UnreadableReady),
        unreadable_interface(group, policy),
    ];
    kinds
        .into_iter()
        .flatten()
        .chain(unreadable_rules(policy).map(|(_, kind)| kind))
        .chain(misspelt)
        .map(problem)
        .collect()
}

/// The tag of the group's that keeps everyone from joining it.
pub fn bar_to_joining(group: &Group, policy: &Policy) -> Option<ProblemKind> {
    unreadable_rules(policy).next().map(|(_, kind)| kind).or(unreadable_interface(group, policy))
}

/// What the group asks of a target that is to be called ready, or why that cannot be told.
pub fn readiness(policy: &Policy) -> Result<Readiness, ProblemKind> {
    match policy.misspelt_ready() {
        Some(key) => Err(ProblemKind::MisspeltKey(key.clone())),
        None => policy.ready.clone().map_err(ProblemKind::UnreadableReady),
    }
}

fn unreadable_interface(group: &Group, policy: &Policy) -> Option<ProblemKind> {
    match &policy.interface {
        Err(text) if group.holds_addresses() => Some(ProblemKind::UnreadableInterface(text.clone())),
        _ => None,
    }
}

/// The group's rules about who joins that cannot be read, by key. With any, only departures and timed drains are written to it.
pub fn unreadable_rules(policy: &Policy) -> impl Iterator<Item = (&'static str, ProblemKind)> {
    let select =
        policy.select.clone().and_then(Result::err).map(|why| (SELECT_KEY, ProblemKind::UnreadableSelect(why)));
    let admit = policy.admit.clone().and_then(Result::err).map(|text| (ADMIT_KEY, ProblemKind::UnreadableAdmit(text)));
    let rejoin = policy.rejoin.clone().err().map(|text| (REJOIN_KEY, ProblemKind::UnreadableRejoin(text)));
    let ignore = policy.ignore.clone().err().map(|text| (IGNORE_KEY, ProblemKind::UnreadableIgnore(text)));
    [select, admit, rejoin, ignore].into_iter().flatten()
}

/// What is wrong with an instance's tags. One that is down needs no mending.
pub fn audit(candidate: &Candidate, directory: &Directory) -> Vec<Problem> {
    if candidate.instance.state.is_down() {
        return Vec::new();
    }
    let entries = candidate.tagging.entries.iter().flat_map(|entry| audit_entry(candidate, entry, directory));
    entries.map(|problem| problem.attributed(directory, Some(candidate))).chain(audit_instance(candidate)).collect()
}

/// The part of that which takes no knowledge of any group.
pub fn audit_instance(candidate: &Candidate) -> Vec<Problem> {
    if candidate.instance.state.is_down() {
        return Vec::new();
    }
    let tagging = &candidate.tagging;
    let drain = match &tagging.drain {
        Err(text) if tagging.tagged || tagging.selectable => Some(ProblemKind::UnreadableDrain(text.clone())),
        _ => None,
    };
    let kinds =
        tagging.misspelt.iter().cloned().map(ProblemKind::MisspeltKey).chain(drain).chain(denied_read(candidate));
    kinds
        .map(|kind| Problem { whose: Whose::of_instance(candidate), ..Problem::new(kind).of(candidate.id()) })
        .collect()
}

pub fn denied_read(candidate: &Candidate) -> Option<ProblemKind> {
    match &candidate.scaling {
        Lookup::Failed(fault) if fault.kind == FaultKind::Denied => {
            Some(ProblemKind::AutoScalingDenied(fault.to_string()))
        }
        _ => None,
    }
}

pub fn audit_entry(candidate: &Candidate, entry: &Entry, directory: &Directory) -> Vec<Problem> {
    let problem = |kind| Problem::new(kind).of(candidate.id());
    let (text, classic_is_off) = (|| entry.text.clone(), !directory.includes_classic());
    let selector = match &entry.meaning {
        Ok((selector, _)) => selector,
        Err(why) => return vec![problem(ProblemKind::UnreadableEntry { entry: text(), why: *why })],
    };
    vec![problem(match (directory.resolve(selector, Some(&candidate.instance.account)), selector) {
        (Ok(groups), _) => {
            let shut = |group: &&Group| Some(problem(closed(group, directory.policy(&group.id)?)?).within(&group.id));
            let problems: Vec<Problem> = groups.iter().filter_map(shut).collect();
            // A namesake of the other kind, beside a group that takes the instance, is nobody's mistake.
            let namesake = matches!(selector, Selector::Name(_)) && problems.len() < groups.len();
            return if namesake { Vec::new() } else { problems };
        }
        // Whoever could not read the lender reports that.
        (Err(Unresolved::Unread), _) => return Vec::new(),
        (Err(Unresolved::Unknown), Selector::Label(_)) => ProblemKind::UnknownLabel { entry: text(), classic_is_off },
        (Err(Unresolved::Unknown), _) => ProblemKind::UnknownGroup { entry: text(), classic_is_off },
        (Err(Unresolved::Ambiguous(names)), _) => ProblemKind::AmbiguousName { entry: text(), names },
        (Err(Unresolved::Foreign), _) => ProblemKind::ForeignGroup { entry: text() },
    })]
}
