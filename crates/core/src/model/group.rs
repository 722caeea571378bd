//! Groups, and all that differs between their kinds.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::{Account, Endpoint, Host, Instance, Interface, Target};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GroupId {
    /// A target group's ARN.
    TargetGroup(Arc<str>),
    /// A Classic Load Balancer's name; its API knows no ARN.
    Classic(Arc<str>),
}

impl GroupId {
    pub fn name(&self) -> &str {
        match self {
            Self::TargetGroup(arn) => arn.split('/').nth(1).unwrap_or(arn),
            Self::Classic(name) => name,
        }
    }

    pub fn arn(&self) -> Option<&str> {
        match self {
            Self::TargetGroup(arn) => Some(arn),
            Self::Classic(_) => None,
        }
    }

    /// What a command takes for it, whichever other groups there are.
    pub fn in_full(&self) -> &str {
        self.arn().unwrap_or(self.name())
    }

    /// Its owner. A Classic Load Balancer names none, and is always our own.
    pub fn account(&self) -> Option<&str> {
        self.arn()?.split(':').nth(4)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}

#[derive(Clone, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Instance(Family),
    Ip(Family),
    Classic,
    Unsupported(Unsupported),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unsupported {
    TargetType(String),
    Quic,
}

/// Why an instance cannot be a target of a group that it names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[cfg_attr(test, derive(strum::VariantNames))]
#[strum(serialize_all = "snake_case")]
pub enum Unfit {
    OtherVpc { instance: String, group: String },
    NoInterface(u16),
    NoIpv4(u16),
    NoIpv6(u16),
    NoPrimaryIpv6,
    IgnoredAddress(String),
    PortOnClassic(u16),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub id: GroupId,
    pub kind: Kind,
    pub port: Option<u16>,
    pub vpc: Option<String>,
    /// The ARN of the load balancer that uses it. A Classic one is its own, by name.
    pub balancer: Option<Arc<str>>,
    /// For a lender's group: our own account, which its tag must name.
    pub borrower: Option<Account>,
    /// The health check's interval, times the failures that make a target unhealthy.
    pub notices_a_failure_in: Duration,
}

/// How ELB treats a group's targets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attributes {
    pub deregistration_delay: Duration,
    /// Whether a request that reaches one zone can go to a target in another. `None` leaves that to the load balancer.
    pub crosses_zones: Option<bool>,
    /// Whether a Network Load Balancer closes a target's connections once that delay is over.
    pub closes_connections: bool,
}

impl Group {
    pub fn name(&self) -> &str {
        self.id.name()
    }

    pub fn has_balancer(&self) -> bool {
        self.balancer.is_some()
    }

    /// Such a balancer always crosses zones, unless the group says otherwise.
    pub fn is_behind_an_alb(&self) -> bool {
        self.balancer.as_ref().is_some_and(|arn| arn.contains(":loadbalancer/app/"))
    }

    pub fn is_behind_an_nlb(&self) -> bool {
        self.balancer.as_ref().is_some_and(|arn| arn.contains(":loadbalancer/net/"))
    }

    /// Whether its targets are addresses, which outlive their instances and pass to others.
    pub fn holds_addresses(&self) -> bool {
        matches!(self.kind, Kind::Ip(_))
    }

    /// The target that stands for an instance here.
    pub fn target_for(&self, instance: &Instance, port: Option<u16>, interface: u16) -> Result<Target, Unfit> {
        let (host, zone) = match self.kind {
            Kind::Ip(family) => {
                let found = instance.interface(interface).ok_or(Unfit::NoInterface(interface))?;
                let missing = if family == Family::V4 { Unfit::NoIpv4(interface) } else { Unfit::NoIpv6(interface) };
                let host = Host::Address(address(found, family).ok_or(missing)?);
                (host, self.is_outside(found).then(|| Target::ANY_ZONE.to_owned()))
            }
            _ => {
                self.takes_by_id(instance, port)?;
                (Host::Instance(instance.id.clone()), None)
            }
        };
        Ok(Target { endpoint: Endpoint { host, port: port.or(self.port) }, zone })
    }

    /// Whether ELB would let the instance be among its targets.
    pub fn could_hold(&self, instance: &Instance) -> bool {
        match self.kind {
            Kind::Ip(_) => true,
            _ if !self.is_in_our_account() => false,
            Kind::Unsupported(Unsupported::Quic) => true,
            Kind::Instance(_) | Kind::Classic => self.vpc.is_none() || self.vpc == instance.vpc,
            Kind::Unsupported(Unsupported::TargetType(_)) => false,
        }
    }

    /// Each host under which an instance can be listed here, and whether that host lies outside the group's VPC.
    pub fn hosts_of(&self, instance: &Instance) -> Vec<(Host, bool)> {
        let by_id = (Host::Instance(instance.id.clone()), false);
        let addresses =
            instance.interfaces.iter().flat_map(|each| each.addresses().map(move |address| (address, each)));
        let by_address = addresses.map(|(address, interface)| (Host::Address(address), self.is_outside(interface)));
        match self.kind {
            Kind::Ip(_) => by_address.collect(),
            Kind::Unsupported(Unsupported::Quic) => by_address.chain([by_id]).collect(),
            _ => vec![by_id],
        }
    }

    fn takes_by_id(&self, instance: &Instance, port: Option<u16>) -> Result<(), Unfit> {
        if let (Some(ours), Some(theirs)) = (&self.vpc, &instance.vpc)
            && ours != theirs
        {
            return Err(Unfit::OtherVpc { instance: theirs.clone(), group: ours.clone() });
        }
        match (&self.kind, port) {
            (Kind::Classic, Some(port)) => Err(Unfit::PortOnClassic(port)),
            (Kind::Instance(Family::V6), _) if !instance.interface(0).is_some_and(|first| first.ipv6_is_primary) => {
                Err(Unfit::NoPrimaryIpv6)
            }
            _ => Ok(()),
        }
    }

    fn is_outside(&self, interface: &Interface) -> bool {
        self.vpc.as_ref().is_some_and(|vpc| *vpc != interface.vpc)
    }
}

fn address(interface: &Interface, family: Family) -> Option<IpAddr> {
    match family {
        Family::V4 => interface.ipv4.map(IpAddr::V4),
        Family::V6 => interface.ipv6.map(IpAddr::V6),
    }
}
