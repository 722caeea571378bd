//! What one gate tells others, by the only tag that it may write. A notice drains nothing, and ends no drain.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::Drain;
use super::drain::{split_brackets, with_brackets};

/// What stands before a notice on an instance that had no drain tag. It counts as none, so it hides no Spot request's.
const NO_TAG: &str = "false by gate";

/// It stands in brackets after the tag's value, as in `false by gate (last drain until TIME)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The instance is about to be ended, though no drain of the gate's own says so.
    LastDrain,
    /// Terraform has made a gate for an instance that was there before, and that may therefore have another.
    NewGate,
    /// The gate that Terraform planned at this time stands for the instance. Any other can go, and drain nothing.
    TakenOverBy(SystemTime),
}

impl Notice {
    /// With the time until which it holds.
    pub fn in_tag(value: &str) -> Option<(Self, Drain)> {
        let (words, lasts) = split_brackets(value).1?;
        Some((words.parse().ok()?, lasts))
    }

    /// The value of a tag that keeps the drain that the instance has.
    pub fn after(self, their_tag: Option<&String>, lasts: Drain) -> String {
        with_brackets(their_tag.map_or(NO_TAG, String::as_str), &self.to_string(), lasts)
    }

    /// Whether the tag is there only to carry a notice.
    pub fn is_all_of(value: &str) -> bool {
        split_brackets(value).0 == NO_TAG
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::LastDrain => f.write_str("last drain"),
            Self::NewGate => f.write_str("new gate"),
            Self::TakenOverBy(gate) => {
                write!(f, "gate-{}", gate.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs())
            }
        }
    }
}

impl FromStr for Notice {
    type Err = ();

    fn from_str(words: &str) -> Result<Self, ()> {
        let gate = || UNIX_EPOCH.checked_add(Duration::from_secs(words.strip_prefix("gate-")?.parse().ok()?));
        let plain = [Self::LastDrain, Self::NewGate].into_iter().find(|each| each.to_string() == words);
        plain.or_else(|| gate().map(Self::TakenOverBy)).ok_or(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notice_changes_no_drain_and_replaces_an_earlier_notice() {
        let (lasts, gate) = (Drain::until(UNIX_EPOCH), UNIX_EPOCH + Duration::from_secs(1_799_143_200));
        for theirs in [None, Some("true"), Some("2028-01-01T00:00:00Z by roll-1: failed"), Some("No")] {
            for notice in [Notice::LastDrain, Notice::NewGate, Notice::TakenOverBy(gate)] {
                let earlier = Notice::NewGate.after(theirs.map(String::from).as_ref(), lasts);
                let value = notice.after(Some(&earlier), lasts);
                assert_eq!(
                    (Notice::in_tag(&value), Notice::is_all_of(&value)),
                    (Some((notice, lasts)), theirs.is_none())
                );
                assert_eq!(Drain::read(&value), Drain::read(theirs.unwrap_or(NO_TAG)), "{value}");
            }
        }
        assert_eq!(Notice::in_tag("true by ops (gate-99999999999999999999 until true)"), None);
    }
}
