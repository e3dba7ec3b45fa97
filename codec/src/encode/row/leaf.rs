//! Reads the values of a scalar column, in the type of its wire leaf.

use arrow_array::{
    Array, StringArray,
    cast::AsArray,
    downcast_primitive,
    types::{Decimal128Type, Float32Type, Float64Type},
};
use arrow_buffer::Buffer;
use arrow_schema::DataType;
use colstream_schema::{
    Scalar,
    definition::{Leaf, Representation},
};

use crate::{column::Converter, encode::coerce::resolve_number_types, names::NameIndex, time};

#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Boolean(bool),
    /// An integer or a tick count.
    Integer(i64),
    Float32(f32),
    Float64(f64),
    Decimal(i128),
    Bytes(&'a [u8]),
    /// The Avro index or Protobuf number of a symbol, and its name.
    Symbol(i32, &'a [u8]),
}

pub(crate) enum LeafReader {
    Boolean,
    /// The flag is set if the value must be in the range of RFC 3339.
    Integer(fn(&dyn Array) -> &Buffer, IntegerWidth, Box<Converter>, bool),
    Float32,
    Float64,
    /// With the maximum magnitude.
    Decimal(i128),
    Bytes,
    Symbol(Box<NameIndex>, Option<Vec<i32>>),
}

#[derive(Clone, Copy)]
pub(crate) enum IntegerWidth {
    Int32,
    Int64,
}

impl LeafReader {
    pub(crate) fn new(leaf: &Leaf, data_type: &DataType) -> Option<Self> {
        Some(match (&leaf.scalar, data_type) {
            (Scalar::Boolean, DataType::Boolean) => Self::Boolean,
            (Scalar::Float32, DataType::Float32) => Self::Float32,
            (Scalar::Float64, DataType::Float64) => Self::Float64,
            (Scalar::Text, _) if data_type.is_string() => Self::Bytes,
            (Scalar::Enum(symbols), _) if data_type.is_string() => Self::Symbol(
                NameIndex::new(symbols.names.iter().map(String::as_str)).into(),
                symbols.numbers.as_deref().map(<[i32]>::to_vec),
            ),
            (Scalar::Binary, DataType::Binary | DataType::LargeBinary | DataType::BinaryView) => Self::Bytes,
            (&Scalar::Fixed(size), &DataType::FixedSizeBinary(len)) if size == len as usize => Self::Bytes,
            (Scalar::Decimal { precision: ..=38, .. }, DataType::Decimal128(..)) => {
                let convert = create_converter(leaf, data_type).filter(Converter::preserves_integers)?;
                Self::Decimal(convert.max_i128()?)
            }
            (Scalar::Int(_) | Scalar::Date | Scalar::Time(_) | Scalar::Timestamp { .. } | Scalar::Duration(_), _)
                if (data_type.is_signed_integer() || data_type.is_temporal())
                    && leaf.representation != Representation::Int32 =>
            {
                macro_rules! accessor {
                    ($kind:ty) => {
                        (|array| array.as_primitive::<$kind>().values().inner()) as fn(&dyn Array) -> &Buffer
                    };
                }
                let get_values = downcast_primitive!(data_type => (accessor), _ => return None);
                let width = match data_type.primitive_width()? {
                    4 => IntegerWidth::Int32,
                    8 => IntegerWidth::Int64,
                    _ => return None,
                };
                Self::Integer(
                    get_values,
                    width,
                    create_converter(leaf, data_type)?.into(),
                    leaf.representation.is_text(),
                )
            }
            _ => return None,
        })
    }

    /// Returns the type of the integers that it reads, which has a unit even if the leaf declares none.
    pub(crate) fn get_integer_type(&self) -> Option<&Scalar> {
        if let Self::Integer(_, _, convert, _) = self { Some(convert.target()) } else { None }
    }

    /// Calls `write` with the value at `first + i` and `outs[i]`.
    #[inline(always)]
    pub(super) fn read(
        &self,
        array: &dyn Array,
        first: usize,
        outs: &mut [Vec<u8>],
        write: &impl Fn(Value<'_>, &mut Vec<u8>) -> Option<()>,
    ) -> Option<()> {
        // Each loop inlines `write` for one kind of value.
        macro_rules! write_each {
            (|$row:ident| $value:expr) => {{
                for (out, $row) in outs.iter_mut().zip(first..) {
                    write($value, out)?;
                }
            }};
        }
        match self {
            Self::Boolean => {
                let flags = array.as_boolean();
                write_each!(|row| Value::Boolean(flags.value(row)))
            }
            Self::Integer(get_values, width, convert, is_text) => {
                let values = get_values(array);
                let is_valid = |&ticks: &i64| !is_text || time::is_in_rfc3339_range(ticks, convert.target());
                write_each!(|row| {
                    let value = match width {
                        IntegerWidth::Int32 => i32::from_ne_bytes(values.as_chunks().0[row]).into(),
                        IntegerWidth::Int64 => i64::from_ne_bytes(values.as_chunks().0[row]),
                    };
                    Value::Integer(convert.convert_i64(value).filter(is_valid)?)
                })
            }
            Self::Float32 => {
                let values = array.as_primitive::<Float32Type>().values();
                write_each!(|row| Value::Float32(values[row]))
            }
            Self::Float64 => {
                let values = array.as_primitive::<Float64Type>().values();
                write_each!(|row| Value::Float64(values[row]))
            }
            Self::Decimal(max) => {
                let values = array.as_primitive::<Decimal128Type>().values();
                write_each!(|row| Value::Decimal(Some(values[row]).filter(|value| (-max..=*max).contains(value))?))
            }
            Self::Bytes => {
                let strings = array.as_string_opt::<i32>();
                write_each!(|row| Value::Bytes(get_bytes(array, strings, row)))
            }
            Self::Symbol(names, numbers) => {
                let strings = array.as_string_opt::<i32>();
                write_each!(|row| {
                    let name = get_bytes(array, strings, row);
                    let index = names.find(name, name.len())?;
                    Value::Symbol(numbers.as_ref().map_or(index as i32, |numbers| numbers[index as usize]), name)
                })
            }
        }
        Some(())
    }
}

fn create_converter(leaf: &Leaf, data_type: &DataType) -> Option<Converter> {
    let (from, to) = resolve_number_types(leaf, data_type)?;
    Some(Converter::new(&from, &to)).filter(Converter::is_integral)
}

/// `strings` is `array`, if that has the most common layout.
#[inline(always)]
fn get_bytes<'a>(array: &'a dyn Array, strings: Option<&'a StringArray>, row: usize) -> &'a [u8] {
    if let Some(strings) = strings {
        return strings.value(row).as_bytes();
    }
    match array.data_type() {
        DataType::LargeUtf8 => array.as_string::<i64>().value(row).as_bytes(),
        DataType::Utf8View => array.as_string_view().value(row).as_bytes(),
        DataType::Binary => array.as_binary::<i32>().value(row),
        DataType::LargeBinary => array.as_binary::<i64>().value(row),
        DataType::BinaryView => array.as_binary_view().value(row),
        _ => array.as_fixed_size_binary().value(row),
    }
}
