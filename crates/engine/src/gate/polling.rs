//! The pauses between looks, and when to stop looking.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::Stop;
use targetsync_core::judge::{Missing, Verdict, Wait};
use targetsync_core::model::{Fault, FaultKind};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// Each look spends the account's ELB rate, which events need more.
const USUAL_PAUSE: Duration = Duration::from_secs(10);
/// A look at more groups than this is followed by a longer pause, so that a gate stays at a call in two seconds.
const GROUPS_FOR_A_PAUSE: usize = 4;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Turns true when someone wants the wait to end. Only a pause is cut short, so that no write is left in doubt.
pub type Interrupt = watch::Receiver<bool>;

pub struct Polling<'a> {
    pub timeout: Duration,
    pub give_up: Instant,
    next_pause: Duration,
    /// The answer may change at this time, so no pause goes past it.
    wake_at: Option<Instant>,
    last_seen: Vec<String>,
    /// Is told what is being waited for, before each pause.
    progress: &'a dyn Fn(&str),
    interrupt: Option<Interrupt>,
}

impl<'a> Polling<'a> {
    pub fn new(timeout: Duration, progress: &'a dyn Fn(&str)) -> Self {
        Self {
            timeout,
            give_up: Instant::now() + timeout,
            next_pause: FIRST_PAUSE,
            wake_at: None,
            last_seen: Vec::new(),
            progress,
            interrupt: None,
        }
    }

    /// For a further wait, with a time-out of its own.
    pub fn begin_again(&mut self, timeout: Duration, interrupt: Option<Interrupt>) {
        *self = Self { interrupt, ..Self::new(timeout, self.progress) };
    }

    /// Something has just been set going, so the next looks come soon.
    pub fn hurry(&mut self) {
        self.next_pause = FIRST_PAUSE;
    }

    /// Returns half of the time that is left, and makes sure of a look after it.
    pub fn wake_halfway(&mut self) -> Duration {
        let half = self.give_up.duration_since(Instant::now()) / 2;
        self.wake_at = Some(Instant::now() + half);
        half
    }

    /// Waits for the next look, or fails with what is still lacking. `chance` is a random share.
    pub async fn pause(
        &mut self,
        verdict: &Verdict,
        groups_read: usize,
        wrote: Result<bool, Fault>,
        chance: f64,
    ) -> Result<(), Stop> {
        let (waits, now) = (Vec::from_iter(verdict.waits()), Instant::now());
        let lacking = self.lacking(&waits, wrote.as_ref().err());
        if now >= self.give_up {
            return Err(Stop::TimedOut { after: Duration::from_secs(self.timeout.as_secs()), lacking });
        }
        if wrote != Ok(true) {
            (self.progress)(&lacking);
        }
        let mut faults = verdict.waits().filter_map(Wait::fault).chain(wrote.as_ref().err());
        let is_throttled = faults.any(|fault| fault.kind == FaultKind::Throttled);
        let longest = USUAL_PAUSE * groups_read.div_ceil(GROUPS_FOR_A_PAUSE).max(1) as u32;
        let pause = if is_throttled { self.next_pause * 2 } else { self.next_pause.min(longest) }.min(LONGEST_PAUSE);
        self.next_pause = pause * 2;

        // Gates that wait for the same thing fall out of step with each other.
        let is_contended = is_throttled || verdict.waits().any(Wait::is_a_hold);
        let wake = now + if is_contended { pause.mul_f64(0.75 + chance / 2.0) } else { pause };
        self.sleep(self.wake_at.filter(|then| *then > now).unwrap_or(wake).min(wake).min(self.give_up)).await
    }

    async fn sleep(&mut self, until: Instant) -> Result<(), Stop> {
        if let Some(interrupt) = &mut self.interrupt
            && let Ok(Ok(_)) = timeout_at(until, interrupt.wait_for(|is_wanted| *is_wanted)).await
        {
            return Err(Stop::Interrupted);
        }
        sleep_until(until).await;
        Ok(())
    }

    /// A look that fails does not hide what the one before it was waiting for.
    fn lacking(&mut self, waits: &[&Wait], failed_write: Option<&Fault>) -> String {
        // One fault can keep hundreds of groups from being read.
        let mut faults = BTreeSet::new();
        let failed_reads = in_words(waits.iter().filter(|wait| wait.fault().is_some_and(|fault| faults.insert(fault))));
        let slow = in_words(waits.iter().filter(|wait| wait.takes_time() && wait.fault().is_none()));
        let to_do = in_words(
            waits.iter().filter(|wait| !wait.takes_time() && !matches!(wait, Wait::Missing(Missing::NotRead(..)))),
        );
        let seen = if slow.is_empty() { to_do } else { slow };
        if !seen.is_empty() || failed_reads.is_empty() {
            self.last_seen = seen;
        }
        let failed_write = Vec::from_iter(failed_write.map(|fault| format!("a write failed: {fault}")));
        [&self.last_seen[..], &failed_reads, &failed_write].concat().join("; ")
    }
}

fn in_words<'w>(waits: impl Iterator<Item = &'w &'w Wait>) -> Vec<String> {
    waits.map(ToString::to_string).collect()
}
