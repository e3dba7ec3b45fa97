//! Prints the results of `topics`, `describe` and `lag`. A table shows the same values as the JSON.

use std::{path::Path, sync::Arc};

use colstream::arrow_array::{ArrayRef, RecordBatch, StringArray};
use colstream_files::{CsvOptions, Output, RowFormat, RowWriter};
use indicatif::HumanBytes;
use serde::Serialize;
use serde_json::Value;

use crate::failure::{Failure, Result};

pub(crate) fn print_text(text: &str) -> Result {
    Ok(Output::create(Path::new("-"))?.write_text(text)?)
}

pub(crate) fn print_json(report: &impl Serialize) -> Result {
    print_text(&(serde_json::to_string_pretty(report).map_err(|error| Failure::Failed(error.to_string()))? + "\n"))
}

/// Prints a row for each item. Each of `columns` is a heading and a key of the item's JSON.
pub(crate) fn print_table<T: Serialize>(items: &[T], columns: &[(&str, &str)]) -> Result {
    let rows: Vec<_> = items.iter().map(|item| serde_json::to_value(item).unwrap_or_default()).collect();
    let create_column =
        |key: &str| Arc::new(StringArray::from_iter_values(rows.iter().map(|row| format_cell(row, key)))) as ArrayRef;
    let batch = RecordBatch::try_from_iter(columns.iter().map(|&(heading, key)| (heading, create_column(key))))?;
    let mut writer =
        RowWriter::new(Output::create(Path::new("-"))?, RowFormat::Table, batch.schema_ref(), &CsvOptions::default())?;
    writer.write(&batch)?;
    Ok(writer.finish()?)
}

pub(crate) fn print_estimate_legend() -> Result {
    print_text("~ marks an estimate; `colstream read --count` counts exactly\n")
}

fn is_estimate(row: &Value) -> bool {
    row["isEstimate"] == true
}

fn format_cell(row: &Value, key: &str) -> String {
    match (key, &row[key]) {
        (_, Value::Null) => "-".to_owned(),
        ("messageCount", count) if is_estimate(row) => format!("~{count}"),
        ("byteCount", size) => HumanBytes(size.as_u64().unwrap_or(0)).to_string(),
        (_, Value::String(text)) => text.clone(),
        (_, Value::Array(items)) => items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", "),
        (_, other) => other.to_string(),
    }
}
