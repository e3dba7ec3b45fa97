//! The task that keeps a producer's entries until their receipts arrive.
//!
//! After a reconnect it reads the partition back from the last receipt, and resends only the entries that are not there.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc},
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{link::ProducerLink, producer::get_current_millis, read_back::ReadBack};
use crate::{
    Client, Error, ErrorKind, InFlightLimiter, ProducerOptions, Result, TopicName,
    connection::Receipt,
    wire::{
        EntryId, EntryKey, EntryMetadata, Schema,
        commands::{self, ProducerSuccess, SendEntry},
        encode_entry_header,
    },
};

/// The delay before a reconnect that follows another with no receipt in between.
const RECONNECT_BACKOFF: Duration = Duration::from_millis(100);
/// The number of consecutive migrations that are followed, which ends a cycle.
const MAX_MIGRATIONS: usize = 4;
/// `MarkerType.UNKNOWN_MARKER`, on which no broker acts.
const UNKNOWN_MARKER: i32 = 0;

pub(crate) struct PendingEntry {
    pub(crate) key: EntryKey,
    pub(crate) command: SendEntry,
    pub(crate) message_count: u32,
    pub(crate) header: Bytes,
    pub(crate) payload: Bytes,
    /// Its share of the in-flight limit, which is released on drop.
    pub(crate) capacity: Option<OwnedSemaphorePermit>,
}

pub(crate) struct Sender {
    client: Client,
    request: commands::Producer,
    link: ProducerLink,
    queue: mpsc::UnboundedReceiver<PendingEntry>,
    /// Oldest first, which is the order of their receipts.
    pending: VecDeque<PendingEntry>,
    /// Every pending entry that is stored comes after this one. It is an error if the partition cannot be read.
    read_back_start: Result<EntryId>,
    /// Whether the broker may still be storing entries that it received on a lost connection.
    has_writes_in_flight: bool,
    /// The entries before this sequence id were resent without a read-back, so the broker may have them already.
    resent_before: u64,
    limiter: Arc<InFlightLimiter>,
    timeout: Duration,
}

impl Sender {
    /// Spawns the task, which ends when the sender of `queue` is dropped and all entries have their receipts.
    ///
    /// Returns the broker's reply and its maximum message size.
    pub(crate) async fn spawn(
        mut client: Client,
        topic: &str,
        schema: Option<Schema>,
        options: &ProducerOptions,
        limiter: Arc<InFlightLimiter>,
        queue: mpsc::UnboundedReceiver<PendingEntry>,
    ) -> Result<(ProducerSuccess, usize)> {
        let mut request = commands::Producer {
            topic: topic.to_owned(),
            producer_name: options.name.clone(),
            user_provided_producer_name: Some(options.name.is_some()),
            schema,
            epoch: Some(0),
            access_mode: Some(options.access_mode as i32),
            initial_subscription_name: options.initial_subscription.clone(),
            ..commands::Producer::default()
        };
        let (link, reply) = match client.retry_request(|timeout| ProducerLink::open(&client, &request, timeout)).await {
            Ok(attached) => attached,
            Err(error) => attach_after_migration(&mut client, &request, error).await?,
        };
        // The read-back and the broker's deduplication both identify entries by this name.
        request.producer_name = Some(reply.producer_name.clone());
        request.topic_epoch = reply.topic_epoch;
        let read_back_start =
            ReadBack { client: &client, topic, producer_name: &reply.producer_name }.get_log_end().await;
        let max_message_bytes = link.connection.max_message_bytes;
        let mut sender = Self {
            client,
            request,
            link,
            queue,
            pending: VecDeque::new(),
            read_back_start,
            has_writes_in_flight: false,
            resent_before: 0,
            limiter,
            timeout: options.send_timeout,
        };
        tokio::spawn(async move {
            if let Err(error) = sender.run().await {
                sender.fail(error);
            }
        });
        Ok((reply, max_message_bytes))
    }

    async fn run(&mut self) -> Result<()> {
        let mut last_progress = Instant::now();
        let mut last_error = None::<Error>;
        let mut is_queue_open = true;
        while is_queue_open || !self.pending.is_empty() {
            tokio::select! {
                biased;
                receipt = self.link.receive() => match receipt.and_then(|receipt| self.handle_receipt(receipt)) {
                    Ok(()) => {
                        last_progress = Instant::now();
                        last_error = None;
                    }
                    Err(error) if error.kind() != ErrorKind::Unavailable => {
                        self.follow_migration(error).await?;
                        last_progress = Instant::now();
                    }
                    Err(error) if last_error.is_none() => {
                        self.reconnect().await?;
                        last_progress = Instant::now();
                        last_error = Some(error);
                    }
                    Err(error) if !self.pending.is_empty() && last_progress.elapsed() > self.timeout => return Err(error),
                    Err(error) => {
                        sleep(RECONNECT_BACKOFF).await;
                        // An outage has its own timeout, and does not count toward `sendTimeoutMs`.
                        let started = Instant::now();
                        self.reconnect().await?;
                        last_progress += started.elapsed();
                        last_error = Some(error);
                    }
                },
                entry = self.queue.recv(), if is_queue_open => match entry {
                    Some(entry) => {
                        if self.pending.is_empty() {
                            last_progress = Instant::now();
                        }
                        self.link.send(&entry.command, entry.header.clone(), entry.payload.clone());
                        self.pending.push_back(entry);
                    }
                    None => is_queue_open = false,
                },
                () = sleep_until(last_progress + self.timeout), if !self.pending.is_empty() => {
                    return Err(last_error.unwrap_or_else(|| self.create_timeout_error()));
                }
            }
        }
        Ok(())
    }

    fn handle_receipt(&mut self, Receipt { sequence_id, id }: Receipt) -> Result<()> {
        let Some(first) = self.pending.front().filter(|first| first.command.sequence_id <= sequence_id) else {
            return Ok(());
        };
        if first.command.sequence_id < sequence_id {
            return Err(Error::new(
                ErrorKind::Unavailable,
                format_args!(
                    "expected a receipt for sequence id {}, but received {sequence_id}",
                    first.command.sequence_id
                ),
            ));
        }
        match id {
            Some(id) if id.entry >= 0 => self.read_back_start = Ok(id),
            Some(_) if sequence_id >= self.resent_before => {
                return Err(Error::new(
                    ErrorKind::Rejected,
                    format_args!(
                        "the broker dropped the message with sequence id {sequence_id}: it is a duplicate by that id, or the topic is non-persistent and overloaded"
                    ),
                ));
            }
            _ => {}
        }
        self.limiter.add_acknowledged(first.message_count);
        self.pending.pop_front();
        Ok(())
    }

    async fn reconnect(&mut self) -> Result<()> {
        self.link.close(self.client.config().operation_timeout).await;
        self.request.epoch = self.request.epoch.map(|epoch| epoch + 1);
        let (link, reply) =
            match self.client.retry_reconnect(|timeout| ProducerLink::open(&self.client, &self.request, timeout)).await
            {
                Ok(attached) => attached,
                Err(error) => return self.follow_migration(error).await,
            };
        let previous = std::mem::replace(&mut self.link, link);
        self.has_writes_in_flight =
            !self.pending.is_empty() && (self.has_writes_in_flight || !previous.connection.is_open());
        match self.remove_stored().await {
            Ok(()) => {}
            // A second interruption: `run` reconnects again, and nothing is resent before that.
            Err(error) if error.kind() == ErrorKind::Unavailable && self.link.failure.is_some() => return Ok(()),
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
            Err(reason) => {
                self.resent_before = self.pending.back().map_or(0, |last| last.command.sequence_id + 1);
                // Only a broker that deduplicates reports a last sequence id.
                if reply.last_sequence_id.is_none_or(|id| id < 0) {
                    let message_count = self.pending.iter().map(|entry| u64::from(entry.message_count)).sum();
                    self.limiter.add_unverified(message_count, self.add_topic(reason));
                }
            }
        }
        self.resend_pending();
        Ok(())
    }

    /// Continues in the cluster that `error` names, or returns `error` if it is no migration.
    async fn follow_migration(&mut self, error: Error) -> Result<()> {
        self.request.topic_epoch = None;
        let (link, reply) = attach_after_migration(&mut self.client, &self.request, error).await?;
        self.link = link;
        self.request.topic_epoch = reply.topic_epoch;
        self.read_back_start = self.create_read_back().get_log_end().await;
        self.has_writes_in_flight = false;
        // The old cluster accepts no reader at the end of the topic, so it cannot be read back.
        let message_count = self.pending.iter().map(|entry| u64::from(entry.message_count)).sum();
        if message_count > 0 {
            let reason = Error::new(ErrorKind::Migrated, "the topic has migrated to another cluster");
            self.limiter.add_unverified(message_count, self.add_topic(reason));
        }
        self.resend_pending();
        Ok(())
    }

    fn resend_pending(&self) {
        for entry in &self.pending {
            self.link.send(&entry.command, entry.header.clone(), entry.payload.clone());
        }
    }

    /// Acknowledges the pending entries that the broker has stored. After `Ok`, none of the others is or will be.
    async fn remove_stored(&mut self) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let start = self.read_back_start.clone()?;
        self.remove_stored_after(start).await?;
        if self.has_writes_in_flight && !self.pending.is_empty() {
            self.write_barrier().await?;
            self.remove_stored_after(start).await?;
        }
        self.has_writes_in_flight = false;
        if !self.pending.is_empty() && self.create_read_back().is_trimmed(start).await? {
            return Err(Error::new(ErrorKind::NotFound, "the ledger of the last receipt has been deleted"));
        }
        Ok(())
    }

    async fn remove_stored_after(&mut self, start: EntryId) -> Result<()> {
        let keys = self.pending.iter().map(|entry| entry.key).collect();
        let stored = self.create_read_back().find_stored(start, &keys).await?;
        for entry in self.pending.iter().filter(|entry| stored.contains(&entry.key)) {
            self.limiter.add_acknowledged(entry.message_count);
        }
        self.pending.retain(|entry| !stored.contains(&entry.key));
        Ok(())
    }

    /// Waits until the entries that the broker received on a lost connection are stored.
    ///
    /// Only a write is ordered behind them, so this writes a marker, which the broker delivers to no consumer.
    async fn write_barrier(&mut self) -> Result<()> {
        let metadata = EntryMetadata {
            // Under the producer's own name it would change the broker's deduplication state.
            producer_name: b"colstream.marker".to_vec(),
            publish_time: get_current_millis(),
            marker_type: Some(UNKNOWN_MARKER),
            ..EntryMetadata::default()
        };
        let command = SendEntry { is_marker: Some(true), ..SendEntry::default() };
        self.link.send(&command, encode_entry_header(&metadata, &[], &[]).into(), Bytes::new());
        match timeout(self.timeout, self.link.receive()).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) => {
                self.link.failure = Some(error.clone()).filter(|error| error.kind() == ErrorKind::Unavailable);
                Err(error)
            }
            Err(_) => Err(self.create_timeout_error()),
        }
    }

    fn create_read_back(&self) -> ReadBack<'_> {
        let producer_name = self.request.producer_name.as_deref().unwrap_or_default();
        ReadBack { client: &self.client, topic: &self.request.topic, producer_name }
    }

    fn create_timeout_error(&self) -> Error {
        Error::new(
            ErrorKind::Unavailable,
            format_args!("no receipt arrived within {} ms (`sendTimeoutMs`)", self.timeout.as_millis()),
        )
    }

    fn add_topic(&self, error: Error) -> Error {
        match TopicName::parse(&self.request.topic) {
            Ok(topic) => error.with_topic(&topic),
            Err(_) => error,
        }
    }

    fn fail(&self, error: Error) {
        self.limiter.set_failure(self.add_topic(error));
    }
}

/// Points `client` at the cluster that `error` names and attaches there, or returns `error` if it is no migration.
async fn attach_after_migration(
    client: &mut Client,
    request: &commands::Producer,
    mut error: Error,
) -> Result<(ProducerLink, ProducerSuccess)> {
    for _ in 0..MAX_MIGRATIONS {
        *client = client.follow_migration(error)?;
        let client = &*client;
        match client.retry_request(|timeout| ProducerLink::open(client, request, timeout)).await {
            Ok(attached) => return Ok(attached),
            Err(next) => error = next,
        }
    }
    Err(error)
}

impl Drop for Sender {
    /// Dropped entries release their in-flight capacity, which after a panic would be mistaken for success.
    fn drop(&mut self) {
        self.queue.close();
        if !self.pending.is_empty() || !self.queue.is_empty() {
            self.fail(Error::new(ErrorKind::Unavailable, "the producer's task ended before all receipts arrived"));
        }
    }
}
