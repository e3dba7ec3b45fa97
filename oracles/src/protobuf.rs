//! Compares the Protobuf codec with prost-reflect on random schemas and messages.

use std::fmt::Write;

use colstream_codec::{
    Decoder, Encoder,
    schema::{ProtobufSchema, WireSchema},
};
use fastrand::Rng;
use prost::Message;
use prost_reflect::{
    DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage, SerializeOptions, Value,
};

use crate::{Corruption, LogicalValue, paths, random, tiles::Sample};

pub(crate) fn generate_sample(rng: &mut Rng, count: usize) -> Sample {
    let schema = compile(&random_file(rng, &mut || true));
    let messages = (0..count).map(|_| random_message(schema.message(), rng, 0).encode_to_vec()).collect();
    (WireSchema::Protobuf(schema), messages)
}

/// Decodes and re-encodes messages of a random type, some concatenated or corrupted. The results must match prost-reflect's.
pub fn check(seed: u64, count: usize, corruption: &Corruption) {
    let rng = &mut Rng::with_seed(seed);
    let file = random_file(rng, &mut || true);
    let schema = compile(&file);
    let (descriptor, wire_schema) = (schema.message().clone(), WireSchema::Protobuf(schema));
    // Concatenated messages merge into one. Field 9999 is unknown.
    // In some runs all messages are as a serializer writes them, since a faster scan handles those.
    let is_irregular = rng.u8(..3) != 0;
    let generate_unknown_fields = |rng: &mut Rng| {
        if is_irregular && rng.u8(..8) == 0 {
            b"\xfa\xf0\x04\x02hi\xfb\xf0\x04\x08\x01\xfc\xf0\x04".to_vec()
        } else {
            Vec::new()
        }
    };
    let message = |_| {
        (0..=u8::from(is_irregular && rng.u8(..4) == 0))
            .flat_map(|_| [random_message(&descriptor, rng, 0).encode_to_vec(), generate_unknown_fields(rng)].concat())
            .collect()
    };
    let mut messages: Vec<Vec<u8>> = (0..count).map(message).collect();
    let intact = corruption.apply(&mut messages);
    let decoded = paths::decode(&|| Decoder::builder().with_schema(wire_schema.clone()), &messages, rng);
    let mut reencoded = decoded.encode(&wire_schema, rng).into_iter();
    let read = |message: &[u8]| {
        DynamicMessage::decode(descriptor.clone(), message).map(|message| convert_message(&message, &mut Vec::new()))
    };
    for ((message, row), is_intact) in messages.iter().zip(&decoded.rows).zip(intact) {
        let stricter_checks = ["required", "range", "nanoseconds", "wire type", "field number", "32 bits"];
        match (row, read(message)) {
            (Ok(row), Ok(expected)) => {
                assert_eq!(*row, expected, "{file}: {message:02x?}");
                assert_eq!(read(&reencoded.next().unwrap()).unwrap(), expected, "{file}: {message:02x?} encoded again");
            }
            // colstream does not validate a value that a later one overwrites.
            (Ok(_), Err(_)) if !is_intact => drop(reencoded.next()),
            (Err(reason), expected)
                if !is_intact && (expected.is_err() || stricter_checks.iter().any(|word| reason.contains(word))) => {}
            (row, expected) => panic!("{file}: {message:02x?}: {row:?} against {expected:?}"),
        }
    }
}

/// Decodes and re-encodes messages under their schema with some fields removed. prost-reflect must read the same values.
pub fn check_partial_schema(seed: u64, count: usize) {
    let rng = &mut Rng::with_seed(seed);
    let descriptor = compile(&random_file(&mut rng.clone(), &mut || true)).message().clone();
    let mut selection = Rng::with_seed(!seed);
    let file = random_file(rng, &mut || selection.u8(..3) > 0);
    let partial = WireSchema::Protobuf(compile(&file));
    let messages: Vec<_> = (0..count).map(|_| random_message(&descriptor, rng, 0).encode_to_vec()).collect();
    let read = |message: &[u8]| {
        convert_message(&DynamicMessage::decode(descriptor.clone(), message).unwrap(), &mut Vec::new())
    };
    let mut decoder = Decoder::builder().with_schema(partial.clone()).build().unwrap();
    let mut expected = messages.iter();
    for batch in decoder.decode_all(&mut messages.iter().map(Some).collect()).unwrap() {
        let encoded = Encoder::new(&partial).unwrap().encode(&batch).unwrap_or_else(|error| panic!("{file}: {error}"));
        for (restored, message) in encoded.payloads.iter().zip(&mut expected) {
            assert_eq!(read(restored.unwrap()), read(message), "{file}: {message:02x?}");
        }
    }
    assert_eq!(expected.next(), None);
}

fn compile(file: &str) -> ProtobufSchema {
    let schema =
        ProtobufSchema::compile("test.proto", file, |_| None).unwrap_or_else(|error| panic!("{file}: {error}"));
    schema.with_message("M0").unwrap()
}

const KEYS: [&str; 12] = [
    "int32", "int64", "uint32", "uint64", "sint32", "sint64", "fixed32", "fixed64", "sfixed32", "sfixed64", "bool",
    "string",
];
const OTHERS: [&str; 11] = [
    "float",
    "double",
    "bytes",
    "string",
    "E",
    "E",
    "Tree",
    "google.protobuf.Timestamp",
    "google.protobuf.Duration",
    "google.protobuf.Int64Value",
    "google.protobuf.StringValue",
];

/// Generates the messages `M0` to `M2`, each of which may contain later ones. A field is omitted unless `keep` returns true.
fn random_file(rng: &mut Rng, keep: &mut dyn FnMut() -> bool) -> String {
    let is_proto2 = rng.bool();
    let optional = if is_proto2 { "optional" } else { "" };
    let mut file = format!(
        "syntax = \"proto{}\"; enum E {{ ZERO = 0; ONE = 1; FAR = 5000; BELOW = -3; }}",
        if is_proto2 { 2 } else { 3 }
    );
    file.extend(["timestamp", "duration", "wrappers"].map(|name| format!("import \"google/protobuf/{name}.proto\";")));
    let _ = write!(file, "message Tree {{ {optional} sint32 size = 1; repeated Tree branches = 2; }}");
    for level in 0..3 {
        let kind = |rng: &mut Rng| match rng.usize(..28) {
            later @ 23.. if level < 2 => format!("M{}", (level + 1 + later % 2).min(2)),
            index => KEYS.iter().chain(&OTHERS).cycle().nth(index).unwrap().to_string(),
        };
        let mut numbers = vec![1, 2, 3, 4, 5, 6, 7, 15, 16, 17, 2047, 2048, 70_000, 536_870_911];
        rng.shuffle(&mut numbers);
        let _ = write!(file, "\nmessage M{level} {{");
        for pair in numbers.chunks(2).take(rng.usize(1..8)) {
            let (number, second) = (pair[0], pair[1]);
            let start = file.len();
            let _ = match rng.u8(..12) {
                0 | 1 => write!(file, "repeated {} f{number} = {number};", kind(rng)),
                2 => write!(file, "repeated {} f{number} = {number} [packed = {is_proto2}];", KEYS[rng.usize(..11)]),
                3 => write!(file, "map<{}, {}> f{number} = {number};", KEYS[rng.usize(..12)], kind(rng)),
                4 => write!(
                    file,
                    "oneof o{number} {{ {} f{number} = {number}; {} f{second} = {second}; }}",
                    kind(rng),
                    kind(rng)
                ),
                5 => write!(file, "optional {} f{number} = {number};", kind(rng)),
                6 if is_proto2 => write!(file, "required {} f{number} = {number};", kind(rng)),
                7 if is_proto2 => write!(file, "optional sint32 f{number} = {number} [default = -7];"),
                8 if is_proto2 => write!(
                    file,
                    "{} group G{number} = {number} {{ optional {} inner = 1; }}",
                    ["optional", "repeated"][rng.usize(..2)],
                    kind(rng)
                ),
                _ => write!(file, "{optional} {} f{number} = {number};", kind(rng)),
            };
            if !keep() {
                file.truncate(start);
            }
        }
        file += "}";
    }
    file
}

fn random_message(descriptor: &MessageDescriptor, rng: &mut Rng, depth: usize) -> DynamicMessage {
    let mut message = DynamicMessage::new(descriptor.clone());
    if matches!(descriptor.name(), "Timestamp" | "Duration") {
        let sign = if descriptor.name() == "Duration" && rng.bool() { -1 } else { 1 };
        message.set_field_by_number(1, Value::I64(i64::from(sign) * i64::from(rng.u32(..))));
        message.set_field_by_number(2, Value::I32(sign * rng.i32(0..1_000_000_000)));
        return message;
    }
    for field in descriptor.fields() {
        let (kind, count) = (field.kind(), random::count(rng, 2 * depth));
        let value = match kind.as_message() {
            _ if !field.is_required() && rng.u8(..4) == 0 => continue,
            Some(entry) if field.is_map() => {
                let mut generate_entry_field = |field: FieldDescriptor| random_value(&field.kind(), rng, depth);
                Value::Map(
                    (0..count)
                        .map(|_| {
                            (
                                generate_entry_field(entry.map_entry_key_field()).into_map_key().unwrap(),
                                generate_entry_field(entry.map_entry_value_field()),
                            )
                        })
                        .collect(),
                )
            }
            _ if field.is_list() => Value::List((0..count).map(|_| random_value(&kind, rng, depth)).collect()),
            _ => random_value(&kind, rng, depth),
        };
        message.set_field(&field, value);
    }
    message
}

fn random_value(kind: &Kind, rng: &mut Rng, depth: usize) -> Value {
    match Value::default_value(kind) {
        Value::Bool(_) => Value::Bool(rng.bool()),
        Value::I32(_) => Value::I32(random::int(rng)),
        Value::I64(_) => Value::I64(random::long(rng)),
        Value::U32(_) => Value::U32(random::int(rng).cast_unsigned()),
        Value::U64(_) => Value::U64(random::long(rng).cast_unsigned()),
        Value::F32(_) => Value::F32(random::double(rng) as f32),
        Value::F64(_) => Value::F64(random::double(rng)),
        Value::String(_) => Value::String(random::text(rng)),
        Value::Bytes(_) => Value::Bytes(random::text(rng).into_bytes().into_iter().rev().collect()),
        Value::EnumNumber(_) => Value::EnumNumber([0, 1, 1, 5000, -3, 42][rng.usize(..6)]),
        _ => Value::Message(random_message(kind.as_message().unwrap(), rng, depth + 1)),
    }
}

fn convert_message(message: &DynamicMessage, enclosing: &mut Vec<MessageDescriptor>) -> LogicalValue {
    let descriptor = message.descriptor();
    let number = |number| message.get_field_by_number(number).unwrap();
    match descriptor.name() {
        "Timestamp" | "Duration" => {
            return LogicalValue::int(
                i128::from(number(1).as_i64().unwrap()) * 1_000_000_000 + i128::from(number(2).as_i32().unwrap()),
            );
        }
        "Int64Value" | "StringValue" => return convert_value(&number(1), &Kind::Bool, enclosing),
        _ if enclosing.contains(&descriptor) => {
            let mut json = serde_json::Serializer::new(Vec::new());
            message.serialize_with_options(&mut json, &SerializeOptions::new().use_proto_field_name(true)).unwrap();
            return LogicalValue::Bytes(json.into_inner());
        }
        _ => enclosing.push(descriptor.clone()),
    }
    let field = |field: FieldDescriptor| {
        let is_null = field.supports_presence()
            && !message.has_field(&field)
            && field.field_descriptor_proto().default_value.is_none();
        (
            field.name().to_owned(),
            if is_null {
                LogicalValue::Null
            } else {
                convert_value(&message.get_field(&field), &field.kind(), enclosing)
            },
        )
    };
    let record = LogicalValue::record(descriptor.fields().map(field).collect::<Vec<_>>());
    enclosing.pop();
    record
}

fn convert_value(value: &Value, kind: &Kind, enclosing: &mut Vec<MessageDescriptor>) -> LogicalValue {
    match value {
        Value::Bool(value) => LogicalValue::Bool(*value),
        Value::I32(value) => LogicalValue::int(*value),
        Value::I64(value) => LogicalValue::int(*value),
        Value::U32(value) => LogicalValue::int(*value),
        Value::U64(value) => LogicalValue::int(*value),
        Value::F32(value) => LogicalValue::float(*value),
        Value::F64(value) => LogicalValue::float(*value),
        Value::String(text) => LogicalValue::bytes(text),
        Value::Bytes(bytes) => LogicalValue::bytes(bytes),
        Value::EnumNumber(number) => LogicalValue::bytes(
            kind.as_enum().unwrap().get_value(*number).map_or(number.to_string(), |value| value.name().to_owned()),
        ),
        Value::Message(message) => convert_message(message, enclosing),
        Value::List(items) => {
            LogicalValue::List(items.iter().map(|item| convert_value(item, kind, enclosing)).collect())
        }
        Value::Map(entries) => {
            let kind = kind.as_message().unwrap().map_entry_value_field().kind();
            LogicalValue::Map(
                entries
                    .iter()
                    .map(|(key, value): (&MapKey, _)| {
                        (convert_value(&key.clone().into(), &kind, enclosing), convert_value(value, &kind, enclosing))
                    })
                    .collect(),
            )
        }
    }
}
