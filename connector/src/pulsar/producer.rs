//! Selects each topic's schema, encodes rows, and passes the messages to the client's producers.

use std::{collections::HashMap, ops::Range, sync::Arc};

use arrow_array::{Array, RecordBatch, cast::AsArray};
use arrow_schema::{DataType, Field, Fields, Schema};
use colstream_codec::{Encoded, Encoder, EventRows};
use colstream_engine::{
    Error, ErrorKind, FormatConfig, KeyValuePair, PreparedMessages, Producer, Result, Stop, check_event_times,
    encode_rows, to_row_error,
};
use colstream_pulsar::{
    self as client, BlockingClient, InFlightLimiter, KeyEncoding, MessageAttributes, OutgoingMessage, ProducerOptions,
    RoutingOptions, SendError, TopicName, TopicProducer, wire,
};
use colstream_schema::{
    DeriveOptions, Format, KeyValueEncoding, RowTypes, SchemaStorage, Table, TableOptions, WireSchema,
    pulsar::{self, SchemaInfo, SchemaType},
};

use super::{
    convert_error,
    deduplication::Deduplicator,
    event_encoding::EventEncoders,
    schema_store::{SCHEMA_METADATA_KEY, fetch_schemas},
    to_cancellation,
};

pub(super) struct PulsarProducer {
    pub(super) topics: HashMap<String, TopicState>,
    /// Set for a copy with a checkpoint, which has one topic.
    pub(super) deduplicator: Option<Deduplicator>,
    pub(super) options: ProducerOptions,
    pub(super) routing: RoutingOptions,
    /// The schema of `keyFormat`. Without one, a key is a string or binary.
    pub(super) key_schema: Option<WireSchema>,
    pub(super) format: FormatConfig,
    pub(super) table_options: TableOptions,
    pub(super) has_schema_evolution: bool,
    pub(super) limiter: Arc<InFlightLimiter>,
    pub(super) stop: Stop,
    /// Dropped last, so that the runtime outlives the producers.
    pub(super) client: BlockingClient,
}

pub(super) struct TopicState {
    /// The columns that `encoder` was created for.
    columns: Fields,
    encoder: ValueEncoder,
    producer: TopicProducer,
}

enum ValueEncoder {
    OneType(Box<Encoder>),
    EventTypes(EventEncoders),
}

/// Returns the form in which a producer registers `info`. Raw bytes have none.
pub(super) fn to_wire_schema(SchemaInfo { name, schema_type, data, properties }: SchemaInfo) -> Option<wire::Schema> {
    let properties = properties.into_iter().map(|(key, value)| wire::KeyValue { key, value }).collect();
    (schema_type != SchemaType::Bytes).then_some(wire::Schema { name, data, kind: schema_type as i32, properties })
}

impl PulsarProducer {
    /// Returns the schema that does not depend on the rows: the configured one, or else the latest of `topic`.
    fn find_schema(&self, topic: Option<&TopicName>, stop: &Stop) -> Result<Option<(WireSchema, SchemaInfo)>> {
        let configured = self.format.scalar_schema.clone().or(self.format.schema.clone());
        let latest = match topic.filter(|_| self.format.scalar_schema.is_none()) {
            Some(topic) => fetch_schemas(&self.client, &[(&topic.base, None)], stop)?.pop().flatten(),
            None => None,
        };
        Ok(match (configured, latest.map(|(_, info)| info).filter(|info| info.schema_type != SchemaType::None)) {
            // The type PROTOBUF has no descriptor, and cannot be converted to or from one.
            (Some(schema), Some(info))
                if info.schema_type == SchemaType::Protobuf && schema.format() == Some(Format::Protobuf) =>
            {
                Some((schema, info))
            }
            (Some(schema), _) => Some((schema.clone(), SchemaInfo::try_from(&schema)?)),
            (None, Some(info)) => Some((self.format.apply_to_schema(WireSchema::try_from(&info)?)?, info)),
            (None, None) => None,
        })
    }

    /// Returns the schema to encode `columns` with, and the form in which the producer registers it.
    fn select_schema(&self, topic: &TopicName, columns: &Schema, stop: &Stop) -> Result<(WireSchema, SchemaInfo)> {
        if let Some((schema, info)) = self.find_schema(Some(topic), stop)? {
            if self.has_schema_evolution
                && let Some(evolved) = schema.with_columns(columns)?
            {
                let data = SchemaInfo::try_from(&evolved)?.data;
                return Ok((evolved, SchemaInfo { data, ..info }));
            }
            return Ok((schema, info));
        }
        let options = DeriveOptions::default().with_format(self.format.format).with_storage(SchemaStorage::Pulsar);
        let schema = WireSchema::derive(columns, options)?;
        // Rows that were read from Pulsar keep the name and the properties of their schema.
        let info = match columns.metadata().get(SCHEMA_METADATA_KEY).map(|json| SchemaInfo::from_admin_json(json)) {
            Some(Ok(info)) if WireSchema::try_from(&info).is_ok_and(|source| source.to_text() == schema.to_text()) => {
                info
            }
            _ => SchemaInfo::try_from(&schema)?,
        };
        Ok((schema, info))
    }

    /// Creates the state for writing `columns` to `topic`, and reuses the previous producer if the schema is the same.
    fn create_state(&mut self, topic: &str, columns: &Schema, stop: &Stop) -> Result<TopicState> {
        let name = TopicName::parse(topic).map_err(convert_error)?;
        let previous = self.topics.remove(topic);
        let (schema, info) = self.select_schema(&name, columns, stop)?;
        let schema = schema.with_options(&self.table_options)?;
        let encoder = ValueEncoder::OneType(Encoder::new(&schema)?.into());
        let registered = to_wire_schema(info);
        let columns = columns.fields().clone();
        match previous {
            Some(state)
                if state.producer.schema() == registered.as_ref()
                    && matches!(state.encoder, ValueEncoder::OneType(_)) =>
            {
                return Ok(TopicState { columns, encoder, ..state });
            }
            // The messages of the previous schema are stored first, which preserves the order of each key.
            Some(_) => self.client.flush(&self.limiter, &to_cancellation(stop)).map_err(convert_error)?,
            None => {}
        }
        let mut routing = self.routing;
        // The Java client always sends the key of a SEPARATED schema in base64.
        if matches!(&schema, WireSchema::KeyValue(pair) if pair.encoding == KeyValueEncoding::Separated) {
            routing.key_encoding = KeyEncoding::Base64;
        }
        let producer = TopicProducer::new(name, registered, self.options.clone(), routing, self.limiter.clone());
        Ok(TopicState { columns, encoder, producer })
    }

    /// Replaces `__key` with its bytes in the configured `keyFormat`.
    fn encode_keys(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let (Some(schema), Ok(index)) = (&self.key_schema, rows.schema_ref().index_of(pulsar::KEY)) else {
            return Ok(rows.clone());
        };
        let keys = RecordBatch::try_from_iter([("key", rows.column(index).clone())])?;
        let (schema_ref, mut columns, _) = rows.clone().into_parts();
        columns[index] = Arc::new(encode_rows(&Encoder::new(schema)?.with_one_column(), &keys)?.payloads);
        let mut fields = schema_ref.fields().to_vec();
        fields[index] = Field::new(pulsar::KEY, DataType::LargeBinary, true).into();
        Ok(RecordBatch::try_new(Schema::new(fields).with_metadata(schema_ref.metadata().clone()).into(), columns)?)
    }

    /// Returns true if `rows` are written as several event types, and not as one record with a field `__type`.
    fn has_event_types(&self, topic: &str, rows: &RecordBatch, stop: &Stop) -> Result<bool> {
        if self.format.scalar_schema.is_some() || self.format.message_name().is_some() || !EventRows::matches(rows) {
            return Ok(false);
        }
        let name = TopicName::parse(topic).map_err(convert_error)?;
        Ok(match self.find_schema(Some(&name), stop)? {
            Some((schema, _)) => !Table::new(&schema, &self.table_options)?.has_own_type_field(),
            None => true,
        })
    }

    /// Encodes rows of several event types. The producer of earlier such rows is reused.
    fn encode_events(&mut self, topic: &str, rows: &RecordBatch, stop: &Stop) -> Result<Encoded> {
        let name = TopicName::parse(topic).map_err(convert_error)?;
        let event_rows = EventRows::from_batch(&self.encode_keys(rows)?).map_err(to_row_error)?;
        let mut encoders = EventEncoders::default();
        let mut producer = None;
        if let Some(TopicState { encoder: ValueEncoder::EventTypes(previous), producer: previous_producer, .. }) =
            self.topics.remove(topic)
        {
            encoders = previous;
            producer = Some(previous_producer);
        } else {
            self.client.flush(&self.limiter, &to_cancellation(stop)).map_err(convert_error)?;
        }
        let result = encoders.prepare(self, &name, &event_rows, stop);
        let producer = producer.unwrap_or_else(|| {
            TopicProducer::new(
                name,
                encoders.get_first_schema(),
                self.options.clone(),
                self.routing,
                self.limiter.clone(),
            )
        });
        let columns = rows.schema_ref().fields().clone();
        self.topics
            .insert(topic.to_owned(), TopicState { columns, encoder: ValueEncoder::EventTypes(encoders), producer });
        result
    }

    /// Rejects an oversized row before any row of its batch is sent, and before its schema is registered.
    fn check_sizes(&self, encoded: &Encoded, stop: &Stop) -> Result<()> {
        let max_size = self.client.get_max_message_size(&to_cancellation(stop)).map_err(convert_error)?;
        if encoded.payloads.value_data().len() > max_size {
            for (row, value) in encoded.payloads.iter().enumerate() {
                let result = self.options.check_value_size(value.map_or(0, <[u8]>::len), max_size);
                result.map_err(|source| Error::from_source(ErrorKind::InvalidRow, source).at_row(row))?;
            }
        }
        Ok(())
    }
}

impl Producer for PulsarProducer {
    fn get_row_types(&mut self, topic: Option<&str>) -> Result<RowTypes> {
        let name = topic.map(TopicName::parse).transpose().map_err(convert_error)?;
        let mut types = match self.find_schema(name.as_ref(), &self.stop)? {
            Some((schema, _)) if schema != WireSchema::Bytes => {
                let table = Table::new(&schema, &self.table_options)?;
                RowTypes { table, is_open: self.has_schema_evolution, byte_columns: Vec::new() }
            }
            _ => RowTypes { byte_columns: vec!["value"], ..RowTypes::inferred() },
        };
        types.byte_columns.push(pulsar::HEADERS);
        if let Some(schema) = &self.key_schema {
            let mut key = Table::new(schema, &self.table_options)?.root().clone();
            pulsar::KEY.clone_into(&mut key.name);
            key.nullable = true;
            types.table = Table::from_columns([types.table.columns(), &[key]].concat(), types.table.options());
        } else {
            types.byte_columns.push(pulsar::KEY);
        }
        Ok(types)
    }

    fn prepare(&mut self, topic: &str, rows: &RecordBatch, stop: &Stop) -> Result<PreparedMessages> {
        if self.topics.get(topic).is_none_or(|state| state.columns != *rows.schema_ref().fields())
            && !self.has_event_types(topic, rows, stop)?
        {
            let state = self.create_state(topic, rows.schema_ref(), stop)?;
            self.topics.insert(topic.to_owned(), state);
        }
        let encoded = match self.topics.get(topic) {
            Some(TopicState { columns, encoder: ValueEncoder::OneType(encoder), .. })
                if columns == rows.schema_ref().fields() =>
            {
                encode_rows(encoder, &self.encode_keys(rows)?)?
            }
            _ => self.encode_events(topic, rows, stop)?,
        };
        check_event_times(&encoded)?;
        encoded.metadata.properties().map_err(to_row_error)?;
        self.check_sizes(&encoded, stop)?;
        if let Some(deduplicator) = &mut self.deduplicator {
            deduplicator.prepare(rows)?;
        }
        Ok(PreparedMessages { encoded, partitions: None, header_ids: KeyValuePair::default() })
    }

    /// A producer creates its topic and registers its schema when it attaches.
    fn register_schemas(&mut self, topic: &str, _: &RecordBatch, _: &mut PreparedMessages, stop: &Stop) -> Result<()> {
        let Some(state) = self.topics.get_mut(topic) else { unreachable!("`prepare` is called first") };
        if let ValueEncoder::EventTypes(encoders) = &mut state.encoder {
            encoders.register_schemas(&state.producer, &self.client, stop)?;
        }
        state.producer.attach(&self.client, &to_cancellation(stop)).map_err(convert_error)
    }

    fn send(&mut self, topic: &str, messages: &PreparedMessages, stop: &Stop) -> Result<()> {
        let Some(state) = self.topics.get_mut(topic) else { unreachable!("`prepare` is called first") };
        let Encoded { payloads, metadata, .. } = &messages.encoded;
        let headers = metadata.headers.as_ref();
        let header_columns = headers.map(|map| (map.keys().as_string::<i32>(), map.values().as_binary::<i32>()));
        let create_message = |row: usize| {
            let header_indexes = match headers {
                Some(map) if map.is_valid(row) => {
                    map.offsets()[row].unsigned_abs() as usize..map.offsets()[row + 1].unsigned_abs() as usize
                }
                _ => 0..0,
            };
            let event_times = metadata.event_times.as_ref().filter(|times| times.is_valid(row));
            OutgoingMessage {
                key: metadata.keys.as_ref().filter(|keys| keys.is_valid(row)).map(|keys| keys.value(row)),
                value: payloads.is_valid(row).then(|| payloads.value(row)),
                event_time: event_times.map_or(0, |times| times.value(row).max(0).unsigned_abs()),
                properties: header_indexes.filter_map(move |index| {
                    header_columns.map(|(names, values)| (names.value(index).as_bytes(), values.value(index)))
                }),
            }
        };
        let versions = match &state.encoder {
            ValueEncoder::OneType(_) => Vec::new(),
            ValueEncoder::EventTypes(encoders) => encoders.list_row_versions(),
        };
        let cancellation = to_cancellation(stop);
        let send_rows = |producer: &mut TopicProducer, rows: Range<usize>, sequence_ids: &[u64]| {
            let attributes =
                MessageAttributes { schema_versions: versions.get(rows.clone()).unwrap_or_default(), sequence_ids };
            let result = producer.send_with_attributes(
                &self.client,
                rows.clone().map(create_message),
                attributes,
                &cancellation,
            );
            result.map_err(|error| match error {
                SendError::InvalidMessage { index, source } => {
                    Error::from_source(ErrorKind::InvalidRow, source).at_row(rows.start + index)
                }
                SendError::Producer(source) => convert_delivery_error(source),
            })
        };
        let Some(deduplicator) = &mut self.deduplicator else {
            return send_rows(&mut state.producer, 0..payloads.len(), &[]);
        };
        for run in std::mem::take(&mut deduplicator.runs) {
            let producer =
                deduplicator.get_producer(&run, &state.producer, (&self.client, &self.limiter), &cancellation)?;
            send_rows(producer, run.rows, &run.sequence_ids)?;
        }
        Ok(())
    }

    fn flush(&mut self, stop: &Stop) -> Result<()> {
        let result = self.client.flush(&self.limiter, &to_cancellation(stop));
        if let Some((row_count, reason)) = self.limiter.take_unverified() {
            tracing::warn!(
                "up to {row_count} rows may be repeated: they were resent after a reconnect, and reading back whether \
                 they were stored failed ({reason}); grant the `consume` permission and set a retention policy, \
                 or enable deduplication on the namespace"
            );
        }
        result.map_err(convert_delivery_error)?;
        match &mut self.deduplicator {
            Some(deduplicator) => deduplicator.verify(&self.client, &to_cancellation(stop)),
            None => Ok(()),
        }
    }

    fn acknowledged_count(&self) -> u64 {
        self.limiter.acknowledged_count()
    }
}

fn convert_delivery_error(source: client::Error) -> Error {
    if source.kind() == client::ErrorKind::Unavailable {
        convert_error(source).with_hint("rows that were not acknowledged may still have been stored")
    } else {
        convert_error(source)
    }
}
