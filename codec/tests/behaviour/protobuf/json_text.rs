//! Messages that are decoded as JSON text.

use colstream_codec::schema::WireSchema;

use crate::{assert_contains_all, create_builder, decode_batches, encode, format_rows};

fn compile_schema() -> WireSchema {
    let text = r#"syntax = "proto3"; import "google/protobuf/any.proto"; import "google/protobuf/struct.proto";
        message Node { Node next = 1; google.protobuf.Any any = 2; repeated google.protobuf.Any list = 3;
            map<int32, google.protobuf.Any> map = 4; int64 id = 5; google.protobuf.Struct data = 6; }"#;
    WireSchema::parse(text, None).unwrap()
}

fn encode_field(number: u8, content: &[u8]) -> Vec<u8> {
    let mut bytes = vec![(number << 3) | 2];
    prost::encoding::encode_varint(content.len() as u64, &mut bytes);
    [&bytes, content].concat()
}

fn encode_any(type_url: &str, value: &[u8]) -> Vec<u8> {
    [encode_field(1, type_url.as_bytes()), encode_field(2, value)].concat()
}

#[test]
fn an_unknown_packed_type_keeps_its_bytes() {
    let unknown = encode_any("t/x.Y", &[8, 1]);
    let unknown_json = "{'@type':'t/x.Y','value':'CAE='}";
    let known = encode_any("t/Node", &[encode_field(2, &unknown), vec![0x28, 7]].concat());
    let entry = [vec![8, 3], encode_field(2, &unknown)].concat();
    let struct_entry = [encode_field(1, b"@type"), encode_field(2, &encode_field(3, b"t/x.Y"))].concat();
    let cases = [
        (encode_field(2, &unknown), format!("{{'any':{unknown_json}}}")),
        (encode_field(2, &[]), "{'any':{}}".to_owned()),
        (encode_field(2, &known), format!("{{'any':{{'@type':'t/Node','any':{unknown_json},'id':'7'}}}}")),
        (
            encode_field(2, &encode_any("t/google.protobuf.Any", &unknown)),
            format!("{{'any':{{'@type':'t/google.protobuf.Any','value':{unknown_json}}}}}"),
        ),
        (
            [encode_field(3, &unknown), encode_field(3, &[]), encode_field(4, &entry)].concat(),
            format!("{{'list':[{unknown_json},{{}}],'map':{{'3':{unknown_json}}}}}"),
        ),
        (
            [encode_field(1, &encode_field(2, &unknown)), encode_field(6, &encode_field(1, &struct_entry))].concat(),
            format!("{{'next':{{'any':{unknown_json}}},'data':{{'@type':'t/x.Y'}}}}"),
        ),
    ];
    let schema = compile_schema();
    for (inner, expected) in cases {
        let message = encode_field(1, &inner);
        let batches = decode_batches(create_builder(&schema, &[]), [&message]).unwrap();
        assert_contains_all(format_rows(&batches)[0].replace('\\', ""), &[&format!("'next':'{expected}'")]);
        assert_eq!(encode(&schema, &batches[0]).unwrap(), [message]);
    }
}

#[test]
fn nested_packed_messages_have_a_depth_limit() {
    let any = (0..3000).fold(Vec::new(), |inner, _| encode_any("t/google.protobuf.Any", &inner));
    let builder = create_builder(&compile_schema(), &[("unknownFields", "ignore")]);
    assert_contains_all(
        decode_batches(builder, [encode_field(1, &encode_field(2, &any))]).unwrap_err(),
        &["limit of 100"],
    );
}

#[test]
fn a_double_in_json_text_is_written_back_exactly() {
    let schema = compile_schema();
    for number in ["0.49649365599282835", "0.062321630803521044", "-0.0", "1e300"] {
        let value = [&[0x11][..], &number.parse::<f64>().unwrap().to_le_bytes()].concat();
        let message = encode_field(6, &encode_field(1, &[encode_field(1, b"n"), encode_field(2, &value)].concat()));
        let batches = decode_batches(create_builder(&schema, &[]), [&message]).unwrap();
        assert_eq!(encode(&schema, &batches[0]).unwrap(), [message]);
    }
}
