//! JSON as Java, Python, Go and Kafka Connect write it.

use colstream_codec::{
    Decoder, ErrorKind, Messages,
    schema::{JsonSchema, WireSchema},
};

use crate::{
    assert_contains_all, create_builder, decode_batches, decode_one, encode, format_rows, record_text, to_double_quotes,
};

const MICROS: &str = "{'type':'long','logicalType':'timestamp-micros'}";
const DECIMAL: &str = "{'type':'bytes','logicalType':'decimal','precision':30,'scale':2}";

fn pulsar_json_schema(fields: &[(&str, &str)]) -> WireSchema {
    WireSchema::Json(JsonSchema::parse(&record_text(fields)).unwrap())
}

fn decode_value(ty: &str, json: &str) -> String {
    // The padding enables the wide-load fast path, which all but the shortest messages use.
    let row = |padding| {
        decode_one(
            &pulsar_json_schema(&[("v", ty)]),
            &[],
            to_double_quotes(&format!("{{'v':{json}}}{:padding$}", "")).as_bytes(),
        )
    };
    assert!(row(0) == row(40) || !row(0).starts_with('{'), "{json}");
    row(0)
}

#[test]
fn every_representation_of_a_value_decodes_exactly() {
    let records = "[{'type':'record','name':'A','fields':[{'name':'a','type':['null','int']}]},{'type':'record','name':'B','fields':[{'name':'b','type':'int'}]}]";
    let cases = [
        ("'long'", "9007199254740993", "9007199254740993"),
        ("'long'", "-9223372036854775808", "-9223372036854775808"),
        ("'long'", "9.007199254740993e15", "9007199254740993"),
        ("'int'", "-0.0", "0"),
        ("'double'", "NaN", "'NaN'"),
        ("'float'", "'-Infinity'", "'-Infinity'"),
        ("'float'", "1.00000005960464477540", "1.0000001"),
        ("'double'", "0.1", "0.1"),
        (DECIMAL, "1234567890123456789012.3", "1234567890123456789012.30"),
        (DECIMAL, "'1234'", "1234.00"),
        (DECIMAL, "-1E-2", "-0.01"),
        ("'string'", r"'\ud83d\ude80\/'", "'🚀/'"),
        ("'string'", "[1, {'a' : 'b c'}]", r"'[1,{\'a\':\'b c\'}]'"),
        ("'bytes'", "'aGk='", "'aGk='"),
        ("{'type':'enum','name':'E','symbols':['A']}", "3", "'3'"),
        (MICROS, "1500000", "'1970-01-01T00:00:01.500Z'"),
        (MICROS, "1.5e6", "'1970-01-01T00:00:01.500Z'"),
        (MICROS, "1500000.0", "'1970-01-01T00:00:01.500Z'"),
        (MICROS, "1.500000000", "'1970-01-01T00:00:01.500Z'"),
        (MICROS, "2.000000000", "'1970-01-01T00:00:02Z'"),
        (MICROS, "'2020-02-29T01:00:00.5+01:00'", "'2020-02-29T00:00:00.500Z'"),
        (MICROS, "'0001-01-01T00:00:00Z'", "'0001-01-01T00:00:00Z'"),
        ("{'type':'int','logicalType':'date'}", "[2020,1,2]", "'2020-01-02'"),
        ("{'type':'int','logicalType':'time-millis'}", "[3,4]", "'03:04:00'"),
        (
            "{'type':'long','logicalType':'local-timestamp-micros'}",
            "[2020,1,2,3,4,5,6000]",
            "'2020-01-02T03:04:05.000006'",
        ),
        (
            "['null',{'type':'record','name':'Date','namespace':'java.util','fields':[]}]",
            "1500",
            "'1970-01-01T00:00:01.500Z'",
        ),
        ("['float','long','string']", "16777217", "{'member0':null,'member1':16777217,'member2':null}"),
        (records, "{'b':1}", "{'member0':null,'member1':{'b':1}}"),
        ("{'type':'map','values':'int'}", "{'k':1,'j':2,'k':3}", "{'j':2,'k':3}"),
    ];
    for (ty, json, expected) in cases {
        assert_eq!(decode_value(ty, json), format!("{{'v':{expected}}}"));
    }
}

#[test]
fn lossy_and_ambiguous_values_are_rejected() {
    let cases = [
        ("'long'", "1.5", "not an integer"),
        ("'int'", "2147483648", "out of range"),
        ("'int'", "01", "expected a number"),
        ("'int'", "null", "expected a number"),
        ("'double'", "1e999", "cannot be represented"),
        (DECIMAL, "0.001", "more than 2 digits"),
        (MICROS, "1.000000001", "would lose precision"),
        (MICROS, "'2020-01-02T03:04:05.0000001Z'", "timestampUnit"),
        (MICROS, "'2020-01-02T03:04:05'", "no time zone"),
        (MICROS, "'2021-02-29T00:00:00Z'", "RFC 3339"),
        ("'string'", r"'\ud83d\ud83d'", "surrogate pair"),
        ("'bytes'", "'hello!'", "jsonBytes"),
    ];
    for (ty, json, expected) in cases {
        assert_contains_all(decode_value(ty, json), &["field `v`", expected]);
    }
}

#[test]
fn defaults_apply_to_absent_keys_but_not_to_nulls() {
    let schema = pulsar_json_schema(&[("id", "'int'"), ("tier", "['string','null'],'default':'basic'")]);
    let messages =
        ["{'id':1,'tier':null}", "{'id':2}", "\u{feff} {'x':[{}],'tier':'a',\n'id':9,'t\\u0069er':'b','id':3}\r\n"]
            .map(to_double_quotes);
    let rows = decode_batches(create_builder(&schema, &[("unknownFields", "ignore")]), messages).unwrap();
    assert_eq!(format_rows(&rows), ["{'id':1,'tier':null}", "{'id':2,'tier':'basic'}", "{'id':3,'tier':'b'}"]);
    assert_eq!(encode(&schema, &rows[0]).unwrap()[0], br#"{"id":1,"tier":null}"#);
    assert_contains_all(decode_one(&schema, &[], b"{}"), &["`id`", "missing"]);
}

#[test]
fn parsing_does_not_cross_message_boundaries() {
    let messages = [
        &b"{\"n\":1}"[..],
        b"{\"n\":",
        b"2}",
        b"{\"n\":3}{\"n\":4}",
        b"",
        b"{\"n\":5,\"skipped\":\"\xff\"}",
        b"{\"n\":6}",
    ];
    assert_eq!(
        format_rows(
            &decode_batches(
                create_builder(&pulsar_json_schema(&[("n", "'int'")]), &[("mode", "DROPMALFORMED")]),
                messages
            )
            .unwrap()
        ),
        ["{'n':1}", "{'n':6}"]
    );
}

#[test]
fn python_client_bytes_are_text_unless_they_are_valid_base64() {
    let read = |text: &str, options: &[_]| {
        decode_one(&pulsar_json_schema(&[("b", "'bytes'")]), options, format!("{{\n \"b\": \"{text}\"\n}}").as_bytes())
    };
    assert_eq!(read("hi", &[]), "{'b':'aGk='}");
    assert_contains_all(read("abcd", &[]), &["jsonBytes"]);
    assert_eq!(read("abcd", &[("jsonBytes", "text")]), "{'b':'YWJjZA=='}");
}

#[test]
fn the_encoded_representation_follows_the_schema() {
    let round_trip = |schema: WireSchema, message: &str| {
        let rows = decode_batches(create_builder(&schema, &[]), [to_double_quotes(message)]).unwrap();
        assert_eq!(String::from_utf8_lossy(&encode(&schema, &rows[0]).unwrap()[0]), to_double_quotes(message));
    };
    round_trip(
        pulsar_json_schema(&[("t", MICROS), ("u", "['int','string']"), ("d", DECIMAL)]),
        "{'t':'1970-01-01T00:00:01.500Z','u':'x','d':1.50}",
    );
    let columns = decode_batches(create_builder(&pulsar_json_schema(&[("t", MICROS)]), &[]), [br#"{"t":1}"#]).unwrap()
        [0]
    .schema();
    round_trip(WireSchema::Json(JsonSchema::from_arrow(&columns).unwrap()), "{'t':'2020-01-02T03:04:05Z'}");
    let properties =
        "{'properties':{'optional':{'type':'string'},'t':{'type':'string','format':'date-time'},'any':{}}}";
    round_trip(
        WireSchema::parse(&to_double_quotes(properties), None).unwrap(),
        "{'t':'2020-01-02T03:04:05Z','any':{'a':[1]}}",
    );
}

fn create_envelope(more_fields: &str, payload: &str) -> String {
    let price =
        "{'field':'price','type':'bytes','name':'org.apache.kafka.connect.data.Decimal','parameters':{'scale':'2'}}";
    to_double_quotes(&format!("{{'schema':{{'type':'struct','fields':[{price}{more_fields}]}},'payload':{payload}}}"))
}

#[test]
fn each_connect_envelope_schema_is_a_version() {
    let day = ",{'field':'day','type':'int32','optional':true,'name':'io.debezium.time.Date'}";
    let messages = [
        create_envelope("", "{'price':'B88='}"),
        create_envelope(day, "{'price':1.1,'day':1}"),
        create_envelope("", "{'price':'1234'}"),
    ];
    let expected =
        ["{'price':19.99,'day':null}", "{'price':1.10,'day':'1970-01-02'}", "{'price':-26588.24,'day':null}"];
    assert_eq!(format_rows(&decode_batches(Decoder::builder(), &messages).unwrap()), expected);
    assert_eq!(
        decode_batches(Decoder::builder(), [&messages[0], &create_envelope("", "null")]).unwrap_err().kind(),
        ErrorKind::Tombstone
    );
    let error = decode_after_sample(&messages[0], &messages[1]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::SchemaChanged);
    assert_contains_all(error, &["field `day` is missing"]);
    assert_eq!(decode_after_sample(&messages[1], &messages[0]).unwrap(), [expected[0]]);
}

fn decode_after_sample(sample: &str, message: &str) -> colstream_codec::Result<Vec<String>> {
    let builder = Decoder::builder()
        .with_mode(colstream_codec::Mode::Permissive)
        .with_sample(&[Some(sample)].into_iter().collect());
    let rows = builder.build()?.decode_all(&mut [Some(message)].into_iter().collect::<Messages>())?;
    Ok(format_rows(&rows).iter().map(|row| row.replace(",'__error':null", "")).collect())
}

#[test]
fn doubles_are_correctly_rounded() {
    let schema = pulsar_json_schema(&[("v", "'double'")]);
    let texts: Vec<_> = (1..3000_u64)
        .map(|n| {
            format!(
                "{}.{}",
                n * 7919 % 10_u64.pow(u32::try_from(n % 9).unwrap()),
                n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (n % 64)
            )
        })
        .collect();
    let rows = colstream_oracles::rows(
        &decode_batches(create_builder(&schema, &[]), texts.iter().map(|text| format!("{{\"v\":{text}}}"))).unwrap(),
    );
    for (row, text) in rows.iter().zip(&texts) {
        assert_eq!(
            row.field("v"),
            Some(&colstream_oracles::LogicalValue::float(text.parse::<f64>().unwrap())),
            "{text}"
        );
    }
}

#[test]
fn dates_across_four_centuries_round_trip() {
    let schema = pulsar_json_schema(&[("v", "{'type':'int','logicalType':'date'}")]);
    let by_number = decode_batches(
        create_builder(&schema, &[]),
        (-100_000..50_000).step_by(7).map(|day| format!("{{\"v\":{day}}}")),
    )
    .unwrap();
    assert_eq!(
        decode_batches(create_builder(&schema, &[]), format_rows(&by_number).iter().map(|row| to_double_quotes(row)))
            .unwrap(),
        by_number
    );
}
