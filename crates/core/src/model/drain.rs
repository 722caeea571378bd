//! The value of an instance's drain tag.

use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

/// In order of how long it lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Drain {
    Off,
    Until(SystemTime),
    Indefinite,
}

impl Drain {
    /// A time that has passed means nothing.
    pub fn at(self, now: SystemTime) -> Self {
        if self <= Self::Until(now) { Self::Off } else { self }
    }
}

/// A write to the drain tag, which is the only tag that targetsync ever writes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TagWrite {
    Set(String),
    /// Only where it has this value.
    DeleteIf(String),
}

impl TagWrite {
    pub fn set(drain: Drain) -> Self {
        Self::Set(drain.to_string())
    }
}

impl FromStr for Drain {
    type Err = ();

    /// Takes text in lower case. A time with no zone could be hours off, so it is not read.
    fn from_str(text: &str) -> Result<Self, ()> {
        match text {
            "true" => Ok(Self::Indefinite),
            "false" => Ok(Self::Off),
            time => chrono::DateTime::parse_from_rfc3339(time).map(|time| Self::Until(time.into())).map_err(drop),
        }
    }
}

impl fmt::Display for Drain {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Off => f.write_str("false"),
            Self::Until(time) => f.write_str(
                &chrono::DateTime::<chrono::Utc>::from(*time).to_rfc3339_opts(chrono::SecondsFormat::Secs, true),
            ),
            Self::Indefinite => f.write_str("true"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::read_word;

    #[test]
    fn a_time_is_read_with_its_zone_or_not_at_all() {
        for text in [
            "2027-01-05T10:00:00Z",
            " 2027-01-05 10:00:00z",
            "2027-01-05T12:00:00+02:00",
            "2027-01-05T09:30:00.000-00:30",
        ] {
            assert_eq!(read_word::<Drain>(text).unwrap().to_string(), "2027-01-05T10:00:00Z", "{text}");
        }
        for text in ["2027-01-05T10:00:00", "2027-01-05", "30m", "1799143200", "yes"] {
            assert_eq!(read_word::<Drain>(text), Err(text.to_owned()));
        }
    }
}
