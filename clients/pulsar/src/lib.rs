#![doc = include_str!("../README.md")]

mod admin;
mod authentication;
mod blocking;
mod client;
mod config;
mod connect;
mod connection;
mod consumer;
mod error;
mod position;
mod read;
mod receive_queue;
mod scan;
mod selection;
mod topic;
pub mod wire;
mod write;

pub use admin::{AdminClient, AdminConfig};
pub use authentication::Authentication;
pub use blocking::BlockingClient;
pub use client::{Client, Pool};
pub use config::Config;
pub use consumer::{Consumer, ConsumerPositions, Subscription};
pub use error::{Error, ErrorKind, Result};
pub use position::Position;
pub use read::{
    Acknowledged, Cursor, DataLoss, DeliveredEntry, LossKind, PartitionSummary, PositionQuery, READER_NAME_INFIX,
    RangeReader, ReadEvent, ReadRange, ReadSession, ReaderOptions, SubscriptionState,
};
pub use receive_queue::Event;
pub use selection::{PartitionListing, TopicSelection};
pub use topic::TopicName;
pub use write::{
    AccessMode, Batching, Hashing, InFlightLimiter, KeyEncoding, MessageAttributes, OutgoingMessage, Producer,
    ProducerOptions, RoutingMode, RoutingOptions, SendError, TopicProducer,
};
pub use {bytes, colstream_transport as transport};
