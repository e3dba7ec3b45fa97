//! The interface between the engine and a broker adapter.

use std::{fmt, ops::Range, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{Extent, GroupPosition, Partition, Position, RawBatchBuilder, Result, Split, Stop, inspect};

/// The selected topics of one cluster. Every difference between brokers is a method or a [`Capabilities`] field.
///
/// A *subscription* is the name under which the broker stores a stream's positions: a Pulsar subscription or a Kafka
/// consumer group.
pub trait Broker: Send + Sync {
    /// Returns the broker's constant properties.
    fn capabilities(&self) -> Capabilities;

    /// Lists the selected partitions.
    fn list_partitions(&self, stop: &Stop) -> Result<Listing>;

    /// Returns true if `partition` would be listed if it existed.
    fn is_selected(&self, partition: &Partition) -> bool;

    /// Returns one position for each entry of `requests`. It is `None` only for a [`Seek::Time`] with no later message.
    fn resolve_positions(&self, requests: &[(Partition, Seek)], stop: &Stop) -> Result<Vec<Option<Position>>>;

    /// Returns the position after the last message, including those of open transactions, if the broker reports it.
    fn fetch_uncommitted_end(&self, _partition: &Partition, _stop: &Stop) -> Result<Option<Position>> {
        Ok(None)
    }

    /// Starts to fetch `splits`, which are in distinct partitions.
    fn fetch(self: Arc<Self>, splits: &[Split], stop: &Stop) -> Result<Box<dyn Fetcher>>;

    /// Waits up to `timeout` for a message at one of `end_positions`, and returns true if there may be one.
    ///
    /// A broker that cannot wait returns false at once, and is polled.
    fn wait_for_messages(
        &self,
        _end_positions: &[(&Partition, Position)],
        _timeout: Duration,
        _stop: &Stop,
    ) -> Result<bool> {
        Ok(false)
    }

    /// Returns the subscription of the stream `stream_id`, or `None` if it commits no positions to the broker.
    fn get_subscription_name(&self, stream_id: &str) -> Option<String>;

    /// Moves `subscription` to `positions`, and creates it where it does not exist.
    fn commit_offsets(
        &self,
        subscription: &str,
        positions: &[(Partition, Position)],
        state: SubscriptionState,
        stop: &Stop,
    ) -> Result<()>;

    /// Deletes `subscription`, and returns true if one of `partitions` had it.
    fn delete_subscription(&self, _subscription: &str, _partitions: &[Partition], _stop: &Stop) -> Result<bool> {
        Ok(false)
    }

    /// Returns the position of the subscription that the user configured as the starting point, if there is one.
    fn fetch_committed_offset(&self, _partition: &Partition, _stop: &Stop) -> Result<Option<CommittedOffset>> {
        Ok(None)
    }

    /// Returns the broker's record of deleted messages, for positions that do not show how many were deleted.
    fn get_trim_evidence(
        &self,
        _partition: &Partition,
        _subscription: Option<&str>,
        _stop: &Stop,
    ) -> Result<TrimEvidence> {
        Ok(TrimEvidence::default())
    }

    /// Returns the number of offsets or entries from `start` to `end`, if it is known.
    fn measure_distance(&self, _partition: &Partition, start: Position, end: Position, _stop: &Stop) -> Option<u64> {
        start.distance_to(end)
    }

    /// Returns the extent of each partition from its position. Without a position it is that of the whole partition, with
    /// its size and times if the broker reports them.
    fn measure_partitions(&self, requests: &[(Partition, Option<Position>)], stop: &Stop) -> Result<Vec<Extent>> {
        inspect::measure_by_positions(self, requests, stop)
    }

    /// Returns the positions of any consumer group or subscription `name`, in the selected partitions that have one.
    fn fetch_group_positions(&self, _name: &str, _stop: &Stop) -> Result<Vec<GroupPosition>> {
        Ok(Vec::new())
    }
}

/// Fetches the messages of some splits, in the order of each partition.
pub trait Fetcher: Send {
    /// Appends messages until `builder` is full or none is buffered. Waits at most one
    /// [`POLL_INTERVAL`](crate::POLL_INTERVAL) for the first.
    ///
    /// It returns early at a loss, and the next call resumes after that loss.
    fn fill(&mut self, builder: &mut RawBatchBuilder, stop: &Stop) -> Result<Option<Loss>>;

    /// Returns the last error that was retried, which explains a timeout.
    fn last_error(&self) -> Option<String>;
}

/// The constant properties of a broker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Capabilities {
    /// The tag in its checkpoints.
    pub kind: BrokerKind,
    /// The position from which a stream reads a partition that it discovers after its start.
    pub first_position: Position,
    /// A [`Seek::Time`] skips no message at or after the time, even if timestamps are out of order.
    pub has_exact_time_lookup: bool,
    /// A subscription keeps unread messages from deletion, so it belongs to a checkpoint until it is released.
    pub subscription_retains_messages: bool,
}

/// The tag that prevents a checkpoint from being resumed on another kind of broker.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum BrokerKind {
    /// Positions are offsets.
    Kafka,
    /// Positions are message ids.
    Pulsar,
}

impl BrokerKind {
    pub(crate) fn is_valid_position(self, position: Position) -> bool {
        matches!(
            (self, position),
            (Self::Kafka, Position::Offset(0..)) | (Self::Pulsar, Position::Earliest | Position::Message { .. })
        )
    }
}

impl fmt::Display for BrokerKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Whether a subscription is expected to exist.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SubscriptionState {
    /// This may be the stream's first commit.
    New,
    /// The stream has committed to it before.
    Existing,
}

/// The position of an existing subscription.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CommittedOffset {
    /// Every message before it is acknowledged.
    pub position: Position,
    /// Sorted ranges after `position` that are acknowledged too.
    pub acknowledged: Vec<Range<Position>>,
}

/// Each field is the end of an entry, which may have been deleted, or `None` if the broker reports no entry.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TrimEvidence {
    /// The last entry that was written.
    pub last_written: Option<Position>,
    /// The mark-delete position of the stream's subscription, which a TTL or a cleared backlog moves too.
    pub mark_delete: Option<Position>,
}

/// The result of [`Broker::list_partitions`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Listing {
    /// The sorted partitions, each with the topic id that changes when the topic is recreated.
    pub partitions: Vec<(Partition, Option<String>)>,
    /// The selected topics and partitions that do not exist. A whole topic has the index -1.
    pub missing: Vec<Partition>,
}

impl Listing {
    /// Returns the sorted partitions, without their topic ids.
    pub fn get_partitions(&self) -> Vec<Partition> {
        self.partitions.iter().map(|(partition, _)| partition.clone()).collect()
    }

    /// Returns the id of the topic of `partition`, if it is listed with one.
    pub fn get_topic_id(&self, partition: &Partition) -> Option<&str> {
        self.partitions[self.find_index(partition)?].1.as_deref()
    }

    /// Returns true if `partition` is one of the sorted `partitions`.
    pub fn contains(&self, partition: &Partition) -> bool {
        self.find_index(partition).is_some()
    }

    fn find_index(&self, partition: &Partition) -> Option<usize> {
        self.partitions.binary_search_by(|(listed, _)| listed.cmp(partition)).ok()
    }
}

/// A position for [`Broker::resolve_positions`] to look up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Seek {
    /// The position of the oldest retained message.
    Earliest,
    /// The position after the last readable message.
    Latest,
    /// The first message with a timestamp at or after this one, in milliseconds.
    Time(i64),
}

/// The partition of a split no longer contains the split's next message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Loss {
    /// The index of the split.
    pub split: usize,
    /// The partition's new start position, or its new end position if it was truncated.
    pub resume: Position,
    /// What happened to the partition, if the positions do not show it.
    pub reason: Option<String>,
}
