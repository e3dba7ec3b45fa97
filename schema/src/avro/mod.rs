//! Avro schemas.

pub(crate) mod derive;
pub(crate) mod idl;
pub(crate) mod link;
mod parse;
mod print;

use std::sync::Arc;

use apache_avro::rabin::Rabin;
use digest::Digest;
pub(crate) use parse::{COLUMN_ATTRIBUTE, Dialect, parse};

use crate::{DeriveOptions, Format, Result, SchemaError, WireSchema, definition::Definition, from_arrow, json::Json};

/// An Avro schema. It accepts every schema that Pulsar and the registries accept, including invalid names, invalid defaults and forward references.
///
/// ```
/// use colstream_schema::AvroSchema;
///
/// let schema = AvroSchema::parse(r#"{"type": "array", "items": {"type": "long"}}"#)?;
/// assert_eq!(schema.canonical_form(), r#"{"type":"array","items":"long"}"#);
/// # Ok::<(), colstream_schema::SchemaError>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct AvroSchema {
    text: Arc<str>,
    definition: Arc<Definition>,
    connect_types: bool,
    read_offset: usize,
}

impl AvroSchema {
    /// Parses a schema.
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_with_dialect(text.trim_start_matches('\u{feff}').into(), false)
    }

    /// Parses a schema that uses named types from `references`, which may be in any order.
    pub fn parse_with_references(text: &str, references: &[&str]) -> Result<Self> {
        let references = references.iter().map(|text| Json::parse(text)).collect::<Result<Vec<_>>>()?;
        Self::parse(&parse::inline_references(Json::parse(text)?, &references)?.to_string())
    }

    fn parse_with_dialect(text: Arc<str>, connect_types: bool) -> Result<Self> {
        let definition = parse(&Json::parse(&text)?, Dialect { connect_types, ..Dialect::default() })?;
        Ok(Self { text, definition: definition.into(), connect_types, read_offset: 0 })
    }

    /// Calls [`WireSchema::derive`] for the Avro format.
    pub fn from_arrow(schema: &arrow_schema::Schema) -> Result<Self> {
        match WireSchema::derive(schema, DeriveOptions::default().with_format(Format::Avro))? {
            WireSchema::Avro(avro) => Ok(avro),
            _ => unreachable!("`derive` returns a schema of the requested format"),
        }
    }

    /// Derives the schema of messages that are each one value of `data_type`, with no enclosing record.
    pub(crate) fn for_value(data_type: &arrow_schema::DataType) -> Result<Self> {
        let field = arrow_schema::Field::new("value", data_type.clone(), false);
        let record = derive::derive_schema(&from_arrow::convert_fields(&[field.into()])?)?;
        Self::parse(
            &record.get_items("fields").first().and_then(|field| field.get("type")).unwrap_or(&record).to_string(),
        )
    }

    pub(crate) fn derive(definition: &Definition) -> Result<Self> {
        Self::parse(&derive::derive_schema(definition)?.to_string())
    }

    /// Returns the schema with `connect.name` interpreted as a logical type.
    pub(crate) fn with_connect_types(&self) -> Result<Self> {
        Ok(Self { read_offset: self.read_offset, ..Self::parse_with_dialect(self.text.clone(), true)? })
    }

    pub(crate) fn has_connect_types(&self) -> bool {
        self.connect_types
    }

    pub(crate) fn with_read_offset(self, read_offset: usize) -> Self {
        Self { read_offset, ..self }
    }

    /// Returns the number of bytes that precede the value in each message: Pulsar's `__AVRO_READ_OFFSET__`.
    pub fn read_offset(&self) -> usize {
        self.read_offset
    }

    /// Returns the schema text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Returns the type graph.
    #[doc(hidden)]
    pub fn definition(&self) -> &Arc<Definition> {
        &self.definition
    }

    /// Returns the Parsing Canonical Form.
    pub fn canonical_form(&self) -> String {
        print::format_schema(&self.definition, print::Style::Canonical).to_string()
    }

    /// Returns the CRC-64-AVRO of the canonical form, which identifies the schema in single-object encoding.
    pub fn fingerprint(&self) -> u64 {
        u64::from_le_bytes(Rabin::digest(self.canonical_form()).into())
    }
}

impl TryFrom<&apache_avro::Schema> for AvroSchema {
    type Error = SchemaError;

    fn try_from(schema: &apache_avro::Schema) -> Result<Self> {
        Self::parse(&serde_json::to_string(schema).map_err(|error| SchemaError::invalid(&error).with_source(error))?)
    }
}

/// apache-avro is stricter than the servers, so this converts to a schema with the same binary encoding that it accepts:
/// invalid defaults are removed, and an invalid character in a name becomes `_x<hexadecimal code point>_`.
impl TryFrom<&AvroSchema> for apache_avro::Schema {
    type Error = SchemaError;

    fn try_from(schema: &AvroSchema) -> Result<Self> {
        let base_schema = AvroSchema::parse(&schema.text)?;
        let try_convert = |defaults| {
            let json = print::format_schema(&base_schema.definition, print::Style::Strict { defaults });
            Self::parse(print::to_serde(&json))
        };
        try_convert(true).or_else(|_| try_convert(false)).map_err(|error| {
            SchemaError::invalid(format!("apache-avro rejected the schema: {error}")).with_source(error)
        })
    }
}
