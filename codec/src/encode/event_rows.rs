//! Encodes rows that have several event types, each with the schema of its type.

use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, BooleanArray, LargeBinaryArray, RecordBatch, StructArray, builder::LargeBinaryBuilder,
    cast::AsArray,
};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::{DataType, Field, Schema};
use arrow_select::nullif::nullif;
use colstream_schema::{DeriveOptions, EventType, Remedy, Scalar, WireSchema, json::Markers, pulsar};

use super::{Encoded, Encoder, Metadata, metadata, retype::retype_inferred};
use crate::{CodecError, Result};

/// A batch with the column `__type` and one nullable struct for each type, as a read of several event types returns it.
///
/// These columns may also be the fields of one struct named `value`.
#[derive(Debug)]
pub struct EventRows {
    types: Vec<EventColumn>,
    column_names: Vec<String>,
    /// The index in `types` of each row. It is `None` for a tombstone.
    type_indexes: Vec<Option<usize>>,
    metadata: Metadata,
    unknown: Option<ArrayRef>,
    /// Whether the column types were inferred from JSON lines.
    is_inferred: bool,
}

/// The rows of one type in [`EventRows`].
#[derive(Debug)]
pub struct EventColumn {
    name: String,
    field: Field,
    values: ArrayRef,
}

impl EventColumn {
    /// Returns the full name of the type.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns its column, with the metadata that holds its source schema.
    pub fn field(&self) -> &Field {
        &self.field
    }

    /// Returns the source schema of the type, or else derives a record with its name.
    pub fn derive_schema(&self, options: DeriveOptions) -> Result<WireSchema> {
        Ok(WireSchema::derive(&self.field, options)?.with_record_name(&self.name)?)
    }
}

impl EventRows {
    fn has_columns(schema: &Schema) -> bool {
        let payload = get_payload_schema(schema);
        let is_type_column = |field: &Field| match field.data_type() {
            data_type if field.name() == EventType::NAME_COLUMN => {
                Scalar::from_data_type(data_type) == Some(Scalar::Text)
            }
            // Parquet stores a struct without fields as a Boolean.
            DataType::Struct(_) | DataType::Null | DataType::Boolean => true,
            _ => Markers::from_field(field).is_json_text,
        };
        payload.fields().len() > 1
            && payload.fields().find(EventType::NAME_COLUMN).is_some()
            && payload.fields().iter().all(|field| is_type_column(field))
            && WireSchema::from_schema_metadata(&payload).is_none()
    }

    /// Returns true if `batch` has the columns of several event types, and its first `__type` names one of them.
    pub fn matches(batch: &RecordBatch) -> bool {
        if !Self::has_columns(batch.schema_ref()) {
            return false;
        }
        let schema = get_payload_schema(batch.schema_ref());
        let nested = || batch.column_by_name("value")?.as_struct_opt()?.column_by_name(EventType::NAME_COLUMN);
        let names = batch.column_by_name(EventType::NAME_COLUMN).or_else(nested);
        let Some(names) = names.and_then(|names| arrow_cast::cast(names, &DataType::Utf8).ok()) else { return false };
        // The row of a tombstone has a null or an empty name.
        let first_name = names.as_string::<i32>().iter().flatten().find(|name| !name.is_empty());
        first_name.is_none_or(|name| find_column(&schema, name).is_some())
    }

    /// Splits `batch` by type.
    pub fn from_batch(batch: &RecordBatch) -> Result<Self> {
        if !Self::has_columns(batch.schema_ref()) {
            return Err(CodecError::config(
                "there are several message types, so the rows need the column `__type` and one struct column for each; otherwise specify the message type",
            )
            .with_remedy(Some(Remedy::SelectMessageType)));
        }
        let schema = get_payload_schema(batch.schema_ref());
        let (mut payload, metadata, mut present) = metadata::split(batch)?;
        if payload.num_columns() == 1 {
            payload = payload.column(0).as_struct().clone();
            present = NullBuffer::union(present.as_ref(), payload.nulls());
        }
        let names = arrow_cast::cast(payload.column(schema.index_of(EventType::NAME_COLUMN)?), &DataType::Utf8)?;
        let validities: Vec<_> = payload.columns().iter().map(|column| get_validity(column)).collect();
        // The name and the column index of each type.
        let mut types: Vec<(&str, usize)> = Vec::new();
        let mut type_indexes = Vec::with_capacity(batch.num_rows());
        for (row, name) in names.as_string::<i32>().iter().enumerate() {
            if present.as_ref().is_some_and(|present| present.is_null(row)) {
                type_indexes.push(None);
                continue;
            }
            let name = name.ok_or_else(|| reject_row(row, EventType::NAME_COLUMN, "null is not the name of a type"))?;
            let type_index = types.iter().position(|(other, _)| *other == name).unwrap_or(types.len());
            if type_index == types.len() {
                let Some(column_index) = find_column(&schema, name) else {
                    return Err(reject_row(
                        row,
                        EventType::NAME_COLUMN,
                        format_args!("there is no column for `{name}`"),
                    ));
                };
                types.push((name, column_index));
            }
            type_indexes.push(Some(type_index));
        }
        for (column_index, (field, validity)) in schema.fields().iter().zip(&validities).enumerate() {
            let is_wrong = |(row, type_index): &(usize, &Option<usize>)| {
                type_index.is_some_and(|index| validity.value(*row) != (types[index].1 == column_index))
            };
            if field.name() != EventType::NAME_COLUMN
                && let Some((row, _)) = type_indexes.iter().enumerate().find(is_wrong)
            {
                let reason = "exactly the column of the type that `__type` names must be non-null";
                return Err(reject_row(row, field.name(), reason));
            }
        }
        let create_column = |&(name, column_index): &(&str, usize)| {
            let mut values = payload.column(column_index).clone();
            if values.data_type() == &DataType::Boolean {
                values = Arc::new(StructArray::new_empty_fields(values.len(), values.nulls().cloned()));
            }
            let field =
                schema.field(column_index).clone().with_data_type(values.data_type().clone()).with_nullable(true);
            EventColumn { name: name.to_owned(), field: EventType::attach_source_schema(name, field, &schema), values }
        };
        let column_names = schema.fields().iter().map(|field| field.name().clone());
        Ok(Self {
            types: types.iter().map(create_column).collect(),
            column_names: column_names.filter(|name| name != EventType::NAME_COLUMN).collect(),
            type_indexes,
            metadata,
            unknown: batch.column_by_name(pulsar::UNKNOWN).cloned(),
            is_inferred: WireSchema::is_inferred(batch.schema_ref()),
        })
    }

    /// Returns the types that the rows have, in order of their first row.
    pub fn types(&self) -> &[EventColumn] {
        &self.types
    }

    /// Returns the names of all struct columns, including those of the types that no row has.
    pub fn column_names(&self) -> &[String] {
        &self.column_names
    }

    /// Returns the index in [`Self::types`] of each row, or `None` for a tombstone.
    pub fn type_indexes(&self) -> &[Option<usize>] {
        &self.type_indexes
    }

    /// Encodes all rows in order. `get_encoder` returns the encoder for a type.
    pub fn encode(&self, mut get_encoder: impl FnMut(&EventColumn) -> Result<Encoder>) -> Result<Encoded> {
        let mut messages = Vec::new();
        for (type_index, column) in self.types.iter().enumerate() {
            messages.push(self.encode_type(type_index, get_encoder(column)?.with_one_column())?);
        }
        let size = messages.iter().map(|messages| messages.values().len()).sum();
        let mut payloads = LargeBinaryBuilder::with_capacity(self.type_indexes.len(), size);
        for (row, type_index) in self.type_indexes.iter().enumerate() {
            payloads.append_option(type_index.map(|index| messages[index].value(row)));
        }
        Ok(Encoded { payloads: payloads.finish(), metadata: self.metadata.clone() })
    }

    /// Returns one message per row, which is null for the rows of other types.
    fn encode_type(&self, type_index: usize, mut encoder: Encoder) -> Result<LargeBinaryArray> {
        let EventColumn { field, values, .. } = &self.types[type_index];
        let is_other: BooleanArray = self.type_indexes.iter().map(|index| Some(*index != Some(type_index))).collect();
        let mut values = nullif(values, &is_other)?;
        if self.is_inferred {
            values = retype_inferred(field, values, &encoder.schema).map_err(|error| error.in_field(field.name()))?;
        }
        let mut columns = vec![(field.name().as_str(), values)];
        if let Some(unknown) = self.unknown.as_ref().filter(|unknown| unknown.logical_null_count() < unknown.len()) {
            columns.push((pulsar::UNKNOWN, nullif(unknown, &is_other)?));
        }
        Ok(encoder.encode_batch(&RecordBatch::try_from_iter(columns)?)?.payloads)
    }
}

/// Returns the payload columns of `rows`, or the fields of its only one if that is the struct `value`.
fn get_payload_schema(rows: &Schema) -> Schema {
    let fields: Vec<_> = rows.fields().iter().filter(|field| !pulsar::is_reserved(field.name())).cloned().collect();
    if let [only] = &fields[..]
        && let DataType::Struct(children) = only.data_type()
        && only.name() == "value"
    {
        return Schema::new(children.clone()).with_metadata(only.metadata().clone());
    }
    Schema::new(fields).with_metadata(rows.metadata().clone())
}

fn find_column(payload: &Schema, type_name: &str) -> Option<usize> {
    EventType::list_column_names(type_name).iter().rev().find_map(|column| payload.index_of(column).ok())
}

fn get_validity(column: &dyn Array) -> BooleanBuffer {
    column.logical_nulls().map_or_else(|| BooleanBuffer::new_set(column.len()), NullBuffer::into_inner)
}

#[cold]
fn reject_row(row: usize, column: &str, reason: impl std::fmt::Display) -> CodecError {
    CodecError::malformed(reason).in_field(column).at_row(row as u64)
}
