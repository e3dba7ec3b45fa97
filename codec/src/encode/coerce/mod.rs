//! Validates Arrow columns against a wire type and converts them to its physical layout.
//!
//! All row validation happens here, for every format, so that the column encoders cannot fail on a value. A column that
//! already has the required layout is not copied.

mod decimals;
mod layout;
mod leaves;
mod path;
mod records;
mod unions;

use arrow_array::{Array, ArrayRef, cast::AsArray, new_null_array};
use arrow_buffer::{Buffer, NullBuffer, ScalarBuffer, i256};
use arrow_schema::{DataType, TimeUnit};
use colstream_schema::{
    Column, TableOptions,
    definition::{Definition, Type, TypeId},
};
pub(crate) use layout::{get_list_parts, to_i32_offsets};
pub(super) use leaves::resolve_number_types;
pub(crate) use path::ValuePath;
pub(super) use unions::match_members;

use super::BinaryValues;
use crate::{CodecError, Result};

/// A column in the layout of a wire type. Null rows contain arbitrary values that are safe to write.
pub(crate) struct CoercedColumn {
    /// For a union, its null rows. For a union branch, also the rows that select another branch. Otherwise `None`.
    pub(crate) nulls: Option<NullBuffer>,
    pub(crate) data: CoercedValues,
}

pub(crate) enum CoercedValues {
    Null,
    Boolean(ScalarBuffer<u8>),
    Int32(ScalarBuffer<i32>),
    Int64(ScalarBuffer<i64>),
    UInt64(ScalarBuffer<u64>),
    Float32(ScalarBuffer<f32>),
    Float64(ScalarBuffer<f64>),
    Decimal128(ScalarBuffer<i128>),
    Decimal256(ScalarBuffer<i256>),
    /// Temporal values in the unit of their column, for a wire type without a fixed unit.
    Time(ScalarBuffer<i64>, TimeUnit),
    Bytes(BinaryValues),
    Fixed(Buffer, usize),
    /// The Avro index or Protobuf number of each symbol, and its name.
    Enum(ScalarBuffer<i32>, BinaryValues),
    /// Values converted from JSON text, already in the wire format.
    Encoded(BinaryValues),
    /// The fields and the row count.
    Record(Vec<CoercedColumn>, usize),
    /// A list, or a map as a list of key-value records.
    List(ScalarBuffer<i32>, Box<CoercedColumn>),
    /// The index and the values of each branch in use.
    Union(Vec<(usize, CoercedColumn)>),
}

impl From<CoercedValues> for CoercedColumn {
    fn from(data: CoercedValues) -> Self {
        Self { nulls: None, data }
    }
}

/// Converts JSON text to the wire format of a type and appends it.
pub(crate) type JsonTextEncoder<'a> = &'a dyn Fn(TypeId, &str, &mut Vec<u8>) -> Result<()>;

pub(crate) struct TypeCoercer<'a> {
    pub(crate) definition: &'a Definition,
    pub(crate) encode_json_text: JsonTextEncoder<'a>,
}

impl TypeCoercer<'_> {
    pub(crate) fn coerce(&self, id: TypeId, array: &ArrayRef, path: &ValuePath<'_>) -> Result<CoercedColumn> {
        let array = &*layout::normalize(array)?;
        let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        if let Type::Union(branches) = &self.definition[id] {
            return self.coerce_union(branches, array, nulls.as_ref(), path);
        }
        if !self.definition.is_null(id) {
            path.reject_nulls(nulls.as_ref())?;
        }
        Ok(self.coerce_values(id, array, &path.excluding_nulls(nulls.as_ref()))?.into())
    }

    /// Coerces the non-null rows. `path` must exclude the null rows.
    fn coerce_values(&self, id: TypeId, array: &ArrayRef, path: &ValuePath<'_>) -> Result<CoercedValues> {
        let coerced = match (&self.definition[id], array.data_type()) {
            (Type::Leaf(leaf), _) => self.coerce_leaf(id, leaf, array, path)?,
            (Type::Record(record), DataType::Struct(_)) => Some(self.coerce_record(record, array.as_struct(), path)?),
            (Type::Record(record), _) if let Some(scalar) = self.definition.get_decimal_record(id) => {
                self.coerce_decimal_records(record, scalar, array, path)?
            }
            // Parquet does not support empty structs, so they are stored as Boolean.
            (Type::Record(record), DataType::Boolean) if record.fields.is_empty() => {
                Some(CoercedValues::Record(Vec::new(), array.len()))
            }
            (Type::List(item), _) => layout::get_list_parts(array)?
                .map(|(offsets, items)| Self::coerce_list(offsets, |path| self.coerce(*item, &items, path), path))
                .transpose()?,
            (Type::Map(key, value), _) => self.coerce_map(*key, *value, array, path)?,
            _ => None,
        };
        match coerced {
            Some(data) => Ok(data),
            None if !matches!(self.definition[id], Type::Leaf(_)) && layout::is_text(array) => {
                self.coerce_json_text(id, array, path)
            }
            None => {
                // Validation is by value, so a column of an incompatible type is accepted if no row of it is written.
                path.reject_any(array.len(), || {
                    let expected = if let Type::Leaf(leaf) = &self.definition[id] {
                        leaf.scalar.to_string()
                    } else {
                        self.definition.branch_name(id).to_owned()
                    };
                    CodecError::malformed(format_args!(
                        "{} cannot be written as {expected}",
                        layout::describe_type(array.data_type())
                    ))
                })?;
                let null_array = self.create_null_array(id, array.len());
                if null_array.data_type() == array.data_type() {
                    return Err(CodecError::config(format_args!(
                        "Arrow type {} is not supported for encoding",
                        array.data_type()
                    )));
                }
                self.coerce_values(id, &null_array, path)
            }
        }
    }

    fn resolve_column(&self, id: TypeId) -> Result<Column> {
        Ok(Column::from_type("", self.definition, id, &TableOptions::default())?)
    }

    fn create_null_array(&self, id: TypeId, len: usize) -> ArrayRef {
        // A string column is accepted for any nested type, and terminates the recursion for a recursive type.
        let data_type =
            if let Type::Leaf(leaf) = &self.definition[id] { leaf.scalar.data_type() } else { DataType::Utf8 };
        new_null_array(&data_type, len)
    }

    fn coerce_list(
        offsets: ScalarBuffer<i32>,
        items: impl FnOnce(&ValuePath<'_>) -> Result<CoercedColumn>,
        path: &ValuePath<'_>,
    ) -> Result<CoercedValues> {
        let items = items(&path.items(&offsets))?;
        Ok(CoercedValues::List(offsets, items.into()))
    }

    fn coerce_map(
        &self,
        key: TypeId,
        value: TypeId,
        array: &ArrayRef,
        path: &ValuePath<'_>,
    ) -> Result<Option<CoercedValues>> {
        let Some((offsets, entries)) = layout::get_list_parts(array)? else { return Ok(None) };
        let Some(entries) = entries.as_struct_opt().filter(|entries| entries.num_columns() == 2) else {
            return Ok(None);
        };
        let pair = |path: &ValuePath<'_>| {
            path.reject_nulls(entries.nulls())?;
            let coerce_child = |id, index, name| self.coerce(id, entries.column(index), &path.field(name));
            Ok(CoercedValues::Record(
                vec![coerce_child(key, 0, "key")?, coerce_child(value, 1, "value")?],
                entries.len(),
            )
            .into())
        };
        Self::coerce_list(offsets, pair, path).map(Some)
    }

    fn coerce_json_text(&self, id: TypeId, array: &ArrayRef, path: &ValuePath<'_>) -> Result<CoercedValues> {
        let texts = layout::get_binary_values(array)?;
        let write = |row, out: &mut Vec<u8>| match texts.as_ref().filter(|_| path.is_written(row)) {
            Some(texts) => (self.encode_json_text)(id, &String::from_utf8_lossy(texts.value(row)), out)
                .map_err(|error| path.locate(row, error)),
            None => Ok(()),
        };
        BinaryValues::collect(array.len(), write).map(CoercedValues::Encoded)
    }
}
