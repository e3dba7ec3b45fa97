//! The consumer of an exclusive subscription. It does not reconnect: [`RangeReader`](crate::RangeReader) does.

use std::{fmt, sync::Arc, time::Duration};

use crate::{
    Client, Pool, Result,
    client::create_reply_error,
    connection::{Connection, generate_id},
    wire::{
        EntryId,
        commands::{Ack, Command, ConsumerStats, Flow, Handle, IdData, Seek, Subscribe},
    },
};

/// The subscription that a consumer attaches to. Subscribing never creates a topic.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Subscription {
    /// The full name of a topic or a partition.
    pub topic: String,
    /// The subscription's name.
    pub name: String,
    /// The consumer's name in the broker's statistics.
    pub consumer_name: Option<String>,
    /// The first entry of a reader: a non-durable subscription, which retains no messages.
    /// With `None` the subscription is durable, and a new one starts at the earliest entry.
    pub start: Option<EntryId>,
    /// Whether to read the compacted view of the topic.
    pub reads_compacted: bool,
}

impl Subscription {
    /// Returns a non-durable subscription to `topic` that starts at the entry `start`.
    pub fn new_reader(topic: String, name: String, start: EntryId) -> Self {
        Self { start: Some(start), ..Self::new_durable(topic, name) }
    }

    /// Returns a durable subscription to `topic`.
    pub fn new_durable(topic: String, name: String) -> Self {
        Self { topic, name, consumer_name: None, start: None, reads_compacted: false }
    }
}

/// The positions that the broker reports for a consumer.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct ConsumerPositions {
    /// The entry of the last deliverable message, if there is one.
    pub last_entry: Option<EntryId>,
    /// The entry up to which the subscription is acknowledged.
    pub mark_delete: EntryId,
}

/// A consumer on one connection, which is closed when it is dropped.
pub struct Consumer {
    id: u64,
    connection: Arc<Connection>,
    timeout: Duration,
}

impl Client {
    /// Attaches a consumer. Once it has permits, its entries arrive through [`Pool::receive`].
    pub async fn subscribe(&self, subscription: &Subscription, pool: Option<&Pool>) -> Result<Consumer> {
        self.retry_request(|timeout| self.attach(subscription, pool, timeout)).await
    }

    /// Runs `operation` on a temporary consumer. Both steps are retried if the topic moves to another broker.
    pub async fn with_consumer<T>(
        &self,
        subscription: &Subscription,
        operation: impl AsyncFn(&Consumer) -> Result<T>,
    ) -> Result<T> {
        let operation = &operation;
        self.retry_request(|timeout| async move {
            let consumer = self.attach(subscription, None, timeout).await?;
            let result = operation(&consumer).await;
            consumer.close().await;
            result
        })
        .await
    }

    pub(crate) async fn attach(
        &self,
        subscription: &Subscription,
        pool: Option<&Pool>,
        timeout: Duration,
    ) -> Result<Consumer> {
        let Subscription { topic, name, consumer_name, start, reads_compacted } = subscription.clone();
        let connection = self.connect_to_owner(&topic, pool, timeout).await?;
        let consumer = Consumer { id: generate_id(), connection, timeout: self.config().operation_timeout };
        consumer.connection.add_consumer(consumer.id)?;
        // Older brokers start after the entry unless it has a batch index.
        let is_entry = |start| ![EntryId::EARLIEST, EntryId::LATEST].contains(&start);
        let start_message_id =
            start.map(|start| IdData { batch_index: is_entry(start).then_some(0), ..start.to_id_data() });
        let request = |request_id| {
            Command::Subscribe(Subscribe {
                topic,
                subscription: name,
                sub_type: 0,
                consumer_id: consumer.id,
                request_id,
                consumer_name: Some(consumer_name.unwrap_or_else(|| "colstream".to_owned())),
                durable: Some(start.is_none()),
                start_message_id,
                read_compacted: Some(reads_compacted),
                initial_position: Some((start != Some(EntryId::LATEST)).into()),
                force_topic_creation: Some(false),
            })
        };
        consumer.connection.request(timeout, request).await?;
        Ok(consumer)
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("id", &self.id).finish_non_exhaustive()
    }
}

impl Consumer {
    /// The id that identifies this consumer in an [`Event`](crate::Event).
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Returns false once the broker has closed the consumer or the connection has failed.
    pub fn is_open(&self) -> bool {
        self.connection.has_consumer(self.id)
    }

    /// Allows the broker to send `permits` more messages.
    pub fn grant_permits(&self, permits: u32) {
        self.connection.send(&Command::Flow(Flow { consumer_id: self.id, permits }));
    }

    /// Returns the last deliverable entry and the mark-delete position.
    pub async fn get_positions(&self) -> Result<ConsumerPositions> {
        let Command::LastIdReply(reply) = self.request(Command::LastId).await? else {
            return Err(create_reply_error());
        };
        Ok(ConsumerPositions {
            last_entry: Some(EntryId::from(&reply.last)).filter(|last| last.ledger >= 0 && last.entry >= 0),
            mark_delete: reply.mark_delete.as_ref().map_or(EntryId::EARLIEST, Into::into),
        })
    }

    /// Returns the number of entries that the subscription has not acknowledged.
    pub(crate) async fn get_backlog_size(&self) -> Result<u64> {
        let command = |Handle { id, request_id }| Command::ConsumerStats(ConsumerStats { request_id, consumer_id: id });
        let Command::ConsumerStatsReply(reply) = self.request(command).await? else { return Err(create_reply_error()) };
        reply.backlog_size.ok_or_else(create_reply_error)
    }

    /// Acknowledges this entry and all before it, whether or not they were delivered.
    pub async fn acknowledge_through(&self, entry: EntryId) -> Result<()> {
        let ack = |handle: Handle| Ack {
            consumer_id: handle.id,
            ack_type: 1,
            message_id: Some(entry.to_id_data()),
            request_id: Some(handle.request_id),
        };
        self.request(|handle| Command::Ack(ack(handle))).await.map(drop)
    }

    /// Moves the subscription to an entry. The broker then closes the consumer.
    pub async fn seek(&self, entry: EntryId) -> Result<()> {
        self.request(|Handle { id, request_id }| {
            Command::Seek(Seek {
                consumer_id: id,
                request_id,
                message_id: Some(entry.to_id_data()),
                publish_time: None,
            })
        })
        .await
        .map(drop)
    }

    /// Moves the subscription to the first entry published at or after `millis`, assuming ordered publish times.
    /// The broker then closes the consumer.
    pub async fn seek_time(&self, millis: u64) -> Result<()> {
        self.request(|Handle { id, request_id }| {
            Command::Seek(Seek { consumer_id: id, request_id, message_id: None, publish_time: Some(millis) })
        })
        .await
        .map(drop)
    }

    /// Deletes the subscription.
    pub async fn unsubscribe(&self) -> Result<()> {
        self.request(Command::Unsubscribe).await?;
        self.connection.remove(self.id);
        Ok(())
    }

    /// Waits until the broker has closed the consumer. A failure is ignored: a failed connection closes it too.
    pub async fn close(self) {
        if self.connection.remove(self.id) {
            let _ = self.request(Command::CloseConsumer).await;
        }
    }

    async fn request(&self, create_command: impl FnOnce(Handle) -> Command) -> Result<Command> {
        self.connection.request(self.timeout, |request_id| create_command(Handle { id: self.id, request_id })).await
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        if self.connection.remove(self.id) {
            self.connection.send(&Command::CloseConsumer(Handle { id: self.id, request_id: generate_id() }));
        }
    }
}
