//! What a topic contains.

use std::sync::Arc;

use arrow_array::temporal_conversions::timestamp_ms_to_datetime;
use serde::{Serialize, Serializer};

use super::{Extent, VersionReport};
use crate::{Partition, Position, Result, Scanner, Split};

/// The sums over some partitions. In JSON, times are in RFC 3339.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Totals {
    /// The number of messages.
    pub message_count: u64,
    /// The count is estimated: on Kafka from offsets, and on Pulsar from a sample, as is the size.
    pub is_estimate: bool,
    /// The number of Kafka offsets or Pulsar entries.
    pub entry_count: u64,
    /// The stored size, without replicas, if the broker reports it.
    pub byte_count: Option<u64>,
    /// The timestamp of the first message, in milliseconds.
    #[serde(serialize_with = "serialize_time")]
    pub first_time: Option<i64>,
    /// The timestamp of the newest message.
    #[serde(serialize_with = "serialize_time")]
    pub last_time: Option<i64>,
}

/// The messages of one partition. In JSON, a position is an offset or `ledger:entry:index`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PartitionReport {
    /// The partition.
    #[serde(flatten)]
    pub partition: Partition,
    /// The position of the first message.
    #[serde(serialize_with = "serialize_position")]
    pub start: Position,
    /// The position after the last message. In JSON, the end of a Pulsar entry is `ledger:entry`.
    #[serde(serialize_with = "serialize_position")]
    pub end: Position,
    /// Its counts and times.
    #[serde(flatten)]
    pub totals: Totals,
}

/// The result of [`Scanner::describe`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Description {
    /// The full names of the selected topics.
    pub topics: Vec<Arc<str>>,
    /// The number of partitions, where a non-partitioned Pulsar topic has one.
    pub partition_count: usize,
    /// The sums over all partitions.
    #[serde(flatten)]
    pub totals: Totals,
    /// The format of the latest schema, or else the one that the first values appear to have.
    pub format: Option<String>,
    /// The versions of the value's schema, oldest first.
    pub schema_versions: Vec<VersionReport>,
    /// The versions of the key's schema, oldest first.
    pub key_schema_versions: Vec<VersionReport>,
    /// The partitions, in order.
    pub partitions: Vec<PartitionReport>,
}

impl Totals {
    /// Adds up `partitions`.
    pub fn from_partitions(partitions: &[PartitionReport]) -> Self {
        let parts = || partitions.iter().map(|report| &report.totals);
        Self {
            message_count: parts().map(|part| part.message_count).sum(),
            is_estimate: parts().any(|part| part.is_estimate),
            entry_count: parts().map(|part| part.entry_count).sum(),
            byte_count: parts().map(|part| part.byte_count).sum(),
            first_time: parts().filter_map(|part| part.first_time).min(),
            last_time: parts().filter_map(|part| part.last_time).max(),
        }
    }
}

impl PartitionReport {
    pub(super) fn new(partition: Partition, extent: &Extent) -> Self {
        let &Extent { start, end, entry_count, message_count, is_estimate, byte_count, first_time, last_time } = extent;
        let totals = Totals { message_count, is_estimate, entry_count, byte_count, first_time, last_time };
        Self { partition, start, end, totals }
    }
}

impl Scanner {
    /// Measures the selected partitions. With no topic option, those are the partitions of [`Self::list_topics`].
    pub fn measure_partitions(&self) -> Result<Vec<PartitionReport>> {
        let requests: Vec<_> =
            self.list_existing()?.partitions.into_iter().map(|(partition, _)| (partition, None)).collect();
        let extents = self.measure_extents(&requests)?;
        Ok(requests
            .into_iter()
            .zip(&extents)
            .map(|((partition, _), extent)| PartitionReport::new(partition, extent))
            .collect())
    }

    /// Describes the partitions and the schemas of the selected topics.
    pub fn describe(&self) -> Result<Description> {
        self.decode_config.check_topic_selected()?;
        let partitions = self.measure_partitions()?;
        let mut topics: Vec<_> = partitions.iter().map(|report| report.partition.topic.clone()).collect();
        topics.dedup();
        let sample_range = partitions.iter().find(|report| report.totals.message_count > 0).map(|report| Split {
            is_from_earliest: true,
            ..Split::new(report.partition.clone(), report.start, report.end)
        });
        let schemas = self.describe_schemas(&topics, sample_range)?;
        Ok(Description {
            topics,
            partition_count: partitions.len(),
            totals: Totals::from_partitions(&partitions),
            format: schemas.format,
            schema_versions: schemas.versions.value,
            key_schema_versions: schemas.versions.key,
            partitions,
        })
    }
}

#[expect(clippy::ref_option, reason = "serde passes a reference to the field")]
fn serialize_time<S: Serializer>(millis: &Option<i64>, serializer: S) -> Result<S::Ok, S::Error> {
    let time = millis.and_then(timestamp_ms_to_datetime);
    time.map(|time| time.format("%Y-%m-%dT%H:%M:%S%.3fZ").to_string()).serialize(serializer)
}

fn serialize_position<S: Serializer>(position: &Position, serializer: S) -> Result<S::Ok, S::Error> {
    match *position {
        Position::Earliest => serializer.serialize_none(),
        Position::Offset(offset) => serializer.serialize_i64(offset),
        Position::Message { .. } => serializer.serialize_str(&position.format_id()),
    }
}
