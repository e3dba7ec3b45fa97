//! Resolves the schemas of a source's keys, or of its values.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use colstream_codec::{DecodeOptions, Decoder, DecoderBuilder, Framing, SchemaEvolution, SchemaId, SchemaInference};
use colstream_schema::{Format, ReaderVersion, VersionUsage, WireSchema};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Sampler, decoder_set::TopicVersionIds, type_discovery::TypeDiscovery};
use crate::{
    ErrorKind, FormatConfig, KeyOrValue, LookupScope, ReadTarget, Result, SchemaStore, SchemaVersion, Stop,
    StoredSchema, bail, compute_fingerprint,
};

/// The number of messages that needed a wider schema which are kept for the next inference.
const MAX_REJECTED_MESSAGES: usize = 64;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ResolvedSchemas {
    /// Oldest first.
    pub(super) versions: Vec<SchemaVersion>,
    /// Those of `versions` that no message references.
    #[serde(default)]
    pub(super) unused: Vec<SchemaVersion>,
    /// Those of `versions` that messages outside the range may reference.
    #[serde(default)]
    pub(super) optional: Vec<SchemaVersion>,
    /// The topics have no subject of their own, so each record name has one.
    #[serde(default)]
    pub(super) has_record_subjects: bool,
    reader: Option<SchemaVersion>,
    pub(super) inference: Arc<SchemaInference>,
    /// The messages are JSON with no schema, so `inference` has their types.
    pub(super) is_inferred: bool,
    /// The versions whose messages need a data contract rule. They still contribute columns.
    unreadable: Vec<SchemaVersion>,
    /// The combined fingerprint of the schemas of `versions` and `reader`.
    fingerprint: u64,
}

impl ResolvedSchemas {
    fn get_usage(&self, version: &SchemaVersion) -> VersionUsage {
        if self.unused.contains(version) {
            VersionUsage::Unused
        } else if self.optional.contains(version) {
            VersionUsage::Possible
        } else {
            VersionUsage::Used
        }
    }
}

/// Resolves the writer schemas and the reader schema of keys, or of values.
pub struct SchemaResolver {
    pub(super) format_config: FormatConfig,
    pub(super) store: Option<Arc<dyn SchemaStore>>,
    framing: Framing,
    reader: Option<WireSchema>,
    pub(super) reader_version: Option<ReaderVersion>,
    /// The versions and the messages that needed a wider output schema, so that the next snapshot covers them.
    observed_versions: Mutex<Vec<SchemaVersion>>,
    pub(super) rejected_messages: Mutex<Vec<Vec<u8>>>,
    has_warned: AtomicBool,
}

impl SchemaResolver {
    /// Creates a resolver. A message identifies its schema in `store` by its prefix if `framing` is Confluent's, and
    /// otherwise by the version in its metadata.
    pub fn new(format_config: FormatConfig, store: Option<Arc<dyn SchemaStore>>, framing: Framing) -> Result<Self> {
        let side = format_config.side.name();
        let store = store.filter(|_| format_config.scalar_schema.is_none());
        if store.is_none()
            && format_config.is_structured()
            && format_config.schema.is_none()
            && format_config.format != Some(Format::Json)
        {
            bail!(InvalidOption, "a typed {side} needs `{side}Schema` or `schema.registry.url`");
        }
        // The registry has the writer schemas, so a configured schema is the reader schema.
        let reader = format_config.schema.clone().filter(|_| store.is_some() && framing == Framing::Confluent);
        Ok(Self {
            format_config,
            store,
            framing,
            reader,
            reader_version: None,
            observed_versions: Mutex::default(),
            rejected_messages: Mutex::default(),
            has_warned: false.into(),
        })
    }

    /// Sets the reader schema.
    pub fn with_reader_schema(self, schema: WireSchema) -> Result<Self> {
        if self.store.is_none() && !self.format_config.is_structured() {
            bail!(InvalidOption, "`readerSchema` needs a writer schema; set `schema.registry.url` or `valueSchema`");
        }
        Ok(Self { reader: Some(schema), ..self })
    }

    /// Uses a stored version of the first topic as the reader schema.
    pub fn with_reader_version(self, version: ReaderVersion) -> Result<Self> {
        if self.store.is_none() {
            bail!(
                InvalidOption,
                "`readerSchema` refers to a stored version, which needs `schema.registry.url`; set that, or specify the schema's text"
            );
        }
        Ok(Self { reader_version: Some(version), ..self })
    }

    /// Returns true if the format is JSON and no schema is configured. The broker may still have one.
    pub(crate) fn may_infer_types(&self) -> bool {
        self.format_config.format == Some(Format::Json) && self.format_config.schema.is_none() && !self.has_registry()
    }

    pub(crate) fn store(&self) -> Option<&dyn SchemaStore> {
        self.store.as_deref()
    }

    pub(crate) fn has_registry(&self) -> bool {
        self.store.is_some() && self.framing == Framing::Confluent
    }

    /// Returns true if each message has its schema version in its metadata.
    pub(super) fn has_version_metadata(&self) -> bool {
        self.store.is_some() && self.framing != Framing::Confluent
    }

    pub(super) fn has_reader(&self, resolved: &ResolvedSchemas) -> bool {
        self.reader.is_some() || resolved.reader.is_some()
    }

    /// Like [`Self::has_reader`], and also true for `readerSchema=latest`, under which the output schema can change.
    pub(super) fn has_any_reader(&self, resolved: &ResolvedSchemas) -> bool {
        self.has_reader(resolved) || self.reader_version.is_some()
    }

    pub(super) fn get_schema_metadata(&self, resolved: &ResolvedSchemas) -> Option<(String, String)> {
        self.store.as_ref()?.get_schema_metadata(resolved.reader.as_ref().or(resolved.versions.last())?)
    }

    /// Returns true on the first call only, so that a stream does not repeat a warning.
    pub(super) fn claim_warning(&self) -> bool {
        !self.has_warned.swap(true, Ordering::Relaxed)
    }

    /// Returns true if no format, schema or store is configured, so the bytes are emitted undecoded.
    pub(super) fn is_raw_by_default(&self) -> bool {
        self.store.is_none() && self.format_config.scalar_schema.is_none() && !self.format_config.is_structured()
    }

    /// Returns true if it needs no decoder. A key is decoded only if it has a subject or a configured format.
    pub(super) fn is_raw(&self, resolved: &ResolvedSchemas) -> bool {
        self.format_config.scalar_schema == Some(WireSchema::Bytes)
            || (self.format_config.scalar_schema.is_none()
                && !self.format_config.is_structured()
                && resolved.versions.is_empty())
    }

    /// In a stream, `previous` contains the types that it has found so far, which later messages can only widen.
    pub(super) fn discover_schemas(
        &self,
        topics: &[Arc<str>],
        sampler: &Sampler<'_>,
        previous: Option<SchemaInference>,
    ) -> Result<ResolvedSchemas> {
        let stop = &sampler.scanner.stop;
        let mut resolved =
            ResolvedSchemas { versions: self.observed_versions.lock().clone(), ..ResolvedSchemas::default() };
        // The store may have deleted a version since a message referred to it.
        resolved.versions.retain(|version| !matches!(self.get_schema(version, stop), Ok(None)));
        if let Some(topic) = topics.first() {
            resolved.reader = self.find_reader_version(topic, stop)?;
        }
        if self.store.is_none() {
            let schema = self.format_config.schema.as_ref();
            let is_json = schema.map_or(self.format_config.format, WireSchema::format) == Some(Format::Json);
            if is_json && schema.is_none() {
                self.infer_json(&mut resolved, sampler, previous)?;
            } else if is_json {
                resolved.inference = self.observe_framing(&sampler.read_first_messages()?).into();
            } else if self.framing == Framing::Confluent && schema.is_some_and(is_missing_message_type) {
                resolved.inference = self.observe_message_types(sampler, previous)?.into();
            }
            return Ok(resolved);
        }
        // A reader schema is the output schema, so only the versions that messages use must be compatible with it.
        let has_reader = self.has_reader(&resolved);
        let selects_type = self.format_config.message_name().is_some();
        let may_be_schemaless = !self.has_registry() && self.format_config.format == Some(Format::Json);
        if has_reader && !selects_type && !may_be_schemaless {
            return Ok(resolved);
        }
        let history = match self.list_versions(topics, &[], stop) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied && self.has_plain_keys(sampler)? => {
                return Ok(ResolvedSchemas::default());
            }
            result => result?,
        };
        let needs_ids = self.format_config.side == KeyOrValue::Value || self.format_config.is_structured();
        if !history.is_empty() || (self.has_registry() && needs_ids) {
            if !has_reader || selects_type {
                TypeDiscovery { resolver: self, sampler, topics, history, previous }.run(&mut resolved)?;
            }
        } else if !resolved.versions.is_empty() {
            resolved.versions = self.list_versions(topics, &resolved.versions, stop)?;
        } else if may_be_schemaless {
            self.infer_json(&mut resolved, sampler, previous)?;
        } else if !has_reader && self.format_config.is_structured() {
            bail!(Schema, "the topic has no schema; specify one with `valueSchema`");
        }
        Ok(resolved)
    }

    /// With a reader schema, a principal need not have access to the list of versions.
    pub(super) fn list_versions(
        &self,
        topics: &[Arc<str>],
        observed: &[SchemaVersion],
        stop: &Stop,
    ) -> Result<Vec<SchemaVersion>> {
        let Some(store) = &self.store else { return Ok(Vec::new()) };
        match store.list_versions(topics, observed, stop) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied && self.reader.is_some() => Ok(observed.to_vec()),
            result => result,
        }
    }

    fn observe_framing(&self, messages: &[Vec<u8>]) -> SchemaInference {
        let mut inference = SchemaInference::default();
        inference.observe_framing(messages.iter().chain(&*self.rejected_messages.lock()).map(Vec::as_slice));
        inference
    }

    /// Finds the types of the configured Protobuf file that messages select.
    fn observe_message_types(
        &self,
        sampler: &Sampler<'_>,
        previous: Option<SchemaInference>,
    ) -> Result<SchemaInference> {
        let mut inference = previous.unwrap_or_default();
        if matches!(&self.format_config.schema, Some(WireSchema::Protobuf(file)) if file.has_several_messages()) {
            sampler.observe_messages(&mut |messages| {
                messages.for_each(|message| inference.observe_message_type(message))
            })?;
            self.rejected_messages.lock().iter().for_each(|message| inference.observe_message_type(message));
        }
        Ok(inference)
    }

    fn infer_json(
        &self,
        resolved: &mut ResolvedSchemas,
        sampler: &Sampler<'_>,
        previous: Option<SchemaInference>,
    ) -> Result<()> {
        let layout = sampler.scanner.decode_config.get_json_layout(self.format_config.side);
        // A reader schema gives the types, so only the envelopes matter.
        let mut inference = if self.has_reader(resolved) {
            self.observe_framing(&sampler.read_first_messages()?)
        } else {
            let mut inference = previous.unwrap_or_default();
            sampler.observe_messages(&mut |messages| inference.observe(messages, layout))?;
            inference.observe(self.rejected_messages.lock().iter().map(Vec::as_slice), layout);
            inference
        };
        inference.freeze(layout);
        (resolved.inference, resolved.is_inferred) = (inference.into(), true);
        Ok(())
    }

    /// Returns `resolved` with the `version` of a message added, or `None` if the store has no such version.
    pub(super) fn add_version(
        &self,
        resolved: &ResolvedSchemas,
        topics: &[Arc<str>],
        version: SchemaVersion,
        message: &[u8],
        stop: &Stop,
    ) -> Result<Option<ResolvedSchemas>> {
        let Some(store) = &self.store else { return Ok(None) };
        let Some(stored) = self.get_schema(&version, stop)? else { return Ok(None) };
        if let Some(reason) = store.find_blocking_rule(&version, self.get_read_target(resolved), stop)? {
            bail!(Schema, "{reason}");
        }
        let mut extended = resolved.clone();
        if self.has_registry() && is_missing_message_type(&stored.schema) {
            Arc::make_mut(&mut extended.inference).observe_message_type(message);
        }
        for versions in [&mut extended.unreadable, &mut extended.unused, &mut extended.optional] {
            versions.retain(|other| *other != version);
        }
        let is_listed = extended.versions.contains(&version);
        if !is_listed {
            extended.versions.push(version.clone());
        }
        if !is_listed && !self.has_reader(resolved) {
            // Other new versions may widen the output schema, and this message does not need them.
            let history = store.list_versions(topics, &extended.versions, stop)?;
            extended.versions.sort_by_key(|version| history.iter().position(|other| other == version));
        }
        self.check_same_schemas(resolved, stop)?;
        extended.fingerprint = self.combine_fingerprints(&extended, stop)?;
        let mut observed = self.observed_versions.lock();
        if !observed.contains(&version) {
            observed.push(version);
        }
        Ok(Some(extended))
    }

    pub(super) fn refresh_cache(&self, topics: &[Arc<str>], stop: &Stop) -> Result<bool> {
        match &self.store {
            Some(store) => store.refresh_cache(topics, stop),
            None => Ok(false),
        }
    }

    pub(super) fn resolve_scope(&self, topic: &Arc<str>, stop: &Stop) -> Result<LookupScope> {
        match &self.store {
            Some(store) => store.resolve_scope(topic, stop),
            None => Ok(LookupScope::default()),
        }
    }

    /// Records the fingerprint of the versions of `resolved`, and which of them need a data contract rule.
    pub(super) fn pin_versions(&self, mut resolved: ResolvedSchemas, stop: &Stop) -> Result<ResolvedSchemas> {
        let mut unreadable = Vec::new();
        if let Some(store) = &self.store {
            for version in &resolved.versions {
                if store.find_blocking_rule(version, self.get_read_target(&resolved), stop)?.is_some() {
                    unreadable.push(version.clone());
                }
            }
        }
        resolved.unreadable = unreadable;
        resolved.fingerprint = self.combine_fingerprints(&resolved, stop)?;
        Ok(resolved)
    }

    fn get_read_target<'a>(&'a self, resolved: &'a ResolvedSchemas) -> ReadTarget<'a> {
        match (&resolved.reader, &self.reader) {
            (Some(version), _) => ReadTarget::Versions(std::slice::from_ref(version)),
            (None, Some(schema)) => ReadTarget::Schema(schema),
            (None, None) => ReadTarget::Versions(&resolved.versions),
        }
    }

    fn combine_fingerprints(&self, resolved: &ResolvedSchemas, stop: &Stop) -> Result<u64> {
        let mut fingerprints = Vec::new();
        if let Some(store) = &self.store {
            for version in resolved.versions.iter().chain(&resolved.reader) {
                fingerprints.push(store.get_schema(version, stop)?.map(|stored| stored.fingerprint));
            }
        }
        Ok(if fingerprints.is_empty() { 0 } else { compute_fingerprint(fingerprints) })
    }

    pub(super) fn has_same_schemas(&self, resolved: &ResolvedSchemas, stop: &Stop) -> Result<bool> {
        Ok(self.combine_fingerprints(resolved, stop)? == resolved.fingerprint)
    }

    fn check_same_schemas(&self, resolved: &ResolvedSchemas, stop: &Stop) -> Result<()> {
        if !self.has_same_schemas(resolved, stop)? {
            let side = self.format_config.side.name();
            bail!(SchemaChanged, "a {side} schema was deleted or replaced after the read was planned");
        }
        Ok(())
    }

    /// Keeps a message that does not match the inferred schema or types, because the next sample may not contain it.
    pub(super) fn record_rejected_message(&self, message: &[u8]) {
        let mut rejected_messages = self.rejected_messages.lock();
        if rejected_messages.iter().all(|rejected| rejected != message) {
            if rejected_messages.len() == MAX_REJECTED_MESSAGES {
                rejected_messages.remove(0);
            }
            rejected_messages.push(message.to_vec());
        }
    }

    pub(super) fn get_schema(&self, version: &SchemaVersion, stop: &Stop) -> Result<Option<StoredSchema>> {
        let Some(store) = &self.store else { return Ok(None) };
        let Some(stored) = store.get_schema(version, stop)? else { return Ok(None) };
        self.format_config.check_format(&stored.schema).map_err(|error| error.with_context(&stored.label))?;
        Ok(Some(stored))
    }

    /// Returns the decoder builder for the messages of one registry `context`.
    pub(super) fn configure_decoder(
        &self,
        resolved: &ResolvedSchemas,
        context: &str,
        mut options: DecodeOptions,
        evolution: SchemaEvolution,
        version_ids: &mut TopicVersionIds,
        stop: &Stop,
    ) -> Result<DecoderBuilder> {
        self.check_same_schemas(resolved, stop)?;
        let require_schema = |version: &SchemaVersion| match self.get_schema(version, stop)? {
            Some(stored) => Ok(stored),
            None => bail!(Schema, "{} is no longer in the schema store", SchemaId::from(version.id)),
        };
        let reader = match &resolved.reader {
            Some(version) => Some(require_schema(version)?.schema),
            None => self.reader.clone(),
        };
        options.framing = self.framing;
        options.uses_latest_as_reader = self.reader_version == Some(ReaderVersion::Latest);
        let latest = resolved.versions.last().map(require_schema).transpose()?.map(|stored| stored.schema);
        let mut builder = Decoder::builder()
            .with_options(options.clone())
            .with_type_identity(self.get_type_identity(latest.as_ref(), resolved.has_record_subjects))
            .with_unknown_column()
            .with_inference(SchemaInference::clone(&resolved.inference), evolution);
        if let Some(name) = self.format_config.message_name() {
            builder = builder.with_message(name);
        }
        for (version, placeholder) in resolved.versions.iter().zip(1..) {
            let StoredSchema { label, schema, .. } = require_schema(version)?;
            // No message has a placeholder id, so such a version only contributes columns.
            let is_decodable = *version.scope.context == *context && !resolved.unreadable.contains(version);
            let id =
                if is_decodable { version_ids.encode_version(version) } else { SchemaId::Fingerprint(placeholder) };
            builder = builder.with_later_version(id, label, schema).with_usage(id, resolved.get_usage(version));
        }
        let configured = self
            .format_config
            .scalar_schema
            .clone()
            .or(self.format_config.schema.clone())
            .filter(|_| self.store.is_none());
        builder = match (configured, &reader) {
            (Some(schema), _) => builder.with_schema(schema),
            _ if !resolved.versions.is_empty() || (resolved.is_inferred && !resolved.inference.is_empty()) => builder,
            // A decoder needs at least one version, and no message has this id.
            (None, Some(reader)) => {
                builder.with_later_version(SchemaId::Fingerprint(0), "the reader schema".to_owned(), reader.clone())
            }
            (None, None) => {
                options.framing = Framing::Bare;
                let builder = Decoder::builder().with_options(options);
                builder.with_later_version(SchemaId::Fingerprint(0), "raw bytes".to_owned(), WireSchema::Bytes)
            }
        };
        if let Some(reader) = reader {
            builder = builder.with_reader_schema(reader);
        }
        Ok(builder)
    }

    /// Returns true if a schema is expected, but no message has identified one yet. The column is then binary.
    pub(super) fn is_provisional(&self, resolved: &ResolvedSchemas) -> bool {
        let is_expected =
            self.format_config.is_structured() || (self.has_registry() && self.format_config.side == KeyOrValue::Value);
        let is_configured = self.has_reader(resolved) || self.format_config.schema.is_some();
        is_expected && !is_configured && resolved.versions.is_empty() && resolved.inference.is_empty()
    }
}

impl fmt::Debug for SchemaResolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SchemaResolver")
            .field("format_config", &self.format_config)
            .field("framing", &self.framing)
            .field("has_store", &self.store.is_some())
            .finish_non_exhaustive()
    }
}

fn is_missing_message_type(schema: &WireSchema) -> bool {
    matches!(schema, WireSchema::Protobuf(schema) if !schema.is_named())
}
