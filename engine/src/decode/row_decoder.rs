//! Decodes raw batches to one output schema, and fetches the writer schemas that messages refer to.

use std::{mem, ops::Range, sync::Arc};

use arrow_array::{ArrayRef, Int64Array, RecordBatch, RecordBatchOptions};
use arrow_schema::{FieldRef, SchemaRef};
use colstream_codec::{self as codec, CodecError, Decoder, Mode, SchemaId};
use colstream_schema::{Primitive, WireSchema, pulsar};

use super::{
    columns::{build_column, find_time_overflow},
    decoder_set::{Contexts, DecoderSet, TopicVersionIds},
    framing_hints::add_header_hint,
    key_errors::apply_key_errors,
    key_filter::{apply_key_filter, match_keys},
    unknown::merge_unknown_fields,
    whole_messages::decode_whole_messages,
};
use crate::{
    FetchOptions, KeyOrValue, KeyValuePair, MetadataColumn, RawBatch, Result, Scanner, SchemaResolver, SchemaSnapshot,
    SchemaVersion, Split, bail,
};

pub(crate) struct RowDecoder<'a> {
    scanner: &'a Scanner,
    active: DecoderSet,
    /// The decoders for topics in other registry contexts, where the same id refers to another schema.
    inactive: Vec<DecoderSet>,
    has_checked_wire_format: bool,
}

#[derive(Default)]
pub(crate) struct DecodedRows {
    /// The number of messages that were consumed.
    pub(crate) message_count: usize,
    pub(crate) batch: Option<RecordBatch>,
    pub(crate) dropped_count: u64,
    /// The number of values that went to `__unknown` because their inferred column has another type.
    pub(crate) conflict_count: u64,
}

enum Attempt {
    Decoded(DecodedRows),
    /// The codec rejected the first message, possibly because its writer schema has not been fetched.
    Rejected(KeyOrValue, CodecError),
}

impl<'a> RowDecoder<'a> {
    pub(crate) fn new(scanner: &'a Scanner, snapshot: SchemaSnapshot) -> Result<Self> {
        let get_context =
            |versions: &[SchemaVersion]| versions.last().map_or_default(|last| last.scope.context.clone());
        let contexts =
            Contexts { key: get_context(&snapshot.key.versions), value: get_context(&snapshot.value.versions) };
        let active = DecoderSet::new(scanner, snapshot, contexts)?;
        Ok(Self { scanner, active, inactive: Vec::new(), has_checked_wire_format: false })
    }

    pub(crate) fn schema(&self) -> SchemaRef {
        self.active.output_schema.clone()
    }

    pub(crate) fn get_fetch_options(&self) -> FetchOptions {
        let config = &self.scanner.decode_config;
        let has_column = |kind| self.active.metadata_columns.iter().any(|&(_, other)| other == kind);
        FetchOptions {
            max_rows: config.options.batch_rows,
            // Columns are often larger than their messages, and a raw batch should fit in one record batch.
            max_bytes: config.options.batch_bytes.div_ceil(4).min(256 << 20),
            includes_headers: has_column(MetadataColumn::Headers) || self.scanner.config.dead_letter_queue.is_some(),
            includes_message_ids: has_column(MetadataColumn::MessageId),
            uses_schema_ids: KeyValuePair {
                key: config.key.has_registry() && self.active.keys.is_some(),
                value: config.value.has_registry(),
            },
        }
    }

    /// Decodes a non-empty prefix of `rows`. A stream without a limit gets whole messages, even beyond `rows`.
    pub(crate) fn decode(&mut self, batch: &RawBatch, splits: &[Split], rows: Range<usize>) -> Result<DecodedRows> {
        let is_stream = self.active.snapshot.is_evolving && self.scanner.config.limit.is_none();
        let result = if is_stream && batch.values.source_indexes().is_some() {
            decode_whole_messages(batch, rows, |rows| self.decode_prefix(batch, splits, rows))
        } else {
            self.decode_prefix(batch, splits, rows)
        };
        result.map_err(|error| add_header_hint(error, self.scanner, splits))
    }

    /// Only the first row can cause an error, so an error never hides valid rows.
    fn decode_prefix(&mut self, batch: &RawBatch, splits: &[Split], mut rows: Range<usize>) -> Result<DecodedRows> {
        if rows.is_empty() {
            return Ok(DecodedRows::default());
        }
        self.check_wire_format(batch);
        rows.end = self.select_contexts(batch, splits, rows.clone())?;
        let partition = &splits[batch.split_indexes[rows.start] as usize].partition;
        let position = batch.positions[rows.start];
        loop {
            let attempt = self.try_decode(batch, splits, rows.clone());
            match attempt.map_err(|error| error.at_message(partition, position))? {
                Attempt::Decoded(decoded) => return Ok(decoded),
                Attempt::Rejected(side, error) => {
                    let message = side.select(&batch.keys, &batch.values).payload(rows.start).unwrap_or_default();
                    if let Err(error) = self.recover(side, error, &partition.topic, message) {
                        let error = if side == KeyOrValue::Key { error.with_context("the key") } else { error };
                        return Err(error.at_message(partition, position));
                    }
                }
            }
        }
    }

    /// Activates the decoders for the registry contexts of the first row, and returns the end of the rows that share them.
    fn select_contexts(&mut self, batch: &RawBatch, splits: &[Split], rows: Range<usize>) -> Result<usize> {
        let Scanner { decode_config: config, stop, .. } = self.scanner;
        if !config.key.has_registry() && !config.value.has_registry() {
            return Ok(rows.end);
        }
        let mut end = rows.start;
        let mut previous_topic = None;
        for run in batch.split_indexes[rows.clone()].chunk_by(|a, b| a == b) {
            let topic = &splits[run[0] as usize].partition.topic;
            if previous_topic.replace(topic) != Some(topic) {
                let mut contexts = self.active.contexts.clone();
                if self.active.keys.is_some() {
                    contexts.key = config.key.resolve_scope(topic, stop)?.context;
                }
                if self.active.decodes_values {
                    contexts.value = config.value.resolve_scope(topic, stop)?.context;
                }
                if contexts != self.active.contexts {
                    if end > rows.start {
                        break;
                    }
                    self.switch_contexts(contexts)?;
                }
            }
            end += run.len();
        }
        Ok(end)
    }

    fn switch_contexts(&mut self, contexts: Contexts) -> Result<()> {
        let next = match self.inactive.iter().position(|decoders| decoders.contexts == contexts) {
            Some(index) => self.inactive.swap_remove(index),
            None => self.rebuild_decoders(self.active.snapshot.clone(), contexts)?,
        };
        self.inactive.push(mem::replace(&mut self.active, next));
        Ok(())
    }

    /// Builds the decoders for `snapshot`, which must give the same output schema.
    fn rebuild_decoders(&self, snapshot: SchemaSnapshot, contexts: Contexts) -> Result<DecoderSet> {
        let decoders = DecoderSet::new(self.scanner, snapshot, contexts)?;
        let old_fields = self.active.output_schema.fields();
        let new_fields = decoders.output_schema.fields();
        let is_same = |index: usize, new: &FieldRef| {
            old_fields.get(index).is_some_and(|old| {
                old.name() == new.name() && old.data_type() == new.data_type() && old.is_nullable() == new.is_nullable()
            })
        };
        let changed = new_fields.iter().enumerate().find(|(index, field)| !is_same(*index, field));
        if let Some(field) = changed.map(|(_, field)| field).or(old_fields.get(new_fields.len())) {
            let name = field.name();
            let difference = if old_fields.find(name).is_some() { "has changed" } else { "is missing" };
            bail!(
                SchemaChanged,
                "the writer schema is incompatible with the output schema: field `{name}` {difference}"
            );
        }
        Ok(DecoderSet { output_schema: self.schema(), ..decoders })
    }

    fn try_decode(&mut self, batch: &RawBatch, splits: &[Split], mut rows: Range<usize>) -> Result<Attempt> {
        let config = &self.scanner.decode_config;
        if self.active.keys.is_some() {
            self.check_provisional(&config.key, batch, &mut rows)?;
        }
        if self.active.decodes_values {
            self.check_provisional(&config.value, batch, &mut rows)?;
        }
        self.check_times(batch, &mut rows)?;
        let previous_conflict_count = self.count_conflicts();
        let mut keys = None;
        if let Some(decoder) = &mut self.active.keys {
            let mut messages = batch.keys.slice(rows.clone());
            if let Err(error) = decoder.decode(&mut messages)
                && messages.position() == 0
            {
                return Ok(Attempt::Rejected(KeyOrValue::Key, error));
            }
            rows.end = rows.start + messages.position();
            keys = decoder.flush()?;
        }
        let passthrough = self.build_passthrough(batch, splits, &rows, keys.as_ref())?;
        let mut messages = batch.values.slice(rows.clone()).with_metadata(passthrough)?;
        if self.active.decodes_values && config.value.has_version_metadata() {
            let version_ids = self.build_version_ids(batch, splits, rows.clone());
            messages = messages.with_keys(batch.keys.slice(rows.clone()).to_array())?.with_versions(version_ids)?;
        }
        let previous_dropped_count = self.active.values.dropped_count();
        if let Err(error) = self.active.values.decode(&mut messages)
            && messages.position() == 0
        {
            return Ok(Attempt::Rejected(KeyOrValue::Value, error));
        }
        let mut dropped_count = self.active.values.dropped_count() - previous_dropped_count;
        let mut output = None;
        if let Some(decoded) = self.active.values.flush()? {
            let valid_rows = apply_key_errors(&decoded)?;
            dropped_count += (decoded.num_rows() - valid_rows.num_rows()) as u64;
            let selected_rows = apply_key_filter(valid_rows)?;
            if selected_rows.num_rows() > 0 {
                output = Some(self.project_output(&selected_rows)?);
            }
        }
        let conflict_count = self.count_conflicts() - previous_conflict_count;
        Ok(Attempt::Decoded(DecodedRows {
            message_count: messages.position(),
            batch: output,
            dropped_count,
            conflict_count,
        }))
    }

    /// `keys` is the output of the key decoder, if there is one.
    fn build_passthrough(
        &self,
        batch: &RawBatch,
        splits: &[Split],
        rows: &Range<usize>,
        keys: Option<&RecordBatch>,
    ) -> Result<RecordBatch> {
        let mut columns = Vec::new();
        for (field, kind) in &self.active.metadata_columns {
            columns.push(match keys {
                Some(keys) if *kind == MetadataColumn::Key => keys.column(0).clone(),
                _ => build_column(*kind, field, batch, splits, rows.clone())?,
            });
        }
        if let Some(keys) = keys {
            columns
                .extend([pulsar::ERROR, pulsar::UNKNOWN].iter().filter_map(|name| keys.column_by_name(name)).cloned());
        }
        if let Some(expected) = &self.scanner.config.key {
            let keys = match keys {
                Some(keys) => keys.column(0).clone(),
                None => Arc::new(batch.keys.slice(rows.clone()).to_array()),
            };
            columns.push(Arc::new(match_keys(&keys, expected)?));
        }
        create_batch(&self.active.passthrough_schema, columns, rows.len())
    }

    fn project_output(&self, decoded: &RecordBatch) -> Result<RecordBatch> {
        let mut columns: Vec<_> =
            self.active.output_indexes.iter().map(|&index| decoded.column(index).clone()).collect();
        if self.active.has_unknown_column {
            columns.push(merge_unknown_fields(decoded));
        }
        create_batch(&self.active.output_schema, columns, decoded.num_rows())
    }

    fn count_conflicts(&self) -> u64 {
        self.active.values.conflict_count() + self.active.keys.as_ref().map_or(0, Decoder::conflict_count)
    }

    /// Ends `rows` before a time that overflows its column. Only the lenient modes turn such a time into null.
    fn check_times(&self, batch: &RawBatch, rows: &mut Range<usize>) -> Result<()> {
        if self.scanner.decode_config.options.mode != Mode::FailFast {
            return Ok(());
        }
        for (field, kind) in &self.active.metadata_columns {
            match find_time_overflow(*kind, batch, rows.clone()) {
                Some((row, _)) if row > rows.start => rows.end = row,
                Some((_, millis)) => bail!(
                    MalformedMessage,
                    "`{}` is {millis} ms, beyond the range of a timestamp, so its producer may use another unit; \
                     omit the column with `columns`, or read it as null with `mode=PERMISSIVE`",
                    field.name()
                ),
                None => {}
            }
        }
        Ok(())
    }

    /// Ends `rows` before the first non-null payload if the snapshot was resolved before any message had a schema.
    fn check_provisional(&self, resolver: &SchemaResolver, batch: &RawBatch, rows: &mut Range<usize>) -> Result<()> {
        let side = resolver.format_config.side;
        if !resolver.is_provisional(side.select(&self.active.snapshot.key, &self.active.snapshot.value)) {
            return Ok(());
        }
        let payloads = side.select(&batch.keys, &batch.values);
        rows.end = rows.clone().find(|&row| payloads.payload(row).is_some()).unwrap_or(rows.end);
        if rows.start == rows.end {
            if !resolver.has_registry() {
                resolver.record_rejected_message(payloads.payload(rows.start).unwrap_or_default());
            }
            bail!(SchemaChanged, "the output schema was resolved before the topic had a {} with a schema", side.name());
        }
        Ok(())
    }

    fn build_version_ids(&mut self, batch: &RawBatch, splits: &[Split], rows: Range<usize>) -> Int64Array {
        let mut ids = Vec::with_capacity(rows.len());
        for run in batch.split_indexes[rows.clone()].chunk_by(|a, b| a == b) {
            let encode = self.active.version_ids.get_encoder(&splits[run[0] as usize].partition.topic);
            let numbers = &batch.schema_versions[rows.start + ids.len()..][..run.len()];
            ids.extend(numbers.iter().map(|&number| encode(number)));
        }
        // The messages of a topic without a schema have no version.
        let resolved = &self.active.snapshot.value;
        let is_schemaless = resolved.versions.is_empty()
            && (resolved.is_inferred || !self.scanner.decode_config.value.has_reader(resolved));
        let nulls = is_schemaless.then(|| ids.iter().map(|&id| TopicVersionIds::has_version(id)).collect());
        Int64Array::new(ids.into(), nulls)
    }

    /// Prepares to decode `message` again if `error` is an unknown schema id, and otherwise returns `error`.
    fn recover(&mut self, side: KeyOrValue, error: CodecError, topic: &Arc<str>, message: &[u8]) -> Result<()> {
        let Scanner { decode_config: config, stop, .. } = self.scanner;
        let resolver = side.select(&config.key, &config.value);
        let codec::ErrorKind::UnknownSchema(id) = error.kind() else {
            if error.kind() == codec::ErrorKind::SchemaChanged {
                resolver.record_rejected_message(message);
            }
            return Err(error.into());
        };
        let version = match id {
            SchemaId::Number(id) if resolver.has_version_metadata() => self.active.version_ids.decode_version(id),
            _ => SchemaVersion::from_schema_id(&resolver.resolve_scope(topic, stop)?, id),
        };
        // Text is its own bytes, so a binary column that is fixed can hold it.
        if side == KeyOrValue::Value
            && !self.active.snapshot.is_evolving
            && resolver.is_raw(&self.active.snapshot.value)
            && let Some(version) = &version
            && let Some(stored) = resolver.get_schema(version, stop)?
            && matches!(stored.schema, WireSchema::Primitive(Primitive::String(_)))
        {
            return Ok(self.active.values.add_schema(id, WireSchema::Bytes)?);
        }
        let mut snapshot = self.active.snapshot.clone();
        let schemas = side.select(&mut snapshot.key, &mut snapshot.value);
        if let Some(version) = version
            && let Some(extended) =
                resolver.add_version(schemas, &self.active.snapshot.topics, version, message, stop)?
        {
            *schemas = extended;
            self.active = self.rebuild_decoders(snapshot, self.active.contexts.clone())?;
        } else if let Some(decoder) = side.select(self.active.keys.as_mut(), Some(&mut self.active.values)) {
            decoder.reject_schema(id);
        }
        Ok(())
    }

    /// Logs the configured warning if the first raw value appears to use the Confluent wire format.
    fn check_wire_format(&mut self, batch: &RawBatch) {
        let config = &self.scanner.decode_config;
        if !mem::replace(&mut self.has_checked_wire_format, true)
            && let Some(warning) = config.confluent_warning
            && self.active.decodes_values
            && config.value.is_raw_by_default()
            && matches!(batch.values.iter().flatten().next(), Some([0, 0, _, _, _, ..]))
            && config.value.claim_warning()
        {
            tracing::warn!("{warning}");
        }
    }
}

fn create_batch(schema: &SchemaRef, columns: Vec<ArrayRef>, row_count: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(row_count));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}
