//! Formats JSON strings and numbers.

use colstream_schema::Scalar;

use crate::{
    raw::{append_prefix, find_special_bytes},
    time,
};

/// Appends `text`, which must be UTF-8, as a quoted string.
pub(crate) fn write_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    write_escaped(text, text.len(), out);
    out.push(b'"');
}

/// Appends `source[..len]` with JSON escapes and without quotes. It is fastest if `source` extends past `len`.
#[inline]
pub(super) fn write_escaped(mut source: &[u8], mut len: usize, out: &mut Vec<u8>) {
    let mut padded = [0; 32];
    while len > 0 {
        let chunk = source.first_chunk().unwrap_or_else(|| {
            padded[..len].copy_from_slice(&source[..len]);
            &padded
        });
        let special_bits = find_special_bytes(chunk);
        let mut consumed_len = chunk.len();
        if special_bits == 0 && len >= chunk.len() {
            out.extend_from_slice(chunk);
        } else {
            let unescaped_len = special_bits.trailing_zeros() as usize;
            append_prefix::<32>(out, chunk, unescaped_len.min(len));
            if unescaped_len >= len {
                return;
            }
            let escape = &ESCAPES[usize::from(chunk[unescaped_len])];
            append_prefix::<8>(out, escape, escape[7].into());
            consumed_len = unescaped_len + 1;
        }
        (source, len) = (&source[consumed_len..], len - consumed_len);
    }
}

/// The escape sequence of each special byte, with its length in the last byte.
const ESCAPES: [[u8; 8]; 96] = {
    let mut escapes = [[0; 8]; 96];
    let mut index = 0;
    while index < escapes.len() {
        let byte = index as u8;
        escapes[index] = match byte {
            b'\n' => *b"\\n     \x02",
            b'\r' => *b"\\r     \x02",
            b'\t' => *b"\\t     \x02",
            b'"' | b'\\' => [b'\\', byte, 0, 0, 0, 0, 0, 2],
            _ => [b'\\', b'u', b'0', b'0', b'0' + byte / 16, b"0123456789abcdef"[index % 16], 0, 6],
        };
        index += 1;
    }
    escapes
};

/// Returns the shortest representation that round-trips. A non-finite value is a quoted string, as Java writes it.
#[inline(always)]
pub(super) fn format_float<F: zmij::Float + Into<f64>>(value: F, buffer: &mut zmij::Buffer) -> &[u8] {
    match value.into() {
        finite if finite.is_finite() => buffer.format_finite(value).as_bytes(),
        f64::INFINITY => b"\"Infinity\"",
        f64::NEG_INFINITY => b"\"-Infinity\"",
        _ => b"\"NaN\"",
    }
}

pub(crate) fn write_float<F: zmij::Float + Into<f64>>(value: F, out: &mut Vec<u8>) {
    out.extend_from_slice(format_float(value, &mut zmij::Buffer::new()));
}

/// Splits `value` into eight digit values, one per byte, with the most significant digit in the lowest byte.
#[inline(always)]
fn split_eight_digits(value: u64) -> u64 {
    static QUADS: [[u8; 4]; 10_000] = {
        let mut quads = [[0; 4]; 10_000];
        let mut quad = 0;
        while quad < quads.len() {
            quads[quad] = [(quad / 1000) as u8, (quad / 100 % 10) as u8, (quad / 10 % 10) as u8, (quad % 10) as u8];
            quad += 1;
        }
        quads
    };
    let get_digits = |quad: u32| u64::from(u32::from_le_bytes(QUADS[quad as usize]));
    get_digits(value as u32 / 10_000) | get_digits(value as u32 % 10_000) << 32
}

/// The buffer length that [`write_integer`] requires.
pub(super) const INTEGER_BUFFER_LEN: usize = 32;
const ASCII_ZEROS: u64 = 0x3030_3030_3030_3030;

/// Writes an integer with at least `min_digits`, which is 1 to 8. Returns its length and its last eight digit values.
#[inline(always)]
fn write_digits(
    magnitude: u64,
    is_negative: bool,
    min_digits: usize,
    out: &mut [u8; INTEGER_BUFFER_LEN],
) -> (usize, u64) {
    const TEN_POW_8: u64 = 100_000_000;
    out[0] = b'-';
    let mut len = usize::from(is_negative);
    let mut write_group = |group: u64, min_digits: usize| {
        let digits = split_eight_digits(group);
        let skipped = if min_digits == 8 { 0 } else { (digits | 1 << (64 - 8 * min_digits)).trailing_zeros() / 8 };
        out[len.min(24)..][..8].copy_from_slice(&((digits | ASCII_ZEROS) >> (8 * skipped)).to_le_bytes());
        len += 8 - skipped as usize;
        (len, digits)
    };
    if magnitude < TEN_POW_8 {
        return write_group(magnitude, min_digits);
    }
    let high = magnitude / TEN_POW_8;
    if high < TEN_POW_8 {
        write_group(high, 1);
    } else {
        write_group(high / TEN_POW_8, 1);
        write_group(high % TEN_POW_8, 8);
    }
    write_group(magnitude % TEN_POW_8, 8)
}

/// Writes an integer, and returns its length.
#[inline(always)]
pub(super) fn write_integer(magnitude: u64, is_negative: bool, out: &mut [u8; INTEGER_BUFFER_LEN]) -> usize {
    write_digits(magnitude, is_negative, 1, out).0
}

/// Writes a number with `scale` fractional digits, which is 1 to 7. Returns what [`write_digits`] does.
#[inline(always)]
fn write_fixed_point(
    unscaled: u64,
    is_negative: bool,
    scale: usize,
    out: &mut [u8; INTEGER_BUFFER_LEN],
) -> (usize, u64) {
    let (len, digits) = write_digits(unscaled, is_negative, scale + 1, out);
    let fraction = (digits | ASCII_ZEROS) >> (64 - 8 * scale);
    out[(len - scale).min(24)..][..8].copy_from_slice(&(fraction << 8 | u64::from(b'.')).to_le_bytes());
    (len + 1, digits)
}

/// Writes a decimal with a scale of 1 to 7, and returns its length.
#[inline(always)]
pub(super) fn write_short_decimal(unscaled: i64, scale: usize, out: &mut [u8; INTEGER_BUFFER_LEN]) -> usize {
    write_fixed_point(unscaled.unsigned_abs(), unscaled < 0, scale, out).0
}

/// Fast path for a double with at most four fractional digits, which avoids the shortest-representation search.
#[inline(always)]
fn write_short_double(value: f64, out: &mut [u8; INTEGER_BUFFER_LEN]) -> Option<usize> {
    let scaled = (value.abs().min(1e10) * 1e4 + 0.5) as i64;
    // With this few digits, a representation that round-trips is also the shortest one.
    if (scaled as f64 / 1e4).to_bits() != value.abs().to_bits() {
        return None;
    }
    let (len, digits) = write_fixed_point(scaled as u64, value.is_sign_negative(), 4, out);
    Some(len - (digits | 1 << 32).leading_zeros() as usize / 8)
}

/// Writes a float, and returns its length. A non-finite value has quotes only if `is_quoted`.
#[inline(always)]
pub(super) fn write_bounded_float<F: zmij::Float + Into<f64>>(
    value: F,
    is_quoted: bool,
    out: &mut [u8; INTEGER_BUFFER_LEN],
) -> usize {
    if let Some(len) = (size_of::<F>() == 8).then(|| write_short_double(value.into(), out)).flatten() {
        return len;
    }
    let mut buffer = zmij::Buffer::new();
    let mut text = format_float(value, &mut buffer);
    if !is_quoted && let [b'"', word @ .., b'"'] = text {
        text = word;
    }
    // Overlapping copies of a fixed length need no call.
    match text.len() {
        len @ 8..=24 => [0, (len - 8) / 2, len - 8]
            .into_iter()
            .for_each(|start| out[start..start + 8].copy_from_slice(&text[start..start + 8])),
        len => out[..len].copy_from_slice(text),
    }
    text.len()
}

/// Writes a time as RFC 3339 or, outside that range, as its tick count, and returns its length.
#[inline(always)]
pub(super) fn write_time(ticks: i64, scalar: &Scalar, is_quoted: bool, out: &mut [u8; INTEGER_BUFFER_LEN]) -> usize {
    let quote_len = usize::from(is_quoted);
    out[0] = b'"';
    match out[quote_len..].first_chunk_mut().and_then(|text| time::write(ticks, scalar, text)) {
        Some(len) => {
            out[quote_len + len] = b'"';
            len + 2 * quote_len
        }
        None => write_integer(ticks.unsigned_abs(), ticks < 0, out),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn short_doubles_match_std_formatting() {
        for value in (-20_000..20_000).flat_map(|count| [f64::from(count) / 1e4, f64::from(count) * 1234.56]).chain([
            -0.0,
            f64::NAN,
            1e300,
        ]) {
            let mut out = [0; super::INTEGER_BUFFER_LEN];
            let text = super::write_short_double(value, &mut out).map(|len| String::from_utf8_lossy(&out[..len]));
            assert!(
                text.as_ref().map_or(value.is_nan() || value.abs() > 2.0, |text| *text == format!("{value:?}")),
                "{value}: {text:?}"
            );
        }
    }

    #[test]
    fn short_decimals_match_std_formatting() {
        for (exponent, scale) in (0..18).flat_map(|exponent| (1..=7).map(move |scale| (exponent, scale))) {
            for magnitude in [10_i64.pow(exponent), 987_654_321_012_345_678 / 10_i64.pow(exponent)] {
                let mut out = [0; super::INTEGER_BUFFER_LEN];
                let len = super::write_short_decimal(-magnitude, scale, &mut out);
                let divisor = 10_i64.pow(scale as u32);
                assert_eq!(out[..len], *format!("-{}.{:0scale$}", magnitude / divisor, magnitude % divisor).as_bytes());
            }
        }
    }

    #[test]
    fn every_ascii_character_is_read_back_at_every_index() {
        for (byte, index) in (0..128_u8).flat_map(|byte| (0..70).map(move |index| (byte, index))) {
            let text = format!("{}{}{}", "a".repeat(index), char::from(byte), "b".repeat(index % 37));
            let mut out = Vec::new();
            super::write_string(text.as_bytes(), &mut out);
            assert_eq!(serde_json::from_slice::<String>(&out).unwrap(), text);
        }
    }

    #[test]
    fn integers_match_std_formatting() {
        let around_powers = (0..20).flat_map(|exponent| {
            [10_u64.pow(exponent) - 1, 10_u64.pow(exponent), 12_345_678_909_876_543_210 / 10_u64.pow(exponent)]
        });
        for magnitude in around_powers.chain((0..10_000).map(|quad| quad * 10_001)).chain([u64::MAX]) {
            let mut out = [0; super::INTEGER_BUFFER_LEN];
            let len = super::write_integer(magnitude, true, &mut out);
            assert_eq!(out[..len], *format!("-{magnitude}").as_bytes());
        }
    }
}
