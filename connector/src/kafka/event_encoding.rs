//! Selects a subject and a schema for each event type of the rows that are written to a topic.

use std::collections::BTreeMap;

use colstream_codec::{Encoded, EventColumn, EventRows};
use colstream_engine::to_row_error;
use colstream_registry::SubjectNameStrategy;
use colstream_schema::{Columns, SchemaStorage, WireSchema};

use super::encoding::{EncoderFactory, PayloadEncoder, RegistryTarget};
use crate::{Result, Stop, net::to_cancellation, registry::convert_error};

/// The encoder of each type, by its full name.
#[derive(Default)]
pub(super) struct EventEncoders(pub(super) BTreeMap<String, PayloadEncoder>);

impl EventEncoders {
    /// Creates the encoders for the types that are new in `rows`.
    pub(super) fn add_types(
        &mut self,
        factory: &EncoderFactory,
        topic: &str,
        rows: &EventRows,
        stop: &Stop,
    ) -> Result<()> {
        let Some(registry) = &factory.registry else { unreachable!("event types are written only with a registry") };
        for column in rows.types() {
            if !self.0.contains_key(column.name()) {
                let encoder = create_encoder(factory, registry, topic, rows, column, stop)
                    .map_err(|error| error.with_context(format_args!("event type `{}`", column.name())))?;
                self.0.insert(column.name().to_owned(), encoder);
            }
        }
        Ok(())
    }

    pub(super) fn encode(&self, rows: &EventRows) -> Result<Encoded> {
        rows.encode(|column| Ok(self.0[column.name()].encoder.clone())).map_err(to_row_error)
    }

    /// Returns the schema id and the message indexes that `message` starts with.
    pub(super) fn find_prefix(&self, message: &[u8]) -> Option<&[u8]> {
        self.0.values().map(|payload| payload.encoder.prefix()).find(|prefix| message.starts_with(prefix))
    }
}

fn create_encoder(
    factory: &EncoderFactory,
    registry: &RegistryTarget,
    topic: &str,
    rows: &EventRows,
    column: &EventColumn,
    stop: &Stop,
) -> Result<PayloadEncoder> {
    let name = column.name();
    let cancellation = to_cancellation(stop);
    let strategy = registry.resolve_strategy(topic, stop)?;
    let topic_record_subject = format!("{topic}-{name}");
    let own_subject = match &strategy {
        SubjectNameStrategy::RecordName => name.to_owned(),
        other => other.get_subject(topic, None).unwrap_or_else(|| topic_record_subject.clone()),
    };
    // The default strategy has one subject, whose compatibility check rejects unrelated records.
    let is_default = strategy == SubjectNameStrategy::TopicValue;
    let subjects = if is_default { vec![&*own_subject, &*topic_record_subject, name] } else { vec![&*own_subject] };
    let configured = factory.format_config.schema.as_ref().and_then(|schema| schema.with_message(name).ok());
    if configured.is_none() || registry.uses_latest {
        for subject in subjects {
            let latest =
                registry.registrar.fetch_latest_of_type(subject, name, &cancellation).map_err(convert_error)?;
            if let Some(latest) = latest {
                factory.format_config.check_format(&latest.schema)?;
                return factory.create_latest_encoder(latest, Columns::Value(column.field()));
            }
        }
    }
    let schema = match configured {
        Some(schema) => schema,
        None => column.derive_schema(factory.get_derive_options().with_storage(SchemaStorage::Registry))?,
    };
    let has_all_types = matches!(schema, WireSchema::Protobuf(_))
        && rows.column_names().iter().all(
            |name| matches!(schema.with_message(name), Ok(WireSchema::Protobuf(other)) if other.indexes().is_some()),
        );
    let subject = if is_default && !has_all_types { topic_record_subject } else { own_subject };
    registry.registrar.check_inherited_rules(&subject, &cancellation).map_err(convert_error)?;
    factory.create_pending_encoder(subject, schema)
}
