//! Decodes in-memory messages into rows.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, LargeBinaryArray, RecordBatch, builder::LargeBinaryBuilder};
use arrow_schema::{DataType, Field, Fields};
use colstream_codec::{DecodeOptions, Decoder, DecoderBuilder, DeframeOptions, Deframer, Messages, SchemaId};
use colstream_files::{ParallelDecoder, Schemas};
use colstream_schema::Options;
use parking_lot::Mutex;
use pyo3::{
    exceptions::PyTypeError,
    intern,
    prelude::*,
    types::{PyBytes, PyString},
};
use pyo3_arrow::input::AnyArray;

use crate::{
    OptionPairs,
    arrow::TableFactory,
    blocking::{create_signal_stop, run_without_gil},
    error::Result,
    schema::Schema,
};

/// The block size for copied messages: small enough for the allocator to reuse freed memory.
const BLOCK_BYTES: usize = 1 << 20;
const MAX_CACHED_DECODER_BYTES: usize = 2 << 20;

/// Parsed schemas and options, which Python caches between calls.
#[pyclass(frozen, module = "colstream._native")]
pub(crate) struct MessageDecoder {
    schemas: Schemas,
    options: DecodeOptions,
    spark_column: Option<String>,
    /// The decoder of the last call, unless its output exceeded [`MAX_CACHED_DECODER_BYTES`].
    cached_decoder: Mutex<Option<Decoder>>,
    tables: TableFactory,
}

#[pymethods]
impl MessageDecoder {
    /// If `spark_column` is set, the value is decoded into that one column, and `__row` is the index of each row's message.
    #[new]
    fn new(
        writers: Vec<(Option<String>, PyRef<'_, Schema>)>,
        reader: Option<&Schema>,
        options: OptionPairs,
        spark_column: Option<String>,
    ) -> Result<Self> {
        let mut schemas = Schemas::default();
        for (id, schema) in &writers {
            schemas.writers.push((id.as_deref().and_then(SchemaId::parse), schema.0.clone()));
        }
        schemas.reader = reader.map(|reader| reader.0.clone());
        let mut raw_options = Options::from_iter(options);
        schemas.deframing = DeframeOptions::from_options(&mut raw_options)?;
        let mut options = DecodeOptions::from_options(&mut raw_options)?;
        options.message = raw_options.take("message");
        options.uses_latest_as_reader = raw_options.take_choice("readerSchema", &[("latest", ())])?.is_some();
        raw_options.finish()?;
        if spark_column.is_some() && schemas.deframing.as_ref().is_some_and(DeframeOptions::may_have_several_values) {
            let message =
                "this `framing` can give several rows for a message, so only a read from a topic supports it on Spark";
            return Err(colstream::Error::new(colstream::ErrorKind::InvalidOption, message).into());
        }
        Ok(Self { schemas, options, spark_column, cached_decoder: Mutex::default(), tables: TableFactory::default() })
    }

    fn decode<'py>(&self, messages: &Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
        let py = messages.py();
        let columns = extract_binary_columns(messages)?;
        let (schema, batches) = run_without_gil(py, || {
            let blocks = columns.iter().map(|column| Messages::from_column(column));
            let blocks = blocks.collect::<colstream_codec::Result<Vec<_>>>()?.concat();
            let blocks = if self.spark_column.is_some() { add_row_indexes(blocks)? } else { blocks };
            let (decoder, batches) = self.decode_blocks(blocks)?;
            if decoder.dropped_count() > 0 {
                tracing::warn!("dropped {} malformed messages", decoder.dropped_count());
            }
            let schema = decoder.schema();
            if batches.iter().map(RecordBatch::get_array_memory_size).sum::<usize>() <= MAX_CACHED_DECODER_BYTES {
                *self.cached_decoder.lock() = Some(decoder);
            }
            if self.spark_column.is_none() {
                return Ok((schema, batches));
            }
            Ok((
                colstream_spark::cast_schema(&schema)?,
                batches.iter().map(colstream_spark::cast_batch).collect::<colstream::Result<_>>()?,
            ))
        })?;
        Ok(self.tables.create_table(py, &schema, batches)?)
    }
}

impl MessageDecoder {
    /// Replaces `blocks` with their values, and returns a builder with the configured and the embedded schemas.
    fn deframe_blocks(&self, blocks: &mut Vec<Messages>, options: DeframeOptions) -> Result<DecoderBuilder> {
        let mut deframer = Deframer::new(options);
        let stop = create_signal_stop();
        for mut block in std::mem::take(blocks) {
            while !block.is_empty() && !stop.is_set() {
                blocks.push(deframer.deframe_with_schemas(&mut block, &self.schemas.writers)?);
            }
        }
        let builder = self
            .schemas
            .create_decoder_builder(self.options.clone())
            .with_embedded_schemas(deframer.embedded_schemas());
        match blocks.iter().find_map(|block| block.get_framing_error(0)) {
            Some(error) if self.schemas.are_embedded() && builder.needs_sample() => Err(error.clone().into()),
            _ => Ok(builder),
        }
    }

    fn decode_blocks(&self, mut blocks: Vec<Messages>) -> Result<(Decoder, Vec<RecordBatch>)> {
        let deframed =
            self.schemas.deframing.clone().map(|options| self.deframe_blocks(&mut blocks, options)).transpose()?;
        let cached_decoder = self.cached_decoder.lock().take().filter(|_| !self.schemas.are_embedded());
        let mut decoder = if let Some(decoder) = cached_decoder.and_then(|decoder| decoder.reuse_for(&blocks)) {
            decoder
        } else {
            let mut builder = deframed.unwrap_or_else(|| self.schemas.create_decoder_builder(self.options.clone()));
            if let Some(name) = &self.spark_column {
                // Spark requires the schema before any message is read.
                builder = builder.with_one_column(name).with_metadata(create_row_index_fields()).with_unknown_column();
            }
            if let Some(mut decoder) = builder.build_speculatively(&blocks)
                && let Ok(batches) = self.decode_all(&mut decoder, blocks.clone(), Decoder::has_unknown_column)
                && !decoder.has_unknown_column()
            {
                return Ok((decoder, batches));
            }
            builder.build_for(&blocks)?
        };
        let batches = self.decode_all(&mut decoder, blocks, |_| false)?;
        Ok((decoder, batches))
    }

    /// Decodes until the blocks end, Python is interrupted, or `should_stop` returns true.
    fn decode_all(
        &self,
        decoder: &mut Decoder,
        mut blocks: Vec<Messages>,
        should_stop: fn(&Decoder) -> bool,
    ) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        let stop = create_signal_stop();
        // Spark runs one task on each core.
        let mut parallel =
            if self.spark_column.is_some() { ParallelDecoder::with_threads(1) } else { ParallelDecoder::default() };
        let mut blocks: Vec<_> = blocks.iter_mut().collect();
        let mut remaining = &mut blocks[..];
        while !remaining.is_empty() && !stop.is_set() && !should_stop(decoder) {
            let batch_count = batches.len();
            batches.extend(parallel.decode(decoder, remaining));
            if batches.len() == batch_count {
                for block in &mut *remaining {
                    decoder.decode_cached(block)?;
                    if !block.is_empty() {
                        break;
                    }
                }
                batches.extend(decoder.flush()?);
            }
            let consumed_count = remaining.iter().take_while(|block| block.is_empty()).count();
            remaining = &mut remaining[consumed_count..];
        }
        batches.extend(decoder.flush()?);
        Ok(batches.into_iter().map(|batch| decoder.conform(batch)).collect::<colstream_codec::Result<_>>()?)
    }
}

/// Converts `messages` to binary arrays. Arrow arrays are not copied.
fn extract_binary_columns(messages: &Bound<'_, PyAny>) -> Result<Vec<ArrayRef>> {
    let py = messages.py();
    if messages.hasattr(intern!(py, "__arrow_c_array__"))? || messages.hasattr(intern!(py, "__arrow_c_stream__"))? {
        return Ok(messages.extract::<AnyArray>()?.into_reader()?.collect::<std::result::Result<_, _>>()?);
    }
    if messages.is_instance_of::<PyBytes>() || messages.is_instance_of::<PyString>() {
        return Err(PyTypeError::new_err(
            "`messages` must be an iterable of messages, not one message; wrap it in a list",
        )
        .into());
    }
    let mut blocks = Vec::<ArrayRef>::new();
    let mut block = LargeBinaryBuilder::new();
    for (index, message) in messages.try_iter()?.enumerate() {
        let message = message?;
        if let Ok(bytes) = message.cast::<PyBytes>() {
            block.append_value(bytes.as_bytes());
        } else if message.is_none() {
            block.append_null();
        } else if let Ok(text) = message.cast::<PyString>() {
            block.append_value(text.to_str()?);
        } else {
            let view = pyo3::types::PyMemoryView::from(&message).map_err(|_| {
                PyTypeError::new_err(format!("message {index} is {}; expected bytes, str or None", message.get_type()))
            })?;
            block.append_value(view.call_method0("tobytes")?.extract::<&[u8]>().map_err(PyErr::from)?);
        }
        if block.values_slice().len() >= BLOCK_BYTES {
            let full: LargeBinaryArray = block.finish();
            block = LargeBinaryBuilder::with_capacity(arrow_array::Array::len(&full) * 9 / 8, BLOCK_BYTES * 9 / 8);
            blocks.push(Arc::new(full));
        }
    }
    blocks.push(Arc::new(block.finish()));
    Ok(blocks)
}

fn create_row_index_fields() -> Fields {
    vec![Field::new("__row", DataType::Int64, false)].into()
}

fn add_row_indexes(blocks: Vec<Messages>) -> Result<Vec<Messages>> {
    let schema = Arc::new(arrow_schema::Schema::new(create_row_index_fields()));
    let mut indexes = 0..;
    let add_indexes = |block: Messages| {
        let rows = Int64Array::from_iter_values(indexes.by_ref().take(block.len()));
        Ok(block.with_metadata(RecordBatch::try_new(schema.clone(), vec![Arc::new(rows)])?)?)
    };
    blocks.into_iter().map(add_indexes).collect()
}
