//! The configuration of a client. Each field names the property of Kafka's Java client that sets it.

use std::time::Duration;

use colstream_transport::{RetryPolicy, TlsConfig};

use crate::{Compression, Partitioner, Sasl};

/// The settings of a [`Consumer`](crate::Consumer) or a [`Producer`](crate::Producer).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ClientConfig {
    /// `bootstrap.servers`: a comma-separated list of `host:port`.
    pub bootstrap_servers: String,
    /// `client.id`, by which brokers apply quotas.
    pub client_id: String,
    /// The TLS settings. With `None`, connections are plaintext.
    pub tls: Option<TlsConfig>,
    /// The SASL mechanism and credentials.
    pub sasl: Option<Sasl>,
    /// `default.api.timeout.ms`: how long a lookup or a commit is retried during an outage. The default is 60 s.
    pub retry_timeout: Duration,
    /// `request.timeout.ms`: how long a connection may make no progress during a request. The default is 30 s.
    pub request_timeout: Duration,
    /// `socket.connection.setup.timeout.ms`, which includes the TLS handshake. The default is 10 s.
    pub connect_timeout: Duration,
    /// `retry.backoff.ms` and `retry.backoff.max.ms`, which apply to reconnects too.
    pub backoff: RetryPolicy,
    /// `connections.max.idle.ms`: a connection that was idle for longer is not reused. The default is 3 minutes.
    pub max_idle_time: Duration,
    /// `send.buffer.bytes`. With `None`, the system tunes it.
    pub send_buffer_bytes: Option<u32>,
    /// `receive.buffer.bytes`. With `None`, the system tunes it.
    pub receive_buffer_bytes: Option<u32>,
    /// The settings that apply only to reads.
    pub fetch: FetchConfig,
    /// The settings that apply only to writes.
    pub produce: ProduceConfig,
}

/// The kind of client that a configuration is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A [`Consumer`](crate::Consumer).
    Consumer,
    /// A [`Producer`](crate::Producer).
    Producer,
}

/// The settings of reads.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct FetchConfig {
    /// `isolation.level`.
    pub isolation_level: IsolationLevel,
    /// `check.crcs`.
    pub verifies_checksums: bool,
    /// `fetch.max.bytes`. A larger record batch is still fetched. The default is 4 MiB.
    pub max_bytes: usize,
    /// `max.partition.fetch.bytes`. The default is `max_bytes`.
    pub max_partition_bytes: usize,
    /// librdkafka's `receive.message.max.bytes`: the limit on a response and on one decompressed record.
    ///
    /// The default is 256 MiB, and a value above [`Self::MAX_RECEIVE_BYTES`] has the effect of that.
    pub max_receive_bytes: usize,
}

/// Which records of transactions are read. The values are the protocol's codes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IsolationLevel {
    /// Those of open and aborted transactions too.
    ReadUncommitted,
    /// Only those of committed transactions. This is the default.
    ReadCommitted,
}

/// The settings of writes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ProduceConfig {
    /// `acks`.
    pub acks: Acks,
    /// `enable.idempotence`, which requires [`Acks::All`], a retry, and a `max_in_flight` of at most 5.
    pub is_idempotent: bool,
    /// `compression.type`.
    pub compression: Compression,
    /// `compression.gzip.level` or `compression.zstd.level`. With `None`, the codec's default applies.
    pub compression_level: Option<i32>,
    /// How a record without a partition is assigned to one.
    pub partitioner: Partitioner,
    /// `batch.size`, before compression. It decreases for a topic that rejects batches as too large.
    pub batch_bytes: usize,
    /// `linger.ms`: how long a batch that is not full waits for more records.
    pub linger: Duration,
    /// `max.request.size`, which limits a record too.
    pub max_request_bytes: usize,
    /// `buffer.memory`: the limit on unacknowledged records, which one record may exceed.
    pub buffer_bytes: usize,
    /// `max.block.ms`: how long an append waits for buffer memory. With `None`, it waits until a batch times out.
    pub max_block_time: Option<Duration>,
    /// `delivery.timeout.ms`: how long a batch is retried.
    pub delivery_timeout: Duration,
    /// `retries`: the maximum number of attempts for a batch after the first.
    pub max_retries: u32,
    /// `max.in.flight.requests.per.connection`.
    pub max_in_flight: usize,
    /// `metadata.max.age.ms`: the time after which new partitions are discovered.
    pub metadata_max_age: Duration,
    /// `allow.auto.create.topics`: whether the broker is asked to create a missing topic.
    pub creates_topics: bool,
    /// With `Some`, every record is written in a transaction.
    pub transaction: Option<TransactionConfig>,
}

/// The replicas that must have a batch before it is acknowledged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Acks {
    /// All in-sync replicas.
    All,
    /// The leader.
    Leader,
}

/// The settings of a transactional producer.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TransactionConfig {
    /// `transactional.id`. A producer fences all earlier producers with the same id.
    pub id: String,
    /// `transaction.timeout.ms`: the time after which the broker aborts an open transaction. The default is 60 s.
    pub timeout: Duration,
}

impl ClientConfig {
    /// Returns a configuration for plaintext connections to `bootstrap_servers`, with no authentication.
    pub fn new(bootstrap_servers: impl Into<String>) -> Self {
        Self {
            bootstrap_servers: bootstrap_servers.into(),
            client_id: "colstream".to_owned(),
            tls: None,
            sasl: None,
            retry_timeout: Duration::from_mins(1),
            request_timeout: Duration::from_secs(30),
            connect_timeout: Duration::from_secs(10),
            backoff: RetryPolicy::new(Duration::from_millis(20), Duration::from_millis(500)).with_jitter(),
            // Some load balancers drop a connection silently after 4 minutes.
            max_idle_time: Duration::from_mins(3),
            send_buffer_bytes: None,
            receive_buffer_bytes: None,
            fetch: FetchConfig::default(),
            produce: ProduceConfig::default(),
        }
    }

    /// Enables TLS.
    #[must_use]
    pub fn with_tls(mut self, tls: TlsConfig) -> Self {
        self.tls = Some(tls);
        self
    }

    /// Enables SASL authentication.
    #[must_use]
    pub fn with_sasl(mut self, sasl: Sasl) -> Self {
        self.sasl = Some(sasl);
        self
    }

    /// Makes a producer transactional.
    #[must_use]
    pub fn with_transactional_id(mut self, id: impl Into<String>) -> Self {
        self.produce.transaction = Some(TransactionConfig { id: id.into(), timeout: Duration::from_mins(1) });
        self
    }
}

impl FetchConfig {
    /// The highest effective `max_receive_bytes`, which keeps every position in a buffer within an `i32`.
    pub const MAX_RECEIVE_BYTES: usize = 1 << 30;
}

impl Default for FetchConfig {
    fn default() -> Self {
        Self {
            isolation_level: IsolationLevel::ReadCommitted,
            verifies_checksums: true,
            max_bytes: 4 << 20,
            max_partition_bytes: usize::MAX,
            max_receive_bytes: 256 << 20,
        }
    }
}

impl Default for ProduceConfig {
    fn default() -> Self {
        Self {
            acks: Acks::All,
            is_idempotent: true,
            compression: Compression::None,
            compression_level: None,
            partitioner: Partitioner::default(),
            batch_bytes: 1_000_000,
            linger: Duration::from_millis(5),
            max_request_bytes: 1 << 20,
            buffer_bytes: 32 << 20,
            max_block_time: None,
            delivery_timeout: Duration::from_mins(2),
            max_retries: u32::MAX,
            max_in_flight: 5,
            metadata_max_age: Duration::from_mins(5),
            creates_topics: true,
            transaction: None,
        }
    }
}
