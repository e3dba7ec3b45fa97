//! Protobuf's wire rules and its well-known types.

mod json_text;

use colstream_codec::{
    Decoder, Encoder, Framing, SchemaId,
    schema::{ProtobufSchema, Remedy, WireSchema},
};

use crate::{
    assert_contains_all, create_builder, decode_batches, decode_hex, decode_one, encode, hex, to_double_quotes,
};

fn compile_proto(syntax: u8, text: &str) -> WireSchema {
    let imports = ["struct", "timestamp", "duration", "wrappers"]
        .map(|name| format!("import 'google/protobuf/{name}.proto';"))
        .concat();
    WireSchema::Protobuf(
        ProtobufSchema::compile(
            "test.proto",
            &to_double_quotes(&format!("syntax = 'proto{syntax}'; {imports} {text}")),
            |_| None,
        )
        .unwrap(),
    )
}

#[test]
fn fields_follow_the_wire_rules() {
    let cases = [
        (3, "uint64 n = 1;", "08 ff ff ff ff ff ff ff ff ff 01", "{'n':18446744073709551615}"),
        (3, "int32 n = 1; optional string s = 2; repeated bool l = 3;", "", "{'n':0,'s':null,'l':[]}"),
        (3, "repeated sint32 l = 1; int32 n = 2;", "10 01 08 01 0a 02 02 03 10 02", "{'l':[-1,1,-2],'n':2}"),
        (3, "enum E { A = 0; } E e = 1;", "08 07", "{'e':'7'}"),
        (3, "oneof o { int32 a = 1; string b = 2; }", "12 01 78 08 00", "{'a':0,'b':null}"),
        (3, "message I { int32 a = 1; int32 b = 2; } I i = 1;", "0a 02 08 01 0a 02 10 02", "{'i':{'a':1,'b':2}}"),
        (3, "map<string, int32> m = 1;", "0a 05 0a 01 6b 10 01 0a 03 0a 01 6b", "{'m':{'k':0}}"),
        (
            3,
            "google.protobuf.Timestamp t = 1; google.protobuf.Int32Value w = 2;",
            "0a 04 08 01 10 01 12 00",
            "{'t':'1970-01-01T00:00:01.000000001Z','w':0}",
        ),
        (2, "optional int32 n = 1 [default = 7]; optional int32 m = 2;", "", "{'n':7,'m':null}"),
        (
            2,
            "optional group G = 1 { optional int32 n = 2; }",
            "0b 10 01 1b 1c 0c",
            r"{'g':{'n':1},'__unknown':'{\'g.3\':\'Gxw=\'}'}",
        ),
        (2, "extensions 100 to 200; extend M { optional string note = 100; }", "a2 06 01 78", "{'note':'x'}"),
    ];
    for (syntax, fields, message, expected) in cases {
        let schema = compile_proto(syntax, &format!("message M {{ {fields} }}"));
        assert_eq!(decode_one(&schema, &[], &hex(message)), expected);
        let rows = decode_batches(create_builder(&schema, &[]), [hex(message)]).unwrap();
        assert_eq!(decode_one(&schema, &[], &encode(&schema, &rows[0]).unwrap()[0]), expected);
    }
}

#[test]
fn errors_name_the_path() {
    let schema = compile_proto(2, "message M { message I { required string s = 1; } repeated I items = 1; }");
    assert_contains_all(
        decode_one(&schema, &[], &hex("0a 02 0a 00 0a 03 0a 01 ff")),
        &["`items[1].s` at byte 8", "UTF-8"],
    );
    assert_contains_all(decode_one(&schema, &[], &hex("0a 00")), &["`items[0].s`", "required"]);
    assert_contains_all(decode_one(&schema, &[], &hex("08 01")), &["`items`", "unexpected wire type"]);
    assert_contains_all(decode_one(&schema, &[], &hex("0a 7f")), &["past the end"]);
    assert_contains_all(decode_one(&schema, &[], &vec![0x13; 100_000]), &["nesting depth exceeds the limit"]);
    assert_contains_all(decode_one(&schema, &[], &hex("00 00 00 00 01 00")), &["confluent"]);
}

#[test]
fn an_unselected_oneof_member_still_clears_the_others() {
    let schema = compile_proto(3, "message M { oneof o { int32 a = 1; string b = 2; } }");
    assert_eq!(decode_one(&schema, &[("columns", "a")], &hex("08 01 12 01 78")), "{'a':null}");
}

#[test]
fn two_members_of_a_oneof_cannot_be_written() {
    let rows = decode_batches(create_builder(&compile_proto(3, "message M { int32 a = 1; int32 b = 2; }"), &[]), [[]])
        .unwrap();
    assert_contains_all(
        encode(&compile_proto(3, "message M { oneof o { int32 a = 1; int32 b = 2; } }"), &rows[0]).unwrap_err(),
        &["row 0", "oneof `o`"],
    );
}

#[test]
fn recursive_messages_and_struct_round_trip_as_json_text() {
    let schema = compile_proto(3, "message Cat { string name = 1; Cat parent = 2; google.protobuf.Struct extra = 3; }");
    let deep = (0..5).fold(Vec::new(), |inner, level| {
        [vec![0x0a, 1, b'a' + level, 0x12, u8::try_from(inner.len()).unwrap()], inner].concat()
    });
    let message = [deep, hex("1a 09 0a 07 0a 01 6b 12 02 20 01")].concat();
    assert_contains_all(
        decode_one(&schema, &[], &message).replace('\\', ""),
        &["{'name':'e','parent':'{'name':'d','parent':{'name':'c'", "'extra':'{'k':true}'"],
    );
    assert_eq!(
        encode(&schema, &decode_batches(create_builder(&schema, &[]), [&message]).unwrap()[0]).unwrap(),
        [message]
    );
}

#[test]
fn a_timestamp_outside_the_nanosecond_range_suggests_timestamp_unit() {
    let schema = compile_proto(3, "message M { google.protobuf.Timestamp t = 1; }");
    let message = hex("0a 07 08 ff 82 d1 ff af 07");
    assert_contains_all(decode_one(&schema, &[], &message), &["timestampUnit"]);
    assert_eq!(decode_one(&schema, &[("timestampUnit", "us")], &message), "{'t':'9999-12-31T23:59:59Z'}");
}

#[test]
fn confluent_message_indexes_select_the_message_type() {
    let schema = compile_proto(3, "message A {} message B { map<int32, int32> m = 1; message C { int32 v = 1; } }");
    let options = [("framing", "confluent")];
    let message = "00 00 00 00 01 04 02 00 08 07";
    assert_eq!(decode_one(&schema, &options, &hex(message)), "{'v':7}");
    assert_eq!(
        decode_hex(create_builder(&schema, &options), &["00 00 00 00 01 00", "00 00 00 00 01 02 00"]).unwrap(),
        ["{}", "{}"]
    );
    assert_eq!(
        decode_hex(create_builder(&schema, &options), &[message, "00 00 00 00 01 00"]).unwrap(),
        ["{'__type':'B.C','A':null,'C':{'v':7}}", "{'__type':'A','A':{},'C':null}"]
    );
    let ambiguous = create_builder(&schema, &[]).build().unwrap_err();
    assert_eq!(ambiguous.remedy(), Some(Remedy::SelectMessageType));
    assert_contains_all(decode_one(&schema, &[], &[]), &["`A` or `B`", "specify the message type"]);
    let rows = decode_batches(create_builder(&schema, &options), [hex(message)]).unwrap();
    let mut encoder = Encoder::new(&WireSchema::from_arrow(rows[0].schema_ref()).unwrap())
        .unwrap()
        .with_id(SchemaId::Number(1))
        .unwrap();
    assert_eq!(encoder.encode(&rows[0]).unwrap().payloads.value(0), hex(message));
}

#[test]
fn versions_are_matched_by_field_number() {
    let builder = Decoder::builder()
        .with_framing(Framing::Confluent)
        .with_version(SchemaId::Number(1), compile_proto(3, "message M { int32 old = 1; bool gone = 2; }"))
        .with_version(SchemaId::Number(2), compile_proto(3, "message M { int64 new = 1; string more = 3; }"));
    let rows = decode_hex(builder, &["0000000001 00 08 01 10 01", "0000000002 00 08 02 1a 01 78"]).unwrap();
    assert_eq!(rows, ["{'new':1,'more':'','gone':true}", "{'new':2,'more':'x','gone':null}"]);
}
