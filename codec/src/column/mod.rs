//! The column builders that every format decodes into.
//!
//! The children of a struct or a union store values only for their non-null rows, and are scattered to their final
//! indexes once, on flush. The cost of a null is therefore independent of the width of the struct. Every value appends
//! exactly one row, so a failed message is rolled back by truncating the columns.

mod buffer_pool;
mod convert;
mod distinct;
mod finish;
mod nulls;
mod remove;
mod scatter;
mod symbols;

use std::fmt::{self, Write};

use arrow_buffer::i256;
use arrow_schema::DataType;
pub(crate) use buffer_pool::BufferPool;
use colstream_schema::{Column, ColumnType, Literal, Scalar};
pub(crate) use convert::{Converter, Number};
pub use distinct::deduplicate_map_keys;
#[cfg(feature = "protobuf")]
pub(crate) use finish::pack_with;
pub(crate) use finish::{pack_low_bits, pack_word};
pub(crate) use nulls::Nulls;
pub(crate) use remove::clear_offsets;
#[cfg(feature = "protobuf")]
pub(crate) use scatter::fill_empty_list_offsets;
pub(crate) use scatter::{expand_offsets, scatter_offsets};
pub(crate) use symbols::SymbolTexts;

use crate::{
    CodecError, Result, decimal,
    limits::MAX_BYTES,
    raw::{Appender, ByteColumn},
    time::{FormattedTime, Timestamp},
};

/// The tag of a union's row in which no member is set.
pub(crate) const NO_MEMBER: u32 = u32::MAX;

pub(crate) struct Builder {
    pub(crate) values: Values,
    pub(crate) nulls: Nulls,
    data_type: DataType,
    nullable: bool,
    /// The size of one row in Arrow, in bytes, excluding string data and list items.
    width: usize,
    scalar: Option<Scalar>,
    pool: BufferPool,
}

/// Numbers are stored by bit width, and floats as their bit patterns. The explicit discriminant makes dispatch one
/// load.
#[repr(u8)]
pub(crate) enum Values {
    Bits8(Vec<i8>),
    Bits16(Vec<i16>),
    Bits32(Vec<i32>),
    Bits64(Vec<i64>),
    Bits128(Vec<i128>),
    Bits256(Vec<i256>),
    Bytes(ByteColumn),
    Fixed { size: usize, data: Vec<u8>, rows: usize },
    List(List),
    Struct { rows: usize, fields: Vec<Builder> },
    Union(Union),
}

/// A list, or a map as a list of structs.
pub(crate) struct List {
    pub(crate) offsets: Vec<i32>,
    pub(crate) items: Box<Builder>,
    max_items: usize,
}

pub(crate) struct Union {
    pub(crate) tags: Vec<u32>,
    /// The number of rows of each member.
    pub(crate) counts: Vec<usize>,
    pub(crate) members: Vec<Builder>,
}

/// Evaluates `$body` on the vector of a numeric column of any width.
macro_rules! with_numbers {
    ($values:expr, $numbers:ident => $body:expr, $($other:tt)*) => {
        match $values {
            $crate::column::Values::Bits8($numbers) => $body,
            $crate::column::Values::Bits16($numbers) => $body,
            $crate::column::Values::Bits32($numbers) => $body,
            $crate::column::Values::Bits64($numbers) => $body,
            $crate::column::Values::Bits128($numbers) => $body,
            $crate::column::Values::Bits256($numbers) => $body,
            $($other)*
        }
    };
}
pub(crate) use with_numbers;

/// Appends `count` default items and returns them for the caller to overwrite.
#[inline(always)]
pub(crate) fn extend_default<T: Default + Clone>(items: &mut Vec<T>, count: usize) -> &mut [T] {
    let start = items.len();
    items.resize(start + count, T::default());
    &mut items[start..]
}

impl Builder {
    pub(crate) fn new(column: &Column) -> Self {
        Self::with_type(column, column.field().data_type().clone())
    }

    /// Children take their types from `data_type`, so that Arrow's type comparison succeeds by pointer equality.
    fn with_type(column: &Column, data_type: DataType) -> Self {
        let children = |columns: &[Column]| match &data_type {
            DataType::Struct(fields) => columns
                .iter()
                .zip(fields)
                .map(|(child, field)| Self::with_type(child, field.data_type().clone()))
                .collect(),
            _ => Vec::new(),
        };
        let list = |item: &Column, data_type: &DataType| {
            let items = Self::with_type(item, data_type.clone());
            Values::List(List { offsets: vec![0], max_items: MAX_BYTES / items.width.max(1), items: items.into() })
        };
        let values = match (&column.column_type, &data_type) {
            (ColumnType::List(item), DataType::List(field)) => list(item, field.data_type()),
            (ColumnType::Map(pair), DataType::Map(field, _)) => {
                list(&Column::new("", ColumnType::Struct(pair.to_vec())), field.data_type())
            }
            (ColumnType::Union(members), _) => {
                Values::Union(Union { tags: Vec::new(), counts: vec![0; members.len()], members: children(members) })
            }
            (ColumnType::Leaf(Scalar::Interval), _) => {
                let count = ColumnType::Leaf(Scalar::Int(colstream_schema::IntType::U32));
                Values::Struct {
                    rows: 0,
                    fields: children(&Scalar::INTERVAL_FIELDS.map(|name| Column::new(name, count.clone()))),
                }
            }
            (&ColumnType::Leaf(Scalar::Fixed(size)), _) => Values::Fixed { size, data: Vec::new(), rows: 0 },
            (_, DataType::Utf8 | DataType::Binary) => Values::Bytes(ByteColumn::new(data_type == DataType::Utf8)),
            (_, DataType::Boolean) => Values::Bits8(Vec::new()),
            _ => match data_type.primitive_width() {
                Some(1) => Values::Bits8(Vec::new()),
                Some(2) => Values::Bits16(Vec::new()),
                Some(4) => Values::Bits32(Vec::new()),
                Some(8) => Values::Bits64(Vec::new()),
                Some(16) => Values::Bits128(Vec::new()),
                Some(_) => Values::Bits256(Vec::new()),
                None => Values::Struct { rows: 0, fields: children(column.children()) },
            },
        };
        let width = match &values {
            Values::Fixed { size, .. } => *size,
            Values::Struct { fields: children, .. } | Values::Union(Union { members: children, .. }) => {
                children.iter().map(|child| child.width).sum()
            }
            _ => data_type.primitive_width().unwrap_or(4),
        };
        let scalar = if let ColumnType::Leaf(scalar) = &column.column_type { Some(scalar.clone()) } else { None };
        Self {
            values,
            nulls: Nulls::default(),
            data_type,
            nullable: column.nullable,
            width,
            scalar,
            pool: BufferPool::default(),
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        with_numbers!(&self.values, numbers => numbers.len(),
            Values::Bytes(bytes) => bytes.len(),
            Values::Fixed { rows, .. } | Values::Struct { rows, .. } => *rows,
            Values::List(list) => list.offsets.len() - 1,
            Values::Union(union) => union.tags.len(),
        )
    }

    /// Returns true if all strings, at any depth, are valid UTF-8.
    pub(crate) fn validate_utf8(&mut self) -> bool {
        match &mut self.values {
            Values::Bytes(bytes) => bytes.check(),
            Values::List(list) => list.items.validate_utf8(),
            Values::Struct { fields: children, .. } | Values::Union(Union { members: children, .. }) => {
                children.iter_mut().all(Self::validate_utf8)
            }
            _ => true,
        }
    }

    pub(crate) fn data_type(&self) -> &DataType {
        &self.data_type
    }

    pub(crate) fn width(&self) -> usize {
        self.width
    }

    /// Estimates the size of the column in Arrow, in bytes.
    pub(crate) fn size(&self) -> usize {
        self.len() * self.width + self.variable_size()
    }

    fn variable_size(&self) -> usize {
        match &self.values {
            Values::Bytes(bytes) => bytes.data_len(),
            Values::List(list) => list.items.size(),
            Values::Struct { fields: children, .. } | Values::Union(Union { members: children, .. }) => {
                children.iter().map(Self::variable_size).sum()
            }
            _ => 0,
        }
    }

    /// Keeps the first `row_count` rows, and discards any partially appended row.
    pub(crate) fn truncate(&mut self, row_count: usize) {
        self.nulls.truncate(row_count);
        with_numbers!(&mut self.values, numbers => numbers.truncate(row_count),
            Values::Bytes(bytes) => bytes.truncate(row_count),
            Values::Fixed { size, data, rows } => {
                *rows = row_count;
                data.truncate(row_count * *size);
            }
            Values::List(list) => {
                list.offsets.truncate(row_count + 1);
                list.items.truncate(list.offsets[row_count] as usize);
            }
            Values::Struct { rows, fields } => {
                *rows = row_count;
                fields.iter_mut().for_each(|field| field.truncate(row_count - self.nulls.count()));
            }
            Values::Union(Union { tags, counts, members }) => {
                tags.drain(row_count..).filter(|&tag| tag != NO_MEMBER).for_each(|tag| counts[tag as usize] -= 1);
                members.iter_mut().zip(counts).for_each(|(member, count)| member.truncate(*count));
            }
        );
    }

    #[inline]
    pub(crate) fn push_null(&mut self) {
        let row_count = with_numbers!(&mut self.values, numbers => {
                numbers.push(Default::default());
                numbers.len()
            },
            Values::Bytes(bytes) => {
                bytes.push_empty();
                bytes.len()
            }
            Values::Fixed { size, data, rows } => {
                *rows += 1;
                data.resize(*rows * *size, 0);
                *rows
            }
            Values::List(list) => {
                list.finish_row();
                list.offsets.len() - 1
            }
            Values::Struct { rows, .. } => {
                *rows += 1;
                *rows
            }
            Values::Union(union) => {
                union.tags.push(NO_MEMBER);
                union.tags.len()
            }
        );
        self.nulls.set(row_count - 1);
    }

    /// Appends an integer that is in range for the column, or the bit pattern of a float.
    #[inline(always)]
    pub(crate) fn push_bits(&mut self, bits: i64) {
        match &mut self.values {
            Values::Bits64(numbers) => numbers.push(bits),
            Values::Bits32(numbers) => numbers.push(bits as i32),
            Values::Bits8(numbers) => numbers.push(bits as i8),
            Values::Bits16(numbers) => numbers.push(bits as i16),
            Values::Bits128(numbers) => numbers.push(bits.into()),
            _ => unreachable!("numbers are appended only to numeric columns"),
        }
    }

    /// Appends little-endian numbers to a column whose width is 4 or 8 bytes.
    #[inline(always)]
    pub(crate) fn extend_from_le_bytes(&mut self, bytes: &[u8]) {
        match &mut self.values {
            Values::Bits32(out) => out.extend(bytes.as_chunks().0.iter().copied().map(i32::from_le_bytes)),
            Values::Bits64(out) => out.extend(bytes.as_chunks().0.iter().copied().map(i64::from_le_bytes)),
            _ => unreachable!("an unconverted number has a column of the same width"),
        }
    }

    /// Appends an unscaled decimal that is in range for the column.
    pub(crate) fn push_decimal(&mut self, value: i256) -> Result<()> {
        match (&mut self.values, &self.scalar) {
            (Values::Bits128(numbers), _) => numbers.push(value.as_i128()),
            (Values::Bits256(numbers), _) => numbers.push(value),
            (_, &Some(Scalar::DecimalText { scale, .. })) => {
                self.push_bytes(decimal::to_text(value, scale).as_bytes())?
            }
            _ => self.push_bits(value.as_i128() as i64),
        }
        Ok(())
    }

    /// Appends the formatted `value` to a string column.
    pub(crate) fn push_formatted(&mut self, value: impl fmt::Display) -> Result<()> {
        let Values::Bytes(bytes) = &mut self.values else {
            unreachable!("strings are appended only to string columns")
        };
        bytes.push_with(|out| write!(Formatter(out), "{value}").map_err(CodecError::malformed))
    }

    /// Appends a time of the type `scalar`: as its tick count, or formatted if this is a string column.
    #[inline(always)]
    pub(crate) fn push_time(&mut self, timestamp: Timestamp, scalar: &Scalar) -> Result<()> {
        if matches!(self.values, Values::Bytes(_)) {
            return self.push_formatted(FormattedTime { timestamp, scalar });
        }
        timestamp.to_ticks(scalar).map(|ticks| self.push_bits(ticks))
    }

    /// Appends `source[..len]` to a string or binary column. It is fastest if `source` extends past `len`.
    #[inline(always)]
    pub(crate) fn push_prefix(&mut self, source: &[u8], len: usize) -> Result<()> {
        let Values::Bytes(bytes) = &mut self.values else {
            unreachable!("bytes are appended only to string and binary columns")
        };
        bytes.push_checked(source, len)
    }

    /// Appends a string, binary, fixed or interval value. The last two must have the declared size.
    #[inline]
    pub(crate) fn push_bytes(&mut self, value: &[u8]) -> Result<()> {
        match &mut self.values {
            Values::Bytes(bytes) => bytes.push_checked(value, value.len())?,
            Values::Fixed { size, data, rows } if value.len() == *size => {
                data.extend_from_slice(value);
                *rows += 1;
            }
            Values::Struct { rows, fields } if value.len() == 12 => {
                *rows += 1;
                fields
                    .iter_mut()
                    .zip(value.as_chunks().0)
                    .for_each(|(field, count)| field.push_bits(u32::from_le_bytes(*count).into()));
            }
            _ => {
                return Err(CodecError::malformed(format_args!(
                    "found {} bytes for a fixed of size {}",
                    value.len(),
                    self.width
                )));
            }
        }
        Ok(())
    }

    /// Appends `count` rows to a struct. The caller must append `count` rows to each returned field.
    #[inline(always)]
    pub(crate) fn push_structs(&mut self, count: usize) -> &mut [Self] {
        let Values::Struct { rows, fields } = &mut self.values else {
            unreachable!("records are appended only to struct columns")
        };
        *rows += count;
        fields
    }

    #[inline(always)]
    pub(crate) fn list(&mut self) -> &mut List {
        let Values::List(list) = &mut self.values else { unreachable!("items are appended only to list columns") };
        list
    }

    #[inline(always)]
    pub(crate) fn union(&mut self) -> &mut Union {
        let Values::Union(union) = &mut self.values else { unreachable!("members are appended only to union columns") };
        union
    }

    /// Appends a row to a union. The caller must append one row to the returned member.
    #[inline]
    pub(crate) fn push_member(&mut self, index: usize) -> &mut Self {
        let union = self.union();
        union.tags.push(index as u32);
        union.counts[index] += 1;
        &mut union.members[index]
    }

    pub(crate) fn push_literal(&mut self, literal: &Literal) -> Result<()> {
        match literal {
            Literal::Null => self.push_null(),
            Literal::Int(value) => self.push_decimal(i256::from_i128(*value))?,
            Literal::Float(value) if self.width == 4 => self.push_bits((*value as f32).to_bits().into()),
            Literal::Float(value) => self.push_bits(value.to_bits() as i64),
            Literal::Bytes(bytes) => self.push_bytes(bytes)?,
            Literal::Struct(values) => {
                self.push_structs(1).iter_mut().zip(values).try_for_each(|(field, value)| field.push_literal(value))?
            }
            Literal::Member(index, value) => self.push_member(*index).push_literal(value)?,
            Literal::List(items) => {
                let list = self.list();
                list.check_capacity(items.len())?;
                items.iter().try_for_each(|item| list.items.push_literal(item))?;
                list.finish_row();
            }
        }
        Ok(())
    }
}

struct Formatter<'a, 'b>(&'a mut Appender<'b>);

impl fmt::Write for Formatter<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.extend(text.as_bytes());
        Ok(())
    }
}

impl List {
    /// Fails if `additional` more items would exceed the capacity of an Arrow list.
    #[inline]
    pub(crate) fn check_capacity(&self, additional: usize) -> Result<()> {
        if self.items.len().saturating_add(additional) > self.max_items { Err(CodecError::too_large()) } else { Ok(()) }
    }

    /// Returns the number of items that can still be appended.
    #[inline]
    pub(crate) fn remaining_capacity(&self) -> usize {
        self.max_items.saturating_sub(self.items.len())
    }

    /// Finishes a row that contains the items appended since the previous row.
    #[inline]
    pub(crate) fn finish_row(&mut self) {
        self.offsets.push(self.items.len() as i32);
    }
}
