//! Fetches and caches the schema versions that the broker stores for each topic.

use std::{collections::HashMap, sync::Arc};

use colstream_engine::{
    Broker, Error, ErrorKind, Position, Result, SchemaStore, SchemaVersion, Seek, Stop, StoredSchema, VersionId,
    compute_fingerprint,
};
use colstream_pulsar::{BlockingClient, wire};
use colstream_schema::{
    WireSchema,
    pulsar::{SchemaInfo, SchemaType, schema_for_topics},
};
use parking_lot::Mutex;

use super::{PulsarBroker, convert_error, to_cancellation};

/// The version number of a message that has no schema version.
const UNVERSIONED: i64 = -1;
/// The Arrow metadata key for the broker's form of the schema, with its name and properties.
pub(super) const SCHEMA_METADATA_KEY: &str = "colstream.pulsar";

/// A topic and a version number.
type VersionKey = (Arc<str>, i64);

pub(super) struct PulsarSchemaStore {
    broker: Arc<PulsarBroker>,
    /// `valueSchema`. It decodes unversioned messages, and versions of the types PROTOBUF and NONE.
    configured_schema: Option<WireSchema>,
    cache: Mutex<HashMap<VersionKey, Option<SchemaInfo>>>,
}

/// Fetches each requested version of a topic's schema, or the latest for `None`, with its version number.
pub(super) fn fetch_schemas(
    client: &BlockingClient,
    requests: &[(&str, Option<i64>)],
    stop: &Stop,
) -> Result<Vec<Option<(i64, SchemaInfo)>>> {
    let convert_schema = |topic: &str, (version, wire::Schema { name, data, kind, properties })| {
        let Some(schema_type) = SchemaType::from_code(kind) else {
            let message =
                format!("topic `{topic}` has the unknown schema type {kind}; set `valueFormat=raw` to use bytes");
            return Err(Error::new(ErrorKind::Schema, message).with_topic(topic));
        };
        let properties = properties.into_iter().map(|property| (property.key, property.value)).collect();
        Ok((version, SchemaInfo { name, schema_type, data, properties }))
    };
    let schemas = client.get_schemas(requests, &to_cancellation(stop)).map_err(convert_error)?;
    let pairs = requests.iter().zip(schemas);
    pairs.map(|((topic, _), schema)| schema.map(|schema| convert_schema(topic, schema)).transpose()).collect()
}

impl PulsarSchemaStore {
    pub(super) fn new(broker: Arc<PulsarBroker>, configured_schema: Option<WireSchema>) -> Self {
        Self { broker, configured_schema, cache: Mutex::default() }
    }

    /// Returns the schema of each of `keys`, and fetches those that are not cached.
    fn get_infos(&self, keys: &[VersionKey], stop: &Stop) -> Result<Vec<Option<SchemaInfo>>> {
        let cached: Vec<_> = keys.iter().map(|key| self.cache.lock().get(key).cloned()).collect();
        let uncached = keys.iter().zip(&cached).filter(|(_, info)| info.is_none());
        let requests: Vec<_> =
            uncached.map(|((topic, number), _)| (&**topic, (*number != UNVERSIONED).then_some(*number))).collect();
        let mut fetched = fetch_schemas(self.broker.session.client(), &requests, stop)?.into_iter();
        let mut insert = |key: &VersionKey| {
            let info = fetched.next().flatten().map(|(_, info)| info);
            self.cache.lock().entry(key.clone()).or_insert(info).clone()
        };
        Ok(keys.iter().zip(cached).map(|(key, info)| info.unwrap_or_else(|| insert(key))).collect())
    }

    /// Returns a topic among `topics` that has a message.
    fn find_non_empty_topic(&self, topics: &[&Arc<str>], stop: &Stop) -> Result<Option<Arc<str>>> {
        let mut requests = Vec::new();
        for (partition, _) in self.broker.list_partitions(stop)?.partitions {
            if topics.contains(&&partition.topic) {
                requests.push((partition, Seek::Latest));
            }
        }
        let index =
            self.broker.resolve_positions(&requests, stop)?.iter().position(|end| *end != Some(Position::Earliest));
        Ok(index.map(|index| requests[index].0.topic.clone()))
    }

    /// Checks that the latest schemas of `topics` are compatible. An empty topic without a schema always is.
    fn check_compatible(&self, topics: &[Arc<str>], versions: &[SchemaVersion], stop: &Stop) -> Result<()> {
        let mut schemas = Vec::new();
        let mut schemaless_topics = Vec::new();
        for topic in topics {
            let latest = versions.iter().rfind(|version| version.topic.as_ref() == Some(topic));
            match latest.map(|version| self.get_schema(version, stop)).transpose()?.flatten() {
                Some(stored) => schemas.push((&**topic, stored.schema)),
                None => schemaless_topics.push(topic),
            }
        }
        let is_mixed = !schemas.is_empty() && !schemaless_topics.is_empty() && self.configured_schema.is_none();
        let raw_topic = if is_mixed { self.find_non_empty_topic(&schemaless_topics, stop)? } else { None };
        if let Some(topic) = &raw_topic {
            schemas.push((topic, WireSchema::Bytes));
        }
        schema_for_topics(&schemas, false)?;
        Ok(())
    }
}

impl SchemaStore for PulsarSchemaStore {
    fn list_versions(
        &self,
        topics: &[Arc<str>],
        observed: &[SchemaVersion],
        stop: &Stop,
    ) -> Result<Vec<SchemaVersion>> {
        let requests: Vec<_> = topics.iter().map(|topic| (&**topic, None)).collect();
        let mut keys = Vec::new();
        for (topic, latest) in topics.iter().zip(fetch_schemas(self.broker.session.client(), &requests, stop)?) {
            if let Some((latest_number, info)) = latest {
                self.cache.lock().insert((topic.clone(), latest_number), Some(info));
                keys.extend((0..=latest_number).map(|number| (topic.clone(), number)));
            }
        }
        let existing = keys.iter().zip(self.get_infos(&keys, stop)?).filter(|(_, info)| info.is_some());
        let mut versions: Vec<_> =
            existing.map(|((topic, number), _)| SchemaVersion::in_topic(topic, *number)).collect();
        self.check_compatible(topics, &versions, stop)?;
        if self.configured_schema.is_some() {
            versions.extend(topics.iter().map(|topic| SchemaVersion::in_topic(topic, UNVERSIONED)));
        }
        Ok(observed.iter().filter(|version| !versions.contains(version)).chain(&versions).cloned().collect())
    }

    fn get_schema(&self, version: &SchemaVersion, stop: &Stop) -> Result<Option<StoredSchema>> {
        let (Some(topic), VersionId::Number(number)) = (&version.topic, version.id) else { return Ok(None) };
        let label = match number {
            UNVERSIONED => format!("the messages of `{topic}` that have no version"),
            _ => format!("version {number} of `{topic}`"),
        };
        let info = self.get_infos(&[(topic.clone(), number)], stop)?.pop().flatten();
        // Unversioned messages use the latest version, so a new version must not count as a replaced schema.
        let fingerprint = match &info {
            Some(info) if number != UNVERSIONED => {
                compute_fingerprint((info.schema_type as i32, &info.data, &info.properties))
            }
            _ => 0,
        };
        let schema = match (info, &self.configured_schema) {
            (None, _) if number != UNVERSIONED => return Ok(None),
            (Some(info), Some(schema)) if matches!(info.schema_type, SchemaType::Protobuf | SchemaType::None) => {
                schema.clone()
            }
            (_, Some(schema)) if number == UNVERSIONED => schema.clone(),
            (Some(info), _) => WireSchema::try_from(&info)
                .map_err(|error| Error::from(error).with_context(&label).with_topic(topic))?,
            (None, _) => WireSchema::Bytes,
        };
        Ok(Some(StoredSchema { label, schema, fingerprint }))
    }

    fn find_version(&self, topic: &Arc<str>, number: u32, stop: &Stop) -> Result<Option<SchemaVersion>> {
        let version = SchemaVersion::in_topic(topic, number.into());
        Ok(self.get_schema(&version, stop)?.map(|_| version))
    }

    /// A forced deletion restarts the version numbers at 0.
    fn refresh_cache(&self, topics: &[Arc<str>], stop: &Stop) -> Result<bool> {
        let mut cached = Vec::new();
        for ((topic, number), info) in &*self.cache.lock() {
            if *number != UNVERSIONED && topics.contains(topic) {
                cached.push((topic.clone(), *number, info.clone()));
            }
        }
        let requests: Vec<_> = cached.iter().map(|(topic, number, _)| (&**topic, Some(*number))).collect();
        let mut is_replaced = false;
        for ((topic, _, old), new) in cached.iter().zip(fetch_schemas(self.broker.session.client(), &requests, stop)?) {
            // A version that was only deleted stays cached, for the unread messages that refer to it.
            if new.is_some_and(|(_, new)| old.as_ref() != Some(&new)) {
                self.cache.lock().retain(|(cached_topic, _), _| cached_topic != topic);
                is_replaced = true;
            }
        }
        Ok(is_replaced)
    }

    fn get_schema_metadata(&self, version: &SchemaVersion) -> Option<(String, String)> {
        let (Some(topic), VersionId::Number(number)) = (&version.topic, version.id) else { return None };
        let json = self.cache.lock().get(&(topic.clone(), number))?.as_ref()?.to_admin_json().ok()?;
        Some((SCHEMA_METADATA_KEY.to_owned(), json))
    }
}
