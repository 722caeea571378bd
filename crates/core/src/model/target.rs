//! Targets, as a load balancer lists them.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use super::InstanceId;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    Instance(InstanceId),
    Address(IpAddr),
    /// A Lambda function or a load balancer.
    Other(String),
}

impl From<&str> for Host {
    fn from(text: &str) -> Self {
        let host = text.parse().map(Self::Instance).or_else(|_| text.parse().map(Self::Address));
        host.unwrap_or_else(|_| Self::Other(text.to_owned()))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Instance(id) => id.fmt(f),
            Self::Address(address) => address.fmt(f),
            Self::Other(text) => text.fmt(f),
        }
    }
}

/// A target's identity within its group. Classic Load Balancers have no port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    pub host: Host,
    pub port: Option<u16>,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.host, self.port) {
            (host, None) => host.fmt(f),
            (Host::Address(IpAddr::V6(address)), Some(port)) => write!(f, "[{address}]:{port}"),
            (host, Some(port)) => write!(f, "{host}:{port}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub endpoint: Endpoint,
    pub zone: Option<String>,
}

impl Target {
    /// The zone of an address outside the group's VPC.
    pub const ANY_ZONE: &str = "all";

    pub fn is_outside_vpc(&self) -> bool {
        self.zone.as_deref() == Some(Self::ANY_ZONE)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Health {
    Initial,
    Healthy,
    Unhealthy,
    Unavailable,
    /// Its instance is stopped, or its address cannot be used.
    Unused,
    /// The group has no load balancer, or the balancer does not cover the target's zone.
    #[strum(to_string = "unused")]
    Unreached,
    Draining,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registration {
    pub target: Target,
    pub health: Health,
    /// As ELB gives it, such as `Target.FailedHealthChecks`.
    pub reason: Option<Box<str>>,
    /// A zonal shift keeps traffic from it, whatever its health.
    pub is_shifted: bool,
}

impl Registration {
    /// Whether it gets traffic on its own merit, and not only because no target of its group is healthy.
    pub fn serves_in_good_health(&self) -> bool {
        self.health == Health::Healthy && !self.is_shifted
    }

    /// Whether it would get traffic if it were healthy.
    pub fn is_in_use(&self) -> bool {
        !self.is_shifted && !matches!(self.health, Health::Unused | Health::Unreached | Health::Draining)
    }
}

/// Those of one group's targets that get traffic. With no healthy target, a load balancer sends to all of them.
pub fn serving<'a>(targets: impl IntoIterator<Item = &'a Registration>) -> BTreeSet<&'a Endpoint> {
    let reached = Vec::from_iter(targets.into_iter().filter(|listed| !listed.is_shifted));
    let states: &[Health] = match reached.iter().any(|listed| listed.serves_in_good_health()) {
        true => &[Health::Healthy],
        false => &[Health::Unhealthy, Health::Unavailable],
    };
    reached.into_iter().filter(|listed| states.contains(&listed.health)).map(|listed| &listed.target.endpoint).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Write {
    Deregister,
    Register,
}
