//! Writes values that fit eight bytes with their prefix. They are encoded in vector lanes, with their nulls, so that only
//! the stores are scalar.

use super::slots::{Slots, ValidityPrefix};
use crate::{
    raw::scatter_words,
    varint::{VECTORIZED_ROWS, load_word},
};

pub(super) const WORD_LEN: usize = 8;

/// Returns the maximum length of a value for [`write_words`], which is 0 if the prefix is too long.
pub(super) fn get_max_value_len(prefix: &ValidityPrefix) -> usize {
    if prefix.max_len() > WORD_LEN { 0 } else { WORD_LEN - prefix.value_prefix.len() }
}

/// `encode` returns the little-endian bytes of a value and their count.
#[inline(always)]
pub(super) fn write_words<T: Copy>(
    prefix: &ValidityPrefix,
    first: usize,
    values: &[T],
    slots: &mut Slots<'_>,
    encode: impl Fn(T) -> (u64, u32),
) {
    let [(null_word, null_len), (prefix_word, prefix_len)] =
        prefix.padded_prefixes.map(|(bytes, len)| (load_word(&bytes, 0), u32::from(len)));
    let (mut words, mut lens) = ([0; VECTORIZED_ROWS], [0; VECTORIZED_ROWS]);
    let (bytes, mut end) = (&mut *slots.bytes, 0);
    for (chunk, (cursors, values)) in
        slots.cursors.chunks_mut(VECTORIZED_ROWS).zip(values.chunks(VECTORIZED_ROWS)).enumerate()
    {
        for ((word, len), &value) in words.iter_mut().zip(&mut lens).zip(values) {
            let (value_word, value_len) = encode(value);
            (*word, *len) = (prefix_word | value_word << (8 * prefix_len % 64), prefix_len + value_len);
        }
        if prefix.validity.is_some() {
            let valid_bits = prefix.get_validity_word(first + chunk * VECTORIZED_ROWS, values.len());
            for (index, (word, len)) in words.iter_mut().zip(&mut lens).enumerate() {
                let valid_mask = (valid_bits >> index & 1).wrapping_neg();
                *word = null_word ^ ((*word ^ null_word) & valid_mask);
                *len = null_len ^ ((*len ^ null_len) & valid_mask as u32);
            }
        }
        if slots.is_packed {
            for (cursor, len) in cursors.iter_mut().zip(&lens) {
                (*cursor, end) = (end, end + len);
            }
        }
        scatter_words(bytes, cursors, &words);
        cursors.iter_mut().zip(&lens).for_each(|(cursor, len)| *cursor += len);
    }
}
