//! `WireSchema::derive`, under the options of each kind of writer.

use colstream_schema::{
    Columns, DeriveOptions, Format, SchemaErrorKind, SchemaStorage, SingleColumn, Table, TableOptions, WireSchema,
    arrow_schema::{DataType, Field, Schema},
};

const AVRO_RECORD: &str = r#"{"type":"record","name":"Order","fields":[{"name":"id","type":"long"}]}"#;
const JSON_SCHEMA: &str = r#"{"title":"Order","type":"object","properties":{"id":{"type":"integer"}}}"#;
const CONNECT_SCHEMA: &str = r#"{"type":"struct","fields":[{"field":"id","type":"int64"}]}"#;
const PULSAR_INT64: &str = r#"{"type":"INT64","data":""}"#;

fn create_options(storage: SchemaStorage) -> DeriveOptions {
    DeriveOptions::default().with_storage(storage)
}

fn create_kafka_options(storage: SchemaStorage) -> DeriveOptions {
    create_options(storage).with_single_column(SingleColumn::Value)
}

fn create_rows(names: &[&str]) -> Schema {
    Schema::new(names.iter().map(|&name| Field::new(name, DataType::Int64, false)).collect::<Vec<_>>())
}

fn create_decoded_rows(schema: &WireSchema) -> Schema {
    Table::new(schema, &TableOptions::default()).unwrap().arrow_schema()
}

/// Returns the kind of the derived schema and its column names, or the kind of the error.
fn summarize<'a>(columns: impl Into<Columns<'a>>, options: DeriveOptions) -> String {
    let schema = match WireSchema::derive(columns, options) {
        Ok(schema) => schema,
        Err(error) => return format!("{:?} error", error.kind()),
    };
    let kind = match &schema {
        WireSchema::Avro(_) => "Avro",
        WireSchema::Json(json) if json.is_json_schema() => "JSON Schema",
        WireSchema::Json(json) if json.is_pulsar_definition() => "JSON definition",
        WireSchema::Json(_) => "JSON",
        other => return format!("{other:?}"),
    };
    let table = Table::new(&schema, &TableOptions::default()).unwrap();
    let names: Vec<_> = table.columns().iter().map(|column| column.name.as_str()).collect();
    if table.is_flat() { format!("{kind} record {}", names.join(",")) } else { format!("{kind} value") }
}

#[test]
fn storage_selects_the_json_dialect_and_metadata_columns_are_excluded() {
    let rows = create_rows(&["id", "unit price", "__offset"]);
    for (storage, expected) in [
        (SchemaStorage::File, "JSON definition record id,unit_price"),
        (SchemaStorage::Pulsar, "JSON definition record id,unit_price"),
        (SchemaStorage::Registry, "JSON Schema record id,unit price"),
        (SchemaStorage::None, "JSON record id,unit price"),
    ] {
        let options = create_options(storage);
        assert_eq!(summarize(&rows, options.with_format(Format::Json)), expected);
        assert_eq!(summarize(&rows, options), "Avro record id,unit_price");
        assert_eq!(summarize(&rows, options.with_format(Format::Protobuf)), "Option error");
    }
}

#[test]
fn single_column_follows_its_option() {
    let pulsar = create_options(SchemaStorage::Pulsar);
    let registry = create_kafka_options(SchemaStorage::Registry);
    for (name, options, expected) in [
        ("id", pulsar, "Primitive(Int64)"),
        ("id", pulsar.with_format(Format::Avro), "Avro record id"),
        ("id", pulsar.with_single_column(SingleColumn::Record), "Avro record id"),
        ("id", create_options(SchemaStorage::Registry), "Avro record id"),
        ("id", registry, "Avro record id"),
        ("value", registry, "Avro value"),
        ("value", registry.with_format(Format::Json), "Invalid error"),
    ] {
        assert_eq!(summarize(&create_rows(&[name, "__key"]), options), expected, "{name}: {options:?}");
    }
}

#[test]
fn value_column_is_a_record_only_if_it_is_a_struct() {
    let registry = create_kafka_options(SchemaStorage::Registry);
    let json = create_kafka_options(SchemaStorage::None).with_format(Format::Json);
    for (data_type, options, expected) in [
        (DataType::Int64, registry, "Avro value"),
        (DataType::Int64, json, "JSON value"),
        (DataType::Utf8, json, "Invalid error"),
        (DataType::Struct(create_rows(&["value"]).fields), registry, "Avro record value"),
        (DataType::Struct(create_rows(&["id", "__offset"]).fields), json, "JSON record id,__offset"),
    ] {
        assert_eq!(summarize(&Field::new("key", data_type, false), options), expected);
    }
}

#[test]
fn source_schema_is_reused_only_where_it_can_be_stored() {
    let storages = [SchemaStorage::File, SchemaStorage::Pulsar, SchemaStorage::Registry];
    for (text, format, accepting_storages) in [
        (AVRO_RECORD, None, &storages[..]),
        (AVRO_RECORD, Some(Format::Json), &[SchemaStorage::File, SchemaStorage::Pulsar]),
        (PULSAR_INT64, None, &[SchemaStorage::File, SchemaStorage::Pulsar]),
        (JSON_SCHEMA, None, &[SchemaStorage::File, SchemaStorage::Registry]),
        (CONNECT_SCHEMA, None, &[SchemaStorage::File]),
    ] {
        let source_schema = WireSchema::parse(text, format).unwrap();
        let rows = create_decoded_rows(&source_schema);
        for storage in storages {
            let derived = WireSchema::derive(&rows, create_options(storage)).unwrap();
            if accepting_storages.contains(&storage) {
                assert_eq!(derived, source_schema, "{storage:?}");
            } else {
                assert_eq!(derived.record_name().as_deref(), Some("topLevelRecord"), "{storage:?}: {text}");
            }
        }
    }
}

#[test]
fn source_schema_is_not_reused_for_another_format_or_when_disabled() {
    let rows = create_decoded_rows(&WireSchema::parse(JSON_SCHEMA, None).unwrap());
    assert_eq!(summarize(&rows, DeriveOptions::default().with_format(Format::Avro)), "Avro record id");
    let json = create_options(SchemaStorage::None).with_format(Format::Json);
    assert_eq!(summarize(&rows, json), "JSON Schema record id");
    assert_eq!(summarize(&rows, json.with_source_schema_reuse(false)), "JSON record id");
}

#[test]
fn inferred_column_named_value_stays_an_object_key() {
    let rows = Table::from_fields(create_rows(&["value"]).fields).unwrap().arrow_schema();
    let json = create_kafka_options(SchemaStorage::None).with_format(Format::Json);
    assert_eq!(summarize(&rows, json), "JSON record value");
    assert_eq!(summarize(&create_rows(&["value"]), json), "Invalid error");
}

#[test]
fn rows_with_only_metadata_columns_are_rejected() {
    assert_eq!(WireSchema::from_arrow(&create_rows(&["__key"])).unwrap_err().kind(), SchemaErrorKind::Invalid);
}
