//! The schema store for schemas that the caller provides by id, instead of a registry.

use std::sync::Arc;

use colstream_codec::SchemaId;
use colstream_engine::{LookupScope, SchemaStore, SchemaVersion, StoredSchema};
use colstream_schema::WireSchema;

use crate::{Result, Stop};

/// Oldest first: numeric ids by value, and other ids in the order given.
pub(crate) struct LocalStore(Vec<(SchemaVersion, WireSchema)>);

impl LocalStore {
    /// Of two schemas with one id, the later is used.
    pub(crate) fn new(mut schemas: Vec<(SchemaId, WireSchema)>) -> Self {
        schemas.sort_by_key(|(id, _)| if let SchemaId::Number(number) = id { *number } else { i64::MAX });
        let mut entries = Vec::new();
        for (id, schema) in schemas {
            if let Some(version) = SchemaVersion::from_schema_id(&LookupScope::default(), id) {
                entries.retain(|(other, _)| *other != version);
                entries.push((version, schema));
            }
        }
        Self(entries)
    }
}

impl SchemaStore for LocalStore {
    fn list_versions(&self, _: &[Arc<str>], _: &[SchemaVersion], _: &Stop) -> Result<Vec<SchemaVersion>> {
        Ok(self.0.iter().map(|(version, _)| version.clone()).collect())
    }

    fn get_schema(&self, version: &SchemaVersion, _: &Stop) -> Result<Option<StoredSchema>> {
        let entry = self.0.iter().find(|(other, _)| other == version);
        Ok(entry.map(|(_, schema)| StoredSchema {
            label: SchemaId::from(version.id).to_string(),
            schema: schema.clone(),
            fingerprint: 0,
        }))
    }

    fn find_version(&self, _: &Arc<str>, number: u32, _: &Stop) -> Result<Option<SchemaVersion>> {
        let mut versions = self.0.iter().map(|(version, _)| version);
        Ok(versions.find(|version| SchemaId::from(version.id) == SchemaId::Number(number.into())).cloned())
    }
}
