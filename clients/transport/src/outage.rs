//! Logs the start and the end of an outage once each, while a client retries.

use std::{collections::HashMap, fmt::Display, time::Instant};

use parking_lot::Mutex;

/// The availability of the servers that have responded before. A server that never has is reported by the caller's error.
#[derive(Debug, Default)]
pub struct OutageLog {
    /// The start of the current outage of each server.
    servers: Mutex<HashMap<String, Option<Instant>>>,
}

impl OutageLog {
    /// Records that `server` has responded.
    pub fn record_success(&self, server: impl Display) {
        if let Some(Some(start_time)) = self.servers.lock().insert(server.to_string(), None) {
            tracing::info!("{server} is available again after {:.1?}", start_time.elapsed());
        }
    }

    /// Records that `server` failed with a transient `error`.
    pub fn record_failure(&self, server: impl Display, error: &dyn Display) {
        if let Some(start_time @ None) = self.servers.lock().get_mut(&server.to_string()) {
            *start_time = Some(Instant::now());
            tracing::warn!("{server} is unavailable, and requests are retried: {error}");
        }
    }
}
