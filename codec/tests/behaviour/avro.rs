//! Avro types, their uncommon encodings, and the framings.

use colstream_codec::{
    Encoder, SchemaId,
    schema::{AvroSchema, WireSchema},
};

use crate::{
    assert_contains_all, create_builder, decode_batches, decode_hex, decode_one, encode, format_rows, hex,
    record_schema, to_double_quotes,
};

const DECIMAL: &str = "{'type':'bytes','logicalType':'decimal','precision':20,'scale':2}";

#[test]
fn each_type_decodes_to_the_expected_value() {
    let map = "{'type':'map','values':'int'}";
    let cases = [
        ("['double','null'],'default':null", "02", "null"),
        ("['string','null'],'default':'basic'", "02", "null"),
        (DECIMAL, "02 ff", "-0.01"),
        (DECIMAL, "04 00 80", "1.28"),
        (DECIMAL, "04 ff 7f", "-1.29"),
        (DECIMAL, "00", "0.00"),
        (DECIMAL, "24 ffff ffff ffff ffff ffff ffff ffff ffff ff7f", "-1.29"),
        ("{'type':'long','logicalType':'timestamp-millis'}", "01", "'1969-12-31T23:59:59.999Z'"),
        ("{'type':'long','logicalType':'local-timestamp-micros'}", "02", "'1970-01-01T00:00:00.000001'"),
        ("{'type':'long','logicalType':'date'}", "02", "1"),
        (map, "02 02 61 02 00", "{'a':1}"),
        (map, "01 06 02 61 02 00", "{'a':1}"),
        (map, "00", "{}"),
        ("{'type':'array','items':'string'}", "02 02 61 01 04 02 62 00", "['a','b']"),
        ("{'type':'array','items':'long'}", "02 02 03 04 04 06 00", "[1,2,3]"),
        ("{'type':'array','items':'null'}", "04 00", "[null,null]"),
        ("['int','long']", "00 02", "1"),
        ("['int','null','string']", "04 02 61", "{'member0':null,'member1':'a'}"),
        ("{'type':'record','name':'Empty','fields':[]}", "", "{}"),
        ("{'type':'fixed','name':'None','size':0}", "", "''"),
    ];
    for (ty, message, expected) in cases {
        assert_eq!(decode_one(&record_schema(&[("v", ty)]), &[], &hex(message)), format!("{{'v':{expected}}}"), "{ty}");
    }
}

#[test]
fn errors_name_the_field_the_byte_and_the_cause() {
    let items = "{'type':'array','items':{'type':'record','name':'I','fields':[{'name':'sku','type':'string'}]}}";
    let cases = [
        (items, "04 02 61 88 0e 62 00", "field `v[1].sku` at byte 3: invalid length 900: 2 bytes remain"),
        (
            "{'type':'map','values':'boolean'}",
            "02 02 6b 07 00",
            "field `v[\"k\"]` at byte 3: invalid boolean byte 0x07",
        ),
        ("'int'", "80 80 80 80 10", "field `v` at byte 0: 2147483648 is out of range for an int"),
        ("'string'", "02 ff", "field `v` at byte 0: string is not valid UTF-8"),
        ("['null','int']", "04", "field `v` at byte 0: invalid index 2: the type has 2 branches"),
        (
            "{'type':'int','logicalType':'time-millis'}",
            "01",
            "field `v` at byte 0: the value -1 is out of range for time-millis",
        ),
    ];
    for (ty, message, expected) in cases {
        assert_eq!(decode_one(&record_schema(&[("v", ty)]), &[], &hex(message)), expected);
    }
}

#[test]
fn a_character_split_across_messages_is_invalid_utf8() {
    assert_contains_all(
        decode_hex(create_builder(&record_schema(&[("s", "'string'")]), &[]), &["02 c3", "02 a9"]).unwrap_err(),
        &["message 0", "UTF-8"],
    );
}

#[test]
fn decoding_a_framed_message_as_bare_suggests_the_framing() {
    let schema = record_schema(&[("id", "'long'"), ("note", "'string'")]);
    let message = hex("00 00 00 00 2a 0e 04 68 69");
    assert_eq!(decode_one(&schema, &[("framing", "confluent")], &message), "{'id':7,'note':'hi'}");
    assert_contains_all(decode_one(&schema, &[], &message), &["7 trailing bytes", "confluent"]);
}

#[test]
fn every_framing_round_trips() {
    let schema = record_schema(&[("id", "'long'")]);
    let WireSchema::Avro(avro) = &schema else { unreachable!() };
    let batch = decode_batches(create_builder(&schema, &[]), [[2], [4]]).unwrap().remove(0);
    for (id, framing) in [
        (SchemaId::Number(42), "confluent"),
        (SchemaId::Guid(7 << 100), "confluent"),
        (SchemaId::Fingerprint(avro.fingerprint()), "single-object"),
    ] {
        let payloads = Encoder::new(&schema).unwrap().with_id(id).unwrap().encode(&batch).unwrap().payloads;
        assert_eq!(
            format_rows(
                &decode_batches(create_builder(&schema, &[("framing", framing)]), payloads.iter().flatten()).unwrap()
            ),
            ["{'id':1}", "{'id':2}"]
        );
    }
    let bytes = WireSchema::parse("\"bytes\"", None).unwrap();
    assert_eq!(decode_one(&bytes, &[("framing", "confluent")], b"\0\0\0\0\x01hi"), "{'value':'aGk='}");
}

#[test]
fn a_reused_type_is_not_recursion() {
    let number = "{'type':'record','name':'Num','fields':[{'name':'scale','type':'int'}]}";
    let row = format!(
        "['null',{{'type':'record','name':'Row','fields':[{{'name':'a','type':{number}}},{{'name':'b','type':'Num'}}]}}]"
    );
    let expected = "{'before':{'a':{'scale':1},'b':{'scale':2}},'after':{'a':{'scale':3},'b':{'scale':4}}}";
    assert_eq!(
        decode_one(&record_schema(&[("before", &row), ("after", "['null','Row']")]), &[], &hex("02 02 04 02 06 08")),
        expected
    );
}

#[test]
fn references_resolve_in_any_order() {
    let event = |name: &str| {
        to_double_quotes(&format!(
            "{{'type':'record','name':'{name}','namespace':'shop','fields':[{{'name':'sum','type':'Money'}}]}}"
        ))
    };
    let money = to_double_quotes("{'type':'record','name':'shop.Money','fields':[{'name':'cents','type':'long'}]}");
    let schema = AvroSchema::parse_with_references(
        &to_double_quotes("['shop.Paid','shop.Refunded']"),
        &[&event("Refunded"), &money, &event("Paid")],
    )
    .unwrap();
    let expected = [
        "{'value':{'member0':{'sum':{'cents':1}},'member1':null}}",
        "{'value':{'member0':null,'member1':{'sum':{'cents':2}}}}",
    ];
    assert_eq!(decode_hex(create_builder(&WireSchema::Avro(schema), &[]), &["00 02", "02 04"]).unwrap(), expected);
}

#[test]
fn values_beyond_the_recursion_depth_round_trip_as_json_text() {
    let schema = record_schema(&[("n", "'int'"), ("next", "['null','R']")]);
    let message = hex("02 02 04 02 06 02 08 02 0a 00");
    assert_contains_all(decode_one(&schema, &[], &message).replace('\\', ""), &["'next':'{'n':2,'next':{'R':{'n':3,"]);
    assert_contains_all(
        decode_one(&schema, &[("recursiveFieldMaxDepth", "2")], &message),
        &["'next':{'n':2,'next':'{"],
    );
    for depth in ["1", "3"] {
        let rows = decode_batches(create_builder(&schema, &[("recursiveFieldMaxDepth", depth)]), [&message]).unwrap();
        assert_eq!(encode(&schema, &rows[0]).unwrap(), [&message[..]]);
    }
}

#[test]
fn type_mapping_options_round_trip() {
    let wide = "{'type':'bytes','logicalType':'decimal','precision':50,'scale':2}";
    let cases = [
        (wide, ("wideDecimals", "string"), "04 07 cf", "'19.99'"),
        (
            "['int','string']",
            ("enableStableIdentifiersForUnionType", "true"),
            "02 02 61",
            "{'member_int':null,'member_string':'a'}",
        ),
        ("{'type':'int','connect.name':'io.debezium.time.Date'}", ("connectTypes", "true"), "02", "'1970-01-02'"),
        (
            "{'type':'string','connect.name':'io.debezium.time.ZonedTimestamp'}",
            ("connectTypes", "true"),
            "28 323032302d30312d30325430333a30343a30355a",
            "'2020-01-02T03:04:05Z'",
        ),
    ];
    for (ty, option, message, expected) in cases {
        let schema = record_schema(&[("v", ty)]);
        assert_eq!(decode_one(&schema, &[option], &hex(message)), format!("{{'v':{expected}}}"));
        let rows = decode_batches(create_builder(&schema, &[option]), [hex(message)]).unwrap().remove(0);
        assert_eq!(encode(&WireSchema::from_arrow(rows.schema_ref()).unwrap(), &rows).unwrap(), [hex(message)]);
    }
}

#[test]
fn projection_descends_into_lists_and_preserves_the_requested_order() {
    let items = "{'type':'array','items':{'type':'record','name':'I','fields':[{'name':'sku','type':'string'},{'name':'n','type':'int'}]}}";
    let schema = record_schema(&[("id", "'long'"), ("skipped", "'string'"), ("items", items)]);
    assert_eq!(
        decode_one(&schema, &[("columns", "items.n, id")], &hex("02 02 ff 02 02 61 04 00")),
        "{'items':[{'n':2}],'id':1}"
    );
    assert_contains_all(decode_one(&schema, &[("columns", "items.skuu")], &[]), &["items", "did you mean `sku`"]);
}
