//! Implements `schemaEvolution`: adds new columns to a schema's text as nullable fields.
//!
//! It edits the text and does not regenerate it, so documentation, defaults and custom attributes are preserved.

use crate::{
    AvroSchema, JsonSchema, Result, SchemaError, WireSchema,
    arrow_schema::{DataType, Field, FieldRef, Schema},
    avro::{COLUMN_ATTRIBUTE, derive::derive_record},
    definition::Type,
    from_arrow,
    json::{Json, describe},
    pulsar,
};

impl WireSchema {
    /// Returns the schema with a nullable field added for each payload column of `rows` that has no field, at any depth.
    ///
    /// Returns `None` if every column already has a field.
    pub fn with_columns(&self, rows: &Schema) -> Result<Option<Self>> {
        let rows = pulsar::payload_schema(rows)?;
        let extend = |text: &str, add_fields: &dyn Fn(&mut Json) -> Result<()>| -> Result<Option<String>> {
            let original = Json::parse(text)?;
            let mut extended = original.clone();
            add_fields(&mut extended)?;
            Ok((extended != original).then(|| extended.to_string()))
        };
        let extend_avro = |text| extend(text, &|json| add_to_avro(json, rows.fields(), ""));
        Ok(match self {
            Self::Avro(schema) => match extend_avro(schema.text())? {
                Some(text) => Some(Self::Avro(AvroSchema::parse(&text)?.with_read_offset(schema.read_offset()))),
                None => None,
            },
            Self::Json(schema) if schema.is_pulsar_definition() => extend_avro(schema.text().unwrap_or_default())?
                .map(|text| JsonSchema::from_pulsar_definition(&text).map(Self::Json))
                .transpose()?,
            Self::Json(schema) if schema.is_json_schema() => {
                extend(schema.text().unwrap_or_default(), &|json| add_to_json_schema(json, rows.fields()))?
                    .map(|text| JsonSchema::from_json_schema(&text, &[]).map(Self::Json))
                    .transpose()?
            }
            _ => {
                return Err(SchemaError::option(
                    "option `schemaEvolution` requires an Avro or JSON record schema; remove the option",
                ));
            }
        })
    }
}

/// Returns the fields of the struct in `data_type`, descending through lists and maps.
fn get_struct_fields(data_type: &DataType) -> &[FieldRef] {
    match data_type {
        DataType::Struct(fields) => fields,
        DataType::List(item) | DataType::LargeList(item) => get_struct_fields(item.data_type()),
        DataType::Map(entries, _) => {
            get_struct_fields(entries.data_type()).last().map_or(&[], |value| get_struct_fields(value.data_type()))
        }
        _ => &[],
    }
}

fn to_nullable(columns: &[&FieldRef]) -> Vec<FieldRef> {
    columns.iter().map(|column| Field::clone(column).with_nullable(true).into()).collect()
}

/// Skips a record that is referenced by name or is one of several union branches; the encoder then rejects its new columns.
fn add_to_avro(ty: &mut Json, columns: &[FieldRef], namespace: &str) -> Result<()> {
    if let Json::Array(branches) = ty {
        let mut non_null_branches = branches.iter_mut().filter(|branch| branch.as_str() != Some("null"));
        let (Some(only), None) = (non_null_branches.next(), non_null_branches.next()) else { return Ok(()) };
        return add_to_avro(only, columns, namespace);
    }
    for key in ["items", "values"] {
        if let Some(element_type) = ty.get_mut(key) {
            return add_to_avro(element_type, columns, namespace);
        }
    }
    let name = ty.get_str("name").unwrap_or_default();
    let (namespace, name) = name.rsplit_once('.').unwrap_or((ty.get_str("namespace").unwrap_or(namespace), name));
    let (namespace, name) = (namespace.to_owned(), name.to_owned());
    let Some(Json::Array(fields)) = ty.get_mut("fields") else { return Ok(()) };
    let mut missing = Vec::new();
    for column in columns {
        let matches_name = |name: &Json| name.as_str().is_some_and(|name| name.eq_ignore_ascii_case(column.name()));
        let matches_column = |field: &&mut Json| {
            ["name", COLUMN_ATTRIBUTE]
                .iter()
                .filter_map(|key| field.get(key))
                .chain(field.get_items("aliases"))
                .any(matches_name)
        };
        match fields.iter_mut().find(matches_column).and_then(|field| field.get_mut("type")) {
            Some(ty) => add_to_avro(ty, get_struct_fields(column.data_type()), &namespace)?,
            None => missing.push(column),
        }
    }
    let definition = from_arrow::convert_fields(&to_nullable(&missing))?;
    if let Type::Record(record) = &definition[definition.root()] {
        fields.extend_from_slice(derive_record(&definition, &record.fields, &name, &namespace)?.get_items("fields"));
    }
    Ok(())
}

fn add_to_json_schema(ty: &mut Json, columns: &[FieldRef]) -> Result<()> {
    for key in ["oneOf", "anyOf", "items", "additionalProperties"] {
        match ty.get_mut(key) {
            Some(Json::Array(branches)) => {
                branches.iter_mut().try_for_each(|branch| add_to_json_schema(branch, columns))?
            }
            Some(inner) => add_to_json_schema(inner, columns)?,
            None => {}
        }
    }
    let Some(Json::Object(properties)) = ty.get_mut("properties") else { return Ok(()) };
    let mut missing = Vec::new();
    for column in columns {
        match properties.iter_mut().find(|(name, _)| name == column.name()) {
            Some((_, ty)) => add_to_json_schema(ty, get_struct_fields(column.data_type()))?,
            None => missing.push(column),
        }
    }
    let definition = from_arrow::convert_fields(&to_nullable(&missing))?.with_intervals_as_records();
    let added = describe::derive_subschema(&definition, definition.root());
    properties.extend(added.get("properties").iter().flat_map(|added| added.members()).cloned());
    Ok(())
}
