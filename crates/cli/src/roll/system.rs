//! Process groups and the limit on open files, which only Unix has.

use tokio::process::Command;

/// Takes the ID of a group's first process. To drop it ends every process of the group.
pub struct ProcessGroup(#[cfg_attr(not(unix), allow(dead_code))] pub Option<u32>);

#[cfg(unix)]
impl Drop for ProcessGroup {
    fn drop(&mut self) {
        use rustix::process::{Pid, Signal, kill_process_group};

        if let Some(leader) = self.0.and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

pub fn start_a_process_group(#[cfg_attr(not(unix), allow(unused))] command: &mut Command) {
    #[cfg(unix)]
    command.process_group(0);
}

pub fn most_open_files() -> u64 {
    #[cfg(unix)]
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    #[cfg(not(unix))]
    let limit = None;
    limit.unwrap_or(u64::MAX)
}
