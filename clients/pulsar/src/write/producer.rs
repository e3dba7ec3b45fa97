//! Encodes the messages for one partition as entries.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use tokio::sync::mpsc;

use super::{
    batcher::Batcher,
    sender::{PendingEntry, Sender},
};
use crate::{
    Batching, Client, Error, ErrorKind, InFlightLimiter, Result,
    wire::{Compression, EntryMetadata, MAX_MESSAGE_BYTES, Message, Schema, commands::SendEntry, encode_entry_header},
};

/// The size reserved for an entry's metadata, excluding the message's key and properties.
const METADATA_BYTES: usize = 512;

/// Whether other producers may attach to the same topic. The discriminants are the protocol's codes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum AccessMode {
    /// Any number of producers may attach.
    #[default]
    Shared = 0,
    /// Attaching fails if the topic has another producer.
    Exclusive = 1,
    /// Attaching closes the topic's other producers.
    ExclusiveWithFencing = 3,
}

/// The configuration of a [`Producer`]. Each field names its equivalent in the Java client.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ProducerOptions {
    /// `producerName`. With `None` the broker generates a name.
    pub name: Option<String>,
    /// `initialSequenceId`: the first message has this sequence id plus 1.
    pub last_sequence_id: Option<i64>,
    /// `accessMode`.
    pub access_mode: AccessMode,
    /// `initialSubscriptionName`.
    pub initial_subscription: Option<String>,
    /// `compressionType`.
    pub compression: Compression,
    /// `batcherBuilder`.
    pub batching: Batching,
    /// `batchingMaxBytes`. 0 disables batching.
    pub max_batch_bytes: usize,
    /// `batchingMaxMessages`.
    pub max_batch_messages: i32,
    /// `chunkMaxMessageSize`, capped by the broker's limit. `None` disables chunking.
    pub max_chunk_bytes: Option<usize>,
    /// `sendTimeoutMs`: the maximum time without a receipt while entries are pending.
    pub send_timeout: Duration,
}

impl Default for ProducerOptions {
    fn default() -> Self {
        Self {
            name: None,
            last_sequence_id: None,
            access_mode: AccessMode::Shared,
            initial_subscription: None,
            compression: Compression::None,
            batching: Batching::Sequential,
            max_batch_bytes: 128 << 10,
            max_batch_messages: i32::MAX,
            max_chunk_bytes: None,
            send_timeout: Duration::from_secs(30),
        }
    }
}

impl ProducerOptions {
    /// Rejects a value of `size` bytes if no producer with these options can store it in entries of `max_size`.
    pub fn check_value_size(&self, size: usize, max_size: usize) -> Result<()> {
        if size > max_size && self.max_chunk_bytes.is_none() && self.compression == Compression::None {
            return Err(create_size_error(size, max_size));
        }
        Ok(())
    }
}

/// A producer for one partition. [`push`](Self::push) adds messages to entries, and
/// [`send_ready`](Self::send_ready) sends the entries that are full.
///
/// After a reconnect it resends only the entries that it does not find in the partition. If it cannot read the
/// partition, it resends all pending entries and [counts them](InFlightLimiter::take_unverified).
pub struct Producer {
    options: ProducerOptions,
    /// The metadata common to all entries, with the next sequence id.
    metadata: EntryMetadata,
    max_bytes: usize,
    batcher: Batcher,
    /// The sequence id that the caller gave to the last message of the open batch.
    batch_sequence_id: Option<u64>,
    ready: Vec<PendingEntry>,
    limiter: Arc<InFlightLimiter>,
    sender: mpsc::UnboundedSender<PendingEntry>,
}

impl Client {
    /// Attaches a producer, which creates the topic if the broker allows it. Its schema is registered if it is new.
    pub async fn create_producer(
        &self,
        topic: &str,
        schema: Option<Schema>,
        options: ProducerOptions,
        limiter: Arc<InFlightLimiter>,
    ) -> Result<Producer> {
        let (sender, queue) = mpsc::unbounded_channel();
        let (handshake, max_bytes) =
            Sender::spawn(self.clone(), topic, schema, &options, limiter.clone(), queue).await?;
        let last = options.last_sequence_id.or(handshake.last_sequence_id).unwrap_or(-1);
        let metadata = EntryMetadata {
            producer_name: handshake.producer_name.into(),
            sequence_id: last.saturating_add(1).try_into().unwrap_or(0),
            compression: Some(options.compression as i32).filter(|&code| code != 0),
            schema_version: handshake.schema_version.filter(|version| !version.is_empty()),
            ..EntryMetadata::default()
        };
        let max_bytes = max_bytes.saturating_sub(METADATA_BYTES + metadata.producer_name.len() * 2).max(1);
        // Compression slightly expands incompressible data.
        let options =
            ProducerOptions { max_batch_bytes: options.max_batch_bytes.min(max_bytes - max_bytes / 5), ..options };
        Ok(Producer {
            batcher: Batcher::new(options.batching, options.max_batch_bytes),
            batch_sequence_id: None,
            options,
            metadata,
            max_bytes,
            ready: Vec::new(),
            limiter,
            sender,
        })
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").field("options", &self.options).finish_non_exhaustive()
    }
}

impl Producer {
    pub(super) fn schema_version(&self) -> Option<&[u8]> {
        self.metadata.schema_version.as_deref()
    }

    /// Sets the schema version of the following messages. An entry has only one, so a change closes the open batches.
    pub(super) fn set_schema_version(&mut self, version: &[u8]) -> Result<()> {
        if self.schema_version() != Some(version) {
            self.close_batches()?;
            version.clone_into(self.metadata.schema_version.get_or_insert_default());
        }
        Ok(())
    }

    /// Returns true if the broker reported a last sequence id or a message has been added.
    pub(super) fn has_sequence_id(&self) -> bool {
        self.metadata.sequence_id > 0
    }

    /// Adds a message, and returns true if an entry is ready to be sent.
    #[inline]
    pub fn push<'p>(
        &mut self,
        message: Message<'_, impl Iterator<Item = (&'p [u8], &'p [u8])> + Clone>,
    ) -> Result<bool> {
        self.push_with_sequence_id(message, None)
    }

    /// Like [`push`](Self::push), but skips the message if the broker has reported its `sequence_id` or a later one.
    ///
    /// The ids must increase, and the batching must be sequential.
    #[inline]
    pub(super) fn push_with_sequence_id<'p>(
        &mut self,
        message: Message<'_, impl Iterator<Item = (&'p [u8], &'p [u8])> + Clone>,
        sequence_id: Option<u64>,
    ) -> Result<bool> {
        if sequence_id.is_some_and(|id| id < self.metadata.sequence_id) {
            return Ok(false);
        }
        // The metadata of a batch repeats a key, and has the capacity that `max_batch_bytes` and compression leave.
        let is_batchable = message.value.map_or(0, <[u8]>::len) < self.options.max_batch_bytes
            && message.key.is_none_or(|key| key.data.len() <= self.max_bytes / 32);
        if is_batchable {
            let mut is_added = self.batcher.try_add(message.clone());
            if !is_added {
                self.close_batches()?;
                is_added = self.batcher.try_add(message.clone());
            }
            if is_added {
                self.batch_sequence_id = sequence_id;
                if self.batcher.message_count() >= self.options.max_batch_messages {
                    self.close_batches()?;
                }
                return Ok(!self.ready.is_empty());
            }
        }
        self.close_batches()?;
        self.metadata.sequence_id = sequence_id.unwrap_or(self.metadata.sequence_id);
        let payload = message.value.unwrap_or_default();
        self.push_unbatched(&message.encode_entry_fields(), payload)?;
        Ok(true)
    }

    /// Closes the open batches and sends all entries, without waiting for their receipts.
    pub async fn send_all(&mut self) -> Result<()> {
        self.close_batches()?;
        self.send_ready().await
    }

    /// Sends the entries that are full. Waits while the [`InFlightLimiter`] is at its limit.
    pub async fn send_ready(&mut self) -> Result<()> {
        for mut entry in self.ready.drain(..) {
            let bytes = u32::try_from(entry.header.len() + entry.payload.len() + METADATA_BYTES).unwrap_or(u32::MAX);
            entry.capacity = self.limiter.acquire(bytes).await;
            self.limiter.check_failure()?;
            if self.sender.send(entry).is_err() {
                self.limiter.check_failure()?;
                return Err(Error::new(ErrorKind::Unavailable, "the producer is closed"));
            }
        }
        Ok(())
    }

    /// Converts each open batch to an entry.
    fn close_batches(&mut self) -> Result<()> {
        for batch in self.batcher.take_batches() {
            let consecutive_last = self.metadata.sequence_id + u64::from(batch.message_count.unsigned_abs()) - 1;
            let last = self.batch_sequence_id.take().unwrap_or(consecutive_last);
            let metadata = EntryMetadata {
                batch_size: Some(batch.message_count),
                highest_sequence_id: Some(last),
                ..self.create_metadata(batch.payload.len())
            };
            let payload = self.options.compression.compress(batch.payload)?;
            self.add_entry(&metadata, &batch.key_fields, payload.into(), batch.message_count);
            self.metadata.sequence_id = last + 1;
        }
        Ok(())
    }

    fn push_unbatched(&mut self, fields: &[u8], payload: &[u8]) -> Result<()> {
        if payload.len() > MAX_MESSAGE_BYTES {
            let size = fields.len() + payload.len();
            return Err(Error::new(
                ErrorKind::Invalid,
                format_args!("the message has {size} bytes, which exceeds the limit of {MAX_MESSAGE_BYTES}"),
            ));
        }
        let mut metadata = self.create_metadata(payload.len());
        let payload = Bytes::from(self.options.compression.compress(payload.to_vec())?);
        let max_payload_size =
            self.max_bytes.saturating_sub(fields.len()).min(self.options.max_chunk_bytes.unwrap_or(usize::MAX));
        if payload.len() <= max_payload_size && fields.len() <= self.max_bytes {
            self.add_entry(&metadata, fields, payload, 1);
        } else if self.options.max_chunk_bytes.is_some() && max_payload_size > 0 {
            metadata.uuid =
                Some([&metadata.producer_name[..], format!("-{}", metadata.sequence_id).as_bytes()].concat());
            metadata.chunks = payload.len().div_ceil(max_payload_size).try_into().ok();
            metadata.total_chunk_size = payload.len().try_into().ok();
            for (start, chunk) in (0..payload.len()).step_by(max_payload_size).zip(0..) {
                let end = payload.len().min(start + max_payload_size);
                self.add_entry(
                    &EntryMetadata { chunk: Some(chunk), ..metadata.clone() },
                    fields,
                    payload.slice(start..end),
                    (end == payload.len()).into(),
                );
            }
        } else {
            return Err(create_size_error(fields.len() + payload.len(), self.max_bytes));
        }
        self.metadata.sequence_id += 1;
        Ok(())
    }

    fn create_metadata(&self, size: usize) -> EntryMetadata {
        EntryMetadata {
            publish_time: get_current_millis(),
            uncompressed_size: size.try_into().ok(),
            ..self.metadata.clone()
        }
    }

    /// `message_count` is the number of messages that this entry completes, which is 0 for a chunk other than the last.
    fn add_entry(&mut self, metadata: &EntryMetadata, fields: &[u8], payload: Bytes, message_count: i32) {
        let EntryMetadata { sequence_id, batch_size, highest_sequence_id, chunk, .. } = *metadata;
        let command = SendEntry {
            sequence_id,
            num_messages: batch_size,
            highest_sequence_id,
            is_chunk: chunk.map(|_| true),
            ..SendEntry::default()
        };
        self.ready.push(PendingEntry {
            key: metadata.into(),
            command,
            message_count: message_count.unsigned_abs(),
            header: encode_entry_header(metadata, fields, &payload).into(),
            payload,
            capacity: None,
        });
    }
}

fn create_size_error(size: usize, max_size: usize) -> Error {
    Error::new(
        ErrorKind::Invalid,
        format_args!(
            "the message has {size} bytes, which exceeds the broker's limit of {max_size}; set `pulsar.producer.chunkingEnabled=true` or `pulsar.producer.compressionType`"
        ),
    )
}

pub(crate) fn get_current_millis() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().ok().and_then(|since| since.as_millis().try_into().ok()).unwrap_or(0)
}
