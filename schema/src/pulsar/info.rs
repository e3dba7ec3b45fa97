//! Converts between Pulsar's `SchemaInfo` and [`WireSchema`].

use std::collections::BTreeMap;

use crate::{
    AvroSchema, JsonSchema, KeyValueEncoding, KeyValueSchema, Primitive, Result, SchemaError, WireSchema, json::Json,
};

const CHARSET: &str = "__charset";
const READ_OFFSET: &str = "__AVRO_READ_OFFSET__";
const ENCODING: &str = "kv.encoding.type";

/// A schema as Pulsar stores it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SchemaInfo {
    /// The schema name, which readers ignore.
    pub name: String,
    /// The schema type.
    pub schema_type: SchemaType,
    /// The schema definition, which is empty for a primitive.
    pub data: Vec<u8>,
    /// The schema properties.
    pub properties: BTreeMap<String, String>,
}

/// Pulsar's schema types. The values are the codes of its protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are Pulsar's")]
pub enum SchemaType {
    Bytes = -1,
    None,
    String,
    Json,
    Protobuf,
    Avro,
    Boolean,
    Int8,
    Int16,
    Int32,
    Int64,
    Float,
    Double,
    Date,
    Time,
    Timestamp,
    KeyValue,
    Instant,
    LocalDate,
    LocalTime,
    LocalDateTime,
    ProtobufNative,
}

static TYPES: [(SchemaType, &str, Option<Primitive>); 22] = [
    (SchemaType::Bytes, "BYTES", None),
    (SchemaType::None, "NONE", None),
    (SchemaType::String, "STRING", None),
    (SchemaType::Json, "JSON", None),
    (SchemaType::Protobuf, "PROTOBUF", None),
    (SchemaType::Avro, "AVRO", None),
    (SchemaType::Boolean, "BOOLEAN", Some(Primitive::Boolean)),
    (SchemaType::Int8, "INT8", Some(Primitive::Int8)),
    (SchemaType::Int16, "INT16", Some(Primitive::Int16)),
    (SchemaType::Int32, "INT32", Some(Primitive::Int32)),
    (SchemaType::Int64, "INT64", Some(Primitive::Int64)),
    (SchemaType::Float, "FLOAT", Some(Primitive::Float)),
    (SchemaType::Double, "DOUBLE", Some(Primitive::Double)),
    (SchemaType::Date, "DATE", Some(Primitive::Date)),
    (SchemaType::Time, "TIME", Some(Primitive::Time)),
    (SchemaType::Timestamp, "TIMESTAMP", Some(Primitive::Timestamp)),
    (SchemaType::KeyValue, "KEY_VALUE", None),
    (SchemaType::Instant, "INSTANT", Some(Primitive::Instant)),
    (SchemaType::LocalDate, "LOCAL_DATE", Some(Primitive::LocalDate)),
    (SchemaType::LocalTime, "LOCAL_TIME", Some(Primitive::LocalTime)),
    (SchemaType::LocalDateTime, "LOCAL_DATE_TIME", Some(Primitive::LocalDateTime)),
    (SchemaType::ProtobufNative, "PROTOBUF_NATIVE", None),
];

impl SchemaType {
    /// Returns the type with this code in Pulsar's protocol.
    pub fn from_code(code: i32) -> Option<Self> {
        TYPES.iter().map(|entry| entry.0).find(|&candidate| candidate as i32 == code)
    }

    /// Returns the type with this name, such as `INT32`.
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        TYPES.iter().find(|entry| entry.1 == name).map(|entry| entry.0)
    }

    /// Returns the name that the admin API uses.
    pub fn name(self) -> &'static str {
        TYPES.iter().find(|entry| entry.0 == self).map_or("", |entry| entry.1)
    }
}

impl SchemaInfo {
    pub(super) fn new(schema_type: SchemaType, data: impl Into<Vec<u8>>) -> Self {
        Self { name: String::new(), schema_type, data: data.into(), properties: BTreeMap::new() }
    }

    pub(super) fn text(&self) -> Result<&str> {
        str::from_utf8(&self.data).map_err(|_| {
            SchemaError::invalid(format!("the definition of a {} schema is not UTF-8", self.schema_type.name()))
        })
    }

    /// Splits a `KEY_VALUE` schema into its key schema and value schema.
    pub(super) fn split(&self) -> Result<[Self; 2]> {
        let mut rest = &self.data[..];
        let mut part = |side: &str| {
            let truncated_error = || SchemaError::invalid("the definition of a KEY_VALUE schema is truncated");
            let (length, tail) = rest.split_first_chunk().ok_or_else(truncated_error)?;
            let data;
            (data, rest) = tail
                .split_at_checked(usize::try_from(i32::from_be_bytes(*length)).unwrap_or(0))
                .ok_or_else(truncated_error)?;
            let property = |name: &str| self.properties.get(&format!("{side}.schema.{name}"));
            let type_name = property("type").map_or("BYTES", String::as_str);
            let schema_type = SchemaType::from_name(type_name)
                .ok_or_else(|| SchemaError::invalid(format!("`{type_name}` is not a Pulsar schema type")))?;
            let properties =
                property("properties").filter(|text| !text.is_empty()).map(|text| Json::parse(text)).transpose()?;
            let name = property("name").cloned().unwrap_or_default();
            Ok(Self { name, schema_type, data: data.to_vec(), properties: properties_from_json(properties.as_ref()) })
        };
        Ok([part("key")?, part("value")?])
    }

    /// Creates a `KEY_VALUE` schema from a key schema and a value schema.
    pub(super) fn join(parts: [Self; 2]) -> Result<Self> {
        let mut pair = Self::new(SchemaType::KeyValue, []);
        for (side, part) in ["key", "value"].into_iter().zip(parts) {
            pair.data.extend(i32::try_from(part.data.len()).map_err(SchemaError::limit)?.to_be_bytes());
            pair.data.extend(&part.data);
            let properties = [
                ("type", part.schema_type.name().to_owned()),
                ("properties", part.properties_json().to_string()),
                ("name", part.name),
            ];
            pair.properties.extend(properties.map(|(name, value)| (format!("{side}.schema.{name}"), value)));
        }
        Ok(pair)
    }

    pub(super) fn properties_json(&self) -> Json {
        Json::object(self.properties.iter().map(|(name, value)| (name.as_str(), value.as_str().into())))
    }
}

pub(super) fn properties_from_json(json: Option<&Json>) -> BTreeMap<String, String> {
    let text = |value: &Json| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    json.iter().flat_map(|json| json.members()).map(|(name, value)| (name.clone(), text(value))).collect()
}

impl TryFrom<&SchemaInfo> for WireSchema {
    type Error = SchemaError;

    fn try_from(info: &SchemaInfo) -> Result<Self> {
        Ok(match info.schema_type {
            SchemaType::String => Self::Primitive(Primitive::String(info.properties.get(CHARSET).cloned())),
            SchemaType::Json => Self::Json(JsonSchema::parse(info.text()?)?),
            SchemaType::Avro => {
                let offset: u16 = match info.properties.get(READ_OFFSET) {
                    Some(text) => text.parse().map_err(|_| {
                        SchemaError::invalid(format!(
                            "property `{READ_OFFSET}` is `{text}`; expected 0 to {}",
                            u16::MAX
                        ))
                    })?,
                    None => 0,
                };
                Self::Avro(AvroSchema::parse(info.text()?)?.with_read_offset(offset.into()))
            }
            #[cfg(feature = "protobuf")]
            SchemaType::ProtobufNative => Self::Protobuf(crate::ProtobufSchema::from_pulsar_native(info.text()?)?),
            #[cfg(feature = "protobuf")]
            SchemaType::Protobuf => Self::Protobuf(crate::ProtobufSchema::from_parsing_info(
                info.properties.get("__PARSING_INFO__"),
                info.text()?,
            )?),
            #[cfg(not(feature = "protobuf"))]
            SchemaType::Protobuf | SchemaType::ProtobufNative => {
                return Err(SchemaError::invalid("Protobuf schemas require the Cargo feature `protobuf`"));
            }
            SchemaType::KeyValue => {
                let [key, value] = info.split()?;
                if [&key, &value].iter().any(|part| part.schema_type == SchemaType::KeyValue) {
                    return Err(SchemaError::invalid("a KEY_VALUE schema inside another is not supported"));
                }
                let encoding = match info.properties.get(ENCODING).map(String::as_str) {
                    None | Some("INLINE") => KeyValueEncoding::Inline,
                    Some("SEPARATED") => KeyValueEncoding::Separated,
                    Some(other) => {
                        return Err(SchemaError::invalid(format!(
                            "`{ENCODING}` is `{other}`; expected INLINE or SEPARATED"
                        )));
                    }
                };
                Self::KeyValue(
                    KeyValueSchema { key: Self::try_from(&key)?, value: Self::try_from(&value)?, encoding }.into(),
                )
            }
            other => TYPES
                .iter()
                .find(|entry| entry.0 == other)
                .and_then(|entry| entry.2.clone())
                .map_or(Self::Bytes, Self::Primitive),
        })
    }
}

impl TryFrom<&WireSchema> for SchemaInfo {
    type Error = SchemaError;

    fn try_from(schema: &WireSchema) -> Result<Self> {
        let (mut info, property) = match schema {
            WireSchema::Bytes => (Self::new(SchemaType::Bytes, []), None),
            WireSchema::Primitive(Primitive::String(charset)) => {
                (Self::new(SchemaType::String, []), charset.clone().map(|name| (CHARSET, name)))
            }
            WireSchema::Primitive(Primitive::Uuid) => (Self::new(SchemaType::String, []), None),
            WireSchema::Primitive(primitive) => {
                let entry = TYPES.iter().find(|entry| entry.2.as_ref() == Some(primitive));
                (Self::new(entry.map_or(SchemaType::Bytes, |entry| entry.0), []), None)
            }
            WireSchema::Avro(avro) => (
                Self::new(SchemaType::Avro, avro.text()),
                (avro.read_offset() > 0).then(|| (READ_OFFSET, avro.read_offset().to_string())),
            ),
            WireSchema::Json(json) => (Self::new(SchemaType::Json, json.pulsar_definition()?), None),
            #[cfg(feature = "protobuf")]
            WireSchema::Protobuf(protobuf) => {
                (Self::new(SchemaType::ProtobufNative, protobuf.to_pulsar_native()), None)
            }
            WireSchema::KeyValue(pair) => {
                let encoding = if pair.encoding == KeyValueEncoding::Inline { "INLINE" } else { "SEPARATED" };
                (
                    Self::join([Self::try_from(&pair.key)?, Self::try_from(&pair.value)?])?,
                    Some((ENCODING, encoding.to_owned())),
                )
            }
        };
        if let Some((name, value)) = property {
            info.properties.insert(name.to_owned(), value);
        }
        Ok(info)
    }
}
