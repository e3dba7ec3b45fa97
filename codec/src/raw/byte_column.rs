//! A string or binary column whose UTF-8 is validated in bulk.

use std::{ops::Range, sync::Arc};

use arrow_array::{ArrayRef, BinaryArray, OffsetSizeTrait, StringArray};
use arrow_buffer::{NullBuffer, OffsetBuffer, ScalarBuffer};

use super::{Appender, Span, append_prefix, append_spans, dispatch_cpu, scan::high_bits};
use crate::{CodecError, Result, column::BufferPool, limits::MAX_BYTES};

/// Invariant: `offsets` starts at 0, is non-decreasing and ends at `data.len()`, or else is empty, which makes every
/// method panic. In a string column, the first `checked` values are each valid UTF-8.
pub(crate) struct ByteColumn {
    offsets: Vec<i32>,
    data: Vec<u8>,
    is_text: bool,
    checked: usize,
    pools: [BufferPool; 2],
}

/// Like `OffsetBuffer::new`, with a vectorized check. Panics unless `ends` starts at 0 and is non-decreasing.
pub(crate) fn offsets<T: OffsetSizeTrait>(ends: ScalarBuffer<T>) -> OffsetBuffer<T> {
    assert!(ends[0] == T::default() && is_sorted(&ends));
    // SAFETY: the assertion above checked that the offsets are non-empty, non-negative and non-decreasing.
    unsafe { OffsetBuffer::new_unchecked(ends) }
}

fn is_sorted<T: PartialOrd>(ends: &[T]) -> bool {
    dispatch_cpu!(|_| ends.iter().zip(&ends[1..]).fold(true, |is_sorted, (start, end)| is_sorted & (start <= end)))
}

fn is_utf8(bytes: &[u8]) -> bool {
    (bytes.len() < 64 && bytes.is_ascii()) || simdutf8::basic::from_utf8(bytes).is_ok()
}

impl ByteColumn {
    pub(crate) fn new(is_text: bool) -> Self {
        Self { offsets: vec![0], data: Vec::new(), is_text, checked: 0, pools: Default::default() }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    pub(crate) fn data_len(&self) -> usize {
        self.data.len()
    }

    /// Appends `source[..len]`, deferring UTF-8 validation to [`Self::check`].
    #[inline(always)]
    pub(crate) fn push_prefix(&mut self, source: &[u8], len: usize) -> Result<()> {
        let end = i32::try_from(self.data.len().saturating_add(len)).map_err(|_| CodecError::too_large())?;
        append_prefix::<32>(&mut self.data, source, len);
        self.offsets.push(end);
        Ok(())
    }

    /// Appends `source[..len]`, validating its UTF-8 immediately.
    #[inline(always)]
    pub(crate) fn push_checked(&mut self, source: &[u8], len: usize) -> Result<()> {
        let is_short_ascii =
            len <= 32 && source.first_chunk().is_some_and(|head| u64::from(high_bits(head)) & ((1 << len) - 1) == 0);
        if !is_short_ascii && self.is_text && !is_utf8(&source[..len]) {
            return Err(CodecError::malformed("string is not valid UTF-8"));
        }
        let was_checked = self.checked == self.len();
        self.push_prefix(source, len)?;
        self.checked += usize::from(was_checked);
        Ok(())
    }

    /// Appends the output of `write` as one value, unless it fails. UTF-8 validation is deferred to [`Self::check`].
    #[inline(never)]
    pub(crate) fn push_with<T>(&mut self, write: impl FnOnce(&mut Appender<'_>) -> Result<T>) -> Result<T> {
        // The buffers are moved out while `data` extends past the last offset, so that a panic cannot break the
        // invariant.
        let mut column =
            std::mem::replace(self, Self { offsets: Vec::new(), data: Vec::new(), pools: Default::default(), ..*self });
        let start = column.data.len();
        let written = write(&mut Appender::new(&mut column.data))
            .and_then(|value| Ok((value, i32::try_from(column.data.len()).map_err(|_| CodecError::too_large())?)));
        match written {
            Ok((_, end)) => column.offsets.push(end),
            Err(_) => column.data.truncate(start),
        }
        *self = column;
        written.map(|(value, _)| value)
    }

    #[inline]
    pub(crate) fn push_empty(&mut self) {
        self.checked += usize::from(self.checked == self.len());
        self.offsets.push(self.data.len() as i32);
    }

    /// Appends each span of `source` and validates the UTF-8. On failure it returns false and the column is unchanged.
    #[must_use]
    pub(crate) fn extend(&mut self, source: &[u8], spans: &[Span]) -> bool {
        self.extend_up_to(source, spans, MAX_BYTES)
    }

    /// Like [`Self::extend`], and fails if the spans total more than `max_total` bytes.
    #[must_use]
    pub(crate) fn extend_up_to(&mut self, source: &[u8], spans: &[Span], max_total: usize) -> bool {
        let rows = self.len();
        let mut end = self.data.len() as i32;
        if !append_spans(&mut self.data, source, spans, max_total.min(MAX_BYTES - end as usize)) {
            return false;
        }
        self.offsets.extend(spans.iter().map(move |span| {
            end += span.len as i32;
            end
        }));
        self.check() || {
            self.truncate(rows);
            false
        }
    }

    /// Validates the unchecked values, and returns true if all values are valid.
    pub(crate) fn check(&mut self) -> bool {
        let offsets = &self.offsets[self.checked..];
        let unchecked = &self.data[offsets[0] as usize..];
        let starts_character = |&offset: &i32| self.data.get(offset as usize).is_none_or(|&byte| byte as i8 >= -0x40);
        let is_valid = !self.is_text
            || unchecked.is_ascii()
            || (simdutf8::basic::from_utf8(unchecked).is_ok() && offsets.iter().all(starts_character));
        if is_valid {
            self.checked = self.len();
        }
        is_valid
    }

    pub(crate) fn truncate(&mut self, rows: usize) {
        self.offsets.truncate(rows + 1);
        self.data.truncate(self.offsets[self.len()] as usize);
        self.checked = self.checked.min(rows);
    }

    /// Makes the values in `rows` empty. The bytes of the others, and so their validity, are unchanged.
    pub(crate) fn clear_values(&mut self, rows: Range<usize>) {
        assert!(rows.start <= rows.end && rows.end <= self.len());
        self.data.drain(crate::column::clear_offsets(&mut self.offsets, rows));
    }

    /// Removes the values in `rows`. Panics unless they are empty.
    pub(crate) fn remove_empty(&mut self, rows: Range<usize>) {
        assert_eq!(self.offsets[rows.start], self.offsets[rows.end]);
        self.offsets.drain(rows.clone());
        self.checked -= self.checked.clamp(rows.start, rows.end) - rows.start;
    }

    /// Expands the values from `first` on to `rows` values. The existing ones move to `indexes`, and the others are
    /// empty.
    pub(crate) fn scatter(&mut self, first: usize, indexes: &[u32], rows: usize) {
        let was_checked = self.checked == self.len();
        crate::column::scatter_offsets(&mut self.offsets, first, indexes, rows);
        // The invariant does not depend on `indexes` being sorted: values whose boundaries change are validated again.
        let has_same_boundaries = indexes.is_sorted_by(|a, b| a < b);
        self.checked = if was_checked && has_same_boundaries { self.len() } else { self.checked.min(first) };
        assert!(is_sorted(&self.offsets[first..]) && self.offsets[self.len()] as usize == self.data.len());
    }

    /// Makes row `i` end where the first `ranks[i]` values end. Panics unless `ranks` ascends to the number of values.
    pub(crate) fn expand(&mut self, ranks: &[u32]) {
        let was_checked = self.checked == self.len();
        // The offsets are moved out, so that a panic cannot break the invariant.
        let mut offsets = std::mem::take(&mut self.offsets);
        crate::column::expand_offsets(&mut offsets, ranks);
        assert!(is_sorted(&offsets) && offsets[ranks.len()] as usize == self.data.len());
        // Each offset is a former one, so each value is a concatenation of former values, and valid if they were.
        (self.offsets, self.checked) = (offsets, if was_checked { ranks.len() } else { 0 });
    }

    /// Returns the values as an array and resets the column. Panics unless `nulls` has one bit per value.
    pub(crate) fn finish(&mut self, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        assert!(nulls.as_ref().is_none_or(|nulls| nulls.len() == self.len()));
        if !self.check() {
            return Err(CodecError::malformed("string is not valid UTF-8"));
        }
        let offsets = self.pools[0].take(&mut self.offsets).into();
        let data = self.pools[1].take(&mut self.data);
        self.offsets.push(0);
        self.checked = 0;
        // SAFETY: by the invariant the offsets are non-empty, start at 0 and are non-decreasing.
        let offsets = unsafe { OffsetBuffer::new_unchecked(offsets) };
        Ok(if self.is_text {
            // SAFETY: the offsets end at the length of the data, `check` found every value valid, and `nulls` has one
            // bit per value.
            Arc::new(unsafe { StringArray::new_unchecked(offsets, data, nulls) })
        } else {
            // SAFETY: the offsets end at the length of the data, and `nulls` has one bit per value.
            Arc::new(unsafe { BinaryArray::new_unchecked(offsets, data, nulls) })
        })
    }
}
