//! Maps a key to the same partition as the Java producer.

/// How a [`TopicProducer`](super::TopicProducer) encodes keys and selects partitions.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct RoutingOptions {
    /// The hash function for keys.
    pub hashing: Hashing,
    /// The routing of messages without a key.
    pub mode: RoutingMode,
    /// The stored form of keys, which is also what is hashed.
    pub key_encoding: KeyEncoding,
}

/// Java's `messageRoutingMode`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum RoutingMode {
    /// Each entry goes to the next partition.
    #[default]
    RoundRobin,
    /// All entries go to one randomly selected partition.
    SinglePartition,
}

/// How a key is stored. The protocol stores keys as strings.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum KeyEncoding {
    /// A UTF-8 key is stored verbatim, and any other in base64.
    #[default]
    Utf8OrBase64,
    /// Every key is stored in base64.
    Base64,
}

/// Java's `hashingScheme`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Hashing {
    /// `String.hashCode`.
    #[default]
    JavaString,
    /// 32-bit Murmur3.
    Murmur3,
}

impl Hashing {
    /// Returns the partition index for `key`, which is the stored string: base64 for a binary key.
    pub fn select_partition(self, key: &str, partition_count: usize) -> usize {
        let step = |hash: u32, unit: u32| hash.wrapping_mul(31).wrapping_add(unit);
        let hash = match self {
            Self::JavaString if key.is_ascii() => key.bytes().map(u32::from).fold(0, step),
            Self::JavaString => key.encode_utf16().map(u32::from).fold(0, step),
            Self::Murmur3 => murmur3::murmur3_32(&mut key.as_bytes(), 0).unwrap_or_default(),
        };
        (hash & 0x7fff_ffff) as usize % partition_count.max(1)
    }
}
