//! The time source for timeouts, backoff and trigger delays.

use std::{
    fmt::Debug,
    time::{Duration, Instant},
};

use crate::{Result, Stop};

/// A monotonic clock. Tests inject one that advances only when it sleeps.
pub trait Clock: Debug + Send + Sync {
    /// Returns the current time.
    fn now(&self) -> Instant;

    /// Waits for `duration`, or fails once `stop` is set.
    fn sleep(&self, duration: Duration, stop: &Stop) -> Result<()>;

    /// Returns the time since `start`.
    fn elapsed(&self, start: Instant) -> Duration {
        self.now().saturating_duration_since(start)
    }
}

/// The operating system's clock.
#[derive(Debug, Clone, Copy, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn sleep(&self, duration: Duration, stop: &Stop) -> Result<()> {
        stop.sleep(duration)
    }
}
