//! Many instances, indexed so that a group finds its own without a pass over all of them.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use targetsync_core::model::{Group, Host, Policy, Registration, Selector};
use targetsync_core::plan::Candidate;

#[derive(Default)]
pub struct Fleet {
    pub candidates: Vec<Rc<Candidate>>,
    /// By each name or `@label` in their entries, in lower case.
    by_word: BTreeMap<String, Vec<usize>>,
    by_host: BTreeSet<(Host, usize)>,
    selectable: Vec<usize>,
}

impl Fleet {
    pub fn new(candidates: Vec<Rc<Candidate>>) -> Self {
        let (mut by_word, mut by_host) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        for (index, candidate) in candidates.iter().enumerate() {
            for (selector, _) in candidate.tagging.entries.iter().flat_map(|entry| &entry.meaning) {
                let word = match selector {
                    Selector::Name(name) => name.to_lowercase(),
                    Selector::Arn(arn) => arn.id.name().to_lowercase(),
                    Selector::Label(label) => format!("@{label}"),
                };
                by_word.entry(word).or_default().push(index);
            }
            let hosts =
                candidate.instance.addresses().map(Host::Address).chain([Host::Instance(candidate.id().clone())]);
            by_host.extend(hosts.map(|host| (host, index)));
        }
        let selectable = (0..candidates.len()).filter(|&index| candidates[index].tagging.selectable).collect();
        Self { candidates, by_word, by_host, selectable }
    }

    /// The instances that may name a group or be among its targets. The planner says which really do.
    pub fn around(&self, group: &Group, policy: Option<&Policy>, targets: &[Registration]) -> Vec<Rc<Candidate>> {
        let labels = policy.into_iter().flat_map(|policy| &policy.labels).map(|label| format!("@{label}"));
        let words = labels.chain([group.name().to_lowercase()]);
        let naming = words.filter_map(|word| self.by_word.get(&word)).flatten();
        let selection = policy.and_then(Policy::selection).into_iter();
        let selected = selection.flat_map(|selection| {
            self.selectable.iter().filter(|&&index| selection.matches(&self.candidates[index].instance.tags))
        });
        self.at(naming.chain(selected).chain(self.holding(targets)))
    }

    /// Only those that may be among the targets.
    pub fn behind(&self, targets: &[Registration]) -> Vec<Rc<Candidate>> {
        self.at(self.holding(targets))
    }

    fn holding<'a>(&'a self, targets: &'a [Registration]) -> impl Iterator<Item = &'a usize> {
        let hosts = targets.iter().map(|listed| &listed.target.endpoint.host);
        hosts.flat_map(|host| self.by_host.range((host.clone(), 0)..(host.clone(), usize::MAX))).map(|(_, index)| index)
    }

    fn at<'a>(&self, indexes: impl Iterator<Item = &'a usize>) -> Vec<Rc<Candidate>> {
        BTreeSet::from_iter(indexes).into_iter().map(|&index| self.candidates[index].clone()).collect()
    }
}
