//! The wire schema: the format and type of a topic's messages.

use std::sync::Arc;

use arrow_schema::TimeUnit;

use crate::{
    AvroSchema, IntType, JsonSchema, Result, Scalar, SchemaError, TableOptions, avro,
    definition::{Definition, Leaf, Representation, Type},
    imports::Imports,
    json::{Json, connect, json_schema},
    pulsar::{self, SchemaInfo},
};

/// The format and type of a topic's messages.
///
/// ```
/// use colstream_schema::{Format, WireSchema};
///
/// let schema = WireSchema::parse(r#"{"title":"Order","type":"object"}"#, None)?;
/// assert_eq!(schema.format(), Some(Format::Json));
/// assert_eq!(schema.record_name().as_deref(), Some("Order"));
/// # Ok::<(), colstream_schema::SchemaError>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum WireSchema {
    /// Raw bytes, or no schema.
    Bytes,
    /// One of Pulsar's primitive types.
    Primitive(Primitive),
    /// Avro's binary encoding.
    Avro(AvroSchema),
    /// JSON text.
    Json(JsonSchema),
    /// Protobuf's binary encoding.
    #[cfg(feature = "protobuf")]
    Protobuf(crate::ProtobufSchema),
    /// Pulsar's pair of a key and a value.
    KeyValue(Box<KeyValueSchema>),
}

/// A message format that has a schema language.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// Avro.
    Avro,
    /// JSON.
    Json,
    /// Protobuf.
    Protobuf,
}

/// Pulsar's primitive types, as its Java client writes them.
#[derive(Debug, Clone, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are those of Pulsar's schema types")]
pub enum Primitive {
    Boolean,
    Int8,
    Int16,
    Int32,
    Int64,
    Float,
    Double,
    /// A string in the named charset, or in UTF-8 if there is none.
    String(Option<String>),
    Date,
    Time,
    Timestamp,
    Instant,
    LocalDate,
    LocalTime,
    LocalDateTime,
    /// Kafka's UUID, which is a string of 36 characters. Pulsar stores it as `STRING`.
    Uuid,
}

/// The schema of Pulsar's `KEY_VALUE` type.
#[derive(Debug, Clone, PartialEq)]
pub struct KeyValueSchema {
    /// The key schema.
    pub key: WireSchema,
    /// The value schema.
    pub value: WireSchema,
    /// Where the key is stored.
    pub encoding: KeyValueEncoding,
}

/// Where the key of a [`KeyValueSchema`] is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyValueEncoding {
    /// In the payload, before the value.
    Inline,
    /// In the message's key.
    Separated,
}

impl Format {
    /// All formats.
    pub const ALL: [Self; 3] = [Self::Avro, Self::Json, Self::Protobuf];

    /// Returns the name that options use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Avro => "avro",
            Self::Json => "json",
            Self::Protobuf => "protobuf",
        }
    }
}

impl WireSchema {
    /// Parses an Avro schema or IDL, a JSON Schema, a Connect schema, `.proto` text or the JSON of Pulsar's admin API.
    ///
    /// `format` is the message format. With `None`, it is detected from `text`.
    pub fn parse(text: &str, format: Option<Format>) -> Result<Self> {
        if format != Some(Format::Protobuf) && avro::idl::is_idl(text) {
            return Imports::empty().parse(text, format, None);
        }
        #[cfg(feature = "protobuf")]
        if is_proto(text, format) {
            return Ok(Self::Protobuf(crate::ProtobufSchema::from_registry(text, &[])?));
        }
        let json = if format == Some(Format::Avro) { Json::parse(text)? } else { Json::parse_or_yaml(text)? };
        let is_for_json = connect::is_schema(&json) || json_schema::is_schema(&json);
        let schema = match format {
            _ if pulsar::is_admin_json(&json) => Self::try_from(&SchemaInfo::from_admin_json(text)?)?,
            Some(Format::Protobuf) => {
                return Err(SchemaError::invalid(
                    "invalid Protobuf schema; expected `.proto` text, a descriptor set or the JSON of Pulsar's admin API",
                ));
            }
            Some(Format::Json) => Self::Json(JsonSchema::parse(text)?),
            None if is_for_json && json_schema::has_type_keyword(&json) => Self::Json(JsonSchema::parse(text)?),
            _ => Self::Avro(AvroSchema::parse(text)?),
        };
        match format.filter(|&format| schema.format() != Some(format)) {
            Some(format) => Err(SchemaError::option(format!(
                "the schema does not describe {} messages; specify the format that matches the schema",
                format.name()
            ))),
            None => Ok(schema),
        }
    }

    /// Returns the format, or `None` for bytes, primitives and key-value pairs.
    pub fn format(&self) -> Option<Format> {
        match self {
            Self::Avro(_) => Some(Format::Avro),
            Self::Json(_) => Some(Format::Json),
            #[cfg(feature = "protobuf")]
            Self::Protobuf(_) => Some(Format::Protobuf),
            _ => None,
        }
    }

    /// Returns the full name of the record or message type, or the title of a JSON Schema.
    pub fn record_name(&self) -> Option<String> {
        let definition = self.definition();
        match (self, &definition[definition.root()]) {
            (Self::Json(schema), _) if schema.is_json_schema() => {
                Some(Json::parse(schema.text()?).ok()?.get_str("title")?.to_owned())
            }
            #[cfg(feature = "protobuf")]
            (Self::Protobuf(schema), _) => Some(schema.message().full_name().to_owned()),
            (_, Type::Record(record)) => Some(record.name.as_ref()?.full.clone()),
            _ => None,
        }
    }

    /// Returns the type graph. A key-value pair is treated as bytes; its key and value have their own graphs.
    #[doc(hidden)]
    pub fn definition(&self) -> Arc<Definition> {
        match self {
            Self::Bytes | Self::KeyValue(_) => Definition::from_leaf(Scalar::Binary.into()).into(),
            Self::Primitive(primitive) => Definition::from_leaf(primitive.leaf()).into(),
            Self::Avro(schema) => schema.definition().clone(),
            Self::Json(schema) => schema.definition().clone(),
            #[cfg(feature = "protobuf")]
            Self::Protobuf(schema) => schema.definition().clone(),
        }
    }

    /// Returns the schema with `options` applied.
    pub fn with_options(&self, options: &TableOptions) -> Result<Self> {
        Ok(match self {
            Self::Avro(schema) if options.connect_types && !schema.has_connect_types() => {
                Self::Avro(schema.with_connect_types()?)
            }
            Self::Json(schema) if options.connect_types => Self::Json(schema.with_connect_types()?),
            Self::KeyValue(pair) => Self::KeyValue(
                KeyValueSchema {
                    key: pair.key.with_options(options)?,
                    value: pair.value.with_options(options)?,
                    encoding: pair.encoding,
                }
                .into(),
            ),
            other => other.clone(),
        })
    }

    /// Returns the arguments from which [`Self::parse`] recreates the schema, or `None` for a JSON schema created from Arrow.
    pub fn to_text(&self) -> Option<(Option<Format>, String)> {
        match self {
            Self::Avro(schema) if schema.read_offset() == 0 => Some((self.format(), schema.text().to_owned())),
            Self::Json(schema) => Some((self.format(), schema.text()?.to_owned())),
            _ => Some((None, SchemaInfo::try_from(self).ok()?.to_admin_json().ok()?)),
        }
    }
}

/// Distinguishes `.proto` text from JSON and YAML by its keywords.
#[cfg(feature = "protobuf")]
fn is_proto(text: &str, format: Option<Format>) -> bool {
    let is_json = text
        .trim_start_matches(|character: char| character.is_whitespace() || character == '\u{feff}')
        .starts_with(['{', '[', '"']);
    let has_keyword = || {
        text.lines()
            .any(|line| ["syntax", "edition", "message "].iter().any(|word| line.trim_start().starts_with(word)))
    };
    !is_json && format.map_or_else(has_keyword, |format| format == Format::Protobuf)
}

impl Primitive {
    /// Returns the scalar type of a message.
    #[doc(hidden)]
    pub fn leaf(&self) -> Leaf {
        let time = |scalar| Leaf::with_representation(scalar, Representation::SecondsAndNanos);
        match self {
            Self::Boolean => Scalar::Boolean.into(),
            Self::Int8 => Scalar::Int(IntType::I8).into(),
            Self::Int16 => Scalar::Int(IntType::I16).into(),
            Self::Int32 => Scalar::Int(IntType::I32).into(),
            Self::Int64 => Scalar::Int(IntType::I64).into(),
            Self::Float => Scalar::Float32.into(),
            Self::Double => Scalar::Float64.into(),
            Self::String(_) | Self::Uuid => Scalar::Text.into(),
            Self::Date => time(Scalar::Date),
            Self::Time => time(Scalar::Time(TimeUnit::Millisecond)),
            Self::Timestamp => time(Scalar::Timestamp { unit: TimeUnit::Microsecond, utc: true }),
            Self::Instant => time(Scalar::Timestamp { unit: TimeUnit::Nanosecond, utc: true }),
            Self::LocalDate => Scalar::Date.into(),
            Self::LocalTime => Scalar::Time(TimeUnit::Nanosecond).into(),
            Self::LocalDateTime => time(Scalar::Timestamp { unit: TimeUnit::Nanosecond, utc: false }),
        }
    }
}
