//! Parses Kafka Connect schemas, and the logical type names of Connect and Debezium.

use arrow_schema::TimeUnit::{Microsecond, Millisecond, Nanosecond};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::Json;
use crate::{
    DecimalType, IntType, Result, Scalar, SchemaError,
    decimal_types::is_variable_scale_decimal,
    definition::{Definition, Field, Leaf, Record, Representation, Type, TypeId},
    limits::check_nesting,
};

/// Connect's name for a decimal.
pub(crate) const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";

pub(crate) fn is_schema(json: &Json) -> bool {
    json.get_str("type") == Some("struct") || matches!(json.get("optional"), Some(Json::Bool(_)))
}

pub(super) fn parse(json: &Json) -> Result<Definition> {
    let mut definition = Definition::default();
    // A null payload is a tombstone, so an optional top-level struct still maps to flat columns.
    let root = add_required(&mut definition, json, 0)?;
    definition.with_root(root)
}

/// Returns the logical type for the Connect name `name`, if it applies to the Avro type `underlying`.
pub(crate) fn find_logical_type(name: &str, parameters: Option<&Json>, underlying: &str) -> Option<Leaf> {
    let local = |unit| Scalar::Timestamp { unit, utc: false };
    let name = name.strip_prefix("org.apache.kafka.").or(name.strip_prefix("io.debezium."))?;
    let leaf: Leaf = match name {
        "connect.data.Date" | "time.Date" => Scalar::Date.into(),
        "connect.data.Time" => Scalar::Time(Millisecond).into(),
        // Debezium's times are not limited to one day: MySQL's range from -838:59:59 to 838:59:59.
        "time.Time" => Leaf::with_representation(Scalar::Duration(Millisecond), Representation::Int32),
        "time.MicroTime" | "time.MicroDuration" => Scalar::Duration(Microsecond).into(),
        "time.NanoTime" | "time.NanoDuration" => Scalar::Duration(Nanosecond).into(),
        "connect.data.Timestamp" => Scalar::Timestamp { unit: Millisecond, utc: true }.into(),
        "time.Timestamp" => local(Millisecond).into(),
        "time.MicroTimestamp" => local(Microsecond).into(),
        "time.NanoTimestamp" => local(Nanosecond).into(),
        "time.ZonedTimestamp" => {
            Leaf::with_representation(Scalar::Timestamp { unit: Microsecond, utc: true }, Representation::ZonedText)
        }
        "connect.data.Decimal" => {
            let scale = parameters?.get_integer("scale")?;
            let precision = match parameters?.get("connect.decimal.precision") {
                Some(_) => parameters?.get_integer("connect.decimal.precision")?,
                None => 38,
            };
            Leaf::with_representation(
                Scalar::from_decimal_type(DecimalType { precision, scale }),
                Representation::Base64,
            )
        }
        _ => return None,
    };
    (leaf.avro_type_name() == underlying).then_some(leaf)
}

fn add(definition: &mut Definition, json: &Json, depth: usize) -> Result<TypeId> {
    let id = add_required(definition, json, depth)?;
    Ok(definition.make_nullable_if(json.get("optional") == Some(&Json::Bool(true)), id))
}

fn add_required(definition: &mut Definition, json: &Json, depth: usize) -> Result<TypeId> {
    check_nesting(depth)?;
    let mut add_child = |key: &str| match json.get(key) {
        Some(child) => add(definition, child, depth + 1),
        None => Err(SchemaError::invalid(format!("a Connect schema is missing `{key}`"))),
    };
    let ty = match json.get_str("type").unwrap_or_default() {
        "array" => Type::List(add_child("items")?),
        "map" => {
            let (key, value) = (add_child("keys")?, add_child("values")?);
            if json.get("keys").and_then(|keys| keys.get_str("type")) == Some("string") {
                Type::Map(definition.add_scalar(Scalar::Text), value)
            } else {
                // Connect writes other keys as `[[key, value], ...]`.
                Type::Map(key, value)
            }
        }
        "struct" => {
            let fields = json.get_items("fields").iter().map(|field| add_field(definition, field, depth));
            Type::Record(Record { name: None, fields: fields.collect::<Result<_>>()? })
        }
        other => {
            let base_type = Leaf::from(parse_scalar(other)?);
            let named = json
                .get_str("name")
                .and_then(|name| find_logical_type(name, json.get("parameters"), base_type.avro_type_name()));
            Type::Leaf(named.unwrap_or(base_type))
        }
    };
    let id = definition.add(ty);
    if json.get_str("name").is_some_and(is_variable_scale_decimal) {
        definition.mark_decimal_record(id, Scalar::BigDecimal(None));
    }
    Ok(id)
}

fn add_field(definition: &mut Definition, json: &Json, depth: usize) -> Result<Field> {
    let name =
        json.get_str("field").ok_or_else(|| SchemaError::invalid("a Connect field is missing its name (`field`)"))?;
    let ty = add(definition, json, depth + 1).map_err(|error| error.with_parent_field(name))?;
    let default = match json.get("default") {
        Some(Json::Text(text)) if json.get_str("type") == Some("bytes") => convert_base64_default(text),
        Some(default @ Json::Object(_)) if json.get_str("name").is_some_and(is_variable_scale_decimal) => {
            convert_decimal_record_default(default)
        }
        other => other.cloned(),
    };
    Ok(Field { default, ..Field::new(name, ty) })
}

/// Converts a default from base64 to Avro's representation of bytes, which is one character for each byte.
pub(super) fn convert_base64_default(text: &str) -> Option<Json> {
    BASE64_STANDARD.decode(text).ok().map(|bytes| Json::Text(bytes.into_iter().map(char::from).collect()))
}

/// Converts the base64 in the default of a `VariableScaleDecimal`.
pub(super) fn convert_decimal_record_default(default: &Json) -> Option<Json> {
    let value = convert_base64_default(default.get_str("value")?)?;
    Some(Json::object([("scale", default.get("scale")?.clone()), ("value", value)]))
}

fn parse_scalar(name: &str) -> Result<Scalar> {
    Ok(match name {
        "boolean" => Scalar::Boolean,
        "int8" => Scalar::Int(IntType::I8),
        "int16" => Scalar::Int(IntType::I16),
        "int32" => Scalar::Int(IntType::I32),
        "int64" => Scalar::Int(IntType::I64),
        "float" | "float32" => Scalar::Float32,
        "double" | "float64" => Scalar::Float64,
        "string" => Scalar::Text,
        "bytes" => Scalar::Binary,
        _ => return Err(SchemaError::invalid(format!("`{name}` is not a Connect type"))),
    })
}
