//! What "ready" and "drained" mean in one group, written a second time. This shares no code with the judge.

use super::rules::Rule;
use super::tags::Seen;
use super::view::View;
use crate::model::{Host, InstanceId, Registration, State};
use crate::sim::world::VPC;

/// What was said about an instance.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Word {
    Hook,
}

impl View<'_> {
    /// The rule that this word breaks, as far as this group can tell.
    pub fn objection_to(&self, word: Word, id: &InstanceId) -> Option<Rule> {
        let instance = self.instances().find(|each| each.id == id && each.machine.state < State::ShuttingDown)?;
        let is_ours =
            instance.names_group() || self.group_tags[&self.group.id].keys().any(|key| key.starts_with("targetsync:"));
        if !is_ours || !self.groups.contains(&self.group.id) || self.is_another_managers(instance) {
            return None;
        }
        match word {
            Word::Hook => self.targets_of(instance).next().map(|_| Rule::HookWhileListed),
        }
    }

    /// The targets whose traffic may reach the instance.
    fn targets_of(&self, instance: Seen) -> impl Iterator<Item = &Registration> {
        self.targets.iter().filter(move |listed| {
            let (host, is_home) = (&listed.target.endpoint.host, instance.machine.vpc == VPC);
            let has_a_better_title =
                |other: Seen| other.machine.vpc != VPC && other.has_or_had(host) && other.names_group();
            match host {
                _ if !instance.has_or_had(host) => false,
                Host::Address(_) if is_home => listed.target.zone.is_none(),
                Host::Address(_) if listed.target.zone.is_none() => false,
                Host::Address(_) => instance.names_group() || !self.instances().any(has_a_better_title),
                _ => true,
            }
        })
    }

    fn is_another_managers(&self, instance: Seen) -> bool {
        let is_in_doubt = instance.has_misspelt_key() || instance.request_is_hidden() || self.has_unreadable_rule();
        let is_stranger = self.mode() == Some("shared") && !instance.is_tagged() && !is_in_doubt;
        is_stranger || (instance.is_attached() && (self.mode().is_none() || !instance.names_group()))
    }
}
