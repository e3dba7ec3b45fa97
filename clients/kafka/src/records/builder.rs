//! Builds a record batch in its wire format.

use bytes::{BufMut, Bytes};

use super::{
    Compression,
    batch::{ATTRIBUTES_INDEX, BATCH_HEADER_BYTES, CURRENT_MAGIC, LOG_OVERHEAD, MAGIC_INDEX, TRANSACTIONAL_FLAG},
    varint,
};

/// The name and the value of a header.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// What an idempotent producer puts in a batch, so that the broker can detect duplicates and gaps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sequence {
    /// The producer id.
    pub producer_id: i64,
    /// The producer epoch.
    pub producer_epoch: i16,
    /// The sequence number of the first record.
    pub base_sequence: i32,
    /// Whether the batch is in a transaction.
    pub is_transactional: bool,
}

/// The records of one batch, which must stay below 2 GiB.
#[derive(Debug)]
pub struct BatchBuilder {
    /// It starts with space for the header, so that an uncompressed batch is never copied.
    bytes: Vec<u8>,
    record_count: i32,
    base_timestamp: i64,
    max_timestamp: i64,
}

impl BatchBuilder {
    /// Creates an empty batch that can grow to `capacity` bytes without a reallocation.
    pub fn with_capacity(capacity: usize) -> Self {
        let mut bytes = Vec::with_capacity(capacity.max(BATCH_HEADER_BYTES));
        bytes.resize(BATCH_HEADER_BYTES, 0);
        Self { bytes, record_count: 0, base_timestamp: -1, max_timestamp: -1 }
    }

    /// Returns the uncompressed size of the batch.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Returns the number of records.
    #[inline]
    pub fn record_count(&self) -> i32 {
        self.record_count
    }

    /// Returns an upper bound on the size that a record adds to any batch.
    #[inline]
    pub fn estimate_record_size(key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header<'_>]) -> usize {
        // These are the length, the attributes, the timestamp delta, the offset delta, two lengths and the header count.
        const MAX_OVERHEAD: usize = 5 + 1 + varint::MAX_BYTES + 5 + 3 * 5;
        MAX_OVERHEAD + key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len) + count_header_bytes(headers)
    }

    /// Appends a record. `timestamp` is in milliseconds since the Unix epoch.
    #[inline]
    pub fn append(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header<'_>]) {
        if self.record_count == 0 {
            self.base_timestamp = timestamp;
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        let timestamp_delta = timestamp.wrapping_sub(self.base_timestamp);
        write_record(&mut self.bytes, timestamp_delta, self.record_count.into(), key, value, headers);
        self.record_count += 1;
    }

    /// Returns the batch, with a base offset of 0. `level` is that of `compression`.
    #[expect(clippy::missing_panics_doc, reason = "the size limit is documented on the type")]
    pub fn finish(self, compression: Compression, level: Option<i32>, sequence: Option<Sequence>) -> Bytes {
        let mut bytes = self.bytes;
        if compression != Compression::None {
            let mut output = vec![0; BATCH_HEADER_BYTES];
            compression.compress(level, &bytes[BATCH_HEADER_BYTES..], &mut output).expect("writing to memory succeeds");
            output.shrink_to_fit();
            bytes = output;
        }
        let none = Sequence { producer_id: -1, producer_epoch: -1, base_sequence: -1, is_transactional: false };
        let sequence = sequence.unwrap_or(none);
        let length = i32::try_from(bytes.len() - LOG_OVERHEAD).expect("a batch is smaller than 2 GiB");
        let mut header = &mut bytes[..];
        header.put_i64(0);
        header.put_i32(length);
        // The broker sets the leader epoch.
        header.put_i32(-1);
        header.put_u8(CURRENT_MAGIC);
        header.put_u32(0);
        header.put_u16(compression as u16 | if sequence.is_transactional { TRANSACTIONAL_FLAG } else { 0 });
        header.put_i32(self.record_count - 1);
        header.put_i64(self.base_timestamp);
        header.put_i64(self.max_timestamp);
        header.put_i64(sequence.producer_id);
        header.put_i16(sequence.producer_epoch);
        header.put_i32(sequence.base_sequence);
        header.put_i32(self.record_count);
        let checksum = crc_fast::crc32_iscsi(&bytes[ATTRIBUTES_INDEX..]);
        bytes[MAGIC_INDEX + 1..ATTRIBUTES_INDEX].copy_from_slice(&checksum.to_be_bytes());
        bytes.into()
    }
}

#[inline]
pub(super) fn write_record(
    output: &mut Vec<u8>,
    timestamp_delta: i64,
    offset_delta: i64,
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: &[Header<'_>],
) {
    let header_count = to_length(headers.len());
    let size = 1
        + varint::count_bytes(timestamp_delta)
        + varint::count_bytes(offset_delta)
        + count_field_bytes(key)
        + count_field_bytes(value)
        + varint::count_bytes(header_count)
        + count_header_bytes(headers);
    varint::write(output, to_length(size));
    // These are the attributes, of which none is defined.
    output.push(0);
    varint::write(output, timestamp_delta);
    varint::write(output, offset_delta);
    write_field(output, key);
    write_field(output, value);
    varint::write(output, header_count);
    for &(name, value) in headers {
        write_field(output, Some(name));
        write_field(output, value);
    }
}

#[inline]
fn write_field(output: &mut Vec<u8>, field: Option<&[u8]>) {
    match field {
        Some(bytes) => {
            varint::write(output, to_length(bytes.len()));
            output.extend_from_slice(bytes);
        }
        None => varint::write(output, -1),
    }
}

#[inline]
fn count_field_bytes(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| varint::count_bytes(to_length(bytes.len())) + bytes.len())
}

#[inline]
fn count_header_bytes(headers: &[Header<'_>]) -> usize {
    headers.iter().map(|&(name, value)| count_field_bytes(Some(name)) + count_field_bytes(value)).sum()
}

#[inline]
fn to_length(len: usize) -> i64 {
    (len as u64).cast_signed()
}
