//! The schema store for a registry with an API other than Confluent's.

use std::{collections::HashMap, sync::Arc};

use colstream_codec::SchemaReference;
use colstream_engine::{LookupScope, SchemaStore, SchemaVersion, StoredSchema, VersionId};
use colstream_registry::{self as registry, ParsedSchema};
use colstream_transport::Cancellation;
use parking_lot::Mutex;

use super::convert_error;
use crate::{ErrorKind, Result, Stop, net::to_cancellation};

/// One version in the history of a schema.
pub(super) struct ListedVersion {
    pub(super) id: u128,
    pub(super) number: Option<u64>,
}

/// A registry whose ids are encoded in 128 bits.
pub(super) trait VendorRegistry: Send + Sync {
    /// Returns the ids that `reference` can stand for.
    fn get_candidates(&self, reference: SchemaReference, cancellation: &Cancellation) -> registry::Result<Vec<u128>>;

    /// Returns the name of the schema with `id` in error messages.
    fn format_label(&self, id: u128) -> String;

    fn fetch_schema(&self, id: u128, cancellation: &Cancellation) -> registry::Result<Option<ParsedSchema>>;

    /// Returns the versions of the schema that has the version `id`, oldest first.
    fn fetch_history(&self, id: u128, cancellation: &Cancellation) -> registry::Result<Vec<ListedVersion>>;

    /// Returns the versions of the schema that is named after `topic`, oldest first.
    fn list_topic_versions(&self, topic: &str, cancellation: &Cancellation) -> registry::Result<Vec<ListedVersion>>;
}

/// Caches the schemas of a registry. Their ids are assumed to be immutable.
pub(super) struct VendorStore<R> {
    registry: R,
    cache: Mutex<HashMap<u128, StoredSchema>>,
}

impl<R: VendorRegistry> VendorStore<R> {
    pub(super) fn new(registry: R) -> Self {
        Self { registry, cache: Mutex::default() }
    }

    fn get_by_id(&self, id: u128, stop: &Stop) -> Result<Option<StoredSchema>> {
        if let Some(cached) = self.cache.lock().get(&id) {
            return Ok(Some(cached.clone()));
        }
        let fetched = self.registry.fetch_schema(id, &to_cancellation(stop)).map_err(convert_error)?;
        let Some(ParsedSchema { schema, fingerprint, .. }) = fetched else { return Ok(None) };
        let stored = StoredSchema { label: self.registry.format_label(id), schema, fingerprint };
        self.cache.lock().insert(id, stored.clone());
        Ok(Some(stored))
    }

    /// Appends the ids of `history`, except those that cannot be loaded, which matter only if a message has them.
    fn append_history(&self, history: Vec<ListedVersion>, ids: &mut Vec<u128>, stop: &Stop) -> Result<()> {
        for ListedVersion { id, .. } in history {
            match self.get_by_id(id, stop) {
                Ok(Some(_)) => {
                    ids.retain(|other| *other != id);
                    ids.push(id);
                }
                Err(error) if error.kind() != ErrorKind::Schema => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}

impl<R: VendorRegistry> SchemaStore for VendorStore<R> {
    fn list_versions(
        &self,
        topics: &[Arc<str>],
        observed: &[SchemaVersion],
        stop: &Stop,
    ) -> Result<Vec<SchemaVersion>> {
        let cancellation = to_cancellation(stop);
        let mut topic_ids = Vec::new();
        for topic in topics {
            let history = self.registry.list_topic_versions(topic, &cancellation).map_err(convert_error)?;
            self.append_history(history, &mut topic_ids, stop)?;
        }
        let mut ids = Vec::new();
        for id in observed.iter().filter_map(to_id) {
            if !topic_ids.contains(&id) && !ids.contains(&id) {
                ids.push(id);
                let history = self.registry.fetch_history(id, &cancellation).map_err(convert_error)?;
                self.append_history(history, &mut ids, stop)?;
            }
        }
        ids.retain(|id| !topic_ids.contains(id));
        Ok(ids.into_iter().chain(topic_ids).map(to_version).collect())
    }

    fn get_schema(&self, version: &SchemaVersion, stop: &Stop) -> Result<Option<StoredSchema>> {
        match to_id(version) {
            Some(id) => self.get_by_id(id, stop),
            None => Ok(None),
        }
    }

    fn find_version(&self, topic: &Arc<str>, number: u32, stop: &Stop) -> Result<Option<SchemaVersion>> {
        let history = self.registry.list_topic_versions(topic, &to_cancellation(stop)).map_err(convert_error)?;
        Ok(history.iter().find(|version| version.number == Some(number.into())).map(|version| to_version(version.id)))
    }

    fn resolve_reference(&self, reference: SchemaReference, stop: &Stop) -> Result<Option<SchemaVersion>> {
        let mut found = Vec::new();
        for id in self.registry.get_candidates(reference, &to_cancellation(stop)).map_err(convert_error)? {
            if let Some(stored) = self.get_by_id(id, stop)? {
                found.push((id, stored));
            }
        }
        if let [(_, first), (_, second)] = &found[..]
            && first.fingerprint != second.fingerprint
        {
            colstream_engine::bail!(
                InvalidOption,
                "a message could reference {} or {}; set `apicurio.registry.use-id` to `globalId` or `contentId`, as for its serializer",
                first.label,
                second.label
            );
        }
        Ok(found.first().map(|&(id, _)| to_version(id)))
    }
}

fn to_id(version: &SchemaVersion) -> Option<u128> {
    match version.id {
        VersionId::Guid(bytes) => Some(u128::from_be_bytes(bytes)),
        VersionId::Number(_) => None,
    }
}

fn to_version(id: u128) -> SchemaVersion {
    SchemaVersion::in_scope(&LookupScope::default(), VersionId::Guid(id.to_be_bytes()))
}
