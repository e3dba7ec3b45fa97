//! Appends the records of a set to a raw batch, one column at a time where possible.

use std::ops::Range;

use arrow_buffer::Buffer;
use colstream_engine::{KeyValuePair, RawBatchBuilder};
use colstream_kafka::records::{Headers, Malformed, Record, RecordSet, TimestampType};

use super::ID_HEADERS;
use crate::Position;

/// The number of rows that stay in the CPU cache across the column loops.
const MAX_RUN_ROWS: usize = 512;

/// Consecutive records of one split with one timestamp type, whose headers are not needed.
struct Run<'a> {
    data: &'a Buffer,
    split: usize,
    timestamp_type: TimestampType,
    rows: Vec<Row>,
    /// The position after the last complete batch.
    next_offset: i64,
}

struct Row {
    offset: i64,
    timestamp: i64,
    key: Option<Range<usize>>,
    value: Option<Range<usize>>,
}

/// Appends the records of `set` until `builder` is at its hard limit.
pub(super) fn append_records(set: &mut RecordSet, builder: &mut RawBatchBuilder) -> Result<(), Malformed> {
    let data = Buffer::from(set.data().clone());
    let mut run =
        Run { data: &data, split: 0, timestamp_type: TimestampType::CreateTime, rows: Vec::new(), next_offset: 0 };
    let result = run.read_set(set, builder);
    run.flush(builder);
    result
}

impl Run<'_> {
    fn read_set(&mut self, set: &mut RecordSet, builder: &mut RawBatchBuilder) -> Result<(), Malformed> {
        let options = builder.options();
        let reads_headers = options.includes_headers || options.uses_schema_ids.key || options.uses_schema_ids.value;
        let (mut max_rows, mut remaining_bytes) = get_capacity(builder);
        while let Some(mut batch) = set.next_batch() {
            if (batch.range_index(), batch.timestamp_type()) != (self.split, self.timestamp_type) {
                self.flush(builder);
                (self.split, self.timestamp_type) = (batch.range_index(), batch.timestamp_type());
                (max_rows, remaining_bytes) = get_capacity(builder);
            }
            for record in &mut batch {
                let Record { offset, timestamp, key, value, headers, .. } = record?;
                let size = key.as_ref().map_or(0, Range::len) + value.as_ref().map_or(0, Range::len);
                let row = Row { offset, timestamp, key, value };
                if reads_headers && !headers.is_empty() {
                    self.flush(builder);
                    self.append_row(&row, Some(headers), builder)?;
                } else {
                    self.rows.push(row);
                    remaining_bytes = remaining_bytes.saturating_sub(size);
                    if self.rows.len() < max_rows && remaining_bytes > 0 {
                        continue;
                    }
                    self.flush(builder);
                }
                (max_rows, remaining_bytes) = get_capacity(builder);
                if builder.is_at_hard_limit() {
                    return Ok(());
                }
            }
            self.next_offset = batch.next_offset();
        }
        Ok(())
    }

    #[inline]
    fn flush(&mut self, builder: &mut RawBatchBuilder) {
        if !self.rows.is_empty() {
            self.append_columns(builder);
        }
        if self.next_offset > 0 {
            builder.advance_split(self.split, Position::Offset(std::mem::take(&mut self.next_offset)));
        }
    }

    fn append_columns(&mut self, builder: &mut RawBatchBuilder) {
        let rows = self.rows.iter().map(|row| (Position::Offset(row.offset), row.timestamp));
        if builder.start_rows(self.split, rows, self.timestamp_type as i64) {
            builder.keys.extend_shared(self.data, self.rows.iter().map(|row| row.key.clone()));
            builder.values.extend_shared(self.data, self.rows.iter().map(|row| row.value.clone()));
        } else {
            for row in &self.rows {
                // Only headers can be malformed.
                _ = self.append_row(row, None, builder);
            }
        }
        self.rows.clear();
    }

    /// A schema id from a header is prepended to the key or the value, where the decoder expects it.
    #[inline]
    fn append_row(
        &self,
        row: &Row,
        headers: Option<Headers<'_>>,
        builder: &mut RawBatchBuilder,
    ) -> Result<(), Malformed> {
        if !builder.start_row(self.split, Position::Offset(row.offset), row.timestamp, self.timestamp_type as i64) {
            return Ok(());
        }
        let mut ids = KeyValuePair::default();
        if let Some(headers) = headers {
            ids = append_headers(headers, builder).map_err(|reason| {
                builder.discard_row();
                Malformed::new(self.split, row.offset, reason)
            })?;
            let get_length = |id: Option<&[u8]>| id.map_or(0, <[u8]>::len);
            builder.record_header_ids(KeyValuePair { key: get_length(ids.key), value: get_length(ids.value) });
        }
        for (column, range, id) in
            [(&mut builder.keys, &row.key, ids.key), (&mut builder.values, &row.value, ids.value)]
        {
            match (id, range.clone()) {
                (Some(id), Some(range)) => column.push_with_prefix(id, &self.data[range]),
                (_, range) => column.push_shared(self.data, range),
            }
        }
        Ok(())
    }
}

/// Returns the rows and the bytes that the next run may have.
fn get_capacity(builder: &RawBatchBuilder) -> (usize, usize) {
    let (row_count, byte_count) = builder.get_remaining_capacity();
    (row_count.min(MAX_RUN_ROWS), byte_count)
}

/// Returns the schema ids among `headers`, and appends the other headers if they are requested.
fn append_headers<'a>(
    headers: Headers<'a>,
    builder: &mut RawBatchBuilder,
) -> Result<KeyValuePair<Option<&'a [u8]>>, String> {
    let options = builder.options();
    let mut ids = KeyValuePair::default();
    for header in headers {
        let (name, value) = header?;
        if options.uses_schema_ids.key && name == ID_HEADERS.key.as_bytes() {
            ids.key = value;
        } else if options.uses_schema_ids.value && name == ID_HEADERS.value.as_bytes() {
            ids.value = value;
        } else if options.includes_headers {
            let Ok(name) = str::from_utf8(name) else {
                let name = name.escape_ascii().to_string();
                return Err(format!("the header name `{name:.100}` is not UTF-8; exclude the headers with `columns`"));
            };
            builder.push_header(name, value);
        }
    }
    Ok(ids)
}
