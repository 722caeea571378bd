//! Holds a batch's plan against the approved one. It goes by the values that both know, and prints no sensitive one.

use std::collections::BTreeSet;

use targetsync_core::model::DRAIN_KEY;

use super::plan::{Plan, Resource, is_harmless};
use super::values::Value;

/// A longer value is a document, and may hold a secret that nobody has marked.
const LONGEST_SHOWN: usize = 48;

/// Returns the addresses of the batch's instances that have the approved change already, or else what is wrong.
pub fn check<'b>(approved: &Plan, planned: &Plan, batch: &BTreeSet<&'b str>) -> Result<BTreeSet<&'b str>, String> {
    let mut changed = BTreeSet::new();
    for &address in batch {
        let Some((approved, planned)) = approved.at(address, None).zip(planned.at(address, None)) else {
            return Err(format!("has no {address}"));
        };
        if planned.is_interrupted() || planned.does("create") {
            makes_the_change(approved, planned)?;
        } else {
            has_the_change(approved, planned)?;
            changed.insert(address);
        }
    }
    for planned in planned.changes().filter(|each| each.deposed.is_some() || !batch.contains(each.address.as_str())) {
        is_approved(approved, planned)?;
    }
    Ok(changed)
}

fn makes_the_change(approved: &Resource, planned: &Resource) -> Result<(), String> {
    let is_as_approved = match &planned.instance {
        // An earlier apply has ended it, and failed to launch its successor or to set that up.
        None => approved.is_replaced(),
        now if *now != approved.instance => approved.is_replaced() && planned.is_tainted(),
        _ => approved.verb() == planned.verb(),
    };
    if !is_as_approved {
        return Err(differs_in_kind(Some(approved), planned));
    }
    let has_our_key = |values: Value| values.attribute("tags").attributes().contains_key(DRAIN_KEY);
    if planned.does("update") && has_our_key(planned.before()) && !has_our_key(planned.after()) {
        return Err(format!(
            "would delete {DRAIN_KEY} from {}: put that key in the provider's ignore_tags",
            planned.address
        ));
    }
    has_the_same_values(approved, planned)
}

/// A plan with no change for an instance may as well have been made with the wrong variables.
fn has_the_change(approved: &Resource, planned: &Resource) -> Result<(), String> {
    let (old, mut has_moved) = (approved.before().attributes(), approved.instance != planned.instance);
    let touched = approved.touched();
    for (key, (wanted, now)) in approved.after().attributes_beside(planned.after()) {
        // A provider fills in what a new instance leaves empty.
        if !touched.contains(&key) || is_harmless(&key) || (approved.is_replaced() && wanted.is_empty()) {
            continue;
        }
        if !wanted.agrees_with(now) {
            return Err(differs_in(&key, (approved, wanted), (planned, now)));
        }
        has_moved |= !approved.is_replaced() && !old.get(&key).copied().unwrap_or_default().agrees_with(now);
    }
    if has_moved { Ok(()) } else { Err(differs_in_kind(Some(approved), planned)) }
}

/// For any resource but the batch's instances. A part of an approved replacement is approved.
fn is_approved(all_approved: &Plan, planned: &Resource) -> Result<(), String> {
    let is_the_same =
        |approved: &&Resource| approved.before().attribute("id").agrees_with(planned.before().attribute("id"));
    // An apply that fails halfway through a replacement leaves the old object deposed.
    let replaced = || all_approved.at(&planned.address, None).filter(|_| planned.deposed.is_some()).filter(is_the_same);
    let Some(approved) = all_approved.at(&planned.address, planned.deposed.as_ref()).or_else(replaced) else {
        return Err(differs_in_kind(None, planned));
    };
    let is_within = match planned.verb() {
        verb if verb == approved.verb() => true,
        "replace" => planned.is_tainted() && approved.does("create"),
        "create" | "update" => approved.is_replaced(),
        "destroy" => approved.is_replaced() && planned.deposed.is_some(),
        _ => false,
    };
    match is_within {
        false => Err(differs_in_kind(Some(approved), planned)),
        true if planned.does("create") || planned.does("update") => has_the_same_values(approved, planned),
        true => Ok(()),
    }
}

/// An attribute that neither plan changes may have drifted between them, which is no change of theirs.
fn has_the_same_values(approved: &Resource, planned: &Resource) -> Result<(), String> {
    let touched = BTreeSet::from_iter(approved.touched().into_iter().chain(planned.touched()));
    let pairs = approved.after().attributes_beside(planned.after());
    match pairs.into_iter().find(|(key, (wanted, now))| touched.contains(key) && !wanted.agrees_with(*now)) {
        Some((key, (wanted, now))) => Err(differs_in(&key, (approved, wanted), (planned, now))),
        None => Ok(()),
    }
}

fn differs_in_kind(approved: Option<&Resource>, planned: &Resource) -> String {
    let wanted = approved.map_or("not change", Resource::verb);
    let again = if wanted == planned.verb() { " once more" } else { "" };
    format!("would {} {}{again}, and the approved plan would {wanted} it", planned.verb(), planned.address)
}

fn differs_in(key: &str, (approved, wanted): (&Resource, Value), (planned, now): (&Resource, Value)) -> String {
    let is_plain = |value: Value| value.json().len() <= LONGEST_SHOWN && !value.json().starts_with(['[', '{']);
    let is_no_secret = !approved.has_secrets() && !planned.has_secrets() && !key.starts_with("user_data");
    match is_no_secret && is_plain(wanted) && is_plain(now) {
        true => format!("gives {} the {key} {}, and the approved plan {}", planned.address, now.json(), wanted.json()),
        false => format!("gives {} another {key} than the approved plan", planned.address),
    }
}
