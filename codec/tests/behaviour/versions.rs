//! Merging several schema versions into one output schema, and reader schemas.

use arrow_array::Int64Array;
use colstream_codec::{
    Decoder, DecoderBuilder, ErrorKind, Framing, Messages, Mode, SchemaId, Tombstones,
    schema::{ProtobufSchema, WireSchema},
};

use crate::{assert_contains_all, create_builder, decode_hex, format_rows, hex, record_schema};

fn create_versioned_builder(schemas: &[WireSchema]) -> DecoderBuilder {
    let builder = Decoder::builder().with_framing(Framing::Confluent);
    schemas
        .iter()
        .zip(1..)
        .fold(builder, |builder, (schema, id)| builder.with_version(SchemaId::Number(id), schema.clone()))
}

fn decimal(precision: u8, scale: u8) -> String {
    format!("{{'type':'bytes','logicalType':'decimal','precision':{precision},'scale':{scale}}}")
}

fn timestamp_type(unit: &str) -> String {
    format!("{{'type':'long','logicalType':'timestamp-{unit}'}}")
}

#[test]
fn interleaved_versions_keep_their_order() {
    let schemas = [
        record_schema(&[("id", "'int'"), ("old", "'boolean'")]),
        record_schema(&[("id", "'long'"), ("tag", "'string','default':'none'")]),
    ];
    let rows = decode_hex(
        create_versioned_builder(&schemas),
        &["0000000001 02 01", "0000000002 04 02 78", "0000000001 06 00"],
    )
    .unwrap();
    assert_eq!(
        rows,
        ["{'id':1,'tag':'none','old':true}", "{'id':2,'tag':'x','old':null}", "{'id':3,'tag':'none','old':false}"]
    );
}

#[test]
fn an_earlier_version_is_promoted_into_the_latest() {
    let symbols = |list| format!("{{'type':'enum','name':'E','symbols':[{list}]}}");
    let cases = [
        (timestamp_type("millis"), timestamp_type("micros"), "02", "'1970-01-01T00:00:00.001Z'"),
        ("'float'".into(), "'double'".into(), "0000c03f", "1.5"),
        ("['null','int']".into(), "'double'".into(), "02 04", "2.0"),
        (symbols("'A','GONE'"), symbols("'B','A'"), "02", "'GONE'"),
        ("'int'".into(), "['string','long']".into(), "02", "{'member0':null,'member1':1}"),
        (
            "['boolean','int']".into(),
            "['string','long']".into(),
            "00 01",
            "{'member0':null,'member1':null,'member2':true}",
        ),
    ];
    for (old, new, message, expected) in cases {
        let message = format!("0000000001 {message}");
        let rows = decode_hex(
            create_versioned_builder(&[record_schema(&[("v", &old)]), record_schema(&[("v", &new)])]),
            &[&message, &message],
        )
        .unwrap();
        assert_eq!(rows[1], format!("{{'v':{expected}}}"));
    }
}

#[test]
fn versions_merge_into_a_type_that_holds_both() {
    let nested = |name| format!("{{'type':'record','name':'{name}','fields':[{{'name':'x','type':'int'}}]}}");
    let cases = [
        (decimal(10, 2), decimal(12, 4), "02 7b", "1.2300", "02 7b", "0.0123"),
        (decimal(12, 4), decimal(10, 2), "02 7b", "0.0123", "02 7b", "1.2300"),
        (decimal(38, 0), decimal(38, 10), "02 7b", "123.0000000000", "02 7b", "0.0000000123"),
        ("'int'".into(), decimal(12, 2), "02", "1.00", "02 7b", "1.23"),
        ("'long'".into(), "'int'".into(), "80 80 80 80 20", "4294967296", "01", "-1"),
        ("'double'".into(), "'float'".into(), "000000000000f83f", "1.5", "0000c03f", "1.5"),
        (
            timestamp_type("micros"),
            timestamp_type("millis"),
            "02",
            "'1970-01-01T00:00:00.000001Z'",
            "02",
            "'1970-01-01T00:00:00.001Z'",
        ),
        (nested("Old"), nested("New"), "02", "{'x':1}", "04", "{'x':2}"),
    ];
    for (old, new, old_value, old_expected, new_value, new_expected) in cases {
        let builder = create_versioned_builder(&[record_schema(&[("v", &old)]), record_schema(&[("v", &new)])]);
        let (old_message, new_message) = (format!("0000000001 {old_value}"), format!("0000000002 {new_value}"));
        let rows = decode_hex(builder, &[&old_message, &new_message, &old_message, &new_message]).unwrap();
        assert_eq!(rows[2..], [old_expected, new_expected].map(|value| format!("{{'v':{value}}}")));
    }
}

#[test]
fn a_default_keeps_its_value_in_a_widened_column() {
    for (old, new, expected) in [
        (decimal(12, 4), format!("{},'default':'{{'", decimal(10, 2)), "1.2300"),
        (timestamp_type("micros"), format!("{},'default':1", timestamp_type("millis")), "'1970-01-01T00:00:00.001Z'"),
    ] {
        let schemas = [record_schema(&[]), record_schema(&[("v", &old)]), record_schema(&[("v", &new)])];
        let rows = decode_hex(create_versioned_builder(&schemas), &["0000000001"]).unwrap();
        assert_eq!(rows, [format!("{{'v':{expected}}}")]);
    }
}

#[test]
fn protobuf_integers_merge_into_a_type_with_both_ranges() {
    let parse = |ty| WireSchema::parse(&format!("syntax = 'proto3'; message M {{ {ty} v = 1; }}"), None).unwrap();
    let messages = ["0000000001 00 08 ffffffffffffffffff01", "0000000002 00 08 ffffffffffffffffff01", "0000000001 00"];
    let rows = decode_hex(create_versioned_builder(&[parse("int32"), parse("uint64")]), &messages.repeat(2)).unwrap();
    assert_eq!(rows[3..], ["{'v':-1}", "{'v':18446744073709551615}", "{'v':0}"]);
    let decoder = create_versioned_builder(&[parse("int32"), parse("uint32")]).build().unwrap();
    assert_eq!(*decoder.schema().field(0).data_type(), arrow_schema::DataType::Int64);
}

#[test]
fn a_field_renamed_twice_stays_one_column() {
    let schemas = [
        record_schema(&[("a", "'int'")]),
        record_schema(&[("b", "'int','aliases':['a']")]),
        record_schema(&[("c", "'int','aliases':['b']")]),
    ];
    assert_eq!(
        decode_hex(create_versioned_builder(&schemas), &["0000000001 02", "0000000002 04"]).unwrap(),
        ["{'c':1}", "{'c':2}"]
    );
}

#[test]
fn incompatible_versions_are_rejected_before_decoding() {
    for (old, new) in [
        ("'int'".into(), "{'type':'map','values':'int'}".into()),
        (decimal(76, 2), decimal(76, 3)),
        (timestamp_type("nanos"), timestamp_type("millis")),
        ("'double'".into(), "'long'".to_owned()),
    ] {
        let error = decode_hex(
            create_versioned_builder(&[record_schema(&[("qty", &old)]), record_schema(&[("qty", &new)])]),
            &[],
        )
        .unwrap_err();
        assert_contains_all(error, &["schema 1 and schema 2", "`qty`", "readerSchema"]);
    }
    let reader = record_schema(&[("qty", "{'type':'map','values':'int'}")]);
    assert_contains_all(
        decode_hex(create_builder(&record_schema(&[("qty", "'int'")]), &[]).with_reader_schema(reader), &["00"])
            .unwrap_err(),
        &["`qty`", "int cannot be read as map"],
    );
}

#[test]
fn a_record_may_become_nullable_and_gain_a_field_at_once() {
    let point = |more| format!("{{'type':'record','name':'P','fields':[{{'name':'x','type':'int'}}{more}]}}");
    let reader = record_schema(&[
        ("p", &format!("['null',{}]", point(",{'name':'y','type':'int','default':7}"))),
        ("z", "'int'"),
    ]);
    let rows = decode_hex(
        create_builder(&record_schema(&[("p", &point("")), ("z", "'int'")]), &[]).with_reader_schema(reader),
        &["02 04", "02 04"],
    )
    .unwrap();
    assert_eq!(rows[1], "{'p':{'x':1,'y':7},'z':2}");
}

#[test]
fn unusual_defaults_fill_fields_missing_from_the_writer_schema() {
    let reader = record_schema(&[
        ("d", "[{'type':'int','logicalType':'date'},'null'],'default':0"),
        ("m", r"{'type':'bytes','logicalType':'decimal','precision':9,'scale':2},'default':'\u0000'"),
        ("f", "'double','default':'NaN'"),
        ("l", "{'type':'map','values':['null','int','string']},'default':{'k':'v'}"),
    ]);
    let rows =
        decode_hex(create_builder(&record_schema(&[("gone", "'int'")]), &[]).with_reader_schema(reader), &["02", "02"])
            .unwrap();
    assert_eq!(rows[1], "{'d':'1970-01-01','m':0.00,'f':'NaN','l':{'k':{'member0':null,'member1':'v'}}}");
}

#[test]
fn a_reader_schema_narrows_only_losslessly() {
    let read = |old: &str, new: &str, message| {
        let builder =
            create_builder(&record_schema(&[("v", old)]), &[]).with_reader_schema(record_schema(&[("v", new)]));
        decode_hex(builder, &[message, message]).map_or_else(|error| error.reason(), |mut rows| rows.remove(1))
    };
    assert_eq!(read(&timestamp_type("micros"), &timestamp_type("millis"), "d0 0f"), "{'v':'1970-01-01T00:00:00.001Z'}");
    assert_contains_all(read(&timestamp_type("micros"), &timestamp_type("millis"), "02"), &["would lose precision"]);
    assert_contains_all(read("'int'", "'float'", "82 80 80 10"), &["16777217 would lose precision as float"]);
    assert_contains_all(read("'double'", "'float'", "00"), &["double cannot be read as float"]);
    assert_contains_all(read("['null','int']", "'long'", "00"), &["union branch is incompatible"]);
    let (old, new) =
        ("{'type':'enum','name':'E','symbols':['A','B']}", "{'type':'enum','name':'E','symbols':['OTHER','A']");
    assert_eq!(read(old, &format!("{new},'default':'OTHER'}}"), "02"), "{'v':'OTHER'}");
    assert_contains_all(read(old, &format!("{new}}}"), "02"), &["no default"]);
}

#[test]
fn an_unknown_id_consumes_nothing_and_may_change_the_output_schema() {
    fn is_send(_: &impl Send) {}
    let mut decoder = create_versioned_builder(&[record_schema(&[("id", "'int'")])]).build().unwrap();
    let mut messages: Messages =
        ["0000000001 02", "0000000002 04 06", "0000000001 08"].map(hex).into_iter().map(Some).collect();
    is_send(&(&mut decoder, &mut messages));
    for _ in 0..2 {
        assert_eq!(decoder.decode(&mut messages).unwrap_err().kind(), ErrorKind::UnknownSchema(SchemaId::Number(2)));
        assert_eq!(messages.position(), 1);
    }
    assert!(decoder.add_schema(SchemaId::Number(2), record_schema(&[("id", "'string'")])).is_err());
    decoder.add_schema(SchemaId::Number(2), record_schema(&[("id", "'int'"), ("n", "'int'")])).unwrap();
    assert_eq!(
        format_rows(&decoder.decode_all(&mut messages).unwrap()),
        ["{'id':1}", "{'id':2,'n':3}", "{'id':4,'n':null}"]
    );
}

#[test]
fn a_schema_without_an_id_binds_to_the_first_id_only() {
    let error = decode_hex(
        create_builder(&record_schema(&[("id", "'int'")]), &[("framing", "confluent")]),
        &["0000000007 02", "0000000007 02", "0000000008 02"],
    )
    .unwrap_err();
    assert_eq!((error.kind(), error.index()), (ErrorKind::UnknownSchema(SchemaId::Number(8)), Some(2)));
}

#[test]
fn pulsar_schema_versions_come_from_message_metadata() {
    let builder = create_versioned_builder(&[record_schema(&[("a", "'int'")]), record_schema(&[("b", "'int'")])])
        .with_framing(Framing::Bare);
    let messages: Messages = [[2], [4], [6]].into_iter().map(Some).collect();
    let mut messages = messages.with_versions(Int64Array::from(vec![Some(2), Some(1), None])).unwrap();
    assert_eq!(
        format_rows(&builder.build().unwrap().decode_all(&mut messages).unwrap()),
        ["{'b':1,'a':null}", "{'b':null,'a':2}", "{'b':3,'a':null}"]
    );
}

#[test]
fn interleaved_protobuf_versions_keep_their_order_among_tombstones_and_malformed_messages() {
    let version = |more: &str| {
        let text = format!("syntax = 'proto3'; message M {{ int32 id = 1; {more} }} message In {{ string s = 1; }}");
        WireSchema::Protobuf(ProtobufSchema::compile("m.proto", &text, |_| None).unwrap().with_message("M").unwrap())
    };
    let versions = [version(""), version("In in = 2;"), version("In in = 2; map<int32, In> map = 3;")];
    let message = |row: usize| {
        let version = u8::try_from(row * row / 7 % 3).unwrap();
        let id = u8::try_from(row % 127).unwrap();
        let complete = [0, 0, 0, 0, version, 0, 0x08, id, 0x12, 3, 0x0a, 1, b'a' + id % 26, 0x1a, 2, 0x08, id];
        let len = if row % 5000 == 4321 { 7 } else { [8, 13, 17][usize::from(version)] };
        (row % 11 != 3).then(|| complete[..len].to_vec())
    };
    for tombstones in [Tombstones::Keep, Tombstones::Skip] {
        let rows = |block_len| {
            let builder = Decoder::builder().with_framing(Framing::Confluent).with_mode(Mode::Permissive);
            let add = |builder: DecoderBuilder, (id, schema)| builder.with_version(SchemaId::Number(id), schema);
            let mut decoder =
                (0..).zip(versions.clone()).fold(builder.with_tombstones(tombstones), add).build().unwrap();
            let blocks = (0..12_000).step_by(block_len).map(|first| (first..first + block_len).map(message).collect());
            format_rows(&blocks.flat_map(|mut block| decoder.decode_all(&mut block).unwrap()).collect::<Vec<_>>())
        };
        assert!(rows(12_000) == rows(1), "{tombstones:?}");
    }
}

#[test]
fn a_version_in_another_format_after_interleaved_protobuf_keeps_the_order() {
    let proto = "syntax = 'proto3'; message R { int32 id = 1; }";
    let protobuf = WireSchema::Protobuf(ProtobufSchema::compile("r.proto", proto, |_| None).unwrap());
    let mut decoder = create_versioned_builder(&[protobuf.clone(), protobuf]).build().unwrap();
    let mut mixed = (0..3000).map(|row| Some([0, 0, 0, 0, 1 + u8::from(row % 2 == 0), 0, 0x08, 1])).collect();
    decoder.decode_all(&mut mixed).unwrap();
    decoder.add_schema(SchemaId::Number(3), record_schema(&[("id", "'int'")])).unwrap();
    let mut later = (0..60).map(|id| Some([0, 0, 0, 0, 3, 2 * id])).collect();
    let expected: Vec<_> = (0..60).map(|id| format!("{{'id':{id}}}")).collect();
    assert_eq!(format_rows(&decoder.decode_all(&mut later).unwrap()), expected);
}
