//! Protobuf's JSON mapping, for `Struct`, `Value` and messages beyond the recursion depth of the output schema.

mod any;

use colstream_schema::{
    ProtobufSchema,
    definition::TypeId,
    json::Json,
    prost_reflect::{DynamicMessage, MessageDescriptor, SerializeOptions},
};
use prost::Message;
use serde::de::{Error, IgnoredAny};
use serde_json::{Number, Value};

use crate::{CodecError, Result};

/// The recursion limit of `serde_json`.
const MAX_JSON_DEPTH: usize = 128;

pub(super) fn to_json(descriptor: &MessageDescriptor, bytes: &[u8]) -> Result<Vec<u8>> {
    let message = DynamicMessage::decode(descriptor.clone(), bytes).map_err(CodecError::from_malformed_input)?;
    let mut json = Vec::new();
    any::write_message(&message, 0, &mut json)?;
    Ok(json)
}

/// Appends prost-reflect's JSON for `message`.
fn serialize_message(message: &DynamicMessage, out: &mut Vec<u8>) -> Result<()> {
    // Use the same field names as the enclosing columns.
    let options = SerializeOptions::new().use_proto_field_name(true);
    message
        .serialize_with_options(&mut serde_json::Serializer::new(out), &options)
        .map_err(CodecError::from_malformed_input)
}

fn deserialize_message(descriptor: &MessageDescriptor, json: &Json) -> serde_json::Result<DynamicMessage> {
    DynamicMessage::deserialize(descriptor.clone(), convert_json(json, 0)?)
}

/// Converts the tree to `serde_json`'s, whose own parser may change the last digit of a double.
fn convert_json(json: &Json, depth: usize) -> serde_json::Result<Value> {
    if depth > MAX_JSON_DEPTH {
        return Err(Error::custom(format_args!("it nests deeper than the limit of {MAX_JSON_DEPTH} levels")));
    }
    Ok(match json {
        Json::Null => Value::Null,
        Json::Bool(value) => Value::Bool(*value),
        Json::Text(text) => text.as_str().into(),
        Json::Number(text) if let Ok(integer) = text.parse::<u64>() => integer.into(),
        Json::Number(text) if let Ok(integer @ ..0) = text.parse::<i64>() => integer.into(),
        Json::Number(text) => {
            let number = text.parse().ok().and_then(Number::from_f64);
            Value::Number(number.ok_or_else(|| Error::custom(format_args!("{} is out of range", json.excerpt())))?)
        }
        Json::Array(items) => {
            items.iter().map(|item| convert_json(item, depth + 1)).collect::<serde_json::Result<_>>()?
        }
        Json::Object(members) => {
            let convert_member = |(key, value): &(String, Json)| Ok((key.clone(), convert_json(value, depth + 1)?));
            Value::Object(members.iter().map(convert_member).collect::<serde_json::Result<_>>()?)
        }
    })
}

fn parse_text(descriptor: &MessageDescriptor, text: &str) -> serde_json::Result<DynamicMessage> {
    // `Json` also accepts comments and an unquoted NaN.
    serde_json::from_str::<IgnoredAny>(text)?;
    let json = Json::parse(text).map_err(serde_json::Error::custom)?;
    // prost-reflect is faster, but rejects an `Any` of an unknown type.
    deserialize_message(descriptor, &json).or_else(|_| any::parse_message(descriptor, &json, 0))
}

/// Converts `text` from Protobuf's JSON mapping to the binary encoding and appends it to `out`.
pub(crate) fn encode_json_text(schema: &ProtobufSchema, id: TypeId, text: &str, out: &mut Vec<u8>) -> Result<()> {
    let descriptor = schema
        .message_of(id)
        .ok_or_else(|| CodecError::malformed("a string cannot be written as a repeated field or a map"))?;
    let message = parse_text(descriptor, text).map_err(|error| {
        CodecError::malformed(format_args!(
            "the string is not a valid `{}` in Protobuf's JSON mapping: {error}",
            descriptor.full_name()
        ))
        .with_source(error)
    })?;
    message.encode(out).map_err(CodecError::from_malformed_input)
}
