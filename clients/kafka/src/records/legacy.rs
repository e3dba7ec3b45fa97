//! Converts message formats 0 and 1, which logs from before Kafka 0.11 contain, to records of format 2.

use std::io::{self, Read};

use bytes::{Buf, Bytes};

use super::{
    Compression, TimestampType,
    batch::{COMPRESSION_MASK, LOG_APPEND_TIME_FLAG, LOG_OVERHEAD, MIN_LEGACY_MESSAGE_BYTES, read_size},
    builder::write_record,
    decompressor::Decompressor,
    set::BatchCursor,
};
use crate::FetchConfig;

const INVALID_LENGTH: &str = "a message has an invalid length";

struct Message<'a> {
    offset: i64,
    timestamp: i64,
    timestamp_type: TimestampType,
    compression: Compression,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
}

/// Returns the records of a log entry, which is one message or a wrapper of compressed ones, and sets `cursor` for them.
///
/// A wrapper is converted whole, since in format 1 its last message determines the offsets of the others.
pub(super) fn convert_entry(
    entry: &Bytes,
    cursor: &mut BatchCursor,
    decompressor: &mut Decompressor,
    config: &FetchConfig,
) -> io::Result<Bytes> {
    let outer = Message::parse(entry, config)?;
    let mut records = Vec::new();
    cursor.offsets.start = 0;
    cursor.base_offset = 0;
    cursor.timestamp_type = outer.timestamp_type;
    cursor.base_timestamp = if outer.timestamp_type == TimestampType::LogAppendTime { outer.timestamp } else { 0 };
    if outer.compression == Compression::None {
        cursor.record_count = 1;
        outer.write_record(&mut records);
        return Ok(records.into());
    }
    decompressor.start(outer.compression, entry.slice_ref(outer.value.unwrap_or_default()));
    let mut buffer = Vec::new();
    while read_message(decompressor, &mut buffer, records.len(), config)? {
        let inner = Message::parse(&buffer, config)?;
        if inner.compression != Compression::None {
            return Err(io::Error::other("a compressed message is in a compressed message set"));
        }
        // The offsets of format 1 are relative, and the wrapper has the absolute offset of the last message.
        if outer.timestamp_type != TimestampType::None {
            cursor.base_offset = outer.offset.wrapping_sub(inner.offset);
        }
        cursor.record_count += 1;
        inner.write_record(&mut records);
    }
    if records.is_empty() {
        return Err(io::Error::other("a compressed message set is empty"));
    }
    Ok(records.into())
}

/// Replaces `buffer` by the next message, or returns false after the last. `converted_bytes` count against the size limit.
fn read_message(
    decompressor: &mut Decompressor,
    buffer: &mut Vec<u8>,
    converted_bytes: usize,
    config: &FetchConfig,
) -> io::Result<bool> {
    buffer.clear();
    if decompressor.take(LOG_OVERHEAD as u64).read_to_end(buffer)? == 0 {
        return Ok(false);
    }
    let size = read_size(buffer).ok_or_else(|| io::Error::other(INVALID_LENGTH))?;
    if converted_bytes + size > config.max_receive_bytes {
        return Err(io::Error::other(format!(
            "a compressed message set exceeds `kafka.receive.message.max.bytes` ({})",
            config.max_receive_bytes
        )));
    }
    decompressor.take((size - LOG_OVERHEAD) as u64).read_to_end(buffer)?;
    Ok(true)
}

impl<'a> Message<'a> {
    /// `fields` must be exactly one message.
    fn parse(mut fields: &'a [u8], config: &FetchConfig) -> io::Result<Self> {
        if fields.len() < MIN_LEGACY_MESSAGE_BYTES || read_size(fields) != Some(fields.len()) {
            return Err(io::Error::other(INVALID_LENGTH));
        }
        let offset = fields.get_i64();
        fields.advance(size_of::<i32>());
        let checksum = fields.get_u32();
        if config.verifies_checksums && crc_fast::crc32_iso_hdlc(fields) != checksum {
            return Err(io::Error::other("a message has a wrong checksum"));
        }
        let magic = fields.get_u8();
        let attributes = u16::from(fields.get_u8());
        let (timestamp, timestamp_type) = match magic {
            0 => (-1, TimestampType::None),
            1 if attributes & LOG_APPEND_TIME_FLAG == 0 => (fields.get_i64(), TimestampType::CreateTime),
            1 => (fields.get_i64(), TimestampType::LogAppendTime),
            _ => return Err(io::Error::other("a message has an unknown format")),
        };
        let compression = Compression::from_code(attributes & COMPRESSION_MASK)?;
        match (take_field(&mut fields), take_field(&mut fields)) {
            (Ok(key), Ok(value)) if fields.is_empty() => {
                Ok(Self { offset, timestamp, timestamp_type, compression, key, value })
            }
            _ => Err(io::Error::other("the lengths of a message's key and value do not match its size")),
        }
    }

    /// The deltas of the record are the message's timestamp and offset, since both are read as 64-bit varints.
    fn write_record(&self, records: &mut Vec<u8>) {
        write_record(records, self.timestamp, self.offset, self.key, self.value, &[]);
    }
}

fn take_field<'a>(fields: &mut &'a [u8]) -> io::Result<Option<&'a [u8]>> {
    let Ok(len) = usize::try_from(fields.try_get_i32()?) else { return Ok(None) };
    Ok(Some(fields.split_off(..len).ok_or(io::ErrorKind::UnexpectedEof)?))
}
