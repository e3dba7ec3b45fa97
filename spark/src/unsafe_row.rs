//! Transposes rows in Spark's `UnsafeRow` format into Arrow columns.
//!
//! A row or a struct is a null bitmap, an 8-byte slot for each field, and the variable-length data. An array is its element
//! count, a null bitmap, a slot for each element, and that data. A map is the size of its key array, and two arrays. Bitmaps
//! are padded to 8 bytes. The slot of a variable-length value is its offset in its container and its size, in 32 bits each.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, ListArray, MapArray, NullArray, PrimitiveArray,
    StringArray, StructArray,
    types::{
        Date32Type, Decimal128Type, DurationMicrosecondType, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
        Int64Type, Time64NanosecondType, TimestampMicrosecondType,
    },
};
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, Fields};
use colstream::{Error, ErrorKind, Result};

const WORD_SIZE: usize = 8;
/// A decimal of a higher precision is a variable-length, big-endian integer.
const MAX_COMPACT_PRECISION: u8 = 18;

/// What to do with a top-level string that is not UTF-8, which Spark's `CAST` of bytes can produce.
pub(crate) type AcceptsBytes<'a> = &'a dyn Fn(&str) -> bool;

/// The location of a value that is not null.
#[derive(Clone, Copy)]
struct Slot<'a> {
    container: &'a [u8],
    offset: usize,
}

impl<'a> Slot<'a> {
    #[inline]
    fn read<const SIZE: usize>(self) -> [u8; SIZE] {
        let mut bytes = [0; SIZE];
        bytes.copy_from_slice(&self.container[self.offset..self.offset + SIZE]);
        bytes
    }

    #[inline]
    fn get_bytes(self) -> &'a [u8] {
        let word = usize::from_ne_bytes(self.read());
        &self.container[word >> 32..][..word & 0xffff_ffff]
    }
}

/// Returns the columns of `buffer`, in which each row follows its size as a 64-bit integer. A size of zero ends it.
///
/// A string column that is not UTF-8 becomes binary if `accepts_bytes` returns true for its name.
pub(crate) fn transpose_rows(
    mut buffer: &[u8],
    fields: &Fields,
    accepts_bytes: AcceptsBytes<'_>,
) -> Result<StructArray> {
    let mut rows = Vec::new();
    while let Some((size, rest)) = buffer.split_first_chunk()
        && let size @ 1.. = usize::from_ne_bytes(*size)
    {
        let (row, rest) = rest.split_at(size);
        rows.push(Some(row));
        buffer = rest;
    }
    build_struct(&rows, fields, accepts_bytes)
}

fn build_struct(rows: &[Option<&[u8]>], fields: &Fields, accepts_bytes: AcceptsBytes<'_>) -> Result<StructArray> {
    let bitmap_size = get_bitmap_size(fields.len());
    let mut actual_fields = Vec::with_capacity(fields.len());
    let mut columns = Vec::with_capacity(fields.len());
    for (index, field) in fields.iter().enumerate() {
        let offset = bitmap_size + index * WORD_SIZE;
        let get_slot = |row: usize| {
            let container = rows[row]?;
            (!is_null(container, index)).then_some(Slot { container, offset })
        };
        let mut column = build_array(rows.len(), get_slot, field.data_type());
        let mut field = field.clone();
        if column.is_err() && *field.data_type() == DataType::Utf8 && accepts_bytes(field.name()) {
            field = Field::clone(&field).with_data_type(DataType::Binary).into();
            column = build_array(rows.len(), get_slot, field.data_type());
        }
        columns.push(column.map_err(|error| error.with_context(format_args!("column `{}`", field.name())))?);
        actual_fields.push(field);
    }
    let nulls = collect_nulls(rows.len(), |row| rows[row]);
    StructArray::try_new_with_length(actual_fields.into(), columns, nulls, rows.len())
        .map_err(|error| Error::from_source(ErrorKind::InvalidRow, error))
}

fn build_array<'a>(
    length: usize,
    get_slot: impl Fn(usize) -> Option<Slot<'a>> + Copy,
    data_type: &DataType,
) -> Result<ArrayRef> {
    let nulls = collect_nulls(length, get_slot);
    let slots = (0..length).map(get_slot);
    let values = slots.clone().map(|slot| slot.map(Slot::get_bytes));
    macro_rules! build_fixed_width {
        ($arrow_type:ty, $read:expr) => {
            build_primitive::<$arrow_type>(slots, nulls, data_type, $read)
        };
        ($arrow_type:ty) => {
            build_fixed_width!($arrow_type, |slot| {
                <<$arrow_type as ArrowPrimitiveType>::Native>::from_ne_bytes(slot.read())
            })
        };
    }
    Ok(match data_type {
        DataType::Null => Arc::new(NullArray::new(length)),
        DataType::Boolean => {
            let is_true = |index| get_slot(index).is_some_and(|slot| slot.read() != [0]);
            Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(length, is_true), nulls))
        }
        DataType::Int8 => build_fixed_width!(Int8Type),
        DataType::Int16 => build_fixed_width!(Int16Type),
        DataType::Int32 => build_fixed_width!(Int32Type),
        DataType::Int64 => build_fixed_width!(Int64Type),
        DataType::Float32 => build_fixed_width!(Float32Type),
        DataType::Float64 => build_fixed_width!(Float64Type),
        DataType::Date32 => build_fixed_width!(Date32Type),
        DataType::Time64(_) => build_fixed_width!(Time64NanosecondType),
        DataType::Timestamp(..) => build_fixed_width!(TimestampMicrosecondType),
        DataType::Duration(_) => build_fixed_width!(DurationMicrosecondType),
        DataType::Decimal128(..=MAX_COMPACT_PRECISION, _) => {
            build_fixed_width!(Decimal128Type, |slot| i64::from_ne_bytes(slot.read()).into())
        }
        DataType::Decimal128(..) => build_fixed_width!(Decimal128Type, |slot| read_big_endian(slot.get_bytes())),
        DataType::Binary => Arc::new(build_binary(values, nulls)),
        DataType::Utf8 => Arc::new(StringArray::try_from_binary(build_binary(values, nulls)).map_err(|error| {
            Error::new(ErrorKind::InvalidRow, "a string is not UTF-8").with_source(error).with_hint("cast it to binary")
        })?),
        _ => build_nested(&values.collect::<Vec<_>>(), nulls, data_type)?,
    })
}

fn build_primitive<'a, T: ArrowPrimitiveType>(
    slots: impl Iterator<Item = Option<Slot<'a>>>,
    nulls: Option<NullBuffer>,
    data_type: &DataType,
    read: impl Fn(Slot<'a>) -> T::Native,
) -> ArrayRef {
    let values: Vec<_> = slots.map(|slot| slot.map_or_default(&read)).collect();
    Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(data_type.clone()))
}

fn build_binary<'a>(values: impl Iterator<Item = Option<&'a [u8]>> + Clone, nulls: Option<NullBuffer>) -> BinaryArray {
    let offsets = OffsetBuffer::<i32>::from_lengths(values.clone().map(|value| value.map_or(0, <[u8]>::len)));
    let mut bytes = Vec::with_capacity(offsets[offsets.len() - 1].try_into().unwrap_or(0));
    for value in values.flatten() {
        bytes.extend_from_slice(value);
    }
    BinaryArray::new(offsets, bytes.into(), nulls)
}

fn build_nested(values: &[Option<&[u8]>], nulls: Option<NullBuffer>, data_type: &DataType) -> Result<ArrayRef> {
    Ok(match data_type {
        DataType::Struct(fields) => Arc::new(build_struct(values, fields, &|_| false)?),
        DataType::List(item) => {
            let (offsets, items) = build_elements(values, item.data_type())?;
            Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls)?)
        }
        DataType::Map(entries, _) => {
            let DataType::Struct(fields) = entries.data_type() else { unreachable!("map entries are a struct") };
            let (key_arrays, value_arrays): (Vec<_>, Vec<_>) =
                values.iter().map(|map| map.map(|map| map[WORD_SIZE..].split_at(read_size(map))).unzip()).unzip();
            let (offsets, keys) = build_elements(&key_arrays, fields[0].data_type())?;
            let (_, values) = build_elements(&value_arrays, fields[1].data_type())?;
            let pairs = StructArray::try_new(fields.clone(), vec![keys, values], None)?;
            Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls, false)?)
        }
        _ => unreachable!("{data_type} is not a Spark type"),
    })
}

/// Returns the elements of all `arrays`, and the range of each array in them.
fn build_elements(arrays: &[Option<&[u8]>], data_type: &DataType) -> Result<(OffsetBuffer<i32>, ArrayRef)> {
    let slot_size = match data_type {
        DataType::Boolean => 1,
        DataType::Decimal128(..) => WORD_SIZE,
        _ => data_type.primitive_width().unwrap_or(WORD_SIZE),
    };
    let mut slots = Vec::new();
    for &container in arrays.iter().flatten() {
        let element_count = read_size(container);
        let first_offset = WORD_SIZE + get_bitmap_size(element_count);
        slots.extend((0..element_count).map(|index| {
            let slot = Slot { container, offset: first_offset + index * slot_size };
            (!is_null(&container[WORD_SIZE..], index)).then_some(slot)
        }));
    }
    let offsets = OffsetBuffer::from_lengths(arrays.iter().map(|array| array.map_or(0, read_size)));
    Ok((offsets, build_array(slots.len(), |index| slots[index], data_type)?))
}

fn collect_nulls<T>(length: usize, get_value: impl Fn(usize) -> Option<T>) -> Option<NullBuffer> {
    let nulls = NullBuffer::new(BooleanBuffer::collect_bool(length, |index| get_value(index).is_some()));
    (nulls.null_count() > 0).then_some(nulls)
}

#[inline]
fn is_null(bitmap: &[u8], index: usize) -> bool {
    bitmap[index / 8] >> (index % 8) & 1 == 1
}

fn get_bitmap_size(bit_count: usize) -> usize {
    bit_count.div_ceil(64) * WORD_SIZE
}

/// Returns the first word of an array or a map.
fn read_size(container: &[u8]) -> usize {
    usize::from_ne_bytes(Slot { container, offset: 0 }.read())
}

fn read_big_endian(bytes: &[u8]) -> i128 {
    let sign = if bytes.first().is_some_and(|&byte| byte >= 0x80) { -1 } else { 0 };
    bytes.iter().fold(sign, |value, &byte| value << 8 | i128::from(byte))
}
