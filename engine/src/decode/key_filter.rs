//! Keeps the rows whose key equals the option `key`.

use arrow_array::{ArrayRef, BooleanArray, RecordBatch, cast::AsArray};
use colstream_codec::JsonRowWriter;
use serde_json::Value;

use crate::Result;

/// The column in which the result of the comparison passes through the value decoder.
pub(super) const KEY_MATCH: &str = "__key match";

/// Compares bytes and strings with `expected`, and any other type as JSON.
pub(super) fn match_keys(keys: &ArrayRef, expected: &str) -> Result<BooleanArray> {
    if let Some(keys) = keys.as_binary_opt::<i32>() {
        return Ok(keys.iter().map(|key| Some(key == Some(expected.as_bytes()))).collect());
    }
    if let Some(keys) = keys.as_string_opt::<i32>() {
        return Ok(keys.iter().map(|key| Some(key == Some(expected))).collect());
    }
    let batch = RecordBatch::try_from_iter([("", keys.clone())])?;
    let mut lines = Vec::new();
    JsonRowWriter::new(batch.schema_ref())?.write(&batch, &mut lines)?;
    let expected_json = serde_json::from_str::<Value>(expected).ok();
    let is_match = |line: &[u8]| {
        let json = &line[r#"{"":"#.len()..line.len() - "}\n".len()];
        // A number is compared as text, since a double would make long decimals equal.
        json == expected.as_bytes()
            || (matches!(json, [b'{' | b'[' | b'"', ..])
                && serde_json::from_slice::<Value>(json).is_ok_and(|key| key == expected || Some(key) == expected_json))
    };
    Ok(lines.split_inclusive(|&byte| byte == b'\n').map(|line| Some(is_match(line))).collect())
}

pub(super) fn apply_key_filter(batch: RecordBatch) -> Result<RecordBatch> {
    match batch.column_by_name(KEY_MATCH) {
        Some(matches) => Ok(arrow_select::filter::filter_record_batch(&batch, matches.as_boolean())?),
        None => Ok(batch),
    }
}
