//! Varints for Avro and Protobuf: a scalar reader and writer, and branch-free equivalents for the column loops.

use crate::{
    CodecError, Result,
    raw::{Cpu, Portable, append_prefix},
};

const STOP_BITS: u64 = 0x8080_8080_8080_8080;
/// The number of rows of a vectorized loop, which is that of a validity word.
pub(crate) const VECTORIZED_ROWS: usize = 64;
/// Fewer rows do not amortize the setup of a vectorized loop.
pub(crate) const MIN_VECTORIZED_ROWS: usize = 16;

/// Reads the varint at the start of `bytes`, and returns its value and length.
#[inline(always)]
pub(crate) fn read(bytes: &[u8]) -> Result<(u64, usize)> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 && (index < 9 || byte < 2) {
            return Ok((value, index + 1));
        }
    }
    Err(CodecError::malformed(if bytes.len() < 10 { "unexpected end of message" } else { "varint exceeds 64 bits" }))
}

/// Like [`read`], optimized for multi-byte varints.
#[inline(always)]
pub(crate) fn read_long(bytes: &[u8]) -> Result<(u64, usize)> {
    let low = bytes.first_chunk().map_or(u64::MAX, |low| u64::from_le_bytes(*low));
    if !low & STOP_BITS == 0 {
        return read(bytes);
    }
    let (value, len) = read_wide(Portable, low, &[], &mut 0);
    Ok((value, len as usize))
}

#[inline]
pub(crate) fn write(value: u64, out: &mut Vec<u8>) {
    if value < 0x80 {
        return out.push(value as u8);
    }
    let mut bytes = [0; 16];
    let len = write_wide(Portable, value, &mut bytes);
    append_prefix::<8>(out, &bytes, len);
}

/// Loads eight little-endian bytes of `window` at `offset`.
#[inline(always)]
pub(crate) fn load_word(window: &[u8], offset: usize) -> u64 {
    window[offset..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
}

/// Reads a varint whose first eight bytes are `low`, followed by `rest`. Sets `error_bits` if it exceeds 64 bits.
#[inline(always)]
pub(crate) fn read_wide(cpu: impl Cpu, low: u64, rest: &[u8], error_bits: &mut u64) -> (u64, u32) {
    let stops = !low & STOP_BITS;
    if stops != 0 {
        return (cpu.pack7(low & (stops ^ (stops - 1))), stops.trailing_zeros() / 8 + 1);
    }
    let ninth = u64::from(rest[0]);
    let tenth = u64::from(rest[1]) * (ninth >> 7);
    *error_bits |= tenth >> 1;
    (cpu.pack7(low) | (ninth & 0x7f) << 56 | tenth << 63, 9 + (ninth >> 7) as u32)
}

/// Like [`read_wide`], optimized for single-byte varints such as lengths, counts and indexes.
#[inline(always)]
pub(crate) fn read_small(cpu: impl Cpu, low: u64, rest: &[u8], error_bits: &mut u64) -> (u64, u32) {
    if low & 0x80 == 0 { (low & 0x7f, 1) } else { read_wide(cpu, low, rest, error_bits) }
}

/// The bytes of a value in a column loop, which is either scalar or vectorized by the compiler.
#[derive(Clone, Copy)]
pub(crate) struct ValueBytes<'a> {
    /// The first eight bytes.
    pub(crate) word: u64,
    /// All bytes, or `None` in a vector lane. A lane reports a longer varint as an error, for the scalar loop to read.
    pub(crate) window: Option<&'a [u8]>,
}

impl ValueBytes<'_> {
    /// Like [`read_wide`]. A lane reads up to eight bytes.
    #[inline(always)]
    pub(crate) fn read_varint(self, cpu: impl Cpu, error_bits: &mut u64) -> (u64, u32) {
        if let Some(window) = self.window {
            return read_wide(cpu, self.word, &window[8..], error_bits);
        }
        let stops = !self.word & STOP_BITS;
        let mask = stops ^ stops.wrapping_sub(1);
        *error_bits |= mask & self.word & 1 << 63;
        (Portable.pack7(self.word & mask), (mask & STOP_BITS).count_ones())
    }

    /// Like [`read_small`]. A lane reads up to two bytes.
    #[inline(always)]
    pub(crate) fn read_small_varint(self, cpu: impl Cpu, error_bits: &mut u64) -> (u64, u32) {
        if let Some(window) = self.window {
            return read_small(cpu, self.word, &window[8..], error_bits);
        }
        let bytes = self.word as u32;
        let has_second = bytes >> 7 & 1;
        let second = bytes >> 1 & has_second.wrapping_neg();
        *error_bits |= u64::from(second & 0x4000);
        (((bytes & 0x7f) | (second & 0x3f80)).into(), 1 + has_second)
    }
}

/// Returns the bytes and the length of a varint of up to 56 bits, with operations that the compiler can vectorize.
#[inline(always)]
pub(crate) fn encode_in_lane(value: u64) -> (u64, u32) {
    let spread = Portable.spread7(value);
    // The stop bit of each byte that precedes a non-zero one.
    let mut continued = (spread + !STOP_BITS) >> 8 & STOP_BITS;
    for shift in [8, 16, 32] {
        continued |= continued >> shift;
    }
    (spread | continued, 1 + continued.count_ones())
}

/// Like [`encode_in_lane`] for up to 28 bits, of which a vector holds twice as many.
#[inline(always)]
pub(crate) fn encode_in_narrow_lane(value: u32) -> (u64, u32) {
    let mut bytes = value + 3 * (value & 0x0fff_c000);
    bytes += bytes & 0x3f80_3f80;
    let mut len = 1;
    for index in 0..3 {
        let is_continued = u32::from(value as i32 >= 0x80 << (7 * index));
        bytes |= is_continued.wrapping_neg() & 0x80 << (8 * index);
        len += is_continued;
    }
    (bytes.into(), len)
}

/// Writes a varint at the start of `out`, which must have at least ten bytes, and returns its length.
#[inline(always)]
pub(crate) fn write_wide(cpu: impl Cpu, value: u64, out: &mut [u8]) -> usize {
    if value >> 56 == 0 {
        let spread = cpu.spread7(value);
        let leading_zeros = (spread | 1).leading_zeros();
        out[..8].copy_from_slice(&(spread | (STOP_BITS & (u64::MAX >> leading_zeros))).to_le_bytes());
        return 8 - leading_zeros as usize / 8;
    }
    out[..8].copy_from_slice(&(cpu.spread7(value) | STOP_BITS).to_le_bytes());
    (out[8], out[9]) = ((value >> 56) as u8, 1);
    9 + (value >> 63) as usize
}

#[inline(always)]
pub(crate) fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline(always)]
pub(crate) fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::raw::dispatch_cpu;

    fn assert_implementations_agree(cpu: impl Cpu, value: u64) {
        let (mut scalar, mut appended) = (Vec::new(), Vec::new());
        let mut wide = [0xff; 16];
        let mut error_bits = 0;
        let mut rest = value;
        while rest >= 0x80 {
            scalar.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        scalar.push(rest as u8);
        write(value, &mut appended);
        assert_eq!(appended, scalar);
        let len = write_wide(cpu, value, &mut wide);
        assert_eq!(wide[..len], scalar, "{value}");
        assert_eq!([read(&wide).unwrap(), read_long(&wide).unwrap(), read_long(&scalar).unwrap()], [(value, len); 3]);
        assert_eq!(
            (read_wide(cpu, load_word(&wide, 0), &wide[8..], &mut error_bits), error_bits),
            ((value, len as u32), 0)
        );
        let word = load_word(&wide, 0);
        let encoded = (word & (u64::MAX >> (64 - 8 * len.min(8))), len as u32);
        assert!(len > 8 || encode_in_lane(value) == encoded, "{value}");
        assert!(len > 4 || encode_in_narrow_lane(value as u32) == encoded, "{value}");
        let (lane, mut small_error_bits) = (ValueBytes { word, window: None }, 0);
        let (read, read_small) =
            (lane.read_varint(cpu, &mut error_bits), lane.read_small_varint(cpu, &mut small_error_bits));
        assert_eq!((error_bits == 0).then_some(read), (len <= 8).then_some((value, len as u32)));
        assert_eq!((small_error_bits == 0).then_some(read_small), (len <= 2).then_some((value, len as u32)));
    }

    #[test]
    fn all_implementations_agree_at_every_length() {
        for value in (0..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit, u64::MAX >> bit, 0x9e37_79b9_7f4a_7c15 >> bit]) {
            assert_implementations_agree(Portable, value);
            dispatch_cpu!(|cpu| assert_implementations_agree(cpu, value));
        }
    }

    #[test]
    fn both_readers_reject_more_than_64_bits() {
        for tenth in [0x02, 0x7f, 0x80, 0xff] {
            let mut bytes = [0xff; 16];
            let mut error_bits = 0;
            bytes[9] = tenth;
            read_wide(Portable, load_word(&bytes, 0), &bytes[8..], &mut error_bits);
            assert!(error_bits != 0 && read(&bytes).is_err(), "{tenth}");
        }
    }
}
