//! Decoding of messages into record batches.

mod batch;
mod builder;
mod catalog;
mod change_data;
mod delimited;
mod event_router;
mod fork;
mod grouping;
mod inference;
mod message;
mod message_indexes;
mod options;
mod pairs;
mod placeholders;
mod program;
mod projection;
#[cfg(feature = "protobuf")]
mod protobuf_types;
#[cfg(feature = "protobuf")]
mod shared_plan;
mod tile;
mod type_selection;
mod versions;

use arrow_array::RecordBatch;
use arrow_schema::{Fields, Schema, SchemaRef};
use batch::Batch;
pub use builder::DecoderBuilder;
use catalog::{Catalog, Entry};
pub use change_data::Cdc;
use colstream_schema::WireSchema;
use grouping::Grouping;
pub use inference::SchemaInference;
use message::{Message, Outcome};
pub use options::{DecodeOptions, Mode, Tombstones};
use pairs::Keys;
use program::Program;
pub(crate) use program::split_inline;
use tile::Tiler;
pub(crate) use tile::{Body, Tile};
use versions::Versions;

use crate::{
    CodecError, ErrorKind, Framing, Messages, Result, SchemaEvolution, SchemaId, limits::MAX_BYTES, raw::Padded,
};

/// Decodes messages into record batches, in order, each with the schema version that it references.
///
/// Call [`decode`](Self::decode) until the block is empty. Call [`flush`](Self::flush) whenever `decode` returns with
/// messages remaining, and after the last block.
///
/// ```
/// use colstream_codec::{Decoder, Messages, schema::WireSchema};
///
/// let schema = WireSchema::parse(r#"{"type":"record","name":"Order","fields":[{"name":"id","type":"long"}]}"#, None)?;
/// let mut decoder = Decoder::builder().with_schema(schema).build()?;
/// let mut messages: Messages = [Some([0x02]), Some([0x04])].into_iter().collect();
/// let mut batches = Vec::new();
/// while !messages.is_empty() {
///     decoder.decode(&mut messages)?;
///     batches.extend(decoder.flush()?);
/// }
/// assert_eq!(batches[0].num_rows(), 2);
/// # Ok::<(), colstream_codec::CodecError>(())
/// ```
pub struct Decoder {
    catalog: Catalog,
    versions: Versions,
    batch: Batch,
    /// The rows decoded before the output schema changed, which the next flush returns.
    pending_batch: Option<RecordBatch>,
    tiler: Tiler,
    consumed_count: u64,
    dropped_count: u64,
    /// Bytes decoded since the batch size was last checked.
    bytes_since_size_check: usize,
    /// The indexes, in the current block, of the messages that produced no row.
    skipped_indexes: Vec<usize>,
    /// The number of messages to decode row by row, after tiles failed although no message was malformed.
    row_by_row_count: usize,
    /// Whether all schemas were configured, and none was discovered from messages.
    is_reusable: bool,
    /// Whether a schema was added, or was bound to an id, since the decoder was built.
    has_new_schemas: bool,
}

impl std::fmt::Debug for Decoder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Decoder")
            .field("schema", &self.batch.schema)
            .field("options", &self.catalog.options)
            .field("buffered_row_count", &self.batch.payload.len())
            .field("consumed_count", &self.consumed_count)
            .field("dropped_count", &self.dropped_count)
            .finish_non_exhaustive()
    }
}

impl Decoder {
    /// Returns a builder with default options.
    pub fn builder() -> DecoderBuilder {
        DecoderBuilder::default()
    }

    fn new(mut catalog: Catalog, metadata: Fields) -> Result<Self> {
        let table = catalog.resolve_types()?;
        let schemas = catalog.build_schemas(table)?;
        let versions = Versions::new(&catalog, &schemas.decoded)?;
        let batch = Batch::new(&schemas, &catalog, metadata)?;
        Ok(Self {
            catalog,
            versions,
            batch,
            pending_batch: None,
            tiler: Tiler::new(),
            consumed_count: 0,
            dropped_count: 0,
            bytes_since_size_check: 0,
            skipped_indexes: Vec::new(),
            row_by_row_count: 0,
            is_reusable: false,
            has_new_schemas: false,
        })
    }

    /// Returns the current output schema. A flush adds `__unknown` after the first message with an unknown field.
    pub fn schema(&self) -> SchemaRef {
        self.batch.schema.clone()
    }

    /// Returns true if the batch must be flushed before more messages can be decoded.
    pub fn is_full(&self) -> bool {
        self.pending_batch.is_some() || self.batch.remaining_capacity() == 0
    }

    /// Returns the number of malformed messages that [`Mode::DropMalformed`] has dropped.
    pub fn dropped_count(&self) -> u64 {
        self.dropped_count
    }

    /// Returns the number of values stored in `__unknown` because they conflict with the inferred column type.
    pub fn conflict_count(&self) -> u64 {
        self.batch.unknown.conflict_count
    }

    /// Returns true if the output schema has the `__unknown` column.
    pub fn has_unknown_column(&self) -> bool {
        self.batch.has_unknown_column()
    }

    /// Returns true if a later flush could add `__unknown`.
    pub fn may_add_unknown_column(&self) -> bool {
        !self.has_unknown_column() && self.catalog.keeps_unknown_fields()
    }

    /// Adds `__unknown` immediately, so that a later flush does not change the output schema.
    pub fn add_unknown_column(&mut self) -> Result<()> {
        self.batch.add_unknown_column()
    }

    /// Appends a null `__unknown` column to a batch that was flushed before that column was added.
    pub fn conform(&self, batch: RecordBatch) -> Result<RecordBatch> {
        self.batch.conform(batch)
    }

    /// Returns the buffered rows, or `None` if there are none.
    pub fn flush(&mut self) -> Result<Option<RecordBatch>> {
        match self.pending_batch.take() {
            Some(batch) => Ok(Some(batch)),
            None => self.batch.finish(),
        }
    }

    /// Consumes messages until the block is empty or the batch is full.
    ///
    /// After an error, `messages` is positioned at the message that caused it, and the preceding rows can be flushed.
    pub fn decode(&mut self, messages: &mut Messages) -> Result<()> {
        self.batch.check_metadata(messages)?;
        let first = messages.position;
        self.skipped_indexes.clear();
        let mut result = Ok(());
        while result.is_ok() && !messages.is_empty() && !self.is_full() {
            result = self.decode_next_tile(messages);
        }
        self.batch.push_metadata(messages, first, &self.skipped_indexes).and(result)
    }

    /// Decodes all remaining `messages` and flushes.
    pub fn decode_all(&mut self, messages: &mut Messages) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        loop {
            self.decode(messages)?;
            batches.extend(self.flush()?);
            if messages.is_empty() {
                return batches.into_iter().map(|batch| self.conform(batch)).collect();
            }
        }
    }

    /// Like [`decode`](Self::decode) for callers that add no more schemas: the lenient modes treat a message with an
    /// unknown schema id as malformed.
    pub fn decode_cached(&mut self, messages: &mut Messages) -> Result<()> {
        loop {
            match self.decode(messages).map_err(|error| (error.kind(), error)) {
                Err((ErrorKind::UnknownSchema(id), _)) if self.catalog.options.mode != Mode::FailFast => {
                    self.reject_schema(id)
                }
                outcome => return outcome.map_err(|(_, error)| error),
            }
        }
    }

    /// Decodes one payload or tombstone, even if the batch is full. Decoding blocks is several times faster.
    pub fn decode_message(&mut self, payload: Option<&[u8]>) -> Result<()> {
        if self.pending_batch.is_some() || !self.batch.metadata_fields().is_empty() {
            return Err(CodecError::config(
                "`decode_message` does not support metadata columns, and requires a flush after the output schema changes",
            ));
        }
        // Fast path for a valid Avro message without framing.
        if let (Some(payload), Some(Some(Program::Avro(program, _))), Framing::Bare) =
            (payload, self.versions.programs.last(), self.versions.framing)
            && self.versions.default_version.is_some()
            && payload.len() <= MAX_BYTES
        {
            let rows = self.batch.payload.len();
            if program.decode(payload, &mut self.batch.payload).is_ok() {
                self.record_consumed(payload.len());
                return Ok(());
            }
            self.batch.payload.truncate(rows);
        }
        match self.decode_one(Message { payload, key: None, version: None, origin: None })? {
            Outcome::BatchFull => {
                Err(CodecError::too_large().with_hint("flush the batch and retry").at_message(self.consumed_count))
            }
            _ => Ok(()),
        }
    }

    /// Adds the schema for `id`. If the output schema changes, the current batch becomes full and keeps its old schema.
    pub fn add_schema(&mut self, id: SchemaId, schema: WireSchema) -> Result<()> {
        let mut catalog = self.catalog.clone();
        catalog.rejected.remove(&id);
        catalog.skipped_ids.remove(&id);
        catalog.insert(Entry { id: Some(id), ..Entry::new(schema) });
        self.replace_catalog(catalog, SchemaEvolution::Evolving)
    }

    /// Declares that no schema exists for `id`, so that messages which reference it are malformed.
    pub fn reject_schema(&mut self, id: SchemaId) {
        self.catalog.rejected.insert(id);
    }

    /// On failure the decoder is unchanged.
    fn replace_catalog(&mut self, catalog: Catalog, evolution: SchemaEvolution) -> Result<()> {
        let mut next = Self::new(catalog, self.batch.metadata_fields().clone())?;
        if self.batch.has_unknown_column() {
            next.batch.add_unknown_column()?;
        }
        next.batch.unknown.conflict_count = self.conflict_count();
        if !next.batch.has_same_columns(&self.batch) {
            if evolution == SchemaEvolution::Fixed && next.batch.schema.fields() != self.batch.schema.fields() {
                return Err(create_schema_changed_error(&self.batch.schema, &next.batch.schema));
            }
            self.pending_batch = self.flush()?;
            self.batch = next.batch;
        }
        (self.catalog, self.versions, self.is_reusable) = (next.catalog, next.versions, false);
        self.has_new_schemas = true;
        Ok(())
    }

    /// Decodes one tile. From where that fails, or if it is not possible, decodes row by row up to the first malformed
    /// message.
    fn decode_next_tile(&mut self, messages: &mut Messages) -> Result<()> {
        let (count, is_tile_failure) =
            if self.versions.supports_tiles && self.row_by_row_count == 0 && messages.len() > 1 {
                match self.decode_tile(messages) {
                    TileOutcome::Decoded => return Ok(()),
                    _ if self.is_full() => return Ok(()),
                    TileOutcome::TooShort => (1, false),
                    TileOutcome::StoppedAtMessage => (1, self.tiler.is_failing()),
                    TileOutcome::Failed(count) => (count, true),
                }
            } else {
                (std::mem::take(&mut self.row_by_row_count).max(1), false)
            };
        for _ in 0..count.min(messages.len()) {
            let index = messages.position;
            let outcome = self.decode_one(Message::from_block(messages, index))?;
            messages.position += usize::from(outcome != Outcome::BatchFull);
            if matches!(outcome, Outcome::Skipped | Outcome::Malformed { has_row: false }) {
                self.skipped_indexes.push(index);
            }
            if matches!(outcome, Outcome::Malformed { .. }) || self.is_full() {
                return Ok(());
            }
        }
        self.row_by_row_count = if is_tile_failure { 1024 } else { 0 };
        Ok(())
    }

    fn decode_tile(&mut self, messages: &mut Messages) -> TileOutcome {
        let tombstones = self.catalog.options.tombstones;
        let rows = self.batch.payload.len();
        // The tombstone of a key-value pair has a key to decode.
        let accepts_null = !self.versions.has_pairs && (self.batch.accepts_null || tombstones != Tombstones::Fail);
        let (mut count, bytes) = self.tiler.next_tile(
            messages,
            &self.versions,
            self.batch.remaining_capacity().min(messages.count_before_framing_error()),
            self.batch.max_bytes(),
            accepts_null,
        );
        if count < 2 {
            return TileOutcome::TooShort;
        }
        self.tiler.skipped_indexes.clear();
        if self.versions.has_skipped_types {
            self.tiler.remove_skipped_types();
        }
        if let Some(grouping) = &mut self.versions.grouping {
            grouping.sort(&mut self.tiler.bodies, self.versions.programs.len());
        }
        let is_sorted = self.versions.grouping.as_ref().is_some_and(Grouping::is_sorting);
        let accepts_placeholders =
            self.catalog.options.mode != Mode::FailFast && !is_sorted && self.tiler.bodies.len() == count;
        let data = &messages.data[bytes.start..];
        let tile = Tile {
            data: Padded::new(data, bytes.len(), &mut self.tiler.padding),
            bodies: &self.tiler.bodies,
            keys: messages.keys.as_ref().map(|array| Keys { array, first_index: messages.position }),
            placeholders: accepts_placeholders.then_some(&self.tiler.placeholders),
        };
        let body_count = self.versions.decode_tile(&tile, &mut self.batch.payload, &mut self.batch.unknown);
        let outcome = match body_count.map(|count| self.replace_placeholders(messages, rows, count)) {
            Some(body_count) if body_count == self.tiler.bodies.len() => TileOutcome::Decoded,
            Some(body_count) if !is_sorted => {
                count = self.tiler.truncate(body_count);
                TileOutcome::StoppedAtMessage
            }
            _ => {
                self.tiler.record_outcome(0, true);
                self.batch.truncate(rows);
                return TileOutcome::Failed(count);
            }
        };
        self.tiler.record_outcome(count, outcome != TileOutcome::Decoded);
        let skipped = &self.tiler.skipped_indexes;
        self.skipped_indexes.extend(skipped.iter().map(|index| messages.position + index));
        let row_count = count - skipped.len();
        if self.tiler.bodies.len() < row_count {
            let nulls = (0..count).filter(|index| messages.range(messages.position + index).is_none());
            if tombstones == Tombstones::Skip {
                self.skipped_indexes.extend(nulls.map(|index| messages.position + index));
            } else {
                self.batch.payload.scatter_last(&self.tiler.row_indexes, row_count);
                self.batch.unknown.scatter(rows, &self.tiler.row_indexes);
                for index in nulls {
                    self.batch.mark_tombstone(rows + index - skipped.partition_point(|&other| other < index));
                }
            }
        }
        if let Some(permutation @ [_, ..]) = self.versions.grouping.as_ref().map(Grouping::permutation) {
            let has_tombstones = self.batch.payload.len() - rows > permutation.len();
            let row_indexes = &self.tiler.row_indexes;
            let row = |body: u32| rows as u32 + if has_tombstones { row_indexes[body as usize] } else { body };
            self.batch.record_permutation((0..).zip(permutation).map(|(body, &to)| (row(body), row(to))));
        }
        messages.position += count;
        self.consumed_count += count as u64;
        self.batch.check_size();
        outcome
    }
}

#[derive(Clone, Copy, PartialEq)]
enum TileOutcome {
    Decoded,
    /// The next message cannot be part of a tile.
    TooShort,
    /// The messages before the next one were decoded.
    StoppedAtMessage,
    /// One of this many messages failed, and none was consumed.
    Failed(usize),
}

/// Describes the first column in which `required` differs from `current`.
#[cold]
fn create_schema_changed_error(current: &Schema, required: &Schema) -> CodecError {
    let mut difference = "the set or order of fields differs".to_owned();
    for field in required.fields() {
        let name = field.name();
        difference = match current.fields().find(name) {
            None => format!("field `{name}` is missing"),
            Some((_, existing)) if existing.data_type() != field.data_type() => {
                format!("field `{name}` is {}, but must be {}", existing.data_type(), field.data_type())
            }
            Some((_, existing)) if field.is_nullable() && !existing.is_nullable() => {
                format!("field `{name}` must be nullable")
            }
            Some(_) => continue,
        };
        break;
    }
    CodecError::new(
        ErrorKind::SchemaChanged,
        format_args!("the writer schema is incompatible with the output schema: {difference}"),
    )
}
