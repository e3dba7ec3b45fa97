//! Reads JSON numbers, strings and times into columns, in the forms that Java, Python and Go write.

use base64::{
    Engine,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use colstream_schema::Scalar;

use super::{
    JsonBytes,
    avro_union::decode_latin1,
    node::Kind,
    number,
    read::Parser,
    scan::{self, byte_at, bytes_from, first_item, next_item, unexpected},
};
use crate::{
    CodecError, Result,
    column::{Builder, Converter, Number, Values},
    decimal,
    error::excerpt,
    names::load_prefix,
    time::{self, NANOS_PER_SECOND, Timestamp},
};

pub(super) const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

const LATIN1: &str = "bytes in Avro's JSON encoding";

/// The first bytes of every message from Pulsar's Python client.
const PYTHON_CLIENT_PREFIX: &[u8] = b"{\n \"";

/// Parses `true` or `false` without branching on the value, and returns it with its length.
#[inline(always)]
pub(super) fn parse_boolean(text: &[u8]) -> Option<(bool, usize)> {
    let text = load_prefix(text) as u64;
    let is_true = text as u8 == b't';
    let expected = std::hint::select_unpredictable(
        is_true,
        u64::from_le_bytes(*b"\0\0\0\0true"),
        u64::from_le_bytes(*b"\0\0\0false"),
    );
    (text << (24 + 8 * u32::from(is_true)) == expected).then_some((is_true, 5 - usize::from(is_true)))
}

impl Parser<'_> {
    fn read_integer(&self, convert: &Converter, position: usize, builder: &mut Builder) -> Result<usize> {
        let number = number::scan(self.bytes, position).ok_or_else(|| unexpected(self.bytes, position, "a number"))?;
        match number.to_unscaled(0) {
            Some(value) => convert.push_integer(value, builder)?,
            None => self.push_any_number(convert, position, number.end, builder)?,
        }
        Ok(number.end)
    }

    fn push_any_number(&self, convert: &Converter, start: usize, end: usize, builder: &mut Builder) -> Result<()> {
        convert.push(Number::Exact(decimal::parse(&self.bytes[start..end], convert.source_scale().into())?), builder)
    }

    fn read_double(&mut self, position: usize, builder: &mut Builder) -> Result<usize> {
        let number = number::scan(self.bytes, position);
        let (value, end) = match number.and_then(|number| Some((number.to_double_fast()?, number.end))) {
            Some(fast_result) => fast_result,
            None => self.parse_any_float::<f64>(number, position)?,
        };
        builder.push_bits(value.to_bits() as i64);
        Ok(end)
    }

    /// Parses a float. A fraction is rounded to the nearest value. An inexact integer, underflow or overflow is an
    /// error.
    fn parse_any_float<F: fast_float2::FastFloat + zmij::Float + Into<f64>>(
        &mut self,
        number: Option<number::Number>,
        position: usize,
    ) -> Result<(F, usize)> {
        let bytes = self.bytes;
        if let Some(number) = number {
            let text = &bytes[position..number.end];
            let is_lossless = |&value: &F| match value.into() {
                0.0 => number::normalize(text).0.next().is_none(),
                double if !double.is_finite() => false,
                double => {
                    !number.is_integer_literal()
                        || number::round_trips(value, text)
                        || number::equals_integer(double, text)
                }
            };
            let Some(value) = fast_float2::parse::<F, _>(text).ok().filter(is_lossless) else {
                return Err(CodecError::malformed(format_args!(
                    "{} cannot be represented as a {}-bit float; declare the field as a decimal or a string",
                    excerpt(text),
                    8 * size_of::<F>()
                )));
            };
            return Ok((value, number.end));
        }
        // Python writes these unquoted, and Java quoted.
        let quotes = usize::from(byte_at(bytes, position) == b'"');
        let matches_word = |word: &&str| {
            bytes_from(bytes, position + quotes).starts_with(word.as_bytes())
                && (quotes == 0 || byte_at(bytes, position + 1 + word.len()) == b'"')
        };
        let value = ["NaN", "Infinity", "-Infinity"]
            .into_iter()
            .find(matches_word)
            .and_then(|word| Some((fast_float2::parse(word).ok()?, position + word.len() + 2 * quotes)));
        value.ok_or_else(|| unexpected(bytes, position, "a number"))
    }

    /// Reads a leaf of an inferred type, without conversion between kinds and without rounding.
    pub(super) fn read_inferred_leaf(&mut self, kind: &Kind, position: usize, builder: &mut Builder) -> Result<usize> {
        let bytes = self.bytes;
        let number = number::scan(self.bytes, position);
        let expected = match (kind, number) {
            (Kind::Double, Some(number)) => match number.to_lossless_double(&bytes[position..number.end]) {
                Some(value) => {
                    builder.push_bits(value.to_bits() as i64);
                    return Ok(number.end);
                }
                None => "a number that a double represents without loss",
            },
            (Kind::Integer(_), Some(number)) if !number.is_integer_literal() => "an integer",
            (Kind::Decimal { .. }, None) => "a number",
            (Kind::Text, _) => "a string",
            (Kind::Integer(_) | Kind::Double, None) if self.is_quoted_number(position) => "an unquoted number",
            _ => return self.read_leaf(kind, position, builder),
        };
        Err(unexpected(bytes, position, expected))
    }

    /// Reads a leaf in any supported representation.
    pub(super) fn read_leaf(&mut self, kind: &Kind, position: usize, builder: &mut Builder) -> Result<usize> {
        let bytes = self.bytes;
        let first = byte_at(self.bytes, position);
        let expected = match (kind, first) {
            (Kind::Integer(_) | Kind::Float | Kind::Double, b'"') if self.is_quoted_number(position) => {
                let end = self.read_leaf(kind, position + 1, builder)?;
                return self.expect_closing_quote(end);
            }
            (Kind::Integer(convert), _) => return self.read_integer(convert, position, builder),
            (Kind::Double, _) => return self.read_double(position, builder),
            (Kind::Boolean, _) => {
                let (value, len) = parse_boolean(bytes_from(bytes, position))
                    .ok_or_else(|| unexpected(bytes, position, "true or false"))?;
                builder.push_bits(value.into());
                return Ok(position + len);
            }
            (Kind::Float, _) => {
                let number = number::scan(bytes, position);
                let fast_result = number.and_then(|number| Some((number.to_float_fast()?, number.end)));
                let (value, end) = fast_result.map_or_else(|| self.parse_any_float::<f32>(number, position), Ok)?;
                builder.push_bits(value.to_bits().into());
                return Ok(end);
            }
            (Kind::Decimal { .. } | Kind::Time { .. } | Kind::Bytes | Kind::Symbol(_), b'"') => {
                return self.read_string_leaf(kind, position, builder);
            }
            (Kind::Decimal { convert, .. }, _) => {
                let number = number::scan(bytes, position).ok_or_else(|| unexpected(bytes, position, "a decimal"))?;
                match number.to_unscaled(convert.source_scale() as usize).filter(|_| convert.source_scale() >= 0) {
                    Some(value) => convert.push_integer(value, builder)?,
                    None => self.push_any_number(convert, position, number.end, builder)?,
                }
                return Ok(number.end);
            }
            (Kind::BigDecimal { is_base64, convert }, _) => {
                return self.read_big_decimal(convert, *is_base64, position, builder);
            }
            (Kind::DecimalRecord(convert), _) => return self.read_decimal_record(convert, position, builder),
            (Kind::Time { to, .. }, b'[') => return self.read_java_time(to, position, builder),
            (Kind::Time { to, in_ticks: Some(convert) }, _) => {
                return self.read_numeric_time(to, convert, position, builder);
            }
            (Kind::Time { .. }, _) => "an RFC 3339 string",
            (Kind::Text, b'n') => "a string",
            (Kind::Text | Kind::Json, _) => {
                let end = scan::skip_value(bytes, position, 0)?;
                self.scratch.clear();
                scan::append_compact(&bytes[position..end], self.scratch);
                return builder.push_bytes(self.scratch).map(|()| end);
            }
            (Kind::Reject(reason), _) => {
                return Err(CodecError::malformed(format_args!(
                    "the union branch is incompatible with the reader schema: {reason}"
                )));
            }
            (Kind::Null, _) => "null",
            (Kind::Record(_) | Kind::Map(_), _) => "an object",
            (Kind::List(_), _) => "an array",
            _ => "a string",
        };
        Err(unexpected(bytes, position, expected))
    }

    /// Returns true for a string that is a number, which is how many producers protect 64-bit integers from JavaScript.
    fn is_quoted_number(&self, position: usize) -> bool {
        byte_at(self.bytes, position) == b'"'
            && number::scan(self.bytes, position + 1).is_some_and(|number| byte_at(self.bytes, number.end) == b'"')
    }

    pub(super) fn expect_closing_quote(&self, position: usize) -> Result<usize> {
        match byte_at(self.bytes, position) {
            b'"' => Ok(position + 1),
            _ => Err(unexpected(self.bytes, position, "the end of the string")),
        }
    }

    fn read_string_leaf(&mut self, kind: &Kind, position: usize, builder: &mut Builder) -> Result<usize> {
        let (text, end) = scan::read_string(self.bytes, position, self.scratch)?;
        let source = text.source;
        let text = text.bytes();
        let invalid_value = |what: &str| CodecError::malformed(format_args!("{} is not {what}", excerpt(text)));
        let mut stack_buffer = [0; 96];
        match kind {
            Kind::Time { .. } if matches!(builder.values, Values::Bytes(_)) => builder.push_bytes(text)?,
            Kind::Time { to: to @ Scalar::Timestamp { utc: true, .. }, in_ticks: None } => {
                builder.push_bits(time::parse_assuming_utc(text, to)?)
            }
            Kind::Time { to, .. } => builder.push_bits(time::parse(text, to)?),
            Kind::Symbol(symbols) => {
                if symbols.find(source, text.len()).is_none() {
                    return Err(invalid_value("a symbol of the enum"));
                }
                builder.push_bytes(text)?
            }
            Kind::Decimal { convert, .. } if self.dialect.has_latin1_bytes => {
                convert.push_big_endian(&decode_latin1(text).ok_or_else(|| invalid_value(LATIN1))?, builder)?
            }
            Kind::Bytes if self.dialect.has_latin1_bytes => {
                builder.push_bytes(&decode_latin1(text).ok_or_else(|| invalid_value(LATIN1))?)?
            }
            Kind::Decimal { is_base64: true, convert } => {
                let len = BASE64
                    .decode_slice(text, &mut stack_buffer)
                    .map_err(|_| invalid_value("a base64-encoded decimal"))?;
                convert.push_big_endian(&stack_buffer[..len], builder)?;
            }
            Kind::Decimal { convert, .. } => {
                convert.push(Number::Exact(decimal::parse(text, convert.source_scale().into())?), builder)?
            }
            _ if self.dialect.bytes == Some(JsonBytes::Text) => builder.push_bytes(text)?,
            _ => {
                let is_python = self.dialect.bytes.is_none()
                    && self.dialect.may_be_python
                    && bytes_from(self.bytes, self.message_start).starts_with(PYTHON_CLIENT_PREFIX);
                let mut heap_buffer = Vec::new();
                let decoded = if text.len() <= stack_buffer.len() {
                    BASE64.decode_slice(text, &mut stack_buffer).ok().map(|len| &stack_buffer[..len])
                } else {
                    BASE64.decode_vec(text, &mut heap_buffer).ok().map(|()| &heap_buffer[..])
                };
                match decoded.filter(|_| !is_python || text.len() % 4 == 0) {
                    Some([_, ..]) if is_python => {
                        return Err(CodecError::malformed(format_args!(
                            "{} is ambiguous: Pulsar's Python client writes bytes as text, but it is also valid base64; set `jsonBytes` to `base64` or `text`",
                            excerpt(text)
                        )));
                    }
                    Some(decoded) => builder.push_bytes(decoded)?,
                    None if is_python => builder.push_bytes(text)?,
                    None => {
                        return Err(invalid_value("valid base64")
                            .with_hint("set `jsonBytes=text` to read strings as UTF-8 bytes"));
                    }
                }
            }
        }
        Ok(end)
    }

    /// Reads an integer in the declared unit, or seconds with exactly nine fractional digits as Java writes an
    /// `Instant`.
    fn read_numeric_time(
        &self,
        to: &Scalar,
        convert: &Converter,
        position: usize,
        builder: &mut Builder,
    ) -> Result<usize> {
        let number = number::scan(self.bytes, position).ok_or_else(|| unexpected(self.bytes, position, "a time"))?;
        if let Some(value) = number.to_unscaled(0) {
            convert.push_integer(value, builder)?;
        } else if number.fraction_len == 9
            && !number.has_exponent
            && matches!(to, Scalar::Timestamp { .. } | Scalar::Duration(_))
        {
            let nanos = decimal::parse(&self.bytes[position..number.end], 9)?.to_i128().unwrap_or(i128::MAX);
            let seconds = i64::try_from(nanos.div_euclid(NANOS_PER_SECOND.into()))
                .map_err(|_| unexpected(self.bytes, position, "a time within 64 bits"))?;
            builder.push_time(Timestamp { seconds, nanos: nanos.rem_euclid(NANOS_PER_SECOND.into()) as i64 }, to)?;
        } else {
            self.push_any_number(convert, position, number.end, builder)?;
        }
        Ok(number.end)
    }

    /// Reads Java's `LocalDate`, `LocalTime` or `LocalDateTime`: an array of components, with trailing zeros omitted.
    fn read_java_time(&self, to: &Scalar, open: usize, builder: &mut Builder) -> Result<usize> {
        let invalid_time = || unexpected(self.bytes, open, &format!("a {to}"));
        let mut components = [0; 7];
        let mut count = 0;
        let (mut more, mut position) = first_item(self.bytes, open + 1, b']');
        while more {
            let number = number::scan(self.bytes, position).ok_or_else(invalid_time)?;
            *components.get_mut(count).ok_or_else(invalid_time)? = number.to_unscaled(0).ok_or_else(invalid_time)?;
            (more, position) = next_item(self.bytes, number.end, b']')?;
            count += 1;
        }
        let to_timestamp = |components: &[i64], day: i64| {
            let seconds = day + time::second_of_day(components[0], components[1], components[2])?;
            (0..NANOS_PER_SECOND).contains(&components[3]).then_some(Timestamp { seconds, nanos: components[3] })
        };
        let timestamp = match (to, count) {
            (Scalar::Date, 3) | (Scalar::Timestamp { utc: false, .. }, 5..) => {
                time::day_start(components[0], components[1], components[2])
                    .and_then(|day| to_timestamp(&components[3..], day))
            }
            (Scalar::Time(_) | Scalar::Duration(_), 2..=4) => to_timestamp(&components, 0),
            _ => None,
        };
        builder.push_time(timestamp.ok_or_else(invalid_time)?, to)?;
        Ok(position)
    }
}
