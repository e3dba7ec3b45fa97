//! A blocking producer for all partitions of one topic.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use colstream_transport::Cancellation;

use super::{Batching, InFlightLimiter, KeyEncoding, Producer, ProducerOptions, RoutingMode, RoutingOptions};
use crate::{
    BlockingClient, Error, Result, TopicName,
    wire::{Key, Message, Schema},
};

/// The interval between two checks for new partitions.
const PARTITION_REFRESH_INTERVAL: Duration = Duration::from_mins(1);

/// A message to send.
#[derive(Debug, Clone)]
pub struct OutgoingMessage<'a, P> {
    /// The key, which selects the partition.
    pub key: Option<&'a [u8]>,
    /// The payload. `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    /// The event time in milliseconds since the Unix epoch, or 0 if unset.
    pub event_time: u64,
    /// An iterator over the names and values of the properties.
    pub properties: P,
}

/// Optional attributes of the messages of one call. Each slice is empty, or has an item for each message.
#[derive(Debug, Clone, Copy, Default)]
pub struct MessageAttributes<'a> {
    /// The schema versions. A message that has none takes the version before it.
    pub schema_versions: &'a [Option<&'a [u8]>],
    /// Increasing sequence ids. A broker that deduplicates stores each id of a producer name once in a partition.
    pub sequence_ids: &'a [u64],
}

/// An error of [`TopicProducer::send`].
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    /// A message cannot be encoded. The messages before it may have been sent.
    #[error("message {index}: {source}")]
    InvalidMessage {
        /// The index of the message in the call's input.
        index: usize,
        /// The cause.
        source: Error,
    },
    /// A producer has failed, or the call was cancelled.
    #[error(transparent)]
    Producer(#[from] Error),
}

/// Sends messages to a topic, routing each key to the same partition as the Java producer.
///
/// ```no_run
/// use colstream_pulsar::{transport::Cancellation, *};
///
/// let client = BlockingClient::try_new(Config::new("pulsar://localhost:6650")?, 1)?;
/// let limiter = std::sync::Arc::new(InFlightLimiter::new(32 << 20));
/// let cancellation = Cancellation::default();
/// let topic = TopicName::parse("orders")?;
/// let mut producer =
///     TopicProducer::new(topic, None, ProducerOptions::default(), RoutingOptions::default(), limiter.clone());
/// let message = OutgoingMessage { key: None, value: Some(b"hello"), event_time: 0, properties: std::iter::empty() };
/// producer.send(&client, [message], &cancellation)?;
/// client.flush(&limiter, &cancellation)?;
/// # Ok::<(), SendError>(())
/// ```
#[derive(Debug)]
pub struct TopicProducer {
    topic: TopicName,
    schema: Option<Schema>,
    options: ProducerOptions,
    routing: RoutingOptions,
    limiter: Arc<InFlightLimiter>,
    producers: Vec<Producer>,
    /// Modulo the partition count, the partition for messages without a key.
    round_robin_index: usize,
    fixed_partition_count: Option<u32>,
    last_refresh: Option<Instant>,
}

impl TopicProducer {
    /// Returns a producer, which is not attached yet. All calls on it must use the same client.
    pub fn new(
        topic: TopicName,
        schema: Option<Schema>,
        options: ProducerOptions,
        routing: RoutingOptions,
        limiter: Arc<InFlightLimiter>,
    ) -> Self {
        let [low, high, ..] = uuid::Uuid::new_v4().into_bytes();
        let round_robin_index = u16::from_le_bytes([low, high]).into();
        Self {
            topic,
            schema,
            options,
            routing,
            limiter,
            producers: Vec::new(),
            round_robin_index,
            fixed_partition_count: None,
            last_refresh: None,
        }
    }

    /// Returns a producer with the same settings that attaches to the first `partition_count` partitions under `name`.
    ///
    /// The same message always goes to the same partition, so that its sequence id is compared with the right one.
    /// `unkeyed_index` selects the partition of messages without a key.
    #[must_use]
    pub fn create_deduplicated(&self, name: String, partition_count: u32, unkeyed_index: usize) -> Self {
        let options = ProducerOptions {
            name: Some(name),
            last_sequence_id: None,
            batching: Batching::Sequential,
            ..self.options.clone()
        };
        let routing = RoutingOptions { mode: RoutingMode::SinglePartition, ..self.routing };
        Self {
            round_robin_index: unkeyed_index,
            fixed_partition_count: Some(partition_count),
            ..Self::new(self.topic.clone(), self.schema.clone(), options, routing, self.limiter.clone())
        }
    }

    /// Returns the number of partitions, which is 0 for a non-partitioned topic or a single partition.
    pub fn fetch_partition_count(&self, client: &BlockingClient, cancellation: &Cancellation) -> Result<u32> {
        match (self.topic.partition, self.fixed_partition_count) {
            (Some(_), _) => Ok(0),
            (None, Some(count)) => Ok(count),
            (None, None) => client
                .block_on(cancellation, client.inner.get_or_create_partitions(&self.topic))
                .map_err(|error| error.with_topic(&self.topic)),
        }
    }

    /// Closes its producers, whose messages must be flushed, and attaches new ones.
    pub fn reattach(&mut self, client: &BlockingClient, cancellation: &Cancellation) -> Result<()> {
        self.producers.clear();
        self.last_refresh = None;
        self.attach(client, cancellation)
    }

    /// Before anything is sent, returns true if a broker remembers a sequence id of this name, and so deduplicates.
    pub fn has_sequence_id(&self) -> bool {
        self.producers.iter().any(Producer::has_sequence_id)
    }

    /// Returns the schema that the producer registers.
    pub fn schema(&self) -> Option<&Schema> {
        self.schema.as_ref()
    }

    /// Attaches to every partition, which creates the topic and registers the schema if needed.
    ///
    /// Later calls attach to new partitions, with at most one check a minute.
    pub fn attach(&mut self, client: &BlockingClient, cancellation: &Cancellation) -> Result<()> {
        if self.last_refresh.is_some_and(|time| time.elapsed() <= PARTITION_REFRESH_INTERVAL) {
            return Ok(());
        }
        let partition_count = self.fetch_partition_count(client, cancellation)?;
        let partitions: Vec<_> = match partition_count.try_into().unwrap_or(i32::MAX) {
            0 => vec![self.topic.clone()],
            count => (0..count).map(|index| self.topic.with_partition(Some(index))).collect(),
        };
        let new_partitions = partitions.get(self.producers.len()..).unwrap_or_default();
        let producers = client.run_each(new_partitions, cancellation, async |partition| {
            let name = partition.to_full_name();
            let result =
                client.inner.create_producer(&name, self.schema.clone(), self.options.clone(), self.limiter.clone());
            result.await.map_err(|error| error.with_topic(partition))
        })?;
        self.producers.extend(producers);
        self.last_refresh = Some(Instant::now());
        Ok(())
    }

    /// Registers another schema for the topic, and returns its version for [`MessageAttributes`].
    pub fn register_schema(
        &self,
        client: &BlockingClient,
        schema: Option<Schema>,
        cancellation: &Cancellation,
    ) -> Result<Option<Vec<u8>>> {
        // The broker registers the schema of a producer, and all partitions share the versions.
        let mut registrar =
            Self::new(self.topic.clone(), schema, ProducerOptions::default(), self.routing, self.limiter.clone());
        registrar.attach(client, cancellation)?;
        Ok(registrar.producers.first().and_then(Producer::schema_version).map(<[u8]>::to_vec))
    }

    /// Sends `messages` without waiting for their receipts. Blocks while the [`InFlightLimiter`] is at its limit.
    ///
    /// It calls [`attach`](Self::attach) if that has not succeeded yet.
    pub fn send<'a, P: Iterator<Item = (&'a [u8], &'a [u8])> + Clone>(
        &mut self,
        client: &BlockingClient,
        messages: impl IntoIterator<Item = OutgoingMessage<'a, P>>,
        cancellation: &Cancellation,
    ) -> Result<(), SendError> {
        self.send_with_attributes(client, messages, MessageAttributes::default(), cancellation)
    }

    /// Like [`send`](Self::send), with schema versions or sequence ids.
    pub fn send_with_attributes<'a, P: Iterator<Item = (&'a [u8], &'a [u8])> + Clone>(
        &mut self,
        client: &BlockingClient,
        messages: impl IntoIterator<Item = OutgoingMessage<'a, P>>,
        attributes: MessageAttributes<'_>,
        cancellation: &Cancellation,
    ) -> Result<(), SendError> {
        if self.producers.is_empty() {
            self.attach(client, cancellation)?;
        }
        client.block_on(cancellation, async { Ok(self.route_messages(messages.into_iter(), attributes).await) })?
    }

    async fn route_messages<'a, P: Iterator<Item = (&'a [u8], &'a [u8])> + Clone>(
        &mut self,
        messages: impl Iterator<Item = OutgoingMessage<'a, P>>,
        MessageAttributes { schema_versions, sequence_ids }: MessageAttributes<'_>,
    ) -> Result<(), SendError> {
        let partition_count = self.producers.len();
        let is_round_robin = self.routing.mode == RoutingMode::RoundRobin;
        let mut base64 = String::new();
        for (index, message) in messages.enumerate() {
            let key = match message.key.map(|key| (key, str::from_utf8(key))) {
                None => None,
                Some((_, Ok(string))) if self.routing.key_encoding == KeyEncoding::Utf8OrBase64 => {
                    Some((string, false))
                }
                Some((key, _)) => {
                    base64.clear();
                    BASE64_STANDARD.encode_string(key, &mut base64);
                    Some((base64.as_str(), true))
                }
            };
            let partition_index = match key {
                _ if partition_count == 1 => 0,
                Some((string, _)) => self.routing.hashing.select_partition(string, partition_count),
                None => self.round_robin_index % partition_count,
            };
            let producer = &mut self.producers[partition_index];
            if let Some(Some(version)) = schema_versions.get(index) {
                producer.set_schema_version(version)?;
            }
            let message = Message {
                key: key.map(|(string, is_base64)| Key { data: string.as_bytes(), is_base64 }),
                value: message.value,
                event_time: message.event_time,
                properties: message.properties,
            };
            if producer
                .push_with_sequence_id(message, sequence_ids.get(index).copied())
                .map_err(|source| SendError::InvalidMessage { index, source })?
            {
                producer.send_ready().await?;
                self.round_robin_index += usize::from(key.is_none() && is_round_robin);
            }
        }
        self.round_robin_index += usize::from(is_round_robin);
        for producer in &mut self.producers {
            producer.send_all().await?;
        }
        Ok(())
    }
}

impl BlockingClient {
    /// Waits until every entry of the producers that share `limiter` has its receipt or has failed.
    pub fn flush(&self, limiter: &InFlightLimiter, cancellation: &Cancellation) -> Result<()> {
        self.block_on(cancellation, limiter.drain())
    }
}
