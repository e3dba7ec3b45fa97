//! Turns the configuration and a scan request into a plan: one output schema, and the splits to read.

mod bound;
mod filter;
mod loss;
mod range;
mod rate;
mod request;
mod splitting;
mod tail;

use std::ops::Range;

pub use bound::{Bound, OffsetSpec};
pub use filter::{Expression, Pushdown};
pub(crate) use rate::limit_offsets;
pub use request::{Predicate, ScanRequest};
use serde::{Deserialize, Serialize};

use crate::{Partition, Position, SchemaSnapshot};

/// A planned read. It contains no secret, and any source with the same configuration can read its splits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Plan {
    /// The schemas that determine the columns.
    pub snapshot: SchemaSnapshot,
    /// The ranges to read. Any subset of them has the same columns.
    pub splits: Vec<Split>,
    /// The maximum number of rows that a reader returns.
    pub limit: Option<u64>,
}

impl Plan {
    /// Returns an upper bound of the number of messages, if the positions are offsets.
    pub fn count_offsets(&self) -> Option<u64> {
        let count = |split: &Split| split.end.offset().and(split.start.distance_to(split.end));
        Some(self.splits.iter().map(count).sum::<Option<u64>>()?.min(self.limit.unwrap_or(u64::MAX)))
    }

    /// Creates a plan with no limit.
    pub fn new(snapshot: SchemaSnapshot, splits: Vec<Split>) -> Self {
        Self { snapshot, splits, limit: None }
    }
}

/// A range of one partition.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Split {
    /// The partition.
    #[serde(flatten)]
    pub partition: Partition,
    /// The id that the topic had when the split was planned, so that a recreated topic is not read in its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic_id: Option<String>,
    /// The inclusive start position.
    pub start: Position,
    /// The exclusive end position.
    pub end: Position,
    /// `start` was resolved from `earliest`, and not requested as a particular position.
    pub is_from_earliest: bool,
    /// Messages with a timestamp outside this range, in milliseconds, are skipped.
    pub(crate) time_range: Range<i64>,
    /// Messages without a timestamp are skipped too, because their null column satisfies no predicate.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) requires_timestamp: bool,
    /// Sorted ranges that are skipped, because `predefinedSubscription` has acknowledged them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) acknowledged: Vec<Range<Position>>,
}

impl Split {
    /// Creates a split that contains every message from `start` to `end`.
    pub fn new(partition: Partition, start: Position, end: Position) -> Self {
        Self {
            partition,
            topic_id: None,
            start,
            end,
            is_from_earliest: false,
            time_range: i64::MIN..i64::MAX,
            requires_timestamp: false,
            acknowledged: Vec::new(),
        }
    }

    /// Creates a split of a micro-batch, which skips messages with a timestamp before `min_time`.
    pub(crate) fn for_stream(partition: Partition, start: Position, end: Position, min_time: Option<i64>) -> Self {
        let time_range = min_time.unwrap_or(i64::MIN)..i64::MAX;
        // A stream reaches the start of a ledger only by skipping deleted ledgers, which it has checked for loss.
        let start = if end.is_ledger_start() { end } else { start };
        Self { is_from_earliest: start == Position::Earliest, time_range, ..Self::new(partition, start, end) }
    }

    /// Returns true unless a message with this `timestamp` is skipped.
    #[inline]
    pub fn includes_timestamp(&self, timestamp: i64) -> bool {
        self.time_range.start <= timestamp
            && (timestamp < self.time_range.end || self.time_range.end == i64::MAX)
            && (timestamp != -1 || !self.requires_timestamp)
    }

    /// Returns true if it may skip a message between its start and its end.
    pub(crate) fn has_filter(&self) -> bool {
        self.time_range != (i64::MIN..i64::MAX) || self.requires_timestamp || !self.acknowledged.is_empty()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.start >= self.end
    }

    pub(crate) fn with_topic_id(self, topic_id: Option<&str>) -> Self {
        Self { topic_id: topic_id.map(str::to_owned), ..self }
    }

    /// Skips the messages in the sorted ranges `acknowledged`.
    pub(crate) fn with_acknowledged(self, acknowledged: &[Range<Position>]) -> Self {
        let overlapping = acknowledged.iter().filter(|range| range.start < self.end && self.start < range.end);
        Self { acknowledged: overlapping.cloned().collect(), ..self }
    }

    #[inline]
    pub(crate) fn is_acknowledged(&self, position: Position) -> bool {
        !self.acknowledged.is_empty() && {
            let index = self.acknowledged.partition_point(|range| range.end <= position);
            self.acknowledged.get(index).is_some_and(|range| range.start <= position)
        }
    }
}
