//! Selects a schema version for each event type of the rows that are written to a topic.

use std::collections::BTreeMap;

use colstream_codec::{Encoded, Encoder, EventColumn, EventRows};
use colstream_engine::{Result, Stop, to_row_error};
use colstream_pulsar::{BlockingClient, TopicName, TopicProducer, wire};
use colstream_schema::{DeriveOptions, SchemaStorage, WireSchema, pulsar::SchemaInfo};

use super::{
    convert_error,
    producer::{PulsarProducer, to_wire_schema},
    schema_store::fetch_schemas,
    to_cancellation,
};

/// The schemas of the event types of one topic.
#[derive(Default)]
pub(super) struct EventEncoders {
    /// By full name.
    types: BTreeMap<String, TypeEncoder>,
    /// The type names of the prepared rows, and the index among them of each row.
    prepared_names: Vec<String>,
    prepared_indexes: Vec<Option<usize>>,
}

struct TypeEncoder {
    encoder: Encoder,
    schema: Option<wire::Schema>,
    /// The broker's version of `schema`, once it is registered.
    version: Option<Vec<u8>>,
}

impl EventEncoders {
    /// Encodes `rows`, after selecting the schemas for the types that are new in them.
    pub(super) fn prepare(
        &mut self,
        sink: &PulsarProducer,
        topic: &TopicName,
        rows: &EventRows,
        stop: &Stop,
    ) -> Result<Encoded> {
        for column in rows.types() {
            if !self.types.contains_key(column.name()) {
                let (schema, info) = select_schema(sink, topic, column, stop)
                    .map_err(|error| error.with_context(format_args!("event type `{}`", column.name())))?;
                let encoder = Encoder::new(&schema.with_options(&sink.table_options)?)?;
                self.types.insert(
                    column.name().to_owned(),
                    TypeEncoder { encoder, schema: to_wire_schema(info), version: None },
                );
            }
        }
        self.prepared_names = rows.types().iter().map(|column| column.name().to_owned()).collect();
        self.prepared_indexes = rows.type_indexes().to_vec();
        rows.encode(|column| Ok(self.types[column.name()].encoder.clone())).map_err(to_row_error)
    }

    /// Returns the schema with which the producer attaches.
    pub(super) fn get_first_schema(&self) -> Option<wire::Schema> {
        self.types.values().next()?.schema.clone()
    }

    /// Registers the schemas of the prepared rows.
    pub(super) fn register_schemas(
        &mut self,
        producer: &TopicProducer,
        client: &BlockingClient,
        stop: &Stop,
    ) -> Result<()> {
        for (name, event_type) in &mut self.types {
            if event_type.version.is_none() && self.prepared_names.contains(name) {
                let result = producer.register_schema(client, event_type.schema.clone(), &to_cancellation(stop));
                event_type.version = result.map_err(|error| {
                    convert_error(error).with_context(format_args!("event type `{name}`")).with_hint(
                        "unrelated types in one topic need the schema compatibility strategy ALWAYS_COMPATIBLE",
                    )
                })?;
            }
        }
        Ok(())
    }

    /// Returns the schema version of each prepared row.
    pub(super) fn list_row_versions(&self) -> Vec<Option<&[u8]>> {
        let versions: Vec<_> = self.prepared_names.iter().map(|name| self.types[name].version.as_deref()).collect();
        self.prepared_indexes.iter().map(|index| versions[(*index)?]).collect()
    }
}

/// Returns the configured schema of the type, the topic's latest version of it, or its source schema.
fn select_schema(
    sink: &PulsarProducer,
    topic: &TopicName,
    column: &EventColumn,
    stop: &Stop,
) -> Result<(WireSchema, SchemaInfo)> {
    let configured = sink.format.schema.as_ref().and_then(|schema| schema.with_message(column.name()).ok());
    if configured.is_none()
        && let Some((latest_number, _)) = fetch_schemas(&sink.client, &[(&topic.base, None)], stop)?.pop().flatten()
    {
        let requests: Vec<_> = (0..=latest_number).rev().map(|number| (&*topic.base, Some(number))).collect();
        for (_, info) in fetch_schemas(&sink.client, &requests, stop)?.into_iter().flatten() {
            if let Some(schema) = WireSchema::try_from(&info).ok().filter(|schema| schema.has_type_name(column.name()))
            {
                sink.format.check_format(&schema)?;
                return Ok((schema, info));
            }
        }
    }
    let options = DeriveOptions::default().with_format(sink.format.format).with_storage(SchemaStorage::Pulsar);
    let schema = match configured {
        Some(schema) => schema,
        None => column.derive_schema(options)?,
    };
    let info = SchemaInfo::try_from(&schema)?;
    Ok((schema, info))
}
