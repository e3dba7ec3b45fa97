#![doc = include_str!("../README.md")]

mod config;
mod consumer;
mod error;
mod fetch;
#[cfg(any(fuzzing, test))]
pub mod fuzzing;
mod group;
mod log_sizes;
mod net;
mod offsets;
mod produce;
#[cfg(feature = "java-properties")]
pub mod properties;
pub mod records;
mod sasl;
mod topic;

pub use bytes;
pub use colstream_transport as transport;
pub use config::{Acks, ClientConfig, FetchConfig, IsolationLevel, ProduceConfig, Role, TransactionConfig};
pub use consumer::{Consumer, TopicDescription};
pub use error::{Error, ErrorKind, Result};
pub use fetch::{DataLoss, FetchEvent, FetchRange, Fetcher, LossCause};
pub use group::{GroupOffset, OpenTransactions};
pub use offsets::OffsetSpec;
pub use produce::{Appender, Partitioner, Producer, ProducerRecord};
pub use records::Compression;
pub use sasl::{AwsCredentials, AwsIamConfig, KerberosConfig, Sasl, ScramHash};
pub use topic::validate_topic_name;
pub use uuid::Uuid;
