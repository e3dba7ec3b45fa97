//! Lists the schema versions of topics, and how each differs from the one before it.

use std::{collections::BTreeMap, sync::Arc};

use arrow_schema::{DataType, Field};
use colstream_codec::SchemaId;
use colstream_schema::{Table, TableOptions, WireSchema, format_type_name};
use serde::{Serialize, de::IgnoredAny};

use crate::{
    ErrorKind, FetchOptions, KeyOrValue, KeyValuePair, RawBatch, Result, Scanner, SchemaVersion, Split, VersionId,
    scan::RangeScan,
};

/// The limit on the distinct ids in the sample that are looked up.
const MAX_SAMPLED_IDS: usize = 50;

/// One version of a schema. Its fields are paths with their types, such as `customer.email: string?`, where `?` is nullable.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct VersionReport {
    /// The registry's schema id, or Pulsar's version number.
    pub id: Option<i64>,
    /// Its name in error messages.
    pub label: String,
    /// The full name of its record type.
    pub record_name: Option<String>,
    /// The fields that the previous version lacks, which are all fields of the first.
    pub added: Vec<String>,
    /// The fields that only the previous version has.
    pub removed: Vec<String>,
    /// The fields whose type differs, as `path: old -> new`.
    pub changed: Vec<String>,
}

pub(super) struct SchemaReport {
    pub(super) format: Option<String>,
    pub(super) versions: KeyValuePair<Vec<VersionReport>>,
}

/// The type of each field path.
type FieldTypes = BTreeMap<String, String>;

impl Scanner {
    /// The first messages of `sample_range` show the format of values without a schema, and ids under other subjects.
    pub(super) fn describe_schemas(&self, topics: &[Arc<str>], sample_range: Option<Split>) -> Result<SchemaReport> {
        let mut sample = None;
        if let Some(range) = sample_range {
            let uses_schema_ids = KeyValuePair { key: false, value: true };
            let options = FetchOptions { uses_schema_ids, ..FetchOptions::default() };
            let topic = range.partition.topic.clone();
            match RangeScan::new(self, vec![range], options)?.next_batch() {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
                result => sample = result?.map(|batch| (topic, batch)),
            }
        }
        let values = self.fetch_versions(KeyOrValue::Value, topics, sample.as_ref())?;
        let keys = match self.fetch_versions(KeyOrValue::Key, topics, None) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Vec::new(),
            result => result?,
        };
        let format = match values.last() {
            Some((_, _, schema)) => Some(get_format_name(schema)),
            None => sample.and_then(|(_, batch)| detect_format(&batch)),
        };
        Ok(SchemaReport {
            format,
            versions: KeyValuePair { key: compare_versions(keys)?, value: compare_versions(values)? },
        })
    }

    fn fetch_versions(
        &self,
        side: KeyOrValue,
        topics: &[Arc<str>],
        sample: Option<&(Arc<str>, RawBatch)>,
    ) -> Result<Vec<(VersionId, String, WireSchema)>> {
        let resolver = side.select(&self.decode_config.key, &self.decode_config.value);
        let Some(store) = resolver.store() else { return Ok(Vec::new()) };
        let mut observed = Vec::new();
        if let Some((topic, batch)) = sample.filter(|_| resolver.has_registry()) {
            let scope = store.resolve_scope(topic, &self.stop)?;
            let ids = batch.values.iter().flatten().filter_map(SchemaId::from_confluent);
            for version in ids.filter_map(|id| SchemaVersion::from_schema_id(&scope, id)) {
                if observed.len() < MAX_SAMPLED_IDS && !observed.contains(&version) {
                    observed.push(version);
                }
            }
            observed.retain(|version| matches!(store.get_schema(version, &self.stop), Ok(Some(_))));
        }
        let mut versions = Vec::new();
        for version in store.list_versions(topics, &observed, &self.stop)? {
            if let Some(stored) = store.get_schema(&version, &self.stop)? {
                versions.push((version.id, stored.label, stored.schema));
            }
        }
        Ok(versions)
    }
}

fn get_format_name(schema: &WireSchema) -> String {
    match (schema.format(), schema) {
        (Some(format), _) => format.name().to_lowercase(),
        (None, WireSchema::Primitive(primitive)) => format_type_name(&primitive.leaf().scalar.data_type()),
        (None, WireSchema::KeyValue(_)) => "key-value".to_owned(),
        (None, _) => "raw".to_owned(),
    }
}

fn detect_format(batch: &RawBatch) -> Option<String> {
    let values = || batch.values.iter().flatten();
    values().next()?;
    let name = if values().all(|value| SchemaId::from_confluent(value).is_some()) {
        "confluent"
    } else if values().all(|value| serde_json::from_slice::<IgnoredAny>(value).is_ok()) {
        "json"
    } else if values().all(|value| {
        str::from_utf8(value)
            .is_ok_and(|text| !text.contains(|character: char| character.is_control() && !character.is_whitespace()))
    }) {
        "string"
    } else {
        "raw"
    };
    Some(name.to_owned())
}

fn compare_versions(versions: Vec<(VersionId, String, WireSchema)>) -> Result<Vec<VersionReport>> {
    let mut reports = Vec::new();
    let mut previous = FieldTypes::new();
    for (id, label, schema) in versions {
        let types = schema.list_types()?;
        let mut current = FieldTypes::new();
        for record in &types {
            // A Protobuf file may define several event types.
            let prefix = record.record_name().filter(|_| types.len() > 1).map_or_default(|name| name + ".");
            for field in Table::new(record, &TableOptions::default())?.arrow_schema().fields() {
                add_field_types(field, format!("{prefix}{}", field.name()), &mut current);
            }
        }
        let list_missing = |fields: &FieldTypes, other: &FieldTypes| {
            let missing = fields.iter().filter(|(path, _)| !other.contains_key(*path));
            missing.map(|(path, name)| format!("{path}: {name}")).collect()
        };
        let format_change = |(path, new): (&String, &String)| {
            previous.get(path).filter(|old| *old != new).map(|old| format!("{path}: {old} -> {new}"))
        };
        reports.push(VersionReport {
            id: if let VersionId::Number(number) = id { Some(number) } else { None },
            label,
            record_name: schema.record_name(),
            added: list_missing(&current, &previous),
            removed: list_missing(&previous, &current),
            changed: current.iter().filter_map(format_change).collect(),
        });
        previous = current;
    }
    Ok(reports)
}

fn add_field_types(field: &Field, path: String, types: &mut FieldTypes) {
    match field.data_type() {
        DataType::Struct(children) => {
            for child in children {
                add_field_types(child, format!("{path}.{}", child.name()), types);
            }
        }
        DataType::List(item) | DataType::Map(item, _) => add_field_types(item, format!("{path}[]"), types),
        _ => {}
    }
    let name = match field.data_type() {
        // The short name omits the unit or the size, which versions may differ in.
        DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) => {
            format!("{}({unit})", format_type_name(field.data_type()))
        }
        DataType::FixedSizeBinary(size) => format!("fixed({size})"),
        other => format_type_name(other),
    };
    types.insert(path, name + if field.is_nullable() { "?" } else { "" });
}
