//! Keeps a user's text from acting on a terminal or a log viewer.

/// Controls, bidirectional overrides and whatever else a terminal would obey or hide.
pub(crate) fn is_active(c: char) -> bool {
    !matches!(c, '"' | '\'' | '\\') && c.escape_debug().len() > 1
}

fn escape(text: &str, is_escaped: impl Fn(char) -> bool, spell: impl Fn(char) -> String) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_escaped(c) { escaped += &spell(c) } else { escaped.push(c) }
    }
    escaped
}

/// Makes plain text safe to print.
pub fn inert(text: &str) -> String {
    escape(text, is_active, |c| c.escape_debug().to_string())
}

/// JSON and HCL escape the controls below the space, and leave DEL, the C1 controls and the rest as they are.
fn is_left_raw(c: char) -> bool {
    c > '~' && is_active(c)
}

/// Makes a JSON document safe to print. It still reads back to the same values.
pub fn inert_json(json: &str) -> String {
    escape(json, is_left_raw, |c| c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect())
}

/// The same for HCL.
pub fn inert_hcl(hcl: &str) -> String {
    escape(hcl, is_left_raw, |c| format!("\\U{:08x}", u32::from(c)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\u{1b}\u{7f}\u{9b}\u{202e}\u{2066}\u{2028}\u{e0041}\\\"z";

    #[test]
    fn escaped_json_and_hcl_are_plain_and_read_back_the_same() {
        let json = inert_json(&serde_json::to_string(HOSTILE).unwrap());
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), HOSTILE);
        let body = hcl::Body::builder().add_attribute(("value", HOSTILE)).build();
        let hcl = inert_hcl(&hcl::format::to_string(&body).unwrap());
        assert_eq!(hcl::parse(&hcl).unwrap(), body);
        for printed in [&json, hcl.trim_end(), &inert(HOSTILE)] {
            assert!(printed.chars().all(|c| (' '..='~').contains(&c)), "{printed:?}");
        }
    }

    #[test]
    fn letters_of_any_script_stay_as_they_are() {
        assert_eq!([inert("é 网 'x'"), inert_json("é 网 'x'")], ["é 网 'x'"; 2]);
    }
}
