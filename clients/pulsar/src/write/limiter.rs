//! Back pressure and delivery accounting for a group of producers.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicU64, Ordering},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Error, Result};

/// Limits the bytes that a group of producers has in flight, and counts their acknowledged messages.
#[derive(Debug)]
pub struct InFlightLimiter {
    capacity: Arc<Semaphore>,
    max_bytes: u32,
    acknowledged_count: AtomicU64,
    failure: OnceLock<Error>,
    unverified: Mutex<Option<(u64, Error)>>,
}

impl InFlightLimiter {
    /// Returns a limiter of `max_bytes`, at most 256 MiB. A larger entry is sent when nothing else is in flight.
    pub fn new(max_bytes: u32) -> Self {
        let max_bytes = max_bytes.clamp(1, 1 << 28);
        Self {
            capacity: Arc::new(Semaphore::new(max_bytes as usize)),
            max_bytes,
            acknowledged_count: 0.into(),
            failure: OnceLock::new(),
            unverified: Mutex::default(),
        }
    }

    /// Waits until every entry has its receipt or has failed.
    pub async fn drain(&self) -> Result<()> {
        drop(self.capacity.acquire_many(self.max_bytes).await);
        self.check_failure()
    }

    /// Returns the number of messages that the broker has acknowledged.
    pub fn acknowledged_count(&self) -> u64 {
        self.acknowledged_count.load(Ordering::Relaxed)
    }

    /// Returns how many messages were resent since the last call although they may have been stored, and the error of
    /// the first failed read-back.
    pub fn take_unverified(&self) -> Option<(u64, Error)> {
        self.unverified.lock().take()
    }

    pub(crate) async fn acquire(&self, byte_count: u32) -> Option<OwnedSemaphorePermit> {
        self.capacity.clone().acquire_many_owned(byte_count.min(self.max_bytes)).await.ok()
    }

    pub(crate) fn add_acknowledged(&self, message_count: u32) {
        self.acknowledged_count.fetch_add(message_count.into(), Ordering::Relaxed);
    }

    pub(crate) fn add_unverified(&self, message_count: u64, reason: Error) {
        if message_count > 0 {
            self.unverified.lock().get_or_insert((0, reason)).0 += message_count;
        }
    }

    /// Records `error`, unless a producer has failed before.
    pub(crate) fn set_failure(&self, error: Error) {
        let _ = self.failure.set(error);
    }

    pub(crate) fn check_failure(&self) -> Result<()> {
        match self.failure.get() {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }
}
