//! Builds a raw batch from the messages of a broker client, and restricts each split to its range.

use std::mem;

use arrow_buffer::OffsetBuffer;

use crate::{BinaryBuilder, KeyValuePair, PayloadBuilder, Position, RawBatch, Split};

/// The size and the optional columns of a [`RawBatch`].
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct FetchOptions {
    /// The row count at which a batch is full.
    pub max_rows: usize,
    /// The size at which a batch is full.
    pub max_bytes: usize,
    /// Whether headers or properties are requested.
    pub includes_headers: bool,
    /// Whether message ids are requested.
    pub includes_message_ids: bool,
    /// Whether the key and the value are decoded by registry schema id, which a header may contain.
    pub uses_schema_ids: KeyValuePair<bool>,
}

impl Default for FetchOptions {
    fn default() -> Self {
        Self {
            max_rows: 1000,
            max_bytes: 1 << 20,
            includes_headers: false,
            includes_message_ids: false,
            uses_schema_ids: KeyValuePair::default(),
        }
    }
}

/// Builds [`RawBatch`]es. For each message, a [`Fetcher`](crate::Fetcher) calls [`Self::start_row`], and if that returns
/// true, appends the headers and then one value to each column that the broker has.
#[derive(Debug)]
pub struct RawBatchBuilder {
    /// The keys.
    pub keys: PayloadBuilder,
    /// The values.
    pub values: PayloadBuilder,
    /// The serialized message ids, if they are requested.
    pub message_ids: BinaryBuilder,
    /// The schema version in each message's metadata, or -1.
    pub schema_versions: Vec<i64>,
    options: FetchOptions,
    splits: Vec<Split>,
    next_positions: Vec<Position>,
    /// `next_positions` as of the last finished batch.
    finished_positions: Vec<Position>,
    /// Increases whenever a split advances or a message arrives, which shows that the broker is responding.
    activity_count: u64,
    is_ended: bool,
    split_indexes: Vec<u32>,
    positions: Vec<Position>,
    timestamps: Vec<i64>,
    time_details: Vec<i64>,
    header_starts: Vec<i32>,
    header_names: BinaryBuilder,
    header_values: BinaryBuilder,
    header_id_lengths: Vec<(usize, KeyValuePair<usize>)>,
}

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_possible_wrap,
    reason = "the size limit of a raw batch is far below 2 GiB"
)]
impl RawBatchBuilder {
    /// Creates a builder with each split at its start position.
    pub fn new(splits: Vec<Split>, options: FetchOptions) -> Self {
        let next_positions: Vec<_> = splits.iter().map(|split| split.start).collect();
        Self {
            keys: PayloadBuilder::default(),
            values: PayloadBuilder::default(),
            message_ids: BinaryBuilder::default(),
            schema_versions: Vec::new(),
            options,
            splits,
            finished_positions: next_positions.clone(),
            next_positions,
            activity_count: 0,
            is_ended: false,
            split_indexes: Vec::new(),
            positions: Vec::new(),
            timestamps: Vec::new(),
            time_details: Vec::new(),
            header_starts: Vec::new(),
            header_names: BinaryBuilder::default(),
            header_values: BinaryBuilder::default(),
            header_id_lengths: Vec::new(),
        }
    }

    /// Returns the requested size and columns.
    #[inline]
    pub fn options(&self) -> FetchOptions {
        self.options
    }

    /// Returns the splits. Every `split` parameter is an index into them.
    #[inline]
    pub fn splits(&self) -> &[Split] {
        &self.splits
    }

    /// Returns the position of the first message of `split` that has not been received.
    #[inline]
    pub fn next_position(&self, split: usize) -> Position {
        self.next_positions[split]
    }

    /// Returns true if `split` has reached its end position.
    #[inline]
    pub fn is_split_finished(&self, split: usize) -> bool {
        self.next_positions[split] >= self.splits[split].end
    }

    /// Returns the first split that has not reached its end position.
    pub fn find_unfinished_split(&self) -> Option<usize> {
        (0..self.splits.len()).find(|&split| !self.is_split_finished(split))
    }

    /// Makes the batch full if it has a row, so that its payloads are not copied to join those of the next buffer.
    pub fn end_batch(&mut self) {
        self.is_ended = !self.positions.is_empty();
    }

    /// Returns true at `max_rows` or `max_bytes`, and after [`Self::end_batch`].
    #[inline]
    pub fn is_full(&self) -> bool {
        self.is_ended || self.positions.len() >= self.options.max_rows || self.count_bytes() >= self.options.max_bytes
    }

    /// Returns true at the hard limit: 8 times `max_rows`, or `max_bytes`. A client may drain a whole fetch up to it.
    #[inline]
    pub fn is_at_hard_limit(&self) -> bool {
        matches!(self.get_remaining_capacity(), (0, _) | (_, 0))
    }

    /// Returns the rows and the bytes up to the hard limit.
    #[inline]
    pub fn get_remaining_capacity(&self) -> (usize, usize) {
        let row_count = self.options.max_rows.saturating_mul(8).saturating_sub(self.positions.len());
        (row_count, self.options.max_bytes.saturating_sub(self.count_bytes()))
    }

    #[inline]
    fn count_bytes(&self) -> usize {
        let header_bytes =
            self.header_names.byte_count() + self.header_values.byte_count() + 8 * self.header_names.len();
        self.keys.byte_count() + self.values.byte_count() + header_bytes
    }

    /// Returns true if a split has advanced since the last finished batch.
    pub(crate) fn has_advanced(&self) -> bool {
        self.next_positions != self.finished_positions
    }

    pub(crate) fn activity_count(&self) -> u64 {
        self.activity_count
    }

    /// Records that the broker sent data that yields no row yet, which resets the fetch timeout.
    pub fn record_activity(&mut self) {
        self.activity_count += 1;
    }

    /// Records that `split` has no more messages before `position`.
    pub fn advance_split(&mut self, split: usize, position: Position) {
        let position = position.min(self.splits[split].end);
        if position > self.next_positions[split] {
            self.next_positions[split] = position;
            self.activity_count += 1;
        }
    }

    /// Starts the row of a message. Returns false, and adds no row, if the message is a duplicate or outside `split`.
    #[inline]
    pub fn start_row(&mut self, split: usize, position: Position, timestamp: i64, time_detail: i64) -> bool {
        let range = &self.splits[split];
        let next_position = &mut self.next_positions[split];
        self.activity_count += 1;
        if position >= range.end {
            *next_position = range.end;
            return false;
        }
        if position < *next_position {
            return false;
        }
        *next_position = position.successor();
        if !range.includes_timestamp(timestamp) || range.is_acknowledged(position) {
            return false;
        }
        self.split_indexes.push(split as u32);
        self.positions.push(position);
        self.timestamps.push(timestamp);
        self.time_details.push(time_detail);
        self.header_starts.push(self.header_names.len() as i32);
        true
    }

    /// Starts a row without headers for each position and timestamp in `rows`, whose positions must be ascending.
    ///
    /// Returns false, and adds nothing, unless `split` skips none of them. The caller then starts them one by one.
    #[inline]
    pub fn start_rows(
        &mut self,
        split: usize,
        rows: impl DoubleEndedIterator<Item = (Position, i64)> + Clone,
        time_detail: i64,
    ) -> bool {
        let range = &self.splits[split];
        let (Some((first, _)), Some((last, _))) = (rows.clone().next(), rows.clone().next_back()) else { return true };
        if first < self.next_positions[split] || last >= range.end || range.has_filter() {
            return false;
        }
        self.next_positions[split] = last.successor();
        self.activity_count += 1;
        self.positions.extend(rows.clone().map(|(position, _)| position));
        self.timestamps.extend(rows.map(|(_, timestamp)| timestamp));
        let row_count = self.positions.len();
        self.split_indexes.resize(row_count, split as u32);
        self.time_details.resize(row_count, time_detail);
        self.header_starts.resize(row_count, self.header_names.len() as i32);
        true
    }

    /// Appends a header or a property to the current row.
    #[inline]
    pub fn push_header(&mut self, name: &str, value: Option<&[u8]>) {
        self.header_names.push(Some(name.as_bytes()));
        self.header_values.push(value);
    }

    /// Records the lengths of the schema ids that the current row had in headers, and now has before its key and value.
    #[inline]
    pub fn record_header_ids(&mut self, lengths: KeyValuePair<usize>) {
        if self.options.includes_headers && lengths.key + lengths.value > 0 {
            self.header_id_lengths.push((self.positions.len() - 1, lengths));
        }
    }

    /// Undoes the last [`Self::start_row`]. Only headers may have been appended since.
    pub fn discard_row(&mut self) {
        let (Some(split), Some(position)) = (self.split_indexes.pop(), self.positions.pop()) else { return };
        self.next_positions[split as usize] = position;
        self.timestamps.pop();
        self.time_details.pop();
        let header_count = self.header_starts.pop().unwrap_or(0).unsigned_abs() as usize;
        self.header_names.truncate(header_count);
        self.header_values.truncate(header_count);
    }

    /// Returns the rows so far, and starts the next batch.
    pub fn finish(&mut self) -> RawBatch {
        self.header_starts.push(self.header_names.len() as i32);
        self.is_ended = false;
        let mut next_positions: Vec<_> = self.next_positions.iter().copied().enumerate().collect();
        next_positions.retain(|&(split, position)| position != self.finished_positions[split]);
        self.finished_positions.clone_from(&self.next_positions);
        RawBatch {
            split_indexes: take_column(&mut self.split_indexes),
            positions: take_column(&mut self.positions),
            timestamps: take_column(&mut self.timestamps),
            time_details: take_column(&mut self.time_details),
            schema_versions: take_column(&mut self.schema_versions),
            keys: self.keys.finish(),
            values: self.values.finish(),
            message_ids: self.message_ids.finish(),
            header_offsets: OffsetBuffer::new(take_column(&mut self.header_starts).into()),
            header_names: self.header_names.finish(),
            header_values: self.header_values.finish(),
            next_positions,
            header_id_lengths: take_column(&mut self.header_id_lengths),
            framed: None,
        }
    }
}

fn take_column<T>(column: &mut Vec<T>) -> Vec<T> {
    mem::replace(column, Vec::with_capacity(column.len() + column.len() / 8))
}
