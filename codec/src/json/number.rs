//! Parses JSON numbers eight digits at a time.

use super::scan::{byte_at, bytes_from};
use crate::{names::load_prefix, raw::find_digits, varint::load_word};

/// A scanned number, with its value if `is_short`.
#[derive(Clone, Copy)]
pub(super) struct Number {
    pub(super) end: usize,
    /// All digits as one integer, if `is_short`.
    pub(super) digits: u64,
    pub(super) fraction_len: usize,
    pub(super) is_negative: bool,
    pub(super) has_exponent: bool,
    /// Whether it has no exponent and at most 19 digits.
    pub(super) is_short: bool,
}

pub(super) const POWERS_OF_TEN: [u64; 20] = {
    let mut powers = [1; 20];
    let mut index = 1;
    while index < 20 {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

/// Accumulates the digits at `position` into `sum` with wrapping arithmetic, and returns the position after them.
#[inline(always)]
fn accumulate_digits(bytes: &[u8], mut position: usize, sum: &mut u64) -> usize {
    loop {
        let low = bytes
            .get(position..)
            .and_then(<[u8]>::first_chunk)
            .map_or_else(|| load_prefix(bytes_from(bytes, position)) as u64, |low| u64::from_le_bytes(*low));
        let (values, non_digits) = split_digits(low);
        if non_digits == 0 {
            *sum = sum.wrapping_mul(100_000_000).wrapping_add(parse_eight_digits(values));
            position += 8;
            continue;
        }
        let count = non_digits.trailing_zeros() as usize / 8;
        *sum = sum.wrapping_mul(POWERS_OF_TEN[count]).wrapping_add(parse_leading_digits(values, count));
        return position + count;
    }
}

/// Returns each byte minus `b'0'`, and a mask whose lowest set bit marks the first non-digit byte.
#[inline(always)]
fn split_digits(word: u64) -> (u64, u64) {
    let values = word ^ 0x3030_3030_3030_3030;
    (values, (values.wrapping_add(0x7676_7676_7676_7676) | values) & 0x8080_8080_8080_8080)
}

/// Returns the value of the first `count` digits. `count` must be less than 8.
#[inline(always)]
fn parse_leading_digits(values: u64, count: usize) -> u64 {
    parse_eight_digits((values << 8) << (56 - 8 * count))
}

/// Parses 1 to 15 digits at `start`, and returns their value and end position.
#[inline(always)]
fn parse_short_digits(window: &[u8; 32], start: usize) -> Option<(u64, usize)> {
    let start = start.min(16);
    let (low, non_digits) = split_digits(load_word(window, start));
    if non_digits != 0 {
        let count = non_digits.trailing_zeros() as usize / 8;
        return (count > 0).then(|| (parse_leading_digits(low, count), start + count));
    }
    let (high, non_digits) = split_digits(load_word(window, start + 8));
    let count = non_digits.trailing_zeros() as usize / 8;
    (count < 8).then(|| {
        (parse_eight_digits(low) * POWERS_OF_TEN[count] + parse_leading_digits(high, count), start + 8 + count)
    })
}

/// Returns the sign, the integer part and its end position.
#[inline(always)]
fn parse_integer_part(window: &[u8; 32]) -> Option<(bool, u64, usize)> {
    let start = usize::from(window[0] == b'-');
    let (integer, end) = parse_short_digits(window, start)?;
    (u8::from(window[start] == b'0') & u8::from(end > start + 1) == 0).then_some((start == 1, integer, end))
}

/// Fast path for an integer of up to 15 digits. Returns its value and length; [`scan`] handles other numbers.
#[inline(always)]
pub(super) fn parse_short_integer(window: &[u8; 32]) -> Option<(i64, usize)> {
    let (is_negative, magnitude, end) = parse_integer_part(window)?;
    (!matches!(window[end], b'.' | b'e' | b'E'))
        .then_some((if is_negative { -(magnitude as i64) } else { magnitude as i64 }, end))
}

/// Fast path for a number with a point, no exponent and up to 19 digits; [`scan`] handles other numbers.
#[inline(always)]
pub(super) fn parse_short_fraction(window: &[u8; 32]) -> Option<Number> {
    let (is_negative, mut digits, point) = parse_integer_part(window).filter(|&(.., end)| window[end] == b'.')?;
    // The end is found apart from the value, so that the parser can continue while the digits are summed.
    let fraction_len = (find_digits(window) >> point >> 1).trailing_ones() as usize;
    let end = point + 1 + fraction_len;
    if fraction_len == 0 || end - usize::from(is_negative) > 20 || window[end] | 0x20 == b'e' {
        return None;
    }
    let mut append = |start: usize, count: usize| {
        let values = split_digits(load_word(window, start.min(24))).0 << (64 - 8 * count);
        digits = digits * POWERS_OF_TEN[count] + parse_eight_digits(values);
    };
    let head_len = (fraction_len - 1) % 8 + 1;
    append(point + 1, head_len);
    if fraction_len > 16 {
        append(end - 16, 8);
    }
    if fraction_len > 8 {
        append(end - 8, 8);
    }
    Some(Number { end, digits, fraction_len, is_negative, has_exponent: false, is_short: true })
}

/// Combines eight digit values, one per byte, into an integer.
#[inline(always)]
fn parse_eight_digits(values: u64) -> u64 {
    let pairs = (values.wrapping_mul(0x0a01) >> 8) & 0x00ff_00ff_00ff_00ff;
    let quads = (pairs.wrapping_mul(0x0064_0001) >> 16) & 0x0000_ffff_0000_ffff;
    quads.wrapping_mul(0x2710_0000_0001) >> 32
}

/// Scans the number at `position`. Returns `None` if the syntax is invalid.
#[inline(always)]
pub(super) fn scan(bytes: &[u8], position: usize) -> Option<Number> {
    let is_negative = byte_at(bytes, position) == b'-';
    let start = position + usize::from(is_negative);
    let mut sum = 0;
    let mut end = accumulate_digits(bytes, start, &mut sum);
    let integer_len = end - start;
    let mut fraction_len = 0;
    if (integer_len == 0) | ((integer_len > 1) & (byte_at(bytes, start) == b'0')) {
        return None;
    }
    if byte_at(bytes, end) == b'.' {
        fraction_len = (accumulate_digits(bytes, end + 1, &mut sum) - end).checked_sub(2)? + 1;
        end += 1 + fraction_len;
    }
    let has_exponent = byte_at(bytes, end) | 0x20 == b'e';
    if has_exponent {
        let start = end + 1 + usize::from(matches!(byte_at(bytes, end + 1), b'+' | b'-'));
        end = Some(accumulate_digits(bytes, start, &mut 0)).filter(|&end| end > start)?;
    }
    Some(Number {
        end,
        digits: sum,
        fraction_len,
        is_negative,
        has_exponent,
        is_short: !has_exponent && integer_len + fraction_len <= 19,
    })
}

/// A double represents every integer up to this value exactly.
pub(super) const MAX_SAFE_INTEGER: u64 = 1 << 53;
/// Any 15 significant digits round-trip through a double.
const MAX_DOUBLE_DIGITS: u64 = POWERS_OF_TEN[15] - 1;

/// Returns the significant digits of a valid number and the decimal exponent of the last one. Zero has no digits.
pub(super) fn normalize(text: &[u8]) -> (impl Iterator<Item = u8>, i64) {
    let (mantissa, exponent) = text.split_at(text.iter().position(|byte| byte | 0x20 == b'e').unwrap_or(text.len()));
    let exponent_digits = exponent.iter().filter(|byte| byte.is_ascii_digit());
    let magnitude = exponent_digits.fold(0, |sum: i64, digit| (sum * 10 + i64::from(digit - b'0')).min(1 << 40));
    let is_significant = |byte: &u8| (b'1'..=b'9').contains(byte);
    let start = mantissa.iter().position(is_significant).unwrap_or(0);
    let end = mantissa.iter().rposition(is_significant).map_or(0, |last| last + 1);
    let point = mantissa.iter().position(|&byte| byte == b'.').unwrap_or(mantissa.len());
    let shift = point as i64 - end as i64 + i64::from(end > point);
    let power = if end == 0 { 0 } else { shift + if exponent.contains(&b'-') { -magnitude } else { magnitude } };
    (mantissa[start..end].iter().copied().filter(u8::is_ascii_digit), power)
}

fn have_same_digits(first: &[u8], second: &[u8]) -> bool {
    let (first_digits, first_power) = normalize(first);
    let (second_digits, second_power) = normalize(second);
    first_power == second_power && first_digits.eq(second_digits)
}

/// Returns true if the shortest representation of the finite `value` is numerically equal to `text`.
pub(super) fn round_trips(value: impl zmij::Float, text: &[u8]) -> bool {
    have_same_digits(zmij::Buffer::new().format_finite(value).as_bytes(), text)
}

/// Returns true if `value` is exactly the integer `text`.
pub(super) fn equals_integer(value: f64, text: &[u8]) -> bool {
    have_same_digits(format!("{value:.0}").as_bytes(), text)
}

impl Number {
    #[inline(always)]
    pub(super) fn is_integer_literal(self) -> bool {
        self.fraction_len == 0 && !self.has_exponent
    }

    /// Converts the literal `text` to a double, if it round-trips to the same number.
    pub(super) fn to_lossless_double(self, text: &[u8]) -> Option<f64> {
        if let Some(value) = self.to_exact_double_fast() {
            return Some(value);
        }
        let value = fast_float2::parse::<f64, _>(text).ok().filter(|value| value.is_finite())?;
        (round_trips(value, text) && (!self.is_integer_literal() || equals_integer(value, text))).then_some(value)
    }

    /// Fast path that returns the number as an unscaled decimal with `scale`, or `None` if it does not apply.
    #[inline(always)]
    pub(super) fn to_unscaled(self, scale: usize) -> Option<i64> {
        let factor = POWERS_OF_TEN.get(scale.wrapping_sub(self.fraction_len)).filter(|_| self.is_short)?;
        let magnitude = i64::try_from(self.digits.checked_mul(*factor)?).ok()?;
        Some(if self.is_negative { -magnitude } else { magnitude })
    }

    /// Returns the nearest double if one division of two exactly representable operands computes it.
    #[inline(always)]
    pub(super) fn to_double_fast(self) -> Option<f64> {
        let divisor =
            POWERS_OF_TEN[..19].get(self.fraction_len).filter(|_| self.is_short && self.digits <= MAX_SAFE_INTEGER)?;
        let magnitude = self.digits as i64 as f64 / *divisor as i64 as f64;
        Some(f64::from_bits(magnitude.to_bits() | u64::from(self.is_negative) << 63))
    }

    /// Returns the nearest double if the number is so short that it certainly round-trips.
    #[inline(always)]
    pub(super) fn to_exact_double_fast(self) -> Option<f64> {
        let max_digits = if self.is_integer_literal() { MAX_SAFE_INTEGER } else { MAX_DOUBLE_DIGITS };
        self.to_double_fast().filter(|_| self.digits <= max_digits)
    }

    /// Returns the nearest double to a result of [`parse_short_fraction`].
    #[inline(always)]
    pub(super) fn to_nearest_double(self) -> f64 {
        self.to_double_fast().unwrap_or_else(|| {
            // A quotient of 63 or 64 bits whose last bit records a remainder rounds as the exact quotient does.
            let divisor = POWERS_OF_TEN[self.fraction_len];
            let shift = 63 + self.digits.leading_zeros() - divisor.leading_zeros();
            let dividend = u128::from(self.digits) << shift;
            let quotient = (dividend / u128::from(divisor)) as u64;
            let is_inexact = quotient.wrapping_mul(divisor) != dividend as u64;
            let scale = f64::from_bits(u64::from(1023 - shift) << 52 | u64::from(self.is_negative) << 63);
            ((quotient >> 1 | quotient & 1 | u64::from(is_inexact)) as i64 as f64) * 2.0 * scale
        })
    }

    /// Returns the nearest float, except for an integer that may be inexact or a double halfway between two floats.
    #[inline(always)]
    pub(super) fn to_float_fast(self) -> Option<f32> {
        let double = self.to_double_fast().filter(|_| self.fraction_len > 0 || self.digits <= 1 << 24)?;
        (double.to_bits() & 0x1fff_ffff != 0x1000_0000).then_some(double as f32)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn short_fractions_match_std_parsing() {
        let random = (0..20_000_u64).map(|seed| seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (seed % 14));
        // These are at and next to the midpoint of two doubles.
        let midpoints = (0..300).map(|delta| ((1 << 53) + delta) * 625);
        for digits in random.chain(midpoints.flat_map(|digits| [digits, digits + 1])).map(|digits| digits.to_string()) {
            for point in 1..digits.len().min(16) {
                let text = format!("{}{}.{}", ["", "-"][point % 2], &digits[..point], &digits[point..]);
                let parsed = super::parse_short_fraction(format!("{text:32}").as_bytes().first_chunk().unwrap());
                let expected = (digits.len() <= 19).then(|| (text.parse::<f64>().unwrap().to_bits(), text.len()));
                assert_eq!(parsed.map(|number| (number.to_nearest_double().to_bits(), number.end)), expected, "{text}");
            }
        }
    }
}
