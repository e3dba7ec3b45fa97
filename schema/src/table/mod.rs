//! The output schema: the columns that one or more wire schemas map to.

mod column;
mod event_types;
pub(crate) mod matching;
mod merge;
mod options;
mod project;
mod row_types;
mod unroll;
mod widen;

use std::collections::HashMap;

use arrow_schema::{Field, Fields, Schema};
pub use column::{Column, ColumnType};
pub use event_types::{EventType, TypeIdentity};
pub use options::{TableOptions, WideDecimals};
pub use row_types::RowTypes;

use crate::{Format, JsonSchema, Options, Result, SchemaError, WireSchema, json::Json, pulsar};

const FORMAT_KEY: &str = "colstream.format";
const SCHEMA_KEY: &str = "colstream.schema";
const OPTIONS_KEY: &str = "colstream.options";

/// An output schema: the columns that messages are decoded into.
///
/// ```
/// use colstream_schema::{Table, TableOptions, WireSchema};
///
/// let text = r#"{"type":"object","properties":{"id":{"type":"integer"},"city":{"type":"string"}}}"#;
/// let table = Table::new(&WireSchema::parse(text, None)?, &TableOptions::default())?;
/// assert_eq!(table.select(&["city"])?.arrow_schema().fields().len(), 1);
/// # Ok::<(), colstream_schema::SchemaError>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct Table {
    root: Column,
    /// The latest version, or the reader schema.
    wire: WireSchema,
    options: TableOptions,
    is_reader: bool,
    event_types: Vec<EventType>,
}

impl Table {
    /// Creates the output schema for one wire schema.
    pub fn new(schema: &WireSchema, options: &TableOptions) -> Result<Self> {
        options.check()?;
        let wire = schema.with_options(options)?;
        let root = unroll::expand_root(&wire, options)?;
        Ok(Self { root, wire, options: options.clone(), is_reader: false, event_types: Vec::new() })
    }

    /// Creates the output schema for a reader schema, which drops other fields and may narrow a type if each value is in range.
    pub fn for_reader(schema: &WireSchema, options: &TableOptions) -> Result<Self> {
        Ok(Self { is_reader: true, ..Self::new(schema, options)? })
    }

    /// Merges several versions, oldest first. Each has a label for error messages.
    ///
    /// The result is the latest version, with the fields that only earlier versions have added as nullable columns.
    pub fn for_versions(versions: &[(String, WireSchema)], options: &TableOptions) -> Result<Self> {
        let ((latest_label, latest), earlier) =
            versions.split_last().ok_or_else(|| SchemaError::option("at least one schema version is required"))?;
        let mut table = Self::new(latest, options)?;
        for (index, (label, schema)) in earlier.iter().enumerate().rev() {
            let older = Self::new(schema, options)?.root;
            let Err(error) = merge::merge(&mut table.root, &older) else { continue };
            // The conflict may be with a field that the latest version no longer has.
            let conflicts = |schema| {
                Self::new(schema, options).is_ok_and(|mut newer| merge::merge(&mut newer.root, &older).is_err())
            };
            let conflicting = versions[index + 1..].iter().rfind(|(_, schema)| conflicts(schema));
            let newer_label = conflicting.map_or(latest_label, |(label, _)| label);
            let remedy = "specify a `readerSchema` that can read both, or read them separately";
            return Err(error.wrap(|error| format!("{label} and {newer_label} are incompatible: {error}; {remedy}")));
        }
        if options.wide_decimals == WideDecimals::Text {
            widen::convert_wide_decimals(&mut table.root);
        }
        Ok(table)
    }

    /// Creates an output schema from `columns`, for rows that no single wire schema describes.
    pub fn from_columns(columns: Vec<Column>, options: &TableOptions) -> Self {
        let root = Column::new("value", ColumnType::Struct(columns));
        Self { root, wire: WireSchema::Bytes, options: options.clone(), is_reader: false, event_types: Vec::new() }
    }

    /// Creates the output schema for JSON objects with these Arrow fields.
    pub fn from_fields(fields: impl Into<Fields>) -> Result<Self> {
        Self::new(&WireSchema::Json(JsonSchema::from_arrow(&Schema::new(fields))?), &TableOptions::default())
    }

    /// Replaces each column with the column of the same name in `overrides`, if there is one.
    #[must_use]
    pub fn with_types_from(&self, overrides: &Self) -> Self {
        let select_column = |column: &Column| {
            overrides.columns().iter().find(|other| other.name == column.name).unwrap_or(column).clone()
        };
        Self::from_columns(self.columns().iter().map(select_column).collect(), &overrides.options)
    }

    /// Projects the columns at `paths`, in that order. A nested column is written `a.b`, also inside lists and maps.
    pub fn select<S: AsRef<str>>(&self, paths: &[S]) -> Result<Self> {
        let paths: Vec<_> = paths.iter().map(AsRef::as_ref).collect();
        let mut root = self.root.clone();
        if self.is_flat() {
            project::project_column(&mut root, &paths)?;
        } else {
            let mut outer = Column::new("", ColumnType::Struct(vec![root]));
            project::project_column(&mut outer, &paths)?;
            root = outer.children().first().cloned().ok_or_else(|| SchemaError::option("no column was selected"))?;
        }
        Ok(Self { root, ..self.clone() })
    }

    /// Returns the column of an entire message, which is named `value`.
    pub fn root(&self) -> &Column {
        &self.root
    }

    /// Returns true if a message is a record whose fields are the top-level columns.
    pub fn is_flat(&self) -> bool {
        matches!(self.root.column_type, ColumnType::Struct(_)) && !self.root.nullable
    }

    /// Returns the top-level columns.
    pub fn columns(&self) -> &[Column] {
        if self.is_flat() { self.root.children() } else { std::slice::from_ref(&self.root) }
    }

    /// Returns the latest version, or the reader schema.
    pub fn wire_schema(&self) -> &WireSchema {
        &self.wire
    }

    /// Returns the options that it was created with.
    pub fn options(&self) -> &TableOptions {
        &self.options
    }

    pub(crate) fn is_reader(&self) -> bool {
        self.is_reader
    }

    /// Returns the Arrow schema. Its metadata stores the wire schema, for [`WireSchema::from_schema_metadata`].
    pub fn arrow_schema(&self) -> Schema {
        let mut metadata = HashMap::new();
        if !self.event_types.is_empty() {
            metadata.insert(event_types::TYPES_KEY.to_owned(), EventType::format_metadata(&self.event_types));
        } else if matches!(&self.wire, WireSchema::Json(schema) if schema.text().is_none()) {
            metadata.insert(FORMAT_KEY.to_owned(), Format::Json.name().to_owned());
        } else if let Some((format, text)) = self.wire.to_text() {
            if let Some(format) = format {
                metadata.insert(FORMAT_KEY.to_owned(), format.name().to_owned());
            }
            metadata.insert(SCHEMA_KEY.to_owned(), text);
            let pairs = self.options.to_pairs();
            if !pairs.is_empty() {
                let options = Json::object(pairs.into_iter().map(|(name, value)| (name, Json::Text(value))));
                metadata.insert(OPTIONS_KEY.to_owned(), options.to_string());
            }
        }
        Schema::new(self.columns().iter().map(Column::field).collect::<Vec<_>>()).with_metadata(metadata)
    }
}

impl WireSchema {
    /// Returns true if the columns of `schema` were inferred from JSON messages.
    pub fn is_inferred(schema: &Schema) -> bool {
        let metadata = schema.metadata();
        metadata.get(FORMAT_KEY).is_some_and(|name| name == Format::Json.name()) && metadata.get(SCHEMA_KEY).is_none()
    }

    /// Returns the wire schema that rows were decoded with, if their payload columns still match it.
    pub fn from_schema_metadata(schema: &Schema) -> Option<Self> {
        let metadata = schema.metadata();
        let format =
            metadata.get(FORMAT_KEY).and_then(|name| Format::ALL.into_iter().find(|format| format.name() == name));
        let wire = Self::parse(metadata.get(SCHEMA_KEY)?, format).ok()?;
        let pairs = match metadata.get(OPTIONS_KEY) {
            Some(text) => Json::parse(text).ok()?,
            None => Json::Null,
        };
        let mut options: Options =
            pairs.members().iter().map(|(name, value)| (name, value.as_str().unwrap_or_default())).collect();
        let table = Table::new(&wire, &TableOptions::from_options(&mut options).ok()?).ok()?;
        let payload: Vec<_> = schema.fields().iter().filter(|field| !pulsar::is_reserved(field.name())).collect();
        // Malformed messages and tombstones make the top-level columns nullable, so nullability is not compared.
        let is_same_column = |expected: &Field, actual: &Field| {
            expected.name() == actual.name() && expected.data_type() == actual.data_type()
        };
        let columns = table.columns();
        (columns.len() == payload.len()
            && columns.iter().zip(payload).all(|(column, field)| is_same_column(&column.field(), field)))
        .then_some(table.wire)
    }
}
