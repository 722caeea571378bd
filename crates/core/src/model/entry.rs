//! The grammar of an instance's list of groups.

use std::fmt;
use std::str::FromStr;

use super::GroupId;

/// ELB's limit on the name of a target group or a load balancer.
const LONGEST_NAME: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// As it was typed.
    pub text: String,
    pub meaning: Result<(Selector, Option<u16>), Unreadable>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    Name(String),
    Arn(Box<GroupArn>),
    /// In lower case.
    Label(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupArn {
    pub region: String,
    pub account: String,
    pub id: GroupId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Unreadable {
    #[error("a port is a number from 1 to 65535, right after the colon")]
    Port,
    #[error("a group's name is up to 32 letters, digits and hyphens")]
    Name,
    #[error("a label must follow the @")]
    Label,
    #[error("it is not the ARN of a target group or a Classic Load Balancer")]
    Arn,
}

/// Reads one tag value. What cannot be read stays in the list, so that it can be reported.
pub fn read_entries(value: &str) -> Vec<Entry> {
    // Some tools escape the slashes of an ARN, or the letters of a label, when they write JSON.
    match serde_json::from_str::<Vec<String>>(value.trim_matches(is_separator)) {
        Ok(items) => items.iter().flat_map(|item| split(item)).collect(),
        Err(_) => split(value).collect(),
    }
}

fn split(list: &str) -> impl Iterator<Item = Entry> {
    let is_yaml_dash = |text: &str| text.chars().all(|c| c == '-');
    list.split(is_separator)
        .map(|text| text.trim_matches(is_bracket_or_quote))
        .filter(move |text| !text.is_empty() && !is_yaml_dash(text))
        .map(|text| Entry { text: text.into(), meaning: read(text) })
}

fn is_separator(c: char) -> bool {
    // Zero-width spaces and byte-order marks come along unseen when a name is pasted.
    c.is_whitespace() || ",;|，；｜、\u{200b}\u{feff}".contains(c)
}

/// The backslash belongs to a quote that was escaped once too often.
fn is_bracket_or_quote(c: char) -> bool {
    "[](){}\"'`‘’“”\\".contains(c)
}

fn read(text: &str) -> Result<(Selector, Option<u16>), Unreadable> {
    let colon = if text.starts_with('@') {
        // A label may hold colons of its own.
        text.rfind(':').filter(|&at| text[at + 1..].bytes().all(|byte| byte.is_ascii_digit()))
    } else {
        text.match_indices(':').nth(if is_arn(text) { 5 } else { 0 }).map(|(at, _)| at)
    };
    match colon {
        Some(at) => Ok((text[..at].parse()?, Some(read_port(&text[at + 1..])?))),
        None => Ok((text.parse()?, None)),
    }
}

/// `arn:8080` is a group named arn.
fn is_arn(text: &str) -> bool {
    text.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("arn:")) && text[4..].contains(':')
}

fn read_port(text: &str) -> Result<u16, Unreadable> {
    let digits = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|&port| digits && port > 0).ok_or(Unreadable::Port)
}

fn is_name(text: &str) -> bool {
    (1..=LONGEST_NAME).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Arn(arn) => f.write_str(arn.id.arn().unwrap_or(arn.id.name())),
            Self::Label(label) => write!(f, "@{label}"),
        }
    }
}

impl FromStr for Selector {
    type Err = Unreadable;

    fn from_str(text: &str) -> Result<Self, Unreadable> {
        match text.strip_prefix('@') {
            Some("") => Err(Unreadable::Label),
            Some(label) => Ok(Self::Label(label.to_lowercase())),
            None if is_arn(text) => Ok(Self::Arn(Box::new(text.parse()?))),
            None if is_name(text) => Ok(Self::Name(text.to_owned())),
            None => Err(Unreadable::Name),
        }
    }
}

impl FromStr for GroupArn {
    type Err = Unreadable;

    fn from_str(text: &str) -> Result<Self, Unreadable> {
        let ["arn", _, "elasticloadbalancing", region, account, path] = text.split(':').collect::<Vec<_>>()[..] else {
            return Err(Unreadable::Arn);
        };
        let id = match path.split('/').collect::<Vec<_>>()[..] {
            ["targetgroup", name, id] if is_name(name) && !id.is_empty() => GroupId::TargetGroup(text.into()),
            ["loadbalancer", name] if is_name(name) => GroupId::Classic(name.into()),
            _ => return Err(Unreadable::Arn),
        };
        Ok(Self { region: region.to_owned(), account: account.to_owned(), id })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const ARN: &str = "arn:aws-cn:elasticloadbalancing:cn-north-1:123456789012:targetgroup/web/0123456789abcdef";

    fn meanings(value: &str) -> Vec<Result<(Selector, Option<u16>), Unreadable>> {
        read_entries(value).into_iter().map(|entry| entry.meaning).collect()
    }

    #[test]
    fn each_form_of_entry_is_read() {
        let name = |name: &str| Selector::Name(name.into());
        let label = |label: &str| Selector::Label(label.into());
        let arn =
            |id| Selector::Arn(Box::new(GroupArn { region: "cn-north-1".into(), account: "123456789012".into(), id }));
        let classic = "arn:aws-cn:elasticloadbalancing:cn-north-1:123456789012:loadbalancer/site";
        for (text, selector, port) in [
            ("web", name("web"), None),
            ("Web-2:8080", name("Web-2"), Some(8080)),
            ("web:065535", name("web"), Some(65535)),
            ("arn:80", name("arn"), Some(80)),
            ("@Edge", label("edge"), None),
            ("@edge:1", label("edge"), Some(1)),
            ("@team:web", label("team:web"), None),
            ("@team:web:443", label("team:web"), Some(443)),
            (ARN, arn(GroupId::TargetGroup(ARN.into())), None),
            (&format!("{ARN}:8443"), arn(GroupId::TargetGroup(ARN.into())), Some(8443)),
            (classic, arn(GroupId::Classic("site".into())), None),
        ] {
            assert_eq!(meanings(text), [Ok((selector, port))], "{text}");
        }
    }

    #[test]
    fn an_unreadable_entry_says_why() {
        for (text, why) in [
            ("web:", Unreadable::Port),
            ("web:0", Unreadable::Port),
            ("web:70000", Unreadable::Port),
            ("web:+80", Unreadable::Port),
            ("web:http", Unreadable::Port),
            ("web:80:81", Unreadable::Port),
            ("@web:", Unreadable::Port),
            (":80", Unreadable::Name),
            ("web*", Unreadable::Name),
            ("wéb", Unreadable::Name),
            (&"w".repeat(33), Unreadable::Name),
            ("@", Unreadable::Label),
            ("arn:aws:s3:::bucket", Unreadable::Arn),
            ("arn:aws:elasticloadbalancing:us-east-1:123456789012:loadbalancer/app/web/01", Unreadable::Arn),
            (r#"web":80"#, Unreadable::Name),
        ] {
            assert_eq!(read_entries(text), [Entry { text: text.into(), meaning: Err(why) }]);
        }
    }

    #[test]
    fn a_list_reads_the_same_whichever_tool_wrote_it() {
        for text in [
            "['web', 'api:81']",
            "('web', 'api:81',)",
            "{'web', 'api:81'}",
            "'web,api:81'",
            "[web,api:81]",
            "[web api:81]",
            "web|api:81",
            "web，api:81",
            "“web”, “api:81”",
            r#""[\"web\",\"api:81\"]""#,
            r#"["w\u0065b", "api:81"]"#,
            "---\n- \"web\"\r\n- api:81\n",
        ] {
            assert_eq!(read_entries(text), read_entries("web, api:81"), "{text}");
        }
    }

    #[test]
    fn an_empty_list_names_nothing() {
        for text in ["", " ", ",;\r\n", "[]", "''", "{}", r#" [""] "#, "\u{feff}"] {
            assert_eq!(read_entries(text), [], "{text:?}");
        }
    }

    proptest! {
        #[test]
        fn any_text_reads_without_a_panic_into_its_own_parts(text in "(?s).{0,40}|[@:a1é ,/]{0,20}|arn:[:a/é1]{0,20}") {
            for entry in read_entries(&text) {
                prop_assert!(!entry.text.is_empty());
                prop_assert!(text.contains('[') || text.contains(&entry.text));
            }
        }

        #[test]
        fn a_list_reads_the_same_however_it_is_separated(
            items in prop::collection::vec(("@?[a-zA-Z0-9_][a-z-]{0,8}(:[0-9a]{0,5})?", "[,; \t\r\n\u{a0}]{1,3}"), 0..8),
        ) {
            let entries: Vec<&str> = items.iter().map(|(entry, _)| entry.as_str()).collect();
            let clean = read_entries(&entries.join(","));
            prop_assert_eq!(clean.len(), entries.len());
            let untidy: String = items.iter().map(|(entry, gap)| format!("{gap}{entry}{gap}")).collect();
            prop_assert_eq!(&read_entries(&untidy), &clean);
            prop_assert_eq!(&read_entries(&serde_json::to_string_pretty(&entries).unwrap()), &clean);
        }
    }
}
