//! Encoding of record batches into messages.

mod binary;
mod coerce;
mod encoders;
mod event_rows;
mod event_schemas;
mod metadata;
mod payload;
mod retype;
pub(crate) mod row;
mod slots;
mod words;

use std::sync::Arc;

use apache_avro::{reader::datum::GenericDatumReader, types::Value};
use arrow_array::{Array, ArrayRef, LargeBinaryArray, RecordBatch};
use arrow_buffer::NullBuffer;
pub(crate) use binary::{
    BinaryProvider, BinaryValues, Frame, append_padding, create_binary_encoder, create_nested_values,
    create_raw_encoder, create_rendered_values,
};
pub(crate) use coerce::{CoercedColumn, CoercedValues, TypeCoercer, ValuePath, to_i32_offsets};
use colstream_schema::{KeyValueEncoding, WireSchema};
pub(crate) use encoders::{
    add_prefix, create_bounded_encoder, create_bracketed_encoder, create_fixed_width_encoder, create_sequence_encoder,
    create_union_encoder, create_varint_encoder,
};
pub use event_rows::{EventColumn, EventRows};
use event_schemas::EventSchemas;
pub use metadata::Metadata;
use payload::Payload;
use row::RowPlan;
pub(crate) use slots::{ColumnEncoder, SharedBytes, TileWriter, ValidityPrefix};

use crate::{
    CodecError, ErrorKind, Framing, Result, SchemaId, UnknownFields,
    column::BufferPool,
    raw::offsets,
    unknown::{Restorer, Scope},
};

/// Encodes rows as messages of one schema.
///
/// Columns are matched to fields by name. Validation is by value, not by type: any numeric or temporal value is
/// accepted if it converts losslessly. [`WireSchema::from_arrow`] derives a schema from the columns.
///
/// ```
/// use std::sync::Arc;
///
/// use colstream_codec::{
///     Encoder,
///     arrow_array::{ArrayRef, Int32Array, RecordBatch},
///     schema::WireSchema,
/// };
///
/// let schema = WireSchema::parse(r#"{"type":"record","name":"Order","fields":[{"name":"id","type":"long"}]}"#, None)?;
/// let batch = RecordBatch::try_from_iter([("id", Arc::new(Int32Array::from(vec![1, 2])) as ArrayRef)])?;
/// let encoded = Encoder::new(&schema)?.encode(&batch)?;
/// assert_eq!(encoded.payloads.value(1), [0x04]);
/// # Ok::<(), colstream_codec::CodecError>(())
/// ```
#[derive(Debug, Clone)]
pub struct Encoder {
    schema: WireSchema,
    prefix: Vec<u8>,
    is_confluent: bool,
    has_one_column: bool,
    unknown_fields: UnknownFields,
    scope: Scope,
    encoded_row_count: u64,
    /// Set if rows have several event types. It then replaces `schema` and `prefix`.
    event_schemas: Option<EventSchemas>,
    row_plan: RowPlan,
    pool: BufferPool,
}

/// The messages encoded from one batch.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Encoded {
    /// The payload of each message. A null payload is a tombstone.
    pub payloads: LargeBinaryArray,
    /// The keys, event times, topics and headers of the messages.
    pub metadata: Metadata,
}

impl Encoder {
    /// Creates an encoder for messages without framing.
    pub fn new(schema: &WireSchema) -> Result<Self> {
        let prefix = match schema {
            WireSchema::Avro(avro) => vec![0; avro.read_offset()],
            #[cfg(feature = "protobuf")]
            WireSchema::Protobuf(protobuf) => protobuf.check_message_selected().map(|()| Vec::new())?,
            _ => Vec::new(),
        };
        Ok(Self {
            schema: schema.clone(),
            prefix,
            is_confluent: false,
            has_one_column: false,
            unknown_fields: UnknownFields::Keep,
            scope: Scope::Value,
            encoded_row_count: 0,
            event_schemas: None,
            row_plan: RowPlan::default(),
            pool: BufferPool::default(),
        })
    }

    /// Prefixes each message with `id`, using Confluent framing for a number or a GUID and single-object framing for a
    /// fingerprint.
    pub fn with_id(self, id: SchemaId) -> Result<Self> {
        let is_confluent = !matches!(id, SchemaId::Fingerprint(_));
        #[cfg_attr(not(feature = "protobuf"), expect(unused_mut))]
        let mut prefix = id.prefix()?;
        match &self.schema {
            WireSchema::Avro(_) => {}
            WireSchema::Json(_) if is_confluent => {}
            #[cfg(feature = "protobuf")]
            WireSchema::Protobuf(schema) if is_confluent => {
                let indexes = schema.indexes().ok_or_else(|| {
                    CodecError::config(
                        "Confluent framing requires a message type from the main `.proto` file, not from an import",
                    )
                })?;
                crate::framing::write_indexes(&indexes, &mut prefix);
            }
            _ if is_confluent => {
                return Err(CodecError::config("Confluent framing requires an Avro, JSON or Protobuf schema"));
            }
            _ => return Err(CodecError::config("single-object framing requires an Avro schema")),
        }
        Ok(Self { prefix, is_confluent, ..self })
    }

    /// Sets the framing. `id` is required for [`Framing::Confluent`], and must be `None` otherwise.
    pub fn with_framing(self, framing: Framing, id: Option<SchemaId>) -> Result<Self> {
        match (framing, id, &self.schema) {
            (Framing::Bare, None, _) => Ok(self),
            (Framing::Confluent, Some(id), _) => self.with_id(id),
            (Framing::SingleObject, None, WireSchema::Avro(avro)) => {
                let fingerprint = avro.fingerprint();
                self.with_id(SchemaId::Fingerprint(fingerprint))
            }
            (Framing::SingleObject, None, _) => {
                Err(CodecError::config("single-object framing requires an Avro schema"))
            }
            (Framing::Connect, ..) => Err(CodecError::config("the framing `connect` is supported only for decoding")),
            _ => Err(CodecError::config("the framing `confluent` and a schema id must be specified together")),
        }
    }

    /// Encodes the single payload column as the whole value, even for a record schema. Its nulls become tombstones.
    #[must_use]
    pub fn with_one_column(self) -> Self {
        Self { has_one_column: true, ..self }
    }

    /// Sets how the fields in `__unknown` are handled. By default they are restored, or rejected if they were decoded
    /// from another format.
    #[must_use]
    pub fn with_unknown_fields(self, unknown_fields: UnknownFields) -> Self {
        Self { unknown_fields, ..self }
    }

    /// Declares that the messages are keys, so that the paths in `__unknown` that start with `__key` are restored.
    #[must_use]
    pub fn for_keys(self) -> Self {
        Self { scope: Scope::Key, ..self }
    }

    /// Returns the framing prefix of every message.
    pub fn prefix(&self) -> &[u8] {
        &self.prefix
    }

    /// Encodes all rows of `batch`, or fails without output. Row indexes in errors are cumulative over all encoded
    /// batches.
    pub fn encode(&mut self, batch: &RecordBatch) -> Result<Encoded> {
        if !self.has_one_column
            && let Some(payloads) = self.row_plan.encode(&self.schema, &self.prefix, batch)
        {
            self.skip_rows(batch.num_rows());
            return Ok(Encoded { payloads, metadata: Metadata::default() });
        }
        let encoded = self.encode_batch(batch).map_err(|error| error.with_row_offset(self.encoded_row_count))?;
        self.skip_rows(batch.num_rows());
        Ok(encoded)
    }

    /// Counts `count` rows that a clone of this encoder encodes, so that the row indexes in errors stay cumulative.
    pub fn skip_rows(&mut self, count: usize) {
        self.encoded_row_count += count as u64;
    }

    /// Restarts the row indexes in errors at 0, and releases the buffer that is kept for the next batch.
    pub fn reset(&mut self) {
        (self.encoded_row_count, self.pool) = (0, BufferPool::default());
    }

    fn encode_batch(&mut self, batch: &RecordBatch) -> Result<Encoded> {
        if let Some(schemas) = &self.event_schemas {
            let get_encoder = |column: &EventColumn| {
                Ok(schemas.create_encoder(column.name())?.with_unknown_fields(self.unknown_fields))
            };
            return EventRows::from_batch(batch)?.encode(get_encoder);
        }
        let (rows, mut metadata, non_tombstones) = metadata::split(batch)?;
        let payload = Payload { schema: &self.schema, prefix: &self.prefix, is_confluent: self.is_confluent };
        let unknown = metadata::get_unknown_column(batch)?;
        let restore = |schema, scope, messages| {
            let restorer = Restorer { schema, policy: self.unknown_fields, scope, prefix_len: self.prefix.len() };
            restorer.restore(messages, unknown.as_ref())
        };
        let payloads = match &self.schema {
            WireSchema::KeyValue(pair) if pair.encoding == KeyValueEncoding::Separated => {
                let [keys, values] = payload::get_pair_columns(&rows)?;
                let create_encoder = |schema, name, column: &ArrayRef, non_tombstones| {
                    let present = NullBuffer::union(non_tombstones, column.logical_nulls().as_ref());
                    write_all(column, present, &mut BufferPool::default(), |column, present| {
                        Payload::bare(schema).create_encoder(column, present, &ValuePath::root().field(name))
                    })
                };
                metadata.keys = Some(to_i32_offsets(&restore(
                    &pair.key,
                    Scope::Key,
                    create_encoder(&pair.key, "key", &keys, None)?,
                )?)?);
                restore(
                    &pair.value,
                    Scope::Value,
                    create_encoder(&pair.value, "value", &values, non_tombstones.as_ref())?,
                )?
            }
            _ => {
                let (name, column) = payload.select_column(rows, self.has_one_column)?;
                let nulls = if self.has_one_column { column.logical_nulls() } else { payload.find_tombstones(&column) };
                let present = NullBuffer::union(non_tombstones.as_ref(), nulls.as_ref());
                let root = ValuePath::root();
                let path = name.as_ref().map_or(root, |name| root.field(name));
                let messages = write_all(&column, present, &mut self.pool, |column, present| {
                    payload.create_encoder(column, present, &path)
                })?;
                restore(&self.schema, self.scope, messages)?
            }
        };
        Ok(Encoded { payloads, metadata })
    }

    /// Converts the rows to `apache_avro` values of the schema from `apache_avro::Schema::try_from`. A tombstone is
    /// `None`.
    pub fn to_avro_values(&mut self, batch: &RecordBatch) -> Result<Vec<Option<Value>>> {
        let WireSchema::Avro(avro) = &self.schema else {
            return Err(CodecError::config("`to_avro_values` requires an Avro schema"));
        };
        let schema = apache_avro::Schema::try_from(avro)?;
        let reader = GenericDatumReader::builder(&schema)
            .build()
            .map_err(|error| CodecError::config(&error).with_source(error))?;
        let payloads = Self { prefix: Vec::new(), is_confluent: false, ..self.clone() }.encode(batch)?.payloads;
        let first_row = self.encoded_row_count;
        let value = |(payload, row): (Option<&[u8]>, u64)| {
            payload
                .map(|mut bytes| {
                    reader.read_value(&mut bytes).map_err(|error| CodecError::from_malformed_input(error).at_row(row))
                })
                .transpose()
        };
        let values = payloads.iter().zip(first_row..).map(value).collect::<Result<_>>()?;
        self.skip_rows(batch.num_rows());
        Ok(values)
    }
}

/// Encodes one message per value of `column`. Rows that are null in `present` produce null messages.
fn write_all(
    column: &ArrayRef,
    present: Option<NullBuffer>,
    pool: &mut BufferPool,
    create_encoder: impl Fn(&ArrayRef, Option<&NullBuffer>) -> Result<Box<dyn ColumnEncoder>>,
) -> Result<LargeBinaryArray> {
    let mut data = pool.reclaim().unwrap_or_default();
    let mut ends = Vec::with_capacity(column.len() + 1);
    ends.push(0);
    write_sliced(column, &mut data, &mut ends, &|column, first| {
        create_encoder(column, present.as_ref().map(|all| all.slice(first, column.len())).as_ref())
    })?;
    // A short batch must not keep the allocation of a long one alive.
    if data.len() < data.capacity() / 4 {
        data.shrink_to_fit();
    }
    Ok(LargeBinaryArray::try_new(offsets(ends.into()), pool.share(data), present)?)
}

type EncoderFactory<'a> = &'a dyn Fn(&ArrayRef, usize) -> Result<Box<dyn ColumnEncoder>>;

/// Encodes all rows, halving the slice length whenever a column of the slice exceeds 2 GiB.
pub(crate) fn write_sliced(
    column: &ArrayRef,
    data: &mut Vec<u8>,
    ends: &mut Vec<i64>,
    create_encoder: EncoderFactory<'_>,
) -> Result<()> {
    let mut first = 0;
    let mut max_rows = column.len();
    while first < column.len() {
        let slice = if max_rows == column.len() {
            Arc::clone(column)
        } else {
            column.slice(first, max_rows.min(column.len() - first))
        };
        let saved_lens = (data.len(), ends.len());
        match create_encoder(&slice, first)
            .and_then(|create_encoder| TileWriter::new(create_encoder).write(0..slice.len(), data, ends))
        {
            Ok(()) => first += slice.len(),
            Err(error) if error.kind() != ErrorKind::TooLarge => return Err(error.with_row_offset(first as u64)),
            Err(error) if slice.len() == 1 => return Err(error.at_row(first as u64)),
            Err(_) => {
                data.truncate(saved_lens.0);
                ends.truncate(saved_lens.1);
                max_rows = slice.len() / 2;
            }
        }
    }
    Ok(())
}
