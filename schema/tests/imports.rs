//! Schemas that span files: JSON Schema's `$ref`, Avro names, and Avro IDL.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use colstream_schema::{
    Format, JsonSchema, Remedy, Result, SchemaErrorKind, Table, TableOptions, WireSchema, apache_avro,
    arrow_schema::{DataType, Fields},
    imports::Imports,
};

/// Parses the first file. Single quotes stand for double quotes.
fn load(files: &[(&str, &str)], include: &[&str], type_name: Option<&str>) -> Result<WireSchema> {
    let file_system: BTreeMap<_, _> =
        files.iter().map(|(path, text)| (PathBuf::from(path), text.replace('\'', "\""))).collect();
    let include: Vec<_> = include.iter().map(PathBuf::from).collect();
    let path = Path::new(files[0].0);
    Imports { file_system: &file_system, path, include: &include }.parse(&file_system[path], None, type_name)
}

fn format_fields(fields: &Fields) -> String {
    let format_field = |field: &colstream_schema::arrow_schema::FieldRef| match field.data_type() {
        DataType::Struct(fields) => format!("{}({})", field.name(), format_fields(fields)),
        other => format!("{}:{other}", field.name()),
    };
    fields.iter().map(format_field).collect::<Vec<_>>().join(" ")
}

fn format_columns(schema: &WireSchema) -> String {
    format_fields(Table::new(schema, &TableOptions::default()).unwrap().arrow_schema().fields())
}

/// Returns the columns, and asserts that the schema's text has the same ones with no other file.
#[track_caller]
fn load_columns(files: &[(&str, &str)], include: &[&str]) -> String {
    let schema = load(files, include, None).unwrap();
    let (format, text) = schema.to_text().unwrap();
    assert_eq!(format_columns(&WireSchema::parse(&text, format).unwrap()), format_columns(&schema));
    if format == Some(Format::Avro) {
        apache_avro::Schema::parse_str(&text).unwrap();
    }
    format_columns(&schema)
}

#[track_caller]
fn assert_error(files: &[(&str, &str)], include: &[&str], expected: &str) -> Option<Remedy> {
    let error = load(files, include, None).unwrap_err();
    assert!(error.to_string().contains(expected), "{error}");
    error.remedy()
}

fn format_object(id: &str, reference: &str) -> String {
    format!("{{'$id':'{id}','type':'object','properties':{{'v':{{'$ref':'{reference}'}}}}}}")
}

fn format_record(name: &str, ty: &str) -> String {
    format!("{{'type':'record','name':'{name}','fields':[{{'name':'v','type':{ty}}}]}}")
}

const INTEGER: &str = "{'type':'integer'}";

#[test]
fn a_reference_is_found_by_path_or_by_id() {
    let cases = [
        ("", "b.json", "/s/a/b.json", INTEGER),
        ("", "./x/../b.json#", "/s/a/b.json", INTEGER),
        ("", "../c/b%20c.yaml#/$defs/a~1b", "/s/c/b c.yaml", "$defs:\n  a/b: {type: integer}"),
        ("", "b.json#name", "/s/a/b.json", "{'$defs':{'x':{'$anchor':'name','type':'integer'}}}"),
        ("", "b.json#name", "/s/a/b.json", "{'definitions':{'x':{'id':'#name','type':'integer'}}}"),
        ("", "b", "/s/a/b.json", "\u{feff}{\r\n'type':'integer'}"),
        ("", "file:b.json", "/s/a/b.json", INTEGER),
        ("", "file:///other/b.json", "/other/b.json", INTEGER),
        ("", "c/b.json", "/include/c/b.json", INTEGER),
        ("", "c/b.json", "/s/c/b.json", INTEGER),
        ("", "https://example.com/v1/c/b.json", "/include/c/b.json", INTEGER),
        ("", "urn:x:b", "/include/deep/er/z.json", "{'$id':'urn:x:b','type':'integer'}"),
        ("https://example.com/a.json", "../c/b.json", "/s/c/b.json", INTEGER),
        ("https://example.com/a/a.json", "https://example.com/c/b.json", "/s/c/b.json", INTEGER),
        ("https://example.com/s/a/v1", "/s/b/v1", "/s/a/z.yml", "$id: https://example.com/s/b/v1\ntype: integer"),
        ("https://example.com/s/a", "b", "/s/a/z.json", "{'$id':'https://example.com/s/b#','type':'integer'}"),
        ("/a/1.0.0", "/fragment/b/2.0.0#", "/s/fragment/b/2.0.0.yaml", "$id: /fragment/b/2.0.0\ntype: integer"),
    ];
    for (id, reference, path, text) in cases {
        let files = [("/s/a/a.json", &*format_object(id, reference)), (path, text)];
        assert_eq!(load_columns(&files, &["/include"]), "v:Int64", "{reference}");
    }
}

#[test]
fn a_reference_is_relative_to_its_own_file_and_id() {
    let root = "{'properties':{'a':{'$ref':'a/t.json'},'b':{'$ref':'b/t.json'},'c':{'$ref':'#/definitions/x'},
        'd':{'$id':'b/','properties':{'v':{'$ref':'leaf.json'}}}},'definitions':{'x':{'type':'string'}}}";
    let middle = "{'properties':{'v':{'$ref':'#/definitions/x'}},'definitions':{'x':{'$ref':'leaf.json'}}}";
    let files = [
        ("/root.json", root),
        ("/a/t.json", middle),
        ("/b/t.json", middle),
        ("/leaf.json", "{'type':'number'}"),
        ("/a/leaf.json", INTEGER),
        ("/b/leaf.json", "{'type':'boolean'}"),
    ];
    assert_eq!(load_columns(&files, &[]), "a(v:Int64) b(v:Boolean) c:Utf8 d(v:Boolean)");
}

#[test]
fn a_fragment_is_relative_to_an_embedded_resource() {
    let text = "{'properties':{'a':{'$ref':'#/$defs/a'}},'$defs':{'x':{'type':'string'},
        'a':{'$id':'a.json','properties':{'v':{'$ref':'#/$defs/x'}},'$defs':{'x':{'type':'integer'}}}}}";
    assert_eq!(load_columns(&[("/root.json", text)], &[]), "a(v:Int64)");
    let schema = JsonSchema::parse(&text.replace('\'', "\"")).unwrap();
    assert!(schema.text().unwrap().contains("\"$id\":\"a.json\""), "a self-contained schema keeps its text");
}

#[test]
fn references_may_form_a_cycle() {
    let files = [("/a.json", &*format_object("", "b.json")), ("/b.json", &*format_object("", "a.json"))];
    assert_eq!(load_columns(&files, &[]), "v(v:Utf8)");
    assert_eq!(load_columns(&[("/a.json", &*format_object("", "a.json"))], &[]), "v:Utf8");
    let files = [("/a.json", "{'$ref':'b.json'}"), ("/b.json", "{'$ref':'a.json'}")];
    assert_eq!(load(&files, &[], None).unwrap_err().kind(), SchemaErrorKind::Limit);
}

#[test]
fn an_imported_document_keeps_its_draft() {
    let old = "{'$schema':'http://json-schema.org/draft-07/schema#','$ref':'#/definitions/s','type':'integer',
        'definitions':{'s':{'type':'boolean'}}}";
    let root = "{'$schema':'https://json-schema.org/draft/2020-12/schema','properties':{'v':{'$ref':'old.json'},
        'schema':{'$ref':'http://json-schema.org/draft-07/schema#'}}}";
    assert_eq!(load_columns(&[("/a.json", root), ("/old.json", old)], &[]), "v:Boolean schema:Utf8");
}

#[test]
fn keywords_are_not_confused_with_names_or_data() {
    let other = "{'properties':{'id':{'type':'integer'},'$ref':{'type':'boolean'},'default':{'$ref':'n.json'}},
        'default':{'$ref':'missing.json'}}";
    let files = [("/a.json", "{'properties':{'$ref':'b.json#/properties'}}"), ("/b.json", other), ("/n.json", INTEGER)];
    assert_eq!(load_columns(&files, &[]), "id:Int64 $ref:Boolean default:Int64");
}

#[test]
fn an_unresolved_reference_is_an_error_only_where_a_column_needs_it() {
    let remedy = assert_error(&[("/a.json", &format_object("", "b.json"))], &[], "field `v`: `$ref` target `b.json`");
    assert_eq!(remedy, Some(Remedy::AddImportPath));
    let root = format_object("", "https://example.com/b.json");
    let other_url = "{'$id':'https://example.org/b.json','type':'integer'}";
    assert_error(&[("/a.json", &root), ("/b.json", other_url)], &[], "URLs are not fetched");
    let root = "{'properties':{'v':{'$ref':'b.json'}},'definitions':{'x':{'type':'integer'}}}";
    assert_error(&[("/a.json", root), ("/b.json", "{'$ref':'#/definitions/x'}")], &[], "in `/b.json`");
    assert_error(&[("/a.json", root), ("/b.json", "{")], &[], "`/b.json`: not valid JSON");
    let unused = "{'properties':{'v':{'type':'integer'}},'definitions':{'x':{'$ref':'missing.json'}}}";
    assert_eq!(load_columns(&[("/a.json", unused)], &[]), "v:Int64");
}

#[test]
fn two_files_with_one_id_are_ambiguous() {
    let files = [
        ("/a.json", &*format_object("", "urn:b")),
        ("/i/x.json", "{'$id':'urn:b','type':'integer'}"),
        ("/i/y.json", "{'$id':'urn:b','type':'string'}"),
    ];
    assert_error(&files, &["/i"], "`/i/x.json` and `/i/y.json` have the same `$id`");
}

#[test]
fn an_avro_name_is_found_by_what_files_declare() {
    let root = "{'type':'record','name':'A','namespace':'x','fields':[{'name':'b','type':'B'},
        {'name':'c','type':{'type':'y.C'}},{'name':'again','type':['null','x.B']},{'name':'e','type':'E'}]}";
    let files = [
        ("/s/a.avsc", root),
        ("/s/any.avsc", &*format_record("x.B", "'y.D'")),
        ("/s/broken.avsc", "{ B"),
        ("/i/deep/er/c.avdl", "namespace y; record C { D d; }"),
        ("/i/types.avpr", "{'protocol':'P','namespace':'y','types':[{'type':'fixed','name':'D','size':2}]}"),
        ("/i/list.json", "[{'type':'enum','name':'E','namespace':'x','symbols':['A']}]"),
    ];
    assert_eq!(
        load_columns(&files, &["/i"]),
        "b(v:FixedSizeBinary(2)) c(d:FixedSizeBinary(2)) again(v:FixedSizeBinary(2)) e:Utf8"
    );
    assert_eq!(assert_error(&files, &[], "`y.C` of a field of `x.A`"), Some(Remedy::AddImportPath));
}

#[test]
fn avro_files_may_form_a_cycle() {
    let files = [("/a.avsc", &*format_record("A", "'B'")), ("/b.avsc", &*format_record("B", "['null','A']"))];
    assert_eq!(load_columns(&files, &[]), "v(v:Utf8)");
}

#[test]
fn the_nearest_avro_declaration_is_used_and_a_tie_is_an_error() {
    let (root, int, long) = (format_record("A", "'B'"), format_record("B", "'int'"), format_record("B", "'long'"));
    let load_b =
        |first: &str, second: &str| load_columns(&[("/r/2/e/a.avsc", &root), (first, &int), (second, &long)], &["/r"]);
    assert_eq!(load_b("/r/1/b.avsc", "/r/2/e/b.avsc"), "v(v:Int64)");
    assert_eq!(load_b("/r/1/c/b.avsc", "/r/2/c/b.avsc"), "v(v:Int64)");
    let files = [("/a.avsc", &*root), ("/b1.avsc", &*int), ("/b2.avsc", &*long)];
    assert_error(&files, &[], "`B` is defined twice with different definitions, in `/b1.avsc` and `/b2.avsc`");
    let documented = int.replace("'name':'B'", "'doc':'text','name':'B'");
    assert_eq!(load_columns(&[("/a.avsc", &root), ("/b1.avsc", &int), ("/b2.avsc", &documented)], &[]), "v(v:Int32)");
    // `C` was written with its own `B`, so the root's must not replace it.
    let root = format_record("A", &format!("[{int},'C']"));
    assert_error(&[("/a.avsc", &root), ("/c.avsc", &format_record("C", &long))], &[], "`B` is defined twice");
}

#[test]
fn an_undefined_avro_name_has_a_hint() {
    assert_error(&[("/a.avsc", &format_record("A", "'strng'"))], &[], "field `v`: `strng` is neither");
    assert_error(
        &[("/a.avsc", &format_record("A", "'B'")), ("/b.avsc", "{'name':'B'")],
        &[],
        "`/b.avsc`: not valid JSON",
    );
    assert_error(&[("/a.avdl", "record A { strng v; }")], &[], "did you mean `string`?");
}

#[test]
fn idl_imports_are_relative_to_their_file_or_an_include_directory() {
    let files = [
        ("/s/a.avdl", "@namespace('x') protocol P { import idl 'sub/b.avdl'; record A { B b; C? c = null; D d; } }"),
        (
            "/s/sub/b.avdl",
            "namespace x; import idl '../a.avdl'; import schema 'c.avsc'; import protocol 'd.avpr'; record B { date v; }",
        ),
        ("/s/sub/c.avsc", &*format_record("x.C", "'int'")),
        ("/i/d.avpr", "{'protocol':'x.Q','types':[{'type':'enum','name':'D','symbols':['A']}]}"),
    ];
    assert_eq!(load_columns(&files, &["/i"]), "b(v:Date32) c(v:Int32) d:Utf8");
    let remedy = assert_error(&files, &[], "import `d.avpr` in `/s/sub/b.avdl` was not found");
    assert_eq!(remedy, Some(Remedy::AddImportPath));
}

#[test]
fn idl_selects_one_type() {
    let files =
        [("/a.avdl", "protocol x.P { record A { int a; } record B { long b; } error E {} A get(B b) throws E; }")];
    assert_eq!(assert_error(&files, &[], "it could be `x.A` or `x.B`"), Some(Remedy::SelectMessageType));
    assert_eq!(format_columns(&load(&files, &[], Some("B")).unwrap()), "b:Int64");
    assert!(load(&files, &[], Some("Z")).unwrap_err().to_string().contains("no type `Z`"));
    assert_eq!(load_columns(&[("/a.avdl", "schema B; record A { int a; } record B { long b; }")], &[]), "b:Int64");
}

#[test]
fn an_idl_error_has_its_position() {
    let cases = [
        ("record A {\r\n  int a\r\n}", "line 3, column 1: expected `;`, found `}`"),
        ("protocol P { record A {", "expected a type, found the end of the file"),
        ("record A { string s = 'a; }", "unterminated string"),
        ("record A { int i = 1x; }", "expected a JSON value, found `1x`"),
        ("/* record A {}", "unterminated comment"),
        ("protocol P {}", "declares no type"),
        (&format!("record A {{ {}", "array<".repeat(100_000)), "nests deeper than the limit"),
        (&format!("record A {{ int a = {}", "[".repeat(100_000)), "nests deeper than the limit"),
    ];
    for (text, expected) in cases {
        assert_error(&[("/a.avdl", text)], &[], expected);
    }
}
