//! Schemas that are extended with new columns, and Protobuf imports.

use colstream_schema::{
    DeriveOptions, Format, SchemaStorage, Table, TableOptions, WireSchema,
    arrow_schema::{DataType, Field, Schema},
};

fn create_rows(nested: &[&str], top: &[&str]) -> Schema {
    let long = |name: &&str| Field::new(*name, DataType::Int64, false);
    let inner = Field::new_struct("inner", nested.iter().map(long).collect::<Vec<_>>(), true);
    Schema::new([inner].into_iter().chain(top.iter().map(long)).collect::<Vec<_>>())
}

#[test]
fn new_columns_are_added_as_nullable_at_any_depth() {
    let (old, new) = (create_rows(&["a"], &["id"]), create_rows(&["a", "b"], &["id", "unit price"]));
    let json_schema = DeriveOptions::default().with_format(Format::Json).with_storage(SchemaStorage::Registry);
    for schema in [WireSchema::from_arrow(&old).unwrap(), WireSchema::derive(&old, json_schema).unwrap()] {
        assert_eq!(schema.with_columns(&old).unwrap(), None);
        let evolved = schema.with_columns(&new).unwrap().unwrap();
        assert_eq!(evolved.with_columns(&new).unwrap(), None);
        let table = Table::new(&evolved, &TableOptions::default()).unwrap();
        let nullable =
            |columns: &[colstream_schema::Column]| columns.iter().map(|column| column.nullable).collect::<Vec<_>>();
        assert_eq!(
            (nullable(table.columns()), nullable(table.columns()[0].children())),
            (vec![true, false, true], vec![false, true])
        );
    }
}

#[cfg(feature = "protobuf")]
#[test]
fn every_import_that_confluent_bundles_compiles() {
    let google = "calendar_period color date datetime dayofweek decimal expr fraction interval latlng localized_text money month phone_number postal_address quaternion timeofday";
    let paths = google
        .split(' ')
        .map(|name| format!("google/type/{name}"))
        .chain(["meta", "type/decimal", "type/variant"].map(|name| format!("confluent/{name}")));
    let imports: Vec<_> = paths.map(|path| format!("import \"{path}.proto\";")).collect();
    let text = format!("syntax = \"proto3\"; {} message M {{ google.type.Money price = 1; }}", imports.concat());
    let schema = colstream_schema::ProtobufSchema::from_registry(&text, &[]).unwrap();
    assert_eq!(schema.to_registry().imports, []);
}
