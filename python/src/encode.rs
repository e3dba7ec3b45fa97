//! Encodes rows as in-memory messages.

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use colstream_codec::{Encoder, Framing, SchemaId, UnknownFields};
use colstream_files::encode_in_parallel;
use colstream_schema::{Options, SchemaStorage, TableOptions, WireSchema};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3_arrow::input::AnyRecordBatch;

use crate::{
    OptionPairs, arrow,
    blocking::{create_signal_stop, run_without_gil},
    error::Result,
    schema::{Schema, derive_schema},
};

/// The size of the rows that are encoded together, between two checks for a signal.
const STEP_BYTES: usize = 64 << 20;

/// A parsed schema and options, which Python caches between calls.
#[pyclass(frozen, module = "colstream._native")]
pub(crate) struct MessageEncoder {
    schema: Option<WireSchema>,
    format: Option<String>,
    framing: Framing,
    id: Option<SchemaId>,
    unknown_fields: UnknownFields,
    /// The columns and the encoder of the last call.
    cached_encoder: Mutex<Option<(SchemaRef, Encoder)>>,
}

#[pymethods]
impl MessageEncoder {
    #[new]
    fn new(schema: Option<&Schema>, format: Option<String>, options: OptionPairs) -> Result<Self> {
        let mut options = Options::from_iter(options);
        let framing = options.take_choice("framing", &Framing::NAMES)?.unwrap_or_default();
        let id = options.take_number::<u32>("schemaId")?.map(|id| SchemaId::Number(id.into()));
        let table = TableOptions::from_options(&mut options)?;
        let unknown_fields = UnknownFields::from_options(&mut options)?;
        options.finish()?;
        let schema = schema.map(|schema| schema.0.with_options(&table)).transpose()?;
        Ok(Self { schema, format, framing, id, unknown_fields, cached_encoder: Mutex::default() })
    }

    fn encode<'py>(&self, py: Python<'py>, data: AnyRecordBatch) -> Result<Bound<'py, PyAny>> {
        let mut rows = data.into_reader()?;
        let chunks = run_without_gil(py, || {
            let columns = rows.schema();
            let mut encoder = self.take_encoder(&columns)?;
            let (mut chunks, mut has_metadata) = (Vec::new(), false);
            let stop = create_signal_stop();
            let mut is_done = false;
            while !is_done && !stop.is_set() {
                let (mut batches, mut size) = (Vec::new(), 0);
                while size < STEP_BYTES && !is_done {
                    let batch = rows.next().transpose()?;
                    size += batch.as_ref().map_or(0, RecordBatch::get_array_memory_size);
                    is_done = batch.is_none() || stop.is_set();
                    batches.extend(batch);
                }
                for messages in encode_in_parallel(&mut encoder, &batches)? {
                    has_metadata |= !messages.metadata.is_empty();
                    chunks.push(messages.payloads);
                }
            }
            if has_metadata {
                tracing::warn!("`encode` returns only payloads; the keys and other metadata of the rows were omitted");
            }
            encoder.reset();
            *self.cached_encoder.lock() = Some((columns, encoder));
            Ok(chunks)
        })?;
        Ok(arrow::create_message_column(py, &chunks)?)
    }
}

impl MessageEncoder {
    fn take_encoder(&self, columns: &SchemaRef) -> Result<Encoder> {
        let cached = self.cached_encoder.lock().take();
        if let Some((_, encoder)) = cached.filter(|(cached, _)| self.schema.is_some() || cached == columns) {
            return Ok(encoder);
        }
        let storage = if WireSchema::is_inferred(columns) { SchemaStorage::None } else { SchemaStorage::File };
        let schema = self.schema.clone().map_or_else(|| derive_schema(columns, self.format.as_deref(), storage), Ok)?;
        Ok(Encoder::for_schemas(&[(self.id, schema)], self.framing)?.with_unknown_fields(self.unknown_fields))
    }
}
