//! What wakes a run, and what a run's triggers ask about together.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use crate::settings::Settings;
use targetsync_core::model::{Events, GroupId, InstanceEvent, InstanceId, Mode, is_new};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trigger {
    Instance(InstanceEvent),
    /// A group's tags changed. `has_tags` is false when that is because the group was deleted.
    Group {
        id: GroupId,
        has_tags: bool,
        time: Option<SystemTime>,
    },
    Sync,
    /// A sweep that writes nothing.
    Plan,
    /// Understood, and no reason to look.
    Nothing,
}

pub struct Scope<'a> {
    pub settings: &'a Settings,
    pub started: SystemTime,
    pub instances: BTreeMap<InstanceId, Vec<InstanceEvent>>,
    /// Each retagged group, and whether its event showed any tags.
    pub groups: BTreeMap<GroupId, bool>,
    pub(super) newly_retagged: BTreeSet<GroupId>,
    pub sweep: Option<Sweep>,
    pub is_preview: bool,
    /// Limits a sweep to some groups.
    pub focus: Option<&'a Focus>,
}

pub struct Focus {
    pub groups: BTreeSet<GroupId>,
    /// Judge them as if they had just been given this mode.
    pub mode: Option<Mode>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sweep {
    Plan,
    Sync,
}

impl<'a> Scope<'a> {
    pub fn of(triggers: &[Trigger], settings: &'a Settings, started: SystemTime) -> Self {
        let mut scope = Self {
            settings,
            started,
            instances: BTreeMap::new(),
            groups: BTreeMap::new(),
            newly_retagged: BTreeSet::new(),
            sweep: None,
            is_preview: false,
            focus: None,
        };
        for trigger in triggers {
            match trigger {
                Trigger::Instance(event) => {
                    scope.instances.entry(event.instance.clone()).or_default().push(event.clone())
                }
                Trigger::Group { id, has_tags, time } if settings.classic || id.arn().is_some() => {
                    *scope.groups.entry(id.clone()).or_default() |= *has_tags;
                    scope.newly_retagged.extend(is_new(*time, started).then(|| id.clone()));
                }
                Trigger::Sync => scope.sweep = Some(Sweep::Sync),
                Trigger::Plan => scope.sweep = scope.sweep.max(Some(Sweep::Plan)),
                Trigger::Group { .. } | Trigger::Nothing => {}
            }
        }
        scope
    }

    pub fn assumed_mode(&self, group: &GroupId) -> Option<Mode> {
        self.focus.filter(|focus| focus.groups.contains(group))?.mode
    }

    pub fn is_retagged(&self, group: &GroupId) -> bool {
        self.newly_retagged.contains(group) || self.assumed_mode(group).is_some()
    }

    pub fn is_dry(&self) -> bool {
        self.settings.dry_run || self.is_preview
    }

    pub fn events(&self, id: &InstanceId) -> Events<'_> {
        let events = self.instances.get(id).map_or(&[][..], Vec::as_slice);
        Events { events, keys: &self.settings.keys, now: self.started }
    }

    pub fn event_count(&self) -> usize {
        self.instances.values().map(Vec::len).sum()
    }
}
