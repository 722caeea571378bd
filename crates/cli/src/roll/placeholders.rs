//! Fills in `{}`, `{name}`, `{ip}` and `{zone}`.

use std::ffi::OsString;

use targetsync_core::model::Instance;

const NAME: &str = "{name}";
const NAMED: [&str; 3] = [NAME, "{ip}", "{zone}"];

/// The first placeholder in a command that runs once for several instances. `{}` within a word may be JSON there.
pub fn first_in(words: &[OsString]) -> Option<&'static str> {
    let in_word = |word: &OsString| {
        let word = word.to_string_lossy();
        NAMED.into_iter().find(|each| places(&word, each).next().is_some()).or((word == "{}").then_some("{}"))
    };
    words.iter().find_map(in_word)
}

pub fn are_in(words: &[OsString]) -> bool {
    first_in(words).is_some() || words.iter().any(|word| word.to_string_lossy().contains("{}"))
}

pub fn uses_the_name(words: &[OsString]) -> bool {
    words.iter().any(|word| word == NAME)
}

/// An error says why the command cannot be run for this instance.
pub fn fill(words: &[OsString], instance: &Instance) -> Result<Vec<OsString>, String> {
    let fill_word = |(place, word): (usize, &OsString)| match word.to_str() {
        Some(NAME) if place == 0 => Err(format!("{NAME} is someone else's text, so it cannot be the program")),
        Some(NAME) => name_of(instance).map(OsString::from),
        Some(text) if places(text, NAME).next().is_some() => Err(format!(
            "{NAME} is someone else's text, so it must be a word by itself; for a shell, write: sh -c '... \"$1\"' sh {NAME}"
        )),
        Some(text) => with_facts(text, instance).map(OsString::from),
        None => Ok(word.clone()),
    };
    words.iter().enumerate().map(fill_word).collect()
}

fn name_of(instance: &Instance) -> Result<&str, String> {
    let id = &instance.id;
    match instance.name().filter(|name| !name.trim().is_empty()) {
        None => Err(format!("{id} has no Name tag for {NAME}: give it one, or use {{}} or {{ip}}")),
        Some(name) if name.trim_start().starts_with('-') => Err(format!(
            "the Name tag of {id}, {name:?}, would be taken for an option: rename it, or use {{}} or {{ip}}"
        )),
        Some(name) => Ok(name),
    }
}

/// These come from EC2, so they are safe within a word.
fn with_facts(word: &str, instance: &Instance) -> Result<String, String> {
    let address = instance.interface(0).and_then(|first| first.addresses().next()).map(|address| address.to_string());
    let mut filled = word.replace("{}", &instance.id.to_string());
    for (placeholder, value) in [("{ip}", &address), ("{zone}", &instance.zone)] {
        for at in Vec::from_iter(places(&filled, placeholder)).into_iter().rev() {
            let value = value.as_ref().ok_or(format!("EC2 shows no {placeholder} for {}", instance.id))?;
            filled.replace_range(at..at + placeholder.len(), value);
        }
    }
    Ok(filled)
}

/// `${ip}` is a shell's own variable, and is left to it.
fn places(word: &str, placeholder: &str) -> impl Iterator<Item = usize> {
    word.match_indices(placeholder).map(|(at, _)| at).filter(move |at| !word[..*at].ends_with('$'))
}
