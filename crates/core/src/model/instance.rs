//! What EC2 says about an instance and its Spot request.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;
use std::sync::Arc;
use std::time::SystemTime;

use serde::Serialize;

use super::{CHANGE_KEY, Tags};

/// A well-formed instance ID, and therefore safe in an EC2 filter.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct InstanceId(Arc<str>);

impl InstanceId {
    /// It is well-formed, and EC2 gives it to no instance.
    pub fn nobodys() -> Self {
        Self("i-00000000000000000".into())
    }
}

impl FromStr for InstanceId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_hex = |digits: &str| digits.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        match text.strip_prefix("i-") {
            Some(digits) if matches!(digits.len(), 8 | 17) && is_hex(digits) => Ok(Self(text.into())),
            _ => Err(format!("{text:?} is not an instance ID, which is i- and 8 or 17 hexadecimal digits")),
        }
    }
}

impl fmt::Display for InstanceId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Serialize for InstanceId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum State {
    Pending,
    Running,
    Stopping,
    Stopped,
    ShuttingDown,
    Terminated,
}

impl State {
    pub fn is_down(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Interface {
    /// Its device index. `None` on a further network card, which counts its devices from zero again.
    pub index: Option<u16>,
    pub vpc: String,
    pub ipv4: Option<Ipv4Addr>,
    pub ipv6: Option<Ipv6Addr>,
    pub ipv6_is_primary: bool,
    /// These are never registered, but a target that has one is this instance's.
    pub other_addresses: Box<[IpAddr]>,
}

impl Interface {
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        let registered = [self.ipv4.map(IpAddr::V4), self.ipv6.map(IpAddr::V6)];
        registered.into_iter().flatten().chain(self.other_addresses.iter().copied())
    }
}

#[derive(Clone, Debug)]
pub struct Instance {
    pub id: InstanceId,
    pub account: String,
    pub state: State,
    /// The last launch: a start after a stop moves it.
    pub launched: Option<SystemTime>,
    pub vpc: Option<String>,
    pub zone: Option<String>,
    pub interfaces: Vec<Interface>,
    /// The name of its instance profile, which no tag can set.
    pub profile: Option<String>,
    pub spot: bool,
    /// It runs in a Capacity Reservation that its owner can take back.
    pub is_interruptible: bool,
    pub request_id: Option<String>,
    pub tags: Tags,
    /// The reply had no tag at all for it. EC2 has been seen to leave out tags that exist.
    pub tags_in_doubt: bool,
}

impl Instance {
    pub const NAME_KEY: &str = "Name";
    pub const AUTO_SCALING_KEY: &str = "aws:autoscaling:groupName";

    pub fn name(&self) -> Option<&str> {
        self.tags.get(Self::NAME_KEY).map(String::as_str)
    }

    /// The last named change that a roll has seen through on it.
    pub fn change(&self) -> Option<&str> {
        self.tags.get(CHANGE_KEY).map(String::as_str)
    }

    pub fn scaling_group(&self) -> Option<&str> {
        self.tags.get(Self::AUTO_SCALING_KEY).map(String::as_str)
    }

    pub fn interface(&self, index: u16) -> Option<&Interface> {
        self.interfaces.iter().find(|interface| interface.index == Some(index))
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.interfaces.iter().flat_map(Interface::addresses)
    }

    /// Whether AWS may take it away, by a reclaim or a scale-in, before any read shows that.
    pub fn can_be_taken(&self) -> bool {
        self.spot || self.is_interruptible || self.scaling_group().is_some()
    }
}

#[derive(Clone, Debug)]
pub struct SpotRequest {
    pub id: String,
    pub instance: Option<InstanceId>,
    pub status: String,
    /// When it got that status.
    pub updated: Option<SystemTime>,
    pub tags: Tags,
    /// As for an instance.
    pub tags_in_doubt: bool,
}

impl SpotRequest {
    /// How the status of a reclaim begins.
    pub const RECLAIM_STATUSES: [&str; 3] = ["marked-for-", "instance-terminated-", "instance-stopped-"];

    /// A stopped Spot instance restarts under the same ID, and for a while its request still shows the old status.
    pub fn reclaims(&self, instance: &Instance) -> bool {
        let is_history = self.updated.is_some() && self.updated < instance.launched;
        !is_history && Self::RECLAIM_STATUSES.iter().any(|start| self.status.starts_with(start))
    }
}
