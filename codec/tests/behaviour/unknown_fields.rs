//! Fields that the schema does not declare.

use colstream_codec::{
    Decoder, Encoder, Messages, UnknownFields,
    schema::{Format, JsonSchema, KeyValueEncoding, KeyValueSchema, WireSchema},
};

use crate::{
    assert_contains_all, create_builder, decode_batches, decode_one, encode, record_schema, record_text,
    to_double_quotes,
};

fn parse_json_schema(text: &str) -> WireSchema {
    WireSchema::parse(&to_double_quotes(text), Some(Format::Json)).unwrap()
}

/// Returns the `__unknown` value of the decoded `message`, and the result of encoding its row again.
fn round_trip(schema: &WireSchema, message: &[u8]) -> (String, Vec<u8>) {
    use arrow_array::cast::AsArray;
    let rows = decode_batches(create_builder(schema, &[]), [message; 3]).unwrap().remove(0);
    let unknown = rows.column_by_name("__unknown").unwrap().as_string::<i32>().value(1).replace('"', "'");
    (unknown, encode(schema, &rows).unwrap().remove(1))
}

const ORDER: &str =
    "{'properties':{'id':{'type':'integer'},'items':{'items':{'properties':{'sku':{'type':'string'}}}}}}";

#[test]
fn json_keys_are_kept_by_path_and_restored() {
    let schema = parse_json_schema(ORDER);
    for (message, expected) in [
        ("{'id':1,'total':19.99}", "{'total':19.99}"),
        ("{'items':[{'sku':'a'},{'sku':'b','size':{'cm':[1,2]}}],'z':null}", "{'items[1].size':{'cm':[1,2]},'z':null}"),
        ("{'id':1,'404':1e400,'a.b':2}", r"{'[\'404\']':1e400,'[\'a.b\']':2}"),
    ] {
        let (unknown, restored) = round_trip(&schema, to_double_quotes(message).as_bytes());
        assert_eq!((unknown.as_str(), String::from_utf8(restored).unwrap()), (expected, to_double_quotes(message)));
    }
}

#[test]
fn the_option_ignores_or_rejects_unknown_fields() {
    let schema = parse_json_schema(ORDER);
    let message = to_double_quotes("{'id':1,'total':2}");
    let decode = |options: &[(&str, &str)]| decode_one(&schema, options, message.as_bytes());
    assert_eq!(decode(&[("unknownFields", "ignore")]), "{'id':1,'items':null}");
    assert_contains_all(decode(&[("unknownFields", "fail")]), &["`total`", "`unknownFields` is `fail`"]);
    assert_eq!(decode(&[("columns", "id")]), "{'id':1}");
    assert_eq!(decode(&[("columns", "__unknown")]), r"{'__unknown':'{\'total\':2}'}");
}

#[test]
fn the_column_exists_only_once_a_message_needs_it() {
    let schema = parse_json_schema(ORDER);
    assert_eq!(decode_one(&schema, &[], br#"{"id":1}"#), "{'id':1,'items':null}");
    let all = decode_batches(create_builder(&schema, &[("batchRows", "1")]), [r#"{"id":1}"#, r#"{"x":1}"#]).unwrap();
    assert_eq!(all.iter().map(|batch| batch.column(2).null_count()).collect::<Vec<_>>(), [1, 0]);
    assert_eq!(
        create_builder(&schema, &[]).with_unknown_column().build().unwrap().schema().field(2).name(),
        "__unknown"
    );
}

#[test]
fn unknown_fields_stay_aligned_across_tombstones_and_malformed_messages() {
    let mut messages: Messages =
        [None, Some(r#"{"x":1}"#), None, Some(r#"{"y":2,"id":"?"}"#), Some("{}"), Some(r#"{"z":3}"#)]
            .into_iter()
            .collect();
    let options = [("tombstones", "keep"), ("mode", "DROPMALFORMED"), ("columns", "__unknown")];
    let rows = create_builder(&parse_json_schema(ORDER), &options).build().unwrap().decode_all(&mut messages).unwrap();
    let unknown: Vec<_> = arrow_array::cast::as_string_array(rows[0].column(1)).iter().collect();
    assert_eq!(unknown, [None, Some(r#"{"x":1}"#), None, None, Some(r#"{"z":3}"#)]);
}

#[test]
fn another_format_rejects_unknown_fields_unless_ignored() {
    let schema = parse_json_schema("{'properties':{'id':{'type':'integer'}}}");
    let rows =
        decode_batches(create_builder(&schema, &[]), [r#"{"id":1}"#, r#"{"id":2,"total":3}"#]).unwrap().remove(0);
    let avro = record_schema(&[("id", "'long'")]);
    assert_contains_all(encode(&avro, &rows).unwrap_err(), &["row 1", "total", "from json", "unknownFields=ignore"]);
    let mut encoder = Encoder::new(&avro).unwrap().with_unknown_fields(UnknownFields::Ignore);
    assert_eq!(encoder.encode(&rows).unwrap().payloads.value(1), [4]);
}

#[test]
fn a_field_whose_parent_was_dropped_is_not_written() {
    let schema = parse_json_schema(ORDER);
    let rows = decode_batches(create_builder(&schema, &[]), [r#"{"id":1,"items":[{"x":1}]}"#]).unwrap().remove(0);
    assert_contains_all(encode(&schema, &rows.project(&[0, 2]).unwrap()).unwrap_err(), &["items[0].x", "parent"]);
}

#[test]
fn a_union_of_records_keeps_a_key_that_none_declares() {
    let branch =
        |name: &str| format!("{{'type':'record','name':'{name}','fields':[{{'name':'{name}_id','type':'int'}}]}}");
    let text = record_text(&[("u", &format!("[{},{}]", branch("A"), branch("B")))]);
    let schema = WireSchema::Json(JsonSchema::parse(&text).unwrap());
    let message = br#"{"u":{"B_id":1,"x":2}}"#;
    assert_eq!(round_trip(&schema, message), ("{'u.x':2}".to_owned(), message.to_vec()));
}

#[test]
fn unknown_fields_of_both_key_and_value_round_trip() {
    let side_schema = parse_json_schema("{'properties':{'id':{'type':'integer'}}}");
    let pair = KeyValueSchema { key: side_schema.clone(), value: side_schema, encoding: KeyValueEncoding::Inline };
    let message = [&[0, 0, 0, 14][..], br#"{"id":1,"k":2}"#, &[0, 0, 0, 14], br#"{"id":3,"v":4}"#].concat();
    assert_eq!(round_trip(&WireSchema::KeyValue(pair.into()), &message), ("{'__key.k':2,'v':4}".to_owned(), message));
}

#[test]
fn path_expansion_is_limited() {
    let schema = parse_json_schema("{'additionalProperties':{'properties':{'a':{'type':'integer'}}},'type':'object'}");
    let members: Vec<_> = (0..5000).map(|index| format!("\"k{index}\":0")).collect();
    let message = format!("{{\"{}\":{{{}}}}}", "x".repeat(100_000), members.join(","));
    let error = Decoder::builder().with_schema(schema).build().unwrap().decode_message(Some(message.as_bytes()));
    assert_contains_all(error.unwrap_err(), &["limit of 256 times"]);
}

#[cfg(feature = "protobuf")]
#[test]
fn protobuf_fields_are_kept_as_wire_bytes_and_restored() {
    let parse = |text| WireSchema::parse(&format!("syntax = \"proto3\"; {text}"), None).unwrap();
    let flat = parse("message M { int32 id = 1; }");
    let message = crate::hex("12 03 61 62 63 18 07");
    assert_eq!(round_trip(&flat, &message), ("{'2':'EgNhYmM=','3':'GAc='}".to_owned(), message.clone()));
    assert_contains_all(
        decode_one(&flat, &[("unknownFields", "fail")], &message),
        &["`2`", "`unknownFields` is `fail`"],
    );
    let rows = decode_batches(create_builder(&flat, &[]), [&message]).unwrap().remove(0);
    assert_contains_all(encode(&parse_json_schema(ORDER), &rows).unwrap_err(), &["from protobuf", "is json"]);

    let nested =
        parse("message M { repeated N list = 1; map<string, N> by_key = 2; message N { int32 a = 1; N next = 2; } }");
    let message = crate::hex("0a 00  0a 04 12 02 18 01  12 07 0a 01 6b 12 02 18 02");
    let expected = "{'by_key.k.value.3':'GAI=','list[1].next.3':'GAE='}";
    assert_eq!(round_trip(&nested, &message), (expected.to_owned(), message));
}

#[cfg(feature = "protobuf")]
#[test]
fn protobuf_unknown_fields_follow_the_merge_rules() {
    let text = "syntax = \"proto3\"; message M { oneof o { N a = 1; int32 b = 2; } N c = 3; }
        message N { int32 x = 1; repeated Item list = 2; } message Item {}";
    let schema = WireSchema::parse(text, None).unwrap();
    for (name, message, expected) in [
        ("replaced member is malformed", "0a 01 00  10 01  48 01", "{'9':'SAE='}"),
        ("replaced member has an unknown field", "0a 02 28 07  10 01  48 01", "{'9':'SAE='}"),
        ("member is set again", "0a 02 28 07  10 01  0a 02 30 01", "{'a.6':'MAE='}"),
        ("list continues in a second occurrence", "1a 02 12 00  1a 04 12 02 28 07", "{'c.list[1].5':'KAc='}"),
    ] {
        assert_eq!(round_trip(&schema, &crate::hex(message)).0, expected, "{name}");
    }
}
