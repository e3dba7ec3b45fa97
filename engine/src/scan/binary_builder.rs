//! A binary column builder that does less work for each value than Arrow's.

use arrow_array::BinaryArray;
use arrow_buffer::{NullBuffer, OffsetBuffer};

/// Builds a binary column of a [`RawBatch`](crate::RawBatch).
#[derive(Debug)]
pub struct BinaryBuilder {
    data: Vec<u8>,
    offsets: Vec<i32>,
    null_rows: Vec<u32>,
}

impl Default for BinaryBuilder {
    fn default() -> Self {
        Self { data: Vec::new(), offsets: vec![0], null_rows: Vec::new() }
    }
}

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_possible_wrap,
    reason = "the size limits of a raw batch and of a message are far below 2 GiB"
)]
impl BinaryBuilder {
    /// Returns the data buffer. Bytes appended to it become the prefix of the next value.
    #[inline]
    pub fn buffer_mut(&mut self) -> &mut Vec<u8> {
        &mut self.data
    }

    /// Appends a value or a null.
    #[inline]
    pub fn push(&mut self, bytes: Option<&[u8]>) {
        match bytes {
            Some(bytes) => self.data.extend_from_slice(bytes),
            None => self.null_rows.push(self.len() as u32),
        }
        self.finish_value();
    }

    /// Ends a value that was written through [`Self::buffer_mut`].
    #[inline]
    pub fn finish_value(&mut self) {
        self.offsets.push(self.data.len() as i32);
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    #[inline]
    pub(super) fn byte_count(&self) -> usize {
        self.data.len()
    }

    pub(super) fn truncate(&mut self, len: usize) {
        self.data.truncate(self.offsets[len].unsigned_abs() as usize);
        self.offsets.truncate(len + 1);
        self.null_rows.retain(|&row| (row as usize) < len);
    }

    /// Returns the column, and reserves the same capacity again, because the next batch is likely to be similar.
    pub(super) fn finish(&mut self) -> BinaryArray {
        let mut next = Self { data: Vec::with_capacity(self.data.len() + self.data.len() / 8), ..Self::default() };
        next.offsets.reserve(self.len());
        let nulls = match self.null_rows.len() {
            0 => None,
            null_count if null_count == self.len() => Some(NullBuffer::new_null(null_count)),
            _ => {
                let mut validity = vec![true; self.len()];
                for &row in &self.null_rows {
                    validity[row as usize] = false;
                }
                Some(validity.into())
            }
        };
        let Self { data, offsets, .. } = std::mem::replace(self, next);
        BinaryArray::new(OffsetBuffer::new(offsets.into()), data.into(), nulls)
    }
}
