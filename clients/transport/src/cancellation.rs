//! Cancellation of blocking calls.

use std::{
    fmt,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use crate::{Error, ErrorKind, Result, error::fail};

/// Interrupts blocking calls, which then fail with [`ErrorKind::Cancelled`]. The default is never cancelled.
///
/// ```
/// use std::sync::{Arc, atomic::{AtomicBool, Ordering}};
///
/// let flag = Arc::new(AtomicBool::new(false));
/// let shared_flag = flag.clone();
/// let cancellation = colstream_transport::Cancellation::from_fn(move || shared_flag.load(Ordering::Relaxed));
/// flag.store(true, Ordering::Relaxed);
/// assert!(cancellation.check().is_err());
/// ```
#[derive(Clone, Default)]
pub struct Cancellation {
    condition: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
    deadline: Option<Instant>,
}

impl Cancellation {
    /// The maximum interval between two checks during a blocking call.
    pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

    /// Returns a handle that is cancelled while `condition` returns true. The blocked thread calls it.
    pub fn from_fn(condition: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { condition: Some(Arc::new(condition)), deadline: None }
    }

    /// Returns a handle that is cancelled with this one, or once `timeout` has elapsed.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        let deadlines = [self.deadline, Instant::now().checked_add(timeout)];
        Self { condition: self.condition.clone(), deadline: deadlines.into_iter().flatten().min() }
    }

    /// Returns true if the condition is met or the deadline has passed.
    pub fn is_cancelled(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= Instant::now())
            || self.condition.as_ref().is_some_and(|condition| condition())
    }

    /// Returns an error if the handle is cancelled.
    pub fn check(&self) -> Result<()> {
        if self.is_cancelled() {
            fail!(Cancelled, "the operation was stopped");
        }
        Ok(())
    }

    /// Sleeps for `duration`, or until the handle is cancelled.
    pub fn sleep(&self, duration: Duration) -> Result<()> {
        let start_time = Instant::now();
        loop {
            self.check()?;
            let Some(remaining_time) = duration.checked_sub(start_time.elapsed()) else { return Ok(()) };
            std::thread::sleep(remaining_time.min(Self::POLL_INTERVAL));
        }
    }

    /// Runs an uninterruptible `call` on a new thread. On cancellation the thread is detached, so `call` needs a timeout.
    pub fn run_blocking<T: Send + 'static>(&self, call: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        self.check()?;
        let (sender, receiver) = mpsc::sync_channel(1);
        std::thread::Builder::new()
            .name("colstream-net".to_owned())
            .spawn(move || _ = sender.send(call()))
            .map_err(|error| Error::from_source(ErrorKind::Connection, "cannot start a thread", error))?;
        loop {
            match receiver.recv_timeout(Self::POLL_INTERVAL) {
                Ok(result) => return Ok(result),
                Err(RecvTimeoutError::Timeout) => self.check()?,
                Err(RecvTimeoutError::Disconnected) => fail!(Connection, "a network thread panicked, which is a bug"),
            }
        }
    }
}

impl fmt::Debug for Cancellation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cancellation").field("deadline", &self.deadline).finish_non_exhaustive()
    }
}
