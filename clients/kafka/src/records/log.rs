//! Iterates over the batches of one fetch response, verifies them, and omits the records of aborted and control batches.

use std::{collections::VecDeque, io, ops::Range};

use bytes::Bytes;

use super::{
    AbortedTransactions, Compression, LogScan, Malformed, TimestampType,
    batch::{
        ATTRIBUTES_INDEX, BATCH_HEADER_BYTES, BatchHeader, COMPRESSION_MASK, CONTROL_FLAG, CURRENT_MAGIC,
        LOG_APPEND_TIME_FLAG,
    },
    set::BatchCursor,
};
use crate::FetchConfig;

/// The complete batches that a response has for one partition.
#[derive(Debug)]
pub(crate) struct LogSlice {
    pub(crate) range_index: usize,
    /// The unread range of the frame.
    pub(crate) bytes: Range<usize>,
    /// The requested offsets after those that were read.
    pub(crate) offsets: Range<i64>,
    pub(crate) aborted: AbortedTransactions,
    pub(crate) scan: LogScan,
}

/// The unread batches of a response.
#[derive(Default)]
pub(super) struct ResponseLogs {
    pub(super) frame: Bytes,
    pub(super) slices: VecDeque<LogSlice>,
}

/// The content of the range of the frame that a batch's cursor has.
#[derive(Clone, Copy)]
pub(super) enum Encoding {
    /// The batch has no records for the caller.
    Empty,
    Records(Compression),
    /// A whole log entry of message format 0 or 1.
    LegacyEntry,
}

impl ResponseLogs {
    #[inline]
    pub(super) fn next_batch(&mut self, config: &FetchConfig) -> Result<Option<(BatchCursor, Encoding)>, Malformed> {
        while let Some(slice) = self.slices.front_mut() {
            match slice.next_batch(&self.frame, config) {
                Ok(None) => _ = self.slices.pop_front(),
                result => return result.map_err(|error| Malformed::new(slice.range_index, slice.offsets.start, error)),
            }
        }
        Ok(None)
    }
}

impl LogSlice {
    /// It advances only on success.
    #[inline]
    fn next_batch(&mut self, frame: &[u8], config: &FetchConfig) -> io::Result<Option<(BatchCursor, Encoding)>> {
        let Some(header) = BatchHeader::parse(&frame[self.bytes.clone()]).map_err(io::Error::other)? else {
            return match self.scan.error {
                Some(reason) => Err(io::Error::other(reason)),
                None => Ok(None),
            };
        };
        let (start, end) = (self.bytes.start, self.bytes.start + header.size);
        let mut cursor = self.create_cursor(&header, start..end);
        let mut encoding = Encoding::LegacyEntry;
        if header.magic == CURRENT_MAGIC {
            if config.verifies_checksums
                && crc_fast::crc32_iscsi(&frame[start + ATTRIBUTES_INDEX..end]) != header.checksum
            {
                return Err(io::Error::other("a batch has a wrong checksum"));
            }
            cursor.bytes.start += BATCH_HEADER_BYTES;
            let is_aborted = self.aborted.is_aborted(&header, &frame[cursor.bytes.clone()]);
            if is_aborted || header.attributes & CONTROL_FLAG != 0 || header.record_count == 0 {
                cursor.record_count = 0;
                cursor.bytes = 0..0;
                encoding = Encoding::Empty;
            } else {
                encoding = Encoding::Records(Compression::from_code(header.attributes & COMPRESSION_MASK)?);
            }
        }
        self.bytes.start = end;
        self.offsets.start = self.offsets.start.max(header.next_offset);
        Ok(Some((cursor, encoding)))
    }

    #[inline]
    fn create_cursor(&self, header: &BatchHeader, bytes: Range<usize>) -> BatchCursor {
        let (timestamp_type, base_timestamp) = match header.attributes & LOG_APPEND_TIME_FLAG {
            0 => (TimestampType::CreateTime, header.base_timestamp),
            _ => (TimestampType::LogAppendTime, header.max_timestamp),
        };
        BatchCursor {
            range_index: self.range_index,
            requested_offsets: self.offsets.clone(),
            offsets: header.base_offset..header.next_offset,
            base_offset: header.base_offset,
            base_timestamp,
            timestamp_type,
            record_count: header.record_count,
            bytes,
            is_finished: false,
        }
    }
}
