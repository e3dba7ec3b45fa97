//! Determines the output schema of a source, and decodes raw batches to it.

mod columns;
mod decoder_set;
mod deframing;
mod embedded_store;
mod format;
mod framing_hints;
mod inferred_types;
mod key_errors;
mod key_filter;
mod key_value;
mod projection;
mod resolver;
mod row_decoder;
mod sampling;
mod store;
mod type_discovery;
mod unknown;
mod usage;
mod whole_messages;

use std::sync::Arc;

use colstream_codec::{DecodeOptions, JsonLayout, SchemaEvolution};
pub use columns::{Layout, MetadataColumn, ValueLayout};
pub(crate) use deframing::BatchDeframer;
pub use deframing::DeframeConfig;
pub use embedded_store::EmbeddedSchemaStore;
pub use format::{FormatConfig, PayloadFormat};
pub(crate) use inferred_types::InferredTypes;
pub use key_value::{KeyOrValue, KeyValuePair};
pub(crate) use projection::strip_column;
use resolver::ResolvedSchemas;
pub use resolver::SchemaResolver;
pub(crate) use row_decoder::{DecodedRows, RowDecoder};
use sampling::Sampler;
use serde::{Deserialize, Serialize};
pub use store::{LookupScope, ReadTarget, SchemaStore, SchemaVersion, StoredSchema, VersionId, compute_fingerprint};

use crate::{Partition, Result, Scanner, Split, Stop, bail};

/// How messages become rows.
#[derive(Debug)]
#[non_exhaustive]
pub struct DecodeConfig {
    /// The metadata columns, and how the value becomes columns.
    pub layout: Layout,
    /// Resolves the schemas of keys.
    pub key: SchemaResolver,
    /// Resolves the schemas of values.
    pub value: SchemaResolver,
    /// The codec's options.
    pub options: DecodeOptions,
    /// The framings that are removed before keys and values are decoded. Keys have one only if values do.
    pub deframing: KeyValuePair<Option<DeframeConfig>>,
    /// `maxInferenceBytes`.
    pub max_inference_bytes: u64,
    /// Whether the messages are searched for event types even if the topic's subject has only one.
    pub scans_for_types: bool,
    /// If no topic is selected, the options that select one. Only listing topics is possible then.
    pub missing_topic_options: Option<&'static str>,
    /// A warning that is logged once if raw values appear to use the Confluent wire format.
    pub confluent_warning: Option<&'static str>,
}

/// The schemas that were resolved for a read. With the same configuration, it gives the same output schema in any process.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SchemaSnapshot {
    topics: Vec<Arc<str>>,
    key: ResolvedSchemas,
    value: ResolvedSchemas,
    /// It belongs to a stream, whose inferred columns may change between micro-batches.
    is_evolving: bool,
    /// The column paths of a scan request, which replace the configured ones.
    pub(crate) projection: Option<Vec<String>>,
}

impl SchemaSnapshot {
    fn get_evolution(&self) -> SchemaEvolution {
        if self.is_evolving { SchemaEvolution::Evolving } else { SchemaEvolution::Fixed }
    }

    /// Returns true if it was resolved for the topics of all `partitions`.
    pub(crate) fn covers(&self, partitions: &[Partition]) -> bool {
        partitions.iter().all(|partition| self.topics.binary_search(&partition.topic).is_ok())
    }
}

impl DecodeConfig {
    /// Creates a configuration with the default inference limit.
    pub fn new(layout: Layout, key: SchemaResolver, value: SchemaResolver, options: DecodeOptions) -> Self {
        Self {
            layout,
            key,
            value,
            options,
            deframing: KeyValuePair::default(),
            max_inference_bytes: 256 << 20,
            scans_for_types: false,
            missing_topic_options: None,
            confluent_warning: None,
        }
    }

    fn get_json_layout(&self, side: KeyOrValue) -> JsonLayout {
        match side {
            KeyOrValue::Value if self.options.cdc.is_some() => JsonLayout::ChangeEvents,
            KeyOrValue::Value if self.layout.is_flat() => JsonLayout::Flat,
            _ => JsonLayout::OneColumn,
        }
    }

    pub(crate) fn check_topic_selected(&self) -> Result<()> {
        if let Some(option_names) = self.missing_topic_options {
            bail!(InvalidOption, "no topic is specified; set one of {option_names}");
        }
        Ok(())
    }

    /// Resolves the schemas of `partitions`. Samples, if needed, come from `ranges`, or from whole partitions if it is empty.
    ///
    /// A stream passes the types that it has inferred so far as `stream_types`.
    pub(crate) fn resolve_snapshot(
        &self,
        scanner: &Scanner,
        partitions: &[Partition],
        ranges: &[Split],
        stream_types: Option<&InferredTypes>,
    ) -> Result<SchemaSnapshot> {
        let mut topics: Vec<_> = partitions.iter().map(|partition| partition.topic.clone()).collect();
        topics.dedup();
        let resolve = |resolver: &SchemaResolver| {
            let side = resolver.format_config.side;
            let previous = stream_types.map(|types| types.get(side).cloned().unwrap_or_default());
            resolver.refresh_cache(&topics, &scanner.stop)?;
            let sampler = Sampler { scanner, partitions, ranges, side };
            let resolved = resolver
                .discover_schemas(&topics, &sampler, previous)
                .map_err(|error| framing_hints::explain_sample_error(error, &sampler))?;
            resolver.pin_versions(resolved, &scanner.stop)
        };
        Ok(SchemaSnapshot {
            key: resolve(&self.key)?,
            value: resolve(&self.value)?,
            topics,
            is_evolving: stream_types.is_some(),
            projection: None,
        })
    }

    /// Returns false if the store has deleted or replaced a schema of `snapshot`.
    ///
    /// It must be called after `ranges` are fixed, so that none of their messages is newer than the check.
    pub(crate) fn is_current(&self, snapshot: &SchemaSnapshot, ranges: &[Split], stop: &Stop) -> Result<bool> {
        Ok(!self.refresh_caches(ranges, stop)?
            && self.key.has_same_schemas(&snapshot.key, stop)?
            && self.value.has_same_schemas(&snapshot.value, stop)?)
    }

    /// Revalidates the cached schemas of the topics in `ranges`. Returns true if one was deleted or replaced.
    pub(crate) fn refresh_caches(&self, ranges: &[Split], stop: &Stop) -> Result<bool> {
        let mut topics: Vec<_> = ranges.iter().map(|range| range.partition.topic.clone()).collect();
        topics.dedup();
        let has_key_changed = self.key.refresh_cache(&topics, stop)?;
        Ok(self.value.refresh_cache(&topics, stop)? || has_key_changed)
    }
}
