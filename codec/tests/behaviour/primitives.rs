//! Pulsar's primitives and key-value pairs, as its Java client encodes them.

use arrow_array::BinaryArray;
use colstream_codec::{
    Encoder, Messages,
    schema::{KeyValueEncoding, KeyValueSchema, Primitive, WireSchema},
};

use crate::{assert_contains_all, create_builder, decode_batches, decode_one, encode, format_rows, hex, record_schema};

#[test]
fn every_primitive_round_trips() {
    let cases = [
        (Primitive::Boolean, "01", "true"),
        (Primitive::Int8, "ff", "-1"),
        (Primitive::Int16, "ff 00", "-256"),
        (Primitive::Int32, "00 00 01 00", "256"),
        (Primitive::Int64, "ff ff ff ff ff ff ff fe", "-2"),
        (Primitive::Float, "3f c0 00 00", "1.5"),
        (Primitive::Double, "3f f8 00 00 00 00 00 00", "1.5"),
        (Primitive::String(None), "c3 a9", "'é'"),
        (Primitive::String(Some("ISO-8859-1".into())), "e9", "'é'"),
        (Primitive::String(Some("UTF-16LE".into())), "e9 00", "'é'"),
        (Primitive::Date, "00 00 00 00 05 26 5c 00", "'1970-01-02'"),
        (Primitive::Time, "00 00 00 00 00 00 03 e9", "'00:00:01.001'"),
        (Primitive::Timestamp, "ff ff ff ff ff ff ff ff", "'1969-12-31T23:59:59.999Z'"),
        (Primitive::Instant, "ff ff ff ff ff ff ff ff 00 00 00 01", "'1969-12-31T23:59:59.000000001Z'"),
        (Primitive::LocalDate, "ff ff ff ff ff ff ff ff", "'1969-12-31'"),
        (Primitive::LocalTime, "00 00 00 00 00 00 00 01", "'00:00:00.000000001'"),
        (
            Primitive::LocalDateTime,
            "ff ff ff ff ff ff ff ff 00 00 00 00 3b 9a ca 01",
            "'1969-12-31T00:00:01.000000001'",
        ),
    ];
    for (primitive, message, expected) in cases {
        let is_text = matches!(primitive, Primitive::String(_));
        let schema = WireSchema::Primitive(primitive);
        let message = hex(message);
        assert_eq!(decode_one(&schema, &[], &message), format!("{{'value':{expected}}}"));
        let rows = decode_batches(create_builder(&schema, &[]), [&message; 2]).unwrap().remove(0);
        assert_eq!(
            encode(&WireSchema::from_arrow(rows.schema_ref()).unwrap(), &rows).unwrap(),
            [&message[..]; 2],
            "{schema:?}"
        );
        assert!(is_text || decode_one(&schema, &[], &message[1..]).contains("its type requires"), "{schema:?}");
    }
}

#[test]
fn a_date_with_a_time_of_day_is_not_truncated() {
    let date = WireSchema::Primitive(Primitive::Date);
    let message = hex("00 00 00 00 00 00 00 01");
    assert_contains_all(decode_one(&date, &[], &message), &["would lose precision", "TIMESTAMP"]);
    let rows = decode_batches(
        create_builder(&date, &[]).with_reader_schema(WireSchema::Primitive(Primitive::Timestamp)),
        [&message],
    )
    .unwrap();
    assert_eq!(format_rows(&rows), ["{'value':'1970-01-01T00:00:00.001Z'}"]);
    assert_eq!(encode(&date, &rows[0]).unwrap(), [message]);
}

fn key_value_schema(encoding: KeyValueEncoding) -> WireSchema {
    WireSchema::KeyValue(
        KeyValueSchema {
            key: WireSchema::Primitive(Primitive::String(None)),
            value: record_schema(&[("n", "'int'")]),
            encoding,
        }
        .into(),
    )
}

#[test]
fn inline_pairs_allow_a_null_key_or_value() {
    let schema = key_value_schema(KeyValueEncoding::Inline);
    let messages = ["00000001 6b 00000001 02", "ffffffff 00000001 04", "00000000 ffffffff"].map(hex);
    let rows = decode_batches(create_builder(&schema, &[]), &messages).unwrap();
    assert_eq!(
        format_rows(&rows),
        ["{'key':'k','value':{'n':1}}", "{'key':null,'value':{'n':2}}", "{'key':'','value':null}"]
    );
    assert_eq!(encode(&schema, &rows[0]).unwrap(), messages);
    assert_eq!(decode_one(&schema, &[("columns", "value.n")], &messages[0]), "{'value':{'n':1}}");
    assert_contains_all(
        decode_one(&schema, &[], &hex("00000001 6b 00000009 02")),
        &["field `value`", "unexpected end of message"],
    );
}

#[test]
fn separated_pairs_keep_the_key_of_a_tombstone() {
    let schema = key_value_schema(KeyValueEncoding::Separated);
    let keys = BinaryArray::from_opt_vec(vec![Some(b"a"), Some(b"b"), None]);
    let payloads = [Some(&[2][..]), None, Some(&[4])];
    let mut messages = payloads.into_iter().collect::<Messages>().with_keys(keys.clone()).unwrap();
    let rows = create_builder(&schema, &[]).build().unwrap().decode_all(&mut messages).unwrap();
    assert_eq!(
        format_rows(&rows),
        ["{'key':'a','value':{'n':1}}", "{'key':'b','value':null}", "{'key':null,'value':{'n':2}}"]
    );
    let encoded = Encoder::new(&schema).unwrap().encode(&rows[0]).unwrap();
    assert!(encoded.payloads.iter().eq(payloads));
    assert_eq!(encoded.metadata.keys, Some(keys));
}
