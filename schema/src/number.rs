//! Parses decimal numbers exactly, with no intermediate floating-point value.

/// The reason that a decimal number could not be parsed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NumberError {
    /// The text is not a number.
    Syntax,
    /// The number has digits below the scale.
    PrecisionLoss,
    /// The number is too large.
    Overflow,
}

/// Parses `text`, which may have a sign, a decimal point and an exponent, as an integer multiple of `10^-scale`.
pub fn parse_scaled(text: &[u8], scale: i32) -> Result<i128, NumberError> {
    parse_scaled_with(text, scale, |sum: i128, digit| sum.checked_mul(10)?.checked_add(digit.into()))
}

/// Like [`parse_scaled`], for any integer type. `push` appends a digit, which is negative in a negative number.
pub fn parse_scaled_with<T: Default>(
    text: &[u8],
    scale: i32,
    push: impl Fn(T, i8) -> Option<T>,
) -> Result<T, NumberError> {
    let NumberParts { sign, integer: integer_digits, fraction, exponent } = split_number(text)?;
    // The number of leading digits whose weight is at least `10^-scale`.
    let mut remaining_digits =
        exponent + i64::from(scale) + i64::try_from(integer_digits.len()).map_err(|_| NumberError::Overflow)?;
    let mut sum = T::default();
    let mut is_zero = true;
    for &digit in integer_digits.iter().chain(fraction) {
        is_zero &= digit == b'0';
        if remaining_digits > 0 {
            sum = push(sum, sign * (digit - b'0').cast_signed()).ok_or(NumberError::Overflow)?;
        } else if digit != b'0' {
            return Err(NumberError::PrecisionLoss);
        }
        remaining_digits -= 1;
    }
    if is_zero {
        return Ok(sum);
    }
    (0..remaining_digits).try_fold(sum, |sum, _| push(sum, 0)).ok_or(NumberError::Overflow)
}

/// The components of a number in decimal or scientific notation.
pub(crate) struct NumberParts<'a> {
    /// 1 or -1.
    pub(crate) sign: i8,
    pub(crate) integer: &'a [u8],
    pub(crate) fraction: &'a [u8],
    pub(crate) exponent: i64,
}

#[inline]
pub(crate) fn split_number(text: &[u8]) -> Result<NumberParts<'_>, NumberError> {
    let (sign, text) = split_sign(text);
    let (integer, rest) = split_digits(text);
    let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
    let exponent = match rest {
        _ if integer.is_empty() && fraction.is_empty() => return Err(NumberError::Syntax),
        [] => 0,
        [b'e' | b'E', exponent @ ..] => parse_exponent(exponent)?,
        _ => return Err(NumberError::Syntax),
    };
    Ok(NumberParts { sign, integer, fraction, exponent })
}

fn split_sign(text: &[u8]) -> (i8, &[u8]) {
    match text {
        [b'-', rest @ ..] => (-1, rest),
        [b'+', rest @ ..] => (1, rest),
        _ => (1, text),
    }
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

fn parse_exponent(text: &[u8]) -> Result<i64, NumberError> {
    let (sign, text) = split_sign(text);
    match split_digits(text) {
        (digits @ [_, ..], []) => {
            let size = digits.iter().fold(0, |sum: i64, digit| (sum * 10 + i64::from(digit - b'0')).min(1 << 40));
            Ok(i64::from(sign) * size)
        }
        _ => Err(NumberError::Syntax),
    }
}
