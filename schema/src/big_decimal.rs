//! Converts decimals of any precision and scale between text and the two's complement of their unscaled value.

use std::fmt;

use num_bigint::BigInt;

use crate::{
    limits::{MAX_DECIMAL_BYTES, MAX_DECIMAL_PADDING},
    number::{NumberError, parse_scaled, split_number},
};

/// The maximum number of digits that [`MAX_DECIMAL_BYTES`] can always represent.
const MAX_DIGITS: usize = MAX_DECIMAL_BYTES * 12 / 5;

/// A decimal whose `Display` is exact. It has an exponent only if plain notation would exceed [`MAX_DECIMAL_PADDING`].
#[derive(Debug, Clone, Copy)]
pub struct BigDecimal<'a> {
    /// The unscaled value, in big-endian two's complement. Empty is zero.
    pub unscaled: &'a [u8],
    /// The number of fractional digits.
    pub scale: i32,
}

/// A decimal that was parsed from text.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ParsedDecimal {
    /// The unscaled value, in the shortest big-endian two's complement.
    pub unscaled: Vec<u8>,
    /// The number of digits of the unscaled value.
    pub precision: u32,
    /// The number of fractional digits.
    pub scale: i32,
}

impl fmt::Display for BigDecimal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.unscaled.len() > size_of::<i128>() {
            return write_scaled(&BigInt::from_signed_bytes_be(self.unscaled).to_string(), self.scale, f);
        }
        let sign = -i128::from(self.unscaled.first().is_some_and(|&first| first >= 0x80));
        let value = self.unscaled.iter().fold(sign, |sum, &byte| sum << 8 | i128::from(byte));
        write_scaled(itoa::Buffer::new().format(value), self.scale, f)
    }
}

fn write_scaled(unscaled: &str, scale: i32, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let (sign, digits) = unscaled.split_at(usize::from(unscaled.starts_with('-')));
    let shift = scale.unsigned_abs() as usize;
    let (integer, fraction) = digits.split_at(digits.len().saturating_sub(shift));
    let padding = if scale > 0 { shift - fraction.len() } else { shift };
    match scale {
        _ if padding > MAX_DECIMAL_PADDING => write!(f, "{unscaled}E{:+}", -i64::from(scale)),
        ..=0 if digits == "0" => f.write_str(digits),
        ..=0 => write!(f, "{unscaled}{:0<padding$}", ""),
        _ if integer.is_empty() => write!(f, "{sign}0.{:0<padding$}{fraction}", ""),
        _ => write!(f, "{sign}{integer}.{fraction}"),
    }
}

impl ParsedDecimal {
    /// Parses a number in decimal or scientific notation with the given `scale`, or else with the scale of `text`.
    pub fn parse(text: &[u8], scale: Option<i32>) -> Result<Self, NumberError> {
        let parts = split_number(text)?;
        let fraction_len = i64::try_from(parts.fraction.len()).map_err(|_| NumberError::Overflow)?;
        let text_scale = fraction_len - parts.exponent;
        let scale = match scale {
            Some(scale) => scale,
            None => i32::try_from(text_scale).map_err(|_| NumberError::Overflow)?,
        };
        let significant = parts.integer.iter().chain(parts.fraction).skip_while(|&&digit| digit == b'0');
        let mut digits: Vec<_> = significant.copied().collect();
        if digits.is_empty() {
            return Ok(Self { unscaled: vec![0], precision: 1, scale });
        }
        let len = i64::try_from(digits.len()).map_err(|_| NumberError::Overflow)? + i64::from(scale) - text_scale;
        let len = usize::try_from(len).map_err(|_| NumberError::PrecisionLoss)?;
        if len > MAX_DIGITS {
            return Err(NumberError::Overflow);
        }
        if digits.iter().skip(len).any(|&digit| digit != b'0') {
            return Err(NumberError::PrecisionLoss);
        }
        digits.resize(len, b'0');
        let magnitude = match parse_scaled(&digits, 0) {
            Ok(magnitude) => BigInt::from(magnitude),
            Err(_) => BigInt::parse_bytes(&digits, 10).ok_or(NumberError::Syntax)?,
        };
        let precision = u32::try_from(len).map_err(|_| NumberError::Overflow)?;
        Ok(Self { unscaled: (magnitude * parts.sign).to_signed_bytes_be(), precision, scale })
    }
}
