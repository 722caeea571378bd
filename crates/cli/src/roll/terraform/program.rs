//! The user's `… apply …`, turned into the commands that plan a batch, show that plan and apply it.

use std::ffi::OsString;
use std::path::Path;

/// `apply` takes these with a saved plan too.
const FOR_APPLY: [&str; 10] = [
    "no-color",
    "compact-warnings",
    "json",
    "concise",
    "input",
    "lock",
    "lock-timeout",
    "parallelism",
    "state",
    "backup",
];
const NOT_FOR_PLAN: [&str; 2] = ["auto-approve", "backup"];
/// Their value may be the next word. A switch takes its value only after `=`.
const WITH_A_VALUE: [&str; 9] =
    ["lock-timeout", "parallelism", "state", "backup", "var", "var-file", "target", "replace", "exclude"];

pub struct Program<'a> {
    /// The words before `apply`.
    start: &'a [OsString],
    /// Those after it: each option's name, with its words.
    options: Vec<(&'a str, &'a [OsString])>,
}

impl<'a> Program<'a> {
    pub fn new(words: &'a [OsString]) -> Option<Self> {
        let apply = 1 + words.get(1..)?.iter().position(|word| word == "apply")?;
        let (start, mut rest, mut options) = (&words[..apply], &words[apply + 1..], Vec::new());
        while let Some(word) = rest.first() {
            let option =
                word.to_str().and_then(|word| word.strip_prefix('-')).unwrap_or_default().trim_start_matches('-');
            let (own, later) = rest.split_at(if WITH_A_VALUE.contains(&option) { rest.len().min(2) } else { 1 });
            options.push((option.split('=').next().unwrap_or_default(), own));
            rest = later;
        }
        Some(Self { start, options })
    }

    pub fn plan(&self, file: &Path, targets: impl IntoIterator<Item = String>) -> Vec<OsString> {
        let mut out = OsString::from("-out=");
        out.push(file);
        let options = self.options_that(|name| !NOT_FOR_PLAN.contains(&name));
        self.line("plan", [out].into_iter().chain(options).chain(targets.into_iter().map(OsString::from)))
    }

    pub fn show(&self, file: &Path) -> Vec<OsString> {
        self.line("show", ["-json".into(), file.into()])
    }

    pub fn apply(&self, file: &Path) -> Vec<OsString> {
        self.line("apply", self.options_that(|name| FOR_APPLY.contains(&name)).chain([file.into()]))
    }

    fn options_that(&self, is_kept: impl Fn(&str) -> bool) -> impl Iterator<Item = OsString> {
        self.options.iter().filter(move |(name, _)| is_kept(name)).flat_map(|(_, words)| words.iter().cloned())
    }

    fn line(&self, command: &str, rest: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
        self.start.iter().cloned().chain([command.into()]).chain(rest).collect()
    }
}
