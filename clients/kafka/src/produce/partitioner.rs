//! Maps a key to a partition as other clients do.

/// How a record without a partition is assigned to one. The names in `code` are librdkafka's.
///
/// Records whose key is not hashed fill a batch of one partition, and then continue with the next partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Partitioner {
    /// `murmur2_random`, which is Java's default: every key but null is hashed with murmur2.
    #[default]
    Murmur2Random,
    /// `murmur2`: a null key is hashed too, as an empty one.
    Murmur2,
    /// `consistent_random`, which is librdkafka's default: every key that is not null or empty is hashed with CRC32.
    ConsistentRandom,
    /// `consistent`: null and empty keys are hashed too.
    Consistent,
    /// `fnv1a_random`, which is Sarama's default: every key but null is hashed with FNV-1a.
    Fnv1aRandom,
    /// `fnv1a`: a null key is hashed too, as an empty one.
    Fnv1a,
    /// `random`, or Java's `partitioner.ignore.keys`: no key is hashed.
    Random,
}

impl Partitioner {
    /// Returns the partition of `key`, or `None` if the key does not determine one. `partition_count` must be positive.
    #[inline]
    pub fn select_partition(self, key: Option<&[u8]>, partition_count: u32) -> Option<u32> {
        let hash = match self {
            Self::Murmur2Random => hash_murmur2(key?),
            Self::Murmur2 => hash_murmur2(key.unwrap_or_default()),
            Self::ConsistentRandom => crc_fast::crc32_iso_hdlc(key.filter(|key| !key.is_empty())?),
            Self::Consistent => crc_fast::crc32_iso_hdlc(key.unwrap_or_default()),
            Self::Fnv1aRandom => hash_fnv1a(key?),
            Self::Fnv1a => hash_fnv1a(key.unwrap_or_default()),
            Self::Random => return None,
        };
        Some(hash % partition_count)
    }
}

/// Kafka's seed is used, and the sign bit is masked.
#[expect(clippy::cast_possible_truncation, reason = "the algorithm mixes in the low 32 bits of the length")]
fn hash_murmur2(key: &[u8]) -> u32 {
    const MULTIPLIER: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks();
    let mut hash = 0x9747_b28c ^ key.len() as u32;
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(MULTIPLIER);
        hash = hash.wrapping_mul(MULTIPLIER) ^ (word ^ (word >> 24)).wrapping_mul(MULTIPLIER);
    }
    if !tail.is_empty() {
        hash ^= tail.iter().rev().fold(0, |word, &byte| (word << 8) | u32::from(byte));
        hash = hash.wrapping_mul(MULTIPLIER);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(MULTIPLIER);
    (hash ^ (hash >> 15)) & 0x7fff_ffff
}

/// Sarama takes the absolute value of the signed hash.
fn hash_fnv1a(key: &[u8]) -> u32 {
    let hash = key.iter().fold(0x811c_9dc5, |hash: u32, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    hash.cast_signed().unsigned_abs()
}
