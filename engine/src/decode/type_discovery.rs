//! Selects the stored versions that make up the output schema. It reads messages only if the store cannot tell.

use std::sync::Arc;

use colstream_codec::{SchemaId, SchemaInference};
use colstream_schema::{Format, ReaderVersion, Table, TypeIdentity, WireSchema};

use super::{ResolvedSchemas, Sampler, SchemaResolver, usage::UsageObserver};
use crate::{ErrorKind, KeyOrValue, Result, SchemaVersion, Split, Stop, VersionId, bail};

/// How much of a range must be read to determine the output schema.
#[derive(Clone, Copy, PartialEq)]
enum ScanExtent {
    Nothing,
    /// The first messages, to confirm that they have the main type of a Protobuf file.
    Head,
    All,
}

pub(super) struct TypeDiscovery<'a> {
    pub(super) resolver: &'a SchemaResolver,
    pub(super) sampler: &'a Sampler<'a>,
    pub(super) topics: &'a [Arc<str>],
    /// The versions that the store lists for the topics.
    pub(super) history: Vec<SchemaVersion>,
    /// The ids and message types that a stream has read so far. It is `None` outside a stream.
    pub(super) previous: Option<SchemaInference>,
}

impl TypeDiscovery<'_> {
    /// Sets the versions of `resolved`, which initially has those that earlier messages have needed.
    pub(super) fn run(self, resolved: &mut ResolvedSchemas) -> Result<()> {
        let stop = &self.sampler.scanner.stop;
        let mut inference = self.previous.clone().unwrap_or_default();
        let mut possible = std::mem::take(&mut resolved.versions);
        possible.extend(self.list_previous_versions(&inference)?);
        let mut versions = self.list_versions(&possible)?;
        resolved.has_record_subjects = self.history.is_empty();
        let mut used = Vec::new();
        let mut is_scanned = false;
        let extent = self.choose_extent(&versions)?;
        if extent != ScanExtent::Nothing {
            let mut observer = UsageObserver::new(self.resolver, self.sampler, inference);
            let ranges = self.sampler.get_read_ranges()?;
            let is_complete = observer.scan_head(&ranges)?;
            if versions.is_empty() && observer.versions.is_empty() && observer.has_messages {
                let side = self.sampler.side.name();
                bail!(
                    Schema,
                    "the registry has no subject for the topic's {side}s, and they contain none of its schema ids; read them with `{side}Format=raw` or `string`"
                );
            }
            is_scanned = extent == ScanExtent::All || !self.has_only_main_type(&observer)?;
            if is_scanned && !is_complete {
                observer.scan_all(&ranges)?;
            }
            // Without ranges, it is unknown which of the messages will be read.
            if !self.sampler.ranges.is_empty() {
                used.clone_from(&observer.versions);
            }
            if is_scanned {
                self.scan_beyond(&mut observer, &ranges)?;
            }
            for message in &*self.resolver.rejected_messages.lock() {
                observer.inference.observe_message_type(message);
            }
            possible.extend(observer.versions);
            inference = observer.inference;
            possible.extend(self.find_named_type(&possible)?);
            versions = self.list_versions(&possible)?;
        }
        if self.resolver.reader_version == Some(ReaderVersion::Latest) {
            self.move_latest_to_end(&mut versions)?;
        }
        for version in versions {
            let is_unused = is_scanned && !possible.contains(&version);
            match self.resolver.get_schema(&version, stop) {
                Err(error) if is_unused && error.kind() == ErrorKind::Schema => continue,
                result => result?,
            };
            if is_unused {
                resolved.unused.push(version.clone());
            } else if !used.contains(&version) && (is_scanned || self.resolver.has_any_reader(resolved)) {
                resolved.optional.push(version.clone());
            }
            resolved.versions.push(version);
        }
        if self.previous.is_some() {
            // A restart must find the same types, even if its range has only some of them.
            let retained =
                if is_scanned { &possible[..] } else { resolved.versions.last().map_or_default(std::slice::from_ref) };
            retained.iter().for_each(|version| inference.observe_id(version.id.into()));
        }
        resolved.inference = inference.into();
        Ok(())
    }

    fn list_versions(&self, observed: &[SchemaVersion]) -> Result<Vec<SchemaVersion>> {
        if !self.history.is_empty() && observed.iter().all(|version| self.history.contains(version)) {
            return Ok(self.history.clone());
        }
        let mut distinct = Vec::new();
        for version in observed {
            if !distinct.contains(version) {
                distinct.push(version.clone());
            }
        }
        self.resolver.list_versions(self.topics, &distinct, &self.sampler.scanner.stop)
    }

    /// A checkpoint stores ids without their topics, so each is looked up for every topic.
    fn list_previous_versions(&self, previous: &SchemaInference) -> Result<Vec<SchemaVersion>> {
        let stop = &self.sampler.scanner.stop;
        let mut versions = Vec::new();
        for topic in self.topics {
            for id in previous.list_ids() {
                if let Some(version) = self.resolver.create_version(topic, id, stop)?
                    && !versions.contains(&version)
                    && self.resolver.get_schema(&version, stop)?.is_some()
                {
                    versions.push(version);
                }
            }
        }
        Ok(versions)
    }

    fn choose_extent(&self, versions: &[SchemaVersion]) -> Result<ScanExtent> {
        let config = &self.sampler.scanner.decode_config;
        if self.history.is_empty() || (config.scans_for_types && self.resolver.has_registry()) {
            return Ok(ScanExtent::All);
        }
        let name = self.resolver.format_config.message_name();
        let mut extent = ScanExtent::Nothing;
        let mut labelled = Vec::new();
        for version in versions {
            let stored = match self.resolver.get_schema(version, &self.sampler.scanner.stop) {
                Err(error) if error.kind() == ErrorKind::Schema => return Ok(ScanExtent::All),
                result => result?,
            };
            let Some(mut stored) = stored else { continue };
            if let WireSchema::Protobuf(file) = &stored.schema
                && !file.is_named()
                && self.resolver.has_registry()
            {
                match name.map(|name| stored.schema.with_message(name)) {
                    Some(Ok(selected)) => stored.schema = selected,
                    Some(Err(_)) => continue,
                    None if file.check_message_selected().is_err() => return Ok(ScanExtent::All),
                    None if file.has_several_messages() => extent = ScanExtent::Head,
                    None => {}
                }
            }
            labelled.push((stored.label, stored.schema));
        }
        let schemas: Vec<_> = labelled.iter().map(|(_, schema)| schema).collect();
        let options = &config.options.table;
        let identity = self.resolver.get_type_identity(schemas.last().copied(), self.history.is_empty());
        let is_one_type = identity.group_versions(&schemas, options).len() == 1
            && name.is_none_or(|name| schemas.iter().any(|schema| schema.has_type_name(name)))
            && (labelled.len() == 1 || Table::for_versions(&labelled, options).is_ok());
        Ok(if is_one_type { extent } else { ScanExtent::All })
    }

    fn has_only_main_type(&self, observer: &UsageObserver<'_>) -> Result<bool> {
        for version in &observer.versions {
            let stored = self.resolver.get_schema(version, &self.sampler.scanner.stop)?;
            let Some(WireSchema::Protobuf(file)) = stored.map(|stored| stored.schema) else { return Ok(false) };
            let mut types = observer.inference.list_message_types().filter(|(id, _)| *id == version.id.into());
            if !self.history.contains(version)
                || !types.all(|(_, indexes)| file.messages_at(&indexes).contains(file.message()))
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Observes the messages outside `ranges` that may still affect the output schema.
    fn scan_beyond(&self, observer: &mut UsageObserver<'_>, ranges: &[Split]) -> Result<()> {
        let is_missing_type = self.is_missing_named_type(&[&self.history[..], &observer.versions].concat())?;
        // A rate limit would otherwise hide the types of the second micro-batch from the first.
        let is_new_stream = self.previous.as_ref().is_some_and(|previous| previous.list_ids().next().is_none());
        if !is_new_stream && !is_missing_type {
            return Ok(());
        }
        let mut others = self.sampler.get_whole_partitions()?;
        if !is_missing_type {
            others.retain_mut(|whole| {
                let Some(range) = ranges.iter().rfind(|range| range.partition == whole.partition) else { return false };
                whole.start = whole.start.max(range.end);
                whole.start < whole.end
            });
        }
        observer.scan_all(&others)
    }

    fn is_missing_named_type(&self, versions: &[SchemaVersion]) -> Result<bool> {
        let Some(name) = self.resolver.format_config.message_name() else { return Ok(false) };
        for version in versions {
            let stored = self.resolver.get_schema(version, &self.sampler.scanner.stop)?;
            if stored.is_some_and(|stored| stored.schema.with_message(name).is_ok()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns the latest version of the selected type, if no message has it.
    fn find_named_type(&self, observed: &[SchemaVersion]) -> Result<Option<SchemaVersion>> {
        let (Some(name), Some(store), Some(topic)) =
            (self.resolver.format_config.message_name(), &self.resolver.store, self.topics.first())
        else {
            return Ok(None);
        };
        if !self.is_missing_named_type(&[&self.history[..], observed].concat())? {
            return Ok(None);
        }
        store.find_latest_version(topic, Some(name), &self.sampler.scanner.stop)
    }

    /// The list of versions includes soft-deleted ones, so it may not end in the latest.
    fn move_latest_to_end(&self, versions: &mut [SchemaVersion]) -> Result<()> {
        if let (Some(store), Some(topic)) = (&self.resolver.store, self.topics.last())
            && let Some(latest) = store.find_latest_version(topic, None, &self.sampler.scanner.stop)?
        {
            versions.sort_by_key(|version| *version == latest);
        }
        Ok(())
    }
}

impl SchemaResolver {
    /// Returns the version that `id` means in a message of `topic`.
    pub(super) fn create_version(&self, topic: &Arc<str>, id: SchemaId, stop: &Stop) -> Result<Option<SchemaVersion>> {
        Ok(match id {
            SchemaId::Number(number) if self.has_version_metadata() => Some(SchemaVersion::in_topic(topic, number)),
            _ => SchemaVersion::from_schema_id(&self.resolve_scope(topic, stop)?, id),
        })
    }

    /// Pulsar's compatibility check ignores the name of a record, and a registry's ignores the title of a JSON Schema.
    pub(super) fn get_type_identity(&self, latest: Option<&WireSchema>, has_record_subjects: bool) -> TypeIdentity {
        if has_record_subjects {
            TypeIdentity::FullName
        } else if self.has_version_metadata() || latest.and_then(WireSchema::format) == Some(Format::Json) {
            TypeIdentity::Structure
        } else {
            TypeIdentity::ShortName
        }
    }

    /// Returns the stored version that `readerSchema` refers to, unless it is `latest`.
    pub(super) fn find_reader_version(&self, topic: &Arc<str>, stop: &Stop) -> Result<Option<SchemaVersion>> {
        let (Some(reference), Some(store)) = (self.reader_version, &self.store) else { return Ok(None) };
        let id = match reference {
            ReaderVersion::Latest => return Ok(None),
            ReaderVersion::Number(number) | ReaderVersion::Version(number) => {
                let mut found = store.find_version(topic, number, stop)?;
                if found.is_none() && reference == ReaderVersion::Number(number) {
                    let versions = store.list_versions(std::slice::from_ref(topic), &[], stop)?;
                    found = versions.into_iter().find(|version| version.id == VersionId::Number(number.into()));
                }
                if found.is_none() {
                    bail!(
                        Schema,
                        "`readerSchema` names version {number}, which the schema of topic `{topic}` does not have"
                    );
                }
                return Ok(found);
            }
            ReaderVersion::Id(id) => SchemaId::Number(id.into()),
            ReaderVersion::Guid(guid) => SchemaId::Guid(guid),
        };
        match self.create_version(topic, id, stop)? {
            Some(version) if store.get_schema(&version, stop)?.is_some() => Ok(Some(version)),
            _ => bail!(Schema, "`readerSchema` names {id}, which does not exist"),
        }
    }

    /// Returns true if keys are read as bytes although the registry denies access to their subject.
    ///
    /// A principal often has access only to the subjects that exist.
    pub(super) fn has_plain_keys(&self, sampler: &Sampler<'_>) -> Result<bool> {
        if self.format_config.side != KeyOrValue::Key || self.format_config.is_structured() {
            return Ok(false);
        }
        // A small number from Kafka's `LongSerializer` looks like the id 0, which no registry assigns.
        let has_id = |key: &Vec<u8>| SchemaId::from_confluent(key).is_some_and(|id| id != SchemaId::Number(0));
        let keys = sampler.read_first_messages()?;
        // A longer number has 8 bytes, and the next one usually looks like another id.
        Ok(keys.is_empty() || !keys.iter().all(has_id) || keys.iter().all(|key| key.len() == size_of::<i64>()))
    }
}
