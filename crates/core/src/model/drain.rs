//! The value of an instance's drain tag.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{Notice, Typed, read_word};

/// In order of how long it lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Drain {
    Off,
    Until(SystemTime),
    Indefinite,
}

impl Drain {
    /// Until the next whole second, since a tag holds no fraction.
    pub fn until(end: SystemTime) -> Self {
        Self::Until(UNIX_EPOCH + Duration::from_secs(end.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() + 1))
    }

    /// A time that has passed means nothing.
    pub fn at(self, now: SystemTime) -> Self {
        if self <= Self::Until(now) { Self::Off } else { self }
    }
}

/// What follows `by` in a drain tag: `WHO`, or `WHO: REASON`. It is someone else's text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DrainNote(Arc<str>);

const ROLL: &str = "roll-";
const FAILED: &str = "failed";
const UNDRAIN: &str = "undrain";
const LONGEST_TAG: usize = 256;

impl DrainNote {
    /// A tag holds 256 characters, and the time and a caller's name take up to 95.
    pub const LONGEST_REASON: usize = 160;

    /// Names the user or the session at the end of a caller's ARN, in a way that is never taken for a roll's mark.
    pub fn of_caller(arn: &str, reason: &str) -> Self {
        let name = arn.rsplit([':', '/']).next().unwrap_or(arn);
        Self::new(&if name.starts_with(ROLL) { format!("user/{name}") } else { name.to_owned() }, reason)
    }

    pub fn new(who: &str, reason: &str) -> Self {
        Self(format!("{who}: {reason}").into())
    }

    /// With the present time, it says that a person has found EC2's maintenance over.
    pub fn of_undrain() -> Self {
        Self(UNDRAIN.into())
    }

    /// It says that the instance is ended next, so that no other gate counts on it.
    pub fn of_a_last_drain() -> Self {
        Self::new("gate", &Notice::LastDrain.to_string())
    }

    /// The mark of one roll.
    pub fn of_roll(number: u32) -> Self {
        Self(format!("{ROLL}{number:08x}").into())
    }

    /// Reads a roll's ID, as its marks give it.
    pub fn of_the_roll(id: &str) -> Option<Self> {
        u32::from_str_radix(id.trim().strip_prefix(ROLL)?, 16).ok().map(Self::of_roll)
    }

    /// The mark that the same roll leaves on an instance that has failed.
    pub fn failed(&self) -> Self {
        Self::new(self.who(), FAILED)
    }

    pub fn who(&self) -> &str {
        self.0.split_once(':').map_or(&*self.0, |(who, _)| who).trim()
    }

    pub fn is_a_rolls(&self) -> bool {
        self.who().starts_with(ROLL)
    }

    pub fn says_failed(&self) -> bool {
        self.is_a_rolls() && self.0.split_once(':').is_some_and(|(_, reason)| reason.trim() == FAILED)
    }
}

impl fmt::Display for DrainNote {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

/// Says that a roll is working on an instance. It is the note of the roll's own drain, as in `TIME by roll-ID`. After
/// someone else's drain that lasts longer it stands in brackets, as in `true by ops: disk (roll-ID until TIME)`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    pub roll: DrainNote,
    pub lasts: Drain,
}

impl Mark {
    /// Splits a tag's value into someone else's drain, and the mark that may follow it.
    pub fn split(text: &str) -> (&str, Option<Self>) {
        let (theirs, brackets) = split_brackets(text);
        let mark = brackets.filter(|(who, _)| who.starts_with(ROLL));
        (theirs, mark.map(|(roll, lasts)| Self { roll: DrainNote(roll.into()), lasts }))
    }

    /// The value of a tag that keeps someone else's drain.
    pub fn after(&self, their_tag: &str) -> String {
        with_brackets(their_tag, &self.roll.0, self.lasts)
    }
}

/// Splits off a roll's mark or a gate's notice. Any other brackets are part of someone's reason.
pub(super) fn split_brackets(text: &str) -> (&str, Option<(&str, Drain)>) {
    let in_brackets = || {
        let (theirs, ours) = text.strip_suffix(')')?.rsplit_once(" (")?;
        let is_ours = |words: &str| words.starts_with(ROLL) || words.parse::<Notice>().is_ok();
        let (words, time) = ours.split_once(" until ").filter(|(words, _)| is_ours(words))?;
        Some((theirs.strip_suffix(" by").unwrap_or(theirs), Some((words, read_word(time).ok()?))))
    };
    in_brackets().unwrap_or((text, None))
}

/// Their reason is cut short if both do not fit.
pub(super) fn with_brackets(their_tag: &str, words: &str, lasts: Drain) -> String {
    let (theirs, ours) = (split_brackets(their_tag).0, format!(" ({words} until {lasts})"));
    let by = if Drain::read(theirs).1.is_none() { " by" } else { "" };
    String::from_iter(theirs.chars().take(LONGEST_TAG - ours.len() - by.len())) + by + &ours
}

impl Drain {
    /// A drain that should last longer is one with no end.
    pub const LONGEST: Duration = Duration::from_secs(30 * 24 * 60 * 60);

    /// Reads a tag's value: the drain, and the note that may follow it.
    pub fn read(text: &str) -> (Typed<Self>, Option<DrainNote>) {
        let text = Mark::split(text).0;
        let is_by = |at: &usize| {
            let (before, after) = (&text[..*at], &text[at + "by".len()..]);
            before.ends_with(char::is_whitespace) && after.starts_with(char::is_whitespace)
        };
        let by = text.to_ascii_lowercase().match_indices("by").map(|(at, _)| at).find(is_by);
        let (drain, note) = by.map_or((text, ""), |at| (&text[..at], text[at + "by".len()..].trim()));
        (read_word(drain).map_err(|_| text.to_owned()), (!note.is_empty()).then(|| DrainNote(note.into())))
    }

    /// The value of a tag.
    pub fn with(self, note: Option<&DrainNote>) -> String {
        note.map_or(self.to_string(), |DrainNote(note)| format!("{self} by {note}"))
    }
}

/// A write to the drain tag, or to the name of a roll's change. targetsync writes no other tag.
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
            "true" | "yes" | "on" | "1" => Ok(Self::Indefinite),
            "false" | "no" | "off" | "0" => Ok(Self::Off),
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
        for text in ["2027-01-05T10:00:00", "2027-01-05", "30m", "1799143200", "y", "2"] {
            assert_eq!(read_word::<Drain>(text), Err(text.to_owned()));
        }
    }

    #[test]
    fn yes_and_no_are_read_as_people_write_them() {
        assert_eq!(["True", " YES", "on", "1"].map(read_word), [const { Ok(Drain::Indefinite) }; 4]);
        assert_eq!(["False", "no ", "OFF", "0"].map(read_word), [const { Ok(Drain::Off) }; 4]);
    }

    #[test]
    fn a_caller_is_named_shortly_and_is_never_a_roll() {
        for (resource, who) in [("assumed-role/Ops/night", "night"), ("root", "root"), ("user/roll-1", "user/roll-1")] {
            let note = DrainNote::of_caller(&format!("arn:aws:sts::111:{resource}"), "failed");
            assert_eq!((note.who(), note.is_a_rolls()), (who, false));
        }
    }

    #[test]
    fn a_note_follows_the_first_by_and_keeps_its_letters() {
        for (text, expected) in [
            ("TRUE by Ops", Some("true by Ops")),
            (
                "2027-01-05 10:00:00Z\tBY  Night-Shift: disk by the door ",
                Some("2027-01-05T10:00:00Z by Night-Shift: disk by the door"),
            ),
            ("true by é", Some("true by é")),
            ("true by ", Some("true")),
            ("trueby x", None),
            ("by x", None),
            ("soon by x", None),
        ] {
            let (drain, note) = Drain::read(text);
            assert_eq!(drain.map(|drain| drain.with(note.as_ref())), expected.map(String::from).ok_or(text.to_owned()));
        }
    }

    #[test]
    fn a_mark_after_anothers_drain_changes_neither_that_drain_nor_its_note() {
        let mark = Mark { roll: DrainNote::of_roll(1), lasts: "2027-01-05t10:00:00z".parse().unwrap() };
        for theirs in ["true", "Yes by ops", "2028-01-01T00:00:00Z by ops: disk (left until monday)"] {
            let marked = mark.after(&mark.after(theirs));
            assert_eq!(Mark::split(theirs), (theirs, None));
            assert_eq!(
                (Mark::split(&marked), Drain::read(&marked)),
                ((theirs, Some(mark.clone())), Drain::read(theirs))
            );
        }
        let marked = mark.after(&format!("true by ops: {}", "é".repeat(240)));
        assert_eq!((marked.chars().count(), Mark::split(&marked).1), (256, Some(mark)));
    }
}
