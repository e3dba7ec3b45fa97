//! Implements the engine's write interface on the Kafka client.

use std::{collections::HashMap, sync::Arc};

use arrow_array::{Array, BinaryArray, Int32Array, MapArray, RecordBatch, cast::AsArray};
use arrow_cast::CastOptions;
use arrow_schema::{DataType, Field, Fields};
use colstream_codec::{Encoded, EventRows};
use colstream_engine::{
    KeyValuePair, PreparedMessages, Producer, ValueLayout, bail, check_event_times, encode_rows, to_row_error,
};
use colstream_kafka::{self as client, ProducerRecord, records::Header, validate_topic_name};
use colstream_schema::{Columns, RowTypes, pulsar};
use parking_lot::Mutex;

use super::{
    ID_HEADERS, convert_error,
    encoding::{EncoderFactory, PayloadEncoder},
    event_encoding::EventEncoders,
    open::ProducerConfig,
    rows,
};
use crate::{Error, ErrorKind, Result, Stop, net::to_cancellation};

pub(super) struct KafkaProducer {
    /// A transactional write shares it with its checkpoint store.
    pub(super) client: Arc<Mutex<client::Producer>>,
    factories: KeyValuePair<EncoderFactory>,
    layout: Option<ValueLayout>,
    encoders: HashMap<String, TopicEncoders>,
    stop: Stop,
}

/// The encoders for the columns of a topic's most recent rows.
struct TopicEncoders {
    columns: Fields,
    key: Option<PayloadEncoder>,
    value: ValueEncoder,
}

enum ValueEncoder {
    OneType(Box<PayloadEncoder>),
    EventTypes(EventEncoders),
}

impl TopicEncoders {
    fn list_value_encoders(&mut self) -> Vec<&mut PayloadEncoder> {
        match &mut self.value {
            ValueEncoder::OneType(encoder) => vec![encoder],
            ValueEncoder::EventTypes(encoders) => encoders.0.values_mut().collect(),
        }
    }

    fn has_pending_schema(&mut self) -> bool {
        self.list_value_encoders().iter().any(|value| value.pending_schema.is_some())
            || self.key.as_ref().is_some_and(|key| key.pending_schema.is_some())
    }
}

impl KafkaProducer {
    pub(super) fn connect(ProducerConfig { client, factories, layout }: ProducerConfig, stop: Stop) -> Result<Self> {
        let client = client::Producer::connect(&client, &to_cancellation(&stop)).map_err(convert_error)?;
        Ok(Self { client: Arc::new(client.into()), factories, layout, encoders: HashMap::new(), stop })
    }

    fn update_encoders(&mut self, topic: &str, rows: &RecordBatch, stop: &Stop) -> Result<()> {
        let schema = rows.schema_ref();
        if self.encoders.get(topic).is_some_and(|cached| cached.columns == *schema.fields()) {
            return Ok(());
        }
        validate_topic_name(topic).map_err(convert_error)?;
        let value_columns = match self.layout.unwrap_or_else(|| rows::detect_layout(schema)) {
            ValueLayout::Flat => Columns::Rows(schema),
            ValueLayout::Nested => Columns::Value(schema.field_with_name("value")?),
        };
        let value = if self.factories.value.has_event_types(topic, rows, stop)? {
            ValueEncoder::EventTypes(EventEncoders::default())
        } else {
            ValueEncoder::OneType(self.factories.value.create_encoder(topic, value_columns, stop)?.into())
        };
        let key = match schema.column_with_name(pulsar::KEY) {
            Some((_, field)) => Some(self.factories.key.create_encoder(topic, Columns::Value(field), stop)?),
            None => None,
        };
        self.encoders.insert(topic.to_owned(), TopicEncoders { columns: schema.fields().clone(), key, value });
        Ok(())
    }

    fn encode_messages(&mut self, topic: &str, rows: &RecordBatch, stop: &Stop) -> Result<PreparedMessages> {
        let Some(encoders) = self.encoders.get_mut(topic) else { unreachable!("`update_encoders` is called first") };
        let mut value_rows = rows.clone();
        let keys = rows.schema_ref().index_of(pulsar::KEY).ok().map(|index| value_rows.remove_column(index));
        let mut encoded = match &mut encoders.value {
            ValueEncoder::OneType(value) => encode_rows(&value.encoder, &value_rows)?,
            ValueEncoder::EventTypes(types) => {
                let event_rows = EventRows::from_batch(&value_rows).map_err(to_row_error)?;
                types.add_types(&self.factories.value, topic, &event_rows, stop)?;
                types.encode(&event_rows)?
            }
        };
        if let (Some(key), Some(keys)) = (&encoders.key, keys) {
            let mut columns = vec![(Field::new("key", keys.data_type().clone(), true), keys)];
            if let Some((index, field)) = rows.schema_ref().column_with_name(pulsar::UNKNOWN) {
                columns.push((field.clone(), rows.column(index).clone()));
            }
            let payloads = encode_rows(&key.encoder, &rows::build_batch(columns, rows.schema_ref())?)?.payloads;
            encoded.metadata.keys = Some(arrow_cast::cast(&payloads, &DataType::Binary)?.as_binary().clone());
        }
        check_event_times(&encoded)?;
        let get_header_id = |payload: &PayloadEncoder, factory: &EncoderFactory| match payload.encoder.prefix() {
            [] => None,
            prefix if factory.is_id_in_header() => Some(prefix.to_vec()),
            _ => Some(Vec::new()),
        };
        Ok(PreparedMessages {
            encoded,
            partitions: rows.column_by_name(pulsar::PARTITION).map(|column| cast_partitions(column)).transpose()?,
            header_ids: KeyValuePair {
                key: encoders.key.as_ref().and_then(|key| get_header_id(key, &self.factories.key)),
                value: match &encoders.value {
                    ValueEncoder::OneType(value) => get_header_id(value, &self.factories.value),
                    // Each type has its own prefix, which `send` finds.
                    ValueEncoder::EventTypes(_) => Some(Vec::new()),
                },
            },
        })
    }

    /// The client checks sizes too, but only after the schema is registered.
    fn check_sizes(&self, Encoded { payloads, metadata, .. }: &Encoded) -> Result<()> {
        let max_size = self.client.lock().max_record_bytes();
        for (row, payload) in payloads.iter().enumerate() {
            let key = metadata.keys.as_ref().and_then(|keys| get_bytes(keys, row));
            let size = payload.map_or(0, <[u8]>::len) + key.map_or(0, <[u8]>::len);
            if size > max_size {
                let reason =
                    format!("its message of {size} bytes is larger than `kafka.max.request.size` ({max_size})");
                return Err(Error::new(ErrorKind::InvalidRow, reason).at_row(row));
            }
        }
        Ok(())
    }
}

impl Producer for KafkaProducer {
    fn get_row_types(&mut self, topic: Option<&str>) -> Result<RowTypes> {
        let KeyValuePair { key, value } = &self.factories;
        let tables =
            KeyValuePair { key: key.resolve_table(topic, &self.stop)?, value: value.resolve_table(topic, &self.stop)? };
        rows::build_row_types(&tables, self.layout.unwrap_or(ValueLayout::Flat), value)
    }

    fn normalize_columns(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        rows::normalize_columns(batch, self.layout.unwrap_or_else(|| rows::detect_layout(batch.schema_ref())))
    }

    fn prepare(&mut self, topic: &str, rows: &RecordBatch, stop: &Stop) -> Result<PreparedMessages> {
        self.update_encoders(topic, rows, stop)?;
        let messages = self.encode_messages(topic, rows, stop)?;
        if self.encoders.get_mut(topic).is_some_and(TopicEncoders::has_pending_schema) {
            self.check_sizes(&messages.encoded)?;
        }
        Ok(messages)
    }

    fn register_schemas(
        &mut self,
        topic: &str,
        rows: &RecordBatch,
        messages: &mut PreparedMessages,
        stop: &Stop,
    ) -> Result<()> {
        let Some(encoders) = self.encoders.get_mut(topic) else { unreachable!("`prepare` is called first") };
        if !encoders.has_pending_schema() {
            return Ok(());
        }
        // The value's schema is more likely to be rejected, so it is registered first.
        for value in encoders.list_value_encoders() {
            self.factories.value.register_schema(value, stop)?;
        }
        if let Some(key) = &mut encoders.key {
            self.factories.key.register_schema(key, stop)?;
        }
        // The messages were validated with placeholder ids.
        *messages = self.encode_messages(topic, rows, stop)?;
        Ok(())
    }

    fn send(&mut self, topic: &str, messages: &PreparedMessages, stop: &Stop) -> Result<()> {
        let PreparedMessages { encoded: Encoded { payloads, metadata, .. }, partitions, header_ids } = messages;
        let key_id = header_ids.key.as_deref().unwrap_or_default();
        let value_id = header_ids.value.as_deref().unwrap_or_default();
        let header_types = match self.encoders.get(topic).map(|encoders| &encoders.value) {
            Some(ValueEncoder::EventTypes(types)) if self.factories.value.is_id_in_header() => Some(types),
            _ => None,
        };
        let cancellation = to_cancellation(stop);
        let mut client = self.client.lock();
        let mut appender = client.open_topic(topic, &cancellation).map_err(convert_error)?;
        let mut headers = Vec::new();
        for (row, payload) in payloads.iter().enumerate() {
            let key = metadata.keys.as_ref().and_then(|keys| get_bytes(keys, row)).map(|key| &key[key_id.len()..]);
            let value_id = header_types.and_then(|types| types.find_prefix(payload?)).unwrap_or(value_id);
            let value = payload.map(|payload| &payload[value_id.len()..]);
            headers.clear();
            if let Some(column) = metadata.headers.as_ref().filter(|column| column.is_valid(row)) {
                add_row_headers(&mut headers, column, row, header_ids);
            }
            if !key_id.is_empty() && key.is_some() {
                headers.push((ID_HEADERS.key.as_bytes(), Some(key_id)));
            }
            if !value_id.is_empty() && value.is_some() {
                headers.push((ID_HEADERS.value.as_bytes(), Some(value_id)));
            }
            let partition = partitions.as_ref().filter(|column| column.is_valid(row)).map(|column| column.value(row));
            let times = metadata.event_times.as_ref().filter(|column| column.is_valid(row));
            // Spark's columns have -1 for a record without a timestamp.
            let timestamp = times.map(|column| column.value(row)).filter(|&millis| millis > 0);
            let record = ProducerRecord { key, value, headers: &headers, partition, timestamp };
            appender.append(&record).map_err(convert_error)?;
        }
        Ok(())
    }

    fn flush(&mut self, stop: &Stop) -> Result<()> {
        self.client.lock().flush(&to_cancellation(stop)).map_err(convert_error)
    }

    fn acknowledged_count(&self) -> u64 {
        self.client.lock().acknowledged_count()
    }
}

fn get_bytes(column: &BinaryArray, row: usize) -> Option<&[u8]> {
    column.is_valid(row).then(|| column.value(row))
}

fn cast_partitions(column: &dyn Array) -> Result<Int32Array> {
    if !column.data_type().is_integer() && !column.data_type().is_null() {
        bail!(InvalidRow, "the column `partition` is {}; it must be an integer", column.data_type());
    }
    let options = CastOptions { safe: false, ..CastOptions::default() };
    let partitions: Int32Array =
        arrow_cast::cast_with_options(column, &DataType::Int32, &options)?.as_primitive().clone();
    match partitions.iter().position(|partition| partition.is_some_and(i32::is_negative)) {
        Some(row) => Err(Error::new(ErrorKind::InvalidRow, "its partition is negative").at_row(row)),
        None => Ok(partitions),
    }
}

/// Omits a schema id header if the sink writes that id, since readers would prefer the stale header.
fn add_row_headers<'a>(
    output: &mut Vec<Header<'a>>,
    headers: &'a MapArray,
    row: usize,
    ids: &KeyValuePair<Option<Vec<u8>>>,
) {
    let names = headers.keys().as_string::<i32>();
    let values = headers.values().as_binary();
    for entry in headers.offsets()[row].unsigned_abs() as usize..headers.offsets()[row + 1].unsigned_abs() as usize {
        let name = names.value(entry);
        let is_replaced =
            (ids.key.is_some() && name == ID_HEADERS.key) || (ids.value.is_some() && name == ID_HEADERS.value);
        if !is_replaced {
            output.push((name.as_bytes(), get_bytes(values, entry)));
        }
    }
}
