//! The backoff and the log lines of a job that outlasts an outage.

use std::time::{Duration, Instant};

use super::metrics;
use crate::Error;

const INITIAL_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(10);

/// The consecutive failures of a job. The clients have their own retries, so each failure has already taken some time.
#[derive(Debug, Default)]
pub struct Outage {
    /// The time of the first failure, and the last backoff.
    state: Option<(Instant, Duration)>,
}

impl Outage {
    /// Logs `error`, and returns the time to wait before the next attempt.
    pub fn record_failure(&mut self, error: &Error) -> Duration {
        let (start_time, backoff) = match self.state {
            Some((start_time, backoff)) => (start_time, (2 * backoff).min(MAX_BACKOFF)),
            None => (Instant::now(), INITIAL_BACKOFF),
        };
        self.state = Some((start_time, backoff));
        metrics::record_retry();
        tracing::warn!("outage, retrying in {backoff:?}: {error}");
        backoff
    }

    /// Logs the end of the outage, if there is one.
    pub fn record_success(&mut self) {
        if let Some((start_time, _)) = self.state.take() {
            tracing::info!("recovered from the outage after {:.1?}", start_time.elapsed());
        }
    }
}
