//! Keeps a sweep to half of the ELB rate that the whole account shares.

use std::time::Duration;

use leaky_bucket::RateLimiter;

pub struct Pace {
    calls: RateLimiter,
    writes: RateLimiter,
}

impl Pace {
    pub fn new() -> Self {
        // AWS documents a bucket of 40 that refills at 10 a second for all calls, and one of 20 at 4 for writes.
        Self { calls: half_of(40, 10), writes: half_of(20, 4) }
    }

    pub async fn turn(&self, is_write: bool) {
        if is_write {
            self.writes.acquire_one().await;
        }
        self.calls.acquire_one().await;
    }
}

fn half_of(size: usize, per_second: u32) -> RateLimiter {
    let interval = Duration::from_secs(2) / per_second;
    RateLimiter::builder().max(size / 2).initial(size / 2).refill(1).interval(interval).build()
}
