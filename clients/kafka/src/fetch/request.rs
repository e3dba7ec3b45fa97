//! One Fetch request, and the matching of its response.

use std::{collections::HashMap, sync::Arc, time::Duration};

use kafka_protocol::messages::{
    FetchRequest, FetchResponse,
    fetch_request::{FetchPartition, FetchTopic},
    fetch_response::PartitionData,
};
use uuid::Uuid;

use crate::{
    IsolationLevel,
    net::{LATEST_VERSION, to_millis},
    topic::to_wire_string,
};

const MIN_VERSION_WITH_LAST_EPOCH: i16 = 12;
pub(super) const MIN_VERSION_WITH_TOPIC_IDS: i16 = 13;

/// The partitions that are requested from one broker, in the order in which it fills the response.
#[derive(Debug, Default)]
pub(super) struct FetchPlan {
    pub(super) node_id: i32,
    pub(super) entries: Vec<Entry>,
    pub(super) max_bytes: usize,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) range_index: usize,
    pub(super) topic: Arc<str>,
    pub(super) topic_id: Option<Uuid>,
    pub(super) partition: i32,
    pub(super) offset: i64,
    pub(super) leader_epoch: i32,
    /// The leader epoch of the offset before `offset`, with which the broker detects a truncation.
    pub(super) last_fetched_epoch: Option<i32>,
    pub(super) max_bytes: usize,
}

impl FetchPlan {
    pub(super) fn get_max_version(&self) -> i16 {
        if self.entries.iter().all(|entry| entry.topic_id.is_some()) {
            LATEST_VERSION
        } else {
            MIN_VERSION_WITH_TOPIC_IDS - 1
        }
    }

    /// The request opens no fetch session, and does not ask for a follower.
    pub(super) fn build_request(
        &self,
        version: i16,
        isolation_level: IsolationLevel,
        max_wait: Duration,
    ) -> FetchRequest {
        let to_i32 = |bytes: usize| bytes.try_into().unwrap_or(i32::MAX);
        let to_partition = |entry: &Entry| {
            let last_epoch = entry.last_fetched_epoch.filter(|_| version >= MIN_VERSION_WITH_LAST_EPOCH);
            FetchPartition::default()
                .with_partition(entry.partition)
                .with_fetch_offset(entry.offset)
                .with_current_leader_epoch(entry.leader_epoch)
                .with_last_fetched_epoch(last_epoch.unwrap_or(-1))
                .with_partition_max_bytes(to_i32(entry.max_bytes))
        };
        // A topic may occur more than once, which keeps the order.
        let to_topic = |entries: &[Entry]| {
            FetchTopic::default()
                .with_topic(to_wire_string(&entries[0].topic))
                .with_topic_id(entries[0].topic_id.unwrap_or_default())
                .with_partitions(entries.iter().map(to_partition).collect())
        };
        FetchRequest::default()
            .with_max_wait_ms(to_millis(max_wait))
            .with_min_bytes(1)
            .with_max_bytes(to_i32(self.max_bytes))
            .with_isolation_level(isolation_level as i8)
            .with_topics(self.entries.chunk_by(|left, right| left.topic == right.topic).map(to_topic).collect())
    }

    /// Returns the range index and the data of each partition in `response`, unless it is repeated or was not requested.
    pub(super) fn match_response<'a>(
        &self,
        response: &'a FetchResponse,
        version: i16,
    ) -> Vec<(usize, &'a PartitionData)> {
        let to_key = |name: &str, id: Uuid, partition: i32| match version {
            MIN_VERSION_WITH_TOPIC_IDS.. => (String::new(), id, partition),
            _ => (name.to_owned(), Uuid::nil(), partition),
        };
        let mut range_indexes = HashMap::with_capacity(self.entries.len());
        for entry in &self.entries {
            range_indexes
                .insert(to_key(&entry.topic, entry.topic_id.unwrap_or_default(), entry.partition), entry.range_index);
        }
        let mut matches = Vec::new();
        for topic in &response.responses {
            for data in &topic.partitions {
                if let Some(index) = range_indexes.remove(&to_key(&topic.topic, topic.topic_id, data.partition_index)) {
                    matches.push((index, data));
                }
            }
        }
        matches
    }
}
