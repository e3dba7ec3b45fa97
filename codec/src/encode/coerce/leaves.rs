//! Coerces scalar columns. Any numeric or temporal value is accepted if the conversion is lossless.

use arrow_array::{Array, ArrayRef, cast::AsArray, downcast_primitive_array, types::Float64Type};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, ScalarBuffer, i256};
use arrow_schema::DataType;
use colstream_schema::{
    IntType, Scalar, Symbols,
    definition::{Leaf, Representation, TypeId},
};

use super::{CoercedValues, TypeCoercer, ValuePath, decimals::coerce_big_decimals, layout};
use crate::{
    CodecError, Result,
    column::{Converter, Number},
    decimal,
    encode::BinaryValues,
    error::excerpt,
    names::NameIndex,
    raw::dispatch_cpu,
    time,
};

impl TypeCoercer<'_> {
    /// Returns `None` if no value of the column type can be coerced to `leaf`.
    pub(super) fn coerce_leaf(
        &self,
        id: TypeId,
        leaf: &Leaf,
        array: &ArrayRef,
        path: &ValuePath<'_>,
    ) -> Result<Option<CoercedValues>> {
        let is_text = layout::is_text(array);
        Ok(match (&leaf.scalar, array.data_type()) {
            (Scalar::Null, _) => path
                .reject_any(array.len(), || CodecError::malformed("the schema allows only null"))
                .map(|()| Some(CoercedValues::Null))?,
            (Scalar::Boolean, _) => {
                array.as_boolean_opt().map(|flags| CoercedValues::Boolean(unpack_bits(flags.values())))
            }
            (Scalar::Json, _) => is_text.then(|| self.coerce_json_text(id, array, path)).transpose()?,
            (Scalar::Interval, other) if !matches!(other, DataType::FixedSizeBinary(_)) => {
                coerce_intervals(array, path)?
            }
            (Scalar::Fixed(_) | Scalar::Interval, _) => coerce_fixed(leaf.fixed_size().unwrap_or(0), array, path)?,
            (Scalar::Text, _) if !is_text => layout::get_binary_values(array)?
                .map(|bytes| validate_utf8(&bytes, path).map(CoercedValues::Bytes))
                .transpose()?,
            (Scalar::Text | Scalar::Binary, _) => layout::get_binary_values(array)?.map(CoercedValues::Bytes),
            (Scalar::Enum(symbols), _) => layout::get_binary_values(array)?
                .filter(|_| is_text)
                .map(|text| coerce_enum(symbols, text, path))
                .transpose()?,
            (&Scalar::BigDecimal(declared), _) => coerce_big_decimals(leaf, declared, array, path)?,
            (Scalar::Timestamp { .. }, _) if is_text && leaf.representation.is_text() => {
                layout::get_binary_values(array)?.map(|texts| check_timestamps(leaf, texts, path)).transpose()?
            }
            _ => coerce_numbers(leaf, array, path)?,
        })
    }
}

fn unpack_bits(bits: &BooleanBuffer) -> ScalarBuffer<u8> {
    let expand_byte = |byte: u8| {
        ((((u64::from(byte) * 0x0101_0101_0101_0101) & 0x8040_2010_0804_0201) + 0x7f7f_7f7f_7f7f_7f7f) >> 7
            & 0x0101_0101_0101_0101)
            .to_le_bytes()
    };
    let mut flags = bits.sliced().iter().map(|&byte| expand_byte(byte)).collect::<Vec<_>>().into_flattened();
    flags.truncate(bits.len());
    flags.into()
}

fn validate_utf8(bytes: &BinaryValues, path: &ValuePath<'_>) -> Result<BinaryValues> {
    let invalid = (0..bytes.len()).filter(|&row| simdutf8::basic::from_utf8(bytes.value(row)).is_err());
    path.reject_first(invalid, |_| CodecError::malformed("binary value is not valid UTF-8")).map(|()| bytes.clone())
}

/// Any string is a valid `ZonedTimestamp`, since Debezium writes `infinity` and years beyond 9999.
fn check_timestamps(leaf: &Leaf, texts: BinaryValues, path: &ValuePath<'_>) -> Result<CoercedValues> {
    if leaf.representation != Representation::ZonedText {
        for row in 0..texts.len() {
            path.validate(row, || time::check_timestamp(texts.value(row), &leaf.scalar))?;
        }
    }
    Ok(CoercedValues::Bytes(texts))
}

fn coerce_fixed(size: usize, array: &ArrayRef, path: &ValuePath<'_>) -> Result<Option<CoercedValues>> {
    if let Some(values) = array.as_fixed_size_binary_opt().filter(|values| values.value_length() as usize == size) {
        return Ok(Some(CoercedValues::Fixed(values.values().clone(), size)));
    }
    let Some(values) = layout::get_binary_values(array)? else { return Ok(None) };
    let rows = 0..values.len();
    let len = |row| values.value(row).len();
    path.reject_first(rows.clone().filter(|&row| len(row) != size), |row| {
        CodecError::malformed(format_args!("found {} bytes for a fixed of size {size}", len(row)))
    })?;
    let mut data = Vec::new();
    for row in rows {
        data.extend_from_slice(values.value(row));
        data.resize((row + 1) * size, 0);
    }
    Ok(Some(CoercedValues::Fixed(data.into(), size)))
}

fn coerce_intervals(array: &ArrayRef, path: &ValuePath<'_>) -> Result<Option<CoercedValues>> {
    let Some((values, exact_rows)) = layout::get_intervals(array)? else { return Ok(None) };
    let is_invalid = |&row: &usize| {
        exact_rows.as_ref().is_some_and(|exact_rows| exact_rows.is_null(row))
            || values[row].iter().any(|&count| u32::try_from(count).is_err())
    };
    path.reject_first((0..values.len()).filter(is_invalid), |_| {
        CodecError::malformed(
            "an Avro duration requires months, days and milliseconds that are unsigned 32-bit integers",
        )
    })?;
    Ok(Some(CoercedValues::Fixed(
        values.as_flattened().iter().flat_map(|&count| (count as u32).to_le_bytes()).collect::<Vec<_>>().into(),
        12,
    )))
}

fn coerce_enum(symbols: &Symbols, text: BinaryValues, path: &ValuePath<'_>) -> Result<CoercedValues> {
    let names = NameIndex::new(symbols.names.iter().map(String::as_str));
    let mut indexes = vec![0; text.len()];
    let data = &text.data[..];
    for (index, ends) in indexes.iter_mut().zip(text.offsets.windows(2)) {
        *index = names.find(&data[ends[0] as usize..], (ends[1] - ends[0]) as usize).map_or(-1, u32::cast_signed);
    }
    let numbers = symbols.numbers.as_deref();
    if numbers.is_some() || indexes.contains(&-1) {
        for (row, index) in indexes.iter_mut().enumerate() {
            *index = match usize::try_from(*index) {
                Ok(found) => numbers.map_or(*index, |numbers| numbers[found]),
                Err(_) => path.validate(row, || {
                    let digits = numbers.and_then(|_| str::from_utf8(text.value(row)).ok()?.parse().ok());
                    digits.ok_or_else(|| {
                        CodecError::malformed(format_args!("{} is not a symbol of the enum", excerpt(text.value(row))))
                    })
                })?,
            };
        }
    }
    Ok(CoercedValues::Enum(indexes.into(), text))
}

/// Returns the values of a primitive array as its native type `T`.
fn get_native_values<T: ArrowNativeType>(array: &ArrayRef) -> ScalarBuffer<T> {
    downcast_primitive_array!(
        array => array.values().inner().clone().into(),
        other => unreachable!("{other} is not a number"),
    )
}

enum NumericValues {
    Int32(ScalarBuffer<i32>),
    Int64(ScalarBuffer<i64>),
    Int128(ScalarBuffer<i128>),
    Other(Box<dyn Fn(usize) -> Result<Number>>),
}

impl NumericValues {
    fn new(array: &ArrayRef, scale: i8) -> Result<Self> {
        fn exact<T: ArrowNativeType>(array: &ArrayRef, widen: impl Fn(T) -> i256 + 'static) -> NumericValues {
            let values = get_native_values::<T>(array);
            NumericValues::Other(Box::new(move |row| Ok(Number::Exact(widen(values[row])))))
        }
        Ok(match (array.data_type(), array.data_type().primitive_width(), layout::get_binary_values(array)?) {
            (.., Some(text)) => {
                Self::Other(Box::new(move |row| decimal::parse(text.value(row), scale.into()).map(Number::Exact)))
            }
            (DataType::Float32 | DataType::Float64, ..) => {
                let values =
                    arrow_cast::cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().values().clone();
                Self::Other(Box::new(move |row| Ok(Number::Float(values[row]))))
            }
            (DataType::UInt64, ..) => exact(array, |value: u64| i256::from_i128(value.into())),
            (DataType::UInt32, ..) => {
                Self::Int64(get_native_values::<u32>(array).iter().map(|&value| value.into()).collect())
            }
            (_, Some(1 | 2), _) => Self::Int32(get_native_values(&arrow_cast::cast(array, &DataType::Int32)?)),
            (_, Some(4), _) => Self::Int32(get_native_values(array)),
            (_, Some(8), _) => Self::Int64(get_native_values(array)),
            (_, Some(16), _) => Self::Int128(get_native_values(array)),
            _ => exact(array, |value: i256| value),
        })
    }

    fn get_number(&self, row: usize) -> Result<Number> {
        Ok(Number::Exact(match self {
            Self::Int32(values) => values[row].into(),
            Self::Int64(values) => values[row].into(),
            Self::Int128(values) => i256::from_i128(values[row]),
            Self::Other(number) => return number(row),
        }))
    }
}

/// Returns true if the types are semantically compatible, so that individual values may convert.
fn are_compatible(from: &Scalar, to: &Scalar) -> bool {
    use Scalar as S;
    match (from, to) {
        (S::Timestamp { utc: from, .. }, S::Timestamp { utc: to, .. }) => from == to,
        (S::Int(_), _)
        | (S::Float32 | S::Float64 | S::Decimal { .. }, S::Int(_) | S::Float32 | S::Float64 | S::Decimal { .. })
        | (S::Date | S::Timestamp { .. }, S::Date)
        | (S::Date, S::Timestamp { utc: false, .. })
        | (S::Time(_) | S::Duration(_), S::Time(_) | S::Duration(_)) => true,
        _ => false,
    }
}

/// Returns the types from and to which a column of `data_type` converts, or `None` if no value of it fits `leaf`.
pub(in crate::encode) fn resolve_number_types(leaf: &Leaf, data_type: &DataType) -> Option<(Scalar, Scalar)> {
    let from = match (Scalar::from_data_type(data_type), &leaf.scalar) {
        (Some(Scalar::Text), decimal @ Scalar::Decimal { .. }) => decimal.clone(),
        (Some(Scalar::Date), _) if *data_type == DataType::Date64 => {
            Scalar::Timestamp { unit: arrow_schema::TimeUnit::Millisecond, utc: false }
        }
        (from, _) => from.unwrap_or(Scalar::Null),
    };
    let open_unit = from.unit().filter(|_| leaf.has_unspecified_unit());
    let to = open_unit.map_or_else(|| leaf.scalar.clone(), |unit| leaf.scalar.with_unit(unit));
    (are_compatible(&from, &to) && !(leaf.has_unspecified_unit() && matches!(from, Scalar::Int(_))))
        .then_some((from, to))
}

fn coerce_numbers(leaf: &Leaf, array: &ArrayRef, path: &ValuePath<'_>) -> Result<Option<CoercedValues>> {
    // The most common columns need no validation.
    match (array.data_type(), &leaf.scalar) {
        (DataType::Float32, Scalar::Float32) => return Ok(Some(CoercedValues::Float32(get_native_values(array)))),
        (DataType::Float64, Scalar::Float64) => return Ok(Some(CoercedValues::Float64(get_native_values(array)))),
        (DataType::UInt64, Scalar::Int(IntType::U64)) => {
            return Ok(Some(CoercedValues::UInt64(get_native_values(array))));
        }
        _ if leaf.representation != Representation::Default => {}
        (DataType::Int32, Scalar::Int(IntType::I32)) => {
            return Ok(Some(CoercedValues::Int32(get_native_values(array))));
        }
        (DataType::Int64, Scalar::Int(IntType::I64)) => {
            return Ok(Some(CoercedValues::Int64(get_native_values(array))));
        }
        _ => {}
    }
    let Some((from, to)) = resolve_number_types(leaf, array.data_type()) else { return Ok(None) };
    let open_unit = from.unit().filter(|_| leaf.has_unspecified_unit());
    let convert = Converter::new(&from, &to);
    let column =
        NumberCoercer { input: NumericValues::new(array, convert.source_scale())?, convert, path, len: array.len() };
    if leaf.representation == Representation::Int32 {
        let narrow = |number| {
            let ticks = column.convert.convert_exact(number)?.as_i128();
            i32::try_from(ticks).map_err(|_| CodecError::malformed(format_args!("the {to} {ticks} exceeds 32 bits")))
        };
        return Ok(Some(CoercedValues::Int32(column.convert_each(narrow)?)));
    }
    let (min, max) = to.range().unwrap_or_default();
    Ok(Some(match (&to, &column.input) {
        (Scalar::Float32, _) => {
            CoercedValues::Float32(column.convert_each(|number| Ok(column.convert.convert_float(number)? as f32))?)
        }
        (Scalar::Float64, _) => {
            CoercedValues::Float64(column.convert_each(|number| column.convert.convert_float(number))?)
        }
        (Scalar::Decimal { precision: 39.., .. }, _) => {
            CoercedValues::Decimal256(column.convert_each(|number| column.convert.convert_exact(number))?)
        }
        (Scalar::Decimal { .. }, NumericValues::Int128(values))
            if column.convert.max_i128().is_some_and(|max| column.is_identity(values, -max, max)) =>
        {
            CoercedValues::Decimal128(values.clone())
        }
        (Scalar::Decimal { .. }, _) => CoercedValues::Decimal128(
            column.convert_each(|number| Ok(column.convert.convert_exact(number)?.as_i128()))?,
        ),
        (Scalar::Int(IntType::U64), _) => CoercedValues::UInt64(
            column.convert_each(|number| Ok(column.convert.convert_exact(number)?.as_i128() as u64))?,
        ),
        (_, input)
            if max > i32::MAX.into() || leaf.has_unspecified_unit() || leaf.representation == Representation::Text =>
        {
            let values = match input {
                NumericValues::Int64(values)
                    if (from == to && min == i64::MIN.into()) || column.is_identity(values, min as i64, max as i64) =>
                {
                    values.clone()
                }
                _ => column.convert_integers(|value| value)?,
            };
            if leaf.representation.is_text() {
                check_rfc3339_range(&values, &to, path)?;
            }
            if let Some(unit) = open_unit { CoercedValues::Time(values, unit) } else { CoercedValues::Int64(values) }
        }
        (_, NumericValues::Int32(values))
            if (from == to && min == i32::MIN.into()) || column.is_identity(values, min as i32, max as i32) =>
        {
            CoercedValues::Int32(values.clone())
        }
        _ => CoercedValues::Int32(column.convert_integers(|value| value as i32)?),
    }))
}

fn check_rfc3339_range(values: &[i64], scalar: &Scalar, path: &ValuePath<'_>) -> Result<()> {
    let out_of_range = (0..values.len()).filter(|&row| !time::is_in_rfc3339_range(values[row], scalar));
    path.reject_first(out_of_range, |_| CodecError::malformed("the year is outside the RFC 3339 range of 0 to 9999"))
}

struct NumberCoercer<'a> {
    input: NumericValues,
    convert: Converter,
    path: &'a ValuePath<'a>,
    len: usize,
}

impl NumberCoercer<'_> {
    /// Returns true if every value, including those in null rows, can be written without conversion.
    fn is_identity<T: PartialOrd + Copy>(&self, values: &[T], min: T, max: T) -> bool {
        self.convert.preserves_integers()
            && dispatch_cpu!(|_| values
                .iter()
                .fold(true, |in_range, &value| in_range & (min <= value) & (value <= max)))
    }

    fn convert_each<T: ArrowNativeType>(&self, convert: impl Fn(Number) -> Result<T>) -> Result<ScalarBuffer<T>> {
        (0..self.len)
            .map(|row| self.path.validate(row, || convert(self.input.get_number(row)?)))
            .collect::<Result<Vec<_>>>()
            .map(Into::into)
    }

    fn convert_integers<T: ArrowNativeType>(&self, narrow: impl Fn(i64) -> T) -> Result<ScalarBuffer<T>> {
        let convert_exact = |number| Ok(narrow(self.convert.convert_exact(number)?.as_i128() as i64));
        let convert = |(row, value): (usize, i64)| {
            self.convert.convert_i64(value).map_or_else(
                || self.path.validate(row, || convert_exact(Number::Exact(value.into()))),
                |value| Ok(narrow(value)),
            )
        };
        let values: Result<Vec<_>> = match &self.input {
            NumericValues::Int32(values) if self.convert.is_integral() => {
                values.iter().map(|&value| value.into()).enumerate().map(convert).collect()
            }
            NumericValues::Int64(values) if self.convert.is_integral() => {
                values.iter().copied().enumerate().map(convert).collect()
            }
            _ => return self.convert_each(convert_exact),
        };
        values.map(Into::into)
    }
}
