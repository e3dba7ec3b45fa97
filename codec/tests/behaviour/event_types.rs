//! Several unrelated record types in one stream of messages.

use std::sync::Arc;

use arrow_array::{RecordBatch, StringArray};
use colstream_codec::{
    Decoder, DecoderBuilder, Encoder, ErrorKind, Framing, Messages, Mode, SchemaId, Tombstones,
    schema::{Format, TypeIdentity, VersionUsage, WireSchema},
};

use crate::{assert_contains_all, decode_batches, decode_hex, format_rows, hex, record_text, to_double_quotes};

const SHOP: &str = "syntax = 'proto3'; package shop;
    message Paid { int32 id = 1; } message Shipped { int32 id = 1; string to = 2; } message Ping { message Inner { bool up = 1; } }";

fn create_record(name: &str, fields: &[(&str, &str)]) -> WireSchema {
    WireSchema::parse(&record_text(fields).replacen("\"R\"", &format!("{name:?}"), 1), None).unwrap()
}

fn create_builder(schemas: &[WireSchema]) -> DecoderBuilder {
    let mut builder = Decoder::builder().with_framing(Framing::Confluent);
    for (schema, id) in schemas.iter().zip(1..) {
        builder = builder.with_version(SchemaId::Number(id), schema.clone());
    }
    builder
}

/// Returns the schemas of `shop.Paid` and `shop.Shipped`, with the ids from 1.
fn create_schemas(format: Format) -> Vec<WireSchema> {
    let parse_json = |title: &str, more: &str| {
        let text = format!("{{'title':'{title}','type':'object','properties':{{'id':{{'type':'integer'}}{more}}}}}");
        WireSchema::parse(&to_double_quotes(&text), None).unwrap()
    };
    match format {
        Format::Avro => vec![
            create_record("shop.Paid", &[("id", "'int'")]),
            create_record("shop.Shipped", &[("id", "'int'"), ("to", "'string'")]),
        ],
        Format::Json => vec![parse_json("shop.Paid", ""), parse_json("shop.Shipped", ",'to':{'type':'string'}")],
        Format::Protobuf => vec![WireSchema::parse(SHOP, None).unwrap()],
    }
}

fn encode_paid(format: Format, id: u8) -> Vec<u8> {
    match format {
        Format::Avro => vec![0, 0, 0, 0, 1, 2 * id],
        Format::Json => format!("\0\0\0\0\x01{{\"id\":{id}}}").into(),
        Format::Protobuf => vec![0, 0, 0, 0, 1, 0, 0x08, id],
    }
}

fn encode_shipped(format: Format, id: u8) -> Vec<u8> {
    match format {
        Format::Avro => vec![0, 0, 0, 0, 2, 2 * id, 2, b'x'],
        Format::Json => format!("\0\0\0\0\x02{{\"id\":{id},\"to\":\"x\"}}").into(),
        Format::Protobuf => vec![0, 0, 0, 0, 1, 2, 2, 0x08, id, 0x12, 1, b'x'],
    }
}

fn decode_blocks(builder: DecoderBuilder, messages: &[Option<Vec<u8>>], block_len: usize) -> Vec<RecordBatch> {
    let mut blocks: Vec<Messages> = messages.chunks(block_len).map(|block| block.iter().cloned().collect()).collect();
    let mut decoder = builder.with_unknown_column().build_for(&blocks).unwrap();
    blocks.iter_mut().flat_map(|block| decoder.decode_all(block).unwrap()).collect()
}

fn decode_rows(builder: DecoderBuilder, messages: &[Option<Vec<u8>>]) -> Vec<String> {
    let rows = format_rows(&decode_blocks(builder, messages, messages.len()));
    rows.iter().map(|row| row.replace(",'__unknown':null", "")).collect()
}

#[test]
fn each_type_has_a_struct_and_can_be_projected_or_selected() {
    for format in Format::ALL {
        let messages = [encode_shipped(format, 1), encode_paid(format, 2)].map(Some);
        let messages = [&messages[..]; 3].concat();
        let builder = || create_builder(&create_schemas(format));
        assert_eq!(
            decode_rows(builder(), &messages)[4..],
            [
                "{'__type':'shop.Shipped','Paid':null,'Shipped':{'id':1,'to':'x'}}",
                "{'__type':'shop.Paid','Paid':{'id':2},'Shipped':null}"
            ]
        );
        assert_eq!(
            decode_rows(builder().with_columns(["Shipped.to"]), &messages)[4..],
            ["{'Shipped':{'to':'x'}}", "{'Shipped':null}"]
        );
        assert_eq!(decode_rows(builder().with_columns(["__type"]), &messages)[5], "{'__type':'shop.Paid'}");
        for name in ["Paid", "shop.Paid"] {
            assert_eq!(decode_rows(builder().with_message(name), &messages), ["{'id':2}"; 3]);
        }
        assert_contains_all(builder().with_message("Payd").build().unwrap_err(), &["`Payd`", "Paid`"]);
    }
}

#[test]
fn tiles_agree_with_single_messages_among_tombstones_malformed_messages_and_unknown_fields() {
    for format in Format::ALL {
        let create_message = |row: usize| {
            let id = u8::try_from(row % 60).unwrap();
            let mut message =
                if (row * row / 7).is_multiple_of(3) { encode_paid(format, id) } else { encode_shipped(format, id) };
            match format {
                _ if row % 300 == 299 => _ = message.pop(),
                Format::Json if row % 50 == 7 => _ = message.splice(6..6, format!("\"new\":{row},").bytes()),
                Format::Protobuf if row % 50 == 7 => message.extend([0x78, id]),
                _ => {}
            }
            (row % 11 != 3).then_some(message)
        };
        let messages: Vec<_> = (0..700).map(create_message).collect();
        for tombstones in [Tombstones::Keep, Tombstones::Skip] {
            let all_types =
                create_builder(&create_schemas(format)).with_mode(Mode::Permissive).with_tombstones(tombstones);
            for builder in [all_types.clone(), all_types.with_message("Shipped")] {
                let rows = format_rows(&decode_blocks(builder.clone(), &messages, messages.len()));
                assert!(rows.len() > 250 && rows == format_rows(&decode_blocks(builder, &messages, 1)), "{format:?}");
            }
        }
    }
}

#[test]
fn interleaved_versions_of_a_type_merge_within_its_struct() {
    let mut schemas = create_schemas(Format::Avro);
    schemas.push(create_record("shop.Paid", &[("id", "'long'"), ("tip", "'int'")]));
    let messages = ["0000000001 02", "0000000003 04 06", "0000000002 02 00"].repeat(3);
    assert_eq!(
        decode_hex(create_builder(&schemas).with_columns(["Paid"]), &messages).unwrap()[6..],
        ["{'Paid':{'id':1,'tip':null}}", "{'Paid':{'id':2,'tip':3}}", "{'Paid':null}"]
    );
}

#[test]
fn a_protobuf_file_has_columns_for_the_sampled_types() {
    let builder = || create_builder(&create_schemas(Format::Protobuf));
    assert_eq!(decode_hex(builder(), &["0000000001 00 0801"]).unwrap(), ["{'id':1}"]);
    assert_eq!(
        decode_hex(builder(), &["0000000001 0204", "0000000001 040400 0801"].repeat(2)).unwrap()[2..],
        [
            "{'__type':'shop.Ping','Ping':{},'Inner':null}",
            "{'__type':'shop.Ping.Inner','Ping':null,'Inner':{'up':true}}"
        ]
    );
    assert_eq!(builder().build().unwrap().schema().fields().len(), 4);
    let sample: Messages = [Some(hex("0000000001 00"))].into_iter().collect();
    let error =
        builder().with_sample(&sample).build().unwrap().decode_message(Some(&hex("0000000001 0202"))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::SchemaChanged);
}

#[test]
fn the_identity_decides_which_names_are_versions_of_one_type() {
    let list_columns = |identity, old: WireSchema, new: WireSchema| {
        let schema = create_builder(&[old, new]).with_type_identity(identity).build().unwrap().schema();
        Vec::from_iter(schema.fields().iter().map(|field| field.name().as_str())).join(" ")
    };
    let with_id = |name| create_record(name, &[("id", "'int'")]);
    let with_field = |name, field, ty| create_record(name, &[("id", "'int'"), (field, ty)]);
    assert_eq!(list_columns(TypeIdentity::ShortName, with_id("a.New"), with_id("b.New")), "id");
    assert_eq!(list_columns(TypeIdentity::FullName, with_id("a.New"), with_id("b.New")), "__type a_New b_New");
    assert_eq!(list_columns(TypeIdentity::ShortName, with_id("Old"), with_id("New")), "__type New Old");
    let optional = "['null','int'],'default':null";
    assert_eq!(list_columns(TypeIdentity::Structure, with_id("Old"), with_field("New", "n", optional)), "id n");
    assert_eq!(
        list_columns(TypeIdentity::Structure, with_id("Old"), with_field("New", "n", "'int'")),
        "__type New Old"
    );
    assert_eq!(
        list_columns(TypeIdentity::Structure, with_field("Old", "m", optional), with_field("New", "n", optional)),
        "__type New Old"
    );
}

#[test]
fn a_version_that_is_not_used_is_omitted_only_if_it_conflicts() {
    let schemas = [
        create_record("R", &[("id", "'int'"), ("old", "'int'")]),
        create_record("R", &[("id", "'string'")]),
        create_record("R", &[("id", "'int'")]),
        create_record("Other", &[("x", "'int'")]),
    ];
    let mut builder = create_builder(&schemas);
    for id in [1, 2, 4] {
        builder = builder.with_usage(SchemaId::Number(id), VersionUsage::Unused);
    }
    assert_eq!(decode_hex(builder, &["0000000003 02"]).unwrap(), ["{'id':1,'old':null}"]);
}

#[test]
fn types_that_messages_cannot_be_assigned_to_are_rejected() {
    let schemas = create_schemas(Format::Avro);
    let without_ids = schemas.iter().cloned().fold(Decoder::builder(), DecoderBuilder::with_schema);
    assert_contains_all(without_ids.with_framing(Framing::Confluent).build().unwrap_err(), &["each needs the id"]);
    let error = decode_hex(create_builder(&schemas).with_framing(Framing::Bare), &["02", "02"]).unwrap_err();
    assert_contains_all(error, &["`framing`"]);
    let clashing = [schemas[0].clone(), create_record("__type", &[("x", "'int'")])];
    assert_contains_all(create_builder(&clashing).build().unwrap_err(), &["column name `__type`"]);
}

fn create_encoder(format: Format) -> Encoder {
    let schemas: Vec<_> = (1..).map(|id| Some(SchemaId::Number(id))).zip(create_schemas(format)).collect();
    Encoder::for_schemas(&schemas, Framing::Confluent).unwrap()
}

#[test]
fn encoding_restores_each_type_and_its_unknown_fields() {
    for format in Format::ALL {
        let mut messages =
            vec![Some(encode_shipped(format, 1)), None, Some(encode_paid(format, 2)), Some(encode_shipped(format, 3))];
        messages.push(match format {
            Format::Avro => None,
            Format::Json => Some(b"\0\0\0\0\x01{\"id\":4,\"new\":true}".to_vec()),
            Format::Protobuf => Some(hex("0000000001 00 0804 7801")),
        });
        let builder = create_builder(&create_schemas(format));
        for builder in [builder.clone().with_tombstones(Tombstones::Keep), builder.with_one_column("value")] {
            let batch = decode_blocks(builder, &messages, messages.len()).remove(0);
            let payloads = create_encoder(format).encode(&batch).unwrap().payloads;
            assert_eq!(
                Vec::from_iter(payloads.iter().map(|payload| payload.map(<[u8]>::to_vec))),
                messages,
                "{format:?}"
            );
        }
    }
}

#[test]
fn a_row_must_have_exactly_the_struct_of_its_type() {
    let messages = [encode_paid(Format::Avro, 1), encode_shipped(Format::Avro, 2)].map(Some);
    let batch = decode_blocks(create_builder(&create_schemas(Format::Avro)), &messages, 2).remove(0);
    for (second_name, expected) in [("shop.Paid", "row 1: field `Paid`"), ("shop.Lost", "no column for `shop.Lost`")] {
        let mut columns = batch.columns().to_vec();
        columns[0] = Arc::new(StringArray::from(vec!["shop.Paid", second_name]));
        let error =
            create_encoder(Format::Avro).encode(&RecordBatch::try_new(batch.schema(), columns).unwrap()).unwrap_err();
        assert_contains_all(error, &[expected]);
    }
}

#[test]
fn inferred_rows_are_parsed_with_the_types_of_their_schemas() {
    let schemas = [
        create_record("Paid", &[("raw", "'bytes'"), ("tags", "{'type':'map','values':'int'}")]),
        create_record("Ping", &[]),
    ];
    let lines = [
        "{'__type':'Paid','Paid':{'raw':'/w==','tags':{'a':1}},'Ping':null}",
        "{'__type':'Ping','Paid':null,'Ping':{}}",
        "{'__type':'Paid','Paid':{'raw':'','tags':{'b':2}},'Ping':null}",
    ];
    let batch = decode_batches(Decoder::builder(), lines.map(to_double_quotes)).unwrap().remove(0);
    let schemas: Vec<_> = (1..).map(|id| Some(SchemaId::Number(id))).zip(schemas).collect();
    let payloads = Encoder::for_schemas(&schemas, Framing::Confluent).unwrap().encode(&batch).unwrap().payloads;
    let expected = ["0000000001 02ff 02 0261 02 00", "0000000002", "0000000001 00 02 0262 04 00"].map(hex);
    assert_eq!(Vec::from_iter(payloads.iter().flatten()), expected);
}
