//! How many instances each batch of a roll takes, as in `1,25%`.

use std::fmt;
use std::str::FromStr;

const LARGEST_BATCH: usize = 1000;

/// There is at least one, and the last one repeats.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BatchSizes(Vec<Size>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
enum Size {
    #[strum(to_string = "{0}")]
    Count(usize),
    /// Of all the roll's instances.
    #[strum(to_string = "{0}%")]
    Percent(usize),
}

impl BatchSizes {
    /// The size that follows the `used` ones, in a roll of `total` instances.
    pub(crate) fn after(&self, used: usize, total: usize) -> usize {
        match self.0[used.min(self.0.len() - 1)] {
            Size::Count(count) => count,
            Size::Percent(percent) => (total * percent / 100).clamp(1, LARGEST_BATCH),
        }
    }
}

impl FromStr for BatchSizes {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let read = |text: &str| match text.trim().strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok().filter(|n| (1..=100).contains(n)).map(Size::Percent),
            None => text.trim().parse().ok().filter(|n| (1..=LARGEST_BATCH).contains(n)).map(Size::Count),
        };
        let sizes: Option<Vec<Size>> = list.split(',').map(read).collect();
        let rule = format!("each size is a whole number from 1 to {LARGEST_BATCH}, or 1% to 100%, as in 1,25%");
        sizes.map(Self).ok_or(rule)
    }
}

impl fmt::Display for BatchSizes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(Size::to_string)).join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_rounded_down_to_at_least_one_and_the_last_size_repeats() {
        for (list, fleet, expected) in [
            ("2", 5, [2, 2, 2, 2]),
            ("1,40%", 9, [1, 3, 3, 3]),
            (" 1 , 2, 50 % ", 10, [1, 2, 5, 5]),
            ("10%", 3, [1, 1, 1, 1]),
        ] {
            let sizes = list.parse::<BatchSizes>().unwrap();
            assert_eq!([0, 1, 2, 3].map(|used| sizes.after(used, fleet)), expected, "{list}");
        }
        for list in ["", "0", "0%", "101%", "1001", "1,,2", "1.5", "-1", "%", "one"] {
            assert!(list.parse::<BatchSizes>().is_err(), "{list}");
        }
    }
}
