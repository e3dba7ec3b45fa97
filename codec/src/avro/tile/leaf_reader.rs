//! The loop that reads one leaf at every cursor of a tile, with its nulls.

use super::Cursor;
use crate::{
    column::{Nulls, extend_default, pack_low_bits},
    raw::Padded,
    varint::{MIN_VECTORIZED_ROWS, VECTORIZED_ROWS, ValueBytes, load_word},
};

/// Whether a leaf is decoded in vector lanes first. After an error in those, the scalar loop repeats the rows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Loop {
    Scalar,
    Vectorized,
}

/// The value at one cursor, after the union index if the leaf is nullable.
pub(super) struct CursorWindow<'a> {
    pub(super) position: u32,
    /// Its word is zero for a null, which every leaf decodes as an empty value.
    pub(super) bytes: ValueBytes<'a>,
    /// All ones, or zero for a null.
    pub(super) valid_mask: u64,
}

/// Decodes one leaf column of a tile and records its nulls.
pub(super) struct LeafReader<'a, const NULLABLE: bool> {
    pub(super) data: Padded<'a>,
    pub(super) cursors: &'a mut [Cursor],
    pub(super) null_tag: u8,
    pub(super) nulls: &'a mut Nulls,
    pub(super) first_row: usize,
}

impl<const NULLABLE: bool> LeafReader<'_, NULLABLE> {
    /// `read` returns a value and its encoded length, and sets bits in its second argument on invalid input.
    #[inline(always)]
    pub(super) fn fill<T>(
        self,
        out: &mut [T],
        kind: Loop,
        read: impl Fn(CursorWindow<'_>, &mut u64) -> (T, u32),
    ) -> Option<()> {
        let Self { data, null_tag, .. } = self;
        let mut error_bits = 0;
        let mut row = self.first_row;
        let mut is_vectorized = kind == Loop::Vectorized;
        let mut tags = [0; VECTORIZED_ROWS];
        for (cursors, out) in self.cursors.chunks_mut(VECTORIZED_ROWS).zip(out.chunks_mut(VECTORIZED_ROWS)) {
            is_vectorized = is_vectorized
                && cursors.len() >= MIN_VECTORIZED_ROWS
                && Self::read_in_lanes(data, null_tag, cursors, &mut tags, out, &read);
            if !is_vectorized {
                for ((cursor, out), tag) in cursors.iter_mut().zip(out).zip(&mut tags) {
                    let (position, window) = data.window(cursor.position);
                    *tag = window[0];
                    let window = &window[usize::from(NULLABLE)..];
                    let bytes = ValueBytes { word: load_word(window, 0), window: Some(window) };
                    let (value, len) = Self::read_one(position, *tag, null_tag, bytes, &read, &mut error_bits);
                    (*out, cursor.position) = (value, position.wrapping_add(len));
                }
            }
            if NULLABLE {
                // The valid tags are 0 and 2. Those beyond the rows are zero, or belong to the previous chunk.
                let (mut second_branches, word_count) = (0, cursors.len().div_ceil(8));
                for &bytes in tags.as_chunks().0[..word_count].iter().rev() {
                    let word = u64::from_le_bytes(bytes);
                    error_bits |= word & !0x0202_0202_0202_0202;
                    second_branches = second_branches << 8 | pack_low_bits(word >> 1);
                }
                let nulls = if null_tag == 0 { !second_branches } else { second_branches };
                self.nulls.set_mask(row, nulls & (u64::MAX >> (64 - cursors.len())));
                row += VECTORIZED_ROWS;
            }
        }
        (error_bits == 0).then_some(())
    }

    /// Returns false, and leaves the cursors unchanged, after an error. Only the loads and the cursors are scalar.
    #[inline(always)]
    fn read_in_lanes<T>(
        data: Padded<'_>,
        null_tag: u8,
        cursors: &mut [Cursor],
        tags: &mut [u8; VECTORIZED_ROWS],
        out: &mut [T],
        read: &impl Fn(CursorWindow<'_>, &mut u64) -> (T, u32),
    ) -> bool {
        let (mut words, mut lens) = ([0; VECTORIZED_ROWS], [0; VECTORIZED_ROWS]);
        for ((cursor, tag), word) in cursors.iter().zip(&mut *tags).zip(&mut words) {
            let (_, window) = data.window(cursor.position);
            *word = load_word(window, usize::from(NULLABLE));
            if NULLABLE {
                *tag = window[0];
            }
        }
        let mut error_bits = 0;
        for ((((cursor, out), &tag), &word), len) in cursors.iter().zip(out).zip(&*tags).zip(&words).zip(&mut lens) {
            let (position, bytes) = (data.clamp(cursor.position), ValueBytes { word, window: None });
            (*out, *len) = Self::read_one(position, tag, null_tag, bytes, read, &mut error_bits);
        }
        if error_bits == 0 {
            cursors.iter_mut().zip(&lens).for_each(|(cursor, len)| cursor.position = data.clamp(cursor.position) + len);
        }
        error_bits == 0
    }

    /// Returns a value and its length, with the union index.
    #[inline(always)]
    fn read_one<T>(
        position: u32,
        tag: u8,
        null_tag: u8,
        mut bytes: ValueBytes<'_>,
        read: &impl Fn(CursorWindow<'_>, &mut u64) -> (T, u32),
        error_bits: &mut u64,
    ) -> (T, u32) {
        let position = position + u32::from(NULLABLE);
        let valid_mask = if NULLABLE { super::validity_mask(tag, null_tag) } else { u64::MAX };
        bytes.word &= valid_mask;
        let (value, len) = read(CursorWindow { position, bytes, valid_mask }, error_bits);
        (value, (len & valid_mask as u32).wrapping_add(NULLABLE.into()))
    }

    #[inline(always)]
    pub(super) fn append<T: Default + Clone>(
        self,
        out: &mut Vec<T>,
        kind: Loop,
        read: impl Fn(CursorWindow<'_>, &mut u64) -> (T, u32),
    ) -> Option<()> {
        let rows = self.cursors.len();
        self.fill(extend_default(out, rows), kind, read)
    }
}
