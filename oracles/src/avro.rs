//! Compares the Avro codec with apache-avro on random schemas and values.

use std::collections::HashMap;

use apache_avro::{
    Days, Decimal, Duration, Millis, Months, Schema, reader::datum::GenericDatumReader, types::Value,
    writer::datum::GenericDatumWriter,
};
use arrow_buffer::i256;
use colstream_codec::{
    Decoder, Framing, SchemaId,
    schema::{AvroSchema, WireSchema},
};
use fastrand::Rng;
use serde_json::{Value as Json, json};

use crate::{Corruption, LogicalValue, paths, random, tiles::Sample};

pub(crate) fn generate_sample(rng: &mut Rng, count: usize) -> Sample {
    let json = SchemaGenerator { rng, name_count: 0, enclosing: Vec::new(), is_recursive: false }.generate_record(0);
    let reference = Reference::new(&json);
    let messages = (0..count).map(|_| reference.generate_message(rng)).collect();
    (WireSchema::Avro(AvroSchema::parse(&json.to_string()).unwrap()), messages)
}

/// Decodes and re-encodes messages of a random schema, some of them corrupted. The results must match apache-avro's.
pub fn check(seed: u64, count: usize, corruption: &Corruption) {
    let rng = &mut Rng::with_seed(seed);
    let mut generator = SchemaGenerator { rng, name_count: 0, enclosing: Vec::new(), is_recursive: false };
    let json = if generator.rng.u8(..8) == 0 { generator.generate_any(1, true) } else { generator.generate_record(0) };
    let is_recursive = generator.is_recursive;
    let reference = Reference::new(&json);
    let wire_schema = WireSchema::Avro(AvroSchema::parse(&json.to_string()).unwrap());
    let mut messages: Vec<_> = (0..count).map(|_| reference.generate_message(rng)).collect();
    let intact = corruption.apply(&mut messages);
    let decoded = paths::decode(&|| Decoder::builder().with_schema(wire_schema.clone()), &messages, rng);
    let mut reencoded = decoded.encode(&wire_schema, rng).into_iter();
    for ((message, row), is_intact) in messages.iter().zip(&decoded.rows).zip(intact) {
        // If only colstream rejects a message, the cause must be a validation that apache-avro does not perform.
        let stricter_checks = ["range", "64 bits", "256 bits", "limit", "unexpected end of message", "invalid length"];
        match (row, reference.read(message)) {
            (Ok(row), Some(expected)) => {
                assert!(is_recursive || *row == expected, "{json}: {message:02x?}: {row:?} against {expected:?}");
                assert_eq!(
                    reference.read(&reencoded.next().unwrap()),
                    Some(expected),
                    "{json}: {message:02x?} encoded again"
                );
            }
            (Ok(_), None) if is_recursive && !is_intact => drop(reencoded.next()),
            (Err(reason), expected)
                if !is_intact && (expected.is_none() || stricter_checks.iter().any(|word| reason.contains(word))) => {}
            (row, expected) => panic!("{json}: {message:02x?}: {row:?} against {expected:?}"),
        }
    }
}

/// Decodes interleaved versions of a random record, each with some fields removed or reordered.
pub fn check_versions(seed: u64, count: usize, corruption: &Corruption) {
    let rng = &mut Rng::with_seed(seed);
    let mut generator = SchemaGenerator { rng, name_count: 0, enclosing: Vec::new(), is_recursive: false };
    let full_schema =
        std::iter::repeat_with(|| (generator.generate_record(0), std::mem::take(&mut generator.is_recursive)))
            .find(|(_, is_recursive)| !is_recursive)
            .unwrap()
            .0;
    let versions: Vec<_> = (0..3).map(|_| evolve_schema(full_schema.clone(), rng)).collect();
    let references: Vec<_> = versions.iter().map(Reference::new).collect();
    let mut message = |_| {
        let version = rng.u8(..3);
        [vec![0, 0, 0, 0, version], references[usize::from(version)].generate_message(rng)]
    };
    let (prefixes, mut bodies): (Vec<_>, Vec<_>) = (0..count).map(&mut message).map(<(_, _)>::from).unzip();
    let intact = corruption.apply(&mut bodies);
    let messages: Vec<_> = prefixes.iter().zip(&bodies).map(|(prefix, body)| [&prefix[..], body].concat()).collect();
    let add = |builder: colstream_codec::DecoderBuilder, (json, id): (&Json, i64)| {
        builder.with_version(SchemaId::Number(id), WireSchema::Avro(AvroSchema::parse(&json.to_string()).unwrap()))
    };
    let decoded = paths::decode(
        &|| versions.iter().zip(0..).fold(Decoder::builder().with_framing(Framing::Confluent), add),
        &messages,
        rng,
    );
    for (index, row) in decoded.rows.iter().enumerate().filter(|(index, _)| intact[*index]) {
        let expected = references[usize::from(prefixes[index][4])].read(&bodies[index]).unwrap();
        assert!(
            row.as_ref().is_ok_and(|row| is_superset(row, &expected)),
            "{versions:?}: {row:?} against {expected:?}"
        );
    }
}

/// Returns true if `row` equals `written`, with null in each field that is missing from `written`.
fn is_superset(row: &LogicalValue, written: &LogicalValue) -> bool {
    match (row, written) {
        (LogicalValue::Map(row), LogicalValue::Map(written)) => {
            written.keys().all(|key| row.contains_key(key))
                && row.iter().all(|(key, value)| is_superset(value, written.get(key).unwrap_or(&LogicalValue::Null)))
        }
        (LogicalValue::List(row), LogicalValue::List(written)) => {
            row.len() == written.len() && row.iter().zip(written).all(|(row, written)| is_superset(row, written))
        }
        _ => row == written,
    }
}

fn evolve_schema(mut json: Json, rng: &mut Rng) -> Json {
    if let Some(Json::Array(fields)) = json.get_mut("fields") {
        fields.retain(|_| rng.u8(..6) > 0);
        if rng.u8(..8) == 0 {
            rng.shuffle(fields);
        }
    }
    match json {
        Json::Array(items) => items.into_iter().map(|item| evolve_schema(item, rng)).collect(),
        Json::Object(members) => members.into_iter().map(|(key, value)| (key, evolve_schema(value, rng))).collect(),
        other => other,
    }
}

struct SchemaGenerator<'a> {
    rng: &'a mut Rng,
    name_count: usize,
    enclosing: Vec<String>,
    is_recursive: bool,
}

impl SchemaGenerator<'_> {
    fn generate_name(&mut self) -> String {
        self.name_count += 1;
        format!("T{}", self.name_count)
    }

    fn generate_record(&mut self, depth: usize) -> Json {
        let name = self.generate_name();
        self.enclosing.push(name.clone());
        let fields: Vec<_> = (0..self.rng.usize(usize::from(depth == 0)..7))
            .map(|index| json!({"name": format!("f{index}"), "type": self.generate_any(depth + 1, true)}))
            .collect();
        self.enclosing.pop();
        json!({"type": "record", "name": name, "fields": fields})
    }

    fn generate_any(&mut self, depth: usize, may_be_union: bool) -> Json {
        let logical = |kind: &str, name: &str| json!({"type": kind, "logicalType": name});
        match self.rng.u8(..if depth > 3 { 16 } else { 28 }) {
            kind @ 0..8 => {
                json!(["null", "boolean", "int", "long", "float", "double", "string", "bytes"][usize::from(kind)])
            }
            8 => json!("string"),
            9 => {
                json!({"type": "enum", "name": self.generate_name(), "symbols": ["A", "BB", "A_SYMBOL_OF_MORE_THAN_15_BYTES"]})
            }
            10 => json!({"type": "fixed", "name": self.generate_name(), "size": self.rng.usize(1..40)}),
            11 => json!({"type": "bytes", "logicalType": "decimal", "precision": self.rng.u8(5..=76), "scale": 2}),
            12 => {
                json!({"type": "fixed", "name": self.generate_name(), "size": self.rng.usize(9..36), "logicalType": "decimal", "precision": 20, "scale": 3})
            }
            13 => logical("int", ["date", "time-millis"][self.rng.usize(..2)]),
            14 => logical(
                "long",
                ["time-micros", "timestamp-millis", "timestamp-nanos", "local-timestamp-micros"][self.rng.usize(..4)],
            ),
            15 => json!({"type": "fixed", "name": self.generate_name(), "size": 12, "logicalType": "duration"}),
            16..18 => self.generate_record(depth),
            18..20 => json!({"type": "array", "items": self.generate_any(depth + 1, true)}),
            20 => json!({"type": "map", "values": self.generate_any(depth + 1, true)}),
            21 if may_be_union && !self.enclosing.is_empty() && self.rng.bool() => {
                self.is_recursive = true;
                json!(["null", self.enclosing[self.rng.usize(..self.enclosing.len())]])
            }
            kind if may_be_union => self.generate_union(depth, if kind < 26 { 1 } else { 4 }),
            _ => json!("long"),
        }
    }

    fn generate_union(&mut self, depth: usize, max_branches: usize) -> Json {
        let mut branches: Vec<_> = (0..max_branches).map(|_| self.generate_any(depth + 1, false)).collect();
        if max_branches == 1 || self.rng.bool() {
            branches.push(json!("null"));
        }
        let mut kinds = Vec::new();
        branches.retain(|branch| {
            let kind = branch.get("type").unwrap_or(branch).clone();
            kinds.push(if kind == "fixed" { kind } else { branch.get("name").cloned().unwrap_or(kind) });
            !kinds[..kinds.len() - 1].contains(&kinds[kinds.len() - 1])
        });
        self.rng.shuffle(&mut branches);
        branches.into()
    }
}

struct Reference {
    schema: Schema,
    is_flat: bool,
}

impl Reference {
    fn new(json: &Json) -> Self {
        // Limits the allocation that a corrupted length can cause.
        apache_avro::util::max_allocation_bytes(1 << 22);
        Self { schema: Schema::parse(json.clone()).unwrap(), is_flat: json.get("fields").is_some() }
    }

    fn generate_message(&self, rng: &mut Rng) -> Vec<u8> {
        let value = random_value(&self.schema, &mut HashMap::new(), rng, 0);
        let writer = GenericDatumWriter::builder(&self.schema).validate(false).build().unwrap();
        writer.write_value_to_vec(value).unwrap()
    }

    fn read(&self, mut message: &[u8]) -> Option<LogicalValue> {
        let value = GenericDatumReader::builder(&self.schema)
            .build()
            .unwrap()
            .read_value(&mut message)
            .ok()
            .filter(|_| message.is_empty())?;
        Some(if self.is_flat {
            to_logical_value(value)
        } else {
            LogicalValue::record([("value", to_logical_value(value))])
        })
    }
}

fn random_value<'a>(schema: &'a Schema, named: &mut HashMap<String, &'a Schema>, rng: &mut Rng, depth: usize) -> Value {
    match schema {
        Schema::Null => Value::Null,
        Schema::Boolean => Value::Boolean(rng.bool()),
        Schema::Int | Schema::Date => Value::Int(random::int(rng)),
        Schema::TimeMillis => Value::Int(rng.i32(0..86_400_000)),
        Schema::TimeMicros => Value::Long(rng.i64(0..86_400_000_000)),
        Schema::Float => Value::Float(random::double(rng) as f32),
        Schema::Double => Value::Double(random::double(rng)),
        Schema::String => Value::String(random::text(rng)),
        Schema::Bytes => Value::Bytes(random::text(rng).into_bytes().into_iter().rev().collect()),
        Schema::Fixed(fixed) => Value::Fixed(fixed.size, random::bytes(rng, fixed.size)),
        Schema::Enum(symbols) => {
            let index = rng.usize(..symbols.symbols.len());
            Value::Enum(index as u32, symbols.symbols[index].clone())
        }
        Schema::Duration(_) => {
            Value::Duration(Duration::new(Months::new(rng.u32(..)), Days::new(rng.u32(..)), Millis::new(rng.u32(..))))
        }
        Schema::Decimal(decimal) => {
            let byte_count = rng.usize(1..=decimal.precision.get() * 2 / 5);
            Value::Decimal(Decimal::new(random::bytes(rng, byte_count)).unwrap())
        }
        Schema::Array(array) => Value::Array(
            (0..random::count(rng, depth)).map(|_| random_value(&array.items, named, rng, depth + 1)).collect(),
        ),
        Schema::Map(map) => Value::Map(
            (0..random::count(rng, depth))
                .map(|_| (random::text(rng), random_value(&map.types, named, rng, depth + 1)))
                .collect(),
        ),
        Schema::Union(union) => {
            let index = if depth > 6 { 0 } else { rng.usize(..union.variants().len()) };
            Value::Union(index as u32, random_value(&union.variants()[index], named, rng, depth + 1).into())
        }
        Schema::Record(record) => {
            named.insert(record.name.to_string(), schema);
            Value::Record(
                record
                    .fields
                    .iter()
                    .map(|field| (field.name.clone(), random_value(&field.schema, named, rng, depth + 1)))
                    .collect(),
            )
        }
        Schema::Ref { name } => random_value(named[&name.to_string()], named, rng, depth),
        _ => Value::Long(random::long(rng)),
    }
}

/// Converts an apache-avro value to a [`LogicalValue`].
pub fn to_logical_value(value: Value) -> LogicalValue {
    match value {
        Value::Null => LogicalValue::Null,
        Value::Boolean(value) => LogicalValue::Bool(value),
        Value::Int(value) | Value::Date(value) | Value::TimeMillis(value) => LogicalValue::int(value),
        Value::Long(value)
        | Value::TimeMicros(value)
        | Value::TimestampMillis(value)
        | Value::TimestampMicros(value)
        | Value::TimestampNanos(value)
        | Value::LocalTimestampMicros(value) => LogicalValue::int(value),
        Value::Float(value) => LogicalValue::float(value),
        Value::Double(value) => LogicalValue::float(value),
        Value::Bytes(bytes) | Value::Fixed(_, bytes) => LogicalValue::Bytes(bytes),
        Value::String(text) | Value::Enum(_, text) => LogicalValue::bytes(text),
        Value::Duration(duration) => {
            LogicalValue::interval([duration.months().into(), duration.days().into(), duration.millis().into()])
        }
        Value::Decimal(decimal) => {
            let bytes = Vec::try_from(&decimal).unwrap_or_default();
            let sign = if bytes.first() >= Some(&0x80) { i256::MINUS_ONE } else { i256::ZERO };
            LogicalValue::Int(
                bytes
                    .into_iter()
                    .fold(sign, |sum, byte| sum.wrapping_mul(256.into()).wrapping_add(i32::from(byte).into())),
            )
        }
        Value::Union(_, value) => to_logical_value(*value),
        Value::Array(items) => LogicalValue::List(items.into_iter().map(to_logical_value).collect()),
        Value::Map(entries) => {
            LogicalValue::record(entries.into_iter().map(|(key, value)| (key, to_logical_value(value))))
        }
        Value::Record(fields) => {
            LogicalValue::record(fields.into_iter().map(|(name, value)| (name, to_logical_value(value))))
        }
        other => panic!("no generated schema has the value {other:?}"),
    }
}
