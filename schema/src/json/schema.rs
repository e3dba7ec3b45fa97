//! The schema of JSON messages, in any of the four supported dialects.

use std::sync::Arc;

use super::{Json, connect, json_schema, link};
use crate::{AvroSchema, Result, SchemaError, Table, avro, definition::Definition, from_arrow, imports::Imports};

/// The schema of JSON messages: a Pulsar definition, a JSON Schema, a Connect schema or Arrow fields.
///
/// ```
/// use colstream_schema::JsonSchema;
///
/// let schema = JsonSchema::parse("type: object\nproperties:\n  id: {type: integer}")?;
/// assert!(schema.is_json_schema());
/// # Ok::<(), colstream_schema::SchemaError>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct JsonSchema {
    definition: Arc<Definition>,
    dialect: Dialect,
}

#[derive(Debug, Clone, PartialEq)]
enum Dialect {
    Pulsar(Arc<str>),
    JsonSchema(Arc<str>),
    Connect(Arc<str>),
    Arrow,
}

impl JsonSchema {
    /// Parses a Pulsar JSON definition, a JSON Schema (in JSON or YAML) or a Connect schema, detecting the dialect.
    pub fn parse(text: &str) -> Result<Self> {
        let json = Json::parse_or_yaml(text)?;
        if connect::is_schema(&json) {
            Self::from_connect(text)
        } else if json_schema::is_schema(&json) {
            Self::from_json_schema(text, &[])
        } else {
            Self::from_pulsar_definition(text)
        }
    }

    /// Parses the definition of a Pulsar JSON topic, which is an Avro schema.
    pub fn from_pulsar_definition(text: &str) -> Result<Self> {
        let avro_dialect = avro::Dialect { java_dates: true, ..avro::Dialect::default() };
        let definition = avro::parse(&Json::parse(text)?, avro_dialect)?;
        Ok(Self { definition: definition.into(), dialect: Dialect::Pulsar(text.into()) })
    }

    /// Returns the schema with `connect.name` in a Pulsar definition interpreted as a logical type.
    pub(crate) fn with_connect_types(&self) -> Result<Self> {
        let Dialect::Pulsar(text) = &self.dialect else { return Ok(self.clone()) };
        let definition = avro::parse(&Json::parse(text)?, avro::Dialect { java_dates: true, connect_types: true })?;
        Ok(Self { definition: definition.into(), ..self.clone() })
    }

    /// Parses a JSON Schema. `references` has the name and the text of each document that a `$ref` refers to.
    pub fn from_json_schema(text: &str, references: &[(&str, &str)]) -> Result<Self> {
        Self::from_document(&json_schema::bundle(text, references)?, Imports::empty())
    }

    /// Parses a JSON Schema. Its text is that of `document`, unless a `$ref` refers to a file.
    pub(crate) fn from_document(document: &Json, imports: Imports<'_>) -> Result<Self> {
        let linked = link::link(document.clone(), imports)?;
        let definition = json_schema::parse(&linked)?;
        let text = if linked.uses_files { &linked.json } else { document }.to_string();
        Ok(Self { definition: definition.into(), dialect: Dialect::JsonSchema(text.into()) })
    }

    /// Parses the `schema` member of a Kafka Connect envelope.
    pub fn from_connect(text: &str) -> Result<Self> {
        let definition = connect::parse(&Json::parse(text)?)?;
        Ok(Self { definition: definition.into(), dialect: Dialect::Connect(text.into()) })
    }

    /// Creates the schema of objects with the fields of `schema`.
    ///
    /// Columns that were inferred from JSON are encoded as their original values, according to their field metadata.
    pub fn from_arrow(schema: &arrow_schema::Schema) -> Result<Self> {
        Self::for_value(&arrow_schema::Field::new_struct("value", schema.fields().clone(), false))
    }

    /// Creates the schema of messages that are each one value of `column`.
    pub fn for_value(column: &arrow_schema::Field) -> Result<Self> {
        let definition = from_arrow::convert_json_field(column)?.with_intervals_as_records();
        Ok(Self { definition: definition.into(), dialect: Dialect::Arrow })
    }

    /// Creates the schema for printing rows: one key for each column, with JSON text printed as a string.
    pub fn for_printing(schema: &arrow_schema::Schema) -> Result<Self> {
        Ok(Self {
            definition: from_arrow::convert_fields(schema.fields())?.with_intervals_as_records().into(),
            dialect: Dialect::Arrow,
        })
    }

    /// Derives a JSON Schema document with one property for each column of `payload`.
    pub(crate) fn derive_json_schema(payload: &arrow_schema::Schema) -> Result<Self> {
        let definition = from_arrow::convert_fields(payload.fields())?;
        Self::from_json_schema(
            &super::describe::derive_document(&definition.with_intervals_as_records()).to_string(),
            &[],
        )
    }

    /// Returns true if the dialect is JSON Schema.
    pub fn is_json_schema(&self) -> bool {
        matches!(self.dialect, Dialect::JsonSchema(_))
    }

    /// Creates the schema of objects that are rows of `table`, with its defaults.
    pub fn for_rows(table: &Table) -> Result<Self> {
        Ok(Self {
            definition: from_arrow::convert_columns(table.columns())?.with_intervals_as_records().into(),
            dialect: Dialect::Arrow,
        })
    }

    /// Returns the type graph.
    #[doc(hidden)]
    pub fn definition(&self) -> &Arc<Definition> {
        &self.definition
    }

    /// Returns the schema text, or `None` if the schema was created from Arrow.
    pub fn text(&self) -> Option<&str> {
        match &self.dialect {
            Dialect::Pulsar(text) | Dialect::JsonSchema(text) | Dialect::Connect(text) => Some(text),
            Dialect::Arrow => None,
        }
    }

    /// Returns true if it is the definition of a Pulsar JSON topic.
    pub fn is_pulsar_definition(&self) -> bool {
        matches!(self.dialect, Dialect::Pulsar(_))
    }

    /// Returns the Avro definition that Pulsar stores for these messages.
    pub(crate) fn pulsar_definition(&self) -> Result<String> {
        match &self.dialect {
            Dialect::Pulsar(text) => Ok(text.to_string()),
            Dialect::Arrow => Ok(AvroSchema::derive(&self.definition)?.text().to_owned()),
            _ => Err(SchemaError::invalid(
                "Pulsar describes JSON with an Avro schema, not a JSON Schema or a Connect schema; specify an Avro schema",
            )),
        }
    }
}
