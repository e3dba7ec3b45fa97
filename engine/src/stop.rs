//! The cancellation flag that every wait checks.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use crate::{Result, bail};

/// The maximum time for which a wait blocks before it checks its [`Stop`].
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Cancels a source or a sink from another thread or a signal handler. Its blocking calls then fail with
/// [`Stopped`](crate::ErrorKind::Stopped).
///
/// ```
/// use colstream_engine::{ErrorKind, Stop};
///
/// let stop = Stop::default();
/// stop.clone().set();
/// assert_eq!(stop.check().unwrap_err().kind(), ErrorKind::Stopped);
/// ```
#[derive(Debug, Clone, Default)]
pub struct Stop {
    flag: Arc<AtomicBool>,
    parent: Option<Arc<Stop>>,
    deadline: Option<Instant>,
    condition: Option<fn() -> bool>,
}

impl From<Arc<AtomicBool>> for Stop {
    fn from(flag: Arc<AtomicBool>) -> Self {
        Self { flag, ..Self::default() }
    }
}

impl Stop {
    /// Creates a flag that also counts as set while `condition` returns true. Each waiting thread calls `condition` at
    /// least once per [`POLL_INTERVAL`].
    pub fn when(condition: fn() -> bool) -> Self {
        Self { condition: Some(condition), ..Self::default() }
    }

    /// Sets the flag permanently.
    pub fn set(&self) {
        self.flag.store(true, Ordering::Relaxed);
    }

    /// Returns true if the flag is set.
    pub fn is_set(&self) -> bool {
        self.flag.load(Ordering::Relaxed)
            || self.parent.as_ref().is_some_and(|parent| parent.is_set())
            || self.deadline.is_some_and(|deadline| deadline <= Instant::now())
            || self.condition.is_some_and(|condition| condition())
    }

    /// Returns a flag that is set with this one, and can also be set alone.
    pub(crate) fn create_child(&self) -> Self {
        Self { parent: Some(self.clone().into()), ..Self::default() }
    }

    /// Returns a flag that is set with this one, or once `timeout` has elapsed.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { deadline: Some(Instant::now() + timeout), ..self.create_child() }
    }

    /// Fails with [`Stopped`](crate::ErrorKind::Stopped) if the flag is set.
    pub fn check(&self) -> Result<()> {
        if self.is_set() {
            bail!(Stopped, "the operation was stopped");
        }
        Ok(())
    }

    /// Waits for `duration`, or fails once the flag is set.
    pub fn sleep(&self, duration: Duration) -> Result<()> {
        let start = Instant::now();
        loop {
            self.check()?;
            let remaining = duration.saturating_sub(start.elapsed());
            if remaining.is_zero() {
                return Ok(());
            }
            std::thread::sleep(remaining.min(POLL_INTERVAL));
        }
    }
}
