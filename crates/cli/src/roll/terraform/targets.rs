//! What belongs to a batch: its instances, and each changed resource that holds the ID or an address of theirs alone.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::plan::{Plan, Resource};

const IDENTIFYING: [&str; 9] = [
    "id",
    "spot_instance_id",
    "primary_network_interface_id",
    "private_ip",
    "secondary_private_ips",
    "public_ip",
    "ipv6_addresses",
    "private_dns",
    "public_dns",
];

type Addresses = Rc<BTreeSet<String>>;

/// For each instance's address, the resources that hold it, each with all the instances that it holds.
pub struct Belongings(BTreeMap<String, Vec<(String, Addresses)>>);

impl Belongings {
    pub fn of(plan: &Plan) -> Self {
        let mut owners: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for instance in plan.resources.iter().filter(|each| each.instance.is_some()) {
            let attributes = instance.before().attributes();
            let values = IDENTIFYING.iter().filter_map(|key| attributes.get(*key)).filter(|value| !value.is_empty());
            // Each is text, or a list of texts.
            for word in values.flat_map(|value| value.json().split('"').skip(1).step_by(2)) {
                owners.entry(word).or_default().push(&instance.address);
            }
        }
        let mut by_instance = BTreeMap::<_, Vec<_>>::new();
        for resource in plan.changes().filter(|each| !each.is_an_instance() && !each.is_a_gate()) {
            let held = words_of(resource).filter_map(|word| owners.get(word)).flatten();
            let held = Rc::new(BTreeSet::from_iter(held.map(|address| (*address).to_owned())));
            held.iter().for_each(|address| {
                by_instance.entry(address.clone()).or_default().push((resource.address.clone(), held.clone()))
            });
        }
        Self(by_instance)
    }

    /// Those of one instance of the batch.
    pub fn of_one(&self, address: &str, batch: &BTreeSet<&str>) -> BTreeSet<&str> {
        let holders = self.0.get(address).into_iter().flatten();
        let own = holders
            .filter(|(_, held)| held.len() <= batch.len() && held.iter().all(|each| batch.contains(each.as_str())));
        own.map(|(address, _)| address.as_str()).collect()
    }
}

/// Whatever in its values could be an ID, an address or a host's name, also inside a URL, an ARN or a script.
fn words_of(resource: &Resource) -> impl Iterator<Item = &str> {
    let pieces = [resource.before(), resource.after()].into_iter().flat_map(|values| between_escapes(values.json()));
    pieces.flat_map(|piece| {
        let names = piece.split(|c: char| !c.is_ascii_alphanumeric() && !".-".contains(c));
        let ipv6 = piece.split(|c: char| !c.is_ascii_hexdigit() && c != ':').filter(|word| word.contains(':'));
        names.map(|name| name.trim_matches(['.', '-'])).filter(|name| !name.is_empty()).chain(ipv6)
    })
}

fn between_escapes(json: &str) -> impl Iterator<Item = &str> {
    let mut pieces = json.split('\\');
    let first = pieces.next();
    first
        .into_iter()
        .chain(pieces.filter_map(|piece| piece.get(if piece.starts_with('u') { "u0000".len() } else { 1 }..)))
}
