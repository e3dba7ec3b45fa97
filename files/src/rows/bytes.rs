//! Detects whether the keys and raw values in a text file are literal strings or the base64 that `read` prints.

use std::{borrow::Cow, sync::Arc};

use arrow_array::{
    Array, ArrayRef, BinaryArray, ListArray, RecordBatch, RecordBatchOptions, StringArray, StructArray, cast::AsArray,
};
use arrow_schema::{ArrowError, DataType, Field, Schema};
use base64::prelude::{BASE64_STANDARD, Engine};
use colstream_codec::JsonBytes;
use colstream_schema::{RowTypes, pulsar};

use crate::error::Cause;

/// The metadata columns that `read` prints in one layout.
struct Layout {
    /// The columns that are non-null in every row.
    required: &'static [&'static str],
    nullable: &'static [&'static str],
    /// The columns that `write` ignores. A row that has one was probably read from a topic.
    read_only: &'static [&'static str],
}

const LAYOUTS: [Layout; 3] = [
    Layout {
        required: &[pulsar::TOPIC, pulsar::MESSAGE_ID, pulsar::PUBLISH_TIME],
        nullable: &[pulsar::KEY, pulsar::EVENT_TIME, pulsar::PROPERTIES],
        read_only: &[pulsar::MESSAGE_ID, pulsar::PUBLISH_TIME],
    },
    Layout {
        required: &[pulsar::TOPIC, pulsar::PARTITION, pulsar::OFFSET],
        nullable: &[pulsar::KEY, pulsar::EVENT_TIME, pulsar::HEADERS],
        read_only: &[pulsar::OFFSET],
    },
    Layout {
        required: &["topic", "partition", "offset", "timestampType"],
        nullable: &["key", "timestamp"],
        read_only: &["offset", "timestampType"],
    },
];

/// Whether a row has none, some or all of the metadata columns that `read` prints.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum RowMetadata {
    Absent,
    Partial,
    Complete,
}

/// Decodes the [`byte_columns`](RowTypes::byte_columns) of each batch.
pub(super) struct ByteColumns {
    columns: Vec<ByteColumn>,
    /// Each layout that applies, and whether the rows have all of its nullable columns.
    layouts: Vec<(&'static Layout, bool)>,
}

struct ByteColumn {
    name: &'static str,
    /// True for a single `value` column without a schema, which may come from a topic of bytes or of strings.
    is_inferred: bool,
    /// The encoding for each [`RowMetadata`], set by `jsonBytes` or by the first batch that has a value.
    encodings: [Option<JsonBytes>; 3],
}

impl ByteColumns {
    /// `has_column` returns true if the first row has the named column. `configured` is the option `jsonBytes`.
    pub(super) fn new(
        schema: &Schema,
        has_column: impl Fn(&str) -> bool,
        types: &RowTypes,
        configured: Option<JsonBytes>,
    ) -> Self {
        let payload_column_count = schema.fields().iter().filter(|field| !pulsar::is_reserved(field.name())).count();
        let is_declared =
            |name: &str| pulsar::is_reserved(name) || types.table.columns().iter().any(|column| column.name == name);
        let columns = types
            .byte_columns
            .iter()
            .map(|&name| ByteColumn { name, is_inferred: !is_declared(name), encodings: [configured; 3] })
            .filter(|column| !column.is_inferred || payload_column_count == 1);
        // Outside Spark's layout, a column named `offset` is payload.
        let layout_count = if types.byte_columns.contains(&"headers") { LAYOUTS.len() } else { LAYOUTS.len() - 1 };
        let layouts =
            LAYOUTS[..layout_count].iter().map(|layout| (layout, layout.nullable.iter().all(|name| has_column(name))));
        Self { columns: columns.collect(), layouts: layouts.collect() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    pub(super) fn decode(&mut self, batch: &RecordBatch) -> Result<RecordBatch, Cause> {
        let row_metadata = self.classify_rows(batch);
        let (mut fields, mut arrays) = (batch.schema_ref().fields().to_vec(), batch.columns().to_vec());
        for column in &mut self.columns {
            let Some((index, _)) = batch.schema_ref().column_with_name(column.name) else { continue };
            let Some(values) = get_strings(&arrays[index]) else { continue };
            let value_metadata = expand_to_values(&arrays[index], &row_metadata);
            let values = values.iter().zip(value_metadata.iter().copied());
            column.resolve_encodings(&values.clone().filter_map(|(text, metadata)| Some((text?, metadata))))?;
            if column.encodings.contains(&Some(JsonBytes::Base64)) {
                let bytes =
                    values.map(|(text, metadata)| text.map(|text| column.decode_value(text, metadata)).transpose());
                arrays[index] = replace_values(&arrays[index], bytes.collect::<Result<_, _>>()?)?;
                fields[index] = retype_field(&fields[index], &arrays[index]);
            }
        }
        let schema = Schema::new(fields).with_metadata(batch.schema_ref().metadata().clone());
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(schema.into(), arrays, &options)?)
    }

    fn classify_rows(&self, batch: &RecordBatch) -> Vec<RowMetadata> {
        let mut rows = vec![RowMetadata::Absent; batch.num_rows()];
        let find_non_null_columns = |names: &[&str]| -> Vec<_> {
            let columns = names.iter().filter_map(|name| batch.column_by_name(name));
            columns.filter(|column| column.logical_null_count() < column.len()).collect()
        };
        for &(layout, has_nullable_columns) in &self.layouts {
            let (read_only, required) =
                (find_non_null_columns(layout.read_only), find_non_null_columns(layout.required));
            if read_only.is_empty() {
                continue;
            }
            let has_every_column = has_nullable_columns && required.len() == layout.required.len();
            for (row, metadata) in rows.iter_mut().enumerate() {
                if has_every_column && required.iter().all(|column| column.is_valid(row)) {
                    *metadata = RowMetadata::Complete;
                } else if read_only.iter().any(|column| column.is_valid(row)) {
                    *metadata = RowMetadata::Partial.max(*metadata);
                }
            }
        }
        rows
    }
}

impl ByteColumn {
    fn resolve_encodings<'a>(
        &mut self,
        values: &(impl Iterator<Item = (&'a str, RowMetadata)> + Clone),
    ) -> Result<(), String> {
        for metadata in [RowMetadata::Absent, RowMetadata::Partial, RowMetadata::Complete] {
            let strings = values
                .clone()
                .filter(|&(text, row_metadata)| row_metadata == metadata && !text.is_empty())
                .map(|(text, _)| text);
            if self.encodings[metadata as usize].is_some() || strings.clone().next().is_none() {
                continue;
            }
            let decoded: Option<Vec<_>> = strings.clone().map(|text| BASE64_STANDARD.decode(text).ok()).collect();
            let looks_encoded = || {
                strings.clone().any(|text| text.contains(['=', '+', '/']) || text.contains("AAA"))
                    || decoded.iter().flatten().all(|bytes| str::from_utf8(bytes).is_ok())
            };
            self.encodings[metadata as usize] = Some(match metadata {
                _ if decoded.is_none() => JsonBytes::Text,
                RowMetadata::Complete if !self.is_inferred || looks_encoded() => JsonBytes::Base64,
                RowMetadata::Absent if !looks_encoded() => JsonBytes::Text,
                _ => {
                    return Err(format!(
                        "`{}` could be text or base64; set the option `jsonBytes` to `text` or `base64`",
                        self.name
                    ));
                }
            });
        }
        Ok(())
    }

    fn decode_value<'a>(&self, text: &'a str, metadata: RowMetadata) -> Result<Cow<'a, [u8]>, String> {
        if self.encodings[metadata as usize] != Some(JsonBytes::Base64) {
            return Ok(text.as_bytes().into());
        }
        BASE64_STANDARD.decode(text).map(Cow::Owned).map_err(|_| {
            format!(
                "column `{}`: {:?} is not base64, unlike the first rows; set the option `jsonBytes` to `text` if the values are not encoded",
                self.name,
                text.chars().take(60).collect::<String>()
            )
        })
    }
}

/// Repeats the metadata of a row for each of its headers, if `column` is a list of them.
fn expand_to_values<'a>(column: &ArrayRef, rows: &'a [RowMetadata]) -> Cow<'a, [RowMetadata]> {
    let Some(list) = column.as_list_opt::<i32>() else { return rows.into() };
    let mut values = vec![RowMetadata::Absent; list.values().len()];
    for (range, &metadata) in list.offsets().windows(2).zip(rows) {
        values[range[0].unsigned_abs() as usize..range[1].unsigned_abs() as usize].fill(metadata);
    }
    values.into()
}

/// Returns the strings of `column`, or the header values if it is a list of headers.
fn get_strings(column: &ArrayRef) -> Option<&StringArray> {
    let values = column.as_list_opt::<i32>().and_then(|list| list.values().as_struct_opt()?.columns().get(1));
    values.unwrap_or(column).as_string_opt()
}

fn retype_field(field: &Field, column: &dyn Array) -> Arc<Field> {
    field.clone().with_data_type(column.data_type().clone()).into()
}

/// Returns `column` with the result of [`get_strings`] replaced by `values`.
fn replace_values(column: &ArrayRef, values: BinaryArray) -> Result<ArrayRef, Cause> {
    let DataType::List(item) = column.data_type() else { return Ok(Arc::new(values)) };
    let list = column.as_list::<i32>();
    let (fields, mut children, nulls) = list.values().as_struct().clone().into_parts();
    children[1] = Arc::new(values);
    let pairs =
        StructArray::try_new([fields[0].clone(), retype_field(&fields[1], &children[1])].into(), children, nulls)?;
    let list: Result<_, ArrowError> =
        ListArray::try_new(retype_field(item, &pairs), list.offsets().clone(), Arc::new(pairs), list.nulls().cloned());
    Ok(Arc::new(list?))
}
