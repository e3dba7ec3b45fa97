//! Appends records to the open batches of one topic.

use std::{
    fmt,
    time::{Instant, SystemTime},
};

use colstream_transport::Cancellation;
use parking_lot::MutexGuard;

use super::{Producer, state::ProduceState};
use crate::{
    Error, ErrorKind, ProduceConfig, Result,
    records::{BATCH_HEADER_BYTES, BatchBuilder, Header},
};

/// A record to send.
#[derive(Debug, Clone, Copy, Default)]
pub struct ProducerRecord<'a> {
    /// The key.
    pub key: Option<&'a [u8]>,
    /// The value, which is `None` for a tombstone.
    pub value: Option<&'a [u8]>,
    /// The headers. Java's consumer requires their names to be UTF-8.
    pub headers: &'a [Header<'a>],
    /// The partition. With `None`, the partitioner selects it.
    pub partition: Option<i32>,
    /// The timestamp in milliseconds since the Unix epoch. With `None`, it is the creation time of the [`Appender`].
    pub timestamp: Option<i64>,
}

/// Appends many records under one lock. Only full batches are sent while it exists, so it should be dropped promptly.
pub struct Appender<'a> {
    producer: &'a Producer,
    config: &'a ProduceConfig,
    state: MutexGuard<'a, ProduceState>,
    topic_index: usize,
    timestamp: i64,
    cancellation: &'a Cancellation,
}

impl<'a> Appender<'a> {
    pub(super) fn new(producer: &'a Producer, topic_index: usize, cancellation: &'a Cancellation) -> Result<Self> {
        let state = producer.shared.state.lock();
        state.check_writable()?;
        let timestamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis().try_into().unwrap_or(-1);
        Ok(Self {
            producer,
            config: &producer.shared.cluster.config.produce,
            state,
            topic_index,
            timestamp,
            cancellation,
        })
    }

    /// Copies a record to its batch, and blocks while the buffer is full.
    #[inline]
    pub fn append(&mut self, record: &ProducerRecord<'_>) -> Result<()> {
        let size = BatchBuilder::estimate_record_size(record.key, record.value, record.headers);
        let partition = self.select_partition(record)?;
        let partition = if self.state.topics[self.topic_index].has_space(partition, size)
            && self.state.buffered_bytes + size <= self.config.buffer_bytes
        {
            partition
        } else {
            self.make_space(record, partition, size)?
        };
        let state = &mut *self.state;
        if let Some(batch) = state.topics[self.topic_index].partitions[partition].unsealed.back_mut() {
            let previous_size = batch.builder.size();
            batch.builder.append(record.timestamp.unwrap_or(self.timestamp), record.key, record.value, record.headers);
            state.buffered_bytes += batch.builder.size() - previous_size;
        }
        Ok(())
    }

    #[inline]
    fn select_partition(&mut self, record: &ProducerRecord<'_>) -> Result<usize> {
        let topic = &self.state.topics[self.topic_index];
        match record.partition {
            None => Ok(self.hash_key(record).unwrap_or(topic.sticky_partition)),
            Some(partition) => match usize::try_from(partition) {
                Ok(index) if index < topic.partitions.len() => Ok(index),
                _ => self.discover_partition(partition),
            },
        }
    }

    #[inline]
    fn hash_key(&self, record: &ProducerRecord<'_>) -> Option<usize> {
        let partition_count = self.state.topics[self.topic_index].partitions.len().try_into().unwrap_or(u32::MAX);
        Some(self.config.partitioner.select_partition(record.key, partition_count)? as usize)
    }

    #[cold]
    fn discover_partition(&mut self, partition: i32) -> Result<usize> {
        let Self { producer, topic_index, cancellation, .. } = *self;
        let index = usize::try_from(partition).unwrap_or(usize::MAX);
        producer.shared.has_work.notify_one();
        MutexGuard::unlocked(&mut self.state, || producer.wait_for_partition(topic_index, partition, cancellation))?;
        Ok(index)
    }

    /// Waits for buffer memory, and returns a partition whose last batch has space for `record`.
    #[cold]
    fn make_space(&mut self, record: &ProducerRecord<'_>, mut partition: usize, size: usize) -> Result<usize> {
        let shared = &self.producer.shared;
        let max_size = self.config.max_request_bytes;
        let payload_size = record.key.map_or(0, <[u8]>::len) + record.value.map_or(0, <[u8]>::len);
        if payload_size > max_size || size - payload_size > max_size {
            let topic = &self.state.topics[self.topic_index].name;
            let message = format!(
                "topic `{topic}`: a message of {size} bytes is larger than `kafka.max.request.size` ({max_size})"
            );
            return Err(Error::new(ErrorKind::RejectedRecord, message).with_topic(topic));
        }
        // This lets the sender take the batch that is full.
        if !self.state.topics[self.topic_index].partitions[partition].unsealed.is_empty() {
            shared.has_work.notify_one();
            MutexGuard::bump(&mut self.state);
        }
        self.wait_for_memory(size)?;
        let is_sticky = record.partition.is_none() && self.hash_key(record).is_none();
        let state = &mut *self.state;
        let topic = &mut state.topics[self.topic_index];
        if is_sticky && !topic.has_space(partition, size) {
            partition = topic.advance_sticky_partition(&shared.cluster.metadata.lock());
        }
        if !topic.has_space(partition, size) {
            topic.partitions[partition].start_batch(BATCH_HEADER_BYTES + size, Instant::now());
            state.buffered_bytes += BATCH_HEADER_BYTES;
        }
        Ok(partition)
    }

    /// A record that is larger than the buffer waits until the buffer is empty.
    fn wait_for_memory(&mut self, size: usize) -> Result<()> {
        let ProduceConfig { buffer_bytes, max_block_time, .. } = *self.config;
        let start_time = Instant::now();
        let topic_index = self.topic_index;
        self.producer.shared.drain_until(&mut self.state, self.cancellation, |state| {
            state.check_not_failed()?;
            if state.buffered_bytes == 0 || state.buffered_bytes + size <= buffer_bytes {
                return Ok(true);
            }
            let Some(timeout) = max_block_time.filter(|&timeout| start_time.elapsed() >= timeout) else { return Ok(false) };
            let topic = &state.topics[topic_index].name;
            let message = format!(
                "topic `{topic}`: the send queue was full for {} ms (`kafka.max.block.ms`); check the brokers, or increase it",
                timeout.as_millis()
            );
            Err(Error::new(ErrorKind::Connection, message).with_topic(topic))
        })
    }
}

impl Drop for Appender<'_> {
    fn drop(&mut self) {
        self.producer.shared.has_work.notify_one();
    }
}

impl fmt::Debug for Appender<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Appender").field("topic", &self.state.topics[self.topic_index].name).finish_non_exhaustive()
    }
}
