//! Builds the `__unknown` column. It stores only rows that have unknown fields, so other rows have no overhead.

use arrow_array::{ArrayRef, builder::StringBuilder};

use super::{FieldPath, Scope};
use crate::{CodecError, Result, json::text::write_string, limits::MAX_BYTES};

/// Each path repeats the names of its ancestors, so the JSON text of a row can be much longer than its message.
const MAX_EXPANSION: usize = 256;
const MIN_ROW_LIMIT: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct UnknownColumn {
    /// The row of the message that is being decoded.
    pub(crate) row: usize,
    pub(crate) scope: Scope,
    /// The number of values stored here because they conflict with the inferred column type.
    pub(crate) conflict_count: u64,
    /// In ascending order, each with the start of its object in `text`.
    rows: Vec<(usize, usize)>,
    text: Vec<u8>,
}

impl UnknownColumn {
    pub(crate) fn new(scope: Scope) -> Self {
        Self { scope, ..Self::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub(crate) fn size(&self) -> usize {
        self.text.len()
    }

    /// Adds a field to the current row, whose message has `message_len` bytes. `write_value` appends one JSON value.
    pub(crate) fn push(
        &mut self,
        path: &FieldPath,
        message_len: usize,
        write_value: impl FnOnce(&mut Vec<u8>),
    ) -> Result<()> {
        let start = match self.rows.last() {
            Some(&(row, start)) if row == self.row => {
                self.text.pop();
                self.text.push(b',');
                start
            }
            _ => {
                self.rows.push((self.row, self.text.len()));
                self.text.push(b'{');
                self.text.len() - 1
            }
        };
        write_string(path.as_bytes(), &mut self.text);
        self.text.push(b':');
        write_value(&mut self.text);
        self.text.push(b'}');
        if self.text.len() > MAX_BYTES {
            return Err(CodecError::too_large());
        }
        Self::check_row_size(self.text.len() - start, message_len)
    }

    pub(crate) fn check_row_size(size: usize, message_len: usize) -> Result<()> {
        if size > MIN_ROW_LIMIT.max(message_len.saturating_mul(MAX_EXPANSION)) {
            return Err(CodecError::malformed(format_args!(
                "the unknown fields and their paths exceed the limit of {MAX_EXPANSION} times the message size; set `unknownFields=ignore` to drop them"
            )));
        }
        Ok(())
    }

    /// Returns each row that has unknown fields, with its JSON object.
    pub(crate) fn iter_objects(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let ends = self.rows.iter().skip(1).map(|&(_, start)| start).chain([self.text.len()]);
        self.rows.iter().zip(ends).map(|(&(row, start), end)| (row, &self.text[start..end]))
    }

    /// Sets the JSON object of `row`, which must follow all rows that have one.
    pub(crate) fn push_object(&mut self, row: usize, object: &[u8]) -> Result<()> {
        self.rows.push((row, self.text.len()));
        self.text.extend_from_slice(object);
        if self.text.len() > MAX_BYTES { Err(CodecError::too_large()) } else { Ok(()) }
    }

    /// Keeps the first `row_count` rows.
    pub(crate) fn truncate(&mut self, row_count: usize) {
        while let Some((_, start)) = self.rows.pop_if(|(row, _)| *row >= row_count) {
            self.text.truncate(start);
        }
    }

    /// Removes `row`, which must have no unknown fields.
    pub(crate) fn remove(&mut self, row: usize) {
        self.rows.iter_mut().rev().take_while(|(other, _)| *other > row).for_each(|(other, _)| *other -= 1);
    }

    /// Moves each row from `first_row` on to `first_row + offsets[row - first_row]`. The offsets ascend.
    pub(crate) fn scatter(&mut self, first_row: usize, offsets: &[u32]) {
        for (row, _) in self.rows.iter_mut().rev().take_while(|(row, _)| *row >= first_row) {
            *row = first_row + offsets[*row - first_row] as usize;
        }
    }

    /// Returns the column with `row_count` rows, and resets the builder.
    pub(crate) fn finish(&mut self, row_count: usize) -> Result<ArrayRef> {
        let mut column = StringBuilder::with_capacity(row_count, self.text.len());
        let text = simdutf8::basic::from_utf8(&self.text).map_err(CodecError::config)?;
        let mut next_row = 0;
        for (index, &(row, start)) in self.rows.iter().enumerate() {
            column.append_nulls(row - next_row);
            column.append_value(&text[start..self.rows.get(index + 1).map_or(text.len(), |(_, end)| *end)]);
            next_row = row + 1;
        }
        column.append_nulls(row_count - next_row);
        self.truncate(0);
        Ok(std::sync::Arc::new(column.finish()))
    }
}
