//! Compares the JSON codec with `serde_json` on random schemas and values, and on arbitrary text.

use colstream_codec::{
    Decoder, Encoder,
    schema::{JsonSchema, WireSchema},
};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::{Corruption, LogicalValue, inference::Canonical, paths, random, tiles::Sample};

/// `serde_json` rejects NaN, more than 128 nesting levels, numbers outside the range of a double and unpaired surrogates.
fn is_unsupported_by_serde(text: &[u8]) -> bool {
    let has = |word: &[u8]| text.windows(word.len()).any(|window| window == word);
    let is_limit =
        |error: serde_json::Error| ["recursion", "out of range"].iter().any(|word| error.to_string().contains(word));
    let is_valid_syntax =
        || serde_json::from_slice::<serde::de::IgnoredAny>(text).is_ok() && str::from_utf8(text).is_ok();
    let has_unpaired_surrogate = serde_json::from_slice::<Value>(text).is_err() && is_valid_syntax();
    has_unpaired_surrogate
        || has(b"NaN")
        || has(b"Infinity")
        || serde_json::from_slice::<Value>(text).is_err_and(is_limit)
}

/// Decodes `text` as a field value, once as JSON text and once skipped. Exactly the input that `serde_json` accepts must succeed.
pub fn check_text(text: &[u8]) {
    let message = [br#"{"v":"#, text, b"}"].concat();
    let expected = serde_json::from_slice::<Value>(&message).ok();
    for (schema, is_kept) in
        [(json!({"properties": {"v": {}}}), true), (json!({"properties": {"the other": {"type": "integer"}}}), false)]
    {
        let schema = WireSchema::Json(JsonSchema::parse(&schema.to_string()).unwrap());
        let decoded = paths::decode(
            &|| Decoder::builder().with_schema(schema.clone()),
            &vec![message.clone(); 3],
            &mut Rng::with_seed(0),
        );
        match (&decoded.rows[1], &expected) {
            _ if is_unsupported_by_serde(&message) => {}
            (Ok(row), Some(expected)) if is_kept => {
                let actual = if let Some(LogicalValue::Bytes(text)) = row.field("v") {
                    serde_json::from_slice(text).unwrap()
                } else {
                    Value::Null
                };
                assert_eq!(actual, expected["v"]);
            }
            (row, expected) => {
                assert_eq!(row.is_ok(), expected.is_some(), "{row:?} for {}", String::from_utf8_lossy(text))
            }
        }
    }
}

pub(crate) fn generate_sample(rng: &mut Rng, count: usize) -> Sample {
    let schema = random_object(rng, 0);
    let messages = (0..count).map(|_| random_text(&schema, rng, 0).into_bytes()).collect();
    (WireSchema::Json(JsonSchema::parse(&schema.to_string()).unwrap()), messages)
}

/// Decodes and re-encodes messages of a random schema, some of them corrupted. The results must match `serde_json`'s.
pub fn check(seed: u64, count: usize, corruption: &Corruption) {
    let rng = &mut Rng::with_seed(seed);
    let schema = random_object(rng, 0);
    let wire_schema = WireSchema::Json(JsonSchema::parse(&schema.to_string()).unwrap());
    let mut messages: Vec<_> = (0..count).map(|_| random_text(&schema, rng, 0).into_bytes()).collect();
    let intact = corruption.apply(&mut messages);
    let decoded = paths::decode(&|| Decoder::builder().with_schema(wire_schema.clone()), &messages, rng);
    let mut reencoded = decoded.encode(&wire_schema, rng).into_iter();
    for ((message, row), is_intact) in messages.iter().zip(&decoded.rows).zip(intact) {
        let message_text = String::from_utf8_lossy(message);
        match row {
            Ok(row) => {
                for text in [message, &reencoded.next().unwrap()]
                    .into_iter()
                    .filter(|text| !is_unsupported_by_serde(text) && !text.starts_with(b"\xef\xbb\xbf"))
                {
                    let expected = serde_json::from_slice(text)
                        .unwrap_or_else(|error| panic!("{message_text}: only colstream accepts it: {error}"));
                    assert!(
                        is_equivalent(row, &expected, &schema),
                        "{schema}: {message_text}: {row:?} against {expected}"
                    );
                }
            }
            Err(reason) => assert!(!is_intact, "{schema}: {message_text}: {reason}"),
        }
    }
}

/// Decodes and re-encodes messages under their schema with some properties removed. Every value must be restored.
pub fn check_partial_schema(seed: u64, count: usize) {
    let rng = &mut Rng::with_seed(seed);
    let mut schema = random_object(rng, 0);
    let messages: Vec<_> = (0..count).map(|_| random_text(&schema, rng, 0)).collect();
    remove_properties(&mut schema, rng);
    let partial = WireSchema::Json(JsonSchema::parse(&schema.to_string()).unwrap());
    let mut decoder = Decoder::builder().with_schema(partial.clone()).build().unwrap();
    let mut expected = messages.iter();
    for batch in decoder.decode_all(&mut messages.iter().map(Some).collect()).unwrap() {
        let encoded = Encoder::new(&partial)
            .unwrap()
            .encode(&batch)
            .unwrap_or_else(|error| panic!("{schema}: {messages:?}: {error}"));
        for (restored, message) in encoded.payloads.iter().zip(&mut expected) {
            assert_eq!(
                Canonical::parse(restored.unwrap()),
                Canonical::parse(message.as_bytes()),
                "{schema}: {message}"
            );
        }
    }
    assert_eq!(expected.next(), None);
}

fn remove_properties(schema: &mut Value, rng: &mut Rng) {
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.retain(|name, _| name == "id" || rng.bool());
        properties.values_mut().for_each(|property| remove_properties(property, rng));
    }
    for keyword in ["items", "additionalProperties"] {
        if let Some(inner) = schema.get_mut(keyword) {
            remove_properties(inner, rng);
        }
    }
}

fn get_type_name(schema: &Value) -> &str {
    schema["type"].as_str().or(schema["type"][0].as_str()).unwrap()
}

/// `serde_json` may be off by one ULP, and it rounds an integer that has a decimal point.
fn is_equivalent(actual: &LogicalValue, expected: &Value, schema: &Value) -> bool {
    let is_near = |actual: f64, expected: Option<f64>| {
        expected.is_some_and(|expected| (actual - expected).abs() <= actual.abs() * 1e-15 + 1e-320)
    };
    match (actual, expected) {
        (LogicalValue::Null, Value::Null) => true,
        (LogicalValue::Bool(actual), Value::Bool(expected)) => actual == expected,
        (LogicalValue::Int(_), Value::Number(expected)) if expected.is_i64() => {
            expected.as_i64().map(LogicalValue::int).as_ref() == Some(actual)
        }
        (LogicalValue::Int(actual), Value::Number(expected)) => {
            is_near(actual.to_string().parse().unwrap(), expected.as_f64())
        }
        (LogicalValue::Float(bits), Value::Number(expected)) => is_near(f64::from_bits(*bits), expected.as_f64()),
        (LogicalValue::Bytes(actual), Value::String(expected)) => actual == expected.as_bytes(),
        (LogicalValue::Bytes(actual), _) => {
            serde_json::from_slice::<Value>(actual).is_ok_and(|actual| actual == *expected)
        }
        (LogicalValue::List(actual), Value::Array(expected)) => {
            actual.len() == expected.len()
                && actual
                    .iter()
                    .zip(expected)
                    .all(|(actual, expected)| is_equivalent(actual, expected, &schema["items"]))
        }
        (LogicalValue::Map(_), Value::Object(_)) if schema.get("properties").is_some() => schema["properties"]
            .as_object()
            .unwrap()
            .iter()
            .all(|(name, schema)| is_equivalent(actual.field(name).unwrap(), &expected[name], schema)),
        (LogicalValue::Map(entries), Value::Object(expected)) => {
            entries.len() == expected.len()
                && expected.iter().all(|(key, expected)| {
                    actual
                        .field(key)
                        .is_some_and(|actual| is_equivalent(actual, expected, &schema["additionalProperties"]))
                })
        }
        // A map may also be encoded as an array of pairs.
        (LogicalValue::Map(_), Value::Array(_)) => schema.get("properties").is_none(),
        _ => false,
    }
}

fn random_object(rng: &mut Rng, depth: usize) -> Value {
    let names = ["a", "id", "exactly_13_by", "a_key_of_more_than_32_bytes_in_its_name", "é \"quoted\"", "z"];
    let chosen: Vec<_> = names.into_iter().filter(|&name| name == "id" || rng.bool()).collect();
    let properties: serde_json::Map<_, _> =
        chosen.iter().map(|&name| (name.to_owned(), random_schema(rng, depth + 1))).collect();
    json!({"type": "object", "properties": properties, "required": chosen.iter().filter(|_| rng.bool()).collect::<Vec<_>>()})
}

fn random_schema(rng: &mut Rng, depth: usize) -> Value {
    let mut schema = match rng.usize(..if depth > 3 { 4 } else { 7 }) {
        leaf @ 0..4 => json!({"type": (["boolean", "integer", "number", "string"][leaf])}),
        4 => random_object(rng, depth),
        5 => json!({"type": "array", "items": random_schema(rng, depth + 1)}),
        _ => json!({"type": "object", "additionalProperties": random_schema(rng, depth + 1)}),
    };
    if rng.u8(..3) == 0 {
        schema["type"] = json!([schema["type"], "null"]);
    }
    schema
}

/// Generates a value with shuffled, missing, unknown and repeated keys, and with random whitespace.
fn random_text(schema: &Value, rng: &mut Rng, depth: usize) -> String {
    let member = |key: &str, schema: &Value, rng: &mut Rng| {
        format!("{}{}{}", json!(key), [":", ":", ": ", " :\t"][rng.usize(..4)], random_text(schema, rng, depth + 1))
    };
    let (mut members, [open, close]): (Vec<_>, _) = match (get_type_name(schema), schema["properties"].as_object()) {
        _ if schema["type"].is_array() && rng.u8(..4) == 0 => return "null".to_owned(),
        ("boolean", _) => return rng.bool().to_string(),
        ("integer", _) => {
            return format!("{}{}", random::long(rng), ["", "", "", ".0", "e0", "00e-2"][rng.usize(..6)])
                .replace("000e-2", "0e0");
        }
        ("number", _) => {
            return json!(Some(random::double(rng)).filter(|value| value.is_finite()).unwrap_or(1.5)).to_string();
        }
        ("string", _) => {
            return json!(random::text(rng)).to_string().replace('🚀', "\\ud83d\\uDE80").replace('€', "\\u20ac");
        }
        ("array", _) => (
            (0..random::count(rng, depth)).map(|_| random_text(&schema["items"], rng, depth + 1)).collect(),
            ['[', ']'],
        ),
        (_, None) => (
            (0..random::count(rng, depth))
                .map(|_| member(&random::text(rng), &schema["additionalProperties"], rng))
                .collect(),
            ['{', '}'],
        ),
        (_, Some(properties)) => {
            let mut members = Vec::new();
            for (name, inner) in properties {
                let min_count = usize::from(schema["required"].as_array().unwrap().contains(&json!(name)));
                members.extend((0..[min_count, 1, 1, 1, 1, 1, 1, 2][rng.usize(..8)]).map(|_| member(name, inner, rng)));
            }
            if rng.u8(..6) == 0 {
                members.push(member("unknown", &random_schema(rng, depth + 2), rng));
            }
            (members, ['{', '}'])
        }
    };
    if rng.u8(..4) == 0 {
        rng.shuffle(&mut members);
    }
    let space = ["", "", " ", "\r\n            "][rng.usize(..4)];
    format!("{open}{space}{}{space}{close}", members.join(&format!(",{space}")))
}
