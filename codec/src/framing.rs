//! Message framings and the schema ids in them.

use std::fmt;

use crate::{CodecError, Result, varint};

/// The prefix or envelope around the value of a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Framing {
    /// The value only.
    #[default]
    Bare,
    /// Confluent's prefix: a schema id or a GUID and, for Protobuf, the message indexes.
    Confluent,
    /// Avro's single-object prefix: the schema's fingerprint.
    SingleObject,
    /// Kafka Connect's JSON envelope, `{"schema": ..., "payload": ...}`.
    Connect,
}

impl Framing {
    /// The option value for each framing.
    pub const NAMES: [(&str, Self); 4] = [
        ("bare", Self::Bare),
        ("confluent", Self::Confluent),
        ("single-object", Self::SingleObject),
        ("connect", Self::Connect),
    ];

    /// Returns the option value.
    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, framing)| *framing == self).map_or("", |(name, _)| name)
    }
}

/// The identifier by which a message references its schema.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum SchemaId {
    /// A schema registry id, or a Pulsar schema version.
    Number(i64),
    /// A schema registry GUID.
    Guid(u128),
    /// The CRC-64-AVRO of an Avro schema.
    Fingerprint(u64),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "schema {number}"),
            Self::Guid(guid) => write!(f, "schema {guid:032x}"),
            Self::Fingerprint(fingerprint) => write!(f, "the schema with fingerprint {fingerprint:016x}"),
        }
    }
}

const SINGLE_OBJECT_MAGIC: [u8; 2] = [0xc3, 0x01];

impl SchemaId {
    /// Returns the id in the Confluent prefix of `message`, if it has one.
    pub fn from_confluent(message: &[u8]) -> Option<Self> {
        read_id(Framing::Confluent, message).map(|(id, _)| id)
    }

    /// Parses a decimal number, or a UUID with or without hyphens.
    pub fn parse(text: &str) -> Option<Self> {
        Self::parse_uuid(text.as_bytes()).map(Self::Guid).or_else(|| text.parse().ok().map(Self::Number))
    }

    pub(crate) fn parse_uuid(text: &[u8]) -> Option<u128> {
        uuid::Uuid::try_parse_ascii(text).ok().map(|uuid| uuid.as_u128())
    }

    /// Encodes the id as a message prefix: single-object for a fingerprint, and Confluent otherwise.
    pub(crate) fn prefix(self) -> Result<Vec<u8>> {
        Ok(match self {
            Self::Number(number) => {
                let id = u32::try_from(number).map_err(|_| {
                    CodecError::config(format_args!(
                        "schema id {number} is out of range for an unsigned 32-bit registry id"
                    ))
                })?;
                [&[0][..], &id.to_be_bytes()].concat()
            }
            Self::Guid(guid) => [&[1][..], &guid.to_be_bytes()].concat(),
            Self::Fingerprint(fingerprint) => [&SINGLE_OBJECT_MAGIC[..], &fingerprint.to_le_bytes()].concat(),
        })
    }
}

/// Returns the schema id at the start of `message` and the length of its prefix.
#[inline]
pub(crate) fn read_id(framing: Framing, message: &[u8]) -> Option<(SchemaId, usize)> {
    match (framing, message) {
        (Framing::Confluent, [0, rest @ ..]) => {
            Some((SchemaId::Number(u32::from_be_bytes(*rest.first_chunk()?).into()), 5))
        }
        (Framing::Confluent, [1, rest @ ..]) => Some((SchemaId::Guid(u128::from_be_bytes(*rest.first_chunk()?)), 17)),
        (Framing::SingleObject, [0xc3, 0x01, rest @ ..]) => {
            Some((SchemaId::Fingerprint(u64::from_le_bytes(*rest.first_chunk()?)), 10))
        }
        _ => None,
    }
}

#[cold]
pub(crate) fn missing_prefix(framing: Framing) -> CodecError {
    let prefix = if framing == Framing::Confluent {
        "the Confluent prefix (byte 0x00 and a schema id)"
    } else {
        "the single-object prefix (bytes 0xc3 0x01 and a fingerprint)"
    };
    CodecError::malformed(format_args!("the message does not start with {prefix}")).at_byte(0)
}

/// Reads Confluent's Protobuf message indexes, and returns them with their encoded length.
pub(crate) fn read_indexes(bytes: &[u8]) -> Result<(Vec<usize>, usize)> {
    let mut position = 0;
    let mut next = || {
        let (value, len) = varint::read(&bytes[position..])?;
        position += len;
        usize::try_from(varint::unzigzag(value))
            .map_err(|_| CodecError::malformed("a Protobuf message index is negative"))
    };
    let indexes = match next()? {
        0 => vec![0],
        count => (0..count).map(|_| next()).collect::<Result<_>>()?,
    };
    Ok((indexes, position))
}

#[cfg_attr(not(feature = "protobuf"), expect(dead_code))]
pub(crate) fn write_indexes(indexes: &[usize], out: &mut Vec<u8>) {
    let indexes = if indexes == [0] { &[] } else { indexes };
    std::iter::once(&indexes.len())
        .chain(indexes)
        .for_each(|&number| varint::write(varint::zigzag(number as i64), out));
}
