//! The sizes of partitions on their leaders' disks.

use std::collections::{BTreeMap, HashMap};

use futures_util::future::join_all;
use kafka_protocol::messages::{DescribeLogDirsRequest, describe_log_dirs_request::DescribableLogDirTopic};

use crate::{
    net::{Cluster, LATEST_VERSION},
    topic::group_by_topic,
};

/// Returns the size of each of `partitions`, whose metadata is cached, or `None` where its leader does not report it.
pub(crate) async fn fetch_log_sizes(cluster: &Cluster, partitions: &[(&str, i32)]) -> Vec<Option<u64>> {
    let mut leaders = BTreeMap::<_, Vec<_>>::new();
    for &(name, index) in partitions {
        let metadata = cluster.metadata.lock();
        if let Some(leader) = metadata.get_topic(name).and_then(|topic| metadata.get_leader(topic, index)) {
            leaders.entry(leader.node_id).or_default().push((name, index));
        }
    }
    let requests = leaders.into_iter().map(|(node_id, partitions)| {
        let to_entry = |(name, indexes)| DescribableLogDirTopic::default().with_topic(name).with_partitions(indexes);
        let topics = group_by_topic(partitions).into_iter().map(to_entry).collect();
        cluster.send_to(node_id, LATEST_VERSION, |_| DescribeLogDirsRequest::default().with_topics(Some(topics)))
    });
    // Many principals lack the DESCRIBE permission on the cluster, so a failure is no error.
    let replies: Vec<_> = join_all(requests).await.into_iter().flatten().collect();
    let mut sizes = HashMap::new();
    for topic in replies.iter().flat_map(|reply| &reply.body.results).flat_map(|directory| &directory.topics) {
        for partition in topic.partitions.iter().filter(|partition| !partition.is_future_key) {
            sizes.insert((topic.name.as_str(), partition.partition_index), partition.partition_size);
        }
    }
    partitions.iter().map(|key| u64::try_from(*sizes.get(key)?).ok()).collect()
}
