//! Parses the JSON form of a Spark `StructType`.

use arrow_schema::{DataType, Field, Fields, TimeUnit};
use colstream::{Error, ErrorKind, Result};
use colstream_engine::bail;
use serde_json::Value;

use crate::json::from_json;

/// Returns the fields of the struct type `json`, with the types that [`cast_schema`](crate::cast_schema) produces.
pub(crate) fn parse_spark_schema(json: &str) -> Result<Fields> {
    parse_fields(&from_json(json)?)
}

fn parse_fields(struct_type: &Value) -> Result<Fields> {
    let parse = |field: &Value| {
        let name = field["name"].as_str().unwrap_or_default();
        parse_field(name, &field["type"], &field["nullable"])
            .map_err(|error| error.with_context(format_args!("column `{name}`")))
    };
    struct_type["fields"].as_array().into_iter().flatten().map(parse).collect()
}

fn parse_field(name: &str, spark_type: &Value, nullable: &Value) -> Result<Field> {
    Ok(Field::new(name, parse_type(spark_type)?, *nullable == true))
}

fn parse_type(spark_type: &Value) -> Result<DataType> {
    if let Some(name) = spark_type.as_str() {
        return parse_atomic_type(name).ok_or_else(|| {
            Error::new(ErrorKind::Schema, format_args!("Spark's type `{name}` is not supported"))
                .with_hint("cast it to a string or a number")
        });
    }
    Ok(match spark_type["type"].as_str() {
        Some("struct") => DataType::Struct(parse_fields(spark_type)?),
        Some("array") => {
            DataType::List(parse_field("element", &spark_type["elementType"], &spark_type["containsNull"])?.into())
        }
        Some("map") => {
            let key = Field::new("key", parse_type(&spark_type["keyType"])?, false);
            let value = parse_field("value", &spark_type["valueType"], &spark_type["valueContainsNull"])?;
            DataType::Map(Field::new_struct("entries", vec![key, value], false).into(), false)
        }
        Some("udt") => parse_type(&spark_type["sqlType"])?,
        _ => bail!(Schema, "`{spark_type}` is not a Spark type"),
    })
}

fn parse_atomic_type(name: &str) -> Option<DataType> {
    let (base_name, parameters) = name.trim_end_matches(')').split_once(['(', ' ']).unwrap_or((name, ""));
    Some(match base_name {
        "void" => DataType::Null,
        "boolean" => DataType::Boolean,
        "byte" => DataType::Int8,
        "short" => DataType::Int16,
        "integer" => DataType::Int32,
        "long" => DataType::Int64,
        "float" => DataType::Float32,
        "double" => DataType::Float64,
        "string" | "char" | "varchar" => DataType::Utf8,
        "binary" => DataType::Binary,
        "date" => DataType::Date32,
        "time" => DataType::Time64(TimeUnit::Nanosecond),
        // With a parameter, it is a nanosecond type that has another representation.
        "timestamp" if parameters.is_empty() => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        "timestamp_ntz" if parameters.is_empty() => DataType::Timestamp(TimeUnit::Microsecond, None),
        "interval" if matches!(parameters.split(' ').next(), Some("day" | "hour" | "minute" | "second")) => {
            DataType::Duration(TimeUnit::Microsecond)
        }
        "decimal" => {
            let (precision, scale) = parameters.split_once(',')?;
            DataType::Decimal128(precision.trim().parse().ok()?, scale.trim().parse().ok()?)
        }
        _ => return None,
    })
}
