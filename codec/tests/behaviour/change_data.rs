//! Debezium's change events as flat rows.

use colstream_codec::{
    Cdc, DecodeOptions, Decoder, DecoderBuilder, Messages, Result,
    schema::{KeyValueEncoding, KeyValueSchema, WireSchema},
};

use crate::{assert_contains_all, format_rows, hex, record_schema, to_double_quotes};

fn create_cdc_builder(options: &[(&str, &str)]) -> DecoderBuilder {
    let mut options = options.iter().copied().chain([("cdc", "debezium")]).collect();
    Decoder::builder().with_options(DecodeOptions::from_options(&mut options).unwrap())
}

fn decode_events(builder: DecoderBuilder, messages: &[Option<Vec<u8>>]) -> Result<Vec<String>> {
    let mut messages: Messages = messages.iter().map(Option::as_ref).collect();
    Ok(format_rows(&builder.with_sample(&messages).build()?.decode_all(&mut messages)?))
}

/// The row has an `id` and a date named `column`.
fn create_envelope_schema(column: &str) -> WireSchema {
    let date = "{'type':'int','connect.name':'io.debezium.time.Date'}";
    let row = format!(
        "{{'type':'record','name':'Value','fields':[{{'name':'id','type':'int'}},{{'name':'{column}','type':{date}}}]}}"
    );
    let source =
        "{'type':'record','name':'Source','fields':[{'name':'lsn','type':'long'},{'name':'tx','type':'long'}]}";
    record_schema(&[
        ("before", &format!("['null',{row}]")),
        ("after", "['null','Value']"),
        ("source", source),
        ("op", "'string'"),
        ("ts_ms", "'long'"),
    ])
}

/// An insert, an update, a delete, its tombstone and a truncate.
fn create_avro_events() -> Vec<Option<Vec<u8>>> {
    let events = [
        "00 02 02 00  02 00 02 63 00",
        "02 02 00 02 02 02  04 00 02 75 00",
        "02 02 02 00  06 00 02 64 00",
        "",
        "00 00  08 00 02 74 00",
    ];
    events.map(|event| (!event.is_empty()).then(|| hex(event))).into()
}

fn decode_avro_events(options: &[(&str, &str)]) -> Result<Vec<String>> {
    decode_events(create_cdc_builder(options).with_schema(create_envelope_schema("day")), &create_avro_events())
}

const ROWS: [&str; 4] = [
    "{'id':1,'day':'1970-01-01','__op':'c','__source':{'lsn':1,'tx':0}}",
    "{'id':1,'day':'1970-01-02','__op':'u','__source':{'lsn':2,'tx':0}}",
    "{'id':1,'day':'1970-01-02','__op':'d','__source':{'lsn':3,'tx':0}}",
    "{'id':null,'day':null,'__op':'t','__source':{'lsn':4,'tx':0}}",
];

#[test]
fn a_row_is_after_or_for_a_delete_before() {
    assert_eq!(decode_avro_events(&[]).unwrap(), ROWS);
    let builder = Decoder::builder().with_cdc(Cdc::Debezium).with_schema(create_envelope_schema("day"));
    assert_eq!(decode_events(builder, &create_avro_events()[..2]).unwrap(), ROWS[..2]);
}

#[test]
fn tombstones_are_kept_or_rejected_on_request() {
    let rows = decode_avro_events(&[("tombstones", "keep")]).unwrap();
    assert_eq!(rows[3], "{'id':null,'day':null,'__op':null,'__source':null,'__tombstone':true}");
    assert_contains_all(decode_avro_events(&[("tombstones", "fail")]).unwrap_err(), &["tombstone"]);
}

#[test]
fn columns_are_selected_by_their_flat_names_in_every_mode() {
    for mode in ["FAILFAST", "DROPMALFORMED"] {
        let select = |columns| decode_avro_events(&[("columns", columns), ("mode", mode)]);
        assert_eq!(select("__source.lsn,day").unwrap()[2], "{'__source':{'lsn':3},'day':'1970-01-02'}");
        assert_eq!(select("__op").unwrap(), ["c", "u", "d", "t"].map(|op| format!("{{'__op':'{op}'}}")));
        assert_eq!(select("__unknown").unwrap().len(), 4);
        assert_contains_all(select("days").unwrap_err(), &["did you mean `day`"]);
    }
}

#[test]
fn a_malformed_event_is_a_row_of_nulls_in_permissive_mode() {
    let builder = create_cdc_builder(&[("mode", "PERMISSIVE")]).with_schema(create_envelope_schema("day"));
    let rows = decode_events(builder, &[create_avro_events().remove(0), Some(hex("04"))]).unwrap();
    assert_contains_all(&rows[0], &["'id':1", "'__error':null"]);
    assert_contains_all(&rows[1], &["{'id':null,'day':null,'__op':null,'__source':null,'__error':{"]);
}

#[test]
fn a_name_clash_and_a_value_without_an_envelope_are_errors() {
    let build = |schema| create_cdc_builder(&[]).with_schema(schema).build().unwrap_err();
    for name in ["__op", "__source"] {
        assert_contains_all(build(create_envelope_schema(name)), &[&format!("the table has a column `{name}`")]);
    }
    assert_contains_all(build(record_schema(&[("id", "'int'")])), &["Debezium's envelope", "`after`"]);
    assert_contains_all(build(WireSchema::Bytes), &["Debezium's envelope"]);
    let builder = create_cdc_builder(&[]).with_schema(create_envelope_schema("day")).with_one_column("value");
    assert_contains_all(builder.build().unwrap_err(), &["layout=flat"]);
}

#[test]
fn the_value_of_a_pulsar_pair_is_the_envelope() {
    let create_pair = |encoding| {
        let pair =
            KeyValueSchema { key: record_schema(&[("id", "'int'")]), value: create_envelope_schema("day"), encoding };
        WireSchema::KeyValue(pair.into())
    };
    let to_inline = |event: Option<Vec<u8>>| {
        let len = event.as_ref().map_or(-1, |event| i32::try_from(event.len()).unwrap());
        Some([hex("00000001 02"), len.to_be_bytes().into(), event.unwrap_or_default()].concat())
    };
    let inline_events = create_avro_events().into_iter().map(to_inline).collect();
    for (encoding, events) in
        [(KeyValueEncoding::Inline, inline_events), (KeyValueEncoding::Separated, create_avro_events())]
    {
        let decode =
            |options| decode_events(create_cdc_builder(options).with_schema(create_pair(encoding)), &events).unwrap();
        assert_eq!(decode(&[]), ROWS);
        assert_eq!(decode(&[("columns", "id")])[2], "{'id':1}");
        assert_eq!(
            decode(&[("tombstones", "keep")])[3],
            "{'id':null,'day':null,'__op':null,'__source':null,'__tombstone':true}"
        );
    }
}

#[test]
fn before_and_after_have_one_inferred_type() {
    let events = [
        "{'before':null,'after':{'id':1,'price':1.5},'source':{'lsn':1},'op':'c'}",
        "{'before':{'id':2,'price':3,'old':true},'after':null,'source':{'lsn':2},'op':'d'}",
    ];
    let events = events.map(|event| Some(to_double_quotes(event).into_bytes()));
    assert_eq!(
        decode_events(create_cdc_builder(&[]), &events).unwrap(),
        [
            "{'id':1,'price':1.5,'old':null,'__op':'c','__source':{'lsn':1}}",
            "{'id':2,'price':3.0,'old':true,'__op':'d','__source':{'lsn':2}}"
        ]
    );
    for event in events {
        assert_contains_all(&decode_events(create_cdc_builder(&[]), &[event]).unwrap()[0], &["{'id':"]);
    }
}
