//! The ids of entries and of messages.

use prost::{Message as _, encoding::encode_varint};

use super::commands::IdData;
use crate::{Error, Result};

/// An entry of a partition: one message, one batch, or one chunk. Entries count from 0 in each ledger.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId {
    /// The ledger id. Ids increase within a partition, with gaps.
    pub ledger: i64,
    /// The index in the ledger.
    pub entry: i64,
}

/// A message id: the protocol's `MessageIdData`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MessageId {
    /// The entry, which is the last chunk of a chunked message.
    pub entry: EntryId,
    /// The partition index, or -1.
    pub partition: i32,
    /// The index in the batch, or -1.
    pub batch_index: i32,
    /// The size of the batch, or 0.
    pub batch_size: i32,
    /// The first chunk of a chunked message. [`parse`](Self::parse) ignores it.
    pub first_chunk: Option<EntryId>,
}

impl EntryId {
    /// Before every entry.
    pub const EARLIEST: Self = Self { ledger: -1, entry: -1 };
    /// After every entry.
    pub const LATEST: Self = Self { ledger: i64::MAX, entry: i64::MAX };

    /// Returns the id that is `entries` entries later in the same ledger.
    #[must_use]
    pub fn offset_by(self, entries: i64) -> Self {
        Self { entry: self.entry.saturating_add(entries), ..self }
    }

    pub(crate) fn to_id_data(self) -> IdData {
        IdData { ledger: self.ledger, entry: self.entry, ..IdData::default() }
    }
}

impl From<&IdData> for EntryId {
    fn from(id: &IdData) -> Self {
        Self { ledger: id.ledger, entry: id.entry }
    }
}

impl MessageId {
    /// Returns the id of an entry, without a batch index.
    pub fn from_entry(entry: EntryId, partition: i32) -> Self {
        Self { entry, partition, batch_index: -1, batch_size: 0, first_chunk: None }
    }

    /// Parses the output of an official client's `toByteArray` or `serialize`.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let has_field =
            |tag| super::message::Fields(bytes).any(|field| field.is_ok_and(|(field_tag, ..)| field_tag == tag));
        let id = IdData::decode(bytes)
            .ok()
            .filter(|_| has_field(1) && has_field(2))
            .ok_or_else(|| Error::corrupt("the bytes are not a message id"))?;
        Ok(Self {
            batch_index: id.batch_index.unwrap_or(-1),
            batch_size: id.batch_size.unwrap_or(0),
            ..Self::from_entry((&id).into(), id.partition.unwrap_or(-1))
        })
    }

    /// Appends the same bytes as the Java client's `toByteArray`.
    pub fn write(&self, out: &mut Vec<u8>) {
        self.write_prefix(out);
        self.write_suffix(out);
    }

    /// Appends the prefix that is common to all messages of the entry.
    pub fn write_prefix(&self, out: &mut Vec<u8>) {
        write_varint_field(0x08, self.entry.ledger, out);
        write_varint_field(0x10, self.entry.entry, out);
        if self.partition >= 0 {
            write_varint_field(0x18, self.partition.into(), out);
        }
    }

    /// Appends the fields after the prefix.
    #[inline]
    pub fn write_suffix(&self, out: &mut Vec<u8>) {
        if self.batch_index >= 0 {
            write_varint_field(0x20, self.batch_index.into(), out);
        }
        write_varint_field(0x30, self.batch_size.into(), out);
        if let Some(first) = self.first_chunk {
            let mut inner = Vec::new();
            Self::from_entry(first, self.partition).write(&mut inner);
            prost::encoding::bytes::encode(7, &inner, out);
        }
    }
}

#[inline(always)]
#[expect(clippy::inline_always, reason = "it runs twice for each message")]
fn write_varint_field(key: u8, value: i64, out: &mut Vec<u8>) {
    match value.to_le_bytes() {
        [low, ..] if (0..0x80).contains(&value) => out.extend_from_slice(&[key, low]),
        [low, high, ..] if (0..0x4000).contains(&value) => {
            out.extend_from_slice(&[key, low | 0x80, high << 1 | low >> 7])
        }
        _ => {
            out.push(key);
            encode_varint(value.cast_unsigned(), out);
        }
    }
}
