//! Uncompressed batches in one buffer.

use std::{collections::VecDeque, ops::Range};

use bytes::Bytes;

use super::{Malformed, Record};

/// Consecutive batches of one or several partitions, whose records are in one buffer at ascending positions.
#[derive(Debug, Default)]
pub struct RecordSet {
    pub(super) data: Bytes,
    pub(super) batches: VecDeque<BatchCursor>,
}

/// The source of the timestamps of a batch. The values are those of Java's `TimestampType`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TimestampType {
    /// Message format 0 has no timestamps.
    None = -1,
    /// The producer set them.
    CreateTime = 0,
    /// The broker set them.
    LogAppendTime = 1,
}

/// The unread records of a batch, or of a part of a batch that is too large for one buffer.
#[derive(Debug, Clone)]
pub(super) struct BatchCursor {
    pub(super) range_index: usize,
    /// The records outside these offsets were not requested.
    pub(super) requested_offsets: Range<i64>,
    /// The offsets that the unread records may have.
    pub(super) offsets: Range<i64>,
    pub(super) base_offset: i64,
    /// Under `LogAppendTime`, this is the timestamp of every record.
    pub(super) base_timestamp: i64,
    pub(super) timestamp_type: TimestampType,
    pub(super) record_count: u32,
    pub(super) bytes: Range<usize>,
    pub(super) is_finished: bool,
}

/// An iterator over the records of a batch that were requested and are not aborted. There may be none.
#[derive(Debug)]
pub struct RecordBatch<'a> {
    data: &'a [u8],
    cursor: &'a mut BatchCursor,
}

impl RecordSet {
    /// Returns the buffer that contains the keys and values.
    pub fn data(&self) -> &Bytes {
        &self.data
    }

    /// Returns the first batch whose iterator has not ended. It continues after the last record that was returned.
    #[inline]
    pub fn next_batch(&mut self) -> Option<RecordBatch<'_>> {
        self.batches.pop_front_if(|cursor| cursor.is_finished);
        let cursor = self.batches.front_mut()?;
        Some(RecordBatch { data: &self.data[..cursor.bytes.end], cursor })
    }
}

impl RecordBatch<'_> {
    /// Returns the index of the batch's range in [`Consumer::fetch`](crate::Consumer::fetch).
    #[inline]
    pub fn range_index(&self) -> usize {
        self.cursor.range_index
    }

    /// Returns the position after the batch. Compaction and transactions leave offsets before it that have no record.
    #[inline]
    pub fn next_offset(&self) -> i64 {
        let requested = &self.cursor.requested_offsets;
        self.cursor.offsets.end.max(requested.start).min(requested.end)
    }

    /// Returns the source of the timestamps.
    #[inline]
    pub fn timestamp_type(&self) -> TimestampType {
        self.cursor.timestamp_type
    }
}

impl BatchCursor {
    pub(super) fn skip_to(&mut self, offset: i64) {
        self.offsets.start = offset;
        self.requested_offsets.start = self.requested_offsets.start.max(offset);
    }

    #[inline]
    fn reject(&mut self, reason: &str) -> Malformed {
        self.is_finished = true;
        self.record_count = 0;
        self.bytes.start = self.bytes.end;
        let offset = self.offsets.start.max(self.requested_offsets.start);
        Malformed { range_index: self.range_index, offset, reason: reason.into() }
    }
}

impl<'a> Iterator for RecordBatch<'a> {
    type Item = Result<Record<'a>, Malformed>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let cursor = &mut *self.cursor;
        while cursor.record_count > 0 {
            cursor.record_count -= 1;
            let mut position = cursor.bytes.start;
            let Some(mut record) = Record::parse(self.data, &mut position) else {
                return Some(Err(cursor.reject("a record is malformed, or its batch has fewer than it declares")));
            };
            record.offset = record.offset.wrapping_add(cursor.base_offset);
            if !cursor.offsets.contains(&record.offset) {
                return Some(Err(cursor.reject("a record's offset is out of order, or outside its batch")));
            }
            cursor.bytes.start = position;
            cursor.offsets.start = record.offset + 1;
            if cursor.requested_offsets.contains(&record.offset) {
                let delta = if cursor.timestamp_type == TimestampType::LogAppendTime { 0 } else { record.timestamp };
                record.timestamp = cursor.base_timestamp.wrapping_add(delta);
                return Some(Ok(record));
            }
        }
        if !cursor.bytes.is_empty() {
            return Some(Err(cursor.reject("a batch has more records than it declares")));
        }
        cursor.is_finished = true;
        None
    }
}
