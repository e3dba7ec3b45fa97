//! Collects the values that a deframer emits, within the limits for one message.

use std::sync::Arc;

use arrow_array::{BinaryArray, UInt32Array, cast::AsArray};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_select::take::{take, take_record_batch};

use crate::{
    CodecError, Messages, Result,
    limits::{MAX_BYTES, MAX_VALUES_PER_MESSAGE},
    origin::{Origin, Source},
};

/// The maximum size of the copies of a message's key and headers in the rows of its values.
const MAX_REPEATED_BYTES: usize = 256 << 20;

#[derive(Default)]
pub(super) struct Output {
    data: Vec<u8>,
    ends: Vec<i32>,
    /// The index of each value's message.
    indexes: Vec<u32>,
    errors: Vec<(u32, CodecError)>,
    message_index: u32,
    /// The index of the current message's first value.
    first_value: usize,
    /// The size of what each further row of the current message repeats.
    row_overhead: usize,
    repeated_bytes: usize,
}

impl Output {
    /// Returns the size of the values, and of what their rows repeat.
    pub(super) fn estimate_size(&self) -> usize {
        self.data.len() + 8 * self.ends.len() + self.repeated_bytes
    }

    pub(super) fn start_message(&mut self, index: usize, row_overhead: usize) {
        self.message_index = index as u32;
        self.first_value = self.ends.len();
        self.row_overhead = row_overhead;
    }

    /// Appends the concatenation of `parts`.
    #[inline]
    pub(super) fn push_value(&mut self, parts: &[&[u8]]) -> Result<()> {
        let earlier_count = self.ends.len() - self.first_value;
        if earlier_count > 0 {
            self.repeated_bytes += self.row_overhead;
            if earlier_count == MAX_VALUES_PER_MESSAGE || earlier_count * self.row_overhead > MAX_REPEATED_BYTES {
                return Err(CodecError::malformed(format_args!(
                    "the message exceeds the limit of {MAX_VALUES_PER_MESSAGE} values, or of {MAX_REPEATED_BYTES} bytes for the key and headers that their rows repeat"
                )));
            }
        }
        if self.data.len() + parts.iter().map(|part| part.len()).sum::<usize>() > MAX_BYTES {
            return Err(CodecError::too_large());
        }
        parts.iter().for_each(|part| self.data.extend_from_slice(part));
        self.end_value();
        Ok(())
    }

    pub(super) fn end_value(&mut self) {
        self.ends.push(self.data.len() as i32);
        self.indexes.push(self.message_index);
    }

    /// Replaces the values of the current message with one that stands for `error`.
    #[cold]
    pub(super) fn reject_message(&mut self, error: CodecError) {
        self.ends.truncate(self.first_value);
        self.indexes.truncate(self.first_value);
        self.data.truncate(self.ends.last().map_or(0, |&end| end as usize));
        self.errors.push((self.message_index, error));
        self.end_value();
    }

    /// Returns the values, each with the key, the version and the metadata of its message in `source`.
    pub(super) fn finish(self, source: Messages, preceding_count: u64) -> Result<Messages> {
        let indexes = UInt32Array::from(self.indexes);
        let nulls = source
            .nulls
            .as_ref()
            .map(|nulls| indexes.values().iter().map(|&index| nulls.is_valid(index as usize)).collect::<NullBuffer>());
        let offsets = OffsetBuffer::new([&[0][..], &self.ends].concat().into());
        let mut values = Messages::from(&BinaryArray::try_new(offsets, self.data.into(), nulls)?);
        if let Some(keys) = &source.keys {
            values.keys = Some(take(keys, &indexes, None)?.as_binary().clone());
        }
        if let Some(versions) = &source.versions {
            values.versions = Some(take(versions, &indexes, None)?.as_primitive().clone());
        }
        if let Some(metadata) = &source.metadata {
            values.metadata = Some(take_record_batch(metadata, &indexes)?);
        }
        let source = Arc::new(Source { messages: source, preceding_count, errors: self.errors });
        values.origin = Some(Origin { source, indexes: indexes.into_parts().1 });
        Ok(values)
    }
}
