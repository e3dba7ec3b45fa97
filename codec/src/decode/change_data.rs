//! Flattens change events into the rows of their source table.

use arrow_array::{Array, ArrayRef, BooleanArray, StructArray, cast::AsArray, new_null_array};
use arrow_schema::Fields;
use colstream_schema::{Column, ColumnType, Table, WireSchema, pulsar};

use super::{DecodeOptions, Mode, projection::project};
use crate::{CodecError, Result};

/// The format of the change events that are flattened into rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cdc {
    /// Debezium's envelope. A row has the columns of `after`, or of `before` for a delete, then `__op` and `__source`.
    Debezium,
}

impl Cdc {
    /// Returns the value of the option `cdc`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Debezium => "debezium",
        }
    }
}

const BEFORE: &str = "before";
const AFTER: &str = "after";
const OPERATION: &str = "op";
const SOURCE: &str = "source";
const DELETE: &str = "d";
/// The field of a Pulsar key-value pair that contains the envelope.
const PAIR_VALUE: &str = "value";
/// The output columns that are not part of the row, and the envelope field of each.
const EVENT_COLUMNS: [(&str, &str); 2] = [("__op", OPERATION), ("__source", SOURCE)];

/// Returns the envelope columns to decode from `table`, and the output schema of the flattened rows.
pub(super) fn build_schemas(table: Table, options: &DecodeOptions) -> Result<(Table, Table)> {
    let is_pair = matches!(table.wire_schema(), WireSchema::KeyValue(_));
    let envelope = match find_column(table.columns(), PAIR_VALUE) {
        Some(value) if is_pair => value.children(),
        _ => table.columns(),
    };
    let rows = Table::from_columns(create_row_columns(envelope)?, &options.table);
    let Some(paths) = &options.columns else { return Ok((table, rows)) };
    let paths: Vec<_> = paths.iter().filter(|path| *path != pulsar::UNKNOWN).collect();
    let rows = rows.select(&paths)?;
    // The set of malformed messages must not depend on the projection, so the lenient modes decode every column.
    if options.mode != Mode::FailFast {
        return Ok((table, rows));
    }
    let mut envelope_paths = vec![OPERATION.to_owned()];
    for path in paths {
        let (name, rest) = path.split_at(path.find('.').unwrap_or(path.len()));
        match find_envelope_field(name) {
            Some(field) => envelope_paths.push(format!("{field}{rest}")),
            None => envelope_paths.extend([BEFORE, AFTER].map(|image| format!("{image}.{path}"))),
        }
    }
    if is_pair {
        envelope_paths.iter_mut().for_each(|path| *path = format!("{PAIR_VALUE}.{path}"));
    }
    Ok((table.select(&envelope_paths)?, rows))
}

fn find_column<'a>(columns: &'a [Column], name: &str) -> Option<&'a Column> {
    columns.iter().find(|column| column.name == name)
}

fn find_envelope_field(column_name: &str) -> Option<&'static str> {
    EVENT_COLUMNS.iter().find(|(name, _)| *name == column_name).map(|&(_, field)| field)
}

/// Every column is nullable, because a truncate event has no row and the row of a delete may have only its key.
fn create_row_columns(envelope: &[Column]) -> Result<Vec<Column>> {
    let require_field = |name: &str, expected: &str, is_valid: fn(&ColumnType) -> bool| {
        find_column(envelope, name).filter(|column| is_valid(&column.column_type)).ok_or_else(|| {
            CodecError::config(format_args!(
                "`cdc=debezium` requires Debezium's envelope, but the value has no {expected} `{name}`; \
                 if the value is not decoded, set its format or `schema.registry.url`, and if it is already flat, remove `cdc`"
            ))
        })
    };
    let is_record = |column_type: &ColumnType| matches!(column_type, ColumnType::Struct(_));
    let after = require_field(AFTER, "record", is_record)?;
    if require_field(BEFORE, "record", is_record)?.field().data_type() != after.field().data_type() {
        return Err(CodecError::config("`cdc=debezium` requires `before` and `after` to have the same type"));
    }
    let operation =
        require_field(OPERATION, "string", |ty| matches!(ty, ColumnType::Leaf(scalar) if scalar.is_text()))?;
    let source = require_field(SOURCE, "field", |_| true)?;

    let mut columns = after.children().to_vec();
    for ((name, _), field) in EVENT_COLUMNS.into_iter().zip([operation, source]) {
        if find_column(&columns, name).is_some() {
            return Err(CodecError::config(format_args!(
                "the table has a column `{name}`, which `cdc=debezium` also adds; rename it with an alias in a `readerSchema`, or read without `cdc`"
            )));
        }
        let mut column = field.clone();
        name.clone_into(&mut column.name);
        columns.push(column);
    }
    columns.iter_mut().for_each(|column| column.nullable = true);
    Ok(columns)
}

/// Returns the columns `output` of the rows, given the top-level columns `decoded` of the events.
pub(super) fn flatten(decoded: &StructArray, output: &Fields) -> Result<Vec<ArrayRef>> {
    let envelope = match decoded.column_by_name(OPERATION) {
        Some(_) => decoded,
        None => get_field(decoded, PAIR_VALUE).as_struct(),
    };
    let mut selection = None;
    let mut columns = Vec::with_capacity(output.len());
    for field in output {
        if let Some(name) = find_envelope_field(field.name()) {
            columns.push(apply_parent_nulls(project(get_field(envelope, name), field.data_type())?, envelope)?);
            continue;
        }
        let images = [AFTER, BEFORE].map(|name| get_field(envelope, name).as_struct());
        let [after, before] = images.map(|image| project(get_field(image, field.name()), field.data_type()));
        columns.push(match selection.get_or_insert_with(|| select_images(envelope, images)) {
            Selection::After => after?,
            Selection::Indexes(indexes) => {
                let null = new_null_array(field.data_type(), 1);
                arrow_select::interleave::interleave(&[&after?, &before?, &null], indexes)?
            }
        });
    }
    Ok(columns)
}

fn get_field<'a>(array: &'a StructArray, name: &str) -> &'a ArrayRef {
    array.column_by_name(name).expect("`build_schemas` selects every field that the output needs")
}

/// A required field has no nulls of its own where its parent is null.
fn apply_parent_nulls(array: ArrayRef, parent: &StructArray) -> Result<ArrayRef> {
    match parent.nulls() {
        Some(nulls) => Ok(arrow_select::nullif::nullif(&array, &BooleanArray::from(!nulls.inner()))?),
        None => Ok(array),
    }
}

/// The source of each row.
enum Selection {
    /// Every row is `after`.
    After,
    /// For each row, the array (`after`, `before` or a single null) and the index in it.
    Indexes(Vec<(usize, usize)>),
}

fn select_images(envelope: &StructArray, images: [&StructArray; 2]) -> Selection {
    let operations = get_field(envelope, OPERATION).as_string::<i32>();
    let is_delete = |row| operations.value(row) == DELETE;
    let rows = 0..envelope.len();
    if envelope.null_count() == 0 && images[0].null_count() == 0 && !rows.clone().any(is_delete) {
        return Selection::After;
    }
    let select = |row| {
        let image = usize::from(is_delete(row));
        if envelope.is_valid(row) && images[image].is_valid(row) { (image, row) } else { (images.len(), 0) }
    };
    Selection::Indexes(rows.map(select).collect())
}
