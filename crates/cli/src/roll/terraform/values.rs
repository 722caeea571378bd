//! A value in a plan, of which parts may not be known yet. It is parsed a level at a time, and only where two differ.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use targetsync_core::model::{CHANGE_KEY, DRAIN_KEY};

/// No provider nests its blocks nearly so deep. Values that do, and are not equal as text, count as different.
const DEEPEST: usize = 32;
/// A longer list with unknown items is compared only place by place.
const LONGEST_SET: usize = 200;

#[derive(Clone, Copy, Default)]
pub struct Value<'a> {
    json: Option<&'a RawValue>,
    /// It has the same shape, with `true` for what is not known.
    unknown: Option<&'a RawValue>,
}

fn parse<'a, T: serde::Deserialize<'a>>(json: Option<&'a RawValue>) -> Option<T> {
    serde_json::from_str(json?.get()).ok()
}

impl<'a> Value<'a> {
    pub fn new(json: Option<&'a RawValue>, unknown: Option<&'a RawValue>) -> Self {
        Self { json, unknown }
    }

    pub fn json(self) -> &'a str {
        self.json.map_or("null", RawValue::get)
    }

    pub fn text(self) -> Option<String> {
        parse(self.json)
    }

    pub fn is_an_object(self) -> bool {
        parse::<BTreeMap<String, &RawValue>>(self.json).is_some()
    }

    pub fn has_unknowns(self) -> bool {
        self.unknown.is_some_and(|marks| marks.get().contains("true"))
    }

    /// Providers write an attribute that is not set in any of these ways.
    pub fn is_empty(self) -> bool {
        let is_hollow = |json: &str| json.starts_with(['[', '{']) && json[1..].trim_start().len() == 1;
        matches!(self.json(), "null" | "false" | "\"\"") || is_hollow(self.json())
    }

    pub fn attribute(self, key: &str) -> Self {
        self.attributes().remove(key).unwrap_or_default()
    }

    pub fn attributes(self) -> BTreeMap<String, Self> {
        let mut all: BTreeMap<String, Self> = BTreeMap::new();
        for (key, json) in parse::<BTreeMap<String, &RawValue>>(self.json).unwrap_or_default() {
            all.entry(key).or_default().json = Some(json);
        }
        for (key, marks) in parse::<BTreeMap<String, &RawValue>>(self.unknown).unwrap_or_default() {
            all.entry(key).or_default().unknown = Some(marks);
        }
        all
    }

    /// Each attribute that either has, with the value of both.
    pub fn attributes_beside(self, other: Self) -> BTreeMap<String, (Self, Self)> {
        let mut pairs =
            BTreeMap::from_iter(self.attributes().into_iter().map(|(key, own)| (key, (own, Self::default()))));
        other.attributes().into_iter().for_each(|(key, others)| pairs.entry(key).or_default().1 = others);
        pairs
    }

    /// Whether they are the same in all that both know. The tags that a roll writes are no part of any configuration.
    pub fn agrees_with(self, other: Self) -> bool {
        self.agrees_within(other, DEEPEST)
    }

    fn agrees_within(self, other: Self, depth: usize) -> bool {
        let is_unknown = |value: Self| value.unknown.is_some_and(|marks| marks.get() == "true");
        let either_starts_with = |bracket| self.json().starts_with(bracket) || other.json().starts_with(bracket);
        let both_are = |is_one: fn(Self) -> bool| [self, other].into_iter().all(|each| each.is_empty() || is_one(each));
        match depth.checked_sub(1) {
            _ if is_unknown(self) || is_unknown(other) || self.json() == other.json() => true,
            _ if self.is_empty() && other.is_empty() => true,
            None => false,
            Some(depth) if either_starts_with('{') => {
                let agrees = |(key, (own, others)): (String, (Self, Self))| {
                    [DRAIN_KEY, CHANGE_KEY].contains(&key.as_str()) || own.agrees_within(others, depth)
                };
                both_are(Self::is_an_object) && self.attributes_beside(other).into_iter().all(agrees)
            }
            Some(depth) if either_starts_with('[') => self.items_agree(other, depth),
            Some(_) => parse::<serde_json::Value>(self.json).is_some_and(|own| Some(own) == parse(other.json)),
        }
    }

    /// A set is sorted by its values, so an item moves once it is known.
    fn items_agree(self, other: Self, depth: usize) -> bool {
        let (own, others) = (Items::of(self), Items::of(other));
        let is_among = |item: Self, all: &Items<'a>| all.iter().any(|each| item.agrees_within(each, depth));
        let may_have_moved = (self.has_unknowns() || other.has_unknowns()) && own.values.len() <= LONGEST_SET;
        let is_the_same_set =
            || own.iter().all(|item| is_among(item, &others)) && others.iter().all(|item| is_among(item, &own));
        let is_the_same_list = own.iter().zip(others.iter()).all(|(own, others)| own.agrees_within(others, depth));
        own.values.len() == others.values.len() && (is_the_same_list || (may_have_moved && is_the_same_set()))
    }
}

struct Items<'a> {
    values: Vec<&'a RawValue>,
    unknown: Vec<&'a RawValue>,
}

impl<'a> Items<'a> {
    fn of(list: Value<'a>) -> Self {
        Self { values: parse(list.json).unwrap_or_default(), unknown: parse(list.unknown).unwrap_or_default() }
    }

    fn iter(&self) -> impl Iterator<Item = Value<'a>> {
        self.values.iter().enumerate().map(|(index, json)| Value::new(Some(json), self.unknown.get(index).copied()))
    }
}
