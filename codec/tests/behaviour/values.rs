//! Values that a decoder could silently misinterpret.

use colstream_codec::{
    Decoder, SchemaId,
    schema::{Format, Table, TableOptions, WireSchema},
};

use crate::{
    assert_contains_all, create_builder, decode_batches, decode_one, encode, format_rows, hex, record_schema,
    record_text, to_double_quotes,
};

fn parse_for_json(text: &str) -> WireSchema {
    WireSchema::parse(&to_double_quotes(text), Some(Format::Json)).unwrap()
}

fn decode_json(schema: &WireSchema, message: &str) -> String {
    decode_one(schema, &[], to_double_quotes(message).as_bytes())
}

fn decode_property(property: &str, value: &str) -> String {
    decode_json(&parse_for_json(&format!("{{'properties':{{'v':{property}}}}}")), &format!("{{'v':{value}}}"))
}

fn decode_field(avro_type: &str, value: &str) -> String {
    decode_json(&parse_for_json(&record_text(&[("v", avro_type)])), &format!("{{'v':{value}}}"))
}

#[test]
fn conditional_properties_are_nullable_columns() {
    let total = "{'properties':{'total':{'type':'number'}},'required':['total']}";
    for condition in [
        format!("'if':{{'required':['id']}},'then':{total}"),
        format!("'allOf':[{{'if':{{'required':['x']}},'else':{total}}}]"),
        format!("'dependentSchemas':{{'id':{total}}}"),
        format!("'dependencies':{{'x':['id'],'id':{total}}}"),
    ] {
        let schema = parse_for_json(&format!("{{'properties':{{'id':{{'type':'integer'}}}},{condition}}}"));
        assert_eq!(decode_json(&schema, "{'id':1,'total':19.99}"), "{'id':1,'total':19.99}");
        assert_eq!(decode_json(&schema, "{}"), "{'id':null,'total':null}");
    }
    let disagreeing = "{'type':'object','if':{},'then':{'properties':{'v':{'type':'string'}}},'else':{'properties':{'v':{'type':'integer'}}}}";
    assert_eq!(decode_json(&parse_for_json(disagreeing), "{'v':1}"), "{'v':'1'}");
}

#[test]
fn avro_json_union_wrappers_are_unwrapped() {
    let address =
        "['null',{'type':'record','name':'shop.Address','fields':[{'name':'city','type':['null','string']}]}]";
    let decimal = "['null',{'type':'bytes','logicalType':'decimal','precision':9,'scale':2}]";
    for (avro_type, value, expected) in [
        ("['null','string']", "{'string':'Oslo'}", "'Oslo'"),
        ("['null','long']", "{ 'long': 5 }", "5"),
        ("['null','int','string']", "{'string':'5'}", "{'member0':null,'member1':'5'}"),
        ("['null',{'type':'array','items':['null','int']}]", "{'array':[{'int':1},null]}", "[1,null]"),
        ("['null',{'type':'map','values':'string'}]", "{'map':{'a':'b'}}", "{'a':'b'}"),
        ("['null',{'type':'map','values':'string'}]", "{'map':'b'}", "{'map':'b'}"),
        (address, "{'shop.Address':{'city':{'string':'Oslo'}}}", "{'city':'Oslo'}"),
        (address, "{'Address':{'city':null}}", "{'city':null}"),
        ("['null','bytes']", "{'bytes':'abcd'}", "'YWJjZA=='"),
        (decimal, r"{'bytes':'\u0004Ò'}", "12.34"),
    ] {
        assert_eq!(decode_field(avro_type, value), format!("{{'v':{expected}}}"));
    }
    assert_contains_all(decode_field(address, "{'Address':{'zip':1}}"), &[r"{\'v.zip\':1}"]);

    let schema = record_schema(&[("city", "['null','string']")]);
    let reader = Decoder::builder().for_rows(&Table::new(&schema, &TableOptions::default()).unwrap()).unwrap();
    let rows = decode_batches(reader, [r#"{"city":{"string":"Oslo"}}"#]).unwrap();
    assert_eq!(encode(&schema, &rows[0]).unwrap(), [b"\x02\x08Oslo"]);
}

#[test]
fn a_float_accepts_an_integer_only_without_loss() {
    for number in ["9007199254740993", "1e-400", "1e400", "-0.1e-999"] {
        assert_contains_all(decode_property("{'type':'number'}", number), &[number, "64-bit float"]);
    }
    for number in ["16777217", "1e-50", "1e39", "123456789012"] {
        assert_contains_all(decode_field("'float'", number), &[number, "32-bit float"]);
    }
    for (number, expected) in [
        ("1152921504606846976", "1.152921504606847e+18"),
        ("1152921504606847000", "1.152921504606847e+18"),
        ("0e-999", "0.0"),
        ("9007199254740993.5", "9007199254740994.0"),
    ] {
        assert_eq!(decode_property("{'type':'number'}", number), format!("{{'v':{expected}}}"));
    }
    assert_eq!(decode_field("'float'", "16777218"), "{'v':16777218.0}");
}

#[test]
fn connect_logical_names_in_json_schema_map_to_decimals_and_times() {
    let decimal = "{'type':'number','title':'org.apache.kafka.connect.data.Decimal','connect.type':'bytes','connect.parameters':{'scale':'2'}}";
    assert_eq!(decode_property(decimal, "98765432109876543.21"), "{'v':98765432109876543.21}");
    assert_eq!(decode_property(&format!("{{'oneOf':[{{'type':'null'}},{decimal}]}}"), "'BNI='"), "{'v':12.34}");
    assert_eq!(decode_property(&decimal.replace("number", "string"), "'BNI='"), "{'v':12.34}");
    let time = |name: &str| format!("{{'type':'integer','title':'{name}'}}");
    assert_eq!(decode_property(&time("org.apache.kafka.connect.data.Date"), "1"), "{'v':'1970-01-02'}");
    assert_eq!(
        decode_property(&time("org.apache.kafka.connect.data.Timestamp"), "1000"),
        "{'v':'1970-01-01T00:00:01Z'}"
    );
    assert_eq!(decode_property(&time("org.apache.kafka.connect.data.Time"), "1000"), "{'v':'00:00:01'}");

    let schema = parse_for_json(&format!("{{'properties':{{'v':{decimal}}}}}"));
    let rows = decode_batches(create_builder(&schema, &[]), [r#"{"v":"BNI="}"#]).unwrap();
    assert_eq!(encode(&schema, &rows[0]).unwrap(), [br#"{"v":12.34}"#]);
}

#[test]
fn a_connect_decimal_under_an_avro_definition_is_base64() {
    let named =
        "'type':'bytes','connect.name':'org.apache.kafka.connect.data.Decimal','connect.parameters':{'scale':'2'}";
    for avro_type in [format!("{{{named}}}"), format!("{{{named},'logicalType':'decimal','precision':20,'scale':2}}")] {
        assert_eq!(decode_field(&avro_type, "'1234'"), "{'v':-26588.24}");
        assert_eq!(decode_one(&record_schema(&[("v", &avro_type)]), &[], &hex("04 04 d2")), "{'v':12.34}");
    }
}

#[test]
fn the_last_duplicate_key_of_an_avro_map_wins() {
    let schema = record_schema(&[("m", "{'type':'map','values':'int'}")]);
    assert_eq!(decode_one(&schema, &[], &hex("04 02 61 02 02 61 04 00")), "{'m':{'a':2}}");
}

#[test]
fn an_alias_wins_over_a_reused_name() {
    let first = record_schema(&[("name", "'string'")]);
    let second = record_schema(&[("login", "'string','aliases':['name']"), ("name", "'string','default':'-'")]);
    let third = record_schema(&[("login", "'string'"), ("name", "'string','default':'-'")]);
    let mut builder = Decoder::builder().with_framing(colstream_codec::Framing::Confluent);
    for (schema, id) in [first, second, third].into_iter().zip(1..) {
        builder = builder.with_version(SchemaId::Number(id), schema);
    }
    let messages = ["00 00000001 02 61", "00 00000002 02 61 02 62", "00 00000003 02 61 02 62"].map(hex);
    let expected = ["{'login':'a','name':'-'}", "{'login':'a','name':'b'}", "{'login':'a','name':'b'}"];
    assert_eq!(format_rows(&decode_batches(builder, messages).unwrap()), expected);
}

#[test]
fn draft_7_ignores_the_siblings_of_a_reference() {
    for draft in ["'$schema':'http://json-schema.org/draft-07/schema#',", ""] {
        let text = format!(
            "{{{draft}'definitions':{{'s':{{'type':'string'}}}},'properties':{{'v':{{'$ref':'#/definitions/s','type':'integer'}}}}}}"
        );
        assert_eq!(decode_json(&parse_for_json(&text), "{'v':'x'}"), "{'v':'x'}");
    }
}

#[test]
fn the_lenient_modes_find_the_same_malformed_messages_under_any_columns() {
    let schema = parse_for_json(
        "{'properties':{'a':{'type':'integer'},'s':{'properties':{'b':{'type':'integer'},'c':{'type':'integer'}}}}}",
    );
    let messages = [r#"{"a":1,"s":{"b":2,"c":"?"}}"#, r#"{"a":3,"s":{"b":4,"c":5}}"#];
    let rows =
        decode_batches(create_builder(&schema, &[("mode", "DROPMALFORMED"), ("columns", "s.b,a")]), messages).unwrap();
    assert_eq!(format_rows(&rows), ["{'s':{'b':4},'a':3}"]);
}

#[cfg(feature = "protobuf")]
#[test]
fn pulsar_protobuf_schemas_use_the_defaults_of_their_avro_definition() {
    let fields = [("n", "'int','default':5"), ("s", "'string','default':'é\\\\'"), ("z", "'long','default':0")];
    let numbers = to_double_quotes(
        "[{'number':1,'name':'n','type':'INT32','label':'LABEL_OPTIONAL'},{'number':2,'name':'s','type':'STRING','label':'LABEL_OPTIONAL'},\
        {'number':3,'name':'z','type':'UINT64','label':'LABEL_OPTIONAL'}]",
    );
    let info = serde_json::json!({"type": "PROTOBUF", "data": record_text(&fields), "properties": {"__PARSING_INFO__": numbers}});
    let schema = WireSchema::parse(&info.to_string(), None).unwrap();
    assert_eq!(decode_one(&schema, &[], b""), r"{'n':5,'s':'é\\','z':0}");
    let rows = decode_batches(create_builder(&schema, &[]), [hex("08 00")]).unwrap();
    assert!(encode(&schema, &rows[0]).unwrap()[0].starts_with(&[0x08, 0x00]));
}

#[cfg(feature = "protobuf")]
#[test]
fn a_protobuf_varint_is_not_truncated_to_32_bits() {
    let schema =
        WireSchema::parse("syntax = \"proto3\"; message M { int32 n = 1; repeated uint32 list = 2; }", None).unwrap();
    assert_contains_all(decode_one(&schema, &[], &hex("08 85 80 80 80 10")), &["`n`", "4294967301 exceeds 32 bits"]);
    assert_contains_all(decode_one(&schema, &[], &hex("12 05 85 80 80 80 10")), &["`list`", "32 bits"]);
    assert_eq!(decode_one(&schema, &[], &hex("08 ff ff ff ff ff ff ff ff ff 01")), "{'n':-1,'list':[]}");
}
