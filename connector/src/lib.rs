#![doc = include_str!("../README.md")]
#![cfg_attr(
    not(any(feature = "kafka", feature = "pulsar")),
    allow(unused, reason = "without a broker feature, no source or sink can be opened")
)]

mod builder;
mod copy;
mod dead_letters;
mod framing;
#[cfg(feature = "kafka")]
mod kafka;
mod local_store;
mod net;
mod options;
mod payload_formats;
#[cfg(feature = "pulsar")]
mod pulsar;
#[cfg(feature = "kafka")]
mod registry;
mod setup;
mod shared_options;
mod sink;
mod source;
mod topic_sink;

pub use builder::Builder;
pub use colstream_codec::{self as codec, Cdc, Mode, Tombstones, UnknownFields, arrow_array, arrow_schema, schema};
pub use colstream_engine::{
    self as engine, AsyncStream, CheckpointState, CheckpointStore, Commit, Description, Error, ErrorKind, LagReport,
    MicroBatch, OffsetSpec, Partition, PipelineError, Plan, Position, Predicate, Reader, Result, ScanRequest, Split,
    Stop, Stream, StreamOptions, Topic, TransactionalSink, run_pipeline,
};
pub use colstream_transport::{self as transport, TlsConfig};
pub use copy::TopicCopy;
pub use futures_core;
#[cfg(feature = "kafka")]
pub use kafka::exports::*;
#[cfg(feature = "pulsar")]
pub use pulsar::exports::*;
pub use shared_options::{
    Operation, import_client_properties, parse_broker_kind, retain_options_for_broker, retain_options_for_operation,
};
pub use sink::Sink;
pub use source::Source;
pub use topic_sink::TopicSink;
