//! Schema parsing, and the mapping to columns.

use colstream_schema::{
    AvroSchema, JsonSchema, Options, SchemaErrorKind, Table, TableOptions, WireSchema, apache_avro,
    arrow_schema::{DataType, Field, Schema},
    pulsar::{self, SchemaInfo, SchemaType},
    to_tree,
};

fn to_double_quotes(text: &str) -> String {
    text.replace('\'', "\"")
}

fn format_record(name: &str, fields: &str) -> String {
    to_double_quotes(&format!("{{'type':'record','name':'{name}','fields':[{fields}]}}"))
}

fn parse_columns(text: &str) -> Schema {
    Table::new(&WireSchema::parse(&to_double_quotes(text), None).unwrap(), &TableOptions::default())
        .unwrap()
        .arrow_schema()
}

#[test]
fn lenient_schemas_parse_and_convert_to_apache_avro() {
    let fields = [
        "{'name':'a','type':['string','null'],'default':null},{'name':'b','type':['null','string'],'default':'x'}",
        "{'name':'a','type':'int','default':null},{'name':'b','type':'int','default':'0'},{'name':'c','type':'int','default':1.0}",
        "{'name':'a$b','type':{'type':'enum','name':'1-E','namespace':'Outer$','symbols':['a-b']}},{'name':'größe','type':'int','doc':null}",
        "/* note */ {'name':'a','type':{'type':'int','logicalType':null}} // more\n",
        "{'name':'a','type':{'type':'error','name':'Failure','fields':[]}}",
        "{'name':'a','type':{'type':'string','logicalType':'uuid'},'default':''}",
        "{'name':'a','type':'Later'},{'name':'b','type':{'type':'fixed','name':'Later','size':1}}",
        "{'name':'a','type':{'type':'fixed','name':'F','size':1}},{'name':'b','type':{'type':'record','name':'n.I','fields':[{'name':'f','type':'F'}]}}",
        "{'name':'a','type':{'type':'array','items':'int','size':'big'},'default':1},{'name':'b','type':{'type':'map','values':'int','items':1},'default':1}",
    ];
    let nested = (0..60).fold("'int'".to_owned(), |inner, level| {
        format_record(&format!("N{level}"), &format!("{{'name':'n','type':{inner}}}"))
    });
    for text in fields.map(|fields| format_record("R", fields)).into_iter().chain([nested]) {
        let actual = AvroSchema::parse(&text).unwrap_or_else(|error| panic!("{text}: {error}"));
        Table::new(&WireSchema::Avro(actual.clone()), &TableOptions::default()).unwrap();
        let reference = apache_avro::Schema::try_from(&actual).unwrap_or_else(|error| panic!("{text}: {error}"));
        AvroSchema::try_from(&reference).unwrap_or_else(|error| panic!("{text}: {error}"));
    }
}

#[test]
fn fingerprint_matches_apache_avro() {
    let text = format_record(
        "a.R",
        "{'name':'e','doc':'x','type':['null',{'type':'enum','name':'E','symbols':['A']},{'type':'map','values':'R'}]},{'name':'f','type':{'size':2,'type':'fixed','name':'b.F'}}",
    );
    let (actual, reference) = (AvroSchema::parse(&text).unwrap(), apache_avro::Schema::parse_str(&text).unwrap());
    assert_eq!(actual.canonical_form(), reference.canonical_form());
    assert_eq!(actual.fingerprint().to_le_bytes()[..], reference.fingerprint::<apache_avro::rabin::Rabin>().bytes);
}

#[test]
fn invalid_schemas_are_rejected_with_the_cause() {
    let cases = [
        (
            "{'name':'a','type':'strng'}",
            "field `a`: `strng` is neither an Avro type nor defined in the schema; did you mean `string`?",
        ),
        ("{'name':'a','type':'int'},{'name':'a','type':'int'}", "two fields named `a`"),
        (
            "{'name':'a','type':{'type':'fixed','name':'F','size':1}},{'name':'b','type':{'type':'fixed','name':'F','size':2}}",
            "defined twice",
        ),
        ("{'name':'a','type':['int','int']}", "`int` twice"),
        ("{'name':'a','type':{'type':'fixed','name':'F','size':9223372036854775808}}", "limit"),
        ("{'name':'a',\n'type'}", "line 2"),
    ];
    for (fields, expected) in cases {
        let error = AvroSchema::parse(&format_record("R", fields)).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn schemas_over_the_nesting_or_column_limit_are_rejected() {
    let doubling = (1..60).fold(format_record("T0", ""), |inner, level| {
        format_record(
            &format!("T{level}"),
            &format!("{{'name':'a','type':{inner}}},{{'name':'b','type':'T{}'}}", level - 1),
        )
    });
    let table = Table::new(&WireSchema::parse(&doubling, None).unwrap(), &TableOptions::default());
    assert_eq!(table.unwrap_err().kind(), SchemaErrorKind::Limit);
    for text in
        ["[".repeat(100_000), to_double_quotes(&"{'type':'array','items':".repeat(300)) + "\"int\"" + &"}".repeat(300)]
    {
        assert_eq!(AvroSchema::parse(&text).unwrap_err().kind(), SchemaErrorKind::Limit);
    }
}

#[test]
fn pulsar_rows_are_the_payload_and_six_columns() {
    let bar =
        format_record("Bar", "{'name':'b','type':'boolean'},{'name':'s','type':['null','string'],'default':null}");
    let foo = format_record(
        "Foo",
        &format!("{{'name':'i','type':'int'}},{{'name':'f','type':'float'}},{{'name':'bar','type':['null',{bar}]}}"),
    );
    let expected = "root
 |-- i: integer (nullable = false)
 |-- f: float (nullable = false)
 |-- bar: struct (nullable = true)
 |    |-- b: boolean (nullable = false)
 |    |-- s: string (nullable = true)
 |-- __key: binary (nullable = true)
 |-- __topic: string (nullable = true)
 |-- __messageId: binary (nullable = true)
 |-- __publishTime: timestamp (nullable = true)
 |-- __eventTime: timestamp (nullable = true)
 |-- __messageProperties: map (nullable = true)
 |    |-- key: string
 |    |-- value: string (valueContainsNull = true)
";
    assert_eq!(to_tree(&pulsar::row_schema(&parse_columns(&foo)).unwrap()), expected);
    assert_eq!(to_tree(&parse_columns("{'type':'DOUBLE','data':''}")), "root\n |-- value: double (nullable = false)\n");
    assert!(pulsar::row_schema(&parse_columns(&format_record("R", "{'name':'__key','type':'int'}"))).is_err());
}

#[test]
fn schema_info_round_trips_through_wire_schema_and_admin_json() {
    let avro = format_record("R", "{'name':'n','type':'int'}");
    let mut infos: Vec<_> = [1, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 16, 17, 18, 19]
        .map(|code| (SchemaType::from_code(code).unwrap(), Vec::new(), vec![]))
        .into();
    infos.push((SchemaType::Avro, avro.clone().into(), vec![("__AVRO_READ_OFFSET__", "5")]));
    infos.push((SchemaType::Json, avro.clone().into(), vec![]));
    let pair = [&[0, 0, 0, 0, 0, 0, 0, u8::try_from(avro.len()).unwrap()], avro.as_bytes()].concat();
    infos.push((
        SchemaType::KeyValue,
        pair,
        vec![("key.schema.type", "INT32"), ("value.schema.type", "AVRO"), ("kv.encoding.type", "SEPARATED")],
    ));
    for (schema_type, data, properties) in infos {
        let properties = properties.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let info = SchemaInfo { name: String::new(), schema_type, data, properties };
        let schema = WireSchema::try_from(&info).unwrap();
        let round_tripped = SchemaInfo::try_from(&schema).unwrap();
        assert_eq!((round_tripped.schema_type, &round_tripped.data), (schema_type, &info.data));
        assert_eq!(WireSchema::parse(&round_tripped.to_admin_json().unwrap(), None).unwrap(), schema);
    }
}

#[test]
fn topics_share_a_schema_or_the_difference_is_named() {
    let topic = |name, ty| {
        (name, WireSchema::parse(&format_record(name, &format!("{{'name':'n','type':'{ty}'}}")), None).unwrap())
    };
    assert_eq!(pulsar::schema_for_topics(&[topic("a", "int"), topic("b", "int")], false).unwrap(), topic("a", "int").1);
    let error = pulsar::schema_for_topics(&[topic("a", "int"), topic("b", "long")], false).unwrap_err().to_string();
    assert!(
        ["`a` and `b`", "field `n`: int in the first, long in the second", "allowDifferentTopicSchemas"]
            .iter()
            .all(|part| error.contains(part)),
        "{error}"
    );
    assert_eq!(pulsar::schema_for_topics(&[topic("a", "int"), topic("b", "long")], true).unwrap(), WireSchema::Bytes);
}

#[test]
fn a_derived_schema_is_named_as_pulsar_spark_names_it() {
    let bar = Field::new_struct("bar", vec![Field::new("d", DataType::Decimal128(9, 2), false)], true);
    let derived = AvroSchema::from_arrow(&Schema::new(vec![Field::new("i", DataType::Int8, false), bar])).unwrap();
    let fixed = "{'type':'fixed','name':'fixed','namespace':'topLevelRecord.bar.d','size':4,'logicalType':'decimal','precision':9,'scale':2}";
    let bar = format!(
        "{{'type':'record','name':'bar','namespace':'topLevelRecord','fields':[{{'name':'d','type':{fixed}}}]}}"
    );
    assert_eq!(
        derived.text(),
        format_record(
            "topLevelRecord",
            &format!("{{'name':'i','type':'int'}},{{'name':'bar','type':['null',{bar}],'default':null}}")
        )
    );
    for (precision, size) in [(2, 1), (3, 2), (7, 4), (10, 5), (18, 8), (19, 9), (38, 16)] {
        let derived =
            AvroSchema::from_arrow(&Schema::new(vec![Field::new("d", DataType::Decimal128(precision, 0), false)]))
                .unwrap();
        assert!(derived.text().contains(&format!("\"size\":{size},")), "{precision}");
    }
}

#[test]
fn json_schema_with_a_fixed_structure_maps_to_typed_columns() {
    let cases = [
        ("{'$ref':'#/$defs/a%20b'}", "long (nullable = false)"),
        ("{'oneOf':[{'type':'null'},{'type':'string','format':'date-time'}]}", "timestamp (nullable = true)"),
        ("{'type':['number','null']}", "double (nullable = true)"),
        ("{'enum':['a','b']}", "string (nullable = false)"),
        ("{'anyOf':[{'type':'integer'},{'type':'boolean'}]}", "string (nullable = true)"),
        ("{'type':'object'}", "string (nullable = true)"),
        ("{'type':'object','additionalProperties':{'type':'boolean'}}", "map (nullable = false)"),
        (
            "{'allOf':[{'properties':{'a':{'type':'boolean'}}},{'required':['a']}]}",
            "struct (nullable = false)\n |    |-- a: boolean (nullable = false)",
        ),
        (
            "{'type':'array','items':{'$ref':'#'}}",
            "array (nullable = false)\n |    |-- element: string (containsNull = false)",
        ),
    ];
    for (property, expected) in cases {
        let tree = to_tree(&parse_columns(&format!(
            "{{'type':'object','required':['v'],'properties':{{'v':{property}}},'$defs':{{'a b':{{'type':'integer'}}}}}}"
        )));
        assert!(tree.starts_with(&format!("root\n |-- v: {expected}\n")), "{property}: {tree}");
    }
    let text = to_double_quotes("{'properties':{'v':{'$ref':'other.json#/x'}}}");
    assert!(JsonSchema::from_json_schema(&text, &[]).unwrap_err().to_string().contains("other.json"));
    JsonSchema::from_json_schema(&text, &[("other.json", "x:\n  type: integer")]).unwrap();
}

#[test]
fn an_unknown_option_suggests_the_nearest() {
    let mut options: Options = [("WIDEDECIMALS", "String"), ("recursiveFieldDepth", "2")].into_iter().collect();
    TableOptions::from_options(&mut options).unwrap();
    assert_eq!(
        options.finish().unwrap_err().to_string(),
        "option `recursiveFieldDepth` is not recognized for this operation; did you mean `recursiveFieldMaxDepth`?"
    );
}

#[cfg(feature = "protobuf")]
#[test]
fn protobuf_errors_have_a_source_and_a_remedy() {
    use std::error::Error;

    use colstream_schema::{ProtobufSchema, Remedy};

    let compile = |text| ProtobufSchema::compile("a.proto", text, |_| None);
    assert_eq!(compile("import \"b.proto\";").unwrap_err().remedy(), Some(Remedy::AddImportPath));
    let ambiguous = compile("message A {} message B {}").unwrap().check_message_selected().unwrap_err();
    assert_eq!(ambiguous.remedy(), Some(Remedy::SelectMessageType));
    let truncated = ProtobufSchema::from_descriptor_set(&[0x0a, 0x05]).unwrap_err();
    assert!(truncated.source().unwrap().is::<prost::DecodeError>());
}

#[cfg(feature = "protobuf")]
#[test]
fn pulsars_protobuf_types_are_read_where_the_numbers_are_known() {
    let import = |name: &str| (name == "b.proto").then(|| "message B { optional uint32 n = 1; }".to_owned());
    let schema = colstream_schema::ProtobufSchema::compile(
        "a.proto",
        "import \"b.proto\"; message A { message In { required B b = 1; } }",
        import,
    )
    .unwrap();
    let schema = WireSchema::Protobuf(schema.with_message("In").unwrap());
    let native = SchemaInfo::try_from(&schema).unwrap().to_admin_json().unwrap();
    assert_eq!(
        to_tree(
            &Table::new(&WireSchema::parse(&native, None).unwrap(), &TableOptions::default()).unwrap().arrow_schema()
        ),
        "root\n |-- b: struct (nullable = false)\n |    |-- n: uint32 (nullable = true)\n"
    );
    let parse_legacy = |kind: &str| {
        let info = to_double_quotes(&format!("[{{'number':2,'name':'v','type':'{kind}','label':'LABEL_OPTIONAL'}}]"));
        WireSchema::try_from(&SchemaInfo {
            name: String::new(),
            schema_type: SchemaType::Protobuf,
            data: Vec::new(),
            properties: [("__PARSING_INFO__".to_owned(), info)].into(),
        })
    };
    assert!(parse_legacy("SINT64").is_ok());
    assert!(parse_legacy("MESSAGE").unwrap_err().to_string().contains(".proto"));
}
