//! Writes rows column by column. Every format is a tree of [`ColumnEncoder`]s on top of this module.
//!
//! Each row of a tile gets a slot sized for its maximum length, and a cursor into that slot. An encoder writes one
//! column at every cursor, using fixed-width stores that may extend past the value. A final pass compacts the slots.

use std::{
    ops::{Deref, Range},
    rc::Rc,
};

use arrow_buffer::{BooleanBuffer, NullBuffer};

use crate::{
    CodecError, Result,
    limits::MAX_BYTES,
    raw::{Span, append_prefix, append_spans, dispatch_cpu},
};

/// The maximum number of bytes by which a store may exceed the measured size.
pub(super) const MAX_OVERRUN: usize = 64;
/// The number of bytes at a cursor that one bounds check covers.
pub(super) const WINDOW: usize = 128;
/// The maximum length of a prefix that a leaf encoder writes in its own loop.
pub(super) const MAX_INLINE_PREFIX_LEN: usize = 32;
const TILE_BYTES: usize = 40 << 10;
/// A larger tile is retried with fewer rows.
const MAX_TILE_BYTES: usize = 16 << 20;
const TILE_ROWS: usize = 256;

pub(crate) struct Slots<'a> {
    pub(super) bytes: &'a mut [u8],
    pub(super) cursors: &'a mut [u32],
    /// Whether rows are written contiguously instead of into slots.
    pub(super) is_packed: bool,
    /// Ordered by their position within a row.
    pub(super) long_values: Vec<LongValues>,
}

/// A buffer that an encoder shares until the end of a tile.
pub(crate) type SharedBytes = Rc<dyn Deref<Target = [u8]>>;

/// Values that bypass the slots and are copied once, during compaction.
pub(super) struct LongValues {
    pub(super) data: SharedBytes,
    /// For each row, the insertion offset within the slot buffer and the span of the value in `data`.
    pub(super) locations: Vec<(u32, Span)>,
}

/// Encodes one column, one tile at a time.
pub(crate) trait ColumnEncoder {
    /// Returns an upper bound on the fixed size of a row, and adds the variable size of each row to `sizes`.
    fn measure(&mut self, rows: Range<usize>, sizes: &mut [usize]) -> Result<usize>;
    /// Returns true if the last measured rows are written in a single pass, so that they need no slots.
    fn is_single_pass(&self) -> bool {
        false
    }
    /// Writes the last measured rows.
    fn write(&mut self, rows: Range<usize>, slots: &mut Slots<'_>);
}

/// The validity of each row, the bytes written before a value, and the bytes written for a null.
#[derive(Clone, Default)]
pub(crate) struct ValidityPrefix {
    pub(super) validity: Option<BooleanBuffer>,
    pub(super) value_prefix: Vec<u8>,
    pub(super) null_bytes: Vec<u8>,
    /// Zero-padded copies of `null_bytes` and `value_prefix` with their lengths, indexed by the validity bit.
    pub(super) padded_prefixes: [([u8; MAX_INLINE_PREFIX_LEN], u8); 2],
}

impl ValidityPrefix {
    pub(crate) fn new(
        nulls: Option<&NullBuffer>,
        value_prefix: impl Into<Vec<u8>>,
        null_bytes: impl Into<Vec<u8>>,
    ) -> Self {
        let validity = nulls.filter(|nulls| nulls.null_count() > 0).map(|nulls| nulls.inner().clone());
        Self { validity, value_prefix: value_prefix.into(), null_bytes: null_bytes.into(), ..Self::default() }
            .with_appended(&[])
    }

    /// Appends `bytes` to the value prefix.
    pub(crate) fn with_appended(mut self, bytes: &[u8]) -> Self {
        self.value_prefix.extend_from_slice(bytes);
        for ((padded, len), bytes) in self.padded_prefixes.iter_mut().zip([&self.null_bytes, &self.value_prefix]) {
            let start = &bytes[..bytes.len().min(MAX_INLINE_PREFIX_LEN)];
            padded[..start.len()].copy_from_slice(start);
            *len = start.len() as u8;
        }
        self
    }

    pub(super) fn without_bytes(&self) -> Self {
        Self { validity: self.validity.clone(), ..Self::default() }
    }

    /// Returns true if every row is valid and the value prefix is empty.
    pub(super) fn is_noop(&self) -> bool {
        self.validity.is_none() && self.value_prefix.is_empty()
    }

    pub(crate) fn is_valid(&self, row: usize) -> bool {
        self.validity.as_ref().is_none_or(|validity| validity.value(row))
    }

    pub(super) fn max_len(&self) -> usize {
        self.value_prefix.len().max(if self.validity.is_some() { self.null_bytes.len() } else { 0 })
    }

    /// Returns the validity bits of `count` rows from `first`. `count` is at most 64.
    #[inline(always)]
    pub(super) fn get_validity_word(&self, first: usize, count: usize) -> u64 {
        self.validity.as_ref().map_or(u64::MAX, |validity| {
            let bit = validity.offset() + first;
            (crate::names::load_prefix(&validity.values()[bit / 8..]) >> (bit % 8)) as u64 & (u64::MAX >> (64 - count))
        })
    }
}

/// Runs a column encoder over any number of rows, one tile at a time.
pub(crate) struct TileWriter {
    encoder: Box<dyn ColumnEncoder>,
    sizes: Vec<usize>,
    spans: Vec<Span>,
    starts: Vec<u32>,
    cursors: Vec<u32>,
    bytes: Vec<u8>,
    /// Zero before the first tile.
    tile_rows: usize,
}

impl TileWriter {
    pub(crate) fn new(encoder: Box<dyn ColumnEncoder>) -> Self {
        Self {
            encoder,
            sizes: Vec::new(),
            spans: Vec::new(),
            starts: Vec::new(),
            cursors: Vec::new(),
            bytes: Vec::new(),
            tile_rows: 0,
        }
    }

    /// Appends the encoded rows to `out`, and their end offsets to `ends`.
    pub(crate) fn write(&mut self, mut rows: Range<usize>, out: &mut Vec<u8>, ends: &mut Vec<i64>) -> Result<()> {
        let first_row = rows.start;
        let first_byte = out.len();
        if self.tile_rows == 0 && !rows.is_empty() {
            // A short first tile measures the rows, unless there are too few to pay for a second one.
            self.tile_rows = if rows.len() <= TILE_ROWS / 2 { TILE_ROWS / 2 } else { 8 };
        }
        while !rows.is_empty() {
            let tile = rows.start..rows.end.min(rows.start + self.tile_rows);
            let size = self.allocate_slots(tile.clone())?;
            if size > MAX_TILE_BYTES && tile.len() > 1 {
                self.tile_rows = tile.len().div_ceil(8);
                continue;
            }
            if size > MAX_BYTES {
                return Err(CodecError::too_large());
            }
            self.bytes.resize(self.bytes.len().max(size + WINDOW), 0);
            let is_packed = self.encoder.is_single_pass();
            let mut slots =
                Slots { bytes: &mut self.bytes, cursors: &mut self.cursors, is_packed, long_values: Vec::new() };
            self.encoder.write(tile.clone(), &mut slots);
            let long_values = slots.long_values;
            let start = out.len();
            if is_packed {
                ends.extend(self.cursors.iter().map(|&cursor| start as i64 + i64::from(cursor)));
            } else {
                self.compute_ends(&long_values, start, ends)?;
            }
            let end = ends.last().map_or(start, |&end| end as usize);
            // Tiles of wide rows may exceed `TILE_BYTES`, because a loop over few rows does not amortize its setup.
            let rows_in = |bytes: usize| bytes * tile.len() / size.max(end - start);
            let max_rows =
                rows_in(TILE_BYTES).max(rows_in(8 * TILE_BYTES).min(128)).max(rows_in(64 * TILE_BYTES).min(32));
            self.tile_rows = max_rows.clamp(1, TILE_ROWS);
            // Extrapolate the total size from the rows so far, to avoid repeated reallocation.
            if end + WINDOW > out.capacity() {
                let expected = (end - first_byte) * (rows.end - tile.end) / (tile.end - first_row);
                out.reserve(end - out.len() + (expected + expected / 4).min(64 << 20) + WINDOW);
            }
            if is_packed {
                out.extend_from_slice(&self.bytes[..end - start])
            } else {
                self.compact_slots(&long_values, out)
            }
            rows.start = tile.end;
        }
        Ok(())
    }

    /// Appends the end offset of each row to `ends`. The first row begins at `start`.
    fn compute_ends(&mut self, long_values: &[LongValues], start: usize, ends: &mut Vec<i64>) -> Result<()> {
        self.spans.resize(self.cursors.len(), Span::default());
        dispatch_cpu!(|_| {
            for ((span, &start), cursor) in self.spans.iter_mut().zip(&self.starts).zip(&self.cursors) {
                *span = Span { start, len: cursor - start };
            }
        });
        let mut end = start as i64;
        let add_len = move |len: usize| {
            end += len as i64;
            end
        };
        if long_values.is_empty() {
            ends.extend(self.spans.iter().map(|span| span.len as usize).map(add_len));
            return Ok(());
        }
        self.sizes.iter_mut().zip(&self.spans).for_each(|(size, span)| *size = span.len as usize);
        for values in long_values {
            self.sizes.iter_mut().zip(&values.locations).for_each(|(size, (_, span))| *size += span.len as usize);
        }
        if self.sizes.iter().any(|&size| size > i32::MAX as usize) {
            return Err(CodecError::too_large());
        }
        ends.extend(self.sizes.iter().copied().map(add_len));
        Ok(())
    }

    fn compact_slots(&self, long_values: &[LongValues], out: &mut Vec<u8>) {
        if long_values.is_empty() {
            return assert!(append_spans(out, &self.bytes, &self.spans, usize::MAX), "a row stays within its slot");
        }
        let columns: Vec<(&[u8], _)> =
            long_values.iter().map(|values| (&values.data[..], &values.locations[..])).collect();
        dispatch_cpu!(|_| {
            for (row, span) in self.spans.iter().enumerate() {
                let mut start = span.start as usize;
                for (data, (slot_offset, value)) in columns.iter().map(|(data, locations)| (data, locations[row])) {
                    append_prefix::<WINDOW>(out, &self.bytes[start..], slot_offset as usize - start);
                    out.extend_from_slice(&data[value.range()]);
                    start = slot_offset as usize;
                }
                if start < span.range().end {
                    append_prefix::<32>(out, &self.bytes[start..], span.range().end - start);
                }
            }
        });
    }

    /// Assigns a slot to each row and returns the total size.
    fn allocate_slots(&mut self, tile: Range<usize>) -> Result<usize> {
        self.sizes.clear();
        self.sizes.resize(tile.len(), 0);
        let fixed_size = self.encoder.measure(tile, &mut self.sizes)?;
        self.cursors.resize(self.sizes.len(), 0);
        if self.encoder.is_single_pass() {
            return Ok(self.sizes.iter().sum::<usize>() + fixed_size * self.sizes.len() + MAX_OVERRUN);
        }
        let mut start = 0;
        for (size, cursor) in self.sizes.iter().zip(&mut self.cursors) {
            *cursor = start as u32;
            start += size + (fixed_size + MAX_OVERRUN);
        }
        self.starts.clone_from(&self.cursors);
        Ok(start)
    }
}
