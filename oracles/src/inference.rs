//! Round-trips arbitrary JSON documents with no schema. Every value must be restored.

use std::collections::BTreeMap;

use arrow_array::RecordBatch;
use colstream_codec::{
    Decoder, Encoder, ErrorKind, JsonLayout, Messages, SchemaEvolution, SchemaInference, schema::WireSchema,
};
use colstream_schema::{DeriveOptions, Format, SchemaStorage, json::Json};
use fastrand::Rng;

use crate::random;

const KEYS: [&str; 14] =
    ["a", "b", "c", "id", "value", "", "a.b", "[0]", "7", "123456", "__key", "__unknown", "é \"q\"", "\0"];
const NUMBERS: [&str; 18] = [
    "0",
    "-1",
    "10",
    "10.5",
    "1.0",
    "0.1",
    "1e3",
    "-2.5E-7",
    "9007199254740993",
    "-9223372036854775808",
    "18446744073709551615",
    "18446744073709551616",
    "98765432109876543.21",
    "0.10000000000000001",
    "1e400",
    "1e-400",
    "1000000000000000000",
    "123456789012345678901234567890123456789012",
];

/// A JSON value in which numbers are equal if their digits are, and a null member is the same as none.
#[derive(Debug, PartialEq)]
pub(crate) enum Canonical {
    Null,
    Boolean(bool),
    Number { is_negative: bool, digits: String, exponent: i64 },
    String(String),
    Array(Vec<Self>),
    Object(BTreeMap<String, Self>),
}

impl Canonical {
    pub(crate) fn parse(text: &[u8]) -> Self {
        let text = str::from_utf8(text).unwrap();
        Self::from_json(&Json::parse(text).unwrap_or_else(|error| panic!("{text}: {error}")))
    }

    fn from_json(json: &Json) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(value) => Self::Boolean(*value),
            Json::Text(text) => Self::String(text.clone()),
            Json::Array(items) => Self::Array(items.iter().map(Self::from_json).collect()),
            Json::Object(members) => {
                let mut members: BTreeMap<_, _> =
                    members.iter().map(|(key, value)| (key.clone(), Self::from_json(value))).collect();
                members.retain(|_, value| *value != Self::Null);
                Self::Object(members)
            }
            Json::Number(text) => {
                let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
                let (integer, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
                let all_digits = format!("{}{fraction}", integer.trim_start_matches('-'));
                let digits = all_digits.trim_matches('0').to_owned();
                let zero_count = all_digits.len() - all_digits.trim_end_matches('0').len();
                let exponent = exponent.parse::<i64>().unwrap() + zero_count as i64 - fraction.len() as i64;
                let is_zero = digits.is_empty();
                Self::Number {
                    is_negative: text.starts_with('-') && !is_zero,
                    exponent: if is_zero { 0 } else { exponent },
                    digits,
                }
            }
        }
    }
}

/// The type of a value depends on its path, except with probability `1 / drift`, so that most fields have a stable type.
fn generate_value(rng: &mut Rng, path_seed: u64, drift: u8, depth: usize) -> String {
    let mut by_path = Rng::with_seed(if rng.u8(..drift) == 0 { rng.u64(..) } else { path_seed });
    match by_path.u8(..if depth > 3 { 5 } else { 9 }).max(if depth == 0 { by_path.u8(..12).min(7) } else { 0 }) {
        _ if rng.u8(..8) == 0 => "null".to_owned(),
        0 => rng.bool().to_string(),
        1 => rng.i32(..).to_string(),
        2 => NUMBERS[rng.usize(..=by_path.usize(..NUMBERS.len()))].to_owned(),
        3 => serde_json::json!(Some(random::double(rng)).filter(|value| value.is_finite()).unwrap_or(1.5)).to_string(),
        4 => serde_json::json!(if rng.u8(..8) == 0 { "NaN".to_owned() } else { random::text(rng) }).to_string(),
        5 => {
            let item_seed = by_path.u64(..);
            let items: Vec<_> = (0..rng.usize(..4)).map(|_| generate_value(rng, item_seed, drift, depth + 1)).collect();
            format!("[{}]", items.join(", "))
        }
        _ => {
            let keys: Vec<_> =
                (0..by_path.usize(1..6)).map(|_| (KEYS[by_path.usize(..KEYS.len())], by_path.u64(..))).collect();
            let mut members = Vec::new();
            for (key, seed) in keys {
                if rng.u8(..4) > 0 {
                    members.push(format!(
                        "{}: {}",
                        serde_json::json!(key),
                        generate_value(rng, seed, drift, depth + 1)
                    ));
                }
            }
            format!("{{{}}}", members.join(","))
        }
    }
}

fn generate_documents(seed: u64, count: usize) -> Vec<String> {
    let rng = &mut Rng::with_seed(seed);
    let drift = [2, 10, 200][rng.usize(..3)];
    (0..count).map(|_| generate_value(rng, seed, drift, 0)).collect()
}

fn assert_restored(documents: &[String], batches: &[RecordBatch]) {
    let mut restored = Vec::new();
    for batch in batches {
        assert!(WireSchema::is_inferred(batch.schema_ref()));
        let options = DeriveOptions::default().with_format(Format::Json).with_storage(SchemaStorage::None);
        let schema = WireSchema::derive(batch.schema_ref().as_ref(), options).unwrap();
        let encoded =
            Encoder::new(&schema).unwrap().encode(batch).unwrap_or_else(|error| panic!("{documents:?}: {error}"));
        restored.extend(encoded.payloads.iter().map(|payload| payload.unwrap().to_vec()));
    }
    assert_eq!(restored.len(), documents.len());
    for (document, restored) in documents.iter().zip(restored) {
        let text = String::from_utf8_lossy(&restored);
        assert_eq!(
            Canonical::parse(&restored),
            Canonical::parse(document.as_bytes()),
            "{document} became {text} in {documents:?}"
        );
    }
}

/// Infers one schema from all the documents.
pub fn check_list(seed: u64, count: usize) {
    let documents = generate_documents(seed, count);
    let mut messages: Messages = documents.iter().map(Some).collect();
    let mut decoder = Decoder::builder().build_for(std::slice::from_ref(&messages)).unwrap();
    let batches = decoder.decode_all(&mut messages).unwrap_or_else(|error| panic!("{documents:?}: {error}"));
    assert_restored(&documents, &batches);
}

/// Reads the documents a few at a time, with the schema stored and loaded again before each step.
pub fn check_stream(seed: u64, count: usize) {
    let documents = generate_documents(seed, count);
    let rng = &mut Rng::with_seed(seed);
    let mut checkpoint = serde_json::to_string(&SchemaInference::default()).unwrap();
    let mut batches = Vec::new();
    let mut position = 0;
    while position < documents.len() {
        let mut inference: SchemaInference = serde_json::from_str(&checkpoint).unwrap();
        let sample = documents[position..].iter().take(rng.usize(1..4));
        inference.observe(sample.map(String::as_bytes), JsonLayout::Flat);
        inference.freeze(JsonLayout::Flat);
        checkpoint = serde_json::to_string(&inference).unwrap();
        let mut decoder = Decoder::builder().with_inference(inference, SchemaEvolution::Evolving).build().unwrap();
        let mut messages: Messages = documents[position..].iter().take(rng.usize(1..9)).map(Some).collect();
        if let Err(error) = decoder.decode(&mut messages) {
            assert!(
                error.kind() == ErrorKind::SchemaChanged && messages.position() > 0,
                "{documents:?} at {position}: {error}"
            );
        }
        position += messages.position();
        batches.extend(decoder.flush().unwrap());
    }
    assert_restored(&documents, &batches);
    for pair in batches.windows(2) {
        for earlier in pair[0].schema_ref().fields() {
            if let Some((_, later)) = pair[1].schema_ref().fields().find(earlier.name()) {
                assert!(
                    is_widening(earlier.data_type(), later.data_type()),
                    "{earlier} became {later} in {documents:?}"
                );
            }
        }
    }
}

/// Whether files with the earlier type can be read under the later one.
fn is_widening(earlier: &arrow_schema::DataType, later: &arrow_schema::DataType) -> bool {
    use arrow_schema::DataType as D;
    match (earlier, later) {
        (D::Null, _) | (D::Int64, D::Float64) => true,
        (D::List(old), D::List(new)) | (D::Map(old, _), D::Map(new, _)) => {
            is_widening(old.data_type(), new.data_type())
        }
        (D::Struct(old), D::Struct(new)) => old.iter().all(|field| {
            new.find(field.name()).is_some_and(|(_, new_field)| is_widening(field.data_type(), new_field.data_type()))
        }),
        _ => earlier == later,
    }
}
