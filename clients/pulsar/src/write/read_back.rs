//! Finds which entries without a receipt the broker has stored, so that a producer does not send them twice.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use crate::{
    Client, Error, ErrorKind, Result, Subscription,
    scan::EntryScan,
    wire::{EntryId, EntryKey},
};

/// One producer's view of its partition.
pub(crate) struct ReadBack<'a> {
    pub(crate) client: &'a Client,
    pub(crate) topic: &'a str,
    pub(crate) producer_name: &'a str,
}

impl ReadBack<'_> {
    /// Returns the last entry that was written, deliverable or not. Its `entry` is -1 in an empty log.
    pub(crate) async fn get_log_end(&self) -> Result<EntryId> {
        self.client.retry_request(|timeout| self.get_reader_position(EntryId::LATEST, timeout)).await
    }

    /// Returns true if retention has deleted the ledger of `entry`.
    pub(crate) async fn is_trimmed(&self, entry: EntryId) -> Result<bool> {
        let first = self.client.retry_request(|timeout| self.get_reader_position(EntryId::EARLIEST, timeout)).await?;
        Ok(first.ledger > entry.ledger)
    }

    /// Returns those of `keys` that are stored after the entry `start`.
    pub(crate) async fn find_stored(&self, start: EntryId, keys: &HashSet<EntryKey>) -> Result<HashSet<EntryKey>> {
        self.client.retry_request(|timeout| self.scan(start, keys, timeout)).await
    }

    async fn scan(&self, start: EntryId, keys: &HashSet<EntryKey>, timeout: Duration) -> Result<HashSet<EntryKey>> {
        let mut stored = HashSet::new();
        let end = self.get_reader_position(EntryId::LATEST, timeout).await?;
        if end <= start || end.entry < 0 {
            return Ok(stored);
        }
        let mut scan = EntryScan::open(self.client, &self.create_reader(start.offset_by(1))?, timeout).await?;
        scan.start();
        let mut last_received = start;
        let mut last_progress = Instant::now();
        while last_received < end && stored.len() < keys.len() {
            if let Some(delivery) = scan.receive().await? {
                let key = delivery.entry.and_then(|entry| entry.get_key(self.producer_name));
                stored.extend(key.filter(|key| keys.contains(key)));
                last_received = delivery.id;
                last_progress = Instant::now();
                continue;
            }
            // The broker acknowledges markers and aborted entries instead of delivering them, so the cursor advances
            // past those. It does not advance past entries that an open transaction blocks.
            if last_received > start {
                scan.consumer.acknowledge_through(last_received).await?;
            }
            if scan.consumer.get_positions().await?.mark_delete >= end {
                break;
            }
            if last_progress.elapsed() > timeout {
                return Err(Error::new(
                    ErrorKind::Unavailable,
                    "reading back the messages without a receipt timed out; an open transaction may be blocking delivery",
                ));
            }
        }
        Ok(stored)
    }

    /// Returns the mark-delete position of a new reader at `start`.
    async fn get_reader_position(&self, start: EntryId, timeout: Duration) -> Result<EntryId> {
        let consumer = self.client.attach(&self.create_reader(start)?, None, timeout).await?;
        let position = consumer.get_positions().await?.mark_delete;
        consumer.close().await;
        Ok(position)
    }

    fn create_reader(&self, start: EntryId) -> Result<Subscription> {
        if self.topic.starts_with("non-persistent:") {
            return Err(Error::new(ErrorKind::NotAllowed, "the topic is not persistent"));
        }
        let name = format!("colstream-reader-{}", uuid::Uuid::new_v4().simple());
        Ok(Subscription::new_reader(self.topic.to_owned(), name, start))
    }
}
