//! Decimals of any size, Connect's and Debezium's types, and numbers and times that are read as strings.

use arrow_schema::{DataType, TimeUnit};
use colstream_codec::schema::{Format, Primitive, TableOptions, WireSchema, apache_avro};

use crate::{
    assert_contains_all, create_builder, decode_batches, decode_one, encode, format_rows, hex, record_schema,
    record_text, to_double_quotes,
};

const BIG_DECIMAL: &str = "{'type':'bytes','logicalType':'big-decimal'}";
const AVRO_VARIABLE_SCALE: &str = "{'type':'record','name':'VariableScaleDecimal','namespace':'io.debezium.data','fields':[{'name':'scale','type':'int'},{'name':'value','type':'bytes'}]}";
const CONNECT_VARIABLE_SCALE: &str = "'type':'struct','name':'io.debezium.data.VariableScaleDecimal','fields':[{'field':'scale','type':'int32'},{'field':'value','type':'bytes'}]";

fn parse_for_json(text: &str) -> WireSchema {
    WireSchema::parse(&to_double_quotes(text), Some(Format::Json)).unwrap()
}

/// Returns a Connect schema with one field `v`, which has these attributes.
fn connect_schema(attributes: &str) -> WireSchema {
    parse_for_json(&format!("{{'type':'struct','fields':[{{'field':'v',{attributes}}}]}}"))
}

fn json_schema(property: &str) -> WireSchema {
    parse_for_json(&format!("{{'type':'object','properties':{{'v':{property}}}}}"))
}

fn connect_decimal(precision: u32, scale: i32) -> WireSchema {
    connect_schema(&format!(
        "'type':'bytes','name':'org.apache.kafka.connect.data.Decimal','parameters':{{'scale':'{scale}','connect.decimal.precision':'{precision}'}}"
    ))
}

fn json_message(value: &str) -> Vec<u8> {
    to_double_quotes(&format!("{{'v':{value}}}")).into_bytes()
}

/// Asserts that `message` decodes to `expected`, and that encoding the row gives a message with the same value.
#[track_caller]
fn assert_round_trip(schema: &WireSchema, options: &[(&str, &str)], message: &[u8], expected: &str) -> DataType {
    let expected = format!("{{'v':{expected}}}");
    assert_eq!(decode_one(schema, options, message), expected);
    let rows = decode_batches(create_builder(schema, options), [message]).unwrap().remove(0);
    let table_options = TableOptions::from_options(&mut options.iter().copied().collect()).unwrap();
    let writer = schema.with_options(&table_options).unwrap();
    assert_eq!(decode_one(schema, options, &encode(&writer, &rows).unwrap()[0]), expected);
    rows.column(0).data_type().clone()
}

fn decode_with_reader(writer: &WireSchema, reader: &WireSchema, message: &[u8]) -> String {
    let decode = |copies| {
        let builder = create_builder(writer, &[]).with_reader_schema(reader.clone());
        decode_batches(builder, vec![message; copies])
            .map_or_else(|error| error.reason(), |batches| format_rows(&batches).remove(copies - 1))
    };
    assert_eq!(decode(1), decode(3));
    decode(1)
}

#[test]
fn a_big_decimal_agrees_with_apache_avro() {
    let schema = record_schema(&[("v", BIG_DECIMAL)]);
    let reference = apache_avro::Schema::parse_str(&to_double_quotes(BIG_DECIMAL)).unwrap();
    let writer = apache_avro::writer::datum::GenericDatumWriter::builder(&reference).build().unwrap();
    let long_number = format!("-{}.{}", "9".repeat(500), "1".repeat(300));
    let boundaries = ["170141183460469231731687303715884105727", "-170141183460469231731687303715884105729"];
    for text in ["0", "0.00", "12.50", "-0.001", "128", "-128", &long_number].into_iter().chain(boundaries) {
        let message = writer.write_value_to_vec(apache_avro::types::Value::BigDecimal(text.parse().unwrap())).unwrap();
        assert_eq!(decode_one(&schema, &[], &message), format!("{{'v':'{text}'}}"));
        let rows = decode_batches(create_builder(&schema, &[]), [&message]).unwrap();
        assert_eq!(encode(&schema, &rows[0]).unwrap(), [message]);
    }
}

#[test]
fn an_extreme_scale_is_an_exponent_and_a_malformed_big_decimal_is_rejected() {
    let schema = record_schema(&[("v", BIG_DECIMAL)]);
    assert_round_trip(&schema, &[], &hex("06 02 05 03"), "'500'");
    assert_round_trip(&schema, &[], &hex("0e 02 05 fe ff ff ff 0f"), "'5E-2147483647'");
    assert_round_trip(&schema, &[], &hex("0e 02 fb ff ff ff ff 0f"), "'-5E+2147483648'");
    for message in ["00", "04 02 05", "04 04 05", "08 02 05 00 00", "06 01 05 00", "0e 02 05 80 80 80 80 10"] {
        assert_contains_all(decode_one(&schema, &[], &hex(message)), &["field `v`", "big-decimal"]);
    }
    let oversized = [hex("00 82 80 08"), vec![1; 65_537]].concat();
    assert_contains_all(
        decode_one(&record_schema(&[("v", AVRO_VARIABLE_SCALE)]), &[], &oversized),
        &["limit of 65536"],
    );
    assert_contains_all(decode_one(&connect_decimal(100, 0), &[], &json_message("1e999999999")), &["too large"]);
}

#[test]
fn a_variable_scale_decimal_is_a_decimal_string() {
    let avro = record_schema(&[("v", &format!("['null',{AVRO_VARIABLE_SCALE}]"))]);
    assert_eq!(assert_round_trip(&avro, &[], &hex("02 04 04 fb 2e"), "'-12.34'"), DataType::Utf8);
    assert_round_trip(&avro, &[], &hex("00"), "null");
    let in_union = record_schema(&[("v", &format!("['int',{AVRO_VARIABLE_SCALE}]"))]);
    assert_round_trip(&in_union, &[], &hex("02 02 02 0f"), "{'member0':null,'member1':'1.5'}");

    let confluent = json_schema(
        "{'type':'object','title':'io.debezium.data.VariableScaleDecimal','properties':{'value':{'type':'string','connect.index':1,'connect.type':'bytes'},'scale':{'type':'integer','connect.index':0,'connect.type':'int32'}}}",
    );
    let pulsar = parse_for_json(&record_text(&[("v", AVRO_VARIABLE_SCALE)]));
    for schema in [connect_schema(CONNECT_VARIABLE_SCALE), confluent, pulsar] {
        assert_round_trip(&schema, &[], &json_message("{'scale':2,'value':'BNI='}"), "'12.34'");
        assert_round_trip(&schema, &[], &json_message("{ 'value' : 'BNI=' , 'scale' : -1 }"), "'12340'");
        for value in [
            "{'scale':2}",
            "{'scale':2.5,'value':'BNI='}",
            "{'scale':2,'value':'!'}",
            "{'scale':2,'value':'BNI=','x':1}",
        ] {
            assert_contains_all(decode_one(&schema, &[], &json_message(value)), &["field `v`", "decimal"]);
        }
    }
    let with_default = connect_schema(&format!("{CONNECT_VARIABLE_SCALE},'default':{{'scale':2,'value':'BNI='}}"));
    assert_eq!(decode_one(&with_default, &[], b"{}"), "{'v':'12.34'}");
}

#[test]
fn a_reader_schema_reads_a_variable_scale_decimal_as_a_decimal_or_a_record() {
    let writer = record_schema(&[("v", AVRO_VARIABLE_SCALE)]);
    let decimal = record_schema(&[("v", "{'type':'bytes','logicalType':'decimal','precision':4,'scale':2}")]);
    assert_eq!(decode_with_reader(&writer, &decimal, &hex("02 02 0f")), "{'v':1.50}");
    assert_contains_all(decode_with_reader(&writer, &decimal, &hex("06 02 0f")), &["0.015", "decimal(4,2)"]);
    assert_contains_all(decode_with_reader(&writer, &decimal, &hex("03 02 0f")), &["1500", "decimal(4,2)"]);
    let scale_only = "{'type':'record','name':'VariableScaleDecimal','fields':[{'name':'scale','type':'int'}]}";
    assert_eq!(
        decode_with_reader(&writer, &record_schema(&[("v", scale_only)]), &hex("02 02 0f")),
        "{'v':{'scale':1}}"
    );
}

#[test]
fn a_decimal_of_more_than_76_digits_is_a_decimal_string() {
    let digits = format!("{}.25", "9".repeat(98));
    let schema = connect_decimal(100, 2);
    assert_round_trip(&schema, &[], &json_message(&digits), &format!("'{digits}'"));
    assert_round_trip(&schema, &[], &json_message("1E+3"), "'1000.00'");
    assert_round_trip(&schema, &[], &json_message("'BNI='"), "'12.34'");
    assert_contains_all(decode_one(&schema, &[], &json_message("0.001")), &["more than 2 digits"]);
    assert_contains_all(decode_one(&schema, &[], &json_message(&format!("9{digits}"))), &["precision of 100"]);
    assert_round_trip(&connect_decimal(1000, 200), &[], &json_message("'AQ=='"), &format!("'0.{}1'", "0".repeat(199)));

    let attributes = "'logicalType':'decimal','precision':100,'scale':2";
    let bytes = format!("{{'type':'bytes',{attributes}}}");
    assert_round_trip(&record_schema(&[("v", &bytes)]), &[], &hex("04 fb 2e"), "'-12.34'");
    assert_round_trip(&parse_for_json(&record_text(&[("v", &bytes)])), &[], &json_message("-12.34"), "'-12.34'");
    let fixed = record_schema(&[("v", &format!("{{'type':'fixed','name':'F','size':42,{attributes}}}"))]);
    assert_round_trip(&fixed, &[], &[vec![0xff; 40], hex("fb 2e")].concat(), "'-12.34'");
}

#[test]
fn a_negative_scale_becomes_zero() {
    let data_type = assert_round_trip(&connect_decimal(5, -2), &[], &json_message("'BNI='"), "123400");
    assert_eq!(data_type, DataType::Decimal128(7, 0));
    assert_round_trip(&connect_decimal(5, -2), &[], &json_message("1.234E+5"), "123400");
    let expected = format!("'1234{}'", "0".repeat(84));
    assert_round_trip(&connect_decimal(38, -84), &[], &json_message("'BNI='"), &expected);

    // Debezium declares PostgreSQL's `numeric(5,-2)` in this way.
    let expected = format!("'123400.{}'", "0".repeat(2046));
    assert_round_trip(&connect_decimal(5, 2046), &[], &json_message("123400"), &expected);

    let avro = "{'type':'bytes','logicalType':'decimal','precision':5,'scale':-2,'connect.name':'org.apache.kafka.connect.data.Decimal','connect.parameters':{'scale':'-2','connect.decimal.precision':'5'}}";
    assert_round_trip(&record_schema(&[("v", avro)]), &[], &hex("04 04 d2"), "123400");
    let with_default = parse_for_json(&record_text(&[("v", &format!(r"{avro},'default':'\u0007'"))]));
    assert_eq!(decode_one(&with_default, &[], b"{}"), "{'v':700}");
}

#[test]
fn a_debezium_time_is_a_duration() {
    let cases = [
        ("Time", "int", TimeUnit::Millisecond, 86_400_000),
        ("MicroTime", "long", TimeUnit::Microsecond, 3_020_399_000_000),
        ("MicroTime", "long", TimeUnit::Microsecond, -3_020_399_000_000),
        ("NanoTime", "long", TimeUnit::Nanosecond, 86_399_999_999_900),
        ("MicroDuration", "long", TimeUnit::Microsecond, -1_i64),
    ];
    for (name, avro_type, unit, ticks) in cases {
        let name = format!("io.debezium.time.{name}");
        let connect_type = if avro_type == "int" { "int32" } else { "int64" };
        let definition = record_text(&[("v", &format!("{{'type':'{avro_type}','connect.name':'{name}'}}"))]);
        let json = json_message(&ticks.to_string());
        let writer =
            apache_avro::writer::datum::GenericDatumWriter::builder(&apache_avro::Schema::Long).build().unwrap();
        for (schema, message) in [
            (connect_schema(&format!("'type':'{connect_type}','name':'{name}'")), json.clone()),
            (json_schema(&format!("{{'type':'integer','title':'{name}'}}")), json.clone()),
            (parse_for_json(&definition), json),
            (WireSchema::parse(&definition, None).unwrap(), writer.write_value_to_vec(ticks).unwrap()),
        ] {
            let data_type = assert_round_trip(&schema, &[("connectTypes", "true")], &message, &ticks.to_string());
            assert_eq!(data_type, DataType::Duration(unit));
        }
    }
}

#[test]
fn an_avro_time_includes_the_end_of_the_day() {
    let time = "{'type':'int','logicalType':'time-millis'}";
    let schema = record_schema(&[("v", time)]);
    assert_round_trip(&schema, &[], &hex("80 f0 b2 52"), "'24:00:00'");
    assert_round_trip(&parse_for_json(&record_text(&[("v", time)])), &[], &json_message("'24:00:00'"), "'24:00:00'");
    assert_contains_all(decode_one(&schema, &[], &hex("82 f0 b2 52")), &["86400001", "out of range"]);
    let data_type = assert_round_trip(&schema, &[("timesAsDurations", "true")], &hex("80 f0 b2 52"), "86400000");
    assert_eq!(data_type, DataType::Duration(TimeUnit::Millisecond));
}

#[test]
fn a_zoned_timestamp_is_a_string_unless_a_unit_is_set() {
    let name = "io.debezium.time.ZonedTimestamp";
    let connect = connect_schema(&format!("'type':'string','name':'{name}'"));
    let avro = record_schema(&[("v", &format!("{{'type':'string','connect.name':'{name}'}}"))]);
    for text in ["infinity", "-infinity", "0001-01-01T00:00:00.1234567+14:00", "+10000-01-01T00:00:00Z"] {
        let quoted = format!("'{text}'");
        assert_round_trip(&connect, &[], &json_message(&quoted), &quoted);
        assert_round_trip(
            &json_schema(&format!("{{'type':'string','title':'{name}'}}")),
            &[],
            &json_message(&quoted),
            &quoted,
        );
        let message = [&[2 * u8::try_from(text.len()).unwrap()], text.as_bytes()].concat();
        assert_round_trip(&avro, &[("connectTypes", "true")], &message, &quoted);
    }
    let message = json_message("'2020-01-02T03:04:05.1234567+01:00'");
    assert_round_trip(&connect, &[("timestampUnit", "ns")], &message, "'2020-01-02T02:04:05.123456700Z'");
}

#[test]
fn a_date_time_may_have_no_zone_and_a_number_may_be_quoted() {
    let date_time = json_schema("{'type':'string','format':'date-time'}");
    assert_round_trip(&date_time, &[], &json_message("'2020-01-02T03:04:05.5'"), "'2020-01-02T03:04:05.500Z'");
    for text in ["'0001-01-01T00:00:00Z'", "'2020-01-02T03:04:05.123456789Z'"] {
        assert_round_trip(&date_time, &[("timestampUnit", "string")], &json_message(text), text);
    }
    let integer = json_schema("{'type':'integer'}");
    assert_round_trip(&integer, &[], &json_message("'-9223372036854775808'"), "-9223372036854775808");
    assert_round_trip(&json_schema("{'type':'number'}"), &[], &json_message("'1.5'"), "1.5");
    for (value, reason) in [
        ("'1.5'", "not an integer"),
        ("'9223372036854775808'", "out of range"),
        ("'12 '", "a number"),
        ("''", "a number"),
    ] {
        assert_contains_all(decode_one(&integer, &[], &json_message(value)), &[reason]);
    }
}

#[test]
fn a_reader_schema_reads_any_number_or_time_as_a_string() {
    let logical = |base: &str, name: &str| format!("{{'type':'{base}','logicalType':'{name}'}}");
    let decimal = "{'type':'bytes','logicalType':'decimal','precision':9,'scale':2}".to_owned();
    let cases = [
        ("'long'".to_owned(), "fe ff ff ff ff ff ff ff ff 01", "9223372036854775807", "9223372036854775807"),
        ("'float'".to_owned(), "cd cc 8c 3f", "1.1", "1.1"),
        ("['null','double']".to_owned(), "02 00 00 00 00 00 00 f0 ff", "'-Infinity'", "-Infinity"),
        (decimal, "04 fb 2e", "-12.34", "-12.34"),
        (BIG_DECIMAL.to_owned(), "06 02 05 02", "0.5", "0.5"),
        (logical("int", "date"), "02", "[1970,1,2]", "1970-01-02"),
        (logical("int", "date"), "ff ff ff ff 0f", "-2147483648", "-5877641-06-23"),
        (logical("int", "time-millis"), "01", "-1", "-00:00:00.001"),
        (logical("long", "time-micros"), "80 e7 f9 dc e7 af 01", "3020399000000", "838:59:59"),
        (logical("long", "local-timestamp-nanos"), "02", "0.000000001", "1970-01-01T00:00:00.000000001"),
        (
            logical("long", "timestamp-micros"),
            "fe ff ff ff ff ff ff ff ff 01",
            "9223372036854775807",
            "+294247-01-10T04:00:54.775807Z",
        ),
    ];
    let reader = record_schema(&[("v", "['null','string']")]);
    for (ty, avro, json, expected) in cases {
        let expected = format!("{{'v':'{expected}'}}");
        assert_eq!(decode_with_reader(&record_schema(&[("v", &ty)]), &reader, &hex(avro)), expected);
        let writer = parse_for_json(&record_text(&[("v", &ty)]));
        assert_eq!(decode_with_reader(&writer, &reader, &json_message(json)), expected);
    }
    let date_time = json_schema("{'type':'string','format':'date-time'}");
    let message = json_message("'0001-01-01T00:00:00.000000001'");
    assert_eq!(decode_with_reader(&date_time, &reader, &message), "{'v':'0001-01-01T00:00:00.000000001'}");
    let with_default = json_schema("{'type':'integer','default':7}");
    assert_eq!(decode_with_reader(&with_default, &reader, b"{}"), "{'v':'7'}");

    let string = WireSchema::Primitive(Primitive::String(None));
    let instant = hex("ff ff ff f1 88 6e 09 00 00 00 00 01");
    let row = decode_with_reader(&WireSchema::Primitive(Primitive::Instant), &string, &instant);
    assert_eq!(row, "{'value':'0001-01-01T00:00:00.000000001Z'}");
}

#[cfg(feature = "protobuf")]
mod protobuf {
    use colstream_codec::{SchemaId, schema::ProtobufSchema};

    use super::*;

    fn compile_message(body: &str) -> WireSchema {
        let imports = ["confluent/meta", "confluent/type/decimal", "google/protobuf/timestamp"];
        let imports = imports.map(|path| format!("import '{path}.proto';")).concat();
        let text = to_double_quotes(&format!("syntax = 'proto3'; {imports} message M {{ {body} }}"));
        WireSchema::Protobuf(ProtobufSchema::compile("test.proto", &text, |_| None).unwrap())
    }

    #[test]
    fn a_confluent_decimal_is_a_decimal_if_its_field_declares_the_type() {
        let message = hex("0a 08 0a 02 fb 2e 10 04 18 02");
        let undeclared = compile_message("confluent.type.Decimal v = 1;");
        assert_round_trip(&undeclared, &[], &message, "'-12.34'");
        assert_round_trip(&undeclared, &[], &hex("0a 00"), "'0'");
        assert_round_trip(&undeclared, &[], &[], "null");
        assert_round_trip(&undeclared, &[], &hex("0a 0e 0a 01 05 18 fe ff ff ff ff ff ff ff ff 01"), "'500'");
        let rows = decode_batches(create_builder(&undeclared, &[]), [&message]).unwrap();
        assert_eq!(encode(&undeclared, &rows[0]).unwrap(), [&message[..]]);

        let meta =
            "[(confluent.field_meta) = { params: [{ key: 'precision', value: '10' }, { key: 'scale', value: '3' }] }]";
        let declared = compile_message(&format!("confluent.type.Decimal v = 1 {meta};"));
        assert_eq!(assert_round_trip(&declared, &[], &message, "-12.340"), DataType::Decimal128(10, 3));
        assert_round_trip(
            &compile_message(&format!("repeated confluent.type.Decimal v = 1 {meta};")),
            &[],
            &message,
            "[-12.340]",
        );
        assert_contains_all(decode_one(&declared, &[], &hex("0a 05 0a 01 05 18 04")), &["0.0005", "decimal(10,3)"]);

        let debezium = compile_message(
            "message VariableScaleDecimal { int32 scale = 1; bytes value = 2; } VariableScaleDecimal v = 1;",
        );
        assert_round_trip(&debezium, &[], &hex("0a 06 08 02 12 02 04 d2"), "'12.34'");
    }

    #[test]
    fn numbers_and_timestamps_are_read_as_strings() {
        let reader = compile_message("string v = 1;");
        let writer = compile_message("uint64 v = 1;");
        let message = hex("08 ff ff ff ff ff ff ff ff ff 01");
        assert_eq!(decode_with_reader(&writer, &reader, &message), "{'v':'18446744073709551615'}");
        assert_eq!(decode_with_reader(&writer, &reader, &[]), "{'v':'0'}");

        let writer = compile_message("google.protobuf.Timestamp v = 1;");
        let message = hex("0a 0d 08 80 92 b8 c3 98 fe ff ff ff 01 10 01");
        let expected = "{'v':'0001-01-01T00:00:00.000000001Z'}";
        assert_eq!(decode_with_reader(&writer, &compile_message("optional string v = 1;"), &message), expected);
        assert_eq!(decode_one(&writer, &[("timestampUnit", "string")], &message), expected);
    }

    #[test]
    fn connect_versions_are_matched_by_name() {
        let options = colstream_codec::DecodeOptions::from_options(
            &mut [("connectTypes", "true"), ("framing", "confluent")].into_iter().collect(),
        );
        let builder = colstream_codec::Decoder::builder()
            .with_options(options.unwrap())
            .with_version(SchemaId::Number(1), compile_message("int32 a = 1; int32 b = 2;"))
            .with_version(SchemaId::Number(2), compile_message("int32 b = 1;"));
        let messages = [hex("00 00000001 00 08 01 10 02"), hex("00 00000002 00 08 03")];
        assert_eq!(format_rows(&decode_batches(builder, messages).unwrap()), ["{'b':2,'a':1}", "{'b':3,'a':null}"]);
    }
}
