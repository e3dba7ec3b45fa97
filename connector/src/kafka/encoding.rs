//! Selects the schema and the encoder for the keys or the values of a topic.

use arrow_array::RecordBatch;
use arrow_schema::{Field, Schema};
use colstream_codec::{Encoder, EventRows, SchemaId};
use colstream_engine::{FormatConfig, KeyOrValue, bail};
use colstream_registry::{self as registry, LatestVersion, SchemaRegistrar, SubjectNameStrategy};
use colstream_schema::{
    Columns, DeriveOptions, Format, Primitive, Scalar, SchemaStorage, SingleColumn, Table, TableOptions, WireSchema,
};

use crate::{Result, Stop, net::to_cancellation, registry::convert_error};

/// Creates the encoders for keys, or for values.
pub(super) struct EncoderFactory {
    pub(super) format_config: FormatConfig,
    pub(super) registry: Option<RegistryTarget>,
    pub(super) table_options: TableOptions,
    pub(super) evolves_schema: bool,
}

/// The registry in which schemas are looked up and registered.
pub(super) struct RegistryTarget {
    pub(super) registrar: SchemaRegistrar,
    pub(super) strategy: SubjectNameStrategy,
    /// Whether the subject's latest schema is used even if a schema is configured.
    pub(super) uses_latest: bool,
    pub(super) is_id_in_header: bool,
}

/// The encoder of a key or a value.
pub(super) struct PayloadEncoder {
    pub(super) encoder: Encoder,
    /// A subject and a schema to register once the rows are validated. Until then, the id of `encoder` is a placeholder.
    pub(super) pending_schema: Option<(String, WireSchema)>,
}

impl From<Encoder> for PayloadEncoder {
    fn from(encoder: Encoder) -> Self {
        Self { encoder, pending_schema: None }
    }
}

impl RegistryTarget {
    pub(super) fn resolve_strategy(&self, topic: &str, stop: &Stop) -> Result<SubjectNameStrategy> {
        self.registrar.resolve_strategy(&self.strategy, topic, &to_cancellation(stop)).map_err(convert_error)
    }
}

impl EncoderFactory {
    /// Returns true if strings and bytes are sent unchanged.
    pub(super) fn is_raw(&self) -> bool {
        match &self.format_config.scalar_schema {
            Some(schema) => *schema == WireSchema::Bytes,
            None => !self.format_config.is_structured() && self.registry.is_none(),
        }
    }

    pub(super) fn is_id_in_header(&self) -> bool {
        self.registry.as_ref().is_some_and(|registry| registry.is_id_in_header)
    }

    /// Returns the columns of the configured or registered schema, if there is one before any row is written.
    pub(super) fn resolve_table(&self, topic: Option<&str>, stop: &Stop) -> Result<Option<Table>> {
        let mut schema = self.format_config.schema.clone();
        if let Some(scalar_schema) = &self.format_config.scalar_schema {
            schema = (*scalar_schema != WireSchema::Bytes).then(|| scalar_schema.clone());
        } else if let (Some(registry), Some(topic)) = (&self.registry, topic)
            && (schema.is_none() || registry.uses_latest)
            && let Some(subject) = registry.resolve_strategy(topic, stop)?.get_subject(topic, schema.as_ref())
            && let Some(latest) = self.fetch_latest(registry, &subject, stop)?
        {
            schema = Some(self.format_config.apply_to_schema(latest.schema)?);
        }
        let Some(schema) = schema else { return Ok(None) };
        let types = if self.registry.is_some() { schema.list_types()? } else { vec![schema] };
        let mut tables =
            types.iter().map(|schema| Table::new(schema, &self.table_options)).collect::<Result<Vec<_>, _>>()?;
        Ok(if tables.len() == 1 { tables.pop() } else { Some(Table::for_event_types(tables)?) })
    }

    /// Returns true if `rows` are written as several event types, and not as one record with a field `__type`.
    pub(super) fn has_event_types(&self, topic: &str, rows: &RecordBatch, stop: &Stop) -> Result<bool> {
        let config = &self.format_config;
        let is_possible = self.registry.is_some() && config.scalar_schema.is_none() && config.message_name().is_none();
        Ok(is_possible
            && EventRows::matches(rows)
            && !self.resolve_table(Some(topic), stop)?.is_some_and(|table| table.has_own_type_field()))
    }

    /// A principal often has access only to the subjects that exist, and plain keys have none.
    fn fetch_latest(&self, registry: &RegistryTarget, subject: &str, stop: &Stop) -> Result<Option<LatestVersion>> {
        let may_be_plain = self.format_config.side == KeyOrValue::Key && !self.format_config.is_structured();
        match registry.registrar.fetch_latest(subject, &to_cancellation(stop)) {
            Err(error) if may_be_plain && error.kind() == registry::ErrorKind::Denied => {
                tracing::debug!("keys are written without a schema: {error}");
                Ok(None)
            }
            result => result.map_err(convert_error),
        }
    }

    pub(super) fn create_encoder(&self, topic: &str, columns: Columns<'_>, stop: &Stop) -> Result<PayloadEncoder> {
        let mut payload = match &self.registry {
            Some(registry) if self.format_config.scalar_schema.is_none() => {
                self.create_registry_encoder(registry, topic, columns, stop)?
            }
            _ => Encoder::new(&self.select_local_schema(columns)?)?.into(),
        };
        if matches!(columns, Columns::Value(_)) {
            payload.encoder = payload.encoder.with_one_column();
        }
        if self.format_config.side == KeyOrValue::Key {
            payload.encoder = payload.encoder.for_keys();
        }
        Ok(payload)
    }

    /// Looks up or registers the pending schema of `payload`, and gives its encoder the id.
    pub(super) fn register_schema(&self, payload: &mut PayloadEncoder, stop: &Stop) -> Result<()> {
        if let (Some(registry), Some((subject, schema))) = (&self.registry, &payload.pending_schema) {
            let id = registry.registrar.register(subject, schema, &to_cancellation(stop)).map_err(convert_error)?;
            *payload = payload.encoder.clone().with_id(convert_id(id))?.into();
        }
        Ok(())
    }

    fn select_local_schema(&self, columns: Columns<'_>) -> Result<WireSchema> {
        let FormatConfig { side, scalar_schema, format, schema, .. } = &self.format_config;
        if let Some(schema) = schema {
            return Ok(schema.with_options(&self.table_options)?);
        }
        if let Some(schema @ WireSchema::Primitive(primitive)) = scalar_schema
            && !matches!(primitive, Primitive::String(_))
        {
            return Ok(schema.clone());
        }
        if *format == Some(Format::Json) {
            let options = self.get_derive_options().with_storage(SchemaStorage::None).with_source_schema_reuse(false);
            return Ok(WireSchema::derive(columns, options)?);
        }
        if !self.is_untyped_bytes(columns)? {
            bail!(
                InvalidRow,
                "a {0} that is not one string or binary column needs `schema.registry.url` or `{0}Schema`, or `{0}Format=json` for a record",
                side.name()
            );
        }
        Ok(scalar_schema.clone().unwrap_or(WireSchema::Bytes))
    }

    fn create_registry_encoder(
        &self,
        registry: &RegistryTarget,
        topic: &str,
        columns: Columns<'_>,
        stop: &Stop,
    ) -> Result<PayloadEncoder> {
        let FormatConfig { side, schema: configured_schema, .. } = &self.format_config;
        let get_row_schema = || {
            if let Some(schema) = configured_schema {
                return Ok(schema.clone());
            }
            let derived = WireSchema::derive(columns, self.get_derive_options().with_storage(SchemaStorage::Registry))?;
            match self.format_config.message_name() {
                Some(name) if !derived.has_type_name(name) => derived.with_record_name(name),
                _ => Ok(derived),
            }
        };
        // A string or binary key is sent unchanged unless it has a subject.
        let may_be_raw = *side == KeyOrValue::Key && self.is_untyped_bytes(columns)?;
        let strategy = registry.resolve_strategy(topic, stop)?;
        let subject = match strategy.get_subject(topic, None) {
            None if may_be_raw => return Ok(Encoder::new(&WireSchema::Bytes)?.into()),
            None => strategy.get_subject(topic, Some(&get_row_schema()?)),
            subject => subject,
        };
        let Some(subject) = subject else {
            bail!(
                Schema,
                "the subject name strategy needs a record name, and the {0} has none; set `{0}Subject`",
                side.name()
            )
        };
        let uses_latest = configured_schema.is_none() || registry.uses_latest;
        let latest = if uses_latest { self.fetch_latest(registry, &subject, stop)? } else { None };
        if let Some(mut latest) = latest {
            latest.schema = match (self.format_config.apply_to_schema(latest.schema)?, get_row_schema()) {
                (WireSchema::Protobuf(file), Ok(WireSchema::Protobuf(row_schema))) if !file.is_named() => {
                    WireSchema::Protobuf(file.with_message(row_schema.message().full_name()).unwrap_or(file))
                }
                (schema, _) => schema,
            };
            return self.create_latest_encoder(latest, columns);
        }
        if may_be_raw {
            return Ok(Encoder::new(&WireSchema::Bytes)?.into());
        }
        registry.registrar.check_inherited_rules(&subject, &to_cancellation(stop)).map_err(convert_error)?;
        self.create_pending_encoder(subject, get_row_schema()?)
    }

    /// Creates the encoder for a registered version, or for a new one if `schemaEvolution` adds fields for `columns`.
    pub(super) fn create_latest_encoder(&self, latest: LatestVersion, columns: Columns<'_>) -> Result<PayloadEncoder> {
        if self.evolves_schema
            && let Some(evolved) = latest.schema.with_columns(&columns.to_payload_schema()?)?
        {
            return self.create_pending_encoder(latest.subject, evolved);
        }
        Ok(Encoder::new(&latest.schema.with_options(&self.table_options)?)?.with_id(convert_id(latest.id))?.into())
    }

    pub(super) fn create_pending_encoder(&self, subject: String, schema: WireSchema) -> Result<PayloadEncoder> {
        let encoder = Encoder::new(&schema.with_options(&self.table_options)?)?.with_id(SchemaId::Number(0))?;
        Ok(PayloadEncoder { encoder, pending_schema: Some((subject, schema)) })
    }

    pub(super) fn get_derive_options(&self) -> DeriveOptions {
        DeriveOptions::default().with_format(self.format_config.format).with_single_column(SingleColumn::Value)
    }

    /// Returns true if no structured format is configured, and `columns` is one string or binary column.
    fn is_untyped_bytes(&self, columns: Columns<'_>) -> Result<bool> {
        let is_bytes = |field: &Field| {
            let scalar = Scalar::from_data_type(field.data_type());
            matches!(scalar, Some(Scalar::Text | Scalar::Binary | Scalar::Fixed(_) | Scalar::Null))
        };
        let is_single_bytes = |schema: Schema| matches!(&schema.fields()[..], [field] if is_bytes(field));
        Ok(!self.format_config.is_structured()
            && match columns {
                Columns::Value(field) => is_bytes(field),
                Columns::Rows(_) => is_single_bytes(columns.to_payload_schema()?),
            })
    }
}

fn convert_id(id: registry::SchemaId) -> SchemaId {
    match id {
        registry::SchemaId::Number(number) => SchemaId::Number(number),
        registry::SchemaId::Guid(guid) => SchemaId::Guid(guid),
    }
}
