//! The tags on a group.

use std::collections::BTreeSet;

use super::{FLOOR_KEY, INTERFACE_KEY, LABELS_KEY, MODE_KEY, MisspeltKey, Tags, Typed, read_word};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Mode {
    Off,
    Shared,
    Exclusive,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub mode: Typed<Mode>,
    /// In lower case.
    pub labels: BTreeSet<String>,
    pub floor: Option<Typed<usize>>,
    pub interface: Typed<u16>,
    pub misspelt: Vec<MisspeltKey>,
}

impl Policy {
    pub const DEFAULT_FLOOR: usize = 1;

    pub fn read(tags: &Tags) -> Self {
        let labels = tags.get(LABELS_KEY).into_iter().flat_map(|labels| labels.split_whitespace());
        Self {
            mode: tags.get(MODE_KEY).map_or(Ok(Mode::Off), |text| read_word(text)),
            labels: labels.map(|label| label.trim_start_matches('@').to_lowercase()).collect(),
            floor: tags.get(FLOOR_KEY).map(|text| read_word(text)),
            interface: tags.get(INTERFACE_KEY).map_or(Ok(0), |text| read_word(text)),
            misspelt: MisspeltKey::on_group(tags).collect(),
        }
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
