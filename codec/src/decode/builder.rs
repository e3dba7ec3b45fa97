//! The decoder builder.

use arrow_schema::Fields;
use colstream_schema::{JsonSchema, Table, TypeIdentity, VersionUsage, WireSchema};

use super::{
    Cdc, DecodeOptions, Decoder, Mode, SchemaInference, Tombstones,
    catalog::{Catalog, Entry},
};
use crate::{
    Framing, JsonLayout, Messages, Result, SchemaEvolution, SchemaId, UnknownFields, json::Dialect, unknown::Scope,
};

/// The number of messages inspected to detect the framing when the schema is known.
const FRAMING_SAMPLE: usize = 16;
const SPECULATIVE_SAMPLE: usize = 2048;

/// Configures a [`Decoder`]. It requires a schema, or a sample of JSON messages to infer one from.
///
/// ```
/// use colstream_codec::{Decoder, Mode, schema::WireSchema};
///
/// let schema = WireSchema::parse(
///     r#"{"type":"record","name":"Order","fields":[{"name":"id","type":"long"},{"name":"note","type":"string"}]}"#,
///     None,
/// )?;
/// let decoder = Decoder::builder().with_schema(schema).with_columns(["id"]).with_mode(Mode::Permissive).build()?;
/// assert_eq!(decoder.schema().field(0).name(), "id");
/// assert_eq!(decoder.schema().field(1).name(), "__error");
/// # Ok::<(), colstream_codec::CodecError>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct DecoderBuilder {
    catalog: Catalog,
    metadata: Fields,
    inference: SchemaInference,
    layout: JsonLayout,
    evolution: SchemaEvolution,
}

impl std::fmt::Debug for DecoderBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DecoderBuilder")
            .field("options", &self.catalog.options)
            .field("schema_count", &self.catalog.entries.len())
            .field("has_reader_schema", &self.catalog.reader.is_some())
            .field("metadata", &self.metadata)
            .field("layout", &self.layout)
            .field("evolution", &self.evolution)
            .finish_non_exhaustive()
    }
}

impl DecoderBuilder {
    /// Replaces all options.
    pub fn with_options(mut self, options: DecodeOptions) -> Self {
        if options.cdc.is_some() {
            self.layout = JsonLayout::ChangeEvents;
        }
        self.catalog.options = options;
        self
    }

    /// Adds a schema without an id. With Confluent framing, it binds to the first unregistered id that it decodes.
    pub fn with_schema(mut self, schema: WireSchema) -> Self {
        self.catalog.entries.push(Entry::new(schema));
        self
    }

    /// Adds the schema for `id`. Numeric ids are ordered by value, and other ids by insertion; the last is the latest
    /// version.
    pub fn with_version(mut self, id: SchemaId, schema: WireSchema) -> Self {
        self.catalog.insert(Entry { id: Some(id), ..Entry::new(schema) });
        self
    }

    /// Adds the schema for `id` as the latest version, regardless of the id. Errors refer to it as `label`.
    pub fn with_later_version(mut self, id: SchemaId, label: String, schema: WireSchema) -> Self {
        self.catalog.entries.push(Entry { id: Some(id), label: Some(label), ..Entry::new(schema) });
        self
    }

    /// Declares whether messages reference the version `id`, which was added before. By default they do.
    pub fn with_usage(mut self, id: SchemaId, usage: VersionUsage) -> Self {
        for entry in self.catalog.entries.iter_mut().filter(|entry| entry.id == Some(id)) {
            entry.usage = usage;
        }
        self
    }

    /// Decodes only the messages of the record type `name`, which is its full name or a suffix of it, and skips the
    /// others. Without it, unrelated types give the column `__type` and one nullable struct each.
    pub fn with_message(mut self, name: impl Into<String>) -> Self {
        self.catalog.options.message = Some(name.into());
        self
    }

    /// Sets the rule by which records with different names are versions of one type.
    pub fn with_type_identity(mut self, identity: TypeIdentity) -> Self {
        self.catalog.identity = identity;
        self
    }

    /// Decodes the whole value into one nullable column `name`, even if it is a record. The `columns` option then
    /// selects paths within that column.
    pub fn with_one_column(mut self, name: impl Into<String>) -> Self {
        self.catalog.one_column = Some(name.into());
        self.layout = JsonLayout::OneColumn;
        self
    }

    /// Sets the output schema. The default is the latest version plus the fields that only earlier versions have.
    pub fn with_reader_schema(mut self, schema: WireSchema) -> Self {
        self.catalog.reader = Some(schema);
        self
    }

    /// Selects the columns to decode. A nested field is written as `a.b`.
    pub fn with_columns<S: Into<String>>(mut self, paths: impl IntoIterator<Item = S>) -> Self {
        self.catalog.options.columns = Some(paths.into_iter().map(Into::into).collect());
        self
    }

    /// Sets the framing of the messages.
    pub fn with_framing(mut self, framing: Framing) -> Self {
        self.catalog.options.framing = framing;
        self
    }

    /// Sets how malformed messages are handled.
    pub fn with_mode(mut self, mode: Mode) -> Self {
        self.catalog.options.mode = mode;
        self
    }

    /// Sets how messages with a null value are handled.
    pub fn with_tombstones(mut self, tombstones: Tombstones) -> Self {
        self.catalog.options.tombstones = tombstones;
        self
    }

    /// Flattens change events into rows, as [`DecodeOptions::set_cdc`] describes. Call it before adding a sample.
    pub fn with_cdc(self, cdc: Cdc) -> Self {
        let mut options = self.catalog.options.clone();
        options.set_cdc(cdc);
        self.with_options(options)
    }

    /// Sets how JSON keys and Protobuf fields that the schema does not declare are handled.
    pub fn with_unknown_fields(mut self, unknown_fields: UnknownFields) -> Self {
        self.catalog.options.unknown_fields = unknown_fields;
        self
    }

    /// Includes the `__unknown` column from the first batch on, if the format and the options can produce unknown
    /// fields.
    ///
    /// By default, the column is added to the first batch that has an unknown field.
    pub fn with_unknown_column(mut self) -> Self {
        self.catalog.has_unknown_column = true;
        self
    }

    /// Declares that the messages are keys, so that their paths in `__unknown` start with `__key`.
    pub fn for_keys(mut self) -> Self {
        self.catalog.scope = Scope::Key;
        self
    }

    /// Appends these columns after the payload columns. Every block must supply them with [`Messages::with_metadata`].
    pub fn with_metadata(self, metadata: Fields) -> Self {
        Self { metadata, ..self }
    }

    /// Adds sample messages, from which it infers the schemas in Connect envelopes, a schema for schemaless JSON, and
    /// the Protobuf message types in Confluent's message indexes. It can be called repeatedly.
    pub fn with_sample(mut self, messages: &Messages) -> Self {
        if self.needs_message_types() {
            messages.iter().flatten().for_each(|message| self.inference.observe_message_type(message));
        } else if self.infers_types() {
            self.inference.observe(messages.iter().flatten(), self.layout);
        } else if self.catalog.entries.iter().all(|entry| matches!(entry.schema, WireSchema::Json(_))) {
            self.inference.observe_framing(messages.iter().flatten());
        }
        self
    }

    /// Uses an existing inference result instead of a sample.
    pub fn with_inference(self, inference: SchemaInference, evolution: SchemaEvolution) -> Self {
        Self { inference, evolution, ..self }
    }

    /// Declares that the sample consists of rows, for [`for_inferred_rows`](Self::for_inferred_rows).
    pub fn with_row_sample(self) -> Self {
        Self { layout: JsonLayout::Rows, ..self }
    }

    /// Returns true if the output schema depends on the sample: no writer schema was added, or the messages select
    /// among the types of a Protobuf file.
    pub fn needs_sample(&self) -> bool {
        self.catalog.entries.is_empty() || self.needs_message_types()
    }

    #[cfg_attr(not(feature = "protobuf"), allow(clippy::unused_self, reason = "only Protobuf has message types"))]
    fn needs_message_types(&self) -> bool {
        #[cfg(feature = "protobuf")]
        return self.catalog.needs_message_types();
        #[cfg(not(feature = "protobuf"))]
        false
    }

    fn infers_types(&self) -> bool {
        self.catalog.entries.is_empty() && self.catalog.reader.is_none()
    }

    /// Decodes JSON objects that are rows of `table`, as a [`JsonRowWriter`](crate::JsonRowWriter) writes them.
    ///
    /// An undeclared key is an error.
    pub fn for_rows(mut self, table: &Table) -> Result<Self> {
        let schema = WireSchema::Json(JsonSchema::for_rows(table)?);
        self.catalog
            .entries
            .push(Entry { dialect: Dialect { is_rows: true, ..Dialect::default() }, ..Entry::new(schema) });
        self.catalog.options.table = table.options().clone();
        Ok(self)
    }

    /// Decodes rows whose columns are the keys of the sampled objects. Columns in `declared` use its types, and the
    /// types of the others are inferred.
    pub fn for_inferred_rows(self, declared: &Table) -> Result<Self> {
        let mut inferred = self.inference.to_schema(JsonLayout::Rows, SchemaEvolution::Fixed);
        inferred.declared = declared.columns().iter().map(|column| column.name.clone()).collect();
        let mut builder = self.for_rows(&Table::from_fields(inferred.to_fields())?.with_types_from(declared))?;
        builder.catalog.entries.iter_mut().for_each(|entry| entry.inferred = Some(inferred.clone()));
        Ok(builder)
    }

    /// Validates the schemas against each other and the options, and builds the decoder.
    pub fn build(mut self) -> Result<Decoder> {
        let is_named = |entry: &Entry| match &entry.schema {
            #[cfg(feature = "protobuf")]
            WireSchema::Protobuf(schema) if !schema.is_named() && self.catalog.options.message.is_none() => false,
            _ => entry.id.is_some(),
        };
        let entries = &self.catalog.entries;
        let framing = self.catalog.options.framing;
        let is_configured = !entries.is_empty() && (framing == Framing::Bare || entries.iter().all(is_named));
        self.inference.complete_catalog(&mut self.catalog, self.layout, self.evolution)?;
        let is_reusable = is_configured && self.catalog.options.framing != Framing::Connect;
        Ok(Decoder { is_reusable, ..Decoder::new(self.catalog, self.metadata)? })
    }

    /// Builds a decoder for schemaless JSON from only the first messages, which avoids an inference pass over the rest.
    ///
    /// It produces the same rows as [`build_for`](Self::build_for) unless decoding fails or adds `__unknown`, in which
    /// case the caller must restart with `build_for`. Returns `None` if a difference could go undetected.
    pub fn build_speculatively(&self, blocks: &[Messages]) -> Option<Decoder> {
        let options = &self.catalog.options;
        if !self.infers_types() || options.unknown_fields != UnknownFields::Keep || options.columns.is_some() {
            return None;
        }
        let mut builder = self.clone();
        builder
            .inference
            .observe(blocks.iter().flat_map(Messages::iter).flatten().take(SPECULATIVE_SAMPLE), self.layout);
        if builder.inference.has_envelopes() || builder.inference.has_empty_objects() {
            return None;
        }
        builder.build().ok()
    }

    /// Builds a decoder for `blocks`, using them as the sample if one is needed.
    pub fn build_for(mut self, blocks: &[Messages]) -> Result<Decoder> {
        if self.needs_sample() {
            self = blocks.iter().fold(self, Self::with_sample);
        } else if self.catalog.entries.iter().all(|entry| matches!(entry.schema, WireSchema::Json(_))) {
            self.inference.observe_framing(blocks.iter().flat_map(Messages::iter).flatten().take(FRAMING_SAMPLE));
        }
        self.build()
    }
}

impl Decoder {
    /// Resets a flushed decoder for reuse, if it is equivalent to what [`DecoderBuilder::build_for`] returns for
    /// `blocks`.
    ///
    /// Building a decoder is much slower than decoding a few messages.
    pub fn reuse_for(mut self, blocks: &[Messages]) -> Option<Self> {
        let mut sample = SchemaInference::default();
        if self.catalog.entries.iter().any(|entry| matches!(entry.schema, WireSchema::Json(_))) {
            sample.observe_framing(blocks.iter().flat_map(Messages::iter).flatten().take(FRAMING_SAMPLE));
        }
        (self.consumed_count, self.dropped_count) = (0, 0);
        let had_unknown_column = self.catalog.has_unknown_column && self.catalog.keeps_unknown_fields();
        (self.is_reusable
            && !self.has_buffered_rows()
            && self.batch.has_unknown_column() == had_unknown_column
            && !sample.has_envelopes())
        .then_some(self)
    }
}
