//! Lossless conversion between numeric types, between time units, and from either to strings, shared by decoding and encoding.

use arrow_buffer::i256;
use colstream_schema::{DecimalType, Scalar, big_decimal::BigDecimal, limits::MAX_DECIMAL_BYTES, ticks_per_second};

use super::Builder;
use crate::{
    CodecError, Result,
    decimal::{self, big_decimal},
    time::{SECONDS_PER_DAY, Timestamp, nanos_per_tick},
};

fn format_float<F: zmij::Float>(value: F, buffer: &mut zmij::Buffer) -> &[u8] {
    match buffer.format(value) {
        "inf" => b"Infinity",
        "-inf" => b"-Infinity",
        text => text.as_bytes(),
    }
}

/// A value of any numeric type.
#[derive(Clone, Copy)]
pub(crate) enum Number {
    /// An integer, a tick count or an unscaled decimal.
    Exact(i256),
    Float(f64),
}

/// Converts values of one scalar type to another, and rejects any conversion that would change the value.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Converter {
    from: Scalar,
    to: Scalar,
    multiply: i64,
    divide: i64,
    min: i256,
    max: i256,
    /// `min` and `max`, clamped to `i64`.
    pub(crate) range: (i64, i64),
    /// Whether a value within `range` is stored without conversion.
    is_direct: bool,
}

fn get_scale(scalar: &Scalar) -> i8 {
    if let Scalar::Decimal { scale, .. } | Scalar::DecimalText { scale, .. } = scalar { *scale } else { 0 }
}

impl Converter {
    pub(crate) fn new(from: &Scalar, to: &Scalar) -> Self {
        let (from_tick, to_tick) = nanos_per_tick(from).zip(nanos_per_tick(to)).unwrap_or((1, 1));
        let (min, max) = match *to {
            Scalar::Decimal { precision, .. } | Scalar::DecimalText { precision, .. } => {
                let max = decimal::power_of_ten(precision.into()) - i256::ONE;
                (-max, max)
            }
            _ => to.range().map_or((i256::MIN, i256::MAX), |(min, max)| (i256::from_i128(min), i256::from_i128(max))),
        };
        let range = (min.max(i64::MIN.into()).as_i128() as i64, max.min(i64::MAX.into()).as_i128() as i64);
        let (multiply, divide) = ((from_tick / to_tick).max(1), (to_tick / from_tick).max(1));
        let convert = Self { from: from.clone(), to: to.clone(), multiply, divide, min, max, range, is_direct: false };
        Self { is_direct: convert.preserves_integers() && convert.has_native_storage(), ..convert }
    }

    /// Additionally rejects integers whose magnitude exceeds `max_magnitude`.
    pub(crate) fn restrict_range(&mut self, max_magnitude: i64) {
        self.range = (-max_magnitude, max_magnitude);
        (self.min, self.max) = (self.range.0.into(), self.range.1.into());
    }

    pub(crate) fn target(&self) -> &Scalar {
        &self.to
    }

    pub(crate) fn source_scale(&self) -> i8 {
        get_scale(&self.from)
    }

    /// Returns the precision and the scale of the source type, if it declares them.
    pub(crate) fn get_declared_decimal(&self) -> Option<DecimalType> {
        self.from.get_declared_decimal()
    }

    /// Returns true if each value is formatted as a string, with no change of scale or unit.
    fn is_formatting(&self) -> bool {
        matches!(self.to, Scalar::Text | Scalar::BigDecimal(_))
    }

    /// Returns true if integers convert to integers of the same scale, which [`Self::convert_i64`] requires.
    pub(crate) fn is_integral(&self) -> bool {
        !matches!(self.to, Scalar::Float32 | Scalar::Float64)
            && !self.is_formatting()
            && !matches!(self.from, Scalar::BigDecimal(_))
            && get_scale(&self.from) == get_scale(&self.to)
    }

    /// Returns true if the conversion is the identity for values within [`Self::range`].
    pub(crate) fn preserves_integers(&self) -> bool {
        self.is_integral() && self.multiply == 1 && self.divide == 1
    }

    /// Returns the maximum of the target type, if `i128` can represent it.
    pub(crate) fn max_i128(&self) -> Option<i128> {
        self.max.to_i128()
    }

    /// Fast path that requires [`Self::is_integral`]. If it returns `None`, the caller falls back to [`Self::convert_exact`].
    #[inline(always)]
    pub(crate) fn convert_i64(&self, value: i64) -> Option<i64> {
        let value = if self.divide == 1 {
            value.checked_mul(self.multiply)?
        } else {
            Some(value / self.divide).filter(|quotient| quotient * self.divide == value)?
        };
        (self.range.0..=self.range.1).contains(&value).then_some(value)
    }

    /// Converts `number` to an integer, decimal or temporal target type.
    pub(crate) fn convert_exact(&self, number: Number) -> Result<i256> {
        let value = match number {
            Number::Exact(value) => {
                decimal::rescale(value, i32::from(get_scale(&self.to)) - i32::from(get_scale(&self.from)))
            }
            Number::Float(value) if value.fract() == 0.0 && value.abs() < 1e38 => {
                decimal::rescale(i256::from_i128(value as i128), get_scale(&self.to).into())
            }
            // A float is interpreted as the shortest decimal that round-trips to it.
            Number::Float(_) => decimal::parse(self.format_number(number).as_bytes(), get_scale(&self.to).into()).ok(),
        };
        let divide = i256::from(self.divide);
        let value = value
            .filter(|&value| self.divide == 1 || value % divide == i256::ZERO)
            .ok_or_else(|| self.create_error(number, "would lose precision as"))?;
        let value = if self.divide == 1 { value.checked_mul(self.multiply.into()) } else { Some(value / divide) };
        value
            .filter(|value| (self.min..=self.max).contains(value))
            .ok_or_else(|| self.create_error(number, "is out of range for"))
    }

    /// Converts `number` to a floating-point target type.
    pub(crate) fn convert_float(&self, number: Number) -> Result<f64> {
        let is_f32 = self.to == Scalar::Float32;
        let narrowed = |value: f64| if is_f32 { f64::from(value as f32) } else { value };
        let value = match number {
            Number::Float(value) => {
                Some(value).filter(|&value| value.is_nan() || narrowed(value).to_bits() == value.to_bits())
            }
            Number::Exact(value) if get_scale(&self.from) == 0 => {
                value.to_i128().filter(|&value| narrowed(value as f64) as i128 == value).map(|value| value as f64)
            }
            Number::Exact(value) => {
                let round_trips = |&float: &f64| {
                    let text = if is_f32 { (float as f32).to_string() } else { float.to_string() };
                    decimal::parse(text.as_bytes(), get_scale(&self.from).into()).is_ok_and(|parsed| parsed == value)
                };
                self.format_number(number).parse().ok().map(narrowed).filter(round_trips)
            }
        };
        value.ok_or_else(|| self.create_error(number, "would lose precision as"))
    }

    fn has_native_storage(&self) -> bool {
        !matches!(self.to, Scalar::DecimalText { .. } | Scalar::Decimal { precision: 39.., .. })
    }

    /// Returns true if `value` can be stored without conversion.
    #[inline(always)]
    pub(crate) fn is_identity_for(&self, value: i64) -> bool {
        self.is_direct && (self.range.0..=self.range.1).contains(&value)
    }

    #[inline(always)]
    pub(crate) fn push_integer(&self, value: i64, builder: &mut Builder) -> Result<()> {
        if self.is_identity_for(value) {
            builder.push_bits(value);
            return Ok(());
        }
        self.push_converted_integer(value, builder)
    }

    fn push_converted_integer(&self, value: i64, builder: &mut Builder) -> Result<()> {
        match self.convert_i64(value).filter(|_| self.is_integral() && self.has_native_storage()) {
            Some(value) => builder.push_bits(value),
            None => self.push(Number::Exact(value.into()), builder)?,
        }
        Ok(())
    }

    /// Appends an unscaled decimal given as big-endian two's complement.
    pub(crate) fn push_big_endian(&self, bytes: &[u8], builder: &mut Builder) -> Result<()> {
        match bytes {
            _ if self.is_formatting() || matches!(self.from, Scalar::BigDecimal(_)) => {
                self.push_big_decimal(big_decimal::read(bytes, self.from.get_declared_scale())?, builder)
            }
            [first, rest @ ..] if rest.len() < 8 => self.push_integer(
                rest.iter().fold((*first as i8).into(), |sum, &byte| sum << 8 | i64::from(byte)),
                builder,
            ),
            _ => self.push(Number::Exact(decimal::from_bytes(bytes)?), builder),
        }
    }

    /// Appends a decimal that has its own scale to a string or decimal column.
    pub(crate) fn push_big_decimal(&self, value: BigDecimal<'_>, builder: &mut Builder) -> Result<()> {
        if value.unscaled.len() > MAX_DECIMAL_BYTES {
            return Err(CodecError::malformed(format_args!(
                "the decimal has {} bytes, more than the limit of {MAX_DECIMAL_BYTES}",
                value.unscaled.len()
            )));
        }
        if self.is_formatting() {
            return builder.push_formatted(value);
        }
        let shift = i32::from(get_scale(&self.to)).saturating_sub(value.scale);
        let rescaled = decimal::rescale(decimal::from_bytes(value.unscaled)?, shift);
        match rescaled.filter(|rescaled| (self.min..=self.max).contains(rescaled)) {
            Some(rescaled) => builder.push_decimal(rescaled),
            None => Err(CodecError::malformed(format_args!("the value {value} cannot be represented as {}", self.to))),
        }
    }

    fn push_formatted(&self, number: Number, builder: &mut Builder) -> Result<()> {
        match (number, self.from.unit()) {
            (Number::Float(value), _) if self.from == Scalar::Float32 => {
                builder.push_bytes(format_float(value as f32, &mut zmij::Buffer::new()))
            }
            (Number::Float(value), _) => builder.push_bytes(format_float(value, &mut zmij::Buffer::new())),
            (Number::Exact(value), unit) if unit.is_some() || self.from == Scalar::Date => {
                let ticks = value.to_i128().and_then(|ticks| i64::try_from(ticks).ok());
                let timestamp = ticks.and_then(|ticks| match unit {
                    Some(unit) => Some(Timestamp::from_ticks(ticks, ticks_per_second(unit))),
                    None => Some(Timestamp { seconds: ticks.checked_mul(SECONDS_PER_DAY)?, nanos: 0 }),
                });
                let timestamp = timestamp.ok_or_else(|| self.create_error(number, "is out of range for"))?;
                builder.push_time(timestamp, &self.from)
            }
            (Number::Exact(value), _) => {
                let bytes = value.to_be_bytes();
                let unscaled = if value.to_i128().is_some() { &bytes[size_of::<i128>()..] } else { &bytes[..] };
                builder.push_formatted(BigDecimal { unscaled, scale: get_scale(&self.from).into() })
            }
        }
    }

    pub(crate) fn push(&self, number: Number, builder: &mut Builder) -> Result<()> {
        match self.to {
            Scalar::Text | Scalar::BigDecimal(_) => self.push_formatted(number, builder)?,
            Scalar::Float32 => builder.push_bits((self.convert_float(number)? as f32).to_bits().into()),
            Scalar::Float64 => builder.push_bits(self.convert_float(number)?.to_bits() as i64),
            _ => builder.push_decimal(self.convert_exact(number)?)?,
        }
        Ok(())
    }

    fn format_number(&self, number: Number) -> String {
        match number {
            Number::Exact(value) => decimal::to_text(value, get_scale(&self.from)),
            Number::Float(value) if self.from == Scalar::Float32 => (value as f32).to_string(),
            Number::Float(value) => value.to_string(),
        }
    }

    #[cold]
    fn create_error(&self, number: Number, reason: &str) -> CodecError {
        let kind = if self.from == self.to { "value".to_owned() } else { self.from.to_string() };
        CodecError::malformed(format_args!("the {kind} {} {reason} {}", self.format_number(number), self.to))
    }
}
