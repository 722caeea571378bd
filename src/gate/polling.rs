//! The pauses between looks, and when to stop looking.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::GateError;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// ELB's shortest health check interval. Each look also spends the account's shared rate.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct Polling<'a> {
    timeout: Duration,
    give_up: Instant,
    next_pause: Duration,
    /// Is told what is being waited for, before each pause.
    progress: &'a dyn Fn(&str),
}

impl<'a> Polling<'a> {
    pub fn new(timeout: Duration, progress: &'a dyn Fn(&str)) -> Self {
        Self { timeout, give_up: Instant::now() + timeout, next_pause: FIRST_PAUSE, progress }
    }

    /// Waits for the next look, or fails with what is still lacking.
    pub async fn pause(&mut self, lacking: &[String]) -> Result<(), GateError> {
        self.pause_for(1.0, lacking).await
    }

    /// The same, for a share of the usual time. Callers who choose it at random fall out of step with each other.
    pub async fn pause_for(&mut self, share: f64, lacking: &[String]) -> Result<(), GateError> {
        let lacking = lacking.join("; ");
        if Instant::now() >= self.give_up {
            return Err(GateError::TimedOut { after: Duration::from_secs(self.timeout.as_secs()), lacking });
        }
        (self.progress)(&lacking);
        sleep_until(self.give_up.min(Instant::now() + self.next_pause.mul_f64(share))).await;
        self.next_pause = LONGEST_PAUSE.min(self.next_pause * 2);
        Ok(())
    }
}
