//! The schema store for messages that contain their schema.

use std::sync::Arc;

use colstream_codec::SchemaId;
use colstream_schema::{AvroSchema, WireSchema};
use parking_lot::Mutex;

use crate::{LookupScope, Result, SchemaStore, SchemaVersion, Stop, StoredSchema};

/// The Avro schemas of the containers that this process has read, in the order in which they appeared.
#[derive(Debug, Default)]
pub struct EmbeddedSchemaStore {
    schemas: Mutex<Vec<(SchemaVersion, WireSchema)>>,
}

impl SchemaStore for EmbeddedSchemaStore {
    fn list_versions(&self, _: &[Arc<str>], observed: &[SchemaVersion], _: &Stop) -> Result<Vec<SchemaVersion>> {
        let schemas = self.schemas.lock();
        let add_text = |version: &SchemaVersion| {
            schemas.iter().map(|(stored, _)| stored).find(|stored| *stored == version).unwrap_or(version).clone()
        };
        Ok(observed.iter().map(add_text).collect())
    }

    fn get_schema(&self, version: &SchemaVersion, _: &Stop) -> Result<Option<StoredSchema>> {
        let stored = self.schemas.lock().iter().find(|(stored, _)| stored == version).map(|(_, schema)| schema.clone());
        let schema = match (stored, &version.embedded_text) {
            (Some(schema), _) => schema,
            (None, Some(text)) => WireSchema::Avro(AvroSchema::parse(text)?),
            (None, None) => return Ok(None),
        };
        let name = schema.record_name().map_or_default(|name| format!(" `{name}`"));
        Ok(Some(StoredSchema { label: format!("the container schema{name}"), schema, fingerprint: 0 }))
    }

    fn find_version(&self, _: &Arc<str>, _: u32, _: &Stop) -> Result<Option<SchemaVersion>> {
        Ok(None)
    }

    fn add_embedded_schema(&self, id: SchemaId, schema: &WireSchema) {
        let mut schemas = self.schemas.lock();
        if let Some(mut version) = SchemaVersion::from_schema_id(&LookupScope::default(), id)
            && schemas.iter().all(|(stored, _)| *stored != version)
        {
            version.embedded_text = schema.to_text().map(|(_, text)| text.into());
            schemas.push((version, schema.clone()));
        }
    }
}
