//! The typed configuration of scans and streams.

use std::{collections::BTreeSet, num::NonZero, sync::Arc, time::Duration};

use crate::{Bound, DeadLetterQueue};

/// Each thread has its own connections and buffers, so more threads cost memory and gain little.
const MAX_DEFAULT_THREADS: usize = 4;

/// Which range a [`Scanner`](crate::Scanner) reads, and how much at a time. Each field names its option.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ScanConfig {
    /// `startingOffsets`, `since`, `last` and the like.
    pub start: Option<Bound>,
    /// `endingOffsets`, `until` and the like.
    pub end: Option<Bound>,
    /// `startingOffsetsByTimestampStrategy=latest`: a start time with no later message resolves to the end position.
    pub falls_back_to_latest: bool,
    /// `maxClockSkew`: how far timestamps may be out of order within a partition.
    pub max_clock_skew: Option<Duration>,
    /// `limit`: the maximum number of rows.
    pub limit: Option<u64>,
    /// `partitions`: the indexes to read in each topic. A non-partitioned Pulsar topic counts as partition 0.
    pub partitions: Option<BTreeSet<i32>>,
    /// `key`: only messages with this key become rows.
    pub key: Option<String>,
    /// `deadLetterTopic`: it receives the messages at which `FAILFAST` would stop.
    pub dead_letter_queue: Option<Arc<dyn DeadLetterQueue>>,
    /// `failOnDataLoss`.
    pub fails_on_data_loss: bool,
    /// `waitingForNonExistedTopic`.
    pub waits_for_topics: bool,
    /// `threads`.
    pub thread_count: usize,
    /// `pollTimeoutMs`: the time without progress after which a fetch fails.
    pub poll_timeout: Duration,
    /// `fetchOffset.numRetries`: the number of lookups before a missing topic or a decreased end offset is reported.
    pub max_lookup_attempts: u32,
    /// `fetchOffset.retryIntervalMs`.
    pub retry_interval: Duration,
    /// `partition.metadata.cache.ttl.ms`: the minimum time between a stream's partition listings.
    pub listing_ttl: Duration,
    /// `minPartitions`.
    pub min_splits: Option<u64>,
    /// `maxRecordsPerPartition`.
    pub max_split_offsets: Option<u64>,
    /// `maxOffsetsPerTrigger`.
    pub max_trigger_offsets: Option<u64>,
    /// `minOffsetsPerTrigger`.
    pub min_trigger_offsets: Option<u64>,
    /// `maxTriggerDelay`.
    pub max_trigger_delay: Duration,
    /// `maxBytesPerTrigger`.
    pub max_trigger_bytes: Option<u64>,
    /// The name of a configured option that applies only to streams. A bounded read rejects it.
    pub stream_only_option: Option<&'static str>,
}

impl Default for ScanConfig {
    fn default() -> Self {
        Self {
            start: None,
            end: None,
            falls_back_to_latest: false,
            max_clock_skew: None,
            limit: None,
            partitions: None,
            key: None,
            dead_letter_queue: None,
            fails_on_data_loss: true,
            waits_for_topics: false,
            thread_count: std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_DEFAULT_THREADS),
            poll_timeout: Duration::from_mins(2),
            max_lookup_attempts: 1,
            retry_interval: Duration::from_secs(1),
            listing_ttl: Duration::ZERO,
            min_splits: None,
            max_split_offsets: None,
            max_trigger_offsets: None,
            min_trigger_offsets: None,
            max_trigger_delay: Duration::from_mins(15),
            max_trigger_bytes: None,
            stream_only_option: None,
        }
    }
}
