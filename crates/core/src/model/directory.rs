//! Every group in the region, our own and our lenders', found by name, ARN or label.

use std::collections::{BTreeMap, BTreeSet};

use super::{Account, Fault, Group, GroupId, Instance, Policy, Selector, Team};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unresolved {
    Unknown,
    /// Several names differ from it only in letter case and none is exact, or several lenders have the name.
    Ambiguous(Vec<String>),
    /// An ARN in another region, or in an account that is no lender.
    Foreign,
    /// A lender that has not been read may have it.
    Unread,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LenderRead {
    NotYet,
    /// Its groups, and the tags of each.
    Whole,
    Failed(Fault),
}

#[derive(Clone, Debug, Default)]
pub struct Directory {
    region: String,
    includes_classic: bool,
    lenders: BTreeMap<Account, LenderRead>,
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
        directory.set_groups(None, groups);
        directory
    }

    /// Replaces a lender's groups or, with `None`, our own. Those that are still there keep their tags.
    pub fn set_groups(&mut self, lender: Option<&str>, groups: Vec<Group>) {
        let listed = BTreeSet::from_iter(groups.iter().map(|group| &group.id));
        let gone = self.groups_in(lender).map(|group| &group.id).filter(|id| !listed.contains(id));
        Vec::from_iter(gone.cloned()).iter().for_each(|id| self.remove(id));
        for group in groups {
            self.by_lower_name.entry(group.name().to_lowercase()).or_default().insert(group.id.clone());
            self.groups.insert(group.id.clone(), group);
        }
    }

    pub fn set_lender(&mut self, lender: &Account, read: LenderRead) {
        self.lenders.insert(lender.clone(), read);
    }

    pub fn lenders(&self) -> impl Iterator<Item = (&Account, &LenderRead)> {
        self.lenders.iter()
    }

    /// What is known of their groups may be partial, or old.
    pub fn unread_lenders(&self) -> impl Iterator<Item = &Account> {
        self.lenders().filter(|(_, read)| **read != LenderRead::Whole).map(|(lender, _)| lender)
    }

    pub fn untried_lenders(&self) -> impl Iterator<Item = &Account> {
        self.lenders().filter(|(_, read)| **read == LenderRead::NotYet).map(|(lender, _)| lender)
    }

    /// Why the accounts that matter could not be read.
    pub fn faults(&self, matters: impl Fn(&str) -> bool) -> impl Iterator<Item = &Fault> {
        self.lenders().filter_map(move |(lender, read)| match read {
            LenderRead::Failed(fault) if matters(lender) => Some(fault),
            _ => None,
        })
    }

    /// Whether the group's account has been read.
    pub fn is_in_reach(&self, group: &Group) -> bool {
        self.unread_lenders().all(|lender| group.lender() != Some(lender))
    }

    pub fn includes_classic(&self) -> bool {
        self.includes_classic
    }

    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.groups.values()
    }

    /// A lender's groups or, with `None`, our own.
    pub fn groups_in(&self, lender: Option<&str>) -> impl Iterator<Item = &Group> {
        self.groups().filter(move |group| group.lender() == lender)
    }

    /// Those of our own groups whose tags have not been read.
    pub fn with_unread_tags(&self) -> impl Iterator<Item = &Group> {
        self.groups_in(None).filter(|group| self.policy(&group.id).is_none())
    }

    pub fn group(&self, id: &GroupId) -> Option<&Group> {
        self.groups.get(id)
    }

    pub fn has_a_key_of_ours(&self, group: &Group) -> bool {
        self.policy(&group.id).is_some_and(|policy| policy.has_a_key_of_ours)
    }

    /// Whether the group leaves this address to another manager.
    pub fn ignores(&self, group: &Group, host: &super::Host) -> bool {
        self.policy(&group.id).is_some_and(|policy| policy.ignores(host))
    }

    pub fn policy(&self, id: &GroupId) -> Option<&Policy> {
        self.policies.get(id)
    }

    /// Its tags, if they have been read and it is ours to fill. Any other group's labels and team are not meant for us.
    fn our_policy(&self, id: &GroupId) -> Option<&Policy> {
        self.policy(id).filter(|policy| self.group(id).is_some_and(|group| group.why_not_ours(policy).is_none()))
    }

    pub fn team_of(&self, id: &GroupId) -> Option<&Team> {
        self.our_policy(id)?.team.as_ref()
    }

    pub fn opted_in(&self) -> impl Iterator<Item = &Group> {
        self.groups().filter(|group| self.our_policy(&group.id).is_some_and(Policy::is_opted_in))
    }

    /// Whether its tags show that it is off, or another account's to fill.
    pub fn is_left_alone(&self, group: &Group) -> bool {
        self.policy(&group.id).is_some() && self.our_policy(&group.id).is_none_or(Policy::is_off)
    }

    pub fn set_policy(&mut self, id: &GroupId, policy: Policy) {
        self.forget_policy(id);
        if self.group(id).is_some_and(|group| group.why_not_ours(&policy).is_none()) {
            for label in &policy.labels {
                self.by_label.entry(label.clone()).or_default().insert(id.clone());
            }
            if policy.is_opted_in() && policy.selection().is_some() {
                self.selecting.insert(id.clone());
            }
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
        self.by_lower_name.entry(id.name().to_lowercase()).or_default().remove(id);
    }

    /// The groups that a selector names. `account` is ours, where the caller knows it.
    pub fn resolve(&self, selector: &Selector, account: Option<&str>) -> Result<Vec<&Group>, Unresolved> {
        match self.known(selector, account)? {
            found if !found.is_empty() => Ok(found),
            _ if self.unread_lenders().any(|lender| self.may_hide(lender, selector)) => Err(Unresolved::Unread),
            _ => Err(Unresolved::Unknown),
        }
    }

    /// Whether a read of this lender could give the selector a group that it lacks now.
    pub fn may_hide(&self, lender: &str, selector: &Selector) -> bool {
        match selector {
            Selector::Label(_) => true,
            Selector::Name(name) => self.named(name).is_ok_and(|found| found.is_empty()),
            Selector::Arn(arn) => {
                arn.region == self.region && arn.id.account() == Some(lender) && self.group(&arn.id).is_none()
            }
        }
    }

    fn known(&self, selector: &Selector, account: Option<&str>) -> Result<Vec<&Group>, Unresolved> {
        match selector {
            Selector::Label(label) => Ok(self.all(self.by_label.get(label))),
            Selector::Name(name) => self.named(name),
            Selector::Arn(arn) => {
                let is_a_lenders = arn.id.account().is_some_and(|owner| self.lenders.contains_key(owner));
                let is_anothers = !is_a_lenders && account.is_some_and(|ours| ours != arn.account);
                let foreign = arn.region != self.region || is_anothers;
                // A listed target group is within reach whatever else is known; a Classic name proves nothing.
                match self.group(&arn.id) {
                    Some(group) if group.id.arn().is_some() || !foreign => Ok(vec![group]),
                    _ if foreign => Err(Unresolved::Foreign),
                    _ => Ok(Vec::new()),
                }
            }
        }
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
        let names = self.groups().filter(|group| self.answers_to_its_name(group)).map(|group| group.name().to_owned());
        let policies = self.groups.keys().filter_map(|id| self.our_policy(id));
        let labels = policies.flat_map(|policy| &policy.labels).map(|label| format!("@{label}"));
        let typed = format!("{prefix}{}", typed.to_lowercase());
        let scored =
            names.chain(labels).map(|known| (strsim::damerau_levenshtein(&typed, &known.to_lowercase()), known));
        scored.min().filter(|(edits, _)| *edits <= 1 + typed.len() / 4).map(|(_, known)| known)
    }

    /// Of a lender's groups, only those that it lends us do.
    fn answers_to_its_name(&self, group: &Group) -> bool {
        group.is_in_our_account() || self.our_policy(&group.id).is_some()
    }

    /// A name means an own group first. A target group and a Classic Load Balancer may share one, which then means both.
    fn named(&self, name: &str) -> Result<Vec<&Group>, Unresolved> {
        let mut found = self.all(self.by_lower_name.get(&name.to_lowercase()));
        let is_own = found.iter().any(|group| group.is_in_our_account());
        found.retain(|group| if is_own { group.is_in_our_account() } else { self.answers_to_its_name(group) });
        if found.iter().any(|group| group.name() == name) {
            found.retain(|group| group.name() == name);
        }
        if found.iter().any(|group| (group.name(), group.lender()) != (found[0].name(), found[0].lender())) {
            let spell = |group: &&Group| group.id.arn().filter(|_| !is_own).unwrap_or(group.name()).to_owned();
            return Err(Unresolved::Ambiguous(found.iter().map(spell).collect()));
        }
        Ok(found)
    }

    fn all(&self, ids: Option<&BTreeSet<GroupId>>) -> Vec<&Group> {
        ids.into_iter().flatten().filter_map(|id| self.group(id)).collect()
    }
}
