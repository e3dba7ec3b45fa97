//! The headers of record batches, and of the messages of formats 0 and 1, which share the first 17 bytes.

use std::ops::Range;

use bytes::Buf;

/// The offset and the length, which the length does not count.
pub(super) const LOG_OVERHEAD: usize = 12;
pub(crate) const BATCH_HEADER_BYTES: usize = 61;
pub(super) const MAGIC_INDEX: usize = 16;
pub(super) const CURRENT_MAGIC: u8 = 2;
/// The checksum covers the bytes from here on.
pub(super) const ATTRIBUTES_INDEX: usize = 21;
pub(super) const MIN_LEGACY_MESSAGE_BYTES: usize = 26;

pub(super) const COMPRESSION_MASK: u16 = 0x07;
pub(super) const LOG_APPEND_TIME_FLAG: u16 = 0x08;
pub(super) const TRANSACTIONAL_FLAG: u16 = 0x10;
pub(super) const CONTROL_FLAG: u16 = 0x20;

/// The header of a batch. For an older format, it has only what is common to all.
#[derive(Debug, Clone, Copy)]
pub(super) struct BatchHeader {
    pub(super) size: usize,
    pub(super) magic: u8,
    /// For an older format, this is the offset of the last message.
    pub(super) base_offset: i64,
    /// Compaction keeps this offset even if it removes the last records.
    pub(super) next_offset: i64,
    pub(super) leader_epoch: i32,
    pub(super) checksum: u32,
    pub(super) attributes: u16,
    pub(super) base_timestamp: i64,
    pub(super) max_timestamp: i64,
    pub(super) producer_id: i64,
    pub(super) record_count: u32,
}

impl BatchHeader {
    /// Parses the first batch of `log`, or returns `None` if `log` ends within it.
    #[inline]
    pub(super) fn parse(log: &[u8]) -> Result<Option<Self>, &'static str> {
        let Some(&magic) = log.get(MAGIC_INDEX) else { return Ok(None) };
        let min_size = match magic {
            CURRENT_MAGIC => BATCH_HEADER_BYTES,
            0 | 1 => MIN_LEGACY_MESSAGE_BYTES,
            _ => return Err("a batch has an unknown message format"),
        };
        let size = read_size(log).filter(|&size| size >= min_size).ok_or("a batch has an invalid length")?;
        let Some(mut fields) = log.get(..size) else { return Ok(None) };
        let base_offset = fields.get_i64();
        let mut header = Self {
            size,
            magic,
            base_offset,
            next_offset: 0,
            leader_epoch: -1,
            checksum: 0,
            attributes: 0,
            base_timestamp: -1,
            max_timestamp: -1,
            producer_id: -1,
            record_count: 0,
        };
        let mut last_offset_delta = 0;
        if magic == CURRENT_MAGIC {
            fields.advance(size_of::<i32>());
            header.leader_epoch = fields.get_i32();
            fields.advance(size_of_val(&magic));
            header.checksum = fields.get_u32();
            header.attributes = fields.get_u16();
            last_offset_delta = fields.get_i32();
            header.base_timestamp = fields.get_i64();
            header.max_timestamp = fields.get_i64();
            header.producer_id = fields.get_i64();
            // These are the producer's epoch and sequence number.
            fields.advance(size_of::<i16>() + size_of::<i32>());
            header.record_count = fields.get_i32().try_into().map_err(|_| "a batch has a negative record count")?;
        }
        match base_offset.checked_add(i64::from(last_offset_delta) + 1) {
            Some(next_offset) if base_offset >= 0 && last_offset_delta >= 0 => Ok(Some(Self { next_offset, ..header })),
            _ => Err("a batch has an invalid offset"),
        }
    }
}

/// Returns the declared size of the first batch or message of `log`.
#[inline]
pub(super) fn read_size(log: &[u8]) -> Option<usize> {
    let length = log.get(size_of::<i64>()..LOG_OVERHEAD)?.get_i32();
    Some(LOG_OVERHEAD + usize::try_from(length).ok()?)
}

/// What the headers of fetched batches show, which is enough to send the next fetch before any record is read.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(crate) struct LogScan {
    /// The size of the complete batches, up to the first that reaches the end offset.
    pub(crate) len: usize,
    /// The number of offsets that those batches span.
    pub(crate) offset_count: u64,
    /// The offset after those batches, within the requested range.
    pub(crate) next_offset: i64,
    /// The epoch of the leader that wrote the offset before `next_offset`, if a batch shows it.
    pub(crate) leader_epoch: Option<i32>,
    /// The size of the largest batch, including one that is cut off.
    pub(crate) max_batch_bytes: usize,
    /// Whether a batch is compressed or has an older format, so that its records cannot be read in place.
    pub(crate) needs_copy: bool,
    /// Why the bytes after `len` are not a batch.
    pub(crate) error: Option<&'static str>,
}

pub(crate) fn scan_log(log: &[u8], offsets: &Range<i64>) -> LogScan {
    let mut scan = LogScan { next_offset: offsets.start, ..LogScan::default() };
    while scan.next_offset < offsets.end {
        let remaining = &log[scan.len..];
        scan.max_batch_bytes = scan.max_batch_bytes.max(read_size(remaining).unwrap_or(0));
        let header = match BatchHeader::parse(remaining) {
            Ok(Some(header)) => header,
            // The broker cuts the log at the size limit.
            Ok(None) => break,
            Err(reason) => return LogScan { error: Some(reason), ..scan },
        };
        scan.len += header.size;
        scan.offset_count += header.next_offset.abs_diff(header.base_offset);
        scan.needs_copy |= header.magic != CURRENT_MAGIC || header.attributes & COMPRESSION_MASK != 0;
        if header.next_offset > scan.next_offset {
            scan.next_offset = header.next_offset.min(offsets.end);
            scan.leader_epoch =
                Some(header.leader_epoch).filter(|&epoch| epoch >= 0 && header.base_offset < offsets.end);
        }
    }
    scan
}
