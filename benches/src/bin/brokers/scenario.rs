//! The Kafka scenarios, and the settings of each client in them.

use clap::ValueEnum;

pub(crate) type Settings = &'static [(&'static str, &'static str)];

/// Java's tuning in every scenario. A socket buffer size of -1 is the system's.
pub(crate) const JAVA_SETTINGS: Settings = &[
    ("kafka.send.buffer.bytes", "-1"),
    ("kafka.receive.buffer.bytes", "-1"),
    ("kafka.enable.metrics.push", "false"),
    ("kafka.isolation.level", "read_committed"),
    ("kafka.check.crcs", "true"),
    ("kafka.max.poll.records", "8192"),
    ("kafka.max.partition.fetch.bytes", "4194304"),
    ("kafka.acks", "all"),
    ("kafka.enable.idempotence", "true"),
    ("kafka.batch.size", "900000"),
    ("kafka.linger.ms", "20"),
];

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Scenario {
    /// Values only, uncompressed, in one partition.
    Plain,
    /// A key and two headers on each message.
    KeysHeaders,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
    /// One record in each batch. It reads a 10th of `--messages`, and writes a 100th.
    OneRecord,
    /// Keyed messages in 200 partitions.
    Partitions,
    /// The messages of `plain`, through `--tls-address`.
    Tls,
}

impl Scenario {
    pub(crate) fn get_name(self) -> String {
        self.to_possible_value().expect("no variant is skipped").get_name().to_owned()
    }

    pub(crate) fn get_partition_count(self) -> usize {
        if self == Self::Partitions { 200 } else { 1 }
    }

    pub(crate) fn has_keys(self) -> bool {
        matches!(self, Self::KeysHeaders | Self::Partitions)
    }

    pub(crate) fn has_headers(self) -> bool {
        self == Self::KeysHeaders
    }

    pub(crate) fn get_read_count(self, message_count: usize) -> usize {
        if self == Self::OneRecord { message_count.div_ceil(10) } else { message_count }
    }

    /// A produce request has at most one batch of a partition, so one-record batches need a request each.
    pub(crate) fn get_write_count(self, message_count: usize) -> usize {
        if self == Self::OneRecord { message_count.div_ceil(100) } else { message_count }
    }

    /// Returns the settings that define the scenario for both producers.
    pub(crate) fn get_producer_settings(self) -> Settings {
        match self {
            Self::Gzip => &[("kafka.compression.type", "gzip")],
            Self::Snappy => &[("kafka.compression.type", "snappy")],
            Self::Lz4 => &[("kafka.compression.type", "lz4")],
            Self::Zstd => &[("kafka.compression.type", "zstd")],
            Self::OneRecord => &[("kafka.batch.size", "1"), ("kafka.linger.ms", "0")],
            Self::Plain | Self::KeysHeaders | Self::Partitions | Self::Tls => &[],
        }
    }

    /// Returns the settings that suit Java's client better than [`JAVA_SETTINGS`] do.
    pub(crate) fn get_java_overrides(self) -> Settings {
        match self {
            // The producer allocates `batch.size` for each open batch, so 900 KB would exhaust its buffer.
            Self::Partitions => &[
                ("kafka.batch.size", "131072"),
                ("kafka.buffer.memory", "134217728"),
                ("kafka.max.request.size", "4194304"),
            ],
            _ => &[],
        }
    }
}
