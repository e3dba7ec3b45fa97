//! The binary encoding of a decimal that no Arrow type can represent.

use colstream_schema::{
    DecimalType,
    big_decimal::{BigDecimal, ParsedDecimal},
};

use crate::{CodecError, Result, decimal, varint};

/// Reads the bytes of a decimal: its unscaled value if `scale` is declared, and otherwise Avro's `big-decimal`.
pub(crate) fn read(bytes: &[u8], scale: Option<i32>) -> Result<BigDecimal<'_>> {
    if let Some(scale) = scale {
        return Ok(BigDecimal { unscaled: bytes, scale });
    }
    let split = || {
        let (len, prefix_len) = varint::read(bytes).ok()?;
        let (unscaled, rest) = bytes[prefix_len..].split_at_checked(varint::unzigzag(len).try_into().ok()?)?;
        let (scale, _) = varint::read(rest).ok().filter(|&(_, scale_len)| scale_len == rest.len())?;
        Some(BigDecimal { unscaled, scale: varint::unzigzag(scale).try_into().ok()? })
    };
    split().ok_or_else(|| CodecError::malformed("a big-decimal requires a length-prefixed value and a 32-bit scale"))
}

/// Appends the bytes that [`read`] accepts, sign-extended to `fixed_size` if that is set.
pub(crate) fn write(
    value: &ParsedDecimal,
    declared: Option<DecimalType>,
    fixed_size: Option<usize>,
    out: &mut Vec<u8>,
) {
    if declared.is_none() {
        varint::write(varint::zigzag(value.unscaled.len() as i64), out);
    }
    let sign = if value.unscaled.first().is_some_and(|&first| first >= 0x80) { 0xff } else { 0 };
    out.resize(out.len() + fixed_size.unwrap_or(0).saturating_sub(value.unscaled.len()), sign);
    out.extend_from_slice(&value.unscaled);
    if declared.is_none() {
        varint::write(varint::zigzag(value.scale.into()), out);
    }
}

/// Parses `text` as a value of the `declared` type, or else with its own precision and scale.
pub(crate) fn parse(text: &[u8], declared: Option<DecimalType>) -> Result<ParsedDecimal> {
    let scale = declared.map(|declared| declared.scale);
    let value = ParsedDecimal::parse(text, scale)
        .map_err(|error| decimal::create_parse_error(text, scale.unwrap_or(0), error))?;
    // Debezium declares PostgreSQL's `numeric(5,-2)` with the scale 2046, so that its values exceed the precision.
    match declared.filter(|declared| i64::from(declared.scale) <= i64::from(declared.precision)) {
        Some(DecimalType { precision, .. }) if value.precision > precision => Err(CodecError::malformed(format_args!(
            "the value has {} digits, more than the precision of {precision}",
            value.precision
        ))),
        _ => Ok(value),
    }
}
