//! The state of a mock cluster, and the metadata that describes it.

use std::{
    any::Any,
    collections::{BTreeMap, HashMap, HashSet},
    io::Write,
    net::{Shutdown, SocketAddr, TcpStream},
};

use colstream_kafka::Uuid;
use kafka_protocol::{
    ResponseError,
    messages::{
        MetadataRequest, MetadataResponse, TopicName,
        metadata_response::{MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic},
    },
    protocol::StrBytes,
};

use super::{Context, Handler, Log, TOPIC, coordinator::Coordinator};

pub(super) const CLUSTER_ID: &str = "mock-cluster";

#[derive(Default)]
pub(crate) struct State {
    /// The address of each node id.
    pub(crate) addresses: Vec<SocketAddr>,
    pub(crate) topics: BTreeMap<String, Topic>,
    pub(crate) coordinator: Coordinator,
    /// The level of the feature `transaction.version`.
    pub(crate) transaction_version: i16,
    /// The node id and the socket of every connection that was accepted.
    pub(crate) connections: Vec<(i32, TcpStream)>,
    /// These brokers close every connection at once, but stay in the metadata.
    pub(crate) stopped_nodes: HashSet<i32>,
    /// These brokers are omitted from the metadata.
    pub(crate) fenced_nodes: HashSet<i32>,
    pub(super) max_versions: HashMap<i16, i16>,
    pub(super) interceptors: HashMap<i16, Box<dyn Any + Send>>,
    pub(super) requests: Vec<(Context, Box<dyn Any + Send>)>,
    /// The connection id and the frame of each.
    pub(super) withheld_responses: Vec<(usize, Vec<u8>)>,
    pub(super) is_shut_down: bool,
    last_topic_id: u128,
}

pub(crate) struct Topic {
    pub(crate) id: Uuid,
    pub(crate) logs: Vec<Log>,
}

impl State {
    /// Creates a topic with a new id, which replaces any topic of that name.
    pub(crate) fn create_topic(&mut self, name: &str, partition_count: i32) {
        let broker_count = i32::try_from(self.addresses.len()).unwrap();
        let logs = (0..partition_count).map(|partition| Log::new(partition % broker_count)).collect();
        self.last_topic_id += 1;
        self.topics.insert(name.to_owned(), Topic { id: Uuid::from_u128(self.last_topic_id), logs });
    }

    /// Returns a partition of [`TOPIC`].
    pub(crate) fn get_log(&mut self, partition: i32) -> &mut Log {
        self.find_log(TOPIC, partition).unwrap()
    }

    pub(crate) fn limit_version<R: Handler>(&mut self, max_version: i16) {
        self.max_versions.insert(R::KEY, max_version);
    }

    pub(crate) fn stop_broker(&mut self, node_id: i32) {
        self.stopped_nodes.insert(node_id);
        self.close_connections(node_id);
    }

    pub(crate) fn close_connections(&mut self, node_id: i32) {
        for (_, socket) in self.connections.iter().filter(|(id, _)| *id == node_id) {
            _ = socket.shutdown(Shutdown::Both);
        }
    }

    pub(crate) fn release_responses(&mut self) {
        for (connection_id, frame) in self.withheld_responses.drain(..) {
            self.connections[connection_id].1.write_all(&frame).unwrap();
        }
    }

    /// Closes all connections, and returns the addresses of the brokers.
    pub(super) fn shut_down(&mut self) -> Vec<SocketAddr> {
        self.is_shut_down = true;
        for (_, socket) in &self.connections {
            _ = socket.shutdown(Shutdown::Both);
        }
        self.addresses.clone()
    }

    /// Returns the host and the port of a broker.
    pub(super) fn get_endpoint(&self, node_id: i32) -> (StrBytes, i32) {
        let address = self.addresses[usize::try_from(node_id).unwrap()];
        (address.ip().to_string().into(), address.port().into())
    }

    pub(super) fn list_node_ids(&self) -> impl Iterator<Item = i32> {
        (0..).take(self.addresses.len()).filter(|node_id| !self.fenced_nodes.contains(node_id))
    }

    /// Returns the name of a topic that a request identifies by either `name` or `id`.
    pub(super) fn resolve_topic(&self, name: &str, id: Uuid) -> Result<String, ResponseError> {
        if id.is_nil() {
            return Ok(name.to_owned());
        }
        let entry = self.topics.iter().find(|(_, topic)| topic.id == id);
        entry.map(|(name, _)| name.clone()).ok_or(ResponseError::UnknownTopicId)
    }

    pub(super) fn find_log(&mut self, topic: &str, partition: i32) -> Result<&mut Log, ResponseError> {
        let log = self.topics.get_mut(topic).and_then(|topic| topic.logs.get_mut(usize::try_from(partition).ok()?));
        log.ok_or(ResponseError::UnknownTopicOrPartition)
    }

    fn describe_topic(&self, name: String, context: Context) -> MetadataResponseTopic {
        let topic = self.topics.get(&name);
        let entry = MetadataResponseTopic::default().with_name(Some(TopicName(name.into())));
        let (Some(topic), None) = (topic, context.error) else {
            return entry.with_error_code(context.error.unwrap_or(ResponseError::UnknownTopicOrPartition).code());
        };
        let to_partition = |(log, index): (&Log, i32)| {
            MetadataResponsePartition::default()
                .with_partition_index(index)
                .with_leader_id(log.leader_id.into())
                .with_leader_epoch(log.leader_epoch)
        };
        entry.with_topic_id(topic.id).with_partitions(topic.logs.iter().zip(0..).map(to_partition).collect())
    }
}

impl Handler for MetadataRequest {
    fn handle(&self, state: &mut State, context: Context) -> MetadataResponse {
        let names: Vec<_> = match &self.topics {
            Some(topics) => topics.iter().map(|topic| topic.name.as_ref().unwrap().to_string()).collect(),
            None => state.topics.keys().cloned().collect(),
        };
        for name in &names {
            if self.allow_auto_topic_creation && !state.topics.contains_key(name) {
                state.create_topic(name, 1);
            }
        }
        let to_broker = |node_id: i32| {
            let (host, port) = state.get_endpoint(node_id);
            MetadataResponseBroker::default().with_node_id(node_id.into()).with_host(host).with_port(port)
        };
        MetadataResponse::default()
            .with_cluster_id(Some(CLUSTER_ID.into()))
            .with_brokers(state.list_node_ids().map(to_broker).collect())
            .with_topics(names.into_iter().map(|name| state.describe_topic(name, context)).collect())
    }
}
