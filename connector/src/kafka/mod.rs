//! The Kafka adapter: its typed configuration, its options, and the engine's interfaces on the Kafka client.

mod broker;
mod encoding;
mod event_encoding;
mod fetcher;
mod layout;
mod open;
mod options;
mod producer;
mod records;
mod rows;
mod schemas;
mod stored_state;
mod transaction;

use colstream_kafka::Sasl;
use colstream_registry::RegistryConfig;
pub(crate) use open::{open_broker, open_producer};
pub(crate) use transaction::TransactionalStore;

use crate::{Builder, Error, ErrorKind, Partition, Position, dead_letters::ID_HEADERS};

/// The items that the crate root re-exports.
pub(crate) mod exports {
    pub use colstream_kafka::{self as kafka_client, KerberosConfig, Sasl};
    pub use colstream_registry::{self as registry_client, RegistryConfig};
}

/// The typed settings that apply only to Kafka.
#[derive(Debug, Clone, Default)]
pub(crate) struct KafkaConfig {
    pub(crate) sasl: Option<Sasl>,
    pub(crate) registry: Option<RegistryConfig>,
}

impl KafkaConfig {
    /// Returns the name of a builder method that has set one of the fields.
    pub(crate) fn find_used_setter(&self) -> Option<&'static str> {
        match self {
            Self { sasl: Some(_), .. } => Some("with_sasl"),
            Self { registry: Some(_), .. } => Some("with_registry_config"),
            _ => None,
        }
    }
}

impl<T> Builder<T> {
    /// Authenticates to Kafka with SASL. It replaces the options `kafka.sasl.*`.
    ///
    /// ```no_run
    /// use colstream::{RegistryConfig, Sasl, Source, TlsConfig};
    ///
    /// let registry = RegistryConfig::new(["https://localhost:8081"])?.with_basic_auth("key", "secret");
    /// let source = Source::builder("kafka://localhost:9093")
    ///     .with_topic("orders")
    ///     .with_tls(TlsConfig::default())
    ///     .with_sasl(Sasl::scram_sha_512("alice", "secret"))
    ///     .with_registry_config(registry)
    ///     .open()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn with_sasl(mut self, sasl: Sasl) -> Self {
        self.setup.kafka.sasl = Some(sasl);
        self
    }

    /// Sets the schema registry of a Kafka topic. It replaces the options `schema.registry.*`.
    pub fn with_registry_config(mut self, config: RegistryConfig) -> Self {
        self.setup.kafka.registry = Some(config);
        self
    }
}

pub(crate) fn convert_error(error: colstream_kafka::Error) -> Error {
    use colstream_kafka::ErrorKind as ClientKind;
    let kind = match error.kind() {
        ClientKind::Config => ErrorKind::InvalidOption,
        ClientKind::Denied => ErrorKind::PermissionDenied,
        ClientKind::NotFound => ErrorKind::NotFound,
        ClientKind::MalformedRecord => ErrorKind::MalformedMessage,
        ClientKind::RejectedRecord => ErrorKind::InvalidRow,
        ClientKind::Cancelled => ErrorKind::Stopped,
        _ => ErrorKind::Connection,
    };
    let mut converted = Error::new(kind, &error);
    if let Some(topic) = error.topic() {
        converted = match error.partition() {
            Some(index) => converted.with_partition(&Partition::new(topic, index)),
            None => converted.with_topic(topic),
        };
    }
    if let Some(offset) = error.offset() {
        converted = converted.with_position(Position::Offset(offset));
    }
    converted.with_source(error)
}
