//! The contents of a checkpoint, and its JSON format.

use std::{collections::BTreeMap, fmt::Display, ops::Range};

use serde::{Deserialize, Serialize};

use crate::{BrokerKind, Error, ErrorKind, Partition, Position, Result, bail, decode::InferredTypes};

/// Version 1 has no `inferredTypes` and `acknowledged`, so it is read as version 2 without them.
const FORMAT_VERSION: u64 = 2;

/// The identity and the positions of a stream, as a checkpoint stores them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CheckpointState {
    pub(super) version: u64,
    pub(crate) id: String,
    pub(crate) broker: BrokerKind,
    /// The Pulsar subscription or the Kafka group to which the positions are committed.
    #[serde(rename = "holder")]
    pub(crate) subscription: Option<String>,
    /// The [`PartitionState::min_time`] of partitions that are discovered later.
    #[serde(rename = "since")]
    pub(crate) min_time: Option<i64>,
    #[serde(with = "partition_list")]
    pub(crate) partitions: BTreeMap<Partition, PartitionState>,
    /// The sink's identifier of the last committed transaction.
    #[serde(rename = "receipt")]
    pub(crate) commit_token: Option<String>,
    #[serde(default, skip_serializing_if = "InferredTypes::is_empty")]
    pub(crate) inferred_types: InferredTypes,
    /// The [`Instance`](crate::Instance) that saved it, in a store that has no lock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) instance: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PartitionState {
    pub(crate) next: Position,
    pub(crate) topic_id: Option<String>,
    /// Messages with an earlier timestamp are skipped.
    #[serde(rename = "since")]
    pub(crate) min_time: Option<i64>,
    /// Sorted ranges after `next` that `predefinedSubscription` had acknowledged individually when the stream started.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) acknowledged: Vec<Range<Position>>,
}

impl PartitionState {
    pub(crate) fn new(next: Position) -> Self {
        Self { next, topic_id: None, min_time: None, acknowledged: Vec::new() }
    }
}

impl CheckpointState {
    pub(crate) fn new(broker: BrokerKind, min_time: Option<i64>) -> Self {
        Self {
            version: FORMAT_VERSION,
            id: generate_id(),
            broker,
            subscription: None,
            min_time,
            partitions: BTreeMap::new(),
            commit_token: None,
            inferred_types: InferredTypes::default(),
            instance: None,
        }
    }

    /// Parses and validates the JSON text of any format version.
    pub fn parse(text: &str) -> Result<Self> {
        Self::from_json(serde_json::from_str(text).map_err(|error| create_format_error(&error).with_source(error))?)
    }

    /// Validates the JSON of any format version.
    pub fn from_json(json: serde_json::Value) -> Result<Self> {
        if let Some(version) = json["version"].as_u64()
            && !(1..=FORMAT_VERSION).contains(&version)
        {
            bail!(Checkpoint, "format version {version} is not supported; upgrade colstream");
        }
        let state: Self =
            serde_json::from_value(json).map_err(|error| create_format_error(&error).with_source(error))?;
        // The id becomes part of file names.
        if !state.id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(create_format_error("the stream id is not hexadecimal"));
        }
        for (partition, PartitionState { next, .. }) in &state.partitions {
            if !state.broker.is_valid_position(*next) {
                return Err(create_format_error(format_args!("{next} is not a {} position", state.broker))
                    .with_partition(partition));
            }
        }
        Ok(Self { version: FORMAT_VERSION, ..state })
    }

    /// Creates the state of a new stream at `positions`, such as those that another program has stored.
    pub fn from_positions(broker: BrokerKind, positions: impl IntoIterator<Item = (Partition, Position)>) -> Self {
        Self::new(broker, None).with_positions(positions)
    }

    /// Returns the JSON that [`Self::parse`] accepts.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).unwrap_or_else(|error| unreachable!("a state has only string keys: {error}"))
    }

    /// Returns the id of the stream.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Returns the sink's identifier of the last committed transaction.
    pub fn commit_token(&self) -> Option<&str> {
        self.commit_token.as_deref()
    }

    /// Returns a copy with another [`Self::commit_token`].
    #[must_use]
    pub fn with_commit_token(&self, token: Option<&str>) -> Self {
        Self { commit_token: token.map(str::to_owned), ..self.clone() }
    }

    /// Returns true if `other` is a state of the same stream.
    pub fn has_same_id(&self, other: &Self) -> bool {
        self.id == other.id
    }

    /// Returns the kind of broker that the stream reads.
    pub fn broker_kind(&self) -> BrokerKind {
        self.broker
    }

    /// Returns the Pulsar subscription or the Kafka group to which the positions are committed.
    pub fn subscription(&self) -> Option<&str> {
        self.subscription.as_deref()
    }

    /// Records that the subscription has been deleted.
    pub fn clear_subscription(&mut self) {
        self.subscription = None;
    }

    /// Returns the sorted partitions.
    pub fn partitions(&self) -> Vec<Partition> {
        self.partitions.keys().cloned().collect()
    }

    /// Returns the position of the next message of each partition.
    pub fn positions(&self) -> Vec<(Partition, Position)> {
        self.partitions.iter().map(|(partition, state)| (partition.clone(), state.next)).collect()
    }

    /// Returns a state of the same stream that has exactly the partitions of `positions`.
    #[must_use]
    pub fn with_positions(&self, positions: impl IntoIterator<Item = (Partition, Position)>) -> Self {
        let to_entry = |(partition, next)| {
            let stored = self.partitions.get(&partition).cloned().unwrap_or_else(|| PartitionState::new(next));
            (partition, PartitionState { next, ..stored })
        };
        Self { partitions: positions.into_iter().map(to_entry).collect(), ..self.clone() }
    }

    /// Adds the partitions that only `other` has.
    pub fn add_partitions(&mut self, other: &Self) {
        for (partition, state) in &other.partitions {
            self.partitions.entry(partition.clone()).or_insert_with(|| state.clone());
        }
    }

    pub(crate) fn get_position(&self, partition: &Partition) -> Option<Position> {
        Some(self.partitions.get(partition)?.next)
    }

    pub(crate) fn set_position(&mut self, partition: &Partition, next: Position) {
        if let Some(state) = self.partitions.get_mut(partition) {
            state.next = next;
        }
    }
}

fn create_format_error(reason: impl Display) -> Error {
    Error::new(ErrorKind::Checkpoint, format_args!("invalid checkpoint: {reason}"))
}

/// Returns 16 random hexadecimal digits, the format of stream ids in checkpoints and file names.
pub fn generate_id() -> String {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    format!("{:016x}", high ^ low)
}

/// Stores the partition map as a list, because JSON object keys must be strings.
mod partition_list {
    use serde::{Deserializer, Serializer};

    use super::{BTreeMap, Deserialize, Partition, PartitionState, Serialize};

    type PartitionMap = BTreeMap<Partition, PartitionState>;

    #[derive(Serialize, Deserialize)]
    struct Entry {
        #[serde(flatten)]
        partition: Partition,
        #[serde(flatten)]
        state: PartitionState,
    }

    pub(super) fn serialize<S: Serializer>(map: &PartitionMap, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(map.clone().into_iter().map(|(partition, state)| Entry { partition, state }))
    }

    pub(super) fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<PartitionMap, D::Error> {
        Ok(Vec::<Entry>::deserialize(deserializer)?.into_iter().map(|entry| (entry.partition, entry.state)).collect())
    }
}
