//! Raw batches with a row for each value of a message.

use std::{ops::Range, sync::Arc};

use arrow_array::{Array, BinaryArray, UInt32Array, cast::AsArray};
use arrow_buffer::OffsetBuffer;
use colstream_codec::{MessageHeaders, Messages};

use crate::{RawBatch, Result};

impl RawBatch {
    /// Returns a row for each of `values`, which are deframed from `rows`. `keys` starts at the first of those.
    #[expect(clippy::cast_possible_truncation, reason = "a raw batch has fewer than 2^31 rows and headers")]
    pub(crate) fn with_deframed(
        self: &Arc<Self>,
        rows: &Range<usize>,
        keys: &Messages,
        values: Messages,
    ) -> Result<Self> {
        let indexes = values.source_indexes().unwrap_or_default();
        let is_one_to_one = indexes.iter().map(|&index| index as usize).eq(0..rows.len());
        let keys = keys.slice(0..rows.len());
        let framed = Some((self.clone(), rows.start));
        if is_one_to_one && rows.len() == self.len() {
            return Ok(Self { keys, values, framed, ..Self::clone(self) });
        }
        let keys = if is_one_to_one { keys } else { keys.take_payloads(&indexes.to_vec().into())? };
        let source_rows: Vec<_> = indexes.iter().map(|&index| rows.start + index as usize).collect();
        let header_ranges = || source_rows.iter().map(|&row| self.get_header_range(row));
        let header_indexes: UInt32Array =
            header_ranges().flatten().map(|index| index as u32).collect::<Vec<_>>().into();
        let row_indexes = UInt32Array::from_iter_values(source_rows.iter().map(|&row| row as u32));
        Ok(Self {
            split_indexes: take_items(&self.split_indexes, &source_rows),
            positions: take_items(&self.positions, &source_rows),
            timestamps: take_items(&self.timestamps, &source_rows),
            time_details: take_items(&self.time_details, &source_rows),
            schema_versions: take_items(&self.schema_versions, &source_rows),
            keys,
            values,
            message_ids: take_bytes(&self.message_ids, &row_indexes)?,
            header_offsets: OffsetBuffer::from_lengths(header_ranges().map(|range| range.len())),
            header_names: take_bytes(&self.header_names, &header_indexes)?,
            header_values: take_bytes(&self.header_values, &header_indexes)?,
            next_positions: self.get_positions_after(rows),
            header_id_lengths: Vec::new(),
            framed,
        })
    }

    /// Returns the rows of the message that has `row`. For the end of the batch, that is an empty range.
    pub(crate) fn find_message_rows(&self, row: usize) -> Range<usize> {
        match self.values.source_indexes() {
            Some(indexes) if row < indexes.len() => {
                indexes.partition_point(|&index| index < indexes[row])
                    ..indexes.partition_point(|&index| index <= indexes[row])
            }
            _ => row..self.len().min(row + 1),
        }
    }

    /// Returns the non-null values of the headers `name` of `row`.
    fn find_headers(&self, row: usize, name: &str) -> impl DoubleEndedIterator<Item = &[u8]> {
        let is_match = move |&index: &usize| {
            self.header_names.value(index) == name.as_bytes() && self.header_values.is_valid(index)
        };
        self.get_header_range(row).filter(is_match).map(|index| self.header_values.value(index))
    }

    pub(super) fn get_header_range(&self, row: usize) -> Range<usize> {
        match self.header_offsets.get(row..row + 2) {
            Some(&[start, end]) => start.unsigned_abs() as usize..end.unsigned_abs() as usize,
            _ => 0..0,
        }
    }
}

impl MessageHeaders for RawBatch {
    fn get_header(&self, row: usize, name: &str) -> Option<&[u8]> {
        self.find_headers(row, name).next_back()
    }

    fn get_first_header(&self, row: usize, name: &str) -> Option<&[u8]> {
        self.find_headers(row, name).next()
    }

    fn count_repeated_bytes(&self, row: usize) -> usize {
        let count_header_bytes =
            |index| 8 + self.header_names.value(index).len() + self.header_values.value(index).len();
        self.keys.payload(row).map_or(0, <[u8]>::len)
            + self.get_header_range(row).map(count_header_bytes).sum::<usize>()
    }
}

/// A column that was not requested is empty, and stays so.
fn take_items<T: Copy>(column: &[T], rows: &[usize]) -> Vec<T> {
    rows.iter().filter_map(|&row| column.get(row).copied()).collect()
}

fn take_bytes(column: &BinaryArray, indexes: &UInt32Array) -> Result<BinaryArray> {
    if column.is_empty() {
        return Ok(column.clone());
    }
    Ok(arrow_select::take::take(column, indexes, None)?.as_binary().clone())
}
