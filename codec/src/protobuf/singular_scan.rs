//! The loop that looks for one singular field at the cursor of each message.

use std::hint::select_unpredictable;

use super::{ordered_scan::OrderedField, wire};
use crate::{
    raw::{Padded, Portable, dispatch_cpu},
    varint::{self, MIN_VECTORIZED_ROWS, VECTORIZED_ROWS, ValueBytes, load_word},
};

/// Reads `field` at each of `positions` that is at its tag, and returns their count, or `None` after an invalid varint.
pub(super) fn scan_singular(
    data: Padded<'_>,
    field: &OrderedField,
    is_skipped: bool,
    positions: &mut [u32],
    ends: &[u32],
    slots: &mut [u64],
    is_set: &mut [u8],
) -> Option<usize> {
    let mut tag = [0; 16];
    let tag_bits = u64::from(field.number) << 3 | u64::from(field.wire_type);
    let len = varint::write_wide(Portable, tag_bits, &mut tag);
    let tag = Tag { word: load_word(&tag, 0), len };
    let column = Column { data, tag, positions, ends, slots, is_set };
    let error_bits = dispatch_cpu!(|cpu| match field.wire_type {
        wire::VARINT if is_skipped => column.scan(
            #[inline(always)]
            |bytes, _, error_bits| (0, bytes.read_varint(cpu, error_bits).1)
        ),
        wire::VARINT => column.scan(
            #[inline(always)]
            |bytes, _, error_bits| bytes.read_varint(cpu, error_bits)
        ),
        wire::LENGTH_DELIMITED => column.scan(
            #[inline(always)]
            |bytes, start, error_bits| {
                let (len, prefix_len) = bytes.read_small_varint(cpu, error_bits);
                // The position must not overflow.
                *error_bits |= len >> 30;
                (u64::from(start + prefix_len) | len << 32, prefix_len.wrapping_add(len as u32))
            }
        ),
        wire_type => {
            let len = if wire_type == wire::FIXED64 { 8 } else { 4 };
            column.scan(|bytes, _, _| (bytes.word, len))
        }
    });
    (error_bits == 0).then(|| is_set.iter().map(|&flag| u32::from(flag)).sum::<u32>() as usize)
}

#[derive(Clone, Copy)]
struct Tag {
    word: u64,
    /// At most 5.
    len: usize,
}

impl Tag {
    /// Returns the bits of a value, whether it is present, and the position after it. `head` is at `position`.
    #[inline(always)]
    fn read_value(
        self,
        head: u64,
        (position, end): (u32, u32),
        mut bytes: ValueBytes<'_>,
        read: &impl ReadValue,
        error_bits: &mut u64,
    ) -> (u64, u8, u32) {
        let is_present = (head & ((1 << (8 * self.len.min(5))) - 1) == self.word) & (position < end);
        bytes.word = select_unpredictable(is_present, bytes.word, 0);
        let start = position + self.len as u32;
        let (bits, len) = read(bytes, start, error_bits);
        (bits, is_present.into(), select_unpredictable(is_present, start.wrapping_add(len), position))
    }
}

/// Receives a value, whose word is zero if it is absent, and its position. Returns its bits and its length, and sets
/// bits in its last argument on invalid input.
trait ReadValue: Fn(ValueBytes<'_>, u32, &mut u64) -> (u64, u32) {}

impl<F: Fn(ValueBytes<'_>, u32, &mut u64) -> (u64, u32)> ReadValue for F {}

struct Column<'a> {
    data: Padded<'a>,
    tag: Tag,
    positions: &'a mut [u32],
    ends: &'a [u32],
    slots: &'a mut [u64],
    is_set: &'a mut [u8],
}

impl Column<'_> {
    /// Returns the error bits.
    #[inline(always)]
    fn scan(mut self, read: impl ReadValue) -> u64 {
        let mut first = 0;
        while self.positions.len() - first >= MIN_VECTORIZED_ROWS
            && let Some(count) = self.scan_in_lanes(first, &read)
        {
            first += count;
        }
        let Self { data, tag, .. } = self;
        let mut error_bits = 0;
        let outputs = self.slots[first..].iter_mut().zip(&mut self.is_set[first..]);
        for ((cursor, &end), (slot, is_set)) in self.positions[first..].iter_mut().zip(&self.ends[first..]).zip(outputs)
        {
            let (position, window) = data.window(*cursor);
            let value = &window[tag.len.min(5)..];
            let bytes = ValueBytes { word: load_word(value, 0), window: Some(value) };
            (*slot, *is_set, *cursor) =
                tag.read_value(load_word(window, 0), (position, end), bytes, &read, &mut error_bits);
        }
        error_bits
    }

    /// Scans rows from `first` on, and returns their count. After an error it returns `None`, and moves no cursor.
    #[inline(always)]
    fn scan_in_lanes(&mut self, first: usize, read: &impl ReadValue) -> Option<usize> {
        let Self { data, tag, .. } = *self;
        let rows = first..self.positions.len().min(first + VECTORIZED_ROWS);
        let positions = &mut self.positions[rows.clone()];
        let (mut heads, mut words) = ([0; VECTORIZED_ROWS], [0; VECTORIZED_ROWS]);
        for ((&position, head), word) in positions.iter().zip(&mut heads).zip(&mut words) {
            let (_, window) = data.window(position);
            (*head, *word) = (load_word(window, 0), load_word(window, tag.len.min(5)));
        }
        let (mut next_positions, mut is_set) = ([0; VECTORIZED_ROWS], [0; VECTORIZED_ROWS]);
        let mut error_bits = 0;
        let (ends, slots) = (&self.ends[rows.clone()], &mut self.slots[rows.clone()]);
        for index in 0..rows.len().min(VECTORIZED_ROWS) {
            let range = (data.clamp(positions[index]), ends[index]);
            let bytes = ValueBytes { word: words[index], window: None };
            (slots[index], is_set[index], next_positions[index]) =
                tag.read_value(heads[index], range, bytes, read, &mut error_bits);
        }
        (error_bits == 0).then(|| {
            positions.copy_from_slice(&next_positions[..rows.len()]);
            self.is_set[rows.clone()].copy_from_slice(&is_set[..rows.len()]);
            rows.len()
        })
    }
}
