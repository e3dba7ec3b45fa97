//! The per-message fields. They are parsed and encoded by hand, without allocation, because this is the hot path.

use base64::{
    Engine,
    alphabet::STANDARD,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use prost::encoding::{decode_varint, encode_varint, encoded_len_varint};

use crate::{Error, ErrorKind, Result};

/// Accepts keys with or without padding, as the Java client does.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// A received or outgoing message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Message<'a, P> {
    /// The partition key.
    pub key: Option<Key<'a>>,
    /// The payload. `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    /// The event time in milliseconds since the Unix epoch, or 0 if unset.
    pub event_time: u64,
    /// An iterator over the names and values of the properties.
    pub properties: P,
}

/// A key in its stored form.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Key<'a> {
    /// The stored string.
    pub data: &'a [u8],
    /// Whether `data` is the base64 encoding of a binary key.
    pub is_base64: bool,
}

impl<'a> Key<'a> {
    /// Returns the bytes of the key. A base64 key is decoded into `buffer`.
    #[inline]
    pub fn decode<'b>(self, buffer: &'b mut Vec<u8>) -> Result<&'b [u8]>
    where
        'a: 'b,
    {
        if !self.is_base64 {
            return Ok(self.data);
        }
        buffer.clear();
        match BASE64.decode_vec(self.data, buffer) {
            Ok(()) => Ok(buffer),
            Err(error) => {
                Err(Error::new(ErrorKind::MalformedMessage, "the key is marked as base64, but is not valid base64")
                    .with_source(error))
            }
        }
    }

    /// Appends the key as fields of an entry's metadata.
    pub(crate) fn write_entry_fields(self, out: &mut Vec<u8>) {
        self.write_fields(&ENTRY_TAGS, out);
    }

    #[inline]
    fn write_fields(self, tags: &Tags, out: &mut Vec<u8>) {
        write_bytes_field(tags.key, self.data, out);
        if self.is_base64 {
            write_varint_field(tags.is_base64, 1, out);
        }
    }
}

/// The properties of a received message. If a name is repeated, the last value applies.
#[derive(Debug, Clone, Default)]
pub struct Properties<'a> {
    fields: &'a [u8],
    tag: u64,
}

/// The tags of a message's fields, which differ between `MessageMetadata` and `SingleMessageMetadata`.
pub(super) struct Tags {
    properties: u64,
    key: u64,
    is_base64: u64,
    event_time: u64,
    null_value: u64,
    null_key: u64,
}

pub(super) const ENTRY_TAGS: Tags =
    Tags { properties: 4, key: 6, is_base64: 17, event_time: 12, null_value: 25, null_key: 30 };
pub(super) const BATCH_TAGS: Tags =
    Tags { properties: 1, key: 2, is_base64: 6, event_time: 5, null_value: 9, null_key: 10 };
const PAYLOAD_SIZE: u64 = 3;
const COMPACTED_OUT: u64 = 4;

/// An iterator over the fields of a Protobuf message, as (tag, varint value, bytes value).
pub(super) struct Fields<'a>(pub(super) &'a [u8]);

impl<'a> Fields<'a> {
    #[inline(always)]
    #[expect(clippy::inline_always, reason = "it runs several times for each message")]
    fn read_varint(&mut self) -> Option<u64> {
        match *self.0 {
            [low @ ..0x80, ref rest @ ..] => {
                self.0 = rest;
                Some(low.into())
            }
            _ => decode_varint(&mut self.0).ok(),
        }
    }

    #[inline]
    fn read_field(&mut self) -> Option<(u64, u64, &'a [u8])> {
        let key = self.read_varint()?;
        let len = match key & 7 {
            0 => return Some((key >> 3, self.read_varint()?, &[])),
            1 => 8,
            2 => self.read_varint()?.try_into().ok()?,
            5 => 4,
            _ => return None,
        };
        Some((key >> 3, 0, self.0.split_off(..len)?))
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Result<(u64, u64, &'a [u8])>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        (!self.0.is_empty()).then(|| {
            self.read_field().ok_or_else(|| {
                self.0 = &[];
                Error::corrupt("malformed Protobuf field in the metadata")
            })
        })
    }
}

impl<'a> Iterator for Properties<'a> {
    type Item = (&'a [u8], &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        let mut fields = Fields(self.fields);
        let found = fields.by_ref().flatten().find(|field| field.0 == self.tag);
        self.fields = fields.0;
        let pair = found?.2;
        let get_field =
            |tag| Fields(pair).flatten().filter(|field| field.0 == tag).last().map_or(&[][..], |field| field.2);
        Some((get_field(1), get_field(2)))
    }
}

impl<'a> Properties<'a> {
    /// Returns the properties as the Java client does: sorted by name, with the last value of each name.
    pub fn into_sorted(self) -> Vec<(&'a [u8], &'a [u8])> {
        let mut properties: Vec<_> = self.collect();
        properties.reverse();
        properties.sort_by_key(|&(name, _)| name);
        properties.dedup_by_key(|&mut (name, _)| name);
        properties
    }

    /// Returns true if there are no properties.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }
}

impl<'a> Message<'a, Properties<'a>> {
    /// Removes the next message from `batch`. Returns `None` if compaction has removed that message.
    #[inline]
    pub(super) fn take_from_batch(batch: &mut &'a [u8]) -> Result<Option<Self>> {
        let truncated_error = || Error::corrupt("the batch is truncated");
        let (size, mut rest) = batch.split_first_chunk().ok_or_else(truncated_error)?;
        let metadata = rest.split_off(..u32::from_be_bytes(*size) as usize).ok_or_else(truncated_error)?;
        let mut size = 0;
        let mut is_compacted_out = false;
        let message = Self::read(metadata, &BATCH_TAGS, |tag, number| match tag {
            PAYLOAD_SIZE => size = number,
            COMPACTED_OUT => is_compacted_out = number != 0,
            _ => {}
        })?;
        let payload = usize::try_from(size).ok().and_then(|size| rest.split_off(..size)).ok_or_else(truncated_error)?;
        *batch = rest;
        Ok((!is_compacted_out).then_some(message.with_payload(payload)))
    }

    /// Parses the metadata, and passes unknown fields to `other`. `value` is empty until `with_payload` sets it.
    #[inline]
    pub(super) fn read(metadata: &'a [u8], tags: &Tags, mut other: impl FnMut(u64, u64)) -> Result<Self> {
        let mut message = Self { key: None, value: Some(&[]), event_time: 0, properties: Properties::default() };
        let mut key = None;
        let mut is_base64 = false;
        let mut has_null_key = false;
        for field in Fields(metadata) {
            match field? {
                (tag, _, bytes) if tag == tags.key => key = Some(bytes),
                (tag, ..) if tag == tags.properties => message.properties = Properties { fields: metadata, tag },
                (tag, number, _) if tag == tags.is_base64 => is_base64 = number != 0,
                (tag, number, _) if tag == tags.event_time => message.event_time = number,
                (tag, number, _) if tag == tags.null_value => message.value = message.value.filter(|_| number == 0),
                (tag, number, _) if tag == tags.null_key => has_null_key = number != 0,
                (tag, number, _) => other(tag, number),
            }
        }
        Ok(Self { key: key.filter(|_| !has_null_key).map(|data| Key { data, is_base64 }), ..message })
    }

    #[inline]
    pub(super) fn with_payload(self, payload: &'a [u8]) -> Self {
        Self { value: if payload.is_empty() { self.value } else { Some(payload) }, ..self }
    }
}

impl<'p, P: Iterator<Item = (&'p [u8], &'p [u8])>> Message<'_, P> {
    /// Appends the message to `batch`.
    #[inline]
    #[expect(clippy::cast_possible_truncation, reason = "a producer limits a batch to far less than 4 GiB")]
    pub(crate) fn write_to_batch(self, batch: &mut Vec<u8>) {
        let start = batch.len();
        let payload = self.value.unwrap_or_default();
        batch.extend_from_slice(&[0; 4]);
        write_varint_field(PAYLOAD_SIZE, payload.len() as u64, batch);
        self.write_fields(&BATCH_TAGS, batch);
        let size = (batch.len() - start - 4) as u32;
        batch[start..start + 4].copy_from_slice(&size.to_be_bytes());
        batch.extend_from_slice(payload);
    }

    /// Encodes the message's fields as part of the metadata of an unbatched entry.
    pub(crate) fn encode_entry_fields(self) -> Vec<u8> {
        let mut fields = Vec::new();
        self.write_fields(&ENTRY_TAGS, &mut fields);
        fields
    }

    #[inline]
    fn write_fields(self, tags: &Tags, out: &mut Vec<u8>) {
        for (name, value) in self.properties {
            let size = |part: &[u8]| 1 + encoded_len_varint(part.len() as u64) + part.len();
            write_varints([tags.properties << 3 | 2, (size(name) + size(value)) as u64], out);
            write_bytes_field(1, name, out);
            write_bytes_field(2, value, out);
        }
        if let Some(key) = self.key {
            key.write_fields(tags, out);
        }
        for (tag, value) in [(tags.event_time, self.event_time), (tags.null_value, self.value.is_none().into())] {
            if value != 0 {
                write_varint_field(tag, value, out);
            }
        }
    }
}

#[inline]
fn write_varints(values: [u64; 2], out: &mut Vec<u8>) {
    match values.map(u8::try_from) {
        [Ok(first @ ..0x80), Ok(second @ ..0x80)] => out.extend_from_slice(&[first, second]),
        _ => values.into_iter().for_each(|value| encode_varint(value, out)),
    }
}

#[inline]
fn write_varint_field(tag: u64, value: u64, out: &mut Vec<u8>) {
    write_varints([tag << 3, value], out);
}

#[inline]
fn write_bytes_field(tag: u64, value: &[u8], out: &mut Vec<u8>) {
    write_varints([tag << 3 | 2, value.len() as u64], out);
    out.extend_from_slice(value);
}
