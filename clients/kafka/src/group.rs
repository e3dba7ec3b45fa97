//! The offsets that are committed to a consumer group.

use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest, OffsetFetchResponse,
    offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
    offset_fetch_request::OffsetFetchRequestTopic,
};

use crate::{
    Result,
    error::{check_code, check_partition_code},
    net::{Cluster, Coordinator},
    topic::{group_by_topic, to_wire_string},
};

/// The last version that names topics.
const MAX_OFFSET_COMMIT_VERSION: i16 = 9;
/// The last version that has one group.
const MAX_OFFSET_FETCH_VERSION: i16 = 7;

/// The offset that a group has for one partition.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupOffset {
    /// The topic.
    pub topic: String,
    /// The partition index.
    pub partition: i32,
    /// The next offset to read.
    pub offset: i64,
    /// The string that was committed with it.
    pub metadata: String,
}

/// What a lookup does about a transaction that has added offsets and is still open.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OpenTransactions {
    /// It waits until the transaction ends.
    Wait,
    /// It returns the offsets from before the transaction.
    Ignore,
}

pub(crate) async fn commit_offsets(cluster: &Cluster, group: &str, offsets: &[(&str, i32, i64)]) -> Result<()> {
    let topics = group_by_topic(offsets.iter().map(|&(topic, partition, offset)| {
        (topic, OffsetCommitRequestPartition::default().with_partition_index(partition).with_committed_offset(offset))
    }));
    let to_entry = |(name, partitions)| OffsetCommitRequestTopic::default().with_name(name).with_partitions(partitions);
    let request = OffsetCommitRequest::default()
        .with_group_id(to_wire_string(group))
        .with_topics(topics.into_iter().map(to_entry).collect());
    let parse = |response: OffsetCommitResponse| {
        for topic in &response.topics {
            for partition in &topic.partitions {
                check_partition_code(partition.error_code, "READ", &topic.name, partition.partition_index)?;
            }
        }
        Ok(())
    };
    let operation = format!("committing offsets to group `{group}`");
    Coordinator::for_group(group).call(cluster, &operation, MAX_OFFSET_COMMIT_VERSION, |_| request.clone(), parse).await
}

/// Returns the offsets that `group` has for `partitions`, or for all partitions.
pub(crate) async fn fetch_offsets(
    cluster: &Cluster,
    group: &str,
    partitions: Option<&[(&str, i32)]>,
    open_transactions: OpenTransactions,
) -> Result<Vec<GroupOffset>> {
    let to_entry = |(name, indexes)| OffsetFetchRequestTopic::default().with_name(name).with_partition_indexes(indexes);
    let topics =
        partitions.map(|partitions| group_by_topic(partitions.iter().copied()).into_iter().map(to_entry).collect());
    let request = OffsetFetchRequest::default().with_group_id(to_wire_string(group)).with_topics(topics);
    let parse = |response: OffsetFetchResponse| {
        check_code(response.error_code)?;
        let mut offsets = Vec::new();
        for topic in &response.topics {
            for partition in &topic.partitions {
                check_partition_code(partition.error_code, "DESCRIBE", &topic.name, partition.partition_index)?;
                if partition.committed_offset >= 0 {
                    offsets.push(GroupOffset {
                        topic: topic.name.to_string(),
                        partition: partition.partition_index,
                        offset: partition.committed_offset,
                        metadata: partition.metadata.as_deref().unwrap_or_default().to_owned(),
                    });
                }
            }
        }
        Ok(offsets)
    };
    let waits = open_transactions == OpenTransactions::Wait;
    let build = |version| request.clone().with_require_stable(waits && version >= MAX_OFFSET_FETCH_VERSION);
    let operation = format!("fetching the offsets of group `{group}`");
    Coordinator::for_group(group).call(cluster, &operation, MAX_OFFSET_FETCH_VERSION, build, parse).await
}
