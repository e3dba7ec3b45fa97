//! A schema store in memory.

use std::{collections::BTreeMap, sync::Arc};

use colstream_codec::Framing;
use colstream_schema::WireSchema;
use parking_lot::Mutex;

use super::{FaultInjector, Operation};
use crate::{LookupScope, Result, SchemaStore, SchemaVersion, Stop, StoredSchema, VersionId, compute_fingerprint};

/// A [`SchemaStore`] in memory. Under [`Framing::Confluent`] its ids are a registry's, and otherwise they are per topic.
#[derive(Debug)]
pub struct MemorySchemaStore {
    framing: Framing,
    faults: FaultInjector,
    /// The schemas by id and topic.
    schemas: Mutex<BTreeMap<(i64, Arc<str>), StoredSchema>>,
}

impl MemorySchemaStore {
    /// Creates an empty store.
    pub fn new(faults: &FaultInjector, framing: Framing) -> Arc<Self> {
        Arc::new(Self { framing, faults: faults.clone(), schemas: Mutex::default() })
    }

    /// Stores the schema `text` as the version `id` of `topic`, and replaces a schema with that id.
    pub fn register(&self, topic: &str, id: i64, text: &str) -> Result<()> {
        let schema = WireSchema::parse(text, None)?;
        let stored = StoredSchema { label: format!("schema {id}"), schema, fingerprint: compute_fingerprint(text) };
        self.schemas.lock().insert((id, topic.into()), stored);
        Ok(())
    }

    fn create_version(&self, (id, topic): &(i64, Arc<str>)) -> SchemaVersion {
        if self.framing == Framing::Confluent {
            SchemaVersion::in_scope(&LookupScope::default(), VersionId::Number(*id))
        } else {
            SchemaVersion::in_topic(topic, *id)
        }
    }
}

impl SchemaStore for MemorySchemaStore {
    fn list_versions(&self, topics: &[Arc<str>], observed: &[SchemaVersion], _: &Stop) -> Result<Vec<SchemaVersion>> {
        let mut versions = Vec::new();
        for key in self.schemas.lock().keys() {
            let version = self.create_version(key);
            if topics.contains(&key.1) || observed.contains(&version) {
                versions.push(version);
            }
        }
        versions.dedup();
        Ok(versions)
    }

    fn get_schema(&self, version: &SchemaVersion, _stop: &Stop) -> Result<Option<StoredSchema>> {
        self.faults.run(Operation::GetSchema, |_| {
            let schemas = self.schemas.lock();
            Ok(schemas.iter().find(|(key, _)| self.create_version(key) == *version).map(|(_, stored)| stored.clone()))
        })
    }

    fn find_version(&self, topic: &Arc<str>, number: u32, _stop: &Stop) -> Result<Option<SchemaVersion>> {
        let key = (i64::from(number), topic.clone());
        Ok(self.schemas.lock().contains_key(&key).then(|| self.create_version(&key)))
    }
}
