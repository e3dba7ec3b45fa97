//! `google.protobuf.Any` in JSON text.
//!
//! Protobuf's mapping requires the packed type. If the schema lacks it, the text is `{"@type": URL, "value": BASE64}`.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use colstream_schema::{
    json::Json,
    prost_reflect::{DynamicMessage, Kind, MapKey, MessageDescriptor, ReflectMessage, Value},
};
use prost::Message;
use serde::de::Error;

use super::{deserialize_message, serialize_message};
use crate::{CodecError, Result};

const TYPE_KEY: &str = "@type";
const ANY: &str = "google.protobuf.Any";
const TYPE_URL_NUMBER: u32 = 1;
const VALUE_NUMBER: u32 = 2;
/// prost's recursion limit, which starts anew in each packed message.
const MAX_DEPTH: usize = 100;

/// Appends the JSON of `message`. prost-reflect writes every part that contains no `Any`.
pub(super) fn write_message(message: &DynamicMessage, depth: usize, out: &mut Vec<u8>) -> Result<()> {
    if !contains_any(message) {
        return serialize_message(message, out);
    }
    if depth > MAX_DEPTH {
        return Err(CodecError::malformed(format_args!(
            "the message nests deeper than the limit of {MAX_DEPTH} levels"
        )));
    }
    if message.descriptor().full_name() == ANY {
        return write_any(message, depth, out);
    }
    let start = out.len();
    for (field, value) in message.fields() {
        write_member(field.name(), value, depth, out, || {
            let mut single = DynamicMessage::new(message.descriptor());
            single.set_field(&field, value.clone());
            single
        })?;
    }
    for (extension, value) in message.extensions() {
        write_member(extension.json_name(), value, depth, out, || {
            let mut single = DynamicMessage::new(message.descriptor());
            single.set_extension(&extension, value.clone());
            single
        })?;
    }
    enclose(out, start, *b"{}");
    Ok(())
}

/// Appends a comma and one member. `isolate` returns a message that has only this member.
fn write_member(
    name: &str,
    value: &Value,
    depth: usize,
    out: &mut Vec<u8>,
    isolate: impl FnOnce() -> DynamicMessage,
) -> Result<()> {
    if value_contains_any(value) {
        write_key(name, out);
        return write_value(value, depth, out);
    }
    let start = out.len();
    serialize_message(&isolate(), out)?;
    unwrap_object(out, start);
    Ok(())
}

fn write_value(value: &Value, depth: usize, out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    match value {
        Value::Message(message) => write_message(message, depth + 1, out)?,
        Value::List(items) => {
            for item in items {
                out.push(b',');
                write_value(item, depth, out)?;
            }
            enclose(out, start, *b"[]");
        }
        Value::Map(entries) => {
            for (key, item) in entries {
                write_key(&format_key(key), out);
                write_value(item, depth, out)?;
            }
            enclose(out, start, *b"{}");
        }
        _ => {}
    }
    Ok(())
}

fn write_any(any: &DynamicMessage, depth: usize, out: &mut Vec<u8>) -> Result<()> {
    let (type_url, value) = (any.get_field_by_number(TYPE_URL_NUMBER), any.get_field_by_number(VALUE_NUMBER));
    let type_url = type_url.as_deref().and_then(Value::as_str).unwrap_or_default();
    let bytes = value.as_deref().and_then(Value::as_bytes).map_or(&[][..], |bytes| bytes);
    if type_url.is_empty() && bytes.is_empty() {
        out.extend_from_slice(b"{}");
        return Ok(());
    }
    let start = out.len();
    write_key(TYPE_KEY, out);
    out.extend_from_slice(Json::from(type_url).to_string().as_bytes());
    if let Some(descriptor) = find_packed_type(&any.descriptor(), type_url) {
        let is_wrapped = has_special_mapping(&descriptor);
        if is_wrapped {
            write_key("value", out);
        }
        let packed_start = out.len();
        let packed = DynamicMessage::decode(descriptor, bytes).map_err(CodecError::from_malformed_input)?;
        write_message(&packed, depth + 1, out)?;
        if !is_wrapped {
            unwrap_object(out, packed_start);
        }
    } else {
        write_key("value", out);
        out.extend_from_slice(Json::Text(BASE64_STANDARD.encode(bytes)).to_string().as_bytes());
    }
    enclose(out, start, *b"{}");
    Ok(())
}

fn write_key(key: &str, out: &mut Vec<u8>) {
    out.extend_from_slice(format!(",{}:", Json::from(key)).as_bytes());
}

/// Encloses the items from `start`, each of which starts with a comma.
fn enclose(out: &mut Vec<u8>, start: usize, [open, close]: [u8; 2]) {
    match out.get_mut(start) {
        Some(comma) => *comma = open,
        None => out.push(open),
    }
    out.push(close);
}

/// Turns the object at `start` into its members, each of which starts with a comma.
fn unwrap_object(out: &mut Vec<u8>, start: usize) {
    out.pop();
    out[start] = b',';
    if out.len() == start + 1 {
        out.pop();
    }
}

fn format_key(key: &MapKey) -> Cow<'_, str> {
    match key {
        MapKey::String(key) => key.into(),
        MapKey::Bool(key) => key.to_string().into(),
        MapKey::I32(key) => key.to_string().into(),
        MapKey::I64(key) => key.to_string().into(),
        MapKey::U32(key) => key.to_string().into(),
        MapKey::U64(key) => key.to_string().into(),
    }
}

fn contains_any(message: &DynamicMessage) -> bool {
    let descriptor = message.descriptor();
    if descriptor.full_name() == ANY || has_special_mapping(&descriptor) {
        return descriptor.full_name() == ANY;
    }
    message.fields().any(|(_, value)| value_contains_any(value))
        || message.extensions().any(|(_, value)| value_contains_any(value))
}

fn value_contains_any(value: &Value) -> bool {
    match value {
        Value::Message(message) => contains_any(message),
        Value::List(items) => items.iter().any(value_contains_any),
        Value::Map(entries) => entries.values().any(value_contains_any),
        _ => false,
    }
}

fn find_packed_type(any: &MessageDescriptor, type_url: &str) -> Option<MessageDescriptor> {
    any.parent_pool().get_message_by_name(type_url.rsplit_once('/')?.1)
}

/// Returns true for the well-known types that an `Any` holds under the key `value`.
fn has_special_mapping(descriptor: &MessageDescriptor) -> bool {
    let Some(name) = descriptor.full_name().strip_prefix("google.protobuf.") else { return false };
    matches!(name, "Any" | "Timestamp" | "Duration" | "Struct" | "FieldMask" | "Empty")
        || (name.ends_with("Value") && name != "EnumValue")
}

/// Parses the JSON that [`write_message`] writes.
pub(super) fn parse_message(
    descriptor: &MessageDescriptor,
    json: &Json,
    depth: usize,
) -> serde_json::Result<DynamicMessage> {
    if depth > MAX_DEPTH {
        return Err(Error::custom(format_args!("it nests deeper than the limit of {MAX_DEPTH} levels")));
    }
    match json {
        Json::Object(_) if descriptor.full_name() == ANY => parse_any(descriptor, json, depth),
        Json::Object(members) if !has_special_mapping(descriptor) => parse_members(descriptor, members.iter(), depth),
        _ => deserialize_message(descriptor, json),
    }
}

/// prost-reflect parses the members that cannot contain an `Any`.
fn parse_members<'a>(
    descriptor: &MessageDescriptor,
    members: impl Iterator<Item = &'a (String, Json)>,
    depth: usize,
) -> serde_json::Result<DynamicMessage> {
    let mut shallow = Vec::new();
    let mut nested = Vec::new();
    for (key, json) in members {
        let field = descriptor.get_field_by_json_name(key).or_else(|| descriptor.get_field_by_name(key));
        let extension = descriptor.get_extension_by_json_name(key);
        let declared =
            field.map(|field| (field.number(), field.kind())).or(extension.map(|field| (field.number(), field.kind())));
        match declared {
            Some((number, Kind::Message(inner))) if may_contain_any(&inner) && *json != Json::Null => {
                nested.push((number, inner, json))
            }
            _ => shallow.push((key.clone(), json.clone())),
        }
    }
    let mut message = deserialize_message(descriptor, &Json::Object(shallow))?;
    for (number, inner, json) in nested {
        let value = parse_value(&inner, json, depth + 1)?;
        let result = match descriptor.get_field(number) {
            Some(field)
                if field
                    .containing_oneof()
                    .is_some_and(|oneof| oneof.fields().any(|other| message.has_field(&other))) =>
            {
                return Err(Error::custom(format_args!(
                    "`{}` is not the only member of its oneof that is set",
                    field.name()
                )));
            }
            Some(field) => message.try_set_field(&field, value).is_ok(),
            None => descriptor
                .get_extension(number)
                .filter(|field| value.is_valid_for_extension(field))
                .map(|field| message.set_extension(&field, value))
                .is_some(),
        };
        if !result {
            return Err(Error::custom(format_args!(
                "{} does not match the cardinality of field {number}",
                json.excerpt()
            )));
        }
    }
    Ok(message)
}

fn may_contain_any(descriptor: &MessageDescriptor) -> bool {
    if descriptor.is_map_entry() {
        return descriptor.map_entry_value_field().kind().as_message().is_some_and(may_contain_any);
    }
    descriptor.full_name() == ANY || !has_special_mapping(descriptor)
}

/// Parses a message of the type `descriptor`, a list of them, or a map with that entry type.
fn parse_value(descriptor: &MessageDescriptor, json: &Json, depth: usize) -> serde_json::Result<Value> {
    match json {
        Json::Object(members) if descriptor.is_map_entry() => {
            let parse_entry = |(key, value): &(String, Json)| {
                let is_boolean = descriptor.map_entry_key_field().kind() == Kind::Bool;
                let key = key.parse().ok().filter(|_| is_boolean).map_or_else(|| key.as_str().into(), Json::Bool);
                let entry = parse_members(
                    descriptor,
                    [("key".to_owned(), key), ("value".to_owned(), value.clone())].iter(),
                    depth - 1,
                )?;
                let key = entry.get_field(&descriptor.map_entry_key_field()).into_owned().into_map_key();
                let value = entry.get_field(&descriptor.map_entry_value_field()).into_owned();
                Ok((key.ok_or_else(|| Error::custom("invalid map key"))?, value))
            };
            members.iter().map(parse_entry).collect::<serde_json::Result<_>>().map(Value::Map)
        }
        Json::Array(items) if !descriptor.is_map_entry() => {
            let parse_item = |item| parse_message(descriptor, item, depth).map(Value::Message);
            items.iter().map(parse_item).collect::<serde_json::Result<_>>().map(Value::List)
        }
        _ => parse_message(descriptor, json, depth).map(Value::Message),
    }
}

fn parse_any(descriptor: &MessageDescriptor, json: &Json, depth: usize) -> serde_json::Result<DynamicMessage> {
    let mut any = DynamicMessage::new(descriptor.clone());
    if json.members().is_empty() {
        return Ok(any);
    }
    let type_url = json.get(TYPE_KEY).and_then(Json::as_str).ok_or_else(|| Error::missing_field(TYPE_KEY))?;
    let value = json.get("value").filter(|_| json.members().len() == 2);
    let bytes = match find_packed_type(descriptor, type_url) {
        Some(packed) if has_special_mapping(&packed) => {
            parse_message(&packed, value.ok_or_else(|| Error::missing_field("value"))?, depth + 1)?.encode_to_vec()
        }
        Some(packed) => {
            parse_members(&packed, json.members().iter().filter(|(key, _)| key != TYPE_KEY), depth)?.encode_to_vec()
        }
        None => value.and_then(|value| BASE64_STANDARD.decode(value.as_str()?).ok()).ok_or_else(|| {
            Error::custom(format_args!(
                "the schema has no type for `{type_url}`, so its only other key must be `value`, in base64"
            ))
        })?,
    };
    any.try_set_field_by_number(TYPE_URL_NUMBER, Value::String(type_url.to_owned())).map_err(Error::custom)?;
    any.try_set_field_by_number(VALUE_NUMBER, Value::Bytes(bytes.into())).map_err(Error::custom)?;
    Ok(any)
}
