//! Merging of Arrow schemas.

use colstream_schema::{
    arrow_schema::{DataType, Field, Schema, TimeUnit},
    merge_fields, merge_schemas,
};

fn create_nested_schema(fields: Vec<Field>) -> Schema {
    Schema::new(vec![Field::new_list("items", Field::new_struct("item", fields, false), false)])
}

#[test]
fn wider_type_is_selected_in_either_order() {
    let timestamp = |unit| DataType::Timestamp(unit, None);
    for (narrow, wide) in [
        (DataType::Null, DataType::Boolean),
        (DataType::Int32, DataType::Int64),
        (DataType::Int64, DataType::Float64),
        (DataType::Utf8, DataType::Binary),
        (timestamp(TimeUnit::Millisecond), timestamp(TimeUnit::Microsecond)),
    ] {
        let [narrow, wide] = [narrow, wide].map(|ty| create_nested_schema(vec![Field::new("a", ty, true)]));
        assert_eq!(merge_schemas(&narrow, &wide), wide);
        assert_eq!(merge_schemas(&wide, &narrow), wide);
    }
}

#[test]
fn field_of_only_one_schema_becomes_nullable() {
    let create_field = |name, nullable| Field::new(name, DataType::Int64, nullable);
    let earlier = create_nested_schema(vec![create_field("removed", false), create_field("id", false)]);
    let later = create_nested_schema(vec![create_field("id", false), create_field("added", false)]);
    let expected = vec![create_field("id", false), create_field("added", true), create_field("removed", true)];
    assert_eq!(merge_schemas(&earlier, &later), create_nested_schema(expected));
}

#[test]
fn caller_selects_among_conflicting_types() {
    let [primary, secondary] =
        [DataType::Int64, DataType::Utf8].map(|ty| create_nested_schema(vec![Field::new("a", ty, true)]).fields);
    assert_eq!(merge_fields(&primary, &secondary, |_, second| second), secondary);
}
