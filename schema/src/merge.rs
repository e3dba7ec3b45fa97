//! Merges Arrow schemas, such as those of the files in one directory, by column name.

use arrow_schema::{DataType, Field, FieldRef, Fields, Schema};

/// Returns the schema under which data of both `earlier` and `later` can be read.
///
/// It has the column order and the metadata of `later`. Where two types differ it has the wider one, or else that of `later`.
///
/// ```
/// use colstream_schema::arrow_schema::{DataType, Field, Schema};
///
/// let earlier = Schema::new(vec![Field::new("price", DataType::Float64, false)]);
/// let later = Schema::new(vec![Field::new("price", DataType::Int64, false)]);
/// assert_eq!(colstream_schema::merge_schemas(&earlier, &later), earlier);
/// ```
pub fn merge_schemas(earlier: &Schema, later: &Schema) -> Schema {
    Schema::new(merge_fields(later.fields(), earlier.fields(), select_wider_type))
        .with_metadata(later.metadata().clone())
}

/// Selects one of two types that are not both structs, lists or maps. The first is that of the primary field.
type TypeSelector = for<'a> fn(&'a DataType, &'a DataType) -> &'a DataType;

/// Returns the fields of `primary`, followed by those that only `secondary` has, at every depth.
///
/// A field that only one side has is nullable. `select_type` is called with the primary and the secondary type of
/// each field that both sides have, unless they are both structs, both lists or both maps.
pub fn merge_fields(primary: &Fields, secondary: &Fields, select_type: TypeSelector) -> Fields {
    let to_nullable = |field: &Field| FieldRef::new(field.clone().with_nullable(true));
    let mut merged = Vec::with_capacity(primary.len());
    for field in primary {
        merged.push(match secondary.find(field.name()) {
            Some((_, other)) => merge_field(field, other, select_type),
            None => to_nullable(field),
        });
    }
    for field in secondary {
        if primary.find(field.name()).is_none() {
            merged.push(to_nullable(field));
        }
    }
    merged.into()
}

fn merge_field(primary: &Field, secondary: &Field, select_type: TypeSelector) -> FieldRef {
    let data_type = match (primary.data_type(), secondary.data_type()) {
        (DataType::Struct(first), DataType::Struct(second)) => {
            DataType::Struct(merge_fields(first, second, select_type))
        }
        (DataType::List(first), DataType::List(second)) => DataType::List(merge_field(first, second, select_type)),
        (DataType::Map(first, is_sorted), DataType::Map(second, _)) => {
            DataType::Map(merge_field(first, second, select_type), *is_sorted)
        }
        (first, second) => select_type(first, second).clone(),
    };
    primary.clone().with_data_type(data_type).with_nullable(primary.is_nullable() || secondary.is_nullable()).into()
}

fn select_wider_type<'a>(later: &'a DataType, earlier: &'a DataType) -> &'a DataType {
    let get_rank = |number: &DataType| (number.is_floating(), number.primitive_width());
    let is_earlier_wider = match (earlier, later) {
        (_, DataType::Null) | (DataType::Binary, DataType::Utf8) => true,
        (DataType::Timestamp(earlier_unit, _), DataType::Timestamp(later_unit, _)) => earlier_unit > later_unit,
        _ => earlier.is_numeric() && later.is_numeric() && get_rank(earlier) > get_rank(later),
    };
    if is_earlier_wider { earlier } else { later }
}
