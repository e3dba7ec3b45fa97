//! The known brokers and partition leaders.

use std::{collections::HashMap, sync::Arc};

use kafka_protocol::{
    ResponseError,
    messages::{MetadataResponse, metadata_response::MetadataResponseTopic},
    protocol::StrBytes,
};
use uuid::Uuid;

use super::address::{Address, Node};
use crate::{Error, ErrorKind, Result, error::fail};

/// Earlier versions may have stale leader epochs.
const MIN_VERSION_WITH_EPOCHS: i16 = 9;

#[derive(Debug, Default)]
pub(crate) struct MetadataCache {
    pub(super) cluster_id: Option<StrBytes>,
    pub(super) brokers: HashMap<i32, Address>,
    topics: HashMap<String, Arc<TopicMetadata>>,
}

#[derive(Debug, Clone)]
pub(crate) struct TopicMetadata {
    /// Brokers before 2.8 have no ids.
    pub(crate) id: Option<Uuid>,
    pub(crate) is_internal: bool,
    /// The leader of each partition.
    pub(crate) leaders: Vec<Leader>,
}

/// Either field is -1 if it is unknown.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Leader {
    pub(crate) node_id: i32,
    pub(crate) epoch: i32,
}

impl TopicMetadata {
    /// Returns false only if both ids are known and differ.
    pub(crate) fn has_id(&self, expected: Option<Uuid>) -> bool {
        self.id.zip(expected).is_none_or(|(actual, expected)| actual == expected)
    }

    pub(crate) fn has_partition(&self, partition: i32) -> bool {
        usize::try_from(partition).is_ok_and(|index| index < self.leaders.len())
    }
}

impl MetadataCache {
    pub(crate) fn get_topic(&self, name: &str) -> Option<&Arc<TopicMetadata>> {
        self.topics.get(name)
    }

    /// Returns `None` unless the partition has a leader with a known address.
    pub(crate) fn get_leader(&self, topic: &TopicMetadata, partition: i32) -> Option<Leader> {
        let leader = topic.leaders.get(usize::try_from(partition).ok()?)?;
        self.brokers.contains_key(&leader.node_id).then_some(*leader)
    }

    pub(super) fn get_node(&self, id: i32) -> Result<Node> {
        let Some(address) = self.brokers.get(&id) else { fail!(Connection, "broker {id} is not registered") };
        Ok(Node { id: Some(id), address: address.clone() })
    }

    /// Applies `response`, and returns the result for each topic in it.
    pub(crate) fn update(
        &mut self,
        response: MetadataResponse,
        version: i16,
    ) -> HashMap<String, Result<Arc<TopicMetadata>>> {
        if response.cluster_id != self.cluster_id {
            *self = Self { cluster_id: response.cluster_id, ..Self::default() };
        }
        self.brokers.clear();
        for broker in &response.brokers {
            self.add_broker(broker.node_id.0, &broker.host, broker.port);
        }
        let mut results = HashMap::new();
        for topic in &response.topics {
            let Some(name) = topic.name.as_ref().map(|name| name.to_string()) else { continue };
            let result = self.merge_topic(&name, topic, version).map(Arc::new);
            match &result {
                Ok(metadata) => _ = self.topics.insert(name.clone(), metadata.clone()),
                Err(error) if error.is_transient() => {}
                Err(_) => _ = self.topics.remove(&name),
            }
            results.insert(name, result);
        }
        results
    }

    pub(crate) fn add_broker(&mut self, id: i32, host: &str, port: i32) {
        if let Some(address) = Address::from_advertised(host, port) {
            self.brokers.insert(id, address);
        }
    }

    /// Applies the new leader that an error response names, and returns true if it is newer than the cached one.
    pub(crate) fn update_leader(&mut self, topic: &str, partition: i32, leader: Leader) -> bool {
        let (Some(topic), Ok(index)) = (self.topics.get_mut(topic), usize::try_from(partition)) else { return false };
        let is_newer = leader.node_id >= 0 && topic.leaders.get(index).is_some_and(|old| old.epoch < leader.epoch);
        if is_newer {
            Arc::make_mut(topic).leaders[index] = leader;
        }
        is_newer
    }

    fn merge_topic(&self, name: &str, topic: &MetadataResponseTopic, version: i16) -> Result<TopicMetadata> {
        match ResponseError::try_from_code(topic.error_code) {
            Some(ResponseError::UnknownTopicOrPartition | ResponseError::InvalidTopicException) => {
                return Err(
                    Error::new(ErrorKind::NotFound, format_args!("topic `{name}` does not exist")).with_topic(name)
                );
            }
            Some(code) => return Err(Error::from_topic_code(code, "DESCRIBE", name)),
            None => {}
        }
        let mut partitions: Vec<_> = topic.partitions.iter().collect();
        partitions.sort_by_key(|partition| partition.partition_index);
        if partitions.is_empty() || partitions.iter().zip(0..).any(|(entry, index)| entry.partition_index != index) {
            let message = format_args!("the metadata of topic `{name}` does not list all of its partitions");
            return Err(Error::new(ErrorKind::Connection, message).with_topic(name));
        }
        let mut leaders: Vec<_> = partitions
            .iter()
            .map(|partition| Leader {
                node_id: partition.leader_id.0,
                epoch: if version >= MIN_VERSION_WITH_EPOCHS { partition.leader_epoch } else { -1 },
            })
            .collect();
        let id = Some(topic.topic_id).filter(|id| !id.is_nil());
        // A broker may lag behind the one that was asked before. Without an id, a lower epoch may be a recreated topic.
        if let Some(cached) = self.topics.get(name).filter(|cached| id.is_some() && cached.id == id) {
            for (leader, cached) in leaders.iter_mut().zip(&cached.leaders) {
                if (0..cached.epoch).contains(&leader.epoch) {
                    *leader = *cached;
                }
            }
            leaders.extend(cached.leaders.iter().skip(leaders.len()));
        }
        Ok(TopicMetadata { id, is_internal: topic.is_internal, leaders })
    }
}
