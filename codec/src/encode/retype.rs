//! Parses a column that was inferred from JSON lines again, with the types of its wire schema.
//!
//! The schemas of event types are found by the values of `__type`, so they are unknown when the text is first parsed.

use arrow_array::{ArrayRef, LargeBinaryArray, RecordBatch};
use arrow_schema::Field;
use colstream_schema::{Column, ColumnType, JsonSchema, Table, TableOptions, WireSchema, json::Json};

use super::Encoder;
use crate::{CodecError, Decoder, Messages, Result};

pub(super) fn retype_inferred(field: &Field, values: ArrayRef, schema: &WireSchema) -> Result<ArrayRef> {
    let table = Table::new(schema, &TableOptions::default())?;
    if !table.is_flat() {
        return Ok(values);
    }
    let mut printer = Encoder::new(&WireSchema::Json(JsonSchema::for_value(field)?))?.with_one_column();
    let mut texts = printer.encode(&RecordBatch::try_from_iter([("value", values)])?)?.payloads;
    if has_map(table.root()) {
        let convert = |(row, text): (usize, Option<&[u8]>)| {
            text.map(|text| remove_absent_keys(text, table.root()).map_err(|error| error.at_row(row as u64)))
                .transpose()
        };
        texts = texts.iter().enumerate().map(convert).collect::<Result<LargeBinaryArray>>()?;
    }
    let mut messages: Messages = texts.iter().collect();
    let mut decoder = Decoder::builder().for_rows(&table)?.with_one_column("value").build()?;
    let batches = decoder.decode_all(&mut messages).map_err(|error| match error.index() {
        Some(row) => error.at_row(row),
        None => error,
    })?;
    Ok(arrow_select::concat::concat(&batches.iter().map(|batch| batch.column(0).as_ref()).collect::<Vec<_>>())?)
}

fn has_map(column: &Column) -> bool {
    matches!(column.column_type, ColumnType::Map(_)) || column.children().iter().any(has_map)
}

/// A map that was inferred as a struct has a null for each key that only other rows have.
fn remove_absent_keys(text: &[u8], root: &Column) -> Result<Vec<u8>> {
    let mut json = Json::parse(&String::from_utf8_lossy(text))?;
    remove_null_entries(&mut json, root)?;
    Ok(json.to_string().into())
}

fn remove_null_entries(json: &mut Json, column: &Column) -> Result<()> {
    match (&column.column_type, json) {
        (ColumnType::Map(pair), Json::Object(entries)) => {
            if pair[1].nullable && entries.iter().any(|(_, value)| *value == Json::Null) {
                return Err(CodecError::malformed(
                    "a null map value cannot be distinguished from an absent key here; write the rows from Arrow or Parquet",
                ));
            }
            entries.retain(|(_, value)| *value != Json::Null);
            entries.iter_mut().try_for_each(|(_, value)| remove_null_entries(value, &pair[1]))
        }
        (ColumnType::List(item), Json::Array(items)) => {
            items.iter_mut().try_for_each(|json| remove_null_entries(json, item))
        }
        (ColumnType::Struct(fields) | ColumnType::Union(fields), Json::Object(members)) => {
            for (name, value) in members {
                if let Some(field) = fields.iter().find(|field| field.name == *name) {
                    remove_null_entries(value, field).map_err(|error| error.in_field(name))?;
                }
            }
            Ok(())
        }
        _ => Ok(()),
    }
}
