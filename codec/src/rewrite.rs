//! Recursive rewriting of the columns of a batch, for consumers that support only some Arrow types.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, ListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray, cast::AsArray};
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Fields, Schema};

use crate::{CodecError, Result};

/// The role of a field within its parent type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FieldRole {
    /// A top-level column or a field of a struct.
    StructField,
    /// The item field of a list.
    ListItem,
    /// The entries struct of a map. It must remain a struct of a key and a value.
    MapEntries,
    /// The key field of a map.
    MapKey,
    /// The value field of a map.
    MapValue,
}

/// Applies `rewrite` to every field of `batch` at every depth, children before their parent.
///
/// `rewrite` may change the name, nullability and metadata of the field, and returns an array of the same length. The
/// data type of the field is then set to that of the returned array. The traversal descends into `Struct`, `List` and
/// `Map`, which are the nested types that a [`Decoder`](crate::Decoder) produces. The schema metadata and the row count
/// are preserved. An error has the [path](CodecError::path) of its field, and the [`ArrowError`] as its source.
///
/// ```
/// use std::sync::Arc;
///
/// use colstream_codec::{
///     arrow_array::{ArrayRef, ListArray, RecordBatch, types::UInt8Type},
///     arrow_schema::DataType,
///     rewrite_batch,
/// };
///
/// let lists = ListArray::from_iter_primitive::<UInt8Type, _, _>([Some([Some(200)])]);
/// let batch = RecordBatch::try_from_iter([("levels", Arc::new(lists) as ArrayRef)])?;
/// let signed = rewrite_batch(&batch, |_role, _field, array| match array.data_type() {
///     DataType::UInt8 => arrow_cast::cast(&array, &DataType::Int16),
///     _ => Ok(array),
/// })?;
/// assert_eq!(signed.column(0).data_type(), &DataType::new_list(DataType::Int16, true));
/// # Ok::<(), colstream_codec::CodecError>(())
/// ```
pub fn rewrite_batch(
    batch: &RecordBatch,
    mut rewrite: impl FnMut(FieldRole, &mut Field, ArrayRef) -> Result<ArrayRef, ArrowError>,
) -> Result<RecordBatch> {
    let (fields, columns) = rewrite_fields(batch.schema_ref().fields(), batch.columns(), &[], &mut rewrite)?;
    let schema = Schema::new(fields).with_metadata(batch.schema_ref().metadata().clone());
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.into(), columns, &options)?)
}

type Rewrite<'a> = &'a mut dyn FnMut(FieldRole, &mut Field, ArrayRef) -> Result<ArrayRef, ArrowError>;

/// A field without an entry in `roles` is a [`FieldRole::StructField`].
fn rewrite_fields(
    fields: &Fields,
    columns: &[ArrayRef],
    roles: &[FieldRole],
    rewrite: Rewrite<'_>,
) -> Result<(Fields, Vec<ArrayRef>)> {
    let mut new_fields = Vec::with_capacity(fields.len());
    let mut new_columns = Vec::with_capacity(fields.len());
    for (index, (field, column)) in fields.iter().zip(columns).enumerate() {
        let role = roles.get(index).copied().unwrap_or(FieldRole::StructField);
        let (new_field, new_column) =
            rewrite_field(role, field, column, rewrite).map_err(|error| error.in_field(field.name()))?;
        new_fields.push(new_field);
        new_columns.push(new_column);
    }
    Ok((new_fields.into(), new_columns))
}

fn rewrite_field(
    role: FieldRole,
    field: &Field,
    array: &ArrayRef,
    rewrite: Rewrite<'_>,
) -> Result<(FieldRef, ArrayRef)> {
    let nulls = array.nulls().cloned();
    let array: ArrayRef = match array.data_type() {
        DataType::Struct(fields) => {
            let roles: &[_] =
                if role == FieldRole::MapEntries { &[FieldRole::MapKey, FieldRole::MapValue] } else { &[] };
            let (fields, columns) = rewrite_fields(fields, array.as_struct().columns(), roles, rewrite)?;
            Arc::new(StructArray::try_new_with_length(fields, columns, nulls, array.len())?)
        }
        DataType::List(item_field) => {
            let list = array.as_list::<i32>();
            let (item_field, items) = rewrite_field(FieldRole::ListItem, item_field, list.values(), rewrite)?;
            Arc::new(ListArray::try_new(item_field, list.offsets().clone(), items, nulls)?)
        }
        DataType::Map(entries_field, is_sorted) => {
            let map = array.as_map();
            let entries: ArrayRef = Arc::new(map.entries().clone());
            let (entries_field, entries) = rewrite_field(FieldRole::MapEntries, entries_field, &entries, rewrite)?;
            let Some(entries) = entries.as_struct_opt() else {
                return Err(CodecError::config(format_args!(
                    "map entries must be a struct, but were rewritten as {}",
                    entries.data_type()
                )));
            };
            Arc::new(MapArray::try_new(entries_field, map.offsets().clone(), entries.clone(), nulls, *is_sorted)?)
        }
        _ => array.clone(),
    };
    let mut field = field.clone().with_data_type(array.data_type().clone());
    let array = rewrite(role, &mut field, array)?;
    Ok((field.with_data_type(array.data_type().clone()).into(), array))
}
