//! The kinds of value in a payload. Terraform and SSM turn numbers and booleans into text, so text is read as well.
//!
//! Each error is the end of a sentence that begins with the field's name.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use targetsync_core::model::Drain;
use targetsync_core::model::{InstanceId, Selector};

/// A group's default quota of targets.
const MOST_INSTANCES: usize = 1000;
/// A load balancer's default quota of target groups.
const MOST_GROUPS: usize = 100;

pub fn read_fields<T: DeserializeOwned>(payload: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(payload).map_err(|error| format!("{} {}", error.path(), error.inner()))
}

pub fn read_field<T: DeserializeOwned>(name: &str, value: &Value) -> Result<T, String> {
    T::deserialize(value).map_err(|error| format!("{name} {error}"))
}

/// Sorted, with each ID once.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub struct InstanceList(pub Vec<InstanceId>);

impl TryFrom<Value> for InstanceList {
    type Error = String;

    fn try_from(list: Value) -> Result<Self, String> {
        let items = Vec::<String>::deserialize(list).map_err(|_| "must be a list of instance IDs")?;
        if items.len() > MOST_INSTANCES {
            return Err(format!("has {} entries, and the limit is {MOST_INSTANCES}", items.len()));
        }
        let ids = items.iter().map(|item| item.trim().parse().map_err(|why| format!("has a wrong entry: {why}")));
        Ok(Self(ids.collect::<Result<BTreeSet<_>, _>>()?.into_iter().collect()))
    }
}

#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub struct GroupList(pub Vec<Selector>);

impl TryFrom<Value> for GroupList {
    type Error = String;

    fn try_from(list: Value) -> Result<Self, String> {
        let items = Vec::<String>::deserialize(list).ok().filter(|items| items.len() <= MOST_GROUPS);
        let items = items.ok_or(format!("must be a list of up to {MOST_GROUPS} ARNs, names or @labels"))?;
        let groups = items.iter().map(|item| item.trim().parse().map_err(|why| format!("holds {item:?}, but {why}")));
        groups.collect::<Result<_, _>>().map(Self)
    }
}

#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub struct Switch(pub bool);

impl TryFrom<Value> for Switch {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let read = value.as_bool().or_else(|| value.as_str()?.trim().to_lowercase().parse().ok());
        read.map(Self).ok_or(format!("is {value}, but it must be true or false"))
    }
}

#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub struct Seconds(pub Duration);

impl TryFrom<Value> for Seconds {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let (number, most) = (value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()), Drain::LONGEST.as_secs());
        match number.filter(|number| (1.0..=most as f64).contains(number)) {
            Some(number) => Ok(Self(Duration::from_secs_f64(number))),
            None => Err(format!("is {value}, but it must be a number of seconds from 1 to {most}")),
        }
    }
}

/// In whole seconds, as a tag holds it.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub struct Time(pub SystemTime);

impl TryFrom<Value> for Time {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let read = || u64::try_from(chrono::DateTime::parse_from_rfc3339(value.as_str()?).ok()?.timestamp()).ok();
        let seconds = read().ok_or(format!("is {value}, but it must be a time such as 2027-01-05T10:00:00Z"))?;
        Ok(Self(UNIX_EPOCH + Duration::from_secs(seconds)))
    }
}
