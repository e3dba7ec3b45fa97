//! Reads decimals that have no fixed scale or exceed Arrow's precision.

use base64::Engine;
use colstream_schema::big_decimal::BigDecimal;

use super::{
    avro_union::decode_latin1,
    leaves::BASE64,
    number,
    read::Parser,
    scan::{self, byte_at, expect, first_item, next_item, unexpected},
};
use crate::{
    CodecError, Result,
    column::{Builder, Converter},
    decimal::big_decimal,
    error::excerpt,
};

impl Parser<'_> {
    /// Reads a number, or a string of digits or of the decimal's bytes.
    pub(super) fn read_big_decimal(
        &mut self,
        convert: &Converter,
        is_base64: bool,
        position: usize,
        builder: &mut Builder,
    ) -> Result<usize> {
        let bytes = self.bytes;
        let is_quoted = byte_at(bytes, position) == b'"';
        if is_quoted && (is_base64 || self.dialect.has_latin1_bytes) {
            return self.with_binary_string(position, |bytes| convert.push_big_endian(bytes, builder));
        }
        let start = position + usize::from(is_quoted);
        let end = number::scan(bytes, start).ok_or_else(|| unexpected(bytes, position, "a decimal"))?.end;
        let value = big_decimal::parse(&bytes[start..end], convert.get_declared_decimal())?;
        convert.push_big_decimal(BigDecimal { unscaled: &value.unscaled, scale: value.scale }, builder)?;
        if is_quoted { self.expect_closing_quote(end) } else { Ok(end) }
    }

    /// Reads an object of a `scale` and the bytes of the unscaled `value`.
    pub(super) fn read_decimal_record(
        &mut self,
        convert: &Converter,
        open: usize,
        builder: &mut Builder,
    ) -> Result<usize> {
        let bytes = self.bytes;
        let mut scale = None;
        let mut value_position = None;
        let (mut more, mut position) = first_item(bytes, expect(bytes, open, b'{', "an object")?, b'}');
        while more {
            let (key, start) = scan::read_key(bytes, position, self.scratch)?;
            match key.bytes() {
                b"scale" => {
                    let integer = number::scan(bytes, start).and_then(|number| number.to_unscaled(0));
                    scale = integer.and_then(|integer| i32::try_from(integer).ok());
                }
                b"value" => value_position = Some(start).filter(|&start| byte_at(bytes, start) == b'"'),
                _ => return Err(unexpected(bytes, position, "`scale` or `value` in a decimal")),
            }
            (more, position) = next_item(bytes, self.skip(start)?, b'}')?;
        }
        let (Some(scale), Some(value_position)) = (scale, value_position) else {
            return Err(CodecError::malformed("a decimal requires a 32-bit integer `scale` and a string `value`"));
        };
        let push = |unscaled: &[u8]| convert.push_big_decimal(BigDecimal { unscaled, scale }, builder);
        self.with_binary_string(value_position, push).map(|_| position)
    }

    /// Calls `consume` with the bytes that the string at `quote` encodes, and returns the position after the string.
    fn with_binary_string(&mut self, quote: usize, consume: impl FnOnce(&[u8]) -> Result<()>) -> Result<usize> {
        let (text, end) = scan::read_string(self.bytes, quote, self.scratch)?;
        let text = text.bytes();
        let invalid_value = || CodecError::malformed(format_args!("{} is not the bytes of a decimal", excerpt(text)));
        let mut stack_buffer = [0; 96];
        if self.dialect.has_latin1_bytes {
            consume(&decode_latin1(text).ok_or_else(invalid_value)?)?;
        } else if let Ok(len) = BASE64.decode_slice(text, &mut stack_buffer) {
            consume(&stack_buffer[..len])?;
        } else {
            consume(&BASE64.decode(text).map_err(|_| invalid_value())?)?;
        }
        Ok(end)
    }
}
