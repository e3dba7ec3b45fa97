//! Tests of the public API, with one module per topic.

mod avro;
mod change_data;
mod connect_types;
mod encoding;
mod event_types;
mod gaps;
mod inference;
mod json;
mod limits;
mod modes;
mod primitives;
#[cfg(feature = "protobuf")]
mod protobuf;
mod rewrite;
#[cfg(feature = "protobuf")]
mod tiles;
mod unknown_fields;
mod values;
mod versions;

use arrow_array::RecordBatch;
use colstream_codec::{
    DecodeOptions, Decoder, DecoderBuilder, Encoder, JsonRowWriter, Messages, Result,
    schema::{AvroSchema, WireSchema},
};

fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<_> = text.chars().filter_map(|digit| digit.to_digit(16)).collect();
    digits.chunks(2).map(|pair| u8::try_from(pair[0] * 16 + pair[1]).unwrap()).collect()
}

/// Converts single quotes to double quotes, so that JSON literals in tests need no escapes.
fn to_double_quotes(text: &str) -> String {
    text.replace('\'', "\"")
}

/// Returns the schema text of a record `R` with these fields. A type may be followed by `,'default':...`.
fn record_text(fields: &[(&str, &str)]) -> String {
    let fields: Vec<_> = fields.iter().map(|(name, ty)| format!("{{'name':'{name}','type':{ty}}}")).collect();
    to_double_quotes(&format!("{{'type':'record','name':'R','fields':[{}]}}", fields.join(",")))
}

fn record_schema(fields: &[(&str, &str)]) -> WireSchema {
    WireSchema::Avro(AvroSchema::parse(&record_text(fields)).unwrap())
}

fn create_builder(schema: &WireSchema, options: &[(&str, &str)]) -> DecoderBuilder {
    let options = DecodeOptions::from_options(&mut options.iter().copied().collect()).unwrap();
    Decoder::builder().with_options(options).with_schema(schema.clone())
}

/// Validates the arrays and formats each row as JSON with single quotes.
fn format_rows(batches: &[RecordBatch]) -> Vec<String> {
    let mut text = Vec::new();
    for batch in batches {
        batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
        JsonRowWriter::new(batch.schema_ref()).unwrap().write(batch, &mut text).unwrap();
    }
    String::from_utf8(text).unwrap().lines().map(|line| line.replace('"', "'")).collect()
}

fn decode_batches<T: AsRef<[u8]>>(
    builder: DecoderBuilder,
    messages: impl IntoIterator<Item = T>,
) -> Result<Vec<RecordBatch>> {
    let mut messages: Messages = messages.into_iter().map(Some).collect();
    builder.with_sample(&messages).build()?.decode_all(&mut messages)
}

fn decode_hex(builder: DecoderBuilder, messages: &[&str]) -> Result<Vec<String>> {
    decode_batches(builder, messages.iter().map(|message| hex(message))).map(|batches| format_rows(&batches))
}

/// Returns the row or the error for `message`, and asserts that tile decoding and row-by-row decoding agree.
fn decode_one(schema: &WireSchema, options: &[(&str, &str)], message: &[u8]) -> String {
    let decode = |copies| {
        decode_batches(create_builder(schema, options), vec![message; copies])
            .map_or_else(|error| error.reason(), |all| format_rows(&all).remove(copies - 1))
    };
    assert_eq!(decode(1), decode(3));
    decode(1)
}

fn encode(schema: &WireSchema, batch: &RecordBatch) -> Result<Vec<Vec<u8>>> {
    Ok(Encoder::new(schema)?.encode(batch)?.payloads.iter().map(|payload| payload.unwrap().to_vec()).collect())
}

#[track_caller]
fn assert_contains_all(text: impl std::fmt::Display, expected_parts: &[&str]) {
    let text = text.to_string();
    assert!(
        expected_parts.iter().all(|expected| text.contains(expected)),
        "{text:?} does not contain all of {expected_parts:?}"
    );
}
