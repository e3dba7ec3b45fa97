//! Connections to the brokers of one cluster.

mod address;
mod api;
mod buffer_pool;
mod cluster;
mod connection;
mod connector;
mod coordinator;
mod metadata;
mod response_body;

#[cfg(any(fuzzing, test))]
pub(crate) use api::{Api, decode_body};
pub(crate) use api::{LATEST_VERSION, Reply, to_millis};
pub(crate) use buffer_pool::{BufferPool, PooledBuffer};
pub(crate) use cluster::{Cluster, TopicCreation};
pub(crate) use connection::Connection;
pub(crate) use coordinator::Coordinator;
pub(crate) use metadata::{Leader, MetadataCache, TopicMetadata};
