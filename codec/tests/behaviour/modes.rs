//! Malformed messages and tombstones.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use colstream_codec::{Encoder, ErrorKind, Messages, SchemaId, schema::WireSchema};

use crate::{assert_contains_all, create_builder, decode_batches, decode_hex, format_rows, hex, record_schema};

const MESSAGES_WITH_ONE_TRUNCATED: [&str; 3] = ["02 02 78", "04 0a 79", "06 02 7a"];

fn two_field_schema() -> WireSchema {
    record_schema(&[("a", "'long'"), ("b", "'string'")])
}

#[test]
fn failfast_stops_at_the_message_and_keeps_the_rows_before_it() {
    let mut decoder = create_builder(&two_field_schema(), &[]).build().unwrap();
    let mut messages = MESSAGES_WITH_ONE_TRUNCATED.map(hex).into_iter().map(Some).collect::<Messages>();
    assert_contains_all(decoder.decode(&mut messages).unwrap_err(), &["message 1: field `b` at byte 1"]);
    messages.skip(1);
    assert_eq!(format_rows(&decoder.decode_all(&mut messages).unwrap()), ["{'a':1,'b':'x'}", "{'a':3,'b':'z'}"]);
}

#[test]
fn permissive_keeps_the_bytes_and_the_reason_and_cannot_be_written() {
    let messages = [hex("0000000001 02 02 78"), b"ping".to_vec(), hex("0000000001 06 02 7a")];
    let rows = decode_batches(
        create_builder(&two_field_schema(), &[("mode", "permissive"), ("framing", "confluent")]),
        messages,
    )
    .unwrap();
    assert_eq!(format_rows(&rows)[2], "{'a':3,'b':'z','__error':null}");
    assert_contains_all(
        &format_rows(&rows)[1],
        &["{'a':null,'b':null,'__error':{'reason':'", "prefix", "'payload':'cGluZw=='"],
    );
    assert_contains_all(
        Encoder::new(&two_field_schema()).unwrap().encode(&rows[0]).unwrap_err(),
        &["row 1", "__error"],
    );
}

#[test]
fn dropped_messages_are_counted_and_their_metadata_is_dropped() {
    let metadata =
        RecordBatch::try_from_iter([("__offset", Arc::new(Int64Array::from(vec![10, 11, 12, 13])) as ArrayRef)])
            .unwrap();
    let builder = create_builder(&two_field_schema(), &[("mode", "DROPMALFORMED"), ("tombstones", "skip")])
        .with_metadata(metadata.schema_ref().fields().clone());
    let messages: Messages = [None].into_iter().chain(MESSAGES_WITH_ONE_TRUNCATED.map(hex).map(Some)).collect();
    let mut decoder = builder.build().unwrap();
    let rows = decoder.decode_all(&mut messages.with_metadata(metadata).unwrap()).unwrap();
    assert_eq!(
        (format_rows(&rows), decoder.dropped_count()),
        (vec!["{'a':1,'b':'x','__offset':11}".into(), "{'a':3,'b':'z','__offset':13}".into()], 1)
    );
}

#[test]
fn an_unknown_id_is_malformed_only_after_reject_schema() {
    let builder = create_builder(&two_field_schema(), &[("mode", "DROPMALFORMED"), ("framing", "confluent")]);
    let mut decoder = builder.build().unwrap();
    let mut messages = ["0000000001 02 00", "0000000009 02 00"].map(hex).into_iter().map(Some).collect::<Messages>();
    assert!(decoder.decode(&mut messages).is_err());
    decoder.reject_schema(SchemaId::Number(9));
    assert_eq!((decoder.decode_all(&mut messages).unwrap()[0].num_rows(), decoder.dropped_count()), (1, 1));
}

#[test]
fn a_tombstone_is_neither_malformed_nor_empty() {
    let schema = record_schema(&[("id", "'int'")]);
    let decode = |schema: &WireSchema, tombstones| {
        let mut messages: Messages = [Some(&[2][..]), None, Some(&[4]), Some(&[])].into_iter().collect();
        create_builder(schema, &[("mode", "DROPMALFORMED"), ("tombstones", tombstones)])
            .build()
            .unwrap()
            .decode_all(&mut messages)
    };
    let error = decode(&schema, "fail").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Tombstone);
    assert_contains_all(error, &["message 1", "`tombstones`"]);
    assert_eq!(format_rows(&decode(&schema, "skip").unwrap()), ["{'id':1}", "{'id':2}"]);
    assert_eq!(
        format_rows(&decode(&WireSchema::Bytes, "fail").unwrap()),
        ["{'value':'Ag=='}", "{'value':null}", "{'value':'BA=='}", "{'value':''}"]
    );
    let kept = decode(&schema, "keep").unwrap();
    assert_eq!(
        format_rows(&kept),
        ["{'id':1,'__tombstone':false}", "{'id':null,'__tombstone':true}", "{'id':2,'__tombstone':false}"]
    );
    let payloads = Encoder::new(&schema).unwrap().encode(&kept[0]).unwrap().payloads;
    assert!(payloads.iter().eq([Some(&[2][..]), None, Some(&[4])]));
}

#[test]
fn truncating_or_corrupting_a_message_does_not_affect_adjacent_rows() {
    let item = "{'type':'record','name':'I','fields':[{'name':'u','type':['null','long','string']},{'name':'m','type':{'type':'map','values':'double'}}]}";
    let schema = record_schema(&[
        ("s", "['null','string']"),
        ("items", &format!("{{'type':'array','items':{item}}}")),
        ("end", "'boolean'"),
    ]);
    let valid = "02 04 c3a9 04 04 02 61 02 02 6b 000000000000f03f 00 02 ff01 00 00 01";
    let expected = decode_hex(create_builder(&schema, &[("mode", "PERMISSIVE")]), &[valid]).unwrap().remove(0);
    assert_contains_all(&expected, &["'__error':null"]);
    let valid = hex(valid);
    for index in 0..valid.len() {
        let changed =
            [0x00, 0x01, 0x02, 0x7f, 0x80, 0xff].map(|byte| [&valid[..index], &[byte], &valid[index + 1..]].concat());
        for corrupted in changed.into_iter().chain([valid[..index].to_vec()]) {
            let mut rows = format_rows(
                &decode_batches(
                    create_builder(&schema, &[("mode", "PERMISSIVE")]),
                    [&valid, &valid, &valid, &valid, &corrupted, &valid, &valid],
                )
                .unwrap(),
            );
            rows.remove(4);
            assert_eq!(rows, [expected.as_str(); 6], "{corrupted:02x?}");
        }
    }
}
