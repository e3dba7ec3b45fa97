//! The zigzag varints of records.

/// The size of the longest 64-bit varint.
pub(super) const MAX_BYTES: usize = 10;

/// Reads a varint at `position`, and advances `position`.
#[inline(always)]
pub(super) fn read(bytes: &[u8], position: &mut usize) -> Option<i64> {
    let first = *bytes.get(*position)?;
    *position += 1;
    let mut zigzag = u64::from(first & 0x7f);
    if first >= 0x80 {
        let mut shift = 7;
        loop {
            let byte = *bytes.get(*position)?;
            *position += 1;
            zigzag |= u64::from(byte & 0x7f).checked_shl(shift)?;
            if byte < 0x80 {
                break;
            }
            shift += 7;
        }
    }
    Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
}

#[inline]
#[expect(clippy::cast_possible_truncation, reason = "each byte has the low 7 bits")]
pub(super) fn write(output: &mut Vec<u8>, value: i64) {
    let mut zigzag = to_zigzag(value);
    while zigzag >= 0x80 {
        output.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    output.push(zigzag as u8);
}

#[inline]
pub(super) fn count_bytes(value: i64) -> usize {
    (to_zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline]
fn to_zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)).cast_unsigned()
}
