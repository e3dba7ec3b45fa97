//! A block of irregular messages must give the rows that its messages give one at a time.

use arrow_array::{Array, BinaryArray, cast::AsArray};
use colstream_codec::{
    Decoder, DecoderBuilder, Framing, Messages, Mode, SchemaId, Tombstones,
    schema::{KeyValueEncoding, KeyValueSchema, ProtobufSchema, WireSchema},
};

use crate::{format_rows, hex, record_schema};

const COUNT: usize = 3000;

/// Returns `COUNT` seeded choices, in which each of `rare` occurs about once in a hundred.
fn mix(common: &[Option<Vec<u8>>], rare: &[Option<Vec<u8>>], seed: usize) -> BinaryArray {
    let select = |index: usize| {
        let random = (index + seed).wrapping_mul(0x9e37_79b9).wrapping_pow(2) >> 11;
        rare.get(random % 101).unwrap_or(&common[random / 101 % common.len()]).clone()
    };
    (0..COUNT).map(select).collect()
}

/// Returns the rows under `PERMISSIVE`, after comparing a block with single messages in each lenient mode.
fn assert_paths_agree(builder: &DecoderBuilder, messages: &Messages) -> Vec<String> {
    let settings = [(Mode::DropMalformed, Tombstones::Skip), (Mode::Permissive, Tombstones::Keep)];
    let [_, rows] = settings.map(|(mode, tombstones)| {
        let build =
            || builder.clone().with_mode(mode).with_tombstones(tombstones).with_unknown_column().build().unwrap();
        let mut single = build();
        (0..COUNT).for_each(|index| single.decode(&mut messages.slice(index..index + 1)).unwrap());
        let expected = format_rows(single.flush().unwrap().as_slice());
        let mut tiled = build();
        assert_eq!(format_rows(&tiled.decode_all(&mut messages.clone()).unwrap()), expected);
        assert_eq!(tiled.dropped_count(), single.dropped_count());
        expected
    });
    rows
}

fn count_containing(rows: &[String], part: &str) -> usize {
    rows.iter().filter(|row| row.contains(part)).count()
}

fn compile(fields: &str) -> WireSchema {
    let text = format!("syntax = \"proto3\"; message R {{ {fields} }} message Inner {{ string name = 1; }}");
    WireSchema::Protobuf(ProtobufSchema::compile("r.proto", &text, |_| None).unwrap().with_message("R").unwrap())
}

fn from_hex<const N: usize>(texts: [&str; N]) -> [Option<Vec<u8>>; N] {
    texts.map(|text| (text != "null").then(|| hex(text)))
}

#[test]
fn interleaved_protobuf_versions_keep_their_own_fields() {
    let versions = ["int64 id = 1;", "int64 id = 1; string tag = 2; repeated int32 sizes = 3; Inner inner = 4;"];
    let create_builder = |order: [u8; 2]| {
        order.into_iter().fold(Decoder::builder().with_framing(Framing::Confluent), |builder, index| {
            let schema = compile(versions[usize::from(index)]);
            builder.with_later_version(SchemaId::Number(i64::from(index) + 1), index.to_string(), schema)
        })
    };
    let common = from_hex(["0000000001 00 0805", "0000000002 00 0806 120161 1a020102 22030a0162", "0000000002 00"]);
    // The first three have a field that only the other version declares.
    let rare = from_hex([
        "0000000001 00 0807 120161",
        "0000000001 00 1a0101",
        "0000000001 00 2200",
        "0000000002 00 2801 0808",
        "0000000002 00 1205",
        "0000000002 00 22030a01ff",
        "null",
    ]);
    let messages = Messages::from(&mix(&common, &rare, 0));
    let rows = assert_paths_agree(&create_builder([0, 1]), &messages);
    assert!(count_containing(&rows, "{'id':5,'tag':'','sizes':[],'inner':null,") > 100);
    assert!(count_containing(&rows, "{'id':7,'tag':'',") > 0);

    // A field that the latest version has removed is null in its rows.
    let rows = assert_paths_agree(&create_builder([1, 0]), &messages);
    assert!(count_containing(&rows, "{'id':5,'tag':null,'sizes':null,'inner':null,") > 100);
    assert!(count_containing(&rows, "{'id':0,'tag':'','sizes':[],'inner':null,") > 100);
}

#[test]
fn a_malformed_avro_message_ends_only_its_own_row() {
    let schema = record_schema(&[
        ("id", "['null','long']"),
        ("tags", "{'type':'array','items':'string'}"),
        ("paid", "'boolean'"),
    ]);
    let common = from_hex(["00 00 01", "0204 04 0261 0262 00 00"]);
    let rare = from_hex(["70696e67", "0204 04 0261", "00 00 02", "00 00 01 00", "00 02 02ff 00 01", "", "null"]);
    let rows = assert_paths_agree(&Decoder::builder().with_schema(schema), &(&mix(&common, &rare, 0)).into());
    assert!((50..COUNT / 5).contains(&count_containing(&rows, "'reason'")));
}

#[test]
fn a_malformed_message_leaves_no_value_in_any_kind_of_column() {
    let schema = record_schema(&[
        ("name", "'string'"),
        ("inner", "['null',{'type':'record','name':'I','fields':[{'name':'x','type':['null','string']}]}]"),
        ("choice", "['null','long','string']"),
        ("code", "{'type':'fixed','name':'F','size':2}"),
        ("lists", "{'type':'array','items':{'type':'array','items':'long'}}"),
    ]);
    let common = from_hex(["0261 00 00 0102 00", "04c3a9 02020262 0206 0304 02 020200 00", "00 0200 040263 0506 00"]);
    // The last fails only at its end, after every column has a value.
    let rare =
        from_hex(["01", "0261 06", "0261 02020262 08", "0261 0200 04", "0261 02020262 040263 0708 02020200 00 ff"]);
    let messages = Messages::from(&mix(&common, &rare, 0));
    let builder = Decoder::builder().with_schema(schema);
    for builder in [builder.clone(), builder.clone().with_one_column("value")] {
        assert!((50..COUNT / 5).contains(&count_containing(&assert_paths_agree(&builder, &messages), "'reason'")));
    }
    // Arrow allows items under a null list, but pyarrow cannot write those to Parquet.
    let batches = builder.with_mode(Mode::Permissive).build().unwrap().decode_all(&mut messages.clone()).unwrap();
    let lists = batches[0]["lists"].as_list::<i32>();
    assert!(lists.null_count() > 50 && (0..COUNT).all(|row| lists.is_valid(row) || lists.value_length(row) == 0));
}

#[test]
fn unknown_protobuf_fields_keep_their_rows_between_malformed_messages() {
    let builder = Decoder::builder().with_schema(compile("int64 id = 1; repeated int32 sizes = 3; Inner inner = 4;"));
    let common = from_hex(["0805 1a020102", "0806 22030a0162 2801", "08ffffffffffffffffff01"]);
    let rare = from_hex(["70696e67", "0805 1a020102 2801 22", "0805 1a05", "22030a01ff"]);
    let rows = assert_paths_agree(&builder, &(&mix(&common, &rare, 0)).into());
    assert!((50..COUNT / 5).contains(&count_containing(&rows, "'reason'")));
}

#[test]
fn a_json_field_is_read_after_many_messages_without_it() {
    let properties =
        r#"{"id":{"type":"integer"},"tags":{"type":"array","items":{"type":"string"}},"note":{"type":"string"}}"#;
    let schema = WireSchema::parse(&format!(r#"{{"type":"object","properties":{properties}}}"#), None).unwrap();
    let to_message = |index| match index {
        700 => r#"{"note":"late","note":"later"}"#,
        1500 => r#"{"tags":["a",1"#,
        2500 => r#"{"id":2,"tags":["b"]}"#,
        _ if index % 97 == 0 => "{}",
        _ => r#"{"id":1}"#,
    };
    let messages: Messages = (0..COUNT).map(|index| Some(to_message(index))).collect();
    let rows = assert_paths_agree(&Decoder::builder().with_schema(schema), &messages);
    assert!(rows[700].contains("'note':'later'") && rows[2500].contains("'tags':['b']"));
}

#[test]
fn key_value_pairs_are_decoded_in_tiles() {
    let key = WireSchema::parse(r#"{"type":"object","properties":{"id":{"type":"integer"}}}"#, None).unwrap();
    let to_json = |text: &str| Some(text.as_bytes().to_vec());
    let keys = mix(&[to_json(r#"{"id":1}"#), to_json("{}"), None], &[to_json("{"), to_json(r#"{"extra":2}"#)], 77);
    let values = mix(&from_hex(["0805", ""]), &from_hex(["08", "1001", "null"]), 0);
    let with_length = |side: Option<&[u8]>| {
        let len = side.map_or(-1, |bytes| i32::try_from(bytes.len()).unwrap());
        [&len.to_be_bytes(), side.unwrap_or_default()].concat()
    };
    let inline = keys.iter().zip(&values).map(|(key, value)| Some([with_length(key), with_length(value)].concat()));
    let separated = Messages::from(&values).with_keys(keys.clone()).unwrap();
    for (encoding, messages) in [(KeyValueEncoding::Inline, inline.collect()), (KeyValueEncoding::Separated, separated)]
    {
        let pair = KeyValueSchema { key: key.clone(), value: compile("int64 id = 1;"), encoding };
        let rows = assert_paths_agree(&Decoder::builder().with_schema(WireSchema::KeyValue(pair.into())), &messages);
        assert!(count_containing(&rows, "{'key':{'id':1},'value':{'id':5},") > 100);
        assert!(count_containing(&rows, "extra") > 0);
    }
}
