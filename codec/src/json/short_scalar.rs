//! The fast path for a number or a Boolean that fits in a window of 32 bytes.

use super::{
    leaves::parse_boolean,
    node::{Kind, Node},
    number,
};
use crate::column::{Builder, Values};

/// Appends the value at the start of `window`, and returns its length.
#[inline(always)]
pub(super) fn read_short_scalar(node: &Node, window: &[u8; 32], builder: &mut Builder) -> Option<usize> {
    if let Kind::Integer(convert) = &node.kind {
        let (value, len) = number::parse_short_integer(window).filter(|&(value, _)| convert.is_identity_for(value))?;
        builder.push_bits(value);
        return Some(len);
    }
    if let (Kind::Boolean, Values::Bits8(column)) = (&node.kind, &mut builder.values) {
        let (value, len) = parse_boolean(window)?;
        column.push(value.into());
        return Some(len);
    }
    let number = number::parse_short_fraction(window)?;
    match (&node.kind, &mut builder.values) {
        (Kind::Double, Values::Bits64(column)) => {
            let value = if node.is_inferred { number.to_exact_double_fast()? } else { number.to_nearest_double() };
            column.push(value.to_bits() as i64);
        }
        (Kind::Float, Values::Bits32(column)) => column.push(number.to_float_fast()?.to_bits() as i32),
        (Kind::Decimal { convert, .. }, Values::Bits128(column)) => {
            let value = number.to_unscaled(convert.source_scale().try_into().ok()?);
            column.push(value.filter(|&value| convert.is_identity_for(value))?.into());
        }
        _ => return None,
    }
    Some(number.end)
}
