//! The retry policy of all clients.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, BlockingRetryable, ExponentialBuilder};

use crate::{Cancellation, Error};

/// Retries a call with a backoff that doubles from `initial_backoff` up to `max_backoff`.
///
/// The caller classifies errors: `is_retryable` receives each error and the time since the first attempt started, so
/// the timeout can depend on the error.
///
/// ```
/// use std::time::Duration;
/// use colstream_transport::{Cancellation, Error, ErrorKind, RetryPolicy};
///
/// let policy = RetryPolicy::new(Duration::from_millis(20), Duration::from_secs(1)).with_max_retries(5);
/// let value = policy.retry_blocking(
///     &Cancellation::default(),
///     || Ok::<_, Error>(42),
///     |error, elapsed| error.kind() == ErrorKind::Connection && elapsed < Duration::from_secs(30),
/// )?;
/// assert_eq!(value, 42);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct RetryPolicy {
    /// The delay before the first retry.
    pub initial_backoff: Duration,
    /// The maximum delay between two attempts.
    pub max_backoff: Duration,
    /// The maximum number of attempts after the first. With `None`, only `is_retryable` ends the retries.
    pub max_retries: Option<u32>,
    /// Whether each delay is multiplied by a random factor from 1 to 2, so that clients do not retry together.
    pub has_jitter: bool,
}

impl RetryPolicy {
    /// Returns a policy with no limit on the number of retries.
    pub const fn new(initial_backoff: Duration, max_backoff: Duration) -> Self {
        Self { initial_backoff, max_backoff, max_retries: None, has_jitter: false }
    }

    /// Limits the number of attempts after the first.
    #[must_use]
    pub const fn with_max_retries(mut self, max_retries: u32) -> Self {
        self.max_retries = Some(max_retries);
        self
    }

    /// Enables jitter.
    #[must_use]
    pub const fn with_jitter(mut self) -> Self {
        self.has_jitter = true;
        self
    }

    /// Returns the delay after `failure_count` consecutive failures, for a caller that schedules its own retries.
    pub fn get_backoff(&self, failure_count: u32) -> Duration {
        // Any backoff has reached its maximum after 64 doublings.
        let index = failure_count.clamp(1, 64) as usize - 1;
        self.build_backoff().build().nth(index).unwrap_or(self.max_backoff)
    }

    /// Calls `call` until it succeeds, `is_retryable` returns false, the retries are exhausted or `cancellation` is
    /// triggered. Returns the result of the last attempt, or the cancellation error.
    pub fn retry_blocking<T, E: From<Error>>(
        &self,
        cancellation: &Cancellation,
        mut call: impl FnMut() -> Result<T, E>,
        mut is_retryable: impl FnMut(&E, Duration) -> bool,
    ) -> Result<T, E> {
        let start_time = Instant::now();
        let sleeper = cancellation.clone();
        // A cancellation is the inner error, which backon does not retry.
        let attempt = || match cancellation.check() {
            Ok(()) => call().map(Ok),
            Err(cancelled) => Ok(Err(E::from(cancelled))),
        };
        attempt
            .retry(self.build_backoff())
            .sleep(move |backoff| _ = sleeper.sleep(backoff))
            .when(|error| is_retryable(error, start_time.elapsed()))
            .call()?
    }

    /// The async form of [`retry_blocking`](Self::retry_blocking). Drop the future to cancel it.
    #[cfg(feature = "tokio")]
    pub async fn retry_async<T, E, F: Future<Output = Result<T, E>>>(
        &self,
        call: impl FnMut() -> F,
        mut is_retryable: impl FnMut(&E, Duration) -> bool,
    ) -> Result<T, E> {
        let start_time = Instant::now();
        backon::Retryable::retry(call, self.build_backoff())
            .sleep(tokio::time::sleep)
            .when(move |error| is_retryable(error, start_time.elapsed()))
            .await
    }

    fn build_backoff(&self) -> ExponentialBuilder {
        let backoff = ExponentialBuilder::new().with_min_delay(self.initial_backoff).with_max_delay(self.max_backoff);
        let backoff = if self.has_jitter { backoff.with_jitter() } else { backoff };
        match self.max_retries {
            Some(max_retries) => backoff.with_max_times(max_retries as usize),
            None => backoff.without_max_times(),
        }
    }
}
