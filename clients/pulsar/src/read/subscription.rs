//! Durable subscriptions, which retain the messages that a stream has not read.
//!
//! A subscription is acknowledged up to the entry before the stream's position, and never past the first chunk of a
//! message that ends later. A consumer is attached only for the duration of each operation.

use colstream_transport::Cancellation;

use super::{Acknowledged, ReadSession};
use crate::{Consumer, Error, ErrorKind, Position, Result, Subscription, TopicName, wire::EntryId};

/// How a subscription was used before the session's first [commit](ReadSession::commit_positions) to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SubscriptionState {
    /// The stream creates it. It only moves forward.
    New,
    /// It may exist, but the stream has not used it. It moves backward if it is ahead of the position.
    Adopted,
    /// A previous run of the stream used it. Readers start at its position, which may be the start of a chunked message.
    Resumed,
}

/// The progress of a durable subscription in one partition.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Cursor {
    /// This entry and all earlier ones are acknowledged.
    pub mark_delete: EntryId,
    /// The number of entries that are not acknowledged, unless all after `mark_delete` are known to be.
    pub backlog_size: Option<u64>,
}

impl ReadSession {
    /// Returns the cursor of the subscription `name` in each partition that has it. It fails while a consumer is attached.
    pub fn find_cursors(
        &self,
        name: &str,
        partitions: &[TopicName],
        cancellation: &Cancellation,
    ) -> Result<Vec<Option<Cursor>>> {
        let inspect = async |consumer: &Consumer| {
            let (positions, backlog_size) = tokio::try_join!(consumer.get_positions(), consumer.get_backlog_size())?;
            Ok(Some(Cursor { mark_delete: positions.mark_delete, backlog_size: Some(backlog_size) }))
        };
        self.client.run_each(partitions, cancellation, async |partition| {
            if !self.has_subscription(name, partition).await? {
                return Ok(None);
            }
            let result = self.client.inner.with_consumer(&self.create_durable(partition, name), &inspect).await;
            result.map_err(|error| add_subscription_context(error, name, partition))
        })
    }

    /// Moves the subscription `name` to the position of each partition, and creates it where it is missing.
    pub fn commit_positions(
        &self,
        name: &str,
        positions: &[(TopicName, Position)],
        state: SubscriptionState,
        cancellation: &Cancellation,
    ) -> Result<()> {
        self.client.run_each(positions, cancellation, async |(partition, position)| {
            let commit = async |consumer: &Consumer| self.commit_position(consumer, partition, *position, state).await;
            match self.client.inner.with_consumer(&self.create_durable(partition, name), commit).await {
                // A partition that the broker has not created yet has no messages to retain.
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                result => result.map_err(|error| add_subscription_context(error, name, partition)),
            }
        })?;
        Ok(())
    }

    /// Deletes the subscription `name` from `partitions`, and returns true if any of them had it.
    pub fn delete_subscription(
        &self,
        name: &str,
        partitions: &[TopicName],
        cancellation: &Cancellation,
    ) -> Result<bool> {
        let existed = self.client.run_each(partitions, cancellation, async |partition| {
            let exists = self.has_subscription(name, partition).await?;
            if exists {
                let subscription = self.create_durable(partition, name);
                let result = self.client.inner.with_consumer(&subscription, Consumer::unsubscribe).await;
                result.map_err(|error| error.with_topic(partition))?;
            }
            Ok(exists)
        })?;
        Ok(existed.contains(&true))
    }

    /// Returns the mark-delete position of the subscription `name`, if it exists.
    pub fn get_mark_delete(
        &self,
        name: &str,
        partition: &TopicName,
        cancellation: &Cancellation,
    ) -> Result<Option<EntryId>> {
        self.inspect_subscription(name, partition, cancellation, async |subscription| {
            Ok(self.client.inner.with_consumer(subscription, Consumer::get_positions).await?.mark_delete)
        })
    }

    /// Returns the messages that the subscription `name` has acknowledged, if it exists.
    pub fn find_acknowledged(
        &self,
        name: &str,
        partition: &TopicName,
        cancellation: &Cancellation,
    ) -> Result<Option<Acknowledged>> {
        self.inspect_subscription(name, partition, cancellation, async |subscription| {
            self.client.inner.find_acknowledged(subscription).await
        })
    }

    async fn commit_position(
        &self,
        consumer: &Consumer,
        partition: &TopicName,
        position: Position,
        state: SubscriptionState,
    ) -> Result<()> {
        let next = if position.is_in_empty_ledger() { position.entry().offset_by(1) } else { position.entry() };
        if !self.chunk_index.is_tracked(partition) {
            let first_unacknowledged = consumer.get_positions().await?.mark_delete.offset_by(1);
            if state == SubscriptionState::Adopted && first_unacknowledged > next {
                consumer.seek(next).await?;
            }
            let unscanned = (state == SubscriptionState::Resumed).then_some((first_unacknowledged, next));
            self.chunk_index.track(partition, unscanned);
            if first_unacknowledged >= next {
                return Ok(());
            }
        }
        let first_retained = self.chunk_index.find_first_chunk(partition, next).unwrap_or(next);
        self.chunk_index.remove_before(partition, next);
        if first_retained == EntryId::EARLIEST {
            return Ok(());
        }
        consumer.acknowledge_through(first_retained.offset_by(-1)).await
    }

    /// Runs `operation` on the subscription `name` if it exists.
    fn inspect_subscription<T>(
        &self,
        name: &str,
        partition: &TopicName,
        cancellation: &Cancellation,
        operation: impl AsyncFnOnce(&Subscription) -> Result<T>,
    ) -> Result<Option<T>> {
        self.client.block_on(cancellation, async {
            if !self.has_subscription(name, partition).await? {
                return Ok(None);
            }
            let result = operation(&self.create_durable(partition, name)).await;
            result.map(Some).map_err(|error| add_subscription_context(error, name, partition))
        })
    }

    /// Subscribing would create the subscription, so this attaches a reader, which fails if the name is in use.
    async fn has_subscription(&self, name: &str, partition: &TopicName) -> Result<bool> {
        let reader = Subscription { start: Some(EntryId::LATEST), ..self.create_durable(partition, name) };
        let Err(error) = self.client.inner.with_consumer(&reader, async |_| Ok(())).await else { return Ok(false) };
        match error.kind() {
            ErrorKind::NotFound => Ok(false),
            ErrorKind::NotAllowed | ErrorKind::Busy => Ok(true),
            _ => Err(error.with_topic(partition)),
        }
    }
}

fn add_subscription_context(error: Error, name: &str, partition: &TopicName) -> Error {
    if error.kind() != ErrorKind::SubscriptionNotFound {
        return error.with_context(format_args!("subscription `{name}`")).with_topic(partition);
    }
    let reason = format!(
        "subscription `{name}` does not exist, and the broker has `allowAutoSubscriptionCreation=false`; \
         create it with `pulsar-admin topics create-subscription --subscription {name} --messageId earliest {}`",
        partition.base
    );
    Error::new(ErrorKind::SubscriptionNotFound, reason).with_source(error).with_topic(partition)
}
