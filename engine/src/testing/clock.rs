//! A clock that never blocks.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::{Clock, Result, Stop};

/// A [`Clock`] that advances only in [`Self::advance`] and [`Clock::sleep`], which returns at once.
#[derive(Debug)]
pub struct ManualClock {
    now: Mutex<Instant>,
}

impl Default for ManualClock {
    fn default() -> Self {
        Self { now: Mutex::new(Instant::now()) }
    }
}

impl ManualClock {
    /// Advances the time by `duration`.
    pub fn advance(&self, duration: Duration) {
        *self.now.lock() += duration;
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Instant {
        *self.now.lock()
    }

    fn sleep(&self, duration: Duration, stop: &Stop) -> Result<()> {
        stop.check()?;
        self.advance(duration);
        Ok(())
    }
}
