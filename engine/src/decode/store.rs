//! The interface to a store of writer schemas: a registry, or a Pulsar broker.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use colstream_codec::{SchemaId, SchemaReference};
use colstream_schema::WireSchema;
use serde::{Deserialize, Serialize};

use crate::{Result, Stop};

/// The writer schemas of topics' keys, or of their values.
pub trait SchemaStore: Send + Sync {
    /// Returns the current versions of `topics` and the versions `observed` in messages, oldest first.
    fn list_versions(&self, topics: &[Arc<str>], observed: &[SchemaVersion], stop: &Stop)
    -> Result<Vec<SchemaVersion>>;

    /// Returns the schema of `version`, or `None` if it does not exist.
    fn get_schema(&self, version: &SchemaVersion, stop: &Stop) -> Result<Option<StoredSchema>>;

    /// Returns the version of `topic` that has this `number`.
    fn find_version(&self, topic: &Arc<str>, number: u32, stop: &Stop) -> Result<Option<SchemaVersion>>;

    /// Returns the version that a message references in a framing other than Confluent's, if it can exist.
    fn resolve_reference(&self, reference: SchemaReference, _stop: &Stop) -> Result<Option<SchemaVersion>> {
        Ok(SchemaVersion::from_schema_id(&LookupScope::default(), reference.to_schema_id()))
    }

    /// Receives a schema that a message contains, before that message is decoded.
    fn add_embedded_schema(&self, _id: SchemaId, _schema: &WireSchema) {}

    /// Returns a metadata entry for the output schema, if `version` is its latest version.
    fn get_schema_metadata(&self, _version: &SchemaVersion) -> Option<(String, String)> {
        None
    }

    /// Returns the latest version that is not deleted: of `topic`, or of the record type with the full name `type_name`.
    fn find_latest_version(
        &self,
        _topic: &Arc<str>,
        _type_name: Option<&str>,
        _stop: &Stop,
    ) -> Result<Option<SchemaVersion>> {
        Ok(None)
    }

    /// Compares the cached schemas of `topics` with the store, which can reuse an id after a deletion.
    ///
    /// Returns true if the output schema must be resolved again.
    fn refresh_cache(&self, _topics: &[Arc<str>], _stop: &Stop) -> Result<bool> {
        Ok(false)
    }

    /// Returns the scope in which the ids in the messages of `topic` are looked up.
    fn resolve_scope(&self, _topic: &Arc<str>, _stop: &Stop) -> Result<LookupScope> {
        Ok(LookupScope::default())
    }

    /// Returns an error message if reading `writer` as `target` needs a data contract rule.
    fn find_blocking_rule(
        &self,
        _writer: &SchemaVersion,
        _target: ReadTarget<'_>,
        _stop: &Stop,
    ) -> Result<Option<String>> {
        Ok(None)
    }
}

/// The result of [`SchemaStore::get_schema`].
#[derive(Debug, Clone)]
pub struct StoredSchema {
    /// Its name in error messages.
    pub label: String,
    /// The parsed schema.
    pub schema: WireSchema,
    /// Changes if the store assigns the same id to another schema.
    pub fingerprint: u64,
}

/// The schema as which messages are read.
#[derive(Debug, Clone, Copy)]
pub enum ReadTarget<'a> {
    /// The latest of these versions that has the writer's subject.
    Versions(&'a [SchemaVersion]),
    /// A configured reader schema.
    Schema(&'a WireSchema),
}

/// Where a registry looks up an id.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct LookupScope {
    /// An id is unique within one context, such as `.eu`. The default context is empty.
    pub context: Arc<str>,
    /// The subject that is sent with the lookup.
    pub subject: Option<Arc<str>>,
}

/// Identifies a schema in a store. The subject is not part of its identity, because subjects share ids.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SchemaVersion {
    /// The topic, in a store that numbers versions for each topic. A registry's ids apply to all topics of a context.
    pub topic: Option<Arc<str>>,
    /// The registry scope.
    pub scope: LookupScope,
    /// The id within the topic or the context.
    pub id: VersionId,
    /// The text of a schema that only messages contain, for the processes that have read none of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) embedded_text: Option<Arc<str>>,
}

/// A schema id in a store.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum VersionId {
    /// A registry id, or a topic's version number.
    Number(i64),
    /// A registry GUID.
    Guid([u8; 16]),
}

impl SchemaVersion {
    /// Creates the version `number` of `topic`.
    pub fn in_topic(topic: &Arc<str>, number: i64) -> Self {
        Self {
            topic: Some(topic.clone()),
            scope: LookupScope::default(),
            id: VersionId::Number(number),
            embedded_text: None,
        }
    }

    /// Creates a registry version.
    pub fn in_scope(scope: &LookupScope, id: VersionId) -> Self {
        Self { topic: None, scope: scope.clone(), id, embedded_text: None }
    }

    /// Creates the registry version for the `id` in a message, or returns `None` for a fingerprint.
    pub fn from_schema_id(scope: &LookupScope, id: SchemaId) -> Option<Self> {
        let id = match id {
            SchemaId::Number(number) => VersionId::Number(number),
            SchemaId::Guid(guid) => VersionId::Guid(guid.to_be_bytes()),
            SchemaId::Fingerprint(_) => return None,
        };
        Some(Self::in_scope(scope, id))
    }

    fn identity(&self) -> (VersionId, Option<&str>, &str) {
        (self.id, self.topic.as_deref(), &self.scope.context)
    }
}

impl PartialEq for SchemaVersion {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for SchemaVersion {}

impl Hash for SchemaVersion {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl From<VersionId> for SchemaId {
    fn from(id: VersionId) -> Self {
        match id {
            VersionId::Number(number) => Self::Number(number),
            VersionId::Guid(guid) => Self::Guid(u128::from_be_bytes(guid)),
        }
    }
}

/// Returns a hash that is the same in every process of one build, so a plan can contain it.
pub fn compute_fingerprint(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
