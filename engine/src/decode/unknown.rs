//! Merges the unknown fields of keys and of values into one column.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, StringArray, cast::AsArray};
use colstream_schema::pulsar;

/// The column in which those of keys pass through the value decoder. No Avro or Protobuf field can have this name.
pub(super) const KEY_UNKNOWN: &str = "__key unknown";

/// Returns `__unknown` for the rows of the value decoder.
pub(super) fn merge_unknown_fields(batch: &RecordBatch) -> ArrayRef {
    let find = |name| batch.column_by_name(name).filter(|column| column.null_count() < column.len());
    let (keys, values) = match (find(KEY_UNKNOWN), find(pulsar::UNKNOWN)) {
        (Some(keys), Some(values)) => (keys.as_string::<i32>(), values.as_string::<i32>()),
        (Some(only), None) | (None, Some(only)) => return only.clone(),
        (None, None) => {
            return batch
                .column_by_name(pulsar::UNKNOWN)
                .cloned()
                .unwrap_or_else(|| Arc::new(StringArray::new_null(batch.num_rows())));
        }
    };
    let merge = |objects: (Option<&str>, Option<&str>)| match objects {
        (Some(key), Some(value)) => Some(format!("{},{}", &key[..key.len() - 1], &value[1..])),
        (key, value) => key.or(value).map(str::to_owned),
    };
    Arc::new(keys.iter().zip(values).map(merge).collect::<StringArray>())
}
