//! Normalizes the different Arrow layouts of a logical type.

use std::{borrow::Cow, sync::Arc};

use arrow_array::{
    Array, ArrayRef, BinaryArray, LargeBinaryArray, StructArray, UInt32Array, UnionArray,
    cast::AsArray,
    types::{IntervalDayTimeType, IntervalMonthDayNanoType, IntervalYearMonthType},
};
use arrow_buffer::{ArrowNativeType, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow_cast::cast;
use arrow_schema::{DataType, Field, IntervalUnit};
use arrow_select::take::take;
use colstream_schema::Scalar;

use crate::{CodecError, Result, encode::BinaryValues};

/// Unpacks a top-level dictionary, run-end encoding, view or union. Child arrays are not changed.
pub(super) fn normalize(array: &ArrayRef) -> Result<Cow<'_, ArrayRef>> {
    // Unpacked strings can exceed 2 GiB, which requires 64-bit offsets.
    let to_large_type = |values: &DataType| match values {
        DataType::Utf8 | DataType::Utf8View => DataType::LargeUtf8,
        DataType::Binary | DataType::BinaryView => DataType::LargeBinary,
        other => other.clone(),
    };
    let unpacked = match array.data_type() {
        DataType::Dictionary(_, values) => {
            let dictionary = array.as_any_dictionary();
            take(&cast(dictionary.values(), &to_large_type(values))?, dictionary.keys(), None)?
        }
        DataType::RunEndEncoded(_, values) => cast(array, &to_large_type(values.data_type()))?,
        view @ (DataType::Utf8View | DataType::BinaryView) => cast(array, &to_large_type(view))?,
        DataType::ListView(item) | DataType::LargeListView(item) | DataType::FixedSizeList(item, _) => {
            cast(array, &DataType::LargeList(item.clone()))?
        }
        DataType::Float16 => cast(array, &DataType::Float32)?,
        DataType::Union(..) => union_to_struct(array.as_union())?,
        _ => return Ok(Cow::Borrowed(array)),
    };
    Ok(Cow::Owned(normalize(&unpacked)?.into_owned()))
}

/// Converts a union to a struct with one field per member. A row is null if its selected member is null.
fn union_to_struct(union: &UnionArray) -> Result<ArrayRef> {
    let mut fields = Vec::new();
    let mut columns = Vec::new();
    for (id, field) in union.fields().iter() {
        let rows: UInt32Array =
            (0..union.len()).map(|row| (union.type_id(row) == id).then(|| union.value_offset(row) as u32)).collect();
        fields.push(Field::new(field.name(), field.data_type().clone(), true));
        columns.push(take(union.child(id), &rows, None)?);
    }
    Ok(Arc::new(StructArray::try_new_with_length(fields.into(), columns, union.logical_nulls(), union.len())?))
}

pub(super) fn is_text(array: &ArrayRef) -> bool {
    matches!(array.data_type(), DataType::Utf8 | DataType::LargeUtf8)
}

pub(super) fn describe_type(data_type: &DataType) -> String {
    match data_type {
        DataType::Timestamp(_, None) => "a timestamp without a time zone".to_owned(),
        DataType::Struct(_) => "a struct".to_owned(),
        DataType::Map(..) => "a map".to_owned(),
        other => Scalar::from_data_type(other).map_or("a list".to_owned(), |scalar| scalar.to_string()),
    }
}

/// Returns `offsets` shifted to start at 0, with the start and length of the range that they covered.
fn rebase_offsets<T: ArrowNativeType>(offsets: &[T]) -> Result<(ScalarBuffer<i32>, usize, usize)> {
    let first = offsets[0].as_usize();
    let len = offsets[offsets.len() - 1].as_usize() - first;
    i32::try_from(len).map_err(|_| CodecError::too_large())?;
    Ok((offsets.iter().map(|offset| (offset.as_usize() - first) as i32).collect(), first, len))
}

/// Converts `array` to 32-bit offsets. Fails if its values total 2 GiB or more.
pub(crate) fn to_i32_offsets(array: &LargeBinaryArray) -> Result<BinaryArray> {
    let (offsets, first, _) = rebase_offsets(array.value_offsets())?;
    Ok(BinaryArray::try_new(OffsetBuffer::new(offsets), array.values().slice(first), array.nulls().cloned())?)
}

/// Returns the values of a string or binary array, or `None` for other types.
pub(super) fn get_binary_values(array: &ArrayRef) -> Result<Option<BinaryValues>> {
    let from_i64_offsets = |offsets: &[i64], data: &arrow_buffer::Buffer| {
        rebase_offsets(offsets).map(|(offsets, first, _)| Some(BinaryValues { offsets, data: data.slice(first) }))
    };
    let from_i32_offsets = |offsets: &OffsetBuffer<i32>, data: &arrow_buffer::Buffer| {
        Ok(Some(BinaryValues { offsets: offsets.inner().clone(), data: data.clone() }))
    };
    match array.data_type() {
        DataType::Utf8 => from_i32_offsets(array.as_string().offsets(), array.as_string::<i32>().values()),
        DataType::Binary => from_i32_offsets(array.as_binary().offsets(), array.as_binary::<i32>().values()),
        DataType::LargeUtf8 => from_i64_offsets(array.as_string().offsets(), array.as_string::<i64>().values()),
        DataType::LargeBinary => from_i64_offsets(array.as_binary().offsets(), array.as_binary::<i64>().values()),
        DataType::FixedSizeBinary(_) => get_binary_values(&cast(array, &DataType::LargeBinary)?),
        _ => Ok(None),
    }
}

/// Returns zero-based offsets and the referenced items of a list or entries of a map, or `None` for other types.
pub(crate) fn get_list_parts(array: &ArrayRef) -> Result<Option<(ScalarBuffer<i32>, ArrayRef)>> {
    let array = normalize(array)?;
    let from_i32_offsets = |offsets: &OffsetBuffer<i32>| {
        if offsets[0] == 0 {
            Ok((offsets.inner().clone(), 0, offsets[offsets.len() - 1] as usize))
        } else {
            rebase_offsets(offsets)
        }
    };
    let ((offsets, first, len), items): (_, &dyn Array) = match array.data_type() {
        DataType::List(_) => (from_i32_offsets(array.as_list().offsets())?, array.as_list::<i32>().values()),
        DataType::LargeList(_) => (rebase_offsets(array.as_list::<i64>().offsets())?, array.as_list::<i64>().values()),
        DataType::Map(..) => (from_i32_offsets(array.as_map().offsets())?, array.as_map().entries()),
        _ => return Ok(None),
    };
    Ok(Some((offsets, items.slice(first, len))))
}

/// The months, days and milliseconds of each interval, and a mask of the rows that these represent exactly.
type Intervals = (Vec<[i64; 3]>, Option<NullBuffer>);

pub(super) fn get_intervals(array: &ArrayRef) -> Result<Option<Intervals>> {
    Ok(Some(match array.data_type() {
        DataType::Interval(IntervalUnit::YearMonth) => (
            array
                .as_primitive::<IntervalYearMonthType>()
                .values()
                .iter()
                .map(|&months| [months.into(), 0, 0])
                .collect(),
            None,
        ),
        DataType::Interval(IntervalUnit::DayTime) => (
            array
                .as_primitive::<IntervalDayTimeType>()
                .values()
                .iter()
                .map(|value| [0, value.days.into(), value.milliseconds.into()])
                .collect(),
            None,
        ),
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            let values = array.as_primitive::<IntervalMonthDayNanoType>().values();
            let is_exact = values.iter().map(|value| value.nanoseconds % 1_000_000 == 0).collect();
            (
                values
                    .iter()
                    .map(|value| [value.months.into(), value.days.into(), value.nanoseconds / 1_000_000])
                    .collect(),
                Some(is_exact),
            )
        }
        DataType::Struct(fields)
            if fields.iter().map(|field| field.name()).eq(Scalar::INTERVAL_FIELDS)
                && fields.iter().all(|field| field.data_type().is_integer()) =>
        {
            let components = array
                .as_struct()
                .columns()
                .iter()
                .map(|component| cast(component, &DataType::Int64))
                .collect::<Result<Vec<_>, _>>()?;
            let component =
                |index: usize, row| components[index].as_primitive::<arrow_array::types::Int64Type>().value(row);
            let nulls =
                components.iter().fold(None, |nulls, component| NullBuffer::union(nulls.as_ref(), component.nulls()));
            ((0..array.len()).map(|row| [component(0, row), component(1, row), component(2, row)]).collect(), nulls)
        }
        _ => return Ok(None),
    }))
}
