//! Keeps a sweep to half of the ELB rate that the whole account shares.

use std::time::Duration;

use leaky_bucket::RateLimiter;

pub struct Pace {
    calls: RateLimiter,
    writes: RateLimiter,
}

/// AWS documents a bucket of 40 that refills at 10 a second for all calls, and one of 20 at 4 for writes.
const CALLS: (usize, u32) = (40, 10);
const WRITES: (usize, u32) = (20, 4);

/// In whole seconds, for one call about each of these groups.
pub fn time_to_read(groups: usize) -> Duration {
    Duration::from_secs(groups.saturating_sub(CALLS.0 / 2).div_ceil(CALLS.1 as usize / 2) as u64)
}

impl Pace {
    pub fn new() -> Self {
        Self { calls: half_of(CALLS), writes: half_of(WRITES) }
    }

    pub async fn turn(&self, is_write: bool) {
        if is_write {
            self.writes.acquire_one().await;
        }
        self.calls.acquire_one().await;
    }
}

fn half_of((size, per_second): (usize, u32)) -> RateLimiter {
    let interval = Duration::from_secs(2) / per_second;
    RateLimiter::builder().max(size / 2).initial(size / 2).refill(1).interval(interval).build()
}
