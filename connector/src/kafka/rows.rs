//! The columns that a Kafka sink accepts.

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, Schema};
use colstream_engine::{KeyValuePair, ValueLayout, bail};
use colstream_schema::{RowTypes, Table, TableOptions, pulsar};

use super::{encoding::EncoderFactory, layout::create_spark_layout};
use crate::Result;

/// Spark's name of each metadata column, and its reserved name.
const RESERVED_NAMES: [(&str, &str); 5] = [
    ("key", pulsar::KEY),
    ("topic", pulsar::TOPIC),
    ("partition", pulsar::PARTITION),
    ("timestamp", pulsar::EVENT_TIME),
    ("headers", pulsar::HEADERS),
];

/// Returns Spark's layout if the rows have `value` and otherwise only metadata. [`normalize_columns`] preserves that.
pub(super) fn detect_layout(schema: &Schema) -> ValueLayout {
    let is_spark_column = |name: &str| {
        matches!(name, "value" | "offset" | "timestampType")
            || pulsar::is_reserved(name)
            || RESERVED_NAMES.iter().any(|&(spark_name, _)| spark_name == name)
    };
    let is_nested =
        schema.fields().find("value").is_some() && schema.fields().iter().all(|field| is_spark_column(field.name()));
    if is_nested { ValueLayout::Nested } else { ValueLayout::Flat }
}

/// In the result, `__partition` is the target partition. In `batch` it is the source partition, and is dropped.
pub(super) fn normalize_columns(batch: &RecordBatch, layout: ValueLayout) -> Result<RecordBatch> {
    let is_flat = layout == ValueLayout::Flat;
    let mut columns = Vec::new();
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let reserved_name = RESERVED_NAMES.iter().find(|(spark_name, _)| spark_name == field.name());
        let name = match (field.name().as_str(), reserved_name) {
            (pulsar::PARTITION, _) => continue,
            (name, _) if is_flat || name == "value" || pulsar::is_reserved(name) => name,
            ("offset" | "timestampType", _) => continue,
            (name, Some((_, reserved))) if name != "partition" && batch.column_by_name(reserved).is_some() => {
                bail!(InvalidRow, "the rows have both `{name}` and `{reserved}`; remove one")
            }
            (_, Some((_, reserved))) => reserved,
            (name, None) => bail!(
                InvalidRow,
                "the column `{name}` would not be written; move it into `value`, or set `layout=flat` to write the columns as the value's fields"
            ),
        };
        columns.push((Field::clone(field).with_name(name), column.clone()));
    }
    if !is_flat && batch.column_by_name("value").is_none() {
        bail!(InvalidRow, "the rows have no column `value`; add it, or set `layout=flat`");
    }
    build_batch(columns, batch.schema_ref())
}

/// Returns the types by which text input is parsed. `tables` has the columns of a key or a value that has a schema.
pub(super) fn build_row_types(
    tables: &KeyValuePair<Option<Table>>,
    layout: ValueLayout,
    value_factory: &EncoderFactory,
) -> Result<RowTypes> {
    let is_flat = layout == ValueLayout::Flat;
    let is_value_raw = tables.value.is_none() && value_factory.is_raw();
    let to_column = |table: &Table, name: &str| {
        let mut column = table.root().clone();
        name.clone_into(&mut column.name);
        column.nullable = true;
        column
    };
    let mut columns = Vec::new();
    let mut byte_columns = vec![pulsar::HEADERS];
    match &tables.key {
        Some(table) => columns.push(to_column(table, if is_flat { pulsar::KEY } else { "key" })),
        None if is_flat => byte_columns.push(pulsar::KEY),
        None => byte_columns.extend([pulsar::KEY, "key"]),
    }
    if is_value_raw {
        byte_columns.push("value");
    }
    if !is_flat {
        byte_columns.push("headers");
        let mut fields = build_text_metadata_fields();
        fields.retain(|field| field.name() != "key" || tables.key.is_none());
        if is_value_raw {
            fields.push(Field::new("value", DataType::Utf8, true));
        }
        columns.extend_from_slice(Table::from_fields(fields)?.columns());
    }
    match &tables.value {
        Some(table) if is_flat => columns.extend_from_slice(table.columns()),
        Some(table) if !value_factory.evolves_schema => columns.push(to_column(table, "value")),
        _ => {}
    }
    let options = tables.value.as_ref().map_or_else(TableOptions::default, |table| table.options().clone());
    Ok(RowTypes {
        is_open: !is_flat || tables.value.is_none() || value_factory.evolves_schema,
        table: Table::from_columns(columns, &options),
        byte_columns,
    })
}

/// Returns Spark's metadata columns, with strings for bytes and timestamps.
fn build_text_metadata_fields() -> Vec<Field> {
    let header = DataType::Struct(["key", "value"].map(|name| Field::new(name, DataType::Utf8, true)).to_vec().into());
    let convert = |field: Field| match field.name().as_str() {
        "key" | "timestamp" => field.with_data_type(DataType::Utf8),
        "headers" => field.with_data_type(DataType::new_list(header.clone(), true)),
        _ => field,
    };
    create_spark_layout(true).metadata_columns().iter().map(|(field, _)| convert(Field::clone(field))).collect()
}

/// Returns a batch of `columns` with the metadata of `source_schema`.
pub(super) fn build_batch(columns: Vec<(Field, ArrayRef)>, source_schema: &Schema) -> Result<RecordBatch> {
    let (fields, arrays): (Vec<_>, _) = columns.into_iter().unzip();
    Ok(RecordBatch::try_new(Schema::new(fields).with_metadata(source_schema.metadata().clone()).into(), arrays)?)
}
