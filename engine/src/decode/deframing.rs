//! Applies the framings that the decoder does not read in place to raw batches.

use std::{fmt, ops::Range, sync::Arc};

use colstream_codec::{DeframeOptions, Deframer, Layer, MessageHeaders, Messages, SchemaReference};

use super::{DecodeConfig, SchemaResolver};
use crate::{FetchOptions, KeyOrValue, RawBatch, Result, SchemaStore, Stop};

/// The size of the deframed keys or values at which a raw batch is divided.
const TARGET_BYTES: usize = 8 << 20;

/// The outer framing of keys or of values.
#[derive(Clone)]
pub struct DeframeConfig {
    options: DeframeOptions,
    store: Option<Arc<dyn SchemaStore>>,
}

impl DeframeConfig {
    /// `store` has the schemas that messages reference. Without it, they all have the configured schema.
    pub fn new(options: DeframeOptions, store: Option<Arc<dyn SchemaStore>>) -> Self {
        Self { options, store }
    }
}

impl fmt::Debug for DeframeConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeframeConfig").field("options", &self.options).finish_non_exhaustive()
    }
}

/// Turns each raw batch into one or more with a row for each value.
pub(crate) struct BatchDeframer<'a> {
    keys: Option<PayloadDeframer<'a>>,
    values: PayloadDeframer<'a>,
    /// A batch with messages that are not deframed yet, and the first of those.
    pending: Option<(Arc<RawBatch>, usize)>,
}

struct PayloadDeframer<'a> {
    deframer: Deframer,
    config: &'a DeframeConfig,
    resolver: &'a SchemaResolver,
    /// The number of the deframer's embedded schemas that the store has.
    stored_count: usize,
}

impl<'a> BatchDeframer<'a> {
    /// Returns `None` if there is no outer framing. Adds the headers to `options` if they may contain ids.
    pub(crate) fn new(config: &'a DecodeConfig, options: &mut FetchOptions) -> Option<Self> {
        let values = config.deframing.value.as_ref()?;
        options.includes_headers |= matches!(values.options.get_schema_layer(), Some(Layer::Apicurio | Layer::Azure));
        let decodes_keys = options.uses_schema_ids.key || config.key.format_config.is_structured();
        let keys = config.deframing.key.as_ref().filter(|_| decodes_keys);
        Some(Self {
            keys: keys.map(|keys| PayloadDeframer::new(keys, &config.key)),
            values: PayloadDeframer::new(values, &config.value),
            pending: None,
        })
    }

    pub(crate) fn has_pending(&self) -> bool {
        self.pending.is_some()
    }

    pub(crate) fn push_batch(&mut self, batch: RawBatch) {
        self.pending = Some((batch.into(), 0));
    }

    /// Returns the next part of the last batch, or `None` if none remains.
    pub(crate) fn next_batch(&mut self, stop: &Stop) -> Result<Option<RawBatch>> {
        let Some((batch, first)) = self.pending.take() else { return Ok(None) };
        let mut rows = first..batch.len();
        let keys = match &mut self.keys {
            Some(deframer) => deframer.deframe(&batch, &mut rows, stop)?,
            None => batch.keys.slice(rows.clone()),
        };
        let values = self.values.deframe(&batch, &mut rows, stop)?;
        let output = batch.with_deframed(&rows, &keys, values)?;
        self.pending = (rows.end < batch.len()).then_some((batch, rows.end));
        Ok(Some(output))
    }
}

impl<'a> PayloadDeframer<'a> {
    fn new(config: &'a DeframeConfig, resolver: &'a SchemaResolver) -> Self {
        let mut deframer = Deframer::new(config.options.clone()).with_target_bytes(TARGET_BYTES);
        if resolver.format_config.side == KeyOrValue::Key {
            deframer = deframer.for_keys();
        }
        Self { deframer, config, resolver, stored_count: 0 }
    }

    /// Shortens `rows` to those that it has deframed.
    fn deframe(&mut self, batch: &RawBatch, rows: &mut Range<usize>, stop: &Stop) -> Result<Messages> {
        let format_config = &self.resolver.format_config;
        let mut messages = format_config.side.select(&batch.keys, &batch.values).slice(0..rows.end);
        messages.skip(rows.start);
        let mut look_up = |reference: SchemaReference| -> Result<_> {
            let Some(store) = &self.config.store else {
                return Ok(format_config.schema.clone().map(|schema| (reference.to_schema_id(), schema)));
            };
            let Some(version) = store.resolve_reference(reference, stop)? else { return Ok(None) };
            let Some(stored) = store.get_schema(&version, stop)? else { return Ok(None) };
            // The decoder reports a schema that contradicts the configuration.
            let schema = format_config.apply_to_schema(stored.schema.clone()).unwrap_or(stored.schema);
            Ok(Some((version.id.into(), schema)))
        };
        let values = self.deframer.deframe(&mut messages, batch as &dyn MessageHeaders, &mut look_up)?;
        rows.end = messages.position();
        if let Some(store) = &self.config.store {
            for (id, schema) in &self.deframer.embedded_schemas()[self.stored_count..] {
                store.add_embedded_schema(*id, schema);
                self.stored_count += 1;
            }
        }
        Ok(values)
    }
}
