//! The commands that we print. Each is built from words, and quoted here alone, so that it works as it is pasted.

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::fmt;

use crate::model::InstanceId;
use crate::text::is_active;

/// Where this process works. A command that it prints must work there too.
#[derive(Clone, Default)]
pub struct Origin {
    pub region: Option<String>,
    pub profile: Option<String>,
    pub stack: Option<String>,
}

thread_local! {
    /// Advice is put into words deep inside the planner's reasons, and everything runs on one thread.
    static ORIGIN: RefCell<Origin> = RefCell::default();
}

impl Origin {
    /// Holds for every command that is built from now on.
    pub fn enter(self) {
        ORIGIN.set(self);
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommandLine(Vec<OsString>);

impl CommandLine {
    pub fn new(words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        Self(words.into_iter().map(|word| word.as_ref().to_owned()).collect())
    }

    /// Takes the words after the program's name.
    pub fn targetsync(words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        let Origin { region, profile, stack } = ORIGIN.with_borrow(Clone::clone);
        Self::new(["targetsync"]).and(words).with([("--region", region), ("--profile", profile), ("--stack", stack)])
    }

    /// One of our commands, about one instance.
    pub fn about(id: &InstanceId, command: &str, flags: &[&str]) -> Self {
        Self::targetsync([command, &id.to_string()].iter().chain(flags))
    }

    /// For the AWS CLI.
    pub fn aws(service_and_action: [&str; 2]) -> Self {
        let Origin { region, profile, .. } = ORIGIN.with_borrow(Clone::clone);
        Self::new(["aws"]).and(service_and_action).with([("--region", region), ("--profile", profile)])
    }

    pub fn and(mut self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.0.extend(Self::new(words).0);
        self
    }

    /// Adds each option that has a value. One that begins with `-` would be taken for the next option.
    pub fn with<'o>(self, options: impl IntoIterator<Item = (&'o str, Option<String>)>) -> Self {
        options.into_iter().fold(self, |line, (name, value)| match value {
            Some(value) if value.starts_with('-') => line.and([format!("{name}={value}")]),
            Some(value) => line.and([name, &value]),
            None => line,
        })
    }

    pub fn words(&self) -> &[OsString] {
        &self.0
    }
}

impl fmt::Display for CommandLine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(|word| quoted(word))).join(" "))
    }
}

/// Plain quotes would let a control character act on the terminal. Within `$'…'` the shell reads it back from an escape.
fn quoted(word: &OsStr) -> String {
    let plain = word.to_str().filter(|text| !text.contains(is_active)).and_then(|text| shlex::try_quote(text).ok());
    let escaped = |byte: &u8| match byte {
        b'\n' => r"\n".into(),
        b' '..=b'~' if !br"'\!".contains(byte) => char::from(*byte).to_string(),
        _ => format!(r"\{byte:03o}"),
    };
    plain.map_or_else(|| format!("$'{}'", String::from_iter(word.as_encoded_bytes().iter().map(escaped))), Into::into)
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::ffi::OsStringExt;

    use proptest::prelude::*;

    use super::*;
    use crate::text::inert;

    fn any_word() -> impl Strategy<Value = Vec<u8>> {
        let text = prop_oneof![r"[^\x00]{0,8}", r#"[a-c0-7 \n\r\t\x1b'"\\$`!*?~#=;&|<>(){}\[\]é\u{202e}-]{0,8}"#];
        prop_oneof![text.prop_map(String::into_bytes), prop::collection::vec(1..=u8::MAX, 0..8)]
    }

    proptest! {
        #[test]
        fn a_shell_reads_back_the_very_words_and_a_terminal_obeys_none(words in prop::collection::vec(any_word(), 1..6)) {
            let line = CommandLine::new(["printf", r"%s\0"]).and(words.iter().cloned().map(OsString::from_vec)).to_string();
            let echoed = std::process::Command::new("bash").args(["-c", &line]).output().unwrap().stdout;
            prop_assert_eq!(echoed, Vec::from_iter(words.iter().flat_map(|word| [&word[..], &[0]].concat())), "{}", line);
            prop_assert_eq!(inert(&line), line);
        }
    }

    #[test]
    fn a_command_works_where_it_was_printed() {
        Origin { region: Some("eu-west-1".into()), profile: Some("-a b".into()), stack: Some("blue".into()) }.enter();
        let lines = [CommandLine::targetsync(["sync"]), CommandLine::aws(["sso", "login"])];
        let origin = "--region eu-west-1 '--profile=-a b'";
        assert_eq!(
            lines.map(|line| line.to_string()),
            [format!("targetsync sync {origin} --stack blue"), format!("aws sso login {origin}")]
        );
    }
}
