//! Turns the entries that an instance lacks into tags.
//!
//! Each group gets a key of its own. Two runs of `adopt` therefore never give one key different values.

use std::collections::BTreeMap;

use targetsync_core::model::{Directory, Group, Keys, Selector, Tags, read_entries};
use targetsync_core::plan::Candidate;

/// EC2's limits on a tag.
const LONGEST_KEY: usize = 128;
const LONGEST_VALUE: usize = 256;

/// Takes each group with a port, or `None` for its own. Returns `None` if a key would be too long.
pub fn tags_for(
    candidate: &Candidate,
    new: &[(&Group, Option<u16>)],
    directory: &Directory,
    keys: &Keys,
) -> Option<Tags> {
    let mut lists: BTreeMap<String, Vec<String>> = BTreeMap::new();
    // A key of its own hides all of its Spot request's, so those entries come along.
    if candidate.tagging.entries_inherited {
        let inherited = candidate.tagging.entries.iter().map(|entry| entry.text.clone());
        lists.insert(format!("{}:from_request", keys.groups), inherited.collect());
    }
    for (group, port) in new {
        let kind = if group.id.arn().is_some() { "" } else { ":classic" };
        let entry = selector(group, directory) + &port.map(|port| format!(":{port}")).unwrap_or_default();
        lists.entry(format!("{}:{}{kind}", keys.groups, group.name())).or_default().push(entry);
    }
    let tags: Tags =
        lists.into_iter().flat_map(|(key, entries)| pack(key, entries, &candidate.instance.tags)).collect();
    tags.keys().all(|key| key.chars().count() <= LONGEST_KEY).then_some(tags)
}

/// Adds entries to what the key already holds, and spills what does not fit into numbered keys that are free.
fn pack(key: String, new: Vec<String>, own: &Tags) -> Tags {
    let kept = own.get(&key).map(|value| read_entries(value)).unwrap_or_default();
    let mut values: Vec<String> = Vec::new();
    for entry in kept.into_iter().map(|entry| entry.text).chain(new) {
        match values.last_mut().filter(|value| value.chars().count() + 2 + entry.chars().count() <= LONGEST_VALUE) {
            Some(value) => *value += &format!(", {entry}"),
            None => values.push(entry),
        }
    }
    let spare = (2..).map(|number| format!("{key}:{number}")).filter(|key| !own.contains_key(key));
    [key.clone()].into_iter().chain(spare).zip(values).collect()
}

/// The group's name or, where that also or only means another group, its ARN.
fn selector(group: &Group, directory: &Directory) -> String {
    let namesakes = directory.resolve(&Selector::Name(group.name().to_owned()), None).unwrap_or_default();
    let prefix = namesakes.iter().find_map(|namesake| namesake.id.arn()?.rsplit_once(':')).map(|(prefix, _)| prefix);
    match (namesakes.len(), group.id.arn(), prefix) {
        (_, Some(arn), _) if namesakes != [group] => arn.to_owned(),
        (2.., None, Some(prefix)) => format!("{prefix}:loadbalancer/{}", group.name()),
        _ => group.name().to_owned(),
    }
}
