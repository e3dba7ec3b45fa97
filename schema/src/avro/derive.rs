//! Derives an Avro schema from Arrow columns. Record names match pulsar-spark's.

use std::collections::HashSet;

use arrow_schema::TimeUnit::{Microsecond, Millisecond, Nanosecond, Second};

use super::{
    parse::{COLUMN_ATTRIBUTE, compute_decimal_size},
    print::create_logical_type_attributes,
};
use crate::{
    IntType, Result, Scalar, SchemaError,
    definition::{Definition, Field, Leaf, Representation, Type, TypeId},
    json::Json,
};

/// `definition` must come from Arrow, so that it has no recursive type.
pub(super) fn derive_schema(definition: &Definition) -> Result<Json> {
    derive(definition, definition.root(), "topLevelRecord", "")
}

fn derive(definition: &Definition, id: TypeId, name: &str, namespace: &str) -> Result<Json> {
    let derive_child = |id| derive(definition, id, name, namespace);
    Ok(match &definition[id] {
        Type::Leaf(leaf) => derive_leaf(&leaf.scalar, &format!("{namespace}.{name}"))?,
        Type::Record(record) => derive_record(definition, &record.fields, name, namespace)?,
        Type::List(item) => Json::object([("type", "array".into()), ("items", derive_child(*item)?)]),
        Type::Map(key, value) if matches!(&definition[*key], Type::Leaf(key) if key.scalar.is_text()) => {
            Json::object([("type", "map".into()), ("values", derive_child(*value)?)])
        }
        // Avro maps have only string keys.
        Type::Map(key, value) => {
            let entry =
                derive_record(definition, &[Field::new("key", *key), Field::new("value", *value)], name, namespace)?;
            Json::object([("type", "array".into()), ("items", entry)])
        }
        Type::Union(branches) => Json::Array(branches.iter().copied().map(derive_child).collect::<Result<_>>()?),
    })
}

pub(crate) fn derive_record(definition: &Definition, fields: &[Field], name: &str, namespace: &str) -> Result<Json> {
    let reserved = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"];
    let name = if reserved.contains(&name) { format!("{name}_") } else { name.to_owned() };
    let full_name = if namespace.is_empty() { name.clone() } else { format!("{namespace}.{name}") };
    let mut field_list = Vec::new();
    for (field, valid_name) in fields.iter().zip(create_valid_names(fields)) {
        let ty = derive(definition, field.ty, &valid_name, &full_name)
            .map_err(|error| error.with_parent_field(&field.name))?;
        let is_nullable = definition.branches(&field.ty).first().is_some_and(|&first| definition.is_null(first));
        let mut members = vec![("name", valid_name.as_str().into()), ("type", ty)];
        if is_nullable {
            members.push(("default", Json::Null));
        }
        if valid_name != field.name {
            members.push((COLUMN_ATTRIBUTE, field.name.as_str().into()));
        }
        field_list.push(Json::object(members));
    }
    let mut members = vec![("type", "record".into()), ("name", Json::Text(name))];
    if !namespace.is_empty() {
        members.push(("namespace", namespace.into()));
    }
    members.push(("fields", Json::Array(field_list)));
    Ok(Json::object(members))
}

/// Returns a valid Avro name for each field. Invalid characters become `_`, and a numeric suffix resolves collisions.
fn create_valid_names(fields: &[Field]) -> Vec<String> {
    let mut used_names: HashSet<String> = fields.iter().map(|field| field.name.clone()).collect();
    let create_valid_name = |field: &Field| {
        let mut base: String = field.name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
        if !base.starts_with(|first: char| !first.is_ascii_digit()) {
            base.insert(0, '_');
        }
        let mut name = base.clone();
        let mut number = 1;
        while name != field.name && !used_names.insert(name.clone()) {
            number += 1;
            name = format!("{base}_{number}");
        }
        name
    };
    fields.iter().map(create_valid_name).collect()
}

fn derive_leaf(scalar: &Scalar, namespace: &str) -> Result<Json> {
    let scalar = match *scalar {
        Scalar::Int(IntType::U64) => Scalar::Decimal { precision: 20, scale: 0 },
        Scalar::Decimal { precision, scale: scale @ ..0 } => {
            Scalar::Decimal { precision: precision.saturating_add(scale.unsigned_abs()), scale: 0 }
        }
        Scalar::Time(Second) | Scalar::Timestamp { unit: Second, .. } => scalar.with_unit(Millisecond),
        Scalar::Time(Nanosecond) => Scalar::Time(Microsecond),
        ref other => other.clone(),
    };
    let leaf = match scalar {
        Scalar::Decimal { precision: 77.., .. } => {
            return Err(SchemaError::invalid(format!("{scalar} exceeds the maximum precision of 76 digits")));
        }
        Scalar::Decimal { precision, .. } => {
            Leaf::with_representation(scalar, Representation::Fixed(compute_decimal_size(precision)))
        }
        _ => scalar.into(),
    };
    let mut members = vec![("type", leaf.avro_type_name().into())];
    if let Some(size) = leaf.fixed_size() {
        members.extend([("name", "fixed".into()), ("namespace", namespace.into()), ("size", Json::number(size))]);
    }
    members.extend(create_logical_type_attributes(&leaf.scalar));
    Ok(if members.len() == 1 { members.remove(0).1 } else { Json::object(members) })
}
