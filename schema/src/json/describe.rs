//! Derives a JSON Schema from Arrow columns.

use super::Json;
use crate::{
    IntType, Scalar,
    definition::{Definition, Type, TypeId},
};

/// `definition` must come from Arrow, so that it has no recursive type.
pub(crate) fn derive_document(definition: &Definition) -> Json {
    let head = [("$schema", "http://json-schema.org/draft-07/schema#"), ("title", "topLevelRecord")];
    let head = head.map(|(key, value)| (key.to_owned(), value.into()));
    Json::Object(
        head.into_iter().chain(derive_subschema(definition, definition.root()).members().iter().cloned()).collect(),
    )
}

pub(crate) fn derive_subschema(definition: &Definition, id: TypeId) -> Json {
    let inner = |id| derive_subschema(definition, id);
    match &definition[id] {
        Type::Leaf(leaf) => derive_scalar_subschema(&leaf.scalar),
        Type::List(item) => Json::object([("type", "array".into()), ("items", inner(*item))]),
        Type::Map(_, value) => Json::object([("type", "object".into()), ("additionalProperties", inner(*value))]),
        Type::Union(branches) => Json::object([("oneOf", Json::Array(branches.iter().copied().map(inner).collect()))]),
        Type::Record(record) => {
            let is_required = |id| !definition.branches(id).iter().any(|&branch| definition.is_null(branch));
            let required = record.fields.iter().filter(|field| is_required(&field.ty));
            Json::object([
                ("type", "object".into()),
                ("properties", Json::object(record.fields.iter().map(|field| (field.name.as_str(), inner(field.ty))))),
                ("required", Json::Array(required.map(|field| field.name.as_str().into()).collect())),
            ])
        }
    }
}

/// JSON Schema has no exact decimal or time of day. They map to `number` and `string`, and the encoder validates each value.
fn derive_scalar_subschema(scalar: &Scalar) -> Json {
    let (name, attribute) = match scalar {
        Scalar::Null => ("null", None),
        Scalar::Boolean => ("boolean", None),
        Scalar::Int(IntType::U64) => ("integer", Some(("format", "uint64"))),
        Scalar::Int(_) | Scalar::Duration(_) => ("integer", None),
        Scalar::Float32 | Scalar::Float64 | Scalar::Decimal { .. } => ("number", None),
        Scalar::Binary | Scalar::Fixed(_) => ("string", Some(("contentEncoding", "base64"))),
        Scalar::Date => ("string", Some(("format", "date"))),
        Scalar::Timestamp { utc: true, .. } => ("string", Some(("format", "date-time"))),
        _ => ("string", None),
    };
    Json::object([("type", name)].into_iter().chain(attribute).map(|(key, value)| (key, value.into())))
}
