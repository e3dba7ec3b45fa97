//! Lossless decimal conversions: to and from bytes and strings, and between scales.

pub(crate) mod big_decimal;

use arrow_buffer::i256;
use colstream_schema::number::{NumberError, parse_scaled, parse_scaled_with};

use crate::{CodecError, Result, error::excerpt};

/// Returns `10^exponent`, saturating at `i256::MAX`.
pub(crate) fn power_of_ten(exponent: u32) -> i256 {
    i256::from_i128(10).checked_pow(exponent).unwrap_or(i256::MAX)
}

/// Reads big-endian two's complement of any length.
pub(crate) fn from_bytes(bytes: &[u8]) -> Result<i256> {
    let sign = if bytes.first().is_some_and(|&first| first >= 0x80) { 0xff } else { 0 };
    let (extra, bytes) = bytes.split_at(bytes.len().saturating_sub(32));
    let mut wide = [sign; 32];
    wide[32 - bytes.len()..].copy_from_slice(bytes);
    if extra.iter().any(|&byte| byte != sign) || (wide[0] ^ sign) >= 0x80 {
        return Err(CodecError::malformed("decimal exceeds 256 bits"));
    }
    Ok(i256::from_be_bytes(wide))
}

/// Appends `value` as big-endian two's complement, in `size` bytes or else in the minimum number of bytes.
pub(crate) fn write_bytes(value: i256, size: Option<usize>, out: &mut Vec<u8>) {
    let magnitude = if value.is_negative() { value ^ i256::MINUS_ONE } else { value };
    let size = size.unwrap_or((256 - magnitude.leading_zeros() as usize) / 8 + 1);
    out.resize(out.len() + size.saturating_sub(32), if value.is_negative() { 0xff } else { 0 });
    out.extend_from_slice(&value.to_be_bytes()[32 - size.min(32)..]);
}

/// Parses a number in decimal or scientific notation as an unscaled decimal with the given `scale`.
pub(crate) fn parse(text: &[u8], scale: i32) -> Result<i256> {
    let wide =
        || parse_scaled_with(text, scale, |sum: i256, digit| sum.checked_mul(10.into())?.checked_add(digit.into()));
    parse_scaled(text, scale)
        .map(i256::from_i128)
        .or_else(|_| wide())
        .map_err(|error| create_parse_error(text, scale, error))
}

#[cold]
pub(crate) fn create_parse_error(text: &[u8], scale: i32, error: NumberError) -> CodecError {
    let text = excerpt(text);
    CodecError::malformed(match error {
        NumberError::Syntax => format!("{text} is not a number"),
        NumberError::PrecisionLoss if scale == 0 => format!("{text} is not an integer"),
        NumberError::PrecisionLoss => format!("{text} has more than {scale} digits after the decimal point"),
        NumberError::Overflow => format!("{text} is too large"),
    })
}

/// Returns `value * 10^shift`, or `None` if that overflows or is not an integer.
pub(crate) fn rescale(value: i256, shift: i32) -> Option<i256> {
    match shift {
        0 => Some(value),
        1.. => value.checked_mul(power_of_ten(shift.unsigned_abs())),
        _ => {
            let divisor = power_of_ten(shift.unsigned_abs());
            (value % divisor == i256::ZERO).then(|| value / divisor)
        }
    }
}

/// Formats a decimal with exactly `scale` fractional digits and no exponent.
pub(crate) fn write_text(value: i256, scale: i8, out: &mut Vec<u8>) {
    let mut small = itoa::Buffer::new();
    let wide = value.to_i128().is_none().then(|| value.to_string());
    let text = match i64::try_from(value.as_i128()) {
        _ if wide.is_some() => wide.as_deref().unwrap_or_default(),
        Ok(value) => small.format(value),
        Err(_) => small.format(value.as_i128()),
    };
    let (sign, digits) = text.as_bytes().split_at(usize::from(value.is_negative()));
    let fraction_len = usize::from(scale.unsigned_abs());
    out.extend_from_slice(sign);
    if scale <= 0 {
        out.extend_from_slice(digits);
        return out.resize(out.len() + if value == i256::ZERO { 0 } else { fraction_len }, b'0');
    }
    let (integer, fraction) = digits.split_at(digits.len().saturating_sub(fraction_len));
    out.extend_from_slice(if integer.is_empty() { b"0" } else { integer });
    out.push(b'.');
    out.resize(out.len() + fraction_len - fraction.len(), b'0');
    out.extend_from_slice(fraction);
}

pub(crate) fn to_text(value: i256, scale: i8) -> String {
    let mut text = Vec::new();
    write_text(value, scale, &mut text);
    String::from_utf8_lossy(&text).into_owned()
}
