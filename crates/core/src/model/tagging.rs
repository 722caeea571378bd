//! The tags on an instance, or inherited from its Spot request.

use super::{
    DRAIN_KEY, Drain, DrainNote, Entry, Keys, Mark, MisspeltKey, Notice, Selector, Tags, Team, Typed, read_entries,
};

#[derive(Clone, Debug)]
pub struct Tagging {
    /// Whether it has a groups key at all. A tagged instance may have no entry.
    pub tagged: bool,
    /// Whether it has a key by which some group could select it.
    pub selectable: bool,
    pub entries: Vec<Entry>,
    pub entries_inherited: bool,
    pub drain: Typed<Drain>,
    pub drain_note: Option<DrainNote>,
    /// One that follows someone else's drain. Few instances have one.
    pub added_mark: Option<Box<Mark>>,
    /// With the time until which it holds. Few instances have one either.
    pub notice: Option<Box<(Notice, Drain)>>,
    pub drain_inherited: bool,
    pub team: Option<Team>,
    pub misspelt: Vec<MisspeltKey>,
}

impl Tagging {
    pub fn read(keys: &Keys, own: &Tags, request: Option<&Tags>) -> Self {
        let inherited = request.filter(|tags| !keys.any_lists_groups(own) && keys.any_lists_groups(tags));
        let lists = inherited.unwrap_or(own);
        let values = lists.iter().filter(|(key, _)| keys.lists_groups(key)).map(|(_, value)| value);
        let mut entries: Vec<Entry> = values.flat_map(|value| read_entries(value)).collect();
        entries.shrink_to_fit();
        let own_tag = own.get(DRAIN_KEY);
        let own_drain = own_tag.filter(|text| !Notice::is_all_of(text));
        let drain = own_drain.or_else(|| request?.get(DRAIN_KEY));
        Self {
            tagged: keys.any_lists_groups(lists),
            selectable: keys.any_can_select(own),
            entries,
            entries_inherited: inherited.is_some(),
            drain: Self::read_drain(drain),
            drain_note: drain.and_then(|text| Drain::read(text).1),
            added_mark: own_tag.and_then(|text| Mark::split(text).1).map(Box::new),
            notice: own_tag.and_then(|text| Notice::in_tag(text)).map(Box::new),
            drain_inherited: drain.is_some() && own_drain.is_none(),
            team: Team::in_tags(own).or_else(|| Team::in_tags(request?)),
            misspelt: [own].into_iter().chain(request).flat_map(|tags| keys.misspelt_in(tags)).collect(),
        }
    }

    pub fn read_drain(tag: Option<&String>) -> Typed<Drain> {
        tag.map_or(Ok(Drain::Off), |text| Drain::read(text).0)
    }

    pub fn uses_labels(&self) -> bool {
        self.entries.iter().any(|entry| matches!(entry.meaning, Ok((Selector::Label(_), _))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::GROUPS_KEY;
    use crate::model::tags;

    #[test]
    fn own_keys_win_over_the_requests_one_kind_at_a_time() {
        let request = tags(&[(GROUPS_KEY, "theirs"), (DRAIN_KEY, " TRUE ")]);
        for (own, entries, drain) in [
            (&[][..], &["theirs"][..], Ok(Drain::Indefinite)),
            (&[(GROUPS_KEY, "")], &[], Ok(Drain::Indefinite)),
            (&[("targetsync:groups:b", "b"), ("targetsync:groups:a", "a")], &["a", "b"], Ok(Drain::Indefinite)),
            (&[(DRAIN_KEY, "false")], &["theirs"], Ok(Drain::Off)),
            (&[(DRAIN_KEY, "false by gate (new gate until 2027-01-05T10:00:00Z)")], &["theirs"], Ok(Drain::Indefinite)),
            (&[(DRAIN_KEY, "perhaps")], &["theirs"], Err("perhaps".to_owned())),
            (&[("Targetsync:Groups", "a"), ("targetsync:groupsx", "b")], &["theirs"], Ok(Drain::Indefinite)),
        ] {
            let read = Tagging::read(&Keys::default(), &tags(own), Some(&request));
            assert_eq!(read.entries.iter().map(|entry| entry.text.as_str()).collect::<Vec<_>>(), entries);
            assert_eq!((read.tagged, read.drain), (true, drain), "{own:?}");
        }
    }
}
