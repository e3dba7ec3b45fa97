//! A layout-independent value, for comparing the results of different libraries.

use std::collections::BTreeMap;

use arrow_array::{
    Array, ArrayRef, RecordBatch, StructArray,
    cast::AsArray,
    types::{
        ArrowPrimitiveType, Decimal128Type, Decimal256Type, Float64Type, Int32Type, Int64Type,
        IntervalMonthDayNanoType, UInt64Type,
    },
};
use arrow_buffer::i256;
use arrow_cast::cast;
use arrow_schema::DataType;

/// A logical value. A time is its tick count, a decimal its unscaled integer, and a union its active member.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum LogicalValue {
    /// Null.
    Null,
    /// A Boolean.
    Bool(bool),
    /// An integer.
    Int(i256),
    /// The bits of a double, with NaN canonicalized.
    Float(u64),
    /// Text or bytes.
    Bytes(Vec<u8>),
    /// A list.
    List(Vec<LogicalValue>),
    /// A map, in which the last entry for a key wins, or a record keyed by field name.
    Map(BTreeMap<LogicalValue, LogicalValue>),
}

impl LogicalValue {
    /// Creates an integer.
    pub fn int(value: impl Into<i128>) -> Self {
        Self::Int(i256::from_i128(value.into()))
    }

    /// Creates a float.
    pub fn float(value: impl Into<f64>) -> Self {
        let value = value.into();
        Self::Float(if value.is_nan() { f64::NAN } else { value }.to_bits())
    }

    /// Creates a string or binary value.
    pub fn bytes(value: impl AsRef<[u8]>) -> Self {
        Self::Bytes(value.as_ref().to_vec())
    }

    /// Creates a record.
    pub fn record<S: AsRef<str>>(fields: impl IntoIterator<Item = (S, Self)>) -> Self {
        Self::Map(fields.into_iter().map(|(name, value)| (Self::bytes(name.as_ref()), value)).collect())
    }

    /// Creates an Avro `duration`.
    pub fn interval(counts: [u32; 3]) -> Self {
        Self::record(["months", "days", "milliseconds"].into_iter().zip(counts.map(Self::int)))
    }

    /// Returns a field of a record.
    pub fn field(&self, name: &str) -> Option<&Self> {
        if let Self::Map(fields) = self { fields.get(&Self::bytes(name)) } else { None }
    }

    /// Converts each value of a column.
    pub fn column(array: &ArrayRef) -> Vec<Self> {
        fn convert_primitives<T: ArrowPrimitiveType>(
            array: &ArrayRef,
            data_type: &DataType,
            convert: impl Fn(T::Native) -> LogicalValue,
        ) -> Vec<LogicalValue> {
            cast(array, data_type).unwrap().as_primitive::<T>().values().iter().copied().map(convert).collect()
        }
        let lists = |offsets: &[i32], make: &dyn Fn(std::ops::Range<usize>) -> Self| {
            offsets
                .windows(2)
                .map(|row| make(usize::try_from(row[0]).unwrap()..usize::try_from(row[1]).unwrap()))
                .collect()
        };
        let values: Vec<Self> = match array.data_type() {
            DataType::Null => vec![Self::Null; array.len()],
            DataType::Boolean => array.as_boolean().values().iter().map(Self::Bool).collect(),
            DataType::Float32 | DataType::Float64 => {
                convert_primitives::<Float64Type>(array, &DataType::Float64, Self::float)
            }
            DataType::UInt64 => convert_primitives::<UInt64Type>(array, &DataType::UInt64, Self::int),
            same @ DataType::Decimal128(..) => convert_primitives::<Decimal128Type>(array, same, Self::int),
            same @ DataType::Decimal256(..) => convert_primitives::<Decimal256Type>(array, same, Self::Int),
            same @ DataType::Interval(_) => convert_primitives::<IntervalMonthDayNanoType>(array, same, |value| {
                Self::interval([
                    value.months.cast_unsigned(),
                    value.days.cast_unsigned(),
                    u32::try_from(value.nanoseconds / 1_000_000).unwrap(),
                ])
            }),
            DataType::Dictionary(_, values) => return Self::column(&cast(array, values).unwrap()),
            DataType::Struct(_) => Self::convert_structs(array.as_struct()),
            DataType::List(_) => {
                let items = Self::column(array.as_list::<i32>().values());
                lists(array.as_list().value_offsets(), &|row| Self::List(items[row].to_vec()))
            }
            DataType::Map(..) => {
                let (keys, values) = (Self::column(array.as_map().keys()), Self::column(array.as_map().values()));
                lists(array.as_map().value_offsets(), &|row| {
                    Self::Map(row.map(|entry| (keys[entry].clone(), values[entry].clone())).collect())
                })
            }
            DataType::Union(..) => {
                return (0..array.len()).flat_map(|row| Self::column(&array.as_union().value(row))).collect();
            }
            DataType::Time32(_) => convert_primitives::<Int32Type>(array, &DataType::Int32, Self::int),
            other if other.is_primitive() => convert_primitives::<Int64Type>(array, &DataType::Int64, Self::int),
            _ => cast(array, &DataType::Binary)
                .unwrap()
                .as_binary::<i32>()
                .iter()
                .map(|bytes| Self::bytes(bytes.unwrap_or_default()))
                .collect(),
        };
        values.into_iter().enumerate().map(|(row, value)| if array.is_null(row) { Self::Null } else { value }).collect()
    }

    fn convert_structs(array: &StructArray) -> Vec<Self> {
        let names = array.column_names();
        let is_union = names.first().is_some_and(|name| name.starts_with("member"));
        let mut columns: Vec<_> = array.columns().iter().map(|column| Self::column(column).into_iter()).collect();
        let row = |_| {
            let values: Vec<_> = columns.iter_mut().filter_map(Iterator::next).collect();
            if is_union {
                values.into_iter().find(|value| *value != Self::Null).unwrap_or(Self::Null)
            } else {
                Self::record(names.iter().zip(values))
            }
        };
        (0..array.len()).map(row).collect()
    }
}

/// Converts each row of `batches` to a record. The batches must pass Arrow's full validation.
pub fn rows(batches: &[RecordBatch]) -> Vec<LogicalValue> {
    let convert_batch = |batch: &RecordBatch| {
        let array = StructArray::from(batch.clone());
        array.to_data().validate_full().unwrap();
        LogicalValue::convert_structs(&array)
    };
    batches.iter().flat_map(convert_batch).collect()
}
