//! The problems that tags show by themselves, before any target is read.

use super::{Problem, Subject, Trouble};
use crate::model::{Directory, Entry, Group, Kind, Mode, Policy, Selector, Unresolved};

/// Why a group must not be written, if it must not.
pub fn closed(group: &Group, policy: &Policy) -> Option<Trouble> {
    match (&group.kind, &policy.mode) {
        (Kind::Unsupported(why), _) => Some(Trouble::UnsupportedGroup(why.clone())),
        (_, Err(text)) => Some(Trouble::UnreadableMode(text.clone())),
        (_, Ok(Mode::Off)) => Some(Trouble::NotOptedIn),
        (_, Ok(Mode::Shared)) if group.holds_addresses() => Some(Trouble::IpGroupNotExclusive),
        _ => None,
    }
}

/// What is wrong with a group that has tried to opt in.
pub fn audit_group(group: &Group, policy: &Policy) -> Vec<Problem> {
    if policy.is_off() {
        return Vec::new();
    }
    let floor = policy.floor.clone().and_then(Result::err).map(Trouble::UnreadableFloor);
    let interface = policy.interface.clone().err().filter(|_| group.holds_addresses());
    let troubles = [closed(group, policy), floor, interface.map(Trouble::UnreadableInterface)];
    troubles.into_iter().flatten().map(|trouble| Problem::new(trouble).within(&group.id)).collect()
}

/// What is wrong with an instance's tags. One that is down needs no mending.
pub fn audit(subject: &Subject, directory: &Directory) -> Vec<Problem> {
    if subject.instance.state.is_down() || !subject.tagging.tagged {
        return Vec::new();
    }
    let drain = subject.tagging.drain.clone().err().map(Trouble::UnreadableDrain);
    let entries = subject.tagging.entries.iter().flat_map(|entry| audit_entry(subject, entry, directory));
    entries.chain(drain.map(|trouble| Problem::new(trouble).of(subject.id()))).collect()
}

pub fn audit_entry(subject: &Subject, entry: &Entry, directory: &Directory) -> Vec<Problem> {
    let problem = |trouble| Problem::new(trouble).of(subject.id());
    let (text, classic_is_off) = (|| entry.text.clone(), !directory.includes_classic());
    let selector = match &entry.meaning {
        Ok((selector, _)) => selector,
        Err(why) => return vec![problem(Trouble::UnreadableEntry { entry: text(), why: *why })],
    };
    vec![problem(match (directory.resolve(selector, Some(&subject.instance.account)), selector) {
        (Ok(groups), _) => {
            let shut = |group: &&Group| Some(problem(closed(group, directory.policy(&group.id)?)?).within(&group.id));
            let problems: Vec<Problem> = groups.iter().filter_map(shut).collect();
            // A namesake of the other kind, beside a group that takes the instance, is nobody's mistake.
            let namesake = matches!(selector, Selector::Name(_)) && problems.len() < groups.len();
            return if namesake { Vec::new() } else { problems };
        }
        (Err(Unresolved::Unknown), Selector::Label(_)) => Trouble::UnknownLabel { entry: text(), classic_is_off },
        (Err(Unresolved::Unknown), _) => Trouble::UnknownGroup { entry: text(), classic_is_off },
        (Err(Unresolved::Ambiguous(names)), _) => Trouble::AmbiguousName { entry: text(), names },
        (Err(Unresolved::Foreign), _) => Trouble::ForeignGroup { entry: text() },
    })]
}
