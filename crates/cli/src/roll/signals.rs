//! Ctrl-C, and what a pipeline or a terminal sends when it ends.

use tokio::sync::watch;

use crate::progress::Progress;

/// The first one asks the roll to stop. A command that runs is left to end: Terraform must get to save its state.
pub async fn second_interrupt(interrupt: &watch::Sender<bool>, progress: &Progress) {
    signal().await;
    interrupt.send_replace(true);
    progress.say("stopping, once any command that runs has ended; interrupt again to leave at once");
    signal().await;
}

/// Where a handler cannot be set, the signal just ends us.
async fn signal() {
    tokio::select! {
        Ok(()) = tokio::signal::ctrl_c() => {}
        Some(()) = other_signal() => {}
        else => std::future::pending().await,
    }
}

#[cfg(unix)]
async fn other_signal() -> Option<()> {
    use tokio::signal::unix::{SignalKind, signal};

    let receive = async |kind| signal(kind).ok()?.recv().await;
    tokio::select! {
        Some(()) = receive(SignalKind::terminate()) => Some(()),
        Some(()) = receive(SignalKind::hangup()), if hangup_would_kill().unwrap_or(false) => Some(()),
        else => None,
    }
}

/// A handler would undo `nohup`, for the command too. Only Linux tells without `unsafe` which signals are ignored.
#[cfg(unix)]
fn hangup_would_kill() -> Option<bool> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?;
    Some(u64::from_str_radix(ignored.trim(), 16).ok()? & 1 == 0)
}

#[cfg(not(unix))]
async fn other_signal() -> Option<()> {
    None
}
