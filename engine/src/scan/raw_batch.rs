//! Undecoded messages as columns, from any broker.

use std::{ops::Range, sync::Arc};

use arrow_array::BinaryArray;
use arrow_buffer::OffsetBuffer;
use colstream_codec::Messages;

use crate::{KeyValuePair, Position};

/// Undecoded messages of one or several splits. A column is empty if the broker does not have it or it was not requested.
///
/// The keys, and the values, are ranges of one shared buffer, which the codec decodes in place.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RawBatch {
    /// The index of each message's split.
    pub split_indexes: Vec<u32>,
    /// The position of each message.
    pub positions: Vec<Position>,
    /// Kafka's timestamp or Pulsar's publish time, in milliseconds.
    pub timestamps: Vec<i64>,
    /// Kafka's timestamp type or Pulsar's event time.
    pub time_details: Vec<i64>,
    /// The schema version in the message's metadata, or -1.
    pub schema_versions: Vec<i64>,
    /// The keys.
    pub keys: Messages,
    /// The values.
    pub values: Messages,
    /// The serialized message ids.
    pub message_ids: BinaryArray,
    /// The range of each message's headers or properties in `header_names` and `header_values`.
    pub header_offsets: OffsetBuffer<i32>,
    /// The header names.
    pub header_names: BinaryArray,
    /// The header values.
    pub header_values: BinaryArray,
    /// The next position of each split that advanced, which may be beyond its last message in this batch.
    pub next_positions: Vec<(usize, Position)>,
    /// As in [`RawBatchBuilder::record_header_ids`](crate::RawBatchBuilder::record_header_ids), by ascending row.
    pub(crate) header_id_lengths: Vec<(usize, KeyValuePair<usize>)>,
    /// For deframed messages, the batch that was fetched and the row of the first message in it.
    pub(crate) framed: Option<(Arc<RawBatch>, usize)>,
}

impl RawBatch {
    pub(crate) fn len(&self) -> usize {
        self.split_indexes.len()
    }

    /// Returns the total size of the keys and values of `rows`.
    pub(crate) fn count_bytes(&self, rows: &Range<usize>) -> u64 {
        (self.keys.slice(rows.clone()).count_bytes() + self.values.slice(rows.clone()).count_bytes()) as u64
    }

    pub(crate) fn count_row_bytes(&self, row: usize) -> u64 {
        [&self.keys, &self.values]
            .iter()
            .filter_map(|payloads| payloads.payload(row))
            .map(|bytes| bytes.len() as u64)
            .sum()
    }

    /// Returns the next position of each split that advances when `rows` are emitted.
    pub(crate) fn get_positions_after(&self, rows: &Range<usize>) -> Vec<(usize, Position)> {
        if rows.end == self.len() {
            return self.next_positions.clone();
        }
        let splits = &self.split_indexes;
        let is_end_of_run = |&row: &usize| row + 1 == rows.end || splits[row] != splits[row + 1];
        // A message with values that are not emitted yet must be read again.
        let get_next = |row: usize| {
            if self.find_message_rows(row).end > rows.end {
                self.positions[row]
            } else {
                self.positions[row].successor()
            }
        };
        rows.clone().filter(is_end_of_run).map(|row| (splits[row] as usize, get_next(row))).collect()
    }
}
