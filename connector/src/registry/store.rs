//! A registry with Confluent's API as a schema store.

use std::sync::Arc;

use colstream_engine::{LookupScope, ReadTarget, SchemaStore, SchemaVersion, StoredSchema, VersionId};
use colstream_registry::{self as registry, SchemaId, SchemaKey, Scope, SubjectResolver};

use super::convert_error;
use crate::{Result, Stop, net::to_cancellation};

pub(crate) struct RegistryStore(pub(crate) SubjectResolver);

impl SchemaStore for RegistryStore {
    fn list_versions(
        &self,
        topics: &[Arc<str>],
        observed: &[SchemaVersion],
        stop: &Stop,
    ) -> Result<Vec<SchemaVersion>> {
        let observed: Vec<_> = observed.iter().map(to_key).collect();
        let keys = self.0.list_schemas(topics, &observed, &to_cancellation(stop)).map_err(convert_error)?;
        Ok(keys.into_iter().map(to_version).collect())
    }

    fn get_schema(&self, version: &SchemaVersion, stop: &Stop) -> Result<Option<StoredSchema>> {
        let key = to_key(version);
        let Some(resolved) = self.0.get_schema(&key, &to_cancellation(stop)).map_err(convert_error)? else {
            return Ok(None);
        };
        Ok(Some(StoredSchema {
            label: key.to_string(),
            schema: resolved.schema.clone(),
            fingerprint: resolved.fingerprint,
        }))
    }

    fn find_version(&self, topic: &Arc<str>, number: u32, stop: &Stop) -> Result<Option<SchemaVersion>> {
        Ok(self.0.find_version(topic, number, &to_cancellation(stop)).map_err(convert_error)?.map(to_version))
    }

    fn find_latest_version(
        &self,
        topic: &Arc<str>,
        type_name: Option<&str>,
        stop: &Stop,
    ) -> Result<Option<SchemaVersion>> {
        Ok(self.0.find_latest(topic, type_name, &to_cancellation(stop)).map_err(convert_error)?.map(to_version))
    }

    fn refresh_cache(&self, topics: &[Arc<str>], stop: &Stop) -> Result<bool> {
        self.0.refresh_cache(topics, &to_cancellation(stop)).map_err(convert_error)
    }

    fn resolve_scope(&self, topic: &Arc<str>, stop: &Stop) -> Result<LookupScope> {
        let Scope { context, subject } = self.0.resolve_scope(topic, &to_cancellation(stop)).map_err(convert_error)?;
        Ok(LookupScope { context, subject })
    }

    fn find_blocking_rule(
        &self,
        writer: &SchemaVersion,
        target: ReadTarget<'_>,
        stop: &Stop,
    ) -> Result<Option<String>> {
        let target = match target {
            ReadTarget::Versions(versions) => {
                registry::ReadTarget::Latest(&versions.iter().map(to_key).collect::<Vec<_>>())
            }
            ReadTarget::Schema(schema) => registry::ReadTarget::Schema(schema),
        };
        match self.0.check_read_rules(&to_key(writer), target, &to_cancellation(stop)) {
            Ok(()) => Ok(None),
            Err(error) if error.kind() == registry::ErrorKind::UnsupportedRule => {
                Ok(Some(convert_error(error).to_string()))
            }
            Err(error) => Err(convert_error(error)),
        }
    }
}

fn to_key(version: &SchemaVersion) -> SchemaKey {
    let LookupScope { context, subject } = version.scope.clone();
    let id = match version.id {
        VersionId::Number(number) => SchemaId::Number(number),
        VersionId::Guid(bytes) => SchemaId::Guid(u128::from_be_bytes(bytes)),
    };
    SchemaKey { scope: Scope { context, subject }, id }
}

fn to_version(SchemaKey { scope: Scope { context, subject }, id }: SchemaKey) -> SchemaVersion {
    let id = match id {
        SchemaId::Number(number) => VersionId::Number(number),
        SchemaId::Guid(guid) => VersionId::Guid(guid.to_be_bytes()),
    };
    SchemaVersion::in_scope(&LookupScope { context, subject }, id)
}
