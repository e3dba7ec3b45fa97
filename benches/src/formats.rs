//! Generates the schema and the messages of a shape in each format, using reference libraries.

use std::fmt::Write;

use apache_avro::types::Value;
use fastrand::Rng;
use prost_reflect::{DynamicMessage, Kind, MapKey, MessageDescriptor, Value as Proto};
use serde_json::json;

use crate::shapes::Shape;

pub(crate) fn avro_schema(shape: &Shape, name: &str) -> serde_json::Value {
    match shape {
        Shape::Boolean => json!("boolean"),
        Shape::Int(_) => json!("int"),
        Shape::Long(_) => json!("long"),
        Shape::Float => json!("float"),
        Shape::Double | Shape::Price => json!("double"),
        Shape::Decimal => json!({"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2}),
        Shape::Timestamp => json!({"type": "long", "logicalType": "timestamp-micros"}),
        Shape::Word(..) | Shape::Prose(..) => json!("string"),
        Shape::Enum(symbols) => json!({"type": "enum", "name": name, "symbols": symbols}),
        Shape::Nullable(_, shape) => json!(["null", avro_schema(shape, name)]),
        Shape::List(_, item) => json!({"type": "array", "items": avro_schema(item, name)}),
        Shape::Map(_, value) => json!({"type": "map", "values": avro_schema(value, name)}),
        Shape::Union(branches) => {
            branches.iter().enumerate().map(|(index, branch)| avro_schema(branch, &format!("{name}_{index}"))).collect()
        }
        Shape::Record(fields) => {
            let fields: Vec<_> = fields
                .iter()
                .map(|(field, shape)| json!({"name": field, "type": avro_schema(shape, &format!("{name}_{field}"))}))
                .collect();
            json!({"type": "record", "name": name, "fields": fields})
        }
    }
}

fn decimal_text(value: &apache_avro::Decimal) -> String {
    let bytes = Vec::<u8>::try_from(value).unwrap();
    let cents = bytes[1..].iter().fold(i64::from(bytes[0].cast_signed()), |sum, &byte| sum << 8 | i64::from(byte));
    format!("{}{}.{:02}", if cents < 0 { "-" } else { "" }, cents.abs() / 100, cents.abs() % 100)
}

/// The layout of JSON messages.
pub(crate) struct Layout {
    pub(crate) is_pretty: bool,
    /// If set, shuffles the keys of every object.
    pub(crate) shuffle: Option<Rng>,
}

impl Layout {
    /// arrow-json does not support unions, so a union is an object with one key for its member.
    pub(crate) fn json(&mut self, shape: &Shape, value: &Value, depth: usize) -> String {
        let mut members = |members: &mut dyn Iterator<Item = (Option<String>, &Shape, &Value)>| -> Vec<_> {
            let colon = if self.is_pretty { ": " } else { ":" };
            members
                .map(|(key, shape, value)| {
                    key.map_or(String::new(), |key| format!("\"{key}\"{colon}")) + &self.json(shape, value, depth + 1)
                })
                .collect()
        };
        let (mut parts, [open, close]) = match (shape, value) {
            (Shape::Nullable(_, shape), Value::Union(1, value)) => return self.json(shape, value, depth),
            (Shape::Union(shapes), Value::Union(index, value)) => (
                members(&mut [(Some(format!("member{index}")), &shapes[*index as usize], &**value)].into_iter()),
                ['{', '}'],
            ),
            (Shape::List(_, item), Value::Array(items)) => {
                (members(&mut items.iter().map(|value| (None, &**item, value))), ['[', ']'])
            }
            (Shape::Map(_, shape), Value::Map(entries)) => {
                (members(&mut entries.iter().map(|(key, value)| (Some(key.clone()), &**shape, value))), ['{', '}'])
            }
            (Shape::Record(shapes), Value::Record(fields)) => (
                members(
                    &mut shapes
                        .iter()
                        .zip(fields)
                        .map(|((name, shape), (_, value))| (Some(name.clone()), shape, value)),
                ),
                ['{', '}'],
            ),
            (_, Value::Decimal(value)) => return decimal_text(value),
            (_, Value::Float(value)) => return value.to_string(),
            (_, Value::TimestampMicros(micros)) => {
                return format!(
                    "\"{:?}\"",
                    arrow_array::temporal_conversions::timestamp_us_to_datetime(*micros).unwrap().and_utc()
                );
            }
            _ => return serde_json::Value::try_from(value.clone()).unwrap().to_string(),
        };
        if let Some(rng) = self.shuffle.as_mut().filter(|_| open == '{') {
            rng.shuffle(&mut parts);
        }
        let line = |depth| {
            if self.is_pretty && !parts.is_empty() { format!("\n{}", "  ".repeat(depth)) } else { String::new() }
        };
        format!("{open}{}{}{}{close}", line(depth + 1), parts.join(&format!(",{}", line(depth + 1))), line(depth))
    }
}

/// Returns the `.proto` text for a record shape. Its message type is `Root`.
pub(crate) fn proto_file(shape: &Shape) -> String {
    let mut text = "syntax = \"proto3\"; import \"google/protobuf/timestamp.proto\";".to_owned();
    proto_type(shape, "Root", &mut text);
    text
}

fn proto_type(shape: &Shape, name: &str, file: &mut String) -> String {
    let mut field = |shape, field: &str, number: usize| {
        format!("{} {field} = {};", proto_type(shape, &format!("{name}_{field}"), file), number + 1)
    };
    let declaration = match shape {
        Shape::Boolean => return "bool".into(),
        Shape::Int(_) => return "int32".into(),
        Shape::Long(_) => return "int64".into(),
        Shape::Float => return "float".into(),
        Shape::Double | Shape::Price => return "double".into(),
        Shape::Timestamp => return "google.protobuf.Timestamp".into(),
        Shape::Word(..) | Shape::Prose(..) | Shape::Decimal => return "string".into(),
        Shape::Nullable(_, shape) => return format!("optional {}", proto_type(shape, name, file)),
        Shape::List(_, item) => return format!("repeated {}", proto_type(item, name, file)),
        Shape::Map(_, value) => return format!("map<string, {}>", proto_type(value, name, file)),
        Shape::Enum(symbols) => format!(
            "enum {name} {{ {} }}",
            symbols
                .iter()
                .enumerate()
                .map(|(number, symbol)| format!("{symbol} = {number};"))
                .collect::<Vec<_>>()
                .concat()
        ),
        Shape::Union(branches) => {
            let members: String = branches
                .iter()
                .enumerate()
                .map(|(index, shape)| field(shape, &format!("choice{index}"), index))
                .collect();
            format!("message {name} {{ oneof choice {{ {members} }} }}")
        }
        Shape::Record(fields) => format!(
            "message {name} {{ {} }}",
            fields.iter().enumerate().map(|(index, (name, shape))| field(shape, name, index)).collect::<String>()
        ),
    };
    let _ = writeln!(file, "{declaration}");
    name.to_owned()
}

pub(crate) fn proto_message(descriptor: &MessageDescriptor, shape: &Shape, value: &Value) -> DynamicMessage {
    let mut message = DynamicMessage::new(descriptor.clone());
    let mut set = |index: usize, shape: &Shape, value: &Value| {
        let field = descriptor.get_field(index as u32 + 1).unwrap();
        proto_value(&field.kind(), shape, value).into_iter().for_each(|value| message.set_field(&field, value));
    };
    match (shape, value) {
        (Shape::Record(shapes), Value::Record(fields)) => {
            shapes.iter().zip(fields).enumerate().for_each(|(index, ((_, shape), (_, value)))| set(index, shape, value))
        }
        (Shape::Union(shapes), Value::Union(index, value)) => set(*index as usize, &shapes[*index as usize], value),
        (_, Value::TimestampMicros(micros)) => {
            set(0, shape, &Value::Long(micros / 1_000_000));
            set(1, shape, &Value::Int((micros % 1_000_000 * 1000) as i32));
        }
        _ => unreachable!("only records, unions and timestamps map to messages"),
    }
    message
}

fn proto_value(kind: &Kind, shape: &Shape, value: &Value) -> Option<Proto> {
    Some(match (shape, value) {
        (_, Value::Null) => return None,
        (Shape::Nullable(_, shape), Value::Union(_, value)) => return proto_value(kind, shape, value),
        (Shape::List(_, item), Value::Array(items)) => {
            Proto::List(items.iter().filter_map(|value| proto_value(kind, item, value)).collect())
        }
        (Shape::Map(_, shape), Value::Map(entries)) => {
            let kind = kind.as_message()?.map_entry_value_field().kind();
            Proto::Map(
                entries
                    .iter()
                    .filter_map(|(key, value)| Some((MapKey::String(key.clone()), proto_value(&kind, shape, value)?)))
                    .collect(),
            )
        }
        (_, Value::Boolean(value)) => Proto::Bool(*value),
        (_, Value::Int(value)) => Proto::I32(*value),
        (_, Value::Long(value)) => Proto::I64(*value),
        (_, Value::Float(value)) => Proto::F32(*value),
        (_, Value::Double(value)) => Proto::F64(*value),
        (_, Value::String(text)) => Proto::String(text.clone()),
        (_, Value::Decimal(value)) => Proto::String(decimal_text(value)),
        (_, Value::Enum(index, _)) => Proto::EnumNumber(index.cast_signed()),
        _ => Proto::Message(proto_message(kind.as_message()?, shape, value)),
    })
}
