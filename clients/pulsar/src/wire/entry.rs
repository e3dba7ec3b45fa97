//! An entry is a checksum, metadata, and a payload: one message, a batch of them, or a chunk of one.

use bytes::{Buf, BufMut, Bytes};
use prost::Message as _;

use super::{
    Compression, Message, Properties,
    commands::{Empty, messages},
    frame::take_length_prefixed,
    message::ENTRY_TAGS,
};
use crate::{Error, ErrorKind, Result};

const CHECKSUM_MAGIC: [u8; 2] = [0x0e, 0x01];
const BROKER_METADATA_MAGIC: [u8; 2] = [0x0e, 0x02];

messages! {
    EntryMetadata {
        1 required bytes producer_name: (Vec<u8>),
        2 required uint64 sequence_id: (u64),
        3 required int64 publish_time: (i64),
        8 optional int32 compression: (Option<i32>),
        9 optional uint32 uncompressed_size: (Option<u32>),
        11 optional int32 batch_size: (Option<i32>),
        13 repeated message encryption_keys: (Vec<Empty>),
        16 optional bytes schema_version: (Option<Vec<u8>>),
        20 optional int32 marker_type: (Option<i32>),
        24 optional uint64 highest_sequence_id: (Option<u64>),
        26 optional bytes uuid: (Option<Vec<u8>>),
        27 optional int32 chunks: (Option<i32>),
        28 optional int32 total_chunk_size: (Option<i32>),
        29 optional int32 chunk: (Option<i32>),
    }
}

/// Identifies an entry among those of one producer name. Sequence ids restart with each producer, so the time is included.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct EntryKey {
    sequence_id: u64,
    chunk: Option<i32>,
    publish_time: i64,
}

impl From<&EntryMetadata> for EntryKey {
    fn from(metadata: &EntryMetadata) -> Self {
        Self { sequence_id: metadata.sequence_id, chunk: metadata.chunk, publish_time: metadata.publish_time }
    }
}

/// An entry with a verified checksum. Its payload may still be compressed.
#[derive(Debug, Clone)]
pub struct Entry {
    pub(super) metadata: EntryMetadata,
    fields: Bytes,
    pub(super) payload: Bytes,
}

/// A cursor over the messages of a decompressed entry.
#[derive(Debug)]
pub struct Messages {
    entry: Entry,
    taken_bytes: usize,
    next_index: i32,
}

impl Entry {
    /// Returns the number of messages that the entry completes, which is 0 for a chunk other than the last.
    pub(crate) fn count_messages(&self) -> u32 {
        let EntryMetadata { chunk, chunks, .. } = self.metadata;
        if self.is_chunk() {
            u32::from(chunk.unwrap_or(0).saturating_add(1) == chunks.unwrap_or(1))
        } else {
            self.permits()
        }
    }

    /// Parses the bytes that follow the command in a frame.
    pub fn parse(mut bytes: Bytes) -> Result<Self> {
        if bytes.starts_with(&BROKER_METADATA_MAGIC) {
            bytes.advance(2);
            take_length_prefixed(&mut bytes, "the broker entry metadata")?;
        }
        if bytes.starts_with(&CHECKSUM_MAGIC) {
            bytes.advance(2);
            if bytes.try_get_u32().ok() != Some(crc32c::crc32c(&bytes)) {
                return Err(Error::corrupt("checksum mismatch"));
            }
        }
        let fields = take_length_prefixed(&mut bytes, "the entry metadata")?;
        let metadata = EntryMetadata::decode(&fields[..])
            .map_err(|error| Error::corrupt(format_args!("malformed entry metadata: {error}")).with_source(error))?;
        Ok(Self { metadata, fields, payload: bytes })
    }

    /// Returns the total size of the metadata and the payload, in bytes.
    pub fn size(&self) -> usize {
        self.fields.len() + self.payload.len()
    }

    /// The publish time in milliseconds since the Unix epoch, by the producer's clock.
    pub fn publish_time(&self) -> i64 {
        self.metadata.publish_time
    }

    /// Returns its key if `producer_name` wrote it.
    pub(crate) fn get_key(&self, producer_name: &str) -> Option<EntryKey> {
        (self.metadata.producer_name == producer_name.as_bytes()).then(|| (&self.metadata).into())
    }

    /// The version of the schema that its messages were written with, if the producer had one.
    pub fn schema_version(&self) -> Option<i64> {
        Some(i64::from_be_bytes(self.metadata.schema_version.as_deref()?.try_into().ok()?))
    }

    /// The number of messages if the entry is a batch, including a batch of one.
    pub fn batch_size(&self) -> Option<i32> {
        self.metadata.batch_size.filter(|_| !self.is_chunk())
    }

    /// The number of flow permits that the broker deducted for the entry.
    pub fn permits(&self) -> u32 {
        self.metadata.batch_size.map_or(1, i32::unsigned_abs).max(1)
    }

    /// Returns true if the entry is a chunk, which [`ChunkAssembler`](super::ChunkAssembler) must reassemble.
    pub fn is_chunk(&self) -> bool {
        self.metadata.chunks.is_some_and(|chunks| chunks > 1)
    }

    /// Decompresses the payload. Chunks must be reassembled first.
    pub fn into_messages(mut self) -> Result<Messages> {
        if !self.metadata.encryption_keys.is_empty() {
            return Err(Error::new(ErrorKind::Encrypted, "the entry is encrypted, and decryption is not supported"));
        }
        if let Some(batch_size @ ..0) = self.batch_size() {
            return Err(Error::corrupt(format_args!("negative batch size {batch_size}")));
        }
        let size = self.metadata.uncompressed_size.unwrap_or(0) as usize;
        self.payload = Compression::decompress(self.metadata.compression.unwrap_or(0), self.payload, size)?;
        // A transaction or replication marker contains no message.
        Ok(Messages {
            next_index: if self.metadata.marker_type.is_some() { i32::MAX } else { 0 },
            entry: self,
            taken_bytes: 0,
        })
    }
}

impl Messages {
    /// The entry.
    pub fn entry(&self) -> &Entry {
        &self.entry
    }

    /// Calls `take` with each remaining message and its batch index until it returns false.
    /// Returns true if no message remains.
    #[inline]
    pub fn take_while<E: From<Error>>(
        &mut self,
        mut take: impl FnMut(i32, Message<'_, Properties<'_>>) -> Result<bool, E>,
    ) -> Result<bool, E> {
        let Some(count) = self.entry.batch_size() else {
            if std::mem::replace(&mut self.next_index, 1) == 0 {
                take(0, Message::read(&self.entry.fields, &ENTRY_TAGS, |_, _| ())?.with_payload(&self.entry.payload))?;
            }
            return Ok(true);
        };
        let mut rest = &self.entry.payload[self.taken_bytes..];
        let mut should_continue = true;
        while should_continue && self.next_index < count {
            if let Some(message) = Message::take_from_batch(&mut rest)? {
                should_continue = take(self.next_index, message)?;
            }
            self.next_index += 1;
            self.taken_bytes = self.entry.payload.len() - rest.len();
        }
        if self.next_index == count && !rest.is_empty() {
            return Err(Error::corrupt(format_args!(
                "{} trailing bytes after a batch of {count} messages",
                rest.len()
            ))
            .into());
        }
        Ok(self.next_index >= count)
    }
}

/// Encodes the checksum and the metadata of an entry. `fields` are those of its single message, or a batch's key.
#[expect(clippy::cast_possible_truncation, reason = "a producer limits a message to far less than 4 GiB")]
pub(crate) fn encode_entry_header(metadata: &EntryMetadata, fields: &[u8], payload: &[u8]) -> Vec<u8> {
    let size = metadata.encoded_len() + fields.len();
    let mut frame = Vec::with_capacity(10 + size);
    frame.put_slice(&CHECKSUM_MAGIC);
    let checksum = frame.len();
    frame.put_u32(0);
    frame.put_u32(size as u32);
    metadata.encode_raw(&mut frame);
    frame.put_slice(fields);
    let sum = crc32c::crc32c_append(crc32c::crc32c(&frame[checksum + 4..]), payload);
    frame[checksum..checksum + 4].copy_from_slice(&sum.to_be_bytes());
    frame
}
