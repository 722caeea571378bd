//! The tags on a group.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use ipnet::IpNet;

use super::keys::resembles_our_keys;
use super::{
    ACCOUNT_KEY, ADMIT_KEY, BadSelection, FLOOR_KEY, Host, IGNORE_KEY, INTERFACE_KEY, Keys, LABELS_KEY, MODE_KEY,
    MisspeltKey, READY_KEY, REJOIN_KEY, SELECT_KEY, Selection, TEAM_KEY, Tags, Team, Typed, ZONE_FLOOR_KEY, read_word,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Mode {
    Off,
    Shared,
    Exclusive,
}

/// Whether a sweep puts back a member that something else has taken out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Rejoin {
    Auto,
    Manual,
}

/// What a target must be before a gate calls its instance ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Readiness {
    Registered,
    Healthy,
    HealthyFor(Duration),
}

impl FromStr for Readiness {
    type Err = humantime::DurationError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text {
            "registered" => Self::Registered,
            "healthy" => Self::Healthy,
            _ => match humantime::parse_duration(text)? {
                Duration::ZERO => Self::Healthy,
                span => Self::HealthyFor(span),
            },
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub mode: Typed<Mode>,
    /// In lower case.
    pub labels: BTreeSet<String>,
    pub floor: Option<Typed<usize>>,
    pub zone_floor: Option<Typed<usize>>,
    pub ready: Typed<Readiness>,
    pub interface: Typed<u16>,
    pub select: Option<Result<Selection, BadSelection>>,
    /// The names of instance profiles, in lower case.
    pub admit: Option<Typed<BTreeSet<String>>>,
    pub rejoin: Typed<Rejoin>,
    /// The ranges whose addresses are another manager's.
    pub ignore: Typed<Vec<IpNet>>,
    /// The account to which it is lent, as it was typed.
    pub account: Option<String>,
    pub team: Option<Team>,
    pub misspelt: Vec<MisspeltKey>,
    /// Even one that is misspelt, or that says `off`. A team does not count: default tags put one on everything.
    pub has_a_key_of_ours: bool,
}

impl Policy {
    pub const DEFAULT_FLOOR: usize = 1;

    pub fn read(tags: &Tags, keys: &Keys) -> Self {
        let labels = tags.get(LABELS_KEY).into_iter().flat_map(|labels| labels.split_whitespace());
        Self {
            mode: tags.get(MODE_KEY).map_or(Ok(Mode::Off), |text| read_word(text)),
            labels: labels.map(|label| label.trim_start_matches('@').to_lowercase()).collect(),
            floor: tags.get(FLOOR_KEY).map(|text| read_word(text)),
            zone_floor: tags.get(ZONE_FLOOR_KEY).map(|text| read_word(text)),
            ready: tags.get(READY_KEY).map_or(Ok(Readiness::Healthy), |text| read_word(text)),
            interface: tags.get(INTERFACE_KEY).map_or(Ok(0), |text| read_word(text)),
            select: tags.get(SELECT_KEY).map(|text| Selection::read(text, &keys.select)),
            admit: tags.get(ADMIT_KEY).map(|text| read_profiles(text)),
            rejoin: tags.get(REJOIN_KEY).map_or(Ok(Rejoin::Auto), |text| read_word(text)),
            ignore: tags.get(IGNORE_KEY).map_or(Ok(Vec::new()), |text| read_ranges(text)),
            account: tags.get(ACCOUNT_KEY).cloned(),
            team: Team::in_tags(tags),
            misspelt: MisspeltKey::on_group(tags).collect(),
            has_a_key_of_ours: tags.keys().any(|key| resembles_our_keys(key) && key != TEAM_KEY),
        }
    }

    /// IAM allows no two profiles whose names differ only in letter case.
    pub fn admits(&self, profile: Option<&str>) -> bool {
        match &self.admit {
            Some(Ok(names)) => profile.is_some_and(|profile| names.contains(&profile.to_lowercase())),
            Some(Err(_)) => false,
            None => true,
        }
    }

    pub fn ignores(&self, host: &Host) -> bool {
        matches!(host, Host::Address(address) if self.ignore.iter().flatten().any(|range| range.contains(address)))
    }

    /// A key that was probably meant to be the admit key. While it stands, nobody can tell whom the group admits.
    pub fn misspelt_admit(&self) -> Option<&MisspeltKey> {
        self.misspelling_of(ADMIT_KEY, "admi")
    }

    /// The same for the ready key.
    pub fn misspelt_ready(&self) -> Option<&MisspeltKey> {
        self.misspelling_of(READY_KEY, "read")
    }

    /// The same for the ignore key. Any stranger may be meant to stay.
    pub fn misspelt_ignore(&self) -> Option<&MisspeltKey> {
        self.misspelling_of(IGNORE_KEY, "ign")
    }

    fn misspelling_of(&self, known: &str, stem: &str) -> Option<&MisspeltKey> {
        self.misspelt.iter().find(|key| {
            let typed = key.typed.trim().to_lowercase();
            key.nearest == known && (typed.contains(stem) || strsim::osa_distance(&typed, known) <= 2)
        })
    }

    pub fn selection(&self) -> Option<&Selection> {
        self.select.as_ref()?.as_ref().ok()
    }

    pub fn is_opted_in(&self) -> bool {
        matches!(self.mode, Ok(Mode::Shared | Mode::Exclusive))
    }

    pub fn is_off(&self) -> bool {
        self.mode == Ok(Mode::Off)
    }

    pub fn is_exclusive(&self) -> bool {
        self.mode == Ok(Mode::Exclusive)
    }
}

/// An address alone is a range of one.
fn read_ranges(text: &str) -> Typed<Vec<IpNet>> {
    let read =
        |word: &str| word.parse().or_else(|_| word.parse::<IpAddr>().map(IpNet::from)).map_err(|_| text.to_owned());
    text.split([',', ';']).flat_map(str::split_whitespace).map(read).collect()
}

/// An ARN may be a role's or another account's, so only a bare name is read.
fn read_profiles(text: &str) -> Typed<BTreeSet<String>> {
    let is_name = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "_+=.@-".contains(c));
    text.split_whitespace()
        .map(|word| if is_name(word) { Ok(word.to_lowercase()) } else { Err(text.to_owned()) })
        .collect()
}
