//! The name of a roll's change. An instance has it only while it is known to have that change, since a later roll skips it.

use super::{Roll, Step};
use crate::judge::{Look, TagWrites};
use crate::model::{CHANGE_KEY, InstanceId, TagWrite};

impl Roll<'_> {
    /// An instance whose command then fails has neither its earlier change nor this one. Returns what is still lacking.
    pub(super) fn erase_earlier_names(&mut self, look: &Look) -> Option<String> {
        let named = self.drain.ids().iter().filter_map(|id| look.instances.get(id)).filter(|each| !each.is_ending());
        let named =
            named.filter_map(|each| Some((each.id().clone(), TagWrite::DeleteIf(each.instance.change()?.into()))));
        let writes = self.options.change.as_ref().map(|_| TagWrites::from_iter(named)).filter(|all| !all.is_empty())?;
        self.steps.push_back(Step::Name(writes));
        Some(format!("EC2 still shows an earlier {CHANGE_KEY} on the batch"))
    }

    /// Where several newcomers fit, nobody knows which has the change.
    pub(super) fn name_as_done(&mut self, ids: &[InstanceId]) {
        let known = Vec::from_iter(ids.iter().filter(|id| self.hosts[id].current.len() == 1).cloned());
        self.write_name(&known, TagWrite::Set);
    }

    pub(super) fn take_the_name_from(&mut self, id: &InstanceId) {
        self.write_name(std::slice::from_ref(id), TagWrite::DeleteIf);
    }

    fn write_name(&mut self, ids: &[InstanceId], write: fn(String) -> TagWrite) {
        if let Some(name) = self.options.change.as_ref().filter(|_| !ids.is_empty()) {
            let writes = ids.iter().map(|id| (self.current(id).clone(), write(name.clone()))).collect();
            self.steps.push_back(Step::Name(writes));
        }
    }
}
