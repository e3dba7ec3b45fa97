#![doc = include_str!("../README.md")]

mod asynchronous;
mod broker;
mod clock;
mod config;
mod decode;
mod error;
mod inspect;
mod plan;
mod position;
mod scan;
mod scanner;
mod stop;
mod stream;
mod table;
#[cfg(feature = "testing")]
pub mod testing;
mod write;

pub use asynchronous::AsyncStream;
pub use broker::{
    Broker, BrokerKind, Capabilities, CommittedOffset, Fetcher, Listing, Loss, Seek, SubscriptionState, TrimEvidence,
};
pub use clock::{Clock, SystemClock};
pub use config::ScanConfig;
pub use decode::{
    DecodeConfig, DeframeConfig, EmbeddedSchemaStore, FormatConfig, KeyOrValue, KeyValuePair, Layout, LookupScope,
    MetadataColumn, PayloadFormat, ReadTarget, SchemaResolver, SchemaSnapshot, SchemaStore, SchemaVersion,
    StoredSchema, ValueLayout, VersionId, compute_fingerprint,
};
pub use error::{Error, ErrorKind, Result};
pub use inspect::{
    Description, Extent, GroupPosition, LagReport, PartitionReport, Totals, VersionReport, measure_by_positions,
};
pub use plan::{Bound, Expression, OffsetSpec, Plan, Predicate, Pushdown, ScanRequest, Split};
pub use position::{Partition, Position};
pub use scan::{
    BinaryBuilder, DeadLetter, DeadLetterQueue, FetchOptions, PayloadBuilder, RawBatch, RawBatchBuilder, Reader,
};
pub use scanner::{Scanner, Topic};
pub use stop::{POLL_INTERVAL, Stop};
pub use stream::{
    CHECKPOINT_FILE, CheckpointAccess, CheckpointState, CheckpointStore, Commit, DirectoryCheckpointStore, Execution,
    Instance, MicroBatch, MicroBatchPlanner, Outage, PipelineError, RateLimits, Stream, StreamOptions,
    SubscriptionTracker, TransactionalSink, generate_id, is_spark_checkpoint, run_pipeline,
};
pub use table::{TableScan, TopicTable};
pub use write::{KeyColumn, PreparedMessages, Producer, TopicWriter, check_event_times, encode_rows, to_row_error};
