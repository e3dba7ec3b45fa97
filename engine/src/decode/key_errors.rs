//! Treats a message whose key cannot be decoded as malformed, under `PERMISSIVE` and `DROPMALFORMED`.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, StringArray, StructArray, cast::AsArray};
use colstream_schema::pulsar;

use crate::Result;

/// The column in which key errors pass through the value decoder. No Avro or Protobuf field can have this name.
pub(super) const KEY_ERROR: &str = "__key error";

/// Moves key errors to `__error`, or drops their rows if `batch` has no such column.
///
/// The value stays in its columns, because `__error` then contains the bytes of the key.
pub(super) fn apply_key_errors(batch: &RecordBatch) -> Result<RecordBatch> {
    let Some(key_errors) = batch.column_by_name(KEY_ERROR).filter(|errors| errors.null_count() < errors.len()) else {
        return Ok(batch.clone());
    };
    let Ok(error_index) = batch.schema_ref().index_of(pulsar::ERROR) else {
        let has_valid_key: BooleanArray = (0..batch.num_rows()).map(|row| Some(key_errors.is_null(row))).collect();
        return Ok(arrow_select::filter::filter_record_batch(batch, &has_valid_key)?);
    };
    let (fields, mut children, nulls) = key_errors.as_struct().clone().into_parts();
    let reasons =
        children[0].as_string::<i32>().iter().map(|reason| Some(format!("the key: {}", reason.unwrap_or_default())));
    children[0] = Arc::new(reasons.collect::<StringArray>());
    let key_errors: ArrayRef = Arc::new(StructArray::try_new(fields, children, nulls)?);
    let mut columns = batch.columns().to_vec();
    let has_value_error: BooleanArray =
        (0..batch.num_rows()).map(|row| Some(columns[error_index].is_valid(row))).collect();
    columns[error_index] = arrow_select::zip::zip(&has_value_error, &columns[error_index], &key_errors)?;
    Ok(RecordBatch::try_new(batch.schema(), columns)?)
}
