//! Skips consecutive members whose fields have no column, in a loop that is much smaller than the parser's.

use std::hint::select_unpredictable;

use super::{node::Record, scan::bytes_from};
use crate::{
    raw::{dispatch_cpu, equal_bytes, find_digits, find_special_bytes},
    varint::load_word,
};

pub(super) struct SkippedRun {
    pub(super) last_field: usize,
    /// The position after the value of `last_field`.
    pub(super) end: usize,
    pub(super) field_count: usize,
}

/// Skips the value of `first_field` at `position` and the following members, as long as they are predicted, have no column
/// and are short scalars. Returns `None` if the first is not.
#[inline(never)]
pub(super) fn skip_scalars(
    record: &mut Record,
    first_field: usize,
    bytes: &[u8],
    position: usize,
) -> Option<SkippedRun> {
    let (fields, visit) = (&mut record.fields[..], record.visit);
    dispatch_cpu!(|_| {
        let end = position + measure_scalar(bytes_from(bytes, position).first_chunk()?)?;
        let mut run = SkippedRun { last_field: first_field, end, field_count: 1 };
        while let prediction = &fields[run.last_field].next
            && let (index, start) = (prediction.field, run.end + prediction.len)
            && prediction.matches(bytes, run.end)
            && let Some(field) = fields.get_mut(index).filter(|field| field.target.is_none() && field.seen != visit)
            && let Some(window) = bytes_from(bytes, start).first_chunk()
            && let Some(len) = measure_scalar(window)
        {
            field.seen = visit;
            run = SkippedRun { last_field: index, end: start + len, field_count: run.field_count + 1 };
        }
        Some(run)
    })
}

/// Returns the length of a literal, or of a string or a number without an escape or an exponent, if it ends in `window`.
#[inline(always)]
fn measure_scalar(window: &[u8; 32]) -> Option<usize> {
    let word = load_word(window, 0);
    if word as u8 == b'"' {
        let end = (find_special_bytes(window) & !1).trailing_zeros() as usize;
        return (window.get(end) == Some(&b'"')).then_some(end + 1);
    }
    if word as u8 > b'9' {
        let is_false = word << 24 == u64::from_le_bytes(*b"\0\0\0false");
        let expected =
            select_unpredictable(word as u8 == b'n', u32::from_le_bytes(*b"null"), u32::from_le_bytes(*b"true"));
        let difference = select_unpredictable(is_false, 0, word as u32 ^ expected);
        return (difference == 0).then_some(4 + usize::from(is_false));
    }
    let sign = u32::from(word as u8 == b'-');
    let (digits, points) = (u64::from(find_digits(window)), u64::from(equal_bytes(window, &[b'.'; 32])));
    let len = (digits | points | u64::from(sign)).trailing_ones() as usize;
    let points = points & ((1 << len) - 1);
    let leading_zero = u64::from((word >> (8 * sign)) as u8 == b'0') & digits >> sign >> 1;
    // There is a first digit, and at most one point, which a digit follows.
    let error_bits = (!digits >> sign & 1) | (points & points.wrapping_sub(1)) | (points << 1 & !digits) | leading_zero;
    (error_bits == 0 && window.get(len)? | 0x20 != b'e').then_some(len)
}

#[cfg(test)]
mod tests {
    #[test]
    fn short_scalars_are_measured_as_the_general_scanner_skips_them() {
        let tokens =
            ["-", "0", "7", ".", "e", "\"", "\\", ",", "null", "true", "false", "1234567890123456789012345678"];
        let mut measured_count = 0;
        for number in 0..tokens.len().pow(5) {
            let text: String = (0..5).map(|index| tokens[number / tokens.len().pow(index) % tokens.len()]).collect();
            let padded = format!("{text:32}");
            if let Some(len) = super::measure_scalar(padded.as_bytes().first_chunk().unwrap()) {
                assert_eq!(crate::json::scan::skip_value(padded.as_bytes(), 0, 0).ok(), Some(len), "{text}");
                measured_count += 1;
            }
        }
        assert!(measured_count > 50_000);
    }
}
