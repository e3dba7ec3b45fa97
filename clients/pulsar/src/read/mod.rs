//! Blocking reads of position ranges, position lookups and durable subscriptions.

mod backlog;
mod chunk_index;
mod lookup;
mod range;
mod range_reader;
mod subscription;
mod summary;

use std::fmt;

pub use backlog::Acknowledged;
use chunk_index::ChunkIndex;
pub use lookup::PositionQuery;
use parking_lot::Mutex;
pub use range::{DataLoss, DeliveredEntry, LossKind, ReadEvent, ReadRange};
pub use range_reader::RangeReader;
pub use subscription::{Cursor, SubscriptionState};
pub use summary::PartitionSummary;

use crate::{BlockingClient, Pool, Subscription, TopicName, wire::EntryId};

/// Separates the prefix from the random suffix in the subscription name of a reader.
pub const READER_NAME_INFIX: &str = "-reader-";

/// The configuration of a [`ReadSession`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ReaderOptions {
    /// The prefix of the readers' subscription names. The default is `colstream`.
    pub subscription_prefix: String,
    /// The consumer name in the broker's statistics.
    pub consumer_name: Option<String>,
    /// Whether to read the compacted view of each topic.
    pub reads_compacted: bool,
    /// The flow permits of each reader, from 1 to 2^24. Memory use is bounded separately, by bytes.
    pub permit_count: u32,
}

/// The shared state of all reads of one source: idle connections, and the known spans of chunked messages.
///
/// [`RangeReader`] has an example.
pub struct ReadSession {
    options: ReaderOptions,
    /// The pools that no [`RangeReader`] is using.
    idle_pools: Mutex<Vec<Pool>>,
    probes: lookup::ProbeCache,
    chunk_index: ChunkIndex,
    /// Dropped last, so that the runtime outlives the consumers.
    client: BlockingClient,
}

impl Default for ReaderOptions {
    fn default() -> Self {
        Self {
            subscription_prefix: "colstream".to_owned(),
            consumer_name: None,
            reads_compacted: false,
            permit_count: 200_000,
        }
    }
}

impl ReadSession {
    /// Returns a session, which connects on first use.
    pub fn new(client: BlockingClient, mut options: ReaderOptions) -> Self {
        options.permit_count = options.permit_count.clamp(1, 1 << 24);
        Self {
            options,
            idle_pools: Mutex::default(),
            probes: Mutex::default(),
            chunk_index: ChunkIndex::default(),
            client,
        }
    }

    /// Returns the session's client.
    pub fn client(&self) -> &BlockingClient {
        &self.client
    }

    /// Returns a non-durable subscription with a unique name, which does not read the compacted view.
    fn create_reader(&self, partition: &TopicName, start: EntryId) -> Subscription {
        let name = format!("{}{READER_NAME_INFIX}{}", self.options.subscription_prefix, uuid::Uuid::new_v4().simple());
        Subscription { start: Some(start), ..self.create_durable(partition, &name) }
    }

    fn create_durable(&self, partition: &TopicName, name: &str) -> Subscription {
        Subscription {
            consumer_name: self.options.consumer_name.clone(),
            ..Subscription::new_durable(partition.to_full_name(), name.to_owned())
        }
    }
}

impl fmt::Debug for ReadSession {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadSession")
            .field("options", &self.options)
            .field("client", &self.client)
            .finish_non_exhaustive()
    }
}
