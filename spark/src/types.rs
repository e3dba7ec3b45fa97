//! Casts columns to Spark's types, without loss.

use arrow_array::{ArrayRef, RecordBatch};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef, TimeUnit};
use colstream::{
    Error, ErrorKind, Result,
    codec::{FieldRole, rewrite_batch},
};

/// Returns the schema that [`cast_batch`] produces.
pub fn cast_schema(schema: &Schema) -> Result<SchemaRef> {
    Ok(cast_batch(&RecordBatch::new_empty(schema.clone().into()))?.schema())
}

/// Returns `batch` with the types and the child field names that Spark requires, and without metadata.
pub fn cast_batch(batch: &RecordBatch) -> Result<RecordBatch> {
    let result = rewrite_batch(batch, |role, field, array| {
        let name = match role {
            FieldRole::ListItem => "element",
            FieldRole::MapEntries => "entries",
            FieldRole::MapKey => "key",
            FieldRole::MapValue => "value",
            _ => field.name(),
        };
        *field = Field::new(name, field.data_type().clone(), field.is_nullable());
        cast_leaf(array)
    });
    let mut batch = result
        .map_err(|error| Error::from_source(ErrorKind::Schema, error).with_context("cannot cast to a Spark type"))?;
    batch.schema_metadata_mut().clear();
    Ok(batch)
}

fn cast_leaf(array: ArrayRef) -> Result<ArrayRef, ArrowError> {
    let target_type = match array.data_type() {
        DataType::UInt8 => DataType::Int16,
        DataType::UInt16 | DataType::Time32(_) => DataType::Int32,
        // Spark's finest unit is the microsecond, so nanoseconds stay integers.
        DataType::UInt32
        | DataType::Time64(_)
        | DataType::Timestamp(TimeUnit::Nanosecond, _)
        | DataType::Duration(TimeUnit::Nanosecond) => DataType::Int64,
        DataType::UInt64 => DataType::Decimal128(20, 0),
        DataType::Timestamp(_, zone) => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
        DataType::Duration(_) => DataType::Duration(TimeUnit::Microsecond),
        DataType::FixedSizeBinary(_) => DataType::Binary,
        // Spark has no negative scale.
        &DataType::Decimal128(precision, scale @ ..0) if precision.saturating_add(scale.unsigned_abs()) <= 38 => {
            DataType::Decimal128(precision + scale.unsigned_abs(), 0)
        }
        DataType::Decimal128(_, ..0) | DataType::Decimal256(..) => DataType::Utf8,
        _ => return Ok(array),
    };
    cast_with_options(&array, &target_type, &CastOptions { safe: false, ..CastOptions::default() })
}
