//! How long to wait between tries, and when to give up.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Instant, sleep_until};

/// How long one thing is retried. Any longer, and the queue's own redelivery serves as well.
const PATIENCE: Duration = Duration::from_secs(10);
/// No retry or paced call starts nearer to the deadline, so that a write is not cut off and left out of the log.
pub const LAST_CALL: Duration = Duration::from_secs(1);

pub struct Backoff {
    delays: ExponentialBackoff,
    give_up: Instant,
    deadline: Instant,
    has_retried: bool,
}

impl Backoff {
    /// Patience is counted from now.
    pub fn new(deadline: Instant, seed: u64) -> Self {
        let delays = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_delay(Duration::from_secs(1))
            .without_max_times()
            .with_jitter()
            .with_jitter_seed(seed);
        Self { delays: delays.build(), give_up: Instant::now() + PATIENCE, deadline, has_retried: false }
    }

    /// Waits before another try, or returns false at once if there is none.
    pub async fn wait(&mut self) -> bool {
        let wake = Instant::now() + self.delays.next().unwrap_or_default();
        // A try that hangs can use up the whole patience, and still deserves a second.
        if (self.has_retried && wake >= self.give_up) || wake + LAST_CALL >= self.deadline {
            return false;
        }
        self.has_retried = true;
        sleep_until(wake).await;
        true
    }
}
