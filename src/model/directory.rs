//! Every group in the region, found by name, ARN or label.

use std::collections::{BTreeMap, BTreeSet};

use super::{Group, GroupId, Instance, Policy, Selector, Team};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unresolved {
    Unknown,
    /// Several names differ from it only in letter case, and none is exact.
    Ambiguous(Vec<String>),
    /// An ARN in another account or region.
    Foreign,
}

#[derive(Clone, Debug, Default)]
pub struct Directory {
    region: String,
    includes_classic: bool,
    groups: BTreeMap<GroupId, Group>,
    /// Only of the groups whose tags have been read.
    policies: BTreeMap<GroupId, Policy>,
    by_lower_name: BTreeMap<String, BTreeSet<GroupId>>,
    by_label: BTreeMap<String, BTreeSet<GroupId>>,
    selecting: BTreeSet<GroupId>,
}

impl Directory {
    pub fn new(region: &str, includes_classic: bool, groups: Vec<Group>) -> Self {
        let mut directory = Self { region: region.to_owned(), includes_classic, ..Self::default() };
        for group in groups {
            directory.by_lower_name.entry(group.name().to_lowercase()).or_default().insert(group.id.clone());
            directory.groups.insert(group.id.clone(), group);
        }
        directory
    }

    pub fn includes_classic(&self) -> bool {
        self.includes_classic
    }

    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.groups.values()
    }

    pub fn group(&self, id: &GroupId) -> Option<&Group> {
        self.groups.get(id)
    }

    pub fn policy(&self, id: &GroupId) -> Option<&Policy> {
        self.policies.get(id)
    }

    pub fn team_of(&self, id: &GroupId) -> Option<&Team> {
        self.policy(id)?.team.as_ref()
    }

    pub fn opted_in(&self) -> impl Iterator<Item = &Group> {
        self.groups().filter(|group| self.policy(&group.id).is_some_and(Policy::is_opted_in))
    }

    pub fn set_policy(&mut self, id: &GroupId, policy: Policy) {
        self.forget_policy(id);
        for label in &policy.labels {
            self.by_label.entry(label.clone()).or_default().insert(id.clone());
        }
        if policy.is_opted_in() && policy.selection().is_some() {
            self.selecting.insert(id.clone());
        }
        self.policies.insert(id.clone(), policy);
    }

    pub fn forget_policy(&mut self, id: &GroupId) {
        self.selecting.remove(id);
        for label in self.policies.remove(id).into_iter().flat_map(|policy| policy.labels) {
            self.by_label.entry(label).or_default().remove(id);
        }
    }

    pub fn remove(&mut self, id: &GroupId) {
        self.forget_policy(id);
        self.groups.remove(id);
    }

    /// The groups that a selector names. `account` is ours, where the caller knows it.
    pub fn resolve(&self, selector: &Selector, account: Option<&str>) -> Result<Vec<&Group>, Unresolved> {
        let found = match selector {
            Selector::Label(label) => self.all(self.by_label.get(label)),
            Selector::Name(name) => self.named(name)?,
            Selector::Arn(arn) => {
                let foreign = arn.region != self.region || account.is_some_and(|ours| ours != arn.account);
                // A listed target group is ours whatever else is known; a Classic name proves nothing.
                match self.group(&arn.id) {
                    Some(group) if group.id.arn().is_some() || !foreign => vec![group],
                    _ if foreign => return Err(Unresolved::Foreign),
                    _ => Vec::new(),
                }
            }
        };
        if found.is_empty() { Err(Unresolved::Unknown) } else { Ok(found) }
    }

    /// Whether an opted-in group chooses the instance by its tags. Only one in the group's VPC can be chosen.
    pub fn selects(&self, group: &Group, instance: &Instance) -> bool {
        // A terminated instance no longer shows its VPC.
        let is_in_vpc = instance.vpc.is_none() || instance.vpc == group.vpc;
        let selection = self.policy(&group.id).and_then(Policy::selection);
        is_in_vpc && self.selecting.contains(&group.id) && selection.is_some_and(|each| each.matches(&instance.tags))
    }

    pub fn selecting(&self, instance: &Instance) -> impl Iterator<Item = &Group> {
        self.selecting.iter().filter_map(|id| self.group(id)).filter(|group| self.selects(group, instance))
    }

    /// The known name or label that a mistyped one is closest to.
    pub fn nearest(&self, selector: &Selector) -> Option<String> {
        let (typed, prefix) = match selector {
            Selector::Name(name) => (name.as_str(), ""),
            Selector::Arn(arn) => (arn.id.name(), ""),
            Selector::Label(label) => (label.as_str(), "@"),
        };
        let names = self.groups().map(|group| group.name().to_owned());
        let labels = self.policies.values().flat_map(|policy| &policy.labels).map(|label| format!("@{label}"));
        let typed = format!("{prefix}{}", typed.to_lowercase());
        let scored =
            names.chain(labels).map(|known| (strsim::damerau_levenshtein(&typed, &known.to_lowercase()), known));
        scored.min().filter(|(edits, _)| *edits <= 1 + typed.len() / 4).map(|(_, known)| known)
    }

    /// A target group and a Classic Load Balancer may share a name, which then means both.
    fn named(&self, name: &str) -> Result<Vec<&Group>, Unresolved> {
        let mut found = self.all(self.by_lower_name.get(&name.to_lowercase()));
        if found.iter().any(|group| group.name() == name) {
            found.retain(|group| group.name() == name);
        } else if found.iter().any(|group| group.name() != found[0].name()) {
            return Err(Unresolved::Ambiguous(found.iter().map(|group| group.name().to_owned()).collect()));
        }
        Ok(found)
    }

    fn all(&self, ids: Option<&BTreeSet<GroupId>>) -> Vec<&Group> {
        ids.into_iter().flatten().filter_map(|id| self.group(id)).collect()
    }
}
