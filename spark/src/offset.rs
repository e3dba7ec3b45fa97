//! The offset that Spark stores in its checkpoint for each micro-batch, in our format or in that of a JVM connector.

use std::{collections::BTreeMap, ops::Range};

use colstream::{CheckpointState, Error, ErrorKind, Partition, Position, Result};
use colstream_engine::{BrokerKind, bail};
use serde::Serialize;
use serde_json::Value;

use crate::json::to_json;

/// The field that distinguishes our offsets from those of other sources.
const MARKER_FIELD: &str = "colstream";

pub(crate) type Positions = Vec<(Partition, Position)>;
/// The positions before and after a stored message id or offset. It is `None` for Pulsar's id `latest`.
pub(crate) type IdRange = Option<Range<Position>>;

pub(crate) enum Offset {
    State(Box<StateOffset>),
    /// The next positions, from the format of Spark's Kafka connector or of pulsar-spark.
    Positions(Positions),
}

/// Our own format.
#[derive(Clone, PartialEq, Serialize)]
pub(crate) struct StateOffset {
    /// The end of the micro-batch. Its format version is that of the offset.
    #[serde(rename = "colstream")]
    pub(crate) end: CheckpointState,
    /// The start of the query, in its first offset only. Spark does not store the initial offset.
    #[serde(rename = "first", skip_serializing_if = "Option::is_none")]
    pub(crate) initial: Option<CheckpointState>,
}

impl StateOffset {
    /// Returns `None` if another source wrote `text`.
    pub(crate) fn parse(text: &str) -> Result<Option<Self>> {
        let Ok(Value::Object(mut fields)) = serde_json::from_str(text) else { return Ok(None) };
        // In Spark's Kafka format, the field could be a topic.
        let Some(end) = fields.remove(MARKER_FIELD).filter(|state| state["version"].is_number()) else {
            return Ok(None);
        };
        let initial = fields.remove("first").map(CheckpointState::from_json).transpose()?;
        Ok(Some(Self { end: CheckpointState::from_json(end)?, initial }))
    }
}

/// Returns the format version of one of our offsets.
pub(crate) fn find_format_version(text: &str) -> Option<u64> {
    serde_json::from_str::<Value>(text).ok()?[MARKER_FIELD]["version"].as_u64()
}

impl Offset {
    pub(crate) fn parse(text: &str, kind: BrokerKind) -> Result<Self> {
        if let Some(offset) = StateOffset::parse(text)? {
            return Ok(Self::State(offset.into()));
        }
        let mut positions = Vec::new();
        for (partition, range) in parse_connector_offset(text, kind)? {
            let Some(range) = range else { bail!(Checkpoint, "invalid checkpoint: {partition} has the id `latest`") };
            positions.push((partition, range.end));
        }
        Ok(Self::Positions(positions))
    }
}

/// Spark's Kafka connector stores the next offsets, and pulsar-spark stores the last message ids.
pub(crate) fn parse_connector_offset(text: &str, kind: BrokerKind) -> Result<BTreeMap<Partition, IdRange>> {
    let ranges = match kind {
        BrokerKind::Kafka => parse_kafka_offset(text),
        BrokerKind::Pulsar => colstream::parse_pulsar_offsets(text),
    };
    ranges.ok_or_else(|| {
        Error::new(ErrorKind::Checkpoint, format_args!("`{text:.200}` is not the offset of a {kind} source"))
            .with_hint("use a new checkpoint")
    })
}

pub(crate) fn parse_kafka_offset(text: &str) -> Option<BTreeMap<Partition, IdRange>> {
    let mut ranges = BTreeMap::new();
    for (topic, offsets) in serde_json::from_str::<BTreeMap<String, BTreeMap<i32, u64>>>(text).ok()? {
        for (index, offset) in offsets {
            let next = Position::Offset(offset.try_into().ok()?);
            ranges.insert(Partition::new(&topic, index), Some(next..next));
        }
    }
    Some(ranges)
}

/// Formats `positions` as Spark's Kafka connector does.
pub(crate) fn format_kafka_offset(positions: &[(Partition, Position)]) -> String {
    let mut topics = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (partition, next) in positions {
        topics.entry(&partition.topic).or_default().insert(partition.index, next.offset());
    }
    to_json(&topics)
}
