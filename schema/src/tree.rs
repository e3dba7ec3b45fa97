//! Formats an Arrow schema as Spark does.

use std::fmt::Write;

use arrow_schema::{DataType, Field, Fields, Schema};

use crate::json::Json;

/// Formats `schema` like Spark's `printSchema`.
pub fn to_tree(schema: &Schema) -> String {
    let mut tree = "root\n".to_owned();
    write_fields(&mut tree, schema.fields(), " |");
    tree
}

/// Formats `schema` like Spark's `StructType.json`.
pub fn to_json(schema: &Schema) -> String {
    convert_type(&DataType::Struct(schema.fields().clone())).to_string()
}

fn write_fields(tree: &mut String, fields: &Fields, indent: &str) {
    for field in fields {
        write_line(tree, field.name(), field, Some("nullable"), indent);
    }
}

fn write_line(tree: &mut String, name: &str, field: &Field, flag: Option<&str>, indent: &str) {
    let name: String =
        name.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect();
    let flag = flag.map_or_default(|flag| format!(" ({flag} = {})", field.is_nullable()));
    let _ = writeln!(tree, "{indent}-- {name}: {}{flag}", format_type_name(field.data_type()));
    let indent = &format!("{indent}    |");
    match field.data_type() {
        DataType::Struct(fields) => write_fields(tree, fields, indent),
        DataType::List(item) => write_line(tree, "element", item, Some("containsNull"), indent),
        other => {
            if let Some((key, value)) = get_map_fields(other) {
                write_line(tree, "key", key, None, indent);
                write_line(tree, "value", value, Some("valueContainsNull"), indent);
            }
        }
    }
}

fn convert_type(data_type: &DataType) -> Json {
    let convert_child = |field: &Field| convert_type(field.data_type());
    let nullable = |field: &Field| Json::Bool(field.is_nullable());
    let name = Json::Text(format_type_name(data_type));
    match (data_type, get_map_fields(data_type)) {
        (DataType::Struct(fields), _) => {
            let entry = |field: &Field| {
                Json::object([
                    ("name", field.name().as_str().into()),
                    ("type", convert_child(field)),
                    ("nullable", nullable(field)),
                    ("metadata", Json::object([])),
                ])
            };
            Json::object([("type", name), ("fields", Json::Array(fields.iter().map(|field| entry(field)).collect()))])
        }
        (DataType::List(item), _) => {
            Json::object([("type", name), ("elementType", convert_child(item)), ("containsNull", nullable(item))])
        }
        (_, Some((key, value))) => Json::object([
            ("type", name),
            ("keyType", convert_child(key)),
            ("valueType", convert_child(value)),
            ("valueContainsNull", nullable(value)),
        ]),
        _ => name,
    }
}

fn get_map_fields(data_type: &DataType) -> Option<(&Field, &Field)> {
    let DataType::Map(entries, _) = data_type else { return None };
    let DataType::Struct(pair) = entries.data_type() else { return None };
    Some((pair.first()?, pair.get(1)?))
}

/// Returns Spark's name for a type, or Arrow's if Spark has none.
pub fn format_type_name(data_type: &DataType) -> String {
    use DataType as D;
    let name = match data_type {
        D::Null => "void",
        D::Int8 => "byte",
        D::Int16 => "short",
        D::Int32 => "integer",
        D::Int64 => "long",
        D::Float32 => "float",
        D::Float64 => "double",
        D::Utf8 => "string",
        D::FixedSizeBinary(_) => "binary",
        D::Decimal128(precision, scale) | D::Decimal256(precision, scale) => {
            return format!("decimal({precision},{scale})");
        }
        D::Date32 => "date",
        D::Time32(_) | D::Time64(_) => "time",
        D::Timestamp(_, Some(_)) => "timestamp",
        D::Timestamp(_, None) => "timestamp_ntz",
        D::Duration(_) => "interval day to second",
        D::Struct(_) => "struct",
        D::List(_) => "array",
        D::Map(..) => "map",
        other => return other.to_string().to_lowercase(),
    };
    name.to_owned()
}
