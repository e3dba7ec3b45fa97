//! Finds the schema versions and the Protobuf message types that the messages of a range reference.

use std::{collections::HashMap, sync::Arc};

use colstream_codec::{SchemaId, SchemaInference};
use colstream_schema::Format;

use super::{Sampler, SchemaResolver};
use crate::{Error, RawBatch, Result, SchemaVersion, Split};

/// The limit on distinct ids that are looked up, since bytes without a prefix can look like any id.
const MAX_LOOKUPS: usize = 1000;

/// Collects the references in sampled messages.
pub(super) struct UsageObserver<'a> {
    resolver: &'a SchemaResolver,
    sampler: &'a Sampler<'a>,
    /// The versions that the store has, in order of first use.
    pub(super) versions: Vec<SchemaVersion>,
    /// The message indexes of Protobuf messages. In any other format, the bytes after the id are the user's data.
    pub(super) inference: SchemaInference,
    pub(super) has_messages: bool,
    /// Whether each version that was looked up is a Protobuf schema.
    looked_up: HashMap<SchemaVersion, bool>,
    /// The same for the ids of `topic`, which are few, so that a message needs no hashing.
    topic_ids: Vec<(SchemaId, bool)>,
    topic: Option<Arc<str>>,
    error: Option<Error>,
}

impl<'a> UsageObserver<'a> {
    pub(super) fn new(resolver: &'a SchemaResolver, sampler: &'a Sampler<'a>, inference: SchemaInference) -> Self {
        Self {
            resolver,
            sampler,
            versions: Vec::new(),
            inference,
            has_messages: false,
            looked_up: HashMap::new(),
            topic_ids: Vec::new(),
            topic: None,
            error: None,
        }
    }

    /// Observes the first messages of `ranges`. Returns true if there are no others.
    pub(super) fn scan_head(&mut self, ranges: &[Split]) -> Result<bool> {
        let sampler = self.sampler;
        let is_complete = sampler.read_head(ranges, &mut |batch, splits| self.observe_batch(batch, splits))?;
        self.error.take().map_or(Ok(is_complete), Err)
    }

    /// Observes `ranges` up to `maxInferenceBytes`, and samples the rest.
    pub(super) fn scan_all(&mut self, ranges: &[Split]) -> Result<()> {
        let sampler = self.sampler;
        // The messages of other types do not count towards a limit.
        let limit = sampler.scanner.config.limit.filter(|_| self.resolver.format_config.message_name().is_none());
        sampler.read_ranges(ranges, limit, &mut |batch, splits| self.observe_batch(batch, splits))?;
        self.error.take().map_or(Ok(()), Err)
    }

    fn observe_batch(&mut self, batch: &RawBatch, splits: &[Split]) {
        if self.error.is_none() {
            self.error = self.try_observe_batch(batch, splits).err();
        }
    }

    fn try_observe_batch(&mut self, batch: &RawBatch, splits: &[Split]) -> Result<()> {
        let payloads = self.sampler.side.select(&batch.keys, &batch.values);
        let has_registry = self.resolver.has_registry();
        let mut first_row = 0;
        for run in batch.split_indexes.chunk_by(|a, b| a == b) {
            let topic = &splits[run[0] as usize].partition.topic;
            if self.topic.replace(topic.clone()).as_ref() != Some(topic) {
                self.topic_ids.clear();
            }
            let rows = first_row..first_row + run.len();
            for (row, message) in rows.filter_map(|row| Some((row, payloads.payload(row)?))) {
                self.has_messages = true;
                if !has_registry {
                    self.observe_id(topic, SchemaId::Number(batch.schema_versions[row]))?;
                } else if let Some(id) = SchemaId::from_confluent(message)
                    && self.observe_id(topic, id)?
                {
                    self.inference.observe_message_type(message);
                }
            }
            first_row += run.len();
        }
        Ok(())
    }

    /// Returns true if `id` is that of a Protobuf schema.
    fn observe_id(&mut self, topic: &Arc<str>, id: SchemaId) -> Result<bool> {
        if let Some(&(_, is_protobuf)) = self.topic_ids.iter().find(|(other, _)| *other == id) {
            return Ok(is_protobuf);
        }
        let stop = &self.sampler.scanner.stop;
        let Some(version) = self.resolver.create_version(topic, id, stop)? else { return Ok(false) };
        let is_protobuf = match self.looked_up.get(&version) {
            Some(&is_protobuf) => is_protobuf,
            None if self.looked_up.len() >= MAX_LOOKUPS => return Ok(false),
            None => {
                let stored = self.resolver.get_schema(&version, stop)?;
                let is_protobuf =
                    stored.as_ref().is_some_and(|stored| stored.schema.format() == Some(Format::Protobuf));
                if stored.is_some() {
                    self.versions.push(version.clone());
                }
                self.looked_up.insert(version, is_protobuf);
                is_protobuf
            }
        };
        self.topic_ids.push((id, is_protobuf));
        Ok(is_protobuf)
    }
}
