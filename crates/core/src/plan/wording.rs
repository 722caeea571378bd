//! The planner's reasons in words. Whatever a user typed is quoted and escaped.

use std::fmt;

use super::{Absence, Arrival, Departure, FloorSource, Hold, Problem, ProblemKind, Reason, Removal};
use crate::command_line::CommandLine;
use crate::model::{
    ACCOUNT_KEY, ADMIT_KEY, BadSelection, DRAIN_KEY, Drain, DrainNote, FLOOR_KEY, IGNORE_KEY, INTERFACE_KEY,
    InstanceId, LABELS_KEY, Lifecycle, MODE_KEY, MisspeltKey, READY_KEY, REJOIN_KEY, SELECT_KEY, State, Unfit,
    Unsupported, ZONE_FLOOR_KEY,
};

fn by(note: &Option<DrainNote>) -> String {
    note.as_ref().map(|note| format!(", by {note}")).unwrap_or_default()
}

fn undrain(id: &InstanceId) -> CommandLine {
    CommandLine::about(id, "undrain", &[])
}

impl fmt::Display for Departure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Down(state) => write!(f, "the instance is {state}"),
            Self::SpotWarning => f.write_str("EC2 gave an interruption warning"),
            Self::Reclaimed(status) => write!(f, "its Spot request is {status}"),
            Self::Drained(note) => write!(f, "{DRAIN_KEY} is true{}", by(note)),
            Self::OutOfService(Some(Lifecycle(state))) => write!(f, "its Auto Scaling state is {state}"),
            Self::OutOfService(None) => f.write_str("Auto Scaling is taking it out of service"),
        }
    }
}

impl Departure {
    /// How to get the instance, or its like, back into its groups.
    pub fn fix(&self, id: &InstanceId) -> String {
        match self {
            Self::Drained(_) => format!("run `{}`", undrain(id)),
            Self::Down(State::Stopping | State::Stopped) => "start it".into(),
            Self::OutOfService(_) => "leave it to Auto Scaling; it joins when it is in service".into(),
            _ => "launch a replacement with the same tags".into(),
        }
    }
}

impl fmt::Display for Absence {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Until(end, note) => write!(f, "{DRAIN_KEY} drains it until {}{}", Drain::Until(*end), by(note)),
            Self::Maintenance(maintenance) => write!(f, "EC2 has scheduled {}", maintenance.event),
        }
    }
}

impl Absence {
    /// How to get the instance back into its groups.
    pub fn fix(&self, id: &InstanceId) -> String {
        match self {
            Self::Until(..) => format!("wait, or run `{}`", undrain(id)),
            Self::Maintenance(_) => {
                format!("stop and start the instance or, once EC2 has done its work, run `{}`", undrain(id))
            }
        }
    }
}

impl Problem {
    /// Where it is, what is wrong and what to do, in one line.
    pub fn explanation(&self) -> String {
        let (reason, fix) = self.kind.reason_and_fix();
        let place = self.group.as_ref().map(|group| format!("in {}, ", group.name())).unwrap_or_default();
        format!("{place}{reason}; {fix}")
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.instance.iter().try_for_each(|id| write!(f, "{id}: "))?;
        f.write_str(&self.explanation())
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Departure(why) => return why.fmt(f),
            Self::Arrival(Arrival::Tagged) => "it runs, and its tags name this group",
            Self::Arrival(Arrival::Selected) => "it runs, and this group selects it by its tags",
            Self::Removal(Removal::NotAdmitted) => "this group does not admit its instance profile",
            Self::Arrival(Arrival::DrainCancelled) => "it is draining, but runs, and its tags name this group",
            Self::Removal(Removal::TimedDrain(why)) => return why.fmt(f),
            Self::Removal(Removal::NotNamed) => "its tags do not name this group",
            Self::Removal(Removal::Moved) => "its tags name another port or address in this group",
            Self::Removal(Removal::Stranger) => "it is not a tagged instance, and the group is exclusive",
        })
    }
}

impl ProblemKind {
    /// What is wrong, and what to do about it.
    pub fn reason_and_fix(&self) -> (String, String) {
        let or_classic = |is_off: &bool| match is_off {
            true => "; for a Classic Load Balancer, turn on TARGETSYNC_CLASSIC",
            false => "",
        };
        match self {
            Self::UnreadableEntry { entry, why } => (
                format!("the entry {entry:?} cannot be read: {why}"),
                "write it as NAME, ARN or @LABEL, with an optional :PORT".into(),
            ),
            Self::UnknownGroup { entry, classic_is_off } => (
                format!("{entry:?} names no group"),
                format!("correct the name or create the group{}", or_classic(classic_is_off)),
            ),
            Self::UnknownLabel { entry, classic_is_off } => (
                format!("no group has the label {entry:?}"),
                format!("correct the label or add it to a group's {LABELS_KEY}{}", or_classic(classic_is_off)),
            ),
            Self::AmbiguousName { entry, names } => (
                format!("{entry:?} could mean {}", names.join(" or ")),
                "write the name in its exact letter case, or the ARN".into(),
            ),
            Self::ForeignGroup { entry } => (
                format!("{entry:?} is in another account or region"),
                "name a group in the instance's own region, and in its own account or one that lends it groups".into(),
            ),
            Self::LentOut(to) => (
                format!("the group is lent to the account {to:?}, which alone fills it"),
                format!("name another group, or take {ACCOUNT_KEY} off this one"),
            ),
            Self::NotLent { tag, ours } => (
                match tag {
                    Some(tag) => format!("its owner does not lend the group to this account: {ACCOUNT_KEY} is {tag:?}"),
                    None => format!("its owner does not lend the group: it has no {ACCOUNT_KEY} tag"),
                },
                format!("have the owner set {ACCOUNT_KEY} to exactly {ours}"),
            ),
            Self::LentGroupNotIp => (
                "a group in another account can hold only addresses".into(),
                "have the owner lend a group of type ip".into(),
            ),
            Self::UnreadableDrain(text) => (
                format!("{DRAIN_KEY} is {text:?}, so it does not drain"),
                "set it to true, false or a time with its zone, such as 2027-01-05T10:00:00Z".into(),
            ),
            Self::MisspeltKey(MisspeltKey { typed, nearest }) => (
                format!("the tag key {typed:?} is not read: keys are exact, in letter case too"),
                format!("rename it to {nearest}"),
            ),
            Self::NotOptedIn => {
                ("the group has not opted in".into(), format!("tag the group {MODE_KEY} = shared or exclusive"))
            }
            Self::UnreadableMode(text) => (
                format!("{MODE_KEY} is {text:?}, so the group is left alone"),
                "set it to shared, exclusive or off".into(),
            ),
            Self::UnsupportedGroup(Unsupported::TargetType(kind)) => (
                format!("a group of type {kind} cannot hold instances"),
                format!("use a group of type instance or ip, and take {MODE_KEY} off this one"),
            ),
            Self::UnsupportedGroup(Unsupported::Quic) => (
                "each target of a QUIC group needs a server ID, which tags do not give".into(),
                format!("register its targets some other way, and take {MODE_KEY} off it"),
            ),
            Self::IpGroupNotExclusive => (
                "an ip group cannot be shared: an address outlives its instance, and nothing tells whose it was".into(),
                format!(
                    "list the ranges of other managers' addresses in the group's tag {IGNORE_KEY}, and then set {MODE_KEY} = exclusive, which removes every other stranger"
                ),
            ),
            Self::UnreadableFloor { key, text } => {
                (format!("{key} is {text:?}"), "set it to a whole number, or delete it".into())
            }
            Self::UnreadableReady(text) => (
                format!("{READY_KEY} is {text:?}, so no gate can tell when a target is ready"),
                "set it to healthy, registered, or a duration with its unit, such as 90s".into(),
            ),
            Self::UnreadableInterface(text) => (
                format!("{INTERFACE_KEY} is {text:?}, so nothing is registered"),
                "set it to a device index such as 1, or delete it".into(),
            ),
            Self::UnreadableSelect(BadSelection::Unreadable(text)) => (
                format!("{SELECT_KEY} is {text:?}, so only departures and drains are written"),
                "write it as KEY=VALUE, with a space between pairs, or delete it".into(),
            ),
            Self::UnreadableSelect(BadSelection::KeyNotAllowed(key)) => (
                format!(
                    "{SELECT_KEY} uses the key {key:?}, which is not allowed, so only departures and drains are written"
                ),
                "correct the key, or add it to the stack's SelectKeys (TARGETSYNC_SELECT_KEYS)".into(),
            ),
            Self::UnreadableAdmit(text) => (
                format!("{ADMIT_KEY} is {text:?}, so only departures and drains are written"),
                "list instance profiles by name, with no path or ARN, and with a space between them".into(),
            ),
            Self::UnreadableRejoin(text) => (
                format!("{REJOIN_KEY} is {text:?}, so only departures and drains are written"),
                "set it to auto or manual".into(),
            ),
            Self::UnreadableIgnore(text) => (
                format!("{IGNORE_KEY} is {text:?}, so only departures and drains are written"),
                "list ranges such as 192.168.0.0/16, with a space between them".into(),
            ),
            Self::NotAdmitted { profile: Some(profile), .. } => (
                format!("{ADMIT_KEY} does not list its instance profile, {profile:?}"),
                "ask the group's owner to add the profile, or launch with one that is listed".into(),
            ),
            Self::NotAdmitted { profile: None, .. } => (
                format!("it shows no instance profile, and the group has {ADMIT_KEY}"),
                "give it a profile that the tag lists".into(),
            ),
            Self::LeftOut(id) => (
                format!("something else took it out, and {REJOIN_KEY} is manual"),
                format!("let that tool put it back, or run `{}`", undrain(id)),
            ),
            Self::BelowFloor { serving, floor, .. } => (
                format!("{serving} serving, and {FLOOR_KEY} is {floor}"),
                format!("bring back the members that are out or unhealthy, launch more, or lower {FLOOR_KEY}"),
            ),
            Self::Unfit(unfit) => unfit_words(unfit),
            Self::TargetRefused(said) => (
                format!("the load balancer refused the target: {said}"),
                "mend what it names, or take the group out of the instance's tags".into(),
            ),
            Self::GroupFull(said) => {
                (format!("the group is full: {said}"), "raise the quota of targets, or split the fleet".into())
            }
            Self::DrainNotCancelled => (
                "it is draining, which may be a Spot reclaim or a scale-in that no read shows yet".into(),
                "wait: if it still runs when the drain ends, it is registered again".into(),
            ),
            Self::TagDeleted => (
                "its groups tag was deleted, so this shared group keeps it as someone else's target".into(),
                "to take it out, set the tag to an empty value instead".into(),
            ),
            Self::AutoScalingDenied(said) => (
                format!("its Auto Scaling state cannot be read, so it is neither added nor removed: {said}"),
                "allow that action; an upgrade of the stack gives it to the function".into(),
            ),
            Self::UnknownInstance => (
                "EC2 does not list the instance".into(),
                "check the ID, account and region; if it ended long ago, do nothing".into(),
            ),
            Self::NoHealthChecks => (
                "no load balancer uses the group, so the target is registered and its health is not checked".into(),
                "if a listener is meant to use the group, create it before the gate".into(),
            ),
            Self::OtherManager => (
                "it is another manager's target here, so the drain leaves it".into(),
                "have that manager take it out, or name the group in the instance's tags".into(),
            ),
            Self::WouldBeRefused(why) => (format!("the gate would refuse: {why}"), "mend that first".into()),
            Self::SweepIncomplete { left, of } => (
                format!("time ran out with {left} of {of} groups left"),
                "none is needed: later sweeps take them in turn".into(),
            ),
            Self::Held(hold) => {
                let (reason, fix) = hold.reason_and_fix();
                (format!("not removed: {reason}"), fix)
            }
        }
    }
}

fn unfit_words(unfit: &Unfit) -> (String, String) {
    let assign = || "assign one to the interface".to_owned();
    match unfit {
        Unfit::OtherVpc { instance, group } => (
            format!("the instance is in {instance} and the group in {group}"),
            "use a group in the instance's VPC, or one of type ip".into(),
        ),
        Unfit::NoInterface(index) => (
            format!("the instance has no interface at device index {index}"),
            format!("attach one, or correct the group's {INTERFACE_KEY}"),
        ),
        Unfit::NoIpv4(index) => (format!("interface {index} has no IPv4 address"), assign()),
        Unfit::NoIpv6(index) => (format!("interface {index} has no IPv6 address"), assign()),
        Unfit::NoPrimaryIpv6 => (
            "the group is IPv6, and the instance has no primary IPv6 address".into(),
            "enable a primary IPv6 address on its first interface".into(),
        ),
        Unfit::IgnoredAddress(address) => (
            format!("its address {address} lies in a range that {IGNORE_KEY} leaves to another manager"),
            "narrow that range, or launch the instance outside it".into(),
        ),
        Unfit::PortOnClassic(port) => (
            format!("a Classic Load Balancer takes no port, and the entry gives {port}"),
            "drop the port: the balancer's listeners set it".into(),
        ),
    }
}

impl Hold {
    pub fn reason_and_fix(&self) -> (String, String) {
        match self {
            Self::FaultyTags(text) => {
                (format!("{text:?} in its tags may be a mistake"), "correct the instance's tags".into())
            }
            Self::UnreadLender(lender) => (
                format!("its tags may name a group of the account {lender}, which cannot be read"),
                "mend the failure that names that account".into(),
            ),
            Self::PortMove { .. } => (
                "its new port or address is not serving yet".into(),
                "wait, or find out why the new target fails its health check".into(),
            ),
            Self::NewStranger => (
                "it has only just been registered, and EC2 may not show its tags yet".into(),
                "wait, or tag the instance if it belongs here".into(),
            ),
            Self::UnseenRequest => (
                "EC2 does not show its Spot request, which may carry its tags".into(),
                "wait, or tag the instance itself".into(),
            ),
            Self::Floor { staying, floor, zone: None, .. } => (
                format!("{staying} serving would stay, and {FLOOR_KEY} is {floor}"),
                format!("add healthy members, or lower {FLOOR_KEY}"),
            ),
            Self::Floor { staying, floor, zone: Some(zone), source: FloorSource::Tags } => (
                format!("{staying} serving would stay in {zone}, and {ZONE_FLOOR_KEY} is {floor}"),
                format!("add healthy members there, or lower {ZONE_FLOOR_KEY}"),
            ),
            Self::Floor { zone: Some(zone), source: FloorSource::CrossZoneIsOff, .. } => (
                format!(
                    "no target would serve in {zone}, and with cross-zone balancing off, requests that still reach that zone could fail"
                ),
                format!("add a healthy member there, turn cross-zone balancing on, or set {ZONE_FLOOR_KEY} to 0"),
            ),
            Self::Floor { zone: Some(zone), source: FloorSource::CrossZoneUnread(fault), .. } => (
                format!(
                    "no target would serve in {zone}, and whether its requests can cross to another zone is unknown: {fault}"
                ),
                format!("mend that read, add a healthy member there, or set {ZONE_FLOOR_KEY} to 0"),
            ),
            Self::ForAnIncomingMember => (
                "Auto Scaling is ending it, the floor cannot spare it yet, and another member is on its way in".into(),
                "wait, or find out why that member fails its health check".into(),
            ),
            Self::StrangersOutnumber { strangers, members } => (
                format!("untagged serving targets outnumber tagged ones, {strangers} to {members}"),
                format!("tag the instances that belong here, or set {FLOOR_KEY} on the group"),
            ),
            Self::OverHalf { out, of } => (
                format!("{out} of the group's {of} serving and draining targets would be out, which is over half"),
                format!(
                    "if the tags are a mistake, restore them; this hold is only a brake, which can end once those drains are over, so set {FLOOR_KEY} for a floor that lasts, or to let the group shrink"
                ),
            ),
            Self::UnreadableTag(key) => (format!("the group's tag {key:?} cannot be read"), "correct the tag".into()),
        }
    }
}
