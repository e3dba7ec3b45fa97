//! Decodes a file of messages into record batches.

use std::collections::VecDeque;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use colstream_codec::{
    CodecError, DecodeOptions, Decoder, DecoderBuilder, DeframeOptions, ErrorKind, Layer, Messages, SchemaId,
};
use colstream_schema::{Format, WireSchema};

use crate::{
    FileError, FileErrorKind, Input, MessageReader, ParallelDecoder, Result,
    error::{ClassifiedError, InFile},
    parallel,
    sample::{Block, Sample, SampleSize, measure_block, read_block, read_blocks},
};

/// The maximum size of the batches that are buffered while it is undecided whether the schema needs `__unknown`.
const MAX_DECODED_AHEAD: usize = 128 << 20;

/// The schemas used to decode the messages of a file.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Schemas {
    /// The writer schemas, oldest first, each with an optional id.
    pub writers: Vec<(Option<SchemaId>, WireSchema)>,
    /// The reader schema, which determines the output schema.
    pub reader: Option<WireSchema>,
    /// The message format. It is used only if `writers` is empty.
    pub format: Option<Format>,
    /// The outer framing, which may identify or contain the writer schema of each message.
    pub deframing: Option<DeframeOptions>,
}

impl Schemas {
    /// Adds a writer schema, as the newest version.
    #[must_use]
    pub fn with_writer(mut self, id: Option<SchemaId>, schema: WireSchema) -> Self {
        self.writers.push((id, schema));
        self
    }

    /// Sets the message format.
    #[must_use]
    pub fn with_format(self, format: Format) -> Self {
        Self { format: Some(format), ..self }
    }

    /// Returns true if each message is an Avro container.
    pub fn are_embedded(&self) -> bool {
        self.deframing.as_ref().and_then(DeframeOptions::get_schema_layer) == Some(Layer::AvroContainer)
    }

    /// Returns a decoder builder configured with these schemas and `options`.
    pub fn create_decoder_builder(&self, options: DecodeOptions) -> DecoderBuilder {
        let mut builder = Decoder::builder().with_options(options);
        if let Some(schema) = &self.reader {
            builder = builder.with_reader_schema(schema.clone());
        }
        for (id, schema) in self.writers.iter().cloned() {
            builder = match id {
                Some(id) => builder.with_version(id, schema),
                None => builder.with_schema(schema),
            };
        }
        builder
    }
}

/// How much of a file is scanned before the first batch is returned, to determine the output schema.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lookahead {
    /// Only the first blocks. If a batch then fails or adds `__unknown`, the caller must retry with [`Self::Columns`].
    Speculative,
    /// Enough to infer the types of schemaless JSON. A later batch may add `__unknown`.
    Types,
    /// Enough to guarantee that all batches have the same schema.
    Columns,
}

/// An iterator of the record batches decoded from a message file, JSON lines or an Avro container.
///
/// The rows that precede a malformed message are returned before its error.
///
/// ```
/// use colstream_files::{DecodedFile, Input, SchemaLoader, Schemas, codec::DecodeOptions};
///
/// # let examples = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples");
/// let schema = SchemaLoader::default().load(&examples.join("orders.avsc"))?.schema;
/// let schemas = Schemas::default().with_writer(None, schema);
/// let input = Input::open(&examples.join("orders.bin"))?;
/// let batches = DecodedFile::open(input, &schemas, DecodeOptions::default())?.collect::<Result<Vec<_>, _>>()?;
/// assert_eq!(batches[0].num_rows(), 3);
/// # Ok::<(), colstream_files::FileError>(())
/// ```
pub struct DecodedFile {
    reader: MessageReader,
    decoder: Decoder,
    /// Blocks that are not yet decoded. Only the last can be an error.
    pending_blocks: VecDeque<Block>,
    /// Batches that were decoded ahead and are not yet returned.
    decoded: VecDeque<Result<RecordBatch>>,
    is_done: bool,
    is_speculative: bool,
    parallel: ParallelDecoder,
    /// The batches of the last parallel step that are not yet returned.
    parallel_batches: VecDeque<RecordBatch>,
}

impl DecodedFile {
    /// Opens `input` for decoding. `schemas` may be empty for an Avro container, which embeds its schema, and for JSON,
    /// whose schema is then read from Connect envelopes or inferred.
    pub fn open(input: Input, schemas: &Schemas, options: DecodeOptions) -> Result<Self> {
        Self::open_with_lookahead(input, schemas, options, Lookahead::Columns)
    }

    /// Like [`Self::open`], for a caller that can handle a schema change between batches.
    pub fn open_with_lookahead(
        input: Input,
        schemas: &Schemas,
        options: DecodeOptions,
        lookahead: Lookahead,
    ) -> Result<Self> {
        let inference_input = input.reopen();
        let search_input = input.reopen();
        let format = schemas
            .writers
            .first()
            .map_or(schemas.format.or(input.is_json_lines().then_some(Format::Json)), |(_, schema)| schema.format());
        let reader = MessageReader::open_deframed(input, format, schemas)?;
        let reject = |kind, message: &str| Err(FileError::new(reader.name(), ClassifiedError::new(kind, message)));
        let builder = match (reader.schema(), &schemas.writers[..]) {
            (Some(embedded), []) if format.is_none_or(|format| format == Format::Avro) => {
                schemas.create_decoder_builder(options).with_schema(WireSchema::Avro(embedded.clone()))
            }
            (None, []) if schemas.are_embedded() => {
                return Self::open_containers(reader, inference_input, schemas, options);
            }
            (embedded, _) if embedded.is_some() || schemas.are_embedded() => {
                return reject(
                    FileErrorKind::RedundantSchema,
                    "an Avro container embeds its writer schema, so no other writer schema or message format can be specified",
                );
            }
            (None, []) if format != Some(Format::Json) => {
                return reject(
                    FileErrorKind::MissingSchema,
                    "the file is not an Avro container, so a writer schema is required unless its messages are JSON",
                );
            }
            _ => schemas.create_decoder_builder(options),
        };
        let needs_all_messages = builder.needs_sample()
            || (lookahead == Lookahead::Columns && format != Some(Format::Avro) && format.is_some());
        let sample_size =
            if needs_all_messages && inference_input.is_none() { SampleSize::BufferedPipe } else { SampleSize::Head };
        let sample = Sample::read(reader, sample_size);
        if lookahead == Lookahead::Speculative
            && inference_input.is_some()
            && let Some(decoder) = builder.build_speculatively(&sample.get_blocks())
        {
            return Ok(Self { is_speculative: true, ..Self::new(sample, decoder) });
        }
        let builder = sample.add_to_builder(builder, inference_input, schemas)?;
        let decoder = builder.clone().build().in_file(sample.reader.name())?;
        let buffered_blocks = (sample.is_complete && !sample.reader.is_paused()).then(|| sample.get_blocks());
        let mut file = Self::new(sample, decoder);
        match lookahead {
            Lookahead::Types => {
                let first_batch = file.decode_batch();
                file.decoded.extend(first_batch);
            }
            Lookahead::Columns if file.decode_ahead() => {
                let decoder = builder.build().in_file(file.reader.name())?;
                let is_needed = match (buffered_blocks, search_input) {
                    (Some(blocks), _) => needs_unknown_column(decoder, blocks.into_iter()),
                    (None, Some(input)) => {
                        let mut reader = MessageReader::open_deframed(input?, format, schemas)?;
                        needs_unknown_column(decoder, std::iter::from_fn(|| reader.next_block().ok()?))
                    }
                    // A pipe cannot be scanned in advance, and a later message may need the column.
                    (None, None) => true,
                };
                if is_needed {
                    file.decoder.add_unknown_column().in_file(file.reader.name())?;
                }
            }
            Lookahead::Speculative | Lookahead::Columns => {}
        }
        Ok(file)
    }

    /// Opens a file whose messages are Avro containers. Their schemas are collected from `reopened_input`, a second
    /// handle to the same file, or else from a sample.
    fn open_containers(
        reader: MessageReader,
        reopened_input: Option<Result<Input>>,
        schemas: &Schemas,
        options: DecodeOptions,
    ) -> Result<Self> {
        let sample =
            Sample::read(reader, if reopened_input.is_some() { SampleSize::Head } else { SampleSize::BufferedPipe });
        let mut embedded = sample.reader.embedded_schemas().to_vec();
        if let Some(input) = reopened_input.filter(|_| !sample.is_complete) {
            let mut reader = MessageReader::open_deframed(input?, None, schemas)?;
            while let Ok(Some(_)) = reader.next_block() {}
            embedded = reader.embedded_schemas().to_vec();
        }
        let first_error = sample.get_blocks().iter().find_map(|block| block.get_framing_error(0).cloned());
        if let Some(error) = first_error.filter(|_| embedded.is_empty()) {
            return Err(error).in_file(sample.reader.name());
        }
        let decoder = schemas.create_decoder_builder(options).with_embedded_schemas(&embedded).build();
        let decoder = decoder.in_file(sample.reader.name())?;
        Ok(Self::new(sample, decoder))
    }

    /// Opens a text row file. Types are inferred from `reopened_input`, a second handle to the same file.
    /// `configure` is applied to the builder after sampling.
    pub(crate) fn open_rows(
        reader: MessageReader,
        reopened_input: Option<Result<Input>>,
        builder: DecoderBuilder,
        configure: impl FnOnce(DecoderBuilder) -> colstream_codec::Result<DecoderBuilder>,
    ) -> Result<Self> {
        let sample_size = if builder.needs_sample() && reopened_input.is_none() {
            SampleSize::BufferedPipe
        } else {
            SampleSize::Head
        };
        let sample = Sample::read(reader, sample_size);
        let builder = sample.add_to_builder(builder, reopened_input, &Schemas::default())?;
        let decoder = configure(builder).and_then(DecoderBuilder::build).in_file(sample.reader.name())?;
        Ok(Self::new(sample, decoder))
    }

    fn new(Sample { reader, blocks, .. }: Sample, decoder: Decoder) -> Self {
        Self {
            parallel: if reader.is_live() { ParallelDecoder::with_threads(1) } else { ParallelDecoder::default() },
            parallel_batches: VecDeque::new(),
            reader,
            decoder,
            pending_blocks: blocks,
            decoded: VecDeque::new(),
            is_done: false,
            is_speculative: false,
        }
    }

    /// Buffers batches until it is decided whether the schema needs `__unknown`. Returns true if it is still undecided.
    fn decode_ahead(&mut self) -> bool {
        let mut size = 0;
        while size < MAX_DECODED_AHEAD && self.decoder.may_add_unknown_column() {
            let Some(batch) = self.decode_batch() else { break };
            size += batch.as_ref().map_or(0, RecordBatch::get_array_memory_size);
            self.decoded.push_back(batch);
        }
        (size >= MAX_DECODED_AHEAD || self.reader.is_paused()) && !self.is_done && self.decoder.may_add_unknown_column()
    }

    /// Returns true if the schema was inferred from the first messages only, which may be the cause of an error.
    pub fn is_speculative(&self) -> bool {
        self.is_speculative
    }

    /// Returns the schema of the next batch.
    pub fn schema(&self) -> SchemaRef {
        self.decoder.schema()
    }

    /// Returns the number of malformed messages dropped so far.
    pub fn dropped_count(&self) -> u64 {
        self.decoder.dropped_count()
    }

    /// Decodes until the batch is full, other threads have decoded batches, or the file ends.
    fn fill_batch(&mut self) -> Result<()> {
        while !self.decoder.is_full() {
            if self.pending_blocks.is_empty() {
                self.decode_plain_lines()?;
                if self.decoder.is_full() || !self.parallel_batches.is_empty() {
                    break;
                }
            }
            let Some(block) = self.pending_blocks.pop_front().or_else(|| read_block(&mut self.reader)) else {
                return Ok(());
            };
            let (mut messages, lines) = block?;
            if let Err(error) = self.decoder.decode_cached(&mut messages) {
                return Err(FileError::new(
                    self.reader.name(),
                    locate_decode_error(error, lines.get(messages.position())),
                ));
            }
            if !messages.is_empty() {
                self.pending_blocks.push_front(Ok((messages, lines)));
            }
        }
        Ok(())
    }

    fn decode_plain_lines(&mut self) -> Result<()> {
        let mut result = Ok(Vec::new());
        self.reader.decode_plain_lines(|lines| {
            result = self.parallel.decode_lines(&mut self.decoder, lines);
            if result.as_ref().is_ok_and(Vec::is_empty) {
                self.decoder.decode_lines(lines);
            }
        })?;
        self.parallel_batches.extend(result.in_file(self.reader.name())?);
        Ok(())
    }

    /// Decodes as many pending blocks as possible on all threads, and reads the next ones meanwhile.
    fn decode_in_parallel(&mut self) -> Vec<RecordBatch> {
        let preferred_bytes = self.parallel.get_preferred_bytes();
        // A second step's worth of blocks is pending only if the last one consumed little.
        let is_read_needed = self.pending_blocks.iter().map(measure_block).sum::<usize>() < 2 * preferred_bytes
            && self.pending_blocks.back().is_none_or(Result::is_ok)
            && !self.reader.is_at_end();
        let mut blocks: Vec<_> = self.pending_blocks.iter_mut().flatten().map(|(messages, _)| messages).collect();
        let (reader, decoder) = (&mut self.reader, &mut self.decoder);
        let read_bytes = if is_read_needed { preferred_bytes } else { 0 };
        let (next_blocks, batches) = parallel::join(
            read_bytes > 0,
            || read_blocks(reader, read_bytes),
            || self.parallel.decode(decoder, &mut blocks),
        );
        self.pending_blocks.retain(|block| !matches!(block, Ok((messages, _)) if messages.is_empty()));
        self.pending_blocks.extend(next_blocks);
        batches
    }

    fn decode_batch(&mut self) -> Option<Result<RecordBatch>> {
        if self.is_done {
            return self.pending_blocks.pop_front()?.err().map(Err);
        }
        if self.parallel_batches.is_empty() && !self.reader.has_plain_lines() {
            self.parallel_batches = self.decode_in_parallel().into();
        }
        if let Some(batch) = self.parallel_batches.pop_front() {
            return Some(Ok(batch));
        }
        if let Err(error) = self.fill_batch() {
            self.is_done = true;
            self.pending_blocks = [Err(error)].into();
        }
        let batch = self.parallel_batches.pop_front().map(Ok);
        let batch = batch.or_else(|| self.decoder.flush().in_file(self.reader.name()).transpose());
        if batch.is_none() && self.is_done { self.decode_batch() } else { batch }
    }
}

/// Returns true if any message before the first error has unknown fields.
fn needs_unknown_column(mut decoder: Decoder, blocks: impl Iterator<Item = Messages>) -> bool {
    for mut block in blocks {
        while !block.is_empty() {
            let has_failed = decoder.decode_cached(&mut block).is_err();
            if decoder.flush().is_err() || has_failed || decoder.has_unknown_column() {
                return decoder.has_unknown_column();
            }
        }
    }
    false
}

fn locate_decode_error(error: CodecError, line_number: Option<&u64>) -> ClassifiedError {
    let kind = match error.kind() {
        ErrorKind::UnknownSchema(SchemaId::Number(id)) => FileErrorKind::UnknownSchemaId(id),
        _ => FileErrorKind::Other,
    };
    let message = match line_number {
        Some(line_number) => format!("line {line_number}: {}", error.reason()),
        None => error.to_string(),
    };
    ClassifiedError::new(kind, message).with_source(error)
}

impl Iterator for DecodedFile {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = self.decoded.pop_front().or_else(|| self.decode_batch())?;
        Some(batch.and_then(|batch| self.decoder.conform(batch).in_file(self.reader.name())))
    }
}

impl std::fmt::Debug for DecodedFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DecodedFile")
            .field("reader", &self.reader)
            .field("schema", &self.schema())
            .finish_non_exhaustive()
    }
}
