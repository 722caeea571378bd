//! The pauses between looks, and when to stop looking.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use targetsync_core::judge::{Stop, Verdict, Wait};
use targetsync_core::model::{Fault, FaultKind};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// Each look spends the account's ELB rate, which events need more.
const USUAL_PAUSE: Duration = Duration::from_secs(10);
/// A look at more groups than this is followed by a longer pause, so that a gate stays at a call in two seconds.
const GROUPS_FOR_A_PAUSE: usize = 4;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Is told what is being waited for, before each pause.
pub type Progress<'a> = &'a dyn Fn(&str);
/// Whether anything new was written.
pub type Wrote = Result<bool, Fault>;

pub struct Polling<'a> {
    pub timeout: Duration,
    pub give_up: Instant,
    next_pause: Duration,
    /// The answer may change at this time, so no pause goes past it.
    wake_at: Option<Instant>,
    last_seen: Vec<String>,
    pub progress: Progress<'a>,
}

impl<'a> Polling<'a> {
    pub fn new(timeout: Duration, progress: Progress<'a>) -> Self {
        let give_up = Instant::now() + timeout;
        Self { timeout, give_up, next_pause: FIRST_PAUSE, wake_at: None, last_seen: Vec::new(), progress }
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

    /// Waits for the next look, or fails with what is still lacking. The last look has read `groups`. `luck` is a random share.
    pub async fn pause(&mut self, verdict: &Verdict, groups: usize, wrote: Wrote, luck: f64) -> Result<(), Stop> {
        let (lacking, now) = (self.lacking(verdict, wrote.as_ref().err()), Instant::now());
        if now >= self.give_up {
            return Err(Stop::TimedOut { after: self.timeout, lacking });
        }
        if wrote != Ok(true) {
            (self.progress)(&lacking);
        }
        let mut faults = verdict.waits().filter_map(Wait::fault).chain(wrote.as_ref().err());
        let is_throttled = faults.any(|fault| fault.kind == FaultKind::Throttled);
        let longest = USUAL_PAUSE * groups.div_ceil(GROUPS_FOR_A_PAUSE).max(1) as u32;
        let pause = if is_throttled { self.next_pause * 2 } else { self.next_pause.min(longest) }.min(LONGEST_PAUSE);
        self.next_pause = pause * 2;

        // Gates that wait for the same thing fall out of step with each other.
        let is_contended = is_throttled || verdict.waits().any(Wait::is_a_hold);
        let wake = now + if is_contended { pause.mul_f64(0.75 + luck / 2.0) } else { pause };
        sleep_until(self.wake_at.filter(|then| *then > now).unwrap_or(wake).min(wake).min(self.give_up)).await;
        Ok(())
    }

    /// A look that fails does not hide what the one before it was waiting for.
    fn lacking(&mut self, verdict: &Verdict, failed_write: Option<&Fault>) -> String {
        let (seen, failed_reads) = (verdict.lacking(), verdict.failed_reads());
        if !seen.is_empty() || failed_reads.is_empty() {
            self.last_seen = seen;
        }
        let failed_write = Vec::from_iter(failed_write.map(|fault| format!("a write failed: {fault}")));
        [&self.last_seen[..], &failed_reads, &failed_write].concat().join("; ")
    }
}
